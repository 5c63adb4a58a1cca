"""Guessing what kind of value a column holds, or that it should not be modelled."""

import re
import shlex
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.data.coding import Coding
from kernfill.data.column import Column, Guess
from kernfill.data.labels import distinct_values, sorted_labels, spellings
from kernfill.data.spaces import Binary, Categorical, Count, Date, Ordinal, Ratio, Real, Scalar
from kernfill.errors import counted
from kernfill.storable import stored

MOST_LABELS = 20_000

_MISSING_CODES = (-99999, -9999, -999.9, -999, -99.9, -99, 999, 9999, 99999, 999999)
_WILD_FACTOR = 1e6
_LONGEST_SCALE = 10
_MOST_LEVELS = 12
_CELLS_A_LEVEL = 10
_MOST_SETTINGS = 20
"""So few values that repeat are the settings of an experiment, which gain nothing from ratios."""
_MOSTLY_UNIQUE = 0.9
_FEWEST_TO_BOUND = 10
"""Fewer distinct values may all be positive by chance."""
_RATIO_SPAN, _RATIO_GAIN = 30, 0.4
"""The factor that the middle 95% of the cells must span, and the log likelihood a cell that a
log-normal must gain on a normal. With less, ratios cost accuracy in the column's own units."""
_ID_NAME = re.compile(
    r"(^|[\W_])(id|uuid|key|no|nr|number)\.?$|^id[\W_]|^$|^unnamed"
    r"|^(index|row|record|serial|sample|subject|patient|participant|respondent|case)$"
)
_REMARK_NAME = re.compile(r"(^|[\W_])(remark|comment|note|description)s?$")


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
        return numeric_coding(column, Date(step=column.step or 1 / 86_400), "it holds dates")
    return _guess_numbers(column, wanted)


def numeric_coding(column: Column, space: Scalar, reason: str) -> Coding:
    """The coding of numbers in a known space, with wild values kept out of the fit."""
    values = np.unique(column.values[np.isfinite(column.values)])
    credible = _credible_range(values)
    if isinstance(space, Ratio):
        credible = _credible_ratios(values)
    values = values[(values > credible[0]) & (values < credible[1])]
    coding = replace(_guessed(column, space, reason), credible=credible)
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


def _guess_numbers(column: Column, wanted: bool) -> Coding | LeftOut:
    values, counts = np.unique(column.values[np.isfinite(column.values)], return_counts=True)
    low, high = _credible_range(values)
    if _spans_magnitudes(values[values > 0], counts[values > 0]) and values[0] > 0:
        low, high = _credible_ratios(values)
    kept = (values > low) & (values < high)
    codes = [code for code in _MISSING_CODES if _is_missing_code(code, values[kept], counts[kept])]
    kept &= ~np.isin(values, codes)
    values, counts, cells = values[kept], counts[kept], int(counts[kept].sum())
    whole = bool(np.all(values == np.rint(values)))
    if whole and len(values) == cells and not wanted and _ID_NAME.search(_words(column.name)):
        reason = "it is an identifier: distinct whole numbers, under such a name"
        return LeftOut(column.name, reason, _retype(column, "count"))

    whole &= bool(np.abs(values).max() < 1e12)
    space: Scalar
    step = 1.0 if whole else column.step
    floor = _floor(column, values, step)
    if values[0] > 0 and floor != 0 and _spans_magnitudes(values, counts):
        space, reason = Ratio(step), "it is positive, and spans orders of magnitude"
        column = replace(column, step=step)
    elif column.limits is not None:
        floor = floor and 0.0
        space = Count(floor) if whole and column.step == 1 else Real(floor)
        reason = "it holds numbers and detection limits"
    elif values.tolist() == [0, 1]:
        space, reason = Binary((0.0, 1.0)), "it holds only 0 and 1"
    elif whole and np.ptp(values) <= _LONGEST_SCALE and len(values) < cells:
        levels = np.arange(values[0], values[-1] + 1) if cells < 100 else values
        space, reason = Ordinal(levels.tolist()), "it holds a short scale of whole numbers"
    elif _has_few_levels(values, cells):
        space, reason = Ordinal(values.tolist()), f"it repeats only {len(values)} values"
    elif whole:
        space, reason = Count(floor), "it holds whole numbers"
    else:
        space, reason = Real(floor), "it holds fractions"

    masked = np.where(np.isin(column.values, codes), np.nan, column.values) if codes else None
    coding = numeric_coding(
        column if masked is None else replace(column, values=masked), space, reason
    )
    for code in codes:
        finding = f"{code:g} is likely a code for missing; it stayed as typed, and out of the fit"
        override = f"--na {code:g} to fill it, or {_retype(column, 'real')} to keep it as a value"
        coding = _noting(coding, Guess(finding, "far from all other values", override, True))
    return replace(coding, missing_codes=tuple(map(float, codes)))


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


