"""Label probabilities from raw scores, by a multinomial logit fitted to held-out cells.

The log odds of a label are a sum, with weights that all labels share and none negative, of its
score (temperature scaling, for margins), the logarithms of its score and of its lead over the
lowest (for near-probabilities), its score over the cell's range of scores, whether it was chosen,
and the logarithm of its frequency.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from kernfill.arrays import Floats, Ints
from kernfill.numerics.solvers.newton import Derivatives, Minimum, minimise
from kernfill.storable import stored

_AS_THEY_ARE = np.array([0.0, 1.0, 0.0, 0.0, 0.0, 0.0])
_AS_MARGINS = np.array([1.0, 0.0, 0.0, 0.0, 0.0, 0.0])
_AS_FREQUENT = np.array([0.0, 0.0, 0.0, 0.0, 0.0, 1.0])


@stored("uncertainty.label-odds")
@dataclass(frozen=True, eq=False)
class LabelOdds:
    weights: Floats
    unit: float
    """The usual range of a cell's scores."""
    floor: float
    """Added to scores before their logarithm."""

    def probabilities(self, scores: Floats, chosen: Ints, frequencies: Floats) -> Floats:
        terms = _terms(scores / self.unit, chosen, frequencies, self.floor)
        # Not a matrix product, whose rounding would depend on the number of cells.
        return softmax((self.weights[:, None, None] * terms).sum(axis=0), axis=1)

    def towards_frequencies(self, share: float) -> "LabelOdds":
        return LabelOdds((1 - share) * self.weights + share * _AS_FREQUENT, self.unit, self.floor)


def fit_label_odds(scores: Floats, chosen: Ints, truth: Ints, frequencies: Floats) -> LabelOdds:
    """Learn from any number of held-out cells. With none, scores are taken as probabilities."""
    count, labels = scores.shape
    if count == 0 or labels < 2:
        return LabelOdds(_AS_THEY_ARE, 1.0, 0.1 / max(labels, 1))
    near_probabilities = np.median(np.abs(scores.sum(axis=1) - 1)) < 0.1
    unit = 1.0 if near_probabilities else float(np.ptp(scores, axis=1).mean()) or 1.0
    # Platt's targets: a run of right answers does not prove that no answer is ever wrong.
    targets = np.tile(frequencies / (count + 1), (count, 1))
    targets[np.arange(count), truth] += count / (count + 1)
    prior = _AS_THEY_ARE if near_probabilities else _AS_MARGINS
    fits = {
        floor: _fit(_terms(scores / unit, chosen, frequencies, floor), targets, prior)
        for floor in (0.1 / labels, 0.002 / labels)
    }
    floor = min(fits, key=lambda floor: fits[floor].loss)
    return LabelOdds(fits[floor].weights, unit, floor)


def _terms(scores: Floats, chosen: Ints, frequencies: Floats, floor: float) -> Floats:
    below_best = scores - scores.max(axis=1, keepdims=True)
    return np.stack(
        [
            3 * below_best,
            np.log(np.maximum(scores, 0) + floor),
            np.log(scores - scores.min(axis=1, keepdims=True) + floor),
            below_best / (0.05 - below_best.min(axis=1, keepdims=True)),
            chosen[:, None] == np.arange(scores.shape[1]),
            np.broadcast_to(np.log(frequencies), scores.shape),
        ]
    )


def _fit(terms: Floats, targets: Floats, prior: Floats) -> Minimum:
    """Minimise cross-entropy + |w − prior|² over w ≥ 0. `terms` is (weights, cells, labels)."""
    flat = terms.reshape(len(terms), -1)

    def objective(weights: Floats) -> tuple[float, Derivatives]:
        chances = softmax((weights @ flat).reshape(targets.shape), axis=1)

        def derivatives() -> tuple[Floats, Floats]:
            expected = np.einsum("tcl,cl->tc", terms, chances)
            covariance = (flat * chances.ravel()) @ flat.T - expected @ expected.T
            gradient = flat @ (chances - targets).ravel() + 2 * (weights - prior)
            return gradient, covariance + 2 * np.eye(len(flat))

        entropy = -np.sum(targets * np.log(chances + 1e-300))
        return float(entropy + np.sum((weights - prior) ** 2)), derivatives

    return minimise(objective, prior, lower=0.0)
