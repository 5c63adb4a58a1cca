"""A selection model for values that go missing because they are low, fitted by EM.

Rows follow a mixture of common factor analysers (Baek et al., 2010), and a probit hides cells:

    y = mean + loadings · z + ε,   z ~ N(centres[k], covariances[k]),   ε ~ N(0, scales[k] · noise)
    P(j is missing | y) = floors[k] + (1 − floors[k]) Φ((thresholds[j] − y_j) / softness)

The likelihood of the observed values and of the pattern of gaps is maximised. Given z, a gap is a
probit factor, so the E-step is expectation propagation (Minka, 2001), with one site for each gap.
Components differ in level and in scatter, so a row whose gaps are too many for chance is explained
by a wide one, and all its gaps fall together. The fit stops when the observed cells, each left out
in turn, are predicted no better: further steps would only sink what nothing can check.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_ndtr, ndtr, ndtri, ndtri_exp, softmax

from kernfill.arrays import Bools, Floats, Ints
from kernfill.storable import stored

_PRIOR_ROWS = 3.0  # The weight of the pooled figures in each component: keeps a small one sound.
_PRIOR_CELLS = 200.0  # Likewise for its floor, which could otherwise explain any run of gaps.
_LEAST_NOISE = 1e-4  # Of a column's variance: a duplicated column would otherwise become a factor.
_PATIENCE, _MOST_STEPS = 3, 40  # Steps without a gain; and a bound on the time.
_LEAST_GAIN = 1e-3  # In log likelihood a cell: errors a thousandth smaller.


@stored("selection.model")
@dataclass(frozen=True, eq=False)
class SelectionModel:
    """For standardised columns."""

    mean: Floats
    loadings: Floats
    """(columns, factors)."""
    noise: Floats
    shares: Floats
    centres: Floats
    covariances: Floats
    scales: Floats
    """These four have a first axis of components."""
    thresholds: Floats
    """(columns,): −∞ for a column whose gaps are at random."""
    softness: float
    floors: Floats
    """(components,): the chance of a gap whatever the value. Some rows are harder to detect."""
    sweeps: int = 14
    """Of expectation propagation: each costs as much as the first, and halves what is left."""
    damping: float = 0.5
    """A row's gaps all pull one way, so undamped parallel updates would overshoot."""

    @property
    def low(self) -> Bools:
        return np.isfinite(self.thresholds)

    def missing(self, at: tuple[Ints, ...], mean: Floats, variance: Floats) -> tuple[Floats, ...]:
        """log P(missing) at (rows, components, columns), for a normal y; and two derivatives."""
        width = np.sqrt(variance + self.softness**2)
        floor = np.where(self.low[at[2]], self.floors[at[1]], 1.0)
        below = np.clip((self.thresholds[at[2]] - mean) / width, -30, 30)
        chance = floor + (1 - floor) * ndtr(below)
        slope = -(1 - floor) * _density(below) / (chance * width)
        return np.log(chance), slope, slope * (below / width - slope)


class Posterior(NamedTuple):
    """Each array starts with the axes (rows, components)."""

    weights: Floats
    factors: Floats
    covariance: Floats
    cavity_mean: Floats
    cavity_variance: Floats
    """(…, columns): of each y, given the rest of its row."""
    slope: Floats
    curvature: Floats
    """Of the log likelihood of a cell, value or gap, in `cavity_mean`."""
    likelihood: Floats
    """That log likelihood itself."""
    sites: Floats
    """(2, rows, components, columns): the gaps' next precisions and natural means."""

    def of_gaps(self) -> tuple[Floats, Floats]:
        """The mean and variance (rows, columns) of y, in the cells that are missing."""
        variance = self.cavity_variance
        mean = self.cavity_mean + variance * self.slope
        return _mixed(self.weights[:, :, None], mean, variance + variance**2 * self.curvature)

    def left_out(self, model: SelectionModel) -> tuple[Floats, Floats]:
        """Those of each observed y, from the rest of its row and the fact that it was observed."""
        mean, variance = self.cavity_mean, self.cavity_variance
        width = np.sqrt(variance + model.softness**2)
        above = np.clip((mean - model.thresholds) / width, -30, 30)
        odds = np.log(self.weights[:, :, None] + 1e-300) - self.likelihood + log_ndtr(above)
        odds += np.log1p(-model.floors)[:, None]
        hazard, reach = _density(above) / ndtr(above), variance / width
        narrowed = variance - reach**2 * hazard * (above + hazard)
        return _mixed(softmax(odds, axis=1), mean + reach * hazard, narrowed)


