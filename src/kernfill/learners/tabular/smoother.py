"""The third pass: move an estimate toward the rows that match its own, as far as they do.

Tables repeat themselves: one recipe tested at several ages, one mail sent twice. Sharing a rare
value exactly says more than any distance, and a smooth kernel cannot see it. So with the kernel
`tiles.matching`, its total S over the other rows and their weighted mean M (Nadaraya-Watson),

    estimate = prior + gate · (M − prior),    gate = sigmoid(a + b log S + c log doubt),

and the kernel's weights and the gate minimise the squared error of each row left out.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernfill.arrays import Floats, Ints
from kernfill.kernels.tiles import matching, matching_sums, products, tallies, tiled
from kernfill.learners.tabular.coding import Rows
from kernfill.learners.tabular.leaves import Leaves, by_leaf
from kernfill.learners.tabular.metric import descend
from kernfill.learners.tabular.plan import Plan
from kernfill.storable import stored

_PRIOR = 4.0
_RATE = 4.0
_GATE_STEPS = np.array([3.0, 0.3, 1.0])
_LEAST_GAIN = 0.004


@dataclass(frozen=True, eq=False)
class Queries:
    """Rows by the columns that are compared."""

    values: Floats
    keys: Floats
    rarities: Floats
    """How seldom each key occurs."""
    doubts: Floats
    """The log of the first pass's variance, relative to the column's usual one."""

    def __getitem__(self, rows: Ints | slice) -> "Queries":
        return Queries(self.values[rows], self.keys[rows], self.rarities[rows], self.doubts[rows])


@dataclass(frozen=True, eq=False)
class Census:
    """How often each value of each column occurs in the fit."""

    keys: Floats

    @cached_property
    def _counts(self) -> list[tuple[Floats, Ints]]:
        return [np.unique(column, return_counts=True) for column in self.keys.T]

    def rarities(self, rows: Rows, *, counted: bool) -> Floats:
        """Minus the log of the share of other rows with each key; `counted` rows are in the fit."""
        others = np.empty(rows.keys.shape, np.float32)
        for column, (keys, counts) in enumerate(self._counts):
            asked = rows.keys[:, column]
            at = np.minimum(np.searchsorted(keys, asked), len(keys) - 1)
            others[:, column] = np.where(keys[at] == asked, counts[at] - counted, 0)
        shares = (others + 1).astype(np.float64) / (len(self.keys) + 1)
        return np.asarray(-np.log(shares) / 3, dtype=np.float32)


@dataclass(frozen=True, eq=False)
class Neighbours:
    """The rows of one leaf, with their plain numbers or the ranks of their labels."""

    tiles: Floats
    outcomes: NDArray[Any]
    labels: int
    """How many ranks there are; 0 for numbers."""

    @classmethod
    def of(cls, values: Floats, keys: Floats, outcomes: NDArray[Any], labels: int) -> "Neighbours":
        return cls(tiled(np.stack([values, keys], axis=2).reshape(len(keys), -1)), outcomes, labels)

    @cached_property
    def _powers(self) -> Floats:
        return tiled(self.outcomes[:, None].astype(np.float32) ** np.arange(3, dtype=np.float32))

    def averages(self, kernel: Floats) -> tuple[Floats, Floats, Floats]:
        """The total weight, the mean outcome (rows by outputs), and for numbers its mean square."""
        if self.labels:
            sums = tallies(kernel, self.outcomes, self.labels)
            totals = sums.sum(axis=1, dtype=np.float64) + 1e-30
            return totals, sums / totals[:, None], np.zeros(len(totals))
        totals, sums, squares = products(kernel, self._powers).astype(np.float64).T
        totals = totals + 1e-30
        return totals, (sums / totals)[:, None], squares / totals

    def along(self, directions: Floats) -> Floats:
        """Each query's direction times each row's outcome."""
        directions = directions.astype(np.float32)
        if self.labels:
            return np.take(directions, self.outcomes, axis=1)
        along: Floats = directions * self.outcomes
        return along


@dataclass(frozen=True, eq=False)
class Smoothed:
    gates: Floats
    means: Floats
    squares: Floats

    @classmethod
    def empty(cls, rows: int, outputs: int) -> "Smoothed":
        return cls(np.zeros(rows), np.zeros((rows, outputs)), np.zeros(rows))

    def put(self, rows: Ints, part: "Smoothed") -> None:
        self.gates[rows], self.means[rows], self.squares[rows] = (
            part.gates,
            part.means,
            part.squares,
        )

    def applied(self, prior: Floats) -> Floats:
        return prior + self.gates[:, None] * (self.means - prior)


@stored("table.smoother")
@dataclass(frozen=True, eq=False)
class Smoother:
    weights: Floats
    """By column: the log slope, what a gap adds to that, the bonus per rarity, and the malus."""
    gate: Floats
    trust: float = 1.0

    def terms(self, queries: Queries) -> Floats:
        slope, in_gap, bonus, malus = self.weights
        terms = np.empty((*queries.keys.shape, 5), np.float32)
        terms[..., 0], terms[..., 1] = queries.values, queries.keys
        terms[..., 2] = np.where(np.isnan(queries.keys), np.exp(slope + in_gap), np.exp(slope))
        terms[..., 3], terms[..., 4] = bonus * queries.rarities, malus
        return terms

    def gates(self, totals: Floats, doubts: Floats) -> Floats:
        odds = self.gate[0] + self.gate[1] * np.log(totals) + self.gate[2] * doubts
        gates: Floats = self.trust * (1 + np.tanh(odds / 2)) / 2
        return gates

    def smooth(self, queries: Queries, among: Neighbours, own: Ints | None = None) -> Smoothed:
        """`own` is each query's place among the neighbours; out of range if it is not one."""
        totals, means, squares = among.averages(_kernel(self.terms(queries), among, own))
        return Smoothed(self.gates(totals, queries.doubts), means, squares)


