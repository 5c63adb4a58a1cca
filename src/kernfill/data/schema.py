"""Which columns of a table are modelled and how, so that later rows are read the same way."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from kernfill.arrays import Bools, Floats
from kernfill.data.coding import Coding
from kernfill.data.column import Guess, Limits, Sheet
from kernfill.data.declared import Declared, coding_for, position_of
from kernfill.data.guessing import LeftOut
from kernfill.data.labels import name_words
from kernfill.data.roles import NO_ROLES, Roles
from kernfill.data.rules import NO_RULES, Rulebook, RuleOptions, Rules, rule_notes, ruled
from kernfill.data.spaces import Scalar
from kernfill.data.structure import INDEPENDENT, Structure
from kernfill.data.table import Table
from kernfill.data.text import Text, has_words
from kernfill.errors import InputError, counted
from kernfill.storable import stored

IGNORED = "you asked to ignore it"


@stored("rows")
@dataclass(frozen=True, eq=False)
class Rows:
    """A sheet's modelled columns, coded."""

    codes: Floats
    wanted: Bools
    """The cells to fill."""
    limits: dict[int, Limits]
    """By modelled column, the ranges of its cells past a detection limit."""
    positions: tuple[int, ...]
    """Where each modelled column is in the sheet."""
    structure: Structure = INDEPENDENT
    past_only: bool = False
    """Whether no fill may use a later row."""
    order: Structure | None = None
    """The time and groups of a running total, where the learner has no use for them."""
    texts: tuple[Text, ...] = ()

    @property
    def gaps(self) -> Bools:
        """The wanted cells, but for those past a limit."""
        return self.wanted & ~self.informative if self.limits else self.wanted

    @property
    def informative(self) -> Bools:
        """The cells that a fit learns from: those observed, and those past a limit."""
        cells = np.isfinite(self.codes)
        for at, limits in self.limits.items():
            cells[limits.rows, at] = True
        return cells


