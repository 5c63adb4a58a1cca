"""A column as its distinct values, so that each is parsed once however often it stands."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.coding import objects
from kernfill.data.column import Holds, Ids
from kernfill.data.labels import id_name

EPOCH = datetime(1970, 1, 1)
_FULL_WIDTH = str.maketrans("０１２３４５６７８９．，－＋％", "0123456789.,-+%")
_LEADING_ZERO = "\x01"
_SHAPE_DIGITS = str.maketrans("012345678" + _LEADING_ZERO, "9999999990")


@dataclass(frozen=True, eq=False)
class Cells:
    originals: Sequence[Any]
    """Each distinct value as the source holds it. A null is None."""
    codes: Ints
    """For each row, a position in `originals`; -1 in a row that is left alone."""
    only_strings: bool = False

    @classmethod
    def of(cls, values: Iterable[Any]) -> "Cells":
        """From Python objects. Lists become tuples, and sets frozen sets."""
        values = list(values)
        if set(map(type, values)) <= {str}:
            return cls(*factorize(values), only_strings=True)
        # True equals 1, and must not be merged with it.
        keys, codes = factorize([(type(value) is bool, frozen(value)) for value in values])
        return cls([value for _, value in keys], codes)

    @cached_property
    def counts(self) -> Ints:
        return np.bincount(self.codes + 1, minlength=len(self.originals) + 1)[1:]

    @cached_property
    def texts(self) -> NDArray[np.object_]:
        """Each value that is a string, on one line and without outer space; else ""."""
        texts = [value.strip() if isinstance(value, str) else "" for value in self.originals]
        joined = "".join(texts)
        if "\n" in joined or not joined.isascii():
            texts = [text.replace("\n", " ").translate(_FULL_WIDTH) for text in texts]
        return objects(texts)

    @cached_property
    def _shapes(self) -> tuple[list[str], Ints]:
        joined = "\n".join(["", *self.texts.tolist()]).replace(_LEADING_ZERO, "?")
        for before in "\n-<":
            joined = joined.replace(before + "0", before + _LEADING_ZERO)
        return factorize(joined.translate(_SHAPE_DIGITS).split("\n")[1:])

    @property
    def shapes(self) -> list[str]:
        """The distinct texts once every digit but a leading zero is 9.

        A million numbers or dates have a few dozen shapes, and only those meet a pattern.
        """
        return self._shapes[0]

    @property
    def shape_codes(self) -> Ints:
        return self._shapes[1]

    def shape_counts(self, among: Bools) -> Ints:
        """How many cells have each shape, counting the distinct values `among` only."""
        return np.bincount(self.shape_codes, self.counts * among, len(self.shapes)).astype(np.int64)

    def shaped(self, chosen: Iterable[bool]) -> Bools:
        """From a flag for each shape to a flag for each distinct value."""
        return np.fromiter(chosen, bool, len(self.shapes))[self.shape_codes]

    @cached_property
    def objects(self) -> Bools:
        """Which values are neither strings nor null."""
        if self.only_strings:
            return np.zeros(len(self.originals), bool)
        return np.array([not isinstance(value, str | None) for value in self.originals], bool)

    @cached_property
    def natives(self) -> dict[Holds, Floats]:
        """The values that are numbers, dates or booleans already, times as seconds; else NaN."""
        found: dict[Holds, Floats] = defaultdict(lambda: np.full(len(self.originals), np.nan))
        for position in np.flatnonzero(self.objects).tolist():
            holds, number = _native(self.originals[position])
            if holds != "text":
                found[holds][position] = number
        return dict(found)

    def spread(self, values: NDArray[Any], elsewhere: object) -> NDArray[Any]:
        """From one entry for each distinct value to one for each row."""
        return np.append(values, np.array(elsewhere, values.dtype))[self.codes]

    def ids(self) -> Ids:
        if set(map(type, self.originals)) == {int} and self.counts.all():  # each is its own name
            names = tuple(map(str, self.originals))
            return Ids(self.codes.astype(np.int32), names, tuple(self.originals))
        positions: dict[str, int] = {}
        originals: list[Hashable] = []
        recoded = np.full(len(self.originals), -1, np.int32)
        for code in np.flatnonzero(self.counts).tolist():
            if name := id_name(self.originals[code]):
                if name not in positions:
                    positions[name] = len(originals)
                    originals.append(self.originals[code])
                recoded[code] = positions[name]
        return Ids(self.spread(recoded, -1), tuple(positions), tuple(originals))


def factorize(items: Sequence[Hashable]) -> tuple[list[Any], Ints]:
    """The distinct items in order of appearance, and each item's position among them."""
    distinct = list(dict.fromkeys(items))
    positions = dict(zip(distinct, range(len(distinct)), strict=True))
    return distinct, np.fromiter(map(positions.__getitem__, items), np.intp, len(items))


def frozen(value: Any) -> Hashable:
    """A hashable equal of the value; None for any kind of null."""
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]")
    if isinstance(value, np.timedelta64):
        value = value.astype("timedelta64[us]")
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, str | int):
        return value
    if isinstance(value, set | frozenset):
        return frozenset(map(frozen, value))
    if isinstance(value, list | tuple):
        return tuple(map(frozen, value))
    if isinstance(value, dict):
        return tuple((key, frozen(item)) for key, item in value.items())
    if not isinstance(value, Hashable):
        return repr(value)
    return None if type(value).__name__ == "NAType" or value != value else value


def _native(value: object) -> tuple[Holds, float]:
    if isinstance(value, bool):
        return "boolean", float(value)
    if isinstance(value, int | float | Decimal | np.longdouble):
        try:
            return "number", float(value)
        except OverflowError:
            return "number", np.inf if value > 0 else -np.inf
    if isinstance(value, datetime):
        return "date", (value.replace(tzinfo=None) - EPOCH) / timedelta(days=1)
    if isinstance(value, date):
        return "date", float((value - EPOCH.date()).days)
    if isinstance(value, time):
        value = datetime.combine(EPOCH, value, None) - EPOCH
    if isinstance(value, timedelta):
        return "number", value.total_seconds()
    if type(value).__name__ == "Period":
        return _native(value.start_time)  # type: ignore[attr-defined]
    return "text", np.nan
