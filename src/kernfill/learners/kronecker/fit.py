"""Tuning on left-out cells, then the same rounds without the held-out cells, and with them."""

from dataclasses import replace
from functools import partial
from itertools import count

import numpy as np

from kernfill.arrays import Bools, Floats
from kernfill.data.observations import Observations
from kernfill.learners.base import RelationFit
from kernfill.learners.kronecker import tuning
from kernfill.learners.kronecker.cold import ColdStart
from kernfill.learners.kronecker.covariance import Covariance
from kernfill.learners.kronecker.design import Design, Problem, Scaling
from kernfill.learners.kronecker.predictor import LeastSquaresPredictor
from kernfill.learners.kronecker.stage import Solved, Stage
from kernfill.learners.settings import Settings
from kernfill.numerics.linalg.subspace import leading_factor
from kernfill.numerics.parallel import Resources, blas_threads

_EARLY_TOLERANCE, _FINAL_TOLERANCE = 0.02, 0.003  # an early round only shapes the next's kernels
_VECTOR_LENGTH = 32
_MOST_ENTITIES_FOR_KERNELS = 1000


# The products have their own threads, against which idle BLAS threads would spin.
@blas_threads(1)
def fit_relation(
    observed: Observations, held_out: Bools, settings: Settings, resources: Resources
) -> RelationFit:
    """Kernel ridge regression on a learned sum of product kernels.

    Its weights are tuned on the held-out cells where those are thousands, and otherwise on folds
    of the other cells.
    """
    training = observed.subset(~held_out)
    scaling = Scaling.of(training)
    problem = Problem.of(training, scaling)
    stage = Stage(training, scaling, Design.of(training, problem, settings))
    steps = tuning.steps_of(settings, problem)
    done, total = count(1), sum(steps) + 2

    def advance() -> None:
        resources.progress("learning kernels", next(done), total)

    if on_held_out := tuning.tunes_on_held_out(observed, held_out):
        folds = [tuning.Fold(stage, observed.subset(held_out), settings)]
    else:
        folds = [
            tuning.Fold(
                replace(stage, observed=training.subset(~fold)), training.subset(fold), settings
            )
            for fold in tuning.own_folds(training, settings)
        ]
    if folds := [fold for fold in folds if all(fold.parts)]:
        rounds = tuning.tuned_rounds(folds, steps, settings.seed, resources, advance)
    else:
        rounds = tuning.untuned(stage.started(settings.seed, resources))
    del folds

    small = max(observed.shape) <= _MOST_ENTITIES_FOR_KERNELS
    if on_held_out and rounds.solved is not None:
        solved = rounds.solved
        covariance = solved.stage.covariance(solved.weights, resources) if small else None
    else:
        solved, covariance = _replayed(stage, rounds, settings, resources)
    cold_start = partial(ColdStart.of, solved, settings.seed)
    cold_starts = tuple(resources.map(cold_start, range(len(observed.entity_sets))))

    def predictor_of(fit: Solved, vectors: tuple[Floats, ...]) -> LeastSquaresPredictor:
        parts = fit.coefficients, fit.weights, cold_starts, rounds.spread, rounds.noise, vectors
        return LeastSquaresPredictor(fit.stage, *parts).knowing(fit.grid)

    without = predictor_of(solved, ())
    estimate = without.estimate(observed.cells[held_out], resources)
    kernels = _axis_kernels(without, covariance) if small and covariance else None
    del without, cold_start
    advance()

    if held_out.any() or covariance is None:
        covariance = None
        stage = Stage(observed, Scaling.of(observed), stage.design)
        solved, covariance = _replayed(stage, rounds, settings, resources)
    vectors = tuple(
        leading_factor(partial(_axis_product, covariance, axis), length, _VECTOR_LENGTH)
        for axis, length in enumerate(covariance.problem.sample.shape)
    )
    predictor = predictor_of(solved, vectors)
    resources.progress("learning kernels", total, total)
    both = None if kernels is None else (kernels, _axis_kernels(predictor, covariance))
    return RelationFit(predictor, estimate, covariance.influence(observed), both)


def _replayed(
    stage: Stage, rounds: tuning.Rounds, settings: Settings, resources: Resources
) -> tuple[Solved, Covariance]:
    stage, start = stage.started(settings.seed, resources), None
    for weights in rounds.weights[:-1]:
        early = stage.solved(
            stage.covariance(weights, resources), settings.solver, start, _EARLY_TOLERANCE
        )
        stage, start = early.refined(resources), early.coefficients
        del early
    covariance = stage.covariance(rounds.weights[-1], resources)
    return stage.solved(covariance, settings.solver, start, _FINAL_TOLERANCE), covariance


def _axis_product(covariance: Covariance, axis: int, block: Floats) -> Floats:
    """With the mean of an axis's kernels in the terms that span all axes."""
    axes = len(covariance.problem.set_of_axis)
    terms = [term for term in covariance.design.terms if len(term.axes) == axes]
    return covariance.on_axis(axis, terms, block) / sum(map(covariance.weight, terms))


def _axis_kernels(predictor: LeastSquaresPredictor, covariance: Covariance) -> list[Floats]:
    return [
        predictor.kernel_of_all(axis, _axis_product(covariance, axis, np.eye(size, dtype="f4")))
        for axis, size in enumerate(covariance.problem.sample.shape)
    ]
