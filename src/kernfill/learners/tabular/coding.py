"""Codes in the coordinates that the table's models work in, whatever their units."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import NDArray

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.spaces import Scalar
from kernfill.numerics.linalg.compiled import compiled
from kernfill.numerics.standardising import magnitude
from kernfill.storable import stored

_FARTHEST = 1e3  # deviations; guards float32. Saved models depend on it: do not change it
_LARGEST = float(np.finfo(float).max)
_KNOTS = 128  # of the rank transform: finer steps than this change no kernel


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
    rank_share: float = 0.6
    """Of a feature. The rank spreads crowded values, and the value itself keeps the tails."""

    @classmethod
    def of(cls, seen: Floats, bounds: tuple[float, float]) -> "NumberCoding":
        unit = float(magnitude(seen))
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
            for end, bound in zip((seen.min(), seen.max()), bounds, strict=True)
        )
        bend = corner, softness, float(rate), float(offset)
        return cls(unit, float(centre), float(scale), *bend, knots, (low, high))

    def plain(self, codes: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.clip((codes / self.unit - self.centre) / self.scale, -_FARTHEST, _FARTHEST)

    def unwarped(self, moments: Floats) -> tuple[Floats, Floats]:
        """The plain mean and, to first order, variance, from `gaussians.expectations`."""
        mean, square, mean_sinh = moments.astype(np.float64)
        variance = np.maximum(square - mean**2, 1e-6)
        if not self.softness:
            return mean, variance
        slope = self.softness * self.rate * np.hypot(1, mean_sinh)
        return self.corner + self.softness * mean_sinh, variance * slope**2

    def codes(self, plain: Floats) -> Floats:
        with np.errstate(over="ignore"):
            codes = (plain * self.scale + self.centre) * self.unit
        return codes.clip(max(self.limits[0], -_LARGEST), min(self.limits[1], _LARGEST))

    def targets(self, keys: Floats) -> Floats:
        return keys[:, None]

    def spread_out(self, blended: Floats) -> Floats:
        return blended

    signal, from_signal, size = plain, targets, 1


def _mid_ranks(ordered: Floats, values: Floats) -> Floats:
    ends = np.searchsorted(ordered, values) + np.searchsorted(ordered, values, side="right")
    return ends / (2 * len(ordered))


def _best_bend(ordered: Floats) -> tuple[float, float]:
    """The corner and softness that make the straightest normal plot; (0, 0) for no bend."""
    from scipy.special import ndtri

    sample = ordered[np.linspace(0, len(ordered) - 1, min(len(ordered), 1000)).round().astype(int)]
    scores = ndtri(_mid_ranks(sample, sample))
    corners = (sample[0], np.median(sample), sample[-1])
    bends = [(float(corner), softness) for corner in corners for softness in (0.1, 0.3, 1.0, 3.0)]
    shapes = [np.arcsinh((sample - corner) / softness) for corner, softness in bends]
    straightness = np.corrcoef([scores, sample, *shapes])[0, 1:]
    straightness[0] += 0.003  # a bend must gain this much, since it spoils linear relations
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
    most_classes: int = 64
    """Mixtures and ridges, whose cost grows with the classes, pool all rarer labels in the last."""
    most_features: int = 32
    """Kernels cost time for each, and random bits keep more labels about as far apart."""

    @classmethod
    def of(cls, seen: Floats, labels: Sequence[Hashable]) -> "LabelCoding":
        counts = np.bincount(seen.astype(np.intp), minlength=len(labels))
        order = np.lexsort((np.array([str(label) for label in labels]), -counts))
        order = order[: np.count_nonzero(counts)]
        return cls(order, counts[order], len(labels))

    @property
    def classes(self) -> int:
        return min(len(self.order), self.most_classes)

    @cached_property
    def _rank_of_code(self) -> Ints:
        ranks = np.full(self.size + 1, -1, np.int32)
        ranks[self.order] = np.arange(len(self.order))
        return ranks

    def ranks(self, codes: Floats) -> Ints:
        return self._rank_of_code[np.where(np.isnan(codes), -1, codes).astype(np.intp)]

    def targets(self, keys: Floats | Ints) -> Floats:
        """Rows by the indicators of the classes, from ranks."""
        classes = np.minimum(keys, self.classes - 1).astype(np.intp)
        return np.eye(self.classes, dtype=np.float32)[classes]

    def signal(self, codes: Floats) -> Floats:
        """One standardised number a cell: whether it has the commonest label."""
        ranks, (share, deviation) = self.ranks(codes), self._commonest
        return np.where(ranks < 0, np.nan, ((ranks == 0) - share) / deviation)

    def from_signal(self, signal: Floats) -> Floats:
        chance = self._commonest[0] + self._commonest[1] * signal[:, None]
        both = np.hstack([chance, 1 - chance])
        return self.spread_out(both, self.classes) if self.classes > 1 else np.ones_like(chance)

    @cached_property
    def _commonest(self) -> tuple[float, float]:
        share = float(self.counts[0] / self.counts.sum())
        return share, (share * (1 - share)) ** 0.5 or 1.0

    @cached_property
    def features(self) -> Floats:
        """A row a rank, about equally far apart: indicators, or random bits if there are many."""
        count = len(self.order)
        if count <= self.most_features:
            return 2 * np.eye(2, 1) if count == 2 else np.eye(count)
        # Saved models depend on these very bits.
        bits = np.random.RandomState(0).randint(2, size=(count, self.most_features))
        return bits * 4 / self.most_features

    @cached_property
    def class_features(self) -> Floats:
        last = self.classes - 1
        pooled = np.average(self.features[last:], axis=0, weights=self.counts[last:])
        return np.vstack([self.features[:last], pooled])

    def spread_out(self, chances: Floats, size: int | None = None) -> Floats:
        """Share the last chance among the rarer ranks (or with `size`, classes) by frequency."""
        last, size = chances.shape[1] - 1, size or len(self.order)
        if size == last + 1:
            return chances
        counts = np.append(self.counts[last : size - 1], self.counts[size - 1 :].sum())
        shares = (counts / counts.sum()).astype(chances.dtype)
        return np.hstack([chances[:, :last], chances[:, last:] * shares])

    def scores(self, chances: Floats) -> Floats:
        """From the order of ranks to that of the space."""
        scores = np.zeros((len(chances), self.size), chances.dtype)
        scores[:, self.order] = chances
        return scores


ColumnCoding = NumberCoding | LabelCoding


def coding_of(codes: Floats, space: Scalar) -> ColumnCoding:
    seen = codes[~np.isnan(codes)]
    if space.labelled:
        return LabelCoding.of(seen, space.labels)
    return NumberCoding.of(seen, space.bounds)


def signals(codings: Sequence[ColumnCoding], codes: Floats) -> Floats:
    """Rows by columns: one standardised number a cell."""
    return np.column_stack([one.signal(own) for one, own in zip(codings, codes.T, strict=True)])


class ByRow:
    """A dataclass each of whose fields has an entry a row, and which is indexed as they are."""

    def __getitem__(self, rows: Bools | Ints | slice) -> Self:
        return type(self)(*(field[rows] for field in vars(self).values()))


@dataclass(frozen=True, eq=False)
class CodedRows(ByRow):
    """In float32, with NaN in the gaps."""

    keys: Floats
    """Rows by columns: plain numbers, then the ranks of labels."""
    warped: Floats
    """Rows by numbers."""

    @property
    def ranks(self) -> Ints:
        """Rows by labels, −1 in a gap."""
        return np.fmax(self.keys[:, self.warped.shape[1] :], -1).astype(np.int32)

    def blanked(self, hidden: Bools) -> "CodedRows":
        """With more gaps: a flag a cell, or a flag a column."""
        warped = np.where(hidden[..., : self.warped.shape[1]], np.nan, self.warped)
        return CodedRows(np.where(hidden, np.nan, self.keys), warped)


@stored("table.coding")
@dataclass(frozen=True, eq=False)
class RowCoding:
    """The codings of a panel's columns, numbers first."""

    numbers: tuple[NumberCoding, ...]
    labels: tuple[LabelCoding, ...]
    indicators: tuple[int, int] = (7, 32)
    """The most that linear models see, of a column and in all: their cost is cubic in these."""

    @classmethod
    def of(cls, codings: Sequence[ColumnCoding]) -> "RowCoding":
        numbers = tuple(one for one in codings if isinstance(one, NumberCoding))
        return cls(numbers, tuple(one for one in codings if isinstance(one, LabelCoding)))

    @cached_property
    def columns(self) -> tuple[ColumnCoding, ...]:
        return (*self.numbers, *self.labels)

    def rows(self, codes: Floats) -> CodedRows:
        """All columns at once, since a loop over them would be most of the time for one row."""
        count, own = len(self.numbers), self._numbers
        keys = np.empty(codes.shape, np.float32)
        with np.errstate(over="ignore"):
            plain = (codes[:, :count] / own["unit"] - own["centre"]) / own["scale"]
        keys[:, :count] = plain = plain.clip(-_FARTHEST, _FARTHEST)
        warped = plain.clip(own["least"], own["most"])
        if (bent := own["softness"].nonzero()[0]).size:
            own = own[bent]
            arcs = np.arcsinh((plain[:, bent] - own["corner"]) / own["softness"])
            warped[:, bent] = (arcs - own["offset"]) / own["rate"]
        ranks, starts = self._ranks
        keys[:, count:] = ranks[np.fmax(codes[:, count:], -1).astype(np.intp) + starts]
        return CodedRows(keys, warped.astype(np.float32))

    @cached_property
    def _numbers(self) -> NDArray[np.void]:
        """A record for each number. One that is not bent stays near the range that was seen."""
        names = "unit", "centre", "scale", "corner", "softness", "rate", "offset"
        records = [
            (*(getattr(own, name) for name in names), own.knots[0, 0] - 5, own.knots[0, -1] + 5)
            for own in self.numbers
        ]
        return np.array(records, [(name, float) for name in (*names, "least", "most")])

    @cached_property
    def _ranks(self) -> tuple[Floats, Ints]:
        """For each label, the rank of a gap and then of each code; and where its codes begin."""
        own = [label.ranks(np.append(np.nan, np.arange(label.size))) for label in self.labels]
        ranks = np.concatenate([np.zeros(0), *own])
        starts = np.cumsum([1, *map(len, own)])[:-1]
        return np.where(ranks < 0, np.nan, ranks).astype(np.float32), starts

    @cached_property
    def edges(self) -> Ints:
        """Where each label column's classes begin, when all are numbered through."""
        return np.cumsum([0, *(label.classes for label in self.labels)])

    @cached_property
    def class_slices(self) -> list[slice]:
        return [slice(start, stop) for start, stop in pairwise(self.edges.tolist())]

    def classes(self, rows: CodedRows) -> Ints:
        ranks = rows.ranks
        classes = np.minimum(ranks + self.edges[:-1], self.edges[1:] - 1)
        return np.where(ranks < 0, -1, classes).astype(np.int32)

    @cached_property
    def indicator_counts(self) -> list[int]:
        most = max(1, min(self.indicators[0], self.indicators[1] // max(1, len(self.labels))))
        return [min(label.classes - 1, most) for label in self.labels]

    def with_indicators(self, rows: CodedRows) -> Floats:
        """What linear models see: plain numbers, and indicators of the commonest labels."""
        (columns, ranks), count = self._indicated, len(self.numbers)
        inputs = rows.keys.take(columns, axis=1)
        labels = inputs[:, count:]
        np.copyto(labels, labels == ranks, where=labels == labels)
        return inputs

    @cached_property
    def _indicated(self) -> tuple[Ints, Ints]:
        """The column of each such input, and the rank that each indicator stands for."""
        counts = self.indicator_counts
        columns = np.repeat(np.arange(len(self.columns)), [1] * len(self.numbers) + counts)
        return columns, np.array([rank for count in counts for rank in range(count)], np.int32)

    @cached_property
    def indicator_slices(self) -> list[slice]:
        """Of each label column, among the numbers and indicators that linear models see."""
        ends = np.cumsum([len(self.numbers), *self.indicator_counts])
        return [slice(start, stop) for start, stop in pairwise(ends.tolist())]

    @cached_property
    def place_counts(self) -> Ints:
        """For each column, the numbers that describe a gap: one mean, or a chance a class."""
        return np.array([1] * len(self.numbers) + [label.classes for label in self.labels])

    @cached_property
    def owners(self) -> Ints:
        """The column of each feature."""
        widths = [1] * len(self.numbers) + [label.features.shape[1] for label in self.labels]
        return np.repeat(np.arange(len(widths)), widths)

    def features(self, rows: CodedRows, means: Floats, chances: Floats) -> Floats:
        """What kernels compare. A gap has its expected warped value, or its mean embedding."""
        features = np.empty((len(rows.keys), len(self.owners)), np.float32)
        keys, warped, means, chances = (
            np.ascontiguousarray(own, np.float32)
            for own in (rows.keys, rows.warped, means, chances)
        )
        _number_features(warped, means, *self._knots, features)
        _label_features(keys, chances, self.edges, *self._embeddings, features)
        return features

    @cached_property
    def _knots(self) -> tuple[Floats, Ints, Floats]:
        """Those of all numbers side by side, where each number's begin, and its `rank_share`."""
        knots = np.hstack([np.zeros((2, 0)), *(number.knots for number in self.numbers)])
        starts = np.cumsum([0, *(number.knots.shape[1] for number in self.numbers)])
        return knots, starts, np.array([number.rank_share for number in self.numbers], float)

    @cached_property
    def _embeddings(self) -> tuple[Floats, Ints]:
        """The features of each label's classes and then its ranks, flat; and for each label, where
        those begin and how many features it has."""
        tables = [np.vstack([label.class_features, label.features]) for label in self.labels]
        starts = np.cumsum([0, *(table.size for table in tables)])[:-1]
        places = np.array([starts, [table.shape[1] for table in tables]], np.int64)
        return np.concatenate([np.zeros(0), *(table.ravel() for table in tables)]), places


@compiled
def _number_features(
    warped: Floats, means: Floats, knots: Floats, starts: Ints, shares: Floats, features: Floats
) -> None:
    for row in range(len(warped)):
        for column in range(len(shares)):
            value = means[row, column] if np.isnan(warped[row, column]) else warped[row, column]
            low, high = starts[column], starts[column + 1] - 1
            inside = min(max(value, knots[0, low]), knots[0, high])
            while high > low + 1:
                middle = (low + high) // 2
                low, high = (middle, high) if knots[0, middle] <= inside else (low, middle)
            part = (inside - knots[0, low]) / max(knots[0, high] - knots[0, low], 1e-300)
            rank = knots[1, low] + part * (knots[1, high] - knots[1, low])
            features[row, column] = (1 - shares[column]) * value + shares[column] * rank


@compiled
def _label_features(
    keys: Floats, chances: Floats, edges: Ints, tables: Floats, places: Ints, features: Floats
) -> None:
    numbers = keys.shape[1] - places.shape[1]
    for row in range(len(keys)):
        slot = numbers
        for label in range(places.shape[1]):
            start, width = places[0, label], places[1, label]
            rank, classes = keys[row, numbers + label], edges[label + 1] - edges[label]
            for at in range(width):
                if np.isnan(rank):
                    value = 0.0
                    for own in range(classes):
                        value += chances[row, edges[label] + own] * tables[start + own * width + at]
                else:
                    value = tables[start + (classes + int(rank)) * width + at]
                features[row, slot + at] = value
            slot += width
