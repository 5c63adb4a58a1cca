"""One column's model: the candidates of each pass, their blend, and the size of its errors.

Each pass is kept only as far as it helps on held-out cells.

The size s is a regression on the held-out errors, by the likelihood of Laplace errors:

    minimise  Σ log s + |error| / s,    log s = w · features,

with w held near the average of the bags' log deviations.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.learners.base import Estimate, HeldOut, Source
from kernfill.learners.settings import Settings
from kernfill.learners.tabular.blend import Blend, fit_blend
from kernfill.learners.tabular.coding import ColumnCoding, LabelCoding
from kernfill.learners.tabular.density import as_chances
from kernfill.learners.tabular.further import FeatureMap
from kernfill.learners.tabular.leaves import Leaves, by_leaf
from kernfill.learners.tabular.ridge import Examples, Metric, Ridge, solve_given
from kernfill.learners.tabular.rows import LeftOutRows, Queries, TrainingRows
from kernfill.learners.tabular.smoother import Neighbours, Probes, Smoothed, Smoother, fit_smoother
from kernfill.learners.tabular.workload import LABEL_SCORES, Workload
from kernfill.numerics.solvers.newton import log_size_regression
from kernfill.storable import stored

_PRIOR_CELLS = 10.0  # a small column keeps to the bags' own deviations
_LEAST_ROWS = 30  # with fewer, a learned kernel only fits noise
_TURNED_AXES = 32  # later principal axes are noise, and each costs time

ColumnFit = tuple["ColumnModel", HeldOut, Floats]
"""With the influence of each column. Rows and columns count through the training rows' own."""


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
        typical, others = np.exp(logs.sum(axis=0) / len(logs)), self.candidates[1:, :, 0]
        disagreement = ((others - final) ** 2).sum(axis=0) / len(others)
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
        sizes = np.exp((self.error_features * spread.weights).sum(axis=1).clip(*spread.limits))
        with np.errstate(over="ignore"):
            sizes = (sizes * coding.scale * coding.unit).clip(1e-300, 1e307)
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
    feature_map: FeatureMap | None = None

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
        rarities = asked.rarities.take(self._others(asked.keys.shape[1]), axis=1)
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
        values, numbers = np.zeros(keys.shape, keys.dtype), len(training.density.coding.numbers)
        values[:, :numbers] = features[:, :numbers]
        others = self._others(keys.shape[1])
        return values.take(others, axis=1), keys.take(others, axis=1)

    def _others(self, columns: int) -> Ints:
        return (np.arange(columns) != self.column).nonzero()[0]

    def estimate(
        self,
        training: TrainingRows,
        prepared: Prepared,
        asked: Queries,
        first_pass: tuple[Floats, Floats, Floats],
        extra: list[Floats],
    ) -> Estimate:
        """From `Density.candidates`, and those from outside the panel (each rows by outputs)."""
        coding, (guesses, each, variances) = (
            training.density.coding.columns[self.column],
            first_pass,
        )
        ridges = np.empty((len(self.ridges), *guesses.shape[1:]))
        for leaf, rows in by_leaf(self.leaves.find(asked.features)):
            for ridge, own, predictions in zip(self.ridges, prepared[0], ridges, strict=True):
                sums = ridge.predict(asked.features[rows], *own[leaf])
                predictions[rows] = sums + ridge.offsets[leaf]
        if self.feature_map is not None:
            extra = [*extra, self.feature_map.predict(training.density.coding, self.column, asked)]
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


