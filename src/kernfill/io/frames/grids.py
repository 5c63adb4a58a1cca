"""Arrays with named axes, or with three or more, as long tables: a key an axis, a row a cell."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from kernfill.data.column import Fill
from kernfill.errors import InputError
from kernfill.io.frames.pandas_frame import PandasSheet
from kernfill.io.options import ReadOptions
from kernfill.io.registry import is_a


class GridSheet(PandasSheet):
    """`axes` name its first columns, and each further column is a variable on all of them."""

    def __init__(self, grid: Any, options: ReadOptions, keys: Sequence[str] = ()) -> None:
        """`keys` name the axes of a NumPy array."""
        self._grid = grid
        if isinstance(grid, np.ndarray):
            names = keys or [f"axis_{axis}" for axis in range(grid.ndim)]
            if len(names) != grid.ndim:
                raise InputError(f"the array has {grid.ndim} axes: give a key for each, or none")
            axes = dict(zip(names, map(np.arange, grid.shape), strict=True))
            masked = np.ma.isMaskedArray(grid)
            variables = {"value": np.ma.filled(grid.astype(float), np.nan) if masked else grid}
        else:
            own = dict(grid.data_vars) if is_a(grid, "xarray", "Dataset") else {grid.name: grid}
            dims = max((array.dims for array in own.values()), key=len, default=())
            self._on_grid = [name for name in own if set(own[name].dims) == set(dims)]
            axes = {dim: grid.get_index(dim) for dim in dims}
            variables = {
                name or "value": own[name].transpose(*dims).values for name in self._on_grid
            }
        if not axes:
            raise InputError("the array has no axis: nothing to read")
        self.axes, self._shape = tuple(map(str, axes)), tuple(map(len, axes.values()))
        places = np.indices(self._shape).reshape(len(axes), -1)
        columns = {name: axes[name][at] for name, at in zip(axes, places, strict=True)}
        columns |= {name: values.ravel() for name, values in variables.items()}
        super().__init__(pd.DataFrame(columns), options)
        self.source = "the array"

    def _taken(self, orders: Sequence[Any]) -> None:
        return None

    def _filled(self, fills: Sequence[Fill]) -> Any:
        frame, grid = self._filled_frame(fills), self._grid
        filled: list[NDArray[Any]] = [
            frame.iloc[:, at].to_numpy(copy=True).reshape(self._shape)
            for at in range(len(self.axes), len(self.names))
        ]
        if np.ma.isMaskedArray(grid):
            result, new = grid.copy().soften_mask(), np.ma.getmaskarray(grid) | np.isnan(grid.data)
            new &= ~np.isnan(filled[0])
            result[new] = filled[0][new] if grid.dtype.kind == "f" else np.rint(filled[0][new])
            return result
        if isinstance(grid, np.ndarray):
            return filled[0]
        if not is_a(grid, "xarray", "Dataset"):
            return grid.copy(data=filled[0])
        result, dims = grid.copy(), list(frame.columns[: len(self.axes)])
        for name, values in zip(self._on_grid, filled, strict=True):
            result[name] = grid[name].copy(
                data=values.transpose([*map(dims.index, grid[name].dims)])
            )
        return result


class AnnotatedSheet(PandasSheet):
    """The matrix X of an AnnData, with a column a variable. In a sparse one, 0 is a value."""

    def __init__(self, data: Any, options: ReadOptions) -> None:
        if data.X is None:
            raise InputError("the AnnData has no X: put the matrix to be filled there")
        self._data = data.to_memory() if data.isbacked else data
        super().__init__(self._data.to_df(), options)
        self.source = "the AnnData"

    def _taken(self, orders: Sequence[Any]) -> None:
        return None

    def _filled(self, fills: Sequence[Fill]) -> Any:
        result, values = self._data.copy(), self._filled_frame(fills).to_numpy(copy=True)
        if is_a(result.X, "scipy.sparse", "sparray", "spmatrix"):
            values = type(result.X)(values)
        result.X = values
        return result
