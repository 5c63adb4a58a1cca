"""An SQLite file, filled in a copy that is held in memory. The file itself is only read."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from kernfill.arrays import Bools
from kernfill.data.column import Fill
from kernfill.io.databases.tables import chosen_table, quoted
from kernfill.io.objects import ObjectSheet
from kernfill.io.options import ReadOptions
from kernfill.io.sheet import File, damage_reported

_JOURNAL_MODE = slice(18, 20)
"""In the header. A database in memory cannot have a write-ahead log, so it is set to have none."""
_damage = partial(damage_reported, what="SQLite file", remedy="copy it again")


class SqliteSheet(ObjectSheet):
    def __init__(self, source: str, data: bytes, options: ReadOptions) -> None:
        self._bytes = data
        with _opened(source, data) as database:
            listing = "SELECT name FROM pragma_table_list WHERE type = 'table' AND schema = 'main'"
            tables = [name for (name,) in database.execute(listing) if name[:7] != "sqlite_"]
            self._table = table = chosen_table(source, tables, options.table)

            def asked(query: str) -> list[str]:
                return [name for (name,) in database.execute(query, [table])]

            names = asked("SELECT name FROM pragma_table_info(?)")  # but for generated columns
            self._identity = ["_rowid_"]
            if asked("SELECT name FROM pragma_table_list(?) WHERE wr"):
                keys = asked("SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk")
                self._identity = list(map(quoted, keys))
            # A reference is one of a few labels, even if it is a number.
            references = asked('SELECT "from" FROM pragma_foreign_key_list(?)')
            identity, wanted = ", ".join(self._identity), ", ".join(map(quoted, names))
            query = f"SELECT {identity}, {wanted} FROM {quoted(table)} ORDER BY {identity}"
            rows, keys_end = database.execute(query).fetchall(), len(self._identity)
        cells = list(zip(*rows, strict=True))
        self._keys = list(zip(*cells[:keys_end], strict=True))
        columns = dict(zip(names, cells[keys_end:], strict=False))
        options = replace(options, text_columns=(*options.text_columns, *references))
        super().__init__(source, columns, options)

    def storable(self, fills: Sequence[Fill]) -> list[Fill]:
        """A trial tells which fills the table's constraints allow, together."""
        fills = [fill for fill in fills if len(fill.rows)]
        self._allowed = self._updated(fills)[1]
        return super().storable(fills)

    def _fits(self, fill: Fill) -> Bools:
        return self._allowed.pop(0)

    def _filled(self, fills: Sequence[Fill]) -> bytes:
        return self._updated(fills)[0]

    def _updated(self, fills: Sequence[Fill]) -> tuple[bytes, list[Bools]]:
        where, allowed = " AND ".join(f"{key} = ?" for key in self._identity), []
        with _opened(self.source, self._bytes) as database:
            # A trigger could change other cells, so none is there meanwhile.
            listing = "SELECT name, sql FROM sqlite_master WHERE type = 'trigger'"
            triggers = database.execute(listing).fetchall()
            for name, _ in triggers:
                database.execute(f"DROP TRIGGER {quoted(name)}")
            for fill in fills:
                column = quoted(self.names[fill.position])
                update = f"UPDATE OR IGNORE {quoted(self._table)} SET {column} = ? WHERE {where}"
                done = np.zeros(len(fill.rows), bool)
                for at, value in enumerate(self.new_values(fill)):
                    plain = value if isinstance(value, int | float | bytes) else str(value)
                    with suppress(sqlite3.IntegrityError, OverflowError):
                        values = plain, *self._keys[fill.rows[at]]
                        done[at] = database.execute(update, values).rowcount
                allowed.append(done)
            for _, definition in triggers:
                database.execute(definition)
            database.commit()
            data = bytearray(database.serialize())
        data[_JOURNAL_MODE] = self._bytes[_JOURNAL_MODE]
        return bytes(data), allowed


def read(file: File, options: ReadOptions, rows: int | None) -> Iterator[SqliteSheet]:
    data, logs = file.stream.read(), [Path(file.name + end) for end in ("-wal", "-journal")]
    if file.original and any(log.is_file() and log.stat().st_size for log in logs):
        # Some of its rows may be in the log alone.
        address = Path(file.name).resolve().as_uri() + "?mode=ro"
        with _damage(file.name), closing(sqlite3.connect(address, uri=True)) as database:
            data = database.serialize()
    sheet = SqliteSheet(file.name, data, options)
    sheet.file = replace(file, original=data)
    yield sheet


@contextmanager
def _opened(source: str, data: bytes) -> Iterator[sqlite3.Connection]:
    copy = bytearray(data)
    copy[_JOURNAL_MODE] = b"\1\1"
    with _damage(source), closing(sqlite3.connect(":memory:")) as database:
        database.deserialize(copy)
        database.execute("PRAGMA trusted_schema = OFF")
        yield database
