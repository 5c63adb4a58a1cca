"""What a user must hear of the rules: rows that break them, and cells that they leave empty."""

from collections.abc import Sequence

import numpy as np

from kernfill.arrays import Floats
from kernfill.data.column import Guess, Sheet
from kernfill.data.rules.options import NO_GUESS
from kernfill.data.rules.rulebook import Rulebook, broken_rows
from kernfill.data.structure import Structure
from kernfill.errors import counted

_NAMED_ROWS = 8


def rule_notes(
    book: Rulebook, sheet: Sheet, codes: Floats, positions: Sequence[int], structure: Structure
) -> list[Guess]:
    """`codes` is rows by the modelled columns, which are at `positions` in the sheet."""
    notes = []
    for rule, statement in book.said:
        if len(rows := np.flatnonzero(broken_rows(statement, book.variables, codes, structure))):
            places = ", ".join(sheet.place(int(row)) for row in rows[:_NAMED_ROWS])
            finding = f"the rule {rule.text} is broken in {counted(len(rows), 'row')}: {places}" + (
                ", ..." if len(rows) > _NAMED_ROWS else ""
            )
            reason = "observed cells stayed as they are"
            notes.append(Guess(finding, reason, "" if rule.declared else NO_GUESS, notable=True))
    for rule, own, skipping in book.skips(codes):
        if gaps := sum(
            int(sheet.columns[positions[at]].gaps[skipping].sum()) for at in own.skipped
        ):
            names = ", ".join(book.variables[column].name for column in own.skipped)
            finding = f"{names}: {counted(gaps, 'gap')} stayed empty, by the rule {rule.text}"
            notes.append(Guess(finding, rule.evidence, "" if rule.declared else NO_GUESS, True))
    return notes
