"""The first stage on the full grid: kernel scores for every place, none using its own value.

Entities are alike if their profiles are (thesis 6.92, 6.93), or their side information. A first
round of scores completes the grid, and the completed profiles give the kernels of a second. Values
and scores are layers by rows by columns.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.special import expit

from kernfill.arrays import Bools, Floats, Ints
from kernfill.learners.links.recipe import (
    PAIR,
    PATHS,
    PROFILES,
    SIDE,
    Features,
    Recipe,
    about,
    compressed,
)
from kernfill.learners.links.side import SideKernel
from kernfill.learners.links.stack import Links, Stack

_TINY = 1e-6


class GridSide(NamedTuple):
    """The side information of rows or of columns, among those that have cells."""

    kernel: Floats
    pieces: Floats
    """Each piece's own kernel, if rows and columns are the same entities; else none."""


def grid_side(stack: Stack, axis: int, side: SideKernel) -> GridSide:
    pieces = side.pieces(stack.observed.entities(axis))
    kernel = side(side.combined(pieces))
    each = [side(piece) for piece in pieces.values()] if stack.shared else []
    return GridSide(kernel, np.array(each, dtype=np.float32).reshape(-1, *kernel.shape))


class GridScores:
    """`sides` holds the rows' side information, then the columns' unless they are the same."""

    def __init__(self, links: Links, sides: list[GridSide | None], recipe: Recipe) -> None:
        self._links, self._sides, self._recipe = links, sides, recipe
        self._possible = ~np.eye(*links.shape[1:], dtype=bool) | links.loops
        self._pieces = [side.pieces for side in sides if side is not None and len(side.pieces)]
        # Whether anything is known of a pair but its one value.
        self._has_layers = links.shape[0] > 1 or links.directed or bool(self._pieces)
        observed = np.zeros(links.shape, dtype=np.float32)
        known = np.full(links.shape, links.absent_zero)
        observed[*links.places], known[*links.places] = links.values, True

        def filled(scores: Floats) -> Floats:
            return np.where(known & self._possible, observed, np.clip(scores, 0, 1))

        prior = expit(links.rates.of_lines(0)[:, :, None] + links.rates.within[1][:-1, None, :-1])
        values = filled(prior.astype(np.float32))
        first = _smoothed(values, self._kernels(values, recipe.decays[0]), recipe.ridge)
        first_across = self._across(filled(first), first, recipe.layer_ridges[0])

        values = completed = filled(first_across)
        if links.absent_zero:
            completed = np.maximum(values, recipe.unlisted_share * np.minimum(first_across, 1))
        kernels = self._kernels(completed, recipe.decays[1])
        second = _smoothed(completed, kernels, recipe.ridge / 2)
        self._best = self._across(values, second, recipe.layer_ridges[1])

        # A plane has length 1 on the axes that it does not vary along.
        self._planes = about(PROFILES, compressed(first), compressed(second))
        if self._has_layers:
            self._planes += about(PAIR, compressed(first_across), compressed(self._best))
        self._planes += self._one_sided(values, kernels)
        self._planes += self._within_pairs(values, second, kernels[0])

    def at(self, places: Ints) -> Features:
        shape = self._links.shape
        return [(topic, np.broadcast_to(plane, shape)[*places]) for topic, plane in self._planes]

    def negatives(self, hidden: Links, count: int, rng: np.random.Generator) -> tuple[Ints, Floats]:
        """See `FirstStage.negatives`."""
        if self._links.absent_zero:
            false = np.broadcast_to(self._possible, hidden.shape).copy()
            false[*self._links.places] = false[*hidden.places] = False
            keys: Ints = np.flatnonzero(false)
        else:
            keys = hidden.keys(hidden.places[:, hidden.values == 0])
        chance = np.ones(len(keys))
        if len(keys) > count:
            hardness = np.clip(self._best.ravel()[keys], 0, 1).astype(float)
            hardness += hardness.mean() / 2 + 1e-9
            chance = np.minimum(hardness * (count / hardness.sum()), 1)
        chosen = rng.random(len(keys)) < chance
        return np.array(np.unravel_index(keys[chosen], hidden.shape)), 1 / chance[chosen]

    def _profiles(self, values: Floats) -> Iterator[Floats]:
        """Of the rows, then of the columns unless they are the same; centred, of length 1."""
        centred = values - values.mean(axis=(1, 2), keepdims=True)
        if self._links.directed:
            centred = np.concatenate([centred, centred.mT])
        for axis in range(1, len(self._sides) + 1):
            profiles = np.moveaxis(centred, axis, 0).reshape(centred.shape[axis], -1)
            yield profiles / (np.linalg.norm(profiles, axis=1, keepdims=True) + _TINY)

    def _kernels(self, values: Floats, decay: float) -> list[Floats]:
        kernels, given = [], self._recipe.kernel
        for profiles, side in zip(self._profiles(values), self._sides, strict=True):
            if given is None:
                kernel = np.exp(decay * (profiles @ profiles.T - 1))
            else:
                kernel = given.fitted(profiles).normalized()(profiles).astype(np.float32)
            kernels.append(kernel if side is None else (kernel + side.kernel) / 2)
        return kernels

    def _across(self, values: Floats, smooth: Floats, ridge: float) -> Floats:
        """Each layer from the pair's other layers, its reverse, and the kernel scores of both."""
        if not self._has_layers:
            return smooth
        extra = [smooth, values.mT, smooth.mT] if self._links.directed else [smooth]
        return across_layers(values, extra + self._pieces, self._possible.ravel(), ridge)

    def _one_sided(self, values: Floats, kernels: list[Floats]) -> Iterator[tuple[str, Floats]]:
        """Each entry from the rest of its column, and from the rest of its row."""
        means, power = values.mean(axis=(1, 2), keepdims=True), self._recipe.neighbour_power
        centred = values - means
        for place, profiles in enumerate(self._profiles(values)):
            weights, closest = _from_the_nearest(kernels[place], power)
            linear = from_the_others(profiles @ profiles.T, self._recipe.ridge)
            mixers = about(PROFILES, weights, linear)
            if (side := self._sides[place]) is not None:
                mixers += about(SIDE, _from_the_nearest(side.kernel, power)[0])
            if place == 0:
                yield PROFILES, np.log(closest + 1e-3)[:, None]
                yield from ((topic, compressed(means + mix @ centred)) for topic, mix in mixers)
            if place == len(self._sides) - 1:
                yield PROFILES, np.log(closest + 1e-3)
                yield from ((topic, compressed(means + centred @ mix.T)) for topic, mix in mixers)

    def _within_pairs(self, values: Floats, smooth: Floats, kernel: Floats) -> Features:
        found: Features = []
        if len(values) > 1:
            for layers in (values, np.maximum(smooth, 0)):
                found += about(PAIR, compressed(layers.sum(axis=0) - layers))
        if self._links.directed:
            found += about(PAIR, values.mT * ~np.eye(len(kernel), dtype=bool))
        if self._links.shared:
            found += about(PROFILES, kernel)
            if (side := self._sides[0]) is not None:
                found += about(SIDE, side.kernel)
            links = values * self._possible
            sent, received = links.sum(axis=2, keepdims=True), links.sum(axis=1, keepdims=True)
            found += about(PATHS, compressed(links @ links / np.sqrt((sent + 1) * (received + 1))))
        return found


