"""Data in pieces that Dask's workers make and keep, so that this process never holds it.

Each piece has a recipe on the scheduler, back to the files that it came from. When a worker dies,
Dask follows the recipes of its pieces again. So `work` must give the same result each time, change
none of its arguments, and be fit to pickle.
"""

import pickle
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import cycle
from typing import Any, Generic, TypeVar

from kernfill.numerics.cluster import (
    Held,
    OnWorkers,
    Parcel,
    lost_again,
    map_on_workers,
    packed,
    workers_of,
)

Piece = TypeVar("Piece")
Own = TypeVar("Own")
Result = TypeVar("Result")


def computed(client: Any, work: Callable[[Any], Result], items: Sequence[Any]) -> Iterator[Result]:
    """The results in order. An item may hold `dask.delayed` values, which never come here."""
    from distributed import KilledWorker

    futures = _started(client, _packed_result, work, items)
    try:
        while futures:
            yield pickle.loads(futures.pop(0).result())
    except KilledWorker as error:
        raise lost_again(error) from error


class Remote(Generic[Piece]):
    """Dask frees the pieces once nothing refers to this."""

    def __init__(self, client: Any, futures: Sequence[Any]) -> None:
        self._client, self._futures = client, futures

    @staticmethod
    def made(client: Any, work: Callable[[Any], Result], items: Sequence[Any]) -> "Remote[Result]":
        """`computed`, with the results left where they are."""
        return Remote(client, _started(client, _kept_result, work, items))

    def __len__(self) -> int:
        return len(self._futures)

    def __getitem__(self, chosen: Sequence[int]) -> "Remote[Piece]":
        return Remote(self._client, [self._futures[at] for at in chosen])

    @property
    def is_reachable(self) -> bool:
        return bool(self._client.status == "running")

    def ask(self, work: Callable[..., Result], *own: Sequence[Any]) -> Iterator[Result]:
        """`work(piece, *its own arguments)` for each piece in order, brought to this process."""
        items = list(zip(self._futures, self._parcels(own), strict=True))
        return map(pickle.loads, map_on_workers(self._client, partial(_answer, work), items))

    def map(self, work: Callable[..., Result], *own: Sequence[Any]) -> "Remote[Result]":
        """`ask`, with the results left on the workers."""
        shared = _on_scheduler(self._client, work)
        return self._dealt(_mapped, shared, zip(self._futures, self._parcels(own), strict=True))

    def shuffled(
        self, share: Callable[[Piece, int], Own], merge: Callable[[list[Own]], Result], count: int
    ) -> "Remote[Result]":
        """`count` new pieces, each merged from its share of every old one."""
        client = self._client
        sharing, merging = _on_scheduler(client, share), _on_scheduler(client, merge)
        shares = (
            [client.submit(_shared_out, sharing, old, at, pure=False) for old in self._futures]
            for at in range(count)
        )
        return self._dealt(_merged, merging, shares)

    @contextmanager
    def held(
        self, join: Callable[[Piece, Own], Result], own: Sequence[Own]
    ) -> Iterator[Held[Result, None]]:
        """`cluster.hold`, for blocks that are each made of a piece and a value from here."""
        held = _Joined(self._client, join, self._futures, own)
        try:
            yield held
        finally:
            held.release()

    def _parcels(self, own: Sequence[Sequence[Any]]) -> list[Parcel]:
        return [Parcel(packed([each[at] for each in own])) for at in range(len(self))]

    def _dealt(self, task: Callable[..., Any], work: Any, items: Iterator[Any]) -> "Remote[Any]":
        """To the workers in turn, as `held` will deal them, so that few have to move."""
        submit = partial(self._client.submit, task, work, pure=False, allow_other_workers=True)
        homes = zip(items, cycle(workers_of(self._client)))
        return Remote(self._client, [submit(item, workers=[home]) for item, home in homes])


class _Kept:
    """A piece on a worker. It tells Dask its size, and its arrays arrive aligned when it moves."""

    def __init__(self, value: Any) -> None:
        arrays: list[pickle.PickleBuffer] = []
        rest = pickle.dumps(value, 5, buffer_callback=arrays.append)
        self.value, self._size = value, len(rest) + sum(own.raw().nbytes for own in arrays)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpacked, (packed(self.value),)

    def __sizeof__(self) -> int:
        return self._size


class _Joined(OnWorkers[Any, None]):
    def __init__(
        self, client: Any, join: Callable[..., Any], pieces: Sequence[Any], own: Sequence[Any]
    ) -> None:
        super().__init__(own, [None] * len(own), client)
        self._join, self._pieces = join, pieces

    def _block(self, at: int) -> Any:
        return self._submit(at, partial(_joined, self._join), self._pieces[at], super()._block(at))


def _started(
    client: Any, task: Callable[..., Any], work: Callable[[Any], Any], items: Sequence[Any]
) -> list[Any]:
    from dask import delayed

    workers_of(client)
    shared = _on_scheduler(client, work)
    return list(client.compute([delayed(task, pure=False)(shared, item) for item in items]))


def _on_scheduler(client: Any, work: Callable[..., Any]) -> Any:
    """As part of the recipes. What is scattered would be lost with its worker."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(Parcel, packed(work), pure=False)


def _unpacked(content: bytes) -> _Kept:
    return _Kept(pickle.loads(content))


def _packed_result(work: Parcel, item: Any) -> bytes:
    return packed(work.value(item))


def _kept_result(work: Parcel, item: Any) -> _Kept:
    return _Kept(work.value(item))


def _answer(work: Callable[..., Any], item: tuple[_Kept, Parcel]) -> bytes:
    return packed(work(item[0].value, *item[1].value))


def _mapped(work: Parcel, item: tuple[_Kept, Parcel]) -> _Kept:
    return _Kept(work.value(item[0].value, *item[1].value))


def _shared_out(share: Parcel, piece: _Kept, at: int) -> _Kept:
    return _Kept(share.value(piece.value, at))


def _merged(merge: Parcel, shares: list[_Kept]) -> _Kept:
    return _Kept(merge.value([own.value for own in shares]))


def _joined(join: Callable[..., Any], piece: _Kept, own: Any) -> Any:
    return join(piece.value, own)
