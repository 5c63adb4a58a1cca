"""The best labelling of a chain.

maximise Σt scores[t, y_t] + Σt transitions[y_{t−1}, y_t]   over the label sequences y
"""

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.numerics.linalg.compiled import compiled


@compiled
def _advance(before: Floats, transitions: Floats, after: Floats, origins: Ints) -> None:
    """For each label, the best total with which a path can arrive there, and from which label."""
    for label in range(len(after)):
        after[label] = -np.inf
    for previous in range(len(before)):
        for label in range(len(after)):
            total = before[previous] + transitions[previous, label]
            if total > after[label]:
                after[label] = total
                origins[label] = previous


@compiled
def viterbi(scores: Floats, transitions: Floats) -> Ints:
    """From `scores` (positions, labels), in positions × labels² steps."""
    length, labels = scores.shape
    path = np.zeros(length, dtype=np.int64)
    if length == 0:
        return path
    totals = scores.copy()
    origins = np.zeros((length, labels), dtype=np.int64)
    for position in range(1, length):
        _advance(totals[position - 1], transitions, totals[position], origins[position])
        for label in range(labels):
            totals[position, label] += scores[position, label]
    path[-1] = np.argmax(totals[-1])
    for position in range(length - 1, 0, -1):
        path[position - 1] = origins[position, path[position]]
    return path


@compiled
def viterbi_by_errors(scores: Floats, transitions: Floats, truth: Ints) -> tuple[Floats, Ints]:
    """The best total and path for each number of errors, 0 to the length, which is at least 1.

    Counting errors in the state costs a further factor of the length. A number of errors that no
    path has gets a total of −∞.
    """
    length, labels = scores.shape
    totals = np.full((length, length + 1, labels), -np.inf)
    origins = np.zeros((length, length + 1, labels), dtype=np.int64)
    arriving = np.zeros(labels)
    for position in range(length):
        for errors in range(position + 1):
            if position > 0:
                before = totals[position - 1, errors]
                _advance(before, transitions, arriving, origins[position, errors])
            for label in range(labels):
                now = errors + int(label != truth[position])
                totals[position, now, label] = arriving[label] + scores[position, label]
    best = np.empty(length + 1)
    paths = np.zeros((length + 1, length), dtype=np.int64)
    for errors in range(length + 1):
        label = int(np.argmax(totals[-1, errors]))
        best[errors] = totals[-1, errors, label]
        left = errors
        for position in range(length - 1, -1, -1):
            paths[errors, position] = label
            left = max(left - int(label != truth[position]), 0)
            label = origins[position, left, label]
    return best, paths