def _kernel(terms: Floats, among: Neighbours, own: Ints | None) -> Floats:
    kernel = matching(terms, among.tiles)
    kernel[:, len(among.outcomes) :] = 0
    if own is not None:
        inside = np.flatnonzero((own >= 0) & (own < len(among.outcomes)))
        kernel[inside, own[inside]] = 0
    return kernel


@dataclass(frozen=True, eq=False)
class Lessons:
    """Rows of the fit, with what the passes before made of them when they were left out."""

    queries: Queries
    prior: Floats
    truth: Floats
    positions: Ints
    """In the order of the leaves."""
    leaves: Ints
    """Where each is asked: in its own leaf, unless further gaps send it to another."""

    def __getitem__(self, rows: Ints) -> "Lessons":
        parts = self.prior[rows], self.truth[rows], self.positions[rows], self.leaves[rows]
        return Lessons(self.queries[rows], *parts)


def fit_smoother(
    lessons: Lessons,
    leaves: Leaves,
    neighbours: Sequence[Neighbours],
    plan: Plan,
    rng: np.random.Generator,
) -> tuple[Smoother, Smoothed] | None:
    """The smoother and its held-out answers; None if it does not help.

    It is learned on each half of the rows and graded on the other, and the two are averaged.
    """
    count = len(lessons.prior)
    held_out, learned = Smoothed.empty(*lessons.prior.shape), []
    halves = np.array_split(rng.permutation(count), 2)
    for taught, graded in (halves, halves[::-1]):
        learned.append(_learn(lessons[taught], leaves, neighbours, plan, rng))
        for leaf, rows in by_leaf(lessons.leaves[graded]):
            rows = graded[rows]
            own = lessons.positions[rows] - leaves.bounds[leaf]
            held_out.put(rows, learned[-1].smooth(lessons.queries[rows], neighbours[leaf], own))

    errors, moves = lessons.truth - lessons.prior, held_out.applied(lessons.prior) - lessons.prior
    trust = float(np.clip(np.sum(errors * moves) / (np.sum(moves**2) + 1e-30), 0, 1))
    before, after = (np.sum(own**2, axis=1) for own in (errors, errors - trust * moves))
    # A gain on the worst cells must not be bought by blurring those that were nearly exact.
    blurs = not neighbours[0].labels and np.mean(np.log((after + 1e-8) / (before + 1e-8))) > 0.3
    if blurs or after.sum() >= (1 - _LEAST_GAIN - 1 / count) * before.sum():
        return None
    first, second = learned
    smoother = Smoother((first.weights + second.weights) / 2, (first.gate + second.gate) / 2, trust)
    return smoother, Smoothed(trust * held_out.gates, held_out.means, held_out.squares)


