"""A table as learners see it."""

from dataclasses import dataclass, replace

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.spaces import Scalar
from kernfill.data.structure import INDEPENDENT, Structure
from kernfill.data.text import Text
from kernfill.storable import stored


@stored("table")
@dataclass(frozen=True, eq=False)
class Table:
    """The relation (row, column) -> value, where the column decides the kind of value.

    Every column has at least one observed cell, and every observed code is finite. There may be a
    single row or column, constant columns, rows with nothing observed, and labels that never occur.
    """

    names: tuple[str, ...]
    spaces: tuple[Scalar, ...]
    codes: Floats
    """(rows, columns), NaN where nothing is known."""
    structure: Structure = INDEPENDENT
    texts: tuple[Text, ...] = ()
    """Free text, which is only an input."""

    @property
    def targets(self) -> Floats:
        return self.codes

    @property
    def absent_zero(self) -> bool:
        return False

    def split(self, queries: object, seed: int) -> Bools:
        """(rows, columns): every observed cell, since a table's learners cross-validate."""
        return np.isfinite(self.codes)

    def with_codes(self, codes: Floats) -> "Table":
        return replace(self, codes=codes)

    def texts_of(self, rows: Bools | Ints) -> tuple[Text, ...]:
        return tuple(text[rows] for text in self.texts)
