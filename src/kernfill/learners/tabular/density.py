"""The first pass: bags of mixtures over whole rows, which answer any pattern of gaps exactly.

Each member of a bag is fitted without one fold of the rows. So a row of the fit can be asked
about with a cell blanked, and be answered by members that never saw it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.learners.tabular.blend import best_weights
from kernfill.learners.tabular.coding import CodedRows, NumberCoding, RowCoding
from kernfill.learners.tabular.workload import Workload
from kernfill.numerics.linalg.gaussians import expectations, left_out
from kernfill.numerics.linalg.lanes import aligned
from kernfill.numerics.parallel import Resources
from kernfill.numerics.solvers.mixture import Level, grow_mixtures
from kernfill.storable import stored

_LINEAR_ROWS = 4000  # a single Gaussian gains nothing from more
_WEIGHING_ROWS, _WEIGHING_SHARE = 4000, 0.15  # hidden afresh: enough cells to weigh a few levels


@stored("table.bag")
@dataclass(frozen=True, eq=False)
class Bag:
    mixtures: Floats
    """Members by blocks by slots by lanes. Member m left out the fold m mod `folds`."""
    folds: int

    def __getstate__(self) -> dict[str, object]:
        """Without the aligned copy, which would not stay aligned."""
        return {"mixtures": self.mixtures, "folds": self.folds}

    @cached_property
    def blocks(self) -> Floats:
        copy = aligned(*self.mixtures.shape[:-1])
        copy[:] = self.mixtures
        return copy

    def shares(self, rows: int, folds: Ints | None) -> Floats:
        """How much each mixture counts for each row (members by rows)."""
        members = len(self.mixtures)
        if folds is None:
            return np.full((members, rows), 1 / members, np.float32)
        unseen = np.equal.outer(np.arange(members) % self.folds, folds)
        return unseen * np.float32(self.folds / members)


@dataclass(frozen=True, eq=False)
class Posterior:
    """What the first pass expects in the gaps of some rows."""

    moments: Floats
    """Rows by levels by 3 by numbers."""
    chances: Floats
    """Rows by levels by classes."""
    linear: Floats
    """As `moments`, from single Gaussians over plain numbers and indicators."""

    @classmethod
    def stacked(cls, parts: Sequence["Posterior"]) -> "Posterior":
        return cls(*map(np.concatenate, zip(*(vars(own).values() for own in parts), strict=True)))


@stored("table.density")
@dataclass(frozen=True, eq=False)
class Density:
    coding: RowCoding
    levels: tuple[Bag, ...]
    linear: tuple[Bag, ...]
    """Strongly and barely shrunk. They keep exact linear relations, which warping would bend."""
    shares: Floats
    """Levels by columns: how much each level counts when a gap stands in as an input."""
    variance_cap: float = 30.0
    """Times the linear model's: where that is all but exact, the mixtures' means nothing."""

    @classmethod
    def of(cls, coding: RowCoding, members: list[list[Floats]], folds: int) -> "Density":
        """From `fit_member`, where only the first member of each fold has linear models."""
        levels = tuple(Bag(np.array(own), folds) for own in zip(*members, strict=False))
        lines = tuple(Bag(np.array([one[at] for one in members[:folds]]), folds) for at in (-2, -1))
        levels = levels[: len(members[0]) - 2]
        shares = np.full((len(levels), len(coding.columns)), 1 / len(levels))
        return cls(coding, levels, lines, shares)

    @cached_property
    def _bends(self) -> Floats:
        bends = [
            (*number.knots[0, [0, -1]], number.rate * (number.softness > 0), number.offset)
            for number in self.coding.numbers
        ]
        return np.array(bends, np.float32).reshape(-1, 4)

    @cached_property
    def _shares_of_inputs(self) -> tuple[Floats, Floats]:
        """Levels by numbers, and levels by classes."""
        numbers, labels = np.split(self.shares, [len(self.coding.numbers)], axis=1)
        return numbers, np.repeat(labels, np.diff(self.coding.edges), axis=1)

    def _inputs(self, rows: CodedRows) -> tuple[Floats, Ints, Ints, Floats]:
        return rows.warped, self.coding.classes(rows), self.coding.edges, self._bends

    def posterior(self, rows: CodedRows, folds: Ints | None = None) -> Posterior:
        """With the fold of each row, only by the members that left it out."""
        moments, chances = _expected(self.levels, self._inputs(rows), folds)
        return Posterior(_by_row(moments), _by_row(chances), self._lines(rows, folds))

    def _lines(self, rows: CodedRows, folds: Ints | None) -> Floats:
        return _by_row(_expected(self.linear, _unbent_inputs(self.coding, rows), folds)[0])

    def left_out(self, rows: CodedRows, folds: Ints) -> tuple[Posterior, Floats]:
        """The posterior of each seen cell as the one further gap of its row, and the stand-ins.

        Those are as in `gaussians.left_out`.
        """
        count, widths = len(rows.keys), self.coding.place_counts
        stand_ins = np.zeros((len(widths), np.isnan(rows.keys).sum(axis=0) @ widths), np.float32)
        inputs, plain = self._inputs(rows), _unbent_inputs(self.coding, rows)
        found = [
            left_out(bag.blocks, bag.shares(count, folds), *inputs, shares, stand_ins)
            for bag, shares in zip(self.levels, self.shares, strict=True)
        ]
        linear = [
            left_out(bag.blocks, bag.shares(count, folds), *plain, self.shares[0], stand_ins[:0])[0]
            for bag in self.linear
        ]
        lines = _by_row(linear)
        # A label's indicators must be left out together.
        for column, at in enumerate(self.coding.indicator_slices, len(self.coding.numbers)):
            if at.stop > at.start + 1:
                seen = np.flatnonzero(~np.isnan(rows.keys[:, column]))
                blanked = rows[seen].blanked(np.arange(len(widths)) == column)
                lines[seen, ..., at] = self._lines(blanked, folds[seen])[..., at]
        moments, chances = zip(*found, strict=True)
        return Posterior(_by_row(moments), _by_row(chances), lines), stand_ins

    def features(self, rows: CodedRows, posterior: Posterior) -> Floats:
        numbers, classes = self._shares_of_inputs
        means = (posterior.moments[:, :, 0] * numbers).sum(axis=1)
        return self.coding.features(rows, means, (posterior.chances * classes).sum(axis=1))

    def candidates(
        self, posterior: Posterior, column: int, rows: Ints | slice = slice(None)
    ) -> tuple[Floats, Floats, Floats]:
        """Guesses (bags by rows by outputs), their variances (bags by rows), and one a row."""
        own, position = self.coding.columns[column], column - len(self.coding.numbers)
        if isinstance(own, NumberCoding):
            means, each = own.unwarped(posterior.moments[..., column][rows].T)
            lines, squares, _ = posterior.linear[..., column][rows].T.astype(np.float64)
            guesses = np.concatenate([means, lines])[:, :, None]
            each = np.concatenate([each, np.maximum(squares - lines**2, 1e-6)])
        else:
            bags = list(
                posterior.chances[rows, :, self.coding.class_slices[position]].swapaxes(0, 1)
            )
            indicators = self.coding.indicator_slices[position]
            for common in posterior.linear[..., 0, indicators][rows].swapaxes(0, 1):
                rest = 1 - common.sum(axis=1, keepdims=True)
                bags.append(
                    own.spread_out(as_chances(np.concatenate([common, rest], axis=1)), own.classes)
                )
            guesses = np.array(bags, np.float64)
            each = np.maximum(1 - (guesses**2).sum(axis=2), 1e-3)
        blended = (each[: len(self.levels)] * self.shares[:, column, None]).sum(axis=0)
        most = self.variance_cap * each[-1] if position < 0 else np.inf
        return guesses, each, np.minimum(blended, most)

    def weighed(
        self, rows: CodedRows, folds: Ints, rng: np.random.Generator, resources: Resources
    ) -> "Density":
        """With each column's `shares` fitted on cells hidden afresh."""
        if len(self.levels) == 1:
            return self
        sample = np.resize(np.arange(len(folds)), min(_WEIGHING_ROWS, 8 * len(folds)))
        truth, shares = rows[sample], self.shares.copy()
        hidden = (rng.random(truth.keys.shape) < _WEIGHING_SHARE) & ~np.isnan(truth.keys)
        asked_rows, blocks = truth.blanked(hidden), resources.shares(len(sample))
        parts = resources.map(lambda at: self.posterior(asked_rows[at], folds[sample[at]]), blocks)
        posterior = Posterior.stacked(parts)
        for column, own in enumerate(self.coding.columns):
            if (asked := np.flatnonzero(hidden[:, column])).size:
                guesses = self.candidates(posterior, column, asked)[0][: len(shares)]
                shares[:, column] = best_weights(guesses - own.targets(truth.keys[asked, column]))
        return replace(self, shares=shares)


