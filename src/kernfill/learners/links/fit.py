"""The learner's entry points."""

import math
import warnings
from dataclasses import replace

import numpy as np

from kernfill.arrays import Bools
from kernfill.data.histories import time_column
from kernfill.data.observations import Observations
from kernfill.errors import InputError, KernfillWarning
from kernfill.learners.base import Estimate, RelationFit, Source
from kernfill.learners.links.graph.training import train_graph
from kernfill.learners.links.predictor import NetworkPredictor, Scorer
from kernfill.learners.links.recipe import budget_for, recipe_for, suits_grid
from kernfill.learners.links.scorer import train
from kernfill.learners.links.stack import Stack, as_scores
from kernfill.learners.settings import Settings
from kernfill.numerics.parallel import Resources

_LEAST_OBSERVED_SHARE = 0.3
"""Of the grid. With fewer cells, least squares ranks blank cells as well or better."""


def applies(observed: Observations) -> bool:
    """For every list of facts; and for yes/no values on a grid of modest size, not mostly blank."""
    if observed.absent_zero:
        return True
    if observed.context_names or not all(part.binary for part in observed.space.scalars):
        return False
    stack = Stack(observed)
    cells = len(stack.links.values) if suits_grid(stack) else 0
    return cells > 0 and cells >= _LEAST_OBSERVED_SHARE * stack.size


def fit_relation(
    observed: Observations, held_out: Bools, settings: Settings, resources: Resources
) -> RelationFit:
    if math.prod(size + 1 for size in observed.shape) * observed.space.size >= 2**63:
        raise InputError(
            f"the keys {', '.join(observed.keys)} have too many combinations to number: "
            "leave one out, or join those that go together"
        )
    stack = Stack(observed)
    recipe = recipe_for(stack, settings, resources.memory)
    _warn_of_unused(observed, settings, recipe.on_grid)
    trained = Stack(observed.subset(~held_out)) if held_out.any() and not held_out.all() else None
    scorer: Scorer
    partial: Scorer | None = None
    if recipe.graph is not None:
        scorer, partial, influence = train_graph(
            stack, trained or stack, recipe, settings, resources
        )
    else:
        budget = budget_for(stack, settings, recipe)
        scorer, influence = train(stack, recipe, budget, settings.seed, resources, "Fitting")
        # This fit comes second, since its features stay in memory until it has been graded.
        if trained is not None:
            brief = replace(budget, episodes=-(-budget.episodes // 2), ones=budget.ones // 2)
            brief = replace(brief, serves_histories=False)
            partial, _ = train(trained, recipe, brief, settings.seed, resources, "Validating")
    nothing, tested = observed.subset(np.arange(0)), observed.cells[held_out]
    predictor = NetworkPredictor(scorer, None, nothing)
    if partial is None or trained is None:
        chances = np.full((len(tested), observed.space.size // 2), 0.5)
        source = np.full(len(tested), Source.BASELINE, dtype=np.int8)
        return RelationFit(
            predictor, Estimate(as_scores(chances), source, chances[:, 0]), influence
        )
    validation = NetworkPredictor(partial, None, nothing)
    estimate = validation.estimate(tested, resources)
    return RelationFit(predictor, estimate, influence, validation=validation)


def _warn_of_unused(observed: Observations, settings: Settings, on_grid: bool) -> None:
    notes = []
    time = time_column(observed)
    if unused := [repr(name) for at, name in enumerate(observed.context_names) if at != time]:
        notes.append(
            f"the context {', '.join(unused)} is not used: a list of facts takes only one time, "
            "and only with two keys that name different entities"
        )
    if settings.solver != "auto":
        notes.append("a list of facts is solved in closed form, so the solver given is not used")
    if not on_grid and (settings.kernel is not None or settings.penalty is not None):
        notes.append(
            "this network is too large for kernels on its full grid and takes a low-rank route, "
            "so the kernel or C given is not used"
        )
    for note in notes:
        warnings.warn(note, KernfillWarning, stacklevel=3)
