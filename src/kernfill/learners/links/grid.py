"""The first stage on the full grid: kernel scores for every place, none using its own value.

Entities are alike if their profiles are (thesis 6.92, 6.93), or their side information. A first
round of scores completes the grid, and the completed profiles give the kernels of a second.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from kernfill.arrays import Bools, Floats, Ints
from kernfill.learners.links.clues import Clue, Topic, compressed
from kernfill.learners.links.likeness import Likeness, kernel_from
from kernfill.learners.links.links import Layout, Links
from kernfill.learners.links.plan import Plan
from kernfill.learners.links.rates import Rates
from kernfill.learners.links.smoothers import (
    across_layers,
    from_the_nearest,
    from_the_others,
    kronecker_ridge,
    spectrum,
)

# The second stage weighs the clues, so these need only be of the right order.
_FIRST_DECAY, _SECOND_DECAY = 2.0, 3.0
_FIRST_LAYER_RIDGE, _SECOND_LAYER_RIDGE = 10.0, 3.0
_UNLISTED_SHARE = 0.7
"""How much of its first score an unlisted cell keeps when the grid is completed."""


@dataclass(frozen=True, eq=False)
class GridSide:
    """The side information of rows or of columns, among those that have cells."""

    kernel: Floats
    pieces: Floats
    """Each piece's distances, if rows and columns are the same entities; else none."""

    @classmethod
    def of(cls, layout: Layout, axis: int, likeness: Likeness) -> "GridSide | None":
        if not likeness.weights:
            return None
        pieces = likeness.pieces(layout.observed.entities(axis))
        kernel = kernel_from(likeness.combined(pieces))
        each = [kernel_from(piece) for piece in pieces.values()] if layout.shared else []
        return cls(kernel, np.array(each, dtype=np.float32).reshape(-1, *kernel.shape))


@dataclass(frozen=True, eq=False)
class GridScores:
    shape: tuple[int, int, int]
    planes: list[Clue]
    """Each of the grid's shape, or of length 1 on the axes that it does not vary along."""
    rough: Floats
    """The best single score, roughly a probability."""

    @classmethod
    def of(
        cls, links: Links, rates: Rates, sides: list[GridSide | None], plan: Plan
    ) -> "GridScores":
        """`sides` holds the rows' side information, then the columns' unless they are the same."""
        grid = _Grid.of(links, sides, plan)
        layer, (rows, columns) = rates.layer[:-1, None, None], rates.within
        prior = expit(layer + rows[:-1, :-1, None] + columns[:-1, None, :-1]).astype(np.float32)

        values = np.where(grid.known, grid.values, prior)
        first = grid.smoothed(values, grid.kernels(values, _FIRST_DECAY), plan.ridge)
        first_across = grid.across(grid.filled(first), first, _FIRST_LAYER_RIDGE)

        values = completed = grid.filled(first_across)
        if links.absent_zero:
            completed = np.maximum(values, _UNLISTED_SHARE * np.minimum(first_across, 1))
        kernels = grid.kernels(completed, _SECOND_DECAY)
        second = grid.smoothed(completed, kernels, plan.ridge / 2)
        second_across = grid.across(values, second, _SECOND_LAYER_RIDGE)

        planes = [Clue(Topic.PROFILES, compressed(scores)) for scores in (first, second)]
        if grid.has_layers:
            planes += [Clue(Topic.PAIR, compressed(one)) for one in (first_across, second_across)]
        planes += grid.one_sided(values, kernels)
        planes += grid.within_pairs(values, second, kernels[0])
        return cls(links.shape, planes, second_across)

    def clues(self, places: Ints) -> list[Clue]:
        at = tuple(places)
        return [Clue(topic, np.broadcast_to(plane, self.shape)[at]) for topic, plane in self.planes]


