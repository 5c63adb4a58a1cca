"""Every kind of file and of Python table that is read. A new one is a module and a line here.

Readers are named, not imported, so that a run loads only the library of its own format.
"""

import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from kernfill.errors import InputError
from kernfill.io.databases.addresses import is_url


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
    as_text: bool = False
    """Whether it is only read, and comes back as CSV."""

    def load_reader(self) -> Any:
        return self._load(self.reader)

    def load_measurer(self) -> Any:
        return self.measurer and self._load(self.measurer)

    def _load(self, name: str) -> Any:
        module, _, attribute = name.partition(":")
        try:
            return getattr(import_module(f"kernfill.io.{module}"), attribute)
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


def _is_json(head: bytes) -> object:
    return re.match(
        rb'(?:\s|(?://|#|```)[^\r\n]*+)*+(?:\[\s*)?\{\s*["}]',
        head.translate(None, b"\0\xef\xbb\xbf\xfe\xff"),
    )


def is_grid(data: object) -> bool:
    deep = is_a(data, "numpy", "ndarray") and getattr(data, "ndim", 0) > 2
    return deep or is_a(data, "xarray", "DataArray", "Dataset")


def _is_records(data: object) -> bool:
    return isinstance(data, list | tuple) and all(isinstance(row, Mapping) for row in data)


def _is_arrow_stream(data: object) -> bool:
    column = is_a(data, "polars", "Series", "LazyFrame") or is_a(data, "pyarrow", "ChunkedArray")
    return hasattr(data, "__arrow_c_stream__") and not column


_ODS = rb"PK\x03\x04.{26}mimetype.{0,64}opendocument\.spreadsheet"
_SAS = rb"\x00{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}LIB"
_STATA = rb"<stata_dta>|[\x71-\x73][\x01\x02]\x01"

FILES = [
    Format("ods", "converted:read_spreadsheet", _opens(_ODS), (".ods",), as_text=True),
    Format(
        "xls", "converted:read_spreadsheet", _opens(b"\xd0\xcf\x11\xe0"), (".xls",), as_text=True
    ),
    Format(
        "SAS", "statistics.sas:read", _opens(_SAS), (".sas7bdat", ".xpt"), "readstat", as_text=True
    ),
    Format("xlsx", "workbook.sheet:read", _opens(b"PK\3\4"), (".xlsx", ".xlsm")),
    Format(
        "Parquet", "parquet:read", _opens(b"PAR1\x15"), (".parquet", ".pq"), None, "parquet:measure"
    ),
    Format(
        "Feather", "feather:read", _opens(b"ARROW1\0|\xff{4}"), (".feather", ".arrow", ".arrows")
    ),
    Format("SPSS", "statistics.spss:read", _opens(rb"\$FL[23]"), (".sav", ".zsav"), "readstat"),
    Format("Stata", "statistics.stata:read", _opens(_STATA), (".dta",), "readstat"),
    Format("SQLite", "databases.sqlite_file:read", _opens(b"SQLite format 3"), (".sqlite",)),
    Format("DuckDB", "databases.duckdb_file:read", _opens(b".{8}DUCK..\0"), (".duckdb",), "duckdb"),
    JSON := Format(
        "JSON",
        "json_records:read",
        _is_json,
        (".json", ".jsonl", ".ndjson"),
        measurer="json_records:measure",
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
SERVER = Format("A database URL", "databases.server:ServerTable", is_url, extra="sql")
TABLES = [
    Format("xarray", "frames.grids:GridSheet", is_grid),
    Format("NumPy", "frames.numpy_array:ArraySheet", _instance("numpy", "ndarray")),
    Format("pandas", "frames.pandas_frame:PandasSheet", _instance("pandas", "DataFrame", "Series")),
    Format("polars", "frames.polars_frame:PolarsSheet", _instance("polars", "DataFrame")),
    Format("Arrow", "frames.arrow_table:ArrowSheet", _instance("pyarrow", "Table", "RecordBatch")),
    Format("AnnData", "frames.grids:AnnotatedSheet", _instance("anndata", "AnnData")),
    Format("An Arrow stream", "frames.arrow_table:StreamSheet", _is_arrow_stream),
    Format("A list of dicts", "objects:DictsSheet", _is_records),
]
_FOREIGN = {
    b"%PDF-": "a PDF document: export the table as CSV or xlsx",
    b"BZh91AY": "packed with bzip2: unpack it, or pack it with gzip",
    b"\xfd7zXZ": "packed with xz: unpack it, or pack it with gzip",
    b"\x28\xb5\x2f\xfd": "packed with zstd: unpack it, or pack it with gzip",
    b"FEA1": "a Feather file of version 1: save it again with a newer Arrow",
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
        remedy = "give a path, a data frame, an Arrow table, an array or a list of dicts"
    raise InputError(f"cannot read a {type(data).__name__} as a table: {remedy}")
