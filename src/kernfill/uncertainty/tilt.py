"""A log-linear correction to a learner's distribution for one column, with its own uncertainty.

A learner that predicts well still shrinks: draws from it alone weaken slopes and interactions, and
all copies share its one error. So each cell's calibrated distribution p is tilted,

    q(x | row)  ∝  p(x | row) · exp(Σ θ[s, t] · statistic_s(x) · term_t(row)),

with θ maximising the penalised likelihood of the held-out cells. The terms are those that an
analyst's regression would use: columns, products and squares. The statistics of a number are x, x²,
and its normal score under p and that score's square, which let the learner count for more or less;
those of a label are its indicators and log p. At the maximum, draws reproduce the moments that
regressions are computed from. The family holds the exact answer for a normal linear model with
interactions, whichever variable is missing. Each copy draws its own θ.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.table import Table
from kernfill.learners.base import Estimate
from kernfill.numerics.parallel import batches
from kernfill.numerics.solvers.logistic import choice_probabilities, conditional_logit
from kernfill.numerics.standardising import mean_and_deviation, standardised
from kernfill.uncertainty.calibration import Calibration
from kernfill.uncertainty.labels import LabelCalibration, pick
from kernfill.uncertainty.numbers import NumberCalibration

_SCORES = np.linspace(-3.6, 3.6, 37)
"""A number's options are its quantiles around these normal scores."""
_STEP = _SCORES[1] - _SCORES[0]
_PRIOR_PRECISION = 0.5  # Keeps θ finite in small tables; more would bring the shrinkage back.
_BLURS = 1.5
"""θ is noisy as drawn, and as estimated; fitting absorbs about half of the latter."""
_OPTIONS_PER_BLOCK = 300_000
_FARTHEST = 4.5
"""In standard deviations. An outlier's square would otherwise decide its whole row."""
# Each term costs time, and adds noise to every draw: these keep what a regression would use.
_MOST_LABELS = 12
_MOST_LINEAR = 40
_MOST_PAIRED = 10
_MOST_PRODUCTS = 6
_MOST_GAPS = 4


@dataclass(frozen=True, eq=False)
class Variables:
    """A table's columns as numbers: standardised, or an indicator for each common label."""

    columns: Ints
    labels: Floats
    """The label that each variable indicates, or NaN for a number."""
    centre: Floats
    scale: Floats

    @classmethod
    def of(cls, table: Table) -> "Variables":
        found: list[tuple[float, ...]] = []
        for column, (space, codes) in enumerate(zip(table.spaces, table.codes.T, strict=True)):
            seen = codes[~np.isnan(codes)]
            if seen.min() == seen.max():
                continue
            if space.labelled:
                counts = np.bincount(seen.astype(np.intp))
                common = np.argsort(-counts, kind="stable")[: min(_MOST_LABELS, sum(counts > 0))]
                found += [(column, label, counts[label] / len(seen), 0.5) for label in common[1:]]
            else:
                found.append((column, np.nan, *map(float, mean_and_deviation(seen))))
        columns, labels, centre, scale = np.array(found, dtype=float).reshape(-1, 4).T
        return cls(columns.astype(np.intp), labels, centre, scale)

    def __len__(self) -> int:
        return len(self.columns)

    def __getitem__(self, chosen: Ints | Bools) -> "Variables":
        return Variables(*(field[chosen] for field in vars(self).values()))

    def read(self, codes: Floats) -> Floats:
        """(rows, variables), zero in the gaps."""
        return self.standardised(codes[:, self.columns])

    def known(self, codes: Floats) -> Floats:
        """For each row, the share of the variables that it has."""
        return 1 - np.isnan(codes[:, self.columns]).sum(axis=1) / max(len(self), 1)

    def standardised(self, codes: Floats) -> Floats:
        """From codes whose last axis has one entry a variable, or one for them all."""
        raw = np.where(np.isnan(self.labels), codes, codes == self.labels)
        return np.where(np.isnan(codes), 0.0, standardised(raw, self.centre, self.scale, _FARTHEST))


