"""Choosing rows by a condition, such as `arm == 'drug' and age >= 65`."""

from collections.abc import Sequence

from kernfill.arrays import Bools, Floats
from kernfill.data.coding import Coding
from kernfill.data.rules.parsing import parse_condition
from kernfill.data.rules.propagation import where_possible
from kernfill.data.rules.variables import Variable


def rows_where(text: str, codings: Sequence[Coding], codes: Floats) -> Bools:
    """The rows of `codes` (rows by codings) that meet the condition, whatever their gaps hold."""
    variables = tuple(map(Variable, codings))
    return ~where_possible(parse_condition(text, variables).negated(), variables, codes)
