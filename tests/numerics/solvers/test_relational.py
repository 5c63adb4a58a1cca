import cvxpy
import numpy as np
import pytest

from kernfill.numerics.solvers.box import solve_box
from kernfill.numerics.solvers.factors import Vectors, distinct_rows
from kernfill.numerics.solvers.relational import RelationalQuadratic


def problem(shape):
    """The implicit Q, its cells, and the oracle for the kernel between cells."""
    random = np.random.default_rng(0)
    kernels = [np.corrcoef(random.normal(size=(count, 5))).astype(np.float32) for count in shape]
    index = random.permutation(np.argwhere(random.random(shape) < 0.5))
    values = random.normal(size=(len(index), 3)) * (random.random((len(index), 3)) < 0.6)
    values = values.astype(np.float32).astype(float)

    def between(left, right):
        factors = [kernel[np.ix_(left[:, at], right[:, at])] for at, kernel in enumerate(kernels)]
        return np.prod(factors, axis=0, dtype=float)

    return RelationalQuadratic.of(kernels, index, Vectors.of(values)), index, values, between


@pytest.mark.parametrize("shape", [(6, 9), (9, 6), (4, 5, 3), (2, 3, 4, 3)])
def test_fast_equals_dense(shape):
    quadratic, index, values, between = problem(shape)
    dense = between(index, index) * (values @ values.T)
    vector = np.random.default_rng(1).normal(size=len(index))
    queries = np.argwhere(np.ones(shape))
    ballots = Vectors.of(values)
    np.testing.assert_allclose(quadratic.times(vector), dense @ vector, atol=1e-10)
    np.testing.assert_allclose(quadratic.diagonal(), dense.diagonal(), atol=1e-10)
    for fast, kernel in ((quadratic, np.asarray), (quadratic.absolute(), np.abs)):
        expected = kernel(between(queries, index)) * vector @ values
        np.testing.assert_allclose(fast.votes(vector, ballots, queries), expected, atol=1e-10)


@pytest.mark.parametrize("shape", [(6, 9), (4, 5, 3)])
@pytest.mark.parametrize("method", ["coordinate", "frank-wolfe", "frank-wolfe-line-search"])
def test_the_optimum_is_cvxpys(shape, method):
    quadratic, index, values, between = problem(shape)
    dense = between(index, index) * (values @ values.T)
    reference = cvxpy.Variable(len(index), nonneg=True)
    objective = cvxpy.quad_form(reference, cvxpy.psd_wrap(dense)) / 2 - cvxpy.sum(reference)
    optimum = cvxpy.Problem(cvxpy.Minimize(objective), [reference <= 0.7]).solve(cvxpy.CLARABEL)
    tolerance = 1e-9 if method == "coordinate" else 1e-3
    found = solve_box(quadratic, 0.7, method=method, tolerance=tolerance).coefficients
    energy = found @ dense @ found / 2
    primal = energy + 0.7 * np.maximum(1 - dense @ found, 0).sum()
    assert energy - found.sum() == pytest.approx(optimum, rel=tolerance + 1e-7)
    assert primal == pytest.approx(found.sum() - energy, rel=1.01 * tolerance)


def test_distinct_rows_do_not_overflow():
    index = np.random.default_rng(0).choice([0, 5, 2**31 - 1], size=(200, 4)).astype(np.int32)
    distinct, positions = distinct_rows(index)
    np.testing.assert_array_equal(distinct, np.unique(index, axis=0))
    np.testing.assert_array_equal(distinct[positions], index)
