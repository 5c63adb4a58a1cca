"""Tables too large to hold, and folders of Parquet files: fit on a sample, fill chunk by chunk."""

import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, groupby
from pathlib import Path
from typing import IO

import numpy as np

from kernfill import api
from kernfill.cli import destinations
from kernfill.cli import flags as given_flags
from kernfill.cli.destinations import STANDARD
from kernfill.cli.flags import Flags
from kernfill.cli.printing import csv_pieces, filled_count, summarise
from kernfill.data.column import Fill, Guess, Sheet
from kernfill.data.views import sample_rows
from kernfill.data.windows import Window, windows
from kernfill.errors import InputError, counted
from kernfill.io import ReadOptions, filled_chunks, read_chunks
from kernfill.io.chunks import measure
from kernfill.io.databases.addresses import is_url
from kernfill.io.folder import Folder, list_folder, parquet_files
from kernfill.io.sheet import Size, SourceSheet
from kernfill.io.sources import reading_errors, server_table
from kernfill.io.whole import whole_folder
from kernfill.model.cells import CellsTable, joined
from kernfill.model.inputs import reading_as_declared
from kernfill.numerics.parallel import Resources

_MEMORY_A_BYTE, _MEMORY_A_CELL = 15, 100
"""To read, fill and write a table whole: for each byte unpacked, and at least for each cell."""
_MEMORY_A_RELATED_CELL = 400
_MEMORY_A_SAMPLED_BYTE, _MEMORY_A_SAMPLED_CELL = 4, 150
"""A sample of independent rows is held without its text, and the fit takes the rest."""
_USEFUL_ROWS = 2_000_000
"""The fit learns little from more, and a larger sample is slow to keep."""
_LEAST_MEMORY_A_CHUNK_ROW = 20_000
_CHUNK_ROWS = 100, 100_000
"""Fewer are slow to predict, and more are no faster."""
_ROLES = ("time", "group", "place")

Filled = tuple[SourceSheet, Sequence[Fill]]


