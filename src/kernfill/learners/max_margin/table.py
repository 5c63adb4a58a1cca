"""Fitting MMR or MMMVM to a table: tune on one fold of its rows, score on the rest, fit on all."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernfill.arrays import Ints
from kernfill.data.table import Table
from kernfill.learners.base import Estimate, HeldOut, TableFit
from kernfill.learners.max_margin import checks
from kernfill.learners.max_margin.by_column import ColumnLearners, estimates
from kernfill.learners.max_margin.by_row import RowLearners
from kernfill.learners.max_margin.decoding import Readout, held_out_loss, joined
from kernfill.learners.max_margin.memory import FEWEST_TABLE_ROWS, table_bytes
from kernfill.learners.max_margin.row_kernels import Rows
from kernfill.learners.max_margin.solving import Solver
from kernfill.learners.max_margin.tuning import PENALTIES, TRIALS, WIDTHS, Choice, search
from kernfill.learners.settings import Settings
from kernfill.numerics.parallel import Resources

_MOST_ROWS = {"quick": 1000, "normal": 3000, "thorough": 8000}
_MOST_ROWS_TO_TUNE = 800
_MOST_HELD_OUT_ROWS = 2000
_FEWEST_ROWS_TO_TUNE = 30
_FOLDS = 4

Learners = ColumnLearners | RowLearners


@dataclass(frozen=True, eq=False)
class _Fitter:
    table: Table
    settings: Settings
    learners_per: int | None
    groups: Ints | None
    """Each cell's slack, in the table's shape."""

    def rows(self, shuffled: Ints, most: int) -> tuple[Rows, Ints | None]:
        """The first `most` of these rows, and further ones for the columns that are rare there."""
        known = ~np.isnan(self.table.codes[shuffled])
        needed = (known & (np.cumsum(known, axis=0) <= most // 10)).any(axis=1)
        chosen = np.sort(shuffled[np.argsort(~needed, kind="stable")[:most]])
        rows = Rows.of(self.table.with_codes(self.table.codes[chosen]), self.settings)
        return rows, None if self.groups is None else self.groups[chosen]

    def fit(
        self,
        rows: tuple[Rows, Ints | None],
        choice: Choice,
        solver: Solver,
        start: Any,
        resources: Resources,
    ) -> Learners:
        kind = RowLearners if self.learners_per == 0 else ColumnLearners
        return kind.fit(rows[0], choice, rows[1], solver, start, resources)

    def tuned(
        self, training: Ints, hidden: Ints, resources: Resources
    ) -> tuple[Choice, Sequence[Readout]]:
        rows, codes = self.rows(training, _MOST_ROWS_TO_TUNE), self.table.codes[hidden]
        wanted = ~np.isnan(codes)
        truths = [
            centring.targets(column[~np.isnan(column)])
            for centring, column in zip(rows[0].centrings, codes.T, strict=True)
        ]

        def attempt(choice: Choice, best: Learners | None) -> tuple[float, Learners]:
            learners = self.fit(rows, choice, Solver.rough(self.settings), best, resources)
            tallies = learners.tallies(codes, wanted, resources)
            columns = list(zip(rows[0].values, tallies, truths, strict=True))
            readouts = [Readout.fit(*column, self.settings) for column in columns]
            guesses = estimates(rows[0], tallies, readouts, codes, wanted)
            losses = [
                held_out_loss(values, tally, readout, guess, truth)
                for (values, tally, truth), readout, guess in zip(
                    columns, readouts, guesses, strict=True
                )
                if len(truth) and len(values.codes)
            ]
            # A wild value in one column must not decide for them all.
            return float(np.minimum(losses, 2.0).sum()), learners.with_readouts(readouts)

        ladders: dict[str, Sequence[Any]] = {}
        if self.settings.kernel is None:
            ladders["sharpness"] = (0.0, 1.0, 2.0, 4.0, 7.0, 12.0, 20.0)
        if self.settings.penalty is None:
            ladders["penalty"] = PENALTIES
        if self.settings.value_kernel is None and any(
            centring.averaged.any() for centring in rows[0].centrings
        ):
            ladders["width"] = WIDTHS
        name = "MMR" if self.learners_per is None else "MMMVM"
        best = search(
            [self.first_choice],
            ladders,
            attempt,
            TRIALS[self.settings.effort],
            lambda done, total: resources.progress(f"tuning {name}", done, total),
        )
        return best.choice, best.result.readouts

    @property
    def first_choice(self) -> Choice:
        return Choice(self.learners_per, sharpness=1.0 if self.learners_per == 0 else 4.0)


def fit_margins(table: Table, settings: Settings, resources: Resources, *, swarm: bool) -> TableFit:
    checks.check_settings(settings, table.spaces, swarm=swarm)
    fitter = _Fitter(table, settings, *(_partition(table, settings) if swarm else (None, None)))
    count, columns = table.codes.shape
    most = _MOST_ROWS[settings.effort]
    while most > FEWEST_TABLE_ROWS and table_bytes(table, most, swarm=swarm) > resources.memory:
        most = max(FEWEST_TABLE_ROWS, int(0.8 * most))
    shuffled = np.random.default_rng(settings.seed).permutation(count)
    folds = np.array_split(shuffled[: _MOST_HELD_OUT_ROWS * _FOLDS // (_FOLDS - 1)], _FOLDS)
    if count >= most + _MOST_HELD_OUT_ROWS:
        # With rows to spare, one fit can score them all.
        folds = [folds[0], np.concatenate(folds[1:])]

    def without(fold: Ints) -> Ints:
        return shuffled[~np.isin(shuffled, fold)]

    choice, readouts = fitter.first_choice, (Readout(),) * columns
    if count >= _FEWEST_ROWS_TO_TUNE:
        hidden = folds.pop(0)
        choice, tuned_readouts = fitter.tuned(without(hidden), hidden, resources)
        readouts = tuple(tuned_readouts)
    alone = resources.alone()

    def scored(fold: Ints) -> Sequence[Estimate]:
        rows = fitter.rows(without(fold), most)
        learners = fitter.fit(rows, choice, Solver.rough(settings), None, alone)
        codes = table.codes[fold]
        return learners.with_readouts(readouts).estimate(codes, ~np.isnan(codes), alone)

    at_once = min(resources.jobs, max(1, resources.memory // table_bytes(table, most, swarm=swarm)))
    limited = replace(resources, jobs=at_once)
    by_fold = limited.spread(scored, folds, "scoring")
    scored_rows = np.concatenate(folds)
    held_out = [
        HeldOut(scored_rows[~np.isnan(table.codes[scored_rows, column])], joined(parts))
        for column, parts in enumerate(zip(*by_fold, strict=True))
    ]
    rows = fitter.rows(shuffled, most)
    solver = Solver.final(settings)
    learners = fitter.fit(rows, choice, solver, None, limited).with_readouts(readouts)
    influence = rows[0].weights
    if isinstance(learners, RowLearners):
        influence = np.abs(learners.kernel) * (1 - np.eye(columns))
        influence /= np.maximum(influence.sum(axis=1, keepdims=True), 1e-300)
    return TableFit(learners, held_out, influence)


def _partition(table: Table, settings: Settings) -> tuple[int, Ints]:
    """MMMVM's axis of learners, columns if they may be, and each cell's slack."""
    known = ~np.isnan(table.codes)
    index = np.argwhere(known)
    given = checks.slack_numbers(settings, len(index))
    axis = checks.learner_axes(settings, index, given, ("row", "column"), np.arange(len(index)))[-1]
    groups = np.zeros(known.shape, dtype=np.int64)
    groups[known] = index[:, 1 - axis] if given is None else given
    return axis, groups
