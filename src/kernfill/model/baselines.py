"""What a fit is graded against, and when that takes the learner's place."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.dataset import Dataset
from kernfill.data.observations import Cells, Observations
from kernfill.data.spaces import Scalar
from kernfill.learners.base import (
    Estimate,
    Fit,
    HeldOut,
    RelatedRowsPredictor,
    RelationFit,
    TableFit,
)
from kernfill.learners.baselines import Biases, constant_estimate, mean_embedding
from kernfill.model.grading import Grade
from kernfill.numerics.parallel import Resources
from kernfill.storable import stored
from kernfill.uncertainty.calibration import Calibration

_FEWEST_TO_JUDGE = 20
"""Fewer held-out cells than this prove nothing against a relation's learner."""


@stored("fallback")
@dataclass(frozen=True, eq=False)
class Fallback:
    """A column's mean or mode, for when nothing beat it and for rows with nothing observed."""

    scores: Floats
    calibration: Calibration


class Means:
    """A table's baseline. It takes over column by column."""

    def __init__(self, data: Dataset) -> None:
        self._data = data
        self._seen = [codes[np.isfinite(codes)] for codes in data.targets.T]
        self._means = list(map(mean_embedding, data.spaces, self._seen))

    def name(self, space: Scalar) -> str:
        return "mean" if space.ordered else "mode"

    def of_held_out(self, target: int, held: HeldOut) -> Estimate:
        estimate, seen = constant_estimate(self._means[target], len(held.rows)), self._seen[target]
        if not self._data.spaces[target].ordered or len(seen) < 2:
            return estimate
        left_out = (seen.sum() - self._data.targets[held.rows, target]) / (len(seen) - 1)
        return replace(estimate, scores=left_out[:, None])

    def of_queries(self, target: int, queries: Any, places: Ints) -> Estimate:
        return constant_estimate(self._means[target], 1)

    def takes_over(self, grades: Sequence[Grade], fit: Fit) -> tuple[list[bool], Fit]:
        return [grade.loses for grade in grades], fit

    def fallback(self, target: int, own: Calibration) -> Fallback | None:
        """The column's calibration holds the errors of its mean, and its labels' frequencies."""
        return Fallback(self._means[target], own)


class LearnersOwn(Means):
    """Such as interpolation. It never takes over, since the learner's blend holds it."""

    def __init__(self, data: Dataset, fit: TableFit) -> None:
        super().__init__(data)
        self._fit = fit

    def name(self, space: Scalar) -> str:
        return self._fit.baseline[0] if self._fit.baseline else super().name(space)

    def of_held_out(self, target: int, held: HeldOut) -> Estimate:
        own = self._fit.baseline
        return own[1][target] if own else super().of_held_out(target, held)

    def takes_over(self, grades: Sequence[Grade], fit: Fit) -> tuple[list[bool], Fit]:
        return [False] * len(grades), fit


class EntityBiases:
    """A relation's baseline: for numbers, a bias for each entity. It takes over whole."""

    def __init__(self, data: Observations, held_out: Bools, resources: Resources) -> None:
        self._data, self._tested, self._resources = data, data.subset(held_out), resources
        self._numeric = all(space.ordered for space in data.spaces)
        self._fit = Biases.fitted if self._numeric else Biases.constant
        self._biases = self._fit(data.subset(~held_out))

    def name(self, space: Scalar) -> str:
        return "biases" if self._numeric else "mean" if space.ordered else "mode"

    def of_held_out(self, target: int, held: HeldOut) -> Estimate:
        return self.of_queries(target, None, held.rows)

    def of_queries(self, target: int, queries: Cells | None, places: Ints) -> Estimate:
        """For None, the places are among the observed cells."""
        cells = self._data.cells if queries is None else queries
        estimate = self._biases.estimate(cells[places], self._resources)
        return estimate.parts(self._data.space)[target]

    def takes_over(self, grades: Sequence[Grade], fit: Fit) -> tuple[list[bool], Fit]:
        """If it wins on every part, and in squared error too: rare links rank well before
        accuracy moves."""
        tested = self._tested
        if len(tested) >= _FEWEST_TO_JUDGE and all(grade.loses for grade in grades):
            assert isinstance(fit, RelationFit)
            own = self._biases.estimate(tested.cells, self._resources)
            truth = tested.space.embed(tested.codes)
            if np.square(fit.held_out.scores - truth).sum() > np.square(own.scores - truth).sum():
                return [True] * len(grades), RelationFit(self._fit(self._data), own, {})
        return [False] * len(grades), fit

    def fallback(self, target: int, own: Calibration) -> Fallback | None:
        return None


Baseline = Means | EntityBiases


def baseline_for(data: Dataset, held_out: Bools, fit: Fit, resources: Resources) -> Baseline:
    if isinstance(data, Observations):
        return EntityBiases(data, held_out, resources)
    assert isinstance(fit, TableFit)
    return (
        LearnersOwn(data, fit) if isinstance(fit.predictor, RelatedRowsPredictor) else Means(data)
    )
