"""Two kernels between rows of a table, with the gradients that learn their weights.

Both are products over columns. The rows compared against are held in *tiles* of 64, feature by
feature, and kernel matrices have a column for each place in a tile, padding included. Every sum
runs in a fixed order, so that a query's answer does not depend on the other queries.
"""

from typing import Any

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.numerics.linalg.compiled import compiled
from kernfill.numerics.linalg.lanes import (
    WIDTH,
    absolute,
    aligned,
    exp,
    load,
    repeated,
    smaller,
    store,
    total,
    where_less,
)

_RUNS = 4  # independent sums, so that none waits for the one before it
TILE = _RUNS * WIDTH
_SAME = 1e-6  # float32's rounding. Saved models' answers depend on it: do not change it
_NEGLIGIBLE = 1e-4  # pairs with less weight cost time and do not move a gradient


def tiled(rows: Floats) -> Floats:
    """Tiles by features by 64 rows, the last tile padded with zeros."""
    count, features = -(-len(rows) // TILE), rows.shape[1]
    tiles = aligned(count, features, _RUNS).reshape(count, features, TILE)
    _tile(_packed(rows), tiles)
    return tiles


def _matrix(queries: int, tiles: Floats) -> Floats:
    return aligned(queries, len(tiles), _RUNS, zeroed=False).reshape(queries, len(tiles) * TILE)


def _packed(array: Floats) -> Floats:
    return np.ascontiguousarray(array, dtype=np.float32)


def manhattan(queries: Floats, tiles: Floats) -> Floats:
    """exp(−Σ_f |x_f − x'_f|)."""
    kernel = _matrix(len(queries), tiles)
    _manhattan(_packed(queries), tiles, kernel)
    return kernel


def manhattan_sums(queries: Floats, tiles: Floats, weights: Floats) -> Floats:
    """For each feature, Σ weights · |x_f − x'_f| over the pairs of some rows, also given tiled.

    `weights` is an upper triangle. Padding must have no weight.
    """
    sums = aligned(queries.shape[1])
    _manhattan_sums(_packed(queries), tiles, _packed(weights), sums)
    return sums.sum(axis=1)


def matching(terms: Floats, tiles: Floats, count: int, left_out: Ints) -> Floats:
    """exp Σ_f (−slope |x_f − x'_f| + the bonus of equal keys, or the malus of unequal ones).

    `terms` is queries by columns by (x, key, slope, bonus, malus). The features of the tiles are x'
    and the key, column after column. A key that is NaN is neither equal nor unequal to any.
    Only the first `count` rows get weight, and of those not each query's `left_out` one.
    """
    kernel = _matrix(len(terms), tiles)
    _matching(_packed(terms), tiles, count, left_out, kernel)
    return kernel


def matching_sums(terms: Floats, tiles: Floats, weights: Floats, most_runs: int) -> Floats:
    """Queries by columns by 3: the derivatives of Σ weights · log kernel by slope, bonus, malus.

    If there are more than `most_runs` runs of sixteen rows, a query sums a systematic sample of
    that many, drawn in proportion to their weights and weighted back. Heavy runs are always in it.
    """
    sums, spare = np.zeros((*terms.shape[:2], 3), np.float32), aligned(3 * terms.shape[1])
    _matching_sums(_packed(terms), tiles, _packed(weights), most_runs, sums, spare)
    return sums


def products(kernel: Floats, values: Floats) -> Floats:
    """The kernel matrix times tiled values, which unlike BLAS rounds alike in any batch."""
    result = np.empty((len(kernel), values.shape[1]), np.float32)
    _products(kernel, values, result)
    return result


def tallies(kernel: Floats, labels: Ints, count: int) -> Floats:
    """The kernel matrix times the indicators of labels."""
    result = np.zeros((len(kernel), count), np.float32)
    _tallies(kernel, np.ascontiguousarray(labels, dtype=np.int32), result)
    return result


@compiled
def _tile(rows: Floats, tiles: Floats) -> None:
    for row in range(len(rows)):
        for feature in range(rows.shape[1]):
            tiles[row // TILE, feature, row % TILE] = rows[row, feature]


@compiled
def _manhattan(queries: Floats, tiles: Floats, kernel: Floats) -> None:
    features = queries.shape[1]
    for tile in range(len(tiles)):
        for query in range(len(queries)):
            first = second = third = fourth = repeated(0.0)
            for feature in range(features):
                at, own = (tile * features + feature) * _RUNS, queries[query, feature]
                first -= absolute(load(tiles, at) - own)
                second -= absolute(load(tiles, at + 1) - own)
                third -= absolute(load(tiles, at + 2) - own)
                fourth -= absolute(load(tiles, at + 3) - own)
            at = (query * len(tiles) + tile) * _RUNS
            for run, power in enumerate((first, second, third, fourth)):
                # Smaller values would turn subnormal, and slow, in a Cholesky factorisation.
                store(kernel, at + run, where_less(power, -18.0, 0.0, exp(power)))


@compiled
def _manhattan_sums(queries: Floats, tiles: Floats, weights: Floats, sums: Floats) -> None:
    features = queries.shape[1]
    for tile in range(len(tiles)):
        for query in range(min(len(queries), (tile + 1) * TILE)):
            at = (query * len(tiles) + tile) * _RUNS
            first, second = load(weights, at), load(weights, at + 1)
            third, fourth = load(weights, at + 2), load(weights, at + 3)
            for feature in range(features):
                at, own = (tile * features + feature) * _RUNS, queries[query, feature]
                added = load(sums, feature) + first * absolute(load(tiles, at) - own)
                added += second * absolute(load(tiles, at + 1) - own)
                added += third * absolute(load(tiles, at + 2) - own)
                store(sums, feature, added + fourth * absolute(load(tiles, at + 3) - own))


@compiled
def _term(
    tiles: Floats, at: int, value: float, key: float, slope: float, bonus: float, malus: float
) -> Any:
    """One column's part in the log kernel, for one run of lanes."""
    apart = absolute(load(tiles, at + _RUNS) - key)
    agreement = where_less(apart, _SAME, bonus, where_less(0.0, apart, malus, 0.0))
    return agreement - absolute(load(tiles, at) - value) * slope


@compiled
def _matching(terms: Floats, tiles: Floats, count: int, left_out: Ints, kernel: Floats) -> None:
    columns = terms.shape[1]
    for tile in range(len(tiles)):
        for query in range(len(terms)):
            first = second = third = fourth = repeated(0.0)
            for column in range(columns):
                at = (tile * columns + column) * 2 * _RUNS
                value, key = terms[query, column, 0], terms[query, column, 1]
                slope, bonus = terms[query, column, 2], terms[query, column, 3]
                malus = terms[query, column, 4]
                first += _term(tiles, at, value, key, slope, bonus, malus)
                second += _term(tiles, at + 1, value, key, slope, bonus, malus)
                third += _term(tiles, at + 2, value, key, slope, bonus, malus)
                fourth += _term(tiles, at + 3, value, key, slope, bonus, malus)
            at = (query * len(tiles) + tile) * _RUNS
            for run, power in enumerate((first, second, third, fourth)):
                store(kernel, at + run, exp(smaller(power, 30.0)))
    for query in range(len(terms)):
        for padding in range(count, kernel.shape[1]):
            kernel[query, padding] = 0
        if 0 <= left_out[query] < count:
            kernel[query, left_out[query]] = 0


@compiled
def _matching_sums(
    terms: Floats, tiles: Floats, weights: Floats, most_runs: int, sums: Floats, spare: Floats
) -> None:
    columns, runs = terms.shape[1], len(tiles) * _RUNS
    masses, due = np.empty(runs, np.float32), 0.5
    for query in range(len(terms)):
        for slot in range(3 * columns):
            store(spare, slot, 0.0)
        for run in range(runs):
            masses[run] = total(absolute(load(weights, query * runs + run)))
        stride = max(masses.sum() / most_runs * (runs > most_runs), _NEGLIGIBLE)
        for run in range(runs):
            chance = min(masses[run] / stride, 1.0)
            due += chance
            if due < 1:
                continue
            due -= 1
            weight = load(weights, query * runs + run) * (1 / chance)
            for column in range(columns):
                at, slot = (run // _RUNS * columns + column) * 2 * _RUNS + run % _RUNS, 3 * column
                distance = absolute(load(tiles, at) - terms[query, column, 0])
                apart = absolute(load(tiles, at + _RUNS) - terms[query, column, 1])
                store(spare, slot, load(spare, slot) - weight * distance)
                equal, unequal = load(spare, slot + 1), load(spare, slot + 2)
                store(spare, slot + 1, where_less(apart, _SAME, equal + weight, equal))
                store(spare, slot + 2, where_less(_SAME, apart, unequal + weight, unequal))
        for slot in range(3 * columns):
            sums[query, slot // 3, slot % 3] = total(load(spare, slot))


@compiled
def _products(kernel: Floats, values: Floats, result: Floats) -> None:
    outputs = values.shape[1]
    for query in range(len(kernel)):
        for output in range(outputs):
            even = odd = repeated(0.0)
            for tile in range(len(values)):
                left, right = (
                    (query * len(values) + tile) * _RUNS,
                    (tile * outputs + output) * _RUNS,
                )
                for run in range(0, _RUNS, 2):
                    even += load(kernel, left + run) * load(values, right + run)
                    odd += load(kernel, left + run + 1) * load(values, right + run + 1)
            result[query, output] = total(even + odd)


@compiled
def _tallies(kernel: Floats, labels: Ints, result: Floats) -> None:
    # Eight queries at a time, so that no sum waits for the one before it.
    for start in range(0, len(kernel), 8):
        for row in range(len(labels)):
            for query in range(start, min(start + 8, len(kernel))):
                result[query, labels[row]] += kernel[query, row]
