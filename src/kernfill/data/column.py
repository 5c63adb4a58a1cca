"""The boundary between files or frames and everything else: columns in, fills out."""

import re
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from kernfill.arrays import Bools, Floats, Ints
from kernfill.errors import InputError
from kernfill.storable import stored

Holds = Literal["number", "date", "boolean", "text", "nothing"]
PlainCells = Sequence[Sequence[object] | None]
"""For each column, its cells as the source holds them; None where there is no quick way."""

DURATION, CLOCK = "a duration", "a time of day"

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_STEERING = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_FORMULA = re.compile(r"\s*[-+=@](?![-+]*$|[\d.,]+(?:[eE][-+]?\d+)?%?$)")
"""What a spreadsheet would compute. A number, or a grade such as `++`, is harmless."""


def inert(text: str) -> str:
    """For a CSV file that kernfill makes up: nothing for a spreadsheet or a terminal to act on."""
    text = text if text.isprintable() else _STEERING.sub(lambda found: printable(found[0]), text)
    return "'" + text if _FORMULA.match(text) else text


def printable(text: str) -> str:
    """With the characters that would steer a terminal, or reorder a line, spelled out."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


@stored("guess")
@dataclass(frozen=True)
class Guess:
    """Something that was decided without asking, for `inspect`, the summary and the report."""

    finding: str
    reason: str = ""
    override: str = ""
    """The command-line option that changes it."""
    notable: bool = False
    """Whether every run mentions it, rather than `inspect` alone."""

    def __str__(self) -> str:
        reason = f" ({self.reason})" if self.reason else ""
        override = f"; to change: {self.override}" if self.override else ""
        return printable(self.finding + reason + override)

    def about(self, subject: str) -> "Guess":
        return replace(self, finding=f"{subject}: {self.finding}")


@stored("limits")
@dataclass(frozen=True, eq=False)
class Limits:
    """Cells known only to lie past a limit, such as `<0.5`. The open side is infinite."""

    rows: Ints
    low: Floats
    high: Floats


@dataclass(frozen=True, eq=False)
class Column:
    """One column as read. A cell that is NaN in `values` and not in `gaps` is left alone."""

    name: str
    """The header as text. It may be empty or repeat another."""
    holds: Holds
    values: Floats
    """(rows,): numbers as they are, dates as days since 1970-01-01, booleans as 0 and 1, text as
    positions in `labels`. NaN in gaps, blank rows, detection limits and cells that do not apply."""
    gaps: Bools
    labels: tuple[Hashable, ...] = ()
    """For text, each distinct value exactly as typed. For a categorical dtype, its categories."""
    categories: Literal["open", "fixed", "ordered"] = "open"
    """Whether a dtype fixes the labels, and whether it orders them."""
    step: float | None = None
    """The finest difference that the column can hold (1 for integers, .01 for two decimals, 1 for
    dates without a time), or None when any float will do."""
    limits: Limits | None = None
    guesses: tuple[Guess, ...] = ()
    unit: str = ""
    """What stands beside the numbers, such as %; `DURATION` or `CLOCK` where they are seconds."""
    gap_numbers: tuple[float, ...] = ()
    """The numbers that the user named as gaps, which no fill may be."""


@dataclass(frozen=True, eq=False)
class Ids:
    """A column read as the names of entities: no token is missing, and nothing passes a float."""

    codes: Ints
    """(rows,): positions in `names`; -1 where the cell is blank or null."""
    names: tuple[str, ...]
    """Distinct, in order of appearance, stripped of space; the numbers 1 and 1.0 are "1"."""
    originals: tuple[Hashable, ...]
    """What the source holds for each name."""


@dataclass(frozen=True, eq=False)
class Fill:
    """New values for some cells of one column."""

    position: int
    rows: Ints
    values: NDArray[Any]
    """Floats, in the units of `Column.values`, for numbers, dates and booleans; an object array of
    labels for text."""
    holds: Holds
    """What the values are. It differs from the column's own only where that holds nothing."""
    in_utc: bool = False
    """Whether dates for a column with a time zone are in UTC, rather than on its clock."""


@dataclass(frozen=True, eq=False)
class NewRows:
    """Rows to insert. Their other cells are gaps. Positions past the columns are index levels."""

    before: Ints
    """(new,), sorted: the old row that each goes before; the number of rows for the end."""
    like: Ints
    """(new,): the old row that each takes the `copied` columns from."""
    copied: tuple[int, ...]
    times: dict[int, Floats]
    """By column, (new,): their values, as `Sheet.instants` gives them."""

    @property
    def rows(self) -> Ints:
        """Where they stand once they are inserted."""
        return self.before + np.arange(len(self.before))


class Sheet(ABC):
    """A file or frame that has been read, and can be given back with some cells filled."""

    guesses: tuple[Guess, ...] = ()
    """About the whole: encoding, separator, header line, worksheet."""

    def __init__(self, source: str, names: Sequence[str], blank_rows: Bools) -> None:
        self.source = source
        """What messages call it: the file's name, or "the data frame"."""
        self.names = tuple(names)
        self.blank_rows = blank_rows
        """(rows,): whether each data row is a spacer that stays blank. It has no gaps."""

    @property
    @abstractmethod
    def columns(self) -> Sequence[Column]:
        """Each may be parsed only when it is first asked for."""

    @abstractmethod
    def ids(self, position: int) -> Ids: ...

    @abstractmethod
    def place(self, row: int) -> str:
        """A data row, counted from 0, as the user would look it up: "line 14", "row 12"."""

    @abstractmethod
    def filled(self, fills: Sequence[Fill]) -> Any:
        """A file's bytes, or a frame of the same type, changed in these cells and nowhere else."""

    @property
    def index(self) -> "Sheet | None":
        """A pandas index that is more than row numbers, with a column for each level."""
        return None

    def plain_cells(self) -> PlainCells | None:
        """The cells of a few rows, if no token names a gap.

        Reading a column has a fixed cost, which would be most of the time to serve one row.
        """
        return None

    def instants(self, position: int) -> Floats:
        """(rows,): a column's values, but in UTC where they are times with a zone."""
        return self.columns[position].values

    def with_rows(self, added: NewRows) -> "Sheet":
        """A longer sheet of the same format."""
        raise InputError(
            f"rows cannot be added to {self.source}: give a CSV or Parquet file, or a data frame"
        )

    def storable(self, fills: Sequence[Fill]) -> list[Fill]:
        """The fills that their columns' types can hold. `guesses` then tells of the others."""
        return [fill for fill in fills if len(fill.rows)]

    def row_numbers(self, rows: Ints) -> Ints:
        """Counted from 1 under the header. A long stretch of blank ones is only a few rows here."""
        return rows + 1
