"""New rows in the dtypes of the fitted ones, as the next step of a pipeline expects them."""

from contextlib import suppress
from typing import Any

import narwhals as nw
import pandas as pd


def in_dtypes(frame: Any, like: Any) -> Any:
    """Each column in the dtype of `like`'s at its position, unless that would change a value
    by more than the precision of a float.

    A lone row has no dtypes to speak of: None makes a column one of objects, and NaN one of floats.
    """
    if type(frame) is not type(like):
        return frame
    if isinstance(frame, pd.DataFrame):
        frame = frame.copy()
        for position, (own, fitted) in enumerate(zip(frame.dtypes, like.dtypes, strict=True)):
            if own != fitted or isinstance(fitted, pd.CategoricalDtype):
                frame.isetitem(position, _series_as(frame.iloc[:, position], fitted))
        return frame
    result = nw.from_native(frame, eager_only=True)
    dtypes = nw.from_native(like, eager_only=True).schema.dtypes()
    for column, fitted in zip(result.iter_columns(), dtypes, strict=True):
        with suppress(Exception):  # each library has its own errors for a cast that fails
            cast = column.cast(fitted)
            if column.dtype != fitted and (fitted.is_float() or cast.to_list() == column.to_list()):
                result = result.with_columns(cast)
    return result.to_native()


def _series_as(series: Any, dtype: Any) -> Any:
    if isinstance(dtype, pd.CategoricalDtype):
        series = series.astype(object)
        if unseen := [own for own in series.dropna().unique() if own not in dtype.categories]:
            dtype = pd.CategoricalDtype([*dtype.categories, *unseen], dtype.ordered)
    with suppress(TypeError, ValueError, OverflowError):
        cast = series.astype(dtype)
        if dtype.kind == "f" or cast.dropna().tolist() == series.dropna().tolist():
            return cast
    return series
