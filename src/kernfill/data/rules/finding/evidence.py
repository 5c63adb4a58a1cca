"""The rows that rules are sought in, and how much they must show.

Evidence is minus the logarithm of the chance that a rule would hold if its columns were shuffled.
A rule needs `ENOUGH` beyond the logarithm of the number of rules that were tried (Bonferroni).
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import lgamma

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.rules.parsing import parse_rule
from kernfill.data.rules.propagation import where_possible
from kernfill.data.rules.sequence import RowSequence
from kernfill.data.rules.statements import RowRule
from kernfill.data.rules.variables import Variable
from kernfill.data.rules.widening import with_open_tails
from kernfill.data.structure import Structure
from kernfill.errors import InputError

ENOUGH = 12.0
"""At most six false rules of a kind in a million tables. More would miss those of small tables."""
SAMPLED_ROWS = 4_000
"""Rules are sought in this many rows, and then checked in all."""
_PANEL = 64
"""Rules are sought among this many neighbouring columns, so that cost is linear in columns."""
_OVERLAP = 24


@dataclass(frozen=True, eq=False)
class Observed:
    variables: tuple[Variable, ...]
    codes: Floats
    """All rows by variables."""
    structure: Structure

    @cached_property
    def sampled(self) -> Ints:
        """Some of the rows, in a random order."""
        return np.random.default_rng(0).permutation(len(self.codes))[:SAMPLED_ROWS]

    @cached_property
    def sample(self) -> Floats:
        return self.codes[self.sampled]

    @cached_property
    def values(self) -> Floats:
        """The sample in the users' units."""
        pairs = zip(self.variables, self.sample.T, strict=True)
        return np.column_stack([variable.values(codes) for variable, codes in pairs])

    @cached_property
    def varying(self) -> list[int]:
        """The columns that are not constant, and whose names tell them apart."""
        uses = Counter(variable.name for variable in self.variables)
        varies = np.fmin.reduce(self.values) < np.fmax.reduce(self.values)
        return [at for at, own in enumerate(self.variables) if varies[at] and uses[own.name] == 1]

    @cached_property
    def opened(self) -> list[Variable]:
        """A row does not break a rule by needing a value just beyond those that were seen."""
        return list(map(with_open_tails, self.variables, self.sample.T))

    @cached_property
    def sequence(self) -> RowSequence:
        return RowSequence.of(self.structure, len(self.codes))

    def holding(self, text: str, *, rounded: bool = False) -> RowRule | None:
        """The rule, if no row breaks it. Reading it back proves that `--rule` would take it."""
        try:
            rule = parse_rule(text, self.variables, rounded=rounded)
        except InputError:
            return None
        assert isinstance(rule, RowRule)
        tables = [self.sample, self.codes] if len(self.codes) > SAMPLED_ROWS else [self.codes]
        holds = all(where_possible(rule.constraint, self.opened, own).all() for own in tables)
        return rule if holds else None

    def complete(self, columns: Sequence[int] | Ints) -> Bools:
        return np.asarray(~np.isnan(self.codes[:, columns]).any(axis=1))

    def separate(self, facts: Floats) -> Floats:
        """`facts` (sampled rows by any) without gaps, and without mere repeats of the row before.

        A patient's sex is one fact however many visits she made, and so is one outage.
        """
        if self.structure.time is None and self.structure.groups is None:
            return facts[~np.isnan(facts).any(axis=1)]
        places, series = self._sample_in_sequence
        facts = np.column_stack([facts[places], series])
        facts = facts[~np.isnan(facts).any(axis=1)]
        return facts[(np.diff(facts, axis=0, prepend=np.nan) != 0).any(axis=1), :-1]

    @cached_property
    def _sample_in_sequence(self) -> tuple[Ints, Ints]:
        places = np.full(len(self.codes), -1)
        places[self.sampled] = np.arange(len(self.sampled))
        places = places[self.sequence.rows]
        return places[places >= 0], self.sequence.series[places >= 0]


def panels(columns: Sequence[int]) -> Iterator[Ints]:
    for start in range(0, max(len(columns) - _OVERLAP, 1), _PANEL - _OVERLAP):
        if len(panel := np.array(columns[start : start + _PANEL], dtype=np.intp)) > 1:
            yield panel


def pairs_among(columns: int) -> float:
    """The logarithm of the number of ordered pairs that panels hold."""
    return float(np.log(max(columns * min(columns - 1, 2 * _PANEL), 1)))


def log_choices(total: float, chosen: float) -> float:
    return lgamma(total + 1) - lgamma(chosen + 1) - lgamma(total - chosen + 1)


def evidence_of_subset(chosen: Bools, within: Bools) -> float:
    """That all `chosen` rows lie `within` the others: Fisher's exact test."""
    count = int(chosen.sum())
    return log_choices(len(chosen), count) - log_choices(int(within.sum()), count)
