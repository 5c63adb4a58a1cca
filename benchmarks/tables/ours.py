"""kernfill through its public interface, scored from outside."""

import warnings

import numpy as np
import pandas as pd

import kernfill as kf
from benchmarks.tables import protocol
from kernfill.numerics.solvers import feature_map


def fit(table: pd.DataFrame, hidden: np.ndarray, **options) -> kf.Model:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", kf.KernfillWarning)
        return kf.fit(table.mask(hidden), **options)


def fills(model: kf.Model, table: pd.DataFrame, rows: pd.DataFrame | None = None) -> np.ndarray:
    """In the codes of `protocol.coded`: each number's `mean`, and each label as it is written."""
    codes, is_label = np.full(table.shape, np.nan), protocol.coded(table)[1]
    if not is_label.all():
        for name, own in model.predict(rows).groupby("column"):
            if not is_label[column := table.columns.get_loc(name)]:
                codes[own["row"] - 1, column] = own["mean"].fillna(own["value"].astype(float))
    if is_label.any():
        written = model.fill(rows)
        for column in np.flatnonzero(is_label):
            labels = pd.Index(pd.factorize(table.iloc[:, column])[1])
            found = labels.get_indexer(written.iloc[:, column])
            codes[:, column] = np.where(found < 0, np.nan, found)
    return codes


def errors(table: pd.DataFrame, hidden: np.ndarray, filled: np.ndarray) -> tuple[float, float]:
    if np.isnan(filled[hidden]).any():
        raise RuntimeError("some hidden cells were left empty")
    truth, is_label = protocol.coded(table)
    return protocol.errors(truth, filled, hidden, is_label)


def reported(model: kf.Model, table: pd.DataFrame, hidden: np.ndarray) -> tuple[float, float]:
    """The errors that the model claims for itself, in the measures of `protocol.errors`."""
    scores = model.scores.set_index("column").loc[table.columns[hidden.any(axis=0)]]
    numbers = scores.loc[scores["measure"] == "rmse", "model"]
    labels = scores.loc[scores["measure"] == "share wrong", "model"]
    return float((numbers / table[numbers.index].std(ddof=0)).mean()), float(labels.mean())


def compile_loops() -> None:
    """So that no timing includes compiling, or loading what was compiled."""
    table = protocol.load("penguins")
    fit(table, protocol.hide(protocol.coded(table)[0], "random-20", 0), effort="quick").fill()
    inputs, starts = (
        (np.ones((1, 2)), np.ones((1, 2)), np.eye(1, 2)),
        feature_map.input_starts(2, []),
    )
    weights = feature_map.fit_feature_map(inputs, starts, 0, 0, 1, np.random.default_rng(0))
    feature_map.outputs(weights, inputs, starts, 0)
