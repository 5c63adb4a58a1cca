import os
import signal
import socket
import sys
import time

import numpy as np
import pytest

from kernfill.errors import InputError
from kernfill.numerics import cluster
from kernfill.numerics.cluster import connect, hold, row_ranges
from kernfill.numerics.parallel import Resources

BLOCKS = list(np.random.default_rng(0).normal(size=(4, 30, 5)))


def descend(block, state, columns):
    state = 0.5 * state + block @ columns
    return state, block.T @ state


def power_iteration(resources, after_step=lambda step: None):
    columns = np.ones(5)
    with hold(BLOCKS, resources, [np.zeros(30)] * len(BLOCKS)) as held:
        for step in range(5):
            columns = held.step(descend, columns)
            columns /= np.linalg.norm(columns)
            after_step(step)
        return np.concatenate([columns, *held.states()])


def test_steps_equal_the_same_arithmetic_on_all_rows():
    rows, state, columns = np.vstack(BLOCKS), np.zeros(120), np.ones(5)
    for _ in range(5):
        state, columns = descend(rows, state, columns)
        columns /= np.linalg.norm(columns)
    np.testing.assert_allclose(power_iteration(Resources()), np.concatenate([columns, state]))


def test_threads_and_workers_agree_to_the_last_bit(client):
    alone = power_iteration(Resources())
    np.testing.assert_array_equal(power_iteration(Resources(jobs=2)), alone)
    np.testing.assert_array_equal(power_iteration(Resources(client=client)), alone)


def test_blocks_stay_on_their_workers_and_none_has_all(client):
    def where(block, state, shared):
        return [os.getpid()]

    with hold(BLOCKS, Resources(client=client)) as held:
        homes = held.ask(where, None)
        assert held.ask(where, None) == homes
    assert sorted(homes.count(home) for home in set(homes)) == [2, 2]


def test_a_killed_worker_changes_nothing(client, kill_worker, monkeypatch):
    # The lost states are rebuilt from a checkpoint and one more step.
    monkeypatch.setattr(cluster, "_JOURNAL_STEPS", 2)
    result = power_iteration(Resources(client=client), lambda step: step == 2 and kill_worker())
    np.testing.assert_array_equal(result, power_iteration(Resources()))


def test_an_error_in_the_work_reaches_the_caller(client):
    with hold(BLOCKS, Resources(client=client)) as held, pytest.raises(ZeroDivisionError):
        held.ask(lambda block, state, shared: 1 / shared, 0)


def test_connect_reaches_the_scheduler(client):
    with connect(client.scheduler.address) as connected:
        assert connected.nthreads().keys() == client.nthreads().keys()


def test_connect_names_the_remedy_when_nothing_answers():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match=r"no Dask scheduler answers.*dask scheduler"):
            connect(f"tcp://127.0.0.1:{reserved.getsockname()[1]}", timeout=0.2)
    with pytest.raises(InputError, match="empty"):
        connect(" ")


def test_connect_names_the_extra_when_dask_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match=r"pip install .dask"):
        connect("")


@pytest.mark.parametrize("counts", [[5], [0, 0], [100, 1, 1, 1], [1] * 10, [1, 1, 100], []])
def test_row_ranges_cover_each_row_once(counts):
    ranges = row_ranges(np.array(counts, dtype=int), 3)
    assert [row for rows in ranges for row in rows] == list(range(len(counts)))
    assert len(ranges) <= 3 and all(ranges)


def test_row_ranges_balance_cells():
    assert row_ranges(np.array([6, 2, 2, 2, 3, 3]), 3) == [range(1), range(1, 4), range(4, 6)]


def test_spread_work_survives_the_loss_of_every_worker(client):
    """With one worker, as with two that go at once, nothing holds the work that was sent."""
    victims, killed = list(client.run(os.getpid).values()), []

    def replace_workers(task, done, total):
        while victims:
            killed.append(victims.pop())
            os.kill(killed[-1], signal.SIGKILL)

    def work(item):
        time.sleep(0.1)
        return item**2, os.getpid()

    found = Resources(client=client, progress=replace_workers).spread(work, range(12), "squaring")
    assert [square for square, _ in found] == [item**2 for item in range(12)]
    assert len(killed) == 2 and found[-1][1] not in killed


def test_an_error_in_spread_work_reaches_the_caller(client):
    with pytest.raises(ZeroDivisionError):
        Resources(client=client).spread(lambda item: 1 / item, [1, 0])
