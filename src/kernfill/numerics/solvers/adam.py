"""Adam (Kingma and Ba, 2015), for the few dozen steps that tune the logarithms of kernel weights.

It minimises a loss, of which each step may see a different, noisy gradient.
"""

from collections.abc import Callable

import numpy as np

from kernfill.arrays import Floats

# Short memories, since there are few steps and the gradient changes much in each.
_MOMENTUM = 0.7
_SQUARES_MOMENTUM = 0.9
_LAST_RATE_SHARE = 0.25


def adam(gradient: Callable[[Floats], Floats], start: Floats, steps: int, rate: float) -> Floats:
    """From the vector `start`, take steps of about `rate` at first, then shorter ones."""
    point = np.array(start, dtype=float)
    mean, squares = np.zeros_like(point), np.zeros_like(point)
    for step in range(1, steps + 1):
        slope = gradient(point.copy())
        mean += (1 - _MOMENTUM) * (slope - mean)
        squares += (1 - _SQUARES_MOMENTUM) * (slope**2 - squares)
        size = np.sqrt(squares / (1 - _SQUARES_MOMENTUM**step)) + 1e-3
        decay = 1 - (1 - _LAST_RATE_SHARE) * (step - 1) / steps
        point -= rate * decay * mean / (1 - _MOMENTUM**step) / size
    return point
