"""Time beside missForest's on the twelve tables."""

from functools import partial

import numpy as np
import pandas as pd

from benchmarks.common import markdown_table, publish, timed
from benchmarks.tables import ours, protocol
from benchmarks.tables.peers import PEERS


def _fill(table: pd.DataFrame, hidden: np.ndarray, **options) -> pd.DataFrame:
    return ours.fit(table, hidden, **options).fill()


def main(jobs: int, tables: list[str]) -> None:
    ours.compile_loops()
    times = []
    for name in tables:
        table = protocol.load(name)
        truth, is_label = protocol.coded(table)
        hidden = protocol.hide(truth, "random-20", 0)
        runs = [
            partial(PEERS["missForest"], np.where(hidden, np.nan, truth), is_label, jobs),
            partial(_fill, table, hidden, effort="normal", jobs=jobs),
            partial(_fill, table, hidden, effort="quick", jobs=jobs),
        ]
        times.append([timed(run)[1] for run in runs])
        print(name, np.round(times[-1], 1), flush=True)
    rows = [
        [name, *(f"{figure:.1f}" for figure in (*own, own[0] / own[1], own[0] / own[2]))]
        for name, own in zip([*tables, "All"], [*times, np.sum(times, axis=0)], strict=True)
    ]
    header = [
        "Seconds",
        "missForest",
        "normal",
        "quick",
        "missForest ÷ normal",
        "missForest ÷ quick",
    ]
    publish("tables-time", markdown_table(header, rows))
