"""Kriging from the nearest sites, with an anisotropic Matérn kernel fitted by Vecchia's likelihood.

The kernel at scaled distance d is  (1 − rough)(1 + d)e^(−d) + rough·e^(−d/3),  a Matérn-3/2 kernel
and a longer exponential one, plus a nugget. Vecchia (1988) orders the sites and conditions each on
its nearest predecessors alone, so that the likelihood and a draw cost linear time.

Points have three coordinates, and a fourth that tells apart slices which share nothing.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.spatial import cKDTree
from scipy.special import expit

from kernfill.arrays import Bools, Floats, Ints
from kernfill.numerics.linalg.compiled import compiled
from kernfill.storable import stored

_NEIGHBOURS = 32
_FIT_NEIGHBOURS = 14
_FIT_SITES = 600
_BATCH_GROWTH = 1.15
"""Predecessors are sought batch by batch: one tree each, against neighbours missed in the batch."""
_SITES_A_BLOCK = 50_000
_SLICE_DISTANCE = 1e6


@stored("series.variogram")
@dataclass(frozen=True, eq=False)
class Variogram:
    metric: Floats
    """3 by 3: takes coordinates to where the kernel is isotropic and of unit length."""
    rough: float
    nugget: float
    variance: float = 1.0

    @classmethod
    def likeliest(cls, points: Floats, values: Floats) -> "Variogram":
        """For `values` (sites,) at `points` (sites, 4), whose extent is about 1."""
        if len(points) < 3:
            return _isotropic()
        order = np.random.default_rng(0).permutation(len(points))
        points, values = points[order], values[order]
        asked = np.unique(np.linspace(0, len(points) - 1, _FIT_SITES).astype(np.intp))
        count = _FIT_NEIGHBOURS if len(points) > _FIT_SITES // 4 else 2 * _FIT_NEIGHBOURS
        near = _predecessors(_isotropic().scaled(points), asked, count)
        used, places = np.unique(np.append(asked, near), return_inverse=True)
        asked, near = (
            places[: len(asked)],
            np.where(near < 0, -1, places[len(asked) :].reshape(near.shape)),
        )
        points, values = points[used], values[used]

        def profiled(parameters: Floats) -> tuple[float, float]:
            kernel = _of(parameters)
            scaled = kernel.scaled(points)
            weights, variance = _weights(scaled, scaled[asked], near, kernel.rough, kernel.nugget)
            errors = values[asked] - np.sum(weights * values[near], axis=1)
            size = float(np.mean(errors**2 / variance)) + 1e-12
            # A weak prior: few sites cannot tell a direction, nor a range beyond the map.
            prior = np.sum(((parameters - _USUAL) / _USUAL_DEVIATIONS) ** 2)
            return float(np.log(size) + np.log(variance).mean() + prior / len(asked)), size

        starts = [_USUAL + np.eye(5)[0] * shift for shift in (-4, -2, -0.5, 1)]
        start = min(starts, key=lambda parameters: profiled(parameters)[0])
        best = minimize(
            lambda parameters: profiled(parameters)[0],
            start,
            method="L-BFGS-B",
            bounds=[(-12, 3), (-1.5, 1.5), (-1.5, 1.5), (-8, 8), (-14, 6)],
            options={"maxfun": 120, "ftol": 1e-5, "eps": 1e-5},
        ).x
        kernel = _of(best)
        return cls(kernel.metric, kernel.rough, kernel.nugget, profiled(best)[1])

    def scaled(self, points: Floats) -> Floats:
        return np.column_stack([points[:, :3] @ self.metric, _SLICE_DISTANCE * points[:, 3]])

    def leave_one_out(self, points: Floats, values: Floats) -> tuple[Floats, Floats]:
        """The mean and variance of each of `values` (sites,), NaN in gaps, given the others."""
        seen, scaled = np.flatnonzero(~np.isnan(values)), self.scaled(points)
        mean, variance = np.zeros(len(values)), np.full(len(values), 1 + self.nugget)
        if not len(seen):
            return mean, self.variance * variance
        tree, known = cKDTree(scaled[seen]), np.nan_to_num(values)
        ranks = np.arange(1, min(_NEIGHBOURS + 1, len(seen)) + 1)
        for start in range(0, len(values), _SITES_A_BLOCK):
            block = np.arange(start, min(start + _SITES_A_BLOCK, len(values)))
            near = seen[tree.query(scaled[block], ranks)[1]]
            near[near == block[:, None]] = -1
            weights, variance[block] = _weights(
                scaled, scaled[block], near, self.rough, self.nugget
            )
            mean[block] = np.sum(weights * known[near], axis=1)
        return mean, self.variance * variance

    def errors(self, points: Floats, seen: Bools, shocks: Floats) -> Floats:
        """Draws of the kriging error, zero where `seen`, from `shocks` (draws, sites)."""
        shuffled = np.random.default_rng(0).permutation(len(points))
        order = shuffled[np.argsort(~seen[shuffled], kind="stable")]
        scaled, gaps = self.scaled(points[order]), np.arange(seen.sum(), len(points))
        near = _predecessors(scaled, gaps, _NEIGHBOURS)
        weights, variance = _weights(scaled, scaled[gaps], near, self.rough, self.nugget)
        errors = np.zeros((len(points), len(shocks)))
        errors[gaps] = shocks.T[order[gaps]] * np.sqrt(self.variance * variance)[:, None]
        _accumulate(errors, near, weights)
        return errors[np.argsort(order)].T


_USUAL = np.array([-1.5, 0.0, 0.0, 0.0, -2.0])
"""The log range, two coordinates of the anisotropy, the log odds of `rough` and the log nugget."""
_USUAL_DEVIATIONS = np.array([4.0, 0.35, 0.35, 4.0, 4.0])
"""Of the prior. One in the anisotropy makes the longest range twice the shortest."""


def _of(parameters: Floats) -> Variogram:
    log_range, along, across, rough, log_nugget = parameters.tolist()
    size = np.hypot(along, across) + 1e-12
    metric = np.eye(3)
    metric[:2, :2] *= np.cosh(size)
    metric[:2, :2] += np.sinh(size) / size * np.array([[along, across], [across, -along]])
    return Variogram(metric / np.exp(log_range), float(expit(rough)), float(np.exp(log_nugget)))


def _isotropic() -> Variogram:
    return _of(_USUAL)


def _predecessors(points: Floats, asked: Ints, count: int) -> Ints:
    """Asked by `count`: the nearest of the points before each of the rising `asked`, or −1."""
    near, done = np.full((len(asked), count), -1), 0
    while done < len(asked):
        first = int(asked[done])
        # Among few sites, the newest predecessors matter most, and trees cost nothing.
        span = 1 if first < 8 * count else int(first * (_BATCH_GROWTH - 1))
        stop = min(int(np.searchsorted(asked, first + span)), done + max(8, done // 4))
        if first:
            ranks = np.arange(1, min(count, first) + 1)
            tree = cKDTree(points[:first], balanced_tree=False, compact_nodes=False)
            near[done:stop, : len(ranks)] = tree.query(points[asked[done:stop]], ranks)[1]
        done = stop
    return near


@compiled
def _correlation(left: Floats, i: int, right: Floats, j: int, rough: float) -> float:
    squares = 0.0
    for axis in range(4):
        squares += (left[i, axis] - right[j, axis]) ** 2
    distance = min(np.sqrt(squares), 100.0)
    slow = np.exp(-distance / 3)
    return float((1 - rough) * (1 + distance) * slow * slow * slow + rough * slow)


@compiled
def _weights(
    points: Floats, asked: Floats, near: Ints, rough: float, nugget: float
) -> tuple[Floats, Floats]:
    """The simple kriging weights of each asked point's neighbours, and the variance left."""
    count = near.shape[1]
    weights, variance = np.zeros(near.shape), np.empty(len(near))
    factor, white = np.zeros((count, count)), np.zeros(count)
    members, slots = np.empty(count, np.intp), np.empty(count, np.intp)
    for query in range(len(near)):
        size, left = 0, 1 + nugget
        for slot in range(count):
            site = near[query, slot]
            if site < 0:
                continue
            pivot, along = 1 + nugget, _correlation(points, site, asked, query, rough)
            for j in range(size):
                entry = _correlation(points, site, points, members[j], rough)
                for k in range(j):
                    entry -= factor[size, k] * factor[j, k]
                entry *= factor[j, j]
                factor[size, j] = entry
                pivot -= entry * entry
                along -= entry * white[j]
            factor[size, size] = 1 / np.sqrt(max(pivot, nugget))
            white[size] = along * factor[size, size]
            left -= white[size] ** 2
            members[size], slots[size] = site, slot
            size += 1
        variance[query] = max(left, nugget)
        for j in range(size - 1, -1, -1):
            weight = white[j] * factor[j, j]
            weights[query, slots[j]] = weight
            for k in range(j):
                white[k] -= weight * factor[j, k]
    return weights, variance


@compiled
def _accumulate(errors: Floats, near: Ints, weights: Floats) -> None:
    """Add to each of the last rows of `errors`, in turn, its weighted neighbours."""
    first = len(errors) - len(near)
    for gap in range(len(near)):
        for slot in range(near.shape[1]):
            if near[gap, slot] >= 0:
                for draw in range(errors.shape[1]):
                    errors[first + gap, draw] += weights[gap, slot] * errors[near[gap, slot], draw]