def posterior(model: SelectionModel, values: Floats) -> Posterior:
    """Of rows (rows, columns), NaN in the gaps. Each row's depends on that row alone."""
    found = _sweep(model, values, None)
    for _ in range(model.sweeps):
        found = _sweep(model, values, found.sites)
    return found


def _sweep(model: SelectionModel, values: Floats, sites: Floats | None) -> Posterior:
    """One parallel pass of expectation propagation. A site acts on f = loadings · z."""
    loadings, rank = model.loadings, model.loadings.shape[1]
    noise = model.scales[:, None] * model.noise
    sites = np.zeros((2, len(values), *noise.shape)) if sites is None else sites
    gaps, centred = np.isnan(values)[:, None], np.nan_to_num(values - model.mean)[:, None]
    precision = np.where(gaps, sites[0], 1 / noise)
    natural = np.where(gaps, sites[1], centred / noise)

    outers = (loadings[:, :, None] * loadings[:, None]).reshape(len(loadings), -1)
    prior = np.linalg.inv(model.covariances)
    pull = (prior @ model.centres[:, :, None])[:, :, 0]
    joint = prior + (precision @ outers).reshape(*precision.shape[:2], rank, rank)
    covariance, pulled = np.linalg.inv(joint), pull + natural @ loadings
    factors = np.einsum("nkij,nkj->nki", covariance, pulled)
    mean = factors @ loadings.T
    variance = covariance.reshape(*precision.shape[:2], -1) @ outers.T

    left = np.maximum(1 - variance * precision, 1e-9)
    cavity, spread = (mean - variance * natural) / left, variance / left
    total, miss = spread + noise, centred - cavity
    likelihood, slope, curvature = -(np.log(total) + miss**2 / total) / 2, miss / total, -1 / total
    likelihood += np.log1p(-model.floors)[:, None] * model.low
    at = np.nonzero(np.broadcast_to(gaps, mean.shape))
    likelihood[at], slope[at], curvature[at] = model.missing(
        at, cavity[at] + model.mean[at[2]], total[at]
    )

    # The Gaussian integral over the sites, with each site traded for its true factor.
    through_site = np.log(left) + natural * (mean + cavity) - precision * mean * cavity
    evidence = np.sum(factors * pulled, axis=2) - np.sum(model.centres * pull, axis=1)
    evidence -= np.linalg.slogdet(joint)[1] + np.linalg.slogdet(model.covariances)[1]
    odds = np.log(model.shares) + evidence / 2 + np.sum(likelihood - through_site / 2, axis=2)

    # The floor makes a gap's factor other than log-concave; no site may widen the posterior.
    narrowing = np.minimum(curvature[at], 0)
    stiffness = -narrowing / np.maximum(1 + spread[at] * narrowing, 1e-6)
    aimed = stiffness * (cavity[at] + spread[at] * slope[at]) + slope[at]
    moved = sites.copy()
    for site, target in zip(moved, (stiffness, aimed), strict=True):
        site[at] += model.damping * (target - site[at])
    cells = cavity + model.mean, total, slope, curvature, likelihood
    return Posterior(softmax(odds, axis=1), factors, covariance, *cells, moved)


def fit_selection(values: Floats, low: Bools, rank: int, levels: int) -> SelectionModel:
    """From `values` (rows, columns); `low` (columns,) marks those that go missing when low."""
    best, seen = _start(values, low, rank, levels), ~np.isnan(values) & low
    least, waited = np.inf, 0
    for model, found in islice(_steps(best, values, np.ones(len(values))), 1, _MOST_STEPS):
        mean, variance = found.left_out(model)
        # Laplace's likelihood, so that a few outliers do not decide.
        size = np.sqrt(variance[seen] / 2 + 1e-12)
        loss = float(np.mean(np.log(size) + np.abs(values - mean)[seen] / size))
        if loss < least - _LEAST_GAIN:
            best, least, waited = model, loss, 0
        elif (waited := waited + 1) == _PATIENCE:
            break
    return best


def refined(model: SelectionModel, values: Floats, counts: Floats, steps: int) -> SelectionModel:
    """After further steps of EM, in which each row counts as often as `counts` (rows,) says."""
    return next(islice(_steps(model, values, counts), steps, None))[0]


