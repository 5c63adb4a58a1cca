"""Everyday formulas that are tried directly, where a regression would miss them."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.data.rules.finding.dependence import Terms
from kernfill.data.rules.finding.spelling import constant_sum, simplest

_ROWS = 48
_FEWEST_ROWS = 4
_MOST_COMBINATIONS = 20_000
"""Of a shape's terms and its result: pairs among 141 columns, triples among 27, fours among 11."""
_MOST_MATCHES = 24
_NEAR = 0.02
"""Beyond its own rounding, a result may be off by this share, for the rounding of its terms."""

_SHAPES: dict[str, Callable[..., Floats]] = {
    "log({0})": lambda a: np.log(a),
    "log10({0})": lambda a: np.log10(a),
    "log2({0})": lambda a: np.log2(a),
    "log({0} + 1)": lambda a: np.log1p(a),
    "{0} + {1}": lambda a, b: a + b,  # Where a proportion, such as a tax, explains it too.
    "{0} * {1}": lambda a, b: a * b,  # With an indicator, or so many zeros that logarithms fail.
    "{0} * (1 - {1})": lambda a, b: a * (1 - b),
    "{0} * (1 + {1})": lambda a, b: a * (1 + b),
    "{0} * (1 - {1} / 100)": lambda a, b: a * (1 - b / 100),
    "{0} * (1 + {1} / 100)": lambda a, b: a * (1 + b / 100),
    "{0} / ({0} + {1})": lambda a, b: a / (a + b),
    "100 * {0} / ({0} + {1})": lambda a, b: 100 * a / (a + b),
    "{0} * {1} + {2}": lambda a, b, c: a * b + c,
    "{0} * {1} - {2}": lambda a, b, c: a * b - c,
    "{0} * {1} * (1 - {2})": lambda a, b, c: a * b * (1 - c),
    "{0} * {1} * (1 - {2} / 100)": lambda a, b, c: a * b * (1 - c / 100),
    "({0} - {1}) * {2}": lambda a, b, c: (a - b) * c,
}


def shaped(terms: Terms, names: Sequence[str]) -> Iterator[tuple[Ints, str]]:
    """Formulas that mix sums and products and that a few full rows bear out, with their terms."""
    fullest = np.argsort(np.isnan(terms.values[:1000]).sum(axis=1), kind="stable")[:_ROWS]
    values, rounding, count = terms.values[fullest], terms.rounding[fullest], len(names)
    room = rounding + _NEAR * np.minimum(np.abs(values), np.nanstd(terms.values, axis=0))
    indicators = np.isin(np.nan_to_num(values), (0, 1)).min(axis=0)
    for text, shape in _SHAPES.items():
        size = shape.__code__.co_argcount + 1
        if not size <= count <= _MOST_COMBINATIONS ** (1 / size):
            continue
        sets, shown = np.indices((count,) * size).reshape(size, -1), np.zeros(count**size)
        for row, own in zip(values, room, strict=True):
            misses = np.abs(row[sets[0]] - shape(*row[sets[1:]]))
            kept = (misses <= own[sets[0]]) | np.isnan(row)[sets].any(axis=0)
            sets, shown = sets[:, kept], (shown + (misses >= 0) * (row[sets[0]] != 0))[kept]
            if not len(shown):
                break
        matches = (own for own in sets.T[shown >= _FEWEST_ROWS] if len(set(own)) == size)
        if size > 3 or "(" in text:
            matches = (own for own in matches if not indicators[own[0]])
        for own in list(matches)[:_MOST_MATCHES]:
            yield np.sort(own), f"{names[own[0]]} = {text.format(*(names[at] for at in own[1:]))}"


def neighbouring_sums(terms: Terms, names: Sequence[str]) -> Iterator[tuple[Ints, str]]:
    """Runs of columns that add up to a constant or to the first or last of them.

    However many the parts, this needs only a few rows that have them all.
    """
    values, rounding = terms.values[:500], terms.rounding[:500]
    for start in range(len(names) - 2):
        totals, reach = (np.cumsum(own[:, start:], axis=1) for own in (values, rounding))
        enough = np.sum(~np.isnan(totals), axis=0) >= _FEWEST_ROWS
        enough[:2] = False
        constant = np.fmax.reduce(totals - reach) <= np.fmin.reduce(totals + reach)
        for last in np.flatnonzero(enough & constant)[:3]:
            usual, run = float(np.nanmedian(totals[:, last])), names[start : start + last + 1]
            total = simplest(usual - 1e-9 * abs(usual), usual + 1e-9 * abs(usual))
            yield np.arange(start, start + last + 1), constant_sum(run, total)
        for whole, wholes in ((0, values[:, [start]]), (-1, values[:, start:])):
            fits = enough & ~(np.abs(totals - 2 * wholes) > reach).any(axis=0)
            for last in np.flatnonzero(fits)[:3]:
                parts = list(names[start : start + last + 1])
                yield (
                    np.arange(start, start + last + 1),
                    f"{parts.pop(whole)} = {' + '.join(parts)}",
                )
