"""Ranking measures: how high true facts stand among the cells that are not listed."""

import math
from collections.abc import Callable

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.indices import in_listed_order
from kernfill.data.observations import Cells, Observations
from kernfill.learners.base import RelationFit, RelationPredictor
from kernfill.learners.links.candidates import Unlisted, pair_axes
from kernfill.learners.popularity import Popularity
from kernfill.learners.settings import Settings
from kernfill.model.grading import Grade, strongest
from kernfill.numerics.parallel import Resources

_CELLS_PER_BLOCK = 500_000
_FEWEST_RANKED = 50
_GRADES = ("mrr", "hits@10", "average_precision")
_GRADED_CELLS = {"quick": 1_000_000, "normal": 4_000_000, "thorough": 16_000_000}
"""Cells scored to grade a fit: more make its figures steadier, and the fit slower."""
_COARSEST_SAMPLE = 0.02
"""The most false cells that a sampled one may stand for, as a share of the facts tested."""


def fact_grades(
    name: str,
    fit: RelationFit,
    trained: Observations,
    tested: Cells,
    settings: Settings,
    resources: Resources,
) -> list[Grade]:
    """How the fit to the `trained` facts ranks the `tested` ones, beside popularity."""
    if fit.validation is None:
        return []
    ours, theirs = (
        fact_measures(one, trained, tested, resources, most_cells=_GRADED_CELLS[settings.effort])
        for one in (fit.validation, Popularity(trained))
    )
    rest = len(tested), "popularity", False, strongest(fit.influence)
    return [Grade(name, key, ours[key], theirs[key], *rest) for key in _GRADES if key in ours]


def average_precision(
    truth: Bools | Floats, scores: Floats, weights: Floats | None = None
) -> float:
    """The mean, over the true cells, of the precision among the cells scored at least as high.

    NaN if no cell is true. A weight is the number of cells that a sampled one stands for.
    """
    truth = np.asarray(truth, dtype=bool)
    if not truth.any():
        return math.nan
    weights = np.ones(len(truth)) if weights is None else weights
    _, level = np.unique(-np.asarray(scores), return_inverse=True)
    found = np.bincount(level, weights * truth)
    precision = np.cumsum(found) / np.cumsum(np.bincount(level, weights))
    return float(found @ precision / found.sum())


def fact_measures(
    predictor: RelationPredictor | Popularity,
    trained: Observations,
    tested: Cells,
    resources: Resources,
    *,
    most_cells: int = 20_000_000,
) -> dict[str, float]:
    """Filtered MRR, Hits@1, 3 and 10, and average precision, of facts that were not trained on.

    A fact is ranked twice, among the cells that differ from it at one end and are not known facts.
    A tie costs half a place. Where that means scoring more than `most_cells`, a fixed sample of
    the facts is ranked, and average precision comes from a weighted sample of the false cells,
    or is left out where no sample could measure it.
    """
    if len(tested) == 0:
        return dict.fromkeys(("mrr", "hits@1", "hits@3", "hits@10", "average_precision"), math.nan)

    def score(index: Ints) -> Floats:
        blocks = np.array_split(index, 1 + len(index) // _CELLS_PER_BLOCK)
        cells = (Cells.at(block, len(trained.context_names)) for block in blocks)
        both = (predictor.estimate(some, resources, spread=False).scores for some in cells)
        return np.concatenate([one[:, -1].astype(float) - one[:, 0] for one in both])

    facts = in_listed_order(tested.index, trained.symmetric)
    unlisted = Unlisted(trained, facts)
    own = score(facts)
    pair = pair_axes(trained)
    affordable = max(_FEWEST_RANKED, most_cells // sum(trained.shape[axis] for axis in pair))
    ranked = np.random.default_rng(0).permutation(len(facts))[:affordable]
    ranks = np.concatenate(
        [_ranks(score, unlisted, facts[ranked], own[ranked], axis) for axis in pair]
    )
    measures = {
        "mrr": float(np.mean(1 / ranks)),
        **{f"hits@{place}": float(np.mean(ranks <= place)) for place in (1, 3, 10)},
    }
    # A thin sample would miss the false cells that outrank the best facts, and so flatter.
    if math.prod(trained.shape) <= most_cells // 4 * max(1, len(facts) * _COARSEST_SAMPLE):
        false, weight = unlisted.sample(most_cells // 4)
        truth = np.arange(len(own) + len(false)) < len(own)
        scores, weights = np.append(own, score(false)), np.where(truth, 1.0, weight)
        measures["average_precision"] = average_precision(truth, scores, weights)
    return measures


def _ranks(
    score: Callable[[Ints], Floats], unlisted: Unlisted, facts: Ints, own: Floats, axis: int
) -> Floats:
    """Each fact's rank among the unlisted cells that differ from it on `axis` alone."""
    size = unlisted.trained.shape[axis]
    ranks = np.empty(len(facts))
    step = max(1, _CELLS_PER_BLOCK // size)
    for start in range(0, len(facts), step):
        block = slice(start, start + step)
        index = np.repeat(facts[block], size, axis=0)
        index[:, axis] = np.tile(np.arange(size), len(facts[block]))
        index = in_listed_order(index, unlisted.trained.symmetric)
        rival = unlisted(index)
        scores = np.full(len(index), -np.inf)
        scores[rival] = score(index[rival])
        lead = scores.reshape(-1, size) - own[block, None]
        ranks[block] = 1 + np.sum(lead > 0, axis=1) + np.sum(lead == 0, axis=1) / 2
    return ranks
