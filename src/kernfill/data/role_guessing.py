"""Finding the time, the groups and the place of a table's rows, where the user named none."""

import datetime
import re
import shlex
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Literal, TypeAlias

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.data.column import Guess, Sheet
from kernfill.data.labels import name_words
from kernfill.data.roles import Roles, coordinates, nested
from kernfill.data.times import CALENDAR, TimeAxis, locate
from kernfill.errors import InputError

Named: TypeAlias = tuple[str, ...] | Literal[False]
"""Columns that the user named; none, to have them guessed; or False, to have none."""

_TIME = re.compile(
    r"\b(time|timestamp|datetime|date|when|t|ts|year|yr|quarter|month|week|day|hour|minute|second"
    r"|epoch|step|period|visit|wave|occasion|session|round|frame)s?( (no|nr|num|number|point))?$"
    r"|^(timepoint|visitnum|avisitn?|time (s|sec|ms|min|h|hr|hours|d|days|utc|local))$"
)
_FINER = re.compile(r"^(month|quarter|week|day|hour|minute|slot|interval|period)$")
_UNIT = re.compile(
    r"\b(id|uuid)$|^id\b|^(u?subj|pat|pt|p|s|hh|sch)id$|^(subject|subj|patient|participant|person"
    r"|respondent|individual|animal|cluster|school|class|classroom|site|centre|center|hospital"
    r"|clinic|ward|household|family|village|firm|company|store|country|state|region|county|city"
    r"|station|sensor|meter|device|machine|unit|plot|batch|user|customer|series|ticker|symbol)"
    r"( (no|nr|num|number|code|name))?$"
)
_SPHERE = (re.compile(r"\b(lat|latitude)\b"), re.compile(r"\b(lon|long|lng|longitude)\b"))
_PLANE = re.compile(r"^((utm|coord|pos) ?)?(x|east|easting)( ?(loc|coord|coordinate|km|m))?$")
_PLANE_Y = re.compile(r"^((utm|coord|pos) ?)?(y|north|northing)( ?(loc|coord|coordinate|km|m))?$")

_FEWEST_TIMES = 10
_FEWEST_GROUPS = 6
"""With fewer, each group is learned as well as a label."""
_NEARLY_ALL = 0.95
"""Of the rows: a key may have a few gaps or repeats, as at a clock change."""
_MOST_COLUMNS = 60
"""Of those that are compared with each other, at a cost that is quadratic."""


@dataclass(frozen=True)
class RoleChoices:
    time: Named = ()
    group: Named = ()
    place: Named = ()


def find_roles(sheet: Sheet, chosen: RoleChoices, excluded: Collection[str] = ()) -> Roles:
    """`excluded` are columns whose kind was declared, or that are ignored: none is a group."""
    keys = _Keys(sheet, {name for own in vars(chosen).values() if own for name in own})
    guesses: list[Guess] = []
    place, spherical = _place(keys, chosen.place, guesses)
    time, reason = chosen.time or (), ""
    times = [time] if time else [] if chosen.time is False else list(keys.times(guesses))
    groups = tuple(
        own.names[at] for own, at in (locate(sheet, n, "--group") for n in chosen.group or ())
    )
    if chosen.group == ():
        taken = {*excluded, *place, *(name for own in times for name in own)}
        groups, reason = keys.groups(taken, times)
    if not time:
        time = next((own for own in times if keys.order_rows(own, groups or place)), ())
    for option, given, found, why in (
        ("time", chosen.time, time, "it puts the rows in order"),
        ("group", chosen.group, groups, reason),
        ("place", chosen.place, place, "their names are those of coordinates"),
    ):
        if found:
            override = "" if given else f"--{option} COLUMN, or --no-guess {option}"
            why = "you named it" if given else f"{why}; kept if it helps on held-out cells"
            guesses.append(Guess(f"the {option} is {shlex.quote(','.join(found))}", why, override))
    if time and not chosen.time and (problem := keys.problem(time)):
        guesses.append(Guess("some rows have no time", problem, notable=True))
    return Roles(
        TimeAxis.of(sheet, time) if time else None,
        groups,
        tuple(tuple(sorted(members)) for members, _ in nested(sheet, groups)),
        place,
        spherical,
        declared=any(vars(chosen).values()),
        guesses=tuple(guesses),
    )


