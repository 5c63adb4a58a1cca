"""The first pass: bags of mixtures over whole rows, which answer any pattern of gaps exactly.

Each member of a bag is fitted without one fold of the rows. So a row of the fit can be asked
about with a cell blanked, and be answered by members that never saw it.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.learners.tabular.blend import best_weights
from kernfill.learners.tabular.coding import Coding, LabelCoding, NumberCoding, Rows
from kernfill.learners.tabular.plan import Plan
from kernfill.numerics.linalg.gaussians import expectations
from kernfill.numerics.linalg.lanes import aligned
from kernfill.numerics.solvers.mixture import Level, grow_mixtures
from kernfill.storable import stored

_LINEAR_ROWS = 4000
_LINEAR_INDICATORS = 32
_TRIAL_CELLS = 600
_TRIAL_ROWS = 4000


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
    def _aligned(self) -> Floats:
        copy = aligned(*self.mixtures.shape[:-1])
        copy[:] = self.mixtures
        return copy

    def expect(
        self, numbers: Floats, classes: Ints, edges: Ints, bends: Floats, folds: Ints | None
    ) -> tuple[Floats, Floats]:
        members = len(self.mixtures)
        if folds is None:
            shares = np.full((members, len(numbers)), 1 / members, np.float32)
        else:
            unseen = np.equal.outer(np.arange(members) % self.folds, folds)
            shares = unseen * np.float32(self.folds / members)
        return expectations(self._aligned, shares, numbers, classes, edges, bends)


@dataclass(frozen=True, eq=False)
class Beliefs:
    """What the first pass expects in the gaps of some rows."""

    moments: Floats
    """Levels by 3 by rows by numbers."""
    chances: Floats
    """Levels by rows by classes."""
    linear: Floats
    """As `moments`, from single Gaussians over plain numbers and indicators."""

    def __getitem__(self, rows: Ints) -> "Beliefs":
        return Beliefs(self.moments[:, :, rows], self.chances[:, rows], self.linear[:, :, rows])


@stored("table.density")
@dataclass(frozen=True, eq=False)
class Density:
    coding: Coding
    levels: tuple[Bag, ...]
    linear: tuple[Bag, ...]
    """Strongly and barely shrunk. They keep exact linear relations, which warping would bend."""
    shares: Floats
    """Levels by columns: how much each level counts when a gap stands in as an input."""

    @cached_property
    def _bends(self) -> Floats:
        bends = [
            (*number.knots[0, [0, -1]], number.rate * (number.softness > 0), number.offset)
            for number in self.coding.numbers
        ]
        return np.array(bends, np.float32).reshape(-1, 4)

    def beliefs(self, rows: Rows, folds: Ints | None = None) -> Beliefs:
        """With the fold of each row, only by the members that left it out."""
        classes, edges = self.coding.classes(rows), self.coding.edges
        answers = [
            bag.expect(rows.warped, classes, edges, self._bends, folds) for bag in self.levels
        ]
        plain, no_classes = _linear_inputs(self.coding, rows)
        unbent = np.tile(np.array([-1e4, 1e4, 0, 0], np.float32), (plain.shape[1], 1))
        linear = [bag.expect(plain, no_classes, edges[:1], unbent, folds)[0] for bag in self.linear]
        moments, chances = zip(*answers, strict=True)
        return Beliefs(np.array(moments), np.array(chances), np.array(linear))

    def features(self, rows: Rows, beliefs: Beliefs) -> Floats:
        numbers, labels = np.split(self.shares, [len(self.coding.numbers)], axis=1)
        classes = np.repeat(labels, np.diff(self.coding.edges), axis=1)
        means = (beliefs.moments[:, 0] * numbers[:, None]).sum(axis=0)
        return self.coding.features(rows, means, (beliefs.chances * classes[:, None]).sum(axis=0))

    def candidates(self, beliefs: Beliefs, column: int) -> tuple[Floats, Floats]:
        """A column's guesses (bags by rows by outputs) and their variances (bags by rows)."""
        own = self.coding[column]
        if isinstance(own, NumberCoding):
            pairs = [own.unwarped(moments) for moments in beliefs.moments[..., column]]
            for mean, square, _ in beliefs.linear[..., column].astype(np.float64):
                pairs.append((mean, np.maximum(square - mean**2, 1e-6)))
            means, variances = zip(*pairs, strict=True)
            return np.array(means)[:, :, None], np.array(variances)
        position = column - len(self.coding.numbers)
        guesses = list(beliefs.chances[:, :, self.coding.class_slices[position]])
        counts = _indicator_counts(self.coding)
        start = len(self.coding.numbers) + sum(counts[:position])
        for common in beliefs.linear[:, 0, :, start : start + counts[position]]:
            rest = 1 - common.sum(axis=1, keepdims=True)
            guesses.append(own.spread_out(as_chances(np.hstack([common, rest])), own.classes))
        chances = np.array(guesses, np.float64)
        return chances, np.maximum(1 - (chances**2).sum(axis=2), 1e-3)

    def variances(self, each: Floats, column: int) -> Floats:
        """One variance a row, from those of `candidates`."""
        blended: Floats = (each[: len(self.levels)] * self.shares[:, [column]]).sum(axis=0)
        if column < len(self.coding.numbers):
            # Where a straight line is all but exact, the doubts of warped mixtures mean nothing.
            blended = np.minimum(blended, 30 * each[-1])
        return blended


