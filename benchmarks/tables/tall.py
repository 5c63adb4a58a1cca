"""Whole tall tables beside missForest."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np

from benchmarks.common import markdown_table, peak_gigabytes, publish, timed
from benchmarks.tables import ours, protocol

WHOLE_TABLES = ("letter", "california_housing", "adult")


def _measured(name: str, most_rows: int | None, jobs: int):
    """Seconds to fit and fill, the peak memory by then, and the errors."""
    ours.compile_loops()
    table = protocol.load(name, most_rows)
    hidden = np.random.default_rng(0).random(table.shape) < 0.2
    model, fitting = timed(lambda: ours.fit(table, hidden, jobs=jobs))
    seconds, peak = fitting + timed(model.fill)[1], peak_gigabytes()
    return seconds, peak, ours.errors(table, hidden, ours.fills(model, table))


def in_child(work, *arguments):
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def _whole_tables(jobs: int, most_rows: int | None) -> str:
    from benchmarks.tables.peers import PEERS

    # A child starts with its parent's peak memory, so all of ours come before any forest.
    own = [in_child(_measured, name, most_rows, jobs) for name in WHOLE_TABLES]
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


def main(jobs: int, most_rows: int | None) -> None:
    publish("tables-tall", _whole_tables(jobs, most_rows))
