"""`--draws`: the flags that shape the copies, and the folder or stacked file that holds them."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kernfill.cli import destinations
from kernfill.cli.destinations import STANDARD
from kernfill.cli.flags import Flags, assignments
from kernfill.data.column import Fill, Sheet
from kernfill.errors import InputError
from kernfill.io.adapters import as_frame
from kernfill.io.whole import whole_folder
from kernfill.model.choices import whole_number
from kernfill.model.imputer import Run
from kernfill.model.sensitivity import Departure, Drawn
from kernfill.model.table import TableImputer
from kernfill.numerics.parallel import Resources

COPY, ROW = ".imp", ".id"
"""As R's mice names them."""

_TIPPING_STEPS = 11


def departure(flags: Flags, run: Run) -> tuple[Departure, list[float]]:
    """What `--shift`, `--where` and `--reference` ask for; and the steps of a range, if any."""
    names = [coding.name for coding in run.imputer.codings]
    given = [(name, _deltas(text)) for name, text in assignments(flags, "shift", "COL=DELTA")]
    ranges = [deltas for _, deltas in given if len(deltas) > 1]
    if len(ranges) > 1:
        raise InputError("only one --shift may be a range: give the others as single numbers")
    shifts: list[dict[str, Any]] = [{} for _ in range(_TIPPING_STEPS if ranges else bool(given))]
    for step, shift in enumerate(shifts):
        for name, deltas in given:
            column, _, label = name.rpartition(":")
            if name in names or not column:
                shift[name] = deltas[step % len(deltas)]
            elif isinstance(shift.setdefault(column, {}), dict):
                shift[column][label] = deltas[step % len(deltas)]
    reference = None
    if flags.get("reference"):
        reference = dict(assignments({"reference": [flags["reference"]]}, "reference", "COL=LEVEL"))
    return Departure(shifts, flags.get("where"), reference), ranges[0] if ranges else []


def check_flags(flags: Flags) -> None:
    """For `fill`, before any work."""
    for name in ("stacked", "shift", "where", "reference"):
        if flags.get(name) and flags["draws"] is None:
            raise InputError(f"--{name} applies to random copies: add --draws 20")
    for _, text in assignments(flags, "shift", "COL=DELTA"):
        if len(_deltas(text)) > 1:
            raise InputError("a range of shifts is for `kernfill pool`: give one number here")


def _deltas(text: str) -> list[float]:
    try:
        ends = [float(end) for end in text.split("..", 1)]
    except ValueError:
        ends = [np.nan]
    if not np.isfinite(ends).all():
        raise InputError(f"a shift is a number such as -2, or a range such as -5..0, not {text!r}")
    return ends if len(ends) == 1 else [float(f"{step:.10g}") for step in _steps(*ends)]


def _steps(low: float, high: float) -> list[float]:
    last = _TIPPING_STEPS - 1
    return [(low * (last - step) + high * step) / last for step in range(_TIPPING_STEPS)]


def destination(file: str, flags: Flags) -> str:
    whole_number("--draws", flags["draws"], least=1)
    if destinations.is_folder(file):
        raise InputError(f"{file} is a folder, which rules out --draws: give one file")
    stem, output = destinations.split_name(file)[0], flags["output"]
    if flags["stacked"]:
        if Path(output or "").suffix.lower() not in ("", ".csv", ".txt"):
            raise InputError(f"stacked copies are plain CSV: end the name of {output} in .csv")
        return output or (STANDARD if file == STANDARD else f"{stem}.draws.csv")
    if output == STANDARD or (file == STANDARD and not output):
        raise InputError("draws are several files: give a folder with -o DIR, or add --stacked")
    return output or f"{stem}.draws"


def groups(run: Run) -> tuple[str, ...]:
    """The columns that name groups, declared or guessed."""
    imputer = run.imputer
    return imputer.schema.roles.groups if isinstance(imputer, TableImputer) else ()


def drawn(run: Run, flags: Flags, resources: Resources) -> Drawn:
    for name in {COPY, ROW} & set(run.sheet.names if flags["stacked"] else ()):
        raise InputError(f"{run.sheet.source} has a column {name} already: rename it")
    asked = departure(flags, run)[0]
    return Drawn(run.draws(flags["draws"], resources, asked), asked, groups(run))


def write(
    sheet: Sheet, copies: Sequence[Sequence[Fill]], file: str, output: str, flags: Flags
) -> None:
    if flags["stacked"]:
        destinations.write(output, _stacked(sheet, copies))
        return
    with whole_folder(output) as put:
        for name, fills in zip(file_names(file, len(copies)), copies, strict=True):
            put(name, sheet.filled(fills))


def file_names(file: str, count: int) -> list[str]:
    suffix = destinations.split_name(file)[1] or ".csv"
    return [f"draw-{at + 1:0{max(2, len(str(count)))}}{suffix}" for at in range(count)]


def _stacked(sheet: Sheet, draws: Sequence[Sequence[Fill]]) -> Iterator[bytes]:
    """Plain CSV: the original as copy 0, then each copy.

    R and Stata both read an empty number as missing, but R needs `NA` for a missing text.
    """
    for number, fills in enumerate([(), *draws]):
        frame = as_frame(sheet, fills)[~sheet.blank_rows]
        for at, column in enumerate(sheet.columns):
            cells = frame.iloc[:, at]
            if column.holds in ("text", "date") or cells.dtype.kind == "O":
                frame.isetitem(at, cells.astype(object).where(cells.notna(), "NA"))
            elif column.step == 1 and cells.dtype.kind == "f":
                whole = (cells.dropna() % 1 == 0).all() and not (cells.abs() >= 2**53).any()
                frame.isetitem(at, cells.astype("Int64") if whole else cells)
        frame.insert(0, ROW, np.arange(1, len(frame) + 1))
        frame.insert(0, COPY, number)
        text = frame.to_csv(index=False, header=number == 0, lineterminator="\n")
        yield text.encode(errors="replace")
