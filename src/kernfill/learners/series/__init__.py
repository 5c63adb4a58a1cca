"""The learner for rows that are near in time or on a map: series, panels and places."""

from kernfill.learners.series.learner import Series

__all__ = ["Series"]
