"""The statistics behind a report's sections."""

from collections.abc import Sequence

import numpy as np
from scipy.special import chdtrc

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.coding import Coding
from kernfill.data.spaces import Date, Number, Scalar
from kernfill.data.table import Table
from kernfill.learners.base import Estimate
from kernfill.report.content import Distribution, Reliability
from kernfill.uncertainty.calibration import calibrate

_BINS = 20
_SHOWN_LABELS = 8
_QUANTILE_GROUPS = 4
_SIGNIFICANCE = 0.01
_LEVELS = np.array([0.5, 0.6, 0.7, 0.8, 0.9, 0.95])
_FEWEST_CELLS = 40
_FEWEST_IN_A_BIN = 20
_MAP_ROWS = 200


def gap_map(gaps: Bools) -> Floats:
    """The share of gaps in each column, over at most a few hundred bands of rows."""
    starts = np.unique(np.linspace(0, len(gaps), _MAP_ROWS, endpoint=False).astype(int))
    counts = np.add.reduceat(gaps, starts, axis=0, dtype=np.int64)
    return counts / np.diff([*starts, len(gaps)])[:, None]


def gap_predictors(table: Table, gaps: Bools, columns: Sequence[int]) -> list[str]:
    """For each of these columns, in words, the column that best tells where its gaps are.

    A chi-squared test over groups of the other column, with Bonferroni's correction.
    """
    groups = [
        _groups(space, codes) for space, codes in zip(table.spaces, table.codes.T, strict=True)
    ]
    tests = max(1, len(columns) * (len(groups) - 1))
    sentences = []
    for column in columns:
        best, sentence = _SIGNIFICANCE / tests, "no clear pattern"
        for other in (at for at in range(len(groups)) if at != column):
            sizes, missing = np.bincount(groups[other]), np.bincount(groups[other], gaps[:, column])
            rate = missing.sum() / sizes.sum()
            # The test needs a few expected gaps a group; lone rows would trip it.
            used = sizes * min(rate, 1 - rate) >= 2
            if used.sum() < 2:
                continue
            rates = missing[used] / sizes[used]
            statistic = np.sum(sizes[used] * (rates - rate) ** 2) / (rate * (1 - rate))
            if (chance := chdtrc(used.sum() - 1, statistic)) < best:
                best = chance
                sentence = (
                    f"{table.names[other]}: depending on it, from {rates.min():.0%} to "
                    f"{rates.max():.0%} of these cells are missing"
                )
        sentences.append(sentence)
    return sentences


def extrapolated_share(table: Table, column: int, asked: Floats, filled: Floats) -> float:
    """The share of fills that lie, or whose rows `asked` lie, beyond where a column was seen."""
    numbers = np.array([isinstance(space, Number) for space in table.spaces])
    seen = np.isfinite(table.codes[:, column])
    asked = asked.copy()
    asked[:, column] = filled
    low = np.fmin.reduce(table.codes[seen][:, numbers], axis=0)
    high = np.fmax.reduce(table.codes[seen][:, numbers], axis=0)
    margin = 0.02 * (high - low)
    beyond = (asked[:, numbers] < low - margin) | (asked[:, numbers] > high + margin)
    return float(beyond.any(axis=1).mean())


def distribution(coding: Coding, observed: Floats, filled: Floats) -> Distribution:
    if coding.labels is not None:
        counts = [
            np.bincount(np.rint(c).astype(int), minlength=len(coding.labels))
            for c in (observed, filled)
        ]
        shown = np.sort(np.argsort(-counts[0], kind="stable")[:_SHOWN_LABELS])
        labels = [str(label) for label in coding.shown(shown.astype(float))]
        shares = [count[shown] / count.sum() for count in counts]
        return Distribution(coding.name, shares[0], shares[1], labels=labels)
    observed, filled = coding.to_values(observed), coding.to_values(filled)
    both = np.concatenate([observed, filled])
    low, high = np.quantile(both, [0.002, 0.998], method="nearest")
    assert isinstance(coding.space, Number)
    if coding.space.discrete and high - low <= _BINS and np.array_equal(both, np.rint(both)):
        edges = np.arange(low - 0.5, high + 1)
    else:
        edges = np.histogram_bin_edges([low, high], _BINS)
    shares = [np.histogram(np.clip(c, low, high), edges)[0] / len(c) for c in (observed, filled)]
    few = filled if len(filled) < _FEWEST_IN_A_BIN else None
    dates = isinstance(coding.space, Date)
    return Distribution(coding.name, shares[0], shares[1], edges, (), dates, few)


def reliabilities(held_out: Sequence[tuple[Scalar, Estimate, Floats]]) -> list[Reliability]:
    """Each half of the held-out cells is checked by a calibration made from the other half."""
    covered, chances, right = [], [], []
    for space, estimate, truth in held_out:
        # Not every other cell, since rows may take turns, as the visits of a trial do.
        halves = np.random.default_rng(0).permutation(len(truth)) % 2 == 0
        for checked in (halves, ~halves) if len(truth) >= _FEWEST_CELLS else ():
            calibration = calibrate(space, estimate[~checked], truth[~checked], truth[~checked])
            asked, true = estimate[checked], truth[checked]
            if isinstance(space, Number):
                true = space.beside(true, asked.scores[:, 0])
                summaries = (calibration.summary(asked, level) for level in _LEVELS)
                covered.append([(s.low <= true) & (true <= s.high) for s in summaries])
            else:
                chances.append(calibration.summary(asked).probability)
                right.append(asked.decoded(space) == true)
    found = []
    if covered:
        coverage = np.hstack(covered).mean(axis=1)
        sentence = f"The 90% intervals held the true number {coverage[-2]:.0%} of the time."
        found.append(Reliability("Intervals", _LEVELS, coverage, sentence))
    if chances:
        chance, hit = np.concatenate(chances), np.concatenate(right)
        bins = np.array_split(np.argsort(chance), min(8, len(chance) // _FEWEST_IN_A_BIN))
        promised, came_true = (np.array([own[at].mean() for at in bins]) for own in (chance, hit))
        sentence = (
            f"Labels were given a chance of {chance.mean():.0%} on average, and were right "
            f"{hit.mean():.0%} of the time."
        )
        found.append(Reliability("Label probabilities", promised, came_true, sentence))
    return found


def _groups(space: Scalar, codes: Floats) -> Ints:
    """A group for each label or quartile, and group 0 for the gaps."""
    seen = np.isfinite(codes)
    groups = np.zeros(len(codes), dtype=np.intp)
    if isinstance(space, Number) and seen.any():
        cuts = np.quantile(codes[seen], np.arange(1, _QUANTILE_GROUPS) / _QUANTILE_GROUPS)
        groups[seen] = 1 + np.searchsorted(cuts, codes[seen])
    else:
        groups[seen] = 1 + codes[seen]
    return groups
