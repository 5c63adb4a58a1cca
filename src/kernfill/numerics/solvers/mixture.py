"""Expectation-maximisation for ever finer mixtures over rows of numbers and labels, with gaps.

    maximise  Σ_rows log Σ_k π_k N(seen numbers; μ_k, Σ_k) Π_(seen labels) p_k(label)

Each component starts at a random row, in the shape of the coarser component that row belongs to,
and stays shrunk toward that parent. So a component of ten rows still knows how its columns vary
together. `linalg.gaussians` has the arithmetic, and the layout of blocks.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.numerics.linalg.gaussians import (
    first_label_slot,
    invert_blocks,
    likeliest,
    weighted_sums,
)
from kernfill.numerics.linalg.lanes import WIDTH, aligned

_UNUSED = -1e30  # the log weight of a lane that holds no component
_PARENT_SHARE = 0.8  # of a component's prior; the rest, pooled, keeps a bad parent from ruling
_LEAST_RIDGE = 1e-5  # float32 cannot invert a matrix whose axes differ more in variance


@dataclass(frozen=True)
class Level:
    components: int
    iterations: int
    rows: int
    """How many of the rows, from the first, are used."""
    strength: float = 3.0
    """The rows that the prior covariance counts for."""
    correlation: float = 0.9
    """The share of its correlations that the prior keeps."""
    floor: float = 3e-4
    """Added to each variance. The numbers should be standardised."""


@dataclass(frozen=True, eq=False)
class _Mixture:
    blocks: Floats
    log_mass: Floats
    covariances: Floats
    pooled_variances: Floats


def grow_mixtures(
    numbers: Floats, labels: Ints, edges: Ints, levels: Sequence[Level], rng: np.random.Generator
) -> list[Floats]:
    """The blocks of a mixture for each level. The rows should be in random order."""
    problem = _Problem(numbers, labels, edges)
    mixture, grown = problem.root(rng), list[Floats]()
    for level in levels:
        mixture = problem.refined(mixture, level, _PARENT_SHARE if grown else 0.0, rng)
        grown.append(mixture.blocks)
    return grown


class _Problem:
    def __init__(self, numbers: Floats, labels: Ints, edges: Ints) -> None:
        self.numbers, self.labels, self.width = numbers, labels, numbers.shape[1]
        self.means = slice(1, 1 + self.width)
        self.matrix = slice(1 + self.width, first_label_slot(self.width))
        self.chances = slice(self.matrix.stop, self.matrix.stop + edges[-1])
        self.row, self.column = np.tril_indices(self.width)
        self.identity = (self.row == self.column)[:, None].astype(np.float32)
        self.starts, self.owner = edges[:-1], np.repeat(np.arange(len(edges) - 1), np.diff(edges))
        counts = np.bincount(labels[labels >= 0], minlength=edges[-1]).astype(np.float32)
        self.frequencies = self.normalised(counts[None, :, None] + 0.1)

    def normalised(self, counts: Floats) -> Floats:
        return counts / np.add.reduceat(counts, self.starts, axis=1)[:, self.owner]

    def root(self, rng: np.random.Generator) -> _Mixture:
        """One Gaussian that weighs the columns at random, so that the mixtures of a bag differ."""
        blocks = aligned(1, self.chances.stop)
        blocks[0, 0, 1:] = _UNUSED
        blocks[:, self.matrix] = self.identity * _emphasis(self.width, rng)[self.row, None]
        blocks[:, self.chances] = np.log(self.frequencies)
        ones = np.ones((self.width, 1), np.float32)
        return _Mixture(blocks, np.zeros((1, WIDTH), np.float32), blocks[:, self.matrix], ones)

    def refined(
        self, parent: _Mixture, level: Level, inherited: float, rng: np.random.Generator
    ) -> _Mixture:
        numbers, labels = self.numbers[: level.rows], self.labels[: level.rows]
        count = -(-level.components // WIDTH)
        unused = np.arange(count * WIDTH).reshape(count, WIDTH) >= level.components
        seeds = rng.choice(len(numbers), unused.size, replace=unused.size > len(numbers))
        parents, offsets = likeliest(parent.blocks, numbers[seeds], labels[seeds])
        # Siblings share a block, so that a row has weight in few blocks and skips the others.
        order = np.lexsort((parents, unused.ravel()))
        seeds, offsets, (block, lane) = (
            seeds[order],
            offsets[order],
            np.divmod(parents[order], WIDTH),
        )

        blocks = aligned(count, self.chances.stop)
        blocks[:] = _into_lanes(parent.blocks[block, :, lane])
        blocks[:, 0] -= parent.log_mass[block, lane].reshape(count, WIDTH)
        shapes = _into_lanes(parent.covariances[block, :, lane])
        usual = (1 - inherited) * self.frequencies + inherited * np.exp(blocks[:, self.chances])
        if level.components > 1:
            agrees = labels[seeds][:, self.owner] == np.arange(len(self.owner))
            pull = _emphasis(len(self.starts), rng)[self.owner] * (1 - inherited / 2)
            blocks[:, self.means] += _into_lanes(offsets)
            blocks[:, self.chances] = np.log(usual) + _into_lanes(agrees * pull)
        blocks[:, 0][unused] = _UNUSED

        kept = level.correlation + (1 - level.correlation) * self.identity
        floor = level.floor * self.identity
        for _ in range(level.iterations):
            sums = weighted_sums(blocks, numbers, labels)
            mass = sums[:, :1] + 1e-3
            shift = sums[:, self.means] / mass
            scatter = sums[:, self.matrix] - mass * shift[:, self.row] * shift[:, self.column]
            pooled = scatter.sum(axis=(0, 2))[:, None] / len(numbers) + floor
            variances = np.maximum(pooled[self.row == self.column], level.floor)
            shrinkage = np.sqrt(variances / parent.pooled_variances)
            prior = shapes * (inherited * shrinkage[self.row] * shrinkage[self.column])
            prior += (1 - inherited) * pooled
            covariances = (scatter + level.strength * kept * prior) / (mass + level.strength)
            covariances += floor
            covariances[:, self.row == self.column] *= 1 + _LEAST_RIDGE * self.width
            log_mass = np.log(mass[:, 0])
            blocks[:, self.means] += shift
            blocks[:, self.matrix] = covariances
            blocks[:, self.chances] = np.log(self.normalised(sums[:, self.chances] + usual))
            blocks[:, 0] = np.where(
                unused, _UNUSED, log_mass - invert_blocks(blocks, self.width) / 2
            )
        return _Mixture(blocks, log_mass, covariances, variances)


def _emphasis(count: int, rng: np.random.Generator) -> Floats:
    return (rng.exponential(2.0, count) + 0.2).astype(np.float32)


def _into_lanes(rows: Floats) -> Floats:
    """From components by slots to blocks by slots by lanes."""
    return np.ascontiguousarray(
        rows.reshape(len(rows) // WIDTH, WIDTH, rows.shape[1]).transpose(0, 2, 1)
    )
