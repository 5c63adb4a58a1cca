"""What is known of an entity before its values: its side information, and which cells it has."""

from dataclasses import dataclass
from functools import partial, reduce
from operator import add

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.data.observations import Entities
from kernfill.learners.low_rank.tiles import Tile
from kernfill.learners.low_rank.tiling import Tiling
from kernfill.numerics.linalg.lanes import WIDTH
from kernfill.numerics.linalg.moments import add_vectors
from kernfill.numerics.standardising import mean_and_deviation, standardised
from kernfill.storable import stored

PATTERN_RANK = 2 * WIDTH
PATTERN = slice(1, PATTERN_RANK + 2)
SIDE = slice(PATTERN.stop, None)
"""Among an entity's features, the constant 1 comes first, then these."""
# Each feature costs memory for every entity, so side information is cut down to the strongest.
MOST_SIDE_FEATURES, _MOST_LABELS, _LANDMARKS = 48, 64, 256
_SAMPLE_ENTITIES = 5000
_POWER_STEPS = 4  # the priors need only the span of the loadings, roughly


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
        known = [column[~np.isnan(column)] for column in raw.T]
        figures = [
            (one.min(), one.max(), *mean_and_deviation(one)) if len(one) else (0,) * 4
            for one in known
        ]
        low, high, centre, scale = np.array(figures, dtype=float).reshape(-1, 4).T.copy()
        return cls(
            low, high, centre, np.where(scale > 1e-6 * np.maximum(high, -low), scale, np.inf)
        )

    def __call__(self, raw: Floats) -> Floats:
        standard = standardised(np.clip(raw, self.low, self.high), self.centre, self.scale)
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
        columns = zip(table.spaces, table.codes.T, strict=True) if table else ()
        labels = tuple(None if space.ordered else _commonest(codes) for space, codes in columns)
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

    def side(self, entities: Entities, chosen: Ints) -> Floats:
        sides = np.empty((len(chosen), self.components.shape[1]), dtype=np.float32)
        for start in range(0, len(chosen) if self.components.shape[1] else 0, _SAMPLE_ENTITIES):
            at = slice(start, start + _SAMPLE_ENTITIES)
            raw = _raw(entities, self.labels, self.landmarks, chosen[at])
            sides[at] = self.side_scaling(raw) @ self.components
        return sides

    def features(self, entities: Entities, pattern: Floats) -> Floats:
        features = np.ones((len(entities), SIDE.start + self.components.shape[1]), dtype=np.float32)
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
    return labels[np.argsort(-counts, kind="stable")[:_MOST_LABELS]]


def _evenly(size: int, most: int) -> Ints:
    return np.linspace(0, size - 1, min(size, most)).astype(np.int64)


def pattern_loadings(tiling: Tiling, rng: np.random.Generator) -> Floats:
    """The leading right singular vectors of the normalised matrix of which row has which column.

    People choose what they rate, so this tells their taste before any rating does.
    """
    counts = tiling.tallies[1]
    weights = (counts > 0)[:, None] / np.sqrt(counts + counts.mean() + 1)[:, None]
    basis = rng.normal(size=(tiling.axes.columns, PATTERN_RANK))
    for _ in range(_POWER_STEPS):
        work = partial(_pattern_sums, (basis * weights).astype(np.float32), False)
        sums = reduce(add, (own for own, _ in tiling.ask(work)))
        left, singular, _ = np.linalg.svd(sums * weights, full_matrices=False)
        basis[:] = 0
        basis[:, : len(singular)] = left * (singular > 1e-4 * singular[0])
    return (basis * weights).astype(np.float32)


def patterns(tiling: Tiling, loadings: Floats) -> list[Floats]:
    """For each axis, the pattern of each entity and the log of its number of cells; NaN if none."""
    axes = tiling.axes
    rows, columns = (np.zeros((size, PATTERN_RANK + 1), "f4") for size in (axes.rows, axes.columns))
    for of_columns, of_rows in tiling.ask(partial(_pattern_sums, loadings, True)):
        columns[:, :-1] += of_columns
        for span, own in of_rows:
            rows[span, :-1] = own
    for sums, counts in zip((rows, columns), tiling.tallies, strict=True):
        known = np.where(counts > 0, counts, np.nan)
        sums[:, :-1] /= np.sqrt(known)[:, None]
        sums[:, -1] = np.log(known)
    return axes.by_axis(rows, columns)


def _pattern_sums(
    loadings: Floats, with_rows: bool, tiles: list[Tile]
) -> tuple[Floats, list[tuple[slice, Floats]]]:
    """For each column, the sum over its rows of their mean loading; and each tile's rows' sums."""
    sums, rows = np.zeros_like(loadings), []
    for tile in tiles:
        row_sums = np.zeros((len(tile.counts), PATTERN_RANK), dtype=np.float32)
        for columns in tile.columns:
            add_vectors(row_sums, tile.rows, loadings, columns)
        if with_rows:
            rows.append((tile.span, row_sums.copy()))
        row_sums /= np.maximum(tile.counts, 1)[:, None]
        for columns in tile.columns:
            add_vectors(sums, columns, row_sums, tile.rows)
    return sums, rows
