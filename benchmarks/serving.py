"""The time to fill one row with a fitted model, on one thread.

python -m benchmarks.serving RELEASE

RELEASE is a checkout of the first release, which is a peer, as scikit-learn's imputers are.
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer
from threadpoolctl import threadpool_limits

import kernfill as kf
from benchmarks.common import DATA, HERE, markdown_table, measured_in, publish, timed

TABLES = ("concrete", "wine_quality", "adult", "german_credit")
FITTED_ROWS, SERVED_ROWS = 900, 100
PASSES = 10


def _milliseconds(fill, rows) -> float:
    """The median over the rows of each one's best time, which a busy machine changes least."""
    passes = [[timed(lambda row=row: fill(row))[1] for row in rows] for _ in range(PASSES)]
    return 1000 * float(np.median(np.min(passes, axis=0)))


def _single_rows(frame: pd.DataFrame, hidden: np.ndarray) -> list[pd.DataFrame]:
    return [frame.iloc[[at]].mask(hidden[[at]]) for at in range(len(frame))]


def measure(name: str) -> None:
    (path,) = (DATA / "tables").glob(f"{name}.csv*")
    table = pd.read_csv(path).drop(columns="split", errors="ignore").dropna()
    table = table.sample(FITTED_ROWS + SERVED_ROWS, random_state=0)
    fitted, served, width = table[:FITTED_ROWS], table[FITTED_ROWS:], table.shape[1]
    hidden = np.random.default_rng(0).random(fitted.shape) < 0.2
    model = kf.fit(fitted.mask(hidden), jobs=1)
    one_gap = np.eye(width, dtype=bool)[np.arange(SERVED_ROWS) % width]
    masks = np.zeros_like(one_gap), one_gap, hidden[:SERVED_ROWS]
    ours = [_milliseconds(model.fill, _single_rows(served, mask)) for mask in masks]

    coded = table.apply(lambda own: own if own.dtype.kind in "fi" else own.factorize()[0])
    rows = _single_rows(coded[FITTED_ROWS:], one_gap)
    peers = (
        peer().fit(coded[:FITTED_ROWS].mask(hidden)) for peer in (KNNImputer, IterativeImputer)
    )
    theirs = [_milliseconds(peer.transform, rows) for peer in peers]
    print(json.dumps([width, ours, theirs]))


def compared(name: str, release: Path) -> list[object]:
    before = measured_in(release, "serving", name)[1]
    width, ours, theirs = measured_in(HERE.parent, "serving", name)
    times = (f"{own:.2f} ({old / own:.1f}×)" for own, old in zip(ours, before, strict=True))
    return [name, width, *times, *(f"{ours[1] / own:.2f}" for own in theirs)]


if __name__ == "__main__":
    if sys.argv[1] == "measure":
        with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
            measure(sys.argv[2])
    else:
        header = ["Table", "Columns", "No gap, ms", "One gap, ms", "20% gaps, ms"]
        header += ["One gap ÷ KNNImputer", "÷ IterativeImputer"]
        rows = [compared(name, Path(sys.argv[1])) for name in TABLES]
        publish("serving", markdown_table(header, rows))
