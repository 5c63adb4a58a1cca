"""One column's candidates, and their blend. The weights depend on what a gap has around it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np
from scipy.sparse import csr_array

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.spaces import Scalar
from kernfill.learners.base import Estimate, Source
from kernfill.learners.multilevel.layout import Design, Grouped
from kernfill.learners.multilevel.slopes import MixedRegression, Slopes
from kernfill.learners.multilevel.variables import Variables
from kernfill.learners.tabular.blend import best_weights
from kernfill.storable import stored

_FEWEST_TO_WEIGH = 12
_UNWEIGHED = np.array([0.0, 0.25, 0.25, 0.0, 0.25, 0.25])
_FLAT = slice(4, 6)
"""The candidates are: the mean; the normal models by row and by subject; the mixed regression; the
table learner; and the table learner with the group's own effects."""


class Situation(IntEnum):
    USUAL = 0
    TAIL = 1
    """One of several rows after the group's last value in this column."""
    BLANK = 2
    """Nothing else was measured in the row."""
    COLD = 3
    """The group has no value in this column."""


def other_measurements(design: Design, rows: Grouped, column: int) -> Bools:
    others: Bools = (design.levels == rows.depth) & ~design.scheduled
    others[column] = False
    return others


def in_tail(rows: Grouped, column: int) -> Bools:
    after = rows.time > rows.last_seen(column)
    return after & (rows.nest.sums(after * 1.0)[rows.nest.leaves] > 1)


def is_blank(design: Design, rows: Grouped, column: int) -> Bools:
    """Whether the normal models alone should answer for a row, which has no other measurement.

    Where there is never another, that holds for dropout, if the visits' covariance is well known.
    """
    if (others := other_measurements(design, rows, column)).any():
        return np.asarray(np.isnan(rows.codes[:, others]).all(axis=1))
    return in_tail(rows, column) & design.many_subjects


def situations(design: Design, rows: Grouped, column: int) -> Ints:
    """For each row, as if its cell in this column were a gap."""
    cases = [rows.lacks(column), is_blank(design, rows, column), in_tail(rows, column)]
    return np.select(cases, [Situation.COLD, Situation.BLANK, Situation.TAIL], Situation.USUAL)


@dataclass(frozen=True, eq=False)
class Candidates:
    scores: Floats
    """(candidates, cells, space.size)."""
    spreads: Floats
    """(2, cells): the normal model's and the table learner's."""
    situations: Ints

    @classmethod
    def stacked(cls, blocks: Sequence["Candidates"]) -> "Candidates":
        return cls(
            np.concatenate([block.scores for block in blocks], axis=1),
            np.concatenate([block.spreads for block in blocks], axis=1),
            np.concatenate([block.situations for block in blocks]),
        )


