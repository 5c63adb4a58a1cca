"""A table at a SQLAlchemy URL, filled into a new table in one transaction.

The server copies the observed cells itself, so that they never pass through Python: into a
temporary table with numbered rows, which is updated and checked a chunk at a time, and from
there into the new table.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles

from kernfill.arrays import Bools
from kernfill.data.column import Fill
from kernfill.errors import InputError
from kernfill.io import check
from kernfill.io.chunks import surveyed
from kernfill.io.databases import addresses
from kernfill.io.databases.tables import chosen_table
from kernfill.io.objects import ObjectSheet
from kernfill.io.options import ReadOptions
from kernfill.io.sheet import Size

_NUMBER, _STAGE = "kernfill_row", "kernfill_stage"
_MEASURED_ROWS = 100


class _CreateAs(sa.Executable, sa.ClauseElement):  # type: ignore[misc]
    inherit_cache = False

    def __init__(self, table: Any, query: Any, temporary: bool = False) -> None:
        self.table, self.query, self.temporary = table, query, temporary


@compiles(_CreateAs)  # type: ignore[untyped-decorator]
def _create_as(statement: _CreateAs, compiler: Any, **_: Any) -> str:
    name, query = compiler.preparer.format_table(statement.table), compiler.process(statement.query)
    return f"CREATE {'TEMPORARY ' * statement.temporary}TABLE {name} AS {query}"


class ServerSheet(ObjectSheet):
    table: "ServerTable"

    def _fits(self, fill: Fill) -> Bools:
        """Drivers differ in how they take JSON and arrays."""
        return np.array([not isinstance(v, list | dict | tuple) for v in self.new_values(fill)])

    def _filled(self, fills: Sequence[Fill]) -> Callable[[str], None]:
        """A way to make the filled table, given its name."""
        return partial(self.table.write, [(self, fills)])


class ServerTable:
    def __init__(self, url: str, options: ReadOptions) -> None:
        self._url, self._options = addresses.hidden(url), options
        with self._transaction() as connection:
            inspector = sa.inspect(connection)
            schema, _, name = (options.table or "").partition(".")
            self._schema = schema if name and schema in inspector.get_schema_names() else None
            tables = inspector.get_table_names(self._schema)
            self._present = tables + inspector.get_view_names(self._schema)
            self.name = chosen_table(
                self._url, self._present, name if self._schema else options.table
            )
            everything = sa.select(sa.text("*")).select_from(self._named(self.name, ()))
            self._columns = list(connection.execute(everything.where(sa.false())).keys())
            key = inspector.get_pk_constraint(self.name, self._schema)["constrained_columns"]
            links = inspector.get_foreign_keys(self.name, self._schema)
            if not key and connection.dialect.name == "postgresql" and self.name in tables:
                key = ["ctid"]  # a row's place, as a long scan may begin anywhere
            self._order = [sa.column(own) for own in key]
            """Should two readings still differ in order, the check refuses the result."""
            self.file = (
                connection.engine.url.database if connection.dialect.name == "sqlite" else None
            )
        # A reference is one of a few labels, even if it is a number.
        references = [name for link in links for name in link["constrained_columns"]]
        self._options = replace(options, text_columns=(*options.text_columns, *references))
        self._table = self._named(self.name, self._columns)
        self.source = f"{self.name} at {self._url}"

    def size(self) -> Size:
        with self._transaction() as connection:
            rows = connection.scalar(sa.select(sa.func.count()).select_from(self._table))
            few = connection.execute(sa.select(self._table).limit(_MEASURED_ROWS)).all()
        return Size(rows, rows * len(self._columns), len(str(few)) * rows // max(len(few), 1))

    def chunks(self, rows: int | None) -> Iterator[ServerSheet]:
        """Of so many rows, or one with all."""

        def sheets() -> Iterator[ServerSheet]:
            query = sa.select(self._table).order_by(*self._order)
            with self._transaction() as connection:
                result = connection.execution_options(stream_results=True).execute(query)
                for number, part in enumerate(result.partitions(rows) if rows else [result.all()]):
                    yield self._sheet(part, number * (rows or 0))

        formats = surveyed(sheets) if rows else {}
        for sheet in sheets():
            sheet.formats = formats
            yield sheet

    def check_new(self, name: str) -> None:
        """Before any work: that the name is free, and that tables may be made."""
        if name.lower() in map(str.lower, self._present):
            raise InputError(
                f"{self._url} has a table {name!r} already, which is never overwritten: name a new "
                "one with -o"
            )
        with self._transaction() as connection:
            connection.dialect.validate_identifier(name)
            trial = sa.select(self._table).where(sa.false())
            connection.execute(_CreateAs(self._named(name, ()), trial))
            connection.execute(sa.schema.DropTable(self._named(name, ())))
            connection.rollback()

    def write(self, chunks: Iterable[tuple[ServerSheet, Sequence[Fill]]], name: str) -> None:
        """Make the new table from all the chunks of this one, with their fills; or make nothing."""
        table, names = self._table, [*self._columns, _NUMBER]
        stage = sa.Table(_STAGE, sa.MetaData(), *map(sa.Column, names))
        number, cells = stage.c[_NUMBER], [stage.c[own] for own in self._columns]
        order = sa.func.row_number().over(order_by=self._order or None)
        with self._transaction() as connection:
            connection.execute(_CreateAs(stage, sa.select(table, order.label(_NUMBER)), True))
            sa.Index(f"{_STAGE}_rows", number).create(connection)
            done = 0
            for sheet, given in chunks:
                fills = sheet.storable(given)
                filled = check.filled_cells(sheet, fills)
                for fill in fills:
                    update = stage.update().where(number == sa.bindparam("kernfill_at"))
                    update = update.values({cells[fill.position]: sa.bindparam("kernfill_value")})
                    pairs = zip(
                        (done + 1 + fill.rows).tolist(), sheet.new_values(fill), strict=True
                    )
                    values = [{"kernfill_at": at, "kernfill_value": own} for at, own in pairs]
                    connection.execute(update, values)
                start, done = done, done + len(sheet.blank_rows)
                query = sa.select(*cells).where(number.between(start + 1, done)).order_by(number)
                check.verify(
                    [sheet], [self._sheet(connection.execute(query).all(), start)], [filled]
                )
            if connection.scalar(sa.select(sa.func.max(number))) != done:
                raise InputError(f"{self.source} has gained rows meanwhile: run again")
            self._create(connection, name, sa.select(*cells).order_by(number))
            connection.commit()

    def _create(self, connection: Any, name: str, query: Any) -> None:
        if connection.dialect.name != "sqlite":
            connection.execute(_CreateAs(self._named(name, ()), query))
            return
        # SQLite would reduce each declared type, such as DATE, to one of its five.
        listing = sa.text("SELECT type FROM pragma_table_xinfo(:name)")
        types = connection.scalars(listing, {"name": self.name}).all()
        quote = connection.dialect.identifier_preparer.quote
        pairs = zip(self._columns, types, strict=True)
        columns = ", ".join(f"{quote(column)} {quote(kind) * bool(kind)}" for column, kind in pairs)
        connection.exec_driver_sql(f"CREATE TABLE {quote(name)} ({columns})")
        connection.execute(
            self._named(name, self._columns).insert().from_select(self._columns, query)
        )

    def _named(self, name: str, columns: Sequence[str]) -> Any:
        """Its columns have no type, so that values come and go as the driver has them."""
        return sa.Table(name, sa.MetaData(), *map(sa.Column, columns), schema=self._schema)

    def _sheet(self, rows: Sequence[Any], rows_before: int) -> ServerSheet:
        columns = {name: [row[at] for row in rows] for at, name in enumerate(self._columns)}
        sheet = ServerSheet(self.source, columns, self._options)
        sheet.table, sheet.rows_before = self, rows_before
        return sheet

    @contextmanager
    def _transaction(self) -> Iterator[Any]:
        """Rolled back unless it is committed. No error keeps the driver's, which knows the URL."""
        try:
            with _engine(addresses.revealed(self._url)).connect() as connection:
                if connection.dialect.name == "sqlite":  # whose driver leaves CREATE outside
                    connection.exec_driver_sql("BEGIN")
                yield connection
            return
        except InputError:
            raise
        except ModuleNotFoundError as error:
            cause = f"its driver is absent; install the package that has {error.name}"
        except (sa.exc.SQLAlchemyError, ValueError) as error:
            cause = " ".join(str(getattr(error, "orig", None) or error).split())[:300]
        raise InputError(f"cannot use {self._url}: {addresses.scrubbed(cause, self._url)}")


def _engine(address: str) -> Any:
    url = sa.make_url(address)
    if url.drivername in ("postgres", "postgresql"):
        driver = "psycopg2" if find_spec("psycopg2") and not find_spec("psycopg") else "psycopg"
        url = url.set(drivername=f"postgresql+{driver}")
    if url.get_backend_name() == "sqlite" and not Path(url.database or "").is_file():
        raise InputError(f"{url.database} does not exist: check the name and the folder")
    return sa.create_engine(url, poolclass=sa.pool.NullPool, hide_parameters=True)
