"""How much work a table gets: from the effort asked for, the table's shape and the memory."""

from dataclasses import dataclass, replace

import numpy as np

from kernfill.data.table import Table
from kernfill.learners.settings import Settings
from kernfill.numerics.solvers.mixture import Level

PANEL_COLUMNS = 64
"""The most columns that are modelled together."""
LABEL_SCORES = 4_000_000
"""The most held-out scores that one column reports."""

_TINY = 16  # with fewer rows, further mixtures in a bag would all be alike
_TALL = 8000  # past this, one mixture is steady, and finer ones pay more than larger solves
_MANY_NUMBERS = 32  # a mixture's cost grows as the square of the numbers
_LEAST_ROWS, _LEAST_LEAF = 500, 256  # below these, little memory is saved and much accuracy lost


@dataclass(frozen=True)
class Workload:
    rows: int
    """The most rows in the sample that the three passes use."""
    members: int
    """The mixtures in a bag."""
    components: tuple[int, ...]
    iterations: int
    leaf: int
    """The most rows in one exact kernel solve."""
    ridges: int
    batch: int
    """The rows in one step of learning a metric."""
    steps: int
    visits: int = 0
    """The most steps of one row that train a feature map on the rows beyond `rows`."""
    further: int = 0
    """How many of those rows are used."""
    ridge_only: bool = False
    """Who names the learner, its kernel or its penalty gets kernel ridge alone."""

    @property
    def folds(self) -> int:
        return 2 if self.rows > _TALL else min(4, self.rows)

    def levels(self, numbers: int) -> list[Level]:
        """The mixtures that these rows can support, coarsest first."""
        sizes = [size for size in self.components if size * max(8, numbers) <= 2 * self.rows]
        return [
            Level(size, self.iterations + 2 * (size > 16), max(2000, 50 * size))
            for size in sizes or [1]
        ]


_BY_EFFORT = {
    "quick": Workload(20_000, 8, (8, 48), 5, 512, 1, 128, 12, 500_000),
    "normal": Workload(50_000, 16, (4, 16, 48, 144), 6, 2048, 1, 256, 24, 2_000_000),
    "thorough": Workload(200_000, 48, (4, 16, 48, 144, 432), 8, 4096, 2, 384, 40, 12_000_000),
}


def workload_for(table: Table, settings: Settings, budget: int) -> tuple[Workload, int, int]:
    """The effort's workload, with smaller solves and fewer rows until it fits the budget.

    Also returns the bytes that it needs, and those of each further column fitted at once.
    """
    work = _BY_EFFORT[settings.effort]
    work = replace(work, rows=min(work.rows, len(table.codes)))
    if settings.kernel is not None or settings.penalty is not None:
        work = replace(work, ridges=1)
    if settings.learner != "auto" or settings.kernel is not None or settings.penalty is not None:
        work = replace(work, ridge_only=True, visits=0)
    gap_share = float(np.isnan(table.codes[:: 1 + len(table.codes) // 1000]).mean())
    sizes = [len(space.labels) if space.labelled else 1 for space in table.spaces]
    while True:
        shaped = _shaped(work, numbers=sizes.count(1))
        solve = min(shaped.leaf, shaped.rows) ** 2 * (14 if settings.kernel is None else 56)
        kept, working = _bytes(shaped, len(table.codes), sizes, gap_share)
        too_large = kept + working + solve > budget
        if too_large and shaped.leaf > _LEAST_LEAF and 4 * solve > budget:
            work = replace(work, leaf=work.leaf // 2)
        elif too_large and work.rows > _LEAST_ROWS:
            work = replace(work, rows=max(_LEAST_ROWS, work.rows * 2 // 3))
        else:
            break
    # Further rows may take half of what is left, and more columns at once the rest.
    needed, a_row = kept + working + solve, 24 + 8 * len(sizes) * (1 + (len(sizes) > PANEL_COLUMNS))
    further = min(len(table.codes) - work.rows, work.visits, max(budget - needed, 0) // (2 * a_row))
    return replace(shaped, further=further), needed + further * a_row, working + solve


def memory_needed(table: Table, settings: Settings, budget: int) -> int:
    """The bytes that a fit needs. It exceeds the budget only if even the least workload does."""
    return workload_for(table, settings, budget)[1]


def _shaped(work: Workload, numbers: int) -> Workload:
    if work.rows < _TINY:
        return replace(work, members=work.folds)
    if work.rows > _TALL:
        members, sizes = max(4, work.members * 3 // 8), (8, 48, 2 * work.components[-1])
        leaf = max(min(work.leaf, 512), work.leaf // 2)
        return replace(work, members=members, components=sizes, leaf=leaf)
    return replace(work, members=max(4, work.members // 2)) if numbers > _MANY_NUMBERS else work


def _bytes(work: Workload, rows: int, sizes: list[int], gap_share: float) -> tuple[int, int]:
    """What a fit keeps, and what a column needs besides its solve. `sizes` count the labels."""
    columns, width = len(sizes), min(len(sizes), PANEL_COLUMNS)
    features = sum(sorted(min(size, 64) for size in sizes)[-PANEL_COLUMNS:])  # of the widest panel
    components = sum(level.components + 8 for level in work.levels(1))
    mixtures = 8 * work.members * components * (width**2 // 2 + features) * -(-columns // 40)
    # Each column keeps its own fills of the gaps in its rows, and its held-out scores.
    fills = 2 * work.rows * features * columns
    # While it is fitted, it also has the first pass's answers without each of its cells.
    left_out = int(4 * work.rows * (gap_share * features + 30) * columns)
    scores = [min(LABEL_SCORES, work.rows * size) for size in sizes]
    # The table itself, the coded rows of the fit, and the likeness and influence of the columns.
    shared = (8 * rows + 40 * work.rows + 24 * columns) * columns
    working = 64 * work.rows * features + 32 * max(scores)
    return shared + mixtures + fills + left_out + 12 * sum(scores), working
