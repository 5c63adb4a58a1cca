"""Completed copies for multiple imputation: legal, noisy, joint, and unsure of the model too."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, singledispatch
from typing import Any

import numpy as np
from scipy.special import ndtr

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.observations import Cells, Observations
from kernfill.data.spaces import Space, Vector
from kernfill.data.table import Table
from kernfill.data.text import Text
from kernfill.errors import InputError
from kernfill.learners.base import (
    Estimate,
    HeldOut,
    RelationPredictor,
    TablePredictor,
    estimate_rows,
)
from kernfill.numerics.parallel import Resources, batches
from kernfill.numerics.standardising import magnitude
from kernfill.uncertainty.calibration import Calibration, cell_variance
from kernfill.uncertainty.entity_errors import EntityPosterior, entity_posteriors
from kernfill.uncertainty.summary import at_most
from kernfill.uncertainty.tilt import Tilt, Variables, fit_tilt, option_count, unit_columns

_MOST_ROUNDS = 16  # Each round calls the learner; fewer would loosen the ties among a row's gaps.
_FEWEST_TO_TILT = 8  # Held-out cells. Fewer tell a tilt less than its prior does.
_MOST_TO_TILT = 5_000  # More would cost time, and narrow θ less than the draws can show.
_OPTIONS_TO_TILT = 400_000
_ROWS_PER_TASK = 2_000


@dataclass(frozen=True, eq=False)
class DrawRequest:
    """What to draw, and what the pipeline knows of the predictor's errors."""

    fitted: Table
    rows: Table
    """The fitted rows, or new ones."""
    wanted: Bools
    """(rows, columns)."""
    calibrations: Sequence[Calibration]
    held_out: Sequence[HeldOut]
    count: int
    seed: int
    resources: Resources
    reference: tuple[int, float] | None = None
    """For jump to reference: the column of the arms, and the code of the reference arm."""


