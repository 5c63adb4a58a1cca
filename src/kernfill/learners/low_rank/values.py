"""Values as the low-rank learner fits them: centred, of unit variance, in few coordinates."""

from dataclasses import dataclass

import numpy as np

from kernfill.arrays import Bools, Floats
from kernfill.data.spaces import Number, Space, Vector
from kernfill.storable import stored

MOST_OUTPUTS = 32
_SAMPLE_SCORES = 2_000_000
# A value that the sample missed may be so far out that its square would overflow.
_FARTHEST = 1000


@stored("low_rank.values")
@dataclass(frozen=True, eq=False)
class Values:
    """An affine map from a space's embedding to its leading principal directions, and back."""

    centre: Floats
    scale: Floats
    directions: Floats
    """`space.size` by outputs, with orthonormal columns."""

    @classmethod
    def learn(
        cls, space: Space, codes: Floats, chosen: Bools, rng: np.random.Generator
    ) -> "Values":
        most = max(_SAMPLE_SCORES // space.size, 1000)
        if np.count_nonzero(chosen) <= 2 * most:
            codes = codes[chosen]
        else:
            drawn = np.sort(rng.integers(len(codes), size=most * len(codes) // chosen.sum()))
            codes = codes[drawn[chosen[drawn]]]
        if len(codes) == 0:
            return cls(np.zeros(space.size), np.ones(space.size), np.eye(space.size, 1))
        embedded = space.embed(codes).astype(np.float64)
        # Dividing first keeps sums and squares of huge or tiny numbers finite.
        peak = np.abs(embedded).max(axis=0)
        peak[peak == 0] = 1
        centre = (embedded / peak).mean(axis=0)
        centred = embedded / peak - centre
        deviation = np.maximum(centred.std(axis=0), 1e-12)
        unit = np.ones(space.size)
        for part, at in _parts(space):
            # The coordinates of one label keep their proportions, and weigh as much as a number.
            together = 0 if isinstance(part, Number) else np.linalg.norm(deviation[at] * peak[at])
            unit[at] = together / peak[at] if together else deviation[at]
        variances, directions = _principal(centred / unit)
        spread = np.sqrt(variances.mean()) or 1.0
        return cls(centre * peak, unit * peak * spread, directions)

    @property
    def outputs(self) -> int:
        return int(self.directions.shape[1])

    def targets(self, embedded: Floats) -> Floats:
        standard = embedded / self.scale - self.centre / self.scale
        standard = np.clip(standard, -_FARTHEST, _FARTHEST)
        return np.ascontiguousarray(standard @ self.directions, dtype=np.float32)

    def scores(self, standard: Floats) -> Floats:
        """From predictions that `directions` has taken back to `space.size` coordinates."""
        scores = standard * self.scale
        scores += self.centre
        return scores


def _parts(space: Space) -> list[tuple[Space, slice]]:
    if isinstance(space, Vector):
        return list(zip(space.parts, space.slices, strict=True))
    return [(space, slice(None))]


def _principal(centred: Floats) -> tuple[Floats, Floats]:
    """The variances and directions that matter, largest first; always at least one."""
    _, singular, directions = np.linalg.svd(centred, full_matrices=False)
    kept = np.clip(np.count_nonzero(singular > 1e-4 * singular[0]), 1, MOST_OUTPUTS)
    return singular[:kept] ** 2 / len(centred), np.ascontiguousarray(directions[:kept].T)
