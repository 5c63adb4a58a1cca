"""The learner for lists of facts, and for yes/no relations with blank cells."""

from kernfill.learners.links.fit import applies, fit_relation
from kernfill.learners.links.recipe import memory_needed

__all__ = ["applies", "fit_relation", "memory_needed"]
