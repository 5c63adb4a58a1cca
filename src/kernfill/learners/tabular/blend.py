"""Stacking: convex weights for a column's candidates, from their out-of-fold errors."""

from dataclasses import dataclass

import numpy as np

from kernfill.arrays import Floats
from kernfill.storable import stored

_EVEN_CELLS = 10  # a ridge worth this many cells shares weight among near equals
_POOLED_CELLS = 100  # each knot's weights are shrunk toward the common ones by this many cells
_CELLS_PER_KNOT = 60  # with fewer, a knot's own weights are noise
_FAR = 3.0  # in log variance past the last knot: such cells are hopeless
_FEW_CELLS = 200  # with fewer, the weights flatter the cells that chose them
_FOLDS = 4
_SLIVER = 0.03  # so little of a poor candidate gains nothing, and can cost much on an odd row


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

    def __call__(self, candidates: Floats, variances: Floats) -> Floats:
        """From candidates by cells by outputs, and a variance a cell."""
        shares = (_nearness(self.knots, variances)[:, None] * self.weights[:, :, None]).sum(axis=0)
        return (shares[:, :, None] * candidates).sum(axis=0)


def fit_blend(candidates: Floats, truth: Floats, variances: Floats) -> tuple[Blend, Floats]:
    """The blend and its answers. If the cells are few, each is blended by the others' weights."""
    blend = Blend.of(candidates - truth, variances)
    blended, cells = blend(candidates, variances), len(truth)
    if 1 < cells < _FEW_CELLS:
        for fold in range(min(_FOLDS, cells)):
            own = np.arange(cells) % _FOLDS == fold
            others = Blend.of(candidates[:, ~own] - truth[~own], variances[~own])
            blended[own] = others(candidates[:, own], variances[own])
    return blend, blended


def _nearness(knots: Floats, variances: Floats) -> Floats:
    places = np.arange(len(knots), dtype=float)
    return np.maximum(1 - np.abs(np.interp(variances, knots, places) - places[:, None]), 0)


def _products(errors: Floats, emphasis: Floats) -> Floats:
    """The mean products of the candidates' errors, in units of the best one's mean square."""
    flat = (errors * np.sqrt(emphasis)[:, None]).reshape(len(errors), -1)
    products = flat @ flat.T + 1e-12 * np.eye(len(errors))
    return products / products.diagonal().min()


def _on_simplex(products: Floats, cells: int) -> Floats:
    """Minimise w'Gw over the simplex: ½ w'Gw − 1'w over w ≥ 0, rescaled."""
    from scipy.optimize import nnls

    gram = products + np.diag(products.diagonal()) * (_EVEN_CELLS / (cells + 10) / 4 + 1e-6)
    root = np.linalg.cholesky(gram)
    weights: Floats = nnls(root.T, np.linalg.solve(root, np.ones(len(gram))))[0]
    weights[weights < _SLIVER * weights.sum()] = 0
    weights /= weights.sum()
    return weights
