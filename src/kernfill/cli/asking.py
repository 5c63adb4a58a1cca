"""`predict`, `suggest` and `evaluate`."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any

import click

from kernfill.api import warn_of
from kernfill.cli import destinations, streaming
from kernfill.cli import flags as given_flags
from kernfill.cli.destinations import STANDARD
from kernfill.cli.filling import with_new_entities
from kernfill.cli.flags import Flags
from kernfill.cli.printing import aligned, csv_pieces, print_json, records
from kernfill.errors import InputError
from kernfill.io import read_sheet
from kernfill.model.cells import CellsTable
from kernfill.model.choices import checked_level, whole_number
from kernfill.model.file import is_model_file
from kernfill.model.runs import reading_for, run_on
from kernfill.model.saving import load_saved
from kernfill.model.table import FittedTable
from kernfill.numerics.parallel import Resources


def predict(model: str, queries: str | None, flags: Flags) -> None:
    if (flags["top"] is None) != (flags["per"] is None) or (queries and flags["per"]):
        raise InputError("ask either for QUERIES, or for --top K together with --per KEY")
    inputs = [model, queries, flags["known"], *given_flags.side_files(flags)]
    destinations.check_csv(flags["output"])
    destinations.check([flags["output"]], inputs)
    with given_flags.running(flags) as resources:
        _deliver(_answers(model, queries, flags, resources), flags)


def suggest(file: str, flags: Flags) -> None:
    count = whole_number("-n", flags["count"], least=1)
    destinations.check_csv(flags["output"])
    destinations.check([flags["output"]], [file, *given_flags.side_files(flags)])
    with given_flags.running(flags) as resources:
        if file != STANDARD and is_model_file(file):
            given_flags.refuse_fitting_flags(flags, "features", "similarity")
            fitted = load_saved(file, resources.memory).fitted
        else:
            given = given_flags.given_input(file, flags)
            fitted = given_flags.fitted_run(given, flags, resources).fitted
        _deliver([fitted.suggestions(count, resources)], flags)


def evaluate(file: str, flags: Flags) -> None:
    from kernfill.model.evaluation import evaluate_input
    from kernfill.report.curves import curves_image, image_format

    picture = image_format(flags["plot"]) if flags["plot"] else None
    destinations.check([flags["plot"]], [file, *given_flags.side_files(flags)])
    try:
        shares = [
            float(share[:-1]) / 100 if share.endswith("%") else float(share)
            for share in given_flags.listed(flags["observed"])
        ]
    except ValueError:
        raise InputError(
            f"--observed takes shares, as in 0.05,0.2; not {flags['observed']!r}"
        ) from None
    options = given_flags.method(flags)
    with given_flags.running(flags) as resources:
        results = evaluate_input(
            streaming.sampled_input(file, flags, resources),
            {options.get("learner", "auto"): options},
            shares,
            flags["repeats"],
            given_flags.listed(flags["holdout"]),
            resources,
        )
    if picture:
        destinations.write(flags["plot"], curves_image(results, picture))
    if flags["json"]:
        print_json(results)
    else:
        by_share = groupby(results, key=lambda row: row["observed"])
        click.echo("\n\n".join(_comparison(share, list(rows)) for share, rows in by_share))


def _answers(
    model: str, queries: str | None, flags: Flags, resources: Resources
) -> Iterable[CellsTable]:
    level, saved = checked_level(flags["level"]), load_saved(model, resources.memory)
    fitted = saved.fitted
    reading = reading_for(fitted, given_flags.reading(flags, saved))
    if isinstance(fitted, FittedTable):
        if flags["per"] or flags["known"] or given_flags.side_files(flags):
            raise InputError(f"{model} is a model of a table, which has no keys: give only rows")
        if queries is None:
            return [fitted.cells(fitted.rows, level, resources)]
        run = run_on(fitted, read_sheet(queries, reading), resources)
        warn_of(run.notes())
        return [run.cells(level, resources)]
    fitted = with_new_entities(fitted, saved, flags, resources)
    if flags["per"]:
        count = whole_number("--top", flags["top"], least=1)
        return fitted.top(count, flags["per"], level, resources)
    if queries is None:
        return [fitted.own_cells(level, resources)]
    return [fitted.queried_cells(read_sheet(queries, reading), level, resources)]


def _deliver(tables: Iterable[CellsTable], flags: Flags) -> None:
    output = flags["output"] or STANDARD
    if flags["json"] and output == STANDARD:
        print_json([record for table in tables for record in records(table)])
        return
    destinations.write(output, csv_pieces(tables))
    if flags["json"]:
        print_json({"output": output})


def _comparison(share: float, rows: Sequence[Mapping[str, Any]]) -> str:
    """Methods by measures. Those of seen and of unseen entities come as further rows."""
    figures: dict[str, dict[str, str]] = {}
    closing = []
    for row in rows:
        spread = f" ± {row['spread']:.2g}" if row["spread"] > 0 else ""
        measure, _, group = row["measure"].partition(", ")
        if measure == "rows kept":
            closing.append(f"  {row['method']} would keep {row['mean']:,.0f} rows")
        else:
            name = f"{row['method']} ({group})" if group else row["method"]
            figures.setdefault(name, {})[measure] = f"{row['mean']:.4g}{spread}"
    measures = list(next(iter(figures.values())))
    lines = ([name, *(own.get(m, "") for m in measures)] for name, own in figures.items())
    return "\n".join(
        [f"{100 * share:g}% observed", *aligned(["method", *measures], lines), *closing]
    )
