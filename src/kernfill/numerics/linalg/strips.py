"""Products of a sparse pattern with dense float32 matrices, a strip of 64 columns at a time.

A strip of a few thousand rows stays in the L2 cache, and one row of it fits in vector registers.
Numba's own vectoriser keeps such sums in memory, so the two inner loops hold a row as four runs
of `lanes`. Threads divide the output, never a sum, so a result does not depend on their number.
"""

from functools import cached_property
from itertools import pairwise

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.numerics.linalg.compiled import compiled
from kernfill.numerics.linalg.lanes import aligned, load, repeated, store, total
from kernfill.numerics.parallel import Resources

WIDTH = 64
_STRIP_ROWS_PER_THREAD = 200_000  # less work than this does not repay starting a thread

Compressed = tuple[Ints, Ints, Floats]
"""Where each row starts, then the column and the value of each entry."""


class Pattern:
    """The places of a sparse matrix's entries, listed in any order."""

    def __init__(self, rows: Ints, columns: Ints, row_count: int) -> None:
        self.rows, self.columns, self.row_count = rows, columns, row_count

    @cached_property
    def _compressed(self) -> tuple[Ints, Ints, Ints]:
        """The order that sorts the entries, where each row starts, and the sorted columns."""
        order = np.lexsort((self.columns, self.rows))
        starts = np.append(0, np.cumsum(np.bincount(self.rows, minlength=self.row_count)))
        return order, starts, self.columns[order].astype(np.int32)

    def times(self, entries: Floats, dense: Floats, resources: Resources) -> Floats:
        """The sparse matrix with these entries, times `dense`."""
        order, starts, columns = self._compressed
        dense, entries = _writable(dense), _writable(entries[order])
        product = np.empty((self.row_count, dense.shape[1]), dtype=np.float32)
        strips = -(-dense.shape[1] // WIDTH)
        edges = np.linspace(0, strips, self._threads(strips, resources) + 1).astype(int) * WIDTH

        def work(span: tuple[int, int]) -> None:
            strip = aligned(len(dense), 4).reshape(-1, WIDTH)
            _multiply((starts, columns, entries), dense, product, strip, *span)

        resources.map(work, list(pairwise(edges.tolist())))
        return product

    def dots(self, stack: Floats, dense: Floats, resources: Resources) -> Floats:
        """For each entry, `stack[block, :, place] @ dense[column]`.

        The entry's row is `block * stack.shape[2] + place`.
        """
        stack, dense = _writable(stack), _writable(dense)
        order, starts, columns = self._compressed
        sums = np.zeros(len(columns), dtype=np.float32)
        threads = self._threads(-(-dense.shape[1] // WIDTH), resources)
        edges = np.searchsorted(starts, np.linspace(0, len(columns), threads + 1))

        def work(span: tuple[int, int]) -> None:
            strip = aligned(len(dense) + 1, 4).reshape(-1, WIDTH)
            _dot((starts, columns, sums), stack, dense, strip, *span)

        resources.map(work, list(pairwise(edges.tolist())))
        result = np.empty_like(sums)
        result[order] = sums
        return result

    def _threads(self, strips: int, resources: Resources) -> int:
        return max(1, min(resources.jobs, len(self.rows) * strips // _STRIP_ROWS_PER_THREAD))


def _writable(array: Floats) -> Floats:
    """The one array type for which the loops are compiled."""
    return np.require(array, np.float32, ["C", "W"])


@compiled
def _weighted_sum(columns: Ints, entries: Floats, strip: Floats, out: Floats) -> None:
    """out[:WIDTH] = Σ entries[at] * strip[columns[at]]."""
    first = second = third = fourth = repeated(0.0)
    for at in range(len(columns)):
        run, entry = 4 * columns[at], entries[at]
        first += entry * load(strip, run)
        second += entry * load(strip, run + 1)
        third += entry * load(strip, run + 2)
        fourth += entry * load(strip, run + 3)
    store(out, 0, first)
    store(out, 1, second)
    store(out, 2, third)
    store(out, 3, fourth)


@compiled
def _add_dots(columns: Ints, sums: Floats, strip: Floats, row: Floats) -> None:
    """sums[at] += row @ strip[columns[at]]."""
    first, second, third, fourth = load(row, 0), load(row, 1), load(row, 2), load(row, 3)
    for at in range(len(columns)):
        run = 4 * columns[at]
        half = first * load(strip, run) + second * load(strip, run + 1)
        sums[at] += total(half + third * load(strip, run + 2) + fourth * load(strip, run + 3))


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
    matrix: Compressed, dense: Floats, product: Floats, strip: Floats, begin: int, end: int
) -> None:
    starts, columns, entries = matrix
    spare = np.empty(WIDTH, dtype=np.float32)
    for first in range(begin, end, WIDTH):
        width = _pack(dense, first, strip)
        for row in range(len(product)):
            own, target = slice(starts[row], starts[row + 1]), product[row, first:]
            _weighted_sum(columns[own], entries[own], strip, target if width == WIDTH else spare)
            for lane in range(width % WIDTH):
                target[lane] = spare[lane]


@compiled
def _dot(
    matrix: Compressed, stack: Floats, dense: Floats, strip: Floats, begin: int, end: int
) -> None:
    starts, columns, sums = matrix
    fixed = strip[len(dense)]
    for first in range(0, dense.shape[1], WIDTH):
        width = _pack(dense, first, strip)
        fixed[width:] = 0
        for row in range(begin, end):
            if starts[row] < starts[row + 1]:
                block, place = divmod(row, stack.shape[2])
                source = stack[block, first:, place]
                for lane in range(width):
                    fixed[lane] = source[lane]
                own = slice(starts[row], starts[row + 1])
                _add_dots(columns[own], sums[own], strip, fixed)
