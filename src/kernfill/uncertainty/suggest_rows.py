"""The gaps of a table whose measurement would remove the most error.

A gap's gain is its own expected squared error, and the part of the errors of its row's other gaps
that knowing it would remove. That part is found by trying likely values and seeing how far the
learner's other answers move. Errors count in units of each column's variance.
"""

from collections.abc import Sequence

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.table import Table
from kernfill.learners.base import Estimate, TablePredictor
from kernfill.numerics.parallel import Resources
from kernfill.uncertainty.calibration import Calibration
from kernfill.uncertainty.labels import LabelCalibration
from kernfill.uncertainty.terms import Variables

_TRIED = np.array([0.085, 0.36, 0.64, 0.915])
"""The quantiles at which a gap is tried."""
_MOST_TRIED_CELLS = 2_000_000


def suggest_table(
    table: Table,
    predictor: TablePredictor,
    calibrations: Sequence[Calibration],
    wanted: Bools,
    count: int,
    seed: int,
    resources: Resources,
) -> tuple[Ints, Ints, Floats]:
    """The rows, columns and gains of up to `count` of the `wanted` gaps, best first."""
    estimates = predictor.estimate(table.codes, wanted, resources)
    error, filled = np.zeros(wanted.shape), table.codes.copy()
    for column, (calibration, estimate) in enumerate(zip(calibrations, estimates, strict=True)):
        error[wanted[:, column], column] = calibration.uncertainty(estimate) ** 2
        filled[wanted[:, column], column] = estimate.decoded(table.spaces[column])

    rows, columns = np.nonzero(wanted)
    own = error[rows, columns]
    promise = own + np.minimum(own, 1) * (error.sum(axis=1)[rows] - own) / 4
    affordable = min(max(400, 10 * count), _MOST_TRIED_CELLS // (len(_TRIED) * wanted.shape[1]))
    ties = np.random.default_rng(seed).random(len(rows))
    shortlist = np.lexsort((ties, -promise))[: max(affordable, count)]
    rows, columns = rows[shortlist], columns[shortlist]
    if len(rows) == 0:
        return rows, columns, np.zeros(0)

    tried = np.empty((len(rows), len(_TRIED)))
    for column in np.unique(columns):
        here = columns == column
        places = np.cumsum(wanted[:, column])[rows[here]] - 1
        repeated = estimates[column][np.repeat(places, len(_TRIED))]
        codes = calibrations[column].quantile(repeated, np.tile(_TRIED, len(places)))
        tried[here] = codes.reshape(-1, len(_TRIED))
    removed = _removed(
        predictor, calibrations, table.codes[rows], wanted[rows], columns, tried, resources
    )
    removed = np.minimum(removed, error[rows])
    removed[np.arange(len(rows)), columns] = error[rows, columns]
    places_in_space = Variables.of(table).read(filled[rows])
    chosen, gains = _greedy(rows, columns, removed, error[rows], places_in_space, count)
    return rows[chosen], columns[chosen], gains


def _removed(
    predictor: TablePredictor,
    calibrations: Sequence[Calibration],
    codes: Floats,
    wanted: Bools,
    columns: Ints,
    tried: Floats,
    resources: Resources,
) -> Floats:
    """Candidates by columns: the variance of each other gap's estimate over the values tried."""
    tries = tried.shape[1]
    codes, asked = np.repeat(codes, tries, axis=0), np.repeat(wanted, tries, axis=0)
    cells = np.arange(len(codes)), np.repeat(columns, tries)
    codes[cells], asked[cells] = tried.ravel(), False
    removed = np.zeros(wanted.shape)
    for column, estimate in enumerate(predictor.estimate(codes, asked, resources)):
        if len(estimate):
            answers = _standardised(calibrations[column], estimate)
            answers = answers.reshape(-1, tries, answers.shape[1])
            removed[asked[::tries, column], column] = answers.var(axis=1).sum(axis=1)
    return removed


def _standardised(calibration: Calibration, estimate: Estimate) -> Floats:
    if isinstance(calibration, LabelCalibration):
        return calibration.probabilities(estimate) / calibration.deviation
    return estimate.scores / calibration.values.deviation


def _greedy(
    rows: Ints, columns: Ints, removed: Floats, error: Floats, places: Floats, count: int
) -> tuple[Ints, Floats]:
    """Take the best candidate, mark down what it makes redundant, and repeat."""
    candidates = np.arange(len(rows))
    left = np.ones(error.shape)  # The share of each gap's error that earlier choices leave.
    novelty = np.ones(len(rows))
    gains = removed.sum(axis=1)
    chosen, gained = [], []
    for _ in range(min(count, len(rows))):
        best = int(np.argmax(gains * novelty))
        chosen.append(best)
        gained.append(gains[best] * novelty[best])
        mates = candidates[rows == rows[best]]
        explained = left[best, columns[best]] * removed[best] / np.maximum(error[best], 1e-12)
        left[mates] *= 1 - explained
        gains[mates] = left[mates, columns[mates]] * np.sum(removed[mates] * left[mates], axis=1)
        # A refit carries a measurement over to the same column of nearly equal rows.
        alike = candidates[columns == columns[best]]
        distance = np.sum((places[alike] - places[best]) ** 2, axis=1) / max(places.shape[1], 1)
        novelty[alike] *= 1 - np.exp(-distance / 0.05) / 2
        gains[chosen], novelty[chosen] = -1, 1
    return np.array(chosen, dtype=np.intp), np.array(gained)
