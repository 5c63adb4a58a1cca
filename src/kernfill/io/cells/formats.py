"""Decide, from all its cells, what a column holds and how it is written."""

from dataclasses import dataclass, replace

import numpy as np

from kernfill.arrays import Bools, Floats
from kernfill.data.column import Guess, Holds
from kernfill.io.cells import missing
from kernfill.io.cells.booleans import BooleanFormat, guess_booleans
from kernfill.io.cells.dates import (
    DateFormat,
    date_step,
    depends_on_order,
    fitting_orders,
    guess_dates,
)
from kernfill.io.cells.distinct import Cells
from kernfill.io.cells.numbers import (
    MAX_DECIMALS,
    NumberFormat,
    decimal_evidence,
    guess_numbers,
    has_leading_zeros,
)
from kernfill.io.options import Habits, ReadOptions, tokens_for

Spelling = NumberFormat | DateFormat | BooleanFormat

_MAX_SHAPES = 5_000
"""Numbers and dates have fewer; free text is not worth matching."""
_FEW_LEVELS = 12
"""So few whole numbers may be the levels of a scale, among which a word is one more."""
_SPECIMEN_DAY = 19_753
"""31 January 2024, which can be read in one order only."""


@dataclass(frozen=True)
class ColumnFormat:
    holds: Holds
    spelling: Spelling | None = None
    missing_labels: frozenset[str] = frozenset()
    """For text, the tokens that are gaps."""
    guesses: tuple[Guess, ...] = ()

    def values(self, cells: Cells) -> Floats:
        """Each distinct value as a number; NaN for what does not fit."""
        assert self.spelling is not None
        values = self.spelling.read(cells)
        native = cells.natives.get(self.holds)
        return values if native is None else np.where(cells.objects, native, values)

    @property
    def convention(self) -> str | None:
        """The decimal mark or the date order, if the column's texts depend on one."""
        if isinstance(self.spelling, NumberFormat):
            return self.spelling.mark if self.spelling.group or self.spelling.step != 1 else None
        if isinstance(self.spelling, DateFormat) and depends_on_order(self.spelling.example):
            return self.spelling.order
        return None

    def specimens(self) -> list[str]:
        """Made-up cells from which `guess_format` would find this format again."""
        if isinstance(self.spelling, NumberFormat) and self.spelling.step is not None:
            long = round(1234567 + 1 / 9, self.spelling.decimals)
            return self.spelling.write(np.array([long, -1]))
        if isinstance(self.spelling, DateFormat):
            moment = _SPECIMEN_DAY + self.spelling.step * (self.spelling.step < 1)
            return self.spelling.write(np.array([moment, moment + 5, moment + 200]))
        return list(self.spelling.words) if isinstance(self.spelling, BooleanFormat) else []

    def gaps(self, cells: Cells) -> Bools:
        if self.holds == "text":
            tokens = self.missing_labels | {""}
            return np.array([text in tokens for text in cells.texts], bool) & ~cells.objects
        return missing.among_numbers(cells)


def habits_of(sample: Cells, separator: str | None) -> Habits:
    """From some cells of all the columns."""
    everything = np.ones(len(sample.originals), bool)
    orders = [order for order in fitting_orders(sample, everything) if order != "ymd"]
    order = orders[0] if len(orders) == 1 else None
    return Habits(decimal_evidence(sample, everything), order, separator)


def guess_format(
    name: str, cells: Cells, options: ReadOptions, habits: Habits, has_nulls: bool = False
) -> ColumnFormat:
    """`has_nulls` says that the source can mark a gap itself, so its labels are all meant."""
    form = _own_format(name, cells, options, habits.or_else(options.conventions), has_nulls)
    if form.spelling is not None or name in options.text_columns:
        return form
    # A few new rows may hold nothing in a column, or only the likes of "y" and "<0.5".
    specimens = options.specimens.get(name)
    if not specimens:
        return form
    usual = Habits().or_else(options.conventions)
    earlier = _own_format(name, Cells.of(specimens), ReadOptions(), usual, has_nulls)
    if earlier.spelling is None:
        return form
    mark = options.decimal or habits.decimal or ("." if habits.separator == "," else None)
    if isinstance(earlier.spelling, NumberFormat) and mark and mark != earlier.spelling.mark:
        earlier = replace(earlier, spelling=replace(earlier.spelling, mark=mark, group=""))
    unread = np.isnan(earlier.values(cells)) & ~earlier.gaps(cells) & (cells.counts > 0)
    return form if form.holds == "text" and unread.any() else replace(earlier, guesses=())


