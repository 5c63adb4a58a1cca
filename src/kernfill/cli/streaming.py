"""Tables too large to hold, and folders of Parquet files: fit on a sample, fill chunk by chunk."""

import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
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
from kernfill.errors import InputError, counted
from kernfill.io import ReadOptions, filled_chunks, read_chunks
from kernfill.io.chunks import measure
from kernfill.io.folder import Folder, list_folder, parquet_files
from kernfill.io.sheet import Size, SourceSheet
from kernfill.io.sources import reading_errors
from kernfill.io.whole import whole_folder
from kernfill.model.inputs import reading_as_declared
from kernfill.numerics.parallel import Resources

_MEMORY_A_BYTE, _MEMORY_A_CELL = 15, 100
"""To read, fill and write a table whole: for each byte unpacked, and at least for each cell."""
_MEMORY_A_SAMPLED_CELL = 400
_LEAST_MEMORY_A_CHUNK_ROW = 20_000
_CHUNK_ROWS = 100, 100_000
"""Fewer are slow to predict, and more are no faster."""


def applies(file: str, flags: Flags, model: api.Model | None, resources: Resources) -> bool:
    if flags.get("keys") or flags.get("matrix"):
        return False
    if model is not None and api.saved(model).imputer.shape != "table":
        return False
    if destinations.is_folder(file):
        return True
    size = _size(file, resources)
    return bool(size and _memory(size, _MEMORY_A_CELL) > resources.memory)


def sampled(file: str, flags: Flags, resources: Resources) -> api.Relation:
    """The input, or as many of its rows as the memory allows, taken evenly from all of it."""
    if not applies(file, flags, None, resources):
        return given_flags.relation(file, flags)
    reading = reading_as_declared(given_flags.reading(flags), given_flags.types(flags))
    if any(
        flags.get(name)
        for name in ("time", "group", "place", "add_rows", "longest_gap", "past_only")
    ):
        raise InputError(
            f"{file} is filled in chunks, whose rows cannot be related: raise --memory"
        )
    flags = {**flags, "no_guess": (flags.get("no_guess") or "time", "time,group,place")}
    most_rows = max(1, resources.memory // _row_memory(file, resources))
    sample = sample_rows(file, _chunks(file, reading, resources), most_rows, flags["seed"] or 0)
    return given_flags.relation(sample, flags)


def fitted(file: str, flags: Flags, resources: Resources) -> api.Model:
    options = given_flags.method(flags) | given_flags.cost(resources)
    return api.fit(sampled(file, flags, resources), **options)


def fill(
    file: str, output: str, flags: Flags, model: api.Model | None, resources: Resources
) -> None:
    if flags["draws"] or (flags["report"] and model is not None):
        raise InputError(
            f"{file} is filled in chunks, which rules out --draws, and --report with --model: "
            "give one file and a larger --memory"
        )
    folder = _checked_folder(file, output) if destinations.is_folder(file) else None
    report, notes = None, []
    if model is None:
        model = fitted(file, flags, resources)
        run = api.applied(model)
        notes = list(run.sheet.guesses)
        report = api.report_bytes(model, run) if flags["report"] else None
    saved = api.saved(model)
    reading = saved.imputer.reading(saved.reading(given_flags.reading(flags)))
    with tempfile.TemporaryFile(dir=_beside(flags["cells"] or output)) as cells:
        stream = _Stream(model, resources, flags["level"], cells if flags["cells"] else None)
        chunks = _chunks(file, reading, resources)
        if folder is None:
            destinations.write(output, stream.pieces(chunks, output))
        else:
            with whole_folder(output) as write:
                for part, own in groupby(chunks, lambda chunk: chunk.file and chunk.file.part):
                    write(str(part), stream.pieces(own, output))
                for name in folder.copied:
                    write(name, Path(file, name).read_bytes())
            if folder.others:
                finding = f"{', '.join(folder.others[:3])}: not Parquet, so neither read nor copied"
                notes.append(Guess(finding, notable=True))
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
        self, model: api.Model, resources: Resources, level: float, cells: IO[bytes] | None
    ) -> None:
        self.filled = self.rows = 0
        self.notes: dict[str, Guess] = {}
        """The first of each that differ in more than their numbers."""
        self._model, self._resources, self._level, self._cells = model, resources, level, cells

    def pieces(self, chunks: Iterator[SourceSheet], output: str) -> Iterable[bytes]:
        first = next(chunks)
        pieces = filled_chunks(map(self._with_fills, chain([first], chunks)), _beside(output))
        if first.concatenates:  # so each piece can be packed or unpacked on its own
            return (destinations.packed_as_named(piece, output) for piece in pieces)
        return pieces

    def _with_fills(self, chunk: Sheet) -> tuple[Sheet, Sequence[Fill]]:
        run = api.applied(self._model, chunk)
        fills = chunk.storable(run.fills(self._resources))
        if self._cells is not None:
            table = run.cells(self._level, self._resources)
            header, *body = csv_pieces({**table, "row": table["row"] + self.rows})
            self._cells.writelines(body if self.rows else [header, *body])
        for note in run.notes():
            where = f"in the chunk from {chunk.place(0)}" if self.rows else "in the first chunk"
            shown = note if note in chunk.guesses else note.about(where)
            self.notes.setdefault(re.sub(r"[\d,]+ ?\w*", "", note.finding), shown)
        self.filled += filled_count(fills)
        self.rows += int(chunk.row_numbers(np.arange(len(chunk.blank_rows))).max(initial=0))
        return chunk, fills


def _checked_folder(file: str, output: str) -> Folder:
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


def _size(file: str, resources: Resources) -> Size | None:
    """None for what can be read only once, or only whole."""
    with reading_errors(file):
        if file == STANDARD or not (Path(file).is_file() or Path(file).is_dir()):
            return None
    return measure(file, enough=resources.memory // _MEMORY_A_BYTE)


def _memory(size: Size, a_cell: int) -> int:
    return max(size.bytes * _MEMORY_A_BYTE, size.cells * a_cell)


def _row_memory(file: str, resources: Resources) -> int:
    size = _size(file, resources)
    assert size is not None
    return max(1, _memory(size, _MEMORY_A_SAMPLED_CELL) // max(size.rows, 1))


def _chunks(file: str, reading: ReadOptions, resources: Resources) -> Iterator[SourceSheet]:
    rows = resources.memory // max(_row_memory(file, resources), _LEAST_MEMORY_A_CHUNK_ROW)
    return read_chunks(file, reading, int(np.clip(rows, *_CHUNK_ROWS)))
