"""The interface of every learner. Grading, calibration, draws and model files use nothing else."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, ClassVar, Generic, Protocol, TypeVar, runtime_checkable

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.column import Guess
from kernfill.data.dataset import Dataset
from kernfill.data.observations import Cells, Observations
from kernfill.data.spaces import Space
from kernfill.data.table import Table
from kernfill.data.text import Text
from kernfill.learners.settings import Settings
from kernfill.numerics.parallel import Resources
from kernfill.storable import stored


class Source(IntEnum):
    """What a prediction rests on."""

    MODEL = 0
    FEATURES = 1
    BASELINE = 2


@stored("estimate")
@dataclass(frozen=True, eq=False)
class Estimate:
    """A learner's raw, uncalibrated answer for some cells of one space."""

    scores: Floats
    """Cells by `space.size`. A number's expectation in its own units. For labels, higher is
    likelier: roughly probabilities from least squares, margins from the margin learners."""
    source: Ints
    """int8, a `Source` for each cell."""
    spread: Floats | None = None
    """For each cell, a positive guess at the size of its error, right up to a common factor."""
    codes: Floats | None = None
    """The learner's own pre-image, where its value kernel makes that differ from the space's."""

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, chosen: Bools | Ints | slice) -> "Estimate":
        return Estimate(
            self.scores[chosen],
            self.source[chosen],
            None if self.spread is None else self.spread[chosen],
            None if self.codes is None else self.codes[chosen],
        )

    @classmethod
    def stacked(cls, blocks: Sequence["Estimate"]) -> "Estimate":
        """One after another. An optional field is kept if all of them have it."""

        def optional(pieces: list[Floats | None]) -> Floats | None:
            present = [piece for piece in pieces if piece is not None]
            return np.concatenate(present) if len(present) == len(pieces) else None

        return cls(
            np.concatenate([block.scores for block in blocks]),
            np.concatenate([block.source for block in blocks]),
            optional([block.spread for block in blocks]),
            optional([block.codes for block in blocks]),
        )

    def parts(self, space: Space) -> list["Estimate"]:
        """The estimate of each of the space's scalar parts."""
        if space.scalars[0] is space:
            return [self]
        return [
            Estimate(self.scores[:, at], self.source, self.spread, codes)
            for at, codes in zip(space.slices, self.decoded(space).T, strict=True)
        ]

    def decoded(self, space: Space) -> Floats:
        return space.decode(self.scores) if self.codes is None else self.codes


class TablePredictor(Protocol):
    """A stored dataclass. A row's answer depends on that row alone, and nothing is refitted."""

    def estimate(self, codes: Floats, wanted: Bools, resources: Resources) -> Sequence[Estimate]:
        """For each column, the estimate of its `wanted` cells, all of which are NaN in `codes`."""


def estimate_rows(
    predictor: Any, codes: Floats, wanted: Bools, texts: Sequence[Text], resources: Resources
) -> Sequence[Estimate]:
    """`TablePredictor.estimate`, with the rows' free text for a predictor that names `texts`."""
    reads = {"texts": texts} if getattr(predictor, "texts", ()) else {}
    return predictor.estimate(codes, wanted, resources, **reads)


@runtime_checkable
class RelatedRowsPredictor(Protocol):
    """A stored dataclass, for a table whose rows are related by time, groups or place."""

    def estimate_related(
        self, rows: Table, wanted: Bools, resources: Resources, *, past_only: bool = False
    ) -> Sequence[Estimate]:
        """For each column, of its `wanted` cells in order. `rows` is a whole table, not a block."""


@stored("held-out")
@dataclass(frozen=True, eq=False)
class HeldOut:
    """Observed cells of one target, estimated as if they had been gaps."""

    rows: Ints
    estimate: Estimate
    companions: Ints = field(default_factory=lambda: np.arange(0))
    """Other columns, whose cells were hidden too where `hidden` says so."""
    hidden: Bools | None = None
    """Cells by `companions`."""

    def __getitem__(self, chosen: Ints) -> "HeldOut":
        hidden = None if self.hidden is None else self.hidden[chosen]
        return HeldOut(self.rows[chosen], self.estimate[chosen], self.companions, hidden)

    def shown(self, codes: Floats) -> Floats:
        """Its rows of the table, without the companions that were hidden."""
        rows = codes[self.rows]
        if self.hidden is not None:
            rows[:, self.companions] = np.where(self.hidden, np.nan, rows[:, self.companions])
        return rows


