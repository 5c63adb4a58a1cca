"""The dual of maximum margin regression (thesis 5.59, 6.20) and of the SVM without bias.

    minimise ½ α'Qα − margins'α   subject to 0 ≤ α ≤ C

The margins are all 1 unless they are given.
"""

from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.numerics.linalg.compiled import compiled
from kernfill.numerics.solvers.frank_wolfe import frank_wolfe, relative_gap
from kernfill.numerics.solvers.solution import Solution

Method = Literal["coordinate", "frank-wolfe", "frank-wolfe-line-search"]

MAX_PASSES = 2_000
MAX_FRANK_WOLFE_STEPS = 100_000


class Quadratic(Protocol):
    """A symmetric, positive semi-definite Q that need not be held as a matrix."""

    def __len__(self) -> int: ...

    def times(self, vector: Floats) -> Floats: ...

    def sweep(
        self, coefficients: Floats, gradient: Floats, penalty: Floats, random: np.random.Generator
    ) -> None:
        """Minimise over each coefficient in turn, and keep the gradient up to date, in place."""


@dataclass(frozen=True, eq=False)
class _Dense:
    matrix: Floats

    def __len__(self) -> int:
        return len(self.matrix)

    def times(self, vector: Floats) -> Floats:
        # Unlike `@`, this never copies a float32 matrix into float64.
        product: Floats = np.einsum("ij,j->i", self.matrix, vector)
        return product

    def sweep(
        self, coefficients: Floats, gradient: Floats, penalty: Floats, random: np.random.Generator
    ) -> None:
        _dense_sweep(self.matrix, coefficients, gradient, penalty, random.permutation(len(self)))


@compiled
def _dense_sweep(
    matrix: Floats, coefficients: Floats, gradient: Floats, penalty: Floats, order: Ints
) -> None:
    for chosen in order:
        row = matrix[chosen]
        target = coefficients[chosen] - gradient[chosen] / max(row[chosen], 1e-100)
        moved = min(max(target, 0.0), penalty[chosen])
        change = moved - coefficients[chosen]
        if change != 0.0:
            coefficients[chosen] = moved
            for other in range(len(gradient)):
                gradient[other] += change * row[other]


def solve_box(
    quadratic: Quadratic | Floats,
    penalty: float | Floats,
    *,
    margins: Floats | None = None,
    method: Method = "coordinate",
    start: Floats | None = None,
    tolerance: float = 1e-3,
    max_iterations: int | None = None,
    seed: int = 0,
) -> Solution:
    """Solve until the duality gap is at most `tolerance` times the objective.

    `penalty` is C, or a C for each coefficient. `start` is clipped into the box. An iteration of
    coordinate descent is a pass over all the coefficients.
    """
    if isinstance(quadratic, np.ndarray):
        quadratic = _Dense(np.ascontiguousarray(quadratic))
    size = len(quadratic)
    upper = np.full(size, penalty, dtype=np.float64)
    margins = np.ones(size) if margins is None else np.asarray(margins, dtype=np.float64)
    coefficients = np.zeros(size) if start is None else np.clip(start, 0.0, upper)
    if method != "coordinate":
        return frank_wolfe(
            quadratic.times,
            lambda gradient: np.where(gradient < 0, upper, 0.0),
            margins,
            coefficients,
            line_search=method == "frank-wolfe-line-search",
            tolerance=tolerance,
            max_iterations=MAX_FRANK_WOLFE_STEPS if max_iterations is None else max_iterations,
        )

    random = np.random.default_rng(seed)
    limit = MAX_PASSES if max_iterations is None else max_iterations
    gradient = -margins if start is None else quadratic.times(coefficients) - margins
    passes = 0
    while True:
        gap = float(gradient @ coefficients - upper @ np.minimum(gradient, 0.0))
        relative = relative_gap(gap, 0.5 * float(coefficients @ (gradient - margins)))
        if relative <= tolerance or passes == limit:
            return Solution(coefficients, relative, passes, relative <= tolerance)
        quadratic.sweep(coefficients, gradient, upper, random)
        passes += 1
