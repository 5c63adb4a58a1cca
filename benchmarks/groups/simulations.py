"""Simulated studies. Each gives a sample before and after values go missing at random."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit

from benchmarks.groups import analyses

CLUSTERS, CLUSTER_SIZE = 40, 10
SUBJECTS, VISITS = 150, 4
POPULATION = 20_000


@dataclass(frozen=True)
class Study:
    draw: Callable[[np.random.Generator], tuple[pd.DataFrame, pd.DataFrame]]
    analyse: Callable[[pd.DataFrame], analyses.Result]
    truth: dict[str, float]
    df: float
    """The degrees of freedom that the analysis has without gaps."""
    options: dict[str, str] = field(default_factory=dict)
    """The analysis's own: its group, and its time."""
    shortcut: dict[str, str] = field(default_factory=lambda: {"learner": "mixed"})
    """Options that shorten the fit, and leave the copies as they are."""
    samples: int = 300


def lost(rng, driver, share):
    """Which values are missing, with log odds that rise by 1 a deviation of `driver`."""
    driver = (driver - driver.mean()) / driver.std()
    offset = brentq(lambda shift: expit(driver + shift).mean() - share, -20, 20)
    return rng.random(len(driver)) < expit(driver + offset)


def _clusters(rng):
    cluster = np.repeat(np.arange(CLUSTERS), CLUSTER_SIZE)
    arm = rng.permutation(np.arange(CLUSTERS) % 2)[cluster]
    return pd.DataFrame({"cluster": cluster, "arm": arm, "x": rng.normal(size=len(cluster))})


def _effects(rng, variance):
    return np.repeat(rng.normal(size=CLUSTERS), CLUSTER_SIZE) * variance**0.5


def _outcome_lost(rng, full):
    return full, full.assign(y=full.y.mask(lost(rng, full.x, 0.35)))


def cluster_trial(rng):
    full = _clusters(rng)
    noise = _effects(rng, 0.2) + rng.normal(size=len(full)) * 0.8**0.5
    return _outcome_lost(rng, full.assign(y=0.5 * full.arm + 0.5 * full.x + noise))


def cluster_predictor(rng):
    full = cluster_trial(rng)[0].assign(w=_effects(rng, 1))
    full, given = _outcome_lost(rng, full.assign(y=full.y + 0.5 * full.w))
    return full, given.assign(w=full.w.mask(full.cluster.isin(rng.permutation(CLUSTERS)[:12])))


def _random_slope(rng):
    full = _clusters(rng)
    noise = _effects(rng, 0.2) + rng.normal(size=len(full)) * 0.8**0.5
    return full.assign(y=0.5 * full.arm + (0.5 + _effects(rng, 0.16)) * full.x + noise)


def random_slope(rng):
    return _outcome_lost(rng, _random_slope(rng))


def random_slope_predictor(rng):
    full = _random_slope(rng)
    return full, full.assign(x=full.x.mask(lost(rng, full.y, 0.35)))


def binary_outcome(rng):
    full = _clusters(rng)
    odds = -0.5 + 0.8 * full.arm + 0.6 * full.x + _effects(rng, 0.8)
    return _outcome_lost(rng, full.assign(y=(rng.random(len(full)) < expit(odds)) * 1.0))


def _binary_effect():
    """The population-averaged log odds ratio that the analysis estimates."""
    points, weights = np.polynomial.hermite_e.hermegauss(41)
    arm, x = np.repeat([0.0, 1.0], len(points)), np.tile(points, 2)
    chances = expit((-0.5 + 0.8 * arm + 0.6 * x)[:, None] + 0.8**0.5 * points) @ weights
    design = np.column_stack([np.ones(len(x)), arm, x])
    return analyses.logistic(design, chances / weights.sum(), np.tile(weights, 2))[0][1]


def wide_trial(rng):
    arm, base = np.arange(SUBJECTS) % 2, rng.normal(20, 4, SUBJECTS)
    visits = np.arange(1, VISITS + 1)
    deviations = 3.5 + 0.5 * visits
    covariance = np.outer(deviations, deviations) * 0.75 ** np.abs(visits - visits[:, None])
    outcomes = 0.6 * base[:, None] + 8 - visits * (1 + 0.75 * arm[:, None])
    outcomes += rng.multivariate_normal(np.zeros(VISITS), covariance, SUBJECTS)
    full = pd.DataFrame(
        {"arm": arm, "base": base} | {f"y{at}": outcomes[:, at - 1] for at in visits}
    )
    given, staying = full.copy(), np.ones(SUBJECTS, bool)
    for at in visits[1:]:
        staying[staying] = ~lost(rng, outcomes[staying, at - 2], 1 - 0.54 ** (1 / (VISITS - 1)))
        given.loc[~staying, f"y{at}"] = np.nan
    return full, given


def long_trial(rng):
    return tuple(
        pd.wide_to_long(wide.rename_axis("subject").reset_index(), "y", "subject", "visit")
        .sort_index()
        .reset_index()
        for wide in wide_trial(rng)
    )


def weighted_survey(rng):
    """About 500 units, sampled the less often the larger their unrecorded size is."""
    size, x = rng.normal(size=(2, POPULATION))
    y = 1 + 0.5 * x + (0.6 + 0.3 * x) * size + 0.8 * rng.normal(size=POPULATION)
    chance = 500 / POPULATION * np.exp(-0.7 * size - 0.7**2 / 2)
    full = pd.DataFrame({"weight": 1 / chance, "x": x, "y": y})[rng.random(POPULATION) < chance]
    full = full.reset_index(drop=True)
    return full, full.assign(y=full.y.mask(lost(rng, full.x + np.log(full.weight), 0.35)))


_BY_CLUSTER = {"group": "cluster"}
STUDIES = {
    "cluster trial": Study(cluster_trial, analyses.intercepts, {"arm": 0.5}, 38, _BY_CLUSTER),
    "cluster-level predictor": Study(
        cluster_predictor, analyses.intercepts, {"w": 0.5}, 37, _BY_CLUSTER
    ),
    "random slope": Study(random_slope, analyses.slopes, {"x": 0.5}, 39, _BY_CLUSTER),
    "random slope, predictor missing": Study(
        random_slope_predictor, analyses.slopes, {"x": 0.5}, 39, _BY_CLUSTER
    ),
    "binary outcome": Study(
        binary_outcome, analyses.clustered_logistic, {"arm": _binary_effect()}, 38, _BY_CLUSTER
    ),
    "dropout, long": Study(
        long_trial,
        analyses.last_visit,
        {"arm": -3.0},
        SUBJECTS - 3,
        {"group": "subject", "time": "visit"},
    ),
    "dropout, wide": Study(
        wide_trial, analyses.last_visit, {"arm": -3.0}, SUBJECTS - 3, shortcut={"effort": "quick"}
    ),
    "weighted mean": Study(
        weighted_survey, analyses.weighted_mean, {"mean": 1.0}, 499, shortcut={}, samples=1_000
    ),
}


def sample(name: str, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The long and the wide trial have the same samples."""
    return STUDIES[name].draw(np.random.default_rng([seed, *name.replace("long", "wide").encode()]))
