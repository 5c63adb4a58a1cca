"""The pieces of the table learner, each against a slow and obvious version."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import approx_fprime, minimize

from kernfill.data.spaces import Categorical, Real
from kernfill.kernels.tiles import matching_sums, tiled
from kernfill.learners.tabular.blend import best_weights
from kernfill.learners.tabular.coding import NumberCoding, RowCoding, coding_of
from kernfill.learners.tabular.density import Density, fit_member
from kernfill.learners.tabular.leaves import Leaves
from kernfill.learners.tabular.ridge import Examples, Metric
from kernfill.learners.tabular.rows import LeftOutRows, TrainingRows
from kernfill.learners.tabular.smoother import Neighbours, Probes, Smoother
from kernfill.learners.tabular.wide import fit_loadings, panels
from kernfill.learners.tabular.workload import Workload
from kernfill.numerics.parallel import Resources


@pytest.fixture
def examples():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(40, 3))
    parts = features, np.sin(features[:, :2]) + rng.normal(0, 0.2, (40, 2)), rng.random(40)
    parts = [part.astype(np.float32) for part in parts]
    return Examples(*parts, np.zeros(40, bool), parts[0])


THREADS = Resources(jobs=3)
METRIC = Metric(
    np.arange(3), np.ones(3, np.float32), np.array([0, 1, 1]), None, np.array([-1, -0.5, -2, -1.5])
)


def covariance(logs, examples):
    distances = np.abs(examples.features[:, None] - examples.features) @ np.exp(logs[METRIC.groups])
    noise = replace(METRIC, logs=logs).noise(examples.variances.astype(np.float64))
    return np.exp(-distances) + np.diag(noise)


def test_the_metric_follows_the_marginal_likelihood(examples):
    def loss(logs):
        matrix, targets = covariance(logs, examples), examples.targets
        fit = np.sum(targets * np.linalg.solve(matrix, targets))
        return np.linalg.slogdet(matrix)[1] + 40 * np.log(fit)

    slope = METRIC.gradient(examples.features, examples.targets, examples.variances)
    np.testing.assert_allclose(slope, approx_fprime(METRIC.logs, loss, 1e-6), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("largest_leaf", [100, 20])
def test_a_row_left_out_is_predicted_as_by_refitting_even_from_other_features(
    examples, largest_leaf
):
    leaves, order = Leaves.of(examples.features, np.ones(3), largest_leaf)
    examples, varied = examples[order], np.arange(0, 40, 3)
    asked = examples.features.copy()
    asked[varied] = np.random.default_rng(1).normal(size=(len(varied), 3))
    examples = replace(examples, masked=np.isin(np.arange(40), varied), queries=asked)
    _, left_out = METRIC.solve(examples, leaves)
    matrix = covariance(METRIC.logs, examples)
    for row, leaf in enumerate(leaves.find(asked)):
        members = np.arange(40)[leaves.slices[leaf]]
        rest, mean = members[members != row], examples.targets[members].mean(axis=0)
        solved = np.linalg.solve(matrix[np.ix_(rest, rest)], examples.targets[rest] - mean)
        kernel = np.exp(-np.abs(examples.features[rest] - asked[row]) @ METRIC.factors)
        np.testing.assert_allclose(left_out[row], mean + kernel @ solved, atol=1e-4)


@pytest.mark.parametrize("labels", [0, 3])
def test_the_smoother_follows_its_loss(labels):
    rng = np.random.default_rng(0)
    values, rarities = rng.normal(size=(2, 30, 2))
    keys, variances = rng.choice([0, 1, np.nan], (30, 2)), rng.normal(size=30)
    outcomes = rng.integers(3, size=30).astype(np.float32)
    truth = np.eye(3)[outcomes.astype(int)] if labels else outcomes[:, None]
    prior = rng.random(truth.shape)
    probes = Probes(values, keys, rarities, variances, prior, np.zeros(30, int), np.arange(30))
    among = Neighbours(np.dstack([values, keys]), outcomes, labels, slice(0, 30))

    def loss(point):
        smoothed = Smoother(point[:8].reshape(4, 2), point[8:]).smooth(probes, [among])
        return np.sum((smoothed.applied(prior) - truth) ** 2) / 2

    point = rng.normal(0, 0.4, 11)
    smoother = Smoother(point[:8].reshape(4, 2), point[8:])
    by_weight, by_gate = smoother.gradient(probes, np.arange(30), truth, among, np.ones(30))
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
    assert NumberCoding.of(normal, (-np.inf, np.inf)).softness == 0
    coding = NumberCoding.of(np.exp(normal), (-np.inf, np.inf))
    warped = RowCoding.of([coding]).rows(np.exp(normal)[:, None]).warped[:, 0]
    assert np.corrcoef(warped, normal)[0, 1] > 0.98


def test_loadings_grade_themselves_honestly():
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(40, 4)) @ rng.normal(size=(4, 100)) / 2 + rng.normal(0, 0.3, (40, 100))
    gaps = rng.random(truth.shape) < 0.25
    loadings, left_out = fit_loadings(np.where(gaps, np.nan, truth))
    actual = np.std((loadings.predict(np.where(gaps, np.nan, truth)) - truth)[gaps])
    assert actual < 0.36
    assert np.std((left_out - truth)[~gaps]) == pytest.approx(actual, rel=0.07)


def test_each_column_has_one_panel_and_meets_its_copy_there():
    copies = np.tile(np.random.default_rng(0).normal(size=(200, 51)), 2)
    found = panels(copies)
    assert sorted(np.concatenate([own for own, _ in found])) == list(range(102))
    assert all(set((own + 51) % 102) <= {*own, *inputs} for own, inputs in found)


def test_each_cell_left_out_is_answered_as_if_it_were_blank():
    rng = np.random.default_rng(0)
    causes = rng.normal(size=(150, 2)) @ rng.normal(size=(2, 6)) + rng.normal(0, 0.3, (150, 6))
    labels = [np.digitize(causes[:, 4], [0]), np.digitize(causes[:, 5], [-0.5, 0, 0.5])]
    codes = np.column_stack([causes[:, :3], np.exp(causes[:, 3]), *labels])
    codes[rng.random(codes.shape) < 0.3] = np.nan
    spaces = [*[Real()] * 4, Categorical(range(2)), Categorical(range(4))]
    coding = RowCoding.of([coding_of(*pair) for pair in zip(codes.T, spaces, strict=True)])
    rows, folds = coding.rows(codes), np.arange(150) % 4
    work = Workload(150, 8, (4, 32), 3, 512, 1, 128, 12)
    members = [fit_member(coding, rows[folds != at % 4], work, at < 4, rng) for at in range(8)]
    training = TrainingRows(Density.of(coding, members, 4).weighed(rows, folds, rng, THREADS), rows)
    left_out = LeftOutRows.of(training, folds, THREADS)
    for column in range(6):
        seen, others = np.flatnonzero(~np.isnan(codes[:, column])), coding.owners != column
        slow, posterior = training.queries(rows[seen].blanked(np.arange(6) == column), folds[seen])
        fast = left_out.queries(column, seen)
        np.testing.assert_allclose(fast.features[:, others], slow.features[:, others], atol=2e-3)
        found = training.density.candidates(left_out.posterior, column, seen)
        for own, expected in zip(
            found, training.density.candidates(posterior, column), strict=True
        ):
            np.testing.assert_allclose(own, expected, atol=2e-3, rtol=2e-3)


def test_a_sample_of_the_neighbours_gives_nearly_the_whole_sums():
    rng = np.random.default_rng(0)
    terms, tiles = rng.integers(3, size=(200, 2, 5)), tiled(rng.integers(3, size=(1024, 4)))
    weights = rng.lognormal(0, 2, (200, 1024))
    whole, sampled = (matching_sums(terms, tiles, weights, runs).sum(axis=0) for runs in (64, 12))
    assert (whole != sampled).all()
    np.testing.assert_allclose(sampled, whole, rtol=0.04)
