"""A stationary Gaussian process over (step, series) on an even grid, learned as a spectrum.

By Bochner's theorem its kernel is one covariance matrix between the series at each frequency, which
holds lags, seasons and drifts alike. Here that is a power for each series and frequency, times a
coherence matrix for each band. Stochastic EM learns them: draw the gaps, take the periodogram,
smooth it (Guinness, 2019). The posterior mean minimises x'K⁻¹x over the gaps, by conjugate
gradients in which each product is two FFTs. Arrays are series by steps.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy import fft
from scipy.ndimage import uniform_filter1d

from kernfill.arrays import Bools, Floats, Ints
from kernfill.storable import stored

_Blocks = NDArray[np.complex64]

_WINDOW = 0.15
"""A series' power is averaged over this share of the frequency on each side: noise against blur."""
_BAND_GROWTH = 0.5
_BAND_PRIOR = 6.0
"""A band's coherence leans on its neighbours' as on this many frequencies for each series."""
_LAGS = 0.7
"""The share of the neighbours' imaginary part that is kept: a lag turns it from band to band."""
_INDEPENDENCE, _SCARCE, _RIDGE = 0.002, 0.3, 0.3
"""Added to a coherence's diagonal: always; times (series / frequencies)²; and times what the other
series leave unexplained. More guards against noise, less keeps near copies near."""
_DRAW_ITERATIONS, _MEAN_ITERATIONS = 12, 50
_TOLERANCE = 2e-6
_CHEAP_CELLS, _MOST_CARE = 10_000, 8
"""A smaller grid gets more iterations: an unfinished solve depends on the processor's rounding."""
_FLATTENING = 0.03
_SPIKE, _SPIKE_SHARE = 2.5, 0.7
"""Of a surprise beyond this many standard deviations, this share is taken for noise."""


