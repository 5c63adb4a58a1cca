"""The methods that kernfill is compared with. Each takes a task and returns its frame, filled."""

import warnings

import numpy as np
from scipy.spatial import cKDTree

_HARMONICS = 5
_TUNING_ROWS = 2000
_LONGEST_SMOOTHED = 100_000
_WINDOW = 48


def baseline(task):
    """Straight lines within each group, or the nearest site. Rows are in order of time."""
    values = task.frame[task.truth.columns]
    if "place" in task.keys:
        return _by_site(task, lambda known, seen, asked: seen[cKDTree(known).query(asked)[1]])
    if "group" not in task.keys:
        return values.interpolate(limit_direction="both")
    groups = task.frame[task.keys["group"]]
    time = task.frame.get(task.keys["time"])
    # Where a row is absent, the line must still follow the clock.
    time = (
        time.to_numpy(float)
        if time is not None and time.dtype.kind in "if"
        else np.arange(len(values))
    )
    filled = values.to_numpy(float, copy=True)
    for rows in groups.groupby(groups).indices.values():
        for column, series in enumerate(filled[rows].T):
            if (seen := ~np.isnan(series)).any():
                filled[rows, column] = np.interp(time[rows], time[rows][seen], series[seen])
    return values.mask(values.isna(), filled).fillna(values.mean())


def kalman(task):
    """statsmodels' smoother for each series: a level, an AR(1) term, noise and a season."""
    from statsmodels.tsa.statespace.structural import UnobservedComponents

    def model(series):
        season = [{"period": task.period, "harmonics": min(_HARMONICS, task.period // 2)}]
        return UnobservedComponents(series, "local level", freq_seasonal=season, autoregressive=1)

    def smoothed(series):
        values = ((series - series.mean()) / series.std()).to_numpy()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            parameters = model(values[:_TUNING_ROWS]).fit(disp=False, return_params=True)
        parts = np.array_split(values, -(-len(values) // _LONGEST_SMOOTHED))
        results = (model(part).smooth(parameters, return_ssm=True) for part in parts)
        lines = [(own.design[:, :, 0] @ own.smoothed_state)[0] for own in results]
        return np.concatenate(lines) * series.std() + series.mean()

    return task.frame[task.truth.columns].apply(smoothed)


def kriging(task):
    """PyKrige's ordinary kriging, with the variogram model that cross-validates best."""
    from pykrige.ok import OrdinaryKriging

    def krige(known, seen, asked, model):
        return OrdinaryKriging(*known.T, seen, model, weight=True).execute("points", *asked.T)[0]

    def best(known, seen, asked):
        folds = [np.arange(len(seen)) % 5 == fold for fold in range(5)]

        def error(model):
            guesses = (
                krige(known[~own], seen[~own], known[own], model) - seen[own] for own in folds
            )
            return sum(np.sum(own**2) for own in guesses)

        return krige(known, seen, asked, min(("spherical", "exponential", "gaussian"), key=error))

    return _by_site(task, best)


def saits(task, epochs):
    """PyPOTS's SAITS, trained on windows of the same frame."""
    from pypots.imputation import SAITS

    values = task.frame[task.truth.columns]
    standard = ((values - values.mean()) / values.std()).to_numpy(np.float32)
    starts = [*range(0, len(values) - _WINDOW, _WINDOW // 2), len(values) - _WINDOW]
    windows = {"X": np.array([standard[start : start + _WINDOW] for start in starts])}
    model = SAITS(
        _WINDOW, values.shape[1], n_layers=2, d_model=64, n_heads=4, d_k=16, d_v=16, d_ffn=128,
        batch_size=32, epochs=epochs, device="cpu", verbose=False,
    )  # fmt: skip
    model.fit(windows)
    sums, counts = np.zeros(standard.shape), np.zeros((len(standard), 1))
    for start, window in zip(starts, model.impute(windows), strict=True):
        sums[start : start + _WINDOW] += window
        counts[start : start + _WINDOW] += 1
    return values.mask(
        values.isna(), sums / counts * values.std().to_numpy() + values.mean().to_numpy()
    )


def _by_site(task, predict):
    points, filled = (
        task.frame[task.keys["place"]].to_numpy(float),
        task.frame[task.truth.columns].copy(),
    )
    for name in filled:
        gaps = filled[name].isna().to_numpy()
        filled.loc[gaps, name] = predict(
            points[~gaps], filled[name].to_numpy()[~gaps], points[gaps]
        )
    return filled
