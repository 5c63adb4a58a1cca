"""How the rows of a table are related: by their time, their groups and their place."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.storable import stored

_BY_ROW = ("time", "groups", "place")


@stored("structure")
@dataclass(frozen=True, eq=False)
class Structure:
    """By default the rows are independent. The time and the coordinates may be columns too."""

    time: Floats | None = None
    """(rows,): days since 1970 in UTC if `dated`, else the column's own numbers. In any order,
    with repeats, and NaN where it is unknown."""
    dated: bool = False
    groups: Ints | None = None
    """(rows, levels), outermost first; -1 where unknown. A number is unique across the outer
    groups. Fitted groups keep their numbers in later rows, and new ones get higher numbers."""
    place: Floats | None = None
    """(rows, 2): latitude and longitude in degrees if `spherical`, else on a plane."""
    spherical: bool = False
    column_places: Floats | None = None
    """(columns, 2), where the columns are stations with positions; NaN for other columns."""
    declared: bool = False
    """Whether it is to be used, or was guessed and is used only if it helps on held-out cells."""

    def __getitem__(self, rows: Bools | Ints | slice) -> "Structure":
        return replace(
            self,
            time=None if self.time is None else self.time[rows],
            groups=None if self.groups is None else self.groups[rows],
            place=None if self.place is None else self.place[rows],
        )

    def stacked(self, more: "Structure") -> "Structure":
        """These rows, then those."""
        pairs = {name: (getattr(self, name), getattr(more, name)) for name in _BY_ROW}
        joined: Any = {
            name: np.concatenate(own) for name, own in pairs.items() if own[0] is not None
        }
        return replace(self, **joined)


INDEPENDENT = Structure()
