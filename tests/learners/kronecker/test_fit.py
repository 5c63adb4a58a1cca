from dataclasses import replace

import numpy as np
import pytest

from kernfill.data.observations import UNKNOWN, Cells, Entities, Observations
from kernfill.data.spaces import Binary, Categorical, Real, Strings, Vector
from kernfill.kernels import RBF, Linear
from kernfill.learners.base import Source
from kernfill.learners.kronecker import fit_relation, memory_needed, tuning
from kernfill.learners.kronecker.design import Problem, Scaling
from kernfill.learners.settings import Settings
from kernfill.learners.similarity.profiles import profiles
from kernfill.numerics.parallel import Resources

pytestmark = pytest.mark.filterwarnings("error")
ALONE = Resources()


def fit(observed, held_out=None, resources=ALONE, **settings):
    held_out = np.arange(len(observed)) % 7 == 3 if held_out is None else held_out
    return fit_relation(observed, held_out, Settings(effort="quick", **settings), resources)


def everywhere(observed):
    index = np.indices(observed.shape).reshape(len(observed.shape), -1).T
    return Cells.at(index, len(observed.context_names))


def completed(predictor, observed):
    return predictor.estimate(everywhere(observed), ALONE).scores.reshape(*observed.shape, -1)


def relative_error(scores, truth):
    return np.sqrt(np.mean((scores[..., 0] - truth) ** 2)) / truth.std()


@pytest.fixture(scope="module")
def plain(relation):
    observed, truth = relation()
    return observed, truth, fit(observed)


def test_completes_a_smooth_matrix(plain):
    observed, truth, result = plain
    assert relative_error(completed(result.predictor, observed), truth) < 0.3
    assert sum(result.influence.values()) == pytest.approx(1)
    assert [kernel.shape for kernel in result.kernels[0]] == [(30, 30), (20, 20)]


@pytest.mark.parametrize("shape", [(10, 8, 6), (6, 5, 4, 4)])
def test_more_axes(relation, shape):
    observed, truth = relation(shape)
    assert relative_error(completed(fit(observed).predictor, observed), truth) < 0.35


def test_held_out_values_do_not_reach_their_estimates(plain):
    observed, _, result = plain
    spoiled = np.where(np.arange(len(observed)) % 7 == 3, 50.0, observed.codes)
    other = fit(replace(observed, codes=spoiled))
    np.testing.assert_array_equal(other.held_out.scores, result.held_out.scores)
    np.testing.assert_array_equal(other.kernels[0][0], result.kernels[0][0])


def test_a_rebuilt_predictor_and_more_threads_change_no_bit(plain):
    observed, _, result = plain
    expected = completed(result.predictor, observed)
    rebuilt = replace(result.predictor, stage=replace(result.predictor.stage))
    threaded = fit(observed, resources=Resources(jobs=3)).predictor
    np.testing.assert_array_equal(completed(rebuilt, observed), expected)
    np.testing.assert_array_equal(completed(threaded, observed), expected)


def test_score_grid_and_vectors_agree_with_the_rest(plain):
    observed, _, result = plain
    grid, predictor, chosen = completed(result.predictor, observed), result.predictor, [4, 1]
    np.testing.assert_allclose(predictor.score_grid(0, chosen, ALONE), grid[chosen])
    np.testing.assert_allclose(predictor.score_grid(1, chosen, ALONE), grid.swapaxes(0, 1)[chosen])
    vectors = predictor.entity_vectors(0)
    np.testing.assert_allclose(vectors @ vectors.T, result.kernels[1][0], atol=1e-3)


def test_tuning_on_held_out_cells_and_a_sample_of_entities(relation, monkeypatch):
    monkeypatch.setattr(tuning, "_ENOUGH_HELD_OUT", 50)
    monkeypatch.setitem(
        tuning.BUDGETS, "quick", replace(tuning.BUDGETS["quick"], tuned_entities=25)
    )
    observed, truth = relation((60, 40), context=True)
    result = fit(observed, solver="conjugate-gradients")
    assert relative_error(completed(result.predictor, observed), truth) < 0.4


def test_context_helps_and_may_be_left_out(relation):
    observed, truth = relation(context=True)
    result, held_out = fit(observed), observed.subset(np.arange(len(observed)) % 7 == 3)
    blind = fit(
        replace(observed, cells=Cells.at(observed.cells.index), context_names=(), context_spaces=())
    )
    errors = [relative_error(one.held_out.scores, held_out.codes) for one in (result, blind)]
    assert errors[0] < 0.75 * errors[1]
    assert relative_error(completed(result.predictor, observed), truth) < 0.45
    assert "time" in result.influence


def test_new_entities_by_features_by_a_few_cells_and_by_nothing(relation):
    everything, truth = relation((40, 20), features=True)
    old = everything.cells.index[:, 0] < 32
    first = everything.entity_sets[0]
    fewer = Entities(
        first.name, first.ids[:32], first.features.with_codes(first.features.codes[:32])
    )
    predictor = fit(
        replace(everything.subset(old), entity_sets=(fewer, everything.entity_sets[1]))
    ).predictor
    cells = everywhere(everything)[32 * 20 :]
    unknown = Cells.at(np.where([True, False], UNKNOWN, cells.index))
    described = predictor.folded_in(everything.subset(np.zeros_like(old)), ALONE)
    informed = described.folded_in(everything.subset(~old), ALONE)
    estimates = [
        predictor.estimate(unknown, ALONE),
        *(p.estimate(cells, ALONE) for p in (described, informed)),
    ]

    errors = [relative_error(estimate.scores, truth[32:].ravel()) for estimate in estimates]
    spreads = [estimate.spread.mean() for estimate in estimates]
    assert errors[2] < errors[1] < 0.6 * errors[0]
    assert spreads[2] < spreads[1] < spreads[0]
    assert [set(one.source) for one in estimates] == [
        {Source.BASELINE},
        {Source.FEATURES},
        {Source.MODEL},
    ]
    before, after = (one.estimate(everything.cells[old], ALONE) for one in (predictor, informed))
    np.testing.assert_array_equal(before.scores, after.scores)


