"""Active learning: which cells to measure next, as a batch in which none repeats another.

In a table, a gap's gain is its own expected squared error, and the part of the errors of its row's
other gaps that knowing it would remove. That part is found by trying likely values and seeing how
far the learner's other answers move. Errors count in units of each column's variance.

In a relation, it is the variance reduction in its entities' other cells, in the linear model of
`entity_errors`, times the square of its calibrated variance: once for the size of the surprise, and
once because the cells that it bears on are uncertain too. Each choice updates that model, which
needs no value, so later choices go to other entities or to other kinds of partner.
"""

import math
from collections.abc import Sequence

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.indices import in_listed_order, positions_among, swapped
from kernfill.data.observations import Cells, Observations
from kernfill.data.table import Table
from kernfill.learners.base import Estimate, RelationPredictor, TablePredictor, estimate_rows
from kernfill.numerics.parallel import Resources
from kernfill.uncertainty.calibration import Calibration, cell_variance
from kernfill.uncertainty.entity_errors import EntityPosterior, entity_posteriors, outer_sums
from kernfill.uncertainty.labels import LabelCalibration
from kernfill.uncertainty.summary import at_most
from kernfill.uncertainty.tilt import Variables

_TRIED = np.array([0.085, 0.36, 0.64, 0.915])
"""The quantiles at which a gap is tried."""
# Longer shortlists cost time in proportion, and seldom hold a better cell.
_MOST_TRIED_CELLS = 2_000_000
_MOST_CANDIDATES = 100_000
_LEFT_IN_A_REVERSE = 0.25
"""A link one way says much about the link back."""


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
    estimates = estimate_rows(predictor, table.codes, wanted, table.texts, resources)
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

    # What a candidate removes from each other gap is the variance of its estimate over the tries.
    each = np.repeat(rows, len(_TRIED))
    copies, asked = table.codes[each], wanted[each]
    cells = np.arange(len(copies)), np.repeat(columns, len(_TRIED))
    copies[cells], asked[cells] = tried.ravel(), False
    removed = np.zeros((len(rows), wanted.shape[1]))
    moved = estimate_rows(predictor, copies, asked, table.texts_of(each), resources)
    for column, estimate in enumerate(moved):
        if len(estimate):
            answers = _standardised(calibrations[column], estimate)
            answers = answers.reshape(-1, len(_TRIED), answers.shape[1])
            removed[asked[:: len(_TRIED), column], column] = answers.var(axis=1).sum(axis=1)
    removed = np.minimum(removed, error[rows])
    removed[np.arange(len(rows)), columns] = error[rows, columns]
    places_in_space = Variables.of(table).read(filled[rows])
    chosen, gains = _greedy_gaps(rows, columns, removed, error[rows], places_in_space, count)
    return rows[chosen], columns[chosen], gains


def _standardised(calibration: Calibration, estimate: Estimate) -> Floats:
    if isinstance(calibration, LabelCalibration):
        return calibration.probabilities(estimate) / calibration.deviation
    return estimate.scores / calibration.values.deviation


def _greedy_gaps(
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


def suggest_relation(
    observed: Observations,
    predictor: RelationPredictor,
    calibrations: Sequence[Calibration],
    candidates: Cells | None,
    count: int,
    seed: int,
    resources: Resources,
) -> tuple[Cells, Floats]:
    """Up to `count` cells and their gains, best first. None means any unobserved cells."""
    rng = np.random.default_rng(seed)
    most = max(_MOST_CANDIDATES, 2 * count)
    if candidates is None:
        candidates = _unobserved(observed, most, rng)
    distinct = np.unique(candidates.index, axis=0, return_index=True)[1]
    candidates = candidates[rng.permutation(at_most(distinct, 5 * most))]
    if len(candidates) == 0:
        return candidates, np.zeros(0)
    estimate = predictor.estimate(candidates, resources)
    variance = cell_variance(observed.space, calibrations, estimate)
    axes = entity_posteriors(observed, predictor, candidates.index, signal=3.0)
    chosen, gains = _greedy_cells(variance, axes, _reverses(observed, candidates.index), count)
    return candidates[chosen], gains


def _reverses(observed: Observations, index: Ints) -> Ints:
    """For each cell, the position of the one with its two like entities swapped; else its own."""
    own = np.arange(len(index))
    sets = observed.set_of_axis
    like = [axis for axis, which in enumerate(sets) if sets.count(which) > 1]
    if len(like) != 2:
        return own
    found = positions_among(index, swapped(index, (like[0], like[1])), observed.shape)
    return np.where(found >= 0, found, own)


def _greedy_cells(
    variance: Floats, axes: Sequence[EntityPosterior], reverses: Ints, count: int
) -> tuple[Ints, Floats]:
    """Greedy A-optimal design, with a rank-one update of two posteriors after each choice."""
    # For each entity, the second moments of the partners at which its errors count.
    weights = np.sqrt(variance)[:, None]
    moments = [outer_sums(own.partners * weights, own.entity, len(own.covariance)) for own in axes]
    covariances = [own.covariance.copy() for own in axes]
    posterior = np.array([own.variance for own in axes])
    pairs = zip(axes, moments, strict=True)
    reduction = np.array([own.quadratic(own.covariance @ m @ own.covariance) for own, m in pairs])
    worth = variance**2

    def gain(cells: Ints) -> Floats:
        total = reduction[:, cells].sum(axis=0) / (1 + posterior[:, cells].sum(axis=0))
        return worth[cells] * total

    gains, chosen = gain(np.arange(len(variance))), {}
    for _ in range(min(count, len(gains))):
        best = int(np.argmax(gains))
        chosen[best] = gains[best]
        worth[reverses[best]] *= _LEFT_IN_A_REVERSE
        gains[reverses[best]] *= _LEFT_IN_A_REVERSE
        gains[best] = -1
        for axis, own in enumerate(axes):
            entity = own.entity[best]
            covariance = covariances[axis][entity]
            pull = covariance @ own.partners[best]
            covariance -= np.outer(pull, pull) / (1 + pull @ own.partners[best])
            mates = np.flatnonzero((own.entity == entity) & (gains >= 0))
            pulls = own.partners[mates] @ covariance
            posterior[axis, mates] = np.sum(pulls * own.partners[mates], axis=1)
            reduction[axis, mates] = np.sum((pulls @ moments[axis][entity]) * pulls, axis=1)
            gains[mates] = gain(mates)
    return np.array(list(chosen), dtype=np.intp), np.array(list(chosen.values()))


def _unobserved(observed: Observations, most: int, rng: np.random.Generator) -> Cells:
    """The cells that are not observed, or a sample of about `most` of them."""
    shape, seen = observed.shape, observed.cells.index
    size = math.prod(shape)
    if size <= 4 * (most + len(seen)):
        free = np.ones(shape, dtype=bool)
        free[tuple(seen.T)] = False
        index: Ints = np.argwhere(free)
    else:
        index = rng.integers(shape, size=(most, len(shape)))
        index = in_listed_order(index, observed.symmetric)
        index = index[positions_among(seen, index, shape) < 0]
    if observed.symmetric is not None:
        index = index[index[:, observed.symmetric[0]] <= index[:, observed.symmetric[1]]]
    for left, right in zip(*np.triu_indices(len(shape), 1), strict=True):
        same = observed.set_of_axis[left] == observed.set_of_axis[right]
        # An entity is paired with itself only where the data does so.
        if same and not np.any(seen[:, left] == seen[:, right]):
            index = index[index[:, left] != index[:, right]]
    if len(index) > most:
        index = rng.choice(index, most, replace=False)
    return Cells.at(index, len(observed.context_names))
