"""Free text as a predictor: a stage stacked on a table's fit, kept for the columns it helps."""

from kernfill.learners.text.fit import TextModel, with_text

__all__ = ["TextModel", "with_text"]
