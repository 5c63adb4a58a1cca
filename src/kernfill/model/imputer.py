"""What tables and relations share once they are described: an imputer, and its run on a sheet."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Generic, Self, TypeVar

from kernfill.arrays import Floats, Ints
from kernfill.data.coding import Coding
from kernfill.data.column import Fill, Guess, Sheet
from kernfill.data.dataset import Dataset
from kernfill.errors import InputError
from kernfill.io import ReadOptions, read_sheet
from kernfill.learners.base import HeldOut
from kernfill.learners.settings import Settings
from kernfill.model.baselines import Fallback
from kernfill.model.cells import CellsTable
from kernfill.model.decisions import Loss
from kernfill.model.decoding import Prediction
from kernfill.model.grading import Grade
from kernfill.model.inspection import ColumnReading
from kernfill.model.sensitivity import Departure
from kernfill.numerics.parallel import Resources
from kernfill.storable import stored
from kernfill.uncertainty.calibration import Calibration

_LONGEST_MISSING_TOKEN = 7
"""Longer labels cannot be mistaken for a gap, so they need no protection."""

_TABLE_KEYS = ("row", "column")

Queries = TypeVar("Queries")
Sides = Sequence[tuple[str, Sheet]]


@stored("target")
@dataclass(frozen=True, eq=False)
class Target:
    """What validation found out about one column, or one part of a relation's value."""

    calibration: Calibration | None
    """None where the scores are probabilities already."""
    held_out: HeldOut
    truth: Floats
    """A sample of the held-out cells, and their codes: NaN for one that was only guessed."""
    fallback: Fallback | None = None


@stored("validated")
@dataclass(frozen=True, eq=False)
class Validated:
    """The result of the pipeline. By default, that of fitting nothing."""

    learner: str = "none"
    predictor: Any = None
    targets: tuple[Target, ...] = ()
    grades: tuple[Grade, ...] = ()

    @property
    def calibrations(self) -> list[Calibration]:
        return [target.calibration for target in self.targets if target.calibration is not None]


@dataclass(frozen=True, eq=False, kw_only=True)
class Imputer(ABC, Generic[Queries]):
    """How some data is read and written back and, once fitted, how its gaps are predicted.

    `Queries` is a sheet as the imputer reads it, with the cells to fill.
    """

    seed: int = 0
    validated: Validated = Validated()
    guesses: tuple[Guess, ...] = ()
    """About the data as a whole."""
    missing_low: bool = False
    """Whether numbers are missing because they are low, so that a gap tells something too."""

    @property
    def grades(self) -> list[Grade]:
        units = {coding.name: coding.unit for coding in self.codings}
        return [grade.in_units(units[grade.column]) for grade in self.validated.grades]

    @property
    def scores(self) -> list[Grade]:
        """The grades that concern a user."""
        return self.grades

    @property
    def shape(self) -> str:
        """What the user gave: a table, or a relation with keys."""
        return "table" if self.keys is _TABLE_KEYS else "relation"

    @property
    def keys(self) -> Sequence[str]:
        return _TABLE_KEYS

    @property
    def relates_rows(self) -> bool:
        """Whether its learner uses a time, groups or a place."""
        return False

    @property
    def lists_facts(self) -> bool:
        return False

    @property
    @abstractmethod
    def codings(self) -> Sequence[Coding]:
        """One for each target."""

    @property
    @abstractmethod
    def dataset(self) -> Dataset: ...

    @abstractmethod
    def fitted(self, settings: Settings, resources: Resources, loss: Loss | None) -> Self:
        """By way of `pipeline.fit`."""

    @abstractmethod
    def slack_groups(self, own: Queries, labels: Ints) -> Ints:
        """From a number for each cell or row of the sheet, to one for each observed cell."""

    @abstractmethod
    def sample_of_gaps(self, data: Any, queries: Any) -> Any:
        """Enough of the gaps to tell how hard they are, as `predictions` takes them."""

    @abstractmethod
    def predictions(self, asked: Any, resources: Resources) -> Iterator[Prediction]: ...

    @abstractmethod
    def applied(self, sheet: Sheet, resources: Resources) -> "Run":
        """For a sheet that it was not fitted on."""

    @abstractmethod
    def fills(self, sheet: Sheet, queries: Queries, resources: Resources) -> list[Fill]: ...

    @abstractmethod
    def draws(
        self, sheet: Sheet, queries: Queries, count: int, resources: Resources, departure: Departure
    ) -> list[list[Fill]]:
        """For each of the departure's shifts, `count` copies."""

    @abstractmethod
    def cells(self, queries: Queries | None, level: float, resources: Resources) -> CellsTable:
        """Of the gaps in the queries; for None, of those in the fitted data."""

    @abstractmethod
    def queried(
        self, sheet: Sheet, level: float, resources: Resources
    ) -> tuple[CellsTable, list[Guess]]:
        """The cells that a sheet of queries asks for, and what a user must hear about it."""

    @abstractmethod
    def no_cells(self, resources: Resources) -> CellsTable: ...

    @abstractmethod
    def suggestions(self, count: int, resources: Resources) -> CellsTable: ...

    @abstractmethod
    def summary(self, run: "Run") -> str:
        """The data's size, in a few words."""

    @abstractmethod
    def notes(self, run: "Run") -> list[Guess]:
        """What a user must hear: gaps that stay, and cells that were not used."""

    @abstractmethod
    def readings(self, run: "Run | None") -> list[ColumnReading]:
        """How each column was read, for `inspect` and the report."""

    def knowing(
        self, known: Sheet | None, features: Sides, similarities: Sides, resources: Resources
    ) -> Self:
        """With new entities folded in, from a few of their cells or from side information."""
        raise _no_keys()

    def top(
        self, count: int, per: str, ids: Sequence[str] | None, level: float, resources: Resources
    ) -> Iterator[CellsTable]:
        raise _no_keys()

    def gathered(self, resources: Resources, purpose: str) -> "Run | None":
        """If workers kept its cells: its own run, with those read into this process."""
        return None

    def at_hand(self, resources: Resources) -> "Imputer[Any]":
        """As it answers best now, when the workers that kept its cells may be gone."""
        return self

    def as_stored(self, resources: Resources) -> "Imputer[Any]":
        """As a model file holds it, which knows of no workers."""
        return self

    def with_absent_rows(self, sheet: Sheet) -> Sheet:
        """With a row of gaps for each time step or visit that has none."""
        raise no_time("--add-rows")

    def limited(self, run: "Run", longest_gap: object, past_only: bool) -> "Run":
        """The run with longer outages left empty, or with no fill that uses a later row."""
        raise no_time("--past-only" if longest_gap is None else "--longest-gap")

    def read(self, data: Any, options: ReadOptions) -> Sheet:
        """Further data, laid out as the fitted data was."""
        return as_sheet(data, self.reading(options))

    def reading(self, options: ReadOptions, more: Sequence[Coding] = ()) -> ReadOptions:
        """Options under which a few new rows, too few to guess from, are read as the fitted."""
        names, keep = _as_labels((*self.codings, *more)) if more else self._own_labels
        columns = (*options.text_columns, *names)
        return replace(options, text_columns=columns, keep=(*options.keep, *keep))

    @cached_property
    def _own_labels(self) -> tuple[list[str], list[str]]:
        return _as_labels(self.codings)


