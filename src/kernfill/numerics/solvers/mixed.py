"""Draws from the posterior of a mixed regression, linear or probit, by Gibbs sampling.

    y = Xβ + Z Σ_levels u[group] + σe,     u ~ N(0, σ² L L'),  e ~ N(0, 1)

β and each level's L are drawn with the effects u integrated out, so that the chain mixes in a few
steps whether the groups differ much or not at all. L is drawn by slice sampling (Neal, 2003). For a
binary response, y is the latent normal of Albert and Chib (1993), and σ is 1.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice, product

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from kernfill.arrays import Bools, Floats, Ints
from kernfill.numerics.linalg.compiled import compiled
from kernfill.numerics.linalg.nested import Effects, Nest

_VAGUE = 4.0
_VAGUE_PROBIT = 1.5
"""The prior deviations of coefficients. A probit's is smaller, to hold it under separation."""
_SMALL_EFFECT = 0.2
"""The prior of an effect's deviation over σ is flat below this, and flat in its logarithm above."""
_LEAST_NOISE = 1e-5
_LARGEST_ANGLE = 8.0
"""Effects of 300 σ. Larger ones would lose σ itself in rounding."""
_JITTER = 1e-9
_MOST_WIDENINGS = 12
_MOVES_A_STEP = 3


@dataclass(frozen=True, eq=False)
class Draw:
    coefficients: Floats
    effects: Floats
    """(innermost groups, slopes): the sum of u over the levels."""
    noise: float