def _own_format(
    name: str, cells: Cells, options: ReadOptions, habits: Habits, has_nulls: bool
) -> ColumnFormat:
    named = missing.matching(cells, tokens_for(name, options.na + options.not_applicable))
    present = (cells.counts > 0) & ~named & (cells.objects | (cells.texts != ""))
    if not present.any():
        return ColumnFormat("nothing")
    guesses: tuple[Guess, ...] = ()
    if name not in options.text_columns and len(cells.shapes) <= _MAX_SHAPES:
        among = present & ~missing.among_numbers(cells) & ~missing.spreadsheet_errors(cells)
        if not among.any():
            as_text = _text_format(name, cells, present, options, has_nulls)
            return as_text if (present & ~as_text.gaps(cells)).any() else ColumnFormat("nothing")
        if found := _booleans(cells, among, present) or _dates(cells, among, options, habits):
            return found
        numeric = name in options.number_columns or "number" in cells.natives
        if not numeric and has_leading_zeros(cells, among):
            guesses = (Guess("read as text", "its numbers have leading zeros", "--type"),)
        elif found := _numbers(cells, among, options, habits):
            return found
    as_text = _text_format(name, cells, present, options, has_nulls)
    return replace(as_text, guesses=guesses + as_text.guesses)


def contradicted(form: ColumnFormat, cells: Cells) -> str | None:
    """If the format was a toss-up and these further cells refute it, the option that is right."""
    if not any(guess.notable for guess in form.guesses):
        return None
    used = cells.counts > 0
    if isinstance(form.spelling, DateFormat):
        orders = fitting_orders(cells, used)
        if orders and form.spelling.order not in orders:
            return f"--date-order {orders[0]}"
    if isinstance(form.spelling, NumberFormat):
        mark = decimal_evidence(cells, used)
        if mark not in (None, form.spelling.mark):
            return f"--decimal {'point' if mark == '.' else 'comma'}"
    return None


def _text_format(
    name: str, cells: Cells, present: Bools, options: ReadOptions, has_nulls: bool
) -> ColumnFormat:
    if has_nulls:
        return ColumnFormat("text")
    labels = set(cells.texts[present].tolist())
    tokens, real = missing.missing_labels(labels)
    guesses = tuple(
        Guess(f"{token} is a label, not a gap", reason, f"--na '{name}={token}'", notable=True)
        for token, reason in real.items()
        if token in labels and token not in tokens_for(name, options.keep)
    )
    return ColumnFormat("text", None, tokens - tokens_for(name, options.keep), guesses)


def _booleans(cells: Cells, among: Bools, present: Bools) -> ColumnFormat | None:
    # Beside yes and no, these are a third answer.
    if any(text.lower() in ("unknown", "none") for text in cells.texts[present & ~among]):
        return None
    spelling = guess_booleans(cells, among)
    form = ColumnFormat("boolean", spelling)
    return None if spelling is None or np.isnan(form.values(cells)[among]).any() else form


def _dates(cells: Cells, among: Bools, options: ReadOptions, habits: Habits) -> ColumnFormat | None:
    guessed = guess_dates(cells, among, options.date_order, habits)
    if guessed is None and "date" not in cells.natives:
        return None
    spelling, guesses = guessed or (DateFormat(), [])
    if "date" in cells.natives:
        spelling = replace(spelling, step=min(spelling.step, date_step(cells.natives["date"])))
    form = ColumnFormat("date", spelling, guesses=tuple(guesses))
    dated = among & ~np.isnan(form.values(cells))
    if spelling.example.isdigit():  # 20240314 is a date only if its whole column is
        return form if np.array_equal(dated, among) and dated.sum() > 2 else None
    return form if _outnumber(cells, dated, among & ~dated, measured=True) else None


def _numbers(
    cells: Cells, among: Bools, options: ReadOptions, habits: Habits
) -> ColumnFormat | None:
    spelling, guesses = guess_numbers(cells, among, options.decimal, habits)
    numbers = among & cells.shaped(spelling.shape(shape) is not None for shape in cells.shapes)
    if (native := cells.natives.get("number")) is not None:
        typed = (numbers & (spelling.sides(cells) == 0)).any()
        decimals = (decimals_of(native[among]), spelling.decimals if typed else 0)
        known = [count for count in decimals if count is not None]
        spelling = replace(spelling, decimals=max(known) if len(known) == 2 else None)
        numbers |= among & ~np.isnan(native)
    exact = numbers & (spelling.sides(cells) == 0)
    measured = spelling.step != 1 or exact.sum() > _FEW_LEVELS
    if exact.any() and _outnumber(cells, numbers, among & ~numbers, measured):
        return ColumnFormat("number", spelling, guesses=tuple(guesses))
    return None


def _outnumber(cells: Cells, fitting: Bools, strays: Bools, measured: bool) -> bool:
    """Whether the strays are slips, like `ca. 5`, and not labels, like `5more` after 2, 3, 4."""
    fitting_cells, stray_cells = cells.counts[fitting].sum(), cells.counts[strays].sum()
    if stray_cells <= 1:
        return bool(fitting_cells > stray_cells * (1 if measured else 2))
    few_kinds = strays.sum() <= max(3, fitting.sum() / 10)
    return bool(measured and few_kinds and fitting_cells >= 2 * stray_cells)


def decimals_of(numbers: Floats) -> int | None:
    """The fewest decimals that write all the numbers; None if they use a float's every digit."""
    numbers = numbers[np.abs(numbers) < 1e15]
    for decimals in range(MAX_DECIMALS + 1):
        # A spreadsheet's 0.1 + 0.2 has one decimal.
        numbers = numbers[np.abs(np.round(numbers, decimals) - numbers) > 1e-15 * np.abs(numbers)]
        if not len(numbers):
            return decimals
    return None
