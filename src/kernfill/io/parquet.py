"""Parquet files, which come back with their types, metadata, compression and row groups."""

import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, repeat
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from kernfill.arrays import Ints
from kernfill.data.column import Fill, Guess
from kernfill.errors import InputError, counted
from kernfill.io import limits
from kernfill.io.cells.reading import Reading
from kernfill.io.folder import Folder
from kernfill.io.frames.arrow_table import ArrowSheet
from kernfill.io.options import ReadOptions
from kernfill.io.parquet_footer import read_footer, with_annotations
from kernfill.io.sheet import File, Size, damage_reported

_CODECS = {"SNAPPY", "GZIP", "BROTLI", "ZSTD", "LZ4"}
_CHUNKS_A_GROUP = 50
"""A row group waits in memory until it is whole. A cell takes a fiftieth there of what it takes
while it is being filled, so a longer group than this is split."""
_MEASURED_ROWS = 100
_BUFFER_BYTES = 2**20
"""Without a buffer, Arrow reads a row group whole."""

_damage_reported = partial(damage_reported, what="Parquet file", remedy="copy or export it again")


class Storage:
    """How a file stores its table, and the way to write another like it."""

    def __init__(self, parquet: Any, footer: bytes) -> None:
        self.metadata, self.schema, self._footer = parquet.metadata, parquet.schema_arrow, footer
        self.leaves = list(parquet.schema)
        groups = map(self.metadata.row_group, range(parquet.num_row_groups))
        self.groups = [group for group in groups if group.num_rows]

    def guesses(self, rows: int | None) -> tuple[Guess, ...]:
        """About what a filled file, written in chunks of so many rows, cannot keep."""
        guesses = [
            Guess(
                f"{old.path}: {_kind(old)} becomes {_kind(new)}", "Arrow cannot write it as it is"
            )
            for old, new in zip(self.leaves, self._written_leaves, strict=True)
            if _kind(old) != _kind(new)
        ]
        if rows and any(group.num_rows > rows * _CHUNKS_A_GROUP for group in self.groups):
            guesses.append(Guess("long row groups are split", "they pass the memory", "--memory"))
        return tuple(replace(guess, notable=True) for guess in guesses)

    def pieces(self, tables: Iterator[Any]) -> Iterator[bytes]:
        """Of a file with these rows, in the row groups of the original."""
        first, outlet = next(tables), io.BytesIO()
        longest = len(first) * _CHUNKS_A_GROUP
        lengths = [
            min(longest, group.num_rows - start)
            for group in self.groups
            for start in range(0, group.num_rows, longest)
        ]
        columns = map(self.groups[0].column, range(len(self.leaves)))
        own = {new.path: old for new, old in zip(self._written_leaves, columns, strict=True)}
        codecs = {path: old.compression for path, old in own.items() if old.compression in _CODECS}
        coded = [path for path, old in own.items() if "DICTIONARY" in "".join(old.encodings)]
        indexed = any(old.has_offset_index for old in own.values())
        with self._writer(
            outlet, compression=codecs or "none", use_dictionary=coded, write_page_index=indexed
        ) as writer:
            for group in _regrouped(chain([first], tables), iter(lengths)):
                for field, column in zip(group.schema, group.columns, strict=True):
                    if column.null_count and not field.nullable:
                        raise InputError(
                            f"column {field.name!r} allows no gaps, so no row can be added"
                        )
                writer.write_table(group, len(group))
                yield outlet.getvalue()
                outlet.truncate(outlet.seek(0))  # the writer counts the bytes itself
        yield with_annotations(outlet.getvalue(), self._footer)

    def _writer(self, outlet: io.BytesIO, **options: Any) -> Any:
        # Each of these settings holds for all columns.
        stored = {(own.logical_type.type, own.physical_type[:3]) for own in self.leaves}
        int96 = any(own.physical_type == "INT96" for own in self.leaves)
        writer = pq.ParquetWriter(
            outlet,
            self.schema,
            use_deprecated_int96_timestamps=int96 and ("TIMESTAMP", "INT") not in stored,
            store_decimal_as_integer=("DECIMAL", "INT") in stored,
            use_compliant_nested_type=False,  # which would rename the items of lists
            store_schema=False,
            **options,
        )
        if self.metadata.metadata:
            writer.add_key_value_metadata(self.metadata.metadata)
        return writer

    @cached_property
    def _written_leaves(self) -> list[Any]:
        self._writer(outlet := io.BytesIO()).close()
        empty = with_annotations(outlet.getvalue(), self._footer)
        return list(pq.ParquetFile(pa.BufferReader(empty)).schema)


