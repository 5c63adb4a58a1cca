"""What is known of an entity before its values: its side information, and which cells it has."""

from dataclasses import dataclass

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.data.observations import Entities
from kernfill.data.spaces import Number
from kernfill.learners.low_rank.tiles import Axes, Tile
from kernfill.numerics.linalg.lanes import WIDTH
from kernfill.numerics.linalg.moments import add_vectors
from kernfill.storable import stored

PATTERN_RANK = 2 * WIDTH
PATTERN = slice(1, PATTERN_RANK + 2)
SIDE = slice(PATTERN.stop, None)
"""Among an entity's features, the constant 1 comes first, then these."""
MOST_SIDE_FEATURES = 48
_MOST_LABELS = 64
_LANDMARKS = 256
_SAMPLE_ENTITIES = 5000
_POWER_STEPS = 4


@stored("low_rank.scaling")
@dataclass(frozen=True, eq=False)
class Scaling:
    """Standardises columns. A gap counts as average, and nothing passes the range once seen."""

    low: Floats
    high: Floats
    centre: Floats
    scale: Floats

    @classmethod
    def learn(cls, raw: Floats) -> "Scaling":
        seen = ~np.isnan(raw)
        known, count = np.where(seen, raw, 0), np.maximum(seen.sum(axis=0), 1)
        peak = np.maximum(np.abs(known).max(axis=0, initial=0), np.finfo(raw.dtype).tiny)
        centre = (known / peak).sum(axis=0) / count
        deviation = np.sqrt((((known / peak - centre) * seen) ** 2).sum(axis=0) / count)
        known = np.where(seen, raw, centre * peak)
        return cls(
            known.min(axis=0, initial=np.inf),
            known.max(axis=0, initial=-np.inf),
            centre * peak,
            np.where(deviation > 1e-6, deviation * peak, np.inf),
        )

    def __call__(self, raw: Floats) -> Floats:
        standard = np.clip(raw, self.low, self.high) / self.scale - self.centre / self.scale
        return np.nan_to_num(standard, posinf=0, neginf=0).astype(np.float32)


@stored("low_rank.describer")
@dataclass(frozen=True, eq=False)
class Describer:
    """Makes the features of the entities of one axis.

    Side information enters by its leading principal components, and a given similarity by its
    columns at a few landmarks, as in Nyström's approximation.
    """

    pattern_scaling: Scaling
    labels: tuple[Floats | None, ...]
    """For each side column, the commonest codes, which get an indicator; None for a number."""
    landmarks: Ints
    side_scaling: Scaling
    components: Floats

    @classmethod
    def learn(cls, entities: Entities, pattern: Floats) -> "Describer":
        table = entities.features
        labels = tuple(
            None if isinstance(space, Number) else _commonest(codes)
            for space, codes in (zip(table.spaces, table.codes.T, strict=True) if table else ())
        )
        landmarks = _evenly(len(entities), _LANDMARKS if entities.similarities else 0)
        raw = _raw(entities, labels, landmarks, _evenly(len(entities), _SAMPLE_ENTITIES))
        scaling = Scaling.learn(raw)
        # A scale of its own would blow up the column of a landmark that is like no other.
        scales = scaling.scale[raw.shape[1] - len(landmarks) * len(entities.similarities) :]
        varying = np.isfinite(scales)
        scales[varying] = scales[varying].max(initial=0)
        _, singular, directions = np.linalg.svd(scaling(raw), full_matrices=False)
        kept = min(int(np.sum(singular > 1e-3 * singular.max(initial=0))), MOST_SIDE_FEATURES)
        size = np.sqrt((singular[:kept] ** 2).sum() / max(kept * len(raw), 1))
        components = np.ascontiguousarray(directions[:kept].T / size)
        seen = np.flatnonzero(~np.isnan(pattern[:, -1]))
        typical = pattern[seen[_evenly(len(seen), 10 * _SAMPLE_ENTITIES)]]
        return cls(Scaling.learn(typical), labels, landmarks, scaling, components)

    @property
    def side_count(self) -> int:
        return int(self.components.shape[1])

    def side(self, entities: Entities, chosen: Ints) -> Floats:
        sides = np.empty((len(chosen), self.side_count), dtype=np.float32)
        for start in range(0, len(chosen) if self.side_count else 0, _SAMPLE_ENTITIES):
            at = slice(start, start + _SAMPLE_ENTITIES)
            raw = _raw(entities, self.labels, self.landmarks, chosen[at])
            sides[at] = self.side_scaling(raw) @ self.components
        return sides

    def features(self, entities: Entities, pattern: Floats) -> Floats:
        features = np.ones((len(entities), SIDE.start + self.side_count), dtype=np.float32)
        features[:, SIDE] = self.side(entities, np.arange(len(entities)))
        for start in range(0, len(features), _SAMPLE_ENTITIES):
            at = slice(start, start + _SAMPLE_ENTITIES)
            features[at, PATTERN] = self.pattern_scaling(pattern[at])
        return features


