"""The learner's entry points."""

import math
import warnings
from dataclasses import replace

import numpy as np

from kernfill.arrays import Bools
from kernfill.data.observations import Observations
from kernfill.data.repeats import scalar_parts
from kernfill.data.spaces import Binary
from kernfill.errors import InputError, KernfillWarning
from kernfill.learners.base import Estimate, RelationFit, Source
from kernfill.learners.links.links import Layout
from kernfill.learners.links.plan import Plan, least_bytes, suits_grid
from kernfill.learners.links.predictor import NetworkPredictor
from kernfill.learners.links.rates import as_scores
from kernfill.learners.links.scorer import train
from kernfill.learners.settings import Settings
from kernfill.numerics.parallel import Resources

_LEAST_OBSERVED_SHARE = 0.3
"""Of the grid. With fewer cells, least squares ranks blank cells as well or better."""


def applies(observed: Observations) -> bool:
    """For every list of facts; and for yes/no values on a grid of modest size, not mostly blank."""
    if observed.absent_zero:
        return True
    parts = scalar_parts(observed.space)
    if observed.context_names or not all(isinstance(part, Binary) for part in parts):
        return False
    layout = Layout(observed)
    cells = len(layout.links) if suits_grid(layout) else 0
    return cells > 0 and cells >= _LEAST_OBSERVED_SHARE * math.prod(layout.shape)


def memory_needed(observed: Observations, settings: Settings) -> int:
    """The bytes that the leanest route needs. With more, a fit may take a more exact one."""
    return least_bytes(Layout(observed), settings)


def fit_relation(
    observed: Observations, held_out: Bools, settings: Settings, resources: Resources
) -> RelationFit:
    if math.prod(size + 1 for size in observed.shape) * observed.space.size >= 2**63:
        raise InputError(
            f"the keys {', '.join(observed.keys)} have too many combinations to number: "
            "leave one out, or join those that go together"
        )
    plan = Plan.of(Layout(observed), settings, resources.memory)
    _warn_of_unused(observed, settings, plan)
    scorer, influence = train(observed, plan, resources, "Fitting")
    tested, validation = observed.cells[held_out], None
    chances = np.full((len(tested), observed.space.size // 2), 0.5)
    source = np.full(len(tested), Source.BASELINE, dtype=np.int8)
    estimate = Estimate(as_scores(chances), source, chances[:, 0])
    # This fit comes second, since its features stay in memory until it has been graded.
    if held_out.any() and not held_out.all():
        brief = replace(plan, episodes=-(-plan.episodes // 2), ones=plan.ones // 2)
        validation = NetworkPredictor.of(
            train(observed.subset(~held_out), brief, resources, "Validating")[0]
        )
        estimate = validation.estimate(tested, resources)
    return RelationFit(NetworkPredictor.of(scorer), estimate, influence, validation=validation)


def _warn_of_unused(observed: Observations, settings: Settings, plan: Plan) -> None:
    notes = []
    if observed.context_names:
        notes.append("an unlisted fact has no context, so the context columns are not used")
    if settings.solver != "auto":
        notes.append("a list of facts is solved in closed form, so the solver given is not used")
    if not plan.on_grid and (settings.kernel is not None or settings.penalty is not None):
        notes.append(
            "this network is too large for kernels on its full grid and takes a low-rank route, "
            "so the kernel or C given is not used"
        )
    for note in notes:
        warnings.warn(note, KernfillWarning, stacklevel=3)
