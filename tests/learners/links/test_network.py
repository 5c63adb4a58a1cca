import runpy
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernfill.data.observations import UNKNOWN, Cells, Entities
from kernfill.data.spaces import Categorical, Vector
from kernfill.errors import KernfillWarning
from kernfill.kernels import Polynomial
from kernfill.learners import links as network
from kernfill.learners.base import Source
from kernfill.learners.popularity import Popularity
from kernfill.learners.settings import Settings
from kernfill.model.file import read_model, write_model
from kernfill.model.ranking import average_precision, fact_grades
from kernfill.model.top import top_cells
from kernfill.numerics.parallel import Resources
from kernfill.uncertainty.facts import calibrate_facts
from tests.learners.links.networks import (
    YES_NO,
    chances,
    communities,
    facts,
    hide,
    relation,
    with_groups,
)

pytestmark = pytest.mark.filterwarnings("error")

GRID, LOW_RANK = Resources(), Resources(memory=1)
routes = pytest.mark.parametrize("resources", [GRID, LOW_RANK], ids=["grid", "low rank"])


def fit(observed, resources=GRID, share=0.0, **options):
    held_out, chosen = hide(len(observed), share), Settings(effort="quick", **options)
    result = network.fit_relation(observed, held_out, chosen, resources)
    if not observed.absent_zero:
        return result
    return calibrate_facts(result, observed.subset(~held_out), observed.cells[held_out], resources)


def grades(observed, result, share):
    held_out = hide(len(observed), share)
    split = observed.subset(~held_out), observed.cells[held_out]
    return {one.measure: one for one in fact_grades("fact", result, *split, Settings(), GRID)}


def precision_on_unlisted(predictor, truth, listed):
    unlisted = np.ones(truth.shape, dtype=bool)
    unlisted[tuple(listed.T)] = False
    return average_precision(truth[unlisted], chances(predictor, np.argwhere(unlisted)))


@pytest.fixture(scope="module", params=[GRID, LOW_RANK], ids=["grid", "low rank"])
def fitted(request):
    """Three layers over 48 nodes with features; the last four nodes have no fact."""
    index = np.argwhere(communities(48, 3, inside=0.9))
    index = index[(index[:, :2] < 44).all(axis=1) & ~hide(len(index), 0.2)]
    observed = with_groups(facts(index, (48, 3), (0, 0, 1)))
    return observed, fit(observed, request.param, share=0.15)


def test_listed_facts_are_certain_and_the_missing_ones_likely(fitted):
    observed, result = fitted
    assert np.all(chances(result.predictor, observed.cells.index) == 1)
    truth = communities(48, 3, inside=0.9)[:44, :44]
    unlisted = np.ones(truth.shape, dtype=bool)
    unlisted[tuple(observed.cells.index.T)] = False
    found = chances(result.predictor, np.argwhere(unlisted))
    assert found.max() < 1
    assert found.sum() == pytest.approx(truth[unlisted].sum(), rel=0.3)
    assert average_precision(truth[unlisted], found) > 0.55
    assert chances(result.predictor, [[3, 3, 0]]) < 1e-6


def test_grades_and_influence_are_reported(fitted):
    observed, result = fitted
    graded = grades(observed, result, 0.15)
    assert set(graded) == {"mrr", "hits@10", "average_precision"}
    assert all(one.model > 1.5 * one.baseline for one in graded.values())
    assert len(result.held_out) == hide(len(observed), 0.15).sum()
    assert result.held_out.scores[:, 1].max() < 1
    assert sum(result.influence.values()) == pytest.approx(1)
    assert result.predictor.scorer.side_kernels[0].weights["group"] > 0.8


def test_answers_survive_a_round_trip_and_do_not_depend_on_the_other_queries(fitted, tmp_path):
    predictor = fitted[1].predictor
    asked = np.random.default_rng(0).integers(-1, [48, 48, 3], size=(700, 3))
    write_model(tmp_path / "model.kf", predictor)
    loaded = read_model(tmp_path / "model.kf", 10**9)
    singly = np.concatenate([chances(loaded, [cell]) for cell in asked[:30]])
    expected = chances(predictor, asked)
    np.testing.assert_array_equal(singly, expected[:30])
    np.testing.assert_array_equal(chances(loaded, asked), expected)
    assert len(predictor.estimate(Cells.at(asked[:0]), GRID)) == 0


def test_an_entity_without_facts_is_placed_by_its_features(fitted):
    predictor = fitted[1].predictor
    asked = Cells.at(np.array([[44, 0, 0], [44, 1, 0], [44, 45, 1], [44, 46, 1], [UNKNOWN, 0, 0]]))
    estimate = predictor.estimate(asked, GRID)
    own_group, other_group, both_new, both_new_elsewhere, _ = estimate.scores[:, 1]
    assert own_group > 3 * other_group
    assert both_new > 3 * both_new_elsewhere
    assert estimate.source.tolist() == [Source.FEATURES] * 4 + [Source.BASELINE]
    vectors = predictor.entity_vectors(0)
    assert vectors[44] @ vectors[0] > vectors[44] @ vectors[1] + 0.3


