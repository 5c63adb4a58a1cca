"""Codes in the coordinates that the table's models work in, whatever their units."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from statistics import NormalDist

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.spaces import Categorical, Number
from kernfill.storable import stored

CLASSES = 64
"""Mixtures and ridges tell this many labels apart; the last class pools all rarer labels."""

_LABEL_FEATURES = 32
_FARTHEST = 1e3
_RANK_SHARE = 0.6
_KNOTS = 128


@stored("table.number-coding")
@dataclass(frozen=True, eq=False)
class NumberCoding:
    """A number three ways: *plain* (standardised), *warped* toward a Gaussian, and as a feature."""

    unit: float
    """Codes are divided by this first, so that no square overflows."""
    centre: float
    scale: float
    corner: float
    softness: float
    """warped = (asinh((plain − corner) / softness) − offset) / rate. With no softness, plain."""
    rate: float
    offset: float
    knots: Floats
    """Warped values from the least to the greatest, and under them their standardised ranks."""
    limits: tuple[float, float]
    """The codes that no estimate passes."""

    @classmethod
    def of(cls, seen: Floats, space: Number) -> "NumberCoding":
        unit = float(np.abs(seen).max()) or 1.0
        shrunk = np.sort(seen) / unit
        constant = shrunk[0] == shrunk[-1]
        centre, scale = (shrunk[0], 1.0) if constant else (shrunk.mean(), shrunk.std())
        plain = (shrunk - centre) / scale
        corner, softness = (0.0, 0.0) if constant else _best_bend(plain)
        bent = np.arcsinh((plain - corner) / softness) if softness else plain
        rate, offset = (bent.std(), bent.mean()) if softness else (1.0, 0.0)
        warped = (bent - offset) / rate
        values = np.unique(warped[np.linspace(0, len(seen) - 1, _KNOTS).round().astype(int)])
        knots = np.array([values, (_mid_ranks(warped, values) - 0.5) * 12**0.5])
        # An extreme that many cells share, such as the zero of an amount, is a limit in practice.
        low, high = (
            float(end) if constant or np.sum(seen == end) >= max(5, len(seen) / 20) else bound
            for end, bound in zip((seen.min(), seen.max()), space.bounds, strict=True)
        )
        bend = corner, softness, float(rate), float(offset)
        return cls(unit, float(centre), float(scale), *bend, knots, (low, high))

    def plain(self, codes: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.clip((codes / self.unit - self.centre) / self.scale, -_FARTHEST, _FARTHEST)

    def warped(self, plain: Floats) -> Floats:
        if not self.softness:
            return np.clip(plain, self.knots[0, 0] - 5, self.knots[0, -1] + 5)
        return (np.arcsinh((plain - self.corner) / self.softness) - self.offset) / self.rate

    def feature(self, warped: Floats) -> Floats:
        """Mostly the rank, which spreads crowded values; partly the value, for the tails."""
        return (1 - _RANK_SHARE) * warped + _RANK_SHARE * np.interp(warped, *self.knots)

    def unwarped(self, moments: Floats) -> tuple[Floats, Floats]:
        """The plain mean and, to first order, variance, from `gaussians.expectations`."""
        mean, square, mean_sinh = moments.astype(np.float64)
        variance = np.maximum(square - mean**2, 1e-6)
        if not self.softness:
            return mean, variance
        slope = self.softness * self.rate * np.hypot(1, mean_sinh)
        return self.corner + self.softness * mean_sinh, variance * slope**2

    def codes(self, plain: Floats) -> Floats:
        largest = np.finfo(float).max
        with np.errstate(over="ignore"):
            codes = (plain * self.scale + self.centre) * self.unit
        return np.clip(codes, max(self.limits[0], -largest), min(self.limits[1], largest))


def _mid_ranks(ordered: Floats, values: Floats) -> Floats:
    ends = np.searchsorted(ordered, values) + np.searchsorted(ordered, values, side="right")
    return ends / (2 * len(ordered))


def _best_bend(ordered: Floats) -> tuple[float, float]:
    """The corner and softness that make the straightest normal plot; (0, 0) for no bend."""
    sample = ordered[np.linspace(0, len(ordered) - 1, min(len(ordered), 1000)).round().astype(int)]
    scores = np.array([NormalDist().inv_cdf(rank) for rank in _mid_ranks(sample, sample).tolist()])
    corners = (sample[0], np.median(sample), sample[-1])
    bends = [(float(corner), softness) for corner in corners for softness in (0.1, 0.3, 1.0, 3.0)]
    shapes = [np.arcsinh((sample - corner) / softness) for corner, softness in bends]
    straightness = np.corrcoef([scores, sample, *shapes])[0, 1:]
    straightness[0] += 0.003
    # Rounding keeps ties from being broken by the column's units.
    return [(0.0, 0.0), *bends][int(straightness.round(9).argmax())]


@stored("table.label-coding")
@dataclass(frozen=True, eq=False)
class LabelCoding:
    """Labels by *rank*, the commonest first. One that the fit never saw counts as a gap."""

    order: Ints
    """The code of each rank."""
    counts: Ints
    size: int
    """The labels of the space, seen or not."""

    @classmethod
    def of(cls, seen: Floats, space: Categorical) -> "LabelCoding":
        counts = np.bincount(seen.astype(np.intp), minlength=len(space.labels))
        order = np.lexsort((np.array([str(label) for label in space.labels]), -counts))
        order = order[: np.count_nonzero(counts)]
        return cls(order, counts[order], len(space.labels))

    @property
    def classes(self) -> int:
        return min(len(self.order), CLASSES)

    @cached_property
    def _rank_of_code(self) -> Ints:
        ranks = np.full(self.size + 1, -1, np.int32)
        ranks[self.order] = np.arange(len(self.order))
        return ranks

    def ranks(self, codes: Floats) -> Ints:
        return self._rank_of_code[np.where(np.isnan(codes), -1, codes).astype(np.intp)]

    def indicators(self, ranks: Ints) -> Floats:
        """Of the classes."""
        return np.eye(self.classes, dtype=np.float32)[np.minimum(ranks, self.classes - 1)]

    @cached_property
    def features(self) -> Floats:
        """A row a rank, about equally far apart: indicators, or random bits if there are many."""
        count = len(self.order)
        if count <= _LABEL_FEATURES:
            return 2 * np.eye(2, 1) if count == 2 else np.eye(count)
        bits = np.random.RandomState(0).randint(2, size=(count, _LABEL_FEATURES))
        return bits * 4 / _LABEL_FEATURES

    @cached_property
    def class_features(self) -> Floats:
        last = self.classes - 1
        pooled = np.average(self.features[last:], axis=0, weights=self.counts[last:])
        return np.vstack([self.features[:last], pooled])

    def spread_out(self, chances: Floats, size: int | None = None) -> Floats:
        """Share the last chance among the rarer ranks (or with `size`, classes) by frequency."""
        last, size = chances.shape[1] - 1, size or len(self.order)
        counts = np.append(self.counts[last : size - 1], self.counts[size - 1 :].sum())
        shares = (counts / counts.sum()).astype(chances.dtype)
        return np.hstack([chances[:, :last], chances[:, last:] * shares])

    def scores(self, chances: Floats) -> Floats:
        """From the order of ranks to that of the space."""
        scores = np.zeros((len(chances), self.size), chances.dtype)
        scores[:, self.order] = chances
        return scores


@dataclass(frozen=True, eq=False)
class Rows:
    """Coded rows. Columns count through the numbers, then the labels."""

    plain: Floats
    warped: Floats
    ranks: Ints

    def __len__(self) -> int:
        return len(self.plain)

    def __getitem__(self, chosen: Bools | Ints | slice) -> "Rows":
        return Rows(self.plain[chosen], self.warped[chosen], self.ranks[chosen])

    @cached_property
    def gaps(self) -> Bools:
        return np.hstack([np.isnan(self.plain), self.ranks < 0])

    @cached_property
    def keys(self) -> Floats:
        """Equal where cells are equal, and NaN in gaps."""
        ranks = np.where(self.ranks < 0, np.nan, self.ranks)
        return np.hstack([self.plain, ranks], dtype=np.float32)

    def blanked(self, hidden: Bools) -> "Rows":
        """With more gaps: a flag a cell, or a flag a column."""
        numbers, labels = np.split(hidden, [self.plain.shape[1]], axis=-1)
        plain, warped = (np.where(numbers, np.nan, part) for part in (self.plain, self.warped))
        return Rows(plain, warped, np.where(labels, -1, self.ranks))


@stored("table.coding")
@dataclass(frozen=True, eq=False)
class Coding:
    """The codings of a panel's columns, numbers first."""

    numbers: tuple[NumberCoding, ...]
    labels: tuple[LabelCoding, ...]

    def __len__(self) -> int:
        return len(self.numbers) + len(self.labels)

    def __getitem__(self, column: int) -> NumberCoding | LabelCoding:
        count = len(self.numbers)
        return self.numbers[column] if column < count else self.labels[column - count]

    def rows(self, codes: Floats) -> Rows:
        plain, warped = np.empty((2, len(codes), len(self.numbers)), np.float32)
        ranks = np.empty((len(codes), len(self.labels)), np.int32)
        for column, number in enumerate(self.numbers):
            exact = number.plain(codes[:, column])
            plain[:, column], warped[:, column] = exact, number.warped(exact)
        for column, label in enumerate(self.labels):
            ranks[:, column] = label.ranks(codes[:, len(self.numbers) + column])
        return Rows(plain, warped, ranks)

    @cached_property
    def edges(self) -> Ints:
        """Where each label column's classes begin, when all are numbered through."""
        return np.cumsum([0, *(label.classes for label in self.labels)])

    @cached_property
    def class_slices(self) -> list[slice]:
        return [slice(start, stop) for start, stop in pairwise(self.edges.tolist())]

    def classes(self, rows: Rows) -> Ints:
        classes = np.minimum(rows.ranks, CLASSES - 1) + self.edges[:-1]
        return np.where(rows.ranks < 0, -1, classes).astype(np.int32)

    @cached_property
    def owners(self) -> Ints:
        """The column of each feature."""
        widths = [1] * len(self.numbers) + [label.features.shape[1] for label in self.labels]
        return np.repeat(np.arange(len(widths)), widths)

    def features(self, rows: Rows, means: Floats, chances: Floats) -> Floats:
        """What kernels compare. A gap has its expected warped value, or its mean embedding."""
        warped = np.where(np.isnan(rows.warped), means, rows.warped)
        parts = [number.feature(own) for number, own in zip(self.numbers, warped.T, strict=True)]
        for label, ranks, at in zip(self.labels, rows.ranks.T, self.class_slices, strict=True):
            part = label.features[ranks]
            part[ranks < 0] = chances[ranks < 0, at] @ label.class_features
            parts.append(part)
        return np.column_stack(parts).astype(np.float32)
