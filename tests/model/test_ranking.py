import itertools
from dataclasses import dataclass

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from kernfill.data.observations import UNKNOWN, Cells, Entities, Observations
from kernfill.data.spaces import Binary
from kernfill.learners.base import Estimate
from kernfill.learners.popularity import Popularity
from kernfill.model.ranking import average_precision, fact_measures
from kernfill.numerics.parallel import Resources


@dataclass
class Lookup:
    grid: np.ndarray

    def estimate(self, cells, resources, *, spread=True):
        yes = self.grid[tuple(cells.index.T)]
        return Estimate(np.column_stack([1 - yes, yes]), np.zeros(len(cells), np.int8))


def facts(index, nodes, layers, symmetric=None):
    sets = tuple(Entities(f"set{n}", tuple(map(str, range(n)))) for n in (nodes, layers))
    cells, space = Cells.at(np.array(index)), Binary((False, True))
    return Observations(
        ("head", "tail", "layer"), sets, (0, 0, 1), cells, np.ones(len(cells)), space,
        symmetric=symmetric, absent_zero=True,
    )  # fmt: skip


def test_average_precision_agrees_with_scikit_learn_under_ties_and_weights():
    rng = np.random.default_rng(0)
    truth, scores, weights = rng.random(300) < 0.3, rng.integers(9, size=300), rng.random(300)
    assert average_precision(truth, scores) == pytest.approx(average_precision_score(truth, scores))
    assert average_precision(truth, scores, weights) == pytest.approx(
        average_precision_score(truth, scores, sample_weight=weights)
    )
    assert np.isnan(average_precision(np.zeros(3), np.arange(3.0)))


@pytest.mark.parametrize("symmetric", [None, (0, 1)])
def test_fact_measures_agree_with_counting_rivals(symmetric):
    rng = np.random.default_rng(1)
    nodes, layers = 14, 2
    grid = rng.integers(8, size=(nodes, nodes, layers)) / 8
    cells = [
        cell
        for cell in itertools.product(range(nodes), range(nodes), range(layers))
        if (cell[0] < cell[1] if symmetric else cell[0] != cell[1])
    ]
    true = [cells[at] for at in rng.permutation(len(cells))[:60]]
    false = [cell for cell in cells if cell not in true]
    ranks = []
    for fact, end in itertools.product(true[40:], (0, 1)):
        rivals = np.array(
            [
                grid[cell]
                for cell in false
                if cell[2] == fact[2]
                and (fact[end] in cell[:2] if symmetric else cell[end] == fact[end])
            ]
        )
        ranks.append(1 + np.sum(rivals > grid[fact]) + np.sum(rivals == grid[fact]) / 2)
    trained, tested = facts(true[:40], nodes, layers, symmetric), Cells.at(np.array(true[40:]))
    measures = fact_measures(Lookup(grid), trained, tested, Resources())
    assert measures["mrr"] == pytest.approx(np.mean(1 / np.array(ranks)))
    assert measures["hits@3"] == pytest.approx(np.mean(np.array(ranks) <= 3))
    assert measures["average_precision"] == pytest.approx(
        average_precision_score([1] * 20 + [0] * len(false), [grid[c] for c in true[40:] + false])
    )


def test_a_sample_estimates_the_measures_of_a_large_network():
    rng = np.random.default_rng(2)
    grid = rng.random((200, 200, 3)) ** 4
    index = np.argwhere(rng.random(grid.shape) < 0.2 * grid)
    trained, tested = facts(index[::2], 200, 3), Cells.at(index[1::2])
    exact = fact_measures(Lookup(grid), trained, tested, Resources())
    sampled = fact_measures(Lookup(grid), trained, tested, Resources(), most_cells=300_000)
    assert sampled == pytest.approx(exact, abs=0.04)


def test_popularity_prefers_busy_entities_and_answers_for_unknown_ones():
    observed = facts([[1, 0, 0], [2, 0, 0], [3, 0, 0], [4, 5, 0]], 7, 1)
    asked = Cells.at(np.array([[4, 0, 0], [4, UNKNOWN, 0], [4, 1, 0], [UNKNOWN] * 3]))
    hub, unknown, quiet, nothing = Popularity(observed).estimate(asked, Resources()).scores[:, 1]
    assert hub > unknown > quiet
    assert nothing == pytest.approx(4 / 30, abs=0.02)


def test_hidden_entities_are_ranked_among_their_own_cells():
    trained = facts([[0, 1, 0], [1, 2, 0], [2, 0, 0]], 4, 1)
    grid = np.full((4, 4, 1), 0.9)
    grid[3], grid[:, 3], grid[3, 0] = 0.1, 0.1, 0.2
    measures = fact_measures(Lookup(grid), trained, Cells.at(np.array([[3, 0, 0]])), Resources())
    assert measures["mrr"] == measures["average_precision"] == 1