@dataclass(frozen=True, eq=False)
class _Grid:
    links: Links
    sides: list[GridSide | None]
    plan: Plan
    values: Floats
    known: Bools
    possible: Bools
    """Rows by columns."""

    @classmethod
    def of(cls, links: Links, sides: list[GridSide | None], plan: Plan) -> "_Grid":
        values = np.zeros(links.shape, dtype=np.float32)
        known = np.full(links.shape, links.absent_zero)
        values[tuple(links.places)], known[tuple(links.places)] = links.values, True
        possible = ~np.eye(*links.shape[1:], dtype=bool) | links.loops
        return cls(links, sides, plan, values, known & possible, possible)

    @property
    def has_layers(self) -> bool:
        """Whether anything is known of a pair but its one value."""
        pieces = any(side is not None and len(side.pieces) > 0 for side in self.sides)
        return len(self.values) > 1 or self.links.directed or pieces

    def filled(self, scores: Floats) -> Floats:
        return np.where(self.known, self.values, np.clip(scores, 0, 1))

    def profiles(self, values: Floats) -> Iterator[Floats]:
        """Of the rows, then of the columns unless they are the same; centred, of length 1."""
        centred = values - _layer_means(values)
        if self.links.directed:
            centred = np.concatenate([centred, _reversed(centred)])
        for axis in range(1, len(self.sides) + 1):
            profiles = np.moveaxis(centred, axis, 0).reshape(centred.shape[axis], -1)
            yield profiles / (np.linalg.norm(profiles, axis=1, keepdims=True) + 1e-6)

    def kernels(self, values: Floats, decay: float) -> list[Floats]:
        kernels = []
        for profiles, side in zip(self.profiles(values), self.sides, strict=True):
            if self.plan.kernel is None:
                kernel = np.exp(decay * (profiles @ profiles.T - 1))
            else:
                kernel = self.plan.kernel.fitted(profiles).normalized()(profiles).astype(np.float32)
            kernels.append(kernel if side is None else (kernel + side.kernel) / 2)
        return kernels

    def smoothed(self, values: Floats, kernels: list[Floats], ridge: float) -> Floats:
        spectra, means = [spectrum(kernel) for kernel in kernels], _layer_means(values)
        return means + kronecker_ridge(values - means, spectra[0], spectra[-1], ridge)

    def across(self, values: Floats, smooth: Floats, ridge: float) -> Floats:
        """Each layer from the pair's other layers, its reverse, and the kernel scores of both."""
        if not self.has_layers:
            return smooth
        extra = [smooth, _reversed(values), _reversed(smooth)] if self.links.directed else [smooth]
        extra += [side.pieces for side in self.sides if side is not None and len(side.pieces)]
        return across_layers(values, extra, self.possible.ravel(), ridge)

    def one_sided(self, values: Floats, kernels: list[Floats]) -> Iterator[Clue]:
        """Each entry from the rest of its column, and from the rest of its row."""
        means = _layer_means(values)
        centred = values - means
        for place, profiles in enumerate(self.profiles(values)):
            weights, closest = from_the_nearest(kernels[place])
            linear = from_the_others(profiles @ profiles.T, self.plan.ridge)
            mixers = [(Topic.PROFILES, weights), (Topic.PROFILES, linear)]
            if (side := self.sides[place]) is not None:
                mixers.append((Topic.SIDE, from_the_nearest(side.kernel)[0]))
            if place == 0:
                yield Clue(Topic.PROFILES, np.log(closest + 1e-3)[None, :, None])
                yield from (Clue(topic, compressed(means + mix @ centred)) for topic, mix in mixers)
            if place == len(self.sides) - 1:
                yield Clue(Topic.PROFILES, np.log(closest + 1e-3)[None, None, :])
                yield from (
                    Clue(topic, compressed(means + centred @ mix.T)) for topic, mix in mixers
                )

    def within_pairs(self, values: Floats, smooth: Floats, kernel: Floats) -> Iterator[Clue]:
        if len(values) > 1:
            for layers in (values, np.maximum(smooth, 0)):
                yield Clue(Topic.PAIR, compressed(layers.sum(axis=0) - layers))
        if self.links.directed:
            yield Clue(Topic.PAIR, _reversed(values) * ~np.eye(len(kernel), dtype=bool))
        if self.links.shared:
            yield Clue(Topic.PROFILES, kernel[None])
            if (side := self.sides[0]) is not None:
                yield Clue(Topic.SIDE, side.kernel[None])
            links = values * self.possible
            sent, received = links.sum(axis=2, keepdims=True), links.sum(axis=1, keepdims=True)
            yield Clue(
                Topic.PATHS, compressed(links @ links / np.sqrt((sent + 1) * (received + 1)))
            )


def _layer_means(values: Floats) -> Floats:
    means: Floats = values.mean(axis=(1, 2), keepdims=True)
    return means


def _reversed(values: Floats) -> Floats:
    return values.swapaxes(1, 2)
