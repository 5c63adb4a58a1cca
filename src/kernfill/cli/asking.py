"""`predict`, `suggest` and `evaluate`."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import click

from kernfill import api
from kernfill.cli import destinations, streaming
from kernfill.cli import flags as given_flags
from kernfill.cli.destinations import STANDARD
from kernfill.cli.flags import Flags
from kernfill.cli.printing import aligned, csv_pieces, print_json, records
from kernfill.errors import InputError
from kernfill.model.choices import whole_number
from kernfill.model.file import is_model_file
from kernfill.model.inputs import ReadAs


def predict(model: str, queries: str | None, flags: Flags) -> None:
    if (flags["top"] is None) != (flags["per"] is None) or (queries and flags["per"]):
        raise InputError("ask either for QUERIES, or for --top K together with --per KEY")
    if flags["entities"] is not None and not flags["per"]:
        raise InputError("--entities narrows a list: give --top K and --per KEY too")
    inputs = [model, queries, flags["known"], *given_flags.side_files(flags)]
    destinations.check_csv(flags["output"])
    destinations.check([flags["output"]], inputs)
    with given_flags.running(flags) as resources:
        loaded = api.load(model, **given_flags.cost(resources))
        loaded = api.knowing(loaded, flags["known"], **given_flags.sides(flags))
        if flags["per"]:
            count = whole_number("--top", flags["top"], least=1)
            ids = None if flags["entities"] is None else flags["entities"].split(",")
            _deliver(loaded.top(count, flags["per"], level=flags["level"], entities=ids), flags)
        else:
            asked = queries and ReadAs(queries, given_flags.reading(flags))
            _deliver(loaded.predict(asked, level=flags["level"]), flags)


def suggest(file: str, flags: Flags) -> None:
    count = whole_number("-n", flags["count"], least=1)
    destinations.check_csv(flags["output"])
    destinations.check([flags["output"]], [file, *given_flags.side_files(flags)])
    with given_flags.running(flags) as resources:
        if file != STANDARD and is_model_file(file):
            given_flags.refuse_fitting_flags(flags, "features", "similarity")
            model = api.load(file, **given_flags.cost(resources))
        else:
            options = given_flags.fitting(flags, resources)
            model = api.fit(given_flags.relation(file, flags), **options)
        _deliver(model.suggest(count), flags)


def evaluate(file: str, flags: Flags) -> None:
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
    with given_flags.running(flags) as resources:
        results = api.evaluate(
            streaming.Input(file, flags, resources).sampled(),
            observed=shares,
            repeats=flags["repeats"],
            holdout=given_flags.listed(flags["holdout"]),
            plot=flags["plot"],
            **given_flags.fitting(flags, resources),
        ).to_dict("records")
    if flags["json"]:
        print_json(results)
    else:
        by_share = groupby(results, key=lambda row: row["observed"])
        click.echo("\n\n".join(_comparison(share, list(rows)) for share, rows in by_share))


def _deliver(cells: Any, flags: Flags) -> None:
    output = flags["output"] or STANDARD
    table = {
        name: cells[name].astype(object).where(cells[name].notna(), None).to_numpy()
        for name in cells
    }
    if flags["json"] and output == STANDARD:
        print_json(records(table))
        return
    destinations.write(output, csv_pieces(table))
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
