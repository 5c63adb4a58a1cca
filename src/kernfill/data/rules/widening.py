"""Making room in a column's guessed kind for a value that a rule demands, but no cell shows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from kernfill.arrays import Floats
from kernfill.data.coding import DECLARED, Coding
from kernfill.data.guessing import describe
from kernfill.data.rules.constraints import Among, Condition, Junction
from kernfill.data.rules.domains import Domains
from kernfill.data.rules.propagation import System, blocks_of, linked
from kernfill.data.rules.statements import RowRule
from kernfill.data.rules.variables import Variable
from kernfill.data.spaces import Count, Ordinal, Ratio, Real, Scalar

_TAIL = 0.03
"""An end that more of the cells lie on ends a scale: a value implied past it comes of a typo."""


def with_open_tails(variable: Variable, codes: Floats) -> Variable:
    """As it may truly be: with every step of a scale, and a thin tail going on, down to zero."""
    coding, seen = variable.coding, codes[~np.isnan(codes)]
    if not _is_guessed(coding) or not len(seen):
        return variable
    values, (low, high) = variable.values(seen), variable.bounds
    if np.mean(values == low) <= _TAIL:
        low = 0.0 if low >= 0 else -np.inf
    if variable.points is not None and np.mean(values == high) <= _TAIL:
        high = np.inf
    return Variable(coding, variable.precision, (low, high))


def stated_values(rules: Sequence[RowRule]) -> dict[int, list[float]]:
    """By column, the values that the rules set it to."""

    def settings(claim: Condition) -> Iterator[Among]:
        if isinstance(claim, Among) and claim.inside:
            yield claim
        for part in claim.parts if isinstance(claim, Junction) else ():
            yield from settings(part)

    values: dict[int, list[float]] = defaultdict(list)
    for own in (own for rule in rules for own in settings(rule.claim)):
        values[own.column] += own.values
    return values


def implied_values(
    rules: Sequence[RowRule], variables: Sequence[Variable], codes: Floats
) -> dict[int, list[float]]:
    """By column, the values that the rules leave some gap no choice but to take, roughly."""
    opened = list(variables)
    constraints = [rule.constraint for rule in rules]
    values: dict[int, list[float]] = defaultdict(list)
    for members in linked(constraints):
        own = [constraints[at] for at in members]
        columns = System.of(own, 0).columns
        for column in columns:
            opened[column] = with_open_tails(variables[column], codes[:, column])
        asked = np.flatnonzero(np.isnan(codes[:, columns]).any(axis=1))
        for rows in blocks_of(asked, opened, columns):
            domains = Domains.of(opened, codes[rows], columns)
            System.of(own, len(rows)).imposed(domains)
            for column in columns:
                low, high = (
                    end[column][~domains.observed[column]] for end in (domains.low, domains.high)
                )
                aim = np.where(np.isinf(high), low, np.where(np.isinf(low), high, (low + high) / 2))
                legal = np.clip(variables[column].nearest(aim), *variables[column].bounds)
                lacking = aim[(legal < low) | (legal > high)]
                values[column] += np.unique(opened[column].nearest(lacking)).tolist()
    return values


def widened(variable: Variable, values: Sequence[float]) -> Coding:
    """The same coding if it can hold them all, or if it was declared."""
    coding, wanted = variable.coding, np.array(values, dtype=np.float64)
    low, high = variable.bounds
    if not _is_guessed(coding) or np.allclose(
        np.clip(variable.nearest(wanted), low, high), wanted, 1e-9, 0
    ):
        return coding
    space: Scalar = coding.space
    least, top = wanted.min(), high / coding.unit if wanted.max() <= high < np.inf else None
    floor = low / coding.unit if least >= low > -np.inf else 0.0 if least >= 0 else None
    if isinstance(space, Ordinal):
        space = Ordinal(np.union1d(space.points, wanted).tolist())
    elif isinstance(space, Ratio) and least > 0:
        space = Ratio()
    else:
        whole = variable.step == 1 and not np.any(wanted % 1)
        space = (Count if whole else Real)(floor, top)
    first = replace(coding.guesses[0], finding=describe(space))
    return replace(coding, space=space, guesses=(first, *coding.guesses[1:]))


def _is_guessed(coding: Coding) -> bool:
    declared = not coding.guesses or any(guess.reason == DECLARED for guess in coding.guesses)
    plain = type(coding.space) in (Real, Count, Ratio, Ordinal) and coding.labels is None
    return plain and not declared
