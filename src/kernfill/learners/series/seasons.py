"""Finding the seasons of some series, and the series that lead others."""

import numpy as np
from scipy import fft
from scipy.ndimage import maximum_filter1d

from kernfill.arrays import Floats
from kernfill.learners.series.layout import Layout

_CALENDAR = (1.0, 7.0, 365.2425)
"""In days."""
_LEAST_CYCLES = 2.5
_MOST_SERIES = 40
_MOST_STEPS = 2**17
_PADDING = 4
_HARMONICS = 48
_PEAKS = 6
_PRICE_OF_A_HARMONIC = 1.2
"""In log likelihood. Noise gains 0.58 at each harmonic."""
_LONGEST_LAG = 200
_LEAST_LEAD = 0.2


def find_periods(values: Floats, layout: Layout, days_a_step: float | None) -> tuple[float, ...]:
    """Up to two periods of `values` (series, positions), in steps, the shorter first.

    A period scores the gain in Whittle's likelihood from lines at its harmonics, over a smooth
    spectrum. The candidates are the calendar's, and multiples of the periodogram's peaks.
    """
    excess, steps = _excess_power(values, layout)
    if steps < 16:
        return ()
    size, longest = 2 * (len(excess) - 1), min(steps, layout.span + 1) / _LEAST_CYCLES
    calendar = [] if days_a_step is None else [days / days_a_step for days in _CALENDAR]
    found: list[float] = []
    for _ in range(2):
        gains = np.maximum(excess, 1) - 1 - np.log(np.maximum(excess, 1))
        # The flank of a strong line is no line.
        gains *= excess >= 0.75 * maximum_filter1d(excess, 4 * _PADDING + 1)
        free = [
            size / peak * times for peak in _peaks(gains, size / longest) for times in range(1, 8)
        ]
        # A round period is likelier, and does not drift out of phase in a later file. One that
        # was searched for must score more than the best of as many accidents as there are steps.
        search = np.log(steps) + 5
        choices = [(own, 1.5, 3.0) for own in calendar]
        choices += [(round(own / first) * first, 1.5, search) for first in found for own in free]
        choices += [(round(own), 1.25, search) for own in free]
        choices += [(_refined(gains, own), 1.0, search + 3) for own in free if own <= longest]
        scored = [
            (score * favour, period)
            for period, favour, least in choices
            if 2 <= period <= longest and (score := _score(gains, period)) > least
        ]
        if not scored:
            break
        period = _main_period(scored)
        found.append(
            round(period) if abs(period - round(period)) * steps / period < 0.3 else period
        )
        cycles = np.arange(len(excess)) / size * period
        excess = np.where(np.abs(cycles - np.rint(cycles)) < 3 * period / steps + 0.02, 1, excess)
    return tuple(sorted(map(float, found)))


