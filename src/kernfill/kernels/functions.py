"""Functions in a kernel's Hilbert space, mean embeddings, and the two-sample test on those."""

from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from kernfill.arrays import Floats
from kernfill.errors import InputError
from kernfill.kernels.base import Kernel, check_number
from kernfill.kernels.definite import as_square
from kernfill.kernels.samples import as_row_pair, as_rows, count, joined, take
from kernfill.kernels.vectors import RBF, Linear

_ELEMENTS_PER_BLOCK = 2_000_000
_PERMUTATIONS_PER_BLOCK = 256


@dataclass(frozen=True, eq=False, repr=False)
class RKHSFunction:
    """f = Σ coefficients[i] k(·, points[i]), the form that the representer theorem gives (4.68).

    With a column of coefficients for each of several outputs, f has vector values, `f[j]` is one
    output, and inner products sum over the outputs.
    """

    kernel: Kernel
    points: Any
    coefficients: Floats

    __array_ufunc__ = None

    def __post_init__(self) -> None:
        coefficients = np.asarray(self.coefficients, dtype=np.float64)
        object.__setattr__(self, "coefficients", coefficients)
        if self.kernel.takes_vectors:
            object.__setattr__(self, "points", as_rows(self.points))
        if coefficients.ndim not in (1, 2) or len(coefficients) != count(self.points):
            raise InputError(
                f"there are {count(self.points)} points, but coefficients of shape "
                f"{coefficients.shape}: give one coefficient, or one row of them, for each point"
            )

    def __call__(self, sample: Any) -> Floats:
        """The value at each item of the sample."""
        if isinstance(sample, str):
            raise InputError(f"a sample is a sequence of items: write [{sample[:20]!r}]")
        sample = as_rows(sample) if self.kernel.takes_vectors else sample
        size = count(sample)
        values = np.zeros((size, *self.coefficients.shape[1:]))
        if size == 0 or len(self.coefficients) == 0:
            return values
        if isinstance(self.kernel, Linear):
            return np.asarray(as_row_pair(sample, self.points)[0] @ self._weights)
        step = max(256, _ELEMENTS_PER_BLOCK // len(self.coefficients))
        for start in range(0, size, step):
            block = np.arange(start, min(start + step, size))
            values[block] = self.kernel(take(sample, block), self.points) @ self.coefficients
        return values

    @cached_property
    def _weights(self) -> Floats:
        return np.asarray(self.points.T @ self.coefficients)

    def inner(self, other: "RKHSFunction") -> float:
        """<f, g> = Σij a_i b_j k(x_i, z_j). With g = k(·, x) it is f(x)."""
        self._check_same_space(other)
        return float(np.sum(self(other.points) * other.coefficients))

    def norm(self) -> float:
        return float(np.sqrt(max(self.inner(self), 0.0)))

    def pruned(self) -> "RKHSFunction":
        """The same function, without the points whose coefficients are zero."""
        used = self.coefficients != 0
        kept = np.flatnonzero(used if used.ndim == 1 else used.any(axis=1))
        return RKHSFunction(self.kernel, take(self.points, kept), self.coefficients[kept])

    def __getitem__(self, output: int) -> "RKHSFunction":
        if self.coefficients.ndim == 1:
            raise InputError("this function has a single output: use it without an index")
        return replace(self, coefficients=self.coefficients[:, output]).pruned()

    def __add__(self, other: "RKHSFunction") -> "RKHSFunction":
        if not isinstance(other, RKHSFunction):
            return NotImplemented
        self._check_same_space(other)
        points = joined([self.points, other.points], self.kernel.takes_vectors)
        coefficients = np.concatenate([self.coefficients, other.coefficients])
        return RKHSFunction(self.kernel, points, coefficients)

    def __radd__(self, other: int) -> "RKHSFunction":
        # `sum` starts from 0.
        return self if other == 0 else NotImplemented

    def __mul__(self, factor: float) -> "RKHSFunction":
        if not isinstance(factor, Real):
            return NotImplemented
        return replace(self, coefficients=float(factor) * self.coefficients)

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> "RKHSFunction":
        return self * (1 / divisor)

    def __neg__(self) -> "RKHSFunction":
        return self * -1

    def __sub__(self, other: "RKHSFunction") -> "RKHSFunction":
        return self + -other

    def __repr__(self) -> str:
        return f"RKHSFunction({self.kernel!r}, <{len(self.coefficients)} points>)"

    def _check_same_space(self, other: "RKHSFunction") -> None:
        if self.kernel != other.kernel:
            raise InputError(
                f"functions of {self.kernel!r} and of {other.kernel!r} lie in different spaces: "
                "build both with one kernel, and give its sigma"
            )
        if self.coefficients.shape[1:] != other.coefficients.shape[1:]:
            raise InputError("the functions differ in their number of outputs: pick one, as f[0]")


def mean_embedding(sample: Any, kernel: Kernel) -> RKHSFunction:
    """The mean of k(·, x) over the sample. Its inner product with f is the mean of f."""
    size = count(sample)
    if size == 0:
        raise InputError("an empty sample has no mean embedding: give at least one item")
    return RKHSFunction(kernel, sample, np.full(size, 1 / size))


@dataclass(frozen=True)
class Discrepancy:
    squared: float
    """The unbiased estimate of the squared discrepancy. It is negative at times."""
    p_value: float
    """The share of splits of the pooled items, the given one included, that score as high."""
    witness: RKHSFunction
    """The difference of the mean embeddings: positive where the first sample is the denser. Its
    norm is the biased estimate of the discrepancy."""


def maximum_mean_discrepancy(
    first: Any, second: Any, kernel: Kernel | None = None, *, permutations: int = 999, seed: int = 0
) -> Discrepancy:
    """Test whether two samples come from one distribution (Gretton et al. 2012).

    The kernel is `RBF()` by default. A sigma left out is chosen on the pooled items, which keeps
    the test exact.
    """
    permutations = check_number("permutations", permutations, zero=True, whole=True)
    if min(count(first), count(second)) < 2:
        raise InputError("a discrepancy cannot be estimated from one item: give two or more each")
    kernel = RBF() if kernel is None else kernel
    pooled = joined([first, second], kernel.takes_vectors)
    kernel = kernel.fitted(pooled)
    matrix = as_square(kernel(pooled), "the samples' kernel matrix").astype(np.float64)
    # The statistic ignores a constant, and the sums below are more exact without it.
    matrix -= matrix.mean()
    np.fill_diagonal(matrix, 0)

    in_first = (np.arange(len(matrix)) < count(first)).astype(np.float64)
    squared = float(_statistics(matrix, in_first[None, :])[0])
    # Splits that tie with the given one must count, whatever the rounding.
    threshold = squared - 1e-12 * np.abs(matrix).max()
    random = np.random.default_rng(seed)
    as_high = 1
    for start in range(0, permutations, _PERMUTATIONS_PER_BLOCK):
        splits = np.tile(in_first, (min(_PERMUTATIONS_PER_BLOCK, permutations - start), 1))
        as_high += int(np.sum(_statistics(matrix, random.permuted(splits, axis=1)) >= threshold))
    witness = mean_embedding(first, kernel) - mean_embedding(second, kernel)
    return Discrepancy(squared, as_high / (permutations + 1), witness)


def _statistics(matrix: Floats, splits: Floats) -> Floats:
    """`splits` (splits, items) marks the first sample; `matrix` has a zero diagonal."""
    first = splits[0].sum()
    second = len(matrix) - first
    sums = splits @ matrix
    within_first = np.einsum("ij,ij->i", sums, splits)
    across = sums.sum(axis=1) - within_first
    within_second = matrix.sum() - within_first - 2 * across
    return (
        within_first / (first * (first - 1))
        + within_second / (second * (second - 1))
        - 2 * across / (first * second)
    )
