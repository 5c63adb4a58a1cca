"""The table in a delimited text: its header, which holds for the whole file, and its rows."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from kernfill.arrays import Bools, Ints
from kernfill.data.column import Guess
from kernfill.errors import InputError, counted
from kernfill.io import limits
from kernfill.io.cells.distinct import Cells
from kernfill.io.cells.formats import ColumnFormat, habits_of
from kernfill.io.delimited.encoding import Encoding
from kernfill.io.delimited.records import Records
from kernfill.io.grid import SAMPLE_COLUMNS, SAMPLE_ROWS, Grid, is_remark
from kernfill.io.options import Habits, ReadOptions


@dataclass(frozen=True, eq=False)
class Header:
    """Everything that the first lines decide, and that all chunks share."""

    source: str
    options: ReadOptions
    encoding: Encoding
    names: list[str]
    habits: Habits
    guesses: tuple[Guess, ...]
    formats: dict[int, ColumnFormat] = field(default_factory=dict)


def read_header(
    source: str, records: Records, encoding: Encoding, options: ReadOptions, said: tuple[Guess, ...]
) -> tuple[Header, int]:
    """The header, and the record at which the data begins. `said` is about the dialect."""
    limits.check_columns(source, int(records.widths.max(initial=0)))
    grid = _grid(source, records, encoding)
    hinted = records.data[:5].lstrip(b'"').startswith(b"sep=")
    top, body, found = grid.head(options.header_line, start=int(hinted))
    guesses = [*encoding.guesses, *said]
    filled = body + np.flatnonzero(~records.blank[body:])
    if top is None:
        names = [str(number + 1) for number in range(records.widths[filled[0]])]
    else:
        names = records.row(top, encoding.working)
        if _lacks_corner(records, filled, names):
            names.insert(0, "")
            finding = "the first column holds the names of the rows"
            guesses.append(Guess(finding, "the header has one field fewer than every row"))
    while len(names) > 1 and not names[-1] and _is_empty(records, filled, len(names) - 1):
        names.pop()  # each line ends with a separator
    cells = Cells.of(text for row in filled[:SAMPLE_ROWS].tolist() for text in grid.row(row))
    habits = habits_of(cells, records.dialect.separator)
    return Header(source, options, encoding, names, habits, (*guesses, *found)), body


def _grid(source: str, records: Records, encoding: Encoding) -> Grid:
    row = partial(records.row, encoding=encoding.working, most=SAMPLE_COLUMNS)
    return Grid(source, "line", records.line_of, row, records.blank)


def data_rows(
    header: Header, records: Records, body: int, last: bool
) -> tuple[Bools, tuple[Guess, ...]]:
    """Which records, from `body` to the table's end, are spacers. Refuses a ragged one."""
    width, spacers = len(header.names), records.blank[body:].copy()
    guesses: list[Guess] = []
    if width == 1:
        # With one column an empty line is a gap; but at the end of the file, only "" is.
        starts, ends = records.spans(np.arange(body, len(records)), 0)
        content = np.flatnonzero(~spacers | (ends - starts == 2))
        spacers = np.zeros(content.max(initial=-1) + 1 if last else len(spacers), bool)
    elif last:
        end, guesses = _grid(header.source, records, header.encoding).end(body, width)
        spacers = spacers[: end - body]

    widths = records.widths[body : body + len(spacers)]
    ragged = ~spacers & (widths < width)
    longer = np.flatnonzero(~spacers & (widths > width))
    if len(longer):
        # Separators left over at the end of a line do no harm.
        starts = records.spans(body + longer, width)[0]
        ends = records.spans(body + longer, widths[longer] - 1)[1]
        separators = (widths[longer] - width - 1) * records.dialect.separator_length
        ragged[longer[ends - starts > separators]] = True
    for row in np.flatnonzero(ragged).tolist():
        fields = records.row(body + row, header.encoding.working)
        if is_remark(fields):
            spacers[row] = True
        elif len(fields) < width or any(fields[width:]):
            remedy = "add the missing separators"
            if len(fields) > width:
                remedy = "put quotes around a value that holds the separator"
            raise InputError(
                f"{header.source}, line {records.line_of(body + row)}: "
                f"{counted(len(fields), 'field')}, but the table has {counted(width, 'column')}; "
                f"{remedy}, or check --separator and --header-line"
            )
    return spacers, tuple(guesses)


def _lacks_corner(records: Records, filled: Ints, names: list[str]) -> bool:
    """R leaves out the name above the names of the rows."""
    if len(filled) < 2 or np.any(records.widths[filled] != len(names) + 1):
        return False
    row_names = list(records.fields(filled[:SAMPLE_ROWS], 0))
    return len(set(row_names)) == len(row_names) and not _is_empty(records, filled, len(names))


def _is_empty(records: Records, filled: Ints, position: int) -> bool:
    fields = records.fields(filled[records.widths[filled] > position], position)
    return not any(field.strip(b'" \t') for field in fields)