def with_constant(sides: Floats) -> Floats:
    return np.hstack([np.ones((len(sides), 1), dtype=np.float32), sides])


def _raw(
    entities: Entities, labels: tuple[Floats | None, ...], landmarks: Ints, chosen: Ints
) -> Floats:
    parts = [np.empty((len(chosen), 0))]
    if entities.features is not None:
        for codes, common in zip(entities.features.codes[chosen].T, labels, strict=True):
            coded = codes[:, None] if common is None else np.equal.outer(codes, common)
            parts.append(np.where(np.isnan(codes)[:, None], np.nan, coded))
    parts += [matrix[np.ix_(chosen, landmarks)] for matrix in entities.similarities.values()]
    return np.hstack(parts)


def _commonest(codes: Floats) -> Floats:
    labels, counts = np.unique(codes[~np.isnan(codes)], return_counts=True)
    common: Floats = labels[np.argsort(-counts, kind="stable")[:_MOST_LABELS]]
    return common


def _evenly(size: int, most: int) -> Ints:
    return np.linspace(0, size - 1, min(size, most)).astype(np.int64)


def pattern_loadings(axes: Axes, tiles: list[Tile], rng: np.random.Generator) -> Floats:
    """The leading right singular vectors of the normalised matrix of which row has which column.

    People choose what they rate, so this tells their taste before any rating does.
    """
    counts = np.zeros(axes.columns)
    for tile in tiles:
        np.add.at(counts, tile.columns.ravel(), 1.0)
    weights = (counts > 0)[:, None] / np.sqrt(counts + counts.mean() + 1)[:, None]
    basis = rng.normal(size=(axes.columns, PATTERN_RANK))
    for _ in range(_POWER_STEPS):
        loadings = np.ascontiguousarray(basis * weights, dtype=np.float32)
        sums = np.zeros_like(loadings)
        for tile in tiles:
            means = _row_sums(tile, loadings) / np.maximum(tile.counts, 1)[:, None]
            _add_to_columns(sums, tile, means)
        left, singular, _ = np.linalg.svd(sums * weights, full_matrices=False)
        basis[:] = 0
        basis[:, : len(singular)] = left * (singular > 1e-4 * singular[0])
    return np.ascontiguousarray(basis * weights, dtype=np.float32)


def patterns(axes: Axes, tiles: list[Tile], loadings: Floats) -> list[Floats]:
    """For each axis, the pattern of each entity and the log of its number of cells; NaN if none."""
    rows = np.full((axes.rows, PATTERN_RANK + 1), np.nan, dtype=np.float32)
    sums, counts = np.zeros_like(loadings), np.zeros(len(loadings))
    for tile in tiles:
        row_sums = _row_sums(tile, loadings)
        rows[tile.span] = _with_counts(row_sums, tile.counts)
        _add_to_columns(sums, tile, row_sums / np.maximum(tile.counts, 1)[:, None])
        np.add.at(counts, tile.columns.ravel(), 1.0)
    columns = _with_counts(sums, counts)
    every_axis = range(len(axes.shape))
    return [rows if axis == axes.row_axis else columns[axes.place(axis)] for axis in every_axis]


def _with_counts(sums: Floats, counts: Floats | Ints) -> Floats:
    known = np.where(counts > 0, counts, np.nan)[:, None]
    return np.hstack([sums / np.sqrt(known), np.log(known)], dtype=np.float32)


def _row_sums(tile: Tile, loadings: Floats) -> Floats:
    sums = np.zeros((len(tile.counts), PATTERN_RANK), dtype=np.float32)
    for columns in tile.columns:
        add_vectors(sums, tile.rows, loadings, columns)
    return sums


def _add_to_columns(sums: Floats, tile: Tile, vectors: Floats) -> None:
    for columns in tile.columns:
        add_vectors(sums, columns, vectors.astype(np.float32), tile.rows)
