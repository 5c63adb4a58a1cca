"""The imputers that people use today. Each maps (codes with NaN, which are labels) to codes."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from sklearn import config_context, ensemble
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer

from benchmarks.common import cached
from benchmarks.tables import protocol


def on_indicators(make_imputer, codes, is_label):
    """Run a numeric imputer on standardised numbers and one-hot labels."""
    centre, spread = np.nanmean(codes, 0), np.nanstd(codes, 0)
    spread[spread == 0] = 1
    blocks = []
    for column, label, mean, scale in zip(codes.T, is_label, centre, spread, strict=True):
        if label:
            block = (column[:, None] == np.arange(np.nanmax(column) + 1)).astype(float)
            block[np.isnan(column)] = np.nan
        else:
            block = (column[:, None] - mean) / scale
        blocks.append(block)
    edges = np.cumsum([block.shape[1] for block in blocks])[:-1]
    filled = np.split(make_imputer().fit_transform(np.hstack(blocks)), edges, axis=1)
    return np.column_stack(
        [
            block.argmax(1) if label else block[:, 0] * scale + mean
            for block, label, mean, scale in zip(filled, is_label, centre, spread, strict=True)
        ]
    )


def chained_forests(regressor, classifier, share, codes, is_label, jobs=1):
    """missForest: from the mean or mode, four rounds of a forest of 100 trees per column."""
    gaps, filled = np.isnan(codes), codes.copy()
    for column, label in enumerate(is_label):
        seen = codes[~gaps[:, column], column]
        start = np.bincount(seen.astype(int)).argmax() if label else seen.mean()
        filled[gaps[:, column], column] = start
    order = [column for column in np.argsort(gaps.sum(0)) if gaps[:, column].any()]
    for column in order * 4:
        missing, others = gaps[:, column], np.delete(filled, column, 1)
        make, features = (classifier, "sqrt") if is_label[column] else (regressor, share)
        forest = make(100, max_features=features, random_state=0, n_jobs=jobs)
        forest.fit(others[~missing], filled[~missing, column])
        filled[missing, column] = forest.predict(others[missing])
    return filled


def mice_forest(codes, is_label):
    import miceforest

    # It cannot train on a column in which only one label is left.
    lone = is_label & (np.nanmin(codes, 0) == np.nanmax(codes, 0))
    codes = np.where(lone, np.nanmax(codes, 0), codes)
    frame = pd.DataFrame(
        {
            f"c{position}": pd.Categorical(column) if is_label[position] else column
            for position, column in enumerate(codes.T)
        }
    )
    imputer = miceforest.ImputationKernel(frame, random_state=0, mean_match_candidates=0)
    imputer.mice(3, num_threads=1)
    return imputer.complete_data().astype(float).to_numpy()


PEERS = {
    "KNNImputer": partial(on_indicators, partial(KNNImputer, weights="distance", n_neighbors=10)),
    "IterativeImputer": partial(on_indicators, IterativeImputer),
    "missForest": partial(
        chained_forests, ensemble.RandomForestRegressor, ensemble.RandomForestClassifier, "sqrt"
    ),
    "extra trees": partial(
        chained_forests, ensemble.ExtraTreesRegressor, ensemble.ExtraTreesClassifier, 0.5
    ),
    "miceforest": mice_forest,
}


def peer_errors(peer: str, table: str, gaps: str, mask: int) -> tuple[float, float]:
    """A peer's error for numbers and for labels on one masked table."""

    def run():
        truth, is_label = protocol.coded(protocol.load(table))
        hidden = protocol.hide(truth, gaps, mask)
        with warnings.catch_warnings(), config_context(skip_parameter_validation=True):
            warnings.simplefilter("ignore")
            filled = PEERS[peer](np.where(hidden, np.nan, truth), is_label)
        return protocol.errors(truth, filled, hidden, is_label)

    return tuple(cached(f"tables/{table}-{gaps}-{mask}-{peer}", run))
