"""Whole tall tables beside missForest, and how time and memory grow with the rows."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd

from benchmarks.common import markdown_table, peak_gigabytes, publish, timed
from benchmarks.tables import ours, protocol

WHOLE_TABLES = ("letter", "california_housing", "adult")


def generated(rows: int) -> pd.DataFrame:
    """Eight numbers, some skewed or whole, and two labels, all bent from five hidden causes."""
    design, rng = np.random.default_rng(0), np.random.default_rng(1)
    causes, columns = rng.normal(size=(rows, 5)), {}
    for column in range(10):
        straight, bent = (causes @ design.normal(size=(5, 2)) / 5**0.5).T
        value = straight + np.sin(2 * bent) + rng.normal(0, 0.3, rows)
        if column >= 8:
            cuts = np.linspace(-1.5, 1.5, column - 6)
            labels = [f"kind {letter}" for letter in "abcdefgh"]
            columns[f"label_{column}"] = pd.Categorical.from_codes(np.digitize(value, cuts), labels)
        else:
            shapes = value, np.exp(value / 2), np.rint(np.maximum(4 * value, 0))
            columns[f"number_{column}"] = shapes[column % 3]
    return pd.DataFrame(columns)


def _measured(source: str | int, most_rows: int | None, jobs: int):
    """Seconds to fit and fill, the peak memory by then, and the errors."""
    ours.compile_loops()
    table = generated(source) if isinstance(source, int) else protocol.load(source, most_rows)
    hidden = np.random.default_rng(0).random(table.shape) < 0.2
    model, fitting = timed(lambda: ours.fit(table, hidden, jobs=jobs))
    seconds, peak = fitting + timed(model.fill)[1], peak_gigabytes()
    # The unrounded means take a second pass, so the generated table is scored on its first rows.
    scored = slice(20_000 if isinstance(source, int) else None)
    table, hidden = table[scored], hidden[scored]
    return seconds, peak, ours.errors(table, hidden, ours.fills(model, table, table.mask(hidden)))


def _in_child(*arguments):
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(_measured, *arguments).result()


def _whole_tables(jobs: int, most_rows: int | None) -> str:
    from benchmarks.tables.peers import PEERS

    # A child starts with its parent's peak memory, so all of ours come before any forest.
    own = [_in_child(name, most_rows, jobs) for name in WHOLE_TABLES]
    rows = []
    for name, (seconds, peak, errors) in zip(WHOLE_TABLES, own, strict=True):
        truth, is_label = protocol.coded(protocol.load(name, most_rows))
        hidden = protocol.hide(truth, "random-20", 0)
        codes = np.where(hidden, np.nan, truth)
        filled, theirs = timed(lambda c=codes, k=is_label: PEERS["missForest"](c, k, jobs))
        their_errors = protocol.errors(truth, filled, hidden, is_label)
        pairs = [figure for pair in zip(errors, their_errors, strict=True) for figure in pair]
        times = (f"{figure:.1f}" for figure in (seconds, theirs, theirs / seconds))
        rows.append([name, f"{len(truth):,}", *pairs, *times, f"{peak:.2f}"])
        print(rows[-1], flush=True)
    header = ["Numbers", "missForest's", "Labels", "missForest's", "Seconds", "missForest's"]
    return markdown_table(["Table", "Rows", *header, "Times faster", "Peak GB"], rows)


def _growth(jobs: int, most_rows: int) -> str:
    sizes = most_rows // 10, most_rows
    runs = [_in_child(size, None, jobs) for size in sizes]
    rows = [
        [f"{size:,}", f"{seconds:.1f}", f"{seconds / runs[0][0]:.1f}", f"{peak:.2f}", *errors]
        for size, (seconds, peak, errors) in zip(sizes, runs, strict=True)
    ]
    return markdown_table(["Rows", "Seconds", "÷ the first", "Peak GB", "Numbers", "Labels"], rows)


def main(jobs: int, most_rows: int | None) -> None:
    publish("tables-growth", _growth(jobs, most_rows or 1_000_000))
    publish("tables-tall", _whole_tables(jobs, most_rows))
