"""Fitting one column's model. Each pass is kept only as far as it helps on held-out cells."""

from dataclasses import dataclass, replace

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.learners.base import HeldOut
from kernfill.learners.settings import Settings
from kernfill.learners.tabular.blend import Blend, held_out_blend
from kernfill.learners.tabular.coding import CLASSES, LabelCoding
from kernfill.learners.tabular.column import (
    Asked,
    ColumnModel,
    Support,
    finished,
    gathered,
    in_full,
    neighbours,
)
from kernfill.learners.tabular.density import targets
from kernfill.learners.tabular.leaves import Leaves
from kernfill.learners.tabular.plan import LABEL_SCORES, Plan
from kernfill.learners.tabular.ridge import (
    Examples,
    Ridge,
    Variants,
    learn_design,
    solve_design,
    solve_given,
)
from kernfill.learners.tabular.smoother import Lessons, fit_smoother
from kernfill.learners.tabular.spread import Spread, clues

_LEAST_ROWS = 30
_TURNED_AXES = 32


@dataclass(frozen=True, eq=False)
class Trial:
    """The cells that a column learns from, each of which is also held out."""

    rows: Ints
    folds: Ints
    hidden: Bools
    """The cells of its row that are held out along with each."""
    wide: Floats | None
    """The held-out guesses from all the table's columns."""


@dataclass(frozen=True, eq=False)
class ColumnFit:
    model: ColumnModel
    held_out: HeldOut
    """Its rows count through the support, and its columns through the panel."""
    influence: Floats
    """Over the panel's columns."""


@dataclass(frozen=True, eq=False)
class _Ridges:
    leaves: Leaves
    order: Ints
    solved: list[tuple[Ridge, Floats]]
    reliance: Floats
    """How much each feature counts."""


