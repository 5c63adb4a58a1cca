"""Fitting a table: choose its rows and panels, then spread bags and columns over the workers."""

from dataclasses import replace

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.data.joint_gaps import Gaps, find_clusters
from kernfill.data.table import Table
from kernfill.learners.base import TableFit
from kernfill.learners.settings import Settings
from kernfill.learners.tabular.coding import LabelCoding, RowCoding, coding_of, signals
from kernfill.learners.tabular.column import ColumnFit, ColumnFitter
from kernfill.learners.tabular.density import Density, fit_member
from kernfill.learners.tabular.further import FurtherRows
from kernfill.learners.tabular.predictor import Panel, TableModel, in_space
from kernfill.learners.tabular.rows import LeftOutRows, TrainingRows
from kernfill.learners.tabular.wide import OutOfFold, fit_loadings, panels
from kernfill.learners.tabular.workload import PANEL_COLUMNS, Workload, workload_for
from kernfill.numerics.parallel import Resources, blas_threads

_ROWS, _MEMBER, _LEVELS, _COLUMN, _FURTHER = range(5)
"""Each use of chance has its own stream, so that the order of the work does not matter."""


def fit_table(table: Table, settings: Settings, resources: Resources) -> TableFit:
    work, needed, each = workload_for(table, settings, resources.memory)
    jobs = min(resources.jobs, 1 + max(0, resources.memory - needed) // each)
    # BLAS rounds differently on several threads, and the mixtures would amplify that.
    with blas_threads(1):
        return _fit(table, settings, work, replace(resources, jobs=jobs))


def _fit(table: Table, settings: Settings, work: Workload, resources: Resources) -> TableFit:
    def rng(*stream: int) -> np.random.Generator:
        return np.random.default_rng([settings.seed, *stream])

    # Columns are taken by name and rows by content, so that their order changes nothing.
    order = np.argsort(np.array(table.names), kind="stable")
    chosen = _chosen_rows(table.codes, work.rows, rng(_ROWS))
    codes = table.codes[chosen]
    codings = [coding_of(own, space) for own, space in zip(codes.T, table.spaces, strict=True)]
    pairs = [(codings[column], codes[:, column]) for column in order]
    content = [one.ranks(own) if isinstance(one, LabelCoding) else own for one, own in pairs]
    chosen = chosen[np.lexsort(content)[rng(_ROWS).permutation(len(codes))]]
    codes = table.codes[chosen]

    loadings, wide, groups = None, None, [(order, order[:0])]
    if len(order) > PANEL_COLUMNS:
        plain = signals([codings[column] for column in order], codes[:, order])
        loadings, left_out = fit_loadings(plain)
        wide = OutOfFold(plain, left_out, order)
        groups = [(order[own], order[inputs]) for own, inputs in panels(plain)]
    labelled = np.array([space.labelled for space in table.spaces])
    columns = [own[np.argsort(labelled[own], kind="stable")] for own in map(np.hstack, groups)]
    places = [np.flatnonzero(np.isin(columns[at], own)) for at, (own, _) in enumerate(groups)]
    coded = [RowCoding.of([codings[column] for column in own]) for own in columns]
    rows = [coding.rows(codes[:, own]) for coding, own in zip(coded, columns, strict=True)]

    rest = rng(_FURTHER).permutation(np.delete(np.arange(len(table.codes)), chosen))[: work.further]
    further = [FurtherRows.of(coded[at], table.codes, rest, own) for at, own in enumerate(columns)]

    clusters = {
        (panel, place): found
        for panel, own in enumerate(rows)
        for place, found in find_clusters(own.keys, places[panel], own.warped.shape[1]).items()
    }
    clearest = max(clusters.values(), key=lambda found: found.lacking, default=None)
    folds = np.arange(len(codes)) % work.folds if clearest is None else clearest.folds(work.folds)

    def member_of(task: tuple[int, int]) -> list[Floats]:
        panel, member = task
        kept = rows[panel][(folds != member % work.folds) | (work.folds == 1)]
        return fit_member(coded[panel], kept, work, member < work.folds, rng(_MEMBER, *task))

    def left_out_of(panel: int) -> LeftOutRows:
        own = bags[panel * work.members : (panel + 1) * work.members]
        density = Density.of(coded[panel], own, work.folds)
        density = density.weighed(rows[panel], folds, rng(_LEVELS, panel), resources)
        return LeftOutRows.of(TrainingRows(density, rows[panel]), folds, resources)

    def column_of(task: tuple[int, int]) -> ColumnFit:
        (panel, place), random = task, rng(_COLUMN, *task)
        column, extra = columns[panel][place], []
        seen: Ints = np.flatnonzero(~gaps.cells[:, column])
        hidden = gaps.borrowed(column, random)
        if task in clusters:
            seen = clusters[task].thinned(seen, random)
        if wide is not None:
            extra.append(codings[column].from_signal(wide.guesses(column, hidden)[seen]))
        fitter = ColumnFitter(left_outs[panel], place, settings, work, random)
        hidden, feature_map = hidden[np.ix_(seen, columns[panel])], None
        # Where rows share a gap, further rows of its set would tell what no real gap can know.
        if task not in clusters:
            feature_map = further[panel].learned(place, hidden, work.visits, random)
        return fitter.fit(seen, hidden, extra, feature_map)

    tasks = [(panel, member) for panel in range(len(groups)) for member in range(work.members)]
    bags = resources.spread(member_of, tasks, "Fitting mixtures")
    left_outs, gaps = list(map(left_out_of, range(len(groups)))), Gaps(np.isnan(codes))
    tasks = [(panel, place) for panel, own in enumerate(places) for place in own.tolist()]
    fits = dict(zip(tasks, resources.spread(column_of, tasks, "Fitting columns"), strict=True))

    held_out, influence = {}, np.zeros((len(order), len(order)))
    for (panel, place), (_, own, shares) in fits.items():
        column, at = int(columns[panel][place]), chosen[own.rows]
        influence[column, columns[panel]] = shares
        own = replace(own, rows=at, companions=columns[panel][own.companions])
        own = own[np.argsort(at)[: len(at) if len(at) > 1 else 0]]  # a lone cell grades nothing
        held_out[column] = replace(own, estimate=in_space(table.spaces[column], own.estimate))
    models = [tuple(fits[panel, int(at)][0] for at in own) for panel, own in enumerate(places)]
    fitted = tuple(map(Panel, columns, (own.training.density for own in left_outs), models))
    model = TableModel(table.spaces, codes, fitted, loadings, order)
    return TableFit(model, [held_out[column] for column in range(len(order))], influence)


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
