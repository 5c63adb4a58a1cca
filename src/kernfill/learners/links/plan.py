"""Which route a network takes, how much work it gets, and the memory that this needs."""

import math
from dataclasses import dataclass

import numpy as np

from kernfill.kernels.base import Kernel
from kernfill.learners.links.links import Layout, Links
from kernfill.learners.settings import Settings
from kernfill.learners.similarity.content import most_pieces
from kernfill.storable import stored

FEW_REFERENCES = 1000
"""How many entities of an axis are compared with all others, unless the grid needs them all."""
RULE_TABLE_ENTRIES = 20_000_000

_MOST_GRID_CELLS = 16_000_000
_MOST_GRID_OPERATIONS = 1.5e12
_MOST_PATH_STEPS = 2e9
_MOST_PATHS_PER_CELL = 200


@dataclass(frozen=True)
class _Effort:
    folds: int
    episodes: int
    ones: int
    """Episodes stop early once they have hidden this many ones (or zeros, if those are rarer)."""
    operations: float
    landmarks: int
    rank: int
    graded_cells: int


_EFFORTS = {
    "quick": _Effort(8, 4, 1_500, 2e11, 64, 48, 1_000_000),
    "normal": _Effort(10, 10, 4_000, 1e12, 192, 96, 4_000_000),
    "thorough": _Effort(20, 40, 16_000, 8e12, 384, 192, 16_000_000),
}


@stored("network.plan")
@dataclass(frozen=True, eq=False)
class Plan:
    on_grid: bool
    """Whether kernels act on the full grid. If not, their leading eigenvectors stand for them."""
    paths: bool
    rank: int
    kernel: Kernel | None
    ridge: float
    seed: int
    folds: int
    """An episode hides one part in `folds` of the observed cells."""
    episodes: int
    ones: int
    landmarks: int
    graded_cells: int

    @classmethod
    def of(cls, layout: Layout, settings: Settings, memory: float) -> "Plan":
        links, effort = layout.links, _EFFORTS[settings.effort]
        on_grid = suits_grid(layout) and (
            not links.absent_zero or grid_bytes(layout) + common_bytes(layout) <= memory
        )
        ones = links.ones.shape[1]
        rarer = ones if links.absent_zero else min(ones, len(links) - ones)
        episodes = math.ceil(effort.folds * effort.ones / max(rarer, 1))
        if on_grid:
            episodes = min(episodes, int(effort.operations / _grid_operations(layout)))
        return cls(
            on_grid=on_grid,
            paths=_affords_paths(links, on_grid=on_grid),
            rank=effort.rank,
            kernel=settings.kernel,
            ridge=1.0 if settings.penalty is None else 1 / settings.penalty,
            seed=settings.seed,
            folds=effort.folds,
            episodes=max(1, min(episodes, effort.episodes)),
            ones=effort.ones,
            landmarks=effort.landmarks if on_grid else effort.landmarks // 2,
            graded_cells=effort.graded_cells,
        )

    def episode_bytes(self, layout: Layout) -> int:
        route = grid_bytes(layout) if self.on_grid else spectral_bytes(layout, self.rank)
        return route + common_bytes(layout)


def suits_grid(layout: Layout) -> bool:
    small = math.prod(layout.shape) <= _MOST_GRID_CELLS
    return small and _grid_operations(layout) <= _MOST_GRID_OPERATIONS


def least_bytes(layout: Layout, settings: Settings) -> int:
    """A list of facts can always take the low-rank route; blank cells need the grid."""
    route = grid_bytes(layout)
    if layout.observed.absent_zero:
        spectral = spectral_bytes(layout, _EFFORTS[settings.effort].rank)
        route = min(route, spectral) if suits_grid(layout) else spectral
    return route + common_bytes(layout)


def _sides(layout: Layout) -> tuple[int, ...]:
    return layout.shape[1:2] if layout.shared else layout.shape[1:]


def _pieces(layout: Layout, axis: int) -> int:
    return most_pieces(layout.observed.entities(axis))


def _grid_operations(layout: Layout) -> float:
    """Of one pass: factorising and applying the kernels, and regressing layers on one another."""
    layers, rows, columns = layout.shape
    regressors = (4 if layout.shared else 2) * layers
    return float(
        30 * sum(side**3 for side in _sides(layout))
        + 20 * layers * rows * columns * (rows + columns)
        + 8 * regressors**2 * (rows * columns + regressors)
    )


def grid_bytes(layout: Layout) -> int:
    layers, rows, columns = layout.shape
    sides = zip(_sides(layout), layout.pair, strict=False)
    squares = sum((14 + 4 * _pieces(layout, axis)) * side**2 for side, axis in sides)
    return 4 * (40 * layers * rows * columns + squares + 8 * (4 * layers) ** 2)


def spectral_bytes(layout: Layout, rank: int) -> int:
    vectors = 3 * len(layout.observed) // 2 + 10 * sum(_sides(layout))
    return 4 * rank * (vectors + layout.shape[0] * rank)


def common_bytes(layout: Layout) -> int:
    """Links and their graph, rates, rule tables, side information, and blocks of examples."""
    layers, rows, columns = layout.shape
    references = sum(
        (8 + _pieces(layout, axis)) * (2 * min(size, FEW_REFERENCES)) ** 2
        for axis, size in enumerate(layout.observed.shape)
        if _pieces(layout, axis)
    )
    return (
        300 * layout.observed.codes.size * (1 if layout.observed.symmetric is None else 2)
        + 48 * layers * (rows + columns)
        + 12 * min(4 * layers**3, RULE_TABLE_ENTRIES)
        + 4 * references
        + min(150_000_000, 5_000 * layers * rows * columns)
    )


def _affords_paths(links: Links, *, on_grid: bool) -> bool:
    """Two-step paths tell most where they are few, and cost most where they are many."""
    if not links.shared:
        return False
    layers, nodes, _ = links.shape
    degrees = np.bincount(links.ones[1:].ravel()) / (2 if links.symmetric else 1)
    paths = degrees @ degrees
    if on_grid:
        return bool(layers * (paths + nodes * degrees.sum()) <= _MOST_PATH_STEPS)
    return bool(paths <= _MOST_PATHS_PER_CELL * nodes**2)
