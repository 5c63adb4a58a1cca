"""Carrying a held-out error over to the gaps, which may be harder or easier.

Gaps may gather in emptier or more unusual rows or entities than the observed cells do. The
calibration says what error to expect of each cell, and the grade moves by the difference.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kernfill.arrays import Bools, Floats
from kernfill.data.spaces import Scalar
from kernfill.learners.base import Estimate
from kernfill.model.grading import Grade, expectation
from kernfill.uncertainty.calibration import Calibration
from kernfill.uncertainty.numbers import NumberCalibration
from kernfill.uncertainty.summary import at_most

_ROWS = 1000
_LEAST_GAPS = 50
_MOST_SCORES = 250_000
"""These size the sample of gaps: more would sharpen a grade little, and each costs a prediction."""
PRIOR_CELLS = 10
"""A grade also serves for later queries, so a handful of gaps moves it only part of the way."""


def sample_of_gaps(gaps: Bools, spaces: Sequence[Scalar]) -> Bools:
    """The gaps of some rows, and more of any column that has few among them."""
    in_rows = np.zeros(len(gaps), dtype=bool)
    in_rows[at_most(np.flatnonzero(gaps.any(axis=1)), _ROWS)] = True
    chosen = np.zeros_like(gaps)
    for column, space in enumerate(spaces):
        own = np.flatnonzero(gaps[:, column])
        enough = in_rows[own].sum() >= _LEAST_GAPS
        sampled = own[in_rows[own]] if enough else at_most(own, _LEAST_GAPS)
        chosen[at_most(sampled, max(_LEAST_GAPS, _MOST_SCORES // space.size)), column] = True
    return chosen


def expected_errors(estimate: Estimate, calibration: Calibration, baseline: Estimate) -> Floats:
    """Cells by (model, baseline): a number's squared error, or a label's chance of being wrong.

    `baseline` answers the same cells, or has one answer for all.
    """
    if isinstance(calibration, NumberCalibration):
        own = calibration.uncertainty(estimate) ** 2
        apart = expectation(calibration.space, estimate) - baseline.scores[:, 0]
        return np.column_stack([own, own + (apart / calibration.values.deviation) ** 2])
    answers = np.broadcast_arrays(*(one.decoded(calibration.space) for one in (estimate, baseline)))
    chances = calibration.probabilities(estimate)
    return 1 - np.take_along_axis(chances, np.column_stack(answers).astype(np.intp), axis=1)


def for_gaps(grade: Grade, of_held_out: Floats, of_gaps: Floats) -> Grade:
    """The grade that the gaps can expect, given the `expected_errors` of both kinds of cell."""
    usual = of_held_out.mean(axis=0)
    shift = (of_gaps - usual).sum(axis=0) / (len(of_gaps) + PRIOR_CELLS)
    figures = np.array([grade.model, grade.baseline])
    if grade.measure == "rmse":
        figures *= np.sqrt(1 + np.divide(shift, usual, out=np.zeros(2), where=usual > 0))
    else:
        figures = np.clip(figures + shift, 0, 1)
    model, baseline = figures.tolist()
    # Which of the two is better was measured, and is not overturned by what is only expected.
    baseline = min(baseline, model) if grade.loses else max(baseline, model)
    return replace(grade, model=model, baseline=baseline)


def rescaled(
    grade: Grade, held_out: Estimate, gaps: Estimate, calibration: Calibration | None
) -> Grade:
    """For related rows. Their held-out cells imitate the gaps in all but the size of their values
    and errors, which moves the model's figure and its baseline's alike."""
    if not isinstance(calibration, NumberCalibration) or not len(held_out):
        return grade
    space, sizes = calibration.space, []
    for estimate in (held_out, gaps):
        mean = expectation(space, estimate)
        error = calibration.uncertainty(estimate) * calibration.values.deviation
        sizes.append(np.hypot.reduce(space.misses(mean + error, mean)) / len(mean) ** 0.5)
    ratio = abs(sizes[1] / sizes[0]) if sizes[0] else 1.0
    factor = float(np.sqrt((len(gaps) * ratio**2 + PRIOR_CELLS) / (len(gaps) + PRIOR_CELLS)))
    return replace(grade, model=grade.model * factor, baseline=grade.baseline * factor)
