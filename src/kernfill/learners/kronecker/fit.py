"""Tuning on left-out cells, then the same rounds without the held-out cells, and with them."""

from collections.abc import Callable
from dataclasses import replace
from itertools import count

import numpy as np

from kernfill.arrays import Bools, Floats
from kernfill.data.observations import Observations
from kernfill.learners.base import RelationFit
from kernfill.learners.kronecker.cold import ColdStart
from kernfill.learners.kronecker.covariance import Covariance
from kernfill.learners.kronecker.design import Design
from kernfill.learners.kronecker.influence import influence
from kernfill.learners.kronecker.plan import PLANS, own_folds, steps_of, tunes_on_held_out
from kernfill.learners.kronecker.predictor import LeastSquaresPredictor
from kernfill.learners.kronecker.problem import Problem, Scaling
from kernfill.learners.kronecker.rounds import Rounds, Split, tuned_rounds
from kernfill.learners.kronecker.stage import Solved, Stage
from kernfill.learners.settings import Settings
from kernfill.numerics.linalg.subspace import leading_factor
from kernfill.numerics.parallel import Resources, blas_threads

_EARLY_TOLERANCE, _FINAL_TOLERANCE = 0.02, 0.003
_VECTOR_LENGTH = 32
_MOST_ENTITIES_FOR_KERNELS = 1000


def fit_relation(
    observed: Observations, held_out: Bools, settings: Settings, resources: Resources
) -> RelationFit:
    """Kernel ridge regression on a learned sum of product kernels.

    Its weights are tuned on the held-out cells where those are thousands, and otherwise on folds
    of the other cells.
    """
    # The products have their own threads, against which idle BLAS threads would spin.
    with blas_threads(1):
        return _fit(observed, held_out, settings, resources)


def _fit(
    observed: Observations, held_out: Bools, settings: Settings, resources: Resources
) -> RelationFit:
    training, plan = observed.subset(~held_out), PLANS[settings.effort]
    scaling = Scaling.of(training)
    problem = Problem.of(training, scaling)
    stage = Stage(training, scaling, Design.of(training, problem, settings))
    steps = steps_of(settings, problem)
    done, total = count(1), sum(steps) + 2

    def advance() -> None:
        resources.progress("learning kernels", next(done), total)

    on_held_out = tunes_on_held_out(observed, held_out)
    if on_held_out:
        splits = [Split(stage, observed.subset(held_out), settings)]
    else:
        splits = [
            Split(replace(stage, observed=training.subset(~fold)), training.subset(fold), settings)
            for fold in own_folds(plan, training, np.random.default_rng(settings.seed))
        ]
    splits = list(filter(None, splits))
    if splits:
        rounds = tuned_rounds(splits, steps, settings.seed, resources, advance)
    else:
        rounds = Rounds.untuned(stage.started(settings.seed, resources))
    del splits

    small = max(observed.shape) <= _MOST_ENTITIES_FOR_KERNELS
    if on_held_out and rounds.solved is not None:
        solved = rounds.solved
        covariance = solved.stage.covariance(solved.weights, resources) if small else None
    else:
        solved, covariance = _replayed(stage, rounds, settings, resources)
    cold_starts = resources.map(
        lambda pair: ColdStart.of(solved.stage.problem, *pair, solved.grid, settings.seed),
        list(enumerate(observed.entity_sets)),
    )

    def predictor_of(fit: Solved, vectors: tuple[Floats, ...]) -> LeastSquaresPredictor:
        parts = tuple(cold_starts), rounds.spread, rounds.noise, vectors
        return LeastSquaresPredictor(fit.stage, fit.coefficients, fit.weights, *parts).knowing(
            fit.grid
        )

    without = predictor_of(solved, ())
    estimate = without.estimate(observed.cells[held_out], resources)
    kernels = _axis_kernels(without, covariance) if small and covariance else None
    del without
    advance()

    if held_out.any() or covariance is None:
        covariance = None
        stage = Stage(observed, Scaling.of(observed), stage.design)
        solved, covariance = _replayed(stage, rounds, settings, resources)
    predictor = predictor_of(solved, _entity_vectors(covariance))
    resources.progress("learning kernels", total, total)
    both = None if kernels is None else (kernels, _axis_kernels(predictor, covariance))
    return RelationFit(predictor, estimate, influence(covariance, observed), both)


def _replayed(
    stage: Stage, rounds: Rounds, settings: Settings, resources: Resources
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


def _axis_product(covariance: Covariance, axis: int) -> Callable[[Floats], Floats]:
    """With the mean of an axis's kernels in the terms that span all axes."""
    axes = len(covariance.problem.set_of_axis)
    terms = [term for term in covariance.design.terms if len(term.axes) == axes]
    total = sum(map(covariance.weight, terms))
    return lambda block: np.sum(
        [
            covariance.weight(term) / total * (covariance.factors[term, axis] @ block)
            for term in terms
        ],
        axis=0,
    )


def _axis_kernels(predictor: LeastSquaresPredictor, covariance: Covariance) -> list[Floats]:
    return [
        predictor.kernel_of_all(
            axis, _axis_product(covariance, axis)(np.eye(length, dtype=np.float32))
        )
        for axis, length in enumerate(covariance.problem.sample.shape)
    ]


def _entity_vectors(covariance: Covariance) -> tuple[Floats, ...]:
    return tuple(
        leading_factor(_axis_product(covariance, axis), length, _VECTOR_LENGTH)
        for axis, length in enumerate(covariance.problem.sample.shape)
    )
