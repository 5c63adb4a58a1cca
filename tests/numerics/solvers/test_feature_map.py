"""The learned feature map, against plain matrix products and against what generated its rows."""

import numpy as np
from scipy.special import softmax

from kernfill.numerics.solvers.feature_map import (
    FIRST_INPUT,
    UNITS,
    fit_feature_map,
    input_starts,
    outputs,
)

STARTS = input_starts(2, [3])


def inputs_of(keys, column):
    return keys, keys[:, :2], (np.arange(3) == column)[None]


def test_outputs_are_those_of_the_layers():
    weights = np.random.default_rng(0).normal(0, 0.2, (STARTS[-1], UNITS))
    keys = np.array([[0.3, 5.0, 1.0], [np.nan, 5.0, 7.0]])
    first, hidden, label = STARTS[:3]
    number = 0.3 * (weights[first + 1] + weights[first + 2]) + weights[first + 3 + 18]
    sums = np.array([number + weights[label + 2], weights[first] + weights[-1]]) + weights[hidden]
    for layer in weights[:FIRST_INPUT].reshape(-1, UNITS + 1, UNITS):
        sums = np.maximum(sums, 0) @ layer[:-1] + layer[-1]
    for classes, expected in ((0, sums[:, :1]), (4, softmax(sums[:, :4], axis=1))):
        found = outputs(weights, inputs_of(keys, 1), STARTS, classes)
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_an_interaction_is_learned_for_a_number_and_for_a_label():
    rng = np.random.default_rng(0)
    first, label = rng.normal(size=8000), rng.integers(3, size=8000)
    keys = np.column_stack([first, first * (label - 1), label])

    def learned(column, classes):
        inputs = inputs_of(keys[1000:], column)
        weights = fit_feature_map(inputs, STARTS, column, classes, 60_000, rng)
        return outputs(weights, inputs_of(keys[:1000], column), STARTS, classes)

    assert np.std(learned(1, 0)[:, 0] - keys[:1000, 1]) < 0.1
    assert np.mean(learned(2, 3).argmax(axis=1) == label[:1000]) > 0.93
