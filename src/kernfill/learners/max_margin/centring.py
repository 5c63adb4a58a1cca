"""What is taken off the values before a margin learner sees them: a mean, and entities' biases."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.spaces import Categorical, Number, Space, Strings, Vector
from kernfill.storable import stored

_ROUNDS = 8
_CELLS_TO_HALF_TRUST = 5.0


def parts_of(space: Space) -> list[tuple[Number | Categorical, slice]]:
    """The scalar parts of a space, and where each lies in its embedding."""
    if isinstance(space, Vector):
        return list(zip(space.parts, space.slices, strict=True))
    assert isinstance(space, Number | Categorical)
    return [(space, slice(0, space.size))]


def is_label(part: Space) -> bool:
    """Whether a part is embedded one-hot, and so is voted on rather than averaged."""
    return isinstance(part, Categorical) and not isinstance(part, Strings)


def averaged_coordinates(space: Space) -> Bools:
    return np.concatenate([np.full(part.size, not is_label(part)) for part, _ in parts_of(space)])


@stored("margin.centring")
@dataclass(frozen=True, eq=False)
class Centring:
    """An averaged coordinate is `unit * (mean + biases + scale * target)`. Labels stay one-hot."""

    space: Space
    unit: Floats
    """A power of two near the largest value, so that no square overflows."""
    mean: Floats
    """For labels, their frequencies."""
    scale: Floats
    biases: tuple[Floats, ...]
    """For each axis, entities by averaged coordinates. The last row, all zero, is for `UNKNOWN`."""

    @classmethod
    def fit(
        cls, space: Space, codes: Floats, index: Ints | None = None, shape: tuple[int, ...] = ()
    ) -> "Centring":
        averaged = averaged_coordinates(space)
        embedded = space.embed(codes)
        largest = np.abs(embedded).max(axis=0, initial=0.0).astype(np.float64)
        unit = np.ones(space.size)
        for part, at in parts_of(space):
            if isinstance(part, Number):
                unit[at] = np.ldexp(1.0, np.frexp(largest[at])[1] - 1)
        mean = (embedded / unit).sum(axis=0) / max(len(codes), 1)
        biases = tuple(np.zeros((count + 1, averaged.sum())) for count in shape)
        centring = cls(space, unit, mean, np.ones(space.size), biases)
        if index is not None:
            centring = centring.with_biases_from(codes, index, np.ones(index.shape, bool), shape)
        squares = (centring._residuals(codes, index) ** 2).sum(axis=0) / max(len(codes), 1)
        scale = np.ones(space.size)
        scale[averaged] = squares
        for _, at in parts_of(space):
            scale[at] = np.sqrt(scale[at].sum() / max(at.stop - at.start, 1))
        return replace(centring, scale=np.maximum(scale, 1e-13))

    @cached_property
    def averaged(self) -> Bools:
        return averaged_coordinates(self.space)

    def with_biases_from(
        self, codes: Floats, index: Ints, used: Bools, shape: tuple[int, ...]
    ) -> "Centring":
        """Fit a shrunken bias for each entity that has `used` cells (cells by axes)."""
        biases = tuple(
            np.pad(bias, ((0, count + 1 - len(bias)), (0, 0)))
            for bias, count in zip(self.biases, shape, strict=True)
        )
        grown = replace(self, biases=biases)
        residuals = grown._residuals(codes, index)
        for _ in range(_ROUNDS):
            for axis, bias in enumerate(biases):
                entity_of = index[used[:, axis], axis]
                counts = np.bincount(entity_of, minlength=len(bias))
                for column, residual in zip(bias.T, residuals.T, strict=True):
                    sums = np.bincount(entity_of, residual[used[:, axis]], len(bias))
                    fitted = (sums + counts * column) / (counts + _CELLS_TO_HALF_TRUST)
                    change = np.where(counts > 0, fitted - column, 0.0)
                    column += change
                    residual -= change[index[:, axis]]
        return grown

    def targets(self, codes: Floats, index: Ints | None = None) -> Floats:
        """The embedded values, with standardised residuals in the averaged coordinates."""
        targets = np.zeros((len(codes), self.space.size), dtype=np.float32)
        targets[:, ~self.averaged] = self.space.embed(codes)[:, ~self.averaged]
        # A new row may lie any distance from the fitted ones.
        with np.errstate(over="ignore"):
            standard = self._residuals(codes, index) / self.scale[self.averaged]
        targets[:, self.averaged] = np.clip(standard, -1e4, 1e4)
        return targets

    def centred(self, targets: Floats) -> Floats:
        """Targets as profiles hold them."""
        return targets - np.where(self.averaged, 0.0, self.mean).astype(np.float32)

    def restored(self, targets: Floats, index: Ints | None = None) -> Floats:
        """The averaged coordinates in their own units, from standardised residuals."""
        scaled = self._expected(index) + self.scale[self.averaged] * targets
        ceiling = np.finfo(np.float64).max / np.maximum(self.unit[self.averaged], 1.0)
        restored: Floats = np.clip(scaled, -ceiling, ceiling) * self.unit[self.averaged]
        return restored

    def _expected(self, index: Ints | None) -> Floats:
        expected = self.mean[self.averaged]
        if index is not None:
            for axis, bias in enumerate(self.biases):
                expected = expected + bias[index[:, axis]]
        return expected

    def _residuals(self, codes: Floats, index: Ints | None) -> Floats:
        embedded = self.space.embed(codes)[:, self.averaged]
        return embedded / self.unit[self.averaged] - self._expected(index)
