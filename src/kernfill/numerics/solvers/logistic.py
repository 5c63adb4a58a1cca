"""Penalised logistic regression by Newton's method, with penalties set by the evidence.

    minimise  Σ_i w_i log(1 + exp(−y_i (o_i + x_i'β))) + ½ Σ_g λ_g ‖β_g‖²,    y_i = ±1

The coefficients fall into groups g. A learned penalty follows MacKay's fixed point for the Laplace
approximation, λ_g = (γ_g + 1) / (‖β_g‖² + 1 / λ⁰_g), where γ_g counts the coefficients that the
data determine, and the starting value λ⁰_g weighs as much as one of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from kernfill.arrays import Bools, Floats
from kernfill.numerics.solvers.solution import Solution

_MOST_ITERATIONS = 60
_MOST_HALVINGS = 30
_SETTLED_PENALTY = 0.1
_NEAR_OPTIMUM = 0.02


@dataclass(frozen=True)
class Group:
    """Adjacent coefficients that share a penalty."""

    size: int
    penalty: float
    learned: bool = False


def solve_logistic(
    design: Floats,
    truth: Bools,
    weights: Floats,
    offset: Floats,
    groups: Sequence[Group],
    tolerance: float = 1e-4,
) -> Solution:
    """The gap is the decrease that a Newton step still promises, relative to the objective."""
    member = np.repeat(np.arange(len(groups)), [group.size for group in groups])
    starting = np.array([group.penalty for group in groups], dtype=float)
    learned = np.array([group.learned for group in groups])
    penalties, signs = starting, np.where(truth, -1.0, 1.0)
    coefficients, margins = np.zeros(design.shape[1]), offset.astype(float)

    def objective(coefficients: Floats, margins: Floats) -> float:
        loss = weights @ np.logaddexp(0, signs * margins)
        return float(loss + penalties[member] @ coefficients**2 / 2)

    gap = np.inf
    for iteration in range(1, _MOST_ITERATIONS + 1):
        ridge, chance = penalties[member], expit(margins)
        residuals = (weights * (chance - truth)).astype(design.dtype)
        gradient = residuals @ design + ridge * coefficients
        scaled = design * np.sqrt(weights * chance * (1 - chance)).astype(design.dtype)[:, None]
        curvature = (scaled.T @ scaled).astype(float)
        # Rounding in the design's precision must not make the matrix indefinite.
        floor = 4 * np.finfo(design.dtype).eps * curvature.diagonal()
        covariance = np.linalg.inv(curvature + np.diag(ridge + floor))
        step = covariance @ gradient
        shift = design @ step.astype(design.dtype)

        current = objective(coefficients, margins)
        gap = float(gradient @ step) / 2 / max(current, 1.0)
        for length in 0.5 ** np.arange(_MOST_HALVINGS):
            if objective(coefficients - length * step, margins - length * shift) <= current:
                coefficients, margins = coefficients - length * step, margins - length * shift
                break
        if gap < _NEAR_OPTIMUM:
            determined = np.bincount(member, 1 - ridge * covariance.diagonal(), len(groups))
            squares = np.bincount(member, coefficients**2, len(groups))
            proposed = np.where(learned, (determined + 1) / (squares + 1 / starting), starting)
            if np.abs(np.log(proposed / penalties)).max() > _SETTLED_PENALTY:
                penalties = proposed
            elif gap < tolerance:
                return Solution(coefficients, gap, iteration, converged=True)
    return Solution(coefficients, gap, _MOST_ITERATIONS, converged=False)
