"""How much work a table gets: from the effort asked for, the table's shape and the memory."""

from dataclasses import dataclass, replace

from kernfill.data.spaces import Categorical
from kernfill.data.table import Table
from kernfill.learners.settings import Settings
from kernfill.numerics.solvers.mixture import Level

PANEL_COLUMNS = 64
"""The most columns that are modelled together."""
LABEL_SCORES = 4_000_000
"""The most held-out scores that one column reports."""

_TINY = 16
_TALL = 8000
_MANY_NUMBERS = 32
_LEAST_ROWS = 500
_LEAST_LEAF = 256


@dataclass(frozen=True)
class Plan:
    rows: int
    """The most rows that the fit uses."""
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


_PLANS = {
    "quick": Plan(20_000, 8, (8, 48), 5, 512, 1, 128, 12),
    "normal": Plan(50_000, 16, (4, 16, 48, 144), 6, 2048, 1, 256, 24),
    "thorough": Plan(200_000, 48, (4, 16, 48, 144, 432), 8, 4096, 2, 384, 40),
}


def plan_for(table: Table, settings: Settings, budget: int) -> Plan:
    """The plan of the effort, with smaller solves and fewer rows until it fits the budget."""
    plan = _PLANS[settings.effort]
    plan = replace(plan, rows=min(plan.rows, len(table.codes)))
    if settings.kernel is not None or settings.penalty is not None:
        plan = replace(plan, ridges=1)
    while _bytes(table, settings, shaped := _shaped(plan, table)) > budget:
        if shaped.leaf > _LEAST_LEAF and 4 * _solve_bytes(settings, shaped) > budget:
            plan = replace(plan, leaf=plan.leaf // 2)
        elif plan.rows > _LEAST_ROWS:
            plan = replace(plan, rows=max(_LEAST_ROWS, plan.rows * 2 // 3))
        else:
            break
    return shaped


def _shaped(plan: Plan, table: Table) -> Plan:
    if plan.rows < _TINY:
        return replace(plan, members=plan.folds)
    if plan.rows > _TALL:
        # With many rows one mixture is steadier, and finer ones pay more than larger solves.
        members, sizes = max(4, plan.members * 3 // 8), (8, 48, 2 * plan.components[-1])
        leaf = max(min(plan.leaf, 512), plan.leaf // 2)
        return replace(plan, members=members, components=sizes, leaf=leaf)
    if _label_counts(table).count(1) > _MANY_NUMBERS:
        # A mixture's cost grows as the square of the numbers.
        return replace(plan, members=max(4, plan.members // 2))
    return plan


def simultaneous_columns(table: Table, settings: Settings, plan: Plan, budget: int) -> int:
    """How many columns may be fitted at once within the budget."""
    spare = max(0, budget - _bytes(table, settings, plan))
    return 1 + spare // _column_bytes(table, settings, plan)


def memory_needed(table: Table, settings: Settings, budget: int) -> int:
    """The bytes that a fit needs. It exceeds the budget only if even the smallest plan does."""
    return _bytes(table, settings, plan_for(table, settings, budget))


def _label_counts(table: Table) -> list[int]:
    return [len(space.labels) if isinstance(space, Categorical) else 1 for space in table.spaces]


def _features(table: Table) -> int:
    """The coordinates of a row of the widest panel that could occur."""
    return sum(sorted(min(count, 64) for count in _label_counts(table))[-PANEL_COLUMNS:])


def _solve_bytes(settings: Settings, plan: Plan) -> int:
    return min(plan.leaf, plan.rows) ** 2 * (14 if settings.kernel is None else 56)


def _column_bytes(table: Table, settings: Settings, plan: Plan) -> int:
    scores = min(LABEL_SCORES, plan.rows * max(_label_counts(table)))
    return _solve_bytes(settings, plan) + 64 * plan.rows * _features(table) + 32 * scores


def _bytes(table: Table, settings: Settings, plan: Plan) -> int:
    rows, columns = len(table.codes), len(table.names)
    width, features = min(columns, PANEL_COLUMNS), _features(table)
    components = sum(level.components + 8 for level in plan.levels(1))
    mixtures = 8 * plan.members * components * (width**2 // 2 + features) * -(-columns // 40)
    # Each column keeps its own fills of the gaps in its rows, and its held-out scores.
    fills = 2 * plan.rows * features * columns
    scores = sum(min(LABEL_SCORES, plan.rows * count) for count in _label_counts(table))
    # The table itself, the coded rows of the fit, and the likeness and influence of the columns.
    shared = (8 * rows + 40 * plan.rows + 24 * columns) * columns
    return shared + mixtures + fills + 12 * scores + _column_bytes(table, settings, plan)
