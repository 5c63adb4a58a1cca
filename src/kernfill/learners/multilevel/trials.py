"""Ways to hide a column's cells as its real gaps are: alone, in tails, or in whole groups."""

from dataclasses import dataclass

import numpy as np

from kernfill.arrays import Bools, Ints
from kernfill.learners.base import HeldOut
from kernfill.learners.multilevel.column import in_tail, is_blank, other_measurements
from kernfill.learners.multilevel.layout import Design, Grouped, distinct_rows

ROUNDS = 5
"""Cells of one group are hidden in this many turns. Fewer would leave each too few group mates."""
_NOTABLE_SHARE = 0.2
"""Of a column's gaps. Short tails and small empty groups arise by chance about half as often."""
_FEWEST_GAPS = 3
_EXCESS = 0.2
"""How much more often a column must be missing along with another, to be hidden along with it."""


@dataclass(frozen=True, eq=False)
class Trial:
    share: float
    """Of the real gaps, those that it imitates."""
    level: int
    """The level at which whole groups are hidden; else the depth."""
    rounds: Ints
    """For each row, the turn in which it is hidden; -1 for never."""
    patterns: Bools
    """(patterns, columns): the cells that a row loses, with the column's own."""
    pattern_of: Ints
    refits: bool = False
    """Whether the table learner must be fitted again: its own held-out estimates saw the run."""


def plain_trial(design: Design, rows: Grouped, column: int, held_out: HeldOut | None) -> Trial:
    """Cells alone, as the table learner held them out; for a constant column, whole groups."""
    level = int(design.levels[column])
    units = rows.positions + rows.nest.leaves if level == rows.depth else rows.nest.groups[:, level]
    cells = np.zeros(rows.codes.shape, bool)
    if held_out is not None and held_out.hidden is not None:
        cells[np.ix_(held_out.rows, held_out.companions)] = held_out.hidden
        if level < rows.depth:
            cells = cells[rows.firsts(level)[units]]
    cells[:, column] = True
    return Trial(1.0, level, units % ROUNDS, *distinct_rows(cells))


def imitations(
    design: Design, whole: Grouped, rows: Grouped, column: int, rng: np.random.Generator
) -> list[Trial]:
    """Trials on `rows` for the kinds of gap in `whole` that a cell hidden alone is not like."""
    gaps, depth = np.isnan(whole.codes), whole.depth
    if design.levels[column] < depth or (own := gaps[:, column]).sum() < _FEWEST_GAPS:
        return []
    tail, alone = depth, depth + 1
    cases = [whole.lacks(column, level) for level in range(depth)] + [in_tail(whole, column)]
    extents = np.select(cases, range(alone), alone)
    others = other_measurements(design, whole, column)
    blank = is_blank(design, whole, column) & (extents >= tail)
    together = gaps[own].mean(axis=0) > gaps[~own].mean(axis=0) + _EXCESS
    starts = whole.nest.sums((whole.time <= whole.last_seen(column)) * 1.0)[whole.nest.leaves]
    trials = []
    for extent, empty in sorted({*zip(extents[own].tolist(), blank[own].tolist(), strict=True)}):
        lenders = np.flatnonzero(own & (extents == extent) & (blank == empty))
        share = len(lenders) / own.sum()
        plain = extent == alone and not empty
        if plain or len(lenders) < _FEWEST_GAPS or share < _NOTABLE_SHARE / (1 + 3 * empty):
            continue
        level = min(extent, depth - 1)
        groups = rows.nest.groups[:, level]
        lender = rng.choice(lenders, rows.nest.counts[level])[groups]
        rounds = (groups + rows.positions * (extent == alone)) % ROUNDS
        if extent == tail:
            rounds[rows.positions < starts[lender]] = -1
        cells = gaps[lender] & (
            others if empty else together & (design.levels >= extent - (extent == alone))
        )
        cells[:, column] = True
        trials.append(Trial(share, min(extent, depth), rounds, *distinct_rows(cells), not empty))
    return trials
