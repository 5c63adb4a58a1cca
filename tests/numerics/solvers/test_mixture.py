"""The mixtures against SciPy's Gaussians, and against what generated their rows."""

import numpy as np
from scipy.special import softmax
from scipy.stats import multivariate_normal

from kernfill.numerics.linalg.gaussians import expectations, first_label_slot
from kernfill.numerics.solvers.mixture import Level, grow_mixtures

EDGES = np.array([0, 2])
UNBENT = np.tile(np.array([-99, 99, 0, 0], np.float32), (3, 1))


def two_lines(rows):
    """The label says whether the second number rises or falls with the first."""
    rng = np.random.default_rng(0)
    labels, first = rng.integers(2, size=rows), rng.normal(size=rows)
    second = first * (2 * labels - 1) + rng.normal(0, 0.2, rows)
    numbers = np.column_stack([first, second, first + rng.normal(size=rows)]).astype(np.float32)
    gaps = rng.random((rows, 4)) < 0.25
    seen = np.where(gaps[:, 3], -1, labels).astype(np.int32)[:, None]
    return numbers, np.where(gaps[:, :3], np.float32(np.nan), numbers), seen


def expect(blocks, numbers, labels, edges=EDGES):
    shares = np.ones((1, len(numbers)), np.float32)
    (moments,), (chances,) = expectations([blocks[None]], shares, numbers, labels, edges, UNBENT)
    return moments, chances


def conditioned(slots, row, label):
    """One component's log weight, and its mean, variance and chances for the gaps, the slow way."""
    mean, precision = slots[1:4], np.zeros((3, 3))
    precision[np.tril_indices(3)] = slots[4 : first_label_slot(3)]
    covariance = np.linalg.inv(precision + np.tril(precision, -1).T)
    seen, log_chances = ~np.isnan(row), slots[first_label_slot(3) :]
    weight = slots[0] + np.linalg.slogdet(covariance)[1] / 2 + (log_chances[label] * (label >= 0))
    own = covariance[np.ix_(seen, seen)]
    if seen.any():
        weight += multivariate_normal(mean[seen], own).logpdf(row[seen])
    slopes = covariance[:, seen] @ np.linalg.inv(own)
    variances = np.diag(covariance - slopes @ covariance[seen])
    return weight, mean + slopes @ (row - mean)[seen], variances, np.exp(log_chances)


def test_expectations_are_those_of_the_mixture():
    _, numbers, labels = two_lines(300)
    (blocks,) = grow_mixtures(numbers, labels, EDGES, [Level(20, 5, 300)], np.random.default_rng(0))
    moments, chances = expect(blocks, numbers, labels)
    components = blocks.transpose(0, 2, 1).reshape(32, -1)[:20].astype(np.float64)
    for at in range(20):
        parts = [conditioned(slots, numbers[at], labels[at, 0]) for slots in components]
        logs, means, variances, own_chances = map(np.array, zip(*parts, strict=True))
        weights, gaps = softmax(logs), np.isnan(numbers[at])
        expected = np.array([weights @ means, weights @ (means**2 + variances)])
        np.testing.assert_allclose(moments[:2, at, gaps], expected[:, gaps], atol=1e-3)
        np.testing.assert_allclose(chances[at], weights @ own_chances * (labels[at] < 0), atol=1e-3)


def test_a_finer_level_finds_what_one_gaussian_cannot():
    truth, numbers, labels = two_lines(600)
    levels = [Level(1, 8, 600), Level(8, 15, 600)]
    grown = grow_mixtures(numbers, labels, EDGES, levels, np.random.default_rng(0))
    asked = np.isnan(numbers[:, 1]) & ~np.isnan(numbers[:, 0]) & (labels[:, 0] >= 0)
    single, finer = (
        np.std((expect(own, numbers, labels)[0][0] - truth)[asked, 1]) for own in grown
    )
    assert finer < 0.4 and single > 0.8


def test_one_gaussian_recovers_the_moments_despite_gaps():
    truth, numbers, _ = two_lines(4000)
    none = np.empty((4000, 0), np.int32)
    level = Level(1, 20, 4000, strength=0.01)
    (blocks,) = grow_mixtures(numbers, none, EDGES[:1], [level], np.random.default_rng(0))
    expected = np.linalg.inv(np.cov(truth.T))[np.tril_indices(3)]
    np.testing.assert_allclose(blocks[0, 4:, 0], expected, atol=0.08)
    np.testing.assert_allclose(blocks[0, 1:4, 0], truth.mean(axis=0), atol=0.05)
