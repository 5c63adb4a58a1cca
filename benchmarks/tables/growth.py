"""What more rows gain and cost, beside chained LightGBM, in Python and through the command."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import markdown_table, peak_gigabytes, publish, timed
from benchmarks.tables import ours, protocol
from benchmarks.tables.tall import in_child

SCORED_ROWS = 50_000
"""The first rows, which tables of all sizes share."""
ROUNDS = 2
STREAMED_MEMORY = "900MB"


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


def _masked(rows: int) -> tuple[pd.DataFrame, np.ndarray]:
    table = generated(max(rows, 1_000_000))[:rows].copy()
    return table, np.random.default_rng(0).random(table.shape) < 0.2


def chained_lightgbm(codes: np.ndarray, is_label: np.ndarray, jobs: int):
    """The filled codes after each round, from LightGBM's defaults on all rows.

    The first round leaves the other columns' gaps to LightGBM, which learns where to send them.
    """
    import lightgbm

    gaps, filled = np.isnan(codes), codes.copy()
    for inputs in (codes, *[filled] * (ROUNDS - 1)):
        for column, label in enumerate(is_label):
            missing, others = gaps[:, column], np.delete(inputs, column, 1)
            seen, settings = codes[~missing, column], {"num_threads": jobs, "verbose": -1}
            if label:
                settings |= {"objective": "multiclass", "num_class": int(seen.max()) + 1}
            labels = np.flatnonzero(np.delete(is_label, column)).tolist()
            examples = lightgbm.Dataset(others[~missing], seen, categorical_feature=labels)
            found = lightgbm.train(settings, examples).predict(others[missing], num_threads=jobs)
            filled[missing, column] = found.argmax(axis=1) if label else found
        yield filled


def _ours(rows: int, jobs: int) -> list[list]:
    ours.compile_loops()
    table, hidden = _masked(rows)
    model, fitting = timed(lambda: ours.fit(table, hidden, jobs=jobs))
    seconds, peak = fitting + timed(model.fill)[1], peak_gigabytes()
    table, hidden = table[:SCORED_ROWS], hidden[:SCORED_ROWS]
    errors = ours.errors(table, hidden, ours.fills(model, table, table.mask(hidden)))
    return [["kernfill", f"{rows:,}", *errors, f"{seconds:.0f}", f"{peak:.2f}"]]


def _theirs(rows: int, jobs: int) -> list[list]:
    table, hidden = _masked(rows)
    (truth, is_label), scored = protocol.coded(table), slice(SCORED_ROWS)
    results, start = [], time.perf_counter()
    rounds = chained_lightgbm(np.where(hidden, np.nan, truth), is_label, jobs)
    for done, filled in enumerate(rounds, 1):
        cost = f"{time.perf_counter() - start:.0f}", f"{peak_gigabytes():.2f}"
        errors = protocol.errors(truth[scored], filled[scored], hidden[scored], is_label)
        results.append([f"LightGBM, round {done}", f"{rows:,}", *errors, *cost])
    return results


def _write(path: Path, rows: int) -> None:
    table, hidden = _masked(rows)
    table.mask(hidden).to_parquet(path, row_group_size=50_000)


def _command(*arguments: str) -> float:
    from kernfill.cli import main

    if main(arguments):
        raise RuntimeError("the command failed")
    return peak_gigabytes()


def _written_errors(path: Path, rows: int) -> tuple[float, float]:
    table, hidden = (own[:SCORED_ROWS] for own in _masked(rows))
    both = pd.concat([table, pd.read_parquet(path)[:SCORED_ROWS]])
    return ours.errors(table, hidden, protocol.coded(both)[0][len(table) :])


def streamed(jobs: int, rows: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        source, filled = Path(folder, "tall.parquet"), Path(folder, "filled.parquet")
        in_child(_write, source, rows)
        options = "--memory", STREAMED_MEMORY, "--jobs", str(jobs), "-o", str(filled)
        peak = in_child(_command, "fill", str(source), *options)
        row = [
            f"{rows:,}",
            STREAMED_MEMORY,
            *in_child(_written_errors, filled, rows),
            f"{peak:.2f}",
        ]
    return markdown_table(["Rows", "`--memory`", "Numbers", "Labels", "Peak GB"], [row])


def in_python(jobs: int, rows: int) -> str:
    results = []
    for run, size in ((_ours, rows // 10), (_ours, rows), (_theirs, rows)):
        results += in_child(run, size, jobs)
        print(results[-1], flush=True)
    return markdown_table(["", "Rows", "Numbers", "Labels", "Seconds", "Peak GB"], results)


def main(jobs: int, rows: int | None) -> None:
    publish("tables-growth", in_python(jobs, rows or 1_000_000))
    publish("tables-streamed", streamed(jobs, rows or 1_000_000))
