"""The second pass: kernel ridge regression for one column, solved exactly in each leaf.

    minimise  Σ_i ‖y_i − f(x_i)‖² / noise_i + ‖f‖²

over a kernel between rows that leaves the column out (thesis 6.2.2). With G = (K + N)⁻¹ the
coefficients are Gy, and row i left out is missed by r_i = (Gy)_i / G_ii. Leaving it out changes
the answer at any other point x by −k(x)'G_i r_i.
"""

from dataclasses import dataclass, replace

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.errors import InputError
from kernfill.kernels.base import Kernel
from kernfill.kernels.tiles import manhattan, products, tiled
from kernfill.learners.tabular.leaves import Leaves
from kernfill.learners.tabular.metric import Metric, learn_metric
from kernfill.learners.tabular.plan import Plan
from kernfill.numerics.linalg.cholesky import inverse_root
from kernfill.numerics.solvers.ridge import default_penalties, select_ridge
from kernfill.storable import stored

_ROWS_PER_WEIGHT = 15
_NEGLIGIBLE_SHARE = 0.002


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

    def inputs(self, features: Floats) -> Floats:
        if self.weights.ndim == 2:
            turned: Floats = features[:, self.kept] @ self.weights
            return turned
        return features[:, self.kept] * self.weights

    def prepared(self, features: Floats, leaves: Leaves) -> list[tuple[Floats, Floats]]:
        """For each leaf, its inputs and coefficients as `predict` needs them."""
        pairs = [(self.inputs(features[leaf]), self.coefficients[leaf]) for leaf in leaves.slices]
        return pairs if self.kernel else [(tiled(inputs), tiled(own)) for inputs, own in pairs]

    def predict(self, features: Floats, leaf: int, prepared: tuple[Floats, Floats]) -> Floats:
        inputs, coefficients = prepared
        if self.kernel is None:
            sums = products(manhattan(self.inputs(features), inputs), coefficients)
        else:
            sums = self.kernel(self.inputs(features), inputs) @ coefficients
        predictions: Floats = sums + self.offsets[leaf]
        return predictions


@dataclass(frozen=True, eq=False)
class Examples:
    """The rows in which a column is seen."""

    features: Floats
    targets: Floats
    doubts: Floats
    """The first pass's variances, as a guide to each row's noise; zeros for even noise."""

    def __getitem__(self, rows: Ints | slice) -> "Examples":
        return Examples(self.features[rows], self.targets[rows], self.doubts[rows])


@dataclass(frozen=True, eq=False)
class Variants:
    """Examples that are held out with other features than they teach with."""

    positions: Ints
    """In the order of the leaves."""
    features: Floats


@dataclass(frozen=True, eq=False)
class Design:
    """A ridge before it is solved."""

    ridge: Ridge
    metric: Metric
    halves: tuple[tuple[Ints, Metric], ...] = ()
    """With few rows, a metric flatters those it was learned on. So each half of the rows is graded
    with the metric of the other half."""


def learn_design(
    examples: Examples,
    kept: Ints,
    groups: Ints,
    weights: Floats,
    noise: float | None,
    plan: Plan,
    rng: np.random.Generator,
) -> Design:
    """Learn a factor for each group of the inputs that `kept` and `weights` give."""
    start = Ridge(kept, weights, np.zeros(0), np.zeros(0))
    inputs = start.inputs(examples.features).astype(np.float32)
    centred = examples.targets - examples.targets.mean(axis=0)

    def learn(rows: Ints | slice) -> Metric:
        own = inputs[rows], groups, centred[rows], examples.doubts[rows]
        return learn_metric(*own, noise, plan, rng)

    if len(inputs) >= min(_ROWS_PER_WEIGHT * (groups.max() + 3), plan.leaf):
        return Design(start, learn(slice(None)))
    even, odd = np.arange(0, len(inputs), 2), np.arange(1, len(inputs), 2)
    first, second = learn(odd), learn(even)
    both = replace(first, logs=(first.logs + second.logs) / 2)
    return Design(start, both, ((even, first), (odd, second)))


def solve_design(
    design: Design, examples: Examples, leaves: Leaves, variants: Variants
) -> tuple[Ridge, Floats]:
    """The ridge, and its prediction of each row left out."""
    ridge, left_out = _solve(design.ridge, design.metric, examples, leaves, variants)
    for rows, metric in design.halves:
        left_out[rows] = _solve(design.ridge, metric, examples, leaves, variants)[1][rows]
    return ridge, left_out


def _solve(
    start: Ridge, metric: Metric, examples: Examples, leaves: Leaves, variants: Variants
) -> tuple[Ridge, Floats]:
    ridge = replace(start, weights=start.weights * metric.weights)
    if ridge.weights.ndim == 1:
        useful = ridge.weights > _NEGLIGIBLE_SHARE * ridge.weights.max()
        ridge = replace(ridge, kept=ridge.kept[useful], weights=ridge.weights[useful])
    coefficients, left_out = np.empty((2, *examples.targets.shape), np.float32)
    offsets, found = [], leaves.find(variants.features)
    varied = np.empty((len(found), left_out.shape[1]))
    for number, leaf in enumerate(leaves.slices):
        own = examples[leaf]
        inputs = ridge.inputs(own.features)
        kernel = manhattan(inputs, tiles := tiled(inputs))[:, : len(inputs)]
        root = inverse_root(kernel, metric.noise(own.doubts))
        offsets.append(own.targets.mean(axis=0))
        coefficients[leaf] = root @ (root.T @ (own.targets - offsets[-1]))
        misses = coefficients[leaf] / np.einsum("ij,ij->i", root, root)[:, None]
        left_out[leaf] = own.targets - misses
        if (asked := np.flatnonzero(found == number)).size:
            kernel = manhattan(ridge.inputs(variants.features[asked]), tiles)[:, : len(inputs)]
            varied[asked] = kernel @ coefficients[leaf] + offsets[-1]
            inside = leaves.holding(variants.positions[asked]) == number
            rows = variants.positions[asked[inside]] - leaf.start
            pulls = np.einsum("ij,ij->i", kernel[inside] @ root, root[rows])
            varied[asked[inside]] -= pulls[:, None] * misses[rows]
    left_out[variants.positions] = varied
    return replace(ridge, coefficients=coefficients, offsets=np.array(offsets)), left_out


def solve_given(
    kernel: Kernel, noise: float | None, kept: Ints, examples: Examples, leaves: Leaves
) -> tuple[Ridge, Floats]:
    """`solve_design` for a kernel of the user's, with the noise chosen by leaving one out."""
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
