"""Cells that go missing together, and how to hold out observed cells in the same way.

A cell held out alone leans on cells that the real gaps lack, and so flatters a model:

- on other columns of its row, where a whole page of a survey is skipped (`Gaps`);
- on other rows of its cluster, where no visit of a patient has a height (`Clusters`);
- on the rest of its bundle in a relation: a pair's other layers, or its mirror (`bundled_order`).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.indices import cell_numbers, in_listed_order
from kernfill.data.observations import Cells, Observations

_LEAST_EXCESS = 0.1  # a smaller share of jointly missing cells barely moves a score
_LEAST_DEVIATIONS = 4  # standard errors; many groupings are tried, so chance gets many draws
_FALSE_ALARMS = 0.002  # the chance that independent gaps are taken for joint ones
_MOST_MASKED = 0.5  # the other rows stay whole, for new rows and for draws
_FEW_GAPS = 10  # a column with this many gaps has patterns enough for half of that
_MOST_KEYS = 8  # columns tried as a cluster's key: each costs a sort
_LEAST_GAIN = 0.01  # in agreement, for one more key column; less is overfitting
_LEAST_CLUSTERS = 20  # fewer are broad classes, and one row of each would teach too little
# Of a column within clusters, and that times their size. Past these, each row has much to teach.
_MOST_VARIANCE_WITHIN, _MOST_VARIANCE_LOST = 0.5, 5.0
_MOST_CELLS = 5_000_000  # past this, sorting the cells for each kind of bundle slows the fit
_NO_KEY = -1  # rows with a gap in a key are not alike for lacking it


@dataclass(frozen=True, eq=False)
class Gaps:
    cells: Bools
    """Rows by columns."""

    @cached_property
    def _counts(self) -> Ints:
        return self.cells.sum(axis=0)

    def missing_with(self, column: int) -> Bools:
        """The columns that are missing far more often where this one is than where it is not."""
        from scipy.special import bdtrc

        rows, count = len(self.cells), self._counts[column]
        together = self.cells[self.cells[:, column]].sum(axis=0)
        usual = (self._counts - together) / max(rows - count, 1)
        found: Bools = together > count * (usual + _LEAST_EXCESS)
        found[column] = False
        by_chance = bdtrc(together[found] - 1, count, self._counts[found] / rows)
        found[found] = by_chance < _FALSE_ALARMS / len(found)
        return found

    def borrowed(self, column: int, rng: np.random.Generator) -> Bools:
        """Rows by columns: what to hide along with `column`, in the patterns of its real gaps."""
        hidden = np.zeros(self.cells.shape, dtype=bool)
        if (others := self.missing_with(column)).any():
            donors = np.flatnonzero(missing := self.cells[:, column])
            share = _MOST_MASKED * len(donors) / (len(donors) + _FEW_GAPS)
            masked = np.flatnonzero(~missing & (rng.random(len(missing)) < share))
            patterns = self.cells[rng.choice(donors, len(masked))]
            hidden[masked] = patterns & others & ~self.cells[masked]
        return hidden


@dataclass(frozen=True, eq=False)
class Clusters:
    """Sets of rows that share both a column's value and its gaps."""

    of_row: Ints
    lacking: float
    """The share of the column's gaps whose cluster has no observed value."""

    def folds(self, count: int) -> Ints:
        """Grouped folds: the clusters are dealt out in the order of their first rows."""
        _, firsts, clusters = np.unique(self.of_row, return_index=True, return_inverse=True)
        return np.argsort(np.argsort(firsts))[clusters] % count

    def thinned(self, seen: Ints, rng: np.random.Generator) -> Ints:
        """Those of the rows to keep, so that they are alone in a cluster as often as the gaps."""
        _, firsts, clusters = np.unique(self.of_row[seen], return_index=True, return_inverse=True)
        rows = self.lacking * len(seen)
        chance = rows / (rows + (1 - self.lacking) * len(firsts))
        kept = (rng.random(len(firsts)) >= chance)[clusters]
        kept[firsts] = True
        return seen[kept]


def find_clusters(keys: Floats, columns: Ints, numbers: int) -> dict[int, Clusters]:
    """Of those `columns` that have any. `keys` is rows by columns, the first `numbers` ordered."""
    codes = np.array([np.unique(column, return_inverse=True)[1] for column in keys.T])
    codes[np.isnan(keys.T)] = _NO_KEY
    found = {}
    for column in columns.tolist():
        sets = _equal_rows(np.delete(codes, column, axis=0), np.isnan(keys[:, column]))
        keyed = sets != _NO_KEY
        if keyed.any() and (share := _lacking(sets[keyed], keys[keyed, column], column < numbers)):
            found[column] = Clusters(np.where(keyed, sets, -1 - np.arange(len(sets))), share)
    return found


