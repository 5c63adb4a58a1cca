"""The second stage: one kernel logistic regression from a place's clues to the odds of its link.

Its kernel is linear plus Gaussian, the latter spanned by a few landmarks (Nyström's method). All
layers share it, so a layer with a handful of links is served by what the others taught.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from kernfill.arrays import Bools, Floats
from kernfill.learners.links.smoothers import spectrum
from kernfill.numerics.solvers.logistic import Group, solve_logistic
from kernfill.storable import stored

_DECAY = 0.45
"""Of the Gaussian kernel, per mean squared difference of standardised clues."""
_ROWS_PER_PRODUCT = 512
_STEPS = 4096
"""To a standard deviation of a clue, in the Gaussian kernel."""
_LINEAR_PENALTY, _GAUSSIAN_PENALTY, _INTERCEPT_PENALTY = 10.0, 0.3, 0.1


@dataclass(frozen=True, eq=False)
class Examples:
    """Places whose values were hidden while their clues were found."""

    features: Floats
    offset: Floats
    """The baseline's log-odds, which the clues correct."""
    truth: Bools
    weights: Floats


@stored("network.blend")
@dataclass(frozen=True, eq=False)
class Blend:
    bounds: Floats
    """The least and greatest of each clue among the examples: nothing is extrapolated."""
    centre: Floats
    scale: Floats
    landmarks: Floats
    coefficients: Floats
    """Of the standardised clues, then of the kernel with each landmark."""
    intercept: float

    @classmethod
    def fit(cls, examples: Examples, landmark_count: int, rng: np.random.Generator) -> "Blend":
        features, truth, weights = examples.features, examples.truth, examples.weights
        clues = features.shape[1]
        if truth.all() or not truth.any():
            zeros = np.zeros((2, clues), dtype=np.float32)
            return cls(zeros, zeros[0], zeros[0] + 1, zeros[:0], zeros[0], 0.0)
        centre, scale = features.mean(axis=0), features.std(axis=0) + np.float32(1e-3)
        chance = np.where(truth, 0.5 / truth.sum(), 0.5 / np.sum(~truth))
        chosen = rng.choice(len(truth), min(landmark_count, len(truth)), replace=False, p=chance)
        bounds = np.stack([features.min(axis=0), features.max(axis=0)])
        blend = cls(bounds, centre, scale, (features[chosen] - centre) / scale, centre, 0.0)

        terms = blend._terms(features)
        strengths, vectors = spectrum(terms[chosen, clues:].astype(float))
        strong = strengths > 1e-4
        whitening = (vectors[:, strong] / np.sqrt(strengths[strong])).astype(np.float32)
        constant = np.ones((len(truth), 1), dtype=np.float32)
        design = np.hstack([constant, terms[:, :clues], terms[:, clues:] @ whitening])
        level = np.log((weights @ truth + 1) / (weights @ expit(examples.offset) + 1))
        groups = (
            Group(1, _INTERCEPT_PENALTY),
            Group(clues, _LINEAR_PENALTY, learned=True),
            Group(whitening.shape[1], _GAUSSIAN_PENALTY, learned=True),
        )
        solution = solve_logistic(design, truth, weights, examples.offset + level, groups)
        solution.warn_unless_converged("the network learner's second stage", "try another seed")
        intercept, linear, gaussian = np.split(solution.coefficients, [1, 1 + clues])
        coefficients = np.append(linear, whitening @ gaussian).astype(np.float32)
        return replace(blend, coefficients=coefficients, intercept=float(intercept[0] + level))

    def _terms(self, features: Floats) -> Floats:
        points = (np.clip(features, *self.bounds) - self.centre) / self.scale
        # BLAS rounds a row by its place in the product. Sums of whole numbers need no rounding,
        # so no answer depends on the others that are asked with it.
        left, right = (np.rint(part * _STEPS).astype(float) for part in (points, self.landmarks))
        closeness = left @ (2 * right.T)
        closeness -= np.einsum("ik,ik->i", left, left)[:, None]
        closeness -= np.einsum("ik,ik->i", right, right)
        kernel = closeness.astype(np.float32)
        kernel *= _DECAY / points.shape[1] / _STEPS**2
        # The floor keeps the kernel clear of subnormal numbers, which are slow.
        return np.hstack([points, np.exp(np.maximum(kernel, -20, out=kernel), out=kernel)])

    def correction(self, features: Floats) -> Floats:
        """What to add to the baseline's log-odds."""
        sums = np.empty(len(features))
        for start in range(0, len(features), _ROWS_PER_PRODUCT):
            block = slice(start, start + _ROWS_PER_PRODUCT)
            sums[block] = np.einsum("ik,k->i", self._terms(features[block]), self.coefficients)
        return sums + self.intercept

    def reliance(self, features: Floats, clues: Bools) -> float:
        """How much the log-odds vary with some clues, against those clues at their mean."""
        without = self.correction(np.where(clues, self.centre, features))
        return float(np.std(self.correction(features) - without))
