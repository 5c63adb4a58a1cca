import pandas as pd
import polars as pl
import pytest

from kernfill.estimators import KernelImputer

FITTED = pd.DataFrame(
    {
        "x": pd.Series([0.5, 1.5, 2.5, 3.5] * 5, dtype="float32"),
        "n": [1, 2, 3, 4] * 5,
        "kind": pd.Categorical(list("aabb") * 5, ["b", "a"]),
        "ok": [True, True, False, False] * 5,
    }
)


@pytest.mark.parametrize(
    ("library", "convert"), [("pandas", pd.DataFrame), ("polars", pl.DataFrame)]
)
def test_a_row_with_none_gets_the_fitted_dtypes(library, convert):
    fitted = convert(FITTED)
    imputer = (
        KernelImputer(effort="quick", random_state=0).set_output(transform=library).fit(fitted)
    )
    for gap in FITTED:
        row = convert([{"x": 0.5, "n": 1, "kind": "a", "ok": True, gap: None}])
        assert list(imputer.transform(row).dtypes) == list(fitted.dtypes)
    odd = imputer.transform(convert([{"x": 0.5, "n": 1.5, "kind": "new", "ok": None}]))
    assert (odd["n"][0], odd["kind"][0]) == (1.5, "new")
