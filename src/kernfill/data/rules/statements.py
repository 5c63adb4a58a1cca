"""What a rule says, once its names are matched to a table's columns."""

from dataclasses import dataclass
from functools import cached_property

from kernfill.data.rules.constraints import Blank, Condition, Junction


@dataclass(frozen=True)
class RowRule:
    """`claim` holds in every row, or in those that meet `condition`."""

    claim: Condition
    condition: Condition | None = None

    @cached_property
    def constraint(self) -> Condition:
        if self.condition is None:
            return self.claim
        return Junction((self.condition.negated(), self.claim), every=False)

    @property
    def skipped(self) -> tuple[int, ...]:
        """The columns that do not apply where the condition holds."""
        return self.claim.cells if isinstance(self.claim, Blank) else ()


@dataclass(frozen=True)
class RunningTotal:
    """A column never falls from one row to the next in time, within a group."""

    column: int
    direction: float = 1.0
    """−1 for one that never rises."""


Statement = RowRule | RunningTotal
