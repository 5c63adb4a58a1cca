"""Checks of the stage that learns from text."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kernfill.model.consistency import ANY, floats, indices, require, serve, serves, vectors

if TYPE_CHECKING:
    from kernfill.learners.text.fit import TextColumn, TextModel

# A stack weighs four terms for each text. A spread has six features, and one more for each text.
_TERMS_A_TEXT, _SPREAD_FEATURES = 4, 6


@serves("text.predictor")
def _predictor(model: TextModel, columns: int) -> None:
    serve(model.base, columns)
    for column, own in model.columns.items():
        require(0 <= column < columns, own.ridges)
        outputs = _outputs(own)
        for name, pair in own.ridges.items():
            for ridge in pair:
                rows = indices(ridge.rows, ANY, below=len(model.corpora[name].positions))
                floats(ridge.coefficients, rows, outputs)


def _outputs(column: TextColumn) -> int:
    """How many its stack takes from each ridge."""
    from kernfill.learners.text.stack import LabelStack

    stack, texts = column.stack, len(column.ridges)
    floats(stack.weights, _TERMS_A_TEXT * texts)
    if isinstance(stack, LabelStack):
        return indices(stack.outputs, ANY, below=vectors(stack.shares))
    floats(stack.spread_weights, _SPREAD_FEATURES + texts)
    return 1
