"""A column's estimate put together from those of its series, and the table learner's part in it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.spaces import Categorical, Scalar
from kernfill.data.table import Table
from kernfill.learners.base import Estimate, TablePredictor
from kernfill.learners.series.channels import Channel
from kernfill.learners.series.layout import Layout
from kernfill.learners.tabular.predictor import in_space
from kernfill.numerics.parallel import Resources
from kernfill.storable import stored


@stored("series.row-model")
@dataclass(frozen=True, eq=False)
class RowModel:
    """The table learner, which fills a cell from the rest of its row."""

    columns: Ints
    predictor: TablePredictor

    def estimates(self, codes: Floats, wanted: Bools, resources: Resources) -> dict[int, Estimate]:
        found = self.predictor.estimate(codes[:, self.columns], wanted[:, self.columns], resources)
        return dict(zip(self.columns.tolist(), found, strict=True))


@dataclass(frozen=True, eq=False)
class Gaps:
    """Some gaps of one column, with what is known of them apart from the experts' opinions."""

    positions: Ints
    nearest: Floats
    """Gaps by 2: the codes of the two nearest observed cells, the nearer first; NaN if none."""
    by_row: Estimate | None
    has_row: Bools
    """Where `by_row`, the table learner's estimate, holds."""

    @classmethod
    def of(
        cls,
        positions: Ints,
        codes: Floats,
        layout: Layout,
        past_only: bool,
        by_row: tuple[Estimate, Bools] | None,
    ) -> "Gaps":
        """`codes` (positions,) are the column's."""
        near = layout.neighbours(~np.isnan(codes), positions, past_only=past_only)
        nearest = np.where(near.rows[:, :2] < 0, np.nan, codes[near.rows[:, :2]])
        nearest = np.where(near.share[:, None] > 0.5, nearest[:, ::-1], nearest)
        return cls(positions, nearest, *(by_row or (None, np.zeros(len(positions), bool))))

    def __getitem__(self, chosen: Ints | slice) -> "Gaps":
        by_row = None if self.by_row is None else self.by_row[chosen]
        return Gaps(self.positions[chosen], self.nearest[chosen], by_row, self.has_row[chosen])

    @classmethod
    def stacked(cls, parts: Sequence["Gaps"]) -> "Gaps":
        by_row = [own.by_row for own in parts if own.by_row is not None]
        return cls(
            np.concatenate([own.positions for own in parts]),
            np.concatenate([own.nearest for own in parts]),
            Estimate.stacked(by_row) if by_row else None,
            np.concatenate([own.has_row for own in parts]),
        )

    def outside(self, channel: Channel, space: Scalar) -> tuple[Floats, Floats] | None:
        """The table learner's estimate and spread on a series' plain scale, or NaN."""
        if self.by_row is None:
            return None
        spread = np.ones(len(self.positions)) if self.by_row.spread is None else self.by_row.spread
        if channel.label is None:
            mean = channel.plain(self.by_row.scores[:, 0].astype(np.float64))
            spread = spread / channel.slope(mean)
        else:
            chance = self._chances(space, np.array([channel.label]))[:, 0]
            mean = (chance - channel.centre) / channel.deviation
            spread = np.sqrt(chance * (1 - chance) + 1e-3) / channel.deviation
        return np.where(self.has_row, mean, np.nan), np.where(self.has_row, spread, np.nan)

    def estimate(
        self, space: Scalar, channels: Sequence[Channel], fills: Floats, spreads: Floats | None
    ) -> Estimate:
        """From the plain `fills` and `spreads` (series, gaps) of the column's `channels`."""
        source = np.zeros(len(self.positions), np.int8)
        values = np.array([own.in_units(fill) for own, fill in zip(channels, fills, strict=True)]).T
        if not isinstance(space, Categorical):
            return Estimate(
                values,
                source,
                None if spreads is None else spreads[0] * channels[0].slope(fills[0]),
            )
        common = np.array([channel.label for channel in channels])
        chances = self._chances(space, np.arange(len(space.labels))) + 1e-4
        for codes, weight in zip(self.nearest.T, (0.6, 0.4), strict=True):
            known = np.flatnonzero(~np.isnan(codes))
            chances[known, codes[known].astype(np.intp)] += weight
        # The rarer labels share what the common ones leave, as the neighbours and the row suggest.
        values = np.clip(values, 1e-4, 1)
        chances[:, common] = 0
        chances *= np.maximum(1 - values.sum(1), 1e-4)[:, None] / (
            chances.sum(1, keepdims=True) + 1e-12
        )
        chances[:, common] = values
        return in_space(space, Estimate(chances / chances.sum(axis=1, keepdims=True), source))

    def _chances(self, space: Scalar, labels: Ints) -> Floats:
        """Gaps by `labels`, according to the table learner."""
        if self.by_row is None:
            return np.zeros((len(self.positions), len(labels)), np.float32)
        chances = (
            np.clip(self.by_row.scores[:, labels], 0, 1)
            if space.one_hot
            else np.equal.outer(self.by_row.decoded(space), labels).astype(np.float32)
        )
        return chances * self.has_row[:, None]


def without_structure(table: Table, columns: Ints) -> Table:
    names, spaces = (tuple(own[at] for at in columns) for own in (table.names, table.spaces))
    return Table(names, spaces, table.codes[:, columns])
