"""Reading rules and conditions, by recursive descent. Nothing is evaluated as Python.

rule       = "if" condition ":" ("skip" name {"," name} | condition)
           | name "never" ("falls" | "rises")
           | condition
condition  = all {"or" all};   all = clause {"and" clause}
clause     = "not" clause | "(" condition ")" | name ["not"] "in" "(" side {"," side} ")"
           | side sign side {sign side}
side       = 'label' | 'date' | sum
sum        = product {("+" | "-") product};   product = factor {("*" | "/") factor}
factor     = "-" factor | (number | name | function "(" sum ")" | "(" sum ")") ["**" factor]
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import TypeVar

import numpy as np

from kernfill.data.declared import choices
from kernfill.data.rules.arithmetic import FUNCTIONS, constant, constant_of, power, product
from kernfill.data.rules.constraints import Among, Blank, Comparison, Condition, Junction, Sign
from kernfill.data.rules.expressions import Cell, Expression, Sum
from kernfill.data.rules.statements import RowRule, RunningTotal, Statement
from kernfill.data.rules.tokens import RuleError, Token, tokens_of
from kernfill.data.rules.variables import Variable
from kernfill.errors import InputError

_SIGNS: dict[str, Sign] = {"=": "=", "!=": "!=", "<=": "<=", "<": "<", ">=": "<=", ">": "<"}
_OPERATORS = ("+", "-", "*", "/", "**")
_DEEPEST = 40
"""Of brackets and factors: far more than a formula needs, far less than Python's stack holds."""
_HALF = 0.50001
"""Of a step, with room for a tie to have been rounded either way."""
_SINGLE_PRECISION = 1e-6
_DOUBLE_PRECISION = 1e-11

_Parsed = TypeVar("_Parsed")
_Side = Expression | str


def parse_rule(text: str, variables: Sequence[Variable], *, rounded: bool = False) -> Statement:
    """A formula allows for the rounding of its result; if `rounded`, for that of every term."""
    return _parsed(text, "rule", variables, rounded, _Parser.rule)


def parse_condition(text: str, variables: Sequence[Variable]) -> Condition:
    return _parsed(text, "condition", variables, False, _Parser.condition)


def _parsed(
    text: str,
    what: str,
    variables: Sequence[Variable],
    rounded: bool,
    start: Callable[["_Parser"], _Parsed],
) -> _Parsed:
    try:
        parser = _Parser(tokens_of(text), variables, rounded)
        result = start(parser)
        if parser.next.kind != "end":
            raise parser.expected("the end")
    except RuleError as error:
        shown = text if len(text) <= 200 else text[:200] + "..."
        raise InputError(f"in the {what} {shown!r}, {error}") from None
    return result


