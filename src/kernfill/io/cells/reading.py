"""A column's cells read in its format, and fills rounded and dressed in the same."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from decimal import Decimal
from typing import Any

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.column import Column, Fill, Guess, Limits
from kernfill.data.labels import id_name
from kernfill.errors import counted
from kernfill.io.cells.booleans import BooleanFormat
from kernfill.io.cells.dates import DateFormat, date_step, moments
from kernfill.io.cells.distinct import Cells, factorize
from kernfill.io.cells.formats import ColumnFormat, Spelling
from kernfill.io.cells.missing import matching, token_numbers
from kernfill.io.cells.numbers import NumberFormat
from kernfill.io.cells.partial_dates import partial_dates
from kernfill.io.options import ReadOptions, tokens_for

_SIGNIFICANT_DIGITS = 6
"""More than any fill is right to, and few enough to read."""


@dataclass(frozen=True, eq=False)
class Reading:
    column: Column
    format: ColumnFormat
    example: object = None
    """A typical value as the source holds it: fills get its type."""


def read_cells(
    name: str, cells: Cells, form: ColumnFormat, options: ReadOptions, place: Callable[[int], str]
) -> Reading:
    """`place` names a row in a note."""
    na, not_applicable = tokens_for(name, options.na), tokens_for(name, options.not_applicable)
    asked, alone = matching(cells, na), matching(cells, not_applicable)
    guessed = form.gaps(cells) & ~asked
    values = np.full(len(cells.originals), np.nan)
    sides: Ints = np.zeros(len(values), np.int8)
    if form.spelling is not None:
        values = form.values(cells)
    if isinstance(form.spelling, NumberFormat):
        sides = form.spelling.sides(cells)
        asked |= np.isin(values, token_numbers(na)) & (sides == 0)  # -999 names -999.0 too
        alone |= np.isin(values, token_numbers(not_applicable)) & (sides == 0)
    gaps = (asked | guessed) & ~alone
    present = (cells.counts > 0) & ~gaps & ~alone

    spans = np.full((2, len(values)), np.nan)
    if isinstance(form.spelling, DateFormat):
        spans = partial_dates(cells, present, form.spelling)
    partial = ~np.isnan(spans[0])
    values[partial] = np.nan

    labels = form.spelling.words if isinstance(form.spelling, BooleanFormat) else ()
    if form.holds == "text":
        labels = tuple(cells.originals[code] for code in np.flatnonzero(present).tolist())
        values = np.cumsum(present) - 1.0
    observed = present & ~np.isnan(values) & (sides == 0)
    example = None
    if observed.any():
        native = observed & cells.objects
        mostly_native = 2 * cells.counts[native].sum() >= cells.counts[observed].sum()
        typical = native if mostly_native else observed & ~native
        example = cells.originals[int(np.argmax(cells.counts * typical))]
        if isinstance(example, bool) and form.holds == "boolean":
            labels = ()

    guesses = list(form.guesses)
    if (tokens := guessed & ~alone & (cells.counts > 0) & (cells.texts != "")).any():
        among = "labels" if form.holds == "text" else "values"
        override = f"--keep '{name}={cells.texts[tokens][0]}'" if among == "labels" else ""
        finding = f"{_listed(cells.texts[tokens].tolist())} read as missing"
        reason = f"it is not like the column's {among}"
        guesses.append(Guess(finding, reason, override or "--not-applicable"))
    if (strays := present & np.isnan(values) & ~partial).any():
        guesses.append(_stray_note(cells, strays, form, place))
    limits = None
    if (limited := present & (sides != 0)).any():
        rows = np.flatnonzero(cells.spread(limited, False))
        bound, below = values[cells.codes[rows]], sides[cells.codes[rows]] < 0
        limits = Limits(rows, np.where(below, -np.inf, bound), np.where(below, bound, np.inf))
    if form.spelling is not None and partial.any():
        rows = np.flatnonzero(cells.spread(partial, False))
        first, after = spans[:, cells.codes[rows]]
        limits = Limits(rows, first - (form.spelling.step or 0), after)
        text = _listed([cells.texts[cells.codes[rows[0]]]])
        finding = f"{counted(len(rows), 'partial date')} such as {text} ({place(int(rows[0]))})"
        reason = "each bounds the fit to its month or year"
        guesses.append(Guess(f"{finding} stayed as typed", reason, "--fill-limits", notable=True))
    column = Column(
        name,
        form.holds if present.any() else "nothing",
        cells.spread(np.where(observed, values, np.nan), np.nan),
        cells.spread(gaps, False),
        labels,
        step=form.spelling.step if form.spelling else None,
        limits=limits,
        guesses=tuple(guesses),
        unit=form.unit,
        gap_numbers=tuple(token_numbers(na | not_applicable).tolist()),
    )
    return Reading(column, form, example)


def _stray_note(
    cells: Cells, strays: Bools, form: ColumnFormat, place: Callable[[int], str]
) -> Guess:
    count = int(cells.counts[strays].sum())
    row = int(np.argmax(cells.spread(strays, False)))
    first = _listed([str(cells.originals[cells.codes[row]]).strip()])
    kind = "value" if form.holds == "nothing" else form.holds
    finding = f"{first} ({place(row)}) is not a {kind}, and is left as it is"
    if count > 1:
        cells_like = f"{count:,} cells such as {first} ({place(row)})"
        finding = f"{cells_like} are not {kind}s, and are left as they are"
    return Guess(finding, f"the other cells are {kind}s", f"--na {first}", notable=True)


def _listed(texts: Sequence[str]) -> str:
    return ", ".join(repr(text[:40]) for text in dict.fromkeys(texts))


def rounded(fill: Fill, reading: Reading) -> Floats:
    """The fill's values at the column's step, each on the right side of its detection limit.

    A fraction is kept in a column of whole numbers: the model was told that they are not counts.
    """
    values: Floats = np.asarray(fill.values, float)
    column = reading.column
    step = column.step if reading.format.holds == fill.holds else None
    if fill.holds == "boolean":
        return (values >= 0.5).astype(float)
    if fill.holds == "date":
        step = step or max(date_step(values), 1 / 86_400)
        return np.rint(values / step) * step
    result: Floats = values + 0.0
    if step is not None and step < 1:
        small = np.abs(values) < 1e15  # larger ones have no decimals, and would overflow
        result[small] = np.round(values[small], round(-math.log10(step))) + 0.0
    elif step is not None:
        result = shortened(values)
    if column.limits is not None:
        at = np.searchsorted(column.limits.rows, fill.rows).clip(max=len(column.limits.rows) - 1)
        low, high = column.limits.low[at], column.limits.high[at]
        crossing, vanishing = (result <= low) | (result >= high), (result == 0) & (values > 0)
        limited = column.limits.rows[at] == fill.rows
        for index in np.flatnonzero(limited & (crossing | (vanishing & (step != 1)))):
            result[index] = _inside(values[index], low[index], high[index], step)
    return result


def shortened(values: Floats) -> Floats:
    """Six significant digits, for numbers that nobody has rounded and no column gives a step."""

    def short(value: float) -> float:
        if float(f"{value:.12g}") == value or value.is_integer():
            return value
        return float(f"{value:.{max(_SIGNIFICANT_DIGITS, len(str(int(value))))}g}")

    return np.array([short(value) for value in values.tolist()])


def _inside(value: float, low: float, high: float, step: float | None) -> float:
    """The nearest number with few decimals that is strictly between the limits."""
    limit, inward = (high, -1) if math.isfinite(high) else (low, 1)
    if not math.isfinite(limit):
        return value
    first = round(-math.log10(step)) if step else 2 - math.floor(math.log10(abs(limit) or 1))
    for decimals in range(first, first + 16):
        candidate = round(float(value), decimals)
        if not low < candidate < high:
            candidate = round(float(limit), decimals)
        if not low < candidate < high:
            candidate = round(candidate + inward * 10.0**-decimals, decimals)
        # A trace below <0.1 is 0.07, not 0.0; but a count below <1 is 0.
        if low < candidate < high and (candidate > 0 or value <= 0 or step == 1):
            return candidate + 0.0
    return value if low < value < high else math.nextafter(limit, inward * math.inf)


def as_texts(fill: Fill, reading: Reading, mark: str = ".") -> tuple[list[str], Ints]:
    """The distinct texts to write, and which of them each cell gets.

    `mark` is the decimal mark for a column that has no number to show its own.
    """
    if fill.holds == "text":
        labels, codes = factorize(fill.values.tolist())
        return [_label_text(label) for label in labels], codes
    values, codes = np.unique(rounded(fill, reading), return_inverse=True)
    spelling: Spelling | None = reading.format.spelling
    if spelling is None or reading.format.holds != fill.holds:
        if fill.holds == "number":
            spelling, values = NumberFormat(mark), shortened(values)
        elif fill.holds == "date":
            timed = date_step(values) < 1
            spelling = DateFormat(example="1970-01-01 00:00:00") if timed else DateFormat()
        else:
            spelling = BooleanFormat()
    return spelling.write(values), codes


def as_objects(fill: Fill, reading: Reading) -> list[Any]:
    """Python values of the type that the column's other cells have."""
    example = reading.example
    if fill.holds == "text":
        return [_label_like(label, example) for label in fill.values.tolist()]
    if isinstance(example, str) or (example is None and reading.format.needs_text):
        texts, codes = as_texts(fill, reading)
        return [texts[code] for code in codes.tolist()]
    values = rounded(fill, reading)
    if fill.holds == "boolean":
        return [bool(value) for value in values]
    if fill.holds == "date":
        return [_moment_like(moment, example) for moment in moments(values)]
    if isinstance(example, time | timedelta):
        return [_time_like(seconds, example) for seconds in values.tolist()]
    if isinstance(example, Decimal):
        return [Decimal(repr(value)) for value in values.tolist()]
    whole = isinstance(example, int)
    return [int(value) if whole and value.is_integer() else value for value in values.tolist()]


def _time_like(seconds: float, example: time | timedelta) -> time | timedelta:
    if isinstance(example, timedelta):
        return type(example)(seconds=seconds)
    moment = datetime.min + timedelta(seconds=seconds % 86_400)
    return moment.time().replace(tzinfo=example.tzinfo)


def _moment_like(moment: datetime, example: Any) -> Any:
    if type(example).__name__ == "Period":
        return type(example)(moment, freq=example.freq)
    if isinstance(example, datetime):
        return type(example).combine(moment.date(), moment.time()).replace(tzinfo=example.tzinfo)
    return moment.date() if example is not None and moment.time() == moment.min.time() else moment


def _label_like(label: object, example: object) -> object:
    """A model fitted on a file knows the label "1" where a frame holds 1, and the other way."""
    if isinstance(label, str) and type(example) in (int, float):
        try:
            return type(example)(label)  # type: ignore[call-arg]
        except ValueError:
            return label
    return _label_text(label) if isinstance(example, str) and type(label) in (int, float) else label


def _label_text(label: object) -> str:
    if isinstance(label, frozenset):
        return "|".join(sorted(map(_label_text, label)))
    return label if isinstance(label, str) else id_name(label)
