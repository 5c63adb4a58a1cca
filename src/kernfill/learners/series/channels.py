"""Columns as standardised series of numbers: one for a number, and one for each common label."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.data.spaces import Categorical, Date, Ratio, Scalar
from kernfill.data.table import Table
from kernfill.learners.series.layout import Layout
from kernfill.storable import stored

_MOST_LABELS = 12
"""Rarer labels get no series of their own: they are filled from their neighbours."""
_POWERS = (0.5, 0.25, 0.01)
_WORTH_A_POWER = 0.02
"""In log likelihood a cell. A power bends sums between columns, so it must earn its place."""
_MOST_PAIRS = 20_000
_LARGEST_LOGARITHM = 100.0
_NEAR_ZERO = 3.0
_WIDEST_ZONE = 0.6
_FARTHEST = 1e4
"""In standard deviations: keeps a wild value of a later file within float32."""


@stored("series.channel")
@dataclass(frozen=True)
class Channel:
    """Has two standardised scales: `plain`, and `warped` by a power that evens out variance."""

    column: int
    label: int | None
    """The label whose indicator this is."""
    centre: float
    deviation: float
    power: float = 1.0
    softening: float = 1.0
    """Added before taking the power, in standard deviations."""
    warped_centre: float = 0.0
    warped_deviation: float = 1.0
    least: float | None = None
    """Given if the codes are logarithms and the series is their exponential: its lowest fill."""

    @classmethod
    def of_number(cls, column: int, codes: Floats, layout: Layout) -> "Channel":
        """`codes` (positions,) are in the layout's order."""
        known = ~np.isnan(codes)
        seen = codes[known]
        size = float(np.abs(seen).max())
        centre, deviation = size * float(np.mean(seen / size)), size * float(np.std(seen / size))
        values = seen / deviation
        if values.min() < 0:
            return cls(column, None, centre, deviation)
        rows = np.flatnonzero(known)[:: 1 + len(seen) // _MOST_PAIRS]
        nearest = layout.neighbours(known, rows).rows[:, 0]
        pairs = codes[np.array([rows, nearest])[:, nearest >= 0]] / deviation
        pairs = pairs[:, (pairs > 0).all(axis=0) & (pairs[0] != pairs[1])]
        if pairs.shape[1] < 20:
            return cls(column, None, centre, deviation)
        softening = max(float(np.quantile(values[values > 0], 0.01)) / 2, 1e-6)
        middles = np.log(pairs.mean(axis=0) + softening).mean()

        def likelihood(power: float) -> float:
            """Of Laplace steps between neighbours, on the scale of the values."""
            steps = np.abs(np.diff(_bent(pairs, power, softening), axis=0))
            return float((power - 1) * middles - np.log(steps.mean() + 1e-300))

        power, price = 1.0, _WORTH_A_POWER + 2 / pairs.shape[1]
        for lower in _POWERS:
            if likelihood(lower) > likelihood(power) + price:
                power = lower
        bent = _bent(values, power, softening)
        return cls(
            column, None, centre, deviation, power, softening, float(bent.mean()), float(bent.std())
        )

    @classmethod
    def of_logarithms(cls, column: int, codes: Floats, layout: Layout) -> "Channel":
        """On the values' own scale if a root evens out their steps better than the logarithm."""
        if np.nanmax(np.abs(codes)) < _LARGEST_LOGARITHM:
            own = cls.of_number(column, np.exp(codes), layout)
            if _POWERS[-1] < own.power < 1:
                return replace(own, least=float(np.exp(np.nanmin(codes))) / 2)
        return cls.of_number(column, codes, layout)

    @property
    def zero(self) -> float:
        """On the plain scale: the zero of a quantity that is near it, or else the mean."""
        zero = -self.centre / self.deviation
        return zero if -_NEAR_ZERO < zero < 0 else 0.0

    def plain(self, codes: Floats) -> Floats:
        """From its column's codes."""
        if self.label is not None:
            codes = np.where(np.isnan(codes), np.nan, codes == self.label)
        elif self.least is not None:
            codes = np.exp(np.minimum(codes, 2 * _LARGEST_LOGARITHM))
        return np.clip(codes / self.deviation - self.centre / self.deviation, -_FARTHEST, _FARTHEST)

    def in_units(self, plain: Floats) -> Floats:
        """Of its column's codes."""
        values = self.centre + self.deviation * plain
        return values if self.least is None else np.log(np.maximum(values, self.least))

    def slope(self, plain: Floats) -> Floats | float:
        """Of `in_units`."""
        if self.least is None:
            return self.deviation
        return self.deviation / np.exp(self.in_units(plain))

    def warped(self, plain: Floats) -> Floats:
        if self.power == 1:
            return plain
        bent = _bent(plain + self.centre / self.deviation, self.power, self.softening)
        return (bent - self.warped_centre) / self.warped_deviation

    def unwarped(self, warped: Floats) -> Floats:
        if self.power == 1:
            return warped
        bent = self.warped_centre + self.warped_deviation * warped
        raised = np.minimum(np.abs(bent) * self.power + self.softening**self.power, 1e6**self.power)
        values: Floats = np.sign(bent) * (raised ** (1 / self.power) - self.softening)
        return values - self.centre / self.deviation


def warped_values(channels: Sequence[Channel], codes: Floats, order: Ints) -> Floats:
    """Series by positions, from the table's `codes` and the layout's `order`."""
    values = np.empty((len(channels), len(order)))
    for series, channel in zip(values, channels, strict=True):
        series[:] = channel.warped(channel.plain(codes[order, channel.column]))
    return values


def unwarped_values(channels: Sequence[Channel], values: Floats) -> Floats:
    return np.array([own.unwarped(series) for own, series in zip(channels, values, strict=True)])


def series_by_column(channels: Sequence[Channel]) -> dict[int, list[int]]:
    found: dict[int, list[int]] = {}
    for series, channel in enumerate(channels):
        found.setdefault(channel.column, []).append(series)
    return found


def channels_of(table: Table, layout: Layout) -> tuple[Channel, ...]:
    """By the columns' names, so that their order changes nothing. Keys and constants have none."""
    channels, keys = [], key_columns(table)
    for column in np.argsort(table.names, kind="stable").tolist():
        codes = table.codes[layout.order, column]
        seen = codes[~np.isnan(codes)]
        if column in keys or not len(seen) or seen.min() == seen.max():
            continue
        if not isinstance(table.spaces[column], Categorical):
            logarithms = isinstance(table.spaces[column], Ratio)
            make = Channel.of_logarithms if logarithms else Channel.of_number
            channels.append(make(column, codes, layout))
            continue
        labels, first, counts = np.unique(seen, return_index=True, return_counts=True)
        common = np.lexsort((first, -counts))[: 1 if len(labels) == 2 else _MOST_LABELS]
        for label, share in zip(labels[common], (counts[common] / len(seen)).tolist(), strict=True):
            channels.append(Channel(column, int(label), share, (share * (1 - share)) ** 0.5))
    return tuple(channels)


def key_columns(table: Table) -> list[int]:
    """The columns that hold the time and the coordinates themselves."""
    time, place = table.structure.time, table.structure.place
    keys = [*([] if time is None else [time]), *([] if place is None else place.T)]

    def is_key(codes: Floats, space: Scalar) -> bool:
        # A column of dates may keep local time.
        slack = _WIDEST_ZONE if isinstance(space, Date) else 0.0
        return any(np.allclose(codes, key, rtol=1e-12, atol=slack, equal_nan=True) for key in keys)

    pairs = enumerate(zip(table.codes.T, table.spaces, strict=True))
    return [column for column, (codes, space) in pairs if space.ordered and is_key(codes, space)]


def _bent(values: Floats, power: float, softening: float) -> Floats:
    """Box and Cox's transformation, mirrored for negative values, which a later file may hold."""
    bent: Floats = np.sign(values) * ((np.abs(values) + softening) ** power - softening**power)
    return bent / power
