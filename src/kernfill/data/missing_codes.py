"""Values that stand for "missing": 9 on a scale of 1 to 5, -8 among incomes, 9999-12-31.

A code has a form that people choose for one, and stands apart from the column's other values. Each
function takes the sorted distinct values, and how many cells have each.
"""

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.data.spaces.calendar import first_days, months_of

_USUAL = (-99999, -9999, -999.9, -999, -99.9, -99, 999, 9999, 99999, 999999)
"""These need no more evidence than their distance."""
_LONG = np.array(
    [
        code
        for nines in (10**digits - 1 for digits in range(2, 10))
        for code in (*(nines // 9 * digit for digit in (6, 7, 8)), *range(nines - 4, nines + 1))
    ]
    + [nines + fraction for nines in (99, 999, 9999) for fraction in (0.9, 0.99)]
)
"""66, 77, 88 and 95 to 99; the same with more digits; and the likes of 99.9."""
_NEGATIVE = -np.append(np.arange(1, 10), _LONG)
_FORMS = frozenset([*_USUAL, *_LONG.tolist(), *_NEGATIVE.tolist(), 7, 8, 9])
_FEWEST_CELLS = 3
_EXPECTED_IN_A_GAP = 10
"""Where the cells next to a gap lead one to expect this many in it, it is not there by chance."""
_DAYS_A_YEAR = 365.25
_YEAR_2200, _YEAR_1000 = 84_006, -354_285


def number_codes(values: Floats, counts: Ints, of_years: bool = False) -> list[float]:
    """Years of two digits run from 99 on to 0, so that only the most usual codes count there."""
    if _FORMS.isdisjoint(values[[0, -1]].tolist()):
        return []
    codes = [float(code) for code in _USUAL if _is_usual_code(code, values, counts)]
    for find in () if of_years else (_negative_codes, _long_codes, _scale_codes):
        rest = ~np.isin(values, codes)
        found = find(values[rest], counts[rest])
        if 2 * counts[np.isin(values, found)].sum() < counts[rest].sum():
            codes += found.tolist()
    return sorted(codes)


def _is_usual_code(code: float, values: Floats, counts: Ints) -> bool:
    others = values[~np.isin(values, _USUAL)]
    if code not in values or len(others) < 2:
        return False
    if code < 0:
        return bool(others[0] >= 0 or others[0] - code > 3 * np.ptp(others))
    minority = counts[values == code][0] < counts.sum() / 2
    return bool(minority and len(others) > 2 and code - others[-1] > 5 * np.ptp(others))


def _negative_codes(values: Floats, counts: Ints) -> Floats:
    """A few negative whole numbers, where nothing else is negative and nothing leads up to them."""
    codes, others, cells = values[values < 0], values[values >= 0], counts[values < 0]
    if not 0 < len(codes) <= 6 or len(others) < 2 or not np.isin(codes, _NEGATIVE).all():
        return values[:0]
    gap, spacing = others[0] - codes[-1], np.median(np.diff(others[:6]))
    if gap > 2 * np.ptp(others):
        return codes
    # Among amounts, a loss of 9 is no more usual than one of 9,000.
    tiny = len(others) > 20 and -50 * codes[0] < np.median(others)
    skips_zero = others[0] == 1 and codes[-1] == -1 and others[-1] >= max(4, -2 * codes[0])
    apart = gap >= 3 * spacing or tiny or skips_zero
    return codes if apart and cells.sum() >= _FEWEST_CELLS else values[:0]


def _long_codes(values: Floats, counts: Ints) -> Floats:
    """The longest run of them at the top that a gap sets apart."""
    plain = np.flatnonzero(~np.isin(values, _LONG))
    for first in range(max(plain[-1] + 1 if len(plain) else 0, 2), len(values)):
        codes, others = values[first:], values[:first]
        gap, cells = codes[0] - others[-1], counts[first:].sum()
        prices = np.mean(others % 10 == 9) > 0.5
        if prices or gap < 3 * np.diff(others[-6:]).max():
            continue
        expected = counts[:first][others > others[-1] - gap].sum()
        # A lone 99999 not far above the other amounts is rather their ceiling.
        nines = len(codes) > 1 or 95 <= codes[0] <= 100 or 995 <= codes[0] <= 1000
        far = gap > (3 if codes[0] < 1000 else 5) * np.ptp(others)
        if expected >= _EXPECTED_IN_A_GAP and (far or (nines and cells >= 5)):
            return codes
    return values[:0]


def _scale_codes(values: Floats, counts: Ints) -> Floats:
    """7, 8 or 9 above a short scale that ends abruptly, as a count does not."""
    length = int(np.argmax(np.append(np.diff(values), 2) != 1)) + 1
    codes = values[length:]
    if length < 2 or values[0] not in (0, 1) or not len(codes):
        return values[:0]
    skipped, top, cells = codes[0] - values[length - 1] - 1, counts[length - 1], counts[length:]
    usual = np.isin(codes, (7, 8, 9)).all() and (9 in codes or skipped >= 2)
    usual &= skipped >= 2 or cells.sum() >= 0.02 * counts.sum()
    usual &= cells.sum() < counts.sum() / 3
    abrupt = top >= max(5, 0.02 * counts.sum()) and top * skipped >= _EXPECTED_IN_A_GAP
    tapers = np.all(np.diff(counts[1:length]) < 0) and length > 3
    return codes if usual and abrupt and (cells.sum() >= 5 or not tapers) else values[:0]


def date_codes(days: Floats, counts: Ints) -> list[float]:
    """Dates at either end that lie far off; a nearer one if it is a year's edge, and repeats."""
    starts = first_days(12 * np.rint(months_of(days) / 12))
    edges = np.abs(np.floor(days) - starts + 0.5) < 2
    kept = (days < _YEAR_2200) & (days > _YEAR_1000)
    kept = kept if kept.sum() >= 2 else np.ones(len(days), bool)
    while len(rest := np.flatnonzero(kept)) > 4:
        for end, others in ((rest[0], rest[1:]), (rest[-1], rest[:-1])):
            years = np.abs(days[others] - days[end]).min() / _DAYS_A_YEAR
            span = np.ptp(days[others[1:-1]]) / _DAYS_A_YEAR
            odd = edges[end] and np.mean(edges[others]) < 0.5
            repeats = counts[end] >= max(_FEWEST_CELLS, 2 * np.median(counts[others]))
            if years > max(100, 5 * span) or (odd and years > 10 and (repeats or years > 3 * span)):
                kept[end] = False
        if kept.sum() == len(rest):
            break
    return days[~kept].tolist()
