"""The best unobserved cells of each entity, found without ever holding the whole grid.

A predictor may offer two short cuts. With two axes, `score_grid(axis, entities, resources)` gives
whole rows of scores. Where `shortlists(axis, count)`, `shortlist(axis, entities, count)` gives for
each entity the only cells that are worth scoring, or None.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.indices import in_listed_order, with_mirror_images
from kernfill.data.labels import id_name
from kernfill.data.layout import Roster
from kernfill.data.observations import Cells, Observations
from kernfill.data.spaces import Binary, Number
from kernfill.errors import InputError
from kernfill.learners.base import RelationPredictor
from kernfill.learners.links.candidates import Possible, positions_in
from kernfill.numerics.parallel import Resources, batches

_MOST_CELLS_PER_BLOCK = 4_000_000
_BYTES_PER_CELL = 400
_SHORTLISTS_PER_BLOCK = 200


def chosen_entities(roster: Roster, key: str, ids: Sequence[str] | None) -> Ints:
    """The positions of these ids, each once and in the order given; for None, of all."""
    if ids is None:
        return np.arange(len(roster.names))
    names = list(dict.fromkeys(map(id_name, ids)))
    for name in (name for name in names if name not in roster.positions):
        raise InputError(
            f"the model knows no {key} {name!r}: check its spelling, or give some of its cells "
            "with --known"
        )
    return np.array([roster.positions[name] for name in names], dtype=np.intp)


def top_cells(
    predictor: RelationPredictor,
    observed: Observations,
    axis: int,
    count: int,
    resources: Resources,
    entities: Ints | None = None,
) -> Iterator[Cells]:
    """For each entity of `axis`, or each of `entities`, its `count` best unobserved cells.

    Entities come in order, each with its best cell first; of equal cells, the earlier comes first.
    An entity gets fewer than `count` cells if it has no more.
    """
    if not isinstance(observed.space, Number | Binary):
        raise InputError(
            f"{observed.space.kind} values have no best one to rank cells by: "
            "use a number or a yes/no value, or predict the cells that you want"
        )
    if count < 1:
        raise InputError(f"cannot list the top {count} cells: ask for 1 or more")
    chosen = np.arange(observed.shape[axis]) if entities is None else np.asarray(entities)
    shortlisted = hasattr(predictor, "shortlists") and predictor.shortlists(axis, count)
    return _Search(predictor, observed, axis, count, resources, chosen).blocks(shortlisted)


@dataclass(frozen=True, eq=False)
class _Search:
    """An entity's candidates are numbered by their place in the grid of the other axes."""

    predictor: RelationPredictor
    observed: Observations
    axis: int
    count: int
    resources: Resources
    entities: Ints

    @cached_property
    def other_shape(self) -> tuple[int, ...]:
        shape = self.observed.shape
        return shape[: self.axis] + shape[self.axis + 1 :]

    @cached_property
    def seen(self) -> tuple[Ints, Ints]:
        """Where each entity's observed cells start, and their candidate numbers."""
        index, _ = with_mirror_images(self.observed.cells.index, self.observed.symmetric)
        if len(self.entities) < self.observed.shape[self.axis]:
            index = index[np.isin(index[:, self.axis], self.entities)]
        owners = index[:, self.axis]
        counts = np.bincount(owners, minlength=self.observed.shape[self.axis])
        return np.append(0, np.cumsum(counts)), self._numbers(index)[np.argsort(owners)]

    @cached_property
    def possible(self) -> Possible:
        return Possible.of(self.observed)

    @property
    def room(self) -> int:
        return max(1, min(_MOST_CELLS_PER_BLOCK, self.resources.memory // _BYTES_PER_CELL))

    @property
    def scores_whole_rows(self) -> bool:
        return len(self.other_shape) == 1 and hasattr(self.predictor, "score_grid")

    @property
    def width(self) -> int:
        total = math.prod(self.other_shape)
        return total if self.scores_whole_rows else min(total, self.room)

    def blocks(self, shortlisted: bool) -> Iterator[Cells]:
        height = _SHORTLISTS_PER_BLOCK if shortlisted else max(1, self.room // self.width)
        blocks = [self.entities[some] for some in batches(len(self.entities), height)]
        done, search = 0, self._best
        if shortlisted:
            search = replace(self, resources=self.resources.alone())._best_listed
        # Shortlists are small, so threads take a block each, once the first has filled the caches.
        while done < len(blocks):
            some = blocks[done : done + (self.resources.jobs if shortlisted and done else 1)]
            found, done = self.resources.map(search, some), done + len(some)
            self.resources.progress(
                "Ranking", min(done * height, len(self.entities)), len(self.entities)
            )
            yield from map(self._cells, found)

    def _everything(self) -> Iterator[Ints]:
        total, width = math.prod(self.other_shape), self.width
        return (np.arange(at, min(at + width, total)) for at in range(0, total, width))

    def _best_listed(self, entities: Ints) -> Ints:
        """Like `_best`, among each entity's shortlist. All the lists are scored at once."""
        offered = self.predictor.shortlist(self.axis, entities, self.count)  # type: ignore[attr-defined]
        lists = [
            self._best(entity[None]) if index is None else index
            for entity, index in zip(entities, offered, strict=True)
        ]
        total, (starts, seen) = math.prod(self.other_shape), self.seen
        lines = np.repeat(np.arange(len(entities)), [len(own) for own in lists])
        keys = np.sort(lines * total + self._numbers(np.vstack(lists)))
        known = [
            at * total + seen[starts[one] : starts[one + 1]] for at, one in enumerate(entities)
        ]
        fresh = positions_in(np.sort(np.concatenate(known)), keys) < 0
        lines, numbers = np.divmod(keys[fresh & (np.diff(keys, prepend=-1) > 0)], total)
        index = self._index(entities[lines], numbers)
        merit = self._scored(index)
        order = np.lexsort((-merit, lines))
        ranks = np.arange(len(lines)) - np.searchsorted(lines, lines)
        return index[order[(ranks < self.count) & (merit[order] > -np.inf)]]

    def _numbers(self, index: Ints) -> Ints:
        others = tuple(np.delete(index, self.axis, axis=1).T)
        return np.asarray(np.ravel_multi_index(others, self.other_shape))

    def _best(self, entities: Ints) -> Ints:
        """The index of each entity's best cells, among all."""
        merit = np.empty((len(entities), 0))
        numbers = np.empty((len(entities), 0), dtype=np.int64)
        for span in self._everything():
            found = self._merit(entities, span)
            places = _best_places(found, self.count)
            merit = np.hstack([merit, np.take_along_axis(found, places, axis=1)])
            numbers = np.hstack([numbers, span[places]])
            places = np.argsort(-merit, axis=1, kind="stable")[:, : self.count]
            merit = np.take_along_axis(merit, places, axis=1)
            numbers = np.take_along_axis(numbers, places, axis=1)
        lines, ranks = np.nonzero(merit > -np.inf)
        return self._index(entities[lines], numbers[lines, ranks])

    def _index(self, entities: Ints, numbers: Ints) -> Ints:
        others: list[Ints] = list(np.unravel_index(numbers, self.other_shape))
        others.insert(self.axis, entities)
        return np.stack(others, axis=1, dtype=np.int32, casting="unsafe")

    def _cells(self, index: Ints) -> Cells:
        return Cells.at(index, len(self.observed.context_names))

    def _merit(self, entities: Ints, numbers: Ints) -> Floats:
        """Entities by candidates; minus infinity where a cell is not to be offered."""
        offered = self._unobserved(entities, numbers)
        if self.scores_whole_rows:
            grid = self.predictor.score_grid(self.axis, entities, self.resources)  # type: ignore[attr-defined]
            if self.possible.distinct:
                offered &= entities[:, None] != numbers
            return np.where(offered, _merit_of(grid), -np.inf)
        lines, places = np.nonzero(offered)
        merit = np.full(offered.shape, -np.inf)
        merit[lines, places] = self._scored(self._index(entities[lines], numbers[places]))
        return merit

    def _scored(self, index: Ints) -> Floats:
        """The merit of some cells; minus infinity for one that cannot exist, or comes twice."""
        wanted, symmetric = self.possible(index), self.observed.symmetric
        if symmetric is not None and self.axis not in symmetric:
            wanted &= index[:, symmetric[0]] <= index[:, symmetric[1]]
        merit = np.full(len(index), -np.inf)
        if wanted.any():
            cells = self._cells(in_listed_order(index[wanted], symmetric))
            merit[wanted] = _merit_of(
                self.predictor.estimate(cells, self.resources, spread=False).scores
            )
        return merit

    def _unobserved(self, entities: Ints, numbers: Ints) -> Bools:
        starts, seen = self.seen
        unobserved = np.ones((len(entities), len(numbers)), dtype=bool)
        for line, entity in zip(unobserved, entities, strict=True):
            places = positions_in(numbers, seen[starts[entity] : starts[entity + 1]])
            line[places[places >= 0]] = False
        return unobserved


def _merit_of(scores: Floats) -> Floats:
    """A number's expectation; or the lead of yes over no, which grows with its probability."""
    if scores.shape[-1] == 1:
        return scores[..., 0]
    return np.subtract(scores[..., 1], scores[..., 0], dtype=np.float64)


def _best_places(merit: Floats, count: int) -> Ints:
    """For each row, the places of its `count` greatest values: greatest first, then earliest."""
    if merit.shape[1] <= 2 * count:
        return np.argsort(-merit, axis=1, kind="stable")[:, :count]
    best = np.empty((len(merit), count), dtype=np.intp)
    for places, row in zip(best, merit, strict=True):
        threshold = np.partition(row, -count)[-count]
        above = np.flatnonzero(row > threshold)
        above = above[np.argsort(-row[above], kind="stable")]
        places[:] = np.append(above, np.flatnonzero(row == threshold)[: count - len(above)])
    return best
