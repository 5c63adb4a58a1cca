"""Stream a file that is larger than memory: read it in chunks, and write them as one file."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import cast

import numpy as np
from numpy.typing import NDArray

from kernfill.data.column import Fill, Sheet
from kernfill.io import check, sources
from kernfill.io.cells.distinct import Cells
from kernfill.io.databases.addresses import is_url
from kernfill.io.options import ReadOptions
from kernfill.io.sheet import Formats, Size, SourceSheet

_SURVEYED_CELLS = 1_000_000
"""Of a whole file, to guess formats from: enough for any majority, and a few tens of MB."""
_MOST_SHAPES = 6_000
"""A column with more is text, and further examples would tell nothing."""

Chunks = Iterable[tuple[SourceSheet, Sequence[Fill]]]


def measure(
    path: str | os.PathLike[str], enough: int, options: ReadOptions | None = None
) -> Size | None:
    """The size of a file or folder, or None if its format cannot be read in parts.

    Measuring may stop once it has found `enough` bytes.
    """
    if is_url(path):
        return sources.server_table(str(path), options or ReadOptions()).size()
    rows = cells = size = 0
    with sources.opened(path) as files:
        for file in files():
            measurer = sources.format_of(file).load_measurer()
            if (own := measurer and measurer(file, enough)) is None:
                return None
            rows, cells, size = rows + own.rows, cells + own.cells, size + own.bytes
    return Size(rows, cells, size)


def read_chunks(
    path: str | os.PathLike[str], options: ReadOptions | None = None, rows: int = 100_000
) -> Iterator[SourceSheet]:
    """Sheets of at most `rows` rows, from a file or from each part of a folder in turn.

    A first pass lets all the rows decide each column's format. A format that cannot be read in
    parts, such as a workbook, comes as one sheet.
    """
    given = options or ReadOptions()
    if is_url(path):
        yield from sources.server_table(str(path), given).chunks(rows)
        return
    with sources.opened(path) as files:

        def sheets() -> Iterator[SourceSheet]:
            return (sheet for file in files() for sheet in sources.sheets(file, given, rows))

        formats = surveyed(sheets)
        for sheet in sheets():
            sheet.formats = formats
            yield sheet


class _Examples:
    """Of one column: evenly spaced cells, and one of every shape however rare it is."""

    def __init__(self, most: int) -> None:
        self.spaced: list[object] = []
        self.rare: dict[str, object] = {}
        self._most, self._stride, self._seen = most, 1, 0

    def add(self, cells: Cells) -> None:
        codes = cells.codes[cells.codes >= 0]
        chosen = codes[-self._seen % self._stride :: self._stride].tolist()
        self.spaced += [cells.originals[code] for code in chosen]
        self._seen += len(codes)
        while len(self.spaced) > self._most:
            self.spaced, self._stride = self.spaced[::2], 2 * self._stride
        if len(self.rare) < _MOST_SHAPES:
            for shape, first in zip(*np.unique(cells.shape_codes, return_index=True), strict=True):
                self.rare.setdefault(cells.shapes[shape], cells.originals[first])

    def cells(self) -> Cells:
        common = set(self.spaced)
        return Cells.of(self.spaced + [cell for cell in self.rare.values() if cell not in common])


def surveyed(sheets: Callable[[], Iterator[SourceSheet]]) -> Formats:
    """The format of each column that holds text, in which numbers or dates may be spelled."""
    examples: dict[tuple[int, str], _Examples] = {}
    for sheet in sheets():
        spelled = [key for key in enumerate(sheet.names) if sheet.is_spelled(key[0])]
        if not spelled:
            break
        for key in spelled:
            most = max(_SURVEYED_CELLS // len(spelled), 100)
            examples.setdefault(key, _Examples(most)).add(sheet.cells(key[0]))
    return {key: sheet.guessed_format(key[1], own.cells()) for key, own in examples.items()}


def filled_chunks(
    chunks: Iterable[tuple[Sheet, Sequence[Fill]]], scratch: Path | None = None
) -> Iterator[bytes]:
    """The pieces of the filled file, from all its sheets with their fills.

    The pieces are right only once they have ended without an error. A format that can be checked
    only as a whole is meanwhile copied to a nameless file in the folder `scratch`.
    """
    remaining = iter(cast(Chunks, chunks))
    for sheet, fills in remaining:
        if sheet.concatenates:
            yield sheet.filled(fills)  # which checks it; gzip members may just follow one another
        else:
            yield from _checked(sheet, chain([(sheet, fills)], remaining), scratch)


def _checked(first: SourceSheet, chunks: Chunks, scratch: Path | None) -> Iterator[bytes]:
    file, rows = first.file, len(first.blank_rows)
    assert file is not None
    masks: list[dict[int, NDArray[np.uint8]]] = []  # a bit a cell

    def recorded() -> Chunks:
        for sheet, given in chunks:
            fills = sheet.storable(given)
            filled = check.filled_cells(sheet, fills)
            masks.append({at: np.packbits(~check.unfilled(sheet, filled, at)) for at in filled})
            yield sheet, fills

    with ExitStack() as files:
        # The reader closes its stream when it ends, and the comparison comes after that.
        source = files.enter_context(os.fdopen(os.dup(file.stream.fileno()), "rb"))
        copy = files.enter_context(tempfile.TemporaryFile(dir=scratch))
        for piece in first.joined(recorded()):
            copy.write(piece)
            yield piece
        source.seek(0, os.SEEK_END)  # it shares its position with the reader's stream
        before, after = (
            sources.sheets(replace(file, stream=stream), first.options, rows)
            for stream in (source, copy)
        )
        filled = ({at: np.unpackbits(own[at]).nonzero()[0] for at in own} for own in masks)
        check.verify(before, after, filled)
