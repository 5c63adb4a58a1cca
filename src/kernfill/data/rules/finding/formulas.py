"""Finding formulas: sums are linear in the values, and products in their logarithms."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.data.rules.constraints import Comparison
from kernfill.data.rules.expressions import Cell
from kernfill.data.rules.finding.dependence import Terms
from kernfill.data.rules.finding.evidence import ENOUGH, Observed, log_choices, panels
from kernfill.data.rules.finding.shapes import neighbouring_sums, shaped
from kernfill.data.rules.finding.spelling import Spelling, products, sums
from kernfill.data.rules.propagation import where_possible
from kernfill.data.rules.rulebook import Rule
from kernfill.data.rules.tokens import written_name
from kernfill.errors import counted

_SHUFFLED_ROWS = 2_000
_FEWEST_ROWS = 8
_MOST_FORMULAS = 100
_LARGEST = 1e50
"""Past this size, the squares in a regression could overflow."""
_LOOSE_CHANCE = 0.2
"""Rounding is allowed for in every term only if fewer shuffled rows than this would then pass: on a
coarse scale, "equal give or take a step" is no formula."""
_FITTED_CHANCE = 0.06
"""Likewise for fitted numbers, with which any smooth trend is a line to within a coarse step."""
_IDLE_CHANCE = (0.98, 0.7)
"""If more rows than this pass with one term shuffled, that term hides within the rounding: of the
result, or of every term."""


@dataclass(frozen=True, eq=False)
class _Formula:
    spelling: Spelling
    rounded: bool
    equation: Comparison

    @property
    def columns(self) -> list[int]:
        return sorted(self.equation.columns)

    @property
    def rank(self) -> tuple[bool, int, int, int]:
        """The exact and the plain come first."""
        awkward = sum(map(self.spelling.text.count, ("/", "0.", " - ", "(")))
        return self.rounded, self.spelling.fitted, len(self.columns), awkward


def find_formulas(observed: Observed) -> list[Rule]:
    columns = [at for at in observed.varying if observed.variables[at].summable]
    sizes = np.abs(np.nan_to_num(observed.values))
    extreme = ((sizes > _LARGEST) | ((sizes > 0) & (sizes < 1 / _LARGEST))).max(axis=0)
    columns = [at for at in columns if not extreme[at] and observed.variables[at].linear]
    found: dict[tuple[int, ...], _Formula] = {}
    runs = list(panels(columns))
    for at, panel in enumerate(runs):
        # With more columns than rows the fit is too quick for a search of them all to be a small
        # part of it. Such columns are mostly measurements, with anything derived at either end.
        thorough = len(columns) <= len(observed.codes) or at in (0, len(runs) - 1)
        for terms, spellings in _candidates(observed, panel, thorough):
            if len(found) >= _MOST_FORMULAS:
                break
            known = found.get(key := tuple(panel[terms].tolist()))
            if known and known.rank[:2] == (False, 0):
                continue
            best = _simplest_that_holds(observed, spellings)
            better = best and (not known or best.rank < known.rank)
            if best and better and _is_no_accident(observed, best, len(columns)):
                found[key] = best
    rules = []
    kept = _independent(observed, sorted(found.values(), key=lambda own: own.rank))
    for own in sorted(kept, key=lambda own: own.columns):
        rows = counted(int(observed.complete(own.columns).sum()), "complete row")
        evidence = f"it holds in all {rows}" + (", up to rounding" if own.rounded else "")
        rules.append(Rule(own.spelling.text, evidence, own.rounded))
    return rules


def _candidates(
    observed: Observed, panel: Ints, thorough: bool
) -> Iterator[tuple[Ints, Iterable[Spelling]]]:
    """Sets of the panel's columns, each with some ways to write a formula of them."""
    variables, values = [observed.variables[at] for at in panel], observed.values[:, panel]
    names, sizes = [written_name(variable) for variable in variables], np.abs(values)
    halves = np.array([variable.precision / 2 for variable in variables])
    share = np.array([0 if own.scale or own.precision else 1e-6 for own in variables])
    plain = Terms(values, halves + share * sizes + 1e-9 * np.nanstd(values, axis=0))
    for terms, text in neighbouring_sums(plain, names):
        yield terms, [Spelling(text)]
    if not thorough:
        return
    for terms in plain.dependent_sets():
        yield terms, sums(plain.complete(terms), [names[at] for at in terms])
    amounts = np.flatnonzero([own.coding.labels is None and not own.scale for own in variables])
    sizes = np.where(sizes > 0, sizes, np.nan)[:, amounts]
    logs = Terms(np.log(sizes), plain.rounding[:, amounts] / sizes)
    for terms in logs.dependent_sets() if len(amounts) > 1 else ():
        own = amounts[terms]
        signs = np.sign(values[np.argmax(~np.isnan(sizes[:, terms]).any(axis=1)), own])
        yield own, products(logs.complete(terms), signs, [names[at] for at in own])
    for terms, text in shaped(plain, names):
        yield terms, [Spelling(text)]


