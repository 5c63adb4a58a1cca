"""Sheets that are not a file or a frame: plain columns, and a wide sheet seen as a long one."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.data.column import Column, Fill, Guess, Ids, Limits, Sheet
from kernfill.data.labels import id_name
from kernfill.errors import InputError


def stack_columns(name: str, columns: Sequence[Column], source: str) -> Column:
    """One column below another. All must hold the same kind of thing, or nothing."""
    holding = [column for column in columns if column.holds != "nothing"] or [columns[0]]
    for column in holding:
        if column.holds != holding[0].holds:
            raise InputError(
                f"{source}: column {holding[0].name!r} holds {holding[0].holds} values and "
                f"{column.name!r} {column.holds} values, but these cells must be of one kind: mend "
                "the odd cells, name a gap's token with --na, or --ignore the column"
            )
    labels: dict[Hashable, int] = {}
    values, limits, start = [], [], 0
    for column in columns:
        if column.holds == "text":
            renumbered = [labels.setdefault(label, len(labels)) for label in column.labels]
            positions = np.nan_to_num(column.values, nan=-1).astype(np.intp)
            values.append(np.array([*renumbered, np.nan])[positions])
        else:
            values.append(column.values)
        if column.limits is not None:
            limits.append((column.limits.rows + start, column.limits.low, column.limits.high))
        start += len(column.values)
    steps = [column.step for column in holding]
    return replace(
        holding[0],
        name=name,
        values=np.concatenate(values),
        gaps=np.concatenate([column.gaps for column in columns]),
        labels=tuple(labels) or holding[0].labels,
        step=None if None in steps else min(filter(None, steps)),
        limits=Limits(*map(np.concatenate, zip(*limits, strict=True))) if limits else None,
    )


def _as_labels_if_mixed(sheet: Sheet, positions: Sequence[int]) -> list[Column]:
    """In a matrix of the labels 1, X and 2, a column that happens to lack X holds labels too."""
    columns = [sheet.columns[position] for position in positions]
    labels = {str(label) for column in columns if column.holds == "text" for label in column.labels}
    for at, (position, column) in enumerate(zip(positions, columns, strict=True)):
        if labels and column.holds not in ("text", "nothing"):
            ids = sheet.ids(position)
            codes = np.where(np.isfinite(column.values), ids.codes, np.nan)
            if column.holds == "boolean" or labels & set(ids.names):
                columns[at] = Column(column.name, "text", codes, column.gaps, ids.names)
    return columns


def take_rows(column: Column, rows: Ints) -> Column:
    """Some rows of a column, which must be increasing."""
    limits = column.limits
    if limits is not None:
        kept = np.isin(limits.rows, rows)
        places = np.searchsorted(rows, limits.rows[kept])
        limits = Limits(places, limits.low[kept], limits.high[kept])
    taken = replace(column, values=column.values[rows], gaps=column.gaps[rows], limits=limits)
    if column.holds != "text" or column.categories != "open":
        return taken
    # Labels that no longer occur are dropped, or a column of ids would keep them all.
    seen = np.isfinite(taken.values)
    used, taken.values[seen] = np.unique(taken.values[seen], return_inverse=True)
    return replace(taken, labels=tuple(column.labels[int(at)] for at in used))


def key_column(name: str, rows: int) -> Column:
    """The stand-in for a column that is only ever read through `ids`."""
    return Column(name, "nothing", np.broadcast_to(np.nan, rows), np.broadcast_to(False, rows))


def numbered_ids(codes: Ints, count: int) -> Ids:
    """Entities that have no name but their position."""
    return Ids(codes, tuple(map(str, range(count))), tuple(range(count)))


class PlainSheet(Sheet):
    """Columns held in memory. `keys` are the ids of some of them, by position."""

    columns: Sequence[Column] = ()

    def __init__(
        self,
        source: str,
        columns: Sequence[Column],
        keys: Mapping[int, Ids],
        write: Callable[[Sequence[Fill]], Any] | None,
        guesses: tuple[Guess, ...] = (),
    ) -> None:
        no_blanks = np.broadcast_to(False, len(columns[0].values))
        super().__init__(source, [column.name for column in columns], no_blanks)
        self.columns, self.keys, self.write, self.guesses = columns, keys, write, guesses

    def ids(self, position: int) -> Ids:
        return self.keys[position]

    def place(self, row: int) -> str:
        return f"entry {row + 1}"

    def filled(self, fills: Sequence[Fill]) -> Any:
        assert self.write, "a sample of rows is only fitted on, never written"
        return self.write(fills)


class RearrangedSheet(Sheet):
    """A sheet with other columns in view: some masked, or one with `first_ids` put in front."""

    columns: Sequence[Column] = ()

    def __init__(self, original: Sheet, columns: Sequence[Column], first_ids: Ids | None = None):
        super().__init__(original.source, [column.name for column in columns], original.blank_rows)
        self.original, self.columns, self.first_ids = original, columns, first_ids
        self.guesses = original.guesses

    @property
    def index(self) -> Sheet | None:
        return self.original.index

    def instants(self, position: int) -> Floats:
        values, own = self.columns[position].values, position - (self.first_ids is not None)
        return (
            values if own < 0 else np.where(np.isnan(values), np.nan, self.original.instants(own))
        )

    def row_numbers(self, rows: Ints) -> Ints:
        return self.original.row_numbers(rows)

    def ids(self, position: int) -> Ids:
        if self.first_ids is None:
            return self.original.ids(position)
        return self.original.ids(position - 1) if position else self.first_ids

    def place(self, row: int) -> str:
        return self.original.place(row)

    def filled(self, fills: Sequence[Fill]) -> Any:
        shift = self.first_ids is not None
        return self.original.filled([replace(f, position=f.position - shift) for f in fills])


class MeltedSheet(Sheet):
    """A long view of a wide sheet. Its `names`: the keys, a key naming the column, the value."""

    def __init__(
        self, wide: Sheet, names: Sequence[str], keys: Sequence[Ids], positions: Sequence[int]
    ) -> None:
        super().__init__(wide.source, names, np.tile(wide.blank_rows, len(positions)))
        self.wide, self.keys, self.value_positions = wide, keys, positions
        self.guesses = wide.guesses

    @cached_property
    def columns(self) -> Sequence[Column]:
        wide = _as_labels_if_mixed(self.wide, self.value_positions)
        keys = [key_column(name, len(self.blank_rows)) for name in self.names[:-1]]
        return [*keys, stack_columns(self.names[-1], wide, self.source)]

    def ids(self, position: int) -> Ids:
        if position < len(self.keys):
            ids = self.keys[position]
            return replace(ids, codes=np.tile(ids.codes, len(self.value_positions)))
        header = [id_name(self.wide.names[at]) for at in self.value_positions]
        names = {name: at for at, name in enumerate(dict.fromkeys(filter(None, header)))}
        codes = np.array([names.get(name, -1) for name in header], dtype=np.int32)
        numbered = all(isinstance(own, int) for own in self.keys[0].originals[:1])
        numbered &= all(name.isdecimal() and str(int(name)) == name for name in names)
        originals = tuple(map(int, names) if numbered else names)
        return Ids(np.repeat(codes, len(self.wide.blank_rows)), tuple(names), originals)

    def place(self, row: int) -> str:
        column, wide_row = divmod(row, len(self.wide.blank_rows))
        return f"{self.wide.place(wide_row)}, column {self.value_positions[column] + 1}"

    def unmelted(self, fills: Sequence[Fill]) -> list[Fill]:
        """The same fills, addressed to the wide sheet."""
        wide_fills = []
        for fill in fills:
            columns, rows = np.divmod(fill.rows, len(self.wide.blank_rows))
            found, starts = np.unique(columns, return_index=True)
            pieces = np.split(np.arange(len(rows)), starts[1:])
            for column, at in zip(found, pieces, strict=False):
                position = self.value_positions[column]
                wide_fills.append(Fill(position, rows[at], fill.values[at], fill.holds))
        return wide_fills

    def filled(self, fills: Sequence[Fill]) -> Any:
        return self.wide.filled(self.unmelted(fills))


def sample_rows(source: str, chunks: Iterable[Sheet], most_rows: int, seed: int) -> Sheet:
    """A uniform sample of rows, in one pass: those with the lowest random tickets stay."""
    rng = np.random.default_rng(seed)
    columns: Sequence[Column] = ()
    tickets, rows = np.zeros(0), 0
    for chunk in chunks:
        if columns and [column.name for column in columns] != list(chunk.names):
            raise InputError(
                f"{chunk.source} has other columns than the files before it: align them"
            )
        pairs = zip(columns, chunk.columns, strict=False)
        stacked = [stack_columns(old.name, [old, new], chunk.source) for old, new in pairs]
        tickets = np.append(tickets, rng.random(len(chunk.blank_rows)))
        kept = np.sort(np.argsort(tickets)[:most_rows])
        columns = [take_rows(column, kept) for column in stacked or chunk.columns]
        tickets, rows = tickets[kept], rows + len(chunk.blank_rows)
    if not rows:
        raise InputError(f"{source} has no rows: nothing to read")
    finding = f"the fit used a sample of {len(tickets):,} of the {rows:,} rows"
    guess = Guess(finding, "no more fit the memory", "--memory", notable=True)
    return PlainSheet(source, columns, {}, None, (guess,) if rows > len(tickets) else ())
