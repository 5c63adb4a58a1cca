"""The choices that decide a fit. One left at "auto" or None is tuned; a given one is fixed."""

from dataclasses import dataclass
from typing import Literal

from kernfill.arrays import Floats, Ints
from kernfill.kernels.base import Kernel
from kernfill.storable import stored

Effort = Literal["quick", "normal", "thorough"]
SolverName = Literal[
    "auto",
    "coordinate",
    "frank-wolfe",
    "frank-wolfe-line-search",
    "cholesky",
    "conjugate-gradients",
]


@stored("settings")
@dataclass(frozen=True, eq=False)
class Settings:
    learner: str = "auto"
    solver: SolverName = "auto"
    """`coordinate` is coordinate descent for MMR, and exact column steps for MMMVM."""
    kernel: Kernel | None = None
    """Between the profiles of entities (6.92, 6.93), or between the rows of a table."""
    value_kernel: Kernel | Floats | None = None
    """Between embedded values (6.91); or, for labels, its matrix in the order of the space's."""
    penalty: float | None = None
    """The margin learners' C. Least squares uses the ridge 1 / C."""
    learners_per: int | None = None
    """MMMVM: the axis that has one learner per entity. For a table, 0 is rows and 1 is columns."""
    slack_groups: Ints | None = None
    """MMMVM, Remark 92: for each observed cell, the slack it shares, in place of its column. The
    cells of a table are taken row by row."""
    effort: Effort = "normal"
    seed: int = 0