@stored("schema")
@dataclass(frozen=True, eq=False)
class Schema:
    columns: tuple[Coding | LeftOut, ...]
    """For each column of the fitted sheet."""
    fill_limits: bool = False
    """Whether cells such as `<0.5` are filled too."""
    roles: Roles = NO_ROLES
    rules: Rules = NO_RULES
    texts: tuple[str, ...] = ()
    """The columns that are left out as free text, and read as inputs."""

    @classmethod
    def of(
        cls,
        sheet: Sheet,
        types: Mapping[Any, Declared],
        ignore: Iterable[object] = (),
        fill_limits: bool = False,
        roles: Roles = NO_ROLES,
    ) -> "Schema":
        declared = {position_of(sheet, name, "--type"): kind for name, kind in types.items()}
        ignored = {position_of(sheet, name, "--ignore") for name in ignore}
        groups = [name for name in roles.groups if roles.used or "id" in name_words(name).split()]
        columns = tuple(
            LeftOut(column.name, IGNORED)
            if position in ignored
            else LeftOut(column.name, "it names the groups", "--no-guess group")
            if column.name in groups
            else coding_for(sheet, column, declared.get(position))
            for position, column in enumerate(sheet.columns)
        )
        texts = tuple(
            own.name
            for own, column in zip(columns, sheet.columns, strict=True)
            if isinstance(own, LeftOut) and own.reason != IGNORED and own.name not in groups
            if has_words(column) and sheet.names.count(own.name) == 1
        )
        return cls(columns, fill_limits, roles, texts=texts)

    @cached_property
    def codings(self) -> tuple[Coding, ...]:
        return tuple(column for column in self.columns if isinstance(column, Coding))

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(coding.name for coding in self.codings)

    @cached_property
    def spaces(self) -> tuple[Scalar, ...]:
        return tuple(coding.space for coding in self.codings)

    @cached_property
    def rulebook(self) -> Rulebook:
        return self.rules.about(self.codings)

    def with_rules(self, sheet: Sheet, options: RuleOptions) -> "Schema":
        rows = self.read(sheet)
        structure = rows.structure if self.roles.used else self.roles.read(sheet)
        codings, rules = ruled(self.codings, rows.codes, structure, options)
        wider = dict(zip(map(id, self.codings), codings, strict=True))
        columns = tuple(wider.get(id(own), own) for own in self.columns)
        return replace(self, columns=columns, rules=rules)

    def read(self, sheet: Sheet) -> Rows:
        positions, plain = self._positions(sheet), sheet.plain_cells()
        shape = len(sheet.blank_rows), len(positions)
        codes, wanted, limits = np.empty(shape), np.empty(shape, dtype=bool), {}
        for at, (coding, position) in enumerate(zip(self.codings, positions, strict=True)):
            if plain and (cells := plain[position]) and (found := coding.encode_plain(cells)):
                codes[:, at], wanted[:, at] = found
                continue
            column = sheet.columns[position]
            codes[:, at], wanted[:, at] = coding.encode(column), column.gaps
            if (ranges := coding.limits(column)) is not None:
                limits[at] = ranges
                wanted[ranges.rows, at] = self.fill_limits
        structure = self.roles.read(sheet, self.names) if self.roles.used else INDEPENDENT
        order = self.roles.read(sheet) if self.rulebook.totals and not self.roles.used else None
        texts = tuple(Text.read(sheet, name) for name in self.texts)
        rows = Rows(codes, wanted, limits, positions, structure, order=order, texts=texts)
        return replace(rows, wanted=wanted & ~self.rulebook.skipped(codes, rows.gaps))

    def table(self, rows: Rows, codes: Floats | None = None) -> Table:
        """These rows, with other `codes` if they are given."""
        codes = rows.codes if codes is None else codes
        return Table(self.names, self.spaces, codes, rows.structure, rows.texts)

    def matched(self, sheet: Sheet) -> list[tuple[int, Coding | LeftOut]]:
        """Where the sheet has a column of the fitted one, with what was decided about it."""
        if sheet.names == self._header:
            return list(enumerate(self.columns))
        own = dict(zip(_numbered(self._header), self.columns, strict=True))
        return [(at, own[key]) for at, key in enumerate(_numbered(sheet.names)) if key in own]

    def notes(self, sheet: Sheet, rows: Rows, fitted: bool = True) -> list[Guess]:
        """What a user must hear: gaps that stay, and cells that the fit does not use."""
        notes = []
        for position, own in self.matched(sheet):
            if isinstance(own, LeftOut) and own.reason != IGNORED:
                if gaps := int(sheet.columns[position].gaps.sum()):
                    finding = f"{own.name}: {counted(gaps, 'gap')} stayed empty"
                    notes.append(Guess(finding, own.reason, own.override, notable=True))
            elif isinstance(own, Coding):
                notes += [guess.about(own.name) for guess in own.guesses if guess.notable]
        for at in np.flatnonzero((np.isnan(rows.codes) & ~rows.wanted).any(axis=0)).tolist():
            column = sheet.columns[rows.positions[at]]
            if note := self.codings[at].unusable(column, rows.codes[:, at]):
                notes.append(note)
        structure = rows.order or rows.structure
        book = self.rulebook if fitted else self.rulebook.bearing_on(rows.codes)
        return notes + rule_notes(book, sheet, rows.codes, rows.positions, structure)

    @cached_property
    def _header(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    def _positions(self, sheet: Sheet) -> tuple[int, ...]:
        if sheet.names == self._header:
            return tuple(at for at, own in enumerate(self.columns) if isinstance(own, Coding))
        found = {key: at for at, key in enumerate(_numbered(sheet.names))}
        keys = _numbered(self._header)
        needed = [key for key, c in zip(keys, self.columns, strict=True) if isinstance(c, Coding)]
        absent = [repr(name) for name, repeat in needed if (name, repeat) not in found]
        if absent:
            raise InputError(
                f"{sheet.source} lacks the column {', '.join(absent[:8])}, which the model was "
                "fitted on: add it, left empty if its values are unknown"
            )
        return tuple(found[key] for key in needed)


def _numbered(names: Sequence[str]) -> list[tuple[str, int]]:
    """Each name with how often it came before, since a header may repeat one."""
    before: Counter[str] = Counter()
    numbered = []
    for name in map(str.strip, names):
        numbered.append((name, before[name]))
        before[name] += 1
    return numbered
