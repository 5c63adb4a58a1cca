"""Regressions on a full grid, each of which predicts every entry without that entry's own value."""

import numpy as np
from scipy import linalg

from kernfill.arrays import Bools, Floats

_NEIGHBOUR_POWER = 5
_TINY = 1e-6

Spectrum = tuple[Floats, Floats]
"""A kernel matrix's eigenvalues and eigenvectors."""


def spectrum(kernel: Floats) -> Spectrum:
    values, vectors = linalg.eigh(kernel, driver="evd", check_finite=False)
    return np.maximum(values, 0), vectors


def kronecker_ridge(grid: Floats, rows: Spectrum, columns: Spectrum, ridge: float) -> Floats:
    """Kernel ridge regression of each layer, with the product of a row and a column kernel.

    With hat matrix H, the prediction of y_i from all others is (Hy − H_ii y_i) / (1 − H_ii). The
    product kernel's eigenvectors are products too, so H and its diagonal need no solve.
    """
    (row_values, left), (column_values, right) = rows, columns
    gain = np.outer(row_values, column_values)
    kept = ridge / (gain + ridge)
    residuals: Floats = left @ (kept * (left.T @ grid @ right)) @ right.T
    residuals /= left**2 @ kept @ (right**2).T
    return grid - residuals


def from_the_others(kernel: Floats, ridge: float) -> Floats:
    """The weights with which kernel ridge regression predicts each entity from all the others."""
    inverse = np.linalg.inv(kernel + ridge * np.eye(len(kernel), dtype=kernel.dtype))
    weights: Floats = -inverse / inverse.diagonal()[:, None]
    np.fill_diagonal(weights, 0)
    return weights


def from_the_nearest(kernel: Floats) -> tuple[Floats, Floats]:
    """Weights that average each entity's nearest others; and its kernel with the very nearest."""
    weights = np.maximum(kernel, 0)
    np.fill_diagonal(weights, 0)
    closest = weights.max(axis=1) + _TINY
    weights /= closest[:, None]
    # Far neighbours would become subnormal numbers, which are slow to multiply.
    weights[weights < 0.02] = 0
    weights **= _NEIGHBOUR_POWER
    weights /= weights.sum(axis=1, keepdims=True) + _TINY
    return weights, closest


def across_layers(grid: Floats, extra: list[Floats], used: Bools, ridge: float) -> Floats:
    """Ridge regression of each layer on the others and on `extra` layers, over the `used` pairs.

    One inverse G = (X'X + ridge)⁻¹ serves all layers: without column l, the residuals of layer l
    are XG e_l / G_ll, and a pair's leverage is x'Gx − (x'G e_l)² / G_ll. Dividing by one minus the
    leverage leaves out the pair itself.
    """
    layers = len(grid)
    design = np.concatenate([grid, *extra]).reshape(-1, used.size)
    design -= (design @ used.astype(grid.dtype) / max(int(used.sum()), 1))[:, None]
    design *= used
    gram = (design @ design.T).astype(float)
    gram[np.diag_indices_from(gram)] += ridge + 1e-5 * gram.diagonal()
    inverse = np.linalg.inv(gram).astype(grid.dtype)
    solved = inverse @ design
    residuals = solved[:layers] / inverse.diagonal()[:layers, None]
    leverage = np.einsum("kp,kp->p", solved, design) - residuals * solved[:layers]
    residuals /= np.maximum(1 - leverage, 1e-3)
    return grid - residuals.reshape(grid.shape)
