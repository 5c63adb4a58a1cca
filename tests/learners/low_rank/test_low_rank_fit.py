import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from kernfill.data.observations import UNKNOWN, Cells, Entities, Observations
from kernfill.data.spaces import Binary, Categorical, Real, Vector
from kernfill.data.table import Table
from kernfill.errors import InputError, KernfillWarning
from kernfill.learners.base import Source
from kernfill.learners.low_rank import fit, fit_relation, memory_needed
from kernfill.learners.settings import Settings
from kernfill.numerics.parallel import Resources

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
ALONE = Resources()
QUICK = Settings(effort="quick")


def entities(name, count, **side):
    return Entities(name, tuple(map(str, range(count))), **side)


def relation(grid, seen, space=None, **changes):
    """The seen cells of a full grid, which may have a last dimension for the parts of a vector."""
    keys = tuple("abcd"[: seen.ndim])
    sets = tuple(entities(key, size) for key, size in zip(keys, seen.shape, strict=True))
    cells = Cells.at(np.argwhere(seen))
    plain = Observations(keys, sets, tuple(range(seen.ndim)), cells, grid[seen], space or Real())
    return replace(plain, **changes)


def planted(shape, share=0.4, rank=3, noise=0.1):
    """A low-rank grid, the same with noise, and which cells are seen."""
    rng = np.random.default_rng(0)
    vectors = [rng.normal(size=(size, rank)) for size in shape]
    operands = [part for axis, one in enumerate(vectors) for part in (one, [axis, 9])]
    truth = np.einsum(*operands, range(len(shape)))
    return truth, truth + noise * rng.normal(size=shape), rng.random(shape) < share


def fitted(observed, settings=QUICK, resources=ALONE, every=10):
    return fit_relation(observed, np.arange(len(observed)) % every == 1, settings, resources)


def answers(predictor, asked):
    return predictor.estimate(Cells.at(np.argwhere(asked)), ALONE)


def error(predictor, truth, asked):
    """As a share of the standard deviation."""
    return (
        np.sqrt(np.mean((answers(predictor, asked).scores[:, 0] - truth[asked]) ** 2)) / truth.std()
    )


@pytest.mark.parametrize("shape", [(120, 60), (60, 120), (15, 30, 12), (9, 8, 12, 7)])
def test_recovers_a_planted_grid(shape):
    truth, noisy, seen = planted(shape)
    result = fitted(relation(noisy, seen), Settings())
    assert error(result.predictor, truth, ~seen) < 0.1
    assert sum(result.influence.values()) == pytest.approx(1)


def test_learns_the_noise_and_does_not_fit_it():
    truth, noisy, seen = planted((200, 80), noise=1.0)
    predictor = fitted(relation(noisy, seen), Settings()).predictor
    assert predictor.likelihood.noise * predictor.values.scale[0] ** 2 == pytest.approx(1, abs=0.15)
    assert error(predictor, truth, ~seen) < 0.28


def test_a_given_penalty_is_kept():
    _, noisy, seen = planted((30, 20))
    result = fitted(relation(noisy, seen), replace(QUICK, penalty=4.0))
    assert result.predictor.likelihood.noise == 0.25


def test_held_out_values_are_out_of_reach():
    _, noisy, seen = planted((60, 40))
    observed = relation(noisy, seen)
    changed = replace(observed, codes=observed.codes.copy())
    changed.codes[1::10] = 1e6
    np.testing.assert_array_equal(fitted(observed).held_out.scores, fitted(changed).held_out.scores)


def test_a_fit_that_starts_on_a_sample_and_is_carried_on_is_as_good(monkeypatch):
    truth, noisy, seen = planted((600, 40), noise=0.5)
    observed = relation(noisy, seen)
    plain = error(fitted(observed, Settings()).predictor, truth, ~seen)
    monkeypatch.setattr(fit, "_SAMPLE_CELLS", 2000)
    monkeypatch.setattr(fit, "_SAMPLE_CELLS_PER_COLUMN", 1)
    monkeypatch.setattr(fit, "_LEAST_CELLS_TO_CARRY", 0)
    tasks = set()
    staged = fitted(observed, Settings(), Resources(progress=lambda task, *_: tasks.add(task)))
    assert len(tasks) == 3
    assert error(staged.predictor, truth, ~seen) < 1.1 * plain


