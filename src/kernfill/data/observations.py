"""A relation as learners see it: entities, cells, and the values seen in them."""

from dataclasses import dataclass, field, replace

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.spaces import Scalar, Space
from kernfill.data.table import Table
from kernfill.storable import stored

UNKNOWN = -1
"""The index of an entity about which nothing at all is known."""


@stored("entities")
@dataclass(frozen=True, eq=False)
class Entities:
    """The entities of one or more axes, and their side information, aligned with `ids`.

    Some may have no observed cell: they are named only in a query or in a side file.
    """

    name: str
    ids: tuple[str, ...]
    features: Table | None = None
    """A row an entity. It may have gaps, and whole rows of them."""
    strings: dict[str, tuple[str | None, ...]] = field(default_factory=dict)
    """Features that need a string kernel, such as sequences, by column name."""
    similarities: dict[str, Floats] = field(default_factory=dict)
    """Given similarities by name: symmetric, positive semi-definite, with a unit diagonal. The
    row and column of an entity that the source lacks are NaN."""

    def __len__(self) -> int:
        return len(self.ids)


@stored("cells")
@dataclass(frozen=True, eq=False)
class Cells:
    """Places in a relation, observed or asked for."""

    index: Ints
    """int32, cells by axes: positions in each axis's entities. A query may hold `UNKNOWN`."""
    context: Floats
    """Cells by context columns (often none), as codes. A query that gives no context has NaN."""

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, chosen: Bools | Ints | slice) -> "Cells":
        return Cells(self.index[chosen], self.context[chosen])

    @classmethod
    def at(cls, index: Ints, context_columns: int = 0) -> "Cells":
        """Cells with no known context."""
        index = np.ascontiguousarray(index, dtype=np.int32)
        return cls(index, np.full((len(index), context_columns), np.nan))


@stored("observations")
@dataclass(frozen=True, eq=False)
class Observations:
    """The observed part of a relation (thesis 6.5). No cell occurs twice, and no code is NaN."""

    keys: tuple[str, ...]
    """The name of each axis; two or more."""
    entity_sets: tuple[Entities, ...]
    set_of_axis: tuple[int, ...]
    """For each axis, its position in `entity_sets`. Axes that are `--same` share one."""
    cells: Cells
    codes: Floats
    space: Space
    context_names: tuple[str, ...] = ()
    context_spaces: tuple[Scalar, ...] = ()
    symmetric: tuple[int, int] | None = None
    """Two axes whose order does not matter. Each cell is then listed once, the lower index first,
    and queries reach a predictor in that order too."""
    absent_zero: bool = False
    """Whether `cells` lists true facts (all coded 1), every other cell being presumed false."""
    counts: Ints | None = None
    """How often each fact is listed, if any is repeated."""
    tallies: tuple[Ints, ...] | None = None
    """Where workers kept the cells, and `cells` are only some of them: by axis, the number of cells
    of each entity in the fit."""

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def whole(self) -> bool:
        """Whether `cells` are all that were observed."""
        return self.tallies is None

    @property
    def total(self) -> int:
        """The number of observed cells, here or on workers."""
        return len(self) if self.tallies is None else int(self.tallies[0].sum())

    def entities(self, axis: int) -> Entities:
        return self.entity_sets[self.set_of_axis[axis]]

    def in_the_fit(self, axis: int) -> Ints:
        """`tallies`, with 0 for the entities that were added since."""
        assert self.tallies is not None
        return np.pad(self.tallies[axis], (0, self.shape[axis] - len(self.tallies[axis])))

    def axes_like(self, axis: int) -> list[int]:
        """The axes that name the same entities as this one, itself included."""
        return [at for at, own in enumerate(self.set_of_axis) if own == self.set_of_axis[axis]]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(self.entities(axis)) for axis in range(len(self.keys)))

    @property
    def spaces(self) -> tuple[Scalar, ...]:
        return self.space.scalars

    @property
    def targets(self) -> Floats:
        """(cells, parts of the value) codes."""
        return self.codes.reshape(len(self), len(self.spaces))

    def split(self, queries: Cells, seed: int) -> Bools:
        from kernfill.data.splits import validation_cells

        return validation_cells(self, queries, seed)

    def seen_entities(self, axis: int) -> Bools:
        """Whether each entity has an observed cell; and a last False, where `UNKNOWN` lands."""
        seen = np.zeros(len(self.entities(axis)) + 1, dtype=bool)
        for like in self.axes_like(axis):
            seen[self.cells.index[:, like]] = True
            if not self.whole:
                seen[:-1] |= self.in_the_fit(like) > 0
        return seen

    def unseen(self, cells: Cells) -> Bools:
        """Cells by axes: whether the entity there has no observed cell."""
        axes = enumerate(cells.index.T)
        return np.column_stack([~self.seen_entities(axis)[entities] for axis, entities in axes])

    def subset(self, chosen: Bools | Ints) -> "Observations":
        """The same entities, seen in fewer cells."""
        counts = None if self.counts is None else self.counts[chosen]
        return replace(self, cells=self.cells[chosen], codes=self.codes[chosen], counts=counts)

    def joined(self, more: "Observations") -> "Observations":
        """These cells and those of `more`, whose entities are these followed by new ones."""
        cells = Cells(
            np.concatenate([self.cells.index, more.cells.index]),
            np.concatenate([self.cells.context, more.cells.context]),
        )
        codes, counts = np.concatenate([self.codes, more.codes]), None
        if self.counts is not None or more.counts is not None:
            each = (
                np.ones(len(one), np.int32) if one.counts is None else one.counts
                for one in (self, more)
            )
            counts = np.concatenate(list(each))
        return replace(more, cells=cells, codes=codes, counts=counts, tallies=self.tallies)
