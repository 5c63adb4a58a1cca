"""What every kernel offers, and the kernels that `+`, `*`, `normalized` and `centered` build."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from kernfill.arrays import Floats
from kernfill.errors import InputError
from kernfill.kernels.samples import as_rows, count
from kernfill.storable import stored


class Kernel(ABC):
    """A positive semi-definite similarity. Kernels are immutable, and closed under `+` and `*`."""

    # Makes `numpy.float64(2) * kernel` call `__rmul__`.
    __array_ufunc__ = None

    @abstractmethod
    def __call__(self, left: Any, right: Any = None) -> Floats:
        """The matrix (left, right) between two samples, rows or sequences; or one and itself."""

    @abstractmethod
    def diagonal(self, sample: Any) -> Floats:
        """k(x, x) for each x of the sample."""

    @property
    def takes_vectors(self) -> bool:
        """Whether samples are rows of numbers, rather than strings, sets or other objects."""
        return True

    def fitted(self, sample: Any) -> "Kernel":
        """This kernel, with each `sigma` that was left out fixed to suit the sample."""
        return self

    def from_products(
        self, products: Floats, left_squares: Floats, right_squares: Floats
    ) -> Floats:
        """The matrix from inner `products` (left, right) and squared norms (left,) and (right,)."""
        return self._of_products(products, left_squares[:, None], right_squares[None, :])

    def _of_products(self, products: Floats, left_squares: Floats, right_squares: Floats) -> Floats:
        """`from_products` element by element, into a new array. The squares broadcast."""
        raise InputError(
            f"a {type(self).__name__} kernel cannot be computed from inner products: "
            "use a linear, polynomial, RBF or Laplace kernel"
        )

    def _check(self, name: str, *, zero: bool = False, whole: bool = False) -> None:
        """For `__post_init__`: refuse a bad parameter, and make a good one a plain number."""
        number = check_number(name, getattr(self, name), zero=zero, whole=whole)
        object.__setattr__(self, name, number)

    def normalized(self) -> "Kernel":
        """k(x, y) / √(k(x, x) k(y, y)), the cosine in feature space; 0 where k(x, x) is 0."""
        return Normalized(self)

    def centered(self, sample: Any) -> "Kernel":
        """This kernel with the origin of its feature space moved to the mean of the sample."""
        return Centered(self.fitted(sample), sample)

    def __add__(self, other: "Kernel | float") -> "Kernel":
        if isinstance(other, Kernel):
            return Sum(self, other)
        if isinstance(other, Real):
            return Sum(self, Constant(float(other)))
        return NotImplemented

    def __radd__(self, other: float) -> "Kernel":
        # `sum` starts from 0.
        return self if other == 0 else self + other

    def __mul__(self, other: "Kernel | float") -> "Kernel":
        if isinstance(other, Kernel):
            return Product(self, other)
        if isinstance(other, Real):
            return Scaled(self, float(other))
        return NotImplemented

    def __rmul__(self, other: float) -> "Kernel":
        return self * other


def check_number(name: str, value: object, *, zero: bool = False, whole: bool = False) -> Any:
    """A parameter that must be finite and positive, or with `zero` not negative, made plain."""
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        in_range = 0 < number < float("inf") or (zero and number == 0)
        if in_range and (number.is_integer() or not whole):
            return int(number) if whole else number
    kind = "a whole number" if whole else "a number"
    raise InputError(
        f"{name} must be {kind} {'of 0 or more' if zero else 'above 0'}, not {value!r}"
    )


@stored("kernel.constant")
@dataclass(frozen=True)
class Constant(Kernel):
    """The same `value` for every pair. Added to a kernel, it gives a model a penalised bias."""

    value: float = 1.0

    def __post_init__(self) -> None:
        value = check_number("a constant added to a kernel", self.value, zero=True)
        object.__setattr__(self, "value", value)

    def __call__(self, left: Any, right: Any = None) -> Floats:
        shape = count(left), count(left if right is None else right)
        return np.full(shape, self.value, dtype=_precision(left))

    def diagonal(self, sample: Any) -> Floats:
        return np.full(count(sample), self.value, dtype=_precision(sample))

    def _of_products(self, products: Floats, left_squares: Floats, right_squares: Floats) -> Floats:
        return np.full_like(products, self.value)


@dataclass(frozen=True)
class _Pair(Kernel):
    first: Kernel
    second: Kernel
    _combine: ClassVar[Callable[..., Floats]]

    def __call__(self, left: Any, right: Any = None) -> Floats:
        return self._combine(self.first(left, right), self.second(left, right))

    def diagonal(self, sample: Any) -> Floats:
        return self._combine(self.first.diagonal(sample), self.second.diagonal(sample))

    @property
    def takes_vectors(self) -> bool:
        return self.first.takes_vectors and self.second.takes_vectors

    def fitted(self, sample: Any) -> Kernel:
        return replace(self, first=self.first.fitted(sample), second=self.second.fitted(sample))

    def _of_products(self, products: Floats, left_squares: Floats, right_squares: Floats) -> Floats:
        known = products, left_squares, right_squares
        return self._combine(self.first._of_products(*known), self.second._of_products(*known))


@stored("kernel.sum")
@dataclass(frozen=True)
class Sum(_Pair):
    _combine = np.add


@stored("kernel.product")
@dataclass(frozen=True)
class Product(_Pair):
    _combine = np.multiply

    def normalized(self) -> Kernel:
        return Product(self.first.normalized(), self.second.normalized())


@dataclass(frozen=True)
class _Derived(Kernel):
    kernel: Kernel

    @property
    def takes_vectors(self) -> bool:
        return self.kernel.takes_vectors

    def fitted(self, sample: Any) -> Kernel:
        return replace(self, kernel=self.kernel.fitted(sample))


@stored("kernel.scaled")
@dataclass(frozen=True)
class Scaled(_Derived):
    factor: float

    def __post_init__(self) -> None:
        factor = check_number("a kernel's factor", self.factor, zero=True)
        object.__setattr__(self, "factor", factor)

    def __call__(self, left: Any, right: Any = None) -> Floats:
        return self.factor * self.kernel(left, right)

    def diagonal(self, sample: Any) -> Floats:
        return self.factor * self.kernel.diagonal(sample)

    def _of_products(self, products: Floats, left_squares: Floats, right_squares: Floats) -> Floats:
        return self.factor * self.kernel._of_products(products, left_squares, right_squares)


@stored("kernel.normalized")
@dataclass(frozen=True)
class Normalized(_Derived):
    def __call__(self, left: Any, right: Any = None) -> Floats:
        matrix = self.kernel(left, right)
        if right is None:
            return _cosines(matrix, np.diagonal(matrix)[:, None], np.diagonal(matrix))
        return _cosines(matrix, self.kernel.diagonal(left)[:, None], self.kernel.diagonal(right))

    def diagonal(self, sample: Any) -> Floats:
        diagonal = self.kernel.diagonal(sample)
        return (diagonal > 0).astype(diagonal.dtype)

    def _of_products(self, products: Floats, left_squares: Floats, right_squares: Floats) -> Floats:
        return _cosines(
            self.kernel._of_products(products, left_squares, right_squares),
            self.kernel._of_products(left_squares, left_squares, left_squares),
            self.kernel._of_products(right_squares, right_squares, right_squares),
        )

    def normalized(self) -> Kernel:
        return self


@stored("kernel.centered")
@dataclass(frozen=True, eq=False, repr=False)
class Centered(_Derived):
    """<φ(x) − m, φ(y) − m>, where m is the mean of φ over `sample`."""

    sample: Any

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __post_init__(self) -> None:
        if count(self.sample) == 0:
            raise InputError("an empty sample has no mean to centre on: give at least one item")
        own = as_rows(self.sample) if self.takes_vectors else self.sample
        # A copy, so that a later change to the caller's sample leaves the kernel as it is.
        object.__setattr__(
            self, "sample", own.copy() if getattr(own, "ndim", 1) == 2 else tuple(own)
        )

    @cached_property
    def _squared_mean(self) -> float:
        return float(self.kernel(self.sample).mean())

    def _along_mean(self, sample: Any) -> Floats:
        return self.kernel(sample, self.sample).mean(axis=1)

    def __call__(self, left: Any, right: Any = None) -> Floats:
        left_means = self._along_mean(left)
        right_means = left_means if right is None else self._along_mean(right)
        return self.kernel(left, right) - (left_means[:, None] + right_means) + self._squared_mean

    def diagonal(self, sample: Any) -> Floats:
        return self.kernel.diagonal(sample) - 2 * self._along_mean(sample) + self._squared_mean

    def __repr__(self) -> str:
        return f"{self.kernel!r}.centered(<{count(self.sample)} items>)"


def reciprocal_roots(squares: Floats) -> Floats:
    """1 / √squares, and 0 for a point at the origin, which has no direction."""
    roots = np.sqrt(np.maximum(squares, 0))
    return np.divide(1, roots, out=np.zeros_like(roots), where=roots > 0)


def _cosines(matrix: Floats, left_squares: Floats, right_squares: Floats) -> Floats:
    return matrix * (reciprocal_roots(left_squares) * reciprocal_roots(right_squares))


def _precision(sample: Any) -> type[np.floating[Any]]:
    return np.float32 if getattr(sample, "dtype", None) == np.float32 else np.float64
