"""The Frank-Wolfe algorithm (thesis Algorithm 1) for the margin learners' duals.

    minimise ½ α'Qα − margins'α   over a compact convex set that contains zero

The set is known only by its best vertex for a gradient: 6.36 for MMR and 6.84 for MMMVM.
"""

from collections.abc import Callable

import numpy as np

from kernfill.arrays import Floats
from kernfill.numerics.solvers.solution import Solution


def relative_gap(gap: float, objective: float) -> float:
    """The duality gap as a share of the dual objective, which is zero only at the start."""
    if gap <= 0:
        return 0.0
    return float(gap / abs(objective)) if objective else np.inf


def step_size(iteration: int, gap: float, curvature: float | None) -> float:
    """2 / (k + 2); or, given the curvature along the direction, the exact line search."""
    if curvature is None:
        return 2 / (iteration + 2)
    return 1.0 if curvature <= gap else gap / curvature


def frank_wolfe(
    times: Callable[[Floats], Floats],
    best_vertex: Callable[[Floats], Floats],
    margins: Floats,
    start: Floats,
    *,
    line_search: bool,
    tolerance: float,
    max_iterations: int,
    sweep: Callable[[Floats, Floats], object] | None = None,
) -> Solution:
    """Q is only ever applied to a vertex, so a sparse vertex makes a cheap iteration (6.88).

    A `sweep` that improves α and its gradient in place replaces the step. The vertex then serves
    only for the duality gap.
    """
    coefficients = start.copy()
    gradient = times(coefficients) - margins
    iteration = 0
    while True:
        vertex = best_vertex(gradient)
        direction = vertex - coefficients
        gap = -float(gradient @ direction)
        relative = relative_gap(gap, 0.5 * float(coefficients @ (gradient - margins)))
        if relative <= tolerance or iteration == max_iterations:
            return Solution(coefficients, relative, iteration, relative <= tolerance)
        if sweep is None:
            change = times(vertex) - margins - gradient
            step = step_size(iteration, gap, float(direction @ change) if line_search else None)
            coefficients += step * direction
            gradient += step * change
        else:
            sweep(coefficients, gradient)
        iteration += 1
