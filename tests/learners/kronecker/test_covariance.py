"""The fast products, solvers and gradients against slow, obvious ones."""

from dataclasses import replace
from math import exp

import numpy as np
import pytest

from kernfill.data.spaces import Categorical
from kernfill.learners.kronecker.covariance import Reciprocity
from kernfill.learners.kronecker.design import IDENTITY, RECIPROCITY, Design, Problem, Scaling
from kernfill.learners.kronecker.preconditioner import Preconditioner
from kernfill.learners.kronecker.stage import Stage, System
from kernfill.learners.kronecker.tuning import Fold
from kernfill.learners.settings import Settings
from kernfill.numerics.parallel import Resources
from kernfill.numerics.solvers.conjugate_gradients import conjugate_gradients

CASES = {
    "context": {"shape": (12, 9), "context": True, "features": True},
    "three axes": {"shape": (6, 4, 5)},
    "reciprocal labels": {"shape": (11, 11), "same": True},
    "fixed penalty": {"shape": (9, 12)},
}


def prepared(observed, settings):
    left_out = np.arange(len(observed)) % 5 == 0
    training, scaling = observed.subset(~left_out), Scaling.of(observed)
    stage = Stage(training, scaling, Design.of(training, Problem.of(training, scaling), settings))
    geometries = [geometry.held(np.arange(geometry.size)) for geometry in stage.geometries()]
    names = [[name for name, _ in geometries[which].distances] for which in observed.set_of_axis]
    rng = np.random.default_rng(0)
    weights = {name: log + rng.normal() / 2 for name, log in stage.design.start(names).items()}
    return (
        stage,
        geometries,
        weights,
        Fold(stage, observed.subset(left_out), replace(settings, solver="cholesky")),
    )


@pytest.fixture(params=CASES)
def case(request, relation):
    observed, _ = relation(**CASES[request.param])
    if labels := request.param == "reciprocal labels":
        codes = np.digitize(observed.codes, [-1, 0, 1]).astype(float)
        observed = replace(observed, codes=codes, space=Categorical("wxyz"))
    penalty = 3.0 if request.param == "fixed penalty" else None
    stage, *rest = prepared(observed, Settings(effort="thorough", penalty=penalty))
    if labels:
        directions = np.linalg.qr(np.random.default_rng(0).normal(size=(4, 4)))[0]
        stage = replace(stage, reciprocity=Reciprocity((0, 1), directions, np.array([1, -1, 0, 1])))
    return stage, *rest


def plain_kernel(stage, geometries, weights, left, right):
    """Between (cell, channel) pairs, straight from the formula."""

    def entities(one, other):
        total = 0.0
        for term in stage.design.terms:
            exponent = 0.0
            for axis in term.axes:
                distances = dict(geometries[stage.problem.set_of_axis[axis]].distances)
                distances[IDENTITY] = 1 - np.eye(stage.problem.sample.shape[axis])
                for name, matrix in distances.items():
                    between = matrix[np.ix_(one[:, axis], other[:, axis])].astype(float)
                    exponent += exp(weights[term.rate(axis, name)]) * between
            total += exp(weights[term.name]) * np.exp(-exponent)
        return total

    one, other, identity = left.sample.index, right.sample.index, np.eye(left.values.shape[1])
    kernel = entities(one, other)
    for term in stage.design.context_terms:
        gaps = np.abs(left.context[:, term.column, None] - right.context[:, term.column])
        shared = term.axis is None or one[:, term.axis, None] == other[:, term.axis]
        for name, scale in zip(term.names, term.scales, strict=True):
            kernel += exp(weights[name]) * shared * np.exp(-gaps / scale)
    kernel = np.kron(kernel, identity)
    if stage.reciprocity is not None:
        turn = 0.8 / (1 + exp(-weights[RECIPROCITY])) * stage.reciprocity.matrix
        crossed = entities(one, other[:, ::-1]) + entities(one[:, ::-1], other)
        kernel += np.kron(crossed, turn) + np.kron(
            entities(one[:, ::-1], other[:, ::-1]), turn @ turn
        )
    return kernel


def plain_fit(stage, geometries, weights, fold):
    validation = fold.validation
    training, ridge = stage.problem, stage.covariance(weights, Resources(), geometries).ridge
    kernel = plain_kernel(stage, geometries, weights, training, training)
    coefficients = np.linalg.solve(kernel + ridge * np.eye(len(kernel)), training.values.ravel())
    predicted = plain_kernel(stage, geometries, weights, validation, training) @ coefficients
    return coefficients.reshape(training.values.shape), predicted.reshape(validation.values.shape)


@pytest.mark.parametrize("direct", [True, False])
def test_both_solvers_and_the_grid_equal_the_formula(case, direct):
    stage, geometries, weights, fold = case
    validation = fold.validation
    expected, predictions = plain_fit(*case)
    covariance = stage.covariance(weights, Resources(), geometries)
    system = System(covariance, None if direct else Preconditioner(covariance))
    coefficients = system.solve(stage.problem.values, None, 1e-6, 200).coefficients
    np.testing.assert_allclose(coefficients, expected, atol=1e-3)
    np.testing.assert_allclose(covariance.predicted(expected, validation), predictions, atol=1e-4)
    index, context = validation.sample.index, validation.context
    looked_up = validation.sample.gathered(covariance.grid(expected))
    looked_up = looked_up + stage.context.departures(weights, expected, index, context)
    np.testing.assert_allclose(looked_up, predictions, atol=1e-4)


def test_gradient_equals_finite_differences(case):
    stage, geometries, weights, fold = case
    fold.begin_round(stage, Resources())
    gradient = fold.gradient(weights, Resources())

    def loss(name, step):
        moved = weights | {name: weights[name] + step}
        errors = plain_fit(stage, geometries, moved, fold)[1] - fold.validation.values
        return len(errors) / 2 * np.log(np.sum(errors**2))

    for name in [*list(weights)[:3], *list(weights)[3::3]]:
        expected = (loss(name, 1e-4) - loss(name, -1e-4)) / 2e-4
        assert gradient.get(name, 0) == pytest.approx(expected, abs=2e-3), name


@pytest.mark.parametrize("shape", [(90, 60), (8, 40, 12)])
def test_the_preconditioner_saves_most_iterations(relation, shape):
    stage, geometries, weights, _ = prepared(relation(shape)[0], Settings())
    covariance = stage.covariance(weights, Resources(), geometries)
    plain, helped = (
        conjugate_gradients(covariance.system_product, stage.problem.values, preconditioner=one)
        for one in (None, Preconditioner(covariance))
    )
    assert helped.converged
    assert helped.iterations < plain.iterations / 2
