"""Products with kernels exp(−|s − t| / scale) between points of the same group, in linear time.

On a line this kernel factorises, so one pass each way over the sorted points does the whole sum.
"""

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.numerics.linalg.compiled import compiled

# Beyond this many scales the kernel is nil, and its products would be slow subnormal numbers.
_FARTHEST = 30.0


class Timeline:
    """Source points, each with a group and a time. One whose time is NaN is unlike any other."""

    def __init__(self, groups: Ints, times: Floats, scales: Floats) -> None:
        self.groups, self.times, self.scales = groups, times, scales
        known = np.flatnonzero(~np.isnan(times))
        self._order = order = known[np.lexsort((times[known], groups[known]))]
        # Points by scales: the kernel between each sorted point and the one before.
        self._steps = self._kernel(np.arange(len(order)) - 1, groups[order], times[order])

    def product(self, coefficients: Floats, weights: Floats) -> Floats:
        """The weighted sum over scales at the sources. Coefficients are points by channels."""
        ordered = np.ascontiguousarray(coefficients[self._order], dtype=np.float64)
        product = np.zeros(coefficients.shape)
        both = np.einsum("s,dspc->pc", weights, _running_sums(self._steps, ordered))
        product[self._order] = both - weights.sum() * ordered
        return product

    def at(self, coefficients: Floats, groups: Ints, times: Floats) -> Floats:
        """The product at other points: scales by points by channels."""
        product = np.zeros((len(self.scales), len(times), coefficients.shape[1]))
        if not len(self._order):
            return product
        # Complex numbers sort by their real part, then by their imaginary part.
        sources = self.groups[self._order] + 1j * self.times[self._order]
        after = np.searchsorted(sources, groups + 1j * np.nan_to_num(times), side="right")
        sorted_coefficients = np.ascontiguousarray(coefficients[self._order], dtype=np.float64)
        running = _running_sums(self._steps, sorted_coefficients)
        for sums, neighbours in zip(running, (after - 1, after), strict=True):
            nearest = sums.take(neighbours, axis=1, mode="clip")
            product += self._kernel(neighbours, groups, times).T[:, :, None] * nearest
        return product

    def _kernel(self, positions: Ints, groups: Ints, times: Floats) -> Floats:
        """Between these points and the sorted sources at these positions, if there are any."""
        sources = self._order.take(positions, mode="clip") if len(positions) else positions
        exists = (positions >= 0) & (positions < len(self._order))
        gaps = np.abs(times - self.times[sources])[:, None] / self.scales
        related = (exists & (groups == self.groups[sources]))[:, None] & (gaps < _FARTHEST)
        return np.where(related, np.exp(-np.fmin(gaps, _FARTHEST)), 0.0)


@compiled
def _running_sums(steps: Floats, coefficients: Floats) -> Floats:
    """The sums over each point and those before it, then over it and those after it."""
    count, scales = steps.shape
    sums = np.empty((2, scales, count, coefficients.shape[1]))
    for channel in range(coefficients.shape[1]):
        for scale in range(scales):
            rising = falling = 0.0
            for point in range(count):
                rising = rising * steps[point, scale] + coefficients[point, channel]
                sums[0, scale, point, channel] = rising
                mirrored = count - 1 - point
                falling += coefficients[mirrored, channel]
                sums[1, scale, mirrored, channel] = falling
                falling *= steps[mirrored, scale]
    return sums