def spectrum(kernel: Floats) -> tuple[Floats, Floats]:
    """A kernel matrix's eigenvalues and eigenvectors."""
    values, vectors = linalg.eigh(kernel, driver="evd", check_finite=False)
    return np.maximum(values, 0), vectors


def _smoothed(values: Floats, kernels: list[Floats], ridge: float) -> Floats:
    means = values.mean(axis=(1, 2), keepdims=True)
    return means + kronecker_ridge(values - means, kernels, ridge)


def kronecker_ridge(grid: Floats, kernels: list[Floats], ridge: float) -> Floats:
    """Leave-one-out kernel ridge regression of each layer, with the product of the first kernel,
    between rows, and the last, between columns.

    With hat matrix H, the prediction of y_i from all others is (Hy − H_ii y_i) / (1 − H_ii). The
    product kernel's eigenvectors are products too, so H and its diagonal need no solve.
    """
    spectra = [spectrum(kernel) for kernel in kernels]
    (row_values, left), (column_values, right) = spectra[0], spectra[-1]
    kept = ridge / (np.outer(row_values, column_values) + ridge)
    residuals: Floats = left @ (kept * (left.T @ grid @ right)) @ right.T
    residuals /= left**2 @ kept @ (right**2).T
    return grid - residuals


def from_the_others(kernel: Floats, ridge: float) -> Floats:
    """The weights with which kernel ridge regression predicts each entity from all the others."""
    inverse = np.linalg.inv(kernel + ridge * np.eye(len(kernel), dtype=kernel.dtype))
    weights: Floats = -inverse / inverse.diagonal()[:, None]
    np.fill_diagonal(weights, 0)
    return weights


def _from_the_nearest(kernel: Floats, power: int) -> tuple[Floats, Floats]:
    """Weights that average each entity's nearest others; and its kernel with the very nearest."""
    weights = np.maximum(kernel, 0)
    np.fill_diagonal(weights, 0)
    closest = weights.max(axis=1) + _TINY
    weights /= closest[:, None]
    # Far neighbours would become subnormal numbers, which are slow to multiply.
    weights[weights < 0.02] = 0
    weights **= power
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