def as_chances(scores: Floats) -> Floats:
    positive = np.clip(scores, 1e-6, 1)
    chances: Floats = positive / positive.sum(axis=1, keepdims=True)
    return chances


def targets(coding: Coding, rows: Rows, column: int) -> Floats:
    """Rows by outputs: a plain number, or the indicators of a label's class."""
    own = coding[column]
    if isinstance(own, LabelCoding):
        return own.indicators(rows.ranks[:, column - len(coding.numbers)])
    return rows.plain[:, [column]]


def fit_member(
    coding: Coding, rows: Rows, folds: Ints, plan: Plan, member: int, rng: np.random.Generator
) -> tuple[list[Floats], list[Floats]]:
    """One member's mixtures of each level, and its linear models if it is the first of its fold."""
    levels = plan.levels(len(coding.numbers))
    kept = np.flatnonzero((folds != member % plan.folds) | (plan.folds == 1))
    own = rows[rng.permutation(kept)[: max(_LINEAR_ROWS, levels[-1].rows)]]
    mixtures = grow_mixtures(own.warped, coding.classes(own), coding.edges, levels, rng)
    if member >= plan.folds:
        return mixtures, []
    plain, no_classes = _linear_inputs(coding, own)
    shrinkages = [
        Level(1, iterations, _LINEAR_ROWS, share * (1 + plain.shape[1]), 0.0, floor)
        for iterations, share, floor in ((4, 0.5, 1e-3), (plan.iterations + 3, 0.001, 1e-5))
    ]
    return mixtures, grow_mixtures(plain, no_classes, coding.edges[:1], shrinkages, rng)


def assemble(
    coding: Coding,
    rows: Rows,
    folds: Ints,
    plan: Plan,
    members: list[tuple[list[Floats], list[Floats]]],
    rng: np.random.Generator,
) -> Density:
    """Put the members into bags, and weigh the levels for each column on cells hidden afresh."""
    mixtures, linear = zip(*members, strict=True)
    levels = tuple(Bag(np.array(level), plan.folds) for level in zip(*mixtures, strict=True))
    lines = zip(*linear[: plan.folds], strict=True)
    shares = np.full((len(levels), len(coding)), 1 / len(levels))
    density = Density(
        coding, levels, tuple(Bag(np.array(own), plan.folds) for own in lines), shares
    )
    if len(levels) == 1:
        return density

    trials = np.resize(np.arange(len(rows)), min(_TRIAL_ROWS, 8 * len(rows)))
    truth = rows[trials]
    hidden = (rng.random(truth.gaps.shape) < _TRIAL_CELLS / _TRIAL_ROWS) & ~truth.gaps
    beliefs = density.beliefs(truth.blanked(hidden), folds[trials])
    shares = shares.copy()
    for column in np.flatnonzero(hidden.any(axis=0)).tolist():
        asked = np.flatnonzero(hidden[:, column])
        guesses = density.candidates(beliefs[asked], column)[0][: len(levels)]
        shares[:, column] = best_weights(guesses - targets(coding, truth[asked], column))
    return replace(density, shares=shares)


def _indicator_counts(coding: Coding) -> list[int]:
    """How many of each label column's commonest labels the linear models see."""
    most = max(1, min(7, _LINEAR_INDICATORS // max(1, len(coding.labels))))
    return [min(label.classes - 1, most) for label in coding.labels]


def _linear_inputs(coding: Coding, rows: Rows) -> tuple[Floats, Ints]:
    parts = [rows.plain]
    for ranks, count in zip(rows.ranks.T[:, :, None], _indicator_counts(coding), strict=True):
        parts.append(np.where(ranks < 0, np.nan, ranks == np.arange(count)))
    return np.hstack(parts, dtype=np.float32), np.empty((len(rows), 0), np.int32)
