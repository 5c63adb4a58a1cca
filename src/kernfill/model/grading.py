"""A learner's held-out error beside the baseline's."""

from dataclasses import dataclass, replace

import numpy as np

from kernfill.arrays import Floats
from kernfill.data.spaces import Number, Scalar
from kernfill.learners.base import Estimate
from kernfill.storable import stored

_SHOWN_INFLUENCES = 3
_LEAST_INFLUENCE = 0.08
"""A smaller share of the influence is mostly noise, and would mislead as "leans on"."""


@stored("grade")
@dataclass(frozen=True)
class Grade:
    column: str
    measure: str
    model: float
    baseline: float
    cells: int
    """How many held-out cells the figures rest on."""
    baseline_name: str
    uses_baseline: bool = False
    leans_on: tuple[str, ...] = ()

    @property
    def loses(self) -> bool:
        """For an error measure. With no held-out cell, nothing speaks for the model."""
        return not self.model <= self.baseline

    def shown(self, figure: float) -> str:
        if np.isnan(figure):
            return "unknown"
        if self.measure == "share wrong":
            return f"{figure:.1%}"
        return f"{figure:,.0f}" if 1e3 <= figure < 1e9 else f"{figure:.3g}"

    def in_units(self, unit: float) -> "Grade":
        return replace(self, model=self.model * unit, baseline=self.baseline * unit)


def losses(space: Scalar, estimate: Estimate, truth: Floats) -> Floats:
    """For each cell: a number's squared error, or whether a label is wrong."""
    if isinstance(space, Number):
        return np.square(space.beside(expectation(space, estimate), truth) - truth)
    return np.not_equal(estimate.decoded(space), truth).astype(np.float64)


def expectation(space: Number, estimate: Estimate) -> Floats:
    return np.clip(estimate.scores[:, 0].astype(np.float64), *space.bounds)


def error(space: Scalar, estimate: Estimate, truth: Floats) -> float:
    if not len(truth):
        return np.nan
    mean = float(losses(space, estimate, truth).mean())
    return mean**0.5 if isinstance(space, Number) else mean


def grade(
    name: str, space: Scalar, model: Estimate, baseline: Estimate, truth: Floats, baseline_name: str
) -> Grade:
    measure = "rmse" if isinstance(space, Number) else "share wrong"
    errors = error(space, model, truth), error(space, baseline, truth)
    return Grade(name, measure, *errors, len(truth), baseline_name)


def in_own_units(
    coded: Grade, space: Scalar, model: Estimate, baseline: Estimate, truth: Floats
) -> Grade:
    """From a grade of codes, such as logarithms, to one of the values that they stand for."""
    if not isinstance(space, Number) or not len(truth):
        return coded
    misses = (space.misses(expectation(space, own), truth) for own in (model, baseline))
    ours, theirs = (float(np.hypot.reduce(np.abs(own)) / len(own) ** 0.5) for own in misses)
    name = space.average if coded.baseline_name == "mean" else coded.baseline_name
    return replace(coded, model=ours, baseline=theirs, baseline_name=name)


def strongest(influence: dict[str, float]) -> tuple[str, ...]:
    """The few names that carry weight, the heaviest first."""
    least = _LEAST_INFLUENCE * sum(influence.values())
    ranked = sorted(influence, key=lambda name: -influence[name])[:_SHOWN_INFLUENCES]
    return tuple(name for at, name in enumerate(ranked) if influence[name] > (least if at else 0.0))