def test_labels_and_vectors():
    rng = np.random.default_rng(0)
    labels = (rng.integers(4, size=(80, 1)) + rng.integers(4, size=60)) % 4.0
    truth, noisy, seen = planted(labels.shape)
    space = Categorical("wxyz")
    estimate = answers(fitted(relation(labels, seen, space), Settings()).predictor, ~seen)
    assert np.mean(estimate.decoded(space) == labels[~seen]) > 0.95
    np.testing.assert_allclose(estimate.scores.sum(axis=1), 1, atol=1e-4)

    space = Vector(("size", "odd"), (Real(), Binary("ny")))
    both = np.stack([1e6 * noisy, labels % 2], axis=2)
    codes = answers(fitted(relation(both, seen, space), Settings()).predictor, ~seen).decoded(space)
    assert np.std(codes[:, 0] / 1e6 - truth[~seen]) < 0.15 * truth.std()
    assert np.mean(codes[:, 1] == labels[~seen] % 2) > 0.95


def test_a_symmetric_relation_uses_both_triangles():
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(80, 3))
    truth, seen = vectors @ vectors.T, np.triu(rng.random((80, 80)) < 0.4)
    one_set = {"entity_sets": (entities("a", 80),), "set_of_axis": (0, 0), "symmetric": (0, 1)}
    predictor = fitted(relation(truth, seen, **one_set), Settings()).predictor
    assert error(predictor, truth, np.triu(~seen)) < 0.1
    scores = answers(predictor, np.ones_like(seen)).scores.reshape(80, 80)
    np.testing.assert_array_equal(scores, scores.T)
    np.testing.assert_allclose(
        predictor.score_grid(0, np.arange(80), ALONE)[..., 0], scores, atol=1e-4
    )


@pytest.mark.parametrize("axis", [0, 1])
def test_the_grid_equals_the_cells(axis):
    _, noisy, seen = planted((30, 20))
    predictor = fitted(
        relation(np.digitize(noisy, [-1, 1]) * 1.0, seen, Categorical("abc"))
    ).predictor
    full = answers(predictor, np.ones_like(seen)).scores.reshape(30, 20, 3).swapaxes(0, axis)
    np.testing.assert_allclose(
        predictor.score_grid(axis, np.array([7, 2]), ALONE), full[[7, 2]], atol=1e-5
    )


def test_an_answer_does_not_depend_on_the_batch():
    _, noisy, seen = planted((30, 20))
    predictor = fitted(relation(noisy, seen)).predictor
    cells = Cells.at(np.argwhere(~seen))
    together, alone = predictor.estimate(cells, ALONE), predictor.estimate(cells[5:6], ALONE)
    assert (alone.scores[0], alone.spread[0]) == (together.scores[5], together.spread[5])
    assert predictor.estimate(cells, ALONE, spread=False).spread is None
    assert len(predictor.estimate(cells[:0], ALONE)) == 0


def test_spread_grows_with_noise_and_with_ignorance():
    _, noisy, seen = planted((100, 60), noise=0.3)
    noisy[50:] += np.random.default_rng(1).normal(size=(50, 60))
    seen[1], seen[2] = np.arange(60) < 3, False
    predictor = fitted(relation(noisy, seen)).predictor
    estimate = predictor.estimate(
        Cells.at(np.array([[3, 9], [60, 9], [1, 9], [2, 9], [UNKNOWN, 9]])), ALONE
    )
    usual, loud, sparse, empty, unknown = estimate.spread
    assert usual < loud < sparse < empty == unknown
    by_row = answers(predictor, np.ones_like(seen)).spread.reshape(seen.shape).mean(axis=1)
    assert np.quantile(by_row[3:50], 0.75) < by_row[50:].min()
    assert list(estimate.source) == [Source.MODEL] * 3 + [Source.BASELINE] * 2


