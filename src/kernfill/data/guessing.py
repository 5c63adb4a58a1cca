"""Guessing what kind of value a column holds, or that it should not be modelled."""

import re
import shlex
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.data import number_kinds
from kernfill.data.coding import DECLARED, Coding, moments
from kernfill.data.column import CLOCK, DURATION, Column, Guess
from kernfill.data.labels import distinct_values, name_words, sorted_labels, spellings
from kernfill.data.missing_codes import date_codes, number_codes
from kernfill.data.spaces import (
    Angle,
    Binary,
    Categorical,
    Clock,
    Count,
    Date,
    DateNumber,
    Duration,
    Ordinal,
    Ratio,
    Real,
    Scalar,
)
from kernfill.data.word_scales import in_order
from kernfill.errors import counted
from kernfill.storable import stored

MOST_LABELS = 20_000

_WILD_FACTOR = 1e6
_LONGEST_SCALE = 10
_MOST_LEVELS = 12
_CELLS_A_LEVEL = 10
_MOSTLY_UNIQUE = 0.9
_FEWEST_TO_BOUND = 10
"""Fewer distinct values may all be positive by chance."""
_ID_NAME = re.compile(
    r"\b(id|uuid|key|no|nr|number)$|^id\b|^$|^unnamed"
    r"|^(index|row|record|serial|sample|subject|patient|participant|respondent|case)$"
    r"|^(case|resp\w*|u?subj\w*|pat(ient)?|pers(on)?|user|cust\w*|rec|row|obs|hh|[puv])(id|no|nr)$"
)
_REMARK_NAME = re.compile(r"\b(remark|comment|note|description)s?$")
_YEAR_NAME = re.compile(r"\b(year|yr|yy|jahr|cohort)\b")


@stored("left-out")
@dataclass(frozen=True)
class LeftOut:
    """A column that is neither modelled nor filled."""

    name: str
    reason: str
    override: str = ""


def guess_coding(column: Column, *, wanted: bool = False) -> Coding | LeftOut:
    """A `wanted` column, such as a relation's value, is left out only if it holds nothing."""
    observed = int(np.count_nonzero(np.isfinite(column.values)))
    if observed == 0:
        return LeftOut(column.name, "it has no observed value")
    if observed == 1 and not wanted:
        return LeftOut(column.name, "one observed value is too few to learn from")
    if column.holds == "text":
        return _guess_text(column, wanted)
    if column.holds == "boolean":
        coding = _guessed(column, Binary(column.labels or (False, True)), "it holds yes and no")
        return replace(coding, space=Binary((False, True)), spelling=column.labels)
    if column.holds == "date":
        return _guess_dates(column)
    return _guess_numbers(column, wanted)


def numeric_coding(column: Column, space: Scalar, reason: str) -> Coding:
    """The coding of numbers in a known space, with wild values kept out of the fit."""
    values = np.unique(column.values[np.isfinite(column.values)])
    credible = _credible_range(values)
    if isinstance(space, Ratio):
        credible = _credible_ratios(values)
    values = values[(values > credible[0]) & (values < credible[1])]
    coding = _guessed(column, space, reason)
    coding = replace(coding, credible=credible, gap_numbers=column.gap_numbers)
    wild = column.values[(column.values <= credible[0]) | (column.values >= credible[1])]
    if len(wild):
        finding = (
            f"{counted(len(wild), 'cell')} such as {wild[0]:g} stayed as typed, and out of the fit"
        )
        coding = _noting(coding, Guess(finding, "far beyond all other values", notable=True))
    largest = float(np.abs(values).max())
    if type(space) is Real and largest and not 1e-12 < largest < 1e12:
        unit = 2.0 ** np.floor(np.log2(largest))
        low, high = (None if bound is None else bound / unit for bound in (space.low, space.high))
        coding = replace(coding, space=Real(low, high), unit=float(unit))
    return replace(coding, limit_margin=float(np.nanstd(coding.to_codes(values))) / 4)


def _guess_dates(column: Column) -> Coding:
    days, counts = np.unique(column.values[np.isfinite(column.values)], return_counts=True)
    codes = date_codes(days, counts)
    space, reason = number_kinds.date_kind(days[~np.isin(days, codes)], column.step)
    coding = numeric_coding(_without(column, codes), space, reason)
    shown = [str(day) for day in moments(np.floor(codes), whole_days=True)]
    return _noting_codes(replace(coding, missing_codes=tuple(codes)), column, shown, "date")


