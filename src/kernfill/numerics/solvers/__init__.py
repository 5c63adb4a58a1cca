"""Solvers: arrays in, coefficients and a convergence record out."""