def fit_column(
    support: Support,
    column: int,
    trial: Trial,
    settings: Settings,
    plan: Plan,
    rng: np.random.Generator,
) -> ColumnFit:
    density, coding = support.density, support.density.coding
    own, is_own = coding[column], np.arange(len(coding)) == column
    seen, wide = trial.rows, trial.wide
    asked = taught = Asked.of(support, support.rows[seen].blanked(is_own), trial.folds)
    guesses, each = density.candidates(asked.beliefs, column)
    variances = density.variances(each, column)
    usual = float(variances.mean())
    truth = targets(coding, support.rows[seen], column)

    # A label's variance says how mixed its class is there, which is signal rather than noise.
    doubts = np.zeros(len(seen)) if isinstance(own, LabelCoding) else variances / usual
    examples = Examples(taught.features, truth, doubts)
    # A kernel of the user's is solved by a routine that leaves out the cell alone.
    hidden = trial.hidden & (settings.kernel is None)
    if (varied := np.asarray(hidden.any(axis=1))).any():
        asked = Asked.of(support, taught.rows.blanked(hidden), trial.folds)
        guesses, each = density.candidates(asked.beliefs, column)
        variances = density.variances(each, column)

    learnable = len(coding) > 1 and bool(np.ptp(support.rows.keys[seen, column]) > 0)
    # Who names the learner, its kernel or its penalty gets kernel ridge alone.
    named = settings.learner != "auto" or settings.kernel or settings.penalty is not None
    ridge_only = bool(named) and learnable and len(seen) >= 4
    enough = learnable and len(seen) >= _LEAST_ROWS
    mostly_rare = truth.shape[1] == CLASSES and truth[:, -1].mean() > 0.5
    if ridge_only or (enough and not mostly_rare):
        variants = Variants(np.flatnonzero(varied), asked.features[varied])
        ridges = _fit_ridges(examples, variants, coding.owners, column, settings, plan, rng)
    else:
        ridges = _no_ridges(examples, coding.owners != column)

    order, leaves = ridges.order, ridges.leaves
    seen, asked, truth, variances = seen[order], asked[order], truth[order], variances[order]
    rows, each, features = support.rows[seen], each[:, order], taught.features[order]
    left_out = [predictions for _, predictions in ridges.solved]
    candidates = gathered(own, guesses[:, order], None if wide is None else wide[order], left_out)
    if not isinstance(own, LabelCoding):
        candidates[0] = -truth / max(1, len(truth) - 1)  # the mean of the other cells
    if ridge_only:
        blend, blended = Blend.last_of(len(candidates)), candidates[-1]
    else:
        blend, blended = _blended(candidates, truth, variances, wide is not None and not enough)

    outputs = len(own.order) if isinstance(own, LabelCoding) else 1
    size = own.size if isinstance(own, LabelCoding) else 1
    graded = np.sort(rng.permutation(len(seen))[: max(200, LABEL_SCORES // size)])
    candidates, each, variances = candidates[:, graded], each[:, graded], variances[graded]
    prior = in_full(own, blended[graded])
    outcomes = rows.keys[graded][:, [column]]
    if isinstance(own, LabelCoding):
        outcomes = (outcomes == np.arange(outputs)).astype(np.float32)
    found = None
    if enough and not ridge_only:
        asked = asked[graded]
        homes = np.where(varied[order[graded]], leaves.find(asked.features), leaves.holding(graded))
        lessons = Lessons(asked.queries(column, variances, usual), prior, outcomes, graded, homes)
        among = neighbours(own, features, rows, column, leaves)
        found = fit_smoother(lessons, leaves, among, plan, rng)
    smoother, smoothed = found or (None, None)

    spread = None
    if not isinstance(own, LabelCoding):
        final = (prior if smoothed is None else smoothed.applied(prior))[:, 0]
        evidence = clues(candidates[1:], each, final, smoothed)
        spread = Spread.of(evidence, len(each), final - outcomes[:, 0])
    estimate = finished(own, spread, candidates, each, prior, smoothed)
    shared = np.flatnonzero(hidden.any(axis=0))
    held_out = HeldOut(seen[graded], estimate, shared, hidden[np.ix_(order[graded], shared)])

    solved = tuple(ridge for ridge, _ in ridges.solved)
    fills = features[rows.gaps[:, coding.owners]]
    model = ColumnModel(column, seen, fills, leaves, solved, blend, smoother, usual, spread)
    influence = np.bincount(coding.owners, ridges.reliance)
    return ColumnFit(_trimmed(model), held_out, influence / (influence.sum() or 1))


def _blended(
    candidates: Floats, truth: Floats, variances: Floats, favour_last: bool
) -> tuple[Blend, Floats]:
    """The blend, and its held-out answers."""
    blend = Blend.of(candidates - truth, variances)
    blended = held_out_blend(blend, candidates, truth, variances)
    # A few cells choose weights badly, while the wide candidate has learned from every column.
    last_error, error = (np.sum((guess - truth) ** 2) for guess in (candidates[-1], blended))
    if favour_last and last_error < 2 * error:
        return Blend.last_of(len(candidates)), candidates[-1]
    return blend, blended


def _fit_ridges(
    examples: Examples,
    variants: Variants,
    owners: Ints,
    column: int,
    settings: Settings,
    plan: Plan,
    rng: np.random.Generator,
) -> _Ridges:
    others = owners != column
    kept = np.flatnonzero(others)
    noise = None if settings.penalty is None else 1 / settings.penalty
    if settings.kernel is not None:
        reliance = _no_ridges(examples, others).reliance
        leaves, order = Leaves.of(examples.features, reliance, plan.leaf)
        given = solve_given(settings.kernel, noise, kept, examples[order], leaves)
        return _Ridges(leaves, order, [given], reliance)

    groups = np.unique(owners[kept], return_inverse=True)[1]
    designs = [
        learn_design(examples, kept, groups, np.ones(len(kept), np.float32), noise, plan, rng)
    ]
    weights = np.zeros(len(owners))
    weights[kept] = designs[0].metric.weights
    centred = examples.features - examples.features.mean(axis=0)
    if plan.ridges > 1:
        # Along principal axes, the same kernel sees the contrasts between correlated columns.
        weighted = centred[:4000, kept] * weights[kept]
        variances, axes = np.linalg.eigh(weighted.T @ weighted / len(weighted))
        axes = (axes / np.sqrt(np.maximum(variances, 0) + 1e-3 * variances[-1] + 1e-12))[:, ::-1]
        turn = np.ascontiguousarray(weights[kept, None] * axes[:, :_TURNED_AXES])
        even = replace(examples, doubts=np.zeros(len(centred)))
        designs.append(learn_design(even, kept, np.arange(turn.shape[1]), turn, noise, plan, rng))
    leaves, order = Leaves.of(examples.features, weights, plan.leaf)
    ordered = examples[order]
    even = replace(ordered, doubts=np.zeros(len(order)))
    variants = replace(variants, positions=np.argsort(order)[variants.positions])
    pairs = zip(designs, (ordered, even), strict=False)
    solved = [solve_design(*pair, leaves, variants) for pair in pairs]
    return _Ridges(leaves, order, solved, weights * np.abs(centred).mean(axis=0))


def _no_ridges(examples: Examples, others: Bools) -> _Ridges:
    """One leaf, and squared correlations in place of a metric."""
    features, outputs = (
        (part - part.mean(axis=0)) / (part.std(axis=0) + 1e-6)
        for part in (examples.features, examples.targets)
    )
    reliance = ((features.T @ outputs / len(features)) ** 2).max(axis=1) * others
    return _Ridges(*Leaves.of(features, reliance, len(features)), [], reliance)


def _trimmed(model: ColumnModel) -> ColumnModel:
    """Without the rows of its kernels, if the blend turned out to need none."""
    weights, count = model.blend.weights, len(model.ridges)
    if model.smoother is not None or (count and weights[:, -count:].any()):
        return model
    leaves = Leaves(np.zeros((0, 0)), np.zeros(0), np.zeros(1, np.int64))
    blend = replace(model.blend, weights=weights[:, : weights.shape[1] - count])
    rows, fills = np.zeros(0, np.int64), np.zeros(0, np.float32)
    return replace(model, rows=rows, fills=fills, leaves=leaves, ridges=(), blend=blend)
