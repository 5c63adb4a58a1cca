"""pandas frames. Columns and rows are addressed by position, so any names and index will do."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from kernfill.arrays import Floats, Ints
from kernfill.data.column import Fill, NewRows, PlainCells
from kernfill.io.cells.distinct import frozen
from kernfill.io.frames.arrow_arrays import plain
from kernfill.io.frames.arrow_table import can_have, from_arrow, to_arrow
from kernfill.io.frames.numpy_array import TYPED_KINDS, from_numpy
from kernfill.io.frames.sheet import Coded, FrameSheet
from kernfill.io.options import ReadOptions
from kernfill.io.sheet import damage_reported

_FLOAT, _OBJECT = np.dtype(float), np.dtype(object)
_COPIES_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3
_FEW_CELLS = 4
"""Of a column: setting so few one by one is faster than replacing it."""
_BLOCK_CELLS = 1_000_000
"""Columns of floats are set so many cells at a time, which bounds their copies."""


class PandasSheet(FrameSheet):
    def __init__(self, frame: Any, options: ReadOptions) -> None:
        self._given_series = frame if isinstance(frame, pd.Series) else None
        frame = frame if self._given_series is None else frame.to_frame()
        super().__init__("the data frame", frame, frame.columns.tolist(), options)
        self._arrays = _arrays(frame)
        self._plain_dtypes: dict[int, Any] = {}
        """Of the columns that became nullable for the sake of new rows."""

    @property
    def index(self) -> "PandasSheet | None":
        index = self.frame.index
        if index.nlevels == 1 and index.name is None and index.dtype.kind in "iu":
            return None
        levels = [index.get_level_values(level) for level in range(index.nlevels)]
        levels = [own.to_timestamp() if isinstance(own, pd.PeriodIndex) else own for own in levels]
        names = ["index" if name is None else name for name in index.names]
        frame = pd.DataFrame({at: own.array for at, own in enumerate(levels)})
        return PandasSheet(frame.set_axis(names, axis=1), self.options)

    def instants(self, position: int) -> Floats:
        series = self.frame.iloc[:, position]
        if not isinstance(series.dtype, pd.DatetimeTZDtype):
            return super().instants(position)
        return PandasSheet(series.dt.tz_convert(None), self.options).columns[0].values

    def with_rows(self, added: NewRows) -> "PandasSheet":
        width, dtypes = len(self.names), list(self.frame.dtypes)
        times = {at: own for at, own in added.times.items() if at < width}
        zoned = [at for at in times if isinstance(dtypes[at], pd.DatetimeTZDtype)]
        in_utc = self.frame.copy()
        for at in zoned:
            in_utc.isetitem(at, in_utc.iloc[:, at].dt.tz_convert(None))
        longer = FrameSheet.with_rows(self._of(in_utc), replace(added, times=times))
        assert isinstance(longer, PandasSheet)
        for at in zoned:
            utc = longer.frame.iloc[:, at].dt.tz_localize("UTC")
            longer.frame.isetitem(at, utc.dt.tz_convert(dtypes[at].tz))
        longer = longer._of(longer.frame)
        if (index := self.index) is not None:
            times = {at - width: own for at, own in added.times.items() if at >= width}
            copied = tuple(set(range(len(index.names))) - set(times))
            levels = index.with_rows(replace(added, copied=copied, times=times)).filled([])
            longer.frame.index = _index_like(levels, self.frame.index)
        longer._plain_dtypes = {at: own for at, own in enumerate(dtypes) if _lacks_nulls(own)}
        return longer

    def _of(self, frame: Any) -> Self:
        sheet = super()._of(frame)
        sheet._arrays = _arrays(frame)
        return sheet

    def _taken(self, orders: Sequence[Ints]) -> Any:
        columns = {}
        for position, order in enumerate(orders):
            series = self.frame.iloc[:, position]
            array = pd.array(series.to_numpy()) if _lacks_nulls(series.dtype) else series.array
            columns[position] = pd.Series(array.take(order, allow_fill=True))
        frame = pd.DataFrame(columns).set_axis(self.frame.columns, axis=1)
        frame.attrs = self.frame.attrs
        return frame

    def _filled(self, fills: Sequence[Fill]) -> Any:
        result = self._filled_frame(fills)
        for position, dtype in self._plain_dtypes.items():
            series = result.iloc[:, position]
            if not series.hasnans and getattr(series.dtype, "numpy_dtype", None) == dtype:
                result.isetitem(position, series.astype(dtype))
        return (
            result
            if self._given_series is None
            else result.iloc[:, 0].rename(self._given_series.name)
        )

    def _column(self, position: int) -> Any:
        if isinstance(array := self._arrays[position], pd.arrays.ArrowStringArray):
            return plain(array.__arrow_array__())
        if isinstance(array, np.ndarray):
            return from_numpy(array)
        series = self.frame.iloc[:, position]
        if isinstance(series.dtype, pd.CategoricalDtype):
            categories = [frozen(label) for label in series.cat.categories]
            return Coded(categories, series.cat.codes.to_numpy(), series.cat.ordered)
        if isinstance(series.dtype, pd.DatetimeTZDtype):  # Arrow knows fewer zones
            series = series.dt.tz_localize(None)
        if isinstance(series.dtype, np.dtype | pd.SparseDtype):
            return from_numpy(series.to_numpy())
        if isinstance(series.dtype, pd.ArrowDtype):
            column = series.array.__arrow_array__()
            # pandas 2 garbles some nested types, and reading those would abort the process.
            with damage_reported(
                f"column {self.names[position]!r}", "array", "pass the Arrow table"
            ):
                column.validate(full=column.type.num_fields > 0)
            return from_arrow(column)
        typed = isinstance(series.dtype, pd.StringDtype) or series.dtype.kind in TYPED_KINDS
        return plain(pa.array(series)) if typed else series.to_numpy(object)

    def _listed(self) -> PlainCells:
        return list(map(_as_list, self._arrays))

    def _floats(self, position: int) -> Floats | None:
        array = self._arrays[position]
        return array if array.dtype is _FLOAT else None

    def _is_direct(self, fill: Fill) -> bool:
        """Also a few texts among texts."""
        dtype = self._arrays[fill.position].dtype
        return super()._is_direct(fill) or (
            len(fill.rows) <= _FEW_CELLS
            and (dtype is _OBJECT or isinstance(dtype, pd.StringDtype))
            and all(type(label) is str for label in fill.values)
            and isinstance(self.reading(fill.position).example, str | None)
        )

    def _objects(self, position: int) -> Any:
        series = self.frame.iloc[:, position]
        return None if isinstance(series.dtype, pd.ArrowDtype) else series.to_numpy(object)

    def _can_have(self, position: int, categories: Sequence[Hashable]) -> bool:
        array = self.frame.iloc[:, position].array
        arrow = isinstance(array.dtype, pd.ArrowDtype)
        return not arrow or can_have(array.__arrow_array__(), categories)

    def _filled_frame(self, fills: Sequence[Fill]) -> Any:
        # pandas 3 copies a block when it is first written to.
        result = self.frame.copy(deep=len(self.frame) > 1 or not _COPIES_ON_WRITE)
        floats, others = [], []
        for fill in fills:
            if not self._is_direct(fill):
                others.append(fill)
            elif len(fill.rows) > _FEW_CELLS:
                floats.append(fill)
            else:
                for row, value in zip(fill.rows.tolist(), fill.values.tolist(), strict=True):
                    result.iat[row, fill.position] = value
        for start in range(0, len(floats), step := 1 + _BLOCK_CELLS // len(result)):
            _set_floats(result, floats[start : start + step])
        for fill in others:
            series = _series(self._filled_column(fill), self.frame.iloc[:, fill.position])
            result.isetitem(fill.position, series.set_axis(result.index))
        # Setting many columns one by one leaves a frame in pieces, which a copy joins.
        return result.copy() if len(others) > 50 else result


def _arrays(frame: Any) -> list[Any]:
    """Each column's own array. The public way builds a series for each, ten times as slowly."""
    if quick := getattr(frame, "_iter_column_arrays", None):
        return list(quick())
    return [own.values for _, own in frame.items()]


