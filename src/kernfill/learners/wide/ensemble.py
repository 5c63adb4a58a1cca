"""Completions of a wide matrix on two scales, and the stacking of their guesses."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.learners.wide.completion import Completion, complete
from kernfill.numerics.solvers.newton import log_size_regression
from kernfill.storable import stored

_LEAST_SKEW = 1.0  # a column that is less skewed gains nothing from logarithms
_STRAIGHT = 100.0  # a shift of so many deviations makes a logarithm all but linear
_LEAST_SCALE = 0.2  # of a column's deviation, for a fold that hides its only unusual value
_STACKED_CELLS = 200_000  # a few weights gain nothing from more


class Evidence(NamedTuple):
    """Of some cells, which run along the second axis."""

    terms: Floats
    """A first guess, and then what may move it."""
    features: Floats
    """Of the size of its error; the first is a log deviation."""
    units: Floats
    """The centre and the scale that those two are in."""


@stored("wide.scale")
@dataclass(frozen=True, eq=False)
class LogScale:
    """(log(x + shift) − centre) / scale: near logarithms for skewed columns, else near x itself."""

    shifts: Floats
    centres: Floats
    scales: Floats
    limits: Floats
    """2 by columns: a little beyond the least and the greatest logarithm."""

    @classmethod
    def of(cls, values: Floats) -> "LogScale":
        lowest = np.nanmin(values, axis=0)
        near = (np.nanmedian(values, axis=0) - lowest) / 2 + 0.05
        shifts = np.where(cls.skewed(values), near, _STRAIGHT) - lowest
        logs = np.log(values + shifts)
        scales = np.nanstd(logs, axis=0) + 1e-9
        limits = np.array([np.nanmin(logs, axis=0) - scales, np.nanmax(logs, axis=0) + scales / 2])
        return cls(shifts, np.nanmean(logs, axis=0), scales, limits)

    @staticmethod
    def skewed(values: Floats) -> Bools:
        """Beyond what chance gives so few rows."""
        chance = 2 * np.sqrt(6 / np.sum(~np.isnan(values), axis=0))
        return np.nanmean(values**2 * values, axis=0) > np.maximum(_LEAST_SKEW, chance)

    def __call__(self, values: Floats) -> Floats:
        logs = np.log(np.maximum(values + self.shifts, np.exp(self.limits[0])))
        return (logs - self.centres) / self.scales

    def back(self, means: Floats, variances: Floats, columns: Ints) -> Floats:
        """The log-normal mean. The cap keeps a wide one from dominating."""
        logs = means * self.scales[columns] + self.centres[columns]
        logs = np.clip(logs, *self.limits[:, columns])
        lift = np.minimum(variances * self.scales[columns] ** 2, 1) / 2
        return np.exp(logs + lift) - self.shifts[columns]


@stored("wide.ensemble")
@dataclass(frozen=True, eq=False)
class Ensemble:
    """A completion on the plain scale; and where many columns are skewed, one on the log scale.

    It standardises for itself, since a mean or a deviation would give a hidden cell away.
    """

    centres: Floats
    scales: Floats
    plain: Completion
    log_scale: LogScale | None = None
    logged: Completion | None = None

    @classmethod
    def of(cls, values: Floats, penalties: list[float], searched: int) -> "Ensemble":
        """With a penalty for each scale."""
        centres, scales = np.nanmean(values, axis=0), np.nanstd(values, axis=0)
        scales = np.maximum(scales, _LEAST_SCALE)
        values = (values - centres) / scales
        plain = complete(values, penalties[0], searched)
        if len(penalties) == 1:
            return cls(centres, scales, plain)
        scale = LogScale.of(values)
        return cls(centres, scales, plain, scale, complete(scale(values), penalties[1], searched))

    def evidence(self, values: Floats, wanted: Bools, precision: type) -> Evidence:
        values, columns = (values - self.centres) / self.scales, np.nonzero(wanted)[1]
        own = self.plain.own_rows(values)
        plain = self.plain.guesses(values.astype(precision), wanted, own)
        first, local = plain.mean, plain.locality
        guesses = [(one, local) for one in (plain.by_rows, plain.by_columns, plain.by_both)]
        if self.log_scale and self.logged:
            logs = self.logged.guesses(self.log_scale(values).astype(precision), wanted, own)
            for one in (logs.by_rows, logs.by_columns, logs.by_both):
                guesses.append((self.log_scale.back(one, logs.variance, columns), logs.locality))
        moves = [(one - first) * part for one, share in guesses for part in (share, 1 - share)]
        terms = [first, first * np.minimum(plain.variance, 1), *moves]
        variances = np.array([plain.variance, plain.row_variance, plain.misfit]) + 1e-6
        disagreement = np.log1p(np.mean(np.square(moves), axis=0) / variances[0])
        level = np.arcsinh(first), np.log1p(np.abs(first))
        features = [*np.log(variances) / 2, disagreement, *level, np.ones(len(first))]
        parts = terms, features, [self.centres[columns], self.scales[columns]]
        return Evidence(*(np.array(part, precision) for part in parts))


@stored("wide.stack")
@dataclass(frozen=True, eq=False)
class Stack:
    """One set of weights for all columns, since a column has too few cells to weigh its own."""

    weights: Floats
    spread_weights: Floats
    limits: tuple[float, float]
    """Of the log spread, a little beyond those of the held-out cells."""

    @classmethod
    def of(cls, evidence: Evidence, truth: Floats) -> "Stack":
        """The terms by least squares, and the spread by the likelihood of Laplace errors."""
        some = slice(None, None, 1 + len(truth) // _STACKED_CELLS)
        terms, features, (centres, scales) = (part[:, some].astype(float) for part in evidence)
        missed = (truth[some] - centres) / scales - terms[0]
        # Cells count inversely to their error's size, as in a mean of the columns' RMSEs.
        weighted = terms * scales / (np.exp(features[0]) + 0.1)
        gram = weighted @ terms.T
        ridge = np.diag(gram.diagonal() * (1e-4 + 10 / (len(missed) + 1)) + 1e-9)
        weights = np.linalg.solve(gram + ridge, weighted @ missed)
        sizes, prior = np.abs(missed - weights @ terms) + 1e-4, np.eye(len(features))[0]
        spread = log_size_regression(features.T, sizes, np.eye(len(prior)), prior)
        logs = spread @ features
        limits = float(logs.min(initial=0)) - 0.5, float(logs.max(initial=0)) + 0.5
        return cls(weights, spread, limits)

    def __call__(self, evidence: Evidence) -> tuple[Floats, Floats]:
        """Each cell's mean and spread."""
        terms, features, (centres, scales) = evidence
        means = terms[0] + np.sum(terms * self.weights[:, None], axis=0)
        logs = np.clip(np.sum(features * self.spread_weights[:, None], axis=0), *self.limits)
        return centres + scales * means, scales * np.exp(logs)
