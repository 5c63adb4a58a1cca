"""Whether declared rules can all hold in one row."""

from collections.abc import Sequence

import numpy as np

from kernfill.data.rules.constraints import Comparison, Condition
from kernfill.data.rules.domains import Domains
from kernfill.data.rules.expressions import Cell, Expression, Magnitude, Product, Rising
from kernfill.data.rules.propagation import System
from kernfill.data.rules.statements import RowRule
from kernfill.data.rules.variables import Variable
from kernfill.errors import InputError

_INFEASIBLE = 2
"""The status of `scipy.optimize.linprog`."""


def check_consistent(rules: Sequence[tuple[str, RowRule]], variables: Sequence[Variable]) -> None:
    """Some row must be able to obey them all, and so must some row that meets each condition."""

    def clash(some: Sequence[tuple[str, RowRule]], condition: Condition | None) -> bool:
        claims = [own.constraint for _, own in some] + ([condition] if condition else [])
        return not satisfiable(claims, variables) or _skips_a_value(some, condition)

    for condition in dict.fromkeys([None, *(own.condition for _, own in rules)]):
        if not clash(rules, condition):
            continue
        guilty = list(rules)
        for rule in rules:
            if clash(fewer := [own for own in guilty if own is not rule], condition):
                guilty = fewer
        if not guilty:
            continue  # A condition that no row can meet does no harm.
        texts = [repr(text) for text, _ in guilty]
        if texts[1:]:
            listed = f"{', '.join(texts[:-1])} and {texts[-1]}"
            raise InputError(f"the rules {listed} contradict each other: mend or drop one")
        raise InputError(
            f"no values that its columns can take obey the rule {texts[0]}: mend it, or widen a "
            "column with --type"
        )


def satisfiable(
    claims: Sequence[Condition], variables: Sequence[Variable], *, linear: bool = True
) -> bool:
    """False only if no row can obey them all: by propagation, then by `linear` programming."""
    system = System.of(claims, 1)
    domains = Domains.of(variables, np.full((1, len(variables)), np.nan), system.columns)
    with np.errstate(all="ignore"):
        system.propagate(domains)
        comparisons = [own for own, _ in system.comparisons(domains)] if linear else []
        return not domains.failed[0] and (not comparisons[1:] or _feasible(comparisons, domains))


def _feasible(comparisons: Sequence[Comparison], domains: Domains) -> bool:
    """Each product or power counts as a variable of its own."""
    from scipy.optimize import linprog

    terms = {_unrounded(term): term for own in comparisons for _, term in own.difference.terms}
    places = {key: at for at, key in enumerate(terms)}
    weights, limits = [], []
    for own in comparisons:
        row = np.zeros(len(terms))
        for weight, term in own.difference.terms:
            row[places[_unrounded(term)]] += weight
        for side in (1, -1) if own.sign == "=" else (1,):
            weights.append(side * row)
            limits.append(-side * own.difference.constant - (own.sign == "<") * own.margin * 1e3)
    spans = [tuple(float(end[0]) for end in term.span(domains)) for term in terms.values()]
    status = linprog(np.zeros(len(terms)), weights, limits, bounds=spans).status
    return bool(status != _INFEASIBLE)


def _unrounded(term: Expression) -> object:
    """Equal for terms that differ only in the rounding that they allow for."""
    if isinstance(term, Cell):
        return term.column
    if isinstance(term, Product):
        return term.divides, _unrounded(term.left), _unrounded(term.right)
    if isinstance(term, Rising):
        return term.function, term.exponent, _unrounded(term.inner)
    return ("abs", _unrounded(term.inner)) if isinstance(term, Magnitude) else term


def _skips_a_value(rules: Sequence[tuple[str, RowRule]], condition: Condition | None) -> bool:
    """Whether, under one condition, a rule skips a column to which another gives a value."""
    alike = [own for _, own in rules if condition and own.condition == condition]
    skipped = {column for own in alike for column in own.skipped}
    return any(own.claim.columns & skipped for own in alike if not own.skipped)