@dataclass(frozen=True, eq=False)
class Run:
    """An imputer together with the sheet that it is to fill."""

    imputer: Imputer[Any]
    sheet: Sheet
    queries: Any
    used: Sequence[Guess] = ()
    """What was found in reading the columns in use, beyond the guesses of those at `read`."""
    own: bool = False
    """Whether it is the sheet that describes the imputer, and that it is fitted on."""
    pivoted: Sheet | None = None
    plainer: Callable[[], "Run"] | None = None
    """The same data without its time, groups and place, for when no learner uses them."""
    unpivoted: Callable[[], "Run"] | None = None
    """The same long file as a relation, for the options that only relations have."""
    read: Sequence[int] = ()
    """Positions in the sheet. Their columns may not have been parsed yet."""

    @property
    def view(self) -> Sheet:
        """The sheet as the imputer sees it, which for a long file may be a wide one."""
        return self.pivoted or self.sheet

    def fills(self, resources: Resources) -> list[Fill]:
        return self.sheet.storable(self.imputer.fills(self.view, self.queries, resources))

    def draws(self, count: int, resources: Resources, departure: Departure) -> list[list[Fill]]:
        return self.imputer.draws(self.view, self.queries, count, resources, departure)

    def cells(self, level: float, resources: Resources) -> CellsTable:
        table = self.imputer.cells(self.queries, level, resources)
        if self.imputer.shape != "table":
            return table
        return {**table, "row": self.sheet.row_numbers(table["row"] - 1)}

    def notes(self) -> list[Guess]:
        """What every run mentions: doubtful guesses, gaps that stay, and cells not used."""
        guesses = *self.sheet.guesses, *column_guesses(self.sheet, self.read), *self.used
        return [guess for guess in guesses if guess.notable] + self.imputer.notes(self)


def _as_labels(codings: Sequence[Coding]) -> tuple[list[str], list[str]]:
    """The columns of text, and their labels that could be taken for gaps."""
    text = [coding for coding in codings if coding.holds == "text"]
    return [coding.name for coding in text], [
        f"{coding.name}={label}"
        for coding in text
        for label in coding.labels or ()
        if isinstance(label, str) and len(label) <= _LONGEST_MISSING_TOKEN
    ]


def as_sheet(data: Any, options: ReadOptions) -> Sheet:
    """A chunk or a sample of a large file has been read already."""
    return data if isinstance(data, Sheet) else read_sheet(data, options)


def column_guesses(sheet: Sheet, positions: Sequence[int]) -> list[Guess]:
    columns = [sheet.columns[position] for position in positions]
    return [guess.about(column.name) for column in columns for guess in column.guesses]


def no_time(option: str) -> InputError:
    return InputError(f"{option} needs a time, and none was found: name its column with --time")


def _no_keys() -> InputError:
    return InputError("this model is of a table, which has no keys: fit a relation, with --keys")
