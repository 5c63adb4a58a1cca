"""One column's model: the candidates of each pass, their blend, and the size of its errors.

The size s is a regression on the held-out errors, by the likelihood of Laplace errors:

    minimise  Σ log s + |error| / s,    log s = w · features,

with w held near the average of the bags' log deviations.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.learners.base import Estimate, Source
from kernfill.learners.tabular.blend import Blend
from kernfill.learners.tabular.coding import ByRow, CodedRows, ColumnCoding, LabelCoding
from kernfill.learners.tabular.density import Density, Posterior, as_chances
from kernfill.learners.tabular.leaves import Leaves, by_leaf
from kernfill.learners.tabular.ridge import Ridge
from kernfill.learners.tabular.smoother import Neighbours, Probes, Smoothed, Smoother
from kernfill.numerics.solvers.newton import log_size_regression
from kernfill.storable import stored

_PRIOR_CELLS = 10.0  # a small column keeps to the bags' own deviations


@dataclass(frozen=True, eq=False)
class Queries(ByRow):
    """Rows to estimate, with what the first pass made of their gaps."""

    keys: Floats
    posterior: Posterior
    features: Floats
    rarities: Floats


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """The rows of the fit in one panel's coordinates, which all its columns share."""

    density: Density
    rows: CodedRows

    @cached_property
    def features(self) -> Floats:
        """Right only where cells are seen: each column has its own fills of the gaps."""
        chances = np.zeros((len(self.rows.keys), self.density.coding.edges[-1]))
        return self.density.coding.features(self.rows, np.zeros_like(self.rows.warped), chances)

    @cached_property
    def _counts(self) -> list[tuple[Floats, Ints]]:
        return [np.unique(column, return_counts=True) for column in self.rows.keys.T]

    def queries(self, rows: CodedRows, folds: Ints | None = None) -> Queries:
        """`folds` is given for rows of the fit, which must not count themselves."""
        posterior, others = self.density.posterior(rows, folds), np.empty(rows.keys.shape)
        for column, (keys, counts) in enumerate(self._counts):
            asked = rows.keys[:, column]
            at = np.minimum(np.searchsorted(keys, asked), len(keys) - 1)
            others[:, column] = np.where(keys[at] == asked, counts[at] - (folds is not None), 0)
        rarities = (-np.log((others + 1) / (len(self.rows.keys) + 1)) / 3).astype(np.float32)
        return Queries(rows.keys, posterior, self.density.features(rows, posterior), rarities)


@stored("table.spread")
@dataclass(frozen=True, eq=False)
class Spread:
    weights: Floats
    limits: tuple[float, float]
    """Of the log spread, a little beyond those of the held-out cells."""

    @classmethod
    def of(cls, features: Floats, bags: int, errors: Floats) -> "Spread":
        sizes = np.abs(errors) + 0.01 * np.abs(errors).mean() + 1e-6
        usual = (np.arange(features.shape[1]) < bags) / bags
        usual[-1] = np.log(np.mean(sizes / np.exp(features @ usual)))
        penalty = np.diag([_PRIOR_CELLS] * (len(usual) - 1) + [1e-6])
        weights = log_size_regression(features, sizes, penalty, usual, tolerance=1e-8)
        logs = features @ weights
        return cls(weights, (float(logs.min()) - 0.5, max(float(logs.max()) + 1, 0.0)))


@dataclass(frozen=True, eq=False)
class Passes:
    """What the passes made of some cells. Held-out cells and real gaps end the same way."""

    candidates: Floats
    variances: Floats
    """Bags by cells."""
    prior: Floats
    smoothed: Smoothed | None

    @cached_property
    def final(self) -> Floats:
        return self.prior if self.smoothed is None else self.smoothed.applied(self.prior)

    @cached_property
    def error_features(self) -> Floats:
        """Cells by: each bag's log deviation, disagreement, the neighbours' scatter, and 1."""
        logs, final, smoothed = np.log(self.variances), self.final[:, 0], self.smoothed
        typical = np.exp(logs.mean(axis=0))
        disagreement = ((self.candidates[1:, :, 0] - final) ** 2).mean(axis=0)
        parts = [*logs / 2, np.log1p(10 * disagreement / typical) / 2]
        if smoothed is not None:
            scatter = np.maximum(smoothed.squares - 2 * smoothed.means[:, 0] * final + final**2, 0)
            relative = np.log(scatter / typical + 0.01) / 2
            parts += [smoothed.gates, relative, smoothed.gates * relative]
        return np.column_stack([*parts, np.ones(len(final))])

    def estimate(self, coding: ColumnCoding, spread: Spread | None) -> Estimate:
        source = np.full(len(self.final), Source.MODEL, np.int8)
        if isinstance(coding, LabelCoding):
            return Estimate(coding.scores(self.final), source)
        assert spread is not None
        sizes = np.exp(np.clip((self.error_features * spread.weights).sum(axis=1), *spread.limits))
        with np.errstate(over="ignore"):
            sizes = np.clip(sizes * coding.scale * coding.unit, 1e-300, 1e307)
        return Estimate(coding.codes(self.final), source, sizes)