def _guess_numbers(column: Column, wanted: bool) -> Coding | LeftOut:
    values, counts = np.unique(column.values[np.isfinite(column.values)], return_counts=True)
    ratios = number_kinds.spans_magnitudes(values, counts)
    low, high = _credible_ratios(values) if ratios else _credible_range(values)
    kept = (values > low) & (values < high)
    name = name_words(column.name)
    timed = column.unit in (CLOCK, DURATION)
    codes = [] if timed else number_codes(values[kept], counts[kept], bool(_YEAR_NAME.search(name)))
    kept &= ~np.isin(values, codes)
    values, counts = values[kept], counts[kept]
    whole = bool(np.all(values == np.rint(values)))
    if whole and counts.max() == 1 and not wanted and not timed and _ID_NAME.search(name):
        reason = "it is an identifier: distinct whole numbers, under such a name"
        return LeftOut(column.name, reason, _retype(column, "count"))

    observed = _without(column, codes)
    space, reason = number_kinds.special_kind(observed, values, counts) or _amount(
        observed, values, counts
    )
    if isinstance(space, Categorical) and not space.binary:
        if len(values) > MOST_LABELS:
            return LeftOut(column.name, f"its codes pass the limit of {MOST_LABELS:,} labels")
        coding = replace(_guessed(column, space, reason), non_answers=tuple(codes))
    else:
        if whole and type(space) in (Ratio, Real, Duration) and column.limits is None:
            observed = replace(observed, step=1.0 if values[-1] < 1e12 else column.step)
        coding = replace(numeric_coding(observed, space, reason), missing_codes=tuple(codes))
    return _noting_codes(coding, column, [f"{code:.15g}" for code in codes], "real")


def _amount(column: Column, values: Floats, counts: Ints) -> tuple[Scalar, str]:
    """The space of numbers that measure or count something, and the reason."""
    cells = int(counts.sum())
    whole = bool(np.all(values == np.rint(values)) and np.abs(values).max() < 1e12)
    step = 1.0 if whole and column.limits is None else column.step
    floor, ceiling = _floor(column, values, step), number_kinds.whole_of(column, values)
    share = "; they are shares" if ceiling else ""
    if floor != 0 and number_kinds.spans_magnitudes(values, counts):
        return Ratio(step, ceiling), f"its numbers are positive and span orders of magnitude{share}"
    if column.unit == DURATION:
        return Duration(floor), "it holds durations, which are counted in seconds"
    if column.limits is not None:
        space = Count if whole and column.step == 1 else Real
        return space(floor and 0.0, ceiling), f"it holds numbers and detection limits{share}"
    if values.tolist() == [0, 1]:
        return Binary((0.0, 1.0)), "it holds only 0 and 1"
    if whole and np.ptp(values) <= _LONGEST_SCALE and len(values) < cells:
        levels = np.arange(values[0], values[-1] + 1) if cells < 100 else values
        levels = levels[~np.isin(levels, column.gap_numbers)]
        return Ordinal(levels.tolist()), "it holds a short scale of whole numbers"
    if _has_few_levels(values, cells):
        return Ordinal(values.tolist()), f"it repeats only {len(values)} values"
    # A count would be rounded before it is known on which side of such a number it lies.
    parted = any(values[0] < number < values[-1] for number in column.gap_numbers)
    space = Count if whole and not parted else Real
    return space(floor, ceiling), f"it holds {'whole numbers' if whole else 'fractions'}{share}"


def _without(column: Column, codes: Sequence[float]) -> Column:
    if not codes:
        return column
    values = np.where(np.isin(column.values, codes), np.nan, column.values)
    return replace(column, values=values, gap_numbers=(*column.gap_numbers, *codes))


def _noting_codes(coding: Coding, column: Column, codes: Sequence[str], kind: str) -> Coding:
    """One note for all of a column's codes for missing."""
    if not codes:
        return coding
    listed = ", ".join(codes[:-1]) + " and " * (len(codes) > 1) + codes[-1]
    said = "are likely codes for missing; they" if codes[1:] else "is likely a code for missing; it"
    finding = f"{listed} {said} stayed as typed, and out of the fit"
    them, values = ("them", "values") if codes[1:] else ("it", "a value")
    named = " ".join("--na " + shlex.quote(f"{column.name}={code}") for code in codes[:6])
    override = f"{named} to fill {them}, or {_retype(column, kind)} to keep {them} as {values}"
    reason = "not on the scale" if column.holds == "text" else "far from all other values"
    return _noting(coding, Guess(finding, reason, override, True))


def _floor(column: Column, values: Floats, step: float | None) -> float | None:
    """Zero if no value is negative; the least that can be written if none is zero either."""
    if values[0] < 0:
        return None
    least = values[0] if column.limits is None else min(values[0], column.limits.high.min())
    if least <= 0 or len(values) < _FEWEST_TO_BOUND:
        return 0.0
    if column.limits is not None and column.limits.high.min() <= (step or 0):
        return 0.0
    return step or float(10 ** np.floor(np.log10(least) - 2))


def _credible_ratios(values: Floats) -> tuple[float, float]:
    """Excludes the few largest values if they are wild, and far out in ratios too."""
    low, high = _credible_range(values)
    bulk = np.log(values[(values > 0) & (values < high)])
    with np.errstate(over="ignore"):
        return low, max(high, float(np.exp(bulk[-1] + np.ptp(bulk))))


