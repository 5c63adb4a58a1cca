from functools import cache

import cvxpy
import numpy as np
import pytest

from kernfill.numerics.parallel import Resources
from kernfill.numerics.solvers.factors import Factors, Vectors, row_offsets
from kernfill.numerics.solvers.split_swarm import solve_split_swarm
from kernfill.numerics.solvers.swarm import Swarm, solve_given_slacks, solve_swarm

METHODS = ["coordinate", "frank-wolfe", "frank-wolfe-line-search"]

random = np.random.default_rng(0)
POINTS = random.normal(size=(6, 8))
KERNEL = (POINTS @ POINTS.T / 8).astype(np.float32)
ROWS, COLUMNS = np.nonzero(random.random((8, 6)) < 0.6)
VALUES = random.normal(size=(len(ROWS), 2)).astype(np.float32).astype(float)
DENSE = np.equal.outer(ROWS, ROWS) * KERNEL[np.ix_(COLUMNS, COLUMNS)] * (VALUES @ VALUES.T)
PARTITIONS = {"columns": COLUMNS, "diagonals": (ROWS + COLUMNS) % 6}


def swarm(partition="columns", values=VALUES):
    factors = Factors.of([KERNEL], COLUMNS[:, None])
    return Swarm(ROWS.copy(), PARTITIONS[partition], 6, factors, Vectors.of(values))


def split(problem, penalty, **options):
    return solve_split_swarm(problem, penalty, Resources(), **options)


@cache
def primal_optimum(partition, penalty):
    """Problem 6.52 itself, with explicit features."""
    features = np.einsum("cf,cv->cfv", POINTS[COLUMNS] / 8**0.5, VALUES).reshape(len(ROWS), -1)
    weights, slacks = cvxpy.Variable((8, features.shape[1])), cvxpy.Variable(6, nonneg=True)
    margins = cvxpy.sum(cvxpy.multiply(weights[ROWS], features), axis=1)
    objective = cvxpy.Minimize(cvxpy.sum_squares(weights) / 2 + penalty * cvxpy.sum(slacks))
    constraints = [margins >= 1 - slacks[PARTITIONS[partition]]]
    return cvxpy.Problem(objective, constraints).solve(cvxpy.CLARABEL)


def test_fast_equals_dense():
    vector = np.random.default_rng(1).normal(size=len(ROWS))
    np.testing.assert_allclose(swarm().times(vector), DENSE @ vector, atol=1e-10)
    np.testing.assert_allclose(swarm().diagonal(), DENSE.diagonal(), atol=1e-10)
    rows, columns = np.nonzero(np.ones((9, 6)))
    offsets = row_offsets([KERNEL], columns[:, None])
    expected = np.equal.outer(rows, ROWS) * KERNEL[np.ix_(columns, COLUMNS)] * vector @ VALUES
    votes = swarm().votes(vector, Vectors.of(VALUES), rows, offsets)
    np.testing.assert_allclose(votes, expected, atol=1e-10)


@pytest.mark.parametrize("solve", [solve_swarm, split])
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("partition", "penalty"), [("columns", 1.0), ("diagonals", 0.1)])
def test_the_dual_optimum_is_cvxpys_primal_one(solve, method, partition, penalty):
    tolerance = 1e-9 if method == "coordinate" else 2e-3
    solution = solve(swarm(partition), penalty, method=method, tolerance=tolerance)
    found, groups = solution.coefficients, PARTITIONS[partition]
    energy, shortfalls = found @ DENSE @ found / 2, np.maximum(1 - DENSE @ found, 0)
    primal = energy + penalty * sum(shortfalls[groups == group].max() for group in range(6))
    dual = found.sum() - energy
    assert solution.converged
    assert found.min() >= 0
    assert np.bincount(groups, found).max() <= penalty * (1 + 1e-12)
    assert dual == pytest.approx(primal_optimum(partition, penalty), rel=tolerance + 1e-6)
    assert (primal - dual) / dual == pytest.approx(solution.gap, abs=1e-10)


@pytest.mark.parametrize("solve", [solve_swarm, split])
@pytest.mark.parametrize("method", METHODS)
def test_warm_starts_and_running_out_of_iterations(solve, method):
    optimum = solve_swarm(swarm(), 1.0, tolerance=1e-9).coefficients
    assert solve(swarm(), 1.0, method=method, start=optimum).iterations == 0
    short = solve(swarm(), 1.0, method=method, start=10 * optimum[::-1], max_iterations=1)
    assert (short.converged, short.iterations) == (False, 1)
    assert np.bincount(COLUMNS, short.coefficients).max() <= 1 + 1e-12


@pytest.mark.parametrize("method", METHODS[1:])
def test_frank_wolfe_takes_the_same_steps_when_split(method):
    whole = solve_swarm(swarm(), 1.0, method=method, max_iterations=15)
    blocks = split(swarm(), 1.0, method=method, max_iterations=15)
    np.testing.assert_allclose(blocks.coefficients, whole.coefficients, atol=1e-9)


@pytest.mark.parametrize("solve", [solve_swarm, split])
def test_a_value_of_zero_can_never_meet_its_margin(solve):
    values = VALUES * (np.arange(len(ROWS)) > 0)[:, None]
    solution = solve(swarm(values=values), 1.0)
    assert solution.converged
    assert solution.coefficients[COLUMNS[0] == COLUMNS].sum() == pytest.approx(1.0, abs=0.02)


def test_the_slacks_determine_each_learner():
    optimum = solve_swarm(swarm(), 1.0, tolerance=1e-12).coefficients
    slacks = swarm().slacks(DENSE @ optimum - 1)[0][COLUMNS]
    found = solve_given_slacks(swarm(), slacks, 1.0)
    np.testing.assert_allclose(DENSE @ found, DENSE @ optimum, atol=1e-4)


@pytest.mark.parametrize("method", ["coordinate", "frank-wolfe-line-search"])
def test_workers_give_the_same_bits(client, method):
    here = split(swarm(), 1.0, method=method, max_iterations=4)
    resources = Resources(client=client)
    there = solve_split_swarm(swarm(), 1.0, resources, method=method, max_iterations=4)
    np.testing.assert_array_equal(there.coefficients, here.coefficients)
