"""One fit over blocks of rows that stay where they are: in this process, or on Dask workers.

    with hold(blocks, resources, states) as held:
        for _ in range(sweeps):
            summary = held.step(work, per_column_values)

`work` must change none of its arguments, and must be fit to pickle. Summaries are combined in
the order of the blocks, so the result is the same wherever they lie, to the last bit.
"""

import operator
import pickle
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import cached_property, reduce
from itertools import pairwise
from typing import Any, Generic, TypeVar

import numpy as np

from kernfill.arrays import Ints
from kernfill.errors import InputError
from kernfill.numerics.parallel import Resources, batches

Block = TypeVar("Block")
State = TypeVar("State")
Shared = TypeVar("Shared")
Summary = TypeVar("Summary")

# Patience: long enough for a busy machine, short enough that a wrong address is soon reported.
_CONNECT_SECONDS = 10.0
_WORKER_SECONDS = 60.0
_POLL_SECONDS = 1.0
_FETCH_SECONDS = 30.0
_ATTEMPTS = 6
# A checkpoint moves every state; a longer journal costs memory, and time after a loss.
_JOURNAL_BYTES = 256 * 2**20
_JOURNAL_STEPS = 200


def connect(address: str, timeout: float = _CONNECT_SECONDS) -> Any:
    """A `distributed.Client` of the scheduler at `address`. The caller closes it."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            "a scheduler needs Dask, which is not installed: run pip install 'dask[distributed]'"
        ) from None
    remedy = "start one with `dask scheduler`, and give the address it prints (tcp://HOST:8786)"
    # Without an address, Dask would start a cluster of its own.
    if not address.strip():
        raise InputError(f"the scheduler's address is empty: {remedy}")
    try:
        return Client(address, timeout=timeout, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"no Dask scheduler answers at {address}: {remedy}") from error


class Parcel:
    """A value that is pickled once, and unpickled once on each worker that it reaches."""

    def __init__(self, content: bytes) -> None:
        self._content = content

    def __reduce__(self) -> tuple[Any, ...]:
        return Parcel, (self._content,)

    def __sizeof__(self) -> int:
        return len(self._content)

    @cached_property
    def value(self) -> Any:
        return pickle.loads(self._content)


def map_on_workers(client: Any, work: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
    """The results in order. `work` is sent once, and again if every worker that held it is lost."""
    from distributed import KilledWorker

    parcel, done = Parcel(packed(work)), 0
    for attempt in range(1, _ATTEMPTS + 1):
        try:
            workers_of(client)
            (sent,) = client.scatter([parcel], hash=False, timeout=1)
            futures = [client.submit(_apply, sent, item, pure=False) for item in items[done:]]
        except (OSError, KeyError, CancelledError) as error:
            _pause_or_give_up(attempt, error)
            continue
        try:
            while futures:  # A result is freed on its worker as soon as it is fetched.
                yield futures.pop(0).result()
                done += 1
            return
        except (CancelledError, KilledWorker) as error:
            _pause_or_give_up(attempt, error)
        finally:
            futures.clear()  # which cancels the rest


def row_ranges(cells_per_row: Ints, count: int) -> list[range]:
    """At most `count` runs of consecutive rows, none empty, with about as many cells in each."""
    ends = np.cumsum(cells_per_row)
    if len(ends) == 0:
        return []
    cuts = np.searchsorted(ends, ends[-1] * np.arange(1, count) / count) + 1
    edges = np.unique([0, *cuts, len(ends)]).tolist()
    return [range(start, stop) for start, stop in pairwise(edges)]


class Held(Generic[Block, State]):
    """Blocks, which never change, each with a state, which steps replace; in this process."""

    def __init__(self, blocks: Sequence[Block], states: list[State], resources: Resources) -> None:
        self._blocks, self._states, self._resources = blocks, states, resources

    def step(
        self,
        work: Callable[[Block, State, Shared], tuple[State, Summary]],
        shared: Shared,
        combine: Callable[[Summary, Summary], Summary] = operator.add,
    ) -> Summary:
        """Advance every state, and combine the summaries: arrays add up, and lists join."""
        return reduce(combine, self._summaries(work, shared, advance=True))

    def ask(
        self,
        work: Callable[[Block, State, Shared], Summary],
        shared: Shared,
        combine: Callable[[Summary, Summary], Summary] = operator.add,
    ) -> Summary:
        """`step` for work that leaves the states as they are."""
        return reduce(combine, self._summaries(work, shared, advance=False))

    def states(self) -> list[State]:
        """Bring every state to this process."""
        return list(self._summaries(lambda _, state, __: state, None, advance=False))

    def _summaries(self, work: Callable[..., Any], shared: Any, *, advance: bool) -> Iterator[Any]:
        """In the order of the blocks, and few at a time, since all together may be large."""

        def run(at: int) -> Any:
            result = work(self._blocks[at], self._states[at], shared)
            if advance:
                self._states[at], result = result
            return result

        for wave in batches(len(self._blocks), 2 * self._resources.jobs):
            yield from self._resources.map(run, range(len(self._blocks))[wave])


@contextmanager
def hold(
    blocks: Sequence[Block], resources: Resources, states: Sequence[State] | None = None
) -> Iterator[Held[Block, State]]:
    """Share out the blocks, on the cluster if there is one. States start as None unless given."""
    first: list[Any] = [None] * len(blocks) if states is None else list(states)
    if resources.client is None:
        yield Held(blocks, first, resources)
        return
    held = OnWorkers(blocks, first, resources.client)
    try:
        yield held
    finally:
        held.release()


class OnWorkers(Held[Block, State]):
    """Each block is pinned to a worker. This process keeps what it takes to rebuild a lost one.

    That is the block, a checkpoint of its state, and a journal of the steps since. Dask's own
    recovery would need all of these on the scheduler, for the whole of the fit.
    """

    def __init__(self, blocks: Sequence[Block], states: list[State], client: Any) -> None:
        self._blocks, self._checkpoint, self._client = blocks, states, client
        self._journal: list[bytes] = []
        self._homes: dict[int, str] = {}
        self._futures: dict[int, tuple[Any, Any]] = {}

    def release(self) -> None:
        """Dask frees what no future refers to."""
        self._futures.clear()
        self._homes.clear()

    def _summaries(self, work: Callable[..., Any], shared: Any, *, advance: bool) -> Iterator[Any]:
        call = packed((work, shared))
        running: dict[int, tuple[Any, Any]] = {}
        done = failures = 0
        while done < len(self._blocks):
            try:
                self._start(call, advance, range(done, len(self._blocks)), running)
                while done < len(self._blocks):
                    summary = pickle.loads(self._result(done, running[done][1]))
                    state = running.pop(done)[0]
                    self._futures[done] = self._futures[done][0], state
                    done += 1
                    yield summary
            except (CancelledError, OSError) as error:
                failures += 1
                _pause_or_give_up(failures, error)
                running.clear()
        if advance:
            self._record(call)

    def _start(
        self, call: bytes, advance: bool, wanted: range, running: dict[int, tuple[Any, Any]]
    ) -> None:
        """Enter, for each wanted block, the futures of its next state and of its summary."""
        self._settle(wanted)
        sent = self._send(call, self._homes[wanted[0]])
        for at in wanted:
            block, state = self._futures[at]
            if advance:
                state = self._submit(at, _step, sent, block, state)
                running[at] = state, self._submit(at, _summary, state)
            else:
                running[at] = state, self._submit(at, _ask, sent, block, state)

    def _settle(self, wanted: range) -> None:
        """Give each block that has no home, or has lost it, to the worker with the fewest."""
        homeless = [at for at in wanted if not self._is_held(at)]
        if not homeless:
            return
        for at in homeless:
            self._homes.pop(at, None)
            self._futures.pop(at, None)
        workers = workers_of(self._client)
        for at in homeless:
            load = Counter(self._homes.values())
            home = self._homes[at] = min(workers, key=load.__getitem__)
            block, state = self._block(at), self._placed(at, (self._checkpoint[at], None))
            for call in self._journal:
                state = self._submit(at, _step, self._send(call, home), block, state)
            self._futures[at] = block, state

    def _block(self, at: int) -> Any:
        """The future of a block, at its home."""
        return self._placed(at, self._blocks[at])

    def _placed(self, at: int, value: Any) -> Any:
        return self._submit(at, pickle.loads, self._send(packed(value), self._homes[at]))

    def _is_held(self, at: int) -> bool:
        return at in self._futures and all(
            future.status in ("pending", "finished") for future in self._futures[at]
        )

    def _send(self, value: bytes, home: str) -> Any:
        try:
            (future,) = self._client.scatter([value], workers=[home], hash=False, timeout=1)
        except (OSError, KeyError) as error:
            self._abandon(home)
            raise ConnectionError(f"the worker {home} is gone") from error
        return future

    def _submit(self, at: int, work: Callable[..., Any], *futures: Any) -> Any:
        return self._client.submit(work, *futures, workers=[self._homes[at]], pure=False)

    def _result(self, at: int, future: Any) -> Any:
        """A task that is pinned to a worker which has left would wait for ever."""
        from distributed import KilledWorker

        home, patience, ended = self._homes[at], _FETCH_SECONDS, threading.Event()
        future.add_done_callback(lambda _: ended.set())
        while True:
            try:
                if ended.wait(_POLL_SECONDS):
                    return future.result(timeout=patience)
            except TimeoutError:
                if future.status == "error":
                    raise
                patience *= 2  # A fetch that times out starts afresh.
            except KilledWorker:
                break
            if home not in self._client.nthreads():
                break
        self._abandon(home)
        raise ConnectionError(f"the worker {home} is gone")

    def _abandon(self, worker: str) -> None:
        for at, home in self._homes.items():
            if home == worker:
                self._futures.pop(at, None)

    def _record(self, call: bytes) -> None:
        self._journal.append(call)
        if len(self._journal) >= _JOURNAL_STEPS or sum(map(len, self._journal)) > _JOURNAL_BYTES:
            self._checkpoint = self.states()
            self._journal = []


def workers_of(client: Any) -> list[str]:
    deadline = time.monotonic() + _WORKER_SECONDS
    while not (workers := client.nthreads()):
        if time.monotonic() > deadline:
            raise InputError(
                "the Dask scheduler has no workers: start some with `dask worker ADDRESS`"
            )
        time.sleep(0.1)
    return sorted(workers)


def lost_again(error: BaseException) -> InputError:
    return InputError(
        f"the cluster lost the same work several times ({error}): see the workers' logs, and give "
        "them more memory if they ran out of it"
    )


def _pause_or_give_up(failures: int, error: BaseException) -> None:
    if failures == _ATTEMPTS:
        raise lost_again(error) from error
    # The scheduler may not have noticed yet that the worker is gone.
    time.sleep(0.1 * 2**failures)


def packed(value: Any) -> bytes:
    """Arrays that Dask unpacks itself may be unaligned, which is slow and changes the rounding."""
    from distributed.protocol.pickle import dumps

    return dumps(value)


def _apply(work: Parcel, item: Any) -> Any:
    return work.value(item)


def _step(call: bytes, block: Any, last_step: tuple[Any, Any]) -> Any:
    work, shared = pickle.loads(call)
    return work(block, last_step[0], shared)


def _summary(last_step: tuple[Any, Any]) -> bytes:
    return packed(last_step[1])


def _ask(call: bytes, block: Any, last_step: tuple[Any, Any]) -> bytes:
    return packed(_step(call, block, last_step))
