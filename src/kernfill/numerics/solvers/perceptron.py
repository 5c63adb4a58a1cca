"""A perceptron with two hidden layers, trained by Adam on a loss that its caller differentiates.

It minimises  mean loss(outputs) + decay·‖weights‖².  Each example belongs to one of several tasks,
which share all the weights but the biases of the first and the last layer.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.storable import stored

Gradient = Callable[[Floats, Ints], Floats]
"""Of the loss in the outputs (examples, outputs), given them and the examples' positions."""

_BATCH = 256
_RATE = 4e-3
_DECAY = 0.3
_MOMENTUM, _SQUARES_MOMENTUM = 0.9, 0.99


@stored("series.perceptron")
@dataclass(frozen=True, eq=False)
class Perceptron:
    offsets: Floats
    """Tasks by hidden units."""
    first: Floats
    second: Floats
    second_bias: Floats
    last: Floats
    last_bias: Floats
    """Tasks by outputs."""

    def __call__(self, features: Floats, tasks: Ints | int) -> Floats:
        """The outputs for `features` (examples, features)."""
        return self._layers(features, tasks)[-1]

    def _layers(self, features: Floats, tasks: Ints | int) -> tuple[Floats, Floats, Floats]:
        lower = features @ self.first
        lower += self.offsets[tasks]
        np.maximum(lower, 0, out=lower)
        upper = lower @ self.second
        upper += self.second_bias
        np.maximum(upper, 0, out=upper)
        return lower, upper, upper @ self.last + self.last_bias[tasks]


@dataclass(frozen=True, eq=False)
class Training:
    features: Floats
    """Examples by features, standardised, float32."""
    tasks: Ints
    width: int
    gradient: Gradient

    def run(
        self, examples: Ints, bias: Floats, stops: Sequence[int], rng: np.random.Generator
    ) -> Iterator[Perceptron]:
        """The running average of the iterates at each of `stops`. At 0 a task gets its `bias`."""
        shapes = [(len(bias), self.width), (self.features.shape[1], self.width)]
        shapes += [(self.width, self.width), (self.width,), (self.width, bias.shape[1]), bias.shape]
        ends = np.cumsum([np.prod(shape) for shape in shapes])
        point, slope, mean, squares = np.zeros((4, ends[-1]), np.float32)

        def viewed(flat: Floats) -> Perceptron:
            parts = zip(np.split(flat, ends[:-1]), shapes, strict=True)
            return Perceptron(*(part.reshape(shape) for part, shape in parts))

        net, slopes = viewed(point), viewed(slope)
        for layer in (net.first, net.second):
            layer[:] = rng.standard_normal(layer.shape) / np.sqrt(len(layer))
        net.last_bias[:] = bias
        average = point.copy()
        for step in range(max(stops) + 1):
            if step in stops:
                yield viewed(average.copy())
            if step == max(stops):
                return
            self._differentiate(net, slopes, examples[rng.integers(len(examples), size=_BATCH)])
            mean += (1 - _MOMENTUM) * (slope - mean)
            squares += (1 - _SQUARES_MOMENTUM) * (slope * slope + 1e-16 - squares)
            # Keeps the momentum of dead units out of the slow subnormal numbers.
            mean += 1e-20
            rate = _RATE * min(1, 2.2 - 2 * step / max(stops))
            warm = (1 - _SQUARES_MOMENTUM ** (step + 1)) ** 0.5
            point[: ends[-2]] *= 1 - rate * _DECAY
            point -= rate * warm * mean / np.sqrt(squares)
            average += (point - average) * (8 / (step + 8))

    def _differentiate(self, net: Perceptron, slopes: Perceptron, batch: Ints) -> None:
        features, tasks = self.features[batch], self.tasks[batch]
        lower, upper, outputs = net._layers(features, tasks)
        back = self.gradient(outputs, batch)
        ones = np.ones(len(batch), np.float32)
        members = np.zeros((len(net.offsets), len(batch)), np.float32)
        members[tasks, np.arange(len(batch))] = 1
        np.matmul(upper.T, back, out=slopes.last)
        np.matmul(members, back, out=slopes.last_bias)
        back = (back @ net.last.T) * (upper > 0)
        np.matmul(lower.T, back, out=slopes.second)
        np.matmul(ones, back, out=slopes.second_bias)
        back = (back @ net.second.T) * (lower > 0)
        np.matmul(features.T, back, out=slopes.first)
        np.matmul(members, back, out=slopes.offsets)
