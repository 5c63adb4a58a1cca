from dataclasses import replace

import cvxpy
import numpy as np
import pytest

from kernfill.data.observations import UNKNOWN, Cells, Entities, Observations
from kernfill.data.spaces import Binary, Categorical, Count, Ordinal, Real, Sets, Strings, Vector
from kernfill.data.table import Table
from kernfill.errors import ConvergenceWarning, InputError
from kernfill.kernels import RBF, Linear, Polynomial, Substring
from kernfill.learners import registry
from kernfill.learners.base import Source
from kernfill.learners.settings import Settings
from kernfill.numerics.parallel import Resources

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
mmr, mmmvm = registry.MMR(), registry.MMMVM()
both = pytest.mark.parametrize("learner", [mmr, mmmvm], ids=["mmr", "mmmvm"])

HERE = Resources()
LABELS = Categorical(tuple("abc"))
MIXED = Vector(("label", "size"), (LABELS, Real()))
SPACES = {
    "binary": (Binary((False, True)), lambda kind: kind % 2),
    "categorical": (LABELS, lambda kind: kind),
    "ordinal": (Ordinal((1, 2, 5)), lambda kind: kind**2 + 1),
    "count": (Count(), lambda kind: 7 * kind),
    "huge": (Real(), lambda kind: 1e300 * (kind - 1)),
    "tiny": (Real(), lambda kind: 1e-6 * kind),
    "set": (Sets.of(("x", "y")), lambda kind: np.column_stack([kind % 2, kind // 2])),
    "mixed": (MIXED, lambda kind: np.column_stack([kind, 0.5 * kind])),
    "listed": (
        replace(MIXED, combinations=np.array([[0, 0], [1, 0.5], [2, 1]])),
        lambda kind: np.column_stack([kind, 0.5 * kind]),
    ),
    "strings": (Strings(("p", "q", "r"), np.array([[1, 0], [0.6, 0.8], [0, 1]])), lambda k: k),
}


def entities(count, **side):
    return Entities("things", tuple(map(str, range(count))), **side)


def planted(shape=(30, 24), kind="categorical"):
    """Every cell of a relation whose value follows from its entities' positions modulo 3."""
    index = np.argwhere(np.ones(shape))
    space, value = SPACES[kind]
    codes = value(index.sum(axis=1) % 3).astype(float)
    keys, sets = tuple("uvw"[: len(shape)]), tuple(map(entities, shape))
    return Observations(keys, sets, tuple(range(len(shape))), Cells.at(index), codes, space)


def halves(whole):
    seen = np.random.default_rng(0).random(len(whole)) < 0.6
    return whole.subset(seen), whole.subset(~seen)


def fit(learner, /, seen, held_out=None, resources=HERE, kernels=None, **settings):
    held_out = np.arange(len(seen)) % 5 == 1 if held_out is None else held_out
    settings = Settings(**{"effort": "quick", **settings})
    return learner.fit(seen, held_out, settings, resources, kernels)


def accuracy(predictor, test):
    found = predictor.estimate(test.cells, HERE).decoded(test.space)
    return np.mean(np.abs(found - test.codes) <= 0.2 * np.ptp(test.codes, axis=0))


@both
@pytest.mark.parametrize("kind", SPACES)
@pytest.mark.parametrize("value_kernel", [None, RBF(1.0)], ids=["default", "rbf"])
def test_every_space_is_learned(learner, kind, value_kernel):
    seen, test = halves(planted((21, 18), kind))
    assert accuracy(fit(learner, seen, value_kernel=value_kernel).predictor, test) > 0.9


@both
def test_three_axes(learner):
    seen, test = halves(planted((12, 9, 6)))
    assert accuracy(fit(learner, seen).predictor, test) > 0.9


def noisy(space):
    seen = halves(planted((7, 6)))[0]
    codes = np.random.default_rng(1).integers(space.size, size=len(seen)).astype(float)
    seen = replace(seen, space=space, codes=codes)
    grid = np.zeros((7, 6, space.size))
    grid[tuple(seen.cells.index.T)] = space.embed(codes) - space.embed(codes).mean(axis=0)
    return seen, grid.reshape(7, -1), grid.transpose(1, 0, 2).reshape(6, -1)


def test_mmr_on_two_labels_is_the_svm_without_bias():
    seen, rows, columns = noisy(Binary((-1, 1)))
    every = planted((7, 6)).cells
    features = np.einsum("ar,bc->abrc", rows, columns).reshape(42, -1)
    weights = cvxpy.Variable(features.shape[1])
    margins = cvxpy.multiply(2 * seen.codes - 1, features[seen.cells.index @ [6, 1]] @ weights)
    loss = cvxpy.sum_squares(weights) / 2 + 0.1 * cvxpy.sum(cvxpy.pos(1 - margins))
    cvxpy.Problem(cvxpy.Minimize(loss)).solve()
    scores = fit(mmr, seen, kernel=Linear(), penalty=0.1).predictor.estimate(every, HERE).scores
    np.testing.assert_allclose(scores[:, 1], features @ weights.value, atol=0.02)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("diagonals", [False, True])
@pytest.mark.parametrize("solver", ["auto", "frank-wolfe-line-search"])
def test_mmmvm_with_every_setting_given_is_the_thesis(axis, diagonals, solver):
    seen, *profiles = noisy(LABELS)
    kernel, value_kernel = RBF(2.0), Polynomial(4).normalized()
    index, every = seen.cells.index, planted((7, 6)).cells
    groups = index.sum(axis=1) if diagonals else index[:, 1 - axis]
    similar, alike = kernel(profiles[1 - axis]), value_kernel(np.eye(3))[seen.codes.astype(int)]

    def between(cells):
        same = np.equal.outer(cells[:, axis], index[:, axis])
        return same * similar[np.ix_(cells[:, 1 - axis], index[:, 1 - axis])]

    matrix = between(index) * alike[:, seen.codes.astype(int)]
    dual = cvxpy.Variable(len(seen), nonneg=True)
    objective = cvxpy.quad_form(dual, cvxpy.psd_wrap(matrix)) / 2 - cvxpy.sum(dual)
    budgets = [np.equal.outer(np.unique(groups), groups) @ dual <= 0.5]
    cvxpy.Problem(cvxpy.Minimize(objective), budgets).solve()
    given = {"kernel": kernel, "value_kernel": value_kernel, "penalty": 0.5, "solver": solver}
    fitted = fit(
        mmmvm, seen, learners_per=axis, slack_groups=groups if diagonals else None, **given
    )
    expected = between(every.index) * dual.value @ alike
    np.testing.assert_allclose(fitted.predictor.estimate(every, HERE).scores, expected, atol=0.04)


@both
def test_a_symmetric_relation_answers_both_orders_alike(learner):
    whole = planted((30, 30))
    upper = whole.subset(whole.cells.index[:, 0] <= whole.cells.index[:, 1])
    shared = {"entity_sets": (entities(30),), "set_of_axis": (0, 0), "symmetric": (0, 1)}
    seen, test = halves(replace(upper, **shared))
    predictor = fit(learner, seen).predictor
    scores = predictor.estimate(whole.cells, HERE).scores.reshape(30, 30, 3)
    np.testing.assert_array_equal(scores, scores.transpose(1, 0, 2))
    assert accuracy(predictor, test) > 0.9


@both
def test_a_held_out_value_is_not_seen_by_its_own_estimate(learner):
    seen = halves(planted())[0]
    held_out = np.arange(len(seen)) % 5 == 1
    changed = replace(seen, codes=np.where(held_out, 0.0, seen.codes))
    given = {"kernel": RBF(), "penalty": 1.0, "learners_per": 0}
    first, second = (fit(learner, one, held_out, **given).held_out for one in (seen, changed))
    np.testing.assert_array_equal(first.scores, second.scores)


@both
def test_a_seed_reproduces_a_fit_and_a_cell_is_answered_alone(learner):
    seen, test = halves(planted(kind="count"))
    together = fit(learner, seen).predictor.estimate(test.cells, HERE)
    alone = fit(learner, seen, resources=Resources(jobs=2)).predictor.estimate(
        test.cells[5:6], HERE
    )
    assert (alone.scores[0], alone.spread[0]) == (together.scores[5], together.spread[5])
    assert (together.spread > 0).all()


@both
def test_side_information_places_entities_that_have_no_cells(learner):
    whole = planted()
    noise = np.random.default_rng(0).random(30)
    features = Table(("kind", "noise"), (LABELS, Real()), np.c_[np.arange(30) % 3, noise])
    whole = replace(whole, entity_sets=(entities(30, features=features), entities(24)))
    new = whole.cells.index[:, 0] >= 24
    seen = whole.subset(~new)
    fitted = fit(learner, seen, seen.cells.index[:, 0] >= 18, effort="normal")
    assert accuracy(fitted.predictor, whole.subset(new)) > 0.9
    queries = Cells.at(np.array([[0, 0], [29, 0], [UNKNOWN, 0], [0, UNKNOWN]]))
    sources = fitted.predictor.estimate(queries, HERE).source.tolist()
    assert sources == [Source.MODEL, Source.FEATURES, Source.BASELINE, Source.BASELINE]
    assert fitted.influence["similar u, by side information"] > 0
    assert sum(fitted.influence.values()) == pytest.approx(1)


def true_kernels(*counts):
    kernels = [np.equal.outer(np.arange(n) % 3, np.arange(n) % 3).astype(float) for n in counts]
    return kernels, kernels


@both
def test_learned_kernels_are_used_where_they_win(learner):
    whole = planted((60, 60))
    seen = whole.subset(np.random.default_rng(0).random(len(whole)) < 0.04)
    own, learned = fit(learner, seen), fit(learner, seen, kernels=true_kernels(60, 60))
    assert accuracy(learned.predictor, whole) > accuracy(own.predictor, whole) + 0.1


@pytest.mark.parametrize(("learner", "axis"), [(mmr, None), (mmmvm, 0), (mmmvm, 1)])
@pytest.mark.parametrize("kind", ["categorical", "count"])
@pytest.mark.parametrize("learned", [False, True])
def test_folding_in_learns_new_entities_and_changes_no_others(learner, axis, kind, learned):
    seen, test = halves(planted((33, 24), kind))
    is_new = seen.cells.index[:, 0] >= 30
    old = replace(seen.subset(~is_new), entity_sets=(entities(30), entities(24)))
    kernels = true_kernels(30, 24) if learned else None
    before = fit(learner, old, learners_per=axis, kernels=kernels).predictor
    after = before.folded_in(seen.subset(is_new), HERE)
    asked = test.cells[test.cells.index[:, 0] < 30]
    scores = [predictor.estimate(asked, HERE).scores for predictor in (before, after)]
    np.testing.assert_allclose(*scores, atol=1e-4)
    assert accuracy(after, test.subset(test.cells.index[:, 0] >= 30)) > 0.8
    vectors = after.entity_vectors(0)
    products = vectors[30] @ vectors[:30].T
    assert products[::3].mean() > max(products[1::3].mean(), products[2::3].mean())


@both
@pytest.mark.parametrize("kind", ["binary", "mixed"])
@pytest.mark.parametrize("cells", [[0], [0, 1], [0, 2, 4]])
@pytest.mark.parametrize("value_kernel", [None, RBF()], ids=["default", "rbf"])
def test_a_handful_of_cells(learner, kind, cells, value_kernel):
    whole = planted((3, 2), kind)
    seen = whole.subset(np.array(cells))
    for held_out in (np.arange(len(cells)) == 0, np.zeros(len(cells), dtype=bool)):
        fitted = fit(learner, seen, held_out, value_kernel=value_kernel)
        assert len(fitted.held_out) == held_out.sum()
        assert np.isfinite(fitted.predictor.estimate(whole.cells, HERE).scores).all()
        assert np.isfinite(fitted.predictor.entity_vectors(0)).all()
        assert len(fitted.predictor.estimate(whole.cells[:0], HERE)) == 0


@both
def test_a_large_relation_is_tuned_on_a_sample(learner, monkeypatch):
    monkeypatch.setattr("kernfill.learners.max_margin.relation._CELLS_TO_TUNE_MMR", 250)
    monkeypatch.setattr("kernfill.learners.max_margin.relation._CELLS_TO_TUNE_SWARM", 250)
    seen, test = halves(planted())
    fitted = fit(learner, seen)
    assert np.mean(fitted.held_out.decoded(LABELS) == seen.codes[1::5]) > 0.9
    assert accuracy(fitted.predictor, test) > 0.9


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"solver": "cholesky"}, "is for least squares"),
        ({"penalty": 0.0}, "above 0"),
        ({"learners_per": 2}, "choose 0 for u, 1 for v"),
        ({"slack_groups": np.arange(5)}, "720 observed cells"),
        ({"slack_groups": np.zeros(720, dtype=int)}, "cells 1 and 2 share .*Remark 92"),
        ({"value_kernel": np.eye(4)}, "4 rows, but the values have 3 labels"),
        ({"value_kernel": 1 - np.eye(3)}, "positive semi-definite"),
        ({"kernel": Substring()}, "takes strings"),
        ({"kernel": Polynomial(60)}, "too large"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(InputError, match=message):
        fit(mmmvm, planted(), **settings)


def test_mmr_has_no_partition():
    with pytest.raises(InputError, match="choose the learner mmmvm"):
        fit(mmr, planted(), learner="mmr", learners_per=0)


def test_stopping_short_warns(monkeypatch):
    monkeypatch.setattr("kernfill.numerics.solvers.box.MAX_FRANK_WOLFE_STEPS", 1)
    with pytest.warns(ConvergenceWarning, match="use the solver coordinate"):
        fit(mmr, planted(), solver="frank-wolfe")


def test_mmmvm_needs_no_kernel_for_its_learners():
    tall = replace(planted(), entity_sets=(entities(100_000), entities(24)))
    assert mmmvm.memory(tall, Settings(), HERE) < 10**7
    assert mmr.memory(tall, Settings(), HERE) > 10**10
    fitted = fit(mmmvm, tall, resources=Resources(memory=10**8))
    assert accuracy(fitted.predictor, tall) > 0.9


def test_a_worker_killed_mid_fit_changes_nothing(client, kill_worker):
    seen, test = halves(planted(kind="count"))
    rounds = []

    def progress(task, done, total):
        if task == "fitting MMMVM":
            rounds.append(done)
            if len(rounds) == 2:
                kill_worker()

    there = fit(mmmvm, seen, resources=Resources(client=client, progress=progress)).predictor
    scores = [one.estimate(test.cells, HERE).scores for one in (there, fit(mmmvm, seen).predictor)]
    np.testing.assert_array_equal(*scores)
