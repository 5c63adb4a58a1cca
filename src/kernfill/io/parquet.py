"""Parquet files, which come back with their schema, compression and size of row groups."""

import io
from collections.abc import Iterable, Iterator, Sequence
from operator import ne
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq

from kernfill.data.column import Fill
from kernfill.errors import InputError
from kernfill.io import limits
from kernfill.io.cells.formats import ColumnFormat
from kernfill.io.frames.arrow_table import ArrowSheet
from kernfill.io.options import ReadOptions
from kernfill.io.sheet import File, damage_reported

_CODECS = {"SNAPPY", "GZIP", "BROTLI", "ZSTD", "LZ4"}


class ParquetSheet(ArrowSheet):
    first_group: Any
    """The metadata of the file's first row group."""

    def _filled(self, fills: Sequence[Fill]) -> bytes:
        return b"".join(self.joined([(self, fills)]))

    @classmethod
    def joined(cls, chunks: Iterable[tuple[Self, Sequence[Fill]]]) -> Iterator[bytes]:
        outlet, writer = io.BytesIO(), None
        try:
            for sheet, fills in chunks:
                table = ArrowSheet._filled(sheet, [fill for fill in fills if len(fill.rows)])
                writer = writer or _writer(outlet, table.schema, sheet.first_group)
                table = sheet._conformed(table, writer.schema)
                writer.write_table(table, max(sheet.first_group.num_rows, 1))
                yield outlet.getvalue()
                outlet.truncate(outlet.seek(0))  # the writer counts the bytes itself
        finally:
            if writer is not None:
                writer.close()
        yield outlet.getvalue()

    def _conformed(self, table: Any, schema: Any) -> Any:
        """A later chunk in the types of the first, which are already written."""
        try:
            return table if table.schema == schema else table.cast(schema)
        except pa.ArrowException:
            new, own = next(pair for pair in zip(table.schema, schema, strict=True) if ne(*pair))
            raise InputError(
                f"{self.source}, from {self.place(0)}: the fills of column {own.name!r} do not "
                f"fit its type {own.type}; store the column as {new.type}"
            ) from None


def _writer(outlet: io.BytesIO, schema: Any, group: Any) -> Any:
    columns = [group.column(column) for column in range(group.num_columns)]
    codecs = {own.path_in_schema: own.compression for own in columns if own.compression in _CODECS}
    int96 = any(column.physical_type == "INT96" for column in columns)
    return pq.ParquetWriter(
        outlet, schema, compression=codecs or "none", use_deprecated_int96_timestamps=int96
    )


def read(file: File, options: ReadOptions, rows: int | None) -> Iterator[ParquetSheet]:
    formats: dict[int, ColumnFormat] = {}
    done = 0
    with damage_reported(file.name, "Parquet file", "copy or export it again"):
        parquet = pq.ParquetFile(pa.BufferReader(file.original) if file.original else file.stream)
        groups = [parquet.metadata.row_group(group) for group in range(parquet.num_row_groups)]
        if file.original:
            unpacked = sum(group.total_byte_size for group in groups)
            limits.check_unpacked(file.name, len(file.original), unpacked)
            limits.check_cells(file.name, sum(own.num_rows * own.num_columns for own in groups))
        for batch in [parquet.read()] if rows is None else parquet.iter_batches(rows):
            table = pa.Table.from_arrays(batch.columns, schema=parquet.schema_arrow)
            table.validate(full=True)
            sheet = ParquetSheet(table, options, file.name)
            sheet.formats, sheet.rows_before, sheet.first_group = formats, done, groups[0]
            done += len(table)
            yield sheet
    if not done:
        raise InputError(f"{file.name} has no rows: nothing to read")
