from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernfill import InputError
from kernfill.data.spaces import (
    Binary,
    Categorical,
    Count,
    Date,
    Ordinal,
    Real,
    Sets,
    Strings,
    Vector,
)

COLOURS, GRADES = Categorical(["red", "green", "blue"]), Ordinal([1, 2, 5, 10])
MIXED = Vector(("colour", "grade"), (COLOURS, GRADES))
EVERY_MIX = np.array(list(product(range(3), GRADES.points)))
SUBSETS = np.array(list(product([0.0, 1.0], repeat=3)))
FINITE = {
    "binary": (Binary(["no", "yes"]), np.arange(2.0)),
    "categorical": (COLOURS, np.arange(3.0)),
    "numeric ordinal": (GRADES, GRADES.points),
    "text ordinal": (Ordinal(["C", "B", "A"]), np.arange(3.0)),
    "count": (Count(-2.5, 4), np.arange(-2.0, 5)),
    "date": (Date("1970-01-02", "1970-01-05"), np.arange(1.0, 5)),
    "vector": (MIXED, EVERY_MIX),
    "observed combinations": (Vector(MIXED.names, MIXED.parts, EVERY_MIX[::5]), EVERY_MIX[::5]),
    "sets": (Sets.of(("a", "b", "c")), SUBSETS),
    "non-empty sets": (Sets.of(("a", "b", "c"), may_be_empty=False), SUBSETS[1:]),
    "strings": (
        Strings(["ab", "ac", "zz"], np.array([[1, 0.1], [1, -0.1], [0, 2]])),
        np.arange(3.0),
    ),
}


@pytest.mark.parametrize("name", FINITE)
@given(seed=st.integers(0, 1000))
def test_decoding_finds_the_nearest_legal_value(name, seed):
    space, legal = FINITE[name]
    scores = 3 * np.random.default_rng(seed).normal(size=(8, space.size))
    distances = np.square(scores[:, None] - space.embed(legal)).sum(axis=2)
    np.testing.assert_array_equal(space.decode(scores), legal[distances.argmin(axis=1)])
    np.testing.assert_array_equal(space.decode(space.embed(legal)), legal)


def test_real_values_are_bounded_but_not_snapped():
    scores = np.array([[-1], [0.123456789], [9]])
    assert Real(0, 1).decode(scores).tolist() == [0, 0.123456789, 1]


def test_a_huge_vector_space_is_not_enumerated():
    space = Vector(tuple(map(str, range(200))), (COLOURS,) * 200)
    codes = np.random.default_rng(0).integers(3, size=(5, 200)).astype(float)
    np.testing.assert_array_equal(space.decode(space.embed(codes)), codes)


@pytest.mark.parametrize(
    "make",
    [lambda: Real(2, 1), lambda: Ordinal("aba"), lambda: Binary("abc"), lambda: Date("soon")],
)
def test_an_impossible_space_is_refused(make):
    with pytest.raises(InputError):
        make()
