"""How large a number's error is likely to be, learned from the held-out errors.

    minimise  Σ log s + |error| / s,    log s = w · clues,

which is the likelihood of Laplace errors, with w held near the average of the log deviations.
"""

from dataclasses import dataclass

import numpy as np

from kernfill.arrays import Floats
from kernfill.learners.tabular.smoother import Smoothed
from kernfill.storable import stored

_PRIOR_CELLS = 10.0
_NEWTON_STEPS = 12


def clues(
    candidates: Floats, variances: Floats, estimates: Floats, smoothed: Smoothed | None
) -> Floats:
    """Cells by clues: each bag's log deviation, then disagreement, and what the neighbours say."""
    typical = np.exp(np.log(variances).mean(axis=0))
    disagreement = ((candidates[:, :, 0] - estimates) ** 2).mean(axis=0)
    parts = [*np.log(variances) / 2, np.log1p(10 * disagreement / typical) / 2]
    if smoothed is not None:
        scatter = np.maximum(
            smoothed.squares - 2 * smoothed.means[:, 0] * estimates + estimates**2, 0
        )
        relative = np.log(scatter / typical + 0.01) / 2
        parts += [smoothed.gates, relative, smoothed.gates * relative]
    return np.column_stack([*parts, np.ones(len(estimates))])


@stored("table.spread")
@dataclass(frozen=True, eq=False)
class Spread:
    weights: Floats
    limits: tuple[float, float]
    """Of the log spread, a little beyond those of the held-out cells."""

    @classmethod
    def of(cls, clues: Floats, bags: int, errors: Floats) -> "Spread":
        sizes = np.abs(errors) + 0.01 * np.abs(errors).mean() + 1e-6
        usual = (np.arange(clues.shape[1]) < bags) / bags
        usual[-1] = np.log(np.mean(sizes / np.exp(clues @ usual)))
        prior = np.diag([_PRIOR_CELLS] * (len(usual) - 1) + [1e-6])
        weights = usual.copy()
        for _ in range(_NEWTON_STEPS):
            ratios = sizes * np.exp(-clues @ weights)
            slope = clues.T @ (1 - ratios) + prior @ (weights - usual)
            step = np.linalg.solve((clues.T * np.maximum(ratios, 1)) @ clues + prior, slope)
            weights -= step / max(1.0, np.abs(clues @ step).max() / 2)
        logs = clues @ weights
        return cls(weights, (float(logs.min()) - 0.5, max(float(logs.max()) + 1, 0.0)))

    def __call__(self, clues: Floats) -> Floats:
        spread: Floats = np.exp(np.clip((clues * self.weights).sum(axis=1), *self.limits))
        return spread
