"""Least squares on a learned feature map φ, in time linear in the rows and constant memory.

    minimise  Σ_i ‖y_i − W φ(x_i)‖²,  or for classes  −Σ_i log softmax(W φ(x_i))[y_i]

over both W and φ, which makes φ(x)·φ(x') a learned kernel. φ is a small neural network: layers of
rectified linear units, trained by Adam (Kingma and Ba, 2015) with decoupled weight decay.

Every layer is a sum, over its nonzero inputs, of rows of `weights`. Those are first, for each later
layer, a row for each unit and a bias. From `starts` on, each column has a row for a gap, and then
one for each label, or for a number's plain value, its feature and each bin of the feature.
Sums run in a fixed order, so that an answer does not depend on the other rows asked.

Saved models depend on this layout, and on `UNITS`, `_LAYERS`, `_BINNED` and `_FARTHEST`.
"""

from collections.abc import Sequence
from typing import Final

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.numerics.linalg.compiled import compiled
from kernfill.numerics.linalg.lanes import aligned, load, repeated, sqrt, store, total

UNITS = 64
"""In each layer, the last too: four runs of lanes, which stay in registers."""
_LAYERS = 4
FIRST_INPUT = (_LAYERS - 1) * (UNITS + 1)
"""The first row of the weights that belongs to the columns."""
_BINS, _BINNED = 32, 2.0  # within this of zero; more bins find finer steps, and more noise
_FARTHEST = 20.0  # in deviations, for inputs and errors: one wild value must not undo a batch

_BATCH = 256  # rows; smaller batches learn more from each row, and spend longer on updates
_RATE, _WARM_UP = 0.006, 0.03  # the peak step, and the share of the steps that lead up to it
_PRIOR_ROWS = 50_000  # over the rows, the weight decay: less learns noise, and more blurs
_MOMENTUM, _SQUARES_MOMENTUM = 0.9, 0.99

Inputs = tuple[Floats, Floats, Bools]
"""Keys (rows by columns: plain numbers, then ranks of labels, NaN in gaps), features (rows by
numbers), and patterns of cells to treat as gaps (any number by columns), which are used in turn."""
_Room = tuple[Ints, Floats, Ints, Floats]
_PLAIN: Final = ("C", "W")  # any other kind of array would be compiled for again


def input_starts(numbers: int, labels: Sequence[int]) -> Ints:
    """Where each column's rows of weights begin, and the last ends. `labels` count the ranks."""
    return np.cumsum([FIRST_INPUT, *[3 + _BINS] * numbers, *(1 + count for count in labels)])


