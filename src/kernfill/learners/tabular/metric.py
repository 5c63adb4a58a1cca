"""Learning how much each column counts in the kernel that predicts another.

With K = exp(−Σ_f w_f |x_f − x'_f|) and the noise N = diag(steady + varying · doubt), it minimises

    log |K + N| + n log y'(K + N)⁻¹y + a prior on the logarithms of w and the noises,

which is the marginal likelihood of a Gaussian process with its amplitude optimised out. Each step
sees one batch: first rows at random, then a few neighbourhoods, which are as dense as the table.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.kernels.tiles import manhattan, manhattan_sums, tiled
from kernfill.learners.tabular.plan import Plan
from kernfill.numerics.linalg.cholesky import inverse_root
from kernfill.numerics.solvers.adam import adam

_LEAST_NOISE = 1e-3
_PRIOR = 0.2
_RATE = 10.0
_NEIGHBOURHOODS = 4
_POOL = 8000


@dataclass(frozen=True, eq=False)
class Metric:
    logs: Floats
    """Of each group's weight, then of the steady and the varying noise."""
    groups: Ints
    """The group of each feature."""
    fixed_noise: float | None = None

    @property
    def weights(self) -> Floats:
        return np.exp(self.logs[self.groups]).astype(np.float32)

    def noise(self, doubts: Floats) -> Floats:
        if self.fixed_noise is not None:
            return np.full(len(doubts), self.fixed_noise)
        steady, varying = np.exp(self.logs[-2:])
        noise: Floats = _LEAST_NOISE + steady + varying * doubts
        return noise


def learn_metric(
    features: Floats,
    groups: Ints,
    targets: Floats,
    doubts: Floats,
    fixed_noise: float | None,
    plan: Plan,
    rng: np.random.Generator,
) -> Metric:
    """`targets` are centred, and `doubts` (each row's expected error) have a mean of 1 or 0."""
    count = int(groups.max()) + 1
    start = np.log([0.5 / count] * count + [0.1, 0.1])
    size = min(plan.batch, len(features))
    steps = iter(range(plan.steps))

    def gradient(logs: Floats) -> Floats:
        metric = Metric(logs, groups, fixed_noise)
        if next(steps) >= plan.steps // 3 and len(features) > 1.5 * size:
            batch = _neighbourhoods(features, metric.weights, size, rng)
        else:
            batch = rng.choice(len(features), size, replace=False)
        slope = likelihood_gradient(metric, features[batch], targets[batch], doubts[batch])
        total: Floats = slope + _PRIOR * (logs - start) * size / len(features)
        return total

    return Metric(descend(gradient, start, plan.steps, _RATE / plan.steps), groups, fixed_noise)


def likelihood_gradient(
    metric: Metric, features: Floats, targets: Floats, doubts: Floats
) -> Floats:
    size = len(features)
    weighted = features * metric.weights
    tiles = tiled(weighted)
    kernel = manhattan(weighted, tiles)
    root = inverse_root(kernel[:, :size], metric.noise(doubts))
    inverse = root @ root.T
    solved = inverse @ targets
    inverse -= (solved * (size / (float(np.sum(solved * targets)) + 1e-12))) @ solved.T
    kernel[:, :size] *= inverse
    kernel[:, size:] = 0
    by_group = np.bincount(metric.groups, -manhattan_sums(weighted, tiles, kernel))
    by_noise = np.exp(metric.logs[-2:]) * [inverse.trace(), inverse.diagonal() @ doubts]
    return np.concatenate([by_group, by_noise * (metric.fixed_noise is None)])


def descend(gradient: Callable[[Floats], Floats], start: Floats, steps: int, rate: float) -> Floats:
    """`adam` on a vector."""
    names = [str(position) for position in range(len(start))]

    def named(point: dict[str, float]) -> dict[str, float]:
        return dict(zip(names, gradient(np.array(list(point.values()))).tolist(), strict=True))

    found = adam(named, dict(zip(names, start.tolist(), strict=True)), steps, rate)
    return np.array(list(found.values()))


def _neighbourhoods(features: Floats, weights: Floats, size: int, rng: np.random.Generator) -> Ints:
    first = rng.integers(max(1, len(features) - _POOL))
    pool = features[first : first + _POOL] * weights
    centres = pool[rng.choice(len(pool), _NEIGHBOURHOODS)]
    distances = np.einsum("if,if->i", pool, pool) - 2 * centres @ pool.T
    taken = np.zeros(len(pool), bool)
    for own in distances:
        own[taken] = np.inf
        taken[np.argpartition(own, size // _NEIGHBOURHOODS)[: size // _NEIGHBOURHOODS]] = True
    batch: Ints = first + np.flatnonzero(taken)
    return batch
