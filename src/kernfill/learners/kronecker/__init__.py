"""Least squares for relations: kernel ridge regression on a learned sum of product kernels."""

from kernfill.learners.kronecker.fit import fit_relation
from kernfill.learners.kronecker.tuning import memory_needed

__all__ = ["fit_relation", "memory_needed"]