def _learn(
    lessons: Lessons,
    leaves: Leaves,
    neighbours: Sequence[Neighbours],
    plan: Plan,
    rng: np.random.Generator,
) -> Smoother:
    columns = lessons.queries.keys.shape[1]
    usual = np.array([[np.log(6 / columns**0.75)], [-0.5], [0.5], [-0.3]])
    unit = np.mean(np.sum((lessons.truth - lessons.prior) ** 2, axis=1)) + 1e-6
    found = lessons.leaves

    def smoother_at(point: Floats) -> Smoother:
        # Each weight is a part that all columns share, plus a part of its own that is held small.
        parts = point[3:].reshape(4, -1)
        return Smoother(usual + parts[:, :1] + parts[:, 1:], [0, 0.5, 0] + point[:3] * _GATE_STEPS)

    def gradient(point: Floats) -> Floats:
        leaf = rng.choice(found)
        rows = rng.permutation(np.flatnonzero(found == leaf))[: plan.batch // 2]
        own = lessons.positions[rows] - leaves.bounds[leaf]
        by_weight, by_gate = loss_gradient(
            smoother_at(point), lessons[rows], neighbours[leaf], own, unit
        )
        held = by_weight + _PRIOR * point[3:].reshape(4, -1)[:, 1:] * len(rows) / (2 * len(found))
        shared = by_weight.sum(axis=1, keepdims=True)
        return np.concatenate([by_gate * _GATE_STEPS, np.hstack([shared, held]).ravel()])

    start = np.zeros(3 + 4 * (columns + 1))
    return smoother_at(descend(gradient, start, plan.steps, _RATE / plan.steps))


def loss_gradient(
    smoother: Smoother, lessons: Lessons, among: Neighbours, own: Ints, unit: float
) -> tuple[Floats, Floats]:
    """Of half the squared errors over `unit`, by the smoother's weights and by its gate."""
    queries = lessons.queries
    terms = smoother.terms(queries)
    kernel = _kernel(terms, among, own)
    totals, means, _ = among.averages(kernel)
    gates, moves = smoother.gates(totals, queries.doubts), means - lessons.prior
    errors = (lessons.prior + gates[:, None] * moves - lessons.truth) / unit
    by_odds = np.sum(errors * moves, axis=1) * gates * (1 - gates)
    by_sums = errors * (gates / totals)[:, None]
    by_total = by_odds * smoother.gate[1] / totals - np.sum(by_sums * means, axis=1)
    by_entry = among.along(by_sums)
    by_entry += by_total.astype(np.float32)[:, None]
    kernel[:, : len(among.outcomes)] *= by_entry
    by_slope, by_bonus, by_malus = np.moveaxis(matching_sums(terms, among.tiles, kernel), 2, 0)
    by_log_slope = by_slope * terms[..., 2]
    parts = (
        by_log_slope,
        by_log_slope * np.isnan(queries.keys),
        by_bonus * queries.rarities,
        by_malus,
    )
    by_gate = [by_odds.sum(), by_odds @ np.log(totals), by_odds @ queries.doubts]
    return np.sum(parts, axis=1, dtype=np.float64), np.array(by_gate)
