"""The time to fill one row with a fitted model, beside scikit-learn's imputers, on one thread.

python -m benchmarks.serving
"""

import warnings

import numpy as np
import pandas as pd
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer
from threadpoolctl import threadpool_limits

import kernfill as kf
from benchmarks.common import DATA, markdown_table, publish, timed

TABLES = ("concrete", "wine_quality", "adult", "german_credit")
FITTED_ROWS, SERVED_ROWS = 900, 100


def _milliseconds(fill, rows) -> float:
    """The median over the rows, once each has been seen, which prepares its columns' kernels."""
    for row in rows:
        fill(row)
    return 1000 * float(np.median([timed(lambda row=row: fill(row))[1] for row in rows]))


def _single_rows(frame: pd.DataFrame, hidden: np.ndarray) -> list[pd.DataFrame]:
    return [frame.iloc[[at]].mask(hidden[[at]]) for at in range(len(frame))]


def measured(name: str) -> list[object]:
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
    ratios = [ours[1] / own for own in theirs]
    return [name, width, *(f"{figure:.2f}" for figure in (*ours, *ratios))]


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
        header = ["Table", "Columns", "No gap, ms", "One gap, ms", "20% gaps, ms"]
        header += ["One gap ÷ KNNImputer", "÷ IterativeImputer"]
        publish("serving", markdown_table(header, map(measured, TABLES)))