def test_entity_vectors_are_as_far_apart_as_their_rows():
    truth, noisy, seen = planted((100, 60))
    vectors = fitted(relation(noisy, seen)).predictor.entity_vectors(0)
    apart = [np.linalg.norm(rows - rows[0], axis=1) for rows in (vectors, truth)]
    assert np.corrcoef(apart)[0, 1] > 0.98


def described(traits, kind, count):
    traits = traits[:count]
    if kind == "features":
        return entities("a", count, features=Table(("x", "y"), (Real(), Real()), traits))
    distances = ((traits[:, None] - traits) ** 2).sum(axis=2)
    return entities("a", count, similarities={"given": np.exp(-distances / 8)})


@pytest.mark.parametrize("kind", ["features", "similarity"])
def test_side_information_speaks_for_entities_without_cells(kind):
    rng = np.random.default_rng(0)
    traits = rng.uniform(-2, 2, size=(160, 2))
    truth, seen = traits @ rng.normal(size=(2, 40)), rng.random((160, 40)) < 0.4
    seen[140:] = False
    traits[159] = np.nan
    columns = entities("b", 40)
    observed = relation(truth, seen, entity_sets=(described(traits, kind, 150), columns))
    result = fitted(observed, Settings())
    more = replace(
        observed.subset(np.arange(0)), entity_sets=(described(traits, kind, 160), columns)
    )
    grown = result.predictor.folded_in(more, ALONE)
    for predictor, rows in (result.predictor, range(140, 150)), (grown, range(150, 159)):
        asked = np.isin(np.arange(160), rows)[:, None] & np.ones(40, dtype=bool)
        assert error(predictor, truth, asked) < 0.3
        assert set(answers(predictor, asked).source) == {Source.FEATURES}
    assert grown.estimate(Cells.at(np.array([[159, 0]])), ALONE).source[0] == Source.BASELINE
    assert "a: side information" in result.influence


@pytest.mark.parametrize("shape", [(120, 60), (60, 120), (40, 15, 12)])
def test_folding_in_places_new_entities_and_leaves_the_old(shape):
    truth, noisy, seen = planted(shape)
    known = shape[0] - 10
    new = np.zeros(shape, dtype=bool)
    new[known:] = True
    predictor = fitted(relation(noisy[:known], seen[:known]), Settings()).predictor
    before = answers(predictor, ~new).scores
    grown = predictor.folded_in(relation(noisy, seen & new), ALONE)
    assert error(grown, truth, new & ~seen) < 0.15
    assert set(answers(grown, new).source) == {Source.MODEL}
    np.testing.assert_array_equal(answers(grown, ~new).scores, before)
    np.testing.assert_array_equal(answers(predictor, ~new).scores, before)


def test_an_unknown_entity_is_taken_for_one_that_has_many_cells():
    popular = np.arange(100) < 20
    grid = np.broadcast_to(popular * 1.0, (200, 100))
    seen = np.random.default_rng(0).random(grid.shape) < np.where(popular, 0.8, 0.02)
    predictor = fitted(relation(grid, seen)).predictor
    score = predictor.estimate(Cells.at(np.array([[0, UNKNOWN]])), ALONE).scores[0, 0]
    assert score == pytest.approx(grid[seen].mean(), abs=0.05)


def test_a_sample_does_not_shut_down_weak_components(monkeypatch):
    truth, noisy, seen = planted((1500, 60), rank=10, noise=2.0)
    observed = relation(noisy, seen)
    plain = error(fitted(observed).predictor, truth, ~seen)
    monkeypatch.setattr(fit, "_SAMPLE_CELLS", 2000)
    monkeypatch.setattr(fit, "_SAMPLE_CELLS_PER_COLUMN", 1)
    assert error(fitted(observed).predictor, truth, ~seen) < 1.15 * plain


