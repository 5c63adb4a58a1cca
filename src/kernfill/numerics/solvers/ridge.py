"""Kernel ridge regression with many outputs, and its exact leave-one-out error.

    minimise Σi ‖yi − f(xi) − b‖² + λ‖f‖²,   f = Σi ci k(·, xi),   b = 0 without a bias

With G = (K + λI)⁻¹ and P = G − G11'G / 1'G1 (P = G without a bias), the coefficients are c = Py,
and the error on xi of the fit to all other examples is ci / Pii.
"""

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from kernfill.arrays import Floats


@dataclass(frozen=True, eq=False)
class RidgeFit:
    coefficients: Floats
    bias: Floats
    penalty: float
    left_out_residuals: Floats | None = None
    """Examples by outputs: each target less its prediction from all other examples."""


def solve_ridge(gram: Floats, targets: Floats, penalty: float, *, bias: bool) -> RidgeFit:
    """By Cholesky, from `gram` (examples, examples) and `targets` (examples, outputs)."""
    system = gram.copy()
    system.flat[:: len(gram) + 1] += penalty
    sides = np.column_stack([targets, np.ones(len(gram))])
    try:
        solved = scipy.linalg.cho_solve(scipy.linalg.cho_factor(system), sides)
    except np.linalg.LinAlgError:
        # Rounding has outweighed the penalty.
        solved = scipy.linalg.lstsq(system, sides)[0]
    return RidgeFit(*_coefficients_and_bias(solved, bias), penalty)


def select_ridge(gram: Floats, targets: Floats, penalties: Floats, *, bias: bool) -> RidgeFit:
    """The penalty with the least leave-one-out error. One eigendecomposition serves them all."""
    if len(gram) < 2:
        return solve_ridge(gram, targets, float(np.median(penalties)), bias=bias)
    eigenvalues, eigenvectors = scipy.linalg.eigh(gram, driver="evd")
    eigenvalues = np.maximum(eigenvalues, 0)
    rotated = eigenvectors.T @ np.column_stack([targets, np.ones(len(gram))])
    squares = eigenvectors**2
    unit = np.abs(targets).max(initial=0) or 1.0

    def fit_with(penalty: float) -> tuple[float, RidgeFit]:
        inverses = 1 / (eigenvalues + penalty)
        solved = eigenvectors @ (rotated * inverses[:, None])
        diagonal = squares @ inverses
        if bias:
            diagonal -= solved[:, -1] * (solved[:, -1] / solved[:, -1].sum())
        coefficients, offsets = _coefficients_and_bias(solved, bias)
        residuals = coefficients / diagonal[:, None]
        error = float(np.sum((residuals / unit) ** 2))
        return error, RidgeFit(coefficients, offsets, float(penalty), residuals)

    return min(map(fit_with, penalties), key=lambda scored: scored[0])[1]


def default_penalties(gram: Floats, *, bias: bool) -> Floats:
    """Three to a decade, from near interpolation to a near constant, in the kernel's own scale."""
    scale = gram.diagonal().mean()
    if bias:
        # The bias absorbs the kernel's constant part; below the floor lies rounding error.
        scale = max(scale - gram.mean(), 1e-6 * scale)
    return (scale if scale > 0 else 1.0) * np.logspace(-7, 3, 31)


def _coefficients_and_bias(solved: Floats, bias: bool) -> tuple[Floats, Floats]:
    """From G applied to the targets and, in the last column, to the ones."""
    plain, ones = solved[:, :-1], solved[:, -1]
    offsets = plain.sum(axis=0) / ones.sum() if bias else np.zeros(plain.shape[1])
    return plain - np.outer(ones, offsets), offsets