def _as_list(array: Any) -> Sequence[object] | None:
    if isinstance(array, np.ndarray):
        return array.tolist() if array.dtype.kind in "fiubO" else None
    if isinstance(array, pd.arrays.ArrowStringArray):
        return array.__arrow_array__().to_pylist()
    simple = isinstance(array.dtype, pd.StringDtype | pd.CategoricalDtype)
    return array.tolist() if simple or array.dtype.kind in "fiub" else None


def _set_floats(frame: Any, fills: Sequence[Fill]) -> None:
    positions = [fill.position for fill in fills]
    block = frame.iloc[:, positions].to_numpy(copy=True)
    for column, fill in zip(block.T, fills, strict=True):
        column[fill.rows] = fill.values
    frame.iloc[:, positions] = block


def _lacks_nulls(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "iub"


def _index_like(levels: Any, old: Any) -> Any:
    """From a frame with a column for each level."""
    arrays = []
    for level in range(old.nlevels):
        own, like = pd.Index(levels.iloc[:, level]), old.get_level_values(level)
        arrays.append(own.to_period(like.freq) if isinstance(like, pd.PeriodIndex) else own)
    if isinstance(old, pd.MultiIndex):
        return pd.MultiIndex.from_arrays(arrays, names=old.names)
    return arrays[0].rename(old.name)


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
    same = new.type == plain(pa.array(old.iloc[:0])).type
    return pd.Series(dtype.__from_arrow__(new)) if same else new.to_pandas().convert_dtypes()
