"""A network with one hidden layer, trained to rank each true case above its rivals.

A case's log-odds are z = offset + v' max(0, W'x + b_g) + u'x + c_g, with features x and a group g.
A list has weighted false cases, and may start with a true one. We

    minimise  Σ_{lists with one}  log(1 + Σ_i w_i exp(z_i − z_true)) + λ/2 log(1 + exp(−z_true))
            + Σ_{other lists}  λ Σ_i w_i log(1 + exp(z_i))

The first term is the conditional logit, which learns the order. The rest is a logistic loss, which
sets the level: each true case is in two lists, and the other lists stand for all false cases. The
solver is Adam with decoupled weight decay (Loshchilov and Hutter, 2019).
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from kernfill.arrays import Bools, Floats, Ints
from kernfill.numerics.linalg.compiled import compiled

_LEVEL_WEIGHT = 0.3  # λ: more calibrates better across lists, and ranks a little worse within them
_LISTS_PER_STEP = 128
_RATE, _DECAY, _GROUP_DECAY = 0.01, 0.02, 0.3


class Lists(NamedTuple):
    """Each array is by cases, which are sorted by their list. Lists should be in a random order."""

    features: Floats
    """Cases by features, standardised."""
    groups: Ints
    offset: Floats
    truth: Bools
    weights: Floats
    lists: Ints


class Weights(NamedTuple):
    """The last unit is linear, and its output is 1: it holds u and c."""

    inputs: Floats
    """Features by units."""
    biases: Floats
    """Groups by units."""
    outputs: Floats
    """For each other unit."""


def solve_ranking(
    cases: Lists, groups: int, units: int, passes: int, rng: np.random.Generator
) -> Weights:
    width = cases.features.shape[1]
    inputs = rng.normal(scale=width**-0.5, size=(width, units))
    inputs[:, -1] = 0
    outputs = rng.normal(scale=0.05, size=units - 1)
    # The last is the part of the biases that all groups share, which does not decay.
    start = inputs, np.zeros((groups, units)), outputs, np.zeros(units)
    point = [one.astype(np.float32) for one in start]
    means, squares = ([np.zeros_like(one) for one in point] for _ in range(2))
    firsts = np.flatnonzero(np.diff(cases.lists, prepend=-1))
    steps = passes * -(-len(firsts) // _LISTS_PER_STEP)
    cuts: list[slice] = []
    for step in range(1, steps + 1):
        if not cuts:
            ends = [0, *firsts[rng.integers(1, _LISTS_PER_STEP + 1) :: _LISTS_PER_STEP], None]
            cuts = [slice(ends[at], ends[at + 1]) for at in rng.permutation(len(ends) - 1)]
        some = cuts.pop()
        weights = Weights(point[0], point[1] + point[3], point[2])
        found = gradient(weights, Lists._make(one[some] for one in cases))
        rate = _RATE * min(step / 30, 1 - (step - 1) / steps)
        slopes, decays = (*found, found.biases.sum(axis=0)), (_DECAY, _GROUP_DECAY, _DECAY, 0)
        for own, mean, square, slope, decay in zip(
            point, means, squares, slopes, decays, strict=True
        ):
            mean += 0.1 * (slope - mean)
            square += 0.01 * (slope**2 - square)
            own -= rate * (mean / (np.sqrt(square / (1 - 0.99**step)) + 0.01) + decay * own)
    return Weights(point[0], point[1] + point[3], point[2])


def gradient(weights: Weights, cases: Lists) -> Weights:
    hidden = cases.features @ weights.inputs
    odds = cases.offset + _activated(hidden, weights.biases, weights.outputs, cases.groups)
    starts = np.diff(cases.lists, prepend=-1) != 0
    firsts, own = np.flatnonzero(starts), np.cumsum(starts) - 1
    shares = cases.weights * np.exp(odds - np.maximum.reduceat(odds, firsts)[own])
    shares /= np.add.reduceat(shares, firsts)[own]
    ranked = shares - cases.truth * (1 + _LEVEL_WEIGHT / 2 * expit(-odds))
    slopes = np.where(cases.truth[firsts][own], ranked, _LEVEL_WEIGHT * cases.weights * expit(odds))
    # The floor keeps clear of subnormal numbers, which are slow.
    slopes = np.where(np.abs(slopes) < 1e-12, 0, slopes).astype(np.float32)
    outputs, biases = slopes @ hidden[:, :-1], np.zeros_like(weights.biases)
    _propagated(hidden, slopes, weights.outputs, cases.groups, biases)
    return Weights(cases.features.T @ hidden, biases, outputs)


@compiled
def _activated(hidden: Floats, biases: Floats, outputs: Floats, groups: Ints) -> Floats:
    """Each case's output. `hidden` goes from W'x to the units' values."""
    found = np.empty(len(hidden))
    for case in range(len(hidden)):
        own, bias = hidden[case], biases[groups[case]]
        total = own[-1] + bias[-1]
        for unit in range(len(outputs)):
            value = own[unit] + bias[unit]
            own[unit] = value if value > 0 else np.float32(0)
            total += own[unit] * outputs[unit]
        found[case] = total
    return found


