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
from kernfill.numerics.linalg.compiled import compiled
from kernfill.numerics.solvers.adam import adam
from kernfill.storable import stored

_PRIOR = 4.0  # holds a column's weights near those that all share, until many rows say otherwise
_RATE = 4.0  # about how far a weight can move in all the steps
_GATE_STEPS = np.array([3.0, 0.3, 1.0])  # a, b and c multiply inputs of unlike ranges
_GRADIENT_RUNS = 8  # of sixteen neighbours: fewer make a gradient noisier than its batch does
_TRIAL_GAIN = 0.002  # of the squared error: most columns show less, and stop after the trial
_LARGE_GAIN = 0.04  # with more, larger batches repay their time
_MANY_COLUMNS = 24  # past these, batches shrink: a row costs more, and most weights are shared
_BY_ERROR = 0.7  # of the rows in a batch are drawn by their errors, which drive the gradient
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
        self.outcomes, self.labels, self.start = outcomes[leaf].copy(), labels, leaf.start
        self.tiles = tiled(compared[leaf].reshape(len(self.outcomes), -1))
        self.ranks = self.outcomes.astype(np.int32)
        self.powers = tiled(self.outcomes[:, None] ** np.arange(3, dtype=np.float32))

    def averages(self, terms: Floats, positions: Ints) -> tuple[Floats, Floats, Floats, Floats]:
        """The kernel, its row sums, the mean outcome (rows by outputs) and its mean square."""
        kernel = matching(terms, self.tiles, len(self.outcomes), positions - self.start)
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

    def _terms(self, probes: Probes, rows: Ints) -> Floats:
        return _terms_of_rows(self.weights, probes.values, probes.keys, probes.rarities, rows)

    def _gates(self, totals: Floats, log_variances: Floats) -> Floats:
        odds = self.gate[0] + self.gate[1] * np.log(totals) + self.gate[2] * log_variances
        return self.trust * (1 + np.tanh(odds / 2)) / 2

    def smooth(self, probes: Probes, neighbours: Sequence[Neighbours]) -> Smoothed:
        (totals, squares), means = np.empty((2, len(probes.keys))), np.empty(probes.prior.shape)
        for leaf, rows in by_leaf(probes.leaves):
            found = neighbours[leaf].averages(self._terms(probes, rows), probes.positions[rows])
            totals[rows], means[rows], squares[rows] = found[1:]
        return Smoothed(self._gates(totals, probes.log_variances), means, squares)

    def gradient(
        self, probes: Probes, rows: Ints, truth: Floats, among: Neighbours, units: Floats
    ) -> tuple[Floats, Floats]:
        """Of half these rows' squared errors over `units`, by the weights and by the gate."""
        terms = self._terms(probes, rows)
        prior, logs = probes.prior[rows], probes.log_variances[rows]
        kernel, totals, means, _ = among.averages(terms, probes.positions[rows])
        gates, moves = self._gates(totals, logs), means - prior
        errors = (prior + gates[:, None] * moves - truth[rows]) / units[:, None]
        by_odds = (errors * moves).sum(axis=1) * gates * (1 - gates)
        by_sums = errors * (gates / totals)[:, None]
        by_total = by_odds * self.gate[1] / totals - (by_sums * means).sum(axis=1)
        _weigh_entries(kernel, among.outcomes, among.ranks, among.labels, by_sums, by_total)
        sums = matching_sums(terms, among.tiles, kernel, _GRADIENT_RUNS)
        by_gate = [by_odds.sum(), by_odds @ np.log(totals), by_odds @ logs]
        return _by_weight(sums, terms, probes.rarities, rows), np.array(by_gate)


@compiled
def _terms_of_rows(
    weights: Floats, values: Floats, keys: Floats, rarities: Floats, rows: Ints
) -> Floats:
    """Of these rows, as `matching` takes them."""
    terms = np.empty((len(rows), keys.shape[1], 5), np.float32)
    for column in range(keys.shape[1]):
        seen, in_gap = np.exp(weights[0, column]), np.exp(weights[0, column] + weights[1, column])
        for at, row in enumerate(rows):
            own = terms[at, column]
            own[0], own[1] = values[row, column], keys[row, column]
            own[2] = in_gap if np.isnan(keys[row, column]) else seen
            own[3], own[4] = weights[2, column] * rarities[row, column], weights[3, column]
    return terms


@compiled
def _weigh_entries(
    kernel: Floats, outcomes: Floats, ranks: Ints, labels: int, by_sums: Floats, by_total: Floats
) -> None:
    """From the kernel to the derivatives by its logarithm, given those by its rows' sums."""
    by_label = np.empty(labels, np.float32)
    for query in range(len(kernel)):
        own = kernel[query]
        if labels:
            for label in range(labels):
                by_label[label] = by_sums[query, label] + by_total[query]
            for at in range(len(ranks)):
                own[at] *= by_label[np.uintp(ranks[at])]
        else:
            slope, offset = np.float32(by_sums[query, 0]), np.float32(by_total[query])
            for at in range(len(outcomes)):
                own[at] *= slope * outcomes[at] + offset


