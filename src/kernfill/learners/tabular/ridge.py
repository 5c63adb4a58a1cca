"""The second pass: kernel ridge regression for one column, solved exactly in each leaf.

    minimise  Σ_i ‖y_i − f(x_i)‖² / noise_i + ‖f‖²

over a kernel between rows that leaves the column out (thesis 6.2.2). With G = (K + N)⁻¹ the
coefficients are Gy, and row i left out is missed by r_i = (Gy)_i / G_ii. Leaving it out changes
the answer at any other point x by −k(x)'G_i r_i.

The metric of K = exp(−Σ_f w_f |x_f − x'_f|) and of N = diag(steady + varying · variance) minimises

    log |K + N| + n log y'(K + N)⁻¹y + a prior on the logarithms of w and the noises,

which is the marginal likelihood of a Gaussian process with its amplitude optimised out. Each step
sees one batch: first a small one at random, then a few neighbourhoods, as dense as the table.
"""

from dataclasses import dataclass, replace

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.errors import InputError
from kernfill.kernels.base import Kernel
from kernfill.kernels.tiles import manhattan, manhattan_sums, products, tiled
from kernfill.learners.tabular.coding import ByRow
from kernfill.learners.tabular.leaves import Leaves
from kernfill.learners.tabular.workload import Workload
from kernfill.numerics.linalg.cholesky import inverse_root, likelihood_slopes
from kernfill.numerics.solvers.adam import adam
from kernfill.numerics.solvers.ridge import default_penalties, select_ridge
from kernfill.storable import stored

_LEAST_NOISE = 1e-3  # keeps K + N definite in float32
_PRIOR = 0.2  # the precision of the log weights: it tells only in small tables
_RATE = 10.0  # about how far a log weight can move in all the steps
_NEIGHBOURHOODS = 4  # in a batch: more are more typical, and each less dense
_POOL = 8000  # rows searched for a neighbourhood, which bounds the cost of a step
_ROWS_PER_WEIGHT = 15  # with fewer, a metric flatters the rows that it was learned on
_NEGLIGIBLE_SHARE = 0.002  # of the largest weight: such a feature only costs time


@stored("table.ridge")
@dataclass(frozen=True, eq=False)
class Ridge:
    kept: Ints
    """The features that it looks at."""
    weights: Floats
    """A weight for each; or a matrix, which also turns them."""
    coefficients: Floats
    """The column's rows, in the order of the leaves, by outputs."""
    offsets: Floats
    """Leaves by outputs."""
    kernel: Kernel | None = None
    """The user's, in place of the learned one."""

    def prepared(self, features: Floats, leaf: slice) -> tuple[Floats, Floats]:
        """A leaf's inputs and coefficients, as `predict` needs them."""
        inputs, own = _inputs(features[leaf], self.kept, self.weights), self.coefficients[leaf]
        return (inputs, own) if self.kernel else (tiled(inputs), tiled(own))

    def predict(self, features: Floats, inputs: Floats, coefficients: Floats) -> Floats:
        """Rows by outputs, without the leaf's offset."""
        queries = _inputs(features, self.kept, self.weights)
        if self.kernel is None:
            return products(manhattan(queries, inputs), coefficients)
        return self.kernel(queries, inputs) @ coefficients


def _inputs(features: Floats, kept: Ints, weights: Floats) -> Floats:
    return features[:, kept] @ weights if weights.ndim == 2 else features[:, kept] * weights


@dataclass(frozen=True, eq=False)
class Examples(ByRow):
    """The rows in which a column is seen."""

    features: Floats
    targets: Floats
    variances: Floats
    """The first pass's, with a mean of 1, as a guide to each row's noise; zeros for even noise."""
    masked: Bools
    """Which rows lose further cells when they are held out."""
    queries: Floats
    """The features of the rows when they are held out."""


