"""Warning of gaps that fill a stretch of another column, such as a week in which a sensor was off.

Every held-out cell has observed neighbours along that column, so none can vouch for such fills.
"""

from collections.abc import Sequence

import numpy as np

from kernfill.arrays import Bools, Floats
from kernfill.data.coding import Coding
from kernfill.data.column import Guess
from kernfill.data.schema import Rows
from kernfill.model.grading import Grade
from kernfill.uncertainty.summary import at_most

_MOST_ROWS = 20_000
_SHORTEST = 15
_BY_CHANCE = 1e-8
_NOTABLE_SHARE = 0.25


def stretch_notes(codings: Sequence[Coding], rows: Rows, grades: Sequence[Grade]) -> list[Guess]:
    sample = at_most(np.arange(len(rows.codes)), _MOST_ROWS)
    codes, wanted = rows.codes[sample], rows.gaps[sample]
    numbers = {own.name: at for at, own in enumerate(codings) if own.space.ordered}
    notes = []
    for at, grade in enumerate(grades):
        seen, gaps = np.isfinite(codes[:, at]), wanted[:, at]
        for name in grade.leans_on if gaps.sum() >= _SHORTEST else ():
            share = _in_stretches(codes[:, numbers[name]], seen, gaps) if name in numbers else 0
            if share > _NOTABLE_SHARE:
                finding = "expect larger errors than its score and intervals say"
                reason = f"{share:.0%} of its gaps lie in stretches of {name} where it has no value"
                notes.append(Guess(finding, reason, notable=True).about(grade.column))
                break
    return notes


def _in_stretches(along: Floats, seen: Bools, gaps: Bools) -> float:
    """The share of the gaps in a run of values of `along` that is too long to be chance."""
    known = np.isfinite(along)
    marks, places = np.sort(along[seen & known]), along[gaps & known]
    if np.bincount(marks.searchsorted(places), minlength=1).max() < _SHORTEST:
        return 0.0
    marks, places = np.unique(marks), places[~np.isin(places, marks)]
    if not len(places) or not len(marks):
        return 0.0
    distinct, counts = np.unique(places, return_counts=True)
    run = np.searchsorted(marks, distinct)
    by_chance = np.log(_BY_CHANCE) / np.log(len(distinct) / (len(distinct) + len(marks)))
    long = np.bincount(run)[run] >= max(_SHORTEST, by_chance)
    return float(counts[long].sum() / gaps.sum())
