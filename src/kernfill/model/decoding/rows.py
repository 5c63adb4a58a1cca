"""Decoding a table: each cell alone, and then together the cells that rules or pairings tie."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.rules.constraints import Among, Constraint
from kernfill.data.rules.pairings import Pairing
from kernfill.data.rules.propagation import System, blocks_of, linked
from kernfill.data.schema import Rows
from kernfill.data.spaces import Scalar
from kernfill.model.cells import Answers
from kernfill.model.decoding.beliefs import Belief, inside
from kernfill.model.decoding.cells import Decoder, Prediction, as_codes
from kernfill.model.decoding.deduction import Deduction
from kernfill.model.decoding.search import Search
from kernfill.model.decoding.summaries import restate, with_deduced


@dataclass(frozen=True, eq=False)
class RowDecoder:
    spaces: Sequence[Scalar]
    deduction: Deduction
    predict: Callable[[Rows], Iterable[Prediction]]
    """Blocks that cover the wanted cells of the rows given."""
    firm: frozenset[int] = frozenset()
    """Columns whose draws have been shifted, so that the others should give way."""
    _blocks: dict[int, list[Prediction]] = field(default_factory=lambda: defaultdict(list))
    _beliefs: dict[int, Belief] = field(default_factory=dict)

    def answers(self, level: float | None) -> list[Answers]:
        """For each column, its wanted cells. One that a filled answer skips is all NaN."""
        left = self.deduction.left
        found = Decoder(self.spaces, left.wanted, lambda _: self._predictions(left)).answers(level)
        codes = left.codes.copy() if self._tied else left.codes
        for column in self._tied:
            codes[found[column].places, column] = found[column].value
        with np.errstate(all="ignore"):
            for rows, _, search in self._searches([codes], None):
                for column, values in self._values(search):
                    restate(found[column], rows, column, search, values)
                    places = rows[search.beliefs[column].places]
                    codes[places, column] = self.deduction.book.variables[column].codes(values)
        return with_deduced(found, self.deduction, self._skipped(codes), level is not None)

    def codes(self) -> Floats:
        """The single fill: rows by columns, NaN where nothing is written."""
        return as_codes(self.answers(None), len(self.deduction.rows.codes))

    def draws(self, copies: Sequence[Floats], seed: int) -> list[Floats]:
        """As `codes`, from copies of `deduction.left.codes` whose wanted cells have been drawn."""
        left, variables = self.deduction.left, self.deduction.book.variables
        copies = [np.where(left.wanted, drawn, left.codes) for drawn in copies]
        with np.errstate(all="ignore"):
            for rows, owners, search in self._searches(copies, seed):
                for column, values in self._values(search):
                    codes, at = variables[column].codes(values), search.beliefs[column].places
                    for copy in np.unique(owners):
                        own = owners[at] == copy
                        copies[copy][rows[at[own]], column] = codes[own]
        wanted = self.deduction.rows.wanted
        return [np.where(wanted & ~self._skipped(codes), codes, np.nan) for codes in copies]

    @cached_property
    def _systems(self) -> list[list[Constraint]]:
        book = self.deduction.book
        constraints: list[Constraint] = [own.constraint for _, own in book.row_rules]
        constraints += [*(total.constraint for total in self.deduction.totals), *book.pairings]
        return [[constraints[at] for at in members] for members in linked(constraints)]

    @cached_property
    def _tied(self) -> frozenset[int]:
        return frozenset().union(*(own.columns for system in self._systems for own in system))

    def _predictions(self, rows: Rows) -> Iterator[Prediction]:
        self._blocks.clear()
        for block in self.predict(rows):
            if block.target in self._tied:
                self._blocks[block.target].append(block)
            yield block

    def _belief(self, column: int) -> Belief:
        """About all the column's wanted cells. Draws ask the learner only if it comes to this."""
        left, book = self.deduction.left, self.deduction.book
        if not self._blocks:
            tied = np.isin(np.arange(len(self.spaces)), list(self._tied))
            for _ in self._predictions(replace(left, wanted=left.wanted & tied)):
                pass
        if column not in self._beliefs:
            self._beliefs[column] = Belief.of(book.variables[column], self._blocks[column])
        return self._beliefs[column]

    def _believed(self, column: int, codes: Floats, seed: Sequence[int] | None) -> Belief:
        """About a draw, or with no `seed` the fill; with what blanks and other rows give away."""
        deduction, belief = self.deduction, self._belief(column)
        variable, places = deduction.book.variables[column], belief.places
        if seed is not None:
            luck = np.random.default_rng([*seed, column]).random((len(places), 3))
            belief = replace(belief, centre=variable.values(codes[places, column]), luck=luck)
        for rule, own in deduction.book.row_rules:
            if own.skipped and isinstance(own.condition, Among) and own.condition.column == column:
                blank = np.isnan(deduction.left.codes[places[:, None], own.skipped]).all(axis=1)
                share = np.where(blank, rule.blank_share, 1.0)
                belief = belief.given_blanks(variable, own.condition, share)
        for total in (own for own in deduction.totals if own.column == column):
            low, high = deduction.ranges[column][:, places]
            low, high = np.fmax(low, variable.bounds[0]), np.fmin(high, variable.bounds[1])
            centre = inside(belief.centre, belief.spread(variable), low, high, drawn=bool(seed))
            belief = replace(belief, centre=total.in_order(deduction.left.codes, places, centre))
        return belief

    def _searches(
        self, copies: Sequence[Floats], seed: int | None
    ) -> Iterator[tuple[Ints, Ints, Search]]:
        """Block by block: some rows, the copy that each is of, and the search for their values."""
        deduction, wanted = self.deduction, self.deduction.left.wanted
        first = self.firm | frozenset(total.column for total in deduction.totals)
        for constraints in self._systems:
            columns = System.of(constraints, 0).columns
            if not wanted[:, columns].any():
                continue
            unsure = [self._unsure(constraints, codes) for codes in copies]
            if not len(rows := np.concatenate(unsure)):
                continue
            owners = np.repeat(np.arange(len(copies)), [len(own) for own in unsure])
            for block in blocks_of(np.arange(len(rows)), deduction.book.variables, columns):
                beliefs = {}
                for column in (own for own in columns if wanted[rows[block], own].any()):
                    parts = []
                    for copy in np.unique(owners[block]):
                        at = np.flatnonzero((owners[block] == copy) & wanted[rows[block], column])
                        luck = None if seed is None else (seed, copy)
                        belief = self._believed(column, copies[copy], luck)
                        belief = belief[np.searchsorted(belief.places, rows[block[at]])]
                        parts.append(replace(belief, places=at))
                    beliefs[column] = Belief.stacked(parts)
                applies = np.column_stack([self._applies(own, rows[block]) for own in constraints])
                domains = deduction.domains(rows[block], columns)
                search = Search(System(constraints, applies), domains, beliefs, first)
                yield rows[block], owners[block], search

    def _unsure(self, constraints: Sequence[Constraint], codes: Floats) -> Ints:
        """The rows with a gap under a rule, and those whose values pair as none were seen to."""
        wanted, variables = self.deduction.left.wanted, self.deduction.book.variables
        unsure = np.zeros(len(codes), dtype=bool)
        for own in constraints:
            rows = np.flatnonzero(wanted[:, sorted(own.columns)].any(axis=1) & ~unsure)
            if len(rows) and isinstance(own, Pairing):
                rows = rows[self._applies(own, rows) & ~own.allows(variables, codes, rows)]
            unsure[rows] = True
        return np.flatnonzero(unsure)

    def _applies(self, constraint: Constraint, rows: Ints) -> Bools:
        if not isinstance(constraint, Pairing):
            return np.ones(len(rows), dtype=bool)
        left, cells = self.deduction.left, (rows[:, None], sorted(constraint.columns))
        book = self.deduction.book
        present = (left.wanted[cells] | (~np.isnan(left.codes[cells]) & book.guessed)).all(axis=1)
        return present & constraint.applies(book.variables, left.codes, rows)

    @staticmethod
    def _values(search: Search) -> Iterator[tuple[int, Floats]]:
        values = search.values()
        for column, belief in search.beliefs.items():
            yield column, values[belief.places, search.system.columns.index(column)]

    def _skipped(self, codes: Floats) -> Bools:
        return self.deduction.book.skipped(codes, np.isnan(self.deduction.rows.codes))