def _expected(
    bags: Sequence[Bag], inputs: tuple[Floats, Ints, Ints, Floats], folds: Ints | None
) -> tuple[Floats, Floats]:
    shares = bags[0].shares(len(inputs[0]), folds)
    return expectations([bag.blocks for bag in bags], shares, *inputs)


def _by_row(bags: Sequence[Floats] | Floats) -> Floats:
    stacked = np.asarray(bags)
    return stacked.transpose(-2, *range(stacked.ndim - 2), -1)


def as_chances(scores: Floats) -> Floats:
    positive = scores.clip(1e-6, 1)
    return positive / positive.sum(axis=1, keepdims=True)


def fit_member(
    coding: RowCoding, rows: CodedRows, work: Workload, linear: bool, rng: np.random.Generator
) -> list[Floats]:
    """One member's mixture of each level; then, if `linear`, its two single Gaussians."""
    levels = work.levels(len(coding.numbers))
    rows = rows[rng.permutation(len(rows.keys))[: max(_LINEAR_ROWS, levels[-1].rows)]]
    mixtures = grow_mixtures(rows.warped, coding.classes(rows), coding.edges, levels, rng)
    if not linear:
        return mixtures
    plain = _linear_inputs(coding, rows)
    shrinkages = [
        Level(1, iterations, _LINEAR_ROWS, share * (1 + plain[0].shape[1]), 0.0, floor)
        for iterations, share, floor in ((4, 0.5, 1e-3), (work.iterations + 3, 0.001, 1e-5))
    ]
    return mixtures + grow_mixtures(*plain, shrinkages, rng)


def _linear_inputs(coding: RowCoding, rows: CodedRows) -> tuple[Floats, Ints, Ints]:
    """Plain numbers and indicators, with no labels and no edges."""
    return coding.with_indicators(rows), np.zeros((len(rows.keys), 0), np.int32), coding.edges[:1]


def _unbent_inputs(coding: RowCoding, rows: CodedRows) -> tuple[Floats, Ints, Ints, Floats]:
    plain = _linear_inputs(coding, rows)
    return *plain, np.full((plain[0].shape[1], 4), (-1e4, 1e4, 0, 0), np.float32)
