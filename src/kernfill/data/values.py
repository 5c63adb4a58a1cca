"""How a relation's value columns become the codes of one space, and back."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernfill.arrays import Floats, Ints
from kernfill.data.coding import DECLARED, Coding
from kernfill.data.column import Column, Fill, Guess, Sheet
from kernfill.data.declared import Declared, coding_for
from kernfill.data.guessing import LeftOut
from kernfill.data.labels import distinct_values
from kernfill.data.spaces import Sets, Space, Strings, Vector
from kernfill.errors import InputError
from kernfill.kernels import Substring
from kernfill.kernels.definite import mercer_features
from kernfill.storable import stored

MOST_ELEMENTS = 1000
MOST_STRINGS = 5000

_STRING_COORDINATES = 48
_EMPTY_SET = "{}"


@stored("values")
@dataclass(frozen=True, eq=False)
class Values:
    """One column that is a scalar, or several that are a vector."""

    space: Space
    codings: tuple[Coding, ...]
    """One for each scalar part of the space."""

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(coding.name for coding in self.codings)

    def encode(self, columns: Sequence[Column]) -> Floats:
        parts = []
        for coding, column in zip(self.codings, columns, strict=True):
            parts.append(coding.encode(column))
            if (limits := coding.limits(column)) is not None:
                parts[-1][limits.rows] = coding.start_within(limits)
        return np.column_stack(parts) if isinstance(self.space, Vector) else parts[0]

    def fills(
        self, sheet: Sheet, positions: Sequence[int], rows: Ints, codes: Floats
    ) -> list[Fill]:
        """The gaps among these rows, which take their part of `codes`."""
        fills = []
        parts = codes.reshape(len(rows), len(self.codings)).T
        for coding, position, part in zip(self.codings, positions, parts, strict=True):
            column = sheet.columns[position]
            gaps = column.gaps[rows]
            fills.append(coding.fill(position, column, rows[gaps], part[gaps]))
        return fills


@stored("set-values")
@dataclass(frozen=True, eq=False)
class SetValues(Values):
    """One column whose cells are sets: Python's own, or text joined by `separator`."""

    space: Sets
    name: str = ""
    separator: str | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name,)

    def encode(self, columns: Sequence[Column]) -> Floats:
        positions, labels = distinct_values(columns[0])
        members = np.full((len(labels) + 1, len(self.codings)), np.nan)
        for at, label in enumerate(labels):
            elements = _elements(label, self.separator)
            members[at] = [name in elements for name in self.space.names]
        return members[positions]

    def shown(self, codes: Floats) -> NDArray[Any]:
        sets = ([self.space.names[at] for at in np.flatnonzero(row)] for row in codes)
        joined = (
            frozenset(names) if self.separator is None else self.separator.join(names) or _EMPTY_SET
            for names in sets
        )
        return np.fromiter(joined, dtype=object, count=len(codes))

    def fills(
        self, sheet: Sheet, positions: Sequence[int], rows: Ints, codes: Floats
    ) -> list[Fill]:
        return [Fill(positions[0], rows, self.shown(codes), "text")]


def guess_values(
    sheet: Sheet, positions: Sequence[int], types: Mapping[str, Declared], observed_only: bool
) -> Values:
    """With `observed_only`, a vector or a set takes only combinations that occur."""
    columns = [sheet.columns[position] for position in positions]
    kind = types.get(columns[0].name) if len(columns) == 1 else None
    python_sets = any(isinstance(label, frozenset) for label in columns[0].labels[:1])
    values: Values
    if kind == "set" or (kind is None and len(columns) == 1 and python_sets):
        values = _set_values(columns[0])
    elif kind == "string":
        values = _string_values(_coding(sheet, columns[0], "categorical"))
    else:
        codings = tuple(_coding(sheet, column, types.get(column.name)) for column in columns)
        parts = tuple(coding.space for coding in codings)
        names = tuple(coding.name for coding in codings)
        values = Values(Vector(names, parts) if len(parts) > 1 else parts[0], codings)
    if not observed_only:
        return values
    if not isinstance(values.space, Vector):
        raise InputError("--combinations needs several value columns, or a set: leave it out")
    codes = values.encode(columns)
    combinations = np.unique(codes[np.isfinite(codes).all(axis=1)], axis=0)
    return replace(values, space=replace(values.space, combinations=combinations))


def _coding(sheet: Sheet, column: Column, declared: Declared | None) -> Coding:
    coding = coding_for(sheet, column, declared, wanted=True)
    if isinstance(coding, LeftOut):
        raise InputError(
            f"{sheet.source}: nothing can be learned about {column.name!r}, since {coding.reason}: "
            "give a value column with observed cells"
        )
    return coding


def _set_values(column: Column) -> SetValues:
    _, labels = distinct_values(column)
    separator = None
    if not any(isinstance(label, frozenset | tuple) for label in labels):
        text = "".join(map(str, labels))
        separator = next((mark for mark in ("|", "; ", ";", ", ", ",") if mark in text), "|")
    sets = [_elements(label, separator) for label in labels]
    elements = tuple(sorted(set().union(*sets)))
    if not 0 < len(elements) <= MOST_ELEMENTS:
        raise InputError(
            f"the sets in {column.name!r} have {len(elements):,} elements, and 1 to "
            f"{MOST_ELEMENTS:,} are supported: list one element a row, with --absent zero"
        )
    space = Sets.of(elements, may_be_empty=not all(sets))
    guess = Guess(f"set of {len(elements):,} elements", DECLARED)
    codings = tuple(
        Coding(name, "boolean", part, () if at else (guess,))
        for at, (name, part) in enumerate(zip(elements, space.parts, strict=True))
    )
    return SetValues(space, codings, column.name, separator)


def _elements(label: Hashable, separator: str | None) -> set[str]:
    if isinstance(label, frozenset | tuple):
        return set(map(str, label))
    pieces = str(label).split((separator or "|").strip())
    return {piece.strip() for piece in pieces} - {"", _EMPTY_SET}


def _string_values(coding: Coding) -> Values:
    labels = coding.labels or ()
    if len(labels) > MOST_STRINGS:
        raise InputError(
            f"{coding.name!r} has {len(labels):,} distinct strings, past the limit of "
            f"{MOST_STRINGS:,}: group them, or fit on fewer"
        )
    kernel = Substring(3, shortest=1).normalized()([f"^{label}$" for label in labels])
    space = Strings(labels, mercer_features(kernel, rank=_STRING_COORDINATES))
    guess = Guess(f"string: one of the {len(labels):,} seen", DECLARED)
    return Values(space, (replace(coding, space=space, guesses=(guess,)),))
