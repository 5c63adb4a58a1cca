"""The compiled recursion of the gap-weighted subsequence kernel.

With λ the decay, let P_m[i, j] be the weight of the common subsequences of m letters in the first
i letters of s and the first j of t, each spanned up to those ends; P_0 = 1. Then

    R_m[i, j] = λ R_m[i, j−1] + [s_i = t_j] λ² P_{m−1}[i−1, j−1]
    P_m[i, j] = λ P_m[i−1, j] + R_m[i, j]
    k_m(s, t) = Σ_ij [s_i = t_j] λ² P_{m−1}[i−1, j−1]

Only one row i of each P is kept.
"""

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.numerics.linalg.compiled import compiled

Strings = tuple[Ints, Ints]
"""Their letters end to end, and the edges between them."""


@compiled
def _pair(first: Ints, second: Ints, shortest: int, length: int, decay: float) -> float:
    size = len(second)
    prefixes = np.zeros((length, size + 1))
    prefixes[0] = 1.0
    total = 0.0
    for letter in first:
        # The longest first, so that each level reads the row before from the level below.
        for level in range(length, 0, -1):
            shorter = prefixes[level - 1]
            if level >= shortest:
                for place in range(size):
                    total += shorter[place] * (second[place] == letter)
            if level < length:
                current = prefixes[level]
                running = 0.0
                for place in range(size):
                    ending = decay * decay * shorter[place] * (second[place] == letter)
                    running = decay * running + ending
                    current[place + 1] = decay * current[place + 1] + running
    return decay * decay * total


@compiled
def subsequence_matrix(
    left: Strings, right: Strings, symmetric: bool, lengths: tuple[int, int], decay: float
) -> Floats:
    """Σ k_m (left, right), for m from the first of `lengths` to the second."""
    (letters, edges), (other_letters, other_edges), (shortest, length) = left, right, lengths
    matrix = np.empty((len(edges) - 1, len(other_edges) - 1))
    for row in range(matrix.shape[0]):
        first = letters[edges[row] : edges[row + 1]]
        for column in range(row if symmetric else 0, matrix.shape[1]):
            second = other_letters[other_edges[column] : other_edges[column + 1]]
            matrix[row, column] = _pair(first, second, shortest, length, decay)
            if symmetric:
                matrix[column, row] = matrix[row, column]
    return matrix