def _equal_rows(codes: Ints, gaps: Bools) -> Ints:
    """Sets of rows equal in a few columns, chosen greedily so that they agree on the gaps."""
    scores = [_agreement(column, gaps) for column in codes] if gaps.sum() > 1 else []
    telling = [at for at, (score, noise) in enumerate(scores) if score > _LEAST_DEVIATIONS * noise]
    if not telling:
        return np.full(len(gaps), _NO_KEY)
    first, *others = sorted(telling, key=lambda at: -scores[at][0])[:_MOST_KEYS]
    sets, best = codes[first], scores[first][0]
    for column in codes[others]:
        finer = np.unique(sets * len(gaps) + column, return_inverse=True)[1]
        finer[(sets == _NO_KEY) | (column == _NO_KEY)] = _NO_KEY
        if (score := _agreement(finer, gaps)[0]) > best + _LEAST_GAIN:
            sets, best = finer, score
    return sets


def _agreement(sets: Ints, gaps: Bools) -> tuple[float, float]:
    """The intraclass correlation of the gaps, a lone row counting 0; and its standard error."""
    rows, keyed = len(gaps), sets != _NO_KEY
    sets, gaps = sets[keyed], gaps[keyed]
    if gaps.all() or not gaps.any():
        return 0.0, 1.0
    sizes, share = np.bincount(sets), gaps.mean()
    missing, sizes = np.bincount(sets[gaps], minlength=len(sizes))[sizes > 1], sizes[sizes > 1]
    squares = missing * (1 - share) ** 2 + (sizes - missing) * share**2
    products = np.sum(((missing - share * sizes) ** 2 - squares) / (sizes - 1))
    noise = np.sqrt(2 * np.sum(sizes / (sizes - 1)) + 1)
    return float(products / (share * (1 - share) * rows)), float(noise / rows)


def _lacking(sets: Ints, values: Floats, ordered: bool) -> float:
    """The share of gaps whose set has no observed value, if that makes them harder; else 0."""
    gaps = np.isnan(values)
    observed = np.bincount(sets[~gaps], minlength=sets.max() + 1)
    lacking, usual = np.mean(observed[sets[gaps]] == 0), np.mean(observed[sets[~gaps]] == 1)
    count = np.count_nonzero(observed)
    if count < _LEAST_CLUSTERS or not _notable(lacking - usual, usual * (1 - usual) / gaps.sum()):
        return 0.0
    order = np.argsort(sets[~gaps], kind="stable")
    seen, paired = values[~gaps][order], np.diff(sets[~gaps][order]) == 0
    if ordered:
        within, between = np.mean(np.diff(seen)[paired] ** 2), 2 * seen.var()
    else:
        shares = np.bincount(seen.astype(np.intp)) / len(seen)
        within, between = np.mean(np.diff(seen)[paired] != 0), 1 - shares @ shares
    most = min(_MOST_VARIANCE_WITHIN, _MOST_VARIANCE_LOST * count / len(seen))
    return float(lacking) if within < most * between else 0.0


def _notable(excess: float, variance: float) -> bool:
    """Whether gaps lack their set more often than observed cells do, by enough and by no chance."""
    return bool(excess > max(_LEAST_EXCESS, _LEAST_DEVIATIONS * variance**0.5))


def bundled_order(observed: Observations, asked: Cells, rng: np.random.Generator) -> Ints | None:
    """The observed cells in a random order to hold them out in, with whole bundles side by side.

    As many bundles stay whole as make held-out cells lack theirs as often as the `asked` ones do.
    None if single cells at random would do that.
    """
    if not 0 < len(observed) <= _MOST_CELLS:
        return None
    asked, found = asked[np.flatnonzero(~observed.unseen(asked).any(axis=1))], []
    for numbers in _bundles(observed, asked) if len(asked) else ():
        own, sought = np.split(numbers, [len(observed)])
        names, bundle, sizes = np.unique(own, return_inverse=True, return_counts=True)
        usual = np.mean(sizes[bundle] == 1)
        excess = 1 - np.isin(sought, names).mean() - usual
        if _notable(excess, (usual * (1 - usual) + 1 / len(own)) * (1 / len(asked) + 1 / len(own))):
            found.append((round(float(excess / (1 - usual)), 1), -len(names), bundle))
    if not found:
        return None
    # A pair that lacks all its layers also lacks each one, so the largest bundles win ties.
    share, _, chosen = max(found, key=lambda kind: kind[:2])
    whole, turns = rng.random((2, chosen.max() + 1))[:, chosen]
    return np.argsort(np.where(whole < share, turns, rng.random(len(chosen))), kind="stable")


def _bundles(observed: Observations, asked: Cells) -> Iterator[Ints]:
    """For each kind of bundle, the name of each observed cell's, then of each asked one's."""
    axes, cells = range(len(observed.keys)), (observed.cells.index, asked.index)
    for size in sorted({2, len(axes) - 1, len(axes)} - {1}):
        for shared in combinations(axes, size):
            index = np.concatenate([own[:, shared] for own in cells])
            shape = tuple(observed.shape[axis] for axis in shared)
            if size < len(axes):
                yield cell_numbers(index, shape)
            sets = [observed.set_of_axis[axis] for axis in shared]
            ends = [at for at, own in enumerate(sets) if sets.count(own) > 1]
            if len(ends) == 2 and observed.symmetric is None:
                yield cell_numbers(in_listed_order(index, (ends[0], ends[1])), shape)
