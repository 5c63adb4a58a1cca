"""Each column's trials are run, by models that have not seen the hidden cells' groups."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.learners.base import Estimate, HeldOut, Source
from kernfill.learners.multilevel.column import Candidates, ColumnModel, situations
from kernfill.learners.multilevel.flat import Flat
from kernfill.learners.multilevel.layout import Design, Grouped
from kernfill.learners.multilevel.panels import Panel
from kernfill.learners.multilevel.predictor import normal_moments
from kernfill.learners.multilevel.trials import Trial
from kernfill.numerics.parallel import Resources

_MOST_SCORES = 1_000_000
"""Of one column's held-out cells times its labels."""


@dataclass(frozen=True, eq=False)
class Fold:
    rows: Bools
    panels: Sequence[Panel]
    """Fitted without those rows."""
    flat: Flat | None
    """Fitted without their cells in the columns whose trials need that."""


@dataclass(frozen=True, eq=False)
class Validation:
    design: Design
    rows: Grouped
    """Their `origin` is their own position."""
    residuals: Floats
    folds: Sequence[Fold]
    fold_level: int
    linear: bool
    """Whether there is no table learner, so that no trial waits for its refit."""
    resources: Resources

    def run(
        self,
        model: ColumnModel,
        trials: Sequence[Trial],
        by_table: HeldOut | None,
        rng: np.random.Generator,
    ) -> tuple[ColumnModel, HeldOut]:
        """The model with its blend, and held-out cells in the mixture that the real gaps have.

        The first trial is the plain one, whose cells the table learner estimates in `by_table`.
        """
        level, truth = self.design.levels[model.column], self.rows.codes[:, model.column]
        scored = np.zeros(len(truth), bool)
        scored[self.rows.firsts(level) if by_table is None else by_table.rows] = True
        scored &= ~np.isnan(truth)
        scored &= rng.random(len(truth)) * scored.sum() * model.space.size < _MOST_SCORES
        results = [
            self._tried(model, trial, by_table if trial is trials[0] else None, scored)
            for trial in trials
        ]
        blocks = [block for result in results for block in result]
        if scored.sum() < 2 or not blocks:
            return model, HeldOut(np.arange(0), model.known(np.zeros(0)))
        places = np.concatenate([own for own, _ in blocks])
        candidates = Candidates.stacked([own for _, own in blocks])
        model = model.weighed(candidates, truth[places])
        source = Source.MODEL if level == self.rows.depth else Source.FEATURES

        counts = np.array([sum(len(own) for own, _ in result) for result in results])
        shares = np.array([trial.share for trial in trials]) * (counts > 0)
        shares[0] = max(1 - shares[1:].sum(), 1e-9)
        odds = shares / np.maximum(counts, 1)
        allotted = rng.choice(len(trials), len(truth), p=odds / odds.sum())
        kept = np.flatnonzero(allotted[places] == np.repeat(np.arange(len(trials)), counts))
        return model, HeldOut(places[kept], model.blended(candidates, source)[kept])

    def _tried(
        self, model: ColumnModel, trial: Trial, by_table: HeldOut | None, scored: Bools
    ) -> list[tuple[Ints, Candidates]]:
        outermost, found = self.rows.nest.groups[:, 0], []
        rounds = trial.rounds
        if self.fold_level == 0 and (trial.level == 0 or (self.rows.depth == 1 and trial.refits)):
            rounds = np.minimum(rounds, 0)  # What these hide in one group is nothing to another.
        for fold in self.folds:
            if (trial.refits and fold.flat is None and not self.linear) or not fold.rows.any():
                continue
            turns = np.unique(rounds[fold.rows & scored & (rounds >= 0)])
            if not len(turns):
                continue
            # The turns are answered together, each in its own copy of the groups.
            rows = self.rows[np.isin(outermost, outermost[fold.rows])]
            hidden = (fold.rows & (rounds == turns[:, None]))[:, rows.origin].ravel()
            rows = rows.repeated(len(turns))
            shown = rows.without(trial.patterns[trial.pattern_of[rows.origin]] & hidden[:, None])
            gaps = np.zeros(shown.codes.shape, bool)
            gaps[:, model.column] = hidden & scored[rows.origin]
            places = rows.origin[gaps[:, model.column]]
            flat: Estimate | None = None
            if by_table is not None:
                flat = by_table.estimate[by_table.rows.searchsorted(places)]
            elif trial.refits and fold.flat is not None:
                flat = fold.flat.estimate(shown, gaps, self.resources)[model.column]
            found.append((places, self._candidates(model, fold, shown, gaps, flat)))
        return found

    def _candidates(
        self, model: ColumnModel, fold: Fold, shown: Grouped, gaps: Bools, flat: Estimate | None
    ) -> Candidates:
        column, asked = model.column, np.flatnonzero(gaps[:, model.column])
        moments = normal_moments(fold.panels, self.design, shown, gaps)[column]
        residuals = self.residuals[shown.origin, column] + 0 * shown.codes[:, column]
        among = situations(self.design, shown, column)[asked]
        return model.candidates(shown, asked, among, moments, flat, residuals)


def with_known_cells(
    held_out: HeldOut, model: ColumnModel, given: Grouped, level: int, rng: np.random.Generator
) -> HeldOut:
    """For a constant column: with cells that their groups repeat, as often as real gaps are so.

    The rows of `held_out` count through `given`, whose gaps are as the user gave them. A group that
    was held out whole is represented by one of its rows that has the value.
    """
    codes, groups = given.codes[:, model.column], given.nest.groups[:, level]
    seen = np.flatnonzero(~np.isnan(codes))
    firsts = seen[np.minimum(groups[seen].searchsorted(groups), len(seen) - 1)]
    held_out = replace(held_out, rows=firsts[held_out.rows])
    gaps, empty = np.isnan(codes).sum(), given.lacks(model.column, level).sum()
    repeats = seen[firsts[seen] != seen]
    if gaps == empty or not len(repeats):
        return held_out
    total = min(len(repeats) / (gaps - empty), len(held_out.rows) / empty if empty else np.inf)
    repeats = rng.permutation(repeats)[: min(round(total * (gaps - empty)), 5_000)]
    held_out = held_out[rng.permutation(len(held_out.rows))[: round(total * empty)]]
    estimate = Estimate.stacked([held_out.estimate, model.known(codes[firsts[repeats]])])
    return HeldOut(np.append(held_out.rows, repeats), estimate)
