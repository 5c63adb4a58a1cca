"""The value kernel (thesis 6.91), as the sparse vectors ψ(x) that the solvers take.

By default it is the mean of a kernel for each part: ±1 for two labels, 1 if equal for more labels,
and a Gaussian between the residuals of numbers, after a mean and entities' biases are taken off.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.spaces import Scalar, Space
from kernfill.errors import InputError
from kernfill.kernels.base import Kernel
from kernfill.numerics.standardising import magnitude
from kernfill.storable import stored

_ROUNDS = 8  # of backfitting the biases; part of the method, since folding in repeats it
_LARGEST_ENTRY = 1e30  # leaves room for sums in float32


def parts_of(space: Space) -> list[tuple[Scalar, slice]]:
    return list(zip(space.scalars, space.slices, strict=True))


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
    prior_cells: float = 5.0
    """A bias is shrunk as if its entity had this many further cells at zero."""
    reach: float = 6.0
    """Residuals farther out are all alike to the value kernel, which keeps its vectors short."""
    rank: int = 128
    """The most coordinates for a value kernel of the user's: each costs the solver time."""

    @classmethod
    def fit(
        cls, space: Space, codes: Floats, index: Ints | None = None, shape: tuple[int, ...] = ()
    ) -> "Centring":
        embedded, count, scale = space.embed(codes), max(len(codes), 1), np.ones(space.size)
        ordered = np.concatenate([[part.ordered] * part.size for part in space.scalars])
        unit = np.where(ordered, np.ldexp(1.0, np.frexp(magnitude(embedded))[1] - 1), 1.0)
        centring = cls(space, unit, (embedded / unit).sum(axis=0) / count, scale, ())
        if index is not None:
            centring = centring.with_biases_from(codes, index, np.ones(index.shape, bool), shape)
        scale[centring.averaged] = (centring._residuals(codes, index) ** 2).sum(axis=0) / count
        for at in space.slices:
            scale[at] = np.sqrt(scale[at].sum() / max(at.stop - at.start, 1))
        return replace(centring, scale=np.maximum(scale, 1e-13))

    @cached_property
    def averaged(self) -> Bools:
        """Which coordinates are decoded as weighted means. One-hot labels are voted on."""
        return np.concatenate([np.full(one.size, not one.one_hot) for one in self.space.scalars])

    def with_biases_from(
        self, codes: Floats, index: Ints, used: Bools, shape: tuple[int, ...]
    ) -> "Centring":
        """Fit a shrunken bias for each entity that has `used` cells (cells by axes)."""
        biases = tuple(np.zeros((count + 1, self.averaged.sum())) for count in shape)
        for bias, known in zip(biases, self.biases, strict=False):
            bias[: len(known)] = known
        grown = replace(self, biases=biases)
        residuals = grown._residuals(codes, index)
        for _ in range(_ROUNDS):
            for axis, bias in enumerate(biases):
                entity_of = index[used[:, axis], axis]
                counts = np.bincount(entity_of, minlength=len(bias))
                for column, residual in zip(bias.T, residuals.T, strict=True):
                    sums = np.bincount(entity_of, residual[used[:, axis]], len(bias))
                    fitted = (sums + counts * column) / (counts + self.prior_cells)
                    change = np.where(counts > 0, fitted - column, 0.0)
                    column += change
                    residual -= change[index[:, axis]]
        return grown

    def targets(self, codes: Floats, index: Ints | None = None) -> Floats:
        """The embedded values, with standardised residuals in the averaged coordinates."""
        # A new row may lie any distance from the fitted ones.
        with np.errstate(over="ignore"):
            targets = self.space.embed(codes).astype(np.float32)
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
        return np.clip(scaled, -ceiling, ceiling) * self.unit[self.averaged]

    def _expected(self, index: Ints | None) -> Floats:
        biases = [] if index is None else [own[index[:, at]] for at, own in enumerate(self.biases)]
        return sum(biases, self.mean[self.averaged])

    def _residuals(self, codes: Floats, index: Ints | None) -> Floats:
        embedded = self.space.embed(codes)[:, self.averaged]
        return embedded / self.unit[self.averaged] - self._expected(index)


def finite(kernel: Callable[..., Floats], *samples: object) -> Floats:
    """Evaluate a kernel of the user's."""
    with np.errstate(over="ignore", invalid="ignore"):
        matrix = kernel(*samples)
    if not (np.abs(matrix) < _LARGEST_ENTRY).all():
        raise InputError(
            "the kernel's values are too large to compute with: normalise it, or lower its degree"
        )
    return matrix


