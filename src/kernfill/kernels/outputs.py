"""Kernels for structured outputs: from a loss (5.22), and joint with the inputs (5.20)."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kernfill.arrays import Floats, Ints
from kernfill.errors import InputError
from kernfill.kernels.base import Kernel
from kernfill.kernels.definite import as_square
from kernfill.storable import stored


@dataclass(frozen=True, eq=False)
class FromLoss(Kernel):
    """The output kernel whose distance is a loss c: c(y, z)² = k(y, y) − 2 k(y, z) + k(z, z).

        k(y, z) = −½ (c(y, z)² − mean_p c(y, p)² − mean_q c(q, z)² + mean_pq c(p, q)²)

    This is the last row of the thesis's Table 5.1, with the sign that 5.22 needs. `loss` is a
    symmetric function of two outputs, or its matrix in the order of `outputs` (by default 0, 1,
    ...). The means run over `outputs`, which for a function a fit takes from its training set.

    The kernel is positive semi-definite only if c is a Euclidean distance, as the square root of
    the Hamming loss is. `MMR` and `KDE` drop the negative eigenvalues of any other.
    """

    loss: Callable[[Any, Any], float] | ArrayLike
    outputs: Any = None
    takes_vectors = False

    def __post_init__(self) -> None:
        if self.outputs is not None:
            object.__setattr__(self, "outputs", tuple(self.outputs))
        if callable(self.loss):
            return
        matrix = as_square(self.loss, "a matrix of losses").astype(np.float64)
        object.__setattr__(self, "loss", matrix)
        if self.outputs is None:
            object.__setattr__(self, "outputs", tuple(range(len(matrix))))
        if not len(set(self.outputs)) == len(self.outputs) == len(matrix):
            raise InputError(f"the loss has {len(matrix)} rows: name that many distinct outputs")
        _check_distance(matrix)

    def fitted(self, sample: Any) -> Kernel:
        return self if self.outputs is not None else replace(self, outputs=sample)

    def __call__(self, left: Any, right: Any = None) -> Floats:
        left_means = self._mean_squares(left)
        right_means = left_means if right is None else self._mean_squares(right)
        squares = self._losses(left, left if right is None else right) ** 2
        return 0.5 * (left_means[:, None] + right_means - squares - self._grand_mean)

    def diagonal(self, sample: Any) -> Floats:
        return self._mean_squares(sample) - 0.5 * self._grand_mean

    @cached_property
    def _grand_mean(self) -> float:
        losses = self._losses(self.outputs, self.outputs)
        _check_distance(losses)
        return float(np.mean(losses**2))

    def _mean_squares(self, sample: Any) -> Floats:
        if not self.outputs:
            raise InputError("a kernel from a loss needs an origin: give it some `outputs`")
        return np.mean(self._losses(sample, self.outputs) ** 2, axis=1)

    def _losses(self, left: Any, right: Any) -> Floats:
        if callable(self.loss):
            losses = [[self.loss(one, other) for other in right] for one in left]
            return np.array(losses, dtype=np.float64).reshape(len(left), len(right))
        return np.asarray(self.loss)[np.ix_(self._rows(left), self._rows(right))]

    def _rows(self, sample: Any) -> Ints:
        places = {output: place for place, output in enumerate(self.outputs)}
        try:
            return np.array([places[output] for output in sample], dtype=np.intp)
        except (KeyError, TypeError) as error:
            raise InputError(
                f"the matrix of losses has no row for {error}: name each row's label in `outputs`"
            ) from None


def _check_distance(losses: Floats) -> None:
    tolerance = 1e-9 * np.abs(losses).max(initial=0)
    symmetric = np.all(np.abs(losses - losses.T) <= tolerance)
    if not (symmetric and np.all(losses.diagonal() <= tolerance)):
        raise InputError(
            "a kernel needs a finite, symmetric loss that is 0 between equal outputs: "
            "for any other, use StructuredSVM"
        )


@stored("kernel.joint")
@dataclass(frozen=True)
class Joint(Kernel):
    """inputs(x, x') × outputs(y, y'), between pairs (x, y): the thesis's 5.20.

    Sums of joint kernels are joint kernels too.
    """

    inputs: Kernel
    outputs: Kernel
    takes_vectors = False

    def fitted(self, sample: Any) -> Kernel:
        inputs, outputs = _unzipped(sample)
        return Joint(self.inputs.fitted(inputs), self.outputs.fitted(outputs))

    def __call__(self, left: Any, right: Any = None) -> Floats:
        inputs, outputs = _unzipped(left)
        other_inputs, other_outputs = (None, None) if right is None else _unzipped(right)
        return self.inputs(inputs, other_inputs) * self.outputs(outputs, other_outputs)

    def diagonal(self, sample: Any) -> Floats:
        inputs, outputs = _unzipped(sample)
        return self.inputs.diagonal(inputs) * self.outputs.diagonal(outputs)


def _unzipped(pairs: Any) -> tuple[list[Any], list[Any]]:
    try:
        return [first for first, _ in pairs], [second for _, second in pairs]
    except (TypeError, ValueError):
        raise InputError(
            "a joint kernel compares pairs of an input and an output: give list(zip(X, y))"
        ) from None
