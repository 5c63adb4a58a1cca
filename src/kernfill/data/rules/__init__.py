"""Rules that a table's cells obey: their language, and finding them in the data."""

from kernfill.data.rules.conditions import rows_where
from kernfill.data.rules.finding import ruled, rules_of
from kernfill.data.rules.notes import rule_notes
from kernfill.data.rules.options import RuleOptions
from kernfill.data.rules.rulebook import NO_RULES, Rulebook, Rules
from kernfill.data.rules.symmetry import constant_diagonal, symmetry_of

__all__ = [
    "NO_RULES",
    "RuleOptions",
    "Rulebook",
    "Rules",
    "constant_diagonal",
    "rows_where",
    "rule_notes",
    "ruled",
    "rules_of",
    "symmetry_of",
]