def sites_of(features: Sheet, chosen: Named) -> tuple[dict[str, tuple[float, float]], bool]:
    """The positions in a table of features, by id; and whether they are on the sphere."""
    names, spherical = _place(_Keys(features, ()), chosen, [])
    if not names:
        return {}, False
    ids, places = features.ids(0), coordinates(features, names, spherical).tolist()
    rows = zip(ids.codes, places, strict=True)
    return {ids.names[code]: (own[0], own[1]) for code, own in rows if code >= 0}, spherical


def may_be_time(sheet: Sheet, position: int, dates: bool = False) -> bool:
    """By its name or its dates. With `dates`, ids that have not been read as values count too."""
    name, column = name_words(sheet.names[position]), sheet.columns[position]
    if dates and column.holds == "nothing":
        return isinstance(sheet.ids(position).originals[0], datetime.date) or bool(
            _TIME.search(name)
        )
    return column.holds == "date" or bool(_TIME.search(name) or (_FINER.match(name) and not dates))


def names_a_unit(name: str) -> bool:
    return bool(_UNIT.search(name_words(name)))


def _place(keys: "_Keys", chosen: Named, guesses: list[Guess]) -> tuple[tuple[str, ...], bool]:
    if chosen is False:
        return (), False
    if chosen and len(chosen) != 2:
        raise InputError("a place is two columns, as in --place lat,lon or --place x,y")
    names = chosen or [name for name, own in keys.complete.items() if own.holds == "number"]
    for patterns in (_SPHERE, (_PLANE, _PLANE_Y)):
        pair = [
            next((name for name in names if own.search(name_words(name))), "") for own in patterns
        ]
        if all(pair) and pair[0] != pair[1]:
            try:
                coordinates(keys.sheet, pair, patterns is _SPHERE)
            except InputError as error:
                if chosen:
                    raise
                guesses.append(Guess("the place is not used", str(error), notable=True))
                break
            return tuple(pair), patterns is _SPHERE
    return chosen, False