@stored("series.spectrum")
@dataclass(frozen=True, eq=False)
class Spectrum:
    power: Floats
    """Series by frequencies, evenly spaced from 0 to half a cycle a step."""
    edges: Floats
    """Where each band but the first begins, in cycles a step."""
    coherence: Floats
    """The real and imaginary parts, by bands by series by series."""

    @classmethod
    def learn(
        cls, values: Floats, start: Floats, rounds: int, rng: np.random.Generator
    ) -> "Spectrum":
        """`values` has NaN in the gaps, and `start` a first guess at them."""
        gaps, completed = _padded(values, start)
        spectra = [cls._of(completed)]
        for turn in range(rounds):
            kernel = _Circulant(spectra[-1], gaps.shape[1])
            if turn == rounds // 2:
                mean = kernel.posterior_mean(completed, gaps, _DRAW_ITERATIONS * 2)
                completed -= _spikes(kernel.surprises(mean, gaps), gaps)
            completed = kernel.draw(completed, gaps, rng)
            spectra = [*spectra[-(rounds // 3) :], cls._of(completed)]
        # The mean of the last few has less of the draws' own noise.
        power = np.mean([own.power for own in spectra], axis=0)
        return cls(power, spectra[0].edges, np.mean([own.coherence for own in spectra], axis=0))

    def leave_one_out(self, values: Floats, start: Floats) -> Floats:
        """The posterior mean in the gaps; elsewhere, a cell's mean given the completed others.

        Returns 2 by series by steps: with the values as they are, and with their spikes cut down.
        """
        gaps, completed = _padded(values, start)
        kernel = _Circulant(self, gaps.shape[1])
        completed = kernel.posterior_mean(completed, gaps, _MEAN_ITERATIONS)
        surprises = kernel.surprises(completed, gaps)
        spikes = kernel.posterior_mean(_spikes(surprises, gaps), gaps, _DRAW_ITERATIONS)
        completed -= surprises
        robust = completed - spikes + kernel.surprises(spikes, gaps)
        return np.array([completed, robust])[:, :, : values.shape[1]]

    @classmethod
    def _of(cls, completed: Floats) -> "Spectrum":
        series, steps = completed.shape
        waves = fft.rfft(completed, norm="ortho")
        power = _smoothed(waves.real**2 + waves.imag**2 + 1e-10)
        white = waves / np.sqrt(power)
        edges = [0]
        while edges[-1] < waves.shape[1]:
            edges.append(edges[-1] + max(12, 2 * series, int(edges[-1] * _BAND_GROWTH)))
        edges = [*(edges[:-2] or [0]), waves.shape[1]]
        own = np.array(
            [white[:, a:b] @ white[:, a:b].conj().T / (b - a) for a, b in pairwise(edges)]
        )
        prior = uniform_filter1d(own.real + 1j * _LAGS * own.imag, 3, axis=0, mode="nearest")
        counts, identity = np.diff(edges)[:, None, None], np.eye(series)
        prior = prior + (_INDEPENDENCE + _SCARCE * (series / waves.shape[1]) ** 2) * identity
        prior += _RIDGE * identity / np.linalg.inv(prior).diagonal(axis1=1, axis2=2).real[:, None]
        coherence = prior + (own - prior) * counts / (counts + _BAND_PRIOR * series)
        parts = np.stack([coherence.real, coherence.imag]).astype(np.float32)
        return cls(power, (np.array(edges[1:-1]) - 0.5) / steps, parts)


class _Circulant:
    """The kernel on a circle of so many steps."""

    def __init__(self, spectrum: Spectrum, steps: int) -> None:
        self._steps = steps
        frequencies = fft.rfftfreq(steps)
        edges = [0, *np.searchsorted(frequencies, spectrum.edges).tolist(), len(frequencies)]
        self._bands = [slice(a, b) for a, b in pairwise(edges)]
        self._scale = np.sqrt(_resampled(spectrum.power, len(frequencies)))
        self._inverse_scale = 1 / self._scale
        self._coherence = spectrum.coherence[0] + 1j * spectrum.coherence[1].astype(np.float64)
        self._inverse = np.linalg.inv(self._coherence).astype(np.complex64)

    def surprises(self, completed: Floats, gaps: Bools) -> Floats:
        """What is left of each observed cell after its mean given all the others."""
        widths = [band.stop - band.start for band in self._bands]
        diagonals = np.repeat(self._inverse.diagonal(axis1=1, axis2=2).real.T, widths, axis=1)
        own = np.mean(diagonals * self._inverse_scale**2, axis=1, keepdims=True)
        return np.where(gaps, 0, self.precision(completed) / own)

    @cached_property
    def _flattened(self) -> tuple[Floats, _Blocks]:
        """The preconditioner. The kernel itself would be exact for one endless blackout, and the
        identity for lone cells; this lies halfway, and does well on any mixture of the two."""
        noise = _FLATTENING * self._inverse.real * np.eye(len(self._scale))
        return np.sqrt(self._scale), np.linalg.inv(self._inverse + noise).astype(np.complex64)

    def precision(self, values: Floats) -> Floats:
        return self._product(values, self._inverse_scale, self._inverse, self._inverse_scale)

    def posterior_mean(self, completed: Floats, gaps: Bools, iterations: int) -> Floats:
        completed, mask = completed.copy(), gaps.astype(np.float32)
        scale, blocks = self._flattened
        residual = -self.precision(completed) * mask
        direction, energy = np.zeros_like(residual), 1.0
        care = min(max(_CHEAP_CELLS // gaps.size, 1), _MOST_CARE)
        enough = _TOLERANCE * np.count_nonzero(gaps) / care**4
        for _ in range(iterations * care):
            smoothed = self._product(residual, scale, blocks, scale) * mask
            previous, energy = energy, float(np.vdot(residual, smoothed))
            if not energy > 1e-20:
                break
            direction *= energy / previous
            direction += smoothed
            image = self.precision(direction) * mask
            step = energy / float(np.vdot(direction, image))
            completed += step * direction
            residual -= step * image
            if step * energy < enough:
                break
        return completed

    def draw(self, completed: Floats, gaps: Bools, rng: np.random.Generator) -> Floats:
        """Matheron's rule: a draw from the prior, moved to agree with the observed cells."""
        roots = np.linalg.cholesky(self._coherence).astype(np.complex64)
        free = self._product(
            rng.standard_normal(completed.shape, np.float32), 1, roots, self._scale
        )
        return free + self.posterior_mean(completed - free, gaps, _DRAW_ITERATIONS)

    def _product(
        self, values: Floats, before: Floats | int, blocks: _Blocks, after: Floats
    ) -> Floats:
        waves = fft.rfft(values)
        waves *= before
        for band, block in zip(self._bands, blocks, strict=True):
            waves[:, band] = block @ waves[:, band] if len(block) > 1 else block * waves[:, band]
        waves *= after
        product: Floats = fft.irfft(waves, self._steps, overwrite_x=True)
        return product


def _spikes(surprises: Floats, gaps: Bools) -> Floats:
    """The part of each surprise that is put down to a spike of that cell alone, after Huber."""
    squares = np.sum(surprises**2, axis=1, keepdims=True)
    limit = _SPIKE * np.sqrt(squares / (np.sum(~gaps, axis=1, keepdims=True) + 1), dtype=np.float32)
    return _SPIKE_SHARE * (surprises - np.clip(surprises, -limit, limit))


def _padded(values: Floats, start: Floats) -> tuple[Bools, Floats]:
    """With further gaps at the end, so that the two ends of the circle do not meet."""
    steps = values.shape[1]
    extra = 2 * fft.next_fast_len((steps + 25 + min(steps // 32, 1000)) // 2, real=True) - steps
    gaps = np.isnan(values)
    completed = np.where(gaps, start, values).astype(np.float32)
    bridge = np.linspace(completed[:, -1], completed[:, 0], extra, axis=1, dtype=np.float32)
    return np.hstack([gaps, np.ones(bridge.shape, bool)]), np.hstack([completed, bridge])


def _smoothed(periodogram: Floats) -> Floats:
    """Averaged in windows that widen with the frequency, but for the sharp lines of seasons."""
    at = np.arange(periodogram.shape[1])
    reach = np.maximum(3, (_WINDOW * at).astype(np.intp))
    low, high = np.maximum(at - reach, 0), np.minimum(at + reach + 1, len(at))
    level = _window_means(periodogram, low, high)
    excess = uniform_filter1d((periodogram / level).mean(axis=0), 3)
    usual, upper = np.quantile(excess, [0.5, 0.84])
    lines = (excess > max(2.5, usual + 5 * (upper - usual))) & (at > 8)
    if lines.any():
        level = _window_means(
            np.where(lines, np.minimum(periodogram, level), periodogram), low, high
        )
        peaks = (periodogram + uniform_filter1d(periodogram, 3, axis=1)) / 2
        level = np.where(lines, np.maximum(level, peaks), level)
    return level.astype(np.float32)


def _window_means(power: Floats, low: Ints, high: Ints) -> Floats:
    # Summed from the weak high frequencies, which the strong low ones would drown in rounding.
    above = np.pad(np.cumsum(power[:, ::-1], axis=1, dtype=np.float64)[:, ::-1], ((0, 0), (0, 1)))
    means: Floats = np.maximum((above[:, low] - above[:, high]) / (high - low), 1e-10)
    return means


def _resampled(power: Floats, count: int) -> Floats:
    """At `count` frequencies. Each takes the mean of those that it covers, so no line is lost."""
    if count == power.shape[1]:
        return power
    ratio = (power.shape[1] - 1) / (count - 1)
    borders = np.clip(np.rint((np.arange(count + 1) - 0.5) * ratio + 0.5), 0, power.shape[1])
    low = np.minimum(borders[:-1], power.shape[1] - 1).astype(np.intp)
    high = np.maximum(borders[1:].astype(np.intp), low + 1)
    return _window_means(power, low, high).astype(np.float32)
