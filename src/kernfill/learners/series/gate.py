"""The gate: a mixture of experts, whose weights follow the distance to observations and the like.

    fill = centre + scale · softmax(logits) · candidates

A small perceptron gives the logits, and a second the size of the error. Both learn from hidden
cells, once without each fold, so every hidden cell has an estimate that never saw it. How long they
train is chosen on those folds; with no training the weights are the best constants. A fill never
leaves the range of its candidates: a free term would memorise the few long outages.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.learners.series.channels import Channel
from kernfill.learners.series.evidence import KINDS, PLAIN_CANDIDATES, Cases
from kernfill.numerics.parallel import Resources
from kernfill.numerics.solvers.perceptron import Gradient, Perceptron, Training, mixture
from kernfill.storable import stored

FOLDS = 3
_WIDTH, _SPREAD_WIDTH = 64, 32
_EPOCHS = 24
_LEAST_STEPS = 150
_BEND, _SKEWED_BEND, _LABEL_BEND = 1.0, 0.6, 10.0
"""Errors count as squares up to this many times a series' mean error, and as distances beyond: the
mean of each gap against the sway of spikes. A skewed series has many; a label needs its mean."""
_COVERED = 0.87
"""The spread is this quantile of the error's size, near the usual level of intervals."""
_PLAIN_PRIOR, _PRIOR_CASES = -2.0, 2.0
"""Before any evidence, interpolation and the nearest values count for less than an expert."""
_POOLED_CASES = 2.0
"""How firmly a series' own constants are held near those of all: noise against bias."""
_CASES_FOR_CONSTANTS = 6000
_LEAST_BLOCKS = 6
_SOFTNESS = 0.25
_FARTHEST_FEATURE = 6.0


@stored("series.gate")
@dataclass(frozen=True, eq=False)
class Gate:
    feature_means: Floats
    feature_deviations: Floats
    mixers: tuple[Perceptron, ...]
    sizers: tuple[Perceptron, ...]
    trust: Floats
    """For each kind of gap, how far a fill goes from interpolation towards the mixture."""

    def __call__(self, cases: Cases) -> tuple[Floats, Floats]:
        """Each gap's fill and spread."""
        features = _standardised(cases.features, self.feature_means, self.feature_deviations)
        moves = [mixture(net(features, cases.channels), cases.candidates)[0] for net in self.mixers]
        sizes = [net(features, cases.channels)[:, 0] for net in self.sizers]
        fills = _trusted(cases, cases.centre + cases.scale * np.mean(moves, axis=0), self.trust)
        return fills, _usual_spread(cases) * np.exp(np.mean(sizes, axis=0))


