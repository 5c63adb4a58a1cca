"""Whether a matrix is a kernel's, the nearest one that is, and its Mercer features."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kernfill.arrays import Floats
from kernfill.errors import InputError
from kernfill.kernels.base import Kernel, check_number


def is_positive_semidefinite(matrix: ArrayLike) -> bool:
    """Whether the matrix is symmetric and has no negative eigenvalue, up to rounding."""
    square = as_square(matrix)
    if not square.any():
        return True
    precise = square.astype(np.float64) / np.abs(square).max()
    tolerance = _rounding(square) * np.linalg.norm(precise)
    if np.abs(precise - precise.T).max() > tolerance:
        return False
    try:
        # Several times faster than finding the least eigenvalue.
        np.linalg.cholesky(precise + tolerance * np.eye(len(precise)))
    except np.linalg.LinAlgError:
        return False
    return True


def nearest_positive_semidefinite(matrix: ArrayLike) -> Floats:
    """The nearest kernel matrix in the Frobenius norm: symmetrised, negative eigenvalues zeroed."""
    square = as_square(matrix)
    symmetric = square / 2 + square.T / 2
    if is_positive_semidefinite(symmetric):
        return symmetric
    features = mercer_features(symmetric)
    return features @ features.T


def mercer_features(matrix: ArrayLike, rank: int | None = None) -> Floats:
    """Rows whose inner products are the nearest kernel matrix of at most that rank.

    Column j is √λj times the eigenvector of the j-th largest eigenvalue. Eigenvalues that are
    negative or lost in rounding get no column.
    """
    square = as_square(matrix)
    eigenvalues, eigenvectors = leading_eigenpairs(square, rank)
    return (eigenvectors * np.sqrt(eigenvalues)).astype(square.dtype, copy=False)


def leading_eigenpairs(square: Floats, rank: int | None = None) -> tuple[Floats, Floats]:
    """The positive eigenvalues of the symmetric part, largest first, with eigenvectors."""
    if rank is not None:
        rank = check_number("rank", rank, whole=True)
    precise = square.astype(np.float64)
    eigenvalues, eigenvectors = np.linalg.eigh(precise / 2 + precise.T / 2)
    floor = _rounding(square) * np.abs(eigenvalues).max(initial=0)
    kept = np.flatnonzero(eigenvalues > floor)[::-1][:rank]
    eigenvalues, eigenvectors = eigenvalues[kept], eigenvectors[:, kept]
    if len(kept):
        # LAPACK's choice of sign differs between machines.
        largest = np.abs(eigenvectors).argmax(axis=0)
        eigenvectors *= np.sign(eigenvectors[largest, np.arange(len(kept))])
    return eigenvalues, eigenvectors


@dataclass(frozen=True, eq=False)
class MercerMap:
    """Mercer's feature map x ↦ (√λj ej(x)), for the uniform measure on a sample.

    Inner products of features equal the kernel whenever one of the two points is in the sample;
    elsewhere, and with a `rank`, they are its Nyström approximation.
    """

    kernel: Kernel
    sample: Any
    rank: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "kernel", self.kernel.fitted(self.sample))

    @cached_property
    def _eigenpairs(self) -> tuple[Floats, Floats]:
        return leading_eigenpairs(as_square(self.kernel(self.sample)), self.rank)

    @property
    def eigenvalues(self) -> Floats:
        """Of the kernel's integral operator under that measure, largest first."""
        eigenvalues, eigenvectors = self._eigenpairs
        return eigenvalues / len(eigenvectors)

    def __call__(self, points: Any) -> Floats:
        """A row of features for each point."""
        eigenvalues, eigenvectors = self._eigenpairs
        return self.kernel(points, self.sample) @ (eigenvectors / np.sqrt(eigenvalues))


def as_square(matrix: ArrayLike, name: str = "a kernel matrix") -> Floats:
    try:
        square = np.asarray(matrix)
        square = square if square.dtype == np.float32 else square.astype(np.float64, copy=False)
    except (TypeError, ValueError):
        raise InputError(f"{name} holds only numbers: give a dense, square array") from None
    if square.ndim != 2 or square.shape[0] != square.shape[1]:
        raise InputError(f"{name} is square, not of shape {square.shape}: give one row a column")
    if not np.isfinite(square).all():
        raise InputError(f"{name} has a gap or an infinite value: give a number for every pair")
    return square


def _rounding(square: Floats) -> float:
    """The relative size of an eigenvalue that rounding the matrix's entries can produce."""
    return max(8 * float(np.finfo(square.dtype).eps), 1e-12)
