"""What every learner must beat: the mean or mode, and for a relation its entities' biases."""

from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add

import numpy as np

from kernfill.arrays import Bools, Floats
from kernfill.data.indices import swapped
from kernfill.data.observations import Cells, Observations
from kernfill.data.shards import Shard, Sharded
from kernfill.data.spaces import Categorical, Space, Strings
from kernfill.learners.base import Estimate, Source
from kernfill.numerics.linalg.backfitting import additive_offsets, offsets_from_sums, residual_sums
from kernfill.numerics.parallel import Resources
from kernfill.storable import stored


def mean_embedding(space: Space, codes: Floats) -> Floats:
    """The scores that decode to the mean of numbers, and to the mode of labels."""
    if isinstance(space, Categorical) and not isinstance(space, Strings):
        return np.bincount(codes.astype(np.intp), minlength=space.size) / len(codes)
    mean: Floats = space.embed(codes).mean(axis=0, dtype=np.float64)
    return mean


def constant_estimate(scores: Floats, cells: int) -> Estimate:
    source = np.full(cells, Source.BASELINE, dtype=np.int8)
    return Estimate(np.broadcast_to(scores, (cells, len(scores))), source)


@stored("baseline.biases")
@dataclass(frozen=True, eq=False)
class Biases:
    """The mean embedding, plus a ridge-regressed offset for the entity on each axis."""

    mean: Floats
    offsets: tuple[Floats, ...]
    """By axis, a row an entity, and a last row of zeros where `UNKNOWN` lands."""

    @classmethod
    def constant(cls, observed: Observations) -> "Biases":
        mean = mean_embedding(observed.space, observed.codes)
        return cls(
            mean, tuple(np.zeros((size + 1, len(mean)), np.float32) for size in observed.shape)
        )

    @classmethod
    def fitted(cls, observed: Observations) -> "Biases":
        start = cls.constant(observed)
        sizes = [len(offsets) for offsets in start.offsets]
        if isinstance(observed, Sharded):
            sums = partial(_sums_over_shards, observed, start.mean)
            return cls(start.mean, tuple(offsets_from_sums(sums, sizes, len(start.mean))))
        residuals = observed.space.embed(observed.codes) - start.mean
        index = observed.cells.index
        if observed.symmetric is not None:
            mirrored = swapped(index, observed.symmetric)
            index, residuals = np.vstack([index, mirrored]), np.vstack([residuals, residuals])
        return cls(start.mean, tuple(additive_offsets(index, sizes, residuals)))

    def estimate(self, cells: Cells, resources: Resources, *, spread: bool = True) -> Estimate:
        constant = constant_estimate(self.mean, len(cells))
        offsets = sum(offsets[cells.index[:, axis]] for axis, offsets in enumerate(self.offsets))
        return replace(constant, scores=constant.scores + offsets)

    def folded_in(self, more: Observations, resources: Resources) -> "Biases":
        offsets = [
            np.pad(old, ((0, size + 1 - len(old)), (0, 0)))
            for old, size in zip(self.offsets, more.shape, strict=True)
        ]
        grown = replace(self, offsets=tuple(offsets))
        residuals = more.space.embed(more.codes) - grown.estimate(more.cells, resources).scores
        learned = additive_offsets(more.cells.index, [len(old) for old in offsets], residuals)
        kept = (np.where(old == 0, new, old) for old, new in zip(offsets, learned, strict=True))
        return replace(self, offsets=tuple(kept))

    def entity_vectors(self, axis: int) -> Floats:
        return self.offsets[axis][:-1]


def _sums_over_shards(observed: Sharded, mean: Floats, axis: int, offsets: list[Floats]) -> Floats:
    return reduce(add, observed.ask(partial(_shard_sums, observed.space, mean, axis, offsets)))


def _shard_sums(
    space: Space, mean: Floats, axis: int, offsets: list[Floats], shard: Shard, kept: Bools
) -> Floats:
    def sums(own: Shard) -> Floats:
        return residual_sums(own.index, space.embed(own.codes) - mean, axis, offsets)

    # Few are hidden, so taking them off is quicker than copying the rest.
    return sums(shard) - sums(shard[np.flatnonzero(~kept)])
