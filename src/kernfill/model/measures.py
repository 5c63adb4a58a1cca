"""One round of `evaluate`: hide cells, fill them by each method, and score the fills."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.histories import latest_facts
from kernfill.data.observations import Observations
from kernfill.data.spaces import Binary, Number, Scalar, Vector
from kernfill.data.splits import whole_entities
from kernfill.errors import InputError
from kernfill.learners.base import Estimate
from kernfill.model.grading import expectation
from kernfill.model.ranking import average_precision

Measures: TypeAlias = dict[str, float]

LISTWISE = "listwise deletion"


def hide_in_table(codes: Floats, share: float, rng: np.random.Generator) -> Bools:
    """All but this share of the known cells, though each column keeps two."""
    luck = np.where(np.isfinite(codes), rng.random(codes.shape), -1)
    spared = np.sort(np.where(luck < 0, np.inf, luck), axis=0)[min(1, len(codes) - 1)]
    hidden: Bools = (luck >= share) & (luck > spared)
    if not hidden.any():
        raise _too_few(share)
    return hidden


def hide_in_relation(
    observed: Observations, share: float, holdout: Sequence[int], rng: np.random.Generator
) -> tuple[Bools, Bools]:
    """The cells to train on and those to test on. With two `holdout` axes, some are in neither."""
    if holdout:
        sets = {observed.set_of_axis[axis]: axis for axis in holdout}
        new = np.array([whole_entities(observed, axis, 1 - share, rng) for axis in sets.values()])
        trained, tested = ~new.any(axis=0), new.all(axis=0)
    elif (latest := latest_facts(observed, 1 - share, rng)) is not None:
        trained, tested = ~latest, latest
    else:
        kept = min(max(1, round(share * len(observed))), len(observed) - 1)
        trained = rng.permutation(len(observed)) < kept
        tested = ~trained
    if not trained.any() or not tested.any():
        raise _too_few(share)
    return np.asarray(trained), np.asarray(tested)


def table_measures(
    spaces: Sequence[Scalar], codes: Floats, rows: Sequence[Ints], estimates: Sequence[Estimate]
) -> Measures:
    """Means over the columns. A number's errors are in standard deviations of its column."""
    found = defaultdict(list)
    for space, column, asked, estimate in zip(spaces, codes.T, rows, estimates, strict=True):
        if len(asked) and isinstance(space, Number):
            deviation = np.nanstd(space.misses(column, np.nanmean(column))) or 1
            misses = space.misses(expectation(space, estimate), column[asked]) / deviation
            for name, figure in _errors(misses).items():
                found[f"{name} / sd"].append(figure)
        elif len(asked):
            found["accuracy"].append(float(np.mean(estimate.decoded(space) == column[asked])))
    return {name: float(np.mean(figures)) for name, figures in found.items()}


def relation_measures(tested: Observations, estimate: Estimate, units: Sequence[float]) -> Measures:
    """Accuracy counts a vector only if all its labels are right; pointwise accuracy counts each."""
    right, misses, chances, facts = [], [], [], []
    pieces = zip(tested.spaces, estimate.parts(tested.space), tested.targets.T, units, strict=True)
    for space, part, truth, unit in pieces:
        if isinstance(space, Number):
            misses.append(space.misses(expectation(space, part), truth) * unit)
        if not isinstance(space, Number) or (space.discrete and isinstance(tested.space, Vector)):
            right.append(part.decoded(space) == truth)
        if isinstance(space, Binary):
            chances.append(part.scores[:, 1] - part.scores[:, 0])
            facts.append(truth == 1)
    measures = _errors(np.concatenate(misses)) if misses else {}
    if right:
        measures["accuracy"] = float(np.all(right, axis=0).mean())
        measures["pointwise accuracy"] = float(np.mean(right))
    if facts:
        measures["average precision"] = average_precision(np.hstack(facts), np.hstack(chances))
    return measures


def entity_groups(trained: Observations, tested: Observations) -> Mapping[str, Bools]:
    """The test cells by the suffix of their measures: all, and those of unseen entities apart."""
    unseen = np.asarray(trained.unseen(tested.cells).any(axis=1))
    groups = {"": np.ones(len(tested), dtype=bool)}
    if unseen.any() and not unseen.all():
        groups |= {", seen entities": ~unseen, ", unseen entities": unseen}
    return groups


def _errors(misses: Floats) -> Measures:
    scale = float(np.abs(misses).max()) or 1.0
    rmse = scale * float(np.sqrt(np.mean(np.square(misses / scale))))
    return {"rmse": rmse, "mae": float(np.abs(misses).mean())}


def _too_few(share: float) -> InputError:
    return InputError(
        f"with {share:.0%} observed, no cell is left to learn from or none to score: give more "
        "data, or another --observed"
    )
