"""Matrices known by their product."""
