"""Read a CSV file, fill its gaps and write it back, at two sizes and beside pandas; and measure
what the check of an output against its input costs, in each format.

python -m benchmarks.files [ROWS ROWS]
python -m benchmarks.files check [SHARE OF THE ROWS]
"""

import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks.common import markdown_table, peak_gigabytes, publish, timed

SIZES = (100_000, 1_000_000)
GAP_SHARE = 0.1
CHECKED = dict.fromkeys((".csv", ".parquet", ".feather"), 100_000)
CHECKED |= {".xlsx": 3_000} | dict.fromkeys((".jsonl", ".sav", ".dta", ".sqlite"), 10_000)
STREAMED = (".csv", ".parquet")
REPEATS = 10


def write_table(path: Path, rows: int) -> None:
    """20 columns: 11 rounded, 1 with all digits, 3 counts, 3 of labels, a date, a boolean."""
    import pyarrow as pa
    from pyarrow import csv

    rng = np.random.default_rng(0)
    columns = {f"x{at}": rng.normal(50, 20, rows).round(1 + at % 3) for at in range(11)}
    columns["computed"] = rng.normal(size=rows)
    columns |= {f"n{at}": rng.poisson(10**at, rows) for at in range(3)}
    for at in range(3):
        labels = np.array([f"kind{number}" for number in range(5 * 10**at)])
        columns[f"label{at}"] = rng.choice(labels, rows)
    columns["day"] = np.datetime64("2015-01-01") + rng.integers(0, 3650, rows).astype("m8[D]")
    columns["done"] = rng.random(rows) < 0.5
    table = {
        name: pa.array(cells, mask=rng.random(rows) < GAP_SHARE) for name, cells in columns.items()
    }
    csv.write_csv(pa.table(table), path, csv.WriteOptions(quoting_style="none"))


def stand_in_fills(sheet):
    """Each gap gets another cell of its column: as varied as a model's fills, at no cost."""
    from kernfill.data.column import Fill

    fills = []
    for position, column in enumerate(sheet.columns):
        rows = np.flatnonzero(column.gaps)
        values = np.resize(column.values[~column.gaps], len(rows))
        if column.holds == "text":
            values = np.array(column.labels, object)[values.astype(int)]
        fills.append(Fill(position, rows, values, column.holds))
    return fills


def with_kernfill(path: Path):
    from kernfill.io import read_sheet, write_whole

    def read():
        sheet = read_sheet(path)
        list(sheet.columns)
        return sheet

    sheet, reading = timed(read)
    fills = stand_in_fills(sheet)
    _, writing = timed(lambda: write_whole(path.with_suffix(".out"), sheet.filled(fills)))
    return reading, writing, peak_gigabytes()


def in_chunks(path: Path):
    from kernfill.io import filled_chunks, read_chunks, write_whole

    pieces = filled_chunks((sheet, stand_in_fills(sheet)) for sheet in read_chunks(path))
    _, both = timed(lambda: write_whole(path.with_suffix(".out"), pieces))
    return None, both, peak_gigabytes()


def with_pandas(path: Path):
    import pandas as pd

    frame, reading = timed(lambda: pd.read_csv(path, parse_dates=["day"]))
    frame = frame.ffill()
    _, writing = timed(lambda: frame.to_csv(path.with_suffix(".out"), index=False))
    return reading, writing, peak_gigabytes()


def save_as(path: Path, suffix: str, rows: int) -> Path:
    import sqlite3

    import pandas as pd
    import pyreadstat

    frame, other = pd.read_csv(path, nrows=rows), path.with_name("other" + suffix)
    if suffix in (".sav", ".dta"):
        frame["done"] = frame["done"].astype(float)
    writers = {
        ".csv": lambda: frame.to_csv(other, index=False),
        ".parquet": lambda: frame.to_parquet(other),
        ".feather": lambda: frame.to_feather(other),
        ".xlsx": lambda: frame.to_excel(other, index=False),
        ".jsonl": lambda: frame.to_json(other, orient="records", lines=True),
        ".sav": lambda: pyreadstat.write_sav(frame, other, row_compress=True),
        ".dta": lambda: pyreadstat.write_dta(frame, other),
        ".sqlite": lambda: frame.to_sql("t", sqlite3.connect(other), index=False),
    }
    writers[suffix]()
    return other


def cost_of_check(path: Path, streamed: bool) -> tuple[float, float]:
    """The processor time of reading and writing with no check, and that of the check."""
    from kernfill.io import check, read_sheet

    spent = []

    def timing(owner, name):
        function = getattr(owner, name)

        def timed_function(*arguments):
            start = time.process_time()
            result = function(*arguments)
            spent.append(time.process_time() - start)
            return result

        return mock.patch.object(owner, name, timed_function)

    with_kernfill(path)  # so that importing its libraries is not counted
    kind = type(read_sheet(path))
    with timing(kind, "read_back"), timing(check, "verify"), timing(check, "filled_cells"):
        start = time.process_time()
        for _ in range(REPEATS):
            (in_chunks if streamed else with_kernfill)(path)
        return (time.process_time() - start - sum(spent)) / REPEATS, sum(spent) / REPEATS


def checks(share: float) -> str:
    lines = []
    with tempfile.TemporaryDirectory() as folder:
        write_table(path := Path(folder) / "table.csv", int(share * max(CHECKED.values())))
        for suffix, rows in CHECKED.items():
            other = save_as(path, suffix, rows := int(share * rows))
            for streamed in (False, True)[: 1 + (suffix in STREAMED)]:
                work, check = cost_of_check(other, streamed)
                name = suffix[1:] + ", in chunks" * streamed
                lines.append(
                    [name, f"{rows:,}", f"{work:.2f}", f"{check:.3f}", f"{check / work:.0%}"]
                )
    return markdown_table(["Format", "Rows", "Read and write, s", "Check, s", "It adds"], lines)


def alone(work, *arguments):
    """In a fresh process, so that the peak of memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def main() -> None:
    if sys.argv[1:2] == ["check"]:
        share = float(sys.argv[2]) if sys.argv[2:] else 1
        if share == 1:
            publish("file-checks", checks(share))
        else:
            print(checks(share))
        return
    sizes = tuple(map(int, sys.argv[1:])) or SIZES
    tools = {"pandas": with_pandas, "kernfill": with_kernfill, "kernfill, in chunks": in_chunks}
    lines, totals = [], {}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        for rows in sizes:
            alone(write_table, path, rows)
            for name, tool in tools.items():
                reading, writing, peak = alone(tool, path)
                total = totals[name, rows] = (reading or 0) + writing
                seconds = [f"{each:.2f}" if reading else "" for each in (reading, writing)]
                ratios = (total / totals["pandas", rows], total / totals[name, sizes[0]])
                figures = [f"{each:.2f}" for each in (total, *ratios, peak)]
                lines.append([f"{rows:,}", name, *seconds, *figures])
    header = ["Rows", "Tool", "Read, s", "Write, s", "Both, s", "To pandas", "Growth", "Peak, GB"]
    table = markdown_table(header, lines)
    if sizes == SIZES:
        publish("files", table)
    else:
        print(table)


if __name__ == "__main__":
    main()
