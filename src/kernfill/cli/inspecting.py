"""`inspect`."""

from dataclasses import asdict

import click

from kernfill import api
from kernfill.cli import flags as given_flags
from kernfill.cli import streaming
from kernfill.cli.flags import Flags
from kernfill.cli.printing import aligned, print_json
from kernfill.errors import counted
from kernfill.model.choices import make_resources
from kernfill.model.selection import gigabytes


def inspect(file: str, flags: Flags) -> None:
    resources = make_resources(flags["jobs"], flags["memory"])
    sample = streaming.Input(file, flags, resources).sampled()
    run, chosen, memory = api.described(sample, **given_flags.fitting(flags, resources))
    learner = "no learner" if chosen is None else chosen.name
    sheet, readings = run.sheet, run.imputer.readings(run)
    guesses = [*sheet.guesses, *run.imputer.guesses]
    rows = int((~sheet.blank_rows).sum())
    if flags["json"]:
        print_json(
            {
                "rows": rows,
                "guesses": [asdict(guess) for guess in guesses],
                "columns": [asdict(reading) for reading in readings],
                "learner": learner,
                "memory_needed": memory,
                "memory_allowed": resources.memory,
            }
        )
        return
    lines = [f"{sheet.source}: {counted(rows, 'row')}, {counted(len(sheet.names), 'column')}"]
    lines += [f"  - {guess}" for guess in guesses]
    overview = ((r.name, r.kind, f"{r.observed:,}", f"{r.gaps:,}") for r in readings)
    lines += ["", *aligned(("column", "kind", "observed", "gaps"), overview), "", "Why:"]
    lines += [f"  - {guess.about(r.name)}" for r in readings for guess in r.guesses]
    needed, allowed = gigabytes(memory), gigabytes(resources.memory)
    lines += ["", f"A fit ({learner}) needs about {needed} of memory, and may use {allowed}."]
    click.echo("\n".join(lines))
