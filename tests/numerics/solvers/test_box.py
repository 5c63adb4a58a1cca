import cvxpy
import numpy as np
import pytest

from kernfill.numerics.solvers.box import solve_box

METHODS = ["coordinate", "frank-wolfe", "frank-wolfe-line-search"]


@pytest.fixture(scope="module")
def svm():
    """Points, labels, and the primal SVM without bias solved by cvxpy at C = 0.5."""
    random = np.random.default_rng(0)
    points = random.normal(size=(30, 4))
    labels = np.sign(points[:, 0] + random.normal(size=30))
    weights = cvxpy.Variable(4)
    hinge = cvxpy.pos(1 - cvxpy.multiply(labels, points @ weights))
    primal = cvxpy.Problem(cvxpy.Minimize(cvxpy.sum_squares(weights) / 2 + 0.5 * cvxpy.sum(hinge)))
    primal.solve()
    return labels[:, None] * points, weights.value, primal.value


@pytest.mark.parametrize("method", METHODS)
def test_the_dual_on_two_labels_is_the_svm_without_bias(svm, method):
    signed, weights, optimum = svm
    tolerance = 1e-9 if method == "coordinate" else 5e-4
    solution = solve_box(signed @ signed.T, 0.5, method=method, tolerance=tolerance)
    found = solution.coefficients @ signed
    dual = solution.coefficients.sum() - found @ found / 2
    primal = found @ found / 2 + 0.5 * np.maximum(1 - signed @ found, 0).sum()
    assert solution.converged
    assert dual == pytest.approx(optimum, rel=tolerance + 1e-7)
    assert (primal - dual) / dual == pytest.approx(solution.gap, abs=1e-9)
    assert np.linalg.norm(found - weights) <= np.sqrt(2 * tolerance * optimum) + 1e-5


def test_margins_and_penalties_may_differ_by_coefficient(svm):
    signed = svm[0]
    random = np.random.default_rng(1)
    margins, penalties = random.normal(size=30), random.random(30)
    reference = cvxpy.Variable(30, nonneg=True)
    objective = cvxpy.sum_squares(signed.T @ reference) / 2 - margins @ reference
    optimum = cvxpy.Problem(cvxpy.Minimize(objective), [reference <= penalties]).solve()
    found = solve_box(signed @ signed.T, penalties, margins=margins, tolerance=1e-9).coefficients
    assert np.sum((found @ signed) ** 2) / 2 - margins @ found == pytest.approx(optimum, rel=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_a_warm_start_at_the_optimum_takes_no_step(svm, method):
    matrix = svm[0] @ svm[0].T
    optimum = solve_box(matrix, 0.5, tolerance=1e-9).coefficients
    assert solve_box(matrix, 0.5, method=method, start=optimum).iterations == 0


@pytest.mark.parametrize("method", METHODS)
def test_running_out_of_iterations_is_reported(svm, method):
    solution = solve_box(svm[0] @ svm[0].T, 0.5, method=method, max_iterations=1)
    assert (solution.converged, solution.iterations) == (False, 1)


@pytest.mark.parametrize("method", METHODS)
def test_a_zero_matrix_and_an_empty_one(method):
    assert solve_box(np.zeros((2, 2)), 3.0, method=method).coefficients.tolist() == [3.0, 3.0]
    assert solve_box(np.zeros((0, 0)), 3.0, method=method).converged
