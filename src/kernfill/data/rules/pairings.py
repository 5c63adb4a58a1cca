"""The combinations of two columns' values that can occur, as far as the observed rows show.

The thesis searches the training outputs for a pre-image. Few whole rows repeat in a table, so here
the candidates are the rows in which each pair of values is one that can occur.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.rules.constraints import Among, Constraint
from kernfill.data.rules.domains import FLOAT_NOISE, Domains
from kernfill.data.rules.variables import Variable
from kernfill.storable import stored


@stored("rules.pairing")
@dataclass(frozen=True, eq=False)
class Pairing(Constraint):
    """A column's states are its labels or levels; for any other number, zero and not zero."""

    first: int
    second: int
    occurs: Bools
    """The first column's states by the second's."""
    amounts: Floats | None = None
    """The second column's states, where each label of the first fixes a number such as a price."""

    @cached_property
    def columns(self) -> frozenset[int]:
        return frozenset([self.first, self.second])

    def possible(self, domains: Domains) -> Bools:
        first, second = self._states_left(domains)
        return ((first.astype(np.float32) @ self.occurs > 0) & second).max(axis=1)

    def allows(self, variables: tuple[Variable, ...], codes: Floats, rows: Ints) -> Bools:
        """As `possible`, and faster, for rows in which both cells are known."""
        first, second = (
            states_of(variables[at], codes[rows, at]) for at in (self.first, self.second)
        )
        if self.amounts is None:
            return self.occurs[first, second]
        values = variables[self.second].values(codes[rows, self.second])
        return self.amounts[self.occurs.argmax(axis=1)[first]] == values

    def narrow(self, domains: Domains, where: Bools) -> None:
        rows = np.flatnonzero(where)
        first, second = (own[rows].astype(np.float32) for own in self._states_left(domains))
        for column, kept in (
            (self.first, second @ self.occurs.T > 0),
            (self.second, first @ self.occurs > 0),
        ):
            if column in domains.allowed:
                domains.keep(column, rows, kept)
            elif self.amounts is not None:
                low, high = np.full((2, len(domains)), np.nan)
                low[rows] = np.where(kept, self.amounts, np.inf).min(axis=1)
                high[rows] = np.where(kept, self.amounts, -np.inf).max(axis=1)
                domains.narrow(column, low, high, where)
            else:
                for zero in (own for own in (False, True) if not kept[:, int(own)].all()):
                    lost = np.isin(np.arange(len(domains)), rows[~kept[:, int(zero)]])
                    Among(column, (0.0,), zero).narrow(domains, lost)

    def applies(self, variables: tuple[Variable, ...], codes: Floats, rows: Ints) -> Bools:
        """Not to a label whose amount was never seen."""
        if self.amounts is None:
            return np.ones(len(rows), dtype=bool)
        labels = states_of(variables[self.first], codes[rows, self.first])
        return (labels < 0) | self.occurs.max(axis=1)[labels]

    def _states_left(self, domains: Domains) -> Iterator[Bools]:
        for column in (self.first, self.second):
            low, high = domains.low[column][:, None], domains.high[column][:, None]
            if column in domains.allowed:
                yield domains.allowed[column]
            elif self.amounts is not None:
                noise = FLOAT_NOISE * np.abs(self.amounts)
                yield (low <= self.amounts + noise) & (self.amounts - noise <= high)
            else:
                yield np.hstack([(low <= 0) & (high >= 0), (low != 0) | (high != 0)])


def states_of(variable: Variable, codes: Floats) -> Ints:
    """−1 in a gap."""
    values = variable.values(codes)
    states = values != 0 if variable.points is None else variable.positions(values)
    return np.where(np.isnan(codes), -1, states)