@dataclass(frozen=True, eq=False)
class Values:
    """The observed values of one space."""

    centring: Centring
    codes: Floats
    targets: Floats
    given: Kernel | Floats | None
    """The user's kernel, from `fitted_value_kernel`."""

    @property
    def space(self) -> Space:
        return self.centring.space

    @cached_property
    def matrix(self) -> Floats | None:
        """The user's kernel between all the labels or levels, if the space has such."""
        if not isinstance(self.given, Kernel):
            return self.given
        return finite(self.given, _labels(self.space, self.given)) if self.space.labelled else None

    @cached_property
    def distinct(self) -> tuple[Floats, Ints]:
        """The distinct targets, and the position of each cell's among them."""
        points, positions = np.unique(self.targets, axis=0, return_inverse=True)
        return points.astype(np.float64), positions.ravel()

    @property
    def searched(self) -> bool:
        """Whether the pre-image needs a search, because the kernel ties a vector's parts."""
        discrete = self.space.combinations is not None or not self.centring.averaged.all()
        return self.given is not None and self.codes.ndim == 2 and discrete

    def vectors(self, width: float) -> sparse.csr_array:
        """A row a cell. `width` is the default Gaussian's, in standard deviations."""
        if self.given is not None:
            return self._given_vectors
        blocks = []
        for part, at in parts_of(self.space):
            own = self.targets[:, at]
            if part.ordered:
                own = _bumps(own[:, 0], width, int(np.ceil(self.centring.reach / width)))
            elif not part.one_hot:
                own = self.space.embed(self.codes)[:, at]
            elif part.size == 2:
                own = own[:, 1:] - own[:, :1]
            blocks.append(sparse.csr_array(own))
        return sparse.hstack(blocks, format="csr") / np.float32(np.sqrt(len(blocks)))

    @cached_property
    def masses(self) -> Floats:
        """For each cell, 1 and its mean squared residual: votes on these normalise a mean."""
        residuals = self.targets[:, self.centring.averaged]
        squares = np.sum(residuals**2, axis=1) / max(residuals.shape[1], 1)
        return np.column_stack([np.ones_like(squares), squares])

    @cached_property
    def ballots(self) -> sparse.csr_array:
        """What each cell votes for: its targets; then, under the user's kernel, its very value."""
        if self.matrix is None and not self.searched:
            return sparse.csr_array(self.targets)
        one_hot = sparse.eye_array(len(self._listed[0]), dtype=np.float32, format="csr")
        return sparse.hstack([sparse.csr_array(self.targets), one_hot[self._listed[1]]], "csr")

    @cached_property
    def _listed(self) -> tuple[Floats, Ints]:
        """The rows of `matrix`, or else the distinct targets; and which is each cell's."""
        if self.matrix is None:
            return self.distinct
        return self.matrix, np.searchsorted(self.space.points, self.codes)

    @cached_property
    def _given_vectors(self) -> sparse.csr_array:
        kernel, (rows, positions), rank = self.given, self._listed, self.centring.rank
        if self.matrix is not None:
            return _factorised(rows.diagonal(), rows.__getitem__, rank)[positions]
        assert isinstance(kernel, Kernel)
        diagonal = finite(kernel.diagonal, rows)
        return _factorised(diagonal, lambda at: kernel(rows[[at]], rows)[0], rank)[positions]


def fitted_value_kernel(
    given: Kernel | Floats | None, space: Space, targets: Floats
) -> Kernel | Floats | None:
    """Fix any width that the user's kernel leaves open."""
    if not isinstance(given, Kernel):
        return None if given is None else np.asarray(given, dtype=np.float64)
    return given.fitted(_labels(space, given) if space.labelled else targets)


def _labels(space: Space, kernel: Kernel) -> Floats | list[str]:
    if kernel.takes_vectors:
        return space.embed(space.points).astype(np.float64)
    return [str(label) for label in space.labels]


def _bumps(residuals: Floats, width: float, reach: int) -> sparse.csr_array:
    """Four weights a number, whose inner products are exp(−d² / 2 width²) to within 0.03.

    A Gaussian is the convolution of two narrower ones, sampled here at steps of one width.
    """
    places = np.clip(residuals / np.float32(width), -reach, reach) + np.float32(reach + 1)
    steps = np.floor(places).astype(np.int32)[:, None] + np.arange(-1, 3, dtype=np.int32)
    weights = np.exp(-np.square(places[:, None] - steps, dtype=np.float32))
    weights /= np.linalg.norm(weights, axis=1, keepdims=True)
    shape = len(residuals), 2 * reach + 4
    bounds = np.arange(0, weights.size + 1, 4)
    return sparse.csr_array((weights.ravel(), steps.ravel(), bounds), shape=shape)


def _factorised(diagonal: Floats, row: Callable[[int], Floats], most: int) -> sparse.csr_array:
    """Pivoted Cholesky. What its capped rank leaves of a diagonal entry gets its own column."""
    left = diagonal.astype(np.float64)
    negligible = 1e-7 * left.max(initial=0.0)
    factor = np.zeros((min(len(left), most), len(left)))
    rank = 0
    while rank < len(factor) and left.max() > negligible:
        pivot = int(left.argmax())
        factor[rank] = (row(pivot) - factor[:rank, pivot] @ factor[:rank]) / np.sqrt(left[pivot])
        left -= factor[rank] ** 2
        rank += 1
    factor[np.abs(factor) < 1e-3 * np.sqrt(negligible)] = 0.0
    short = np.flatnonzero(left > negligible)
    own = sparse.csr_array(
        (np.sqrt(left[short]), (short, np.arange(len(short)))), shape=(len(left), len(short) + 1)
    )
    return sparse.hstack([sparse.csr_array(factor[:rank].T), own], format="csr")
