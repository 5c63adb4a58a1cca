import numpy as np
import pytest

from kernfill.numerics.solvers.conjugate_gradients import conjugate_gradients

rng = np.random.default_rng(0)
ROOT = rng.normal(size=(40, 60))
MATRIX = ROOT @ ROOT.T
RIGHT = rng.normal(size=(40, 3)) * [1, 0, 50]


@pytest.mark.parametrize("right_side", [RIGHT, RIGHT[:, 0], RIGHT[:, 1]])
def test_equals_a_direct_solve(right_side):
    solution = conjugate_gradients(MATRIX.dot, right_side, tolerance=1e-12)
    assert solution.converged
    np.testing.assert_allclose(
        solution.coefficients, np.linalg.solve(MATRIX, right_side), atol=1e-8
    )


def test_the_inverse_as_preconditioner_needs_one_step():
    inverse = np.linalg.inv(MATRIX)
    assert conjugate_gradients(MATRIX.dot, RIGHT, preconditioner=inverse.dot).iterations == 1


def test_a_start_at_the_solution_needs_no_step():
    start = np.linalg.solve(MATRIX, RIGHT)
    assert conjugate_gradients(MATRIX.dot, RIGHT, start=start).iterations == 0


def test_stopping_early_reports_the_residual():
    solution = conjugate_gradients(MATRIX.dot, RIGHT, max_iterations=3)
    residual = np.linalg.norm(RIGHT - MATRIX @ solution.coefficients) / np.linalg.norm(RIGHT)
    assert not solution.converged
    assert solution.gap == pytest.approx(residual)
