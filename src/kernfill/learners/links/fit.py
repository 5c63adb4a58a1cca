"""The learner's entry points."""

import math
import warnings
from dataclasses import replace

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.observations import Cells, Observations
from kernfill.data.repeats import scalar_parts
from kernfill.data.spaces import Binary
from kernfill.errors import InputError, KernfillWarning
from kernfill.learners.base import Estimate, RelationFit, Source
from kernfill.learners.links.grading import Unlisted, fact_measures
from kernfill.learners.links.links import Layout
from kernfill.learners.links.listing import Listing
from kernfill.learners.links.plan import Plan, least_bytes, suits_grid
from kernfill.learners.links.popularity import Popularity, as_scores
from kernfill.learners.links.predictor import NetworkPredictor
from kernfill.learners.links.scorer import LinkScorer, train
from kernfill.learners.settings import Settings
from kernfill.numerics.parallel import Resources

_LEAST_OBSERVED_SHARE = 0.3
"""Of the grid. With fewer cells, least squares ranks blank cells as well or better."""
_GRADES = ("mrr", "hits@10", "average_precision")
_UNLISTED_SAMPLE = 40_000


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
    listing = Listing() if observed.absent_zero else None
    tested, grades = observed.cells[held_out], None
    parts = observed.space.size // 2
    estimate = Estimate(
        as_scores(np.full((len(tested), parts), 0.5)),
        np.full(len(tested), Source.BASELINE, dtype=np.int8),
        np.full(len(tested), 0.5),
    )
    if held_out.any() and not held_out.all():
        trained = observed.subset(~held_out)
        brief = replace(plan, episodes=-(-plan.episodes // 2), ones=plan.ones // 2)
        scorer, _ = train(trained, brief, resources, "Validating")
        if observed.absent_zero:
            listing = _calibrated(scorer, observed.subset(held_out), resources)
        predictor = NetworkPredictor.of(scorer, listing)
        estimate = predictor.estimate(tested, resources)
        if observed.absent_zero:
            ours, theirs = (
                fact_measures(one, trained, tested, resources, most_cells=plan.graded_cells)
                for one in (predictor, Popularity(trained))
            )
            grades = {name: (ours[name], theirs[name]) for name in _GRADES if name in ours}
        del scorer, predictor  # Their clues fill as much memory as the next episode will.
    scorer, influence = train(observed, plan, resources, "Fitting")
    return RelationFit(NetworkPredictor.of(scorer, listing), estimate, influence, grades=grades)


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


def _calibrated(scorer: LinkScorer, tested: Observations, resources: Resources) -> Listing:
    layout, links = scorer.layout, scorer.layout.links
    places = layout.places(tested.cells.index)
    placed = (places >= 0).all(axis=0)
    places = places[:, placed & links.possible(places)]
    if links.symmetric:
        places = np.hstack([places, places[[0, 2, 1]]])
    count = places.shape[1]
    hidden = replace(links, places=places, values=np.ones(count), cell=np.arange(count))
    rng = np.random.default_rng(scorer.plan.seed)
    false, weights = scorer.evidence.false_sample(hidden, _UNLISTED_SAMPLE, rng)
    share = float(placed.sum() / (placed.sum() + len(scorer.observed)))
    true_odds, false_odds = (scorer.log_odds(some, resources) for some in (places, false))
    listing = Listing.fit(true_odds, false_odds, weights, share)
    return replace(listing, idle=_idle(scorer, listing, tested.cells.index, resources))


def _idle(scorer: LinkScorer, listing: Listing, tested: Ints, resources: Resources) -> float:
    """The held-out facts that fell on entities with no other, against the number expected."""
    active = NetworkPredictor.of(scorer, replace(listing, idle=1.0))

    def unplaced(index: Ints) -> Floats:
        cells = Cells.at(index[(scorer.layout.places(index) < 0).any(axis=0)])
        return active.estimate(cells, resources, spread=False).scores[:, 1]

    unlisted, weight = Unlisted(scorer.observed, tested).sample(_UNLISTED_SAMPLE // 2)
    found = unplaced(tested)
    expected = weight * unplaced(unlisted).sum() + found.sum()
    prior = (1 - listing.listed) / listing.listed
    return float(min((len(found) + prior) / (expected + 1), 1.0))
