"""Kinds that the user declares, in place of a guess."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from typing import Any, TypeAlias

import numpy as np

from kernfill.data.coding import DECLARED, Coding
from kernfill.data.column import CLOCK, DURATION, Column, Guess, Sheet
from kernfill.data.guessing import (
    MOST_LABELS,
    LeftOut,
    describe,
    guess_coding,
    label_space,
    numeric_coding,
)
from kernfill.data.labels import distinct_values, sorted_labels
from kernfill.data.number_kinds import circle, date_kind
from kernfill.data.spaces import (
    Angle,
    Binary,
    Categorical,
    Clock,
    Date,
    DateNumber,
    Month,
    Number,
    Ordinal,
    Scalar,
)
from kernfill.data.spaces.base import KINDS
from kernfill.data.spaces.calendar import months_of
from kernfill.errors import InputError

Declared: TypeAlias = Scalar | str
"""A space, or its name as `--type` takes it: `real:0..100`, `ordinal:low,mid,high`."""

STRUCTURED_KINDS = ("set", "string")


def position_of(sheet: Sheet, name: object, option: str) -> int:
    """Where the one column of this name is."""
    names = sheet.names
    for form in (str, lambda text: str(text).strip().casefold()):
        found = [at for at, known in enumerate(names) if form(known) == form(name)]
        if len(found) > 1:
            raise InputError(
                f"{sheet.source} has {len(found)} columns named {name!r} ({option}): rename one"
            )
        if found:
            return found[0]
    raise InputError(f"{sheet.source} has no column {name!r} ({option}): {choices(name, names)}")


def choices(name: object, names: Sequence[str]) -> str:
    """The remedy for a name that is not among `names`."""
    close = get_close_matches(str(name), names, n=1)
    if close:
        return f"did you mean {close[0]!r}?"
    return "choose from " + ", ".join(names[:12]) + (", ..." if names[12:] else "")


def parse_kind(text: str) -> Scalar:
    kind, _, detail = text.partition(":")
    kind = kind.strip().lower()
    if kind in STRUCTURED_KINDS:
        raise InputError(f"only a relation's one value column can be a {kind}: use categorical")
    if kind not in KINDS:
        raise InputError(f"{kind!r} is not a kind of value: {choices(kind, list(KINDS))}")
    return KINDS[kind].parse(detail)


def text_columns(types: Mapping[Any, Declared]) -> tuple[str, ...]:
    """The columns whose declared kind needs them read as typed, such as the labels 01 and 1."""

    def is_text(declared: Declared) -> bool:
        if isinstance(declared, str):
            kind = declared.partition(":")[0].strip().lower()
            return kind in STRUCTURED_KINDS or is_text(parse_kind(declared))
        if isinstance(declared, Ordinal):
            return any(isinstance(v, str) and not _is_number(v) for v in declared.levels)
        return type(declared) is Categorical

    return tuple(str(name) for name, declared in types.items() if is_text(declared))


def number_columns(types: Mapping[Any, Declared]) -> tuple[str, ...]:
    """The columns declared to be numbers, though they may look like codes, as 01 to 12 do."""

    spaces = {
        str(name): parse_kind(kind) if isinstance(kind, str) else kind
        for name, kind in types.items()
        if kind not in STRUCTURED_KINDS
    }
    numbers = (name for name, space in spaces.items() if isinstance(space, Number))
    return tuple(name for name in numbers if not isinstance(spaces[name], Date | Ordinal))


def coding_for(
    sheet: Sheet, column: Column, declared: Declared | None, *, wanted: bool = False
) -> Coding | LeftOut:
    """The column's coding in the kind declared for it, else as guessed."""
    if declared is None or not np.isfinite(column.values).any():
        return guess_coding(column, wanted=wanted)
    space = parse_kind(declared) if isinstance(declared, str) else declared
    if isinstance(space, Categorical | Ordinal):
        return _label_coding(sheet, column, space)
    if not isinstance(space, Number):
        raise InputError(f"the type of {column.name!r} is {declared!r}: {choices('', list(KINDS))}")
    if isinstance(space, Date) and column.holds == "number":
        space = _date_number(space)
    needed = "date" if isinstance(space, Date) else "number"
    if column.holds != needed:
        positions, values = distinct_values(column)
        odd = [at for at, value in enumerate(values) if not _is_number(value)] or range(len(values))
        row = int(np.flatnonzero(np.isin(positions, odd))[0])
        raise InputError(
            f"{sheet.source}, {sheet.place(row)}: {values[positions[row]]!r} in column "
            f"{column.name!r} is not a {needed}: mend it, name it with --na, or change the type"
        )
    if isinstance(space, Clock):
        space = replace(space, as_hhmm=column.unit not in (CLOCK, DURATION))
    for row in np.flatnonzero(np.isfinite(column.values) & ~space.admits(column.values)).tolist():
        raise InputError(
            f"{sheet.source}, {sheet.place(int(row))}: {column.values[row]:.15g} in column "
            f"{column.name!r} cannot be of the kind {describe(space)!r}: mend it, name it with "
            "--na, or change the type"
        )
    if isinstance(space, Month):
        days = np.unique(column.values[np.isfinite(column.values)])
        guessed, _ = date_kind(days, column.step)
        space = (
            replace(guessed, low=space.low, high=space.high)
            if isinstance(guessed, Month)
            else space
        )
    elif isinstance(space, Date):
        space = replace(space, step=column.step or space.step)
    elif isinstance(space, Angle):
        space = circle(space, column)
    return numeric_coding(column, space, DECLARED)


