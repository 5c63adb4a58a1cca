"""Which columns say when, where and of whom a row is, so that later rows are read the same way."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.data.column import Guess, Sheet
from kernfill.data.structure import Structure
from kernfill.data.times import TimeAxis, locate
from kernfill.errors import InputError
from kernfill.storable import stored


@stored("roles")
@dataclass(frozen=True, eq=False)
class Roles:
    time: TimeAxis | None = None
    groups: tuple[str, ...] = ()
    """The columns, outermost first."""
    members: tuple[tuple[tuple[str, ...], ...], ...] = ()
    """For each level, the fitted groups in sorted order, each by its own and its outer ids."""
    place: tuple[str, ...] = ()
    """Two columns; on the sphere, the latitude first."""
    spherical: bool = False
    sites: dict[str, tuple[float, float]] | None = None
    """Positions from a table of features: by the id of the innermost group, or by column."""
    declared: bool = False
    used: bool = True
    """False where they were guessed and did not help, or the learner chosen has no use for them."""
    guesses: tuple[Guess, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.time or self.groups or self.place)

    @property
    def names(self) -> tuple[str, ...]:
        return *(self.time.names if self.time else ()), *self.groups, *self.place

    def read(self, sheet: Sheet, columns: Sequence[str] = ()) -> Structure:
        """`columns` are the names of the modelled ones, which may be stations."""
        place = column_places = None
        if self.place:
            place = coordinates(sheet, self.place, self.spherical)
        elif self.sites and self.groups:
            own, at = locate(sheet, self.groups[-1], "--group")
            place = self._at_sites([*own.ids(at).names, ""])[own.ids(at).codes]
        elif self.sites:
            column_places = self._at_sites(columns)
        if self.time and self.declared:
            self.time.check(sheet)
        time = self.time.read(sheet) if self.time else None
        groups = np.column_stack(list(self._numbers(sheet))) if self.groups else None
        dated = bool(self.time and self.time.dated)
        return Structure(time, dated, groups, place, self.spherical, column_places, self.declared)

    def _at_sites(self, names: Sequence[str]) -> Floats:
        return np.array([(self.sites or {}).get(name, (np.nan, np.nan)) for name in names])

    def _numbers(self, sheet: Sheet) -> Iterator[Ints]:
        for fitted, (keys, rows) in zip(self.members, nested(sheet, self.groups), strict=True):
            numbers = {key: at for at, key in enumerate(fitted)}
            for key in sorted(keys):
                numbers.setdefault(key, len(numbers))
            yield np.array([*(numbers[key] for key in keys), -1])[rows]


NO_ROLES = Roles()


def nested(sheet: Sheet, names: Sequence[str]) -> Iterator[tuple[list[tuple[str, ...]], Ints]]:
    """For each level, its groups by their ids, and each row's position among them or -1."""
    keys: list[tuple[str, ...]] = [()]
    rows: Ints = np.zeros(len(sheet.blank_rows), dtype=np.int64)
    for own, at in (locate(sheet, name, "--group") for name in names):
        ids = own.ids(at)
        known = (rows >= 0) & (ids.codes >= 0) & ~own.columns[at].gaps
        pairs, inverse = np.unique((rows * len(ids.names) + ids.codes)[known], return_inverse=True)
        outer, inner = np.divmod(pairs, max(len(ids.names), 1))
        keys = [(*keys[one], ids.names[other]) for one, other in zip(outer, inner, strict=True)]
        rows = np.full(len(rows), -1)
        rows[known] = inverse
        yield keys, rows


def coordinates(sheet: Sheet, names: Sequence[str], spherical: bool) -> Floats:
    """(rows, 2). A position that cannot be is refused, by its row."""
    found = [locate(sheet, name, "--place") for name in names]
    for own, at in found:
        if own.columns[at].holds not in ("number", "nothing"):
            raise InputError(
                f"{sheet.source}: column {own.names[at]!r} holds {own.columns[at].holds} values, "
                "but a coordinate is a number: mend its cells, or name a gap's token with --na"
            )
    place = np.column_stack([own.columns[at].values for own, at in found])
    for row in np.flatnonzero(np.abs(place[:, 0]) > 90)[: int(spherical)]:
        raise InputError(
            f"{sheet.source}, {sheet.place(int(row))}: the latitude {place[row, 0]:g} in column "
            f"{names[0]!r} lies past 90 degrees: mend it, name it with --na, or swap the names of "
            "the two coordinates"
        )
    return place
