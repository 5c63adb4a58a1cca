"""Maximum margin regression with a bias (thesis Figure 5.1), by the method of multipliers.

    minimise ½‖W‖² + C Σi ξi   subject to <ψi, W φi + b> ≥ 1 − ξi,  ξ ≥ 0

Its dual is the problem of `box` with the further constraint Σi αi ψi = 0. That is an equation for
each coordinate of ψ, where SMO handles a single one. With P the projection onto the span of those
coordinates, it reads Pα = 0, which is well conditioned whatever the output kernel's spectrum.
Each round solves the box problem for Q + ρP, and then moves the offsets <ψi, b> by ρPα.
"""

import numpy as np

from kernfill.arrays import Floats
from kernfill.numerics.solvers.box import solve_box
from kernfill.numerics.solvers.solution import Solution

_PASSES_PER_ROUND = 10


def solve_with_bias(
    gram: Floats,
    outputs: Floats,
    penalty: float,
    *,
    tolerance: float,
    max_passes: int,
    seed: int = 0,
) -> tuple[Solution, Floats]:
    """α and b, from the input kernel's matrix and a row ψi for each example.

    The gap also counts what the unmet part of the constraint is worth at offsets of their size.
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
