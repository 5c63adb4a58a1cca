"""The learner for tables: each column from the others."""

from kernfill.learners.tabular.fit import fit_table
from kernfill.learners.tabular.workload import memory_needed

__all__ = ["fit_table", "memory_needed"]
