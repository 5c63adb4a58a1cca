"""The cells table: one row for each filled or queried cell."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kernfill.arrays import Floats, Ints
from kernfill.data.coding import Coding
from kernfill.data.spaces import Scalar

CellsTable: TypeAlias = dict[str, NDArray[Any]]
"""Columns by name. They hold floats where they can, else objects; NaN or None is empty."""

_SOURCE_NAMES = np.array(["model", "features only", "baseline", "rule", "observed"], dtype=object)


@dataclass(frozen=True, eq=False)
class Answers:
    """What is said of some cells of one target, in codes. NaN is where a field does not apply."""

    places: Ints
    """The records asked about, in increasing order."""
    value: Floats
    mean: Floats
    low: Floats
    high: Floats
    probability: Floats
    source: Ints

    @classmethod
    def blank(cls, places: Ints) -> "Answers":
        value, mean, low, high, probability = np.full((5, len(places)), np.nan)
        return cls(places, value, mean, low, high, probability, np.zeros(len(places), np.int8))

    @classmethod
    def certain(cls, places: Ints, codes: Floats, space: Scalar) -> "Answers":
        """Of cells that were observed."""
        number = np.where(space.ordered, codes, np.nan)
        probability = np.full(len(codes), np.nan if space.ordered else 1.0)
        source = np.full(len(codes), len(_SOURCE_NAMES) - 1, dtype=np.int8)
        return cls(places, codes, number, number, number, probability, source)

    def shown(self, coding: Coding) -> CellsTable:
        """In the user's own labels and units."""
        mean = coding.shown(self.mean, rounded=False)
        if coding.labels is not None:
            mean = _mean_of_two_numbers(coding, self)
        return {
            "value": coding.shown(self.value),
            "mean": mean,
            "low": coding.shown(self.low),
            "high": coding.shown(self.high),
            "probability": self.probability,
            "source": _SOURCE_NAMES[self.source],
        }


def _mean_of_two_numbers(coding: Coding, answers: Answers) -> Floats:
    """A choice between two numbers, such as 0 and 1, has an expectation. Other labels have none."""
    if coding.holds != "number" or len(coding.labels or ()) != 2:
        return np.full(len(answers.value), np.nan)
    chosen, other = coding.shown(answers.value), coding.shown(1 - answers.value)
    return np.asarray(chosen * answers.probability + other * (1 - answers.probability), dtype=float)


def keyed(keys: CellsTable, answers: CellsTable) -> CellsTable:
    """The keys, then the answers. A key with an answer's name, such as `source`, gets `_key`."""
    renamed = {f"{key}_key" if key in answers else key: ids for key, ids in keys.items()}
    return {**renamed, **joined([answers])}


def joined(tables: Sequence[CellsTable], order: Ints | None = None) -> CellsTable:
    """One table below another, and then in this order."""
    chosen = slice(None) if order is None else order
    return {name: _joined([table[name] for table in tables])[chosen] for name in tables[0]}


def _joined(pieces: list[NDArray[Any]]) -> NDArray[Any]:
    whole = np.concatenate([piece for piece in pieces if len(piece)] or pieces[:1])
    if whole.dtype == object and all(item is None or type(item) is float for item in whole):
        return whole.astype(np.float64)
    return whole
