"""The words of the rule language, and how to write a name, a label or a number in it."""

import re
from dataclasses import dataclass
from typing import Literal, cast

import numpy as np

from kernfill.data.rules.variables import Variable

KEYWORDS = frozenset(["if", "and", "or", "not", "in", "skip", "never"])

_NAME = r"[^\W\d][\w.]*"
_TOKEN = re.compile(
    rf"""\s*(?:(?P<date>\d{{4}}-\d\d-\d\d(?:T[\d:.]*\d)?\b)
    |(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)(?![\w.])
    |(?P<word>{_NAME})
    |(?P<name>`(?:[^`]|``)*`)
    |(?P<text>'(?:[^']|'')*'|"(?:[^"]|"")*")
    |(?P<symbol>\*\*|[=!<>]=|[-+*/^=<>(),:\[\]]))""",
    re.VERBOSE,
)
_SAME_SYMBOL = {"==": "=", "^": "**", "[": "(", "]": ")"}

Kind = Literal["number", "name", "text", "symbol", "end"]


class RuleError(ValueError):
    """What is wrong with a rule or a condition, and the remedy. The parser adds which it is."""


@dataclass(frozen=True)
class Token:
    kind: Kind
    text: str

    def __str__(self) -> str:
        return "the end" if self.kind == "end" else repr(self.text)


def tokens_of(text: str) -> list[Token]:
    """Keywords are symbols. A quote inside quotes is doubled, as in SQL."""
    tokens, at, text = [], 0, text.rstrip()
    while at < len(text):
        if not (found := _TOKEN.match(text, at)):
            rest = text[at:].lstrip()
            if rest[0] in "`'\"":
                raise RuleError(f"the quote {rest[0]} is never closed: close it")
            raise RuleError(f"{rest[:12]!r} means nothing here: put such a name in `backticks`")
        kind, at = found.lastgroup or "", found.end()
        word = found[kind]
        if kind in ("name", "text"):
            word = word[1:-1].replace(word[0] * 2, word[0])
        elif kind == "word":
            kind = "symbol" if word in KEYWORDS else "name"
        elif kind == "symbol":
            word = _SAME_SYMBOL.get(word, word)
        tokens.append(Token("text" if kind == "date" else cast(Kind, kind), word))
    return [*tokens, Token("end", "")]


def written_name(variable: Variable) -> str:
    name = variable.name
    plain = re.fullmatch(_NAME, name) and name not in KEYWORDS
    return name if plain else "`" + name.replace("`", "``") + "`"


def written_number(number: float) -> str:
    return repr(float(number) + 0.0).removesuffix(".0")


def written_value(variable: Variable, value: float) -> str:
    """A value of the column, as it stands in a comparison."""
    labels = variable.coding.labels
    if labels is not None and not (variable.numeric and variable.coding.holds == "number"):
        label = variable.coding.shown(variable.codes(np.array([value])))[0]
        return "'" + str(label).replace("'", "''") + "'"
    if variable.dated:
        return f"'{np.datetime64(round(value * 86_400), 's')}'".replace("T00:00:00", "")
    if variable.scale:
        value = float(variable.coding.to_values(variable.codes(np.array(value))))
    return written_number(value)
