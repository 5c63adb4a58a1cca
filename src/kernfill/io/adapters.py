"""Python objects that are not plain tables, as sheets: matrices, sparse matrices and graphs."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kernfill.data.building import Description
from kernfill.data.coding import moments, objects
from kernfill.data.column import Column, Fill, Holds, Sheet
from kernfill.data.views import PlainSheet, RearrangedSheet, key_column, numbered_ids
from kernfill.errors import InputError
from kernfill.io.options import ReadOptions
from kernfill.io.registry import is_a as is_a
from kernfill.io.registry import is_grid as is_grid
from kernfill.io.sources import read_sheet


def matrix_sheet(data: Any, options: ReadOptions, keys: Sequence[str]) -> Sheet:
    """With ids in the first column: its own, a pandas index, or an array's row numbers."""
    sheet = read_sheet(data, options)
    if isinstance(data, np.ndarray):
        return _with_ids(sheet, None)
    if not is_a(data, "pandas", "DataFrame") or sheet.names[0] in keys[:1]:
        return sheet
    # Whole numbers may be ids or cells. They are ids only where the index says nothing.
    plain = _is_unnamed if sheet.columns[0].holds == "text" else _is_default
    if plain(data.index) and isinstance(data.columns[0], str) and _ids_first(sheet):
        return sheet
    return _with_ids(sheet, data.index)


def side_sheet(data: Any, key: str, options: ReadOptions, square: bool) -> Sheet:
    """Features or a similarity matrix, with its ids in the first column."""
    sheet = read_sheet(data, options)
    if not isinstance(data, str | os.PathLike):
        sheet.source = f"the {'similarity' if square else 'table of features'} of {key}"
    if isinstance(data, np.ndarray):
        return _with_ids(sheet, None)
    if key in sheet.names[1:] and not square:
        rows, at = len(sheet.blank_rows), sheet.names.index(key)
        columns = [key_column(own.name, rows) if own.name == key else own for own in sheet.columns]
        return RearrangedSheet(sheet, [key_column(f"id of {key}", rows), *columns], sheet.ids(at))
    if is_a(data, "pandas", "DataFrame") and sheet.names[0] != key:
        by_index = not _is_unnamed(data.index) or not _ids_first(sheet)
        if data.shape[0] == data.shape[1] if square else by_index and not _is_default(data.index):
            return _with_ids(sheet, data.index)
    return sheet


def is_empty_frame(data: Any) -> bool:
    shape: Sequence[Any] = getattr(data, "shape", ())
    return len(shape) == 2 and isinstance(shape[0], int) and shape[0] == 0


def _is_unnamed(index: Any) -> bool:
    """As the row numbers of a frame are, also after it was filtered."""
    return index.name is None and index.dtype.kind in "iu"


def _is_default(index: Any) -> bool:
    return index.name is None and np.array_equal(index, np.arange(len(index)))


def _ids_first(sheet: Sheet) -> bool:
    first = sheet.columns[0]
    distinct = len(sheet.ids(0).names) == len(sheet.blank_rows) and not first.gaps.any()
    return distinct and (first.holds in ("text", "date") or first.step == 1)


def _with_ids(sheet: Sheet, index: Any) -> Sheet:
    rows = len(sheet.blank_rows)
    if index is None:
        name, ids = "", numbered_ids(np.arange(rows, dtype=np.int32), rows)
    else:
        name, ids = str(index.name or ""), read_sheet(index.to_frame(index=False)).ids(0)
    return RearrangedSheet(sheet, [key_column(name, rows), *sheet.columns], ids)


def without_cells(sheet: Sheet, mask: Any) -> Sheet:
    """The sheet with the masked cells neither observed nor gaps."""
    mask = np.asarray(mask)
    shift = isinstance(sheet, RearrangedSheet)
    shape = len(sheet.blank_rows), len(sheet.columns) - shift
    if mask.shape != shape or mask.dtype != bool:
        raise InputError(
            f"the not_applicable mask must be boolean, and of the data's shape {shape}"
        )
    columns = [
        replace(column, values=np.where(hidden, np.nan, column.values), gaps=column.gaps & ~hidden)
        for column, hidden in zip(sheet.columns[shift:], mask.T, strict=True)
    ]
    return RearrangedSheet(sheet, [*sheet.columns[:shift], *columns])


