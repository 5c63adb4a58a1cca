"""Gaussian processes on a line in linear time, by Kalman filtering and smoothing.

The kernel is a weighted sum of three exponential kernels, a constant, four Matérn-3/2 kernels and
white noise. Each is the covariance of a Markov process (Hartikainen and Särkkä, 2010), so the sum
has twelve states, which evolve in six independent pairs. The backward pass is that of de Jong
(1989): it gives each observation's leave-one-out prediction, and the likelihood's gradient.
"""

from dataclasses import dataclass

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.numerics.linalg.compiled import compiled

KERNELS = 9
"""The weights of a series, in the order above."""

_STATES = 12
_KERNEL_OF_STATE = np.array([0, 1, 2, 3, 4, 4, 5, 5, 6, 6, 7, 7])
_OBSERVED = np.array([1.0, 1, 1, 1, 1, 0, 1, 0, 1, 0, 1, 0])
_LEVELS_AN_OCTAVE = 32
"""Intervals are rounded to about 2%, so that uneven times share few transitions."""
_LEAST_WEIGHT = 1e-11
_FIT_ITERATIONS = 14


@dataclass(frozen=True, eq=False)
class Transitions:
    """How the states move from each point to the next."""

    kinds: Ints
    """For each point, its row of `table`."""
    table: Floats
    """Kinds by 4 by states. For each state: the factors on itself and on its partner, then its
    shock's variance and its covariance with the partner's, under unit weights."""

    @classmethod
    def of(cls, intervals: Floats, rough: Floats, smooth: Floats) -> "Transitions":
        """`intervals` (points,) lie before each point, and are infinite where a series begins.

        `rough` (3,) and `smooth` (4,) are the length scales of the exponential and Matérn kernels.
        """
        octaves = np.log2(np.clip(intervals, 2.0**-20, 2.0**40)) + 20
        levels = np.rint(_LEVELS_AN_OCTAVE * octaves).astype(np.intp)
        used = np.bincount(levels) > 0
        lengths = 2.0 ** (np.flatnonzero(used) / _LEVELS_AN_OCTAVE - 20)[:, None]
        own, other = np.zeros((2, len(lengths), _STATES))
        own[:, :3] = np.exp(-np.minimum(lengths / rough, 50))
        own[:, 3:4] = lengths < 2.0**40
        scaled = np.minimum(np.sqrt(3) * lengths / smooth, 50)
        decay = np.exp(-scaled)
        own[:, 4::2], other[:, 4::2] = decay * (1 + scaled), decay * scaled
        own[:, 5::2], other[:, 5::2] = decay * (1 - scaled), -decay * scaled
        partner = np.arange(_STATES) ^ 1
        variance = np.maximum(1 - own**2 - other**2, 0)
        covariance = -own * other[:, partner] - other * own[:, partner]
        return cls((np.cumsum(used) - 1)[levels], np.stack([own, other, variance, covariance], 1))

    def leave_one_out(
        self, weights: Floats, values: Floats, *, past_only: bool = False
    ) -> tuple[Floats, Floats]:
        """The mean and variance of each of `values` (points,), NaN in gaps, given the others."""
        mean, variance, gains = self._forward(weights, values, simulate=False)
        if not past_only:
            _backward(self.kinds, self.table, values, mean, variance, gains)
        return mean, np.maximum(variance, weights[-1])

    def simulate(self, weights: Floats, shocks: Floats) -> Floats:
        """The path whose standardised innovations are `shocks` (points,)."""
        mean, variance, _ = self._forward(weights, shocks, simulate=True)
        path: Floats = mean + np.sqrt(variance) * shocks
        return path

    def likeliest_weights(self, values: Floats) -> Floats:
        """Maximise the marginal likelihood of `values` by MacKay's fixed-point iteration.

        With α = K⁻¹y, a weight's gradient vanishes where α'Kᵢα = tr(K⁻¹Kᵢ).
        """
        weights = np.full(KERNELS, max(float(np.mean(values**2)), 1e-6) / KERNELS)
        for _ in range(_FIT_ITERATIONS):
            filtered = self._forward(weights, values, simulate=False)
            sums = _backward(self.kinds, self.table, values, *filtered)
            fitted, expected = (np.bincount([*_KERNEL_OF_STATE, KERNELS - 1], own) for own in sums)
            ratio = np.clip(fitted / np.maximum(expected, 1e-300), 0.01, 10)
            weights = np.clip(weights * ratio, _LEAST_WEIGHT, 1e3)
        return weights

    def _forward(
        self, weights: Floats, values: Floats, simulate: bool
    ) -> tuple[Floats, Floats, Floats]:
        by_state = weights[_KERNEL_OF_STATE]
        return _forward(self.kinds, self.table, by_state, float(weights[-1]), values, simulate)


