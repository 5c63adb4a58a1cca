"""Damped Newton's method for small smooth problems, and the log-linear model of errors' sizes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kernfill.arrays import Floats

Derivatives = Callable[[], tuple[Floats, Floats]]
"""The gradient (weights,) and Hessian (weights, weights), which a refused step never pays for."""
Objective = Callable[[Floats], tuple[float, Derivatives]]

_MOST_HALVINGS = 20


class Minimum(NamedTuple):
    weights: Floats
    loss: float
    hessian: Floats
    decrement: float
    """Newton's, squared: twice the fall in the loss that the last step computed promised."""


def minimise(
    objective: Objective,
    start: Floats,
    lower: Floats | float = -np.inf,
    tolerance: float = 1e-2,
    steps: int = 40,
) -> Minimum:
    """Minimise a convex objective over weights ≥ `lower`, halving each step until the loss falls.

    For a negative log likelihood, the default `tolerance` stops a tenth of a standard error away.
    """
    weights = start
    loss, derivatives = objective(weights)
    for _ in range(steps):
        gradient, hessian = derivatives()
        free = (weights > lower + 1e-9) | (gradient < 0)
        step = np.zeros(len(weights))
        step[free] = np.linalg.solve(hessian[np.ix_(free, free)], gradient[free])
        if step @ gradient < tolerance:
            break
        for halvings in range(_MOST_HALVINGS):
            trial = np.maximum(weights - step / 2**halvings, lower)
            trial_loss, derivatives = objective(trial)
            if trial_loss < loss:
                weights, loss = trial, trial_loss
                break
        else:
            break
    return Minimum(weights, loss, hessian, float(step @ gradient))


def log_size_regression(
    design: Floats,
    sizes: Floats,
    penalty: Floats,
    prior: Floats,
    lower: Floats | float = -np.inf,
    tolerance: float = 1e-2,
) -> Floats:
    """Regress the sizes of errors on `design` (cases, weights), with a log link.

        minimise  Σ (log s + size / s) + ½ (w − prior)' penalty (w − prior),    log s = design · w

    The likelihood is Laplace's, so that a few wild errors do not decide. `sizes` (cases,) must be
    positive, or a scale may run to zero.
    """

    def objective(weights: Floats) -> tuple[float, Derivatives]:
        linear, pull = design @ weights, penalty @ (weights - prior)
        ratio = sizes * np.exp(-np.maximum(linear, -200))
        # Halfway between the observed and the expected curvature, so that it never vanishes.
        return float(np.sum(linear + ratio) + (weights - prior) @ pull / 2), lambda: (
            design.T @ (1 - ratio) + pull,
            (design.T * ((1 + ratio) / 2)) @ design + penalty,
        )

    return minimise(objective, prior, lower, tolerance).weights
