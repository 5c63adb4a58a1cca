"""Where the table is in a grid of text: below titles, above totals and footnotes."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from kernfill.arrays import Bools
from kernfill.data.column import Guess
from kernfill.errors import InputError
from kernfill.io.cells.missing import AMONG_NUMBERS

Row = Sequence[str]
"""The fields of one line, without quotes or outer space."""

# Enough to judge a header and a foot by, and few enough to cost nothing.
SAMPLE_ROWS = 200
SAMPLE_COLUMNS = 100
TAIL_ROWS = 30

_FIGURE = re.compile(r"[-+−<>≤≥=($€£\s]*[.,]?\d[-+\d.,:/'\s)%€$£eETZ]*|[-+]?[Ii]nf")
_TOTAL = re.compile(
    r"(?:grand |sub)?(?:totals?|sum|summe|gesamt|gesamtergebnis|total général|average|mean):?",
    re.IGNORECASE,
)
_REMARK = re.compile(r"#(?!\d|N/A)|```|\(\d+ rows?")


@dataclass(frozen=True, eq=False)
class Grid:
    """The lines of a text, or the rows of a worksheet."""

    source: str
    unit: str
    """What the user calls one: "line" or "row"."""
    number: Callable[[int], int]
    """From a position to the number by which the user would look it up."""
    row: Callable[[int], Row]
    """Its first `SAMPLE_COLUMNS` fields."""
    blank: Bools

    def head(self, header_line: int | None, start: int = 0) -> tuple[int | None, int, list[Guess]]:
        """The row of names if there is one, the first row of data, and what was guessed."""
        if header_line:
            start = bisect_left(range(len(self.blank)), header_line, key=self.number)
            if start == len(self.blank) or self.number(start) != header_line or self.blank[start]:
                where = f"{'on' if self.unit == 'line' else 'in'} {self.unit} {header_line}"
                raise InputError(f"{self.source} has no names {where}: check --header-line")
        elif not self.blank[start:].all():
            start += int(np.argmin(self.blank[start:]))
        rows = self._rows(start, min(start + SAMPLE_ROWS, len(self.blank)))
        filled = [index for index, row in enumerate(rows) if any(row)]
        if not filled:
            raise InputError(f"{self.source} is empty: it needs a header and at least one row")
        if header_line == 0:
            return None, start + filled[0], []
        later = [rows[index] for index in filled[1:]]
        figures = _figure_columns(later[len(later) // 3 :])
        header = 0 if header_line else _header(rows, filled, figures)
        below = [rows[index] for index in filled if index > header]
        number, body, guesses = self.number(start + header), start + header + 1, []
        if not header_line and _is_data(rows[header], below, figures):
            finding = "there is no header, so the columns are named 1, 2, ..."
            reason = f"{self.unit} {number} looks like data"
            return None, start + header, [Guess(finding, reason, f"--header-line {number}", True)]
        if not header_line:
            titled = header != filled[0]
            why = "what stands above it is not part of the table" if titled else "it comes first"
            guesses = [Guess(f"the header is {self.unit} {number}", why, "--header-line", titled)]
        if len(below) > 2 and below[0] is rows[header + 1] and _is_units(below, figures):
            finding = f"{self.unit} {self.number(body)} is left as it is"
            guesses.append(Guess(finding, "it holds units or notes above numbers", notable=True))
            body += 1
        return start + header, body, guesses

    def end(self, body: int, width: int) -> tuple[int, list[Guess]]:
        """Where the data that begins at `body` ends: above blank rows, notes and totals."""
        filled = body + np.flatnonzero(~self.blank[body:])
        last = int(filled[-1]) + 1 if len(filled) else body
        top = max(body, last - TAIL_ROWS)
        rows, what = self._rows(top, last), ""

        def above_blanks(end: int) -> int:
            return max((at + 1 for at in range(end) if any(rows[at])), default=0)

        end = start = above_blanks(len(rows))
        while start and width > 1 and _is_note(rows[start - 1]):
            start -= 1
        apart = start > 0 and not any(rows[start - 1])
        if start < end and (apart or all(is_remark(row) for row in rows[start:end])):
            end, what = above_blanks(start), "notes"
        if end > 2 and width > 1 and _is_total(rows[end - 1], rows[: end - 1]):
            end, what = above_blanks(end - 1), "totals"
        if not what:
            return top + end, []
        following = self.number(int(filled[filled >= top + end][0]))
        finding = f"the table ends before {self.unit} {following}"
        return top + end, [Guess(finding, f"what follows looks like {what}", notable=True)]

    def _rows(self, start: int, stop: int) -> list[Row]:
        """A row whose content all lies further right gets a stand-in for it."""
        rows = {at: self.row(at) for at in range(start, stop)}
        far = [at for at, row in rows.items() if len(row) >= SAMPLE_COLUMNS and not any(row)]
        return list((rows | {at: [*rows[at], "0"] for at in far if not self.blank[at]}).values())


def wanted_sheets(source: str, names: list[str], wanted: str | None) -> list[str]:
    """The worksheet with that name or number; all of them if none is wanted."""
    if wanted is None:
        return names
    found = [name for name in names if name.lower().strip() == wanted.lower().strip()]
    found += [name for number, name in enumerate(names, 1) if str(number) == wanted]
    if not found:
        listed = ", ".join(map(repr, names))
        raise InputError(f"{source} has no sheet {wanted!r}: give --sheet one of {listed}")
    return found[:1]


def blank_rows_note(first: str) -> Guess:
    finding = f"blank rows, such as {first}, stay empty"
    return Guess(finding, "they are taken for spacers, as they lack even an id", notable=True)


def usual_width(widths: Sequence[int]) -> int:
    """The commonest number of fields; of equally common ones, the largest."""
    counts = Counter(widths)
    return max(counts, key=lambda width: (counts[width], width))


def is_remark(row: Row) -> bool:
    """A comment, a code fence or a database's row count."""
    return bool(_REMARK.match(row[0]))


