"""The value kernel (thesis 6.91), as the sparse vectors ψ(x) that the solvers take.

By default it is the mean of a kernel for each part: ±1 for two labels, 1 if equal for more labels,
and a Gaussian between the residuals of numbers.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from kernfill.arrays import Floats, Ints
from kernfill.data.spaces import Categorical, Ordinal, Space, Strings, Vector
from kernfill.errors import InputError
from kernfill.kernels.base import Kernel
from kernfill.learners.max_margin.centring import Centring, is_label, parts_of

_FARTHEST_RESIDUAL = 6.0
_LARGEST_RANK = 128
_LARGEST_ENTRY = 1e30


def level_count(space: Space) -> int | None:
    """The size of a value kernel's matrix for this space, if it can take one."""
    if isinstance(space, Categorical):
        return len(space.labels)
    return len(space.levels) if isinstance(space, Ordinal) else None


def finite_kernel(matrix: Floats) -> Floats:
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
        if not isinstance(self.space, Categorical):
            return None
        with np.errstate(over="ignore"):
            return finite_kernel(self.given(_label_sample(self.space, self.given)))

    @cached_property
    def distinct(self) -> tuple[Floats, Ints]:
        """The distinct targets, and the position of each cell's among them."""
        points, positions = np.unique(self.targets, axis=0, return_inverse=True)
        return points.astype(np.float64), positions.ravel()

    @cached_property
    def levels(self) -> Ints:
        """Each value's row of `matrix`."""
        if isinstance(self.space, Ordinal):
            return np.searchsorted(self.space.points, self.codes)
        return self.codes.astype(np.intp)

    @property
    def searched(self) -> bool:
        """Whether the pre-image needs a search, because the kernel ties a vector's parts."""
        return (
            self.given is not None
            and isinstance(self.space, Vector)
            and (self.space.combinations is not None or not self.centring.averaged.all())
        )

    def vectors(self, width: float) -> sparse.csr_array:
        """A row a cell. `width` is the default Gaussian's, in standard deviations."""
        if self.given is not None:
            return self._given_vectors
        parts = parts_of(self.space)
        blocks = []
        for part, at in parts:
            targets = self.targets[:, at]
            if isinstance(part, Strings):
                blocks.append(sparse.csr_array(part.embed(self.codes)))
            elif not is_label(part):
                blocks.append(_bumps(targets[:, 0], width))
            elif part.size == 2:
                blocks.append(sparse.csr_array(targets[:, 1:] - targets[:, :1]))
            else:
                blocks.append(sparse.csr_array(targets))
        return sparse.hstack(blocks, format="csr") / np.float32(np.sqrt(len(parts)))

    @cached_property
    def masses(self) -> Floats:
        """For each cell, 1 and its mean squared residual: votes on these normalise a mean."""
        residuals = self.targets[:, self.centring.averaged]
        squares = np.sum(residuals**2, axis=1) / max(residuals.shape[1], 1)
        return np.column_stack([np.ones_like(squares), squares])

    @cached_property
    def ballots(self) -> sparse.csr_array:
        """What each cell votes for: its targets; then, under the user's kernel, its very value."""
        blocks = [sparse.csr_array(self.targets)]
        if self.matrix is not None:
            blocks.append(_one_hot(self.levels, len(self.matrix)))
        elif self.searched:
            blocks.append(_one_hot(self.distinct[1], len(self.distinct[0])))
        return sparse.hstack(blocks, format="csr")

    @cached_property
    def _given_vectors(self) -> sparse.csr_array:
        if self.matrix is not None:
            return _factorised(self.matrix.diagonal(), self.matrix.__getitem__)[self.levels]
        kernel, (points, positions) = self.given, self.distinct
        assert isinstance(kernel, Kernel)
        with np.errstate(over="ignore"):
            diagonal = finite_kernel(kernel.diagonal(points))
        return _factorised(diagonal, lambda at: kernel(points[at : at + 1], points)[0])[positions]


def fitted_value_kernel(
    given: Kernel | Floats | None, space: Space, targets: Floats
) -> Kernel | Floats | None:
    """Fix any width that the user's kernel leaves open."""
    if not isinstance(given, Kernel):
        return None if given is None else np.asarray(given, dtype=np.float64)
    return given.fitted(_label_sample(space, given) if isinstance(space, Categorical) else targets)


def _label_sample(space: Categorical, kernel: Kernel) -> Floats | list[str]:
    if kernel.takes_vectors:
        return space.embed(np.arange(len(space.labels), dtype=np.float64)).astype(np.float64)
    return [str(label) for label in space.labels]


def _one_hot(positions: Ints, count: int) -> sparse.csr_array:
    ones, bounds = np.ones(len(positions), dtype=np.float32), np.arange(len(positions) + 1)
    return sparse.csr_array((ones, positions, bounds), shape=(len(positions), count))


def _bumps(residuals: Floats, width: float) -> sparse.csr_array:
    """Four weights a number, whose inner products are exp(−d² / 2 width²) to within 0.03.

    A Gaussian is the convolution of two narrower ones, sampled here at steps of one width.
    """
    reach = int(np.ceil(_FARTHEST_RESIDUAL / width))
    places = np.clip(residuals / np.float32(width), -reach, reach) + np.float32(reach + 1)
    steps = np.floor(places).astype(np.int32)[:, None] + np.arange(-1, 3, dtype=np.int32)
    weights = np.exp(-np.square(places[:, None] - steps, dtype=np.float32))
    weights /= np.linalg.norm(weights, axis=1, keepdims=True)
    shape = len(residuals), 2 * reach + 4
    bounds = np.arange(0, weights.size + 1, 4)
    return sparse.csr_array((weights.ravel(), steps.ravel(), bounds), shape=shape)


def _factorised(diagonal: Floats, row: Callable[[int], Floats]) -> sparse.csr_array:
    """Pivoted Cholesky. What its capped rank leaves of a diagonal entry gets its own column."""
    left = diagonal.astype(np.float64)
    negligible = 1e-7 * left.max(initial=0.0)
    factor = np.zeros((min(len(left), _LARGEST_RANK), len(left)))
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