class _Parser:
    def __init__(self, tokens: list[Token], variables: Sequence[Variable], rounded: bool) -> None:
        self.tokens, self.variables, self.rounded = tokens, variables, rounded
        self.at = self.depth = 0
        self.cell: Callable[[int], Cell] = Cell

    @property
    def next(self) -> Token:
        return self.tokens[self.at]

    def sees(self, *symbols: str, ahead: int = 0) -> bool:
        token = self.tokens[min(self.at + ahead, len(self.tokens) - 1)]
        return token.kind == "symbol" and token.text in symbols

    def take(self) -> str:
        self.at += 1
        return self.tokens[self.at - 1].text

    def takes(self, *symbols: str) -> str:
        return self.take() if self.sees(*symbols) else ""

    def need(self, symbol: str) -> None:
        if not self.takes(symbol):
            raise self.expected(repr(symbol))

    def expected(self, what: str) -> RuleError:
        return RuleError(f"{what} is expected where {self.next} stands")

    def several(self, read: Callable[[], _Parsed], separator: str) -> list[_Parsed]:
        items = [read()]
        while self.takes(separator):
            items.append(read())
        return items

    def deeper(self, read: Callable[[], _Parsed]) -> _Parsed:
        self.depth += 1
        if self.depth > _DEEPEST:
            raise RuleError("it is nested too deeply: split it")
        result = read()
        self.depth -= 1
        return result

    def rule(self) -> Statement:
        if self.takes("if"):
            condition = self.condition()
            self.need(":")
            if not self.takes("skip"):
                return RowRule(self.condition(), condition)
            skipped = Blank(tuple(self.several(self.column, ",")))
            if skipped.columns & condition.columns:
                raise RuleError("a column decides whether it is itself skipped: name another")
            return RowRule(skipped, condition)
        if self.sees("skip"):
            raise RuleError("nothing says when to skip: write if COLUMN == 'LABEL': skip COLUMN")
        if not self.sees("never", ahead=1):
            return RowRule(self.condition())
        column = self.column()
        self.need("never")
        if self.next.text not in ("falls", "rises"):
            raise self.expected("'falls' or 'rises'")
        self.check_ordered(column)
        return RunningTotal(column, 1.0 if self.take() == "falls" else -1.0)

    def condition(self) -> Condition:
        return _joined(self.several(self.conjunction, "or"), every=False)

    def conjunction(self) -> Condition:
        return _joined(self.several(self.clause, "and"), every=True)

    def clause(self) -> Condition:
        if self.takes("not"):
            return self.deeper(self.clause).negated()
        if self.sees("(") and self.brackets_hold_a_condition():
            self.take()
            inner = self.deeper(self.condition)
            self.need(")")
            return inner
        if self.next.kind == "name" and self.sees("in", "not", ahead=1):
            column, inside = self.column(), not self.takes("not")
            self.need("in")
            self.need("(")
            listed = self.several(lambda: self.side(column), ",")
            self.need(")")
            return Among(column, tuple(self.value_of(column, side) for side in listed), inside)
        sides, signs = [(self.at, self.side())], []
        while sign := self.takes(*_SIGNS):
            signs.append(sign)
            sides.append((self.at, self.side(_column_of(sides[-1][1]))))
        if not signs:
            raise self.expected("a comparison such as = or <=")
        pairs = zip(signs, pairwise(sides), strict=True)
        return _joined([self.comparison(sign, *pair) for sign, pair in pairs], every=True)

    def brackets_hold_a_condition(self) -> bool:
        depth = 0
        for ahead in range(len(self.tokens) - self.at):
            depth += self.sees("(", ahead=ahead) - self.sees(")", ahead=ahead)
            if not depth or self.sees("in", *_SIGNS, ahead=ahead):
                break
        return depth > 0

    def side(self, beside: int | None = None) -> _Side:
        """A lone column may hold labels, and a label `beside` its column needs no quotes."""
        if self.next.kind == "text":
            return self.take()
        if self.next.kind != "name" or self.sees("(", *_OPERATORS, ahead=1):
            return self.sum()
        labelled = beside is not None and self.variables[beside].coding.labels is not None
        if labelled and not self.columns_named(self.next.text):
            return self.take()
        return self.cell(self.column())

    def comparison(self, symbol: str, *sides: tuple[int, _Side]) -> Condition:
        """Of two sides, each with the position of its first token."""
        (_, left), (_, right) = sides[::-1] if symbol in (">", ">=") else sides
        sign = _SIGNS[symbol]
        for own, other in ((left, right), (right, left)):
            column = _column_of(own)
            if column is not None and (isinstance(other, str) or constant_of(other) is not None):
                value = self.value_of(column, other)
                if sign in ("=", "!="):
                    return Among(column, (value,), sign == "=")
                self.check_ordered(column)
                left, right = (own, constant(value)) if own is left else (constant(value), own)
                break
        else:
            self.check_comparable(sign, left, right)
            if sign == "=":
                left, right = self.with_rounding(sides)
        assert isinstance(left, Expression) and isinstance(right, Expression)
        difference = Sum.of([(1.0, left), (-1.0, right)])
        if not difference.terms:
            raise RuleError("a comparison depends on no column: name one")
        constant(difference.constant + sum(weight for weight, _ in difference.terms))
        finest = min(self.variables[column].step or 1e-6 for column in difference.columns)
        return Comparison(difference, sign, finest * 1e-3)

    def with_rounding(self, sides: Sequence[tuple[int, _Side]]) -> list[_Side]:
        """An equation's sides, read again with the rounding that it allows for."""
        end, read = self.at, []
        lone = [start for start, side in sides if _column_of(side) is not None]
        for start, _ in sides:
            self.at, self.cell = start, self.exact_cell
            if self.rounded or start in lone[:1]:
                self.cell = self.rounded_cell
            read.append(self.side())
        self.at, self.cell = end, Cell
        return read

    def exact_cell(self, column: int) -> Cell:
        return Cell(column, 0.0, 0.0 if self.variables[column].step else _DOUBLE_PRECISION)

    def rounded_cell(self, column: int) -> Cell:
        variable = self.variables[column]
        if variable.coding.labels is not None:
            return Cell(column)
        if self.rounded:
            share = 0.0 if variable.scale else _SINGLE_PRECISION
            return Cell(column, variable.precision * _HALF, share)
        rounding = variable.step or min(variable.precision, 1.0)
        return replace(self.exact_cell(column), rounding=rounding * _HALF)

    def sum(self) -> Expression:
        terms = [(1.0, self.product())]
        while sign := self.takes("+", "-"):
            terms.append((1.0 if sign == "+" else -1.0, self.product()))
        return Sum.of(terms) if terms[1:] else terms[0][1]

    def product(self) -> Expression:
        result, depth = self.factor(), self.depth
        while sign := self.takes("*", "/"):
            result = product(result, self.deeper(self.factor), sign == "/")
            self.depth += 1
        self.depth = depth
        return result

    def factor(self) -> Expression:
        if sign := self.takes("+", "-"):
            return Sum.of([(1.0 if sign == "+" else -1.0, self.deeper(self.factor))])
        base = self.operand()
        return power(base, self.deeper(self.factor)) if self.takes("**") else base

    def operand(self) -> Expression:
        if self.next.kind == "number":
            return constant(float(self.take()))
        if self.next.kind == "text":
            raise RuleError(f"{self.next} is a label: a column's name goes in `backticks`")
        if self.next.kind == "name" and self.sees("(", ahead=1):
            if (name := self.take()) not in FUNCTIONS:
                raise RuleError(f"{name!r} is not a function: choose from {', '.join(FUNCTIONS)}")
            return FUNCTIONS[name](self.operand())
        if self.takes("("):
            inner = self.deeper(self.sum)
            self.need(")")
            return inner
        column = self.column()
        if not self.variables[column].summable:
            name = self.variables[column].name
            raise RuleError(f"{name!r} holds labels, not numbers: compare it with a label")
        return self.cell(column)

    def column(self) -> int:
        if self.next.kind != "name":
            raise self.expected("a column")
        found = self.columns_named(name := self.take())
        if found[1:]:
            raise RuleError(f"{len(found)} columns are named {name!r}: rename one")
        if found:
            return found[0]
        names = [variable.name for variable in self.variables]
        for awkward in (own for own in names if own.startswith(name) and not own.isidentifier()):
            raise RuleError(f"{name!r} is not a column: write `{awkward}`, in backticks")
        raise RuleError(f"{name!r} is not among the modelled columns: {choices(name, names)}")

    def columns_named(self, name: str) -> list[int]:
        names = [variable.name for variable in self.variables]
        loose = (at for at, own in enumerate(names) if own.strip().lower() == name.strip().lower())
        return [at for at, own in enumerate(names) if own == name] or list(loose)

    def value_of(self, column: int, side: _Side) -> float:
        """A label, a date or a number, as a value of this column."""
        variable = self.variables[column]
        given = side if isinstance(side, str) else constant_of(side)
        if given is None:
            raise RuleError("a list holds labels or numbers, not columns: put labels in quotes")
        if (labels := variable.coding.labels) is not None:
            position = variable.coding.position_of(given)
            if np.isnan(position):
                known = choices(given, [str(label) for label in variable.coding.spelling or labels])
                raise RuleError(f"{variable.name!r} has no label {given!r}: {known}")
            return float(variable.values(np.array([position]))[0])
        try:
            if variable.scale == "clock" and ":" in str(given):
                return float(np.datetime64(f"1970-01-01T{given:0>5}", "s").astype(np.int64))
            if not variable.dated:
                number = np.array(constant(float(given)).constant)
                if variable.scale:
                    number = variable.values(variable.coding.to_codes(number))
                return float(number)
            if isinstance(given, str) and given[:1].isdigit():
                return float(np.datetime64(given, "us").astype(np.int64) / 86_400e6)
        except ValueError:
            pass
        form = "dates, such as '2024-03-14'" if variable.dated else "numbers"
        raise RuleError(f"{variable.name!r} holds {form}, not {given!r}")

    def check_ordered(self, column: int) -> None:
        variable = self.variables[column]
        if not variable.ordered and not variable.summable:
            raise RuleError(f"the labels of {variable.name!r} have no order: type it as ordinal")

    def check_comparable(self, sign: Sign, left: _Side, right: _Side) -> None:
        for label in (side for side in (left, right) if isinstance(side, str)):
            raise RuleError(f"{label!r} is compared with no column: a name goes in `backticks`")
        lone = [at for side in (left, right) if (at := _column_of(side)) is not None]
        variables = [self.variables[at] for at in lone]
        alike = len(lone) == 2 and variables[0].coding.labels == variables[1].coding.labels
        for column, variable in zip(lone, variables, strict=True):
            if not variable.summable and not alike:
                raise RuleError(f"{variable.name!r} holds labels: compare it with one of them")
            if sign in ("<", "<="):
                self.check_ordered(column)
        if len(lone) == 2 and variables[0].scale != variables[1].scale:
            raise RuleError("it compares a date or a time with another kind of value: mend it")


def _joined(parts: list[Condition], *, every: bool) -> Condition:
    return Junction(tuple(parts), every) if parts[1:] else parts[0]


def _column_of(side: _Side) -> int | None:
    return side.column if isinstance(side, Cell) else None
