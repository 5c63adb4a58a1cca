"""The imputer of a relation whose cells are on workers, for as long as their client is open."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import partial
from itertools import chain, combinations
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from kernfill.arrays import Bools, Ints
from kernfill.data.building import extend, side_sheets
from kernfill.data.indices import positions_among
from kernfill.data.layout import Listing
from kernfill.data.observations import Observations
from kernfill.data.shards import Shard, Sharded
from kernfill.errors import InputError, KernfillWarning
from kernfill.io import ReadOptions, read_sheet
from kernfill.io.parts import FolderParts
from kernfill.learners.settings import Settings
from kernfill.model import pipeline
from kernfill.model.cells import CellsTable, joined
from kernfill.model.decisions import Loss, with_costs
from kernfill.model.imputer import Imputer, Run
from kernfill.model.on_workers.filling import Filler
from kernfill.model.on_workers.numbering import numbered
from kernfill.model.relation import RelationImputer
from kernfill.numerics.cluster import row_ranges
from kernfill.numerics.parallel import Resources
from kernfill.numerics.remote import Remote, computed

if TYPE_CHECKING:
    from kernfill.model.on_workers.unread import Unread

_FETCHED_CELLS = 2_000_000  # each fetch costs a pass over the shards


@dataclass(frozen=True, eq=False, kw_only=True)
class ShardedImputer(RelationImputer):
    """It is never stored itself: see `as_stored`."""

    unread: "Unread"
    options: ReadOptions
    """Under which each part is read as the digest was."""
    sizes: Ints
    """The number of rows in each part."""
    shards: Remote[Shard] | None = None
    _gathered: Run | None = field(default=None, init=False, repr=False)

    @property
    def detached(self) -> RelationImputer:
        shared = {own.name: getattr(self, own.name) for own in fields(RelationImputer)}
        return RelationImputer(**shared)

    def filler(self, resources: Resources) -> Filler:
        return Filler(self.detached, self.options, resources.alone())

    def fitted(self, settings: Settings, resources: Resources, loss: Loss | None) -> Self:
        settings, costs = with_costs(self.observed, settings, loss)
        cells = numbered(self.unread.listed(), self.sizes, self.layout, self.options, resources)
        counted = replace(self.observed.subset(np.arange(0)), tallies=cells.tallies)
        data = Sharded.of(counted, cells.shards, cells.stripe, cells.gaps, settings.seed)
        imputer = replace(
            self,
            observed=replace(counted, cells=data.cells, codes=data.codes),
            guesses=(*self.guesses, *cells.notes),
            shards=cells.shards,
        )
        return replace(pipeline.fit(imputer, data, cells.gaps, settings, resources), costs=costs)

    def cells(self, queries: Listing | None, level: float, resources: Resources) -> CellsTable:
        if queries is not None or self._reachable is None:
            return super().cells(queries, level, resources)
        work = partial(self.filler(resources).cells, level)
        tables = chain.from_iterable(computed(resources.client, work, self.unread.listed()))
        return joined([self.no_cells(resources), *tables])

    def gathered(self, resources: Resources, purpose: str) -> Run:
        run = self._gathered or self._read_here(resources, purpose)
        object.__setattr__(self, "_gathered", run)
        return run

    def at_hand(self, resources: Resources) -> Imputer[Any]:
        if self._reachable is None and isinstance(self.unread.parts, FolderParts):
            with suppress(InputError):  # what needs the cells will say so
                return self.gathered(resources, "this").imputer
        return self

    def as_stored(self, resources: Resources) -> Imputer[Any]:
        """With all the cells of a folder, as without a cluster, if this process may hold them."""
        if isinstance(self.unread.parts, FolderParts):
            try:
                return self.gathered(resources, "keeping every cell").imputer
            except InputError as error:
                message = f"the saved model holds only a sample of the cells, since {error}"
                warnings.warn(message, KernfillWarning, stacklevel=4)
        return self.detached

    def _read_here(self, resources: Resources, purpose: str) -> Run:
        """As if it had been fitted in this process."""
        client = resources.client if self._reachable else None
        data = self.unread.whole(int(self.sizes.sum()), replace(resources, client=client), purpose)
        sheet, layout = read_sheet(data, self.options), self.layout
        no_sides = side_sheets(layout.keys, layout.set_of_axis, (), ())
        _, more = extend(layout, self.observed, sheet, no_sides)
        observed = replace(self.observed.joined(more), tallies=None)
        if observed.shape != self.observed.shape or len(observed) != self.observed.total:
            raise InputError(f"{sheet.source} has changed since it was fitted: fit it again")
        listing = layout.listing(sheet)
        blank, parts = listing.cells[listing.blank], listing.gaps[listing.blank]
        whole = replace(self.detached, observed=observed, blank=blank, blank_parts=parts)
        return whole.run(sheet, listing, own=True)

    @property
    def _reachable(self) -> Remote[Shard] | None:
        return self.shards if self.shards is not None and self.shards.is_reachable else None

    def _not_in_the_fit(self, more: Observations) -> Observations | None:
        if (shards := self._reachable) is None or not len(more):
            return None
        found = shards.ask(partial(_holds, more.cells.index, more.shape))
        return more.subset(~np.any(list(found), axis=0))

    def _with_cells_of(self, axis: int, entities: Ints) -> Iterator[tuple[Ints, Observations]]:
        if (shards := self._reachable) is None:
            yield from super()._with_cells_of(axis, entities)
            return
        observed, counts = self.observed, self.observed.in_the_fit(axis)[entities]
        sets = observed.set_of_axis
        shared = [(a, b) for a, b in combinations(range(len(sets)), 2) if sets[a] == sets[b]]
        for some in row_ranges(counts, 1 + int(counts.sum()) // _FETCHED_CELLS):
            wanted = np.zeros(observed.shape[axis], dtype=bool)
            wanted[entities[some]] = True
            found = Shard.joined(list(shards.ask(partial(_cells_of, axis, wanted, shared))))
            yield entities[some], observed.joined(found.as_cells_of(observed))


def _holds(index: Ints, shape: tuple[int, ...], shard: Shard) -> Bools:
    return positions_among(shard.index, index, shape) >= 0 if len(shard) else index[:, 0] < 0


def _cells_of(axis: int, wanted: Bools, shared: list[tuple[int, int]], shard: Shard) -> Shard:
    """With a cell that pairs an entity with itself, if there is one: only then are such offered."""
    chosen = wanted[shard.index[:, axis]]
    for first, second in shared:
        chosen[np.flatnonzero(shard.index[:, first] == shard.index[:, second])[:1]] = True
    return shard[np.flatnonzero(chosen)]
