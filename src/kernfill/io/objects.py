"""Tables of Python objects, as a list of dicts is and as JSON and database drivers give them."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from kernfill.data.coding import objects
from kernfill.data.column import Fill
from kernfill.errors import InputError
from kernfill.io import check, limits
from kernfill.io.cells.distinct import Cells, frozen
from kernfill.io.cells.reading import as_objects
from kernfill.io.options import ReadOptions
from kernfill.io.sheet import SourceSheet


class ObjectSheet(SourceSheet):
    has_nulls = True
    rows_before = 0

    def __init__(self, source: str, data: Mapping[Any, Sequence[Any]], options: ReadOptions):
        """`data` has the cells of each column, by its name."""
        limits.check_columns(source, len(data))
        self.keys, self.data = list(data), list(data.values())
        if not data or not len(self.data[0]):
            raise InputError(f"{source} has no rows: nothing to read")
        super().__init__(source, list(map(str, data)), np.zeros(len(self.data[0]), bool), options)

    def place(self, row: int) -> str:
        return f"row {self.rows_before + row + 1}"

    def _cells(self, position: int) -> Cells:
        return Cells.of(self.data[position])

    def difference(self, after: Self, filled: check.Filled) -> str | None:
        for position, pair in enumerate(zip(self.data, after.data, strict=True)):
            rows = np.flatnonzero(check.unfilled(self, filled, position))
            old, new = (objects(cells)[rows].tolist() for cells in pair)
            if old == new and set(map(type, old)) == set(map(type, new)):
                continue
            for row, before, now in zip(rows.tolist(), old, new, strict=True):
                if type(before) is not type(now) or frozen(before) != frozen(now):  # NaN is None
                    return check.changed_cell(self, position, row)
        return None

    def new_values(self, fill: Fill) -> list[Any]:
        """A label that is a list or a dict is taken from a cell that holds it."""
        values = as_objects(fill, self.reading(fill.position))
        if not any(isinstance(value, tuple | frozenset) for value in values):
            return values
        cells = self._cells(fill.position)
        own = dict(zip(cells.codes.tolist(), self.data[fill.position], strict=True))
        thawed = {cells.originals[code]: cell for code, cell in own.items()}
        return [thawed.get(value, value) for value in values]


class DictsSheet(ObjectSheet):
    """A list of dicts. A key that a dict lacks is a gap."""

    def __init__(self, records: Sequence[Mapping[Any, Any]], options: ReadOptions) -> None:
        super().__init__("the list", by_column(records), options)
        self._records = records

    def _filled(self, fills: Sequence[Fill]) -> list[dict[Any, Any]]:
        records = [dict(record) for record in self._records]
        for fill in fills:
            for row, value in zip(fill.rows.tolist(), self.new_values(fill), strict=True):
                records[row][self.keys[fill.position]] = value
        return records


def by_column(records: Sequence[Mapping[Any, Any]], keys: Sequence[Any] = ()) -> dict[Any, Any]:
    keys = keys or list(dict.fromkeys(key for record in records for key in record))
    limits.check_columns("the table of these records", len(keys))
    return {key: [record.get(key) for record in records] for key in keys}
