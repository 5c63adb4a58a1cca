"""Dropout in a wide file, whose columns are visits.

A table learner fits each column given all the others, later visits included, on the subjects who
stayed. A dropout has no later visit, and may have left because of an earlier one, so those fits do
not describe it. Its cells are drawn forwards instead, each visit given the earlier ones alone.
"""

import re
from collections import defaultdict

import numpy as np
from scipy.special import bdtrc

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.table import Table

_NUMBERED = re.compile(r"(.*?)(\d+(?:\.\d+)?)(\D*)")
_NESTED_SHARE = 0.75
"""Of an earlier visit's gaps, those that last. The others are single missed visits."""
_MOST_SHARED = 0.9
"""Of a later visit's gaps. Columns that share more go missing together, as a skipped page does."""
_FEWEST_GAPS = 5
_FALSE_ALARMS = 1e-3


def numbered_visits(names: tuple[str, ...]) -> list[tuple[Ints, Floats]]:
    """Sets of columns whose names differ only in a number, as `week2` does; and the numbers."""
    families = defaultdict(list)
    for column, name in enumerate(names):
        if match := _NUMBERED.fullmatch(name):
            families[match[1], match[3]].append((column, float(match[2])))
    return [
        (np.array([column for column, _ in own]), np.array([number for _, number in own]))
        for own in families.values()
        if len(own) > 1
    ]


def outlasts(gaps: Bools) -> Bools:
    """(columns, columns): whether the second is missing wherever the first is, and more often.

    Nearly so, and too often for chance: that is how a later visit looks, whatever its name.
    """
    counts, both = gaps.sum(axis=0), (gaps.T * 1.0 @ gaps).astype(np.intp)
    found: Bools = (both >= np.maximum(_NESTED_SHARE * counts[:, None], _FEWEST_GAPS)) & (
        both <= _MOST_SHARED * counts
    )
    first, second = np.nonzero(found)
    by_chance = bdtrc(both[found] - 1, counts[first], counts[second] / len(gaps))
    found[first, second] = by_chance < _FALSE_ALARMS / max(np.sum(counts > 0) - 1, 1) ** 2
    return found


def after_dropout(table: Table, gaps: Bools) -> tuple[Bools, Ints]:
    """Those of the `gaps` that no visit follows; and the columns from before any visit.

    Numbered columns are the visits. Without such names, any column with gaps is one, and the order
    of the visits is read from the gaps.
    """
    families = [own for own in numbered_visits(table.names) if gaps[:, own[0]].any()]
    if not families:
        return gaps & (~gaps * 1.0 @ outlasts(gaps).T == 0), np.arange(0)
    later, visits = np.zeros((gaps.shape[1],) * 2), np.zeros(gaps.shape[1], bool)
    for columns, numbers in families:
        later[np.ix_(columns, columns)] = numbers > numbers[:, None]
        visits[columns] = numbers > 0
    first = min(columns.min() for columns, _ in numbered_visits(table.names))
    earlier = (np.arange(len(visits)) < first) | (later.any(axis=1) & ~visits)
    # An unnumbered column after the first visit's may be an outcome, such as "responder".
    return gaps & ~earlier & (~gaps * 1.0 @ later.T == 0), np.flatnonzero(earlier)
