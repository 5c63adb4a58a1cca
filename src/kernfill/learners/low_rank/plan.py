"""How much work a fit does, and the memory that it takes, from the relation's size alone."""

from dataclasses import dataclass

from kernfill.data.observations import Observations
from kernfill.learners.low_rank.features import MOST_SIDE_FEATURES, PATTERN_RANK
from kernfill.learners.low_rank.tiles import Axes
from kernfill.learners.low_rank.values import MOST_OUTPUTS
from kernfill.learners.settings import Effort, Settings
from kernfill.numerics.linalg.moments import Layout

_RANKS = (64, 48, 32, 24, 16, 12, 8, 6, 4)
_SAMPLE_CELLS = 1_000_000
_SAMPLE_CELLS_PER_COLUMN = 250
# A block's sums take as much room as a few hundred cells a column.
_BLOCK_CELLS_PER_COLUMN = 512
_LEAST_BLOCK_CELLS = 250_000
_SCRATCH_BYTES = 64 * 10**6


@dataclass(frozen=True)
class Plan:
    rank: int
    first_sweeps: int
    """From the start, on a sample of the rows if there are many cells."""
    later_sweeps: int
    """After each enlargement: from the sample to all rows, then by the held-out cells."""


_PLANS: dict[Effort, Plan] = {
    "quick": Plan(16, 12, 1),
    "normal": Plan(32, 20, 2),
    "thorough": Plan(64, 32, 4),
}


def plan_for(observed: Observations, settings: Settings, budget: int) -> Plan:
    """The effort's plan at the highest rank within the budget, or else at the lowest of all."""
    wanted = _PLANS[settings.effort]
    # Each axis needs a component for its bias, and they need one in common.
    least = len(observed.keys) + 1
    # Past the usual rank, more components than an entity has values would only fit noise.
    supported = max(
        _PLANS["normal"].rank, len(observed) * observed.space.size / sum(observed.shape)
    )
    ranks = [max(rank, least) for rank in _RANKS if rank <= min(wanted.rank, supported)]
    rank = next((rank for rank in ranks if _bytes(observed, rank) <= budget), ranks[-1])
    return Plan(rank, wanted.first_sweeps, wanted.later_sweeps)


def memory_needed(observed: Observations, settings: Settings, budget: int) -> int:
    """The peak bytes of the fit, cells included. Above `budget` only if no rank keeps within it."""
    return _bytes(observed, plan_for(observed, settings, budget).rank)


def sample_stride(axes: Axes, cells: int) -> int:
    """Every so many tiles are enough to learn the priors and to place the columns roughly."""
    return max(1, cells // max(_SAMPLE_CELLS, _SAMPLE_CELLS_PER_COLUMN * axes.columns))


def block_count(axes: Axes, cells: int) -> int:
    """It ignores the number of threads or workers, which therefore cannot change the result."""
    per_block = max(_LEAST_BLOCK_CELLS, _BLOCK_CELLS_PER_COLUMN * axes.columns)
    return 4 * max(1, -(-cells // (4 * per_block)))


def _bytes(observed: Observations, rank: int) -> int:
    axes = Axes.of(observed.shape)
    layout = Layout(rank, min(observed.space.size, MOST_OUTPUTS))
    given = observed.cells.index.nbytes + observed.cells.context.nbytes + observed.codes.nbytes
    cells = len(observed) * (2 if observed.symmetric else 1)
    # The tiles, the order that sorts them, two masks, and the index in both orders if symmetric.
    per_cell = 4 * (len(axes.shape) + layout.outputs) + 6
    per_cell += 4 * len(axes.shape) + 8 if observed.symmetric else 0
    sided = any(one.features is not None or one.similarities for one in observed.entity_sets)
    per_entity = 4 * (4 * (PATTERN_RANK + sided * MOST_SIDE_FEATURES) + 3 * rank + 24)
    per_column = 4 * (
        2 * layout.width(1) + (block_count(axes, cells) + 2) * layout.width(layout.outputs)
    )
    working = cells * per_cell + sum(axes.shape) * per_entity + axes.columns * per_column
    return given + working + _SCRATCH_BYTES
