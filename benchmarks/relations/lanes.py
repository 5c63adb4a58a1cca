"""What `numerics/linalg/lanes.py` gains over the same loops in plain Numba, in CPU time.

Each plain version also checks the result of the one that uses lanes.
"""

import time
import timeit

import numba
import numpy as np
from scipy import sparse

from benchmarks.common import markdown_table
from kernfill.numerics.linalg.moments import Packing, add_moments
from kernfill.numerics.linalg.strips import Pattern
from kernfill.numerics.parallel import Resources, blas_threads
from kernfill.numerics.solvers.small_systems import posterior_moments

RANK = 32
plain = numba.njit(fastmath={"reassoc", "contract", "nsz", "arcp"}, error_model="numpy")


@plain
def plain_strips(starts, columns, entries, dense):
    product = np.zeros((len(starts) - 1, dense.shape[1]), np.float32)
    for first in range(0, dense.shape[1], 256):
        strip = dense[:, first : first + 256].copy()
        for row in range(len(product)):
            total = product[row, first : first + 256]
            for at in range(starts[row], starts[row + 1]):
                source, entry = strip[columns[at]], entries[at]
                for lane in range(len(total)):
                    total[lane] += entry * source[lane]
    return product


@plain
def plain_moments(sums, into, table, at, values, mean_start):
    for cell in range(len(into)):
        target, source, value = sums[into[cell]], table[at[cell]], values[cell, 0]
        for entry in range(mean_start):
            target[entry] += source[entry]
        cross, mean = target[mean_start:], source[mean_start:]
        for entry in range(RANK):
            cross[entry] += value * mean[entry]
        cross[RANK] += value * value


@plain
def plain_inverses(matrices):
    """By Cholesky, with every inner loop along a row."""
    inverses = np.empty_like(matrices)
    lower, upper = np.zeros((2, RANK, RANK), np.float32)
    for matrix, inverse in zip(matrices, inverses):  # noqa: B905
        for row in range(RANK):
            for column in range(row + 1):
                rest = matrix[row, column]
                for inner in range(column):
                    rest -= lower[row, inner] * lower[column, inner]
                lower[row, column] = (
                    np.sqrt(rest) if row == column else rest / lower[column, column]
                )
        for column in range(RANK):
            for row in range(column, RANK):
                rest = np.float32(row == column)
                for inner in range(row):
                    rest -= lower[row, inner] * upper[column, inner]
                upper[column, row] = rest / lower[row, row]
        for row in range(RANK):
            for column in range(row + 1):
                total = np.float32(0)
                for inner in range(RANK):
                    total += upper[row, inner] * upper[column, inner]
                inverse[row, column] = inverse[column, row] = total
    return inverses


def strips(rng):
    matrix = sparse.random_array((943, 1682), density=0.05, format="csr", dtype="f", rng=rng)
    dense, pattern = rng.random((1682, 1682), "f"), Pattern(*matrix.tocoo().coords, 943)
    return (
        lambda: pattern.times(matrix.data, dense, Resources()),
        lambda: plain_strips(matrix.indptr, matrix.indices, matrix.data, dense),
    )


def moments(rng):
    packing, cells = Packing(RANK), 100_000
    table = packing.moments(rng.random((4000, RANK)), np.zeros(packing.triangle))
    into, at = (
        rng.integers(512, size=cells, dtype="i"),
        np.sort(rng.integers(4000, size=cells, dtype="i")),
    )
    values, none = rng.random((cells, 1), "f"), np.empty((0, cells), "i")

    def summed(add, *rows):
        sums = packing.zero_sums(512)
        add(sums, into, *rows, values, packing.mean_start)
        return sums

    return lambda: summed(add_moments, (table, at), (table, none)), lambda: summed(
        plain_moments, table, at
    )


def systems(rng):
    packing, roots = Packing(RANK), rng.normal(size=(4096, RANK, RANK)).astype("f") / 8
    grams = roots @ roots.mT
    packed, zeros = np.array([packing.packed(gram) for gram in grams]), np.zeros((4096, RANK))
    matrices = grams + np.eye(RANK, dtype="f")
    return (
        lambda: posterior_moments(packed, zeros, 1.0, zeros, np.eye(RANK))[:, 0],
        lambda: plain_inverses(matrices)[:, 0, 0],
    )


LOOPS = {
    "Sparse by dense product, 79,000 entries by 1,682 columns": strips,
    "Normal equations of 100,000 cells at rank 32": moments,
    "Inverses of 4,096 matrices of side 32": systems,
}


def table(trial):
    rows = []
    for name, prepare in LOOPS.items():
        versions = prepare(np.random.default_rng(0))
        np.testing.assert_allclose(*(version() for version in versions), rtol=1e-3)
        with blas_threads(1):
            ours, theirs = (
                min(
                    timeit.repeat(one, timer=time.process_time, number=1, repeat=1 if trial else 15)
                )
                for one in versions
            )
        rows.append([name, *(f"{one:.1f}" for one in (1e3 * ours, 1e3 * theirs, theirs / ours))])
    return markdown_table(["Loop", "Lanes, ms", "Plain Numba, ms", "Times faster"], rows)
