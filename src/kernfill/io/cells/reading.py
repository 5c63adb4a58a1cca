"""A column's cells, read in its format."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from kernfill.arrays import Bools, Ints
from kernfill.data.column import Column, Guess, Limits
from kernfill.io.cells.booleans import BooleanFormat
from kernfill.io.cells.distinct import Cells
from kernfill.io.cells.formats import ColumnFormat
from kernfill.io.cells.missing import matching, token_numbers
from kernfill.io.cells.numbers import NumberFormat
from kernfill.io.options import ReadOptions, tokens_for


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
    if (strays := present & np.isnan(values)).any():
        guesses.append(_stray_note(cells, strays, form, place))
    limits = None
    if (limited := present & (sides != 0)).any():
        rows = np.flatnonzero(cells.spread(limited, False))
        bound, below = values[cells.codes[rows]], sides[cells.codes[rows]] < 0
        limits = Limits(rows, np.where(below, -np.inf, bound), np.where(below, bound, np.inf))
    column = Column(
        name,
        form.holds if present.any() else "nothing",
        cells.spread(np.where(observed, values, np.nan), np.nan),
        cells.spread(gaps, False),
        labels,
        step=form.spelling.step if form.spelling else None,
        limits=limits,
        guesses=tuple(guesses),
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