class _Keys:
    """The columns that could say which row is which: those of the index, and those with no gaps."""

    def __init__(self, sheet: Sheet, named: Collection[str]) -> None:
        self.sheet, self.rows = sheet, ~sheet.blank_rows
        self.count = int(self.rows.sum())
        columns = [*(sheet.index.columns if sheet.index else ()), *sheet.columns]
        counts = Counter(column.name for column in columns)
        self.columns = {own.name: own for own in columns if counts[own.name] == 1}
        self.complete = {
            name: own
            for name, own in self.columns.items()
            if np.isfinite(own.values).sum() >= _NEARLY_ALL * self.count and name not in named
        }

    def times(self, guesses: list[Guess]) -> Iterator[tuple[str, ...]]:
        """The likeliest first: a time in parts, dates, and numbers under a name for a time."""
        by_word = {name_words(name): name for name in self.complete}
        timely = [name for name in self.complete if _TIME.search(name_words(name))]
        numbers = [name for name in timely if self.complete[name].holds == "number"]
        dates = [name for name, own in self.complete.items() if own.holds == "date"]
        dates.sort(key=lambda name: name not in timely)
        calendar = list(takewhile(by_word.__contains__, CALENDAR))
        if len(calendar) > 2 and all(by_word[word] in numbers for word in calendar):
            yield tuple(by_word[word] for word in calendar)
        finer = [n for word, n in by_word.items() if _FINER.match(word) and self._whole(n)]
        for name in [*dates, *numbers]:
            for other in finer:
                fits = name_words(other) == "hour" if name in dates else self._whole(name)
                if fits and _rank(other) > _rank(name) and self._adds(other, name):
                    yield name, other
            yield (name,)
        for name in timely:
            if self.complete[name].holds == "text":
                if not (problem := self.problem([name])):
                    yield (name,)
                elif len(self.complete[name].labels) > self.count / 2 and self._has_digits(name):
                    guesses.append(Guess(f"{name} is not used as the time", problem, notable=True))

    def order_rows(self, time: Sequence[str], within: Sequence[str]) -> bool:
        """Whether nearly every row has a time of its own, within its group or at its place."""
        moments = _distinct(self._codes(time))
        if not within:
            return moments >= max(_FEWEST_TIMES, self.count / 3)
        units, both = (_distinct(self._codes(own)) for own in (within, [*within, *time]))
        return moments > 1 and both >= _NEARLY_ALL * self.count and both >= 1.5 * units

    def groups(
        self, taken: Collection[str], times: Sequence[Sequence[str]]
    ) -> tuple[tuple[str, ...], str]:
        """The columns of the groups, outermost first; and why."""
        found = []
        for name, column in list(self.complete.items())[:_MOST_COLUMNS]:
            if (
                name in taken
                or column.gaps.any()
                or not (column.holds == "text" or self._whole(name))
            ):
                continue
            count, named = _distinct(self._codes([name])), names_a_unit(name)
            if not 2 <= count <= self.count / 1.5:
                continue
            alone = [own for own in times if _distinct(self._codes(own)) >= self.count / 1.5]
            panel = any(self.order_rows(own, [name]) for own in times if named or own not in alone)
            worded = count >= _FEWEST_GROUPS and (named or column.holds == "text")
            if panel and (worded or self._fills_a_grid(name, times)):
                found.append((2 + named, count, name, "each of its values has a series of rows"))
            elif count >= _FEWEST_GROUPS and named:
                found.append((1, count, name, "it is an id that repeats"))
            elif count >= 2 * _FEWEST_GROUPS and (other := self._attribute(name)):
                found.append((0, count, name, f"{other} is constant within each of its values"))
        if not found:
            return (), ""
        _, _, inner, reason = max(found)
        for rank, _, name, _ in sorted(found, reverse=True):
            if rank and name != inner and names_a_unit(name):
                count, own, both = (
                    _distinct(self._codes(n)) for n in ([name], [inner], [name, inner])
                )
                if both == own > count >= _FEWEST_GROUPS:
                    return (name, inner), reason
        return (inner,), reason

    def _attribute(self, name: str) -> str:
        """Another column that is a property of this one's values, and no mere recoding of them."""
        (ids,) = self._codes([name])
        for other, column in list(self.columns.items())[:_MOST_COLUMNS]:
            values = column.values[self.rows]
            seen = np.isfinite(values)
            _, first, inverse = np.unique(ids[seen], return_index=True, return_inverse=True)
            own = values[seen][first]
            if other == name or seen.sum() < 2 * len(own) or (own[inverse] != values[seen]).any():
                continue
            # An age band follows from the age, but rises with it; a school's size does not.
            turns = np.count_nonzero(np.diff(np.sign(np.diff(own)[np.diff(own) != 0])))
            if turns >= len(own) / 6 and len(np.unique(own)) < len(own):
                return other
        return ""

    def _fills_a_grid(self, name: str, times: Sequence[Sequence[str]]) -> bool:
        """Whether most of its values occur at most times, as a measurement's would not."""
        sizes = (_distinct(self._codes(own)) for own in times if self.order_rows(own, [name]))
        return any(size * _distinct(self._codes([name])) <= 1.5 * self.count for size in sizes)

    def _adds(self, finer: str, name: str) -> bool:
        """Whether `finer` cuts up the periods of `name`, and is not derived from it."""
        return _distinct(self._codes([name, finer])) >= 2 * max(
            _distinct(self._codes([own])) for own in (name, finer)
        )

    def _codes(self, names: Sequence[str]) -> list[Floats]:
        found = (locate(self.sheet, name, "") for name in names)
        return [own.columns[at].values[self.rows] for own, at in found]

    def _whole(self, name: str) -> bool:
        column = self.columns[name]
        return column.holds == "number" and not np.any(np.nan_to_num(column.values, posinf=0.5) % 1)

    def _has_digits(self, name: str) -> bool:
        return any(map(str.isdigit, "".join(map(str, self.columns[name].labels[:5]))))

    def problem(self, time: Sequence[str]) -> str:
        try:
            TimeAxis.of(self.sheet, time).check(self.sheet)
        except InputError as error:
            return str(error)
        return ""


def _rank(name: str) -> int:
    """How fine a unit of time is; a date, or an unknown unit, counts as a day."""
    order = (
        "year",
        "quarter",
        "month",
        "week",
        "day",
        "hour",
        "minute",
        "slot",
        "interval",
        "period",
    )
    return order.index(name_words(name) if name_words(name) in order else "day")


def _distinct(columns: Sequence[Floats]) -> int:
    numbers: Ints = np.zeros(len(columns[0]), dtype=np.int64)
    for column in columns:
        values, inverse = np.unique(column, return_inverse=True)
        numbers = np.unique(numbers * len(values) + inverse, return_inverse=True)[1]
    return int(numbers.max(initial=-1)) + 1
