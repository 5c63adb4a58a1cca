"""Passing what each constraint says of a row's gaps on to the others, until nothing changes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.rules.constraints import Comparison, Constraint
from kernfill.data.rules.domains import Domains
from kernfill.data.rules.variables import Variable

_MOST_SWEEPS = 24
"""Rules that feed each other may shrink a range for ever; more sweeps buy little but time."""
_CELLS_A_BLOCK = 4_000_000


@dataclass(frozen=True, eq=False)
class System:
    """Constraints in order of authority, and the rows that each applies to."""

    constraints: Sequence[Constraint]
    applies: Bools
    """Rows by constraints."""

    @classmethod
    def of(cls, constraints: Sequence[Constraint], rows: int) -> "System":
        return cls(constraints, np.ones((rows, len(constraints)), dtype=bool))

    def __getitem__(self, rows: Ints) -> "System":
        return System(self.constraints, self.applies[rows])

    @cached_property
    def columns(self) -> list[int]:
        return sorted(frozenset().union(*(own.columns for own in self.constraints)))

    def propagate(self, domains: Domains, *, since_last: bool = False) -> None:
        """With `since_last`, it starts from the columns that have changed since it last ran."""
        news = set(domains.changed if since_last else self.columns)
        for _ in range(_MOST_SWEEPS):
            domains.changed.clear()
            for constraint, rows in zip(self.constraints, self.applies.T, strict=True):
                if not constraint.columns.isdisjoint(news | domains.changed) and rows.any():
                    constraint.narrow(domains, rows)
            if not (news := set(domains.changed)):
                break

    def imposed(self, domains: Domains) -> "System":
        """Narrow the domains by all that each row can obey, and return the system of just that."""
        applies = self.applies.copy()
        for at, constraint in enumerate(self.constraints):
            applies[:, at] &= constraint.possible(domains)
        start = domains[np.arange(len(domains))]
        System(self.constraints, applies).propagate(domains)
        if len(rows := np.flatnonzero(domains.failed)):
            kept, left = np.zeros_like(applies[rows]), start[rows]
            for at in np.flatnonzero(applies[rows].any(axis=0)).tolist():
                kept[:, at], trial = applies[rows, at], left[np.arange(len(rows))]
                trial.changed |= self.constraints[at].columns
                System(self.constraints, kept).propagate(trial, since_last=True)
                kept[trial.failed, at], passed = False, np.flatnonzero(~trial.failed)
                left[passed] = trial[passed]
            applies[rows], domains[rows], domains.failed[rows] = kept, left, False
        return System(self.constraints, applies)

    def comparisons(self, domains: Domains) -> Iterator[tuple[Comparison, Bools]]:
        """The equations and inequalities that have to hold, each with the rows in which it does."""
        for constraint, applies in zip(self.constraints, self.applies.T, strict=True):
            for part, rows in constraint.binding(domains, applies):
                if isinstance(part, Comparison) and part.sign != "!=":
                    yield part, rows


def linked(constraints: Sequence[Constraint]) -> list[list[int]]:
    """The positions of the constraints, in sets that share no column."""
    sets: list[tuple[frozenset[int], list[int]]] = []
    for at, constraint in enumerate(constraints):
        columns, members = constraint.columns, [at]
        for own in [own for own in sets if own[0] & columns]:
            sets.remove(own)
            columns, members = columns | own[0], members + own[1]
        sets.append((columns, sorted(members)))
    return [members for _, members in sets]


def blocks_of(rows: Ints, variables: Sequence[Variable], columns: Sequence[int]) -> list[Ints]:
    """The rows, in blocks whose domains take little memory."""
    levels = (variables[column].points for column in columns)
    size = max(1, _CELLS_A_BLOCK // sum(16 if own is None else 16 + len(own) for own in levels))
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def where_possible(constraint: Constraint, variables: Sequence[Variable], codes: Floats) -> Bools:
    """For each row of `codes` (rows by variables), whether its observed cells allow it."""
    columns, possible = sorted(constraint.columns), np.empty(len(codes), dtype=bool)
    with np.errstate(all="ignore"):
        for rows in blocks_of(np.arange(len(codes)), variables, columns):
            block = slice(rows[0], rows[-1] + 1)
            possible[block] = constraint.possible(Domains.of(variables, codes[block], columns))
    return possible
