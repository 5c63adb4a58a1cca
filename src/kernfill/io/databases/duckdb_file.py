"""A DuckDB file, filled in a temporary copy. The file itself is only read."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from kernfill.arrays import Bools
from kernfill.data.column import Fill
from kernfill.errors import InputError
from kernfill.io.databases.tables import chosen_table, quoted
from kernfill.io.frames.arrow_table import ArrowSheet
from kernfill.io.options import ReadOptions
from kernfill.io.sheet import File, damage_reported

_SETTINGS = {"enable_external_access": False, "autoinstall_known_extensions": False}
"""What a file defines, such as a macro, can then reach neither other files nor the network."""


class DuckSheet(ArrowSheet):
    keeps_types = True

    def __init__(self, source: str, data: bytes, log: bytes, options: ReadOptions) -> None:
        self._bytes, self._log = data, log
        with self._copy(source) as (database, _):
            listing = "SELECT schema_name, table_name, table_oid, sql FROM duckdb_tables()"
            tables = {
                own[1] if own[0] == "main" else f"{own[0]}.{own[1]}": own
                for own in database.execute(listing).fetchall()
            }
            schema, name, oid, definition = tables[chosen_table(source, [*tables], options.table)]
            self._table = f"{quoted(schema)}.{quoted(name)}"
            query = f"SELECT rowid, * FROM {self._table} ORDER BY 1"
            table = pa.table(database.sql(query))
            listing = (
                "SELECT constraint_text FROM duckdb_constraints() WHERE table_oid = $1 AND "
                "constraint_type IN ('UNIQUE', 'PRIMARY KEY', 'FOREIGN KEY') "
                "UNION ALL SELECT expressions FROM duckdb_indexes() WHERE table_oid = $1"
            )
            self._indexed = str(database.execute(listing, [oid]).fetchall())
        if "rowid" in map(str.lower, table.column_names[1:]):
            raise InputError(
                f"{source}: rename the column rowid, which hides the rows' own numbers"
            )
        # These follow from the others, and are neither read nor filled.
        generated = re.findall(
            r'[(,] ?("(?:[^"]|"")+"|\w+) \w+(?:\([\d,]+\))? GENERATED', definition
        )
        dropped = [own[1:-1].replace('""', '"') if own[0] == '"' else own for own in generated]
        self._row_ids = table.column(0)
        super().__init__(table.remove_column(0).drop_columns(dropped), options, source)

    def _fits(self, fill: Fill) -> Bools:
        """To update a nested or indexed column, DuckDB would move the row to the table's end."""
        indexed = re.search(rf"(?<!\w){re.escape(self.names[fill.position])}(?!\w)", self._indexed)
        moves = indexed or pa.types.is_nested(self.frame.schema.types[fill.position])
        return np.zeros(len(fill.rows), bool) if moves else super()._fits(fill)

    def _taken(self, orders: Sequence[Any]) -> None:
        return None

    def _filled(self, fills: Sequence[Fill]) -> bytes:
        table = self._filled_frame(fills)
        with self._copy(self.source) as (database, path):
            for fill in fills:
                name = self.names[fill.position]
                new = pa.table({"id": self._row_ids, "value": table[name]}).take(fill.rows)
                database.register("kernfill_fills", new)
                try:
                    database.execute(
                        f"UPDATE {self._table} AS own SET {quoted(name)} = fills.value "
                        "FROM kernfill_fills AS fills WHERE own.rowid = fills.id"
                    )
                except (duckdb.ConstraintException, duckdb.ConversionException) as error:
                    raise InputError(
                        f"{self.source} refuses the fills of column {name!r} ({error}): state its "
                        "constraint with --rule, or --ignore the column"
                    ) from None
            database.execute("CHECKPOINT")
            database.close()
            return path.read_bytes()

    @contextmanager
    def _copy(self, source: str) -> Iterator[tuple[Any, Path]]:
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "copy.duckdb")).write_bytes(self._bytes)
            if self._log:
                Path(folder, "copy.duckdb.wal").write_bytes(self._log)
            damage = damage_reported(source, "DuckDB file", "copy it again, or upgrade duckdb")
            with damage, closing(duckdb.connect(path, config=_SETTINGS)) as database:
                yield database, path


def read(file: File, options: ReadOptions, rows: int | None) -> Iterator[DuckSheet]:
    log = Path(file.name + ".wal")  # some of its rows may be there alone
    logged = log.read_bytes() if file.original and log.is_file() else b""
    sheet = DuckSheet(file.name, file.stream.read(), logged, options)
    sheet.file = replace(file, original=None) if logged else file
    yield sheet
