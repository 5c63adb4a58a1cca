"""The dual of maximum margin regression (thesis 5.59, 6.20) and of the SVM without bias.

    minimise ½ α'Qα − margins'α   subject to 0 ≤ α ≤ C

The margins are all 1 unless they are given.
"""

from dataclasses import dataclass
from functools import partial
from typing import Literal, Protocol

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.numerics.linalg.compiled import compiled
from kernfill.numerics.solvers.frank_wolfe import frank_wolfe
from kernfill.numerics.solvers.solution import Solution

Method = Literal["coordinate", "frank-wolfe", "frank-wolfe-line-search"]

MAX_PASSES = 2_000
MAX_FRANK_WOLFE_STEPS = 100_000
_PASSES_PER_ROUND = 10  # More would polish an answer that the next move of the offsets undoes.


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
        return np.einsum("ij,j->i", self.matrix, vector)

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
    random, most = np.random.default_rng(seed), MAX_FRANK_WOLFE_STEPS
    sweep = None
    if method == "coordinate":
        most, sweep = MAX_PASSES, partial(quadratic.sweep, penalty=upper, random=random)
    return frank_wolfe(
        quadratic.times,
        lambda gradient: np.where(gradient < 0, upper, 0.0),
        margins,
        coefficients,
        line_search=method == "frank-wolfe-line-search",
        tolerance=tolerance,
        max_iterations=most if max_iterations is None else max_iterations,
        sweep=sweep,
    )


def solve_with_bias(
    gram: Floats, outputs: Floats, penalty: float, tolerance: float, max_passes: int, seed: int = 0
) -> tuple[Solution, Floats]:
    """α and b of MMR with a bias (thesis Figure 5.1), by the method of multipliers.

        minimise ½‖W‖² + C Σi ξi   subject to <ψi, W φi + b> ≥ 1 − ξi,  ξ ≥ 0

    `gram` is (examples, examples), and `outputs` (examples, coordinates) holds the ψi. The dual has
    the further constraint Σi αi ψi = 0: an equation for each coordinate, where SMO handles a single
    one. With P the projection onto their span, it reads Pα = 0, which is well conditioned whatever
    the output kernel's spectrum. Each round solves the box problem for Q + ρP, and then moves the
    offsets <ψi, b> by ρPα. The gap also counts what the unmet part of the constraint is worth.
    """
    size = len(gram)
    basis, strengths, axes = np.linalg.svd(outputs, full_matrices=False)
    kept = strengths > 1e-8 * strengths.max(initial=0)
    basis, strengths, axes = basis[:, kept], strengths[kept], axes[kept]
    # Large enough to move the offsets by a margin in a round, too small to swamp the kernel.
    spread = max(gram.diagonal().mean() - gram.mean(), 0) * np.sum(strengths**2)
    stiffness = spread / (4 * max(len(strengths), 1)) + 10 / penalty
    quadratic = gram * (outputs @ outputs.T)
    quadratic += (stiffness * basis) @ basis.T
    coefficients: Floats = np.zeros(size)
    offsets = np.zeros(size)
    gap, passes = np.inf, 0
    while gap > tolerance and passes < max_passes:
        inner = solve_box(
            quadratic,
            penalty,
            margins=1 - offsets,
            start=coefficients,
            tolerance=0.1 * min(gap, 1.0),
            max_iterations=min(_PASSES_PER_ROUND, max_passes - passes),
            seed=seed + passes,
        )
        coefficients = inner.coefficients
        passes += max(inner.iterations, 1)
        imbalance = basis @ (coefficients @ basis)
        offsets += stiffness * imbalance
        products = quadratic @ coefficients - stiffness * imbalance
        shortfall = 1 - products - offsets
        slacks = penalty * np.maximum(shortfall, 0).sum()
        unmet = np.linalg.norm(imbalance) * (np.linalg.norm(offsets) + np.sqrt(size))
        excess = slacks - coefficients @ shortfall + unmet
        gap = float(excess / (0.5 * coefficients @ products + slacks)) if excess > 0 else 0.0
    return Solution(coefficients, gap, passes, gap <= tolerance), offsets @ basis / strengths @ axes
