"""Jump to reference (Carpenter, Roger and Kenward, 2013), as a step after draws at random.

With one covariance for all arms, a subject's values after the dropout, given those before, have the
same distribution as at random, moved by the difference between the reference arm's mean and the
own arm's at that visit. So each copy regresses each visit on the arm and the baseline columns, and
moves the dropouts by that difference. Random weights (a Bayesian bootstrap) make the difference a
draw from its posterior, jointly with the copy. Labels are moved between categories, by the
differences between the arms' shares.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.spaces import Date, Number, Ordinal, Scalar
from kernfill.data.table import Table
from kernfill.errors import InputError
from kernfill.learners.multilevel.layout import Design, Grouped
from kernfill.learners.multilevel.variables import Variables
from kernfill.uncertainty.chained.dropout import after_dropout, numbered_visits, outlasts
from kernfill.uncertainty.chained.terms import unexplained
from kernfill.uncertainty.draws import DrawRequest

_FEWEST_IN_AN_ARM = 3
_SUBJECTS_A_COVARIATE = 10


@dataclass(frozen=True, eq=False)
class _Visit:
    rows: Ints
    after: Bools
    """(those rows, columns): the cells after a dropout."""


def jump_to_reference(request: DrawRequest, copies: list[Floats]) -> list[Floats]:
    """The copies, with each cell after a dropout as if its subject were in the reference arm."""
    assert request.reference is not None
    (arm, reference), table = request.reference, request.rows
    given = Grouped.of(table)
    visits, baseline = _visits(table, given, request.wanted[given.origin], arm)
    variables = Variables.of(given.codes, table.spaces, logs=False)
    variables = variables[np.isin(variables.columns, baseline) & (variables.columns != arm)]
    level = Design.of(given).levels[arm] if table.structure.groups is not None else given.depth
    randomised = np.arange(len(given)) if level == given.depth else given.nest.groups[:, level]
    rng, jumped = np.random.default_rng([request.seed, 2]), []
    for copy in copies:
        codes, weights = copy[given.origin], rng.exponential(size=randomised.max() + 1)[randomised]
        # A row's columns round alike, so that one that is another plus a constant stays so.
        luck = rng.random((2, len(codes)))
        for visit in visits:
            for column in np.flatnonzero(visit.after.any(axis=0)).tolist():
                usable = ~np.isnan(codes[visit.rows, column] + codes[visit.rows, arm])
                rows, space = visit.rows[usable], table.spaces[column]
                arms, outcomes = codes[rows, arm], _outcomes(space, codes[rows, column])
                movers = visit.after[usable, column] & (arms != reference)
                if column == arm or not movers.any():
                    continue
                _check_arms(
                    arms, np.append(arms[movers], reference), table.names[arm], table.names[column]
                )
                covariates = np.nan_to_num(variables.read(codes[rows]))
                for other, mean, difference in _differences(
                    outcomes, arms, reference, covariates, weights[rows]
                ):
                    own = rows[movers & (arms == other)]
                    codes[own, column] = _moved(
                        space, codes[own, column], mean, difference, luck[:, own]
                    )
        jumped.append(codes[np.argsort(given.origin)])
    return jumped


def _check_arms(arms: Floats, compared: Floats, arm: str, column: str) -> None:
    if min(np.sum(arms == own) for own in np.unique(compared)) < _FEWEST_IN_AN_ARM:
        raise InputError(
            f"jump to reference compares the arms at each visit, and an arm of {arm!r} has fewer "
            f"than {_FEWEST_IN_AN_ARM} rows at a visit of {column!r}: draw from the whole trial, "
            "with a row for every visit (--add-rows)"
        )


def _visits(table: Table, given: Grouped, wanted: Bools, arm: int) -> tuple[list[_Visit], Ints]:
    """The visits, and the columns that the arm cannot have affected."""
    if table.structure.groups is None or table.structure.time is None:
        gaps = np.isnan(given.codes)
        wide = numbered_visits(table.names) or outlasts(gaps).any()
        if table.structure.groups is not None and not wide:
            raise InputError(
                "jump to reference needs the order of the visits: name it with --time; "
                "or, if each row is a subject, leave out the group with --no-guess group"
            )
        after, baseline = after_dropout(table, gaps)
        return [_Visit(np.arange(len(given)), after & wanted)], baseline
    design = Design.of(given)
    constant = design.levels < given.depth
    arms = given.codes[:, arm]
    if np.any(np.abs(arms - given.nest.means(arms)[given.nest.leaves]) > 1e-9):
        raise InputError(
            f"{table.names[arm]!r} changes between a subject's visits: give `reference` the column "
            "with the arm that each subject was assigned to"
        )
    constant[arm] = True
    after = np.column_stack([given.time > given.last_seen(at) for at in range(len(constant))])
    after &= wanted & ~constant & ~design.scheduled
    visits = design.visits(given)
    if not len(design.schedule):
        visits = given.positions
        if len(times := np.unique(given.time)) <= 2 * (visits.max() + 1):
            visits = times.searchsorted(given.time)
    else:
        visits = np.where(
            visits < 0, np.abs(given.time[:, None] - design.schedule).argmin(1), visits
        )
    found = [np.flatnonzero(visits == visit) for visit in np.unique(visits[after.any(axis=1)])]
    return [_Visit(rows, after[rows]) for rows in found], np.flatnonzero(constant)


def _outcomes(space: Scalar, codes: Floats) -> Floats:
    return (
        codes[:, None] if space.ordered else (codes[:, None] == np.arange(len(space.labels))) * 1.0
    )


def _differences(
    outcomes: Floats, arms: Floats, reference: float, covariates: Floats, weights: Floats
) -> Iterator[tuple[float, Floats, Floats]]:
    """For each other arm: its code, its mean outcomes, and the reference's lead over those."""
    others = np.setdiff1d(arms, [reference])
    design = np.column_stack([arms[:, None] == others, np.ones(len(arms))])
    # A baseline column that nearly tells the arm, such as the dose, would absorb the difference.
    left = unexplained(design[:, :-1], covariates)
    covariates = covariates[:, left.var(axis=0) > 0.7 * covariates.var(axis=0)]
    strength = np.abs(unexplained(design[:, :-1], outcomes).T @ covariates).max(axis=0, initial=0)
    kept = np.argsort(-strength, kind="stable")[: len(arms) // _SUBJECTS_A_COVARIATE]
    roots = np.sqrt(weights)[:, None]
    effects = np.linalg.lstsq(np.hstack([design, covariates[:, kept]]) * roots, outcomes * roots)[0]
    for other, effect in zip(others, effects, strict=False):
        yield other, outcomes[arms == other].mean(axis=0), -effect


def _moved(space: Scalar, codes: Floats, mean: Floats, difference: Floats, luck: Floats) -> Floats:
    """`luck` is (2, cells), uniform. Rounding at random keeps a small move on a coarse scale."""
    if not space.ordered:
        labels, gains = codes.astype(np.intp), np.cumsum(np.maximum(difference, 0))
        leaves = luck[0] * mean[labels] < -difference[labels]
        return np.where(leaves, gains[:-1].searchsorted(luck[1] * gains[-1], "right"), codes)
    numbers = codes + difference
    if isinstance(space, Ordinal):
        positions = np.interp(numbers, space.points, np.arange(len(space.points)))
        return space.points[np.minimum(positions + luck[0], len(space.points) - 1).astype(np.intp)]
    assert isinstance(space, Number)
    step = space.step if isinstance(space, Date) else float(space.discrete)
    return space.legal(numbers + step * (luck[0] - 0.5))