def _steps(
    model: SelectionModel, values: Floats, counts: Floats
) -> Iterator[tuple[SelectionModel, Posterior]]:
    """The model and the posterior under it, at first and after each step of EM."""
    sites = posterior(replace(model, sweeps=5), values).sites
    while True:
        yield model, (found := _sweep(model, values, sites))
        weights, sites = found.weights * counts[:, None], found.sites
        model = _factors(_mechanism(model, values, found, weights), found, weights)


def _start(values: Floats, low: Bools, rank: int, levels: int) -> SelectionModel:
    """Principal components, and a component for each of `levels` heights and as many scatters."""
    gaps = np.isnan(values)
    thresholds = ndtri(np.clip(gaps.mean(axis=0) / 3, 1e-3, None))
    # A gap starts at its row's level, and a row with nothing observed well below the others.
    seen = np.sum(~gaps[:, low], axis=1)
    heights = (np.nansum(values[:, low], axis=1) - 0.5) / (seen + 0.25)
    filled = np.where(gaps, np.where(low, heights[:, None], 0), values)
    mean = filled.mean(axis=0)
    left, sizes, right = np.linalg.svd(filled - mean, full_matrices=False)
    loadings = right[:rank].T * sizes[:rank] / np.sqrt(len(values))
    factors = left[:, :rank] * np.sqrt(len(values))
    noise = np.var(filled - factors @ loadings.T, axis=0) * 2 + 0.01
    height, scatter = np.divmod(np.arange(levels**2), levels)
    centres = np.zeros((levels**2, rank))
    centres[:, 0] = np.quantile(factors[:, 0], (height + 0.5) / levels)
    widths = 4.0 ** (scatter - (levels - 1) / 2)
    covariances = widths[:, None, None] * np.eye(rank)
    covariances[:, 0, 0] = 1 / levels
    components = np.full(levels**2, 1 / levels**2), centres, covariances, np.sqrt(widths)
    limits = np.where(low, thresholds, -np.inf)
    return SelectionModel(mean, loadings, noise, *components, limits, 0.3, np.full(levels**2, 0.01))


def _factors(model: SelectionModel, found: Posterior, weights: Floats) -> SelectionModel:
    """The M-step for all but the mechanism. `weights` is (rows, components)."""
    rank, sizes = model.loadings.shape[1], weights.sum(axis=0)
    noise = model.scales[:, None] * model.noise
    # Stein's identity gives the moments of ε from the derivatives of each cell's likelihood.
    errors = noise * found.slope
    squares = errors**2 + noise + noise**2 * found.curvature
    covariance = found.covariance.reshape(-1, rank**2)
    outers = (model.loadings[:, :, None] * model.loadings[:, None]).reshape(-1, rank**2)
    marginal = np.maximum((covariance @ outers.T).reshape(errors.shape), 1e-12)
    along = noise * (found.cavity_variance - noise) * found.curvature / marginal

    trust = (weights / model.scales).ravel()
    design = np.column_stack([found.factors.reshape(-1, rank), np.ones(len(trust))])
    gram = (design.T * trust) @ design
    gram[:rank, :rank] += (trust @ covariance).reshape(rank, rank)
    cross = (errors.reshape(len(trust), -1).T * trust) @ design
    tied = ((along.reshape(len(trust), -1).T * trust) @ covariance).reshape(-1, rank, rank)
    cross[:, :rank] += np.einsum("jab,jb->ja", tied, model.loadings)
    change = np.linalg.solve(gram + 1e-9 * np.eye(rank + 1), cross.T).T
    summed = np.einsum("nk,nkj->kj", weights, squares)
    left = (1 / model.scales) @ summed - np.sum(change * cross, axis=1)
    noise = (left + _PRIOR_ROWS * left.mean() / sizes.sum()) / (sizes.sum() + _PRIOR_ROWS)
    noise = np.maximum(noise, _LEAST_NOISE)
    scales = (np.mean(summed / noise, axis=1) + _PRIOR_ROWS) / (sizes + _PRIOR_ROWS)

    centres = np.einsum("nk,nki->ki", weights, found.factors) / (sizes[:, None] + 1e-3)
    away = found.factors - centres
    scatter = np.einsum("nk,nkij->kij", weights, found.covariance)
    scatter += (away * weights[:, :, None]).transpose(1, 2, 0) @ away.transpose(1, 0, 2)
    scatter += _PRIOR_ROWS * scatter.sum(axis=0) / sizes.sum() + 1e-6 * np.eye(rank)
    return replace(
        model,
        mean=model.mean + change[:, rank],
        loadings=model.loadings + change[:, :rank],
        noise=noise,
        shares=(sizes + 1) / np.sum(sizes + 1),
        centres=centres,
        covariances=scatter / (sizes + _PRIOR_ROWS)[:, None, None],
        scales=scales,
    )