@stored("multilevel.column")
@dataclass(frozen=True, eq=False)
class ColumnModel:
    column: int
    space: Scalar
    variables: Variables
    average: Floats
    """A number's mean, or each label's frequency."""
    mixed: MixedRegression | None
    slopes: Slopes | None
    """Of what the table learner leaves. Both are None for labels and for constant columns, and
    this one also where there is no table learner."""
    weights: Floats
    """(situations, candidates)."""
    factors: Floats
    """For each situation, what makes the blend's spread the size of its errors."""

    @classmethod
    def unweighed(
        cls, column: int, space: Scalar, variables: Variables, codes: Floats
    ) -> "ColumnModel":
        seen = codes[~np.isnan(codes)]
        if space.ordered:
            average = np.array([np.sum(seen / len(seen))])
        else:
            average = np.bincount(seen.astype(np.intp), minlength=len(space.labels)) / len(seen)
        own, weights = variables[variables.columns == column], [_UNWEIGHED] * len(Situation)
        return cls(
            column, space, own, average, None, None, np.array(weights), np.ones(len(weights))
        )

    def candidates(
        self,
        rows: Grouped,
        asked: Ints,
        situations: Ints,
        moments: Sequence[tuple[Floats, Floats]],
        flat: Estimate | None,
        residuals: Floats,
        unseen: Bools | None = None,
    ) -> Candidates:
        """For the `asked` rows. One that is not to be had is replaced by the best normal model.

        `moments` are the means and variances of this column's variables under each normal model.
        `residuals` (rows,) are the table learner's held-out errors in the rows with a value.
        `unseen` (asked,) marks the rows whose group was not in the fitted table.
        """
        scores = [np.repeat(self._embedded(self.average[None]), len(asked), axis=0)] * 3
        spread = np.full(len(asked), 1e-300)
        for at, (means, variances) in enumerate(moments, start=1):
            placed = ~np.isnan(means[:, :1])
            if self.space.ordered:
                own, deviations = self.variables.numbers(means, variances)
                spread = np.where(placed, deviations, spread[:, None])[:, 0]
            else:
                own = self._embedded(self.variables.chances(np.nan_to_num(means), self.average))
            scores[at:] = [np.where(placed, own, scores[at])] * (3 - at)
        # In a blank row the others could only tell groups apart, which the normal models do better.
        blank, normal = situations == Situation.BLANK, scores[2]
        others = [normal] * 3
        if self.mixed is not None:
            others[0] = self.mixed.expect(rows.codes[:, self.column], rows, asked)[:, None]
        if flat is not None:
            others[1:] = self._with_effects(rows, asked, flat, residuals, unseen)
        scores += [np.where(blank[:, None], normal, own) for own in others]
        flat_spread = (
            spread if flat is None or flat.spread is None else np.where(blank, spread, flat.spread)
        )
        return Candidates(np.array(scores), np.array([spread, flat_spread]), situations)

    def weighed(self, candidates: Candidates, truth: Floats) -> "ColumnModel":
        """With the blend that is best for these held-out cells."""
        errors = candidates.scores - self.space.embed(truth)
        unit = float(np.abs(errors).max()) or 1.0
        weights, factors = self.weights.copy(), self.factors.copy()
        for situation in Situation:
            own = candidates.situations == situation
            if own.sum() < _FEWEST_TO_WEIGH:
                weights[situation], factors[situation] = weights[0], factors[0]
                if situation == Situation.COLD:
                    weights[situation] = _UNWEIGHED
                continue
            weights[situation] = best_weights(errors[:, own] / unit)
            if self.space.ordered:
                spread = _spread(
                    np.tile(weights[situation], (own.sum(), 1)), candidates.spreads[:, own]
                )
                sizes = np.abs(weights[situation] @ errors[:, own, 0]) / spread
                factors[situation] = max(np.minimum(sizes, 1e3).mean() * np.sqrt(np.pi / 2), 1e-3)
        return replace(self, weights=weights, factors=factors)

    def blended(self, candidates: Candidates, source: Source) -> Estimate:
        weights = self.weights[candidates.situations]
        scores = np.einsum("ck,kcs->cs", weights, candidates.scores)
        sources = np.full(len(scores), source, np.int8)
        if not self.space.ordered:
            return Estimate(scores, sources, None, self.space.decode(scores))
        spread = self.factors[candidates.situations] * _spread(weights, candidates.spreads)
        return Estimate(scores, sources, spread)

    def known(self, codes: Floats) -> Estimate:
        """For cells whose value another row of the group has."""
        scores, sources = self.space.embed(codes) * 1.0, np.full(len(codes), Source.MODEL, np.int8)
        if not self.space.ordered:
            return Estimate(scores, sources, None, codes)
        return Estimate(
            scores, sources, np.full(len(codes), 1e-9 * self.variables.scales.sum() + 1e-300)
        )

    def _embedded(self, chances: Floats) -> Floats:
        if self.space.ordered or self.space.one_hot:
            return chances
        return chances @ self.space.embed(np.arange(len(self.average), dtype=float))

    def _with_effects(
        self, rows: Grouped, asked: Ints, flat: Estimate, residuals: Floats, unseen: Bools | None
    ) -> list[Floats]:
        """The table learner's scores without and with the group's effects.

        It has learned a part of each fitted group's. An unseen group needs them whole, in both.
        """
        if not self.space.ordered:
            local = whole = self._among_mates(rows, asked, flat)
        elif self.slopes is None or self.mixed is None:
            return [flat.scores] * 2
        else:
            local = whole = flat.scores + self.slopes.expect(residuals, rows, asked)[:, None]
            if unseen is not None and unseen.any():
                whole = flat.scores + self.mixed.slopes.expect(residuals, rows, asked)[:, None]
        new = np.zeros((len(asked), 1), bool) if unseen is None else unseen[:, None]
        return [np.where(new, whole, own) for own in (flat.scores, local)]

    def _among_mates(self, rows: Grouped, asked: Ints, flat: Estimate) -> Floats:
        """The labels of the row's own group, with the table learner's answer as one more."""
        seen = np.flatnonzero(~np.isnan(rows.codes[:, self.column]))
        cells = rows.nest.leaves[seen], rows.codes[seen, self.column].astype(np.intp)
        counts = csr_array((np.ones(len(seen)), cells), (rows.nest.counts[-1], len(self.average)))
        own = counts[rows.nest.leaves[asked]].toarray()
        scores: Floats = (self._embedded(own) + flat.scores) / (own.sum(axis=1, keepdims=True) + 1)
        return scores


def _spread(weights: Floats, spreads: Floats) -> Floats:
    share = weights[:, _FLAT].sum(axis=1)
    blended: Floats = spreads[0] ** (1 - share) * spreads[1] ** share
    return blended
