"""Fitting a wide table. Each observed cell is hidden in one of a few folds, fitted afresh."""

from dataclasses import dataclass
from typing import cast

import numpy as np
from scipy import sparse

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.table import Table
from kernfill.learners.base import HeldOut, TableFit
from kernfill.learners.settings import Settings
from kernfill.learners.tabular.workload import PANEL_COLUMNS
from kernfill.learners.wide.completion import complete, nearest_columns, unit_columns
from kernfill.learners.wide.ensemble import Ensemble, Evidence, LogScale, Stack
from kernfill.learners.wide.predictor import MOST_CLASSES, MatrixCoding, WideModel
from kernfill.numerics.parallel import Resources, blas_threads

_MOST_ROWS = 3000  # the cost grows as their square
_ROWS_A_COLUMN = 1  # with more, the mixtures and kernels of each column are more accurate
_FOLDS = {"quick": 4, "normal": 10, "thorough": 16}  # fewer hide more, and so are pessimistic
_HELD_OUT_ROWS = 300  # of a column: enough to calibrate it, so later folds are skipped
_PENALTIES = 0.2 * 3.0 ** np.arange(-7, 4)  # the search starts at 0.2
_SEARCHED, _SEARCHED_LAST = 2500, 25_000  # columns at a time, in a fold and in the last fit
_LEAST_SKEWED = 0.1  # of the columns, for logarithms to be worth twice the time
_BYTES_A_CELL = 400


def refusal(table: Table, settings: Settings, memory: int) -> str | None:
    rows, columns = table.codes.shape
    if settings.kernel is not None or settings.penalty is not None:
        return "the method is fixed"
    if columns <= PANEL_COLUMNS or not 4 <= rows <= min(_ROWS_A_COLUMN * columns, _MOST_ROWS):
        return "it is not a table of many columns and few rows"
    return "it needs more memory" if memory_needed(table) > memory else None


def memory_needed(table: Table) -> int:
    width = sum(min(len(space.labels), MOST_CLASSES) or 1 for space in table.spaces)
    return (_BYTES_A_CELL * len(table.codes) + 4000) * width + 40 * len(table.codes) ** 2


def fit_table(table: Table, settings: Settings, resources: Resources) -> TableFit:
    # BLAS rounds differently on several threads, which could change a choice of neighbours.
    with blas_threads(1):
        return _fit(table, settings, resources)


def _fit(table: Table, settings: Settings, resources: Resources) -> TableFit:
    coding, rng = MatrixCoding.of(table), np.random.default_rng(settings.seed)
    values = coding.matrix(table.codes)
    order = np.lexsort(values.T[:1000].astype(np.float32))  # so that the rows' own changes nothing
    values, count = values[order], _FOLDS[settings.effort]
    folds = _folds(np.isnan(values), coding.owners, count, rng)
    count = min(count, max(2, -(-count * _HELD_OUT_ROWS // len(values))))
    skewed = LogScale.skewed(values[:, : len(coding.numbers)]).sum() / values.shape[1]
    views = [values, LogScale.of(values)(values)] if skewed >= _LEAST_SKEWED else [values]
    penalties = resources.map(lambda view: _best_penalty(view, folds == 0), views)

    def tested_in(fold: int) -> Evidence:
        shown = np.where(folds == fold, np.nan, values)
        return Ensemble.of(shown, penalties, _SEARCHED).evidence(shown, folds == fold, np.float32)

    by_fold = resources.spread(tested_in, range(count), "Fitting folds")
    evidence = Evidence(*map(np.hstack, zip(*by_fold, strict=True)))
    cells = np.concatenate([np.flatnonzero(folds == fold) for fold in range(count)])
    stack, (means, spreads) = Stack.of(evidence, values.flat[cells]), np.zeros((2, *values.shape))
    means.flat[cells], spreads.flat[cells] = stack(evidence)
    del by_fold, evidence
    model = WideModel(coding, Ensemble.of(values, penalties, _SEARCHED_LAST), stack)

    back = np.argsort(order)
    tested = ((folds >= 0) & (folds < count))[np.ix_(back, coding.starts)]
    estimates = coding.estimates(means[back], spreads[back], tested)
    held_out = list(map(HeldOut, map(np.flatnonzero, tested.T), estimates))
    return _WideFit(model, held_out, np.zeros(0), common_spread=True)


@dataclass(frozen=True, eq=False)
class _WideFit(TableFit):
    """A matrix of influences would be quadratic in the columns, so each is found when asked."""

    def influence_on(self, data: Table, target: int) -> dict[str, float]:
        model = cast(WideModel, self.predictor)
        at, owners = model.coding.starts[target], model.coding.owners
        plain = model.ensemble.plain
        matrix, near = plain.covariances[at], owners[plain.neighbours[at]]
        shares = matrix[-1, :-1] ** 2 / (matrix.diagonal()[:-1] + 1e-12)
        pairs = zip(near[::-1].tolist(), shares[::-1].tolist(), strict=True)
        return {data.names[column]: share for column, share in pairs if column != target}


def _folds(gaps: Bools, owners: Ints, count: int, rng: np.random.Generator) -> Ints:
    """Each observed cell's fold, −1 in a gap. Columns that go missing together share theirs."""
    from scipy.sparse.csgraph import connected_components

    rows, columns = gaps.shape
    vectors = (
        unit_columns(gaps - gaps.mean(axis=1, keepdims=True))[0] * (gaps.sum(axis=0) > 0)[:, None]
    )
    near = nearest_columns(vectors, 4, _SEARCHED)
    likeness = np.array([np.sum(vectors * vectors[other], axis=1) for other in near.T]).T
    # Past what the likest of so many columns reaches by chance.
    least = max(0.5, np.sqrt(4 * np.log(columns) / rows))
    joined = (likeness > least) & (gaps.sum(axis=0) > 4)[:, None]
    ends = owners[np.nonzero(joined)[0]], owners[near[joined]]
    graph = sparse.coo_array((np.ones(len(ends[0])), ends), shape=(owners.max() + 1,) * 2)
    groups = connected_components(graph, directed=False)[1][owners]
    leaders = np.unique(groups, return_index=True)[1][groups]
    # A column's observed cells are dealt out evenly.
    turns = np.argsort(np.argsort(rng.random(gaps.shape) + gaps, axis=0), axis=0)
    folds = (turns + rng.integers(count, size=columns))[:, leaders] % count
    # A column whose cells would all be hidden at once is not held out.
    alone = np.where(gaps, count, folds).min(axis=0) == np.where(gaps, -1, folds).max(axis=0)
    return np.where(gaps | alone, -1, folds)


def _best_penalty(values: Floats, hidden: Bools) -> float:
    """Walk the ladder from its usual rung for as long as the hidden cells' error falls."""
    columns = slice(None, None, 1 + values.shape[1] // (2 * _SEARCHED))
    values, hidden = values[:, columns], hidden[:, columns]
    shown = np.where(hidden, np.nan, values)

    def error(rung: int) -> float:
        misses = complete(shown, _PENALTIES[rung], 0).rows[hidden] - values[hidden]
        return float(np.sum(np.sqrt(misses**2 + 0.25)))  # near the mean of the columns' own RMSEs

    best = int(np.searchsorted(_PENALTIES, 0.2))
    least, first = error(best), best
    for step in (-1, 1):
        while 0 <= best + step < len(_PENALTIES) and (tried := error(best + step)) < least:
            best, least = best + step, tried
        if best != first:
            break
    return float(_PENALTIES[best])
