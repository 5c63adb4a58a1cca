"""Kernel ridge regression on one text, by conjugate gradients on its dual.

    minimise  Σ_i ‖y_i − f(text_i)‖² + λ ‖f‖²,    that is,  (K + λI) α = y

A product with K costs one pass over the words, so a fit is linear in the length of the texts.
"""

from dataclasses import dataclass

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.kernels.tfidf import Features
from kernfill.numerics.parallel import batches
from kernfill.numerics.solvers.conjugate_gradients import conjugate_gradients
from kernfill.storable import stored

OUTPUTS_AT_ONCE = 16  # each takes memory for every term of the vocabulary

_PENALTIES = (9.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01)  # tried from the cheapest to solve
_LEAST_GAIN = 1e-3  # relative, for the next penalty, which takes more iterations
_TOLERANCE = 0.01  # of a solve, relative: a closer one changes no prediction that matters
_CELLS_IN_FOLDS = 50_000  # more folds waste fewer rows, which matters only while these are few


@stored("text.ridge")
@dataclass(frozen=True, eq=False)
class TextRidge:
    rows: Ints
    """Of the corpus."""
    coefficients: Floats
    """Those rows by outputs."""

    def predict(self, asked: Features, corpus: Features) -> Floats:
        return _kernel_times(asked, corpus[self.rows], self.coefficients)


def fit_ridge(corpus: Features, targets: Floats, used: Bools) -> tuple[TextRidge, Floats]:
    """From centred `targets` (rows by outputs) in the `used` rows; and those rows out of fold."""
    rows, left_out = np.flatnonzero(used), np.zeros(targets.shape, np.float32)
    if not len(rows):
        return TextRidge(rows, left_out[:0]), left_out
    penalty = _best_penalty(corpus[rows], targets[rows, :OUTPUTS_AT_ONCE])
    count = int(np.clip(_CELLS_IN_FOLDS // targets[rows].size, 4, 10))
    mean = np.zeros(targets.shape, np.float32)
    for fold in range(count):
        # Each starts from zero: an unfinished solve would remember the rows of its start.
        tested, others = rows[fold::count], np.delete(rows, slice(fold, None, count))
        ridge = TextRidge(others, _solve(corpus[others], targets[others], penalty, None))
        left_out[tested] = ridge.predict(corpus[tested], corpus)
        mean[others] += ridge.coefficients / (count - 1)
    return TextRidge(rows, _solve(corpus[rows], targets[rows], penalty, mean[rows])), left_out


def _best_penalty(features: Features, targets: Floats) -> float:
    """On a quarter of the rows. Predictions are rescaled later, so only their direction counts."""
    tested = np.arange(len(targets)) % 4 == 0
    taught, asked, solved = features[~tested], features[tested], None
    best, chosen = -np.inf, _PENALTIES[0]
    for penalty in _PENALTIES:
        solved = _solve(taught, targets[~tested], penalty, solved)
        guesses = _kernel_times(asked, taught, solved)
        agreement = np.sum(guesses * targets[tested]) / (np.linalg.norm(guesses) + 1e-30)
        if agreement <= best + _LEAST_GAIN * abs(agreement) or agreement <= 0:
            break
        best, chosen = agreement, penalty
    return chosen


def _solve(features: Features, targets: Floats, penalty: float, start: Floats | None) -> Floats:
    def product(vectors: Floats) -> Floats:
        return _kernel_times(features, features, vectors.astype(np.float32)) + penalty * vectors

    solution = np.empty(targets.shape, np.float32)
    for at in batches(targets.shape[1], OUTPUTS_AT_ONCE):
        begin = None if start is None else start[:, at]
        found = conjugate_gradients(product, targets[:, at], start=begin, tolerance=_TOLERANCE)
        solution[:, at] = found.coefficients
    return solution


def _kernel_times(left: Features, right: Features, coefficients: Floats) -> Floats:
    blocks = batches(coefficients.shape[1], OUTPUTS_AT_ONCE)
    return np.hstack([left.times(right.transposed_times(coefficients[:, at])) for at in blocks])