def _simplest_that_holds(observed: Observed, spellings: Iterable[Spelling]) -> _Formula | None:
    holding = []
    for spelling in spellings:
        for rounded in (False, True) if spelling.fitted <= 1 else (False,):
            rule = observed.holding(spelling.text, rounded=rounded)
            if rule and isinstance(rule.claim, Comparison):
                holding.append(_Formula(spelling, rounded, rule.claim))
                break
        if holding and holding[-1].rank == (False, 0, len(holding[-1].columns), 0):
            break

    def blur(formula: _Formula) -> float:
        """Of two ways to write a conversion, the one that rounds its result more finely."""
        terms = (term for _, term in formula.equation.difference.terms if isinstance(term, Cell))
        blurs = (own.rounding / np.nanstd(observed.values[:, own.column]) for own in terms)
        return sum(blurs) if formula.spelling.fitted and len(formula.columns) == 2 else 0.0

    return min(holding, key=lambda own: (own.rank[:3], blur(own), own.rank), default=None)


def _is_no_accident(observed: Observed, formula: _Formula, among: int) -> bool:
    columns, fitted, rng = formula.columns, formula.spelling.fitted, np.random.default_rng(0)
    own = observed.sample[:, columns]
    complete = ~np.isnan(own).any(axis=1)
    table = np.empty((_SHUFFLED_ROWS, len(observed.variables)), order="F")

    def chance(rows: Floats, shuffled: slice | int = slice(None)) -> float:
        picks = np.tile(rng.integers(len(rows), size=(_SHUFFLED_ROWS, 1)), len(columns))
        picks[:, shuffled] = rng.integers(len(rows), size=picks[:, shuffled].shape)
        table[:, columns] = np.take_along_axis(rows, picks, axis=0)
        passing = where_possible(formula.equation, observed.opened, table)
        return float((passing.sum() + 1) / (_SHUFFLED_ROWS + 1))

    dates = sum(bool(observed.variables[column].scale) for column in columns)
    # A year follows from a date, but a date that followed from its year would always be in July.
    if complete.sum() < _FEWEST_ROWS or (fitted and dates == 1):
        return False
    usual = chance(own[complete])
    point = {column: observed.values[complete, column] for column in columns}
    exact = np.allclose(formula.equation.difference.at(point)[0], 0, atol=1e-9)
    if usual > (
        _FITTED_CHANCE if fitted and not exact else _LOOSE_CHANCE if formula.rounded else 1
    ):
        return False
    # Fitted numbers can be bent through as many distinct points, however often those repeat.
    rows = len(np.unique(own[complete], axis=0)) - 3 * fitted if fitted else complete.sum()
    evidence = -(rows - 1) * np.log(usual)
    if not fitted and not complete.all():
        # Rows with gaps count too, where their other cells could have broken it.
        evidence -= np.sum(~complete) * np.log(chance(own[~complete]))
    neighbours = columns[-1] - columns[0] < len(columns) and not formula.rank[3] and not fitted
    tried = 2 * np.log(among) if neighbours else log_choices(among, len(columns)) + len(columns)
    if evidence < ENOUGH + tried:
        return False
    if exact or not any(sign in formula.spelling.text for sign in "*/("):
        return True
    idle = _IDLE_CHANCE[formula.rounded]
    return all(chance(own[complete], at) < idle for at in range(len(columns)))


def _independent(observed: Observed, formulas: Sequence[_Formula]) -> list[_Formula]:
    """Without those that follow from earlier ones, or merely come close to doing so.

    A formula that follows adds nothing to the rank of their slopes, at a point where they hold.
    """
    columns = sorted({column for own in formulas for column in own.columns})
    values = observed.values[:, columns]
    point, scales = np.nanmean(values, axis=0), np.nanstd(values, axis=0)

    def linearised(some: Sequence[_Formula]) -> tuple[Floats, Floats]:
        misses, slopes = np.zeros(len(some)), np.zeros((len(some), len(columns)))
        for at, own in enumerate(some):
            miss, by_column = own.equation.difference.at(
                dict(zip(columns, point[:, None], strict=True))
            )
            slopes[at, np.searchsorted(columns, list(by_column))] = np.ravel(
                list(by_column.values())
            )
            misses[at] = miss[0]
        sizes = np.linalg.norm(slopes * scales, axis=1)
        return np.nan_to_num(misses / sizes), np.nan_to_num(slopes * scales / sizes[:, None])

    kept: list[_Formula] = []
    for formula in formulas:
        terms, earlier = formula.equation.columns, [own.equation.columns for own in kept]
        if formula.rounded and any(terms <= own or own <= terms for own in earlier):
            continue  # The same formula, with a small term more or less.
        if terms <= frozenset().union(*earlier):
            for _ in range(4):
                misses, slopes = linearised(kept)
                point = point - scales * np.linalg.lstsq(slopes, misses)[0]
            fitted = formula.spelling.fitted
            approximate = fitted > 1 or (fitted and formula.rounded)
            if (
                approximate
                or np.linalg.svd(linearised([*kept, formula])[1])[1][len(kept) :].sum() < 1e-3
            ):
                continue
        kept.append(formula)
    return kept
