import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit

from kernfill.numerics.solvers.logistic import Group, solve_logistic


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_reaches_the_optimum_that_a_generic_solver_finds(dtype):
    rng = np.random.default_rng(0)
    design, offset, weights = rng.normal(size=(300, 5)), rng.normal(size=300), rng.random(300) * 3
    truth = rng.random(300) < expit(offset + design @ [2, -1, 0, 1, 0.5])
    ridge = np.array([0.1, 0.1, 8, 8, 8])

    def objective(coefficients):
        margins = np.where(truth, 1, -1) * (offset + design @ coefficients)
        return weights @ np.logaddexp(0, -margins) + ridge @ coefficients**2 / 2

    groups = Group(2, 0.1), Group(3, 8)
    solution = solve_logistic(design.astype(dtype), truth, weights, offset, groups)
    assert solution.converged
    np.testing.assert_allclose(solution.coefficients, minimize(objective, np.zeros(5)).x, atol=1e-3)


def test_learned_penalties_shrink_noise_and_spare_signal():
    rng = np.random.default_rng(1)
    design, ones, zeros = rng.normal(size=(600, 43)), np.ones(600), np.zeros(600)
    truth = rng.random(600) < expit(design[:, :3] @ [2, -2, 1.5])
    fixed, learned = (
        solve_logistic(design, truth, ones, zeros, [Group(3, 30, learn), Group(40, 30, learn)])
        for learn in (False, True)
    )
    true = np.append([2, -2, 1.5], np.zeros(40))
    assert (
        np.linalg.norm(learned.coefficients - true) < np.linalg.norm(fixed.coefficients - true) / 2
    )


def test_separable_classes_and_a_far_offset_converge():
    design = np.array([[1.0, -1], [1, -2], [1, 1], [1, 2]])
    solution = solve_logistic(
        design, design[:, 1] > 0, np.ones(4), np.full(4, 40.0), [Group(2, 1e-3)]
    )
    assert solution.converged
    assert np.array_equal(40 + design @ solution.coefficients > 0, design[:, 1] > 0)
