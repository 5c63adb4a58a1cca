"""SAS data sets and transport files, which are only read."""

import io
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from typing import Any

import pyreadstat

from kernfill.io.converted import as_csv
from kernfill.io.options import ReadOptions
from kernfill.io.sheet import File, SourceSheet, damage_reported


def read(file: File, options: ReadOptions, rows: int | None) -> Iterator[SourceSheet]:
    data = file.stream.read()
    with damage_reported(file.name, "SAS file", "export it again, or name its --encoding"):
        stream, common = io.BytesIO(data), {"output_format": "dict", "encoding": options.encoding}
        if data.startswith(b"HEADER RECORD"):
            columns, metadata = pyreadstat.read_xport(stream, **common)
            _keep_special_missing(data, columns, metadata.variable_storage_width)
        else:
            columns = pyreadstat.read_sas7bdat(stream, user_missing=True, **common)[0]
    values = [list(columns), *zip(*columns.values(), strict=True)]
    yield as_csv(file.name, values, replace(options, header_line=1), [])


def _keep_special_missing(data: bytes, columns: dict[str, Any], widths: dict[str, int]) -> None:
    """ReadStat takes a transport file's .A to .Z for gaps. The letter is the cell's first byte."""
    header = re.search(rb"HEADER RECORD\*{7}OBS(?:V8|  )   HEADER RECORD", data)
    assert header is not None
    *starts, length = accumulate((widths[name] for name in columns), initial=0)
    for (name, cells), start in zip(columns.items(), starts, strict=True):
        firsts = data[header.start() + 80 + start :: length].decode("latin-1")
        columns[name] = [
            first if (cell is None or cell != cell) and "A" <= first <= "Z" else cell
            for cell, first in zip(cells, firsts, strict=False)
        ]