def find_leads(values: Floats, layout: Layout) -> tuple[tuple[int, int], ...]:
    """Pairs (series, lag) whose changes, so many steps earlier, tell those of another series."""
    if not 1 < len(values) <= _MOST_SERIES:
        return ()
    changes = np.diff(layout.on_grid(values)[:, :4096], axis=1)
    known = ~np.isnan(changes)
    changes = np.nan_to_num(changes)
    changes /= (
        np.sqrt(np.sum(changes**2, axis=1, keepdims=True) / (known.sum(1)[:, None] + 1)) + 1e-9
    )
    changes = np.clip(changes, -3, 3)
    changes /= np.linalg.norm(changes, axis=1, keepdims=True) + 1e-9
    reach = int(min(_LONGEST_LAG, layout.span // 4, changes.shape[1] // 4))
    size = fft.next_fast_len(changes.shape[1] + reach + 1, real=True)
    waves, lags, leads = fft.rfft(changes, size), np.arange(-reach, reach + 1), set()
    for led in range(len(values)):
        likeness = np.abs(fft.irfft(waves[led] * waves.conj(), size)[:, lags])
        likeness[
            (likeness <= 1.2 * likeness[:, reach, None]) | (np.arange(len(waves)) == led)[:, None]
        ] = 0
        leader, lag = np.unravel_index(likeness.argmax(), likeness.shape)
        if likeness.max() > max(_LEAST_LEAD, 5 / np.sqrt(known[led].sum() + 1)):
            leads.add((int(leader), int(lags[lag])))
    return tuple(sorted(leads))


def interpolated(grid: Floats) -> Floats:
    """`grid` (series, steps) with straight lines across its gaps."""
    steps, filled = np.arange(grid.shape[1]), np.zeros_like(grid)
    for line, series in zip(filled, grid, strict=True):
        if (seen := ~np.isnan(series)).any():
            line[:] = np.interp(steps, steps[seen], series[seen])
    return filled


def _excess_power(values: Floats, layout: Layout) -> tuple[Floats, int]:
    """The mean periodogram of the longest groups over its local median, and their steps."""
    lengths = np.diff(layout.bounds)
    longest = np.argsort(-lengths, kind="stable")[: max(1, _MOST_SERIES // len(values))]
    steps = int(min(layout.span, _MOST_STEPS - 1, 20 * lengths.max())) + 1
    if steps < 16:
        return np.ones(1), steps
    grids = []
    for group in longest[2 * lengths[longest] >= lengths.max()]:
        own = slice(*layout.bounds[group : group + 2])
        slots = np.rint(layout.time[own] - layout.time[own][0]).astype(np.intp)
        some = values[:: -(-len(values) // _MOST_SERIES), own]
        grids.append(np.full((len(some), steps), np.nan, np.float32))
        grids[-1][:, slots[slots < steps]] = some[:, slots < steps]
    # Differences and a taper keep a trend, or a strong line, from leaking to other frequencies.
    changes = np.diff(interpolated(np.vstack(grids)), axis=1)
    changes -= changes.mean(axis=1, keepdims=True)
    changes *= np.hanning(changes.shape[1])
    power = np.abs(fft.rfft(changes, 2 * fft.next_fast_len(_PADDING * steps // 2))) ** 2
    edges = [0]
    while edges[-1] < power.shape[1]:
        edges.append(edges[-1] + max(12 * _PADDING, edges[-1] // 4))
    bands = np.split(np.arange(power.shape[1]), edges[1:-2])
    medians = np.array([np.median(power[:, band], axis=1) for band in bands]) / np.log(2)
    levels = np.log(medians.T + 1e-6 * power.mean(axis=1, keepdims=True) + 1e-30)
    middles = [band.mean() for band in bands]
    for series, level in zip(power, levels, strict=True):
        series /= np.exp(np.interp(np.arange(len(series)), middles, level))
    excess: Floats = power.mean(axis=0, dtype=np.float64)
    return excess, steps


def _main_period(scored: list[tuple[float, float]]) -> float:
    """The best of these (score, period), or a part of it that holds most of its lines.

    A week has all the lines of a day and a few more, yet the day is the main season. Half a day,
    though, must be nearly as good as the day.
    """
    best, whole = max(scored)
    parts = [
        (score, part)
        for score, part in scored
        if (times := whole / part) > 1.5
        and abs(times - round(times)) < 0.03
        and score >= best * (0.4 if times > 4.5 else 0.85)
    ]
    return _main_period(parts) if parts else whole


def _peaks(gains: Floats, lowest: float) -> list[int]:
    tops = np.flatnonzero((gains >= np.roll(gains, 1)) & (gains > np.append(gains[1:], 0)))
    tops = tops[tops >= lowest]
    peaks: list[int] = tops[np.argsort(-gains[tops])[:_PEAKS]].tolist()
    return peaks


def _score(gains: Floats, period: float) -> float:
    harmonics = np.arange(1, min(int(period / 2 + 0.01), _HARMONICS) + 1)
    lines = np.interp(harmonics * 2 * (len(gains) - 1) / period, np.arange(len(gains)), gains)
    return float(np.cumsum(lines - _PRICE_OF_A_HARMONIC).max(initial=0))


def _refined(gains: Floats, period: float) -> float:
    """Within the periodogram's resolution."""
    nearby = 1 / (1 / period + np.linspace(-0.5, 0.5, 9) / (2 * (len(gains) - 1)))
    return float(max(nearby, key=lambda own: _score(gains, own)))
