"""A few rows take shortcuts in reading and writing, which must change no answer."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest

import kernfill as kf
from kernfill.io.frames import pandas_frame, sheet


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    size = rng.normal(size=120)
    return pd.DataFrame(
        {
            "size": np.where(np.arange(120) % 30, (size + 5).round(2), -999),
            "price": np.exp(3 * size + rng.normal(size=120)),
            "count": rng.poisson(4, 120),
            "flag": (size + rng.normal(size=120) > 0).astype(int),
            "large": size > 0.5,
            "answer": np.where(size + rng.normal(size=120) > 0, "yes", "no"),
            "kind": rng.choice(["a", "NA", "07"], 120),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(90, size=120), "D"),
        }
    )


@pytest.fixture(scope="module")
def model(table):
    with warnings.catch_warnings(action="ignore"):
        return kf.fit(table, effort="quick", time=False)


def _outcome(model, rows):
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always")
        try:
            return model.fill(rows), [str(note.message) for note in notes]
        except kf.InputError as error:
            return None, str(error)


def _assert_as_without_shortcuts(model, rows, monkeypatch):
    before = rows.clone() if isinstance(rows, pl.DataFrame) else rows.copy()
    quick, quick_notes = _outcome(model, rows)
    with monkeypatch.context() as patch:
        patch.setattr(sheet, "_FEW_ROWS", 0)
        patch.setattr(pandas_frame.PandasSheet, "_floats", lambda *_: None)
        patch.setattr(pandas_frame.PandasSheet, "_is_direct", lambda *_: False)
        slow, slow_notes = _outcome(model, rows)
    assert quick_notes == slow_notes
    assert rows.equals(before)
    if isinstance(slow, pd.DataFrame):
        pd.testing.assert_frame_equal(quick, slow, check_exact=True)
    else:
        assert quick is slow is None or (quick.equals(slow) and quick.schema == slow.schema)


FORMS = {
    "as it is": lambda rows: rows,
    "nullable": lambda rows: rows.convert_dtypes(),
    "objects": lambda rows: rows.astype(object),
    "categories": lambda rows: rows.astype({"kind": "category", "flag": "category"}),
    "records": lambda rows: pd.DataFrame(rows.to_dict("records")),
    "reversed": lambda rows: rows.iloc[:, ::-1],
    "polars": lambda rows: pl.from_pandas(rows.convert_dtypes()),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_few_rows_are_filled_as_the_general_readers_fill_them(table, model, form, monkeypatch):
    rng = np.random.default_rng(1)
    for count in (1, 1, 2, 12):
        rows = table.sample(count, random_state=rng)
        rows = rows.mask(rng.random(rows.shape) < 0.4)
        _assert_as_without_shortcuts(model, FORMS[form](rows), monkeypatch)


ODD = [" ", "", "A", "unseen", "7", "Yes", "n/a", 7, 1.0, True, -999, -1.5, np.inf, 2**70, pd.NA]


@pytest.mark.parametrize("column", ["size", "price", "flag", "large", "answer", "kind", "day"])
def test_an_odd_cell_is_read_as_the_general_readers_read_it(table, model, column, monkeypatch):
    record = table.iloc[1].to_dict() | {"count": np.nan}
    for cell in ODD:
        _assert_as_without_shortcuts(model, pd.DataFrame([record | {column: cell}]), monkeypatch)


def test_a_complete_row_comes_back_as_a_copy_and_asks_no_learner(table, model, monkeypatch):
    monkeypatch.setattr(type(model._saved.imputer.validated.predictor), "estimate", None)
    row = table.iloc[[1]].copy()
    with warnings.catch_warnings(action="ignore"):
        filled = model.fill(row)
    pd.testing.assert_frame_equal(filled, row)
    filled.iloc[0, 0] = 0.0
    pd.testing.assert_frame_equal(row, table.iloc[[1]])
