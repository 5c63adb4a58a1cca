"""The cells table: one row for each filled or queried cell."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kernfill.arrays import Floats, Ints
from kernfill.data.coding import Coding
from kernfill.learners.base import Estimate
from kernfill.uncertainty.calibration import Calibration

CellsTable: TypeAlias = dict[str, NDArray[Any]]
"""Columns by name. They hold floats where they can, else objects; NaN or None is empty."""

_SOURCE_NAMES = np.array(["model", "features only", "baseline"], dtype=object)


@dataclass(frozen=True, eq=False)
class Answers:
    """What is said of some cells of one scalar space, in codes."""

    value: Floats
    mean: Floats
    low: Floats
    high: Floats
    probability: Floats
    source: Ints

    @classmethod
    def of(
        cls, value: Floats, estimate: Estimate, calibration: Calibration, level: float
    ) -> "Answers":
        summary = calibration.summary(estimate, level)
        said = (value, summary.mean, summary.low, summary.high, summary.probability)
        value, mean, low, high, probability = (np.array(part, dtype=np.float64) for part in said)
        return cls(value, mean, low, high, probability, estimate.source.copy())

    @classmethod
    def blank(cls, cells: int) -> "Answers":
        value, mean, low, high, probability = np.full((5, cells), np.nan)
        return cls(value, mean, low, high, probability, np.zeros(cells, dtype=np.int8))

    @classmethod
    def stacked(cls, blocks: Sequence["Answers"]) -> "Answers":
        pieces = ([getattr(block, field.name) for block in blocks] for field in fields(cls))
        return cls(*map(np.concatenate, pieces))

    def settled_at(self, value: Floats) -> "Answers":
        """With certainty wherever the value is known to be another than the model's."""
        known = value != self.value
        mean, low, high = (
            np.where(known & ~np.isnan(said), value, said)
            for said in (self.mean, self.low, self.high)
        )
        probability = np.where(known & ~np.isnan(self.probability), 1.0, self.probability)
        return Answers(value, mean, low, high, probability, self.source)

    def put(self, places: Ints, answers: "Answers") -> None:
        for field in fields(self):
            getattr(self, field.name)[places] = getattr(answers, field.name)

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
