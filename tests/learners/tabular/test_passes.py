"""The pieces of the table learner, each against a slow and obvious version."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime, minimize

from kernfill.data.spaces import Real
from kernfill.learners.tabular.blend import best_weights
from kernfill.learners.tabular.coding import NumberCoding
from kernfill.learners.tabular.leaves import Leaves
from kernfill.learners.tabular.metric import Metric, likelihood_gradient
from kernfill.learners.tabular.ridge import Design, Examples, Ridge, Variants, solve_design
from kernfill.learners.tabular.smoother import Lessons, Neighbours, Queries, Smoother, loss_gradient
from kernfill.learners.tabular.wide import fit_loadings, panels


@pytest.fixture
def examples():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(40, 3))
    parts = features, np.sin(features[:, :2]) + rng.normal(0, 0.2, (40, 2)), rng.random(40)
    return Examples(*(part.astype(np.float32) for part in parts))


METRIC = Metric(np.array([-1, -0.5, -2, -1.5]), np.array([0, 1, 1]))


def covariance(logs, examples):
    distances = np.abs(examples.features[:, None] - examples.features) @ np.exp(logs[METRIC.groups])
    noise = Metric(logs, METRIC.groups).noise(examples.doubts.astype(np.float64))
    return np.exp(-distances) + np.diag(noise)


def test_the_metric_follows_the_marginal_likelihood(examples):
    def loss(logs):
        matrix, targets = covariance(logs, examples), examples.targets
        fit = np.sum(targets * np.linalg.solve(matrix, targets))
        return np.linalg.slogdet(matrix)[1] + 40 * np.log(fit)

    slope = likelihood_gradient(METRIC, examples.features, examples.targets, examples.doubts)
    np.testing.assert_allclose(slope, approx_fprime(METRIC.logs, loss, 1e-6), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("largest_leaf", [100, 20])
def test_a_row_left_out_is_predicted_as_by_refitting_even_from_other_features(
    examples, largest_leaf
):
    leaves, order = Leaves.of(examples.features, np.ones(3), largest_leaf)
    examples, varied = examples[order], np.arange(0, 40, 3)
    asked = examples.features.copy()
    asked[varied] = np.random.default_rng(1).normal(size=(len(varied), 3))
    start = Ridge(np.arange(3), np.ones(3, np.float32), np.zeros(0), np.zeros(0))
    variants = Variants(varied, asked[varied])
    _, left_out = solve_design(Design(start, METRIC), examples, leaves, variants)
    matrix = covariance(METRIC.logs, examples)
    for row, leaf in enumerate(leaves.find(asked)):
        members = np.arange(40)[leaves.slices[leaf]]
        rest, mean = members[members != row], examples.targets[members].mean(axis=0)
        solved = np.linalg.solve(matrix[np.ix_(rest, rest)], examples.targets[rest] - mean)
        kernel = np.exp(-np.abs(examples.features[rest] - asked[row]) @ METRIC.weights)
        np.testing.assert_allclose(left_out[row], mean + kernel @ solved, atol=1e-4)


@pytest.mark.parametrize("labels", [0, 3])
def test_the_smoother_follows_its_loss(labels):
    rng = np.random.default_rng(0)
    values, rarities = rng.normal(size=(2, 30, 2))
    queries = Queries(values, rng.choice([0, 1, np.nan], (30, 2)), rarities, rng.normal(size=30))
    outcomes = rng.integers(3, size=30).astype(np.int32 if labels else np.float32)
    truth = np.eye(3)[outcomes] if labels else outcomes[:, None]
    lessons = Lessons(queries, rng.random(truth.shape), truth, np.arange(30), np.zeros(30, int))
    among = Neighbours.of(values, queries.keys, outcomes, labels)

    def loss(point):
        smoothed = Smoother(point[:8].reshape(4, 2), point[8:]).smooth(
            queries, among, np.arange(30)
        )
        return np.sum((smoothed.applied(lessons.prior) - truth) ** 2) / 2

    point = rng.normal(0, 0.4, 11)
    smoother = Smoother(point[:8].reshape(4, 2), point[8:])
    by_weight, by_gate = loss_gradient(smoother, lessons, among, np.arange(30), 1.0)
    expected = [(loss(point + step) - loss(point - step)) / 0.02 for step in 0.01 * np.eye(11)]
    np.testing.assert_allclose([*by_weight.ravel(), *by_gate], expected, atol=2e-3)


def test_the_weights_of_a_blend_are_the_best_on_the_simplex():
    rng = np.random.default_rng(0)
    shared, own = rng.normal(size=5000), rng.normal(size=(4, 5000))
    errors = shared * np.array([[1], [1], [1], [3]]) + own * np.array([[1], [1.5], [2], [1]])
    best = minimize(
        lambda weights: np.mean((weights @ errors) ** 2),
        np.full(4, 0.25),
        bounds=[(0, 1)] * 4,
        constraints={"type": "eq", "fun": lambda weights: weights.sum() - 1},
    )
    np.testing.assert_allclose(best_weights(errors[:, :, None]), best.x, atol=0.01)


def test_leaves_are_even_and_rows_find_their_own():
    features = np.random.default_rng(0).normal(size=(1001, 4)).astype(np.float32)
    leaves, order = Leaves.of(features, np.ones(4), 200)
    assert set(np.diff(leaves.bounds)) == {125, 126}
    np.testing.assert_array_equal(leaves.find(features[order]), leaves.holding(np.arange(1001)))


def test_only_skewed_numbers_are_warped():
    normal = np.random.default_rng(0).normal(size=2000)
    assert NumberCoding.of(normal, Real()).softness == 0
    coding = NumberCoding.of(np.exp(normal), Real())
    assert np.corrcoef(coding.warped(coding.plain(np.exp(normal))), normal)[0, 1] > 0.98


def test_loadings_grade_themselves_honestly():
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(40, 4)) @ rng.normal(size=(4, 100)) / 2 + rng.normal(0, 0.3, (40, 100))
    gaps = rng.random(truth.shape) < 0.25
    loadings, left_out = fit_loadings(np.where(gaps, np.nan, truth))
    actual = np.std((loadings.predict(np.where(gaps, np.nan, truth)) - truth)[gaps])
    assert actual < 0.36
    assert np.std((left_out - truth)[~gaps]) == pytest.approx(actual, rel=0.07)


def test_each_column_has_one_panel_and_meets_its_twin_there():
    twins = np.tile(np.random.default_rng(0).normal(size=(200, 51)), 2)
    found = panels(twins)
    assert sorted(np.concatenate([own for own, _ in found])) == list(range(102))
    assert all(set((own + 51) % 102) <= {*own, *guests} for own, guests in found)