@singledispatch
def draw_table(predictor: Any, request: DrawRequest) -> list[Floats]:
    """Copies of the rows' codes, with a legal code drawn in each wanted cell.

    Here rows are independent, and a row's gaps are drawn one after another in a random order, each
    given those before it. A predictor whose rows are related registers a sampler of its own.
    """
    if request.reference is not None:
        raise InputError("jump to reference needs subjects and visits: give --group and --time")
    table, codes, wanted = request.fitted, request.rows.codes, request.wanted
    calibrations, count, resources = request.calibrations, request.count, request.resources
    variables = Variables.of(table)

    def tilt_of(column: int) -> Tilt | None:
        held, calibration = request.held_out[column], calibrations[column]
        if not wanted[:, column].any() or column not in variables.columns:
            return None
        if len(held.rows) < _FEWEST_TO_TILT:
            return None
        most = min(_MOST_TO_TILT, max(100, _OPTIONS_TO_TILT // option_count(calibration)))
        some = held[at_most(np.arange(len(held.rows)), most)]
        return fit_tilt(calibration, variables, some.shown(table.codes), column, some.estimate)

    tilts = resources.map(tilt_of, range(len(calibrations)))
    rows = np.flatnonzero(wanted.any(axis=1))
    asked = codes[rows], wanted[rows], request.rows.texts_of(rows)
    work = partial(_complete, predictor, calibrations, tilts, *asked, resources.alone())
    # Small copies share a task, since each call of the learner has a fixed cost.
    seeds = np.random.SeedSequence(request.seed).spawn(count)
    tasks = [seeds[batch] for batch in batches(count, _ROWS_PER_TASK // max(len(rows), 1))]
    copies = []
    for completed in resources.spread(work, tasks, "drawing copies"):
        for drawn in completed:
            copies.append(codes.copy())
            copies[-1][rows] = drawn
    return copies


def _complete(
    predictor: TablePredictor,
    calibrations: Sequence[Calibration],
    tilts: Sequence[Tilt | None],
    codes: Floats,
    wanted: Bools,
    texts: Sequence[Text],
    resources: Resources,
    seeds: Sequence[np.random.SeedSequence],
) -> list[Floats]:
    generators = [np.random.default_rng(seed) for seed in seeds]
    thetas = [[tilt and tilt.perturbed(rng) for tilt in tilts] for rng in generators]
    rounds = np.vstack([_rounds(wanted, rng) for rng in generators])
    stack = np.tile(codes, (len(seeds), 1))
    for current in range(rounds.max(initial=-1) + 1):
        rows = np.flatnonzero((rounds == current).any(axis=1))
        before, now = stack[rows], rounds[rows] == current
        read = [text[rows % len(codes)] for text in texts]
        for column, estimate in enumerate(estimate_rows(predictor, before, now, read, resources)):
            places, tilt = np.flatnonzero(now[:, column]), tilts[column]
            copy_of = rows[places] // len(codes)
            for copy in np.unique(copy_of):
                own, rng = copy_of == copy, generators[copy]
                theta = thetas[copy][column]
                stack[rows[places[own]], column] = (
                    calibrations[column].draw(estimate[own], rng)
                    if tilt is None or theta is None
                    else tilt.draw(theta, estimate[own], before[places[own]], rng)
                )
    return np.split(stack, len(seeds))


def _rounds(wanted: Bools, rng: np.random.Generator) -> Ints:
    """The round in which each wanted cell is drawn; -1 for the others.

    A row with more gaps than rounds draws them in growing batches: the first few values settle
    what kind of row it is, after which the others depend less on each other.
    """
    turn = np.where(wanted, rng.random(wanted.shape), 2).argsort(axis=1).argsort(axis=1)
    gaps = wanted.sum(axis=1, keepdims=True)
    batched = (_MOST_ROUNDS * np.sqrt(turn / np.maximum(gaps, 1))).astype(np.intp)
    return np.where(wanted, np.minimum(turn, batched), -1)


def draw_relation(
    observed: Observations,
    predictor: RelationPredictor,
    calibrations: Sequence[Calibration],
    cells: Cells,
    count: int,
    seed: int,
    resources: Resources,
) -> list[Floats]:
    """For each copy, the codes of `cells`. A list of facts has no calibrations, and gets 0 or 1.

    Each cell follows its own calibrated distribution. A Gaussian copula ties together the parts of
    one cell, and the cells of one entity, the more tightly the less of it has been observed.
    """
    estimate = predictor.estimate(cells, resources)
    signal = 1.0  # The variance that the learner explains, over what it leaves.
    if calibrations and len(estimate):
        some = estimate[at_most(np.arange(len(estimate)), 5_000)]
        left = float(cell_variance(observed.space, calibrations, some).mean())
        signal = float(np.clip(1 / max(left, 1e-3) - 1, 0.5, 5))
    axes = entity_posteriors(observed, predictor, cells.index, signal)
    mixing = _mixing(observed, predictor, resources)
    work = partial(_draw_cells, observed.space, calibrations, estimate, axes, mixing)
    return resources.spread(work, np.random.SeedSequence(seed).spawn(count), "drawing copies")


def _mixing(observed: Observations, predictor: RelationPredictor, resources: Resources) -> Floats:
    """A root of the correlation between the errors of a cell's parts, read off observed cells."""
    space = observed.space
    if not isinstance(space, Vector):
        return np.ones((1, 1))
    some = at_most(np.arange(len(observed)), 5_000)
    scores = predictor.estimate(observed.cells[some], resources, spread=False).scores
    errors = (space.embed(observed.codes[some]) - scores)[:, [at.stop - 1 for at in space.slices]]
    # Three or more labels have no order to be correlated along.
    errors = errors * np.array([part.size <= 2 for part in space.parts], dtype=np.float64)
    unit = unit_columns(errors / magnitude(errors))
    correlation = unit.T @ unit * len(some) / (len(some) + len(space.parts))
    np.fill_diagonal(correlation, 1)
    return np.linalg.cholesky(correlation)


def _draw_cells(
    space: Space,
    calibrations: Sequence[Calibration],
    estimate: Estimate,
    axes: Sequence[EntityPosterior],
    mixing: Floats,
    seed: np.random.SeedSequence,
) -> Floats:
    rng = np.random.default_rng(seed)
    deviation = np.sqrt(1 + sum(axis.variance for axis in axes))
    errors = [
        rng.standard_normal(len(estimate)) + sum(axis.draw(rng) for axis in axes) for _ in mixing
    ]
    chances: Floats = ndtr(mixing @ np.array(errors) / deviation)
    if not calibrations:
        return np.where(chances[0] < estimate.scores[:, 1], 1.0, 0.0)
    parts = zip(calibrations, estimate.parts(space), chances, strict=True)
    drawn = [calibration.quantile(part, chance) for calibration, part, chance in parts]
    if not isinstance(space, Vector):
        return drawn[0]
    codes = np.column_stack(drawn)
    return codes if space.combinations is None else space.decode(space.embed(codes))
