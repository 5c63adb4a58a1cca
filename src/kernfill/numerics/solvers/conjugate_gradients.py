"""Preconditioned conjugate gradients.

For a positive definite A known only by its product, minimise ½ x'Ax − b'x, that is, solve Ax = b.
With A = K + ridge·I this is the dual of kernel ridge regression. Several right-hand sides share
each product, and take their own steps.
"""

from collections.abc import Callable

import numpy as np

from kernfill.arrays import Floats
from kernfill.numerics.solvers.solution import Solution

Product = Callable[[Floats], Floats]


def conjugate_gradients(
    product: Product,
    right_side: Floats,
    *,
    start: Floats | None = None,
    preconditioner: Product | None = None,
    tolerance: float = 1e-4,
    max_iterations: int = 1000,
) -> Solution:
    """Solve for a vector, or for each column of a matrix, until ‖b − Ax‖ ≤ tolerance · ‖b‖.

    `preconditioner` applies a positive definite approximation of the inverse of A.
    """
    residual = np.array(right_side, dtype=np.float64)
    scale = _norm(residual)
    solution = np.zeros_like(residual)
    if scale == 0:
        return Solution(solution, 0.0, 0, True)
    if start is not None:
        solution += start
        residual -= product(solution)

    direction = np.zeros_like(residual)
    energy: Floats = np.zeros(residual.shape[1:])
    iterations = 0
    while (gap := _norm(residual) / scale) > tolerance and iterations < max_iterations:
        smoothed = residual if preconditioner is None else preconditioner(residual)
        previous, energy = energy, _dots(residual, smoothed)
        direction = smoothed + _ratio(energy, previous) * direction
        image = product(direction)
        step = _ratio(energy, _dots(direction, image))
        if not step.any():
            break
        solution += step * direction
        residual -= step * image
        iterations += 1
    return Solution(solution, gap, iterations, gap <= tolerance)


def _dots(left: Floats, right: Floats) -> Floats:
    return np.einsum("i...,i...->...", left, right, dtype=np.float64)


def _norm(array: Floats) -> float:
    return float(np.sqrt(_dots(array, array).sum()))


def _ratio(numerator: Floats, denominator: Floats) -> Floats:
    """Zero for a column that is already solved, or that rounding has left without curvature."""
    return numerator / np.where(denominator > 0, denominator, np.inf)
