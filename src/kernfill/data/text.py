"""Free text in a table. It informs the other columns, and is never filled itself."""

import re
from dataclasses import dataclass, replace

import numpy as np

from kernfill.arrays import Bools, Ints
from kernfill.data.column import Column, Sheet
from kernfill.errors import InputError
from kernfill.storable import stored

_LEAST_WORDS = 1.5  # a cell, on average: single tokens that never repeat are identifiers
_SAMPLE = 1000
_UNSPACED = re.compile("[\u3040-\u9fff]")


@stored("text")
@dataclass(frozen=True, eq=False)
class Text:
    name: str
    values: tuple[str, ...]
    positions: Ints
    """For each row, its place in `values`; −1 in a gap."""

    @classmethod
    def read(cls, sheet: Sheet, name: str) -> "Text":
        """A column in which the reader found no text counts as empty."""
        names = [own.strip() for own in sheet.names]
        if name.strip() not in names:
            raise InputError(
                f"{sheet.source} lacks the column {name!r}, whose text the model reads: add it, "
                "left empty if it is unknown"
            )
        column = sheet.columns[names.index(name.strip())]
        known = np.isfinite(column.values) & (column.holds == "text")
        positions = np.where(known, column.values, -1).astype(np.int32)
        return cls(name, tuple(map(str, column.labels)), positions)

    def __getitem__(self, rows: Bools | Ints | slice) -> "Text":
        return replace(self, positions=self.positions[rows])

    @property
    def present(self) -> Bools:
        return self.positions >= 0

    def strings(self) -> list[str]:
        return [self.values[at] if at >= 0 else "" for at in self.positions.tolist()]


def has_words(column: Column) -> bool:
    """Whether a column holds phrases, rather than codes."""
    if column.holds != "text" or not column.labels:
        return False
    sample = [str(label) for label in column.labels[:: 1 + len(column.labels) // _SAMPLE]]
    # Chinese and Japanese put no spaces between words, which are about two characters long.
    words = [len(text.split()) + len(_UNSPACED.findall(text)) / 2 for text in sample]
    return bool(np.mean(words) >= _LEAST_WORDS)
