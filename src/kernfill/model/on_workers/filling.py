"""Filling a relation part by part, on the workers that read the parts."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kernfill.data.column import Fill, Guess, Sheet
from kernfill.data.declared import position_of
from kernfill.data.observations import UNKNOWN
from kernfill.io import ReadOptions, filled_chunks, read_sheet
from kernfill.io.parts import FilePart, Part
from kernfill.io.whole import Staging
from kernfill.model.cells import CellsTable
from kernfill.model.imputer import Run
from kernfill.model.relation import RelationImputer
from kernfill.numerics.cluster import Parcel
from kernfill.numerics.parallel import Resources


@dataclass
class Written:
    """What became of one part."""

    rows: int = 0
    filled: int = 0
    of_new_entities: int = 0
    notes: list[Guess] = field(default_factory=list)
    cells: list[Any] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Filler:
    """It travels to the workers, so it holds no cluster."""

    imputer: RelationImputer
    reading: ReadOptions
    resources: Resources

    def lazily(self, frame: Any) -> Any:
        """A Dask frame, filled when it is computed."""
        import dask

        filler = dask.delayed(Parcel(pickle.dumps(self)))
        return frame.map_partitions(_filled_partition, filler, meta=frame._meta)

    def filled(self, frame: Any) -> Any:
        run = self._run(read_sheet(frame, self.reading))[0] if len(frame) else None
        return frame if run is None else run.sheet.filled(run.fills(self.resources))

    def cells(self, level: float, part: Part) -> list[CellsTable]:
        runs = (self._run(sheet)[0] for sheet in part.sheets(self.reading))
        return [run.cells(level, self.resources) for run in runs if run is not None]

    def write(
        self, staging: Staging, listed: Callable[[Run], Any] | None, part: FilePart
    ) -> Written:
        """The filled part, checked as any file is. `listed` makes what is told of its cells."""
        written = Written()

        def chunks() -> Iterator[tuple[Sheet, Sequence[Fill]]]:
            for sheet in part.sheets(self.reading):
                run, new = self._run(sheet)
                fills = [] if run is None else run.fills(self.resources)
                written.rows += len(sheet.blank_rows)
                written.filled += sum(len(fill.rows) for fill in fills)
                written.of_new_entities += new
                written.notes += [guess for guess in sheet.guesses if guess.notable]
                if run is not None and listed is not None:
                    written.cells.append(listed(run))
                yield sheet, fills

        staging(part.name, filled_chunks(chunks(), staging.scratch))
        return written

    def _run(self, sheet: Sheet) -> tuple[Run | None, int]:
        """None if it has no gap; and the number of gaps of entities that the fit never met."""
        imputer = self.imputer
        positions = [position_of(sheet, name, "--value") for name in imputer.layout.value_columns]
        if not any(sheet.columns[position].gaps.any() for position in positions):
            return None, 0
        listing = imputer.layout.listing(sheet)
        if new := np.count_nonzero((listing.cells.index[listing.blank] == UNKNOWN).any(axis=1)):
            return imputer.applied(sheet, self.resources), int(new)
        return imputer.run(sheet, listing, own=False), 0


def _filled_partition(frame: Any, filler: Parcel) -> Any:
    return filler.value.filled(frame)