def test_whole_entities_may_be_held_out(relation):
    observed, _ = relation(features=True)
    held_out = observed.cells.index[:, 0] < 6
    estimate = fit(observed, held_out).held_out
    assert set(estimate.source) == {Source.FEATURES}
    assert relative_error(estimate.scores, observed.codes[held_out]) < 0.6


def test_spread_follows_local_noise(relation):
    observed, _ = relation((40, 40))
    noisy = observed.cells.index[:, 0] < 10
    codes = observed.codes + 2 * noisy * np.random.default_rng(1).normal(size=len(observed))
    estimate = fit(replace(observed, codes=codes)).predictor.estimate(observed.cells, ALONE)
    assert estimate.spread[noisy].mean() > 2 * estimate.spread[~noisy].mean()


def test_symmetric_relations_get_symmetric_scores(relation):
    observed, truth = relation((25, 25), same=True)
    observed = observed.subset(observed.cells.index[:, 0] <= observed.cells.index[:, 1])
    truth = truth + truth.T
    observed = replace(observed, codes=truth[*observed.cells.index.T], symmetric=(0, 1))
    grid = completed(fit(observed).predictor, observed)
    assert relative_error(grid, truth) < 0.35
    np.testing.assert_array_equal(grid, grid.swapaxes(0, 1))


def test_a_debt_is_read_from_the_reverse_cell(relation):
    observed, _ = relation((30, 30), share=0.6, same=True)
    debts = np.random.default_rng(1).normal(size=(30, 30))
    debts -= debts.T.copy()
    observed = replace(observed, codes=debts[*observed.cells.index.T])
    seen = np.zeros((30, 30), dtype=bool)
    seen[*observed.cells.index.T] = True
    grid = completed(fit(observed).predictor, observed)
    assert relative_error(grid[~seen & seen.T], debts[~seen & seen.T]) < 0.7


@pytest.mark.parametrize("kind", ["labels", "strings", "vector"])
def test_other_spaces(relation, kind):
    observed, truth = relation()
    codes = np.digitize(truth, [-0.7, 0.7]).astype(float)
    space = Categorical("xyz") if kind == "labels" else Strings("xyz", np.tril(np.ones((3, 3))))
    if kind == "vector":
        space = Vector(("huge", "sign"), (Real(), Binary((0, 1))))
        codes = np.stack([truth * 1e9, truth > 0], axis=-1)
    observed = replace(observed, codes=codes[*observed.cells.index.T], space=space)
    decoded = fit(observed).predictor.estimate(everywhere(observed), ALONE).decoded(space)
    assert np.mean(decoded.reshape(600, -1)[:, -1] == codes.reshape(600, -1)[:, -1]) > 0.85


@pytest.mark.parametrize("solver", ["cholesky", "conjugate-gradients"])
def test_a_fixed_kernel_and_penalty_are_plain_kernel_ridge(plain, solver):
    observed = plain[0]
    problem = Problem.of(observed, Scaling.of(observed))
    index, values, kernel = observed.cells.index, problem.values, 1.0
    for axis, length in enumerate(observed.shape):
        rows = profiles(index, values, [axis], length)
        kernel = kernel * RBF(4.0)(rows)[np.ix_(index[:, axis], index[:, axis])]
    expected = kernel @ np.linalg.solve(kernel + np.eye(len(kernel)) / 5, values)
    predictor = fit(observed, kernel=RBF(4.0), penalty=5.0, solver=solver).predictor
    scores = predictor.estimate(observed.cells, ALONE).scores
    np.testing.assert_allclose(predictor.stage.scaling.standardised(scores), expected, atol=0.02)


TINY = {
    "one cell": ([[0, 0]], [3.0]),
    "two cells": ([[0, 0], [1, 1]], [1.0, 2.0]),
    "one row": ([[0, 0], [0, 1], [0, 2]], [1.0, 2.0, 4.0]),
    "constant": ([[0, 0], [0, 1], [1, 0], [1, 1], [2, 1]], [7.0] * 5),
    "huge": ([[0, 0], [0, 1], [1, 0], [1, 1], [2, 1]], [1e300, -1e300, 3e299, 2e300, 0.0]),
    "small": ([[0, 0], [0, 1], [1, 0], [1, 1], [2, 1]], [1e-6, 2e-6, 3e-6, 1e-6, 5e-6]),
}


@pytest.mark.parametrize("name", TINY)
@pytest.mark.parametrize(
    "settings", [{}, {"solver": "conjugate-gradients"}, {"kernel": Linear()}], ids=str
)
def test_tiny_relations(name, settings):
    index, codes = map(np.array, TINY[name])
    sets = (Entities("a", tuple("pqr")), Entities("b", tuple("stu")))
    observed = Observations(("a", "b"), sets, (0, 1), Cells.at(index), codes, Real())
    estimate = fit(observed, **settings).predictor.estimate(everywhere(observed), ALONE)
    margin = np.ptp(codes)
    assert np.all(
        (codes.min() - margin <= estimate.scores) & (estimate.scores <= codes.max() + margin)
    )
    assert np.all(np.isfinite(estimate.spread) & (estimate.spread > 0))


def test_memory_counts_the_matrix_that_cholesky_needs(plain):
    usual, direct = (memory_needed(plain[0], Settings(solver=s)) for s in ("auto", "cholesky"))
    assert direct - usual >= 8 * len(plain[0]) ** 2
