"""What the gate sees of a gap: the candidates for it, and features that tell which to trust."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.learners.series.channels import Channel
from kernfill.learners.series.experts import Opinion
from kernfill.learners.series.layout import Layout

_FARTHEST_CANDIDATE = 12.0
"""In units of a gap's scale. A hopeless candidate, however small its weight, would spoil a fill."""
_REACHES = (8, 32, 128)
_TINY = 1e-9
KINDS = 5
PLAIN_CANDIDATES = 3
"""The last candidates: interpolation, and the two values that it joins."""


@dataclass(frozen=True, eq=False)
class Cases:
    """One entry a gap. Values are on their channel's plain scale."""

    channels: Ints
    kinds: Ints
    """Below `KINDS`: whether the row is empty, and whether the gap is far from an observation. The
    last kind has nothing to interpolate."""
    baseline: Floats
    centre: Floats
    scale: Floats
    """About the size of the centre's error."""
    deviation: Floats
    """The standard deviation that the surest expert claims."""
    candidates: Floats
    """Gaps by candidates, from the centre and over the scale."""
    features: Floats

    def __getitem__(self, chosen: Ints) -> "Cases":
        return Cases(*(getattr(self, field.name)[chosen] for field in fields(self)))

    @classmethod
    def stacked(cls, parts: Sequence["Cases"]) -> "Cases":
        return cls(
            *(np.concatenate([getattr(own, field.name) for own in parts]) for field in fields(cls))
        )


@dataclass(frozen=True, eq=False)
class Evidence:
    channels: tuple[Channel, ...]
    values: Floats
    """Warped, series by positions."""
    layout: Layout
    opinions: Sequence[Opinion]
    periods: tuple[float, ...]
    past_only: bool

    @cached_property
    def _rows(self) -> Floats:
        """Features by positions: how much of a row is observed, and how surprising it is."""
        seen = ~np.isnan(self.values)
        count = seen.sum(axis=0)
        surprises = np.arcsinh(
            np.nan_to_num(self.opinions[0].residuals(self.values)), dtype=np.float32
        )
        features = [count / len(seen), count == 0, surprises.sum(axis=0) / (count + 1)]
        features.append((np.abs(surprises).sum(axis=0) + 0.6) / (count + 1))
        for period in self.periods:
            angle = 2 * np.pi * self.layout.time / period
            features += [np.cos(angle), np.sin(angle)]
        return np.array(features, dtype=np.float32)

    def _surroundings(self, values: Floats, gaps: Ints, middle: Floats, width: Floats) -> Floats:
        """Features by gaps: the level and the scatter of the observed values on each side."""
        known = np.flatnonzero(~np.isnan(values))
        sums = np.pad(np.cumsum([values[known], values[known] ** 2], axis=1), ((0, 0), (1, 0)))
        at, groups = np.searchsorted(known, gaps), self.layout.groups[gaps]
        first, last = (np.searchsorted(known, self.layout.bounds[groups + side]) for side in (0, 1))
        features = []
        for reach in _REACHES:
            for edge in (np.maximum(at - reach, first), np.minimum(at + reach, last))[
                : 2 - self.past_only
            ]:
                mean, square = (sums[:, edge] - sums[:, at]) / np.where(edge == at, 1, edge - at)
                features.append(np.arcsinh((mean - middle) / width) * (edge != at))
                features.append(np.arcsinh(np.sqrt(np.maximum(square - mean**2, 0)) / width))
        return np.array(features)

    def cases(self, series: int, gaps: Ints, outside: tuple[Floats, Floats] | None) -> Cases:
        """`outside` is the table learner's plain estimate and spread, NaN where it has none."""
        channel, values = self.channels[series], self.values[series]
        near = self.layout.neighbours(~np.isnan(values), gaps, past_only=self.past_only)
        exists = near.rows.T >= 0
        around = np.where(exists, values[near.rows.T], 0)
        means = np.array([own.mean[series, gaps] for own in self.opinions])
        deviations = np.sqrt(
            [
                own.variance[series, gaps]
                for own in self.opinions
                if own.knows_variance and own.variance is not None
            ]
        )
        misses = np.array(
            [(around - own.mean[series][near.rows.T]) * exists for own in self.opinions], np.float32
        )
        deviation = deviations.min(axis=0)
        recent = (np.abs(misses).sum(axis=1) + 0.5 * deviation) / (exists.sum(axis=0) + 0.5)

        middle = np.median(means, axis=0)
        centre = channel.unwarped(middle)
        slope = (channel.unwarped(middle + deviation) - channel.unwarped(middle - deviation)) / (
            2 * deviation
        )
        plain = np.where(exists, channel.unwarped(around), centre)
        first, second = np.where(exists[:2], plain[:2], plain[1::-1])
        line = first + (second - first) * near.share
        candidates = [*channel.unwarped(means)]
        if outside is not None:
            candidates.append(np.where(np.isnan(outside[0]), centre, outside[0]))
        offsets = np.array([*candidates, line, first, second]) - centre
        width = (deviation + recent.min(axis=0)) / 2
        scale = slope * width + np.abs(offsets[:-2]).mean(axis=0) / 4 + _TINY
        offsets = (offsets / scale).astype(np.float32)

        distances = near.distances.T
        if not near.along_time:
            distances = distances * np.sqrt(len(self.layout))
        features = [
            np.arcsinh(offsets),
            np.arcsinh(((plain[2:] - centre) / scale).astype(np.float32)),
            np.log(deviations / width),
            np.log(recent / width + 0.01),
            np.arcsinh(misses[0, :2] / width),
            np.log(np.minimum(distances[:4], 1e4) + 0.1) * exists[:4],
            exists[:2],
            [np.log(scale), np.log(width), np.arcsinh(middle), near.share],
            (plain[:2] == plain[2:4]) & exists[2:4],
            [(first == second) & exists[:2].all(axis=0)],
            self._rows[:, gaps],
        ]
        if near.along_time:
            features.append(self._surroundings(values, gaps, middle, width))
        if outside is not None:
            features.append(
                [np.isnan(outside[0]), np.nan_to_num(np.log(outside[1] / scale + _TINY))]
            )
        kinds = 2 * (self._rows[0, gaps] == 0) + (near.distances[:, :2].min(axis=1) > 1.5)
        return Cases(
            np.full(len(gaps), series),
            np.where(exists[:2].any(axis=0) & near.along_time, kinds, KINDS - 1),
            np.where(exists[:2].any(axis=0), line, 0.0),
            centre,
            scale,
            slope * deviation + _TINY,
            np.clip(offsets, -_FARTHEST_CANDIDATE, _FARTHEST_CANDIDATE).T,
            np.concatenate(features, dtype=np.float32).T,
        )
