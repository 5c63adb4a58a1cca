import itertools
import tracemalloc
from dataclasses import dataclass

import numpy as np
import pytest

from kernfill.data.observations import Cells, Entities, Observations
from kernfill.data.spaces import Binary, Categorical, Real
from kernfill.errors import InputError
from kernfill.learners.base import Estimate
from kernfill.model.top import top_cells
from kernfill.numerics.parallel import Resources


@dataclass
class Lookup:
    grid: np.ndarray
    symmetric: tuple | None = None

    def estimate(self, cells, resources, *, spread=True):
        if self.symmetric:
            assert np.all(cells.index[:, self.symmetric[0]] <= cells.index[:, self.symmetric[1]])
        return Estimate(self.grid[tuple(cells.index.T)], np.zeros(len(cells), np.int8))


class GridLookup(Lookup):
    def score_grid(self, axis, entities, resources):
        return np.moveaxis(self.grid, axis, 0)[entities]


def relation(sizes, sets, index, space=None, symmetric=None):
    entity_sets = tuple(Entities(f"set{n}", tuple(map(str, range(n)))) for n in sizes)
    keys = tuple(f"key{axis}" for axis in range(len(sets)))
    cells = Cells.at(np.array(index).reshape(-1, len(sets)))
    codes = np.ones(len(cells))
    return Observations(keys, entity_sets, sets, cells, codes, space or Real(), symmetric=symmetric)


def listed(blocks):
    return [tuple(cell) for block in blocks for cell in block.index.tolist()]


def by_sorting(merit, observed, axis, count, entities):
    seen = set(listed([observed.cells]))
    shared = observed.set_of_axis[0] == observed.set_of_axis[1]
    loops = not shared or any(cell[0] == cell[1] for cell in seen)
    if observed.symmetric:
        seen |= {(cell[1], cell[0], *cell[2:]) for cell in seen}
    cells = [
        cell
        for cell in itertools.product(*map(range, observed.shape))
        if cell not in seen
        and (loops or cell[0] != cell[1])
        and not (observed.symmetric and axis == 2 and cell[0] > cell[1])
    ]
    cells.sort(key=lambda cell: -merit[cell])
    return [cell for one in entities for cell in [c for c in cells if c[axis] == one][:count]]


@pytest.mark.parametrize("memory", [1_000, 10**9])
@pytest.mark.parametrize("predictor", [Lookup, GridLookup])
@pytest.mark.parametrize(
    ("sizes", "sets", "symmetric", "loops"),
    [
        ((7, 11), (0, 1), None, True),
        ((9,), (0, 0), None, False),
        ((9,), (0, 0), None, True),
        ((9,), (0, 0), (0, 1), False),
        ((6, 3), (0, 0, 1), None, False),
        ((6, 3), (0, 0, 1), (0, 1), False),
    ],
)
def test_agrees_with_sorting_every_cell(sizes, sets, symmetric, loops, predictor, memory):
    rng = np.random.default_rng(0)
    shape = tuple(sizes[one] for one in sets)
    merit = rng.integers(4, size=shape).astype(float)
    index = np.argwhere(rng.random(shape) < 0.4)
    if symmetric:
        merit = merit + merit.swapaxes(0, 1)
        index = index[index[:, 0] <= index[:, 1]]
    if not loops:
        index = index[index[:, 0] != index[:, 1]]
    observed = relation(sizes, sets, index, symmetric=symmetric)
    model = predictor(merit[..., None], symmetric)
    for axis, count in itertools.product(range(len(sets)), (2, 50)):
        found = listed(top_cells(model, observed, axis, count, Resources(memory=memory)))
        assert found == by_sorting(merit, observed, axis, count, range(shape[axis]))
    chosen = listed(top_cells(model, observed, 0, 3, Resources(), np.array([4, 1])))
    assert chosen == by_sorting(merit, observed, 0, 3, [4, 1])


def test_binary_cells_are_ranked_by_the_last_label():
    yes = np.array([[0.2, 0.9, 0.5, 0.7]])
    observed = relation((1, 4), (0, 1), [[0, 1]], Binary(("no", "yes")))
    found = top_cells(Lookup(np.stack([1 - yes, yes], axis=2)), observed, 0, 2, Resources())
    assert listed(found) == [(0, 3), (0, 2)]


def test_refuses_before_the_first_block_is_asked_for():
    labels = relation((2, 3), (0, 1), [[0, 0]], Categorical(("a", "b", "c")))
    with pytest.raises(InputError, match="categorical"):
        top_cells(None, labels, 0, 1, Resources())
    with pytest.raises(InputError, match="1 or more"):
        top_cells(None, relation((2, 3), (0, 1), [[0, 0]]), 0, 0, Resources())


def test_streams_a_grid_far_larger_than_memory():
    users, items, memory = 200, 20_000, 20_000_000
    liking = np.random.default_rng(0).permutation(items).astype(np.float32)

    class Alike:
        def score_grid(self, axis, entities, resources):
            return np.tile(liking[:, None], (len(entities), 1, 1))

    observed = relation((users, items), (0, 1), [[0, liking.argmax()]])
    tracemalloc.start()
    found = listed(top_cells(Alike(), observed, 0, 1, Resources(memory=memory)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    best, second = np.argsort(-liking)[:2]
    assert found == [(0, second)] + [(user, best) for user in range(1, users)]
    assert peak < users * items
