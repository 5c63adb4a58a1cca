import numba
import numpy as np

from kernfill.numerics.linalg.lanes import (
    absolute,
    aligned,
    exp,
    largest,
    load,
    log,
    sqrt,
    store,
    total,
    where_less,
)


@numba.njit
def everything(numbers, results):
    lanes = load(numbers, 0)
    store(results, 0, exp(lanes))
    store(results, 1, log(exp(lanes)))
    store(results, 2, sqrt(absolute(lanes)) / 2 - (1 - lanes) * lanes)
    store(results, 3, where_less(load(numbers, 1), 0.0, lanes, 7.0))
    return total(lanes), largest(lanes)


def test_lanes_agree_with_numpy():
    numbers, results = aligned(2), aligned(4)
    numbers[:] = np.random.default_rng(0).uniform(-40, 40, 16)
    numbers[1, :3] = np.nan
    values = numbers[0].astype(np.float64)
    np.testing.assert_allclose(
        everything(numbers, results), [values.sum(), values.max()], rtol=1e-5
    )
    arithmetic = np.sqrt(np.abs(values)) / 2 - (1 - values) * values
    expected = [np.exp(values), values, arithmetic, np.where(numbers[1] < 0, values, 7)]
    np.testing.assert_allclose(results, expected, rtol=2e-6)


def test_arrays_start_on_a_cache_line():
    assert all(aligned(rows, 3).ctypes.data % 64 == 0 for rows in range(1, 9))
