"""Rounds of tuning and refinement, for as long as each lowers the error on left-out cells."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from kernfill.arrays import Floats
from kernfill.data.observations import Observations
from kernfill.learners.kronecker.design import Weights
from kernfill.learners.kronecker.plan import PLANS, tuned_entities
from kernfill.learners.kronecker.problem import Problem
from kernfill.learners.kronecker.spread import Spread, entity_traits
from kernfill.learners.kronecker.stage import Solved, Stage
from kernfill.learners.kronecker.tuning import Fold, tuned
from kernfill.learners.settings import Settings
from kernfill.numerics.parallel import Resources

_FIRST_RATE, _LATER_RATE = 0.4, 0.3
_WORTHWHILE_GAIN = 0.003
_TOLERANCE = 0.01


@dataclass(frozen=True, eq=False)
class Rounds:
    weights: tuple[Weights, ...]
    """Of each round that was kept."""
    spread: Spread
    noise: Floats
    """The mean squared error of each standardised channel."""
    solved: Solved | None
    """The last round on the first split."""

    @classmethod
    def untuned(cls, stage: Stage) -> "Rounds":
        """For so few cells that none can be left out."""
        names = [[name for name, _ in geometry.distances] for geometry in stage.geometries()]
        weights = stage.design.start([names[which] for which in stage.problem.set_of_axis])
        channels = stage.observed.space.size
        spread = Spread.of(
            [np.zeros((0, 2))] * len(stage.observed.keys), np.zeros((0, 1)), np.zeros(0)
        )
        return cls((weights,), spread, np.full(channels, 1 / channels), None)


class Split:
    """Cells to fit and cells to validate on, carried from round to round."""

    def __init__(self, stage: Stage, validation: Observations, settings: Settings) -> None:
        self.stage, self._settings = stage, settings
        self.validation = Problem.of(validation, stage.scaling, stage.problem.members)
        self._chosen = tuned_entities(PLANS[settings.effort], stage.problem, settings.seed)
        self._whole = tuple(map(len, self._chosen)) == tuple(map(len, stage.problem.members))
        self._parts = [
            part if self._whole else part.among(self._chosen)
            for part in (stage.problem, self.validation)
        ]
        self._coefficients: Floats | None = None

    def __bool__(self) -> bool:
        return all(self._parts)

    def fold(self, resources: Resources) -> Fold:
        pairs = list(zip(self.stage.geometries(), self._chosen, strict=True))
        geometries = resources.map(lambda pair: pair[0].held(pair[1]), pairs)
        training, validation = self._parts
        direct = self.stage.is_direct(training, self._settings.solver)
        start = self._coefficients if self._whole else None
        return Fold(self.stage, training, validation, geometries, direct, start)

    def solve(self, fold: Fold, weights: Weights, resources: Resources) -> tuple[Solved, Floats]:
        """The fit at these weights, and its scores for the validation cells."""
        stage, start = self.stage, fold.coefficients if self._whole else self._coefficients
        covariance = stage.covariance(weights, resources, fold.geometries if self._whole else None)
        solved = stage.solved(covariance, self._settings.solver, start, _TOLERANCE)
        self._coefficients = solved.coefficients
        sample, context = self.validation.sample, self.validation.context
        departures = stage.context.departures(weights, solved.coefficients, sample.index, context)
        return solved, stage.scaling.clipped(sample.gathered(solved.grid) + departures)


def tuned_rounds(
    splits: Sequence[Split],
    steps: Sequence[int],
    seed: int,
    resources: Resources,
    on_step: Callable[[], None],
) -> Rounds:
    """Each round starts from the weights of the one before. The splits are used up."""
    design, set_of_axis = splits[0].stage.design, splits[0].stage.problem.set_of_axis
    kept: list[Weights] = []
    losses: list[float] = []
    for split in splits:
        split.stage = split.stage.started(seed, resources)
    for count in steps:
        folds = [split.fold(resources) for split in splits]
        geometries = folds[0].geometries
        prior = design.start([[name for name, _ in geometries[s].distances] for s in set_of_axis])
        start, rate = (prior | kept[-1], _LATER_RATE) if kept else (prior, _FIRST_RATE)
        weights = tuned(folds, start, prior, count, rate, resources, on_step)
        del geometries
        fits, scores = zip(
            *(split.solve(folds.pop(0), weights, resources) for split in splits), strict=True
        )
        errors = np.vstack(scores) - np.vstack([split.validation.values for split in splits])
        kept.append(weights)
        losses.append(float(np.mean(errors**2)))
        if losses[-1] == min(losses):
            spread = _spread(splits, fits, np.vstack(scores), errors)
            noise = (np.sum(errors**2, axis=0) + 1 / errors.shape[1]) / (len(errors) + 1)
            rounds = Rounds(tuple(kept), spread, noise, fits[0])
        stalled = losses[-1] >= (1 - _WORTHWHILE_GAIN) * min(losses[:-1], default=np.inf)
        if stalled or len(kept) == len(steps):
            break
        for split, fit in zip(splits, fits, strict=True):
            split.stage = fit.refined(resources)
    return rounds


def _spread(
    splits: Sequence[Split], fits: Sequence[Solved], scores: Floats, errors: Floats
) -> Spread:
    traits = []
    for axis, which in enumerate(splits[0].stage.problem.set_of_axis):
        each = (entity_traits(fit.stage.problem, fit.coefficients, which) for fit in fits)
        cells = (split.validation.sample.index[:, axis] for split in splits)
        traits.append(np.vstack([own[index] for own, index in zip(each, cells, strict=True)]))
    return Spread.of(traits, scores, np.linalg.norm(errors, axis=1))
