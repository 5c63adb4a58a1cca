"""Least squares for relations: kernel ridge regression on a learned sum of product kernels."""

from kernfill.learners.kronecker.budget import memory_needed
from kernfill.learners.kronecker.fit import fit_relation

__all__ = ["fit_relation", "memory_needed"]