class ParquetSheet(ArrowSheet):
    """The keys in the path of a folder's part are its last columns."""

    keeps_types = True
    storage: Storage

    def _read(self, position: int) -> Reading:
        reading = super()._read(position)
        return reading if self.places[position] < len(self.storage.schema) else _as_key(reading)

    def _filled(self, fills: Sequence[Fill]) -> bytes:
        return b"".join(self.joined([(self, fills)]))

    @classmethod
    def joined(cls, chunks: Iterable[tuple[Self, Sequence[Fill]]]) -> Iterator[bytes]:
        first = next(remaining := iter(chunks))
        storage = first[0].storage
        tables = (sheet._filled_frame(fills) for sheet, fills in chain([first], remaining))
        return storage.pieces(table.select(range(len(storage.schema))) for table in tables)


class FolderSheet(ArrowSheet):
    """All the parts of a folder at once. Filled, it is the bytes of each part by its name."""

    keeps_types = True

    def __init__(self, source: str, folder: Folder, parts: Sequence[Any]) -> None:
        for part in parts:
            if sorted(part.names) != sorted(parts[0].names):
                raise InputError(f"{part.source} has other columns than the files before it")
        tables = [part.frame.select(part.places) for part in parts]
        try:
            table = pa.concat_tables(tables, promote_options="permissive")
        except pa.ArrowException as error:
            raise InputError(f"the parts of {source} differ in type: {error}") from None
        super().__init__(table, parts[0].options, source)
        self._copied, self.guesses = folder.copied, (*folder.guesses, *parts[0].guesses)
        self._parts, self._starts = parts, np.cumsum([0, *map(len, tables)])

    def _read(self, position: int) -> Reading:
        reading, name = super()._read(position), self.names[position]
        return _as_key(reading) if name not in self._parts[0].storage.schema.names else reading

    def _taken(self, orders: Sequence[Ints]) -> None:
        return None

    def _filled(self, fills: Sequence[Fill]) -> dict[str, bytes]:
        filled = {name: Path(self.source, name).read_bytes() for name in self._copied}
        for part, start, end in zip(self._parts, self._starts, self._starts[1:], strict=False):
            own = []
            for fill in fills:
                inside = (fill.rows >= start) & (fill.rows < end)
                position = part.names.index(self.names[fill.position])
                own.append(
                    Fill(position, fill.rows[inside] - start, fill.values[inside], fill.holds)
                )
            filled[part.file.part] = part.filled(own)
        return filled


def _as_key(reading: Reading) -> Reading:
    column = reading.column
    finding = f"{counted(int(column.gaps.sum()), 'gap')} stayed empty"
    guess = Guess(finding, "a row's key is the name of its folder", notable=True)
    guesses = (*column.guesses, *[guess] * bool(column.gaps.any()))
    return replace(
        reading, column=replace(column, gaps=np.zeros_like(column.gaps), guesses=guesses)
    )


def read(file: File, options: ReadOptions, rows: int | None) -> Iterator[ParquetSheet]:
    with _damage_reported(file.name):
        parquet = _opened(file)
        storage, done = Storage(parquet, read_footer(file.stream)), 0
        if not storage.groups:
            raise InputError(f"{file.name} has no rows: nothing to read")
        if file.original:
            unpacked = sum(group.total_byte_size for group in storage.groups)
            limits.check_unpacked(file.name, len(file.original), unpacked)
            limits.check_cells(file.name, sum(g.num_rows * g.num_columns for g in storage.groups))
        if "INT96" in (leaf.physical_type for leaf in storage.leaves):
            parquet = _opened(file, _int96_unit(file, storage))
            storage.schema = parquet.schema_arrow
        guesses = () if file.is_output else storage.guesses(rows)
        for table in _tables(parquet, rows) if rows else [parquet.read()]:
            table.validate(full=True)
            for key, value in file.keys.items():
                if key not in table.column_names:
                    table = table.append_column(key, pa.repeat(value, len(table)))
            sheet = ParquetSheet(table, options, file.name)
            sheet.storage, sheet.guesses, sheet.rows_before = storage, guesses, done
            done += len(table)
            yield sheet


