"""Penalised logistic regression, with penalties set by the evidence; and the conditional logit.

    minimise  Σ_i w_i log(1 + exp(−y_i (o_i + x_i'β))) + ½ Σ_g λ_g ‖β_g‖²,    y_i = ±1

The coefficients fall into groups g. A learned penalty follows MacKay's fixed point for the Laplace
approximation, λ_g = (γ_g + 1) / (‖β_g‖² + 1 / λ⁰_g), where γ_g counts the coefficients that the
data determine, and the starting value λ⁰_g weighs as much as one of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax

from kernfill.arrays import Bools, Floats
from kernfill.numerics.solvers.newton import Derivatives, Minimum, Objective, minimise
from kernfill.numerics.solvers.solution import Solution

_MOST_ITERATIONS = 60
_SETTLED_PENALTY = 0.1  # In logs: a smaller change of penalty does not show in predictions.
_NEAR_OPTIMUM = 0.02  # Farther away, the Laplace approximation would mislead the penalties.


@dataclass(frozen=True)
class Group:
    """Adjacent coefficients that share a penalty."""

    size: int
    penalty: float
    learned: bool = False


def logistic_regression(design: Floats, truth: Bools, penalty: Floats) -> Floats:
    """The coefficients for `design` (cases, coefficients), under a fixed matrix of penalties."""
    objective = _objective(design, truth, np.ones(len(truth)), np.zeros(len(truth)), penalty)
    return minimise(objective, np.zeros(len(penalty))).weights


def solve_logistic(
    design: Floats,
    truth: Bools,
    weights: Floats,
    offset: Floats,
    groups: Sequence[Group],
    tolerance: float = 1e-4,
) -> Solution:
    """`design` is (cases, coefficients). The gap is the relative fall that a step promises."""
    member = np.repeat(np.arange(len(groups)), [group.size for group in groups])
    starting = np.array([group.penalty for group in groups], dtype=float)
    learned = np.array([group.learned for group in groups])
    penalties = starting
    coefficients: Floats = np.zeros(design.shape[1])
    for iteration in range(1, _MOST_ITERATIONS + 1):
        ridge = penalties[member]
        objective = _objective(design, truth, weights, offset, np.diag(ridge))
        coefficients, loss, hessian, decrement = minimise(
            objective, coefficients, tolerance=0, steps=1
        )
        gap = decrement / 2 / max(loss, 1.0)
        if gap < _NEAR_OPTIMUM:
            variances = np.linalg.inv(hessian).diagonal()
            determined = np.bincount(member, 1 - ridge * variances, len(groups))
            squares = np.bincount(member, coefficients**2, len(groups))
            proposed = np.where(learned, (determined + 1) / (squares + 1 / starting), starting)
            if np.abs(np.log(proposed / penalties)).max() > _SETTLED_PENALTY:
                penalties = proposed
            elif gap < tolerance:
                return Solution(coefficients, gap, iteration, converged=True)
    return Solution(coefficients, gap, _MOST_ITERATIONS, converged=False)


def _objective(
    design: Floats, truth: Bools, weights: Floats, offset: Floats, penalty: Floats
) -> Objective:
    """Products with the design keep its precision, so a large float32 one is never copied."""

    def objective(coefficients: Floats) -> tuple[float, Derivatives]:
        margins = offset.astype(float) + design @ coefficients.astype(design.dtype)
        pull = penalty @ coefficients

        def derivatives() -> tuple[Floats, Floats]:
            chance = expit(margins)
            residuals = (weights * (chance - truth)).astype(design.dtype)
            roots = np.sqrt(weights * chance * (1 - chance)).astype(design.dtype)
            scaled = design * roots[:, None]
            curvature = (scaled.T @ scaled).astype(float)
            # Rounding in the design's precision must not make the matrix indefinite.
            floor = 4 * np.finfo(design.dtype).eps * curvature.diagonal()
            return residuals @ design + pull, curvature + penalty + np.diag(floor)

        loss = weights @ np.logaddexp(0, np.where(truth, -margins, margins))
        return float(loss + coefficients @ pull / 2), derivatives

    return objective


def choice_probabilities(base: Floats | float, statistics: Floats, pulls: Floats) -> Floats:
    """(cases, options), from `statistics` (cases, kinds, options) and `pulls` (cases, kinds)."""
    return softmax(base + (pulls[:, None, :] @ statistics)[:, 0], axis=1)


def conditional_logit(
    base: Floats | float,
    statistics: Floats,
    design: Floats,
    free: Bools,
    targets: Floats,
    prior: Floats,
    precision: float,
    lower: float = -np.inf,
    tolerance: float = 1e-2,
) -> tuple[Minimum, Floats]:
    """McFadden's conditional logit: its weights θ[free], and each case's score vector at them.

        minimise  −Σ targets · log q + ½ precision ‖θ − prior‖²   over θ ≥ lower,
        q[case] ∝ exp(base + Σ θ[kind, term] · statistics[case, kind] · design[case, term])

    `free` (kinds, terms) marks the entries of θ that are not zero. `targets` is (cases, options).
    """
    kind, term = np.nonzero(free)
    placed, assign = design[:, term], kind[:, None] == np.arange(len(free))
    scores = np.zeros((0, len(term)))

    def objective(weights: Floats) -> tuple[float, Derivatives]:
        chances = choice_probabilities(base, statistics, placed @ (assign * weights[:, None]))

        def derivatives() -> tuple[Floats, Floats]:
            nonlocal scores
            centred = statistics - statistics @ chances[:, :, None]
            covariance = (centred * chances[:, None, :]) @ centred.transpose(0, 2, 1)
            scores = (centred @ targets[:, :, None])[:, :, 0][:, kind] * placed
            blocks = [
                design[:, used].T @ (covariance[:, row, kind] * placed)
                for row, used in enumerate(free)
            ]
            hessian = precision * np.eye(len(term)) + np.vstack(blocks)
            return precision * (weights - prior) - scores.sum(axis=0), hessian

        entropy = -np.sum(targets * np.log(chances + 1e-300))
        return float(entropy + precision * np.sum((weights - prior) ** 2) / 2), derivatives

    return minimise(objective, prior, lower, tolerance), scores