@routes
def test_a_few_facts_fold_a_new_entity_in_and_change_no_other_answer(resources):
    truth = communities(40, 1, shared=False)[..., 0]
    predictor = fit(facts(np.argwhere(truth), (40, 40)), resources).predictor
    more = facts([[40, 2], [40, 6], [40, 10]], (41, 40))
    folded = predictor.folded_in(more, resources)
    row = folded.estimate(Cells.at(np.column_stack([np.full(40, 40), np.arange(40)])), resources)
    yes = row.scores[:, 1]
    assert np.all(yes[[2, 6, 10]] == 1) and np.all(row.source == Source.MODEL)
    assert yes[14::4].mean() > 5 * np.delete(yes, np.s_[2::4]).mean()
    known = np.argwhere(~truth)
    np.testing.assert_array_equal(chances(folded, known), chances(predictor, known))


@routes
def test_learns_inverse_and_composed_relations(resources):
    rng = np.random.default_rng(0)
    child = np.arange(1, 240)
    parent = np.append(0, rng.integers(np.maximum(child - 30, 0), child))
    layers = [(child, parent[child]), (parent[child], child), (child, parent[parent[child]])]
    index = np.vstack([np.column_stack([*ends, 0 * child + at]) for at, ends in enumerate(layers)])
    hidden = hide(len(index), 0.1)
    predictor = fit(facts(index[~hidden], (240, 3), (0, 0, 1)), resources).predictor
    for layer in range(3):
        tested = index[hidden & (index[:, 2] == layer)]
        rivals = np.repeat(tested, 240, axis=0)
        rivals[:, 1] = np.tile(np.arange(240), len(tested))
        scores = chances(predictor, rivals).reshape(-1, 240)
        best = np.where(scores < 1, scores, 0).argmax(axis=1)
        assert np.mean(best == tested[:, 1]) > 0.6


@routes
def test_a_symmetric_network_answers_alike_both_ways(resources):
    truth = np.triu(communities(40, 1)[..., 0])
    index = np.argwhere(truth)
    listed = index[~hide(len(index), 0.2)]
    predictor = fit(facts(listed, (40,), (0, 0), symmetric=(0, 1)), resources, 0.15).predictor
    grid = chances(predictor, np.argwhere(np.ones((40, 40)))).reshape(40, 40)
    np.testing.assert_array_equal(grid, grid.T)
    unlisted = np.triu(grid < 1, 1)
    assert average_precision(truth[unlisted], grid[unlisted]) > 3 * truth[unlisted].mean()


def test_four_axes_in_any_order():
    truth = communities(24, 4).reshape(24, 24, 2, 2).transpose(2, 0, 3, 1)
    index = np.argwhere(truth)
    listed = index[~hide(len(index), 0.2)]
    observed = facts(listed, (2, 24, 2), (0, 1, 2, 1))
    ours, baseline = (
        precision_on_unlisted(one, truth, listed)
        for one in (fit(observed).predictor, Popularity(observed))
    )
    assert ours > 3 * baseline


@routes
def test_two_hundred_facts_without_structure_get_modest_probabilities(resources):
    index = np.unique(np.random.default_rng(0).integers([200, 200, 3], size=(200, 3)), axis=0)
    observed = facts(index, (200, 3), (0, 0, 1))
    result = fit(observed, resources, share=0.15)
    found = chances(result.predictor, np.argwhere(np.ones((200, 200, 3)))[::7])
    assert found[found < 1].max() < 0.1
    assert grades(observed, result, 0.15)["mrr"].model < 0.2


def test_blank_cells_as_a_layer_axis_and_as_vectors():
    truth = communities(40, 3)
    pairs = np.argwhere(~np.eye(40, dtype=bool))
    hidden, values = hide(len(pairs), 0.2), truth[tuple(pairs.T)]
    cells = np.column_stack([np.repeat(pairs, 3, axis=0), np.tile(np.arange(3), len(pairs))])
    blank = np.repeat(hidden, 3)
    layered = relation(cells[~blank], values.ravel()[~blank], (40, 3), (0, 0, 1))
    vector = relation(pairs[~hidden], values[~hidden], (40,), (0, 0), Vector("abc", (YES_NO,) * 3))
    for observed, asked in ((layered, cells[blank]), (vector, pairs[hidden])):
        assert network.applies(observed)
        found = chances(fit(observed).predictor, asked)
        assert average_precision(values[hidden].ravel(), found) > 0.5
        assert found.mean() == pytest.approx(values[hidden].mean(), rel=0.15)


def test_held_out_values_cannot_reach_their_own_estimates():
    truth = communities(24, 2, shared=False)
    observed = with_groups(relation(np.argwhere(np.ones(truth.shape)), truth.ravel(), truth.shape))
    held_out = hide(len(observed), 0.2)
    flipped = replace(observed, codes=np.where(held_out, 1 - observed.codes, observed.codes))
    honest, spoiled = (fit(one, share=0.2).held_out.scores for one in (observed, flipped))
    np.testing.assert_array_equal(honest, spoiled)


