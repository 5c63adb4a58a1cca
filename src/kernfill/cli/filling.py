"""`fill`, `fit` and `demo`."""

import warnings
from importlib.resources import files
from pathlib import Path

from kernfill import api
from kernfill.cli import databases, destinations, drawing, streaming, workers
from kernfill.cli import flags as given_flags
from kernfill.cli.destinations import STANDARD
from kernfill.cli.flags import Flags
from kernfill.cli.printing import csv_pieces, filled_count, summarise
from kernfill.errors import InputError, Note, counted
from kernfill.io.databases.addresses import is_url
from kernfill.model.choices import checked_level
from kernfill.model.inputs import ReadAs
from kernfill.numerics.parallel import Resources


def fill(file: str, flags: Flags) -> None:
    output = _checked_output(file, flags)
    level = checked_level(flags["level"])
    warnings.simplefilter("ignore", Note)
    with given_flags.running(flags) as resources:
        model = None
        if flags["model"]:
            given_flags.refuse_fitting_flags(flags)
            model = api.load(flags["model"], **given_flags.cost(resources))
        source = streaming.Input(file, flags, resources)
        if source.streams(model):
            streaming.fill(source, output, model)
            return
        reading, on_workers = given_flags.reading(flags), _may_use_workers(file, flags, resources)
        if model is None:
            _check_blanks(bool(flags.get("absent")), flags)
            if on_workers:  # a bad destination is found before the fit
                streaming.checked_folder(file, output)
            model, data = _fitted(source), None
        else:
            _check_blanks(api.saved(model).imputer.lists_facts, flags)
            model, data = (
                api.knowing(model, None, **given_flags.sides(flags)),
                ReadAs(file, reading),
            )
        if on_workers and (filler := api.filler(model, reading)):
            workers.fill(file, output, filler, flags, resources)
            return
        run = api.applied(model, data, **given_flags.filling(flags))
        extras: dict[str, bytes] = {}
        if flags["cells"]:
            extras[flags["cells"]] = b"".join(csv_pieces(run.cells(level, resources)))
        drawn = drawing.drawn(run, flags, resources) if flags["draws"] else None
        if flags["report"]:
            extras[flags["report"]] = api.report_bytes(model, run, drawn)
        if drawn:
            count = filled_count(drawn.copies[0])
            drawing.write(run.sheet, drawn.copies, file, output, flags)
            headline = f"Drew {counted(count, 'gap')} {flags['draws']:,} times: {output}"
        else:
            fills = run.fills(resources)
            count = filled_count(fills)
            destinations.write(
                output, destinations.packed_as_named(run.sheet.filled(fills), output)
            )
            headline = f"Filled {counted(count, 'gap')}" + (
                "" if output == STANDARD else f": {output}"
            )
        for path, content in extras.items():
            destinations.write(path, content)
    headline += f", with {' and '.join(extras)}" if extras else ""
    summarise(flags, headline, run.imputer, run.notes(), output=output, filled=count)


def fit(file: str, flags: Flags) -> None:
    warnings.simplefilter("ignore", Note)
    if file == STANDARD and not flags["output"]:
        raise InputError("a model of standard input needs a name: give -o MODEL.kf")
    output = flags["output"] or f"{destinations.split_name(file)[0]}.kf"
    outputs = [output, flags["report"], STANDARD if flags["json"] else None]
    destinations.check(outputs, [file, *given_flags.side_files(flags)])
    with given_flags.running(flags) as resources:
        model = _fitted(streaming.Input(file, flags, resources))
        report = api.report_bytes(model, api.applied(model)) if flags["report"] else None
        destinations.write(output, api.file_bytes(model))
        if report is not None:
            destinations.write(flags["report"], report)
    headline = f"Saved the model: {output}"
    summarise(flags, headline, api.saved(model).imputer, api.notes(model), output=output)


def demo(flags: Flags) -> None:
    example, path = (files("kernfill.cli") / "penguins.csv").read_bytes(), Path("penguins.csv")
    if path.exists() and (not path.is_file() or path.read_bytes() != example):
        raise InputError(f"another {path} is here already: run the demo in an empty folder")
    destinations.write(str(path), example)
    asked = {"cells": "penguins.cells.csv", "report": "penguins.report.html", "level": 0.9}
    fill(str(path), {**flags, **asked, "output": None, "model": None, "draws": None})


def _fitted(source: streaming.Input) -> api.Model:
    relation, resources = source.sampled(), source.resources
    if (obstacle := workers.obstacle(source.flags)) is not None:
        relation = api.read_here(relation, resources, obstacle)
    return api.fit(relation, **given_flags.fitting(source.flags, resources))


def _may_use_workers(file: str, flags: Flags, resources: Resources) -> bool:
    return bool(resources.client and destinations.is_folder(file) and not workers.obstacle(flags))


def _checked_output(file: str, flags: Flags) -> str:
    drawing.check_flags(flags)
    if is_url(file):
        return databases.checked_output(file, flags)
    stem, suffix = destinations.split_name(file)
    output: str = flags["output"] or (STANDARD if file == STANDARD else f"{stem}.filled{suffix}")
    if flags["draws"] is not None:
        output = drawing.destination(file, flags)
    else:
        destinations.check_same_format(file, output)
    destinations.check_csv(flags["cells"])
    outputs = [output, flags["cells"], flags["report"], STANDARD if flags["json"] else None]
    inputs = [file, flags["model"], *given_flags.side_files(flags)]
    several = bool(flags["draws"]) and not flags["stacked"]
    destinations.check(outputs, inputs, folder=several or destinations.is_folder(file))
    if several:
        present = (path.name for path in Path(output).glob("draw-*"))
        destinations.check_folder(output, drawing.file_names(file, flags["draws"]), inputs, present)
    return output


def _check_blanks(lists_facts: bool, flags: Flags) -> None:
    if lists_facts and not (flags["cells"] or flags["report"]):
        raise InputError(
            "a list of facts has no blank to fill: add --cells FILE for the probability of every "
            "unlisted fact, or run `kernfill fit` and then `kernfill predict --top K --per KEY`"
        )