@compiled
def _by_weight(sums: Floats, terms: Floats, rarities: Floats, rows: Ints) -> Floats:
    """From `matching_sums`, back through `_terms_of_rows`."""
    slopes = np.zeros((4, terms.shape[1]))
    for at, row in enumerate(rows):
        for column in range(terms.shape[1]):
            by_slope = sums[at, column, 0] * terms[at, column, 2]
            slopes[0, column] += by_slope
            slopes[1, column] += by_slope * np.isnan(terms[at, column, 1])
            slopes[2, column] += sums[at, column, 1] * rarities[row, column]
            slopes[3, column] += sums[at, column, 2]
    return slopes


def fit_smoother(
    probes: Probes, truth: Floats, among: list[Neighbours], work: Workload, rng: np.random.Generator
) -> tuple[Smoother, Smoothed] | tuple[None, None]:
    """The smoother and its out-of-fold answers; None if it does not help.

    It is learned on each half of the rows and graded on the other, and the two are averaged. The
    first half is also a trial, in small batches, of how much work the column repays.
    """
    (gates, squares), means = np.empty((2, len(truth))), np.empty(truth.shape)
    halves, errors = np.array_split(rng.permutation(len(truth)), 2), truth - probes.prior

    def learned(rows: Ints, others: Ints, batch: int) -> Smoother:
        smoother = _learn(probes[rows], truth[rows], among, work.steps, batch, rng)
        found = smoother.smooth(probes[others], among)
        gates[others], means[others], squares[others] = found.gates, found.means, found.squares
        return smoother

    def trusted(rows: Ints | slice) -> tuple[float, Floats]:
        """The share of the moves that is best to make, and the errors then."""
        moves = gates[rows, None] * (means[rows] - probes.prior[rows])
        trust = float(np.clip(np.sum(errors[rows] * moves) / (np.sum(moves**2) + 1e-30), 0, 1))
        return trust, errors[rows] - trust * moves

    many = probes.keys.shape[1] > _MANY_COLUMNS
    first = learned(halves[0], halves[1], batch := work.batch * (2 if many else 3) // 16)
    gain = 1 - np.sum(trusted(halves[1])[1] ** 2) / (np.sum(errors[halves[1]] ** 2) + 1e-30)
    if gain < _TRIAL_GAIN:
        return None, None
    if gain > _LARGE_GAIN and not many:
        first = learned(halves[0], halves[1], batch := work.batch // 2)
    second = learned(halves[1], halves[0], batch)
    trust, remaining = trusted(slice(None))
    before, after = (np.sum(own**2, axis=1) for own in (errors, remaining))
    # A gain on the worst cells must not be bought by blurring those that were nearly exact.
    blurs = not among[0].labels and np.mean(np.log((after + 1e-8) / (before + 1e-8))) > 0.3
    if blurs or after.sum() >= (1 - _LEAST_GAIN - 1 / len(truth)) * before.sum():
        return None, None
    smoother = Smoother((first.weights + second.weights) / 2, (first.gate + second.gate) / 2, trust)
    return smoother, Smoothed(trust * gates, means, squares)


def _learn(
    probes: Probes,
    truth: Floats,
    among: list[Neighbours],
    steps: int,
    batch: int,
    rng: np.random.Generator,
) -> Smoother:
    columns = probes.keys.shape[1]
    usual = np.array([[np.log(6 / columns**0.75)], [-0.5], [0.5], [-0.3]])
    sizes = np.sqrt(np.sum((truth - probes.prior) ** 2, axis=1) + 1e-12)
    unit, odds = np.mean(sizes**2) + 1e-6, 1 + _BY_ERROR * (sizes / sizes.mean() - 1)
    batches = _batches(probes.leaves, odds, steps, batch, rng)

    def at(point: Floats) -> Smoother:
        # Each weight is a part that all columns share, plus a part of its own that is held small.
        parts = point[3:].reshape(4, -1)
        return Smoother(usual + parts[:, :1] + parts[:, 1:], [0, 0.5, 0] + point[:3] * _GATE_STEPS)

    def gradient(point: Floats) -> Floats:
        rows = batches.pop()
        own, units = among[probes.leaves[rows[0]]], unit * odds[rows]
        by_weight, by_gate = at(point).gradient(probes, rows, truth, own, units)
        held = by_weight + _PRIOR * point[3:].reshape(4, -1)[:, 1:] * len(rows) / (2 * len(truth))
        shared = by_weight.sum(axis=1, keepdims=True)
        return np.concatenate([by_gate * _GATE_STEPS, np.hstack([shared, held]).ravel()])

    return at(adam(gradient, np.zeros(3 + 4 * (columns + 1)), steps, _RATE / steps))


def _batches(
    leaves: Ints, odds: Floats, count: int, size: int, rng: np.random.Generator
) -> list[Ints]:
    """Rows drawn in proportion to `odds`, as evenly as can be. A batch lies in one leaf."""
    batches: list[Ints] = []
    chosen = rng.choice(leaves, count, p=odds / odds.sum())
    for leaf, times in zip(*np.unique(chosen, return_counts=True), strict=True):
        rows = rng.permutation(np.flatnonzero(leaves == leaf))
        ends, drawn = np.cumsum(odds[rows]), times * size
        rows = rows[np.searchsorted(ends, (np.arange(drawn) + 0.5) * ends[-1] / drawn)]
        batches += np.split(rng.permutation(rows), times)
    return [batches[at] for at in rng.permutation(count)]
