"""Kernels between the entities of one axis."""