def sparse_sheet(matrix: Any, given: Description) -> tuple[Sheet, Description]:
    """Stored entries are the observed cells, a stored NaN is a gap, and ids are positions."""
    entries = matrix.tocoo()
    keys = given.keys or ("row", "column")
    if len(keys) != entries.ndim or len(given.values) > 1 or entries.dtype.kind not in "fiub":
        raise InputError("a sparse matrix has real entries, a key for each axis, and one value")
    kept = entries.data != 0 if given.absent_zero else slice(None)
    values = entries.data[kept].astype(np.float64)
    value = given.values or (() if given.absent_zero else ("value",))
    step = None if entries.dtype.kind == "f" else 1.0
    columns = [key_column(key, len(values)) for key in keys]
    columns += [Column(name, "number", values, np.isnan(values), step=step) for name in value]
    ids = {
        axis: numbered_ids(positions[kept], size)
        for axis, (positions, size) in enumerate(zip(entries.coords, entries.shape, strict=True))
    }

    def write(fills: Sequence[Fill]) -> Any:
        filled = entries.copy()
        for fill in fills:
            filled.data[fill.rows] = fill.values
        return filled.asformat(matrix.format)

    sheet = PlainSheet("the sparse matrix", columns, ids, write)
    return sheet, replace(given, keys=keys, values=value, matrix=False)


def grid_sheet(grid: Any, given: Description, options: ReadOptions) -> tuple[Sheet, Description]:
    """One array is a relation between its axes. Several on one grid are the columns of a table."""
    from kernfill.io.frames.grids import GridSheet

    sheet = GridSheet(grid, options, given.keys)
    if len(sheet.axes) == 1 or len(sheet.names) > len(sheet.axes) + 1:
        return sheet, given
    keys, values = given.keys or sheet.axes, given.values or sheet.names[-1:]
    return sheet, replace(given, keys=keys, values=values, matrix=False)


def graph_description(graph: Any, given: Description) -> tuple[Any, Description, list[Any]]:
    """A graph's edge list, its description, and its nodes' attributes as features.

    The first two keys name the ends of an edge. Further keys, values and context are attributes
    of the edges; a multigraph's own edge key stands in for a further key that is none.
    """
    import pandas as pd

    keys = given.keys or ("from", "to")
    if len(keys) < 2:
        raise InputError("a graph has a key for each end of an edge: give two, or none")
    wanted = [*keys[2:], *given.values, *given.context]
    edges = graph.edges(keys=True, data=True) if graph.is_multigraph() else graph.edges(data=True)
    records = []
    for start, end, *edge_key, attributes in edges:
        defaults = dict(zip(keys[2:], edge_key, strict=False))
        records.append([start, end, *(attributes.get(name, defaults.get(name)) for name in wanted)])
    edge_list = pd.DataFrame(records, columns=[*keys[:2], *wanted])
    nodes = pd.DataFrame([dict(attributes) for _, attributes in graph.nodes(data=True)])
    nodes = nodes.loc[:, [nodes[name].map(np.isscalar).any() for name in nodes]]
    nodes.insert(0, keys[0], list(graph.nodes), allow_duplicates=True)
    symmetric = given.symmetric or not graph.is_directed()
    description = replace(given, keys=keys, same=keys[:2], symmetric=symmetric)
    return edge_list, description, [(keys[0], nodes)]


def as_frame(sheet: Sheet, fills: Sequence[Fill]) -> Any:
    """A filled file as a pandas frame. What is no plain value, such as `<0.5`, stays as text."""
    import pandas as pd

    series = []
    for position, column in enumerate(sheet.columns):
        ids = sheet.ids(position)
        cells = objects((*ids.originals, None))[ids.codes]
        # Whole numbers keep their own digits, which a float may not hold.
        parsed = np.abs(column.values) < 2**53
        values = column.values[parsed]
        if column.holds == "text":
            values = objects(column.labels)[values.astype(np.intp)]
        cells[parsed] = _python_values(column.holds, values, column.step)
        cells[column.gaps] = None
        for fill in (fill for fill in fills if fill.position == position):
            cells[fill.rows] = _python_values(fill.holds, fill.values, column.step)
        series.append(pd.Series(cells, name=column.name).infer_objects())
    return pd.concat(series, axis=1)


def _python_values(holds: Holds, values: Any, step: float | None) -> Any:
    if holds in ("text", "date"):
        return values if holds == "text" else moments(values, whole_days=False)
    whole = step == 1 and np.array_equal(values, np.rint(values))
    kind = bool if holds == "boolean" else np.int64 if whole else float
    return values.astype(kind).astype(object)
