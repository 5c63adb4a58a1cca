"""The learner for rows in groups: pupils in schools, or the visits of patients."""

from kernfill.learners.multilevel.learner import Multilevel

__all__ = ["Multilevel"]
