"""Gaps that come together, such as a skipped page of a survey.

An observed cell, held out alone, still has the companions that its column's real gaps lack. It
would teach the blend and the intervals an easier task than the one they face. So some held-out
cells lose those companions too, in patterns borrowed from the real gaps.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernfill.arrays import Bools, Ints

_FALSE_ALARMS = 0.002
"""The chance that a column is given a companion where the gaps are independent."""
_LEAST_EXCESS = 0.1
_MOST_BORROWERS = 0.5
"""The others stay as they are, for new rows and for draws, which fill in the companions."""
_FEW_GAPS = 10


@dataclass(frozen=True, eq=False)
class Gaps:
    cells: Bools

    @cached_property
    def _counts(self) -> Ints:
        return np.asarray(self.cells.sum(axis=0))

    def companions(self, column: int) -> Bools:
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
        """For each row, the further cells to hide when its cell in `column` is held out."""
        hidden = np.zeros(self.cells.shape, dtype=bool)
        if (companions := self.companions(column)).any():
            lenders = np.flatnonzero(missing := self.cells[:, column])
            share = _MOST_BORROWERS * len(lenders) / (len(lenders) + _FEW_GAPS)
            borrowers = np.flatnonzero(~missing & (rng.random(len(missing)) < share))
            patterns = self.cells[rng.choice(lenders, len(borrowers))]
            hidden[borrowers] = patterns & companions & ~self.cells[borrowers]
        return hidden
