"""Squared distances between entities, from which every learned entity kernel is made.

Each is Euclidean in some feature space, so exp(−Σ θₖ Dₖ) is a kernel for any θ ≥ 0: the product of
one Gaussian kernel a distance, which is the thesis's hybrid (6.10).
"""

import numpy as np

from kernfill.arrays import Floats

_ROUNDING = 1e-5


def from_products(products: Floats) -> Floats:
    """Squared distances from inner products, in float32. The argument may be overwritten."""
    distances = products.astype(np.float32, copy=False)
    squares = distances.diagonal().copy()
    distances *= -2
    distances += squares
    distances += squares[:, None]
    return np.maximum(distances, 0, out=distances)


def between_rows(points: Floats) -> Floats:
    points = points.astype(np.float32, copy=False)
    if points.shape[1] == 1:
        differences: Floats = points - points.T
        return np.square(differences, out=differences)
    return from_products(points @ points.T)


def unit_rows(points: Floats, shrinkage: float = 0.0) -> Floats:
    """Rows divided by √(length² + shrinkage). Rows of zeros stay so."""
    squares = np.einsum("ij,ij->i", points, points) + shrinkage
    rows: Floats = points / np.sqrt(np.where(squares > 0, squares, 1))[:, None]
    return rows


def inverse_scale(mean_distance: float) -> float:
    """The factor that gives distances between points of order 1 a mean of 1; 0 if all coincide."""
    return 1 / mean_distance if mean_distance > _ROUNDING else 0.0
