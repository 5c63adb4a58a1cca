"""pandas frames. Columns and rows are addressed by position, so any names and index will do."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from kernfill.data.column import Fill
from kernfill.io.cells.distinct import frozen
from kernfill.io.frames.arrow_columns import whole
from kernfill.io.frames.arrow_table import from_arrow, to_arrow
from kernfill.io.frames.numpy_array import TYPED_KINDS, from_numpy
from kernfill.io.frames.sheet import Coded, FrameSheet
from kernfill.io.options import ReadOptions


class PandasSheet(FrameSheet):
    def __init__(self, frame: Any, options: ReadOptions) -> None:
        super().__init__("the data frame", frame, list(frame.columns), options)

    def _column(self, position: int) -> Any:
        series = self.frame.iloc[:, position]
        if isinstance(series.dtype, pd.CategoricalDtype):
            categories = [frozen(label) for label in series.cat.categories]
            return Coded(categories, series.cat.codes.to_numpy(), series.cat.ordered)
        if isinstance(series.dtype, pd.DatetimeTZDtype):  # Arrow knows fewer zones
            series = series.dt.tz_localize(None)
        if isinstance(series.dtype, np.dtype | pd.SparseDtype):
            return from_numpy(series.to_numpy())
        if isinstance(series.dtype, pd.ArrowDtype):
            return from_arrow(series.array.__arrow_array__())
        typed = isinstance(series.dtype, pd.StringDtype) or series.dtype.kind in TYPED_KINDS
        return whole(pa.array(series)) if typed else series.to_numpy(object)

    def _filled(self, fills: Sequence[Fill]) -> Any:
        result = self.frame.copy()
        for fill in fills:
            series = _series(self._filled_column(fill), result.iloc[:, fill.position])
            result.isetitem(fill.position, series.set_axis(result.index))
        # Setting many columns one by one leaves a frame in pieces, which a copy joins.
        return result.copy() if len(fills) > 50 else result


def _series(new: Any, old: Any) -> Any:
    """A filled column in the dtype of the `old` series, or in the nearest that holds it."""
    dtype = old.dtype
    if isinstance(dtype, pd.ArrowDtype):
        return pd.Series(pd.arrays.ArrowExtensionArray(to_arrow(new, old.array.__arrow_array__())))
    if isinstance(dtype, pd.SparseDtype):
        dense = _series(new, old.sparse.to_dense())
        return dense.astype(pd.SparseDtype(dense.dtype, dtype.fill_value))
    if isinstance(new, Coded):
        if added := new.categories[len(dtype.categories) :]:
            dtype = old.cat.add_categories(added).dtype
        return pd.Series(pd.Categorical.from_codes(new.codes, dtype=dtype))
    if isinstance(new, np.ndarray):
        objects = pd.Series(new, dtype=object)
        with suppress(TypeError, ValueError, OverflowError):
            if objects.astype(dtype).dropna().tolist() == objects.dropna().tolist():
                return objects.astype(dtype)
        return objects.infer_objects()
    if isinstance(dtype, pd.DatetimeTZDtype) and pa.types.is_timestamp(new.type):
        local, old = new.to_pandas(), old.reset_index(drop=True)
        zoned = local.dt.tz_localize(dtype.tz, np.ones(len(old), bool), "shift_forward")
        return old.where(local == old.dt.tz_localize(None), zoned)
    if isinstance(dtype, np.dtype):
        return new.to_pandas()
    same = new.type == whole(pa.array(old.iloc[:0])).type
    return pd.Series(dtype.__from_arrow__(new)) if same else new.to_pandas().convert_dtypes()