def fit_feature_map(
    inputs: Inputs,
    starts: Ints,
    column: int,
    classes: int,
    visits: int,
    rng: np.random.Generator,
) -> Floats:
    """The weights (rows by `UNITS`) for a column, which each pattern must hide.

    The rows that have it are visited in turn, round and round, so they should be in random order.
    `classes` is 0 for a number. The last class pools all later ranks.
    """
    weights, *moments = (aligned(starts[-1], 4).reshape(-1, UNITS) for _ in range(4))
    for start in range(0, FIRST_INPUT, UNITS + 1):
        gain = 2 if start + UNITS + 1 < FIRST_INPUT else 0.1
        weights[start : start + UNITS] = rng.normal(0, (gain / UNITS) ** 0.5, (UNITS, UNITS))
    weights[FIRST_INPUT:] = rng.normal(0, 0.02, weights[FIRST_INPUT:].shape)
    values = np.add.outer(starts[: inputs[1].shape[1]], [1, 2]).ravel()
    weights[values] = rng.normal(0, max(1, len(values)) ** -0.5, (len(values), UNITS))
    seen, steps = np.flatnonzero(~np.isnan(inputs[0][:, column])), max(1, visits // _BATCH)
    done = (np.arange(steps) + 0.5) / steps
    schedule = _RATE * np.minimum(done / _WARM_UP, 1 - done), min(_PRIOR_ROWS / len(seen), 1.0)
    _train(weights, _packed(inputs), starts, (seen, column, classes), *schedule, *moments)
    return weights


def outputs(weights: Floats, inputs: Inputs, starts: Ints, classes: int) -> Floats:
    """Rows by one number, or by the chances of the classes."""
    found = np.empty((len(inputs[0]), max(classes, 1)), np.float32)
    weights, starts = np.require(weights, np.float32, _PLAIN), np.require(starts, np.int64, _PLAIN)
    _answer(weights, _packed(inputs), starts, classes, found)
    return found


def _packed(inputs: Inputs) -> Inputs:
    keys, features = (np.require(own, np.float32, _PLAIN) for own in inputs[:2])
    return keys, features, np.require(inputs[2], bool, _PLAIN)


@compiled
def _room(columns: int) -> _Room:
    """For the nonzero inputs of all layers: their rows, sizes and bounds; and a layer's sums."""
    most = 3 * columns + FIRST_INPUT + 1
    rows, sizes = np.empty(most, np.int64), np.empty(most, np.float32)
    return rows, sizes, np.zeros(_LAYERS + 1, np.int64), np.empty(UNITS, np.float32)


@compiled
def _forward(
    weights: Floats, inputs: Inputs, row: int, starts: Ints, classes: int, room: _Room
) -> None:
    """Leave one row's outputs in the sums."""
    (keys, features, hidden), (rows, sizes, bounds, sums) = inputs, room
    end, pattern = 0, row % len(hidden)
    for column in range(keys.shape[1]):
        key, start, place = keys[row, column], starts[column], 0
        if not (hidden[pattern, column] or np.isnan(key)):
            if column < features.shape[1]:
                feature = features[row, column]
                rows[end], sizes[end] = start + 1, min(max(key, -_FARTHEST), _FARTHEST)
                rows[end + 1], sizes[end + 1] = start + 2, feature
                place = 3 + max(0, int((feature + _BINNED) * (_BINS / 2 / _BINNED)))
                end += 2
            else:
                place = 1 + int(key)
        rows[end], sizes[end] = min(start + place, starts[column + 1] - 1), 1.0
        end += 1
    for layer in range(_LAYERS):
        bounds[layer + 1] = end
        first = second = third = fourth = repeated(0.0)
        for entry in range(bounds[layer], end):
            at, size = 4 * rows[entry], sizes[entry]
            first += load(weights, at) * size
            second += load(weights, at + 1) * size
            third += load(weights, at + 2) * size
            fourth += load(weights, at + 3) * size
        for run, own in enumerate((first, second, third, fourth)):
            store(sums, run, own)
        if layer < _LAYERS - 1:
            for unit in range(UNITS):
                rows[end], sizes[end] = layer * (UNITS + 1) + unit, sums[unit]
                end += sums[unit] > 0
            rows[end], sizes[end] = layer * (UNITS + 1) + UNITS, 1.0
            end += 1
    peak, mass = sums[0], 0.0
    for label in range(classes):
        peak = max(peak, sums[label])
    for label in range(classes):
        sums[label] = np.exp(max(sums[label] - peak, -30.0))
        mass += sums[label]
    for label in range(classes):
        sums[label] /= mass


@compiled
def _answer(weights: Floats, inputs: Inputs, starts: Ints, classes: int, found: Floats) -> None:
    room = _room(len(starts))
    for row in range(len(found)):
        _forward(weights, inputs, row, starts, classes, room)
        for output in range(found.shape[1]):
            found[row, output] = room[3][output]


@compiled
def _backward(weights: Floats, slopes: Floats, room: _Room) -> None:
    """Add one row's gradient to `slopes`, from that of its outputs in the sums."""
    rows, sizes, bounds, sums = room
    for layer in range(_LAYERS - 1, -1, -1):
        first, second, third, fourth = load(sums, 0), load(sums, 1), load(sums, 2), load(sums, 3)
        for entry in range(bounds[layer], bounds[layer + 1]):
            at, size = 4 * rows[entry], sizes[entry]
            for run, own in enumerate((first, second, third, fourth)):
                store(slopes, at + run, load(slopes, at + run) + own * size)
        if layer:
            for run in range(4):
                store(sums, run, 0.0)
            for entry in range(bounds[layer], bounds[layer + 1] - 1):
                at = 4 * rows[entry]
                early = load(weights, at) * first + load(weights, at + 1) * second
                late = load(weights, at + 2) * third + load(weights, at + 3) * fourth
                sums[rows[entry] - (layer - 1) * (UNITS + 1)] = total(early + late)


@compiled
def _train(
    weights: Floats,
    inputs: Inputs,
    starts: Ints,
    target: tuple[Ints, int, int],
    rates: Floats,
    decay: float,
    slopes: Floats,
    means: Floats,
    squares: Floats,
) -> None:
    (seen, column, classes), room = target, _room(len(starts))
    errors = room[3]
    for step, rate in enumerate(rates):
        for visit in range(step * _BATCH, (step + 1) * _BATCH):
            row = seen[visit % len(seen)]
            _forward(weights, inputs, row, starts, classes, room)
            if classes:
                errors[min(int(inputs[0][row, column]), classes - 1)] -= 1
            else:
                errors[0] = min(max(errors[0] - inputs[0][row, column], -_FARTHEST), _FARTHEST)
            for unused in range(max(classes, 1), UNITS):
                errors[unused] = 0
            _backward(weights, slopes, room)
        for run in range(4 * len(weights)):
            # The constants keep an idle weight's moments from turning subnormal, and slow.
            slope = load(slopes, run) + 1e-12
            mean = load(means, run) * _MOMENTUM + slope * (1 - _MOMENTUM)
            square = load(squares, run) * _SQUARES_MOMENTUM + slope * slope * (
                1 - _SQUARES_MOMENTUM
            )
            move = mean / (sqrt(square) + 1e-4) + load(weights, run) * decay
            store(weights, run, load(weights, run) - move * rate)
            store(means, run, mean)
            store(squares, run, square)
            store(slopes, run, 0.0)