def _date_number(space: Date) -> DateNumber:
    """For numbers that are declared to be dates or months."""
    ends = [
        None
        if end is None
        else float(months_of(np.array(end)))
        if isinstance(space, Month)
        else end
        for end in (space.low, space.high)
    ]
    return DateNumber(ends[0], ends[1], monthly=isinstance(space, Month))


def _label_coding(sheet: Sheet, column: Column, space: Categorical | Ordinal) -> Coding:
    positions, values = distinct_values(column)
    occurring = [values[at] for at in np.unique(positions[positions >= 0])]
    given = space.levels if isinstance(space, Ordinal) else space.labels
    if column.holds == "number" and all(map(_is_number, given)):
        given = tuple(float(str(label)) for label in given)
    if not given and isinstance(space, Ordinal) and column.holds == "text":
        if column.categories != "ordered":
            raise InputError(
                f"the order of the labels in {column.name!r} is unknown: list them from the "
                f"lowest, as in --type {column.name}=ordinal:low,mid,high"
            )
        given = column.labels
    if len(occurring) > MOST_LABELS:
        raise InputError(
            f"column {column.name!r} has {len(occurring):,} labels, past the limit of "
            f"{MOST_LABELS:,}: group them, or leave it out with --ignore"
        )
    if given or isinstance(space, Ordinal):
        space = type(space)(given or sorted_labels(occurring))
    elif isinstance(space, Binary) and len(occurring) > 2:
        raise InputError(f"column {column.name!r} has {len(occurring)} labels: type it categorical")
    else:
        space = label_space(occurring)

    guess = Guess(describe(space), DECLARED)
    coding = Coding(column.name, column.holds, space, (guess,))
    codes = coding.encode(column)
    unlisted = np.isnan(codes)
    if isinstance(space, Ordinal) and space.numeric:
        unlisted = ~np.isin(codes, space.points)
    for row in np.flatnonzero(unlisted & (positions >= 0))[:1]:
        raise InputError(
            f"{sheet.source}, {sheet.place(int(row))}: {values[positions[row]]!r} is not among the "
            f"labels declared for {column.name!r}: add it to them, or name it with --na"
        )
    return coding


def _is_number(value: object) -> bool:
    try:
        float(str(value))
    except ValueError:
        return False
    return True
