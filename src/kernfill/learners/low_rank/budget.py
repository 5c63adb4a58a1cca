"""How much work a fit does, and the memory that it takes, from the relation's size alone."""

from dataclasses import dataclass, replace

from kernfill.data.observations import Observations
from kernfill.learners.low_rank.features import MOST_SIDE_FEATURES, PATTERN_RANK
from kernfill.learners.low_rank.targets import MOST_OUTPUTS
from kernfill.learners.low_rank.tiles import Axes
from kernfill.learners.settings import Effort, Settings
from kernfill.numerics.linalg.moments import Packing

_RANKS = (64, 48, 32, 24, 16, 12, 8, 6, 4)
# The first sweeps take a sample: a larger one places the columns better, and slows each sweep.
_SAMPLE_CELLS = 1_000_000
_SAMPLE_CELLS_PER_COLUMN = 250
# A block's sums take as much room as a few hundred cells a column.
_BLOCK_CELLS_PER_COLUMN = 512
_LEAST_BLOCK_CELLS = 250_000
_SCRATCH_BYTES = 64 * 10**6


@dataclass(frozen=True)
class Budget:
    rank: int
    first_sweeps: int
    """From the start, on a sample of the rows if there are many cells."""
    later_sweeps: int
    """After each enlargement: from the sample to all rows, then by the held-out cells."""


_BUDGETS: dict[Effort, Budget] = {
    "quick": Budget(16, 12, 1),
    "normal": Budget(32, 20, 2),
    "thorough": Budget(64, 32, 4),
}


def budget_for(observed: Observations, settings: Settings, memory: int) -> Budget:
    """The effort's budget at the highest rank within the memory, or else at the lowest of all."""
    wanted = _BUDGETS[settings.effort]
    # Each axis needs a component for its bias, and they need one in common.
    least = len(observed.keys) + 1
    # Past the usual rank, more components than an entity has values would only fit noise.
    supported = max(
        _BUDGETS["normal"].rank, len(observed) * observed.space.size / sum(observed.shape)
    )
    ranks = [max(rank, least) for rank in _RANKS if rank <= min(wanted.rank, supported)]
    rank = next((rank for rank in ranks if _bytes(observed, rank) <= memory), ranks[-1])
    return replace(wanted, rank=rank)


def memory_needed(observed: Observations, settings: Settings, memory: int) -> int:
    """The peak bytes of the fit, cells included. Above `memory` only if no rank keeps within it."""
    return _bytes(observed, budget_for(observed, settings, memory).rank)


def sample_stride(axes: Axes, cells: int) -> int:
    """Every so many tiles are enough to learn the priors and to place the columns roughly."""
    return max(1, cells // max(_SAMPLE_CELLS, _SAMPLE_CELLS_PER_COLUMN * axes.columns))


def block_count(axes: Axes, cells: int) -> int:
    """It ignores the number of threads or workers, which therefore cannot change the result."""
    per_block = max(_LEAST_BLOCK_CELLS, _BLOCK_CELLS_PER_COLUMN * axes.columns)
    return 4 * max(1, -(-cells // (4 * per_block)))


def _bytes(observed: Observations, rank: int) -> int:
    axes = Axes(observed.shape)
    packing = Packing(rank, min(observed.space.size, MOST_OUTPUTS))
    given = observed.cells.index.nbytes + observed.cells.context.nbytes + observed.codes.nbytes
    cells = len(observed) * (2 if observed.symmetric else 1)
    # The tiles, the order that sorts them, two masks, and the index in both orders if symmetric.
    per_cell = 4 * (len(axes.shape) + packing.outputs) + 6
    per_cell += 4 * len(axes.shape) + 8 if observed.symmetric else 0
    sided = any(one.features is not None or one.similarities for one in observed.entity_sets)
    per_entity = 4 * (4 * (PATTERN_RANK + sided * MOST_SIDE_FEATURES) + 3 * rank + 24)
    per_column = 4 * (
        2 * packing.width(1) + (block_count(axes, cells) + 2) * packing.width(packing.outputs)
    )
    working = cells * per_cell + sum(axes.shape) * per_entity + axes.columns * per_column
    return given + working + _SCRATCH_BYTES
