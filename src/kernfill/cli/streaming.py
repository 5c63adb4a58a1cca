"""Tables too large to hold, and folders of Parquet files: fit on a sample, fill chunk by chunk."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO

from kernfill import api
from kernfill.cli import destinations
from kernfill.cli import flags as given_flags
from kernfill.cli.flags import Flags
from kernfill.cli.printing import csv_pieces, filled_count, summarise
from kernfill.data.column import Fill, Guess, Sheet
from kernfill.data.views import sample_rows
from kernfill.errors import InputError, counted
from kernfill.io import ReadOptions, filled_chunks, read_chunks
from kernfill.model.inputs import reading_as_declared
from kernfill.numerics.parallel import Resources

_MEMORY_A_FILE_BYTE = {".gz": 60, ".parquet": 60, ".pq": 60, ".xlsx": 0, ".xlsm": 0}
_MEMORY_A_TEXT_BYTE = 15
_MEMORY_A_SAMPLED_CELL = 400
_MEMORY_A_CHUNK_ROW = 20_000
_MOST_CHUNK_ROWS = 100_000


def applies(file: str, flags: Flags, model: api.Model | None, resources: Resources) -> bool:
    if flags.get("keys") or flags.get("matrix") or file == destinations.STANDARD:
        return False
    if model is not None and api.saved(model).imputer.shape != "table":
        return False
    path = Path(file)
    growth = _MEMORY_A_FILE_BYTE.get(path.suffix.lower(), _MEMORY_A_TEXT_BYTE)
    return path.is_dir() or (path.is_file() and path.stat().st_size * growth > resources.memory)


def sampled(file: str, flags: Flags, resources: Resources) -> api.Relation:
    """The input, or as many of its rows as the memory allows, taken evenly from all of it."""
    if not applies(file, flags, None, resources):
        return given_flags.relation(file, flags)
    reading = reading_as_declared(given_flags.reading(flags), given_flags.types(flags))
    chunks = (
        chunk
        for part in _parts(file)
        if not _is_empty(part)
        for chunk in _chunks(part, reading, resources)
    )
    most_cells = resources.memory // _MEMORY_A_SAMPLED_CELL
    return given_flags.relation(sample_rows(file, chunks, most_cells, flags["seed"] or 0), flags)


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
    report, notes = None, []
    if model is None:
        model = fitted(file, flags, resources)
        run = api.applied(model)
        notes = list(run.sheet.guesses)
        report = api.report_bytes(model, run) if flags["report"] else None
    saved = api.saved(model)
    reading = saved.imputer.reading(saved.reading(given_flags.reading(flags)))
    with tempfile.TemporaryFile() as cells:
        stream = _Stream(model, resources, flags["level"], cells if flags["cells"] else None)
        parts = _parts(file)
        if Path(file).is_dir():
            names = [str(part.relative_to(file)) for part in parts]
            with destinations.filling_folder(output, names, "**/*.parquet"):
                for part, name in zip(parts, names, strict=True):
                    if _is_empty(part):
                        destinations.write(str(Path(output, name)), part.read_bytes())
                    else:
                        stream.write(_chunks(part, reading, resources), str(Path(output, name)))
        else:
            if output != destinations.STANDARD and file.endswith(".gz") != output.endswith(".gz"):
                raise InputError(f"{file} is filled in chunks: end both names in .gz, or neither")
            stream.write(_chunks(parts[0], reading, resources), output)
        if flags["cells"]:
            cells.seek(0)
            destinations.write(flags["cells"], iter(partial(cells.read, 2**20), b""))
    if report is not None:
        destinations.write(flags["report"], report)
    headline = f"Filled {counted(stream.filled, 'gap')} in {counted(stream.rows, 'row')}: {output}"
    summarise(
        flags, headline, saved.imputer, notes + stream.notes, output=output, filled=stream.filled
    )


class _Stream:
    """Fills chunks, and keeps count."""

    def __init__(
        self, model: api.Model, resources: Resources, level: float, cells: IO[bytes] | None
    ) -> None:
        self.filled = self.rows = 0
        self.notes: list[Guess] = []
        self._model, self._resources, self._level, self._cells = model, resources, level, cells

    def write(self, chunks: Iterator[Sheet], output: str) -> None:
        destinations.write(output, filled_chunks(map(self._with_fills, chunks)))

    def _with_fills(self, chunk: Sheet) -> tuple[Sheet, Sequence[Fill]]:
        run = api.applied(self._model, chunk)
        fills = run.fills(self._resources)
        if self._cells is not None:
            table = run.cells(self._level, self._resources)
            header, *body = csv_pieces({**table, "row": table["row"] + self.rows})
            self._cells.writelines(body if self.rows else [header, *body])
        if not self.rows:
            self.notes = [note.about("in the first chunk") for note in run.notes()]
        self.filled += filled_count(fills)
        self.rows += len(chunk.blank_rows)
        return chunk, fills


def _parts(file: str) -> list[Path]:
    path = Path(file)
    parts = sorted(part for part in path.rglob("*.parquet") if part.is_file())
    if path.is_dir() and not parts:
        raise InputError(
            f"{file} is a folder with no .parquet file: give a CSV, xlsx or Parquet file"
        )
    return parts or [path]


def _is_empty(part: Path) -> bool:
    """Spark and Dask write such parts."""
    if part.suffix != ".parquet":
        return False
    import pyarrow.parquet

    with suppress(OSError, ValueError):  # reading it then says what is wrong
        return not pyarrow.parquet.read_metadata(part).num_rows
    return False


def _chunks(path: Path, reading: ReadOptions, resources: Resources) -> Iterator[Sheet]:
    rows = min(max(resources.memory // _MEMORY_A_CHUNK_ROW, 100), _MOST_CHUNK_ROWS)
    return read_chunks(path, reading, rows)