@compiled
def _propagated(
    hidden: Floats, slopes: Floats, outputs: Floats, groups: Ints, biases: Floats
) -> None:
    """`hidden` goes from the units' values to the slopes at their inputs, summed in `biases`."""
    for case, slope in enumerate(slopes):
        own, bias = hidden[case], biases[groups[case]]
        for unit in range(len(outputs)):
            own[unit] = slope * outputs[unit] * np.float32(own[unit] > 0)
        own[-1] = slope
        for unit in range(len(own)):
            bias[unit] += own[unit]


@compiled
def side_by_side(blocks: tuple[Floats, ...], units: Floats) -> Floats:
    """The blocks' columns in one matrix: as log(1 + value / unit), unless a block's unit is 0."""
    width = 0
    for block in blocks:
        width += block.shape[1]
    features = np.empty((len(blocks[0]), width), dtype=np.float32)
    for start in range(0, len(features), 128):  # rows that stay in the cache
        first, stop = 0, min(start + 128, len(features))
        for at in range(len(blocks)):
            block, unit = blocks[at], units[at]
            for case in range(np.uint64(start), np.uint64(stop)):
                for column in range(np.uint64(block.shape[1])):
                    features[case, np.uint64(first) + column] = block[case, column]
            for case in range(np.uint64(start), np.uint64(stop if unit > 0 else start)):
                for column in range(np.uint64(first), np.uint64(first + block.shape[1])):
                    if features[case, column] > 0:
                        features[case, column] = np.log(1 + features[case, column] / unit)
            first += block.shape[1]
    return features


def evaluate(weights: Weights, features: Floats, groups: Ints) -> Floats:
    """What the network adds to the offset. Unlike BLAS, it rounds a case alike in any company."""
    if features.shape[1] != len(weights.inputs):  # the compiled loop checks no bounds
        raise ValueError(f"{features.shape[1]} features for {len(weights.inputs)} inputs")
    return _evaluated(*weights, features, groups)


@compiled
def _evaluated(
    inputs: Floats, biases: Floats, outputs: Floats, features: Floats, groups: Ints
) -> Floats:
    found, hidden = np.empty(len(features)), np.empty(inputs.shape[1], dtype=np.float32)
    # Most features are zero. The others are listed, and padded with zeros to go four at a time.
    used, values = np.zeros(len(inputs) + 4, np.uint32), np.zeros(len(inputs) + 4, np.float32)
    for case in range(len(features)):
        count, group = np.uint64(0), np.uint64(groups[case])
        for feature in range(len(inputs)):
            used[count], values[count] = feature, features[case, feature]
            count += np.uint64(features[case, feature] != 0)
        for at in range(count, count + np.uint64(3)):
            values[at] = 0
        for unit in range(len(hidden)):
            hidden[unit] = biases[group, unit]
        for at in range(0, np.int64(count), 4):
            a, b, c, d = used[at], used[at + 1], used[at + 2], used[at + 3]
            w, x, y, z = values[at], values[at + 1], values[at + 2], values[at + 3]
            for unit in range(len(hidden)):
                pair = w * inputs[a, unit] + x * inputs[b, unit]
                hidden[unit] += pair + y * inputs[c, unit] + z * inputs[d, unit]
        total = hidden[-1]
        for unit in range(len(outputs)):
            total += (hidden[unit] if hidden[unit] > 0 else np.float32(0)) * outputs[unit]
        found[case] = total
    return found
