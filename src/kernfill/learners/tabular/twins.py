"""Rows that share a gap, such as all the visits of a patient whose height was never taken.

An observed cell, held out alone, could be copied from its row's twins, which is no help with such
gaps. So twins are kept in one fold, and the column learns from just one row of most sets of them.
"""

from dataclasses import dataclass

import numpy as np

from kernfill.arrays import Bools, Floats, Ints

_LEAST_DEVIATIONS = 4
_MOST_KEYS = 8
_LEAST_GAIN = 0.01
_LEAST_EXCESS = 0.1
_LEAST_SETS = 20
_MOST_VARIANCE_WITHIN, _MOST_VARIANCE_LOST = 0.5, 5.0
"""Of the column among twins, and that times their number. Past these, each has much to teach."""
_NONE = -1
"""The set of a row with a gap in a key. Such rows are not alike for lacking it."""


@dataclass(frozen=True, eq=False)
class Twins:
    sets: Ints
    """For each row."""
    lacking: float
    """The share of the column's gaps that have no observed twin."""

    def folds(self, count: int) -> Ints:
        """The sets are dealt out in the order of their first rows."""
        _, firsts, sets = np.unique(self.sets, return_index=True, return_inverse=True)
        return np.argsort(np.argsort(firsts))[sets] % count

    def thinned(self, seen: Ints, rng: np.random.Generator) -> Ints:
        """Those of the rows to keep, so that they lack a twin as often as the gaps do."""
        _, firsts, sets = np.unique(self.sets[seen], return_index=True, return_inverse=True)
        rows = self.lacking * len(seen)
        chance = rows / (rows + (1 - self.lacking) * len(firsts))
        kept = (rng.random(len(firsts)) >= chance)[sets]
        kept[firsts] = True
        return seen[kept]


def find_twins(keys: Floats, columns: Ints, numbers: int) -> dict[int, Twins]:
    """Of those `columns` that have any. The first `numbers` columns of `keys` are numbers."""
    codes = np.array([np.unique(column, return_inverse=True)[1] for column in keys.T])
    codes[np.isnan(keys.T)] = _NONE
    found = {}
    for column in columns.tolist():
        sets = _sets(np.delete(codes, column, axis=0), np.isnan(keys[:, column]))
        if sets is None:
            continue
        keyed = sets != _NONE
        if lacking := _lacking(sets[keyed], keys[keyed, column], column < numbers):
            found[column] = Twins(np.where(keyed, sets, -1 - np.arange(len(sets))), lacking)
    return found


def _sets(codes: Ints, gaps: Bools) -> Ints | None:
    """Rows that are equal in a few columns, chosen greedily so that they agree on the gaps."""
    if gaps.sum() < 2:
        return None
    scores = [_agreement(column, gaps) for column in codes]
    telling = [at for at, (score, noise) in enumerate(scores) if score > _LEAST_DEVIATIONS * noise]
    if not telling:
        return None
    first, *others = sorted(telling, key=lambda at: -scores[at][0])[:_MOST_KEYS]
    sets, best = codes[first], scores[first][0]
    for column in codes[others]:
        finer = np.unique(sets * len(gaps) + column, return_inverse=True)[1]
        finer[(sets == _NONE) | (column == _NONE)] = _NONE
        if (score := _agreement(finer, gaps)[0]) > best + _LEAST_GAIN:
            sets, best = finer, score
    return np.asarray(sets)


def _agreement(sets: Ints, gaps: Bools) -> tuple[float, float]:
    """The mean correlation of a row's gap with its twins', 0 for a row with none; and its noise."""
    rows, keyed = len(gaps), sets != _NONE
    sets, gaps = sets[keyed], gaps[keyed]
    if gaps.all() or not gaps.any():
        return 0.0, 1.0
    sizes, share = np.bincount(sets), gaps.mean()
    missing, sizes = np.bincount(sets[gaps], minlength=len(sizes))[sizes > 1], sizes[sizes > 1]
    squares = missing * (1 - share) ** 2 + (sizes - missing) * share**2
    products = np.sum(((missing - share * sizes) ** 2 - squares) / (sizes - 1))
    noise = np.sqrt(2 * np.sum(sizes / (sizes - 1)) + 1)
    return float(products / (share * (1 - share) * rows)), float(noise / rows)


def _lacking(sets: Ints, values: Floats, is_number: bool) -> float:
    """The share of the gaps with no observed twin, if that makes them harder; otherwise 0."""
    gaps = np.isnan(values)
    observed = np.bincount(sets[~gaps], minlength=sets.max() + 1)
    lacking, usual = np.mean(observed[sets[gaps]] == 0), np.mean(observed[sets[~gaps]] == 1)
    noise, count = np.sqrt(usual * (1 - usual) / gaps.sum()), np.count_nonzero(observed)
    if lacking - usual < max(_LEAST_EXCESS, _LEAST_DEVIATIONS * noise) or count < _LEAST_SETS:
        return 0.0
    order = np.argsort(sets[~gaps], kind="stable")
    seen, paired = values[~gaps][order], np.diff(sets[~gaps][order]) == 0
    if is_number:
        within, between = np.mean(np.diff(seen)[paired] ** 2), 2 * seen.var()
    else:
        shares = np.bincount(seen.astype(np.intp)) / len(seen)
        within, between = np.mean(np.diff(seen)[paired] != 0), 1 - shares @ shares
    most = min(_MOST_VARIANCE_WITHIN, _MOST_VARIANCE_LOST * count / len(seen))
    return float(lacking) if within < most * between else 0.0
