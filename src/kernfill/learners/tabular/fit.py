"""Fitting a table: choose its rows and panels, then spread bags and columns over the workers."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.data.spaces import Categorical, Scalar
from kernfill.data.table import Table
from kernfill.learners.base import HeldOut, TableFit
from kernfill.learners.settings import Settings
from kernfill.learners.tabular.coding import Coding, LabelCoding, NumberCoding, Rows
from kernfill.learners.tabular.column import Support
from kernfill.learners.tabular.column_fit import ColumnFit, Trial, fit_column
from kernfill.learners.tabular.companions import Gaps
from kernfill.learners.tabular.density import assemble, fit_member
from kernfill.learners.tabular.plan import PANEL_COLUMNS, Plan, plan_for, simultaneous_columns
from kernfill.learners.tabular.predictor import Panel, TableModel, from_signal, in_space, signals
from kernfill.learners.tabular.twins import Twins, find_twins
from kernfill.learners.tabular.wide import LeftOut, fit_loadings, panels
from kernfill.numerics.parallel import Resources, blas_threads

_ROWS, _MEMBER, _LEVELS, _COLUMN = range(4)
"""Each use of chance has its own stream, so that the order of the work does not matter."""


@dataclass(frozen=True, eq=False)
class _Part:
    """A panel before it is fitted."""

    columns: Ints
    own: Ints
    """Places in `columns`."""
    coding: Coding
    rows: Rows


def fit_table(table: Table, settings: Settings, resources: Resources) -> TableFit:
    plan = plan_for(table, settings, resources.memory)
    jobs = min(resources.jobs, simultaneous_columns(table, settings, plan, resources.memory))
    # BLAS rounds differently on several threads, and the mixtures would amplify that.
    with blas_threads(1):
        return _fit(table, settings, plan, replace(resources, jobs=jobs))


def _fit(table: Table, settings: Settings, plan: Plan, resources: Resources) -> TableFit:
    # Columns are taken by name and rows by content, so that their order changes nothing.
    order = np.argsort(np.array(table.names), kind="stable")
    chosen = _chosen_rows(table.codes, plan.rows, _rng(settings, _ROWS))
    codes = table.codes[chosen]
    codings = [_coding(own, space) for own, space in zip(codes.T, table.spaces, strict=True)]
    shuffled = _by_content(codes, codings, order)[_rng(settings, _ROWS).permutation(len(codes))]
    chosen, codes = chosen[shuffled], codes[shuffled]

    loadings, wide, groups = None, None, [(order, order[:0])]
    if len(order) > PANEL_COLUMNS:
        plain = signals([codings[column] for column in order], codes[:, order])
        loadings, left_out = fit_loadings(plain)
        wide = LeftOut(plain, left_out, order)
        groups = [(order[own], order[guests]) for own, guests in panels(plain)]
    parts = [_part(own, guests, codings, codes) for own, guests in groups]

    twins = {
        (index, place): found
        for index, part in enumerate(parts)
        for place, found in find_twins(part.rows.keys, part.own, len(part.coding.numbers)).items()
    }
    clearest = max(twins.values(), key=lambda found: found.lacking, default=None)
    folds = np.arange(len(codes)) % plan.folds if clearest is None else clearest.folds(plan.folds)

    members = plan.members
    tasks = [(part, member) for part in range(len(parts)) for member in range(members)]
    work = partial(_fit_member, parts, folds, settings, plan)
    bags = resources.spread(work, tasks, "Fitting mixtures")

    def support_of(index: int) -> Support:
        part, own = parts[index], bags[index * members : (index + 1) * members]
        rng = _rng(settings, _LEVELS, index)
        return Support(assemble(part.coding, part.rows, folds, plan, own, rng), part.rows)

    supports = resources.map(support_of, range(len(parts)))
    tasks = [(index, place) for index, part in enumerate(parts) for place in part.own.tolist()]
    places = [part.columns for part in parts]
    gaps = Gaps(np.isnan(codes))
    fit_one = partial(_fit_column, supports, places, folds, gaps, twins, wide, settings, plan)
    fits = dict(zip(tasks, resources.spread(fit_one, tasks, "Fitting columns"), strict=True))

    held_out, influence = {}, np.zeros((len(order), len(order)))
    for (index, place), fit in fits.items():
        column = int(places[index][place])
        influence[column, places[index]] = fit.influence
        held_out[column] = _in_table(fit.held_out, chosen, places[index], table.spaces[column])
    fitted = tuple(
        Panel(
            part.columns, support.density, tuple(fits[index, at].model for at in part.own.tolist())
        )
        for index, (part, support) in enumerate(zip(parts, supports, strict=True))
    )
    model = TableModel(table.spaces, codes, fitted, loadings, order)
    return TableFit(model, [held_out[column] for column in range(len(order))], influence)


def _rng(settings: Settings, *stream: int) -> np.random.Generator:
    return np.random.default_rng([settings.seed, *stream])


def _chosen_rows(codes: Floats, most: int, rng: np.random.Generator) -> Ints:
    """A sample, with further rows for any column that is so empty that the sample misses it."""
    if len(codes) <= most:
        return np.arange(len(codes))
    chosen = np.zeros(len(codes), bool)
    chosen[rng.choice(len(codes), most, replace=False)] = True
    enough = max(30, most // codes.shape[1] // 4)
    for column in codes.T:
        if (lacking := enough - np.sum(~np.isnan(column[chosen]))) > 0:
            chosen[rng.permutation(np.flatnonzero(~np.isnan(column) & ~chosen))[:lacking]] = True
    return np.flatnonzero(chosen)


def _coding(codes: Floats, space: Scalar) -> NumberCoding | LabelCoding:
    seen = codes[~np.isnan(codes)]
    if isinstance(space, Categorical):
        return LabelCoding.of(seen, space)
    return NumberCoding.of(seen, space)


def _by_content(codes: Floats, codings: list[NumberCoding | LabelCoding], order: Ints) -> Ints:
    keys = [
        coding.ranks(own) if isinstance(coding, LabelCoding) else own
        for own, coding in ((codes[:, column], codings[column]) for column in order)
    ]
    return np.lexsort(keys)


def _part(
    own: Ints, guests: Ints, codings: list[NumberCoding | LabelCoding], codes: Floats
) -> _Part:
    members = [(column, codings[column]) for column in (*own.tolist(), *guests.tolist())]
    numbers = {column: coding for column, coding in members if isinstance(coding, NumberCoding)}
    labels = {column: coding for column, coding in members if isinstance(coding, LabelCoding)}
    columns = np.array([*numbers, *labels])
    coding = Coding(tuple(numbers.values()), tuple(labels.values()))
    places = np.flatnonzero(np.isin(columns, own))
    return _Part(columns, places, coding, coding.rows(codes[:, columns]))


def _fit_member(
    parts: list[_Part], folds: Ints, settings: Settings, plan: Plan, task: tuple[int, int]
) -> tuple[list[Floats], list[Floats]]:
    part, member = parts[task[0]], task[1]
    return fit_member(part.coding, part.rows, folds, plan, member, _rng(settings, _MEMBER, *task))


def _fit_column(
    supports: list[Support],
    places: list[Ints],
    folds: Ints,
    gaps: Gaps,
    twins: dict[tuple[int, int], Twins],
    wide: LeftOut | None,
    settings: Settings,
    plan: Plan,
    task: tuple[int, int],
) -> ColumnFit:
    support, columns, place = supports[task[0]], places[task[0]], task[1]
    rng, column, guesses = _rng(settings, _COLUMN, *task), columns[place], None
    seen: Ints = np.flatnonzero(~gaps.cells[:, column])
    hidden = gaps.borrowed(column, rng)
    if task in twins:
        seen = twins[task].thinned(seen, rng)
    if wide is not None:
        guesses = from_signal(support.density.coding[place], wide.guesses(column, hidden)[seen])
    trial = Trial(seen, folds[seen], hidden[np.ix_(seen, columns)], guesses)
    return fit_column(support, place, trial, settings, plan, rng)


def _in_table(held_out: HeldOut, chosen: Ints, columns: Ints, space: Scalar) -> HeldOut:
    """With the table's own numbers, rows in order. A column seen once has nothing to hold out."""
    rows = chosen[held_out.rows]
    own = replace(held_out, rows=rows, companions=columns[held_out.companions])
    own = own[np.argsort(rows)[: len(rows) if len(rows) > 1 else 0]]
    return replace(own, estimate=in_space(space, own.estimate))
