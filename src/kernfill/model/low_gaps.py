"""Notes on gaps that look missing because they are low, as under an instrument's detection limit.

The sign is that columns rise and fall together, and that gaps crowd into the rows that are low.
"""

from collections.abc import Sequence

import numpy as np

from kernfill.arrays import Floats
from kernfill.data.building import Description
from kernfill.data.coding import Coding
from kernfill.data.column import Guess
from kernfill.data.schema import Rows
from kernfill.errors import InputError
from kernfill.learners.low_values import may_be_low
from kernfill.uncertainty.summary import at_most

_MOST_CELLS = 500_000
_FEWEST_COLUMNS = 3  # Gaps that depend on another column are at random, and common in one or two.
_TOGETHER = 0.5  # The correlation of a column's ranks with its rows' level, for it to tell.
_LOWEST_SHARES = 0.02, 0.05, 0.25  # Of rows: a sharp limit shows in a few, a soft one in many.
_TIMES_AS_MANY = 2.0
"""How much the gaps must crowd into those rows. With less, the default fills lose little."""


def check_low(given: Description) -> None:
    if given.missing != "low":
        raise InputError(f'missing is "low" or left out, not {given.missing!r}')
    if given.keys or given.matrix or given.values or given.features or given.similarities:
        raise InputError(
            "--missing low takes a plain table, with a row for each protein or for each sample: "
            "leave out --matrix, or pivot a long file"
        )
    if any(vars(given.roles).values()):
        raise InputError("--missing low treats rows alike: leave out --time, --group and --place")


def low_notes(codings: Sequence[Coding], rows: Rows, assumed: bool) -> list[Guess]:
    """Suggest `missing="low"`; or, where it is `assumed`, name the columns that give no sign."""
    numbers = [at for at, coding in enumerate(codings) if may_be_low(coding.space)]
    if not rows.gaps[:, numbers].any() or len(numbers) < _FEWEST_COLUMNS:
        return []
    sample = at_most(np.arange(len(rows.codes)), max(_MOST_CELLS // len(numbers), 100))
    codes, gaps = rows.codes[sample][:, numbers], rows.gaps[sample][:, numbers]
    together, level = _agreement(codes)
    with_gaps = gaps.any(axis=0)
    if assumed:
        names = [codings[at].name for at in np.array(numbers)[with_gaps & (together < 0.2)]]
        listed = ", ".join(names[:5]) + (f" and {len(names) - 5:,} more" if names[5:] else "")
        finding = f"the gaps of {listed} were filled as low on your word alone"
        reason = "these do not rise and fall with the other numbers"
        override = "--ignore COLUMN, and fill it in a second run without --missing low"
        return [Guess(finding, reason, override, notable=True)] if names else []
    known = np.isfinite(codes).any(axis=1)
    gaps = gaps[known][np.argsort(level[known], kind="stable")]
    if np.sum(with_gaps & (together > _TOGETHER)) < max(_FEWEST_COLUMNS, 0.75 * with_gaps.sum()):
        return []
    shares = gaps.mean(axis=1)
    # A lower tail that is cut short is a second sign, so fewer standard errors will do. Not too
    # few: any skewed column has such a tail, and several shares are tried.
    least, low, high, most = np.nanquantile(
        codes[:, together > _TOGETHER], [0, 0.1, 0.9, 1], axis=0
    )
    needed = 3.2 if np.mean(low - least < (most - high) / 2) > 0.5 else 4.0
    for count in (max(int(share * len(shares)), 5) for share in _LOWEST_SHARES):
        if len(shares) < 4 * count:
            continue
        # Rows with few values have the most extreme means, so the highest rows are a control.
        lowest, rest = shares[:count].mean(), max(shares[count:].mean(), shares[-count:].mean())
        error = shares.std() / np.sqrt(count)
        crowded = np.sum(gaps[:count].mean(axis=0) > gaps[count:].mean(axis=0)) >= _FEWEST_COLUMNS
        if crowded and lowest > max(_TIMES_AS_MANY * rest, rest + needed * error):
            finding = "values seem to be missing because they are low, so fills may be too high"
            reason = f"the lowest rows lack {lowest:.0%} of their numbers, others about {rest:.0%}"
            return [Guess(finding, reason, "--missing low", notable=True)]
    return []


def _agreement(codes: Floats) -> tuple[Floats, Floats]:
    """Each column's correlation with the level of the rest of its row; and each row's level.

    A level is a mean of ranks.
    """
    seen, ranks = np.isfinite(codes), np.zeros(codes.shape)
    for own, known, rank in zip(codes.T, seen.T, ranks.T, strict=True):
        ordered = np.sort(own[known])
        ends = ordered.searchsorted(own[known]) + ordered.searchsorted(own[known], "right")
        rank[known] = ends / (2 * max(len(ordered), 1)) - 0.5
    counts, totals = seen.sum(axis=1, keepdims=True), ranks.sum(axis=1, keepdims=True)
    rest = seen * (totals - ranks) / np.maximum(counts - 1, 1)
    sizes = np.linalg.norm(rest, axis=0) * np.linalg.norm(ranks * (counts > 1), axis=0)
    return np.sum(rest * ranks, axis=0) / (sizes + 1e-300), (totals / np.maximum(counts, 1))[:, 0]