@dataclass(frozen=True, eq=False)
class Terms:
    """What one column's draws are checked against, in the order of `design`'s columns."""

    linear: Variables
    products: Ints
    """Pairs of positions in `linear`. A pair of equals is a square."""
    gaps: Ints
    """Columns whose being a gap may leave more uncertainty than the learner admits."""
    usually_known: float
    """The share of `linear` that a held-out row has, on average."""

    def design(self, codes: Floats) -> Floats:
        """(rows, terms): one, the variables, their products, and the gaps.

        It fades to zero in rows far emptier than the held-out ones, which say nothing about them.
        """
        values = self.linear.read(codes)
        left, right = self.products.T
        products = values[:, left] * values[:, right] - (left == right)
        gaps = np.isnan(codes[:, self.gaps])
        trust = np.minimum(2 * self.linear.known(codes) / max(self.usually_known, 1e-9), 1)
        return np.column_stack([np.ones(len(codes)), values, products, gaps]) * trust[:, None]

    def roles(self) -> tuple[Bools, Bools, Bools]:
        """Which terms may move the mean; which the variance; and which mark gaps, or are one."""
        left, right = self.products.T
        paired = np.isin(np.arange(len(self.linear)), self.products)
        values = np.repeat([True, False], [1 + len(paired) + len(left), len(self.gaps)])
        variance = np.concatenate([[True], paired, left == right, np.zeros(len(self.gaps), bool)])
        return values, variance, np.append(True, ~values[1:])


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
        return _BLURS / 2 * variance / (1 + np.sum(chances * variance, axis=1, keepdims=True))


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


def choose_terms(variables: Variables, codes: Floats, column: int) -> Terms:
    """The terms that matter for a column, from rows in which it is observed.

    They are chosen by what a linear model misses, not by what the learner misses: a relation that
    the learner has found still needs a term, to carry the uncertainty of its size.
    """
    targets = variables[variables.columns == column].read(codes)
    others = variables[variables.columns != column]
    values = others.read(codes)
    budget = len(codes) / (8 * max(targets.shape[1], 1) ** 0.5)
    strength = np.abs(unit_columns(values).T @ unit_columns(targets)).max(axis=1, initial=0)
    kept = np.argsort(-strength, kind="stable")[: int(min(_MOST_LINEAR, budget))]
    linear, values = others[kept], values[:, kept]
    products = _products(linear, values, targets, int(min(_MOST_PRODUCTS, budget / 6)))
    leading = list(dict.fromkeys(linear.columns.tolist()))[:_MOST_GAPS]
    gaps = [other for other in leading if np.isnan(codes[:, other]).sum() >= 10]
    return Terms(linear, products, np.array(gaps, dtype=np.intp), linear.known(codes).mean())


def _products(linear: Variables, values: Floats, targets: Floats, most: int) -> Ints:
    """Pairs whose product explains more than the best of so many would by luck; and squares."""
    leading = linear.columns[:_MOST_PAIRED]
    pairs = np.argwhere(np.triu(leading[:, None] != leading))
    evidence = np.max([_three_way(target, values, pairs) for target in targets.T], axis=0)
    best = np.argsort(-evidence, kind="stable")[:most]
    pairs = pairs[best[evidence[best] > 3 + 2 * np.log(max(len(pairs) * targets.shape[1], 1))]]
    numbers = [position for position in np.unique(pairs) if np.isnan(linear.labels[position])]
    return np.vstack([pairs, np.column_stack([numbers, numbers])]).astype(np.intp)


def _three_way(target: Floats, values: Floats, pairs: Ints) -> Floats:
    """For each pair, the squared score of an interaction with the target, whichever is the outcome.

    An outcome that depends on target × z hardly shows it in a regression of the target itself.
    """
    known = unit_columns(np.column_stack([values, target]))
    duals = known @ np.linalg.inv(known.T @ known + 1e-6 * np.eye(known.shape[1]))
    residuals = unit_columns(duals)  # Of each variable, given all the others.
    trio = [pairs[:, 0], pairs[:, 1], np.full(len(pairs), -1)]
    scores = []
    for turn in range(3):
        outcome, left, right = np.roll(trio, turn, axis=0)
        products, own = unit_columns(known[:, left] * known[:, right]), residuals[:, outcome]
        overlap = np.sum(products * own, axis=0)
        unexplained = products - duals @ (known.T @ products) + own * overlap
        # A robust variance: skewed columns would otherwise seem to interact.
        scores.append(overlap**2 / np.maximum(np.sum((unexplained * own) ** 2, axis=0), 1e-12))
    return np.max(scores, axis=0)


def unit_columns(columns: Floats) -> Floats:
    """Centred and of length one, so that their inner products are correlations."""
    centred = columns - columns.mean(axis=0)
    return centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-9)
