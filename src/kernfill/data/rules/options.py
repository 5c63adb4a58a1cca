"""What the user asks for in the way of rules."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from kernfill.data.rules.tokens import RuleError, tokens_of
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

    @property
    def names(self) -> set[str]:
        """What may be columns in the declared rules, in lower case. Mistakes are left for later."""
        names = set()
        for text in self.declared:
            with suppress(RuleError):
                names |= {own.text.strip().lower() for own in tokens_of(text) if own.kind == "name"}
        return names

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
