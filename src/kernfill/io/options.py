"""What the user can say about a file, in place of a guess."""

import codecs
import re
from dataclasses import dataclass
from functools import cached_property

from kernfill.errors import InputError

_SEPARATOR_NAMES = {
    "comma": ",",
    "semicolon": ";",
    "tab": "\t",
    "\\t": "\t",
    "pipe": "|",
    "space": " ",
}
_DECIMAL_NAMES = {".": ".", "point": ".", "dot": ".", ",": ",", "comma": ","}
_ORDER_NAMES = {"day-first": "dmy", "month-first": "mdy", "year-first": "ymd"}

WHITESPACE = "whitespace"
"""The separator that stands for any run of spaces and tabs."""
SPECIMEN = "\n"
"""In a convention, what stands between a column's name and a cell in its format."""


@dataclass(frozen=True)
class ReadOptions:
    """What is None or empty is guessed. A token holds everywhere, or as `COLUMN=TOKEN` in one."""

    na: tuple[str, ...] = ()
    """More tokens for a missing value. One that is a number also matches that number."""
    not_applicable: tuple[str, ...] = ()
    """Tokens for cells that are neither values nor gaps."""
    keep: tuple[str, ...] = ()
    """Tokens that are real labels in a column of text, though they look like missing values."""
    sheet: str | None = None
    table: str | None = None
    separator: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    header_line: int | None = None
    """Counted from 1; 0 says that there is no header."""
    text_columns: tuple[str, ...] = ()
    """Columns to read as labels, whatever they look like."""
    number_columns: tuple[str, ...] = ()
    """Columns in which the likes of 007 are numbers, not codes."""
    conventions: tuple[str, ...] = ()
    """Those of an earlier sheet, to go by where this one is ambiguous or shows no format."""

    def __post_init__(self) -> None:
        for field in ("na", "not_applicable", "keep", "text_columns", "number_columns"):
            given = getattr(self, field)
            several = [given] if isinstance(given, str | int | float) else given
            object.__setattr__(self, field, tuple(map(str.strip, map(str, several))))
        if self.separator is not None:
            object.__setattr__(self, "separator", _separator(self.separator))
        if self.encoding is not None:
            object.__setattr__(self, "encoding", _encoding(self.encoding))
        if self.decimal is not None:
            if self.decimal.lower() not in _DECIMAL_NAMES:
                raise InputError(f"--decimal is 'point' or 'comma', not {self.decimal!r}")
            object.__setattr__(self, "decimal", _DECIMAL_NAMES[self.decimal.lower()])
        if self.date_order is not None:
            order = _ORDER_NAMES.get(self.date_order.lower(), self.date_order.lower())
            if order not in _ORDER_NAMES.values():
                raise InputError(f"--date-order is dmy, mdy or ymd, not {self.date_order!r}")
            object.__setattr__(self, "date_order", order)
        if self.header_line is not None and self.header_line < 0:
            raise InputError("--header-line counts from 1; give 0 for a file with no header")

    @cached_property
    def specimens(self) -> dict[str, list[str]]:
        """By column, cells in the format that it had in the earlier sheet."""
        found: dict[str, list[str]] = {}
        for convention in self.conventions:
            name, separated, text = convention.rpartition(SPECIMEN)
            if separated:
                found.setdefault(name, []).append(text)
        return found


@dataclass(frozen=True)
class Habits:
    """What the rest of a file suggests, where a column alone could be read in two ways."""

    decimal: str | None = None
    """The decimal mark of the numbers that can be read in one way only."""
    date_order: str | None = None
    """The order of the dates that can be read in one way only."""
    separator: str | None = None

    def or_else(self, conventions: tuple[str, ...]) -> "Habits":
        """With an earlier sheet's decimal mark and date order, where this one shows none."""
        mark = next((given for given in conventions if given in (".", ",")), None)
        order = next((given for given in conventions if given in _ORDER_NAMES.values()), None)
        return Habits(self.decimal or mark, self.date_order or order, self.separator)

    @property
    def continental(self) -> bool:
        """Whether the file looks saved in a country that writes 1,5 and puts the day first."""
        return self.decimal == "," or (self.decimal is None and self.separator == ";")


def tokens_for(column: str, tokens: tuple[str, ...]) -> frozenset[str]:
    """The tokens that hold in this column."""
    return frozenset(token.removeprefix(f"{column}=") for token in tokens)


def _separator(given: str) -> str:
    if given.lower() == WHITESPACE:
        return WHITESPACE
    separator = _SEPARATOR_NAMES.get(given.lower(), given)
    if not separator.isascii() or not re.fullmatch(r'[^a-zA-Z0-9"\r\n]+', separator):
        raise InputError(
            f"--separator cannot be {given!r}: give punctuation such as ';', or one of comma, "
            "semicolon, tab, pipe, space and whitespace"
        )
    return separator


def _encoding(given: str) -> str:
    try:
        "a".encode(given)
    except (LookupError, ValueError):
        raise InputError(
            f"--encoding {given!r} is not known: give a name such as utf-8, cp1252 or shift_jis"
        ) from None
    return codecs.lookup(given).name
