"""The third pass: move an estimate toward the rows that match its own, as far as they do.

Tables repeat themselves: one recipe tested at several ages, one mail sent twice. Sharing a rare
value exactly says more than any distance, and a smooth kernel cannot see it. So with the kernel
`tiles.matching`, its total S over the other rows and their weighted mean M (Nadaraya-Watson),

    estimate = prior + gate · (M − prior),    gate = sigmoid(a + b log S + c log variance),

and the kernel's weights and the gate minimise the squared error of each row left out.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.kernels.tiles import matching, matching_sums, products, tallies, tiled
from kernfill.learners.tabular.coding import ByRow
from kernfill.learners.tabular.leaves import by_leaf
from kernfill.learners.tabular.workload import Workload
from kernfill.numerics.solvers.adam import adam
from kernfill.storable import stored

_PRIOR = 4.0  # holds a column's weights near those that all share, until many rows say otherwise
_RATE = 4.0  # about how far a weight can move in all the steps
_GATE_STEPS = np.array([3.0, 0.3, 1.0])  # a, b and c multiply inputs of unlike ranges
_GRADIENT_RUNS = 12  # of sixteen neighbours: fewer make a gradient noisier than its batch does
_LEAST_GAIN = 0.004  # of the squared error: less is not worth the time and the file size


@dataclass(frozen=True, eq=False)
class Probes(ByRow):
    """Rows as the smoother asks about them. The first three are rows by the other columns."""

    values: Floats
    """Features of numbers, and zero for labels."""
    keys: Floats
    rarities: Floats
    """Minus a third of the log of the share of other rows that have each key."""
    log_variances: Floats
    """The first pass's, relative to the column's usual one."""
    prior: Floats
    """Rows by outputs: the estimate of the passes before."""
    leaves: Ints
    positions: Ints
    """Among all the neighbours, to be left out; −1 for a new row."""


class Neighbours:
    """The rows of one leaf. Outcomes are plain numbers, or ranks among so many `labels`."""

    def __init__(self, compared: Floats, outcomes: Floats, labels: int, leaf: slice) -> None:
        """`compared` is the rows of all leaves, by the other columns, by value and key."""
        self.outcomes, self.labels, self.start = outcomes[leaf], labels, leaf.start
        self.tiles = tiled(compared[leaf].reshape(len(self.outcomes), -1))
        self.ranks = self.outcomes.astype(np.int32)
        self.powers = tiled(self.outcomes[:, None] ** np.arange(3, dtype=np.float32))

    def averages(self, terms: Floats, positions: Ints) -> tuple[Floats, Floats, Floats, Floats]:
        """The kernel, its row sums, the mean outcome (rows by outputs) and its mean square."""
        kernel, own = matching(terms, self.tiles), positions - self.start
        kernel[:, len(self.outcomes) :] = 0
        inside = np.flatnonzero((own >= 0) & (own < len(self.outcomes)))
        kernel[inside, own[inside]] = 0
        if self.labels:
            sums = tallies(kernel, self.ranks, self.labels)
            totals = sums.sum(axis=1, dtype=np.float64) + 1e-30
            return kernel, totals, sums / totals[:, None], np.zeros(len(totals))
        totals, sums, squares = products(kernel, self.powers).astype(np.float64).T
        totals = totals + 1e-30
        return kernel, totals, (sums / totals)[:, None], squares / totals


@dataclass(frozen=True, eq=False)
class Smoothed:
    gates: Floats
    means: Floats
    squares: Floats

    def applied(self, prior: Floats) -> Floats:
        return prior + self.gates[:, None] * (self.means - prior)


@stored("table.smoother")
@dataclass(frozen=True, eq=False)
class Smoother:
    weights: Floats
    """By column: the log slope, what a gap adds to that, the bonus per rarity, and the malus."""
    gate: Floats
    trust: float = 1.0

    def _terms(self, probes: Probes) -> Floats:
        slope, in_gap, bonus, malus = self.weights
        terms = np.empty((*probes.keys.shape, 5), np.float32)
        terms[..., 0], terms[..., 1] = probes.values, probes.keys
        terms[..., 2] = np.where(np.isnan(probes.keys), np.exp(slope + in_gap), np.exp(slope))
        terms[..., 3], terms[..., 4] = bonus * probes.rarities, malus
        return terms

    def _gates(self, totals: Floats, probes: Probes) -> Floats:
        odds = self.gate[0] + self.gate[1] * np.log(totals) + self.gate[2] * probes.log_variances
        return self.trust * (1 + np.tanh(odds / 2)) / 2

    def smooth(self, probes: Probes, neighbours: Sequence[Neighbours]) -> Smoothed:
        (totals, squares), means = np.empty((2, len(probes.keys))), np.empty(probes.prior.shape)
        for leaf, rows in by_leaf(probes.leaves):
            found = neighbours[leaf].averages(self._terms(probes[rows]), probes.positions[rows])
            totals[rows], means[rows], squares[rows] = found[1:]
        return Smoothed(self._gates(totals, probes), means, squares)

    def gradient(
        self, probes: Probes, truth: Floats, among: Neighbours, unit: float
    ) -> tuple[Floats, Floats]:
        """Of half the squared errors over `unit`, by the weights and by the gate."""
        terms = self._terms(probes)
        kernel, totals, means, _ = among.averages(terms, probes.positions)
        gates, moves = self._gates(totals, probes), means - probes.prior
        errors = (probes.prior + gates[:, None] * moves - truth) / unit
        by_odds = np.sum(errors * moves, axis=1) * gates * (1 - gates)
        by_sums = errors * (gates / totals)[:, None]
        by_total = by_odds * self.gate[1] / totals - np.sum(by_sums * means, axis=1)
        by_sums = by_sums.astype(np.float32)
        by_entry = by_sums.take(among.ranks, axis=1) if among.labels else by_sums * among.outcomes
        by_entry += by_total.astype(np.float32)[:, None]
        kernel[:, : len(among.outcomes)] *= by_entry
        sums = matching_sums(terms, among.tiles, kernel, _GRADIENT_RUNS)
        by_slope, by_bonus, by_malus = np.moveaxis(sums, 2, 0)
        by_slope = by_slope * terms[..., 2]
        parts = by_slope, by_slope * np.isnan(probes.keys), by_bonus * probes.rarities, by_malus
        by_gate = [by_odds.sum(), by_odds @ np.log(totals), by_odds @ probes.log_variances]
        return np.sum(parts, axis=1, dtype=np.float64), np.array(by_gate)


def fit_smoother(
    probes: Probes, truth: Floats, among: list[Neighbours], work: Workload, rng: np.random.Generator
) -> tuple[Smoother, Smoothed] | tuple[None, None]:
    """The smoother and its out-of-fold answers; None if it does not help.

    It is learned on each half of the rows and graded on the other, and the two are averaged.
    """
    (gates, squares), means = np.empty((2, len(truth))), np.empty(truth.shape)
    halves = np.array_split(rng.permutation(len(truth)), 2)
    first, second = (_learn(probes[half], truth[half], among, work, rng) for half in halves)
    for smoother, rows in ((first, halves[1]), (second, halves[0])):
        found = smoother.smooth(probes[rows], among)
        gates[rows], means[rows], squares[rows] = found.gates, found.means, found.squares
    errors, moves = truth - probes.prior, gates[:, None] * (means - probes.prior)
    trust = float(np.clip(np.sum(errors * moves) / (np.sum(moves**2) + 1e-30), 0, 1))
    before, after = (np.sum(own**2, axis=1) for own in (errors, errors - trust * moves))
    # A gain on the worst cells must not be bought by blurring those that were nearly exact.
    blurs = not among[0].labels and np.mean(np.log((after + 1e-8) / (before + 1e-8))) > 0.3
    if blurs or after.sum() >= (1 - _LEAST_GAIN - 1 / len(truth)) * before.sum():
        return None, None
    smoother = Smoother((first.weights + second.weights) / 2, (first.gate + second.gate) / 2, trust)
    return smoother, Smoothed(trust * gates, means, squares)


def _learn(
    probes: Probes, truth: Floats, among: list[Neighbours], work: Workload, rng: np.random.Generator
) -> Smoother:
    columns = probes.keys.shape[1]
    usual = np.array([[np.log(6 / columns**0.75)], [-0.5], [0.5], [-0.3]])
    unit = np.mean(np.sum((truth - probes.prior) ** 2, axis=1)) + 1e-6

    def at(point: Floats) -> Smoother:
        # Each weight is a part that all columns share, plus a part of its own that is held small.
        parts = point[3:].reshape(4, -1)
        return Smoother(usual + parts[:, :1] + parts[:, 1:], [0, 0.5, 0] + point[:3] * _GATE_STEPS)

    def gradient(point: Floats) -> Floats:
        leaf = rng.choice(probes.leaves)
        rows = rng.permutation(np.flatnonzero(probes.leaves == leaf))[: work.batch // 2]
        by_weight, by_gate = at(point).gradient(probes[rows], truth[rows], among[leaf], unit)
        held = by_weight + _PRIOR * point[3:].reshape(4, -1)[:, 1:] * len(rows) / (2 * len(truth))
        shared = by_weight.sum(axis=1, keepdims=True)
        return np.concatenate([by_gate * _GATE_STEPS, np.hstack([shared, held]).ravel()])

    return at(adam(gradient, np.zeros(3 + 4 * (columns + 1)), work.steps, _RATE / work.steps))
