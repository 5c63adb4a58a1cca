"""What the user asks for in the way of rules."""

from collections.abc import Iterable
from dataclasses import dataclass

from kernfill.errors import InputError

SYMMETRIC = "symmetric"
"""The one rule that is about a whole matrix."""
NO_GUESS = "--no-guess rules"


@dataclass(frozen=True)
class RuleOptions:
    declared: tuple[str, ...] = ()
    guess: bool = True
    rows_alone: bool = False
    """Whether to find nothing that leaves a gap or ties rows together, as a pipeline needs."""
    symmetric: bool = False

    @classmethod
    def of(cls, given: object) -> "RuleOptions":
        """From the argument `rules`. False, alone or among rules, switches finding off."""
        if isinstance(given, RuleOptions):
            return given
        several = isinstance(given, Iterable) and not isinstance(given, str | bytes)
        items = list(given) if several and isinstance(given, Iterable) else [given]
        for odd in (item for item in items if not isinstance(item, str | bool | None)):
            raise InputError(f'a rule is text, as in rules=["low <= high"], not {odd!r}')
        texts = dict.fromkeys(item.strip() for item in items if isinstance(item, str))
        declared = tuple(text for text in texts if text != SYMMETRIC)
        return cls(declared, False not in items, symmetric=SYMMETRIC in texts)