@compiled
def _forward(
    kinds: Ints, table: Floats, weights: Floats, noise: float, values: Floats, simulate: bool
) -> tuple[Floats, Floats, Floats]:
    """Each point's mean and variance given the earlier ones, and its covariance with the states."""
    count = len(values)
    mean, variance, gains = np.empty(count), np.empty(count), np.empty((count, _STATES))
    state, gain = np.zeros(_STATES), np.zeros(_STATES)
    covariance = np.zeros((_STATES, _STATES))
    for point in range(count):
        kind = kinds[point]
        for i in range(0, _STATES, 2):
            a, b = table[kind, 0, i], table[kind, 1, i]
            c, d = table[kind, 1, i + 1], table[kind, 0, i + 1]
            state[i], state[i + 1] = (
                a * state[i] + b * state[i + 1],
                c * state[i] + d * state[i + 1],
            )
            for j in range(_STATES):
                upper, lower = covariance[i, j], covariance[i + 1, j]
                covariance[i, j] = a * upper + b * lower
                covariance[i + 1, j] = c * upper + d * lower
            for j in range(_STATES):
                left, right = covariance[j, i], covariance[j, i + 1]
                covariance[j, i] = a * left + b * right
                covariance[j, i + 1] = c * left + d * right
            for j in (i, i + 1):
                covariance[j, j] += weights[j] * table[kind, 2, j]
                covariance[j, j ^ 1] += weights[j] * table[kind, 3, j]
        level = spread = 0.0
        for i in range(_STATES):
            total = 0.0
            for j in range(_STATES):
                total += covariance[i, j] * _OBSERVED[j]
            gain[i] = gains[point, i] = total
            level += _OBSERVED[i] * state[i]
            spread += _OBSERVED[i] * total
        spread = max(spread, 0.0) + noise
        mean[point], variance[point] = level, spread
        if not np.isnan(values[point]):
            surprise = values[point] * np.sqrt(spread) if simulate else values[point] - level
            for i in range(_STATES):
                share = gain[i] / spread
                state[i] += share * surprise
                for j in range(_STATES):
                    covariance[i, j] -= share * gain[j]
    return mean, variance, gains


@compiled
def _backward(
    kinds: Ints, table: Floats, values: Floats, mean: Floats, variance: Floats, gains: Floats
) -> Floats:
    """Let later points into `mean` and `variance`. Returns α'Kᵢα and tr(K⁻¹Kᵢ), by state."""
    sums = np.zeros((2, _STATES + 1))
    pull, spill = np.zeros(_STATES), np.zeros(_STATES)
    information = np.zeros((_STATES, _STATES))
    for point in range(len(values) - 1, -1, -1):
        spread, shift, explained = variance[point], 0.0, 0.0
        for i in range(_STATES):
            total = 0.0
            for j in range(_STATES):
                total += information[i, j] * gains[point, j]
            spill[i] = total / spread
            shift += gains[point, i] * pull[i]
            explained += gains[point, i] * total
        if np.isnan(values[point]):
            mean[point] += shift
            variance[point] -= explained
        else:
            dual = (values[point] - mean[point] - shift) / spread
            precision = (1 + max(explained, 0.0) / spread) / spread
            mean[point], variance[point] = values[point] - dual / precision, 1 / precision
            sums[0, _STATES] += dual * dual
            sums[1, _STATES] += precision
            for i in range(_STATES):
                pull[i] += _OBSERVED[i] * dual
                along = precision * _OBSERVED[i] - spill[i]
                for j in range(_STATES):
                    information[i, j] += along * _OBSERVED[j] - _OBSERVED[i] * spill[j]
        kind = kinds[point]
        for i in range(0, _STATES, 2):
            for j in (i, i + 1):
                own, shared = table[kind, 2, j], table[kind, 3, j]
                sums[0, j] += pull[j] * (own * pull[j] + shared * pull[j ^ 1])
                sums[1, j] += own * information[j, j] + shared * information[j, j ^ 1]
            a, b = table[kind, 0, i], table[kind, 1, i + 1]
            c, d = table[kind, 1, i], table[kind, 0, i + 1]
            pull[i], pull[i + 1] = a * pull[i] + b * pull[i + 1], c * pull[i] + d * pull[i + 1]
            for j in range(_STATES):
                upper, lower = information[i, j], information[i + 1, j]
                information[i, j] = a * upper + b * lower
                information[i + 1, j] = c * upper + d * lower
            for j in range(_STATES):
                left, right = information[j, i], information[j, i + 1]
                information[j, i] = a * left + b * right
                information[j, i + 1] = c * left + d * right
    return sums
