"""Rules that the user gives, and how closely the observed rows follow them."""

from collections.abc import Sequence

import numpy as np

from kernfill.arrays import Floats
from kernfill.data.rules.contradictions import check_consistent
from kernfill.data.rules.parsing import parse_rule
from kernfill.data.rules.propagation import where_possible
from kernfill.data.rules.rulebook import Rule
from kernfill.data.rules.statements import RowRule
from kernfill.data.rules.variables import Variable

_FEW_SLIPS = 0.05
"""Where more of the rows than this miss a formula by rounding alone, its terms were rounded after
it was applied. Where fewer do, they are mistakes, and are named."""


def declared_rules(
    texts: Sequence[str], variables: Sequence[Variable], codes: Floats
) -> list[Rule]:
    said = [(text, parse_rule(text, variables)) for text in texts]
    check_consistent([(text, own) for text, own in said if isinstance(own, RowRule)], variables)
    return [
        _measured(text, own, variables, codes) if isinstance(own, RowRule) else Rule(text)
        for text, own in said
    ]


def blank_share(skip: RowRule, variables: Sequence[Variable], codes: Floats) -> float:
    assert skip.condition is not None
    applies = ~where_possible(skip.condition, variables, codes)
    blank = np.isnan(codes[:, skip.skipped]).all(axis=1)
    return float((np.sum(blank & applies) + 0.5) / (np.sum(applies) + 1))


def _measured(text: str, exact: RowRule, variables: Sequence[Variable], codes: Floats) -> Rule:
    if exact.skipped:
        return Rule(text, blank_share=blank_share(exact, variables, codes))
    rounded = parse_rule(text, variables, rounded=True)
    assert isinstance(rounded, RowRule)
    complete = codes[~np.isnan(codes[:, sorted(exact.constraint.columns)]).any(axis=1)]
    closely, loosely = (
        where_possible(own.constraint, variables, complete).sum() for own in (exact, rounded)
    )
    return Rule(text, rounded=bool(loosely - closely > _FEW_SLIPS * loosely))
