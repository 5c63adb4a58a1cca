"""polars frames, whose columns are Arrow's underneath."""

from collections.abc import Hashable, Sequence
from typing import Any

import polars as pl
import pyarrow as pa

from kernfill.arrays import Ints
from kernfill.data.coding import objects
from kernfill.data.column import Fill, PlainCells
from kernfill.io.frames.arrow_table import from_arrow, to_arrow
from kernfill.io.frames.sheet import FrameSheet
from kernfill.io.options import ReadOptions

_LABELS = (pl.String, pl.Boolean, pl.Categorical, pl.Enum, pl.Null)


class PolarsSheet(FrameSheet):
    def __init__(self, frame: Any, options: ReadOptions) -> None:
        super().__init__("the data frame", frame, frame.columns, options)

    def _column(self, position: int) -> Any:
        series = self.frame.to_series(position)
        if _is_foreign(series):
            return objects(series.to_list())
        return from_arrow(_arrow(series))

    def _listed(self) -> PlainCells | None:
        if not all(own.is_numeric() or own in _LABELS for own in self.frame.dtypes):
            return None
        return list(zip(*self.frame.rows(), strict=True))

    def _can_have(self, position: int, categories: Sequence[Hashable]) -> bool:
        return all(isinstance(label, str) for label in categories)

    def _taken(self, orders: Sequence[Ints]) -> Any:
        pairs = zip(self.frame.get_columns(), map(pl.Series, orders), strict=True)
        return pl.DataFrame([series.gather(order.set(order < 0, None)) for series, order in pairs])

    def _filled_frame(self, fills: Sequence[Fill]) -> Any:
        columns = self.frame.get_columns()
        for fill in fills:
            old, new = columns[fill.position], self._filled_column(fill)
            if _is_foreign(old):
                columns[fill.position] = pl.Series(old.name, _listed(new, old.dtype), old.dtype)
                continue
            array = to_arrow(new, _arrow(old))
            series = pl.Series(old.name, array)
            if old.dtype in (pl.Categorical, pl.Enum):
                dtype = pl.Enum(array.dictionary.to_pylist()) if old.dtype == pl.Enum else old.dtype
                series = series.cast(pl.String).cast(dtype)
            elif array.type == _arrow(old).type:
                series = series.cast(old.dtype)
            columns[fill.position] = series
        return pl.DataFrame(columns)


def _is_foreign(series: Any) -> bool:
    """Whether Arrow lacks its type, or a type inside it."""
    return series.dtype == pl.Object or "Int128" in str(series.dtype)


def _listed(values: Any, dtype: Any) -> list[Any]:
    if not dtype.is_integer():
        return list(values)
    low, high = (-(2**127), 2**127 - 1) if dtype.is_signed_integer() else (0, 2**128 - 1)
    return [None if value is None else min(max(round(value), low), high) for value in values]


def _arrow(series: Any) -> Any:
    if series.dtype == pl.Categorical:
        # Its own list of categories is shared with other columns, and other frames.
        return series.cast(pl.String).to_arrow().dictionary_encode()
    if series.dtype == pl.Enum:  # which not every release marks as ordered
        codes, labels = series.to_physical().to_arrow(), series.dtype.categories.to_arrow()
        return pa.DictionaryArray.from_arrays(codes, labels, ordered=True)
    # Older releases take nested text back rightly only in their own layout.
    return series.to_arrow(
        compat_level=pl.CompatLevel.newest() if series.dtype.is_nested() else None
    )
