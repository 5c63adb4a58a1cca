"""Consecutive chunks of a large file as one sheet, so that rows can lean on their neighbours."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.data.column import Fill, Ids, Sheet
from kernfill.data.layout import Roster
from kernfill.data.views import PlainSheet, stack_columns, take_rows

_MARGIN = 0.1
"""Of a window, on each side: the rows that inform its ends, at the cost of reading them twice."""

Chunk = TypeVar("Chunk", bound=Sheet)


class Window(PlainSheet):
    """Some `chunks`, between the last rows of the one `before` and the first of the one `after`."""

    def __init__(
        self, chunks: Sequence[Sheet], before: Sheet | None = None, after: Sheet | None = None
    ) -> None:
        self._pieces = [(chunk, np.arange(len(chunk.blank_rows))) for chunk in chunks]
        sizes = [len(rows) for _, rows in self._pieces]
        margin, start = int(_MARGIN * sum(sizes)) + 1, 0
        if after is not None:
            self._pieces.append((after, np.arange(len(after.blank_rows))[:margin]))
        if before is not None:
            self._pieces.insert(0, (before, np.arange(len(before.blank_rows))[-margin:]))
            start = len(self._pieces[0][1])
        self.edges = start + np.cumsum([0, *sizes])
        """Where each chunk starts, and where the last ends."""
        source = chunks[0].source
        columns = [
            stack_columns(
                name, [take_rows(own.columns[at], rows) for own, rows in self._pieces], source
            )
            for at, name in enumerate(chunks[0].names)
        ]
        super().__init__(source, columns, {}, None)
        self.blank_rows = np.concatenate([own.blank_rows[rows] for own, rows in self._pieces])

    def ids(self, position: int) -> Ids:
        found = [own.ids(position) for own, _ in self._pieces]
        roster = Roster((), ()).with_ids(found)
        codes = [roster.find(ids)[rows] for ids, (_, rows) in zip(found, self._pieces, strict=True)]
        return Ids(np.concatenate(codes), roster.names, roster.originals)

    def instants(self, position: int) -> Floats:
        if self.columns[position].holds != "date":
            return self.columns[position].values
        return np.concatenate([own.instants(position)[rows] for own, rows in self._pieces])

    def place(self, row: int) -> str:
        for own, rows in self._pieces:
            if row < len(rows):
                return own.place(int(rows[row]))
            row -= len(rows)
        raise IndexError(row)

    def within(self, chunk: int, rows: Ints) -> tuple[Ints, Ints]:
        """Which of these rows lie in a chunk, and their numbers there."""
        chosen = np.flatnonzero((self.edges[chunk] <= rows) & (rows < self.edges[chunk + 1]))
        return chosen, rows[chosen] - self.edges[chunk]

    def fills_of(self, chunk: int, fills: Sequence[Fill]) -> list[Fill]:
        found = ((fill, *self.within(chunk, fill.rows)) for fill in fills)
        return [replace(fill, rows=rows, values=fill.values[own]) for fill, own, rows in found]


def windows(
    chunks: Iterable[Chunk], most_rows: int
) -> Iterator[tuple[list[Chunk], Chunk | None, Chunk | None]]:
    """Runs of chunks with about `most_rows` in all, each with the chunks before and after it."""
    before, own, rows = None, list[Chunk](), 0
    for chunk in chunks:
        if own and rows + len(chunk.blank_rows) > most_rows:
            yield own, before, chunk
            before, own, rows = own[-1], [], 0
        own.append(chunk)
        rows += len(chunk.blank_rows)
    if own:
        yield own, before, None
