"""The first pass over the parts: every id, and enough rows to tell what the values are.

Those rows are a uniform sample, and a row for each distinct value, however rare. Of numbers with
many distinct values, only the least and the greatest are sought out.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from kernfill.arrays import Ints
from kernfill.data.building import Description
from kernfill.data.column import Column, Ids
from kernfill.data.declared import position_of
from kernfill.data.guessing import MOST_LABELS
from kernfill.data.layout import Roster, key_ids
from kernfill.data.views import RearrangedSheet, key_column
from kernfill.io import ReadOptions
from kernfill.io.parts import Part, Parts, some_rows, stacked
from kernfill.numerics.parallel import Resources
from kernfill.numerics.remote import computed

if TYPE_CHECKING:
    from kernfill.io.frames.sheet import FrameSheet

_SAMPLE_ROWS = 100_000  # a guess of the kind gains nothing from more
_EXTREMES = 200
"""At either end: enough to tell codes for missing, and wild values, from the rest."""


@dataclass(frozen=True, eq=False)
class _Rows:
    """Some rows of the columns in use, which are the keys, the values and the context."""

    frame: Any
    origins: Ints
    """(rows, 2): the number of each one's part, and its row there."""


@dataclass(frozen=True, eq=False)
class _Chunk:
    part: int
    source: str
    rows: int
    ids: Sequence[tuple[Sequence[str], Sequence[Hashable]]]
    sample: _Rows
    distinct: _Rows


class Digest(RearrangedSheet):
    """A few of the rows, under keys that know all the ids."""

    def __init__(
        self,
        rows: "FrameSheet",
        origins: Ints,
        sources: dict[int, str],
        rosters: Sequence[Roster],
        ignored: Iterable[str],
    ) -> None:
        """The `ignored` columns are there by name alone."""
        unused = [key_column(name, len(origins)) for name in ignored if name not in rows.names]
        super().__init__(rows, [*rows.columns, *unused])
        self._rows, self._origins, self._sources, self._rosters = rows, origins, sources, rosters

    @property
    def conventions(self) -> tuple[str, ...]:
        return self._rows.conventions

    def ids(self, position: int) -> Ids:
        own = self._rows.ids(position)
        if position >= len(self._rosters):
            return own
        roster = self._rosters[position]
        return Ids(roster.find(own), roster.names, roster.originals)

    def place(self, row: int) -> str:
        part, own = self._origins[row].tolist()
        return f"row {own + 1} of {self._sources[part]}"


def columns_in_use(given: Description) -> tuple[str, ...]:
    return tuple(dict.fromkeys((*given.keys, *given.values, *given.context)))


def surveyed(
    parts: Parts, rows: int, given: Description, options: ReadOptions, resources: Resources
) -> tuple[Digest, Ints]:
    """The digest of so many `rows`, and the number of rows in each part."""
    listed, keys = parts.listed(columns_in_use(given)), len(given.keys)
    work = partial(_survey, columns_in_use(given), keys, options, _SAMPLE_ROWS / rows)
    originals: list[dict[str, Hashable]] = [{} for _ in given.keys]
    sizes, sources = np.zeros(len(listed), dtype=np.int64), {}
    samples: list[_Rows] = []
    distinct: list[_Rows] = []
    for done, chunks in enumerate(computed(resources.client, work, list(enumerate(listed))), 1):
        for chunk in chunks:
            sizes[chunk.part] += chunk.rows
            sources[chunk.part] = chunk.source
            for known, ids in zip(originals, chunk.ids, strict=True):
                known.update(pair for pair in zip(*ids, strict=True) if pair[0] not in known)
            samples.append(chunk.sample)
            distinct.append(chunk.distinct)
            if sum(len(own.origins) for own in distinct[1:]) > MOST_LABELS:
                distinct = [_thinned(parts.source, distinct, keys, options)]
        resources.progress("reading the parts", done, len(listed))
    sheet, origins = _stacked(
        parts.source, [*samples, _thinned(parts.source, distinct, keys, options)], options
    )
    rosters = [Roster(tuple(own), tuple(own.values())) for own in originals]
    ignored = [name for name in given.ignore if name in parts.columns()]
    return Digest(sheet, origins, sources, rosters, ignored), sizes


def _survey(
    names: Sequence[str], keys: int, options: ReadOptions, share: float, item: tuple[int, Part]
) -> list[_Chunk]:
    number, part = item
    rng, chunks = np.random.default_rng(number), []
    for sheet in part.sheets(options):
        ids = [(own.names, own.originals) for own in key_ids(sheet, names[:keys])]
        positions = [position_of(sheet, name, "--value or --context") for name in names]
        rows = len(sheet.blank_rows)
        sample = np.flatnonzero(rng.random(rows) < share)
        distinct = _distinct_rows(sheet.columns[at] for at in positions[keys:])
        taken = (
            _Rows(
                some_rows(sheet, own, positions, keys),
                np.column_stack([np.full(len(own), number), own + sheet.rows_before]),
            )
            for own in (sample, distinct)
        )
        chunks.append(_Chunk(number, sheet.source, rows, ids, *taken))
    return chunks


def _distinct_rows(columns: Iterable[Column]) -> Ints:
    """In order, and never none."""
    found = [np.arange(1)]
    for column in columns:
        rows = np.flatnonzero(~np.isnan(column.values))
        distinct = np.unique(column.values[rows])
        examples = np.empty(len(distinct), dtype=np.intp)
        examples[np.searchsorted(distinct, column.values[rows])] = rows
        if len(distinct) > MOST_LABELS and column.holds != "text":
            examples = np.append(examples[:_EXTREMES], examples[-_EXTREMES:])
        # What is neither a value nor a gap here may be a label beside those of other parts.
        unread = np.flatnonzero(np.isnan(column.values) & ~column.gaps)
        found += [examples[: MOST_LABELS + 1], unread[:_EXTREMES]]
    return np.unique(np.concatenate(found))


def _thinned(source: str, distinct: Sequence[_Rows], keys: int, options: ReadOptions) -> _Rows:
    sheet, origins = _stacked(source, distinct, options)
    rows = _distinct_rows(sheet.columns[keys:])
    return _Rows(some_rows(sheet, rows, range(len(sheet.names)), keys), origins[rows])


def _stacked(source: str, each: Sequence[_Rows], options: ReadOptions) -> tuple["FrameSheet", Ints]:
    sheet = stacked(source, [own.frame for own in each], options)
    return sheet, np.vstack([own.origins for own in each])
