"""A table's rules: those declared, and those that its observed rows show."""

from collections.abc import Sequence

import numpy as np

from kernfill.arrays import Floats
from kernfill.data.coding import Coding
from kernfill.data.rules.declaring import declared_rules
from kernfill.data.rules.finding.combinations import find_pairings
from kernfill.data.rules.finding.evidence import SAMPLED_ROWS, Observed
from kernfill.data.rules.finding.formulas import find_formulas
from kernfill.data.rules.finding.implications import find_implications
from kernfill.data.rules.finding.orders import find_orders
from kernfill.data.rules.finding.totals import find_totals
from kernfill.data.rules.options import RuleOptions
from kernfill.data.rules.parsing import parse_rule
from kernfill.data.rules.rulebook import Rule, Rules
from kernfill.data.rules.statements import RowRule, RunningTotal, Statement
from kernfill.data.rules.variables import Variable, measured_precision, variables_of
from kernfill.data.rules.widening import implied_values, stated_values, widened
from kernfill.data.structure import Structure


def ruled(
    codings: Sequence[Coding], codes: Floats, structure: Structure, options: RuleOptions
) -> tuple[Sequence[Coding], Rules]:
    """The rules of `codes` (rows by codings), and the codings with room for what they demand."""

    def make_room(variables: Sequence[Variable], values: dict[int, list[float]]) -> bool:
        nonlocal codings, codes
        changed = {at: widened(variables[at], own) for at, own in values.items() if own}
        if changed := {at: own for at, own in changed.items() if own is not codings[at]}:
            codings, codes = [changed.get(at, own) for at, own in enumerate(codings)], codes.copy()
            for at, coding in changed.items():
                codes[:, at] = coding.to_codes(variables[at].values(codes[:, at]))
        return bool(changed)

    variables = tuple(map(Variable, codings))
    declared = [parse_rule(text, variables) for text in options.declared]
    make_room(variables, stated_values([own for own in declared if isinstance(own, RowRule)]))
    rules = rules_of(codings, codes, structure, options)
    book = rules.about(codings)
    with np.errstate(all="ignore"):
        implied = implied_values([own for _, own in book.row_rules], book.variables, codes)
    if make_room(book.variables, implied):
        rules = rules_of(codings, codes, structure, options)
    return codings, rules


def _measured(codings: Sequence[Coding], codes: Floats) -> tuple[Variable, ...]:
    spaced = codes[:: max(1, len(codes) // (10 * SAMPLED_ROWS))]
    return variables_of(codings, list(map(measured_precision, map(Variable, codings), spaced.T)))


def rules_of(
    codings: Sequence[Coding], codes: Floats, structure: Structure, options: RuleOptions
) -> Rules:
    """Of `codes`, rows by codings."""
    variables = _measured(codings, codes)
    precisions = tuple(variable.precision for variable in variables)
    rules, pairings = declared_rules(options.declared, variables, codes), []
    if codes.size:
        observed = Observed(variables, codes, structure)
        with np.errstate(all="ignore"):
            rules += _found(observed, rules, options.rows_alone) if options.guess else []
            pairings = find_pairings(observed)
    return Rules(tuple(rules), tuple(pairings), precisions, options.guess)


def _found(observed: Observed, declared: Sequence[Rule], rows_alone: bool) -> list[Rule]:
    """What the user has said of some columns stands in for whatever might be found of them."""

    def said(rules: Sequence[Rule]) -> list[Statement]:
        return [parse_rule(own.text, observed.variables, rounded=own.rounded) for own in rules]

    def new(rules: Sequence[Rule]) -> list[Rule]:
        return [
            rule for rule, own in zip(rules, said(rules), strict=True) if _topic(own) not in told
        ]

    told = {_topic(own) for own in said(declared)}
    rules = new(find_formulas(observed))
    known = [own for own in said([*declared, *rules]) if isinstance(own, RowRule)]
    rules += new(find_orders(observed, [own.claim.columns for own in known if not own.condition]))
    constraints = [own.constraint for own in known if not own.skipped]
    # A column that the user has a rule about is not one to leave empty unasked.
    spoken = {at for own in said(declared) if isinstance(own, RowRule) for at in own.claim.columns}
    skippable = set() if rows_alone else set(observed.varying) - spoken
    rules += new(find_implications(observed, constraints, skippable))
    return rules if rows_alone else rules + new(find_totals(observed))


def _topic(statement: Statement) -> object:
    if isinstance(statement, RunningTotal):
        return statement.column
    return statement.condition, statement.claim.columns
