import numpy as np
from scipy.optimize import minimize

from kernfill.numerics.solvers.newton import log_size_regression
from kernfill.numerics.standardising import mean_and_deviation, standardised


def test_the_size_regression_agrees_with_a_general_optimiser_under_bounds():
    rng = np.random.default_rng(0)
    design = np.column_stack([rng.normal(size=(400, 2)), np.ones(400)])
    sizes = rng.exponential(np.exp(design @ [0.7, -0.5, 3.0]))
    penalty, prior, lower = 5 * np.eye(3), np.array([0.5, 0.5, 0]), np.array([0, 0.1, -np.inf])

    def loss(weights):
        linear, away = design @ weights, weights - prior
        return np.sum(linear + sizes / np.exp(linear)) + away @ penalty @ away / 2

    expected = minimize(loss, prior, bounds=[(least, None) for least in lower]).x
    found = log_size_regression(design, sizes, penalty, prior, lower, tolerance=1e-8)
    np.testing.assert_allclose(found, expected, atol=1e-3)
    assert found[1] == 0.1


def test_values_of_any_magnitude_are_standardised_alike():
    values = np.array([-1.0, 0.5, 1.0, 1.0])[:, None] * [1e-300, 1, 1.7e308]
    standard = standardised(values, *mean_and_deviation(values))
    np.testing.assert_allclose(standard, np.tile(standard[:, [1]], 3))
    np.testing.assert_allclose(standard.std(axis=0), 1)
