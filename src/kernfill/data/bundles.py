"""Cells that go missing together: a pair in all of its layers, or a link in both directions.

A cell held out alone would lean on the rest of its bundle, which the cells asked about lack.
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from kernfill.arrays import Ints
from kernfill.data.indices import cell_numbers, in_listed_order
from kernfill.data.observations import Cells, Observations

_LEAST_EXCESS = 0.1
_LEAST_DEVIATIONS = 4
_MOST_CELLS = 5_000_000
"""Past this, sorting the cells for each kind of bundle would slow the fit."""


def bundled_order(observed: Observations, asked: Cells, rng: np.random.Generator) -> Ints | None:
    """The observed cells in a random order to hold them out in, with whole bundles side by side.

    As many bundles stay whole as make held-out cells lack theirs as often as the `asked` ones do.
    None if single cells at random would do that.
    """
    if not 0 < len(observed) <= _MOST_CELLS:
        return None
    asked = asked[np.flatnonzero(~observed.unseen(asked).any(axis=1))]
    if not len(asked):
        return None
    best: tuple[float, int, Ints] | None = None
    for numbers in _bundles(observed, asked):
        own, sought = np.split(numbers, [len(observed)])
        names, bundle, sizes = np.unique(own, return_inverse=True, return_counts=True)
        usual = np.mean(sizes[bundle] == 1)
        excess = 1 - np.isin(sought, names).mean() - usual
        noise = np.sqrt((usual * (1 - usual) + 1 / len(own)) * (1 / len(asked) + 1 / len(own)))
        if excess > max(_LEAST_EXCESS, _LEAST_DEVIATIONS * noise):
            # A pair that lacks all its layers also lacks each one, so the largest bundles win ties.
            found = round(float(excess / (1 - usual)), 1), -len(names), bundle
            best = found if best is None or found[:2] > best[:2] else best
    if best is None:
        return None
    share, _, chosen = best
    whole, turns = rng.random((2, chosen.max() + 1))[:, chosen]
    return np.argsort(np.where(whole < share, turns, rng.random(len(chosen))), kind="stable")


def _bundles(observed: Observations, asked: Cells) -> Iterator[Ints]:
    """For each kind of bundle, the name of each observed cell's, then of each asked one's."""
    axes, cells = range(len(observed.keys)), (observed.cells.index, asked.index)
    for size in sorted({2, len(axes) - 1, len(axes)} - {1}):
        for shared in combinations(axes, size):
            index = np.concatenate([own[:, shared] for own in cells])
            shape = tuple(observed.shape[axis] for axis in shared)
            if size < len(axes):
                yield cell_numbers(index, shape)
            sets = [observed.set_of_axis[axis] for axis in shared]
            ends = [at for at, own in enumerate(sets) if sets.count(own) > 1]
            if len(ends) == 2 and observed.symmetric is None:
                yield cell_numbers(in_listed_order(index, (ends[0], ends[1])), shape)
