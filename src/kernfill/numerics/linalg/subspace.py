"""The leading eigenvectors of a matrix known by its product, by randomised subspace iteration."""

from collections.abc import Callable

import numpy as np

from kernfill.arrays import Floats

# More of either is more exact, and slower. Loaded models rebuild their kernels with these.
_OVERSAMPLING, _PASSES = 8, 3


def leading_factor(product: Callable[[Floats], Floats], size: int, rank: int) -> Floats:
    """F with orthogonal columns, longest first, such that F F' approximates a semi-definite matrix.

    It is exact when `rank` is close to `size`. Directions that are lost in rounding get no column.
    """
    # A fixed start, so that the result depends on the matrix alone.
    width = min(size, rank + _OVERSAMPLING)
    image = np.random.default_rng(0).standard_normal((size, width), dtype=np.float32)
    for _ in range(1 if width == size else _PASSES):
        basis = np.linalg.qr(image)[0]
        image = product(basis)
    values, vectors = np.linalg.eigh((basis.T @ image).astype(np.float64))
    kept = np.flatnonzero(values > 1e-6 * max(values[-1], 1e-6))[::-1][:rank]
    return basis @ (vectors[:, kept] * np.sqrt(values[kept])).astype(np.float32)