@pytest.mark.parametrize("unit", [1e-300, 1e-6, 1e300])
def test_the_unit_does_not_matter(unit):
    _, noisy, seen = planted((20, 15))
    plain, scaled = (answers(fitted(relation(noisy * u, seen)).predictor, ~seen) for u in (1, unit))
    np.testing.assert_allclose(scaled.scores / unit, plain.scores, atol=1e-3)


@pytest.mark.parametrize("shape", [(1, 1), (1, 2), (2, 1), (7, 5), (1, 1, 3)])
@pytest.mark.parametrize("value", [0.0, 3.0])
@pytest.mark.parametrize("all_held", [False, True])
def test_tiny_constant_relations(shape, value, all_held):
    seen = np.ones(shape, dtype=bool)
    observed = relation(np.full(shape, value), seen)
    result = fit_relation(observed, np.full(len(observed), all_held), QUICK, ALONE)
    estimate = answers(result.predictor, seen)
    np.testing.assert_allclose(estimate.scores, value, atol=1e-9)
    assert np.all(estimate.spread > 0) and np.isfinite(result.held_out.scores).all()


def test_says_what_it_cannot_use():
    _, noisy, seen = planted((10, 8))
    observed = relation(noisy, seen, context_names=("time",), context_spaces=(Real(),))
    with pytest.warns(KernfillWarning, match="without the context 'time'"):
        fitted(observed)
    with pytest.raises(InputError, match="list of facts"):
        fitted(replace(observed, absent_zero=True))


def test_the_budget_lowers_the_rank_and_is_kept(monkeypatch):
    monkeypatch.setitem(fit._BUDGETS, "quick", fit.Budget(16, 2, 1))
    rng = np.random.default_rng(0)
    index = np.column_stack([rng.permutation(30_000) % 9000, np.arange(30_000) % 7001])
    index = np.unique(index, axis=0)
    sets = entities("a", 9000), entities("b", 7001)
    observed = Observations(
        ("a", "b"), sets, (0, 1), Cells.at(index), rng.random(len(index)), Real()
    )
    budget = memory_needed(observed, QUICK, 10**12) - 1
    assert memory_needed(observed, QUICK, budget) <= budget
    assert memory_needed(observed, QUICK, 1) > 1
    fitted(relation(*planted((9, 8))[1:]))  # compiling takes memory too
    tracemalloc.start()
    predictor = fitted(observed, resources=Resources(memory=budget)).predictor
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert predictor.likelihood.packing.rank < 16 and peak < budget


@pytest.fixture
def split(monkeypatch):
    monkeypatch.setitem(fit._BUDGETS, "quick", fit.Budget(16, 4, 1))
    _, noisy, seen = planted((200, 30))
    observed = relation(noisy, seen)

    def scores(resources):
        predictor = fit_relation(
            observed, np.zeros(len(observed), bool), QUICK, resources
        ).predictor
        return answers(predictor, ~seen).scores

    return scores


def test_threads_change_nothing(split):
    np.testing.assert_array_equal(split(Resources(jobs=3)), split(ALONE))


def test_two_workers_each_hold_some_cells_and_change_nothing(split, client):
    def cells_held(dask_worker):
        blocks = [value for value in dask_worker.data.values() if isinstance(value, list)]
        return sum(len(tile) for block in blocks for tile, _ in block)

    held = {}
    watching = Resources(
        client=client, progress=lambda *_: held or held.update(client.run(cells_held))
    )
    np.testing.assert_allclose(split(watching), split(ALONE), atol=1e-5)
    assert sum(held.values()) == planted((200, 30))[2].sum()
    assert max(held.values()) < 0.6 * sum(held.values())


def test_a_worker_killed_mid_fit_changes_nothing(split, client, kill_worker):
    resources = Resources(client=client, progress=lambda _, done, __: done == 2 and kill_worker())
    np.testing.assert_allclose(split(resources), split(ALONE), atol=1e-5)