class MixedChain:
    """One Markov chain. It keeps its state while the predictors change slightly between calls."""

    def __init__(self, nest: Nest, observed: Bools, shrunk: Bools, slopes: int, probit: bool):
        """`observed` are the rows with a response. Predictors that are `shrunk` share a prior
        variance that is learned. `slopes` counts the columns of Z, of which the first is 1.
        """
        self.nest, self.observed, self.shrunk, self.probit = nest, observed, shrunk, probit
        self.slopes = slopes
        self.levels = [level for level, count in enumerate(nest.counts) if count > 1]
        # For each level, on the scales of `_root`: deviations, then correlations with the first.
        self.angles = np.zeros((len(nest.counts), 2 * slopes - 1))
        self.angles[self.levels, :slopes] = 1.0
        entries = [*product(self.levels, range(2 * slopes - 1))]
        self.entries = cycle(entries)
        # Moving an entry is most of a step's cost. A probit takes more steps, so each does less.
        self.moves = min(len(entries), max(_MOVES_A_STEP, 0 if probit else len(entries) // 3))
        self.shrunk_variance = 0.01
        self.state = Draw(np.zeros(len(shrunk)), np.zeros((nest.counts[-1], slopes)), 1.0)

    def advance(
        self, fixed: Floats, random: Floats, response: Floats, steps: int, rng: np.random.Generator
    ) -> Draw:
        """X is (rows, predictors), Z is (rows, slopes), and the response has a variance near 1."""
        counted = self.observed[:, None]
        fixed, random = fixed * counted, random * counted
        response = np.where(self.observed, response, 0)
        gram = fixed.T @ fixed
        if not self.levels:
            return self._without_effects(fixed, gram, response, steps, rng)
        precision = self.nest.sums(random[:, :, None] * random[:, None])
        crossed = self.nest.sums(random[:, :, None] * fixed[:, None])
        for _ in range(steps):
            outcome = self._outcome(self.predict(fixed, random), response, rng)
            shift = self.nest.sums(random * outcome[:, None])[..., None]
            explained = self._effects(precision, np.concatenate([crossed, shift], 2)).explained
            coefficients = self._coefficients(
                gram - explained[:-1, :-1] + _JITTER * np.diag(gram.diagonal()),
                outcome @ fixed - explained[-1, :-1],
                rng,
            )
            residuals = outcome - fixed @ coefficients
            shift = shift - crossed @ coefficients[:, None]
            squares = float(residuals @ residuals)
            self._move_roots(precision, shift, squares, rng)
            noise = self._noise(squares - self._effects(precision, shift).explained[0, 0], rng)
            # Matheron's rule: a draw from the prior, moved by the posterior mean of what it misses.
            prior = noise * self._prior_effects(rng)
            missed = residuals - noise * rng.standard_normal(len(residuals))
            shift = self.nest.sums(random * missed[:, None])[..., None] - precision @ prior
            effects = prior + self._effects(precision, shift).means()
            self.state = Draw(coefficients, effects[..., 0], noise)
        return self.state

    def _without_effects(
        self, fixed: Floats, gram: Floats, response: Floats, steps: int, rng: np.random.Generator
    ) -> Draw:
        for _ in range(steps):
            outcome = self._outcome(fixed @ self.state.coefficients, response, rng)
            coefficients = self._coefficients(gram, outcome @ fixed, rng)
            noise = self._noise(np.sum((outcome - fixed @ coefficients) ** 2), rng)
            self.state = Draw(coefficients, self.state.effects, noise)
        return self.state

    def predict(self, fixed: Floats, random: Floats, rows: Ints | slice = slice(None)) -> Floats:
        """Xβ + Zu under the latest draw, from the X and Z of these rows."""
        effects = np.sum(random * self.state.effects[self.nest.leaves[rows]], axis=1)
        linear: Floats = fixed @ self.state.coefficients + effects
        return linear

    def _outcome(self, means: Floats, response: Floats, rng: np.random.Generator) -> Floats:
        """A number is its own y. A probit's is drawn on the side of 0 that the response shows."""
        if not self.probit:
            return response
        signs = 2 * response - 1
        log_chances = log_ndtr(signs * means) - rng.exponential(size=len(means))
        latent: Floats = (means - signs * ndtri_exp(log_chances)) * self.observed
        return latent

    def _coefficients(self, gram: Floats, moments: Floats, rng: np.random.Generator) -> Floats:
        vague, variance = _VAGUE_PROBIT if self.probit else _VAGUE, self.state.noise**2
        deviations = np.sqrt(np.where(self.shrunk, self.shrunk_variance, vague**2))
        # The jitter outweighs rounding errors where predictors are collinear and the noise is tiny.
        precision = gram + np.diag(variance / deviations**2 + _JITTER * gram.diagonal())
        root = np.linalg.cholesky(precision)
        noisy = moments + self.state.noise * root @ rng.standard_normal(len(moments))
        coefficients: Floats = np.linalg.solve(precision, noisy)
        if count := self.shrunk.sum():
            squares = np.sum(coefficients[self.shrunk] ** 2) + 0.1 * variance / count
            self.shrunk_variance = min(squares / rng.chisquare(count + 1), vague**2)
        return coefficients

    def _noise(self, squares: float, rng: np.random.Generator) -> float:
        drawn = np.sqrt(max(squares, 0) / rng.chisquare(self.observed.sum()))
        return 1.0 if self.probit else max(float(drawn), _LEAST_NOISE)

    def _move_roots(
        self, precision: Floats, shift: Floats, squares: float, rng: np.random.Generator
    ) -> None:
        """The next few entries of the L's, with σ integrated out."""
        count, floor = int(self.observed.sum()), _LEAST_NOISE**2
        prior_deviations = np.full(self.angles.shape[1], 0.7)
        prior_deviations[: self.slopes] = 2.0 if self.probit else 4.0

        def log_posterior(level: int, at: int, angle: float) -> float:
            self.angles[level, at] = angle
            effects = self._effects(precision, shift)
            left = max(squares - effects.explained[0, 0], floor * count)
            misfit = left if self.probit else count * np.log(left)
            prior = (angle / prior_deviations[at]) ** 2
            return float(-(misfit + effects.log_determinant + prior) / 2)

        for level, at in islice(self.entries, self.moves):
            width, angle = 8 / np.sqrt(self.nest.counts[level] + 8), self.angles[level, at]
            self.angles[level, at] = _slice(partial(log_posterior, level, at), angle, width, rng)

    def _effects(self, precision: Floats, shift: Floats) -> Effects:
        priors = [root @ root.T for root in map(_root, self.angles)]
        return Effects.given(self.nest, priors, precision, shift)

    def _prior_effects(self, rng: np.random.Generator) -> Floats:
        total = np.zeros((1, self.slopes, 1))
        for level, parents in enumerate(self.nest.parents):
            own = rng.standard_normal((len(parents), self.slopes, 1))
            total = total[parents] + _root(self.angles[level]) @ own
        return total


@compiled
def _root(angles: Floats) -> Floats:
    """One level's L, (slopes, slopes), in which each slope is correlated with the intercept."""
    slopes = (len(angles) + 1) // 2
    root = np.zeros((slopes, slopes))
    for at in range(slopes):
        deviation = _SMALL_EFFECT * np.sinh(min(abs(angles[at]), _LARGEST_ANGLE))
        turn = angles[slopes + at - 1] if at else 0.0
        root[at, 0] = deviation * np.tanh(turn)
        root[at, at] = deviation / np.cosh(turn)
    return root


def _slice(
    log_density: Callable[[float], float], start: float, width: float, rng: np.random.Generator
) -> float:
    """One step of slice sampling, with stepping out and shrinkage."""
    height = log_density(start) - rng.exponential()
    low = start - width * rng.random()
    high, leftwards = low + width, int(rng.integers(_MOST_WIDENINGS))
    for _ in range(leftwards):
        if log_density(low) < height:
            break
        low -= width
    for _ in range(_MOST_WIDENINGS - 1 - leftwards):
        if log_density(high) < height:
            break
        high += width
    while high - low > 1e-9:
        point = rng.uniform(low, high)
        if log_density(point) >= height:
            return point
        low, high = (point, high) if point < start else (low, point)
    return start
