"""The one step from a learner's scores to values. Fills, predictions and draws all pass it."""

from kernfill.model.decoding.cells import Decoder, Prediction
from kernfill.model.decoding.deduction import Deduction
from kernfill.model.decoding.rows import RowDecoder
from kernfill.model.decoding.summaries import as_decoded

__all__ = ["Decoder", "Deduction", "Prediction", "RowDecoder", "as_decoded"]
