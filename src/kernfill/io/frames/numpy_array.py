"""Two-dimensional NumPy arrays, also masked ones and those of objects or strings."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kernfill.arrays import Floats, Ints
from kernfill.data.column import Fill, PlainCells
from kernfill.errors import InputError
from kernfill.io.frames.sheet import FrameSheet
from kernfill.io.options import ReadOptions

TYPED_KINDS = "fiubmM"


class ArraySheet(FrameSheet):
    def __init__(self, array: NDArray[Any], options: ReadOptions) -> None:
        if array.ndim != 2 or array.dtype.kind not in TYPED_KINDS + "OUT":
            raise InputError(
                f"an array of shape {array.shape} and type {array.dtype} is not a table: give a "
                "two-dimensional array of numbers, text or objects, or a data frame"
            )
        super().__init__("the array", array, range(array.shape[1]), options)

    def _column(self, position: int) -> Any:
        null = np.ma.getmaskarray(self.frame[:, position]).reshape(-1)
        return from_numpy(np.asarray(self.frame)[:, position], null)

    def _listed(self) -> PlainCells | None:
        plain = type(self.frame) is np.ndarray and self.frame.dtype.kind in "fiuO"
        return self.frame.T.tolist() if plain else None

    def _floats(self, position: int) -> Floats | None:
        plain = type(self.frame) is np.ndarray and self.frame.dtype == np.float64
        return self.frame[:, position] if plain else None

    def _objects(self, position: int) -> Any:
        return np.asarray(self.frame)[:, position].astype(object)

    def _taken(self, orders: Sequence[Ints]) -> Any:
        if type(self.frame) is not np.ndarray or self.frame.dtype.kind not in "fO":
            return None
        padded = np.insert(self.frame, len(self.frame), np.nan, axis=0)
        return np.take_along_axis(padded, np.column_stack(orders), axis=0)

    def _filled_frame(self, fills: Sequence[Fill]) -> Any:
        dtype = self.frame.dtype
        news = [
            fill.values.astype(float)
            if self._is_direct(fill)
            else np.asarray(self._filled_column(fill).take(fill.rows))
            for fill in fills
        ]
        news = [new.astype(str) if dtype.kind in "UT" else new for new in news]
        # Moments and long doubles hold any fill, though Arrow has handed it back in another type.
        wider = {new.dtype for new in news if dtype.kind not in "mM" and dtype.char != "g"}
        if (
            dtype.kind in "iu"
            and wider - {dtype}
            and np.abs(self.frame.astype(float)).max() > 2**53
        ):
            wider = {np.dtype(object)}  # all columns share one type, and floats would lose digits
        result = self.frame.astype(np.result_type(dtype, *wider))
        if isinstance(result, np.ma.MaskedArray):
            result.unshare_mask().soften_mask()
        for fill, new in zip(fills, news, strict=True):
            result[fill.rows, fill.position] = new
        return result


def from_numpy(values: NDArray[Any], null: Any = False) -> Any:
    """In the form that a `FrameSheet` takes."""
    if values.dtype.kind not in TYPED_KINDS or values.dtype.itemsize > 8:
        return np.where(null, np.array(None), values.astype(object))
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    if values.dtype.kind in "mM":  # Arrow has no unit longer than a second
        values = values.astype(np.promote_types(values.dtype, f"{values.dtype.kind}8[s]"))
    return pa.array(values, mask=null | (values != values))
