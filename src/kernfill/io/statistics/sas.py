"""SAS data sets and transport files, which are only read."""

import io
from collections.abc import Iterator
from dataclasses import replace

import pyreadstat

from kernfill.io.converted import as_csv
from kernfill.io.options import ReadOptions
from kernfill.io.sheet import File, SourceSheet, damage_reported


def read(file: File, options: ReadOptions, rows: int | None) -> Iterator[SourceSheet]:
    data = file.stream.read()
    with damage_reported(file.name, "SAS file", "export it again, or name its --encoding"):
        stream, common = io.BytesIO(data), {"output_format": "dict", "encoding": options.encoding}
        if data.startswith(b"HEADER RECORD"):
            columns = pyreadstat.read_xport(stream, **common)[0]
        else:
            columns = pyreadstat.read_sas7bdat(stream, user_missing=True, **common)[0]
    values = [list(columns), *zip(*columns.values(), strict=True)]
    yield as_csv(file.name, values, replace(options, header_line=1), [])
