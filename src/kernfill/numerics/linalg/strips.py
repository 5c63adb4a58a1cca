"""Products of a sparse pattern with dense float32 matrices, a strip of 64 columns at a time.

A strip of a few thousand rows stays in the L2 cache, and one row of it fits in vector registers.
Numba's own vectoriser keeps such sums in memory, so the two inner loops are written as LLVM
vectors, which every target lowers to the registers that it has. Threads divide the output, never
a sum, so a result does not depend on their number.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from kernfill.arrays import Floats, Ints
from kernfill.numerics.linalg.compiled import compiled
from kernfill.numerics.parallel import Resources

WIDTH = 64
_STRIP_ROWS_PER_THREAD = 200_000
_FAST = ("reassoc", "contract", "nsz")
_ROW = ir.VectorType(ir.FloatType(), WIDTH)
_LANE = ir.IntType(32)


@dataclass(frozen=True, eq=False)
class Pattern:
    """The places of a sparse matrix's entries, listed in any order."""

    rows: Ints
    columns: Ints
    row_count: int

    @cached_property
    def _order(self) -> Ints:
        return np.lexsort((self.columns, self.rows))

    @cached_property
    def _sorted_columns(self) -> Ints:
        return self.columns[self._order].astype(np.int32)

    @cached_property
    def _starts(self) -> Ints:
        counts = np.bincount(self.rows, minlength=self.row_count)
        return np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)

    def times(self, entries: Floats, dense: Floats, resources: Resources) -> Floats:
        """The sparse matrix with these entries, times `dense`."""
        dense = _writable(dense)
        entries = entries[self._order].astype(np.float32, copy=False)
        starts, columns = self._starts, self._sorted_columns
        product = np.empty((self.row_count, dense.shape[1]), dtype=np.float32)
        strips = -(-dense.shape[1] // WIDTH)
        edges = np.linspace(0, strips, self._threads(strips, resources) + 1).astype(int) * WIDTH

        def work(span: tuple[int, int]) -> None:
            _multiply(starts, columns, entries, dense, product, _buffer(len(dense)), *span)

        resources.map(work, list(pairwise(edges.tolist())))
        return product

    def dots(self, stack: Floats, dense: Floats, resources: Resources) -> Floats:
        """For each entry, `stack[block, :, place] @ dense[column]`.

        The entry's row is `block * stack.shape[2] + place`.
        """
        stack, dense = _writable(stack), _writable(dense)
        starts, columns = self._starts, self._sorted_columns
        sums = np.zeros(len(columns), dtype=np.float32)
        threads = self._threads(-(-dense.shape[1] // WIDTH), resources)
        edges = np.searchsorted(starts, np.linspace(0, len(columns), threads + 1))

        def work(span: tuple[int, int]) -> None:
            _dot(starts, columns, stack, dense, sums, _buffer(len(dense) + 1), *span)

        resources.map(work, list(pairwise(edges.tolist())))
        result = np.empty_like(sums)
        result[self._order] = sums
        return result

    def _threads(self, strips: int, resources: Resources) -> int:
        return max(1, min(resources.jobs, len(self.rows) * strips // _STRIP_ROWS_PER_THREAD))


def _writable(array: Floats) -> Floats:
    """The one array type for which the loops are compiled."""
    return np.require(array, np.float32, ["C", "W"])


def _buffer(rows: int) -> Floats:
    """Room for a strip, starting on a cache line."""
    room = np.zeros(rows * WIDTH + 16, dtype=np.float32)
    start = -room.ctypes.data % 64 // 4
    return room[start : start + rows * WIDTH].reshape(rows, WIDTH)


def _addresses(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """The arguments, with each array replaced by the address of its data."""
    return [
        context.make_array(kind)(context, builder, value).data
        if isinstance(kind, types.Array)
        else value
        for kind, value in zip(signature.args, arguments, strict=True)
    ]


def _strip_row(builder: Any, strip: Any, row: Any) -> Any:
    return builder.load(builder.gep(builder.bitcast(strip, _ROW.as_pointer()), [row]), align=4)


def _lanes(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_LANE, len(lanes))(lanes))


def _emit_weighted_sum(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    columns, entries, strip, out, start, stop = _addresses(context, builder, signature, arguments)
    total = cgutils.alloca_once_value(builder, _ROW([0.0] * WIDTH))
    with cgutils.for_range_slice(builder, start, stop, start.type(1)) as (at, _):
        row = _strip_row(builder, strip, builder.load(builder.gep(columns, [at])))
        entry = builder.load(builder.gep(entries, [at]))
        repeated = _lanes(builder, builder.insert_element(row, entry, _LANE(0)), [0] * WIDTH)
        term = builder.fmul(repeated, row, flags=_FAST)
        builder.store(builder.fadd(builder.load(total), term, flags=_FAST), total)
    builder.store(builder.load(total), builder.bitcast(out, _ROW.as_pointer()), align=4)


def _emit_dots(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    columns, sums, strip, fixed, start, stop = _addresses(context, builder, signature, arguments)
    fixed_row = _strip_row(builder, fixed, _LANE(0))
    with cgutils.for_range_slice(builder, start, stop, start.type(1)) as (at, _):
        row = _strip_row(builder, strip, builder.load(builder.gep(columns, [at])))
        partial = builder.fmul(fixed_row, row, flags=_FAST)
        while (half := partial.type.count // 2) > 0:
            lower = _lanes(builder, partial, list(range(half)))
            upper = _lanes(builder, partial, list(range(half, 2 * half)))
            partial = builder.fadd(lower, upper, flags=_FAST)
        place = builder.gep(sums, [at])
        dot = builder.extract_element(partial, _LANE(0))
        builder.store(builder.fadd(builder.load(place), dot), place)


def _inner_loop(emit: Callable[..., None]) -> Any:
    def typed(
        _: Any, columns: Any, numbers: Any, strip: Any, row: Any, start: Any, stop: Any
    ) -> Any:
        return types.void(columns, numbers, strip, row, types.int64, types.int64), emit

    return intrinsic(typed)


# row[:] = Σ numbers[at] * strip[columns[at]], over start <= at < stop
_weighted_sum = _inner_loop(_emit_weighted_sum)
# numbers[at] += row @ strip[columns[at]], for start <= at < stop
_add_dots = _inner_loop(_emit_dots)


@compiled
def _pack(dense: Floats, first: int, strip: Floats) -> int:
    width = min(WIDTH, dense.shape[1] - first)
    for row in range(len(dense)):
        source, target = dense[row, first:], strip[row]
        for lane in range(width):
            target[lane] = source[lane]
    return int(width)


@compiled
def _multiply(
    starts: Ints,
    columns: Ints,
    entries: Floats,
    dense: Floats,
    product: Floats,
    strip: Floats,
    begin: int,
    end: int,
) -> None:
    total = np.empty(WIDTH, dtype=np.float32)
    for first in range(begin, end, WIDTH):
        width = _pack(dense, first, strip)
        for row in range(len(product)):
            target = product[row, first:]
            if width == WIDTH:
                _weighted_sum(columns, entries, strip, target, starts[row], starts[row + 1])
            else:
                _weighted_sum(columns, entries, strip, total, starts[row], starts[row + 1])
                for lane in range(width):
                    target[lane] = total[lane]


@compiled
def _dot(
    starts: Ints,
    columns: Ints,
    stack: Floats,
    dense: Floats,
    sums: Floats,
    strip: Floats,
    begin: int,
    end: int,
) -> None:
    fixed = strip[len(dense)]
    for first in range(0, dense.shape[1], WIDTH):
        width = _pack(dense, first, strip)
        for lane in range(width, WIDTH):
            fixed[lane] = 0
        for row in range(begin, end):
            if starts[row] < starts[row + 1]:
                block, place = divmod(row, stack.shape[2])
                source = stack[block, first:, place]
                for lane in range(width):
                    fixed[lane] = source[lane]
                _add_dots(columns, sums, strip, fixed, starts[row], starts[row + 1])