def _has_few_levels(values: Floats, cells: int) -> bool:
    if not 1e-12 < np.abs(values).max() < 1e12:
        return False
    return len(values) == 1 or len(values) <= min(_MOST_LEVELS, cells / _CELLS_A_LEVEL)


def _credible_range(values: Floats) -> tuple[float, float]:
    """Excludes the few distinct values that lie a million times further out than the rest."""
    if len(values) >= 4:
        centre = values[len(values) // 2]
        # Halved, since the difference of two finite floats can overflow.
        reach = np.sort(np.abs(values / 2 - centre / 2))
        tail = reach[-max(1, len(values) // 100) - 1 :]
        jumps = np.flatnonzero(tail[1:] / _WILD_FACTOR > tail[:-1])
        bulk = float(tail[jumps[0]] if len(jumps) else tail[-1])
        return float(centre) - bulk * _WILD_FACTOR, float(centre) + bulk * _WILD_FACTOR
    return -np.inf, np.inf


def _guess_text(column: Column, wanted: bool) -> Coding | LeftOut:
    if column.categories == "ordered":
        return _guessed(column, Ordinal(column.labels), "its categories are ordered")
    positions, labels = distinct_values(column)
    counts = np.bincount(positions[positions >= 0], minlength=len(labels))
    groups = spellings(labels, counts)
    sizes = np.array([counts[group].sum() for group in groups])
    override = _retype(column, "categorical")
    scale = in_order([labels[group[0]] for group in groups])
    if not wanted and column.categories == "open" and not scale:
        unique = np.count_nonzero(sizes == 1) / sizes.sum()
        if _is_free_text(column, [str(labels[group[0]]) for group in groups], unique):
            return LeftOut(column.name, "it is free text, which is never invented", override)
        if unique > _MOSTLY_UNIQUE:
            return LeftOut(column.name, "it is an identifier: its values do not repeat", override)
    if len(groups) > MOST_LABELS:
        return LeftOut(column.name, f"its {len(groups):,} labels pass the limit of {MOST_LABELS:,}")

    if scale:
        coding = _guessed(column, Ordinal(scale[0]), "its labels are those of a usual scale")
        coding = replace(coding, non_answers=tuple(scale[1]))
        coding = _noting_codes(coding, column, list(map(str, scale[1])), "categorical")
    else:
        space = label_space([labels[group[0]] for group in groups])
        coding = _guessed(column, space, "it holds text that repeats")
    merged = [" = ".join(repr(labels[at]) for at in group) for group in groups if len(group) > 1]
    if merged:
        finding = f"read as one label: {'; '.join(merged[:3])}" + ("; ..." if merged[3:] else "")
        coding = _noting(coding, Guess(finding, "only case or spacing differs", override, True))
    return coding


def label_space(labels: Sequence[Hashable]) -> Categorical:
    return (Binary if len(labels) == 2 else Categorical)(sorted_labels(labels))


def _is_free_text(column: Column, texts: list[str], unique: float) -> bool:
    words = np.mean([len(text.split()) for text in texts[:1000]])
    empty = np.mean(column.gaps)
    if _REMARK_NAME.search(name_words(column.name)):
        return bool(words > 1.5 or empty > 0.5)
    return bool((words >= 3 and unique > 0.5) or (words >= 2.5 and empty > 0.75))


def _guessed(column: Column, space: Scalar, reason: str) -> Coding:
    finding = describe(space)
    if reason != DECLARED and isinstance(space, Real) and (space.low or 0) > 0:
        finding = finding.replace(f"at least {space.low:g}", "positive")
    guess = Guess(finding, reason, _retype(column, "KIND"))
    return Coding(column.name, column.holds, space, (guess,), column.step)


def describe(space: Scalar) -> str:
    """The kind, with its labels or bounds."""
    if isinstance(space, Categorical | Ordinal):
        ordered = isinstance(space, Ordinal)
        values = space.levels if isinstance(space, Ordinal) else space.labels
        shown = [f"{v:.10g}" if isinstance(v, float) else str(v)[:32] for v in values]
        if len(shown) > 6:
            shown = [*shown[:2], "...", f"{shown[-1]} ({len(shown):,} in all)"]
        return f"{space.kind}: {(' < ' if ordered else ', ').join(shown)}"
    if isinstance(space, DateNumber):
        return "month, as YYYYMM" if space.monthly else "date, as YYYYMMDD"
    if isinstance(space, Date | Clock):
        return space.kind + ", as HHMM" * getattr(space, "as_hhmm", False)
    if isinstance(space, Angle):
        return f"angle, from {space.low:g} round to {space.high:g}"
    assert isinstance(space, Real)
    limits = zip(("at least", "at most"), (space.low, space.high), strict=True)
    stated = (f"{how} {at:g}" for how, at in limits if at is not None and np.isfinite(at))
    return ", ".join([space.kind, *stated])


def _retype(column: Column, kind: str) -> str:
    return "--type " + shlex.quote(f"{column.name}={kind}")


def _noting(coding: Coding, guess: Guess) -> Coding:
    return replace(coding, guesses=(*coding.guesses, guess))
