"""Which observed cells to hold out, so that validation imitates the question asked."""

import numpy as np

from kernfill.arrays import Bools, Ints
from kernfill.data.histories import latest_facts
from kernfill.data.joint_gaps import bundled_order
from kernfill.data.observations import Cells, Observations

_SHARE = 0.15  # more would steady the score, and weaken the fit that it grades
_MOST_HELD_OUT = 200_000  # enough for a score to three figures
_FEWEST_CELLS = 8  # with fewer, none can be spared
_NOTABLE_COLD_SHARE = 0.05  # of queries about new entities; fewer barely move the score


def validation_cells(observed: Observations, queries: Cells, seed: int) -> Bools:
    """Random cells; and whole entities or bundles of cells, as far as the queries lack theirs."""
    rng = np.random.default_rng([seed, len(observed)])
    held_out = np.zeros(len(observed), dtype=bool)
    if len(observed) < _FEWEST_CELLS:
        return held_out
    share = held_out_share(observed)
    if (latest := latest_facts(observed, share, rng)) is not None:
        return latest
    warm, cold = cold_shares(observed, queries)
    for axis, part in cold.items():
        held_out |= whole_entities(observed, axis, part, rng)
    count = max(1, round(share * warm * len(observed)))
    order = bundled_order(observed, queries, rng)
    chosen = rng.choice(len(observed), count, replace=False) if order is None else order[:count]
    held_out[chosen] = True
    if held_out.mean() > 0.5:
        return validation_cells(observed, queries[:0], seed)
    return held_out


def held_out_share(observed: Observations) -> float:
    return min(_SHARE, _MOST_HELD_OUT / observed.total)


def cold_shares(observed: Observations, queries: Cells) -> tuple[float, dict[int, float]]:
    """What remains of the share of random cells; and by axis, the share of entities to hide."""
    unseen, parts = observed.unseen(queries), {}
    cold = unseen.mean(axis=0) if len(queries) else np.zeros(len(observed.keys))
    for own in range(len(observed.entity_sets)):
        axes = observed.axes_like(observed.set_of_axis.index(own))
        if (most := float(cold[axes].max())) >= _NOTABLE_COLD_SHARE:
            parts[axes[0]] = held_out_share(observed) * max(most, 0.5) / len(axes)
    # Some random cells stay even so: the model may be asked about known entities later.
    return max(1 - float(unseen.any(axis=1).mean()), 0.25) if parts else 1.0, parts


def some_entities(
    observed: Observations, axis: int, share: float, rng: np.random.Generator
) -> Ints:
    """A random share of the entities that have cells; never all of them."""
    present = np.flatnonzero(observed.seen_entities(axis))
    count = min(max(1, round(share * len(present))), len(present) - 1)
    return rng.choice(present, count, replace=False)


def whole_entities(
    observed: Observations, axis: int, share: float, rng: np.random.Generator
) -> Bools:
    """All the cells of a random share of this axis's entities, on every axis that names them."""
    axes, chosen = observed.axes_like(axis), some_entities(observed, axis, share, rng)
    return np.asarray(np.isin(observed.cells.index[:, axes], chosen).any(axis=1))
