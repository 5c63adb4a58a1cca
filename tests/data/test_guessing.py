import numpy as np
import pandas as pd
import pytest

from kernfill.data.declared import coding_for
from kernfill.data.guessing import LeftOut
from kernfill.data.observations import Cells
from kernfill.data.repeats import merge_repeats
from kernfill.data.spaces import Binary, Categorical, Count, Date, Ordinal, Real
from kernfill.io import read_sheet


def coding(values, name="x", declared=None):
    sheet = read_sheet(pd.DataFrame({name: values}))
    return coding_for(sheet, sheet.columns[0], declared)


@pytest.mark.parametrize(
    ("values", "space"),
    [
        ([0.5, 1.25, 7.0], Real(0)),
        ([-0.5, 1.25, 7.0], Real()),
        ([3, 40, 17], Count(0)),
        ([-3, 40, 17], Count(None)),
        ([0, 1, 1], Binary((0.0, 1.0))),
        ([1, 6, 2, 2], Ordinal([1, 2, 3, 4, 5, 6])),
        ([0.5, 1.5, 4.5] * 10, Ordinal([0.5, 1.5, 4.5])),
        (["b", "a", "c", "a"], Categorical("abc")),
        (["present", "absent"] * 2, Binary(["absent", "present"])),
        (["AA", "Aa", "aa"] * 3, Categorical(["AA", "Aa", "aa"])),
        (["M", "F"] * 9 + ["m"], Binary("FM")),
        (pd.Categorical(list("CAB"), list("CBA"), ordered=True), Ordinal("CBA")),
        (pd.to_datetime(["2024-01-01", "2024-02-01"]), Date()),
    ],
)
def test_kinds_are_guessed(values, space):
    assert coding(values).space == space


@pytest.mark.parametrize(
    ("name", "values", "left_out"),
    [
        ("PassengerId", [1, 2, 3], True),
        ("Unnamed: 0", [0, 1, 2], True),
        ("humid", [1, 2, 3], False),
        ("number of visits", [1, 2, 3], False),
        ("site_id", [1, 2, 2], False),
        ("name", ["Ann", "Bo", "Cy"], True),
        ("remarks", ["see lab book", "see lab book", None, None], True),
        ("course", ["history of art", "history of art", "law"], False),
    ],
)
def test_ids_and_free_text_are_left_out(name, values, left_out):
    assert isinstance(coding(values, name), LeftOut) == left_out


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        ([3, 8, 12, -999], (-999,)),
        ([20, 35, 61, 9999], (9999,)),
        ([200, 650, 870, 999], ()),
        ([-120, -80, 15, -99], ()),
    ],
)
def test_codes_for_missing_are_told_from_values(values, codes):
    assert coding(values).missing_codes == codes
    assert coding(values, declared="real").missing_codes == ()


def test_a_heavy_tail_is_not_wild():
    values = np.exp(3 * np.random.default_rng(0).normal(size=500))
    low, high = coding(values).credible
    assert low < values.min() and values.max() < high


def test_repeats_are_averaged_or_outvoted_in_order_of_first_mention():
    cells = Cells.at(np.array([[1, 1], [0, 0], [1, 1], [0, 0], [1, 1], [0, 1]]))
    codes = np.array([2.0, 0, 2, 1, 0, 1])
    merged, labels, differing = merge_repeats(cells, codes, Categorical("abc"), (2, 2))
    assert merged.index.tolist() == [[1, 1], [0, 0], [0, 1]]
    assert labels.tolist() == [2, 1, 1] and differing == 2
    np.testing.assert_allclose(merge_repeats(cells, codes, Real(), (2, 2))[1], [4 / 3, 0.5, 1])