@dataclass(frozen=True, eq=False)
class Metric:
    kept: Ints
    base: Floats
    """As `Ridge.weights`, before anything is learned."""
    groups: Ints
    """For each input, the learned factor that it takes."""
    fixed_noise: float | None
    logs: Floats
    """Of each group's factor, then of the steady and the varying noise."""

    @property
    def factors(self) -> Floats:
        return np.exp(self.logs[self.groups]).astype(np.float32)

    def noise(self, variances: Floats) -> Floats:
        if self.fixed_noise is not None:
            return np.full(len(variances), self.fixed_noise)
        steady, varying = np.exp(self.logs[-2:])
        return _LEAST_NOISE + steady + varying * variances

    def gradient(self, inputs: Floats, targets: Floats, variances: Floats) -> Floats:
        """Of the likelihood by `logs`. `targets` (rows by outputs) are centred."""
        weighted = inputs * self.factors
        kernel = manhattan(weighted, tiles := tiled(weighted))
        by_row = likelihood_slopes(kernel, self.noise(variances), targets)
        by_group = np.bincount(self.groups, -2 * manhattan_sums(weighted, tiles, kernel))
        by_noise = np.exp(self.logs[-2:]) * [by_row.sum(), by_row @ variances]
        return np.concatenate([by_group, by_noise * (self.fixed_noise is None)])

    def learned(
        self, examples: Examples, work: Workload, rng: np.random.Generator
    ) -> list["Metric"]:
        """The metric of all the rows; if they are few, then those of the odd and the even ones."""
        inputs = _inputs(examples.features, self.kept, self.base).astype(np.float32)
        centred = examples.targets - examples.targets.mean(axis=0)
        count = int(self.groups.max()) + 1
        start = np.log([0.5 / count] * count + [0.1, 0.1])

        def learn(rows: Ints) -> Metric:
            size, steps, own = min(work.batch, len(rows)), iter(range(work.steps)), inputs[rows]

            def gradient(logs: Floats) -> Floats:
                metric = replace(self, logs=logs)
                if next(steps) < work.steps // 3:
                    batch = rng.choice(rows, min(size, work.batch // 2), replace=False)
                elif len(rows) > 1.5 * size:
                    batch = rows[_neighbourhoods(own, metric.factors, size, rng)]
                else:
                    batch = rng.choice(rows, size, replace=False)
                slope = metric.gradient(inputs[batch], centred[batch], examples.variances[batch])
                return slope + _PRIOR * (logs - start) * len(batch) / len(rows)

            return replace(self, logs=adam(gradient, start, work.steps, _RATE / work.steps))

        rows = np.arange(len(inputs))
        if len(rows) >= min(_ROWS_PER_WEIGHT * (count + 2), work.leaf):
            return [learn(rows)]
        odd, even = learn(rows[1::2]), learn(rows[::2])
        return [replace(self, logs=(odd.logs + even.logs) / 2), odd, even]

    def solve(self, examples: Examples, leaves: Leaves) -> tuple[Ridge, Floats]:
        """The ridge, and its prediction of each row left out. Rows are in the leaves' order."""
        kept, weights = self.kept, self.base * self.factors
        if weights.ndim == 1:
            useful = weights > _NEGLIGIBLE_SHARE * weights.max()
            kept, weights = kept[useful], weights[useful]
        coefficients, left_out = np.empty((2, *examples.targets.shape), np.float32)
        masked = np.flatnonzero(examples.masked)
        offsets, found = [], leaves.find(examples.queries[masked])
        for number, leaf in enumerate(leaves.slices):
            own = examples[leaf]
            inputs = _inputs(own.features, kept, weights)
            tiles = tiled(inputs)
            root = inverse_root(manhattan(inputs, tiles), self.noise(own.variances))
            offsets.append(own.targets.mean(axis=0))
            coefficients[leaf] = root @ (root.T @ (own.targets - offsets[-1]))
            misses = coefficients[leaf] / np.einsum("ij,ij->i", root, root)[:, None]
            left_out[leaf][~own.masked] = (own.targets - misses)[~own.masked]
            if (asked := masked[found == number]).size:
                queries = _inputs(examples.queries[asked], kept, weights)
                kernel = manhattan(queries, tiles)[:, : len(inputs)]
                left_out[asked] = kernel @ coefficients[leaf] + offsets[-1]
                inside = leaves.holding(asked) == number
                rows = asked[inside] - leaf.start
                pulls = np.einsum("ij,ij->i", kernel[inside] @ root, root[rows])
                left_out[asked[inside]] -= pulls[:, None] * misses[rows]
        return Ridge(kept, weights, coefficients, np.array(offsets)), left_out


def _neighbourhoods(inputs: Floats, factors: Floats, size: int, rng: np.random.Generator) -> Ints:
    first = rng.integers(max(1, len(inputs) - _POOL))
    pool = inputs[first : first + _POOL] * factors
    centres = pool[rng.choice(len(pool), _NEIGHBOURHOODS)]
    distances = np.einsum("if,if->i", pool, pool) - 2 * centres @ pool.T
    taken = np.zeros(len(pool), bool)
    for own in distances:
        own[taken] = np.inf
        taken[np.argpartition(own, size // _NEIGHBOURHOODS)[: size // _NEIGHBOURHOODS]] = True
    return first + np.flatnonzero(taken)


def solve_given(
    kernel: Kernel, noise: float | None, kept: Ints, examples: Examples, leaves: Leaves
) -> tuple[Ridge, Floats]:
    """`Metric.solve` for a kernel of the user's, with the noise chosen by leaving one out."""
    if not kernel.takes_vectors:
        raise InputError(
            f"a {type(kernel).__name__} kernel cannot compare the rows of a table: "
            "use a linear, polynomial, RBF or Laplace kernel"
        )
    inputs = examples.features[:, kept].astype(np.float64)
    kernel = kernel.fitted(inputs[:: 1 + len(inputs) // 2000])
    coefficients, left_out = np.empty((2, *examples.targets.shape))
    offsets = []
    for leaf in leaves.slices:
        with np.errstate(over="ignore", invalid="ignore"):
            gram, targets = kernel(inputs[leaf]), examples.targets[leaf].astype(np.float64)
        if not np.isfinite(gram).all():
            raise InputError("the kernel overflows on this table: use a lower degree")
        noises = default_penalties(gram, bias=True) if noise is None else np.array([noise])
        fit = select_ridge(gram, targets, noises, bias=True)
        assert fit.left_out_residuals is not None
        coefficients[leaf], left_out[leaf] = fit.coefficients, targets - fit.left_out_residuals
        offsets.append(fit.bias)
    return Ridge(kept, np.ones(len(kept)), coefficients, np.array(offsets), kernel), left_out
