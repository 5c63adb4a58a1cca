"""Fitting a grouped table: the normal models, the table learner, and each column's blend."""

from dataclasses import replace

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.column import Guess
from kernfill.data.table import Table
from kernfill.learners import tabular
from kernfill.learners.base import HeldOut, TableFit
from kernfill.learners.multilevel.column import ColumnModel
from kernfill.learners.multilevel.flat import FlatFit, View
from kernfill.learners.multilevel.layout import Design, Grouped, groups_of
from kernfill.learners.multilevel.panels import MOST_IN_A_ROW, Panel, fit_panels
from kernfill.learners.multilevel.predictor import ROWS_A_BLOCK, MultilevelModel
from kernfill.learners.multilevel.slopes import MixedRegression, Slopes
from kernfill.learners.multilevel.trials import Trial, imitations, plain_trial
from kernfill.learners.multilevel.validation import Fold, Validation, with_known_cells
from kernfill.learners.multilevel.variables import Variables
from kernfill.learners.settings import Settings
from kernfill.learners.tabular.workload import workload_for
from kernfill.numerics.parallel import Resources

MIXED = "mixed"
"""The learner's name for the linear models alone, which is enough for drawing copies."""
_SAMPLE_ROWS = 5_000
"""The normal models and the blends learn from about this many rows. Fills use all of a group's."""
_FEWEST_A_GROUP = 40
_FEWEST_A_COLUMN = 100
_FOLDS = 4
_FEWEST_TO_FOLD = 8
"""With fewer groups, the covariances are not refitted: a fold would take too much of them away."""
_REFITTED_ROWS = 3_000
"""The table learner is refitted for as many folds as hold a quarter of this many rows."""
_FEWEST_FOR_A_TABLE = 50
"""With fewer groups, a table of them shows nothing that the normal model does not."""


def memory_needed(table: Table, settings: Settings, resources: Resources) -> int:
    groups, variables = groups_of(table), min(3 * len(table.names), MOST_IN_A_ROW)
    largest = np.unique(groups[groups[:, 0] >= 0, 0], return_counts=True)[1].max(initial=1)
    block = min(len(groups), ROWS_A_BLOCK + int(largest))
    own = 8 * 6 * (table.codes.size + block * variables**2)
    if settings.learner == MIXED:
        return own
    return own + tabular.memory_needed(table, settings, max(resources.memory - own, 0))