def measure(file: File, enough: int) -> Size:
    """The footer's sizes are after dictionary coding, so a few rows are unpacked as well."""
    with _damage_reported(file.name):
        parquet = _opened(file)
        rows, groups = parquet.metadata.num_rows, range(parquet.num_row_groups)
        coded = sum(parquet.metadata.row_group(group).total_byte_size for group in groups)
        few = next(parquet.iter_batches(_MEASURED_ROWS), None)
        unpacked = few.get_total_buffer_size() * rows // len(few) if few else 0
    return Size(rows, rows * parquet.metadata.num_columns, max(coded, unpacked))


def _opened(file: File, int96_unit: str = "ns") -> Any:
    if file.original:
        return pq.ParquetFile(
            pa.BufferReader(file.original), coerce_int96_timestamp_unit=int96_unit
        )
    return pq.ParquetFile(
        file.stream,
        buffer_size=_BUFFER_BYTES,
        pre_buffer=False,
        coerce_int96_timestamp_unit=int96_unit,
    )


def _tables(parquet: Any, rows: int) -> Iterator[Any]:
    """Of just so many rows but the last. Arrow cannot read nested categories across row groups."""
    groups = ([group] for group in range(parquet.num_row_groups))
    batches = (batch for group in groups for batch in parquet.iter_batches(rows, group))
    tables = (pa.Table.from_batches([batch], parquet.schema_arrow) for batch in batches)
    return _regrouped(tables, repeat(rows))


def _regrouped(tables: Iterable[Any], lengths: Iterator[int]) -> Iterator[Any]:
    """The same rows in tables of these lengths, and then any that remain."""
    waiting, count, length = [], 0, next(lengths)
    for table in tables:
        waiting.append(table)
        count += len(table)
        while count >= length:
            together = pa.concat_tables(waiting)
            yield together.slice(0, length)
            waiting, count = [together.slice(length)], count - length
            length = next(lengths, length)
    if count:
        yield pa.concat_tables(waiting)


def _int96_unit(file: File, storage: Storage) -> str:
    """INT96 holds nanoseconds in any year; Arrow holds those from 1678 to 2261, or microseconds."""
    paths = [leaf.path for leaf in storage.leaves if leaf.physical_type == "INT96"]
    far = fine = False
    for group in range(storage.metadata.num_row_groups):
        read = (_opened(file, unit).read_row_group(group, paths).columns for unit in ("us", "ns"))
        for micro, nano in zip(*map(_moments, read), strict=True):
            far |= bool(np.any(np.abs(micro) >= 2**63 // 1000))
            fine |= bool(np.any(micro * 1000 != nano))  # both wrap round alike
    if far and fine:
        raise InputError(
            f"{file.name} has INT96 times with nanoseconds, and others before 1678 or after 2261, "
            "which no type holds together: export it with times in microseconds"
        )
    return "us" if far else "ns"


def _moments(columns: Sequence[Any]) -> Iterator[Any]:
    """The integers of the timestamps in these columns, however deep they lie."""
    for column in columns:
        if pa.types.is_timestamp(column.type):
            yield column.drop_null().cast(pa.int64()).to_numpy()
        elif pa.types.is_struct(column.type):
            yield from _moments(column.flatten())
        elif pa.types.is_map(column.type):
            yield from _moments([pa.chunked_array([own.values]) for own in column.chunks])
        elif pa.types.is_nested(column.type):
            yield from _moments([pc.list_flatten(column)])


def _kind(leaf: Any) -> str:
    """A column's type as Parquet's readers take it."""
    return str(leaf.physical_type if leaf.logical_type.type == "NONE" else leaf.logical_type)
