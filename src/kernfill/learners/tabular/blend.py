"""Weighing the candidates for a column by their held-out errors."""

from dataclasses import dataclass

import numpy as np

from kernfill.arrays import Floats
from kernfill.storable import stored

_EVEN_CELLS = 10
_POOLED_CELLS = 100
_CELLS_PER_KNOT = 60
_FAR = 3.0
_FEW_CELLS = 200
_FOLDS = 4
_SLIVER = 0.03


def best_weights(errors: Floats) -> Floats:
    """The convex weights with the least squared error. `errors` is candidates, cells, outputs."""
    return _on_simplex(_products(errors, np.ones(errors.shape[1])), errors.shape[1])


@stored("table.blend")
@dataclass(frozen=True, eq=False)
class Blend:
    """Weights that vary with a cell's variance: what wins on sure cells may lose on others."""

    knots: Floats
    weights: Floats
    """Knots by candidates."""

    @classmethod
    def of(cls, errors: Floats, variances: Floats) -> "Blend":
        cells = errors.shape[1]
        count = int(np.clip(cells // _CELLS_PER_KNOT, 1, 3))
        logs = np.log(variances)
        knots = np.quantile(logs, (np.arange(count) + 0.5) / count)
        knots = knots[np.diff(knots, prepend=-np.inf) > 0.05]
        # A few hopeless cells must not decide for the rest: they count less, or get their own knot.
        if (hopeless := logs[logs > knots[-1] + _FAR]).size:
            knots = np.append(knots, hopeless.min())
        knots = np.exp(knots)
        emphasis = (variances + 0.1 * variances.mean()) ** -0.5
        pooled = _products(errors, emphasis)
        weights = []
        for nearness in _nearness(knots, variances):
            own = _products(errors, emphasis * nearness) * nearness.sum()
            weights.append(_on_simplex(own + _POOLED_CELLS * pooled, cells))
        return cls(knots, np.array(weights))

    @classmethod
    def last_of(cls, candidates: int) -> "Blend":
        return cls(np.zeros(1), np.eye(candidates)[-1:])

    def __call__(self, candidates: Floats, variances: Floats) -> Floats:
        shares = (_nearness(self.knots, variances)[:, None] * self.weights[:, :, None]).sum(axis=0)
        blended: Floats = (shares[:, :, None] * candidates).sum(axis=0)
        return blended


def held_out_blend(blend: Blend, candidates: Floats, truth: Floats, variances: Floats) -> Floats:
    """The blend of held-out cells. If they are few, each is blended by the others' weights."""
    blended, cells = blend(candidates, variances), len(truth)
    if 1 < cells < _FEW_CELLS:
        for fold in range(min(_FOLDS, cells)):
            own = np.arange(cells) % _FOLDS == fold
            others = Blend.of(candidates[:, ~own] - truth[~own], variances[~own])
            blended[own] = others(candidates[:, own], variances[own])
    return blended


def _nearness(knots: Floats, variances: Floats) -> Floats:
    return np.array([np.interp(variances, knots, peak) for peak in np.eye(len(knots))])


def _products(errors: Floats, emphasis: Floats) -> Floats:
    """The mean products of the candidates' errors, in units of the best one's mean square."""
    flat = (errors * np.sqrt(emphasis)[:, None]).reshape(len(errors), -1)
    products = flat @ flat.T + 1e-12 * np.eye(len(errors))
    scaled: Floats = products / products.diagonal().min()
    return scaled


def _on_simplex(products: Floats, cells: int) -> Floats:
    """Minimise w'Gw over the simplex, by an active set. A ridge shares among near equals."""
    gram = products + np.diag(products.diagonal()) * (_EVEN_CELLS / (cells + 10) / 4 + 1e-6)
    weights = np.zeros(len(gram))
    # The minimiser is that of ½ w'Gw − 1'w over w ≥ 0, rescaled.
    for _ in range(3 * len(gram)):
        pull = np.where(weights > 0, 0, 1 - gram @ weights)
        if pull.max() < 1e-9:
            break
        free = (weights > 0) | (np.arange(len(gram)) == pull.argmax())
        while True:
            goal = np.zeros(len(gram))
            goal[free] = np.linalg.solve(gram[np.ix_(free, free)], np.ones(free.sum()))
            if not (blocked := np.flatnonzero(goal < 0)).size:
                break
            steps = weights[blocked] / (weights - goal)[blocked]
            weights += steps.min() * (goal - weights)
            free[blocked[steps.argmin()]] = False
        weights = goal
    # A sliver of a poor candidate gains nothing here, and can cost much on an unusual row.
    weights[weights < _SLIVER * weights.sum()] = 0
    weights /= weights.sum()
    return weights
