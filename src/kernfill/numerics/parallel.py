"""What a run may use: threads, memory, a cluster, and a way to show its progress."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

Progress = Callable[[str, int, int], None]
"""Called with what is being done, the steps finished, and the steps in all."""


def no_progress(task: str, done: int, total: int) -> None:
    """Show nothing."""


@dataclass(frozen=True)
class Resources:
    """Never stored. Only `memory` may change a result, by choosing a coarser method."""

    jobs: int = 1
    memory: int = 8 * 10**9
    client: Any = None
    """A `distributed.Client`, or None for this machine alone."""
    progress: Progress = no_progress

    def alone(self) -> "Resources":
        """What one of `jobs` simultaneous tasks gets."""
        return replace(self, jobs=1, client=None, progress=no_progress)

    def shares(self, count: int) -> list[slice]:
        """So many items in consecutive slices, one for each thread."""
        return batches(count, -(-count // self.jobs))

    def map(
        self, work: Callable[[Item], Result], items: Sequence[Item], task: str | None = None
    ) -> list[Result]:
        """Apply `work` to each item on local threads, in order, with one BLAS thread each."""
        if self.jobs == 1 or len(items) < 2:
            return self._collect(map(work, items), len(items), task)
        pool = ThreadPoolExecutor(self.jobs)
        try:
            with blas_threads(1):
                return self._collect(pool.map(work, items), len(items), task)
        finally:
            pool.shutdown(cancel_futures=True)

    def spread(
        self, work: Callable[[Item], Result], items: Sequence[Item], task: str | None = None
    ) -> list[Result]:
        """`map` for long tasks (columns, folds, draws), on the cluster if there is one.

        `work` travels to the workers once, so it must not hold these resources' client.
        """
        if self.client is None:
            return self.map(work, items, task)
        from kernfill.numerics.cluster import map_on_workers

        return self._collect(map_on_workers(self.client, work, items), len(items), task)

    def _collect(self, results: Iterator[Result], total: int, task: str | None) -> list[Result]:
        collected = []
        for result in results:
            collected.append(result)
            if task is not None:
                self.progress(task, len(collected), total)
        return collected


def batches(count: int, size: int) -> list[slice]:
    """Consecutive slices of `size` items, at least one item, which bound the memory in use."""
    return [slice(start, start + max(size, 1)) for start in range(0, count, max(size, 1))]


@cache
def _controller() -> ThreadpoolController:
    # SciPy brings its own OpenBLAS, which must be loaded before it can be limited.
    import scipy.linalg  # noqa: F401

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    # Setting a limit asks each library for all its details, which shows in the time for one row.
    if all(library.num_threads == count for library in _controller().lib_controllers):
        yield
        return
    with _controller().limit(limits=count):
        yield
