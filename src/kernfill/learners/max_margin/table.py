"""Fitting MMR or MMMVM to a table: tune on one fold of its rows, score on the rest, fit on all."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.data.table import Table
from kernfill.learners.base import Estimate, HeldOut, TableFit
from kernfill.learners.max_margin import checks
from kernfill.learners.max_margin.decoding import Readout, held_out_loss
from kernfill.learners.max_margin.memory import FEWEST_TABLE_ROWS, table_bytes
from kernfill.learners.max_margin.table_learners import (
    ColumnLearners,
    RowKernels,
    RowLearners,
    Task,
)
from kernfill.learners.max_margin.tuning import ATTEMPTS, PENALTIES, WIDTHS, Choice, Solver, search
from kernfill.learners.settings import Settings
from kernfill.numerics.parallel import Resources

_MOST_ROWS = {"quick": 1000, "normal": 3000, "thorough": 8000}  # time and memory are their square
_MOST_ROWS_TO_TUNE = 800  # each attempt solves afresh
_MOST_HELD_OUT_ROWS = 2000  # enough for steady scores
_FEWEST_ROWS_TO_TUNE = 30  # with fewer, the defaults do better than any choice
_FOLDS = 4

Learners = ColumnLearners | RowLearners


def fit_margins(table: Table, settings: Settings, resources: Resources, *, swarm: bool) -> TableFit:
    checks.check_settings(settings, table.spaces, swarm=swarm)
    known, (count, columns) = ~np.isnan(table.codes), table.codes.shape
    axis, groups = None, None
    if swarm:
        index, groups = np.argwhere(known), np.zeros(known.shape, dtype=np.int64)
        axes, given = checks.partition(settings, index, ("row", "column"), np.arange(len(index)))
        axis = axes[-1]  # the columns, if they may be the learners
        groups[known] = index[:, 1 - axis] if given is None else given
    most = _MOST_ROWS[settings.effort]
    while most > FEWEST_TABLE_ROWS and table_bytes(table, most, swarm=swarm) > resources.memory:
        most = max(FEWEST_TABLE_ROWS, int(0.8 * most))
    shuffled = np.random.default_rng(settings.seed).permutation(count)
    folds = np.array_split(shuffled[: _MOST_HELD_OUT_ROWS * _FOLDS // (_FOLDS - 1)], _FOLDS)
    if count >= most + _MOST_HELD_OUT_ROWS:
        # With rows to spare, one fit can score them all.
        folds = [folds[0], np.concatenate(folds[1:])]

    def without(fold: Ints, most: int, resources: Resources) -> Task:
        """The first `most` other rows, and further ones for the columns that are rare there."""
        others = shuffled[~np.isin(shuffled, fold)]
        needed = (known[others] & (np.cumsum(known[others], axis=0) <= most // 10)).any(axis=1)
        chosen = np.sort(others[np.argsort(~needed, kind="stable")[:most]])
        rows = RowKernels.of(table.with_codes(table.codes[chosen]), settings)
        return rows, None if groups is None else groups[chosen], resources

    choice, readouts = Choice(axis, sharpness=1.0 if axis == 0 else 4.0), (Readout(),) * columns
    if count >= _FEWEST_ROWS_TO_TUNE:
        task = without(hidden := folds.pop(0), _MOST_ROWS_TO_TUNE, resources)
        choice, tuned = _tuned(task, table.codes[hidden], choice, settings)
        readouts = tuned.readouts
    alone = resources.alone()

    def scored(fold: Ints) -> Sequence[Estimate]:
        learners = _fit(without(fold, most, alone), choice, Solver(settings), None)
        return replace(learners, readouts=readouts).estimate(table.codes[fold], known[fold], alone)

    at_once = min(resources.jobs, max(1, resources.memory // table_bytes(table, most, swarm=swarm)))
    limited, rows = replace(resources, jobs=at_once), np.concatenate(folds)
    held_out = [
        HeldOut(rows[known[rows, column]], Estimate.stacked(parts))
        for column, parts in enumerate(zip(*limited.spread(scored, folds, "scoring"), strict=True))
    ]
    learners = _fit(without(rows[:0], most, limited), choice, Solver(settings, final=True), None)
    influence = learners.rows.weights
    if isinstance(learners, RowLearners):
        influence = np.abs(learners.kernel) * (1 - np.eye(columns))
        influence /= np.maximum(influence.sum(axis=1, keepdims=True), 1e-300)
    return TableFit(replace(learners, readouts=readouts), held_out, influence)


def _fit(task: Task, choice: Choice, solver: Solver, start: Any) -> Learners:
    kind = RowLearners if choice.learners_per == 0 else ColumnLearners
    return kind.fit(task, choice, solver, start)


def _tuned(task: Task, codes: Floats, first: Choice, settings: Settings) -> tuple[Choice, Learners]:
    """On the held-out `codes`, rows by columns."""
    (rows, _, resources), wanted = task, ~np.isnan(codes)
    truths = [own.targets(codes[wanted[:, at], at]) for at, own in enumerate(rows.centrings)]

    def attempt(choice: Choice, best: Learners | None) -> tuple[float, Learners]:
        learners = _fit(task, choice, Solver(settings), best)
        tallies = learners.tallies(codes, wanted, resources)
        columns = list(zip(rows.values, tallies, truths, strict=True))
        readouts = tuple(Readout.fit(*column, settings) for column in columns)
        guesses = rows.estimates(tallies, readouts, codes, wanted)
        losses = [
            held_out_loss(values, tally, readouts[at], guesses[at], truth)
            for at, (values, tally, truth) in enumerate(columns)
            if len(truth) and len(values.codes)
        ]
        # A wild value in one column must not decide for them all.
        return float(np.minimum(losses, 2.0).sum()), replace(learners, readouts=readouts)

    ladders: dict[str, Sequence[Any]] = {}
    if settings.kernel is None:
        ladders["sharpness"] = (0.0, 1.0, 2.0, 4.0, 7.0, 12.0, 20.0)
    if settings.penalty is None:
        ladders["penalty"] = PENALTIES
    if settings.value_kernel is None and any(own.averaged.any() for own in rows.centrings):
        ladders["width"] = WIDTHS
    return search([first], ladders, attempt, ATTEMPTS[settings.effort], resources.progress)
