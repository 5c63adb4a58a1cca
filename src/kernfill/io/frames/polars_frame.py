"""polars frames, whose columns are Arrow's underneath."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from kernfill.data.coding import objects
from kernfill.data.column import Fill
from kernfill.io.frames.arrow_table import from_arrow, to_arrow
from kernfill.io.frames.sheet import FrameSheet
from kernfill.io.options import ReadOptions


class PolarsSheet(FrameSheet):
    def __init__(self, frame: Any, options: ReadOptions) -> None:
        super().__init__("the data frame", frame, frame.columns, options)

    def _column(self, position: int) -> Any:
        series = self.frame.to_series(position)
        if series.dtype == pl.Object:
            return objects(series.to_list())
        return from_arrow(_arrow(series))

    def _filled(self, fills: Sequence[Fill]) -> Any:
        columns = self.frame.get_columns()
        for fill in fills:
            old, new = columns[fill.position], self._filled_column(fill)
            if old.dtype == pl.Object:
                columns[fill.position] = pl.Series(old.name, new.tolist(), pl.Object)
                continue
            array = to_arrow(new, _arrow(old))
            series = pl.Series(old.name, array)
            if old.dtype in (pl.Categorical, pl.Enum):
                dtype = pl.Enum(array.dictionary.to_pylist()) if old.dtype == pl.Enum else old.dtype
                series = series.cast(pl.String).cast(dtype)
            columns[fill.position] = series
        return pl.DataFrame(columns)


def _arrow(series: Any) -> Any:
    if series.dtype == pl.Categorical:
        # Its own list of categories is shared with other columns, and other frames.
        return series.cast(pl.String).to_arrow().dictionary_encode()
    return series.to_arrow()
