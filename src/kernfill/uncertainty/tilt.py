"""A log-linear correction to a learner's distribution for one column, with its own uncertainty.

A learner that predicts well still shrinks: draws from it alone weaken slopes and interactions, and
all copies share its one error. So each cell's calibrated distribution p is tilted,

    q(x | row)  ∝  p(x | row) · exp(Σ θ[s, t] · statistic_s(x) · term_t(row)),

with θ maximising the penalised likelihood of the held-out cells. The statistics of a number are
x, x², and its normal score under p and that score's square, which let the learner count for more
or less; those of a label are its indicators and log p. At the maximum, draws reproduce the moments
that regressions are computed from. The family holds the exact answer for a normal linear model
with interactions, whichever variable is missing. Each copy draws its own θ.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from kernfill.arrays import Bools, Floats, Ints
from kernfill.learners.base import Estimate
from kernfill.numerics.parallel import batches
from kernfill.numerics.solvers.logistic import choice_probabilities, conditional_logit
from kernfill.uncertainty.calibration import Calibration
from kernfill.uncertainty.labels import LabelCalibration, pick
from kernfill.uncertainty.numbers import NumberCalibration
from kernfill.uncertainty.terms import Terms, Variables, choose_terms

_SCORES = np.linspace(-3.6, 3.6, 37)
"""A number's options are its quantiles around these normal scores."""
_STEP = _SCORES[1] - _SCORES[0]
_PRIOR_PRECISION = 0.5  # Keeps θ finite in small tables; more would bring the shrinkage back.
_BLURS = 1.5
"""θ is noisy as drawn, and as estimated; fitting absorbs about half of the latter."""
_OPTIONS_PER_BLOCK = 300_000


@dataclass(frozen=True, eq=False)
class Tilt:
    calibration: Calibration
    target: Variables
    terms: Terms
    free: Bools
    """(statistics, terms): the entries of θ that are fitted."""
    weights: Floats
    root: Floats
    """A square root of the weights' sampling covariance."""

    def perturbed(self, rng: np.random.Generator) -> Floats:
        """One copy's θ."""
        theta = np.zeros(self.free.shape)
        theta[self.free] = self.weights + self.root @ rng.standard_normal(self.root.shape[1])
        return theta

    def draw(
        self, theta: Floats, estimate: Estimate, codes: Floats, rng: np.random.Generator
    ) -> Floats:
        """A legal code for each row of `codes`, of which the learner made this estimate."""
        picked = np.empty(len(estimate))
        for block in batches(len(estimate), _OPTIONS_PER_BLOCK // option_count(self.calibration)):
            base, statistics = _options(self.calibration, self.target, estimate[block])
            design = self.terms.design(codes[block])
            pulls = design @ theta.T
            blur = self._blur(choice_probabilities(base, statistics, pulls), statistics, design)
            chances = choice_probabilities(base - blur, statistics, pulls)
            picked[block] = pick(chances, rng.random(len(chances)))
        if isinstance(self.calibration, LabelCalibration):
            return picked
        scores = _SCORES[0] + _STEP * (picked + rng.uniform(-0.5, 0.5, len(picked)))
        return self.calibration.quantile(estimate, ndtr(scores))

    def _blur(self, chances: Floats, statistics: Floats, design: Floats) -> Floats:
        """What noise in θ adds on average to each option's log probability, to second order.

        Left in, it would widen every distribution, and weaken slopes by about the number of terms
        over the number of rows.
        """
        roots = np.zeros((*self.free.shape, self.root.shape[1]))
        roots[self.free] = self.root
        centred = statistics - statistics @ chances[:, :, None]
        noise = (design @ roots).transpose(1, 0, 2)
        variance = np.sum(centred * (noise @ noise.transpose(0, 2, 1) @ centred), axis=1)
        # The divisor bounds the correction for a row far from the data, where the series fails.
        expected: Floats = np.sum(chances * variance, axis=1, keepdims=True)
        return np.asarray(_BLURS / 2 * variance / (1 + expected))


def fit_tilt(
    calibration: Calibration, variables: Variables, codes: Floats, column: int, estimate: Estimate
) -> Tilt:
    """From rows whose cell in `column` is observed, and its held-out estimate."""
    target = variables[variables.columns == column]
    terms = choose_terms(variables, codes, column)
    base, statistics = _options(calibration, target, estimate)
    mean, variance, gaps = terms.roles()
    if isinstance(calibration, LabelCalibration):
        taken: Ints = codes[:, column].astype(np.intp)
        free = np.array([gaps, *[mean] * len(target)])
    else:
        taken = _option_taken(calibration, estimate, codes[:, column])
        free = np.array([np.arange(len(gaps)) == 0, gaps, mean, variance])
    design, chosen = terms.design(codes), 1.0 * (taken[:, None] == np.arange(base.shape[1]))
    prior = np.zeros(free.sum())
    fit, scores = conditional_logit(
        base, statistics, design, free, chosen, prior, _PRIOR_PRECISION, tolerance=0.02
    )
    # The sandwich, unlike the inverse Hessian, adds no noise to a column never mispredicted.
    root = np.linalg.solve(fit.hessian, np.transpose(np.linalg.qr(scores, mode="r")))
    return Tilt(calibration, target, terms, free, fit.weights, root)


def option_count(calibration: Calibration) -> int:
    return len(calibration.frequencies if isinstance(calibration, LabelCalibration) else _SCORES)


def _quantiles(calibration: NumberCalibration, estimate: Estimate) -> Floats:
    """A number's options, (cells, options)."""
    return calibration.quantile(estimate, np.tile(ndtr(_SCORES)[:, None], len(estimate))).T.copy()


def _option_taken(calibration: NumberCalibration, estimate: Estimate, truth: Floats) -> Ints:
    """The option nearest to each true value; among equal ones, a draw by their probabilities."""
    distance = np.abs(_quantiles(calibration, estimate) - truth[:, None])
    chances = (distance == distance.min(axis=1, keepdims=True)) * np.exp(-(_SCORES**2) / 2)
    luck = np.random.default_rng(0).random(len(truth))
    return pick(chances, luck * chances.sum(axis=1)).astype(np.intp)


def _options(
    calibration: Calibration, target: Variables, estimate: Estimate
) -> tuple[Floats, Floats]:
    """The log of p (cells, options), and the statistics (cells, statistics, options)."""
    if isinstance(calibration, LabelCalibration):
        base = np.log(calibration.probabilities(estimate) + 1e-30)
        indicators = target.labels[:, None] == np.arange(base.shape[1])
        statistics = [base / 3, *indicators]
    else:
        values = target.standardised(_quantiles(calibration, estimate))
        base = np.broadcast_to(-(_SCORES**2) / 2, values.shape)
        statistics = [_SCORES, _SCORES**2 / 2, 2 * values, values**2]
    return base, np.stack(np.broadcast_arrays(*statistics), axis=1)
