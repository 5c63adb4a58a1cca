"""What the first lines of a delimited text decide, and which of the others are data."""

from functools import partial

import numpy as np

from kernfill.arrays import Bools, Ints
from kernfill.data.column import Guess
from kernfill.errors import InputError, counted
from kernfill.io import limits
from kernfill.io.cells.distinct import Cells
from kernfill.io.cells.formats import habits_of
from kernfill.io.delimited.encoding import Encoding
from kernfill.io.delimited.records import Records
from kernfill.io.grid import SAMPLE_COLUMNS, SAMPLE_ROWS, Grid, blank_rows_note, is_remark
from kernfill.io.options import ReadOptions

_BARE_GAPS = frozenset({b"NA", b"NaN", b"NULL", b"nan", b"null", b"\\N"})


class Header:
    """Everything that the first records decide, and that all chunks share."""

    def __init__(self, source: str, records: Records, encoding: Encoding, options: ReadOptions):
        limits.check_columns(source, int(records.widths.max(initial=0)))
        self.source, self.encoding, self.options = source, encoding, options
        grid, hinted = self._grid(records), records.data[:5].lstrip(b'"').startswith(b"sep=")
        top, self.body, self.guesses = grid.head(options.header_line, start=int(hinted))
        filled = self.body + np.flatnonzero(~records.blank[self.body :])
        if top is None:
            names = [str(number + 1) for number in range(records.widths[filled[0]])]
        elif _lacks_corner(records, filled, names := records.row(top, encoding.working)):
            names.insert(0, "")
            finding = "the first column holds the names of the rows"
            self.guesses.insert(0, Guess(finding, "the header has one field fewer than every row"))
        while len(names) > 1 and not names[-1] and _is_empty(records, filled, len(names) - 1):
            names.pop()  # each line ends with a separator
        cells = Cells.of(text for row in filled[:SAMPLE_ROWS].tolist() for text in grid.row(row))
        self.names, self.habits = names, habits_of(cells, records.dialect.separator)
        self._bare_gaps = False

    def has_bare_gaps(self, records: Records) -> bool:
        """Whether the file writes a gap without quotes, as R and databases do."""
        if not self._bare_gaps:
            rows = np.flatnonzero(~records.blank & (records.widths >= len(self.names)))
            rows = rows[rows >= self.body * (not records.lines_before)]
            self._bare_gaps = any(_has_bare_gap(records, rows, at) for at in range(len(self.names)))
        return self._bare_gaps

    def _grid(self, records: Records) -> Grid:
        row = partial(records.row, encoding=self.encoding.working, most=SAMPLE_COLUMNS)
        return Grid(self.source, "line", records.line_of, row, records.blank)

    def data_rows(self, records: Records, body: int, last: bool) -> tuple[Bools, list[Guess]]:
        """Which records, from `body` to the table's end, are spacers. Refuses a ragged one."""
        width, spacers = len(self.names), records.blank[body:].copy()
        guesses: list[Guess] = []
        if width == 1:
            # With one column an empty line is a gap; but at the end of the file, only "" is.
            starts, ends = records.spans(np.arange(body, len(records)), 0)
            content = np.flatnonzero(~spacers | (ends - starts == 2))
            spacers = np.zeros(content.max(initial=-1) + 1 if last else len(spacers), bool)
        elif last:
            end, guesses = self._grid(records).end(body, width)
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
            fields = records.row(body + row, self.encoding.working)
            if is_remark(fields):
                spacers[row] = True
            elif len(fields) < width or any(fields[width:]):
                remedy = "add the missing separators"
                if len(fields) > width:
                    remedy = "put quotes around a value that holds the separator"
                raise InputError(
                    f"{self.source}, line {records.line_of(body + row)}: "
                    f"{counted(len(fields), 'field')}, but the table has "
                    f"{counted(width, 'column')}; {remedy}, or check --separator and --header-line"
                )
        blank = np.flatnonzero(spacers & records.blank[body : body + len(spacers)])
        if len(blank):
            guesses.append(blank_rows_note(f"line {records.line_of(body + blank[0])}"))
        return spacers, guesses


def _has_bare_gap(records: Records, rows: Ints, position: int) -> bool:
    starts, ends = records.spans(rows, position)
    opening = np.frombuffer(records.data, np.uint8)[np.minimum(starts, len(records.data) - 1)]
    suspects = rows[(ends - starts <= 4) & np.isin(opening, list(b"Nn\\"))]
    return np.any(starts == ends).item() or not _BARE_GAPS.isdisjoint(
        records.fields(suspects, position)
    )


def _lacks_corner(records: Records, filled: Ints, names: list[str]) -> bool:
    """R leaves out the name above the names of the rows."""
    if len(filled) < 2 or np.any(records.widths[filled] != len(names) + 1):
        return False
    row_names = list(records.fields(filled[:SAMPLE_ROWS], 0))
    return len(set(row_names)) == len(row_names) and not _is_empty(records, filled, len(names))


def _is_empty(records: Records, filled: Ints, position: int) -> bool:
    fields = records.fields(filled[records.widths[filled] > position], position)
    return not any(field.strip(b'" \t') for field in fields)