def fit_groups(table: Table, settings: Settings, resources: Resources) -> TableFit:
    rng = np.random.default_rng(settings.seed)
    given = Grouped.of(table)
    design = Design.of(given)
    whole = design.spread(given)
    sampled = _sampled(whole, rng)
    sample = replace(whole[sampled], origin=np.arange(len(sampled)))
    variables = Variables.of(sample.codes, table.spaces)

    linear, residuals = settings.learner == MIXED, np.full(whole.codes.shape, np.nan)
    fits: list[FlatFit] = []
    by_table: dict[int, HeldOut] = {}
    if not linear:
        # The table learner gets no more rows than it would use, so that the sample is among them.
        luck = rng.random(len(whole)) - np.isin(np.arange(len(whole)), sampled)
        most = max(workload_for(table, settings, resources.memory)[0].rows, len(sample))
        taught = np.sort(np.argsort(luck)[:most])
        view = View.of(whole.depth, variables, design, whole)
        fits.append(FlatFit.of(view, table, whole[taught], settings, resources))
        for column, own in fits[0].held_out.items():
            rows = taught[own.rows]
            if table.spaces[column].ordered:
                residuals[rows, column] = whole.codes[rows, column] - own.estimate.scores[:, 0]
            if design.levels[column] == whole.depth:
                by_table[column] = _among(own, rows, sampled)
        for level in np.unique(design.levels[np.isnan(whole.codes).any(axis=0)]).tolist():
            if level < whole.depth and sample.nest.counts[level] >= _FEWEST_FOR_A_TABLE:
                view = View.of(level, variables, design, sample)
                fits.append(FlatFit.of(view, table, sample, settings, resources))
                held_out = fits[-1].held_out.items()
                by_table |= {c: own for c, own in held_out if design.levels[c] == level}

    columns = range(len(table.names))
    # Each column's chance is its own, whatever its position.
    rngs = [np.random.default_rng([settings.seed, *name.encode()]) for name in table.names]
    trials = [
        [
            plain_trial(design, sample, column, by_table.get(column)),
            *imitations(design, whole, sample, column, rngs[column]),
        ]
        for column in columns
    ]
    panels = fit_panels(variables, design, sample)
    level, folds = _folds(panels, design, sample, trials, rng, resources)
    runs = np.array([any(trial.refits for trial in own) for own in trials])
    if runs.any() and not linear:
        for at in range(min(-(-_REFITTED_ROWS // len(sample)), _FOLDS)):
            groups = whole.nest.groups[:, level]
            hidden = np.isin(groups, groups[sampled[folds[at].rows]])[:, None] & runs
            if np.isfinite((shown := whole.without(hidden)[taught]).codes).any(axis=0).all():
                flat = FlatFit.of(fits[0].flat.view, table, shown, settings, resources).flat
                folds[at] = replace(folds[at], flat=flat)
    validation = Validation(
        design, sample, residuals[sampled], folds, level, linear, resources.alone()
    )
    varying = variables[design.levels[variables.columns] == whole.depth]

    def fit_column(column: int) -> tuple[ColumnModel, HeldOut]:
        model = ColumnModel.unweighed(
            column, table.spaces[column], variables, whole.codes[:, column]
        )
        codes, left = sample.codes[:, column], residuals[sampled, column]
        number = table.spaces[column].ordered and design.levels[column] == whole.depth
        if number and np.isfinite(codes if linear else left).any():
            others, free = (own[own.columns != column] for own in (variables, varying))
            slopes = None if linear else Slopes.of(left, free, sample)
            mixed = MixedRegression.of(codes, others, free, sample)
            model = replace(model, mixed=mixed, slopes=slopes)
        model, held_out = validation.run(model, trials[column], by_table.get(column), rngs[column])
        held_out = replace(held_out, rows=sampled[held_out.rows])
        if design.levels[column] < whole.depth:
            held_out = with_known_cells(held_out, model, given, design.levels[column], rngs[column])
        held_out = replace(held_out, rows=whole.origin[held_out.rows])
        return model, held_out[np.argsort(held_out.rows)]

    models, tests = zip(*resources.map(fit_column, columns, "Weighing groups"), strict=True)
    flats = tuple(own.flat for own in fits)
    in_order = residuals[np.argsort(whole.origin)]
    predictor = MultilevelModel(table, in_order, design, panels, flats, models)
    influence = _correlated(variables, sample) if linear else fits[0].influence
    return TableFit(predictor, tests, influence, notes=_notes(table, design, given))


def _correlated(variables: Variables, rows: Grouped) -> Floats:
    """(columns, columns): each one's shares of its squared correlations with the others."""
    values = np.nan_to_num(variables.read(rows.codes))
    values /= np.linalg.norm(values, axis=0) + 1e-12
    owners = variables.columns == np.arange(rows.codes.shape[1])[:, None]
    squares = owners @ (values.T @ values) ** 2 @ owners.T * (1 - np.eye(len(owners)))
    shares: Floats = squares / (squares.sum(axis=1, keepdims=True) + 1e-300)
    return shares


def _notes(table: Table, design: Design, given: Grouped) -> list[Guess]:
    """Of the columns with gaps that are taken to be constant."""
    constant = np.flatnonzero((design.levels < given.depth) & np.isnan(given.codes).any(axis=0))
    names = ", ".join(repr(table.names[column]) for column in constant)
    finding, reason = (
        f"each group gets one value of {names}",
        "a group's rows agree wherever they have one",
    )
    return [Guess(finding, reason, notable=True)] * bool(names)


def _sampled(rows: Grouped, rng: np.random.Generator) -> Ints:
    """Whole groups, or parts of large ones; with more for any column that they hardly have."""
    if len(rows) <= _SAMPLE_ROWS:
        return np.arange(len(rows))
    leaves, count = rows.nest.leaves, rows.nest.counts[-1]
    most = max(_FEWEST_A_GROUP, _SAMPLE_ROWS // count)
    eligible = rng.random(len(rows)) * np.bincount(leaves)[leaves] < most
    # Groups are taken in runs, so that those within one outer group come together.
    turns = rng.permutation(count // 8 + 1)[leaves // 8]
    order = np.argsort(turns, kind="stable")
    chosen = eligible & (turns <= turns[order[eligible[order]][:_SAMPLE_ROWS][-1]])
    for seen in ~np.isnan(rows.codes.T):
        if (lacking := _FEWEST_A_COLUMN - np.sum(seen & chosen)) > 0:
            chosen[order[(seen & ~chosen)[order]][:lacking]] = True
    return np.flatnonzero(chosen)


def _among(held_out: HeldOut, rows: Ints, sampled: Ints) -> HeldOut:
    """The cells in these `rows` that the sample has, counted through the sample."""
    return replace(held_out, rows=sampled.searchsorted(rows))[
        np.flatnonzero(np.isin(rows, sampled))
    ]


def _folds(
    panels: tuple[Panel, ...],
    design: Design,
    rows: Grouped,
    trials: list[list[Trial]],
    rng: np.random.Generator,
    resources: Resources,
) -> tuple[int, list[Fold]]:
    """Of whole groups, at the outermost level at which some column lacks whole groups."""
    gaps = np.asarray(np.isnan(rows.codes).any(axis=0))
    levels = [trial.level for own, has in zip(trials, gaps, strict=True) if has for trial in own]
    level = min([rows.depth - 1, *levels])
    count = rows.nest.counts[level]
    numbers = rng.permutation(count)[rows.nest.groups[:, level]] % _FOLDS

    def fold(own: Bools) -> Fold:
        if count < _FEWEST_TO_FOLD:
            return Fold(own, panels, None)
        others = rows[~own]
        return Fold(own, [panel.refitted(design, others) for panel in panels], None)

    return level, resources.map(fold, [numbers == at for at in range(_FOLDS)])
