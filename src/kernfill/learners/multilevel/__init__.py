"""The learner for rows in groups: pupils in schools, or the visits of patients."""

from kernfill.learners.multilevel.fit import fit, memory
from kernfill.learners.multilevel.refusal import refusal

__all__ = ["fit", "memory", "refusal"]
