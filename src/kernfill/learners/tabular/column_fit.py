"""Fitting one column's model. Each pass is kept only as far as it helps on held-out cells."""

from dataclasses import dataclass, replace

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.learners.base import HeldOut
from kernfill.learners.settings import Settings
from kernfill.learners.tabular.blend import Blend, fit_blend
from kernfill.learners.tabular.coding import LabelCoding
from kernfill.learners.tabular.column import ColumnModel, Passes, Spread, TrainingRows, gathered
from kernfill.learners.tabular.leaves import Leaves
from kernfill.learners.tabular.ridge import Examples, Metric, Ridge, solve_given
from kernfill.learners.tabular.smoother import fit_smoother
from kernfill.learners.tabular.workload import LABEL_SCORES, Workload

_LEAST_ROWS = 30  # with fewer, a learned kernel only fits noise
_TURNED_AXES = 32  # later principal axes are noise, and each costs time

ColumnFit = tuple[ColumnModel, HeldOut, Floats]
"""With the influence of each column. Rows and columns count through the training rows' own."""


@dataclass(frozen=True, eq=False)
class ColumnFitter:
    training: TrainingRows
    column: int
    settings: Settings
    work: Workload
    rng: np.random.Generator

    def fit(self, seen: Ints, folds: Ints, hidden: Bools, extra: list[Floats]) -> ColumnFit:
        """Learn from the `seen` rows, each of which is also held out.

        `hidden` (seen rows by columns) are the cells that are held out along with each. `extra`
        are out-of-fold candidates from outside the panel.
        """
        training, column, settings = self.training, self.column, self.settings
        density, coding, keys = training.density, training.density.coding, training.rows.keys
        own, rows = coding.columns[column], training.rows[seen]
        rows = rows.blanked(np.arange(keys.shape[1]) == column)
        asked = taught = training.queries(rows, folds)
        guesses, each, variances = density.candidates(asked.posterior, column)
        usual, truth = float(variances.mean()), own.targets(keys[seen, column])
        # A label's variance says how mixed its class is there, which is signal rather than noise.
        noises = variances / usual * (not isinstance(own, LabelCoding))
        # A kernel of the user's is solved by a routine that leaves out the cell alone.
        hidden = hidden & (settings.kernel is None)
        if (masked := np.asarray(hidden.any(axis=1))).any():
            asked = training.queries(rows.blanked(hidden), folds)
            guesses, each, variances = density.candidates(asked.posterior, column)

        learnable = keys.shape[1] > 1 and bool(np.ptp(keys[seen, column]) > 0)
        # Who names the learner, its kernel or its penalty gets kernel ridge alone.
        named = settings.learner != "auto" or settings.kernel or settings.penalty is not None
        ridge_only = bool(named) and learnable and len(seen) >= 4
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
        model = ColumnModel(column, seen, fills, leaves, ridges, blend, None, usual, None)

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
        owners, kernel = self.training.density.coding.owners, self.settings.kernel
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
    """Without the rows of its kernels, if the blend turned out to need none."""
    weights, count = model.blend.weights, len(model.ridges)
    if model.smoother is not None or (count and weights[:, -count:].any()):
        return model
    leaves = Leaves(np.zeros((0, 0)), np.zeros(0), np.zeros(1, np.int64))
    blend = replace(model.blend, weights=weights[:, : weights.shape[1] - count])
    rows, fills = np.zeros(0, np.int64), np.zeros(0, np.float32)
    return replace(model, rows=rows, fills=fills, leaves=leaves, ridges=(), blend=blend)
