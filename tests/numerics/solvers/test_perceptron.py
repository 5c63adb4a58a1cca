"""The perceptron's hand-written derivatives, against differences, and its training."""

import numpy as np
from scipy.special import softmax

from kernfill.numerics.solvers.perceptron import Training, mixture


def test_a_mixture_and_its_slopes():
    logits, candidates = np.random.default_rng(0).standard_normal((2, 5, 4))

    def obvious(logits):
        return np.sum(softmax(logits, axis=1) * candidates, axis=1)

    means, slopes = mixture(logits, candidates)
    np.testing.assert_allclose(means, obvious(logits), atol=1e-6)
    differences = [(obvious(logits + step) - obvious(logits)) / 1e-6 for step in 1e-6 * np.eye(4)]
    np.testing.assert_allclose(slopes.T, differences, atol=1e-5)


def test_it_sets_out_from_the_constants_and_learns_from_examples_that_have_a_share():
    rng = np.random.default_rng(0)
    features, tasks = rng.standard_normal((2000, 2), np.float32), np.arange(2000) % 2
    constants = np.array([[0.0], [3.0]])
    truth = (np.abs(features[:, :1]) - features[:, 1:] + constants[tasks]).astype(np.float32)
    shares = (np.arange(2000) < 1500) * 1.0
    told = np.where(shares[:, None] > 0, truth, -truth)
    training = Training(features, tasks, shares, 16, lambda found, chosen: found - told[chosen])
    first, last = training.run(np.arange(2000), constants, [0, 400], rng)
    np.testing.assert_array_equal(first(features, tasks), constants[tasks])
    assert np.abs(last(features, tasks) - truth).mean() < 0.06
