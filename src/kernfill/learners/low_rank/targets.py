"""Values as the low-rank learner fits them: centred, of unit variance, in few coordinates."""

from dataclasses import dataclass

import numpy as np

from kernfill.arrays import Bools, Floats
from kernfill.data.spaces import Space
from kernfill.numerics.standardising import magnitude, mean_and_deviation, standardised
from kernfill.storable import stored

MOST_OUTPUTS = 32  # the sums of each entity grow with them
_SAMPLE_SCORES = 2_000_000
# A value that the sample missed may be so far out that its square would overflow.
_FARTHEST = 1000


@stored("low_rank.values")
@dataclass(frozen=True, eq=False)
class Targets:
    """An affine map from a space's embedding to its leading principal directions, and back."""

    centre: Floats
    scale: Floats
    directions: Floats
    """`space.size` by outputs, with orthonormal columns."""

    @classmethod
    def learn(
        cls, space: Space, codes: Floats, chosen: Bools, rng: np.random.Generator
    ) -> "Targets":
        most = max(_SAMPLE_SCORES // space.size, 1000)
        if np.count_nonzero(chosen) <= 2 * most:
            codes = codes[chosen]
        else:
            drawn = np.sort(rng.integers(len(codes), size=most * len(codes) // chosen.sum()))
            codes = codes[drawn[chosen[drawn]]]
        if len(codes) == 0:
            return cls(np.zeros(space.size), np.ones(space.size), np.eye(space.size, 1))
        embedded = space.embed(codes).astype(np.float64)
        centre, scale = part_scales(space, embedded)
        scale = np.maximum(scale, 1e-12 * magnitude(embedded))
        centred = standardised(embedded, centre, scale)
        _, singular, directions = np.linalg.svd(centred, full_matrices=False)
        kept = np.clip(np.count_nonzero(singular > 1e-4 * singular[0]), 1, MOST_OUTPUTS)
        spread = np.sqrt(np.mean(singular[:kept] ** 2) / len(centred)) or 1.0
        return cls(centre, scale * spread, np.ascontiguousarray(directions[:kept].T))

    @property
    def outputs(self) -> int:
        return int(self.directions.shape[1])

    def targets(self, embedded: Floats) -> Floats:
        standard = standardised(embedded, self.centre, self.scale, _FARTHEST)
        return np.ascontiguousarray(standard @ self.directions, dtype=np.float32)

    def scores(self, standard: Floats) -> Floats:
        """From predictions that `directions` has taken back to `space.size` coordinates."""
        return standard * self.scale + self.centre


def part_scales(space: Space, embedded: Floats) -> tuple[Floats, Floats]:
    """The centre and the scale of each coordinate of values by `space.size`.

    The coordinates of one label keep their proportions, and weigh as much as a number.
    """
    centre, scale = mean_and_deviation(embedded)
    for at in space.slices:
        scale[at] = np.hypot.reduce(scale[at])
    return centre, scale