def _spans_magnitudes(values: Floats, counts: Ints) -> bool:
    """Of positive values. The extremes are cut, so that one stray value decides nothing."""
    if len(values) <= np.clip(counts.sum() / _CELLS_A_LEVEL, _MOST_LEVELS, _MOST_SETTINGS):
        return False
    ranks = np.linspace(0.01, 0.99, 99) * counts.sum()
    logs = np.log(values[np.searchsorted(np.cumsum(counts), ranks)])
    if logs[-3] - logs[2] < np.log(_RATIO_SPAN):
        return False
    gain = np.log(np.exp(logs - logs[-1]).std() / logs.std()) + logs[-1] - logs.mean()
    return bool(gain > _RATIO_GAIN)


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


def _is_missing_code(code: float, values: Floats, counts: Ints) -> bool:
    others = values[~np.isin(values, _MISSING_CODES)]
    if code not in values or len(others) < 2:
        return False
    if code < 0:
        return bool(others[0] >= 0 or others[0] - code > 3 * np.ptp(others))
    minority = counts[values == code][0] < counts.sum() / 2
    return bool(minority and len(others) > 2 and code - others[-1] > 5 * np.ptp(others))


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
    if not wanted and column.categories == "open":
        unique = np.count_nonzero(sizes == 1) / sizes.sum()
        if _is_free_text(column, [str(labels[group[0]]) for group in groups], unique):
            return LeftOut(column.name, "it is free text, which is never invented", override)
        if unique > _MOSTLY_UNIQUE:
            return LeftOut(column.name, "it is an identifier: its values do not repeat", override)
    if len(groups) > MOST_LABELS:
        return LeftOut(column.name, f"its {len(groups):,} labels pass the limit of {MOST_LABELS:,}")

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
    if _REMARK_NAME.search(_words(column.name)):
        return bool(words > 1.5 or empty > 0.5)
    return bool((words >= 3 and unique > 0.5) or (words >= 2.5 and empty > 0.75))


def _guessed(column: Column, space: Scalar, reason: str) -> Coding:
    guess = Guess(describe(space), reason, _retype(column, "KIND"))
    return Coding(column.name, column.holds, space, (guess,), column.step)


def describe(space: Scalar) -> str:
    """The kind, with its labels or bounds."""
    if isinstance(space, Categorical | Ordinal):
        ordered = isinstance(space, Ordinal)
        values = space.levels if isinstance(space, Ordinal) else space.labels
        shown = [f"{v:g}" if isinstance(v, float) else str(v)[:24] for v in values]
        if len(shown) > 6:
            shown = [*shown[:2], "...", f"{shown[-1]} ({len(shown):,} in all)"]
        return f"{space.kind}: {(' < ' if ordered else ', ').join(shown)}"
    if isinstance(space, Date):
        return space.kind
    assert isinstance(space, Real)
    limits = zip(("at least", "at most"), (space.low, space.high), strict=True)
    stated = (f"{how} {at:g}" for how, at in limits if at is not None and np.isfinite(at))
    return ", ".join([space.kind, *stated])


def _retype(column: Column, kind: str) -> str:
    return "--type " + shlex.quote(f"{column.name}={kind}")


def _noting(coding: Coding, guess: Guess) -> Coding:
    return replace(coding, guesses=(*coding.guesses, guess))


def _words(name: str) -> str:
    """A name in lower case, with camel case split: PassengerId becomes passenger id."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).strip().lower()
