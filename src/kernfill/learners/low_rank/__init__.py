"""Least squares with learned low-rank kernels, for relations too large for the exact learner."""

from kernfill.learners.low_rank.fit import fit_if_enough, fit_relation, memory_needed
from kernfill.learners.low_rank.predictor import LowRankPredictor

__all__ = ["LowRankPredictor", "fit_if_enough", "fit_relation", "memory_needed"]
