"""Finding pairs of columns in which some combinations of values cannot occur."""

from collections.abc import Iterator
from itertools import combinations, islice, permutations
from math import lgamma

import numpy as np

from kernfill.arrays import Bools, Ints
from kernfill.data.rules.finding.evidence import ENOUGH, Observed, pairs_among, panels
from kernfill.data.rules.pairings import Pairing, states_of
from kernfill.data.rules.variables import Variable

_MOST_STATES = 500
"""Decoding holds each gap's probabilities of this many labels at once."""
_MOST_PAIRINGS = 64
"""The strongest are kept. Each costs a little time in every fill."""
_FEWEST_ZEROS = 10
_FEWEST_REPEATS = 20
_FIRST_LOOK = 100
_RARELY_NEW = 0.005
"""Combinations are taken as all known if a new row would bring a new one less often than this."""


def find_pairings(observed: Observed) -> list[Pairing]:
    variables, zeros = observed.variables, np.sum(observed.values == 0, axis=0)
    columns = [
        at
        for at in observed.varying
        if _size(variables[at]) <= _MOST_STATES
        and (variables[at].points is not None or zeros[at] >= _FEWEST_ZEROS)
    ]
    sampled = {at: states_of(variables[at], observed.sample[:, at]) for at in columns}
    needed, strength = ENOUGH + pairs_among(len(columns)), {}
    for pair in {pair for panel in panels(columns) for pair in combinations(panel.tolist(), 2)}:
        both = [variables[at] for at in pair]
        strength[pair] = _excluded(both, [sampled[at] for at in pair], needed)[1]
    pairings = []
    for pair in sorted(strength, key=lambda pair: (-strength[pair], pair))[:_MOST_PAIRINGS]:
        if strength[pair]:
            states = [states_of(variables[at], observed.codes[:, at]) for at in pair]
            excluded = _excluded([variables[at] for at in pair], states, needed)[0]
            if excluded.any():
                pairings.append(Pairing(*pair, ~excluded))
    return pairings + list(islice(_fixed_amounts(observed, needed), _MOST_PAIRINGS))


def _fixed_amounts(observed: Observed, needed: float) -> Iterator[Pairing]:
    """Numbers that a label fixes, as a product does its price."""
    variables = observed.variables
    pairs = {pair for own in panels(observed.varying) for pair in permutations(own.tolist(), 2)}
    for labels, numbers in sorted(pairs):
        gate, target = variables[labels], variables[numbers]
        if gate.points is None or target.points is not None or _size(gate) > _MOST_STATES:
            continue
        for codes in (observed.sample[:_FIRST_LOOK], observed.sample, observed.codes):
            states, values = states_of(gate, codes[:, labels]), target.values(codes[:, numbers])
            states, values = (own[(states >= 0) & ~np.isnan(values)] for own in (states, values))
            fixed = np.full(_size(gate), np.nan)
            fixed[states] = values
            if np.any(fixed[states] != values):
                break
        else:
            amounts, counts = np.unique(values, return_counts=True)
            if _lookup_evidence(np.bincount(states), counts) > needed:
                yield Pairing(labels, numbers, np.equal.outer(fixed, amounts), amounts)


def _lookup_evidence(keys: Ints, values: Ints) -> float:
    """From how often each occurs: that every repeat of a key brings the same value again."""
    repeats = keys.sum() - np.count_nonzero(keys)
    if repeats < _FEWEST_REPEATS:
        return 0.0
    # A value that most rows have would agree often, so the rarer ones must bear it out.
    shuffled = lgamma(values.sum() + 1) - sum(map(lgamma, values + 1))
    return min(
        -repeats * np.log(np.sum((values / values.sum()) ** 2)), shuffled * repeats / keys.sum()
    )


def _excluded(both: list[Variable], states: list[Ints], needed: float) -> tuple[Bools, float]:
    """The combinations that cannot occur, and the share of rows that chance would put in them."""
    shape, seen = (_size(both[0]), _size(both[1])), (states[0] >= 0) & (states[1] >= 0)
    cells = states[0][seen] * shape[1] + states[1][seen]
    counts = np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)
    if counts.all() or not len(cells):
        return np.zeros(shape, dtype=bool), 0.0
    first, second = counts.sum(axis=1, keepdims=True), counts.sum(axis=0, keepdims=True)
    expected = np.where(counts == 0, first * second / len(cells), 0)
    # Good and Turing: a new row brings a new combination about as often as one was seen just once.
    novel = np.sum((counts == 1) & (first > 1) & (second > 1))
    keys, values = sorted((first.ravel(), second.ravel()), key=np.count_nonzero, reverse=True)
    if (
        np.count_nonzero(counts) == np.count_nonzero(keys)
        and _lookup_evidence(keys, values) > needed
    ):
        excluded = expected > 0
    elif expected.sum() > 2 * needed and novel + 1 <= _RARELY_NEW * len(cells):
        excluded = expected > 3
    elif all(own.ordered and _size(own) > 2 for own in both):
        # The far corners of two related scales are empty, but no fill goes there anyway.
        return np.zeros(shape, dtype=bool), 0.0
    else:
        excluded = expected > needed
    return excluded, float(expected[excluded].sum() / len(cells))


def _size(variable: Variable) -> int:
    return 2 if variable.points is None else len(variable.points)
