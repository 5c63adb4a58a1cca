"""Kernels between rows of numbers, dense or sparse. float32 stays float32."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from kernfill.arrays import Floats
from kernfill.kernels.base import Kernel, reciprocal_roots
from kernfill.kernels.samples import as_row_pair, as_rows, inner_products, is_sparse, squared_norms
from kernfill.storable import stored

_ROWS_FOR_SIGMA = 500  # More would steady the median distance a little, at a quadratic cost.


class _OfProducts(Kernel):
    """A function of <x, y>, <x, x> and <y, y>."""

    def __call__(self, left: Any, right: Any = None) -> Floats:
        rows, others = as_row_pair(left, right)
        products = inner_products(rows, others)
        return self.from_products(products, squared_norms(rows), squared_norms(others))

    def diagonal(self, sample: Any) -> Floats:
        squares = squared_norms(as_rows(sample))
        return self._of_products(squares, squares, squares)


@stored("kernel.linear")
@dataclass(frozen=True)
class Linear(_OfProducts):
    """<x, y>."""

    def _of_products(self, products: Floats, left_squares: Floats, right_squares: Floats) -> Floats:
        return products.copy()


@stored("kernel.polynomial")
@dataclass(frozen=True)
class Polynomial(_OfProducts):
    """(<x, y> + offset) ** degree."""

    degree: int = 2
    offset: float = 1.0

    def __post_init__(self) -> None:
        self._check("degree", whole=True)
        self._check("offset", zero=True)

    def _of_products(self, products: Floats, left_squares: Floats, right_squares: Floats) -> Floats:
        return _power(products + self.offset, self.degree)

    def normalized(self) -> Kernel:
        return NormalizedPolynomial(self.degree, self.offset)


@stored("kernel.normalized-polynomial")
@dataclass(frozen=True)
class NormalizedPolynomial(Polynomial):
    """The thesis's 6.89. The cosine is taken before the power, so no degree overflows."""

    def _of_products(self, products: Floats, left_squares: Floats, right_squares: Floats) -> Floats:
        cosines = products + self.offset
        cosines *= reciprocal_roots(left_squares + self.offset)
        cosines *= reciprocal_roots(right_squares + self.offset)
        return _power(np.clip(cosines, -1, 1, out=cosines), self.degree)


@dataclass(frozen=True)
class _Radial(Kernel):
    """A function of ‖x − y‖ / sigma."""

    sigma: float | None = None
    _reach: ClassVar[float]
    """The distance, in sigmas, at which the similarity is 1/e."""

    def __post_init__(self) -> None:
        if self.sigma is not None:
            self._check("sigma")

    @abstractmethod
    def _of_distances(self, squared: Floats) -> Floats:
        """The kernel from squared distances in units of sigma, which it overwrites."""

    def __call__(self, left: Any, right: Any = None) -> Floats:
        return self._of_distances(_squared_distances(*as_row_pair(left, right), self.sigma or 1.0))

    def diagonal(self, sample: Any) -> Floats:
        rows = as_rows(sample)
        return np.ones(rows.shape[0], dtype=rows.dtype)

    def fitted(self, sample: Any) -> Kernel:
        if self.sigma is not None:
            return self
        return replace(self, sigma=_median_distance(as_rows(sample)) / self._reach)

    def _of_products(self, products: Floats, left_squares: Floats, right_squares: Floats) -> Floats:
        squared = _distances_of_products(products, left_squares, right_squares)
        sigma = self.sigma or 1.0
        with np.errstate(over="ignore"):
            squared *= min(1 / sigma / sigma, float(np.finfo(squared.dtype).max))
        return self._of_distances(squared)


@stored("kernel.rbf")
@dataclass(frozen=True)
class RBF(_Radial):
    """exp(−‖x − y‖² / (2 sigma²)), the thesis's 6.90.

    A fit chooses a `sigma` that is left out, so that the median pair of rows has a similarity of
    1/e. Until then it counts as 1.
    """

    _reach = math.sqrt(2)

    def _of_distances(self, squared: Floats) -> Floats:
        squared *= -0.5
        return np.exp(squared, out=squared)


@stored("kernel.laplace")
@dataclass(frozen=True)
class Laplace(_Radial):
    """exp(−‖x − y‖ / sigma), with the Euclidean norm. `sigma` is chosen as for `RBF`."""

    _reach = 1.0

    def _of_distances(self, squared: Floats) -> Floats:
        np.sqrt(squared, out=squared)
        return np.exp(np.negative(squared, out=squared), out=squared)


def _power(base: Floats, degree: int) -> Floats:
    """By repeated squaring, which is many times faster than `pow`."""
    if degree == 1:
        return base
    result = _power(base * base, degree // 2)
    if degree % 2:
        result *= base
    return result


def _distances_of_products(products: Floats, left_squares: Floats, right_squares: Floats) -> Floats:
    totals = (left_squares + right_squares).astype(products.dtype, copy=False)
    squared = products * -2.0
    squared += totals
    # What is left between equal rows is rounding error, which a square root would magnify.
    totals *= 8 * np.finfo(squared.dtype).eps
    squared[squared <= totals] = 0
    return squared


def _squared_distances(rows: Any, others: Any, unit: float) -> Floats:
    same = rows is others
    if not (is_sparse(rows) or is_sparse(others)) and len(others):
        # Far from the origin, ‖x‖² + ‖y‖² − 2<x, y> would lose the distance to rounding.
        centre = np.median(others[:: len(others) // 32 + 1], axis=0)
        rows, others = rows - centre, others - centre
    factor = min(1 / unit, float(np.finfo(rows.dtype).max), float(np.finfo(others.dtype).max))
    with np.errstate(over="ignore", invalid="ignore"):
        rows = rows * factor
        others = rows if same else others * factor
        squares, other_squares = squared_norms(rows), squared_norms(others)
        products = inner_products(rows, others)
        squared = _distances_of_products(products, squares[:, None], other_squares)
    # A row too long to be squared is far from everything.
    longest = np.finfo(squared.dtype).max / 4
    squared[squares > longest] = np.inf
    squared[:, other_squares > longest] = np.inf
    if same:
        np.fill_diagonal(squared, 0)
    return squared


def _median_distance(rows: Any) -> float:
    """Between rows that differ, among a few hundred; 1 where there are none."""
    if rows.shape[0] > _ROWS_FOR_SIGMA:
        rows = rows[np.random.default_rng(0).permutation(rows.shape[0])[:_ROWS_FOR_SIGMA]]
    unit = float(abs(rows).max()) if min(rows.shape) else 0.0
    if not 0 < unit < np.inf:
        return 1.0
    rows = rows.astype(np.float64)
    squared = _squared_distances(rows, rows, unit)
    apart = squared[squared > 0]
    return unit * float(np.sqrt(np.median(apart))) if len(apart) else 1.0
