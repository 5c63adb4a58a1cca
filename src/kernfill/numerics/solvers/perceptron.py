"""A perceptron with two hidden layers, trained by Adam on a loss that its caller differentiates.

It minimises  mean loss(outputs) + decay·‖weights‖².  Each example belongs to one of several tasks,
whose outputs start from given constants. All else is shared: weights of a task's own would
memorise its few examples.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.numerics.linalg.compiled import compiled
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
    first: Floats
    first_bias: Floats
    second: Floats
    second_bias: Floats
    last: Floats
    last_bias: Floats
    """Tasks by outputs."""

    def __call__(self, features: Floats, tasks: Ints) -> Floats:
        """The outputs for `features` (examples, features)."""
        return self._layers(features, tasks)[-1]

    def _layers(self, features: Floats, tasks: Ints) -> tuple[Floats, Floats, Floats]:
        lower = _rectify(features @ self.first, self.first_bias)
        upper = _rectify(lower @ self.second, self.second_bias)
        return lower, upper, upper @ self.last + self.last_bias.take(tasks, axis=0)


@dataclass(frozen=True, eq=False)
class Training:
    features: Floats
    """Examples by features, standardised, float32."""
    tasks: Ints
    shares: Floats
    """How often each example is drawn, relative to the others."""
    width: int
    gradient: Gradient

    def run(
        self, examples: Ints, constants: Floats, stops: Sequence[int], rng: np.random.Generator
    ) -> Iterator[Perceptron]:
        """The running average of the iterates at each of `stops`. At 0 it gives the `constants`."""
        width, steps, constants = self.width, max(stops), constants.astype(np.float32)
        shapes = [(self.features.shape[1], width), (width,), (width, width), (width,)]
        shapes.append((width, constants.shape[1]))
        ends = np.cumsum([np.prod(shape) for shape in shapes])
        state = np.zeros((5, ends[-1]), np.float32)
        point, slope, average = state[:3]

        def viewed(flat: Floats) -> Perceptron:
            parts = zip(np.split(flat, ends[:-1]), shapes, strict=True)
            return Perceptron(*[*(part.reshape(shape) for part, shape in parts), constants])

        net, slopes = viewed(point), viewed(slope)
        for layer in (net.first, net.second):
            layer[:] = rng.standard_normal(layer.shape) / np.sqrt(len(layer))
        average[:] = point
        if 0 in stops:
            yield viewed(average.copy())
        if not steps:
            return
        counts = rng.multinomial(
            steps * _BATCH, self.shares[examples] / self.shares[examples].sum()
        )
        for step, batch in enumerate(rng.permutation(examples.repeat(counts)).reshape(steps, -1)):
            self._differentiate(net, slopes, batch)
            _adam(state, _RATE * min(1, 2.2 - 2 * step / steps), step)
            if step + 1 in stops:
                yield viewed(average.copy())

    def _differentiate(self, net: Perceptron, slopes: Perceptron, batch: Ints) -> None:
        features = self.features.take(batch, axis=0)
        lower, upper, outputs = net._layers(features, self.tasks[batch])
        back = self.gradient(outputs, batch)
        np.matmul(upper.T, back, out=slopes.last)
        back = _pass_back(back @ net.last.T, upper, slopes.second_bias)
        np.matmul(lower.T, back, out=slopes.second)
        back = _pass_back(back @ net.second.T, lower, slopes.first_bias)
        np.matmul(features.T, back, out=slopes.first)


def mixture(logits: Floats, candidates: Floats) -> tuple[Floats, Floats]:
    """softmax(logits)·candidates, and its slopes in the logits. Both are examples by candidates."""
    odds = np.exp(logits.clip(-30, 30), dtype=np.float32)
    return _weigh(odds, np.ascontiguousarray(candidates, np.float32)), odds


@compiled
def _weigh(odds: Floats, candidates: Floats) -> Floats:
    """The weighted means. `odds` is overwritten with their slopes in its logarithms."""
    means = np.empty(len(odds), np.float32)
    for example in range(len(odds)):
        total = mean = np.float32(0)
        for at in range(odds.shape[1]):
            total += odds[example, at]
            mean += odds[example, at] * candidates[example, at]
        means[example] = mean = mean / total
        for at in range(odds.shape[1]):
            odds[example, at] *= (candidates[example, at] - mean) / total
    return means


@compiled
def _rectify(sums: Floats, bias: Floats) -> Floats:
    for example in range(len(sums)):
        for unit in range(len(bias)):
            own = sums[example, unit] + bias[unit]
            sums[example, unit] = own if own > 0 else 0
    return sums


@compiled
def _pass_back(slopes: Floats, outputs: Floats, bias: Floats) -> Floats:
    """In place: the slopes before `_rectify`, from those after it. `bias` gets its own."""
    bias.fill(0)
    for example in range(len(slopes)):
        for unit in range(len(bias)):
            own = slopes[example, unit] * np.float32(outputs[example, unit] > 0)
            slopes[example, unit] = own
            bias[unit] += own
    return slopes


@compiled
def _adam(state: Floats, rate: float, step: int) -> None:
    """One step. `state` holds the point, its slope, its running average, and Adam's two moments."""
    point, slope, average, mean, squares = state[0], state[1], state[2], state[3], state[4]
    stride = np.float32(rate * np.sqrt(1 - _SQUARES_MOMENTUM ** (step + 1)))
    kept, recent = np.float32(1 - rate * _DECAY), np.float32(8 / (step + 8))
    fast, slow = np.float32(1 - _MOMENTUM), np.float32(1 - _SQUARES_MOMENTUM)
    for at in range(len(point)):
        # The small terms keep dead units out of the slow subnormal numbers.
        mean[at] += fast * (slope[at] + np.float32(1e-19) - mean[at])
        squares[at] += slow * (slope[at] * slope[at] + np.float32(1e-16) - squares[at])
    for at in range(len(point)):
        point[at] = kept * point[at] - stride * mean[at] / np.sqrt(squares[at])
        average[at] += recent * (point[at] - average[at])
