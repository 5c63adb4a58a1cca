"""The learner for tables with many columns and few rows: one kernel between the rows."""

from kernfill.learners.wide.fit import fit_table, memory_needed, refusal

__all__ = ["fit_table", "memory_needed", "refusal"]
