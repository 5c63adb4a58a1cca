"""Text for people, and CSV and JSON for scripts."""

import csv
import io
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from typing import Any

import click

from kernfill.cli.flags import Flags
from kernfill.data.column import Fill, Guess, inert, printable
from kernfill.model.cells import CellsTable
from kernfill.model.grading import Grade
from kernfill.model.imputer import Imputer

_MOST_GRADES = 40
_MOST_NOTES = 20
_ROWS_A_PIECE = 50_000


def summarise(
    flags: Flags, headline: str, imputer: Imputer[Any], notes: Sequence[Guess], **facts: Any
) -> None:
    """Tell a person on stderr; with `--json`, tell a script on stdout."""
    grades, learner = imputer.scores, imputer.validated.learner
    if flags["json"]:
        scores = [asdict(grade) for grade in grades]
        print_json({**facts, "learner": learner, "scores": scores, "notes": list(map(str, notes))})
    elif not flags["quiet"]:
        lines = [printable(headline)]
        if grades:
            title = f"Error to expect, judged on cells held out of the fit ({learner}):"
            lines += ["", title, *_scores(grades)]
        click.echo("\n".join([*lines, *_note_lines(notes)]), err=True)


def filled_count(fills: Sequence[Fill]) -> int:
    return sum(len(fill.rows) for fill in fills)


def _note_lines(notes: Sequence[Guess]) -> list[str]:
    distinct = list(dict.fromkeys(map(str, notes)))
    lines = [f"  - {note}" for note in distinct[:_MOST_NOTES]]
    if len(distinct) > len(lines):
        lines.append(f"  - and {len(distinct) - len(lines):,} more: see `kernfill inspect`")
    return ["", "Notes:", *lines] if lines else []


def aligned(header: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    lines = [list(map(printable, line)) for line in (header, *rows)]
    widths = [max(len(line[at]) for line in lines) for at in range(len(header))]
    return [("  " + "  ".join(map(str.ljust, line, widths))).rstrip() for line in lines]


def print_json(content: Any) -> None:
    click.echo(json.dumps(_plain(content), indent=2, default=str, allow_nan=False))


def records(table: CellsTable) -> list[dict[str, Any]]:
    columns = (column.tolist() for column in table.values())
    return [dict(zip(table, row, strict=True)) for row in zip(*columns, strict=True)]


def csv_pieces(table: CellsTable) -> Iterator[bytes]:
    """The table as a UTF-8 CSV file: its header, then some rows at a time."""
    yield _csv([list(map(_field, table))])
    for start in range(0, len(table["value"]), _ROWS_A_PIECE):
        columns = (column[start : start + _ROWS_A_PIECE].tolist() for column in table.values())
        yield _csv(zip(*(map(_field, column) for column in columns), strict=True))


def _csv(rows: Iterable[Sequence[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode(errors="replace")


def _field(value: Any) -> Any:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.{16 if value.is_integer() else 12}g}"
    return inert(value) if isinstance(value, str) else value


def _plain(content: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(content, dict):
        return {key: _plain(item) for key, item in content.items()}
    if isinstance(content, list | tuple):
        return [_plain(item) for item in content]
    return None if isinstance(content, float) and not math.isfinite(content) else content


def _scores(grades: Sequence[Grade]) -> list[str]:
    rows = [
        (
            grade.column,
            grade.measure.replace("_", " "),
            grade.shown(grade.model),
            f"{grade.shown(grade.baseline)} ({grade.baseline_name})",
            f"nothing beat the {grade.baseline_name}, which fills it"
            if grade.uses_baseline
            else "; ".join(grade.leans_on),
        )
        for grade in grades[:_MOST_GRADES]
    ]
    lines = aligned(("column", "measure", "model", "baseline", "leans on"), rows)
    rest = len(grades) - len(rows)
    return [*lines, f"  and {rest:,} more columns: see --json or --report"] if rest else lines
