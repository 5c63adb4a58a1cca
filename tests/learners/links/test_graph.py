"""The route for large graphs, on small ones."""

from dataclasses import replace

import numpy as np
import pytest

from kernfill.learners import links as network
from kernfill.learners.links import recipe
from kernfill.learners.links.graph.scorer import GraphScorer
from kernfill.learners.settings import Settings
from kernfill.model.file import read_model, write_model
from kernfill.model.top import top_cells
from kernfill.numerics.parallel import Resources
from kernfill.uncertainty.facts import calibrate_facts
from tests.learners.links.networks import chances, communities, facts, hide, with_groups

pytestmark = pytest.mark.filterwarnings("error")
NODES = 900


def fit(observed, share=0.1, resources=Resources()):  # noqa: B008
    held_out = hide(len(observed), share)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recipe, "_MOST_GRID_CELLS", 0)
        patch.setattr(recipe, "_FEWEST_GRAPH_FACTS", 0)
        quick = replace(recipe.GRAPH_BUDGETS["quick"], sweeps=30)
        patch.setitem(recipe.GRAPH_BUDGETS, "quick", quick)
        result = network.fit_relation(observed, held_out, Settings(effort="quick"), resources)
    assert isinstance(result.predictor.scorer, GraphScorer)
    split = observed.subset(~held_out), observed.cells[held_out]
    return calibrate_facts(result, *split, resources).predictor


@pytest.fixture(scope="module")
def chained():
    """Three layers each lead a node to a random one, and the fourth is the three in turn. Of every
    other such loop, one fact is missing. Gives those of the fourth layer."""
    rng = np.random.default_rng(0)
    a, b, c, d = (rng.permutation(NODES) for _ in range(4))
    ends = (a, b), (b, c), (c, d), (a, d)
    loops = np.stack([np.column_stack([*two, 0 * a + at]) for at, two in enumerate(ends)], axis=1)
    loops = loops[(loops[..., 0] != loops[..., 1]).all(axis=1)]
    missing = (np.arange(len(loops))[:, None] - 1) % 8 == np.arange(4)
    observed = facts(loops[~missing], (NODES, 4), (0, 0, 1))
    return observed, loops[missing[:, 3], 3], fit(observed)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_path_of_three_steps_puts_the_missing_fact_first(chained, axis):
    observed, missing, predictor = chained
    assert predictor.shortlists(axis, 1)
    best = next(top_cells(predictor, observed, axis, 1, Resources(), missing[:, axis])).index
    assert np.mean((best == missing).all(axis=1)) > 0.95
    assert np.median(chances(predictor, missing)) > 0.3


def test_answers_survive_a_round_trip_and_do_not_depend_on_the_other_queries(chained, tmp_path):
    _, missing, predictor = chained
    column = np.column_stack([np.arange(-1, NODES), np.tile(missing[0, 1:], (NODES + 1, 1))])
    asked = np.vstack([missing, column])
    write_model(tmp_path / "graph.kf", predictor)
    loaded, expected = read_model(tmp_path / "graph.kf", 10**9), chances(predictor, asked)
    np.testing.assert_array_equal(chances(loaded, asked), expected)
    np.testing.assert_array_equal(
        [chances(loaded, [cell])[0] for cell in asked[::40]], expected[::40]
    )


def test_a_later_fact_completes_a_path(chained):
    observed, missing, predictor = chained
    # A step to the second node of the first loop, which is whole, and so on to its last.
    other = [missing[1, 0], *observed.cells.index[0, 1:]]
    folded = predictor.folded_in(facts([other], (NODES, 4), (0, 0, 1)), Resources())
    asked = [[missing[1, 0], *observed.cells.index[3, 1:]]]
    assert chances(folded, asked)[0] > 20 * chances(predictor, asked)[0]


def test_weighted_false_samples_estimate_totals(chained):
    observed, missing, predictor = chained
    scorer, links = predictor.scorer, predictor.scorer.stack.links
    places = scorer.stack.places(missing)
    hidden = replace(links, places=places, values=np.ones(len(missing)), cell=missing[:, 0])
    false, weights = scorer.negatives(hidden, 20_000, np.random.default_rng(0))
    assert np.isnan(links.known(false)).all() and np.isnan(hidden.known(false)).all()
    assert weights.sum() == pytest.approx(4 * NODES * (NODES - 1) - len(observed), rel=0.05)


def test_a_symmetric_graph_with_side_information_on_any_number_of_threads():
    index = np.argwhere(np.triu(communities(80, 1)[..., 0]))
    observed = with_groups(facts(index, (80,), (0, 0), symmetric=(0, 1)))
    every = np.argwhere(np.ones((80, 80)))
    grid, threaded = (chances(fit(observed, 0, Resources(jobs)), every) for jobs in (1, 2))
    np.testing.assert_array_equal(grid, threaded)
    np.testing.assert_array_equal(grid.reshape(80, 80), grid.reshape(80, 80).T)
    within = np.diff(every)[:, 0] % 4 == 0
    assert grid[within & (grid < 1)].mean() > 10 * grid[~within & (grid < 1)].mean()


@pytest.mark.parametrize("index", [[[0, 1, 0]], [[0, 0, 0], [1, 1, 1]], [[0, 1, 0], [1, 0, 1]]])
def test_degenerate_graphs_give_probabilities(index):
    found = chances(fit(facts(index, (2, 2), (0, 0, 1)), 0.7), np.argwhere(np.ones((2, 2, 2))))
    assert np.all((found >= 0) & (found <= 1))
