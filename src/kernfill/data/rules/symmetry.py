"""Recognising a matrix that equals its mirror image, such as one of distances."""

import numpy as np

from kernfill.arrays import Floats
from kernfill.data.column import Guess, Sheet
from kernfill.data.labels import distinct_values, id_name, strict_key
from kernfill.data.observations import Observations
from kernfill.data.rules.options import NO_GUESS, SYMMETRIC
from kernfill.errors import counted

_FEWEST_NAMES = 4
_ENOUGH_EVIDENCE = 12.0
"""Minus the logarithm of the chance that so many pairs would agree by accident."""


def symmetry_of(sheet: Sheet) -> Guess | None:
    """Whether the first column names the others, and each cell agrees with its mirror image."""
    names, rows = [id_name(name) for name in sheet.names[1:]], ~sheet.blank_rows
    if len(names) < _FEWEST_NAMES or rows.sum() != len(names):
        return None
    ids = sheet.ids(0)
    row_of = {ids.names[code]: row for row, code in enumerate(ids.codes) if code >= 0}
    if len(set(names)) < len(names) or row_of.keys() != set(names):
        return None
    matrix = _matrix(sheet)[[row_of[name] for name in names]]
    below = np.tril_indices(len(names), -1)
    lower, upper = matrix[below], matrix.T[below]
    both = ~np.isnan(lower + upper)
    if not np.allclose(lower[both], upper[both], rtol=1e-9, atol=0):
        return None
    if both.any():
        agreeing, counts = np.unique(lower[both], return_counts=True)
        cells = np.sort(np.append(lower, upper))
        alike = np.searchsorted(cells, agreeing, "right") - np.searchsorted(cells, agreeing)
        if -counts @ np.log(alike / np.sum(~np.isnan(cells))) < _ENOUGH_EVIDENCE:
            return None
        reason = f"{counted(int(both.sum()), 'cell')} equal their mirror image, and none differs"
    elif _is_a_triangle(lower, upper, np.diag(matrix)):
        reason = "its rows and columns have the same names, and only one triangle is given"
    else:
        return None
    return Guess(f"rule: {SYMMETRIC}", reason, NO_GUESS, notable=True)


def constant_diagonal(observed: Observations) -> Floats | None:
    """The code that a symmetric matrix has wherever it is observed on its diagonal, if any."""
    if observed.symmetric is None or len(observed.keys) > 2 or observed.absent_zero:
        return None
    first, second = observed.cells.index.T
    own, others = observed.targets[first == second], observed.targets[first != second]
    if len(own) < _FEWEST_NAMES or np.any(own != own[0]):
        return None
    usual = (np.sum((others == own[0]).all(axis=1)) + 1) / (len(others) + 1)
    return own[0] if -len(own) * np.log(usual) > _ENOUGH_EVIDENCE else None


def _is_a_triangle(lower: Floats, upper: Floats, diagonal: Floats) -> bool:
    """A diagonal that varies, as in a table of cohorts by years, speaks against a mirror."""
    emptier, fuller = sorted(float(np.mean(~np.isnan(half))) for half in (lower, upper))
    return emptier == 0 and fuller >= 0.5 and len(np.unique(diagonal[~np.isnan(diagonal)])) <= 1


def _matrix(sheet: Sheet) -> Floats:
    """Rows by the columns after the first, equal where the cells are."""
    numbering: dict[object, float] = {}
    columns = []
    for column in sheet.columns[1:]:
        if column.holds != "text":
            columns.append(column.values)
            continue
        positions, labels = distinct_values(column)
        numbers = [numbering.setdefault(strict_key(own), len(numbering)) for own in labels]
        columns.append(np.array([*numbers, np.nan])[positions])
    return np.column_stack(columns)
