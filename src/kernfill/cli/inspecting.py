"""`inspect`."""

from dataclasses import asdict

import click

from kernfill.cli import flags as given_flags
from kernfill.cli import streaming
from kernfill.cli.flags import Flags
from kernfill.cli.printing import aligned, print_json
from kernfill.errors import counted
from kernfill.model.choices import make_resources, make_settings
from kernfill.model.inputs import TableInput
from kernfill.model.inspection import relation_readings, table_readings
from kernfill.model.selection import Plan, gigabytes, plan_relation, plan_table


def inspect(file: str, flags: Flags) -> None:
    resources = make_resources(flags["jobs"], flags["memory"])
    given = streaming.sampled_input(file, flags, resources)
    settings = make_settings(given, **given_flags.method(flags))
    sheet, guesses = given.sheet, list(given.sheet.guesses)
    if isinstance(given, TableInput):
        readings, plan = table_readings(sheet, given.schema), Plan("no learner", "", 0)
        if given.schema.codings:
            plan = plan_table(
                given.schema.table(given.schema.read(sheet).codes), settings, resources
            )
    else:
        built = given.built
        readings = relation_readings(built.layout, built.listing, built.observed)
        plan = plan_relation(built.observed, settings, resources)
        guesses += built.notes
    rows = int((~sheet.blank_rows).sum())
    if flags["json"]:
        print_json(
            {
                "rows": rows,
                "guesses": [asdict(guess) for guess in guesses],
                "columns": [asdict(reading) for reading in readings],
                "learner": plan.learner,
                "memory_needed": plan.memory,
                "memory_allowed": resources.memory,
            }
        )
        return
    lines = [f"{sheet.source}: {counted(rows, 'row')}, {counted(len(sheet.names), 'column')}"]
    lines += [f"  - {guess}" for guess in guesses]
    overview = ((r.name, r.kind, f"{r.observed:,}", f"{r.gaps:,}") for r in readings)
    lines += ["", *aligned(("column", "kind", "observed", "gaps"), overview), "", "Why:"]
    lines += [f"  - {guess.about(r.name)}" for r in readings for guess in r.guesses]
    needed, allowed = gigabytes(plan.memory), gigabytes(resources.memory)
    lines += ["", f"A fit ({plan.learner}) needs about {needed} of memory, and may use {allowed}."]
    click.echo("\n".join(lines))