@dataclass(frozen=True, eq=False)
class Input:
    """The file, folder or database table that a command was given. It is measured once."""

    file: str
    flags: Flags
    resources: Resources

    def streams(self, model: api.Model | None = None) -> bool:
        if self.flags.get("keys") or self.flags.get("matrix"):
            return False
        if model is not None and api.saved(model).imputer.shape != "table":
            return False
        if destinations.is_folder(self.file):
            return True
        return bool(self._size and _memory(self._size, _MEMORY_A_CELL) > self.resources.memory)

    def fitted(self) -> api.Model:
        return api.fit(self.sampled(), **given_flags.fitting(self.flags, self.resources))

    def sampled(self) -> api.Relation:
        """All of it, or as many of its rows as the memory allows, taken evenly from all of it."""
        flags = self.flags
        if not self.streams():
            return given_flags.relation(self.file, flags)
        reading = reading_as_declared(given_flags.reading(flags), given_flags.types(flags))
        if (related := self._related(reading)) is not None:
            return related
        sample = sample_rows(
            self.file, self.chunks(reading), self._sampled_rows, flags["seed"] or 0
        )
        no_guess = (*given_flags.listed(flags.get("no_guess")), *_ROLES)
        return given_flags.relation(sample, {**flags, "no_guess": no_guess})

    @property
    def most_rows(self) -> int:
        return max(1, self.resources.memory // self._row_memory)

    @property
    def _sampled_rows(self) -> int:
        size = self._size
        assert size is not None
        whole = max(size.bytes * _MEMORY_A_SAMPLED_BYTE, size.cells * _MEMORY_A_SAMPLED_CELL, 1)
        return max(self.most_rows, min(self.resources.memory * size.rows // whole, _USEFUL_ROWS))

    def chunks(self, reading: ReadOptions) -> Iterator[SourceSheet]:
        rows = self.resources.memory // max(self._row_memory, _LEAST_MEMORY_A_CHUNK_ROW)
        return read_chunks(self.file, reading, int(np.clip(rows, *_CHUNK_ROWS)))

    def _related(self, reading: ReadOptions) -> api.Relation | None:
        """The first rows, unbroken, if they are related by a time, groups or a place."""
        flags, resources = self.flags, self.resources
        declared = any(flags.get(name) for name in (*_ROLES, "longest_gap"))
        if not declared and set(_ROLES) <= set(given_flags.listed(flags.get("no_guess"))):
            return None
        own, _, after = next(windows(self.chunks(reading), self.most_rows))
        count = len(own)
        while True:
            window = Window(own[:count])
            if after is not None or count < len(own):
                finding = f"the fit used the first {len(window.blank_rows):,} rows"
                reason = "no more fit the memory"
                window.guesses = (Guess(finding, reason, "--memory", notable=True),)
            relation = given_flags.relation(window, flags)
            _, learner, memory = api.described(relation, **given_flags.fitting(flags, resources))
            if not (declared or (learner and learner.relates_rows)):
                return None
            if memory <= resources.memory or count == 1:
                return relation
            count = (count + 1) // 2

    @cached_property
    def _size(self) -> Size | None:
        """None for what can be read only once, or only whole."""
        with reading_errors(self.file):
            path = Path(self.file)
            if self.file == STANDARD or not (is_url(self.file) or path.is_file() or path.is_dir()):
                return None
        enough = self.resources.memory // _MEMORY_A_BYTE
        return measure(self.file, enough, given_flags.reading(self.flags))

    @property
    def _row_memory(self) -> int:
        assert self._size is not None
        return max(1, _memory(self._size, _MEMORY_A_RELATED_CELL) // max(self._size.rows, 1))


def fill(source: Input, output: str, model: api.Model | None) -> None:
    file, flags, resources = source.file, source.flags, source.resources
    if flags["draws"] or flags.get("add_rows") or (flags["report"] and model is not None):
        raise InputError(
            f"{file} is filled in chunks, which rules out --draws, --add-rows, and --report with "
            "--model: give one file and a larger --memory"
        )
    folder = checked_folder(file, output) if destinations.is_folder(file) else None
    report, notes = None, []
    if model is None:
        model = source.fitted()
        run = api.applied(model)
        notes = list(run.sheet.guesses)
        report = api.report_bytes(model, run) if flags["report"] else None
    saved = api.saved(model)
    # A window as long as the fitted one is known to fit the memory, and was validated.
    most_rows = source.most_rows
    most_rows = min(most_rows, max(len(saved.imputer.dataset.targets), most_rows // 8))
    reading = saved.imputer.reading(saved.reading(given_flags.reading(flags)))
    with tempfile.TemporaryFile(dir=_beside(flags["cells"] or output)) as cells:
        stream = _Stream(model, resources, flags, cells if flags["cells"] else None)
        chunks = stream.with_fills(partial(source.chunks, reading), most_rows)
        if is_url(file):
            server_table(file, reading).write(chunks, output)
        elif folder is None:
            destinations.write(output, _pieces(chunks, output))
        else:
            with whole_folder(output) as write:
                for part, own in groupby(chunks, lambda pair: pair[0].file and pair[0].file.part):
                    write(str(part), _pieces(own, output))
                for name in folder.copied:
                    write(name, Path(file, name).read_bytes())
            notes += folder.guesses
        if flags["cells"]:
            cells.seek(0)
            destinations.write(flags["cells"], iter(partial(cells.read, 2**20), b""))
    if report is not None:
        destinations.write(flags["report"], report)
    headline = f"Filled {counted(stream.filled, 'gap')} in {counted(stream.rows, 'row')}: {output}"
    notes += stream.notes.values()
    summarise(flags, headline, saved.imputer, notes, output=output, filled=stream.filled)


class _Stream:
    """Fills chunks, and keeps count."""

    def __init__(
        self, model: api.Model, resources: Resources, flags: Flags, cells: IO[bytes] | None
    ) -> None:
        self.filled = self.rows = 0
        self.notes: dict[str, Guess] = {}
        """The first of each that differ in more than their numbers."""
        self._model, self._resources, self._flags, self._cells = model, resources, flags, cells

    def with_fills(
        self, read: Callable[[], Iterator[SourceSheet]], most_rows: int
    ) -> Iterator[Filled]:
        """Related rows are filled in windows as long as the fitted one, read ahead."""
        together = api.saved(self._model).imputer.relates_rows or self._flags.get("longest_gap")
        ahead = (found for own in windows(read(), most_rows) for found in self._answers(*own))
        for chunk in read():
            fills, table = next(ahead if together else self._answers([chunk]))
            fills = chunk.storable(fills)
            self._note(chunk, [guess for guess in chunk.guesses if guess.notable])
            if table is not None and self._cells is not None:
                numbers = self.rows + chunk.row_numbers(table["row"])
                header, *body = csv_pieces({**table, "row": numbers})
                self._cells.writelines(body if self.rows else [header, *body])
            self.filled += filled_count(fills)
            self.rows += int(chunk.row_numbers(np.arange(len(chunk.blank_rows))).max(initial=0))
            yield chunk, fills

    def _answers(
        self, chunks: Sequence[Sheet], before: Sheet | None = None, after: Sheet | None = None
    ) -> Iterator[tuple[list[Fill], CellsTable | None]]:
        """For each chunk, its fills; and its cells table, with rows counted from 0."""
        window = Window(chunks, before, after)
        run = api.applied(self._model, window, **given_flags.filling(self._flags))
        fills, level = run.fills(self._resources), self._flags["level"]
        table = None if self._cells is None else run.cells(level, self._resources)
        self._note(chunks[0], run.notes())
        for at in range(len(chunks)):
            own = None
            if table is not None:
                chosen, rows = window.within(at, table["row"] - 1)
                own = {**joined([table], chosen), "row": rows}
            yield window.fills_of(at, fills), own

    def _note(self, chunk: Sheet, notes: Iterable[Guess]) -> None:
        for note in notes:
            where = f"in the chunk from {chunk.place(0)}" if self.rows else "in the first chunk"
            shown = note if note in chunk.guesses else note.about(where)
            self.notes.setdefault(re.sub(r"[\d,]+ ?\w*", "", note.finding), shown)


def _pieces(chunks: Iterator[Filled], output: str) -> Iterable[bytes]:
    first = next(chunks)
    pieces = filled_chunks(chain([first], chunks), _beside(output))
    if first[0].concatenates:  # so each piece can be packed or unpacked on its own
        return (destinations.packed_as_named(piece, output) for piece in pieces)
    return pieces


def checked_folder(file: str, output: str) -> Folder:
    if output == STANDARD:
        raise InputError(f"{file} is a folder, and so is its filled copy: give -o FOLDER")
    with reading_errors(file):
        folder = list_folder(file)
        present = parquet_files(output) if destinations.is_folder(output) else []
    destinations.check_folder(output, [*folder.parts, *folder.copied], [file], present)
    return folder


def _beside(output: str) -> Path | None:
    """A folder with room for a copy of the output. The usual one may be held in memory."""
    path = Path(output).resolve()
    if output == STANDARD or (path.exists() and not path.is_file() and not path.is_dir()):
        return None
    return path if path.is_dir() else path.parent


def _memory(size: Size, a_cell: int) -> int:
    return max(size.bytes * _MEMORY_A_BYTE, size.cells * a_cell)