def fit_gate(
    cases: Cases,
    truth: Floats,
    blocks: Ints,
    shares: Floats,
    channels: Sequence[Channel],
    most_steps: int,
    seed: int,
    resources: Resources,
) -> tuple[Gate, Floats, Floats]:
    """The gate, and the out-of-fold fill and spread of each case.

    Cases of one of `blocks` depend on each other, and share a fold. `shares` say how much
    each case counts.
    """
    means, deviations = np.zeros(cases.features.shape[1]), np.ones(cases.features.shape[1])
    if len(truth):
        means, deviations = cases.features.mean(axis=0), cases.features.std(axis=0) + 0.05
    features = _standardised(cases.features, means, deviations)
    steps = int(np.clip(_EPOCHS * len(truth) // 400, min(_LEAST_STEPS, most_steps), most_steps))

    def fitted(
        width: int, steps: int, objective: "_Fills | _Sizes"
    ) -> tuple[tuple[Perceptron, ...], Floats]:
        training = Training(features, cases.channels, shares, width, objective.gradient)
        return _cross_fitted(
            training, objective.starts, objective.losses, blocks, steps, seed, resources
        )

    mixers, outputs = fitted(_WIDTH, steps, _Fills.of(cases, truth, shares, channels))
    fills: Floats = cases.centre + cases.scale * mixture(outputs, cases.candidates)[0]
    trust = _trust(cases, fills, truth, blocks)
    fills, usual = _trusted(cases, fills, trust), _usual_spread(cases)
    sizes = np.log(np.abs(truth - fills) / usual + 0.02).astype(np.float32)
    sizers, outputs = fitted(_SPREAD_WIDTH, steps // 3, _Sizes(len(channels), sizes))
    return Gate(means, deviations, mixers, sizers, trust), fills, usual * np.exp(outputs[:, 0])


@dataclass(frozen=True, eq=False)
class _Fills:
    """Minimise the mean of  weight·√(error² + bend²),  with errors in units of a case's scale."""

    series: Ints
    series_count: int
    shares: Floats
    candidates: Floats
    targets: Floats
    weights: Floats
    squared_bends: Floats

    @classmethod
    def of(
        cls, cases: Cases, truth: Floats, shares: Floats, channels: Sequence[Channel]
    ) -> "_Fills":
        errors = np.abs(truth - cases.centre)
        counts = np.bincount(cases.channels, minlength=len(channels))
        usual = np.bincount(cases.channels, errors + 0.1 * cases.scale, len(counts)) / np.maximum(
            counts, 1
        )
        factors = [
            _LABEL_BEND if own.label is not None else _BEND if own.power == 1 else _SKEWED_BEND
            for own in channels
        ]
        bends = (factors * usual)[cases.channels] / cases.scale
        # Between counting each case by its own scale, and by the size of its error.
        weights = np.sqrt(cases.scale / np.sqrt(usual[cases.channels]))
        weights /= weights.sum() / max(len(weights), 1)
        targets = (truth - cases.centre) / cases.scale
        narrow = (
            np.clip(own, -1e12, 1e12).astype(np.float32) for own in (targets, weights, bends**2)
        )
        return cls(
            cases.channels, len(channels), shares, np.ascontiguousarray(cases.candidates), *narrow
        )

    def losses(self, outputs: Floats, chosen: Ints) -> Floats:
        errors = mixture(outputs, self.candidates[chosen])[0] - self.targets[chosen]
        bends = self.squared_bends[chosen]
        losses: Floats = (
            self.weights[chosen] * errors**2 / (np.sqrt(errors**2 + bends) + np.sqrt(bends))
        )
        return losses

    def gradient(self, outputs: Floats, chosen: Ints) -> Floats:
        moves, slopes = mixture(outputs, self.candidates.take(chosen, axis=0))
        errors = moves - self.targets[chosen]
        pulls = self.weights[chosen] * errors / np.sqrt(errors**2 + self.squared_bends[chosen])
        slopes *= pulls[:, None]
        return slopes

    def starts(self, chosen: Ints) -> list[Floats]:
        """Series by outputs: the best constant logits for all, and from there for each."""
        chosen = chosen[:: 1 + len(chosen) // _CASES_FOR_CONSTANTS]
        prior = np.zeros((1, self.candidates.shape[1]), np.float32)
        prior[:, -PLAIN_CANDIDATES:] = _PLAIN_PRIOR
        pooled = self._constants(chosen, np.zeros(len(chosen), np.intp), prior, _PRIOR_CASES)
        prior = np.repeat(pooled, self.series_count, axis=0)
        return [prior, self._constants(chosen, self.series[chosen], prior, _POOLED_CASES)]

    def _constants(self, chosen: Ints, owners: Ints, prior: Floats, firmness: float) -> Floats:
        """By AdaGrad, each owner's held near its prior as by `firmness` cases."""
        logits, squares = prior.copy(), np.full(prior.shape, 1e-12)
        for _ in range(25):
            slopes = self.gradient(logits[owners], chosen).T * self.shares[chosen]
            slope = np.array([np.bincount(owners, own, len(prior)) for own in slopes], float).T
            slope += firmness * (logits - prior)
            squares += slope**2
            logits -= 0.6 * slope / np.sqrt(squares)
        return logits


@dataclass(frozen=True, eq=False)
class _Sizes:
    """Quantile regression on the logarithm of the error's size, with the corner rounded."""

    series_count: int
    targets: Floats

    def losses(self, outputs: Floats, chosen: Ints) -> Floats:
        excess = outputs[:, 0] - self.targets[chosen]
        losses: Floats = _SOFTNESS * np.logaddexp(0, excess / _SOFTNESS) - _COVERED * excess
        return losses

    def gradient(self, outputs: Floats, chosen: Ints) -> Floats:
        excess = outputs - self.targets[chosen, None]
        return np.tanh(excess / (2 * _SOFTNESS)) / 2 + (0.5 - _COVERED)

    def starts(self, chosen: Ints) -> list[Floats]:
        usual = np.quantile(self.targets[chosen], _COVERED) if len(chosen) else 0.0
        return [np.full((self.series_count, 1), usual)]


def _cross_fitted(
    training: Training,
    starts: Callable[[Ints], list[Floats]],
    losses: Gradient,
    blocks: Ints,
    steps: int,
    seed: int,
    resources: Resources,
) -> tuple[tuple[Perceptron, ...], Floats]:
    """A perceptron without each fold, stopped where the folds fare best, and its outputs.

    Training sets out from the first of the `starts`; the others compete as they are.
    """
    folds = blocks % FOLDS
    inside = [np.flatnonzero(folds == fold) for fold in range(FOLDS)]
    enough = min(map(len, inside)) >= 10
    stops = sorted({0, steps // 16, steps // 4, steps // 2, steps}) if enough else [0]

    def train(fold: int) -> list[Perceptron]:
        rest = np.flatnonzero(folds != fold)
        first, *others = starts(rest)
        nets = list(training.run(rest, first, stops, np.random.default_rng([seed, fold])))
        return nets + [replace(nets[0], last_bias=own.astype(np.float32)) for own in others]

    def outputs(nets: Sequence[Perceptron]) -> Floats:
        parts = [
            net(training.features[own], training.tasks[own])
            for net, own in zip(nets, inside, strict=True)
        ]
        return np.concatenate(parts)[np.argsort(np.concatenate(inside))]

    stages = list(zip(*resources.map(train, range(FOLDS)), strict=True))
    found = [outputs(nets) for nets in stages]
    every = np.arange(len(blocks))
    totals = np.array([np.bincount(blocks, training.shares * losses(own, every)) for own in found])
    # The first constants must be beaten by half a standard error, or luck would often pick another.
    gains = totals[0] - totals
    best = int(np.argmax(gains.sum(axis=1) - gains.std(axis=1) * np.sqrt(gains.shape[1]) / 2))
    return stages[best], found[best]


def _trust(cases: Cases, fills: Floats, truth: Floats, blocks: Ints) -> Floats:
    """1 where the fills clearly beat interpolation; else as much of their move as surely helps.

    On a random walk nothing beats a straight line, and whatever else was learned is noise.
    """
    moves, misses = fills - cases.baseline, truth - cases.baseline
    # Each case counts about alike, or a few spikes would make every gain look doubtful.
    sizes = np.hypot(moves, cases.scale)
    moves, misses = moves / sizes, np.clip(misses / sizes, -3, 3)

    def share(chosen: Bools, otherwise: float) -> float:
        products, squares = (
            np.bincount(blocks[chosen], (moves * own)[chosen]) for own in (misses, moves)
        )
        if np.count_nonzero(squares) < _LEAST_BLOCKS:
            return otherwise
        slope = products.sum() / squares.sum()
        error = np.linalg.norm(products - slope * squares) / squares.sum()
        return 1.0 if slope > 0.5 + error / 2 else float(np.clip(slope - error, 0, 1))

    overall = share(cases.kinds < KINDS - 1, 1.0)
    return np.array([*(share(cases.kinds == kind, overall) for kind in range(KINDS - 1)), 1.0])


def _trusted(cases: Cases, fills: Floats, trust: Floats) -> Floats:
    return cases.baseline + trust[cases.kinds] * (fills - cases.baseline)


def _usual_spread(cases: Cases) -> Floats:
    return np.sqrt(cases.scale * cases.deviation)


def _standardised(features: Floats, means: Floats, deviations: Floats) -> Floats:
    standard = np.ascontiguousarray((features - means) / deviations, dtype=np.float32)
    return np.clip(standard, -_FARTHEST_FEATURE, _FARTHEST_FEATURE, out=standard)