@dataclass(frozen=True, eq=False)
class TableFit:
    predictor: TablePredictor | RelatedRowsPredictor
    held_out: Sequence[HeldOut]
    """For each column. Scores and calibration come from these, so they must not flatter."""
    influence: Floats
    """Columns by columns: the share that each row's column leaned on each other column."""
    baseline: tuple[str, Sequence[Estimate]] | None = None
    """What to grade it against in place of the mean: a name, and estimates of the same cells."""
    notes: Sequence[Guess] = ()
    common_spread: bool = False
    """Whether a spread means the same in every column, so that they are calibrated together."""

    def by_target(self, data: Any, held_out: Bools) -> list[HeldOut]:
        return list(self.held_out)

    def influence_on(self, data: Any, target: int) -> dict[str, float]:
        return dict(zip(data.names, self.influence[target], strict=True))


class RelationPredictor(Protocol):
    """A stored dataclass. A cell's answer does not depend on what else is asked."""

    def estimate(self, cells: Cells, resources: Resources, *, spread: bool = True) -> Estimate:
        """Without `spread`, only the scores are wanted, as fast as they can be had."""

    def folded_in(self, more: Observations, resources: Resources) -> "RelationPredictor":
        """A predictor that also knows new entities, with nothing tuned or solved again.

        The entities of `more` are the fitted ones followed by new ones, with their side
        information. Its cells, if any, each involve an entity that had no cell before, unless the
        predictor has a true `learns_fitted_entities`.
        """

    def entity_vectors(self, axis: int) -> Floats:
        """A row an entity, of modest length, whose inner products approximate the axis's kernel."""


@dataclass(frozen=True, eq=False)
class RelationFit:
    predictor: RelationPredictor
    """Fitted on all the observed cells."""
    held_out: Estimate
    """Of the held-out cells, in their order, by a fit that never saw their values."""
    influence: dict[str, float]
    """The share of each kernel, under a name that a user can read."""
    kernels: tuple[Sequence[Floats], Sequence[Floats]] | None = None
    """Each axis's learned kernel matrix, without and with the held-out cells, if it is small."""
    validation: RelationPredictor | None = None
    """Fitted without the held-out cells. A list of facts is calibrated and graded through it,
    since its held-out cells are all true."""
    notes: Sequence[Guess] = ()
    common_spread: ClassVar[bool] = False

    def by_target(self, data: Any, held_out: Bools) -> list[HeldOut]:
        return [HeldOut(np.flatnonzero(held_out), own) for own in self.held_out.parts(data.space)]

    def influence_on(self, data: Any, target: int) -> dict[str, float]:
        return self.influence


Fit = TableFit | RelationFit
Data = TypeVar("Data", bound=Dataset)


class Learner(ABC, Generic[Data]):
    """One algorithm, for one form of dataset. `registry.register` enters it."""

    name: ClassVar[str]
    """As the summary shows it."""
    takes: ClassVar[type[Dataset]]
    chosen_by: ClassVar[tuple[str, ...]]
    """The values of `learner=` under which it may serve."""
    relates_rows: ClassVar[bool] = False
    """Whether it uses a table's time, groups or place."""

    def refusal(self, data: Data, settings: Settings, resources: Resources) -> str | None:
        """Why the next learner should serve this dataset instead."""
        return None

    @abstractmethod
    def memory(self, data: Data, settings: Settings, resources: Resources) -> int:
        """The bytes that a fit needs, as lean as it can be made within the budget."""

    @abstractmethod
    def fit(self, data: Data, held_out: Bools, settings: Settings, resources: Resources) -> Fit:
        """A predictor from all cells, and an estimate of the `held_out` ones as if unseen."""