@dataclass(frozen=True, eq=False)
class ColumnFitter:
    left_out: LeftOutRows
    column: int
    settings: Settings
    work: Workload
    rng: np.random.Generator

    def fit(
        self, seen: Ints, hidden: Bools, extra: list[Floats], feature_map: FeatureMap | None
    ) -> ColumnFit:
        """Learn from the `seen` rows, each of which is also held out.

        `hidden` (seen rows by columns) are the cells that are held out along with each. `extra`
        are out-of-fold candidates from outside the panel.
        """
        training, column, settings = self.left_out.training, self.column, self.settings
        density, coding, keys = training.density, training.density.coding, training.rows.keys
        own, taught = coding.columns[column], self.left_out.queries(column, seen)
        variances = density.candidates(self.left_out.posterior, column, seen)[2]
        usual, truth = float(variances.mean()), own.targets(keys[seen, column])
        # A label's variance says how mixed its class is there, which is signal rather than noise.
        noises = variances / usual * (not isinstance(own, LabelCoding))
        # A kernel of the user's is solved by a routine that leaves out the cell alone.
        hidden = hidden & (settings.kernel is None)
        masked = np.asarray(hidden.any(axis=1))
        asked, (guesses, each, variances) = self.left_out.held_out(column, seen, taught, hidden)
        if feature_map is not None:
            extra = [*extra, feature_map.predict(coding, column, asked)]

        learnable = keys.shape[1] > 1 and bool(np.ptp(keys[seen, column]) > 0)
        ridge_only = self.work.ridge_only and learnable and len(seen) >= 4
        enough = learnable and len(seen) >= _LEAST_ROWS
        mostly_rare = truth.shape[1] == LabelCoding.most_classes and truth[:, -1].mean() > 0.5
        examples = Examples(taught.features, truth, noises, masked, asked.features)
        leaves, order, solved, reliance = self._ridges(
            examples, wanted=ridge_only or (enough and not mostly_rare)
        )

        seen, truth, variances = seen[order], truth[order], variances[order]
        others = [*(guess[order] for guess in extra), *(left_out for _, left_out in solved)]
        candidates = gathered(own, guesses[:, order], others)
        if not isinstance(own, LabelCoding):
            candidates[0] = -truth / max(1, len(truth) - 1)  # the mean of the other cells
        blend, blended = fit_blend(candidates, truth, variances)
        # A few cells choose weights badly, while the last candidate has learned from every column.
        last, error = (np.sum((guess - truth) ** 2) for guess in (candidates[-1], blended))
        if ridge_only or (extra and not enough and last < 2 * error):
            blend, blended = Blend(np.zeros(1), np.eye(len(candidates))[-1:]), candidates[-1]
        fills = taught.features[order][np.isnan(keys[seen])[:, coding.owners]]
        ridges = tuple(ridge for ridge, _ in solved)
        model = ColumnModel(
            column, seen, fills, leaves, ridges, blend, None, usual, None, feature_map
        )

        graded = np.sort(self.rng.permutation(len(seen))[: max(200, LABEL_SCORES // own.size)])
        at, prior = order[graded], own.spread_out(blended[graded])
        outcomes = keys[seen[graded], column, None]
        if isinstance(own, LabelCoding):
            outcomes = (outcomes == np.arange(len(own.order))).astype(np.float32)
        smoother, smoothed, spread = None, None, None
        if enough and not ridge_only:
            probes = model.probes(training, asked[at], variances[graded], prior)
            # A row is asked in its own leaf, unless further gaps send it to another.
            homes = np.where(masked[at], probes.leaves, leaves.holding(graded))
            probes = replace(probes, leaves=homes, positions=graded)
            among = model.neighbours(training)
            smoother, smoothed = fit_smoother(probes, outcomes, among, self.work, self.rng)
        passes = Passes(candidates[:, graded], each[:, at], prior, smoothed)
        if not isinstance(own, LabelCoding):
            spread = Spread.of(passes.error_features, len(each), (passes.final - outcomes)[:, 0])

        also = np.flatnonzero(hidden.any(axis=0))
        held_out = HeldOut(seen[graded], passes.estimate(own, spread), also, hidden[at][:, also])
        influence = np.bincount(coding.owners, reliance)
        model = _trimmed(replace(model, smoother=smoother, spread=spread))
        return model, held_out, influence / (influence.sum() or 1)

    def _ridges(
        self, examples: Examples, wanted: bool
    ) -> tuple[Leaves, Ints, list[tuple[Ridge, Floats]], Floats]:
        """The leaves, their order, each ridge with its left-out rows, and each feature's weight."""
        owners, kernel = self.left_out.training.density.coding.owners, self.settings.kernel
        features, kept = examples.features, np.flatnonzero(owners != self.column)
        noise = None if self.settings.penalty is None else 1 / self.settings.penalty
        centred, weights = features - features.mean(axis=0), np.zeros(len(owners))
        if kernel is not None or not wanted:
            # Squared correlations stand in for a metric.
            targets = examples.targets - examples.targets.mean(axis=0)
            inputs, outputs = (part / (part.std(axis=0) + 1e-6) for part in (centred, targets))
            weights[kept] = ((inputs.T @ outputs / len(inputs)) ** 2).max(axis=1)[kept]
            leaves, order = Leaves.of(features, weights, self.work.leaf if wanted else len(inputs))
            if kernel is None or not wanted:
                return leaves, order, [], weights
            given = solve_given(kernel, noise, kept, examples[order], leaves)
            return leaves, order, [given], weights

        def solved(metrics: list[Metric], examples: Examples) -> tuple[Ridge, Floats]:
            ridge, left_out = metrics[0].solve(examples[order], leaves)
            for half, metric in enumerate(metrics[1:]):
                left_out[half::2] = metric.solve(examples[order], leaves)[1][half::2]
            return ridge, left_out

        groups = np.unique(owners[kept], return_inverse=True)[1]
        start = Metric(kept, np.ones(len(kept), np.float32), groups, noise, np.zeros(0))
        metrics = start.learned(examples, self.work, self.rng)
        weights[kept] = metrics[0].factors
        leaves, order = Leaves.of(features, weights, self.work.leaf)
        ridges = [solved(metrics, examples)]
        if self.work.ridges > 1:
            # Along principal axes, the same kernel sees the contrasts between correlated columns.
            weighted = centred[:4000, kept] * weights[kept]
            variances, axes = np.linalg.eigh(weighted.T @ weighted / len(weighted))
            axes /= np.sqrt(np.maximum(variances, 0) + 1e-3 * variances[-1] + 1e-12)
            turn = np.ascontiguousarray(weights[kept, None] * axes[:, ::-1][:, :_TURNED_AXES])
            start = replace(start, base=turn, groups=np.arange(turn.shape[1]))
            even = replace(examples, variances=np.zeros(len(centred)))
            ridges.append(solved(start.learned(even, self.work, self.rng), even))
        return leaves, order, ridges, weights * np.abs(centred).mean(axis=0)


def _trimmed(model: ColumnModel) -> ColumnModel:
    """Without its feature map, or the rows of its kernels, if the blend turned out to need none."""
    weights, count = model.blend.weights, len(model.ridges)
    if model.feature_map is not None and not weights[:, -count - 1].any():
        weights = np.delete(weights, -count - 1, axis=1)
        model = replace(model, blend=replace(model.blend, weights=weights), feature_map=None)
    if model.smoother is not None or (count and weights[:, -count:].any()):
        return model
    leaves = Leaves(np.zeros((0, 0)), np.zeros(0), np.zeros(1, np.int64))
    blend = replace(model.blend, weights=weights[:, : weights.shape[1] - count])
    rows, fills = np.zeros(0, np.int64), np.zeros(0, np.float32)
    return replace(model, rows=rows, fills=fills, leaves=leaves, ridges=(), blend=blend)
