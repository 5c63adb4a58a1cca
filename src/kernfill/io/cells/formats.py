"""Decide, from all its cells, what a column holds and how it is written."""

from dataclasses import dataclass, replace

import numpy as np

from kernfill.arrays import Bools, Floats
from kernfill.data.column import CLOCK, Guess, Holds
from kernfill.data.number_kinds import are_times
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
    guess_frame,
    guess_numbers,
    has_leading_zeros,
    unframed,
)
from kernfill.io.cells.partial_dates import partial_dates
from kernfill.io.cells.quantities import QuantityFormat, guess_quantities
from kernfill.io.cells.times import TimeFormat, guess_times
from kernfill.io.options import Habits, ReadOptions, tokens_for

Spelling = NumberFormat | QuantityFormat | TimeFormat | DateFormat | BooleanFormat

_MAX_SHAPES = 5_000
"""Numbers and dates have fewer; free text is not worth matching."""
_FEW_LEVELS = 12
"""So few whole numbers may be the levels of a scale, among which a word is one more."""
_FEW_SLOTS = 7
"""So few times of day, if they repeat, are labels: no fill should fall between them."""
_LEAST_FULL_DATES = 0.2
"""With a smaller share of dates, the likes of 2022 among them are numbers."""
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

    @property
    def unit(self) -> str:
        if isinstance(self.spelling, NumberFormat):
            return "".join((*self.spelling.frame, *self.spelling.unit)).strip()
        if isinstance(self.spelling, QuantityFormat):
            return self.spelling.base
        return self.spelling.unit if isinstance(self.spelling, TimeFormat) else ""

    @property
    def needs_text(self) -> bool:
        """Whether a bare number would not say what it counts, as with seconds for 08:05."""
        return isinstance(self.spelling, TimeFormat | QuantityFormat)

    def specimens(self) -> list[str]:
        """Made-up cells from which `guess_format` would find this format again."""
        if isinstance(self.spelling, NumberFormat) and self.spelling.step is not None:
            long = round(1234567 + 1 / 9, self.spelling.decimals)
            return self.spelling.write(np.array([long, -1]))
        if isinstance(self.spelling, QuantityFormat):
            return self.spelling.specimens()
        if isinstance(self.spelling, TimeFormat):
            times = np.array([3_500, 5_000, 80_000, 100_000]) + self.spelling.step * 11
            return self.spelling.write(times)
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
    specimens = options.specimens.get(name)
    if not specimens or name in options.text_columns or form.holds in ("date", "boolean"):
        return form
    usual = Habits().or_else(options.conventions)
    as_numbers = ReadOptions(number_columns=(name,))
    earlier = _own_format(name, Cells.of(specimens), as_numbers, usual, has_nulls)
    if earlier.spelling is None:
        return form
    among = (cells.counts > 0) & ~earlier.gaps(cells)
    if isinstance(earlier.spelling, TimeFormat) and isinstance(form.spelling, TimeFormat):
        pair_seconds = earlier.spelling.pair_seconds
        return replace(form, spelling=replace(form.spelling, pair_seconds=pair_seconds))
    in_units = isinstance(earlier.spelling, QuantityFormat)
    if earlier.holds == "number" and (in_units or form.unit not in ("", earlier.unit)):
        # Kilograms are converted for a model that was fitted on grams.
        both = Cells.of([*specimens, *cells.texts[among].tolist()])
        mark = _mark(both, both.counts > 0, options, usual)
        if converting := guess_quantities(both, both.counts > 0, mark, earlier.unit):
            return ColumnFormat("number", converting)
    if form.spelling is not None:
        return form
    # A few new rows may hold nothing in a column, or only the likes of "y" and "<0.5".
    own = options.decimal or habits.decimal or ("." if habits.separator == "," else None)
    if isinstance(earlier.spelling, NumberFormat) and own and own != earlier.spelling.mark:
        earlier = replace(earlier, spelling=replace(earlier.spelling, mark=own, group=""))
    unread = np.isnan(earlier.values(cells)) & among
    if isinstance(earlier.spelling, DateFormat):
        unread &= np.isnan(partial_dates(cells, unread, earlier.spelling)[0])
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
        declared = name in options.number_columns
        if found := (
            _booleans(cells, among, present)
            or _dates(cells, among, options, habits)
            or _times(name, cells, among, declared)
            or _measures(
                cells, among, guess_quantities(cells, among, _mark(cells, among, options, habits))
            )
        ):
            return found
        numeric = declared or "number" in cells.natives
        if not numeric and has_leading_zeros(cells, among) and not _are_hhmm(name, cells, among):
            guesses = (Guess("read as text", "its numbers have leading zeros", "--type"),)
        elif found := _numbers(cells, among, options, habits) or _framed_numbers(
            cells, among, options, habits, declared
        ):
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
    if cells.counts[dated].sum() >= _LEAST_FULL_DATES * cells.counts[among].sum():
        dated |= ~np.isnan(partial_dates(cells, among & ~dated, spelling)[0])
    return form if _outnumber(cells, dated, among & ~dated, measured=True) else None


def _times(name: str, cells: Cells, among: Bools, declared: bool) -> ColumnFormat | None:
    spelling = guess_times(name, cells, among)
    slots = among.sum() <= min(_FEW_SLOTS, cells.counts[among].sum() / 10)
    if spelling and spelling.unit == CLOCK and slots and not declared:
        return None
    return _measures(cells, among, spelling)


def _measures(
    cells: Cells, among: Bools, spelling: TimeFormat | QuantityFormat | None
) -> ColumnFormat | None:
    if spelling is None:
        return None
    guesses = []
    if isinstance(spelling, QuantityFormat):
        finding = f"numbers in {spelling.base}" if spelling.base else "numbers with multiples"
        reason = "its cells are in " + ", ".join(word for word in spelling.sizes if word)
        guesses.append(Guess(finding, reason, "--type"))
    form = ColumnFormat("number", spelling, guesses=tuple(guesses))
    read = among & ~np.isnan(form.values(cells))
    return form if _outnumber(cells, read, among & ~read, read.sum() > _FEW_LEVELS) else None


def _mark(cells: Cells, among: Bools, options: ReadOptions, habits: Habits) -> str:
    usual = "," if habits.continental else "."
    return options.decimal or decimal_evidence(cells, among) or usual


def _are_hhmm(name: str, cells: Cells, among: Bools) -> bool:
    """Whether the likes of 0830 are times of day."""
    texts = cells.texts[among]
    if len(texts) > 1441 or not all(len(text) == 4 and text.isdecimal() for text in texts):
        return False
    return are_times(name, np.unique(texts.astype(float)))


def _framed_numbers(
    cells: Cells, among: Bools, options: ReadOptions, habits: Habits, declared: bool
) -> ColumnFormat | None:
    if not (frame := guess_frame(cells, among, declared)) or not any(frame):
        return None
    bare = unframed(cells, frame)
    form = _numbers(bare, among, options, habits)
    if form is None or (has_leading_zeros(bare, among) and not declared):
        return None
    assert isinstance(form.spelling, NumberFormat)
    guess = Guess(f"numbers written as {'N'.join(frame)!r}", "most cells are", "--type")
    return ColumnFormat(
        "number", replace(form.spelling, frame=frame), guesses=(*form.guesses, guess)
    )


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
