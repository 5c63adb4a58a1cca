"""A table's rules, as a model file holds them and as they are applied."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kernfill.arrays import Bools, Floats
from kernfill.data.coding import Coding
from kernfill.data.column import Guess
from kernfill.data.rules.options import NO_GUESS, RuleOptions
from kernfill.data.rules.pairings import Pairing
from kernfill.data.rules.parsing import parse_rule
from kernfill.data.rules.propagation import where_possible
from kernfill.data.rules.sequence import RowSequence
from kernfill.data.rules.statements import RowRule, RunningTotal, Statement
from kernfill.data.rules.variables import Variable, variables_of
from kernfill.data.structure import Structure
from kernfill.storable import stored

_SHOWN_PAIRS = 6


@stored("rules.rule")
@dataclass(frozen=True)
class Rule:
    text: str
    """In the language of `--rule`, which is thus part of the model file's format."""
    evidence: str = ""
    """Why it was found; empty if it was declared."""
    rounded: bool = False
    """Whether a formula holds only up to the rounding of all its terms, not just of its result."""
    blank_share: float = 1.0
    """Of a skip: how often its columns are all blank in rows to which they do apply."""

    @property
    def declared(self) -> bool:
        return not self.evidence


@stored("rules")
@dataclass(frozen=True, eq=False)
class Rules:
    rules: tuple[Rule, ...] = ()
    """The declared ones first: where a row cannot obey all, the earlier prevail."""
    pairings: tuple[Pairing, ...] = ()
    precisions: tuple[float, ...] = ()
    """For each modelled column, as `Variable.precision`."""
    guessed: bool = False
    """If not, pairings only keep two gaps in step, and hold no gap to an observed cell."""

    @property
    def options(self) -> RuleOptions:
        """To find rules in other rows as these were found."""
        return RuleOptions(tuple(own.text for own in self.rules if own.declared), self.guessed)

    def about(self, codings: Sequence[Coding]) -> "Rulebook":
        variables = variables_of(codings, self.precisions)
        said = [(own, parse_rule(own.text, variables, rounded=own.rounded)) for own in self.rules]
        return Rulebook(variables, tuple(said), self.pairings, self.guessed)

    def guesses(self, codings: Sequence[Coding]) -> list[Guess]:
        """For `inspect` and the report."""
        guesses = [
            Guess(f"rule: {rule.text}", "you declared it")
            if rule.declared
            else Guess(f"rule: {rule.text}", rule.evidence, NO_GUESS)
            for rule in self.rules
        ]
        if pairs := [
            f"{codings[p.first].name} and {codings[p.second].name}" for p in self.pairings
        ]:
            shown = "; ".join(pairs[:_SHOWN_PAIRS]) + ("; ..." if pairs[_SHOWN_PAIRS:] else "")
            guesses.append(Guess(f"filled together: {shown}", "some combinations never occur"))
        return guesses


NO_RULES = Rules()


@dataclass(frozen=True, eq=False)
class Rulebook:
    variables: tuple[Variable, ...]
    said: tuple[tuple[Rule, Statement], ...]
    pairings: tuple[Pairing, ...] = ()
    guessed: bool = False

    @property
    def row_rules(self) -> list[tuple[Rule, RowRule]]:
        return [(rule, own) for rule, own in self.said if isinstance(own, RowRule)]

    @property
    def totals(self) -> list[tuple[Rule, RunningTotal]]:
        return [(rule, own) for rule, own in self.said if isinstance(own, RunningTotal)]

    @cached_property
    def columns(self) -> list[frozenset[int]]:
        """Those of each rule that is `said`."""
        return [
            own.constraint.columns | frozenset(own.skipped)
            if isinstance(own, RowRule)
            else frozenset([own.column])
            for _, own in self.said
        ]

    def bearing_on(self, codes: Floats) -> "Rulebook":
        """Without the rules that were only guessed and have no gap here, so decide no fill."""
        gaps = np.nonzero(np.isnan(codes).any(axis=0))[0].tolist()
        pairs = zip(self.said, self.columns, strict=True)
        said = tuple(
            own for own, columns in pairs if own[0].declared or not columns.isdisjoint(gaps)
        )
        return replace(self, said=said)

    def skips(self, codes: Floats) -> Iterator[tuple[Rule, RowRule, Bools]]:
        """Each skip, with the rows of `codes` that certainly meet its condition."""
        for rule, own in self.row_rules:
            if own.skipped and own.condition is not None:
                yield rule, own, ~where_possible(own.condition.negated(), self.variables, codes)

    def skipped(self, codes: Floats, blank: Bools) -> Bools:
        """The `blank` cells that do not apply. A question that is skipped takes its own along."""
        skipped, skips = np.zeros(codes.shape, dtype=bool), list(self.skips(codes))
        for _, own, rows in skips * len(skips):
            assert own.condition is not None
            unasked = skipped[:, sorted(own.condition.columns)].all(axis=1)
            skipped[:, own.skipped] |= (rows | unasked)[:, None] & blank[:, own.skipped]
        return skipped


def broken_rows(
    statement: Statement, variables: Sequence[Variable], codes: Floats, structure: Structure
) -> Bools:
    if isinstance(statement, RowRule):
        return ~where_possible(statement.constraint, variables, codes)
    values = variables[statement.column].values(codes[:, statement.column])
    return RowSequence.of(structure, len(codes)).falls(statement.direction * values)
