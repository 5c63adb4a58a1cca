"""Values that are missing because they are low: `python -m benchmarks.low_values`."""

import warnings
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from sklearn.impute import KNNImputer

import kernfill as kf
from benchmarks.common import DATA, cached, markdown_table, publish

SETS = ("ubilength", "naguider")
SEEDS = (0,)
PROTEINS = 1_500
HIDDEN = 0.2


def intensities(name):
    """log2 intensities of the proteins that are neither decoys nor contaminants."""
    frame = pd.read_csv(DATA / f"proteomics-{name}" / "proteins.csv.gz")
    flags = frame.filter(["Reverse", "Potential.contaminant"])
    values = frame[flags.isna().all(axis=1)].select_dtypes("number")
    return np.log2(values.where(values > 0)).dropna(how="all").reset_index(drop=True)


def by_threshold(values, rng):
    """After Lazar et al. (2016): a noisy limit takes three quarters, and chance takes the rest."""
    noisy = values + rng.normal(0, 0.3, values.shape)
    low = noisy < np.nanquantile(noisy, 0.75 * HIDDEN)
    return low | (rng.random(values.shape) < 0.25 * HIDDEN / (1 - 0.75 * HIDDEN))


def by_rank(values, rng):
    """No limit: the chance falls smoothly with a value's rank in its sample. It is no probit."""
    rank = pd.DataFrame(values).rank(pct=True).to_numpy()
    return rng.random(values.shape) < 3 * HIDDEN * (1 - rank) ** 2


def cases(name, seed):
    """Proteins seen in every sample, and all proteins, whose own gaps stay beside the hidden."""
    frame = intensities(name)
    for rows, truth in (("complete", frame.dropna()), ("all", frame)):
        truth = truth.sample(min(len(truth), PROTEINS), random_state=seed)
        for hide in (by_threshold, by_rank):
            hidden = hide(truth.to_numpy(), np.random.default_rng(seed)) & truth.notna().to_numpy()
            # A search engine lists no protein that it never saw.
            listed = (truth.notna() & ~hidden).any(axis=1).to_numpy()
            yield rows, hide.__name__[3:], truth[listed].reset_index(drop=True), hidden[listed]


def ours(given, **options):
    """Means and 90% intervals, each in the shape of the table."""
    cells = kf.fit(given, time=False, group=False, place=False, rules=False, **options).predict(
        level=0.9
    )
    grids = np.full((3, *given.shape), np.nan)
    at = cells.row - 1, given.columns.get_indexer(cells.column)
    grids[:, at[0], at[1]] = cells[["value", "low", "high"]].to_numpy(float).T
    return grids


def down_shifted(given, seed):
    """Perseus's default: a normal 1.8 deviations below each sample's mean, 0.3 as wide."""
    noise = np.random.default_rng(seed).normal(size=given.shape)
    return given.mean().to_numpy() + given.std().to_numpy() * (0.3 * noise - 1.8)


def scored(truth, hidden, filled, *ends):
    true = truth.to_numpy()[hidden]
    errors = filled[hidden] - true
    covered = np.mean((ends[0][hidden] <= true) & (true <= ends[1][hidden])) if ends else np.nan
    return float(np.sqrt(np.mean(errors**2))), float(errors.mean()), float(covered)


def scores(case, truth, hidden, seed):
    """Delete `benchmarks/.cache` after a change to the default learner."""
    given, score = truth.mask(hidden), partial(scored, truth, hidden)
    yield 'missing="low"', *score(*ours(given, missing="low", seed=seed))
    yield "default", *cached(f"low-values-{case}", lambda: score(*ours(given, seed=seed)))
    yield "KNN", *score(KNNImputer(n_neighbors=10).fit_transform(given))
    yield "down-shifted normal", *score(down_shifted(given, seed))


def main():
    warnings.simplefilter("ignore", kf.KernfillWarning)
    found = []
    for name, seed in product(SETS, SEEDS):
        for rows, hide, truth, hidden in cases(name, seed):
            own = scores(f"{name}-{rows}-{hide}-{seed}", truth, hidden, seed)
            found += [(name, rows, hide, *score) for score in own]
            print(*found[-4:], sep="\n", flush=True)
    keys = ["Set", "Proteins", "Hidden by", "Method"]
    frame = pd.DataFrame(found, columns=[*keys, "RMSE", "Bias", "90% covers"])
    means = frame.groupby(keys, sort=False).mean().reset_index()
    publish("low-values", markdown_table(means.columns, means.itertuples(index=False)))


if __name__ == "__main__":
    main()
