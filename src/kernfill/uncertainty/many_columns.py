"""Calibrating the numbers of a wide table together, since each column has few held-out cells.

    value = mean + factor · spread · error

All columns share the distribution of the error. Each has its own factor, shrunk toward 1.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from kernfill.arrays import Floats
from kernfill.data.dataset import Dataset
from kernfill.data.spaces import Number
from kernfill.learners.base import HeldOut
from kernfill.uncertainty.number_errors import LOGITS, NumberErrors, Trend, student_errors
from kernfill.uncertainty.numbers import CheckedErrors, NumberCalibration, marginal_of

_PRIOR_CELLS = 30  # a column's own errors count for half once it has this many
_FEWEST_CELLS = 1000  # of all columns: fewer do not show the tails
_REACH = np.array([-5.0, 0.0, 5.0])  # in log spread: the learner's is trusted throughout


def calibrate_together(data: Dataset, held_out: Sequence[HeldOut]) -> dict[int, NumberCalibration]:
    """For the columns whose values neither pile up nor lie on a short scale."""
    columns, errors = {}, []
    for at, (space, held) in enumerate(zip(data.spaces, held_out, strict=True)):
        codes, spread = data.targets[:, at], held.estimate.spread
        if not isinstance(space, Number) or spread is None or len(held.rows) < 3:
            continue
        values = marginal_of(space, seen := np.sort(codes[np.isfinite(codes)]))
        if values.atom is None and not len(values.steps) and seen[0] < seen[-1]:
            truth, mean = codes[held.rows], np.clip(held.estimate.scores[:, 0], *space.bounds)
            errors.append((truth - space.beside(mean, truth)) / spread)
            columns[at] = space, values, seen, np.log(spread).mean()
    if sum(map(len, errors)) < _FEWEST_CELLS:
        return {}
    prior = _PRIOR_CELLS * np.abs(np.concatenate(errors)).mean() + 1e-300
    totals = [np.abs(own).sum() + prior for own in errors]
    # Each error is scaled by the factor of the others, as a new one will be.
    pairs = zip(errors, totals, strict=True)
    scaled = [own * (len(own) - 1 + _PRIOR_CELLS) / (total - np.abs(own)) for own, total in pairs]
    quantiles = np.quantile(np.concatenate(scaled), expit(LOGITS))[None].astype(np.float32)
    found = {}
    for (at, column), own, total in zip(columns.items(), errors, totals, strict=True):
        space, values, seen, usual = column
        scale = Trend(usual + np.log([total / (len(own) + _PRIOR_CELLS)]), 1.0)
        model = NumberErrors(np.zeros(1), usual + _REACH, scale, quantiles)
        ignorant = _of_values((seen - values.centre) / values.deviation, values.deviation)
        by_source = map(CheckedErrors.unchecked, (model, ignorant, ignorant))
        found[at] = NumberCalibration(space, values, tuple(by_source))
    return found


def _of_values(ordered: Floats, deviation: float) -> NumberErrors:
    """The errors of the mean: the standardised values themselves, and Student's beyond them."""
    chances, count = expit(LOGITS), len(ordered)
    own = np.interp(chances * (count + 1), np.arange(1, count + 1), ordered)
    beyond = np.minimum(chances, 1 - chances) * (count + 1) < 1
    student = student_errors(ordered, np.zeros(0)).quantiles[0]
    quantiles = np.where(beyond & (np.abs(student) > np.abs(own)), student, own)
    scale = Trend(np.log([deviation]))
    return NumberErrors(np.zeros(1), np.zeros(0), scale, quantiles[None].astype(np.float32))