Prepared = tuple[list[list[tuple[Floats, Floats]]], list[Neighbours]]
"""What each ridge and the smoother compare against, leaf by leaf. It is rebuilt, not stored."""


@stored("table.column")
@dataclass(frozen=True, eq=False)
class ColumnModel:
    column: int
    """Its place in the panel."""
    rows: Ints
    """The training rows that the kernels compare against, in the order of the leaves."""
    fills: Floats
    """The features of those rows' gaps, as expected without this column."""
    leaves: Leaves
    ridges: tuple[Ridge, ...]
    blend: Blend
    smoother: Smoother | None
    usual_variance: float
    spread: Spread | None

    def prepared(self, training: TrainingRows) -> Prepared:
        features, leaves = self._features(training), self.leaves.slices
        ridges = [[ridge.prepared(features, leaf) for leaf in leaves] for ridge in self.ridges]
        return ridges, [] if self.smoother is None else self.neighbours(training)

    def neighbours(self, training: TrainingRows) -> list[Neighbours]:
        own, keys = training.density.coding.columns[self.column], training.rows.keys[self.rows]
        labels = len(own.order) if isinstance(own, LabelCoding) else 0
        compared = np.dstack(self._compared(training, self._features(training), keys))
        return [Neighbours(compared, keys[:, self.column], labels, at) for at in self.leaves.slices]

    def probes(
        self, training: TrainingRows, asked: Queries, variances: Floats, prior: Floats
    ) -> Probes:
        values, keys = self._compared(training, asked.features, asked.keys)
        rarities = np.delete(asked.rarities, self.column, axis=1)
        logs = np.log(variances / self.usual_variance + 0.02)
        leaves = self.leaves.find(asked.features)
        return Probes(values, keys, rarities, logs, prior, leaves, np.full(len(keys), -1))

    def _features(self, training: TrainingRows) -> Floats:
        features, gaps = training.features[self.rows], np.isnan(training.rows.keys[self.rows])
        features[gaps[:, training.density.coding.owners]] = self.fills
        return features

    def _compared(
        self, training: TrainingRows, features: Floats, keys: Floats
    ) -> tuple[Floats, Floats]:
        """The other columns' values and keys. Labels have only keys."""
        values, numbers = np.zeros_like(keys), len(training.density.coding.numbers)
        values[:, :numbers] = features[:, :numbers]
        return np.delete(values, self.column, axis=1), np.delete(keys, self.column, axis=1)

    def estimate(
        self, training: TrainingRows, prepared: Prepared, asked: Queries, extra: list[Floats]
    ) -> Estimate:
        """`extra` are the candidates from outside the panel, each rows by outputs."""
        coding = training.density.coding.columns[self.column]
        guesses, each, variances = training.density.candidates(asked.posterior, self.column)
        ridges = np.empty((len(self.ridges), *guesses.shape[1:]))
        for leaf, rows in by_leaf(self.leaves.find(asked.features)):
            for ridge, own, predictions in zip(self.ridges, prepared[0], ridges, strict=True):
                sums = ridge.predict(asked.features[rows], *own[leaf])
                predictions[rows] = sums + ridge.offsets[leaf]
        candidates = gathered(coding, guesses, [*extra, *ridges])
        prior, smoothed = coding.spread_out(self.blend(candidates, variances)), None
        if self.smoother is not None:
            probes = self.probes(training, asked, variances, prior)
            smoothed = self.smoother.smooth(probes, prepared[1])
        return Passes(candidates, each, prior, smoothed).estimate(coding, self.spread)


def gathered(coding: ColumnCoding, guesses: Floats, others: list[Floats]) -> Floats:
    """Candidates by rows by outputs: the column's own mean, the bags, and then the others."""
    mean = np.zeros(guesses.shape[1:])
    if isinstance(coding, LabelCoding):
        mean += coding.spread_out(np.ones((1, 1)), coding.classes)
        others = [as_chances(scores) for scores in others]
    return np.array([mean, *guesses, *others])
