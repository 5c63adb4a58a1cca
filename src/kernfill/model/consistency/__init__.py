"""Whether the arrays of a loaded model fit together. Compiled loops check no bounds, so this must.

Each module here enters checks for one area's stored classes. A class's check runs as soon as it is
built, after those of the objects that it holds, and raises `ValueError` if something is amiss.

Some parts come in several classes, and must have the size of whatever holds them: a predictor its
table's columns, a smoother its model's series. The holder calls `serve` on such a part.
"""

import pkgutil
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from typing import Any, TypeVar

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.data.spaces import Scalar
from kernfill.storable import STORED_CLASSES

Check = TypeVar("Check", bound=Callable[[Any], None])
SizedCheck = TypeVar("SizedCheck", bound=Callable[[Any, int], None])

ANY = None
"""In a shape, an axis of any length."""
MOST_GROUPS = 2**28
"""A sample of a table keeps its groups' numbers, and an array may get an entry for each."""

_CHECKS: dict[str, Callable[[Any], None]] = {}
_SIZED_CHECKS: dict[str, Callable[[Any, int], None]] = {}


def checks(*names: str) -> Callable[[Check], Check]:
    """Enter a function as the check of the stored classes with these names."""

    def enter(check: Check) -> Check:
        _CHECKS.update(dict.fromkeys(names, check))
        return check

    return enter


def serves(*names: str) -> Callable[[SizedCheck], SizedCheck]:
    """Enter a function that checks these stored classes against the size that their holder asks."""

    def enter(check: SizedCheck) -> SizedCheck:
        _SIZED_CHECKS.update(dict.fromkeys(names, check))
        return check

    return enter


def serve(part: object, size: int) -> None:
    for name, check in _SIZED_CHECKS.items():
        if type(part) is STORED_CLASSES.get(name):
            check(part, size)


@cache
def check_of(name: str) -> Callable[[Any], None] | None:
    for module in pkgutil.iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")
    return _CHECKS.get(name)


def require(*conditions: object) -> None:
    if not all(conditions):
        raise ValueError("sizes or positions disagree")


def shaped(array: Any, kinds: str, *shape: int | None) -> tuple[int, ...]:
    """The array's shape, if it has the one given and a dtype of one of these kinds."""
    sizes = zip(array.shape, shape, strict=True)
    require(array.dtype.kind in kinds, array.dtype.isnative)
    require(*(wanted in (ANY, size) for size, wanted in sizes))
    return tuple(array.shape)


def floats(array: Floats, *shape: int | None) -> tuple[int, ...]:
    require(array.itemsize in (4, 8))
    return shaped(array, "f", *shape)


def vectors(*arrays: Floats | None, length: int | None = ANY) -> int:
    """The length that these vectors of floats share. None stands for an absent one."""
    for array in arrays:
        length = length if array is None else floats(array, length)[0]
    assert length is not None
    return length


def indices(array: Ints, length: int | None, *, below: int, least: int = 0) -> int:
    (length,) = shaped(array, "i", length)
    require(not length or least <= array.min() <= array.max() < below)
    return length


def each_once(parts: Sequence[Ints], count: int) -> None:
    """Between them, the parts hold each position below `count` just once."""
    require(sum(indices(part, ANY, below=count) for part in parts) == count)
    require(len({at for part in parts for at in part.tolist()}) == count)


def legal_codes(codes: Floats, rows: int | None, spaces: Sequence[Scalar]) -> int:
    """The number of rows. The code of a label is an index too."""
    rows, _ = floats(codes, rows, len(spaces))
    for column, space in zip(codes.T, spaces, strict=True):
        if space.labelled:
            wrong = (column < 0) | (column >= len(space.labels)) | (np.floor(column) < column)
            require(not wrong.any())
    return rows
