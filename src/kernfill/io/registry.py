"""Every kind of file and of Python table that is read. A new one is a module and a line here.

Readers are named, not imported, so that a run loads only the library of its own format.
"""

import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from kernfill.errors import InputError


@dataclass(frozen=True)
class Format:
    name: str
    reader: str
    """As "module:name" in io. For a file, `reader(file, options, rows)` yields sheets of at most
    `rows` rows, or just one. For a Python table, `reader(table, options)` is its sheet."""
    recognises: Callable[[Any], object]
    """Asked about a file's first bytes, or about the Python object."""
    suffixes: tuple[str, ...] = ()
    extra: str | None = None
    """The extra of kernfill that installs the reader's library."""

    measurer: str | None = None
    """As `reader`. `measurer(file, enough)` is its `Size`. With none, a file is never streamed."""

    def load_reader(self) -> Any:
        return self._load(self.reader)

    def load_measurer(self) -> Any:
        return self.measurer and self._load(self.measurer)

    def _load(self, name: str) -> Any:
        try:
            return resolve_name(f"kernfill.io.{name}")
        except ModuleNotFoundError:
            if self.extra is None:
                raise
            raise InputError(f'{self.name} needs: pip install "kernfill[{self.extra}]"') from None


def is_a(data: object, module: str, *classes: str) -> bool:
    # Whoever holds such an object has imported its library.
    library = sys.modules.get(module)
    return library is not None and any(isinstance(data, getattr(library, c)) for c in classes)


def _opens(pattern: bytes) -> Callable[[bytes], object]:
    return re.compile(pattern, re.DOTALL).match


def _instance(module: str, *classes: str) -> Callable[[object], bool]:
    return lambda data: is_a(data, module, *classes)


FILES = [
    Format("xlsx", "workbook.sheet:read", _opens(b"PK\3\4"), (".xlsx", ".xlsm")),
    Format(
        "Parquet",
        "parquet:read",
        _opens(b"PAR1\x15"),
        (".parquet", ".pq"),
        measurer="parquet:measure",
    ),
]
"""The first that recognises a file reads it."""
TEXT = Format(
    "CSV",
    "delimited.reading:read",
    _opens(b""),
    (".csv", ".tsv", ".txt"),
    measurer="delimited.reading:measure",
)
"""What any other file is taken for, unless it is one of the `_FOREIGN`."""
TABLES = [
    Format("NumPy", "frames.numpy_array:ArraySheet", _instance("numpy", "ndarray")),
    Format("pandas", "frames.pandas_frame:PandasSheet", _instance("pandas", "DataFrame", "Series")),
    Format("polars", "frames.polars_frame:PolarsSheet", _instance("polars", "DataFrame")),
    Format("Arrow", "frames.arrow_table:ArrowSheet", _instance("pyarrow", "Table", "RecordBatch")),
]
_FOREIGN = {
    b"\xd0\xcf\x11\xe0": "an old .xls workbook, or one with a password: save it as plain .xlsx",
    b"%PDF-": "a PDF document: export the table as CSV or xlsx",
    b"BZh91AY": "packed with bzip2: unpack it, or pack it with gzip",
    b"\xfd7zXZ": "packed with xz: unpack it, or pack it with gzip",
    b"\x28\xb5\x2f\xfd": "packed with zstd: unpack it, or pack it with gzip",
    b"SQLite format 3": "an SQLite database: export the table as CSV",
    b"ARROW1\0": "a Feather file: save it as Parquet",
    b"$FL2": "an SPSS file: export it as CSV or xlsx",
    b"<stata_dta>": "a Stata file: export it as CSV or xlsx",
}


def file_format(source: str, head: bytes) -> Format:
    """By the content, since names mislead."""
    found = next((known for known in FILES if known.recognises(head)), TEXT)
    for magic, what in _FOREIGN.items():
        if found is TEXT and head.startswith(magic):
            raise InputError(f"{source} is {what}")
    return found


def table_format(data: object) -> Format:
    for known in TABLES:
        if known.recognises(data):
            return known
    if is_a(data, "polars", "LazyFrame"):
        remedy = "call its collect() first"
    elif is_a(data, "polars", "Series"):
        remedy = "call its to_frame() first"
    else:
        remedy = "give a path, a pandas, polars or Arrow table, or a two-dimensional NumPy array"
    raise InputError(f"cannot read a {type(data).__name__} as a table: {remedy}")
