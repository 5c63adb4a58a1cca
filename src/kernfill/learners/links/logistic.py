"""The second stage: one kernel logistic regression from a place's features to the odds of its link.

Its kernel is linear plus Gaussian, the latter spanned by a few landmarks (Nyström's method). All
layers share it, so a layer with a handful of links is served by what the others taught.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from kernfill.arrays import Bools, Floats, Ints
from kernfill.numerics.solvers.logistic import Group, solve_logistic
from kernfill.storable import stored

_ROWS_PER_PRODUCT = 512
_GROUP_PASSES = 6  # of fitting the slopes and the groups' intercepts in turn
_STEPS = 4096
"""To a standard deviation of a feature, in the Gaussian kernel."""
# The first two are only where the evidence starts from.
_LINEAR_PENALTY, _GAUSSIAN_PENALTY, _INTERCEPT_PENALTY = 10.0, 0.3, 0.1

Examples = tuple[Floats, Floats, Bools, Floats]
"""Places by features; the baseline's log-odds, which those correct; the truth; and weights."""


@stored("network.logistic")
@dataclass(frozen=True, eq=False)
class KernelLogistic:
    bounds: Floats
    """The least and greatest of each feature among the examples: nothing is extrapolated."""
    centre: Floats
    scale: Floats
    landmarks: Floats
    coefficients: Floats
    """Of the standardised features, then of the kernel with each landmark."""
    intercept: float
    decay: float = 0.45
    """Of the Gaussian kernel, per mean squared difference. A narrower one needs more landmarks."""

    @classmethod
    def fit(cls, examples: Examples, landmarks: int, rng: np.random.Generator) -> "KernelLogistic":
        features, offset, truth, weights = examples
        width = features.shape[1]
        if truth.all() or not truth.any():
            zeros = np.zeros((2, width), dtype=np.float32)
            return cls(zeros, zeros[0], zeros[0] + 1, zeros[:0], zeros[0], 0.0)
        centre, scale = features.mean(axis=0), features.std(axis=0) + np.float32(1e-3)
        chance = np.where(truth, 0.5 / truth.sum(), 0.5 / np.sum(~truth))
        chosen = rng.choice(len(truth), min(landmarks, len(truth)), replace=False, p=chance)
        bounds = np.stack([features.min(axis=0), features.max(axis=0)])
        model = cls(bounds, centre, scale, (features[chosen] - centre) / scale, centre, 0.0)

        terms = model._terms(features)
        strengths, vectors = np.linalg.eigh(terms[chosen, width:].astype(float))
        strong = strengths > 1e-4
        whitening = (vectors[:, strong] / np.sqrt(strengths[strong])).astype(np.float32)
        constant = np.ones((len(truth), 1), dtype=np.float32)
        design = np.hstack([constant, terms[:, :width], terms[:, width:] @ whitening])
        level = np.log((weights @ truth + 1) / (weights @ expit(offset) + 1))
        groups = (
            Group(1, _INTERCEPT_PENALTY),
            Group(width, _LINEAR_PENALTY, learned=True),
            Group(whitening.shape[1], _GAUSSIAN_PENALTY, learned=True),
        )
        solution = solve_logistic(design, truth, weights, offset + level, groups)
        solution.warn_unless_converged("the network learner's second stage", "try another seed")
        intercept, linear, gaussian = np.split(solution.coefficients, [1, 1 + width])
        coefficients = np.append(linear, whitening @ gaussian).astype(np.float32)
        return replace(model, coefficients=coefficients, intercept=float(intercept[0] + level))

    @classmethod
    def fit_within(
        cls, features: Floats, truth: Bools, weights: Floats, groups: Ints
    ) -> "KernelLogistic":
        """A linear one, whose direction comes from differences within groups, as a ranking needs.

        Each group has an intercept of its own meanwhile. One for all would blur those differences.
        """
        rng, own = np.random.default_rng(0), np.zeros(len(groups))
        # Each ranking matters alike, however many of its cells are true.
        found = np.bincount(groups, weights * truth)
        alike = weights * (found.sum() / max(np.count_nonzero(found), 1) + 1) / (found[groups] + 1)
        for _ in range(_GROUP_PASSES):
            model = cls.fit((features, own, truth, alike), 0, rng)
            chances = expit(own + model(features))
            found, expected = (np.bincount(groups, alike * one) for one in (truth, chances))
            own += np.log((found + 0.1) / (expected + 0.1))[groups]
        # A later group's intercept is unknown, so the scale and the level are fitted without them.
        design = np.column_stack([model(features), np.ones(len(own))])
        solution = solve_logistic(design, truth, weights, 0 * own, (Group(2, _INTERCEPT_PENALTY),))
        slope, level = max(float(solution.coefficients[0]), 0.01), float(solution.coefficients[1])
        intercept = slope * model.intercept + level
        return replace(model, coefficients=slope * model.coefficients, intercept=intercept)

    def _terms(self, features: Floats) -> Floats:
        points = (np.clip(features, *self.bounds) - self.centre) / self.scale
        # BLAS rounds a row by its place in the product. Sums of whole numbers need no rounding,
        # so no answer depends on the others that are asked with it.
        left, right = (np.rint(part * _STEPS).astype(float) for part in (points, self.landmarks))
        closeness = left @ (2 * right.T)
        closeness -= np.einsum("ik,ik->i", left, left)[:, None]
        closeness -= np.einsum("ik,ik->i", right, right)
        kernel = closeness.astype(np.float32)
        kernel *= self.decay / points.shape[1] / _STEPS**2
        # The floor keeps the kernel clear of subnormal numbers, which are slow.
        return np.hstack([points, np.exp(np.maximum(kernel, -20, out=kernel), out=kernel)])

    def __call__(self, features: Floats) -> Floats:
        """What to add to the baseline's log-odds."""
        sums = np.empty(len(features))
        for start in range(0, len(features), _ROWS_PER_PRODUCT):
            block = slice(start, start + _ROWS_PER_PRODUCT)
            sums[block] = np.einsum("ik,k->i", self._terms(features[block]), self.coefficients)
        return sums + self.intercept

    def influence(self, features: Floats, topics: list[str]) -> dict[str, float]:
        """Shares of how much the log-odds vary with each topic's features, against their means."""
        full, sizes = self(features), {}
        for topic in dict.fromkeys(topics) if self.coefficients.any() else ():
            without = self(np.where(np.array(topics) == topic, self.centre, features))
            sizes[topic] = float(np.std(full - without)) + 1e-12
        return {topic: size / sum(sizes.values()) for topic, size in sizes.items()}