def _is_note(row: Row) -> bool:
    if not row[0] or any(row[1:]):
        return False
    return len(row) == 1 or ": " in row[0] or row[0].count(" ") > 2


def _is_total(row: Row, above: Sequence[Row]) -> bool:
    words = [(position, text) for position, text in enumerate(row) if _is_word(text)]
    if len(words) != 1 or not _TOTAL.fullmatch(words[0][1]):
        return False
    position = words[0][0]
    return not any(_TOTAL.fullmatch(other[position]) for other in above if len(other) > position)


def _is_word(text: str) -> bool:
    return text.lower() not in AMONG_NUMBERS and not _FIGURE.fullmatch(text)


def _figure_columns(body: Sequence[Row]) -> list[int]:
    """The columns that hold mostly numbers or dates."""
    columns = []
    for position in range(min(SAMPLE_COLUMNS, max(map(len, body), default=0))):
        texts = [row[position] for row in body[-30:] if len(row) > position]
        texts = [text for text in texts if text.lower() not in AMONG_NUMBERS]
        if texts and sum(map(_is_word, texts)) <= 0.3 * len(texts):
            columns.append(position)
    return columns


def _words_over(row: Row, figures: Sequence[int]) -> int:
    """How many columns of numbers have a word in this row; 0 if any has a number."""
    texts = [row[position] for position in figures if position < len(row)]
    return 0 if any(map(_FIGURE.fullmatch, texts)) else sum(map(_is_word, texts))


def _header(rows: Sequence[Row], filled: Sequence[int], figures: Sequence[int]) -> int:
    width = usual_width([len(rows[index]) for index in filled[len(filled) // 3 :]])
    used = len({place for index in filled for place, text in enumerate(rows[index]) if text})

    def is_full(index: int) -> bool:
        row = rows[index]
        if row[0].startswith(("#", "```")) and (len(row) != width or not any(row[1:])):
            return False
        return 2 * sum(map(bool, row)) > used

    first = filled[0]
    uncommented = next((index for index in filled if not is_remark(rows[index])), first)
    if _words_over(rows[uncommented], figures) == len(figures) > 0:
        filled = filled[filled.index(uncommented) :]  # even comments as wide as the table
        first = uncommented
    header = next(filter(is_full, filled), first)
    if header != first and len(rows[first]) >= width and any(rows[header - 1]):
        # Sparse names, such as ",x" or "id,,", unless what follows is more like a header.
        titles = all(rows[index][0] and not any(rows[index][1:]) for index in range(first, header))
        worded = any(map(_is_word, rows[header]))
        if not (_words_over(rows[header], figures) or (titles and worded and used > 2)):
            return first
    # Group names above the names, or details of an export as wide as a narrow table.
    following = filled[filled.index(header) + 1 :][:20]
    if len(figures) == 1 and following and _words_over(rows[header], figures):
        first_row = rows[following[0]]
        if any(map(_FIGURE.fullmatch, first_row[figures[0] : figures[0] + 1])):
            return header  # one word further down is more likely a slip than a second header
    names = [len(set(row) - {""}) for row in rows]
    for index in following:
        named = _words_over(rows[index], figures) == len(figures) > 0
        adjacent = index == header + 1 and not _is_bracketed(rows[index])
        if named and adjacent and names[index] > names[header]:
            return index
        apart = not any(rows[index - 1]) and (used <= 3 or len(rows[header]) < width)
        if named and apart and names[index] >= names[header]:
            return index
    return header


def _is_data(row: Row, below: Sequence[Row], figures: Sequence[int]) -> bool:
    """Whether the first row is a record, not a header with numbers for names."""
    texts = [row[position] for position in figures if position < len(row)]
    if not row[0] or not texts or any(map(_is_word, texts)):
        return False
    others = [position for position, text in enumerate(row) if text and position not in figures]
    if others:
        words = [at for at in others if not _FIGURE.fullmatch(row[at])]
        recurring = all(any(other[at : at + 1] == [row[at]] for other in below) for at in words)
        return recurring and any(map(_FIGURE.fullmatch, texts))
    try:
        numbers = [float(text) for text in texts]
    except ValueError:
        return True
    rising = all(left < right for left, right in pairwise(numbers))
    if all(text.isdigit() for text in texts):
        columns = [[other[at] for other in below if len(other) > at] for at in figures]
        fractions = all(any("." in text or "," in text for text in cells) for cells in columns)
        return not rising and not fractions
    return not (rising and len(numbers) > 5)


def _is_bracketed(row: Row) -> bool:
    return any(text.startswith(("(", "[")) and text.endswith((")", "]")) for text in row)


def _is_units(rows: Sequence[Row], figures: Sequence[int]) -> bool:
    """Whether the first of these rows gives the units of the others."""
    row, words = rows[0], _words_over(rows[0], figures)
    over = [row[position] for position in figures if position < len(row)]
    if any(map(_FIGURE.fullmatch, over)):
        return False
    worded = [at for at in figures if at < len(row) and _is_word(row[at])]
    nothing_else = sum(map(bool, over)) == sum(map(bool, row))
    if not words:  # a dash says "no unit", unless it is this file's word for "missing"
        return nothing_else and "-" in over and not any("-" in other for other in rows[1:])
    if any(row[at : at + 1] == other[at : at + 1] for other in rows[1:] for at in worded):
        return False  # a level such as "5more"
    # The same word throughout, such as "refused", is an answer.
    varied = len(set(over) - {""}) > 1 and 2 * words > len(figures)
    return _is_bracketed(row) or varied or (nothing_else and len(row) > words)
