"""Learning every weight of the kernel at once, by the gradient of the error on left-out cells.

With α = A⁻¹y for A = K + ridge · I, and errors e = K*α − y* on the left-out cells, the gradient of
½‖e‖² in a weight is e' dK* α − β' dA α, where β = A⁻¹K*'e. So it costs one more solve, whatever the
number of weights. Rounds of tuning and refinement go on for as long as each lowers that error.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice
from math import prod
from typing import NamedTuple

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.observations import Observations
from kernfill.learners.kronecker.covariance import ContextKernel
from kernfill.learners.kronecker.design import Problem, Weights, descend, terms_of
from kernfill.learners.kronecker.preconditioner import Preconditioner
from kernfill.learners.kronecker.predictor import Spread, entity_traits
from kernfill.learners.kronecker.stage import Solved, Stage, System
from kernfill.learners.settings import Effort, Settings
from kernfill.learners.similarity.content import most_pieces
from kernfill.numerics.linalg.kronecker import Sample, product_cost
from kernfill.numerics.parallel import Resources

# On this many cells, tuning a hundred weights flatters the error by less than its own noise.
_ENOUGH_HELD_OUT = 6000
_FOLD_SHARE = 0.125  # a larger fold is steadier, but tunes for fewer cells than the fit will have
_PAIRS_IN_ALL_FOLDS = 10_000_000  # each fold holds its own distances between entities
_CHEAP_PRODUCT = 2e8  # multiply-adds; below this, more rounds cost only seconds
_RELATIONAL_DISTANCES = 7
_FIRST_RATE, _LATER_RATE = 0.4, 0.3  # later rounds start near their optimum
_WORTHWHILE_GAIN = 0.003  # of the squared error; a smaller one does not repay another round
_CELLS_PER_STEP = 300  # fewer left-out cells give too noisy a gradient
_PRECONDITIONER_LIFE = 6  # steps, in which the weights move too little to spoil it
# Adam needs only a rough gradient, so the solves stop early.
_TOLERANCE, _ADJOINT_TOLERANCE, _MOST_ITERATIONS = 0.01, 0.03, 60


@dataclass(frozen=True)
class Budget:
    steps: tuple[int, ...]
    """Of tuning, in each round. The rounds end early when one does not help."""
    cheap_steps: tuple[int, ...]
    """The same, where a product is cheap."""
    folds: int
    tuned_entities: int
    tuned_product: float
    """The most that a product may cost while tuning, in multiply-adds."""


BUDGETS: dict[Effort, Budget] = {
    "quick": Budget((3,), (6, 3, 3), 2, 1000, 1e9),
    "normal": Budget((8, 5), (10, 6, 5, 4, 4, 4), 4, 2000, 3e9),
    "thorough": Budget((20, 12, 8), (24, 16, 12, 8, 8, 8, 8, 8), 8, 4000, 2e10),
}


def steps_of(settings: Settings, problem: Problem) -> tuple[int, ...]:
    budget, cost = (
        BUDGETS[settings.effort],
        product_cost(problem.sample.shape, *problem.values.shape),
    )
    steps = budget.cheap_steps if cost < _CHEAP_PRODUCT else budget.steps
    # The user's own kernel is not refined.
    return steps if settings.kernel is None else (sum(steps[:2]),)


def tunes_on_held_out(observed: Observations, held_out: Bools) -> bool:
    """Whether enough held-out cells lie between entities that have other cells."""
    cold = observed.subset(~held_out).unseen(observed.cells[held_out]).any(axis=1)
    return bool(np.sum(~cold) >= _ENOUGH_HELD_OUT)


def own_folds(training: Observations, settings: Settings) -> Iterator[Bools]:
    """Disjoint sets of training cells to validate on. A single cell gives none."""
    budget, cells = BUDGETS[settings.effort], len(training)
    size = max(1, round(_FOLD_SHARE * cells))
    affordable = max(1, _PAIRS_IN_ALL_FOLDS // sum(length**2 for length in training.shape))
    count = min(budget.folds, affordable, -(-2 * _ENOUGH_HELD_OUT // size), cells - 1)
    fold_of_cell = np.random.default_rng(settings.seed).permutation(cells) // size
    return (fold_of_cell == fold for fold in range(count))


def tuned_entities(problem: Problem, settings: Settings) -> tuple[Ints, ...]:
    """For each set, all of its entities or a sample of them, as positions in the problem."""
    budget, rng = BUDGETS[settings.effort], np.random.default_rng(settings.seed)
    queues = [
        # Entities with more cells are favoured, since more of the cells asked for are theirs.
        np.argsort(rng.exponential(size=len(members)) / np.sqrt(problem.shares(which)))
        for which, members in enumerate(problem.members)
    ]
    most = budget.tuned_entities
    while True:
        chosen = tuple(np.sort(queue[:most]) for queue in queues)
        some = problem.among(chosen)
        if most < 20 or product_cost(some.sample.shape, *some.values.shape) <= budget.tuned_product:
            return chosen
        most = int(0.8 * most)


def memory_needed(observed: Observations, settings: Settings) -> int:
    """The most bytes that a fit will hold at once."""
    budget, axes, channels = BUDGETS[settings.effort], len(observed.keys), observed.space.size
    terms = terms_of(observed.shape, settings)
    floats = 7 * channels * prod(length + 1 for length in observed.shape)
    for which, entities in enumerate(observed.entity_sets):
        kernels = sum(observed.set_of_axis[axis] == which for term in terms for axis in term.axes)
        distances = _RELATIONAL_DISTANCES + most_pieces(entities)
        tuned_pairs = min(len(entities), budget.tuned_entities) ** 2
        floats += (kernels + 4) * len(entities) ** 2
        floats += distances * max(tuned_pairs, min(budget.folds * tuned_pairs, _PAIRS_IN_ALL_FOLDS))
    cells = len(observed) * (1 if observed.symmetric is None else 2)
    floats += cells * (30 * axes + 24 * channels + 40 * axes * len(observed.context_names))
    if settings.solver == "cholesky":
        floats += 6 * cells**2
    return 4 * floats


class Rounds(NamedTuple):
    weights: tuple[Weights, ...]
    """Of each round that was kept."""
    spread: Spread
    noise: Floats
    """The mean squared error of each standardised channel."""
    solved: Solved | None
    """The last round on the first fold."""


class Fold:
    """Cells to fit and cells to validate on. Weights are tuned on a sample of their entities."""

    def __init__(self, stage: Stage, validation: Observations, settings: Settings) -> None:
        self.stage, self._solver = stage, settings.solver
        self.validation = Problem.of(validation, stage.scaling, stage.problem.members)
        self._chosen = tuned_entities(stage.problem, settings)
        self._whole = tuple(map(len, self._chosen)) == tuple(map(len, stage.problem.members))
        self.parts = tested, trained = [
            part if self._whole else part.among(self._chosen)
            for part in (self.validation, stage.problem)
        ]
        self._contexts = [ContextKernel(stage.design.context_terms, part) for part in self.parts]
        self._both = replace(
            trained,
            sample=Sample(
                np.vstack([tested.sample.index, trained.sample.index]), tested.sample.shape
            ),
            values=np.vstack([tested.values, trained.values]),
            context=np.vstack([tested.context, trained.context]),
        )
        # Each solve starts from the last: on the sample, and on all the entities.
        self._sampled: Floats | None = None
        self._coefficients: Floats | None = None

    def begin_round(self, stage: Stage, resources: Resources) -> None:
        pairs = list(zip(stage.geometries(), self._chosen, strict=True))
        self.stage, self.geometries = (
            stage,
            resources.map(lambda pair: pair[0].held(pair[1]), pairs),
        )
        self._sampled, self._steps = self._coefficients if self._whole else None, 0
        self._adjoint: Floats | None = None
        self._preconditioner: Preconditioner | None = None

    def gradient(self, weights: Weights, resources: Resources) -> Weights:
        """Of the negative log likelihood of the validation cells, under Gaussian errors."""
        tested, trained = self.parts
        covariance = self.stage.covariance(weights, resources, self.geometries)
        reverse, covariance = (replace(covariance, context=one) for one in self._contexts)
        if self._steps % _PRECONDITIONER_LIFE == 0 and not self.stage.is_direct(
            trained, self._solver
        ):
            self._preconditioner = Preconditioner(covariance)
        self._steps += 1
        system = System(covariance, self._preconditioner)
        solution = system.solve(trained.values, self._sampled, _TOLERANCE, _MOST_ITERATIONS)
        coefficients = self._sampled = solution.coefficients

        predicted = covariance.predicted(coefficients, tested)
        clipped = self.stage.scaling.clipped(predicted)
        errors = clipped - tested.values
        pulls = errors * (clipped == predicted) * len(errors) / (np.sum(errors**2) + 1e-9)
        back = reverse.predicted(pulls, trained)
        solution = system.solve(back, self._adjoint, _ADJOINT_TOLERANCE, _MOST_ITERATIONS)
        adjoint = self._adjoint = solution.coefficients

        gradient = covariance.gradient(coefficients, self._both, np.vstack([pulls, -adjoint]))
        slope = -float(np.vdot(adjoint, coefficients))
        for name, part in covariance.ridge_gradient().items():
            gradient[name] = gradient.get(name, 0.0) + slope * part
        return gradient

    def end_round(self, weights: Weights, resources: Resources) -> tuple[Solved, Floats]:
        """The fit to all entities at these weights, and its scores for the validation cells."""
        stage, start = self.stage, self._sampled if self._whole else self._coefficients
        covariance = stage.covariance(weights, resources, self.geometries if self._whole else None)
        self.geometries, self._preconditioner = [], None  # they fill much memory
        solved = stage.solved(covariance, self._solver, start, _TOLERANCE)
        self._coefficients = solved.coefficients
        sample, context = self.validation.sample, self.validation.context
        departures = stage.context.departures(weights, solved.coefficients, sample.index, context)
        return solved, stage.scaling.clipped(sample.gathered(solved.grid) + departures)


def untuned(stage: Stage) -> Rounds:
    """For so few cells that none can be left out."""
    axes, channels = len(stage.observed.keys), stage.observed.space.size
    spread = Spread.of([np.zeros((0, 2))] * axes, np.zeros((0, 1)), np.zeros(0))
    return Rounds((stage.prior(stage.geometries()),), spread, np.full(channels, 1 / channels), None)


def tuned_rounds(
    folds: Sequence[Fold],
    steps: Sequence[int],
    seed: int,
    resources: Resources,
    on_step: Callable[[], None],
) -> Rounds:
    """Each round starts from the weights of the one before. Each step takes the next few folds."""
    cells = sum(len(fold.parts[0]) for fold in folds)
    batch = min(len(folds), -(-_CELLS_PER_STEP * len(folds) // cells))

    def gradient(weights: Weights) -> Weights:
        total: Weights = defaultdict(float)
        for fold in islice(turns, batch):
            for name, slope in fold.gradient(weights, resources).items():
                total[name] += slope * len(folds) / batch
        on_step()
        return total

    kept: list[Weights] = []
    least, stages = np.inf, [fold.stage.started(seed, resources) for fold in folds]
    for count in steps:
        for fold, stage in zip(folds, stages, strict=True):
            fold.begin_round(stage, resources)
        prior, turns = stages[0].prior(folds[0].geometries), cycle(folds)
        start, rate = (prior | kept[-1], _LATER_RATE) if kept else (prior, _FIRST_RATE)
        kept.append(descend(gradient, start, prior, count, rate))
        fits, scores = zip(*(fold.end_round(kept[-1], resources) for fold in folds), strict=True)
        errors = np.vstack(scores) - np.vstack([fold.validation.values for fold in folds])
        if (loss := float(np.mean(errors**2))) <= least:
            each = [_traits(fit, fold.validation) for fit, fold in zip(fits, folds, strict=True)]
            traits = list(np.concatenate(each, axis=1))
            spread = Spread.of(traits, np.vstack(scores), np.linalg.norm(errors, axis=1))
            noise = (np.sum(errors**2, axis=0) + 1 / errors.shape[1]) / (len(errors) + 1)
            rounds = Rounds(tuple(kept), spread, noise, fits[0])
        if loss >= (1 - _WORTHWHILE_GAIN) * least or len(kept) == len(steps):
            break
        least, stages = loss, [fit.refined(resources) for fit in fits]
    return rounds


def _traits(fit: Solved, cells: Problem) -> list[Floats]:
    """For each axis, the `entity_traits` at these cells."""
    axes = zip(cells.set_of_axis, cells.sample.index.T, strict=True)
    return [entity_traits(fit.stage.problem, fit.coefficients, which)[at] for which, at in axes]
