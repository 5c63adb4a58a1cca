"""Which table of a database is meant."""

from collections.abc import Sequence

from kernfill.errors import InputError

_MOST_SHOWN = 20


def chosen_table(source: str, tables: Sequence[str], wanted: str | None) -> str:
    """The one wanted, in any letter case if that is clear; else the only one."""
    alike = [name for name in tables if wanted is None or name.lower() == wanted.lower()]
    if wanted in alike or len(alike) == 1:
        return wanted if wanted is not None and wanted in alike else alike[0]
    if not tables:
        raise InputError(f"{source} has no table: nothing to read")
    problem = "has several tables" if wanted is None else f"has no table {wanted!r}"
    names = ", ".join(map(repr, sorted(tables)[:_MOST_SHOWN]))
    raise InputError(f"{source} {problem}: give --table one of {names}")


def quoted(name: str) -> str:
    """As standard SQL quotes a name. SQLite's and DuckDB's modules have no function for it."""
    return '"' + name.replace('"', '""') + '"'
