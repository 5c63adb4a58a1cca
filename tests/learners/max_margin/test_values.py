import itertools

import numpy as np
import pytest

from kernfill.data.spaces import Categorical, Ordinal, Real, Sets, Vector
from kernfill.kernels import RBF, Polynomial, Substring
from kernfill.learners.max_margin.decoding import Readout, Tally, decode
from kernfill.learners.max_margin.values import Centring, Values
from kernfill.learners.settings import Settings


def values_of(space, codes, given=None):
    centring = Centring.fit(space, codes)
    return Values(centring, codes, centring.targets(codes), given)


def decoded(values, weights):
    """The estimate when each row of `weights` says how much each observed cell counts."""
    tally = Tally(weights @ values.ballots, np.abs(weights) @ values.masses)
    return decode(values, tally, Readout(), np.zeros(len(weights), dtype=np.int8))


def gram(values, width=1.0):
    vectors = values.vectors(width)
    return (vectors @ vectors.T).toarray()


@pytest.mark.parametrize("width", [0.35, 1.4])
def test_numbers_get_a_gaussian_kernel(width):
    values = values_of(Real(), np.random.default_rng(0).normal(size=200))
    expected = RBF(width)(values.targets)
    np.testing.assert_allclose(gram(values, width), expected, atol=0.03)


def test_the_users_kernel_is_reproduced():
    codes = np.random.default_rng(0).integers(2, size=(60, 6)).astype(float)
    values = values_of(Sets.of(tuple("abcdef")), codes, RBF(1.0))
    np.testing.assert_allclose(gram(values), RBF(1.0)(values.targets), atol=1e-5)
    words = ("kernel", "kennel", "margin")
    values = values_of(Categorical(words), np.arange(3.0), Substring(2))
    np.testing.assert_allclose(gram(values), Substring(2)(list(words)), atol=1e-5)


def test_a_kernel_of_high_rank_keeps_its_diagonal():
    codes = np.random.default_rng(0).integers(2, size=(200, 30)).astype(float)
    values = values_of(Sets.of(tuple(map(str, range(30)))), codes, RBF(1.0))
    np.testing.assert_allclose(gram(values), RBF(1.0)(values.targets), atol=0.01)


def test_a_number_is_the_weighted_mean_and_off_any_grid():
    values = values_of(Real(), np.array([1.0, 2.0, 10.0]))
    estimate = decoded(values, np.array([[2.0, 1.0, 0.0], [0.0, 0.0, 0.0]]))
    np.testing.assert_allclose(estimate.scores[:, 0], [4 / 3, 13 / 3], rtol=1e-6)


@pytest.mark.parametrize("space", [Categorical(tuple("abc")), Ordinal((1, 5, 6))])
def test_a_matrix_between_labels_can_elect_a_compromise(space):
    matrix = np.array([[1.0, 0.7, 0.0], [0.7, 1.0, 0.7], [0.0, 0.7, 1.0]])
    codes = getattr(space, "points", np.arange(3.0))
    estimate = decoded(values_of(space, codes[[0, 2]], matrix), np.ones((1, 2)))
    assert estimate.decoded(space) == codes[1]


@pytest.mark.parametrize("listed", [False, True])
def test_a_vector_is_the_best_of_all_or_of_the_listed_combinations(listed):
    random = np.random.default_rng(0)
    parts = (Categorical(tuple("abc")), Categorical(tuple("xy")), Categorical(tuple("pqrs")))
    every = np.array(list(itertools.product(range(3), range(2), range(4))), dtype=float)
    codes = every[random.choice(24, size=10)]
    candidates = np.unique(codes, axis=0) if listed else every
    space = Vector(("u", "v", "w"), parts, candidates if listed else None)
    kernel, weights = Polynomial(2).normalized(), random.normal(size=(50, 10))
    margins = weights @ kernel(space.embed(codes), space.embed(candidates))
    found = decoded(values_of(space, codes, kernel), weights).decoded(space)
    reached = np.sum(weights * kernel(space.embed(found), space.embed(codes)), axis=1)
    np.testing.assert_allclose(reached, margins.max(axis=1), atol=1e-5)
    assert all((candidates == row).all(axis=1).any() for row in found)


def test_a_huge_space_is_searched_and_beats_every_observed_value():
    random = np.random.default_rng(0)
    space, kernel = Sets.of(tuple(map(str, range(60)))), RBF(8.0)
    codes, weights = random.integers(2, size=(12, 60)).astype(float), random.random((5, 12))
    found = decoded(values_of(space, codes, kernel), weights).decoded(space)
    reached = np.sum(weights * kernel(space.embed(found), space.embed(codes)), axis=1)
    assert (reached > (weights @ kernel(space.embed(codes))).max(axis=1)).all()


def test_a_prior_is_fitted_only_where_nothing_is_given():
    codes = (np.arange(200) % 10 == 0).astype(float)
    values = values_of(Categorical(("no", "yes")), codes)
    tally = Tally(np.random.default_rng(0).random((200, 2)), np.zeros((200, 0)))
    tuned = Readout.fit(values, tally, values.targets, Settings())
    found = decode(values, tally, tuned, np.zeros(200, dtype=np.int8)).decoded(values.space)
    assert np.mean(found == codes) > 0.85
    assert Readout.fit(values, tally, values.targets, Settings(penalty=1.0)).prior == 0
