"""The promise that nothing observed changes, checked on every file before it is given out."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from kernfill.arrays import Bools, Ints
from kernfill.data.column import Fill
from kernfill.errors import InputError

if TYPE_CHECKING:
    from kernfill.io.sheet import SourceSheet

Filled: TypeAlias = Mapping[int, Ints]
"""By column, the rows that got a fill."""


def filled_cells(sheet: "SourceSheet", fills: Sequence[Fill]) -> Filled:
    """Refuses a fill that is meant for an observed cell."""
    filled: dict[int, Ints] = {}
    for fill in fills:
        observed = fill.rows[~np.isnan(sheet.columns[fill.position].values[fill.rows])]
        if len(observed):
            raise _refusal(sheet, changed_cell(sheet, fill.position, int(observed[0])))
        earlier = filled.get(fill.position)
        filled[fill.position] = fill.rows if earlier is None else np.append(earlier, fill.rows)
    return filled


def verify(
    inputs: Iterable["SourceSheet"], outputs: Iterable["SourceSheet"], filled: Iterable[Filled]
) -> None:
    """Compare a file, chunk by chunk, with its output as that reads back."""
    last = None
    for before, after, cells in zip_longest(inputs, outputs, filled):
        last = before or last or after
        if before is None or after is None or len(before.blank_rows) != len(after.blank_rows):
            raise _refusal(last, "the number of rows")
        if before.names != after.names:
            raise _refusal(before, "the names of the columns")
        if what := before.difference(after, cells):
            raise _refusal(before, what)


def unfilled(sheet: "SourceSheet", filled: Filled, position: int) -> Bools:
    """(rows,): the cells of a column that must be as they were."""
    kept = np.ones(len(sheet.blank_rows), bool)
    kept[filled.get(position, np.arange(0))] = False
    return kept


def changed_cell(sheet: "SourceSheet", position: int, row: int) -> str:
    return f"column {sheet.names[position]!r} in {sheet.place(row)}"


def _refusal(sheet: "SourceSheet", what: str) -> InputError:
    return InputError(
        f"{sheet.source} cannot be written back unharmed, as that would change {what}; nothing "
        "was written. Save the table in another format, or --ignore the column"
    )