def _mechanism(
    model: SelectionModel, values: Floats, found: Posterior, weights: Floats
) -> SelectionModel:
    """Some steps for the thresholds, softness and floor, with each gap's y at its cavity."""
    low, gaps = model.low, np.isnan(values)
    rows, seen = np.nonzero(~gaps & low)
    at = np.nonzero((gaps & low)[:, None] & (found.weights > 0.01)[:, :, None])
    # Given the floors, as in EM, a gap counts for the probit as far as chance does not explain it.
    by_chance = np.minimum(model.floors[at[1]] / np.exp(found.likelihood[at]), 1)
    lost = np.bincount(at[1], weights[at[:2]] * by_chance, len(model.floors))
    cells = weights.sum(axis=0) * low.sum()
    usual = (lost.sum() + 0.1) / (cells.sum() + 50)
    floors = (lost + _PRIOR_CELLS * usual) / (cells + _PRIOR_CELLS)

    columns = np.append(seen, at[2])
    signs = np.repeat([-1.0, 1.0], [len(seen), len(at[2])])
    means = np.append(values[rows, seen], found.cavity_mean[at])
    variances = np.append(np.zeros(len(seen)), found.cavity_variance[at])
    counts = np.append(weights.sum(axis=1)[rows], weights[at[:2]] * (1 - by_chance))
    # Weak priors settle what the data leave open: a column without gaps, or a single column.
    prior = np.append(np.full(len(low), -2.0), np.log(0.3))
    precision = np.append(np.full(len(low), 0.1), 1.0)

    def objective(point: Floats) -> tuple[float, Floats]:
        softness = np.exp(point[-1])
        width = np.sqrt(variances + softness**2)
        score = np.clip(signs * (point[columns] - means) / width, -30, 30)
        chance = ndtr(score)
        rise = counts * _density(score) / (chance * width)
        by_softness = -np.sum(rise * score / width) * softness**2
        gradient = np.append(np.bincount(columns, signs * rise, len(low)), by_softness)
        pull = precision * (point - prior)
        return pull @ (point - prior) / 2 - counts @ np.log(chance), pull - gradient

    start = np.append(np.where(low, model.thresholds, -2.0), np.log(model.softness))
    bounds = [(-20, 20)] * len(low) + [(-4, 3)]
    point = minimize(objective, start, jac=True, bounds=bounds, options={"maxiter": 4}).x
    thresholds, softness = np.where(low, point[:-1], -np.inf), float(np.exp(point[-1]))
    return replace(model, thresholds=thresholds, softness=softness, floors=floors)


def drawn(model: SelectionModel, found: Posterior, rng: np.random.Generator) -> Floats:
    """(rows, columns): one joint draw of each row, which is valid in its gaps."""
    rows = np.arange(len(found.weights))
    component = np.argmax(np.log(found.weights + 1e-300) + rng.gumbel(size=found.weights.shape), 1)
    roots = np.linalg.cholesky(found.covariance[rows, component])
    shocks = roots @ rng.standard_normal((*roots.shape[:2], 1))
    mean = model.mean + (found.factors[rows, component] + shocks[:, :, 0]) @ model.loadings.T
    noise = model.scales[component, None] * model.noise
    # Unless a cell was lost by chance, y plus the probit's own noise lies below the threshold.
    width = np.sqrt(noise + model.softness**2)
    below = log_ndtr((model.thresholds - mean) / width)
    by_chance, place = 1 - rng.random((2, *mean.shape))
    floor = model.floors[component, None]
    by_chance = by_chance * (floor + (1 - floor) * np.exp(below)) <= floor
    latent = ndtri_exp(np.minimum(np.log(place) + np.where(by_chance, 0, below), -1e-15))
    rest = np.sqrt(noise) * model.softness * rng.standard_normal(mean.shape)
    return mean + (noise * latent + rest) / width


def _density(scores: Floats) -> Floats:
    return np.exp(-(scores**2) / 2) / np.sqrt(2 * np.pi)


def _mixed(weights: Floats, means: Floats, variances: Floats) -> tuple[Floats, Floats]:
    """The mean and variance of a mixture, whose components lie along the second axis."""
    mean = np.sum(weights * means, axis=1)
    return mean, np.sum(weights * (np.maximum(variances, 0) + (means - mean[:, None]) ** 2), axis=1)