def test_a_seed_reproduces_a_fit_on_any_number_of_threads_and_settings_matter():
    truth = communities(24, 2)
    observed, asked = facts(np.argwhere(truth), (24, 2), (0, 0, 1)), np.argwhere(~truth)
    usual = chances(fit(observed).predictor, asked)
    np.testing.assert_array_equal(chances(fit(observed, Resources(jobs=2)).predictor, asked), usual)
    for options in ({"seed": 1}, {"penalty": 0.01}, {"kernel": Polynomial()}):
        assert not np.allclose(chances(fit(observed, **options).predictor, asked), usual)
    with pytest.warns(KernfillWarning, match="not used"):
        fit(observed, LOW_RANK, penalty=1.0)


def test_leaves_other_relations_to_other_learners():
    index = np.argwhere(np.ones((20, 20)))
    full = relation(index, index.sum(axis=1) % 2, (20, 20))
    assert network.applies(full)
    assert not network.applies(full.subset(hide(400, 0.15)))
    assert not network.applies(replace(full, space=Categorical("abc")))
    assert not network.applies(replace(full, context_names=("time",)))


def test_a_graph_too_large_for_a_grid_keeps_to_its_memory_and_shortlists_its_best_cells():
    rng, nodes = np.random.default_rng(0), 4500
    head, layer = rng.integers(nodes, size=30_000), rng.integers(2, size=30_000)
    tail = (head + layer) % 30 + 30 * (rng.random(30_000) ** 3 * (nodes // 30)).astype(int)
    index = np.unique(np.column_stack([head, tail, layer])[head != tail], axis=0)
    observed = facts(index, (nodes, 2), (0, 0, 1))
    needed = network.memory_needed(observed, Settings(effort="quick"))
    assert needed < nodes * nodes * 2 * 8
    tracemalloc.start()
    predictor = fit(observed, Resources(memory=needed)).predictor
    chances(predictor, index[:1])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < needed

    class Exhaustive:
        estimate = predictor.estimate

    for axis in (0, 1):
        assert predictor.shortlists(axis, 5)
        quick, exact = (
            next(top_cells(one, observed, axis, 5, GRID, np.arange(0, 900, 100))).index
            for one in (predictor, Exhaustive)
        )
        assert chances(predictor, quick).sum() > 0.9 * chances(predictor, exact).sum()
        assert np.mean((quick[:, 0] + quick[:, 2] - quick[:, 1]) % 30 == 0) > 0.8


@settings(max_examples=60)
@given(
    sets=st.sampled_from([(0, 1), (0, 0), (0, 0, 1), (0, 1, 0), (0, 1, 2), (0, 0, 0)]),
    size=st.integers(1, 4),
    count=st.integers(1, 14),
    flags=st.tuples(*[st.booleans()] * 4),
    ones=st.sampled_from([0.0, 0.5, 1.0]),
    share=st.sampled_from([0.0, 0.4, 1.0]),
)
def test_tiny_and_degenerate_relations_give_probabilities(sets, size, count, flags, ones, share):
    listed, symmetric, described, low_rank = flags
    rng, sizes = np.random.default_rng(count), (size,) * len(set(sets))
    index, options = rng.integers(size, size=(count, len(sets))), {}
    if symmetric and sets[1] == 0:
        index[:, :2], options = np.sort(index[:, :2]), {"symmetric": (0, 1)}
    index = np.unique(index, axis=0)
    codes = rng.random(len(index)) < (1 if listed else ones)
    observed = relation(index, codes, sizes, sets, absent_zero=listed, **options)
    observed = with_groups(observed) if described else observed
    predictor = fit(observed, LOW_RANK if low_rank else GRID, share).predictor
    estimate = predictor.estimate(Cells.at(np.argwhere(np.ones([size + 1] * len(sets))) - 1), GRID)
    assert np.all((estimate.scores >= 0) & (estimate.scores <= 1)) and np.all(estimate.spread > 0)
    for axis in range(len(sets)):
        vectors = predictor.entity_vectors(axis)
        assert len(vectors) == size and np.isfinite(vectors).all()


def test_a_given_similarity_places_a_folded_in_entity():
    truth = communities(24, 1, shared=False, inside=0.9)[..., 0]
    similarity = np.equal.outer(np.arange(25) % 4, np.arange(25) % 4) * 0.9 + np.eye(25) * 0.1

    def with_rows(observed, count):
        given = {"chemistry": similarity[:count, :count]}
        rows = Entities("rows", tuple(map(str, range(count))), similarities=given)
        return replace(observed, entity_sets=(rows, observed.entity_sets[1]))

    observed = with_rows(relation(np.argwhere(np.ones((24, 24))), truth.ravel(), (24, 24)), 24)
    more = with_rows(observed.subset(np.arange(0)), 25)
    row = chances(fit(observed).predictor.folded_in(more, GRID), [[24, at] for at in range(24)])
    assert np.array_equal(row > 0.5, np.arange(24) % 4 == 0)


def test_the_example_finds_hidden_ties():
    example = runpy.run_path(Path(__file__).parents[3] / "examples" / "multiplex_network.py")
    results = example["main"](size=36, effort="quick", jobs=1)
    assert len(results) == 3
    assert np.all(results["average precision"] > 1.7 * results["by chance"])
