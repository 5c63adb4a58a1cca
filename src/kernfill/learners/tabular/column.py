"""One column's model: the candidates of each pass, their blend, and the size of its errors."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.learners.base import Estimate, Source
from kernfill.learners.tabular.blend import Blend
from kernfill.learners.tabular.coding import LabelCoding, NumberCoding, Rows
from kernfill.learners.tabular.density import Beliefs, Density, as_chances
from kernfill.learners.tabular.leaves import Leaves, by_leaf
from kernfill.learners.tabular.ridge import Ridge
from kernfill.learners.tabular.smoother import Census, Neighbours, Queries, Smoothed, Smoother
from kernfill.learners.tabular.spread import Spread, clues
from kernfill.storable import stored


@dataclass(frozen=True, eq=False)
class Support:
    """The rows of the fit in one panel's coordinates, which all its columns share."""

    density: Density
    rows: Rows

    @cached_property
    def census(self) -> Census:
        return Census(self.rows.keys)

    @cached_property
    def features(self) -> Floats:
        """Right only where cells are seen: each column has its own fills of the gaps."""
        coding = self.density.coding
        chances = np.zeros((len(self.rows), coding.edges[-1]))
        return coding.features(self.rows, np.zeros_like(self.rows.warped), chances)


@dataclass(frozen=True, eq=False)
class Asked:
    """Rows to estimate, with what the first pass made of their gaps."""

    rows: Rows
    beliefs: Beliefs
    features: Floats
    rarities: Floats

    @classmethod
    def of(cls, support: Support, rows: Rows, folds: Ints | None = None) -> "Asked":
        """`folds` is given for rows of the fit."""
        beliefs = support.density.beliefs(rows, folds)
        rarities = support.census.rarities(rows, counted=folds is not None)
        return cls(rows, beliefs, support.density.features(rows, beliefs), rarities)

    def __getitem__(self, chosen: Ints) -> "Asked":
        parts = self.rows[chosen], self.beliefs[chosen], self.features[chosen]
        return Asked(*parts, self.rarities[chosen])

    def queries(self, column: int, variances: Floats, usual: float) -> Queries:
        values, keys = compared(self.features, self.rows, column)
        rarities = np.delete(self.rarities, column, axis=1)
        return Queries(values, keys, rarities, np.log(variances / usual + 0.02))


def compared(features: Floats, rows: Rows, column: int) -> tuple[Floats, Floats]:
    """The values and keys by which the smoother compares rows. Labels have only keys."""
    values, numbers = np.zeros_like(rows.keys), rows.plain.shape[1]
    values[:, :numbers] = features[:, :numbers]
    return np.delete(values, column, axis=1), np.delete(rows.keys, column, axis=1)


def neighbours(
    coding: NumberCoding | LabelCoding, features: Floats, rows: Rows, column: int, leaves: Leaves
) -> list[Neighbours]:
    values, keys = compared(features, rows, column)
    labels = len(coding.order) if isinstance(coding, LabelCoding) else 0
    outcomes = rows.keys[:, column].astype(np.int32 if labels else np.float32)
    return [Neighbours.of(values[at], keys[at], outcomes[at], labels) for at in leaves.slices]


@dataclass(frozen=True, eq=False)
class Prepared:
    """What a column's kernels compare against, leaf by leaf. It is rebuilt rather than stored."""

    ridges: list[list[tuple[Floats, Floats]]]
    neighbours: list[Neighbours]


@stored("table.column")
@dataclass(frozen=True, eq=False)
class ColumnModel:
    column: int
    """Its place in the panel."""
    rows: Ints
    """The rows of the support that the kernels compare against, in the order of the leaves."""
    fills: Floats
    """The features of those rows' gaps, as expected without this column."""
    leaves: Leaves
    ridges: tuple[Ridge, ...]
    blend: Blend
    smoother: Smoother | None
    usual_variance: float
    spread: Spread | None

    def prepared(self, support: Support) -> Prepared:
        coding, rows = support.density.coding, support.rows[self.rows]
        features = support.features[self.rows]
        features[rows.gaps[:, coding.owners]] = self.fills
        ridges = [ridge.prepared(features, self.leaves) for ridge in self.ridges]
        if self.smoother is None:
            return Prepared(ridges, [])
        own = coding[self.column]
        return Prepared(ridges, neighbours(own, features, rows, self.column, self.leaves))

    def estimate(
        self, density: Density, prepared: Prepared, asked: Asked, wide: Floats | None
    ) -> Estimate:
        """`wide` is the candidate from all the table's columns, if they fill several panels."""
        coding = density.coding[self.column]
        guesses, each = density.candidates(asked.beliefs, self.column)
        variances = density.variances(each, self.column)
        groups = list(by_leaf(self.leaves.find(asked.features)))
        ridges = np.empty((len(self.ridges), *guesses.shape[1:]))
        for ridge, own, predictions in zip(self.ridges, prepared.ridges, ridges, strict=True):
            for leaf, rows in groups:
                predictions[rows] = ridge.predict(asked.features[rows], leaf, own[leaf])
        candidates = gathered(coding, guesses, wide, list(ridges))
        prior = in_full(coding, self.blend(candidates, variances))
        smoothed = None
        if self.smoother is not None:
            queries = asked.queries(self.column, variances, self.usual_variance)
            smoothed = Smoothed.empty(*prior.shape)
            for leaf, rows in groups:
                smoothed.put(rows, self.smoother.smooth(queries[rows], prepared.neighbours[leaf]))
        return finished(coding, self.spread, candidates, each, prior, smoothed)


def gathered(
    coding: NumberCoding | LabelCoding, guesses: Floats, wide: Floats | None, ridges: list[Floats]
) -> Floats:
    """Candidates by rows by outputs: the column's own mean, the bags, the wide one, the ridges."""
    mean, others = np.zeros(guesses.shape[1:]), ridges if wide is None else [wide, *ridges]
    if isinstance(coding, LabelCoding):
        mean += coding.spread_out(np.ones((1, 1)), coding.classes)
        others = [as_chances(scores) for scores in others]
    return np.array([mean, *guesses, *others])


def in_full(coding: NumberCoding | LabelCoding, blended: Floats) -> Floats:
    """For labels, from the chances of classes to those of all ranks."""
    return coding.spread_out(blended) if isinstance(coding, LabelCoding) else blended


def finished(
    coding: NumberCoding | LabelCoding,
    spread: Spread | None,
    candidates: Floats,
    variances: Floats,
    prior: Floats,
    smoothed: Smoothed | None,
) -> Estimate:
    """The last steps, which held-out cells and real gaps share."""
    final = prior if smoothed is None else smoothed.applied(prior)
    source = np.full(len(final), Source.MODEL, np.int8)
    if isinstance(coding, LabelCoding):
        return Estimate(coding.scores(final), source)
    assert spread is not None
    sizes = spread(clues(candidates[1:], variances, final[:, 0], smoothed))
    with np.errstate(over="ignore"):
        sizes = np.clip(sizes * coding.scale * coding.unit, 1e-300, 1e307)
    return Estimate(coding.codes(final), source, sizes)
