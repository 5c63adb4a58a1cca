"""`pool`: from a file with gaps, or from saved draws, to a pooled regression."""

import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd

from kernfill import api
from kernfill.cli import destinations, drawing
from kernfill.cli import flags as given_flags
from kernfill.cli.drawing import COPY, ROW
from kernfill.cli.flags import Flags
from kernfill.cli.printing import aligned, print_json
from kernfill.data.column import Fill
from kernfill.errors import InputError, KernfillWarning, Note, counted
from kernfill.io.adapters import as_frame
from kernfill.model.choices import checked_level, whole_number
from kernfill.model.imputer import Run
from kernfill.model.table import TableImputer
from kernfill.numerics.parallel import Resources
from kernfill.report.curves import image_format
from kernfill.report.tipping import tipping_image
from kernfill.uncertainty import pooling
from kernfill.uncertainty.fits import Analysis
from kernfill.uncertainty.regressions import Regression

_DRAWS = 20
_NOTABLE_NOISE = 0.1
"""Of the standard error: White et al. (2011) ask for a Monte Carlo error below this."""


def pool(file: str, flags: Flags) -> None:
    regression = Regression(flags["formula"], flags["family"])
    level, output = checked_level(flags["level"]), flags["output"]
    picture = flags["plot"] and image_format(flags["plot"])
    if picture and not any(".." in shift for shift in flags["shift"]):
        raise InputError("the plot is of a tipping point: add a range, as in --shift score=-5..0")
    destinations.check_csv(output)
    destinations.check([output, flags["plot"], "-" if flags["json"] else None], [file])
    with given_flags.running(flags) as resources, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", KernfillWarning)
        warnings.simplefilter("ignore", Note)
        regression, original, copies, steps, notes = _copies(file, flags, regression, resources)
        designs = map(regression.design, copies)
        fits = [(own.outcome_name, len(own.outcome), regression.fit(own)) for own in designs]
        complete = _complete_cases(regression, original, level, notes)
    notes += [str(own.message) for own in caught if issubclass(own.category, KernfillWarning)]
    outcomes, sizes, analyses = zip(*fits, strict=True)
    if len(set(sizes)) > 1:
        raise InputError(
            "the formula is undefined for some drawn values, as a logarithm is below zero: bound "
            "the column, as in --type COL=real:0.01.."
        )
    count = len(analyses) // max(len(steps), 1)
    runs = [analyses[start : start + count] for start in range(0, len(analyses), count)]
    tables = [pooling.pool(own, level=level) for own in runs]
    if original is not None and (dropped := len(original) - sizes[0]):
        notes.append(f"{counted(dropped, 'row')} still lacked a value, and took no part")
    if (tables[0].mc_error > _NOTABLE_NOISE * tables[0].std_error).any():
        needed = int(np.ceil(10 * tables[0].fmi.max()) * 10)
        notes.append(f"for estimates that hardly move with the seed, draw {max(needed, 2 * count)}")

    headline = f"Pooled {count:,} copies of {sizes[0]:,} rows. {outcomes[0]}: {regression}"
    facts: dict[str, Any] = {"analysis": str(regression), "outcome": outcomes[0], "copies": count}
    facts["rows"] = sizes[0]
    if steps:
        table = _tipping_table(tables, steps, flags["where"] or "")
        facts["tipping_points"] = points = _tipping_points(table)
        lines = [*_shown(table), "", *(_tipping_sentence(*own, level) for own in points.items())]
    else:
        table, tests = tables[0].reset_index(), _joint_tests(runs[0])
        lines = _shown(table)
        if len(tests):
            facts["joint_tests"] = tests.to_dict("records")
            lines += ["", "All levels of a factor together (D1):", *_shown(tests)]
        if complete is not None:
            facts["complete_rows"], alone = complete
            lines += ["", f"Complete cases alone, {complete[0]:,} rows:", *_shown(alone)]
            alone = alone.set_index("term").add_prefix("complete_case_")
            table = table.join(alone, on="term")
    image = picture and tipping_image(table, facts["tipping_points"], picture)
    if output:
        destinations.write(output, table.to_csv(index=False, lineterminator="\n").encode())
    if image:
        destinations.write(flags["plot"], image)
    notes = list(dict.fromkeys(notes))
    if flags["json"]:
        print_json({**facts, "terms": table.to_dict("records"), "notes": notes})
        return
    if output != destinations.STANDARD:
        click.echo("\n".join([headline, "", *lines]))
    if notes and not flags["quiet"]:
        click.echo("\n".join(["", "Notes:", *(f"  - {note}" for note in notes)]), err=True)


def _copies(
    file: str, flags: Flags, regression: Regression, resources: Resources
) -> tuple[Regression, pd.DataFrame | None, Iterable[pd.DataFrame], list[float], list[str]]:
    """The regression with its groups, the data with its gaps, the copies, their shifts, notes."""
    saved = sorted(Path(file).glob("draw-*")) if Path(file).is_dir() else []
    relation = given_flags.relation(str(saved[0]) if saved else file, flags)
    run = api.described(relation)[0]
    if saved or COPY in run.sheet.names:
        for name in ("draws", "shift", "where", "reference", "missing", "add_rows"):
            if flags.get(name) not in (None, False, ()):
                flag = "--" + name.replace("_", "-")
                raise InputError(f"{file} is drawn already: for {flag}, pool the file with gaps")
        original, copies = _from_folder(saved, flags) if saved else _from_stack(run)
        notes = ["for the complete cases too, save the draws with --stacked"] if saved else []
        if not saved:
            # In the stack itself, every row would seem a group of its own copies.
            one = _parts(as_frame(run.sheet, ()))
            roles = {name: flags.get(name) for name in ("time", "group", "place", "no_guess")}
            run = api.described(given_flags.relation(one[max(one)], roles))[0]
        return _grouped(regression, run, flags), original, copies, [], notes

    count = whole_number("--draws", _DRAWS if flags["draws"] is None else flags["draws"], least=2)
    departure, steps = drawing.departure(flags, run)
    regression = _grouped(regression, run, flags)
    # A mistake in the formula should not wait for the fit.
    regression.design(_frame(run, ()).ffill().bfill())
    model = api.fit(relation, **given_flags.fitting(flags, resources))
    run = api.applied(model, add_rows=flags["add_rows"])
    notes = list(map(str, run.notes()))
    if isinstance(run.imputer, TableImputer) and run.pivoted is None:
        known = {*run.imputer.schema.roles.names, *(own.name for own in run.imputer.codings)}
        for name in run.sheet.names:
            if name not in known and _names(regression.formula, name):
                notes.append(f"the draws do not know {name}, which weakens its terms: see inspect")
    draws = run.draws(count, resources, departure)
    return regression, _frame(run, ()), (_frame(run, fills) for fills in draws), steps, notes


def _grouped(regression: Regression, run: Run, flags: Flags) -> Regression:
    """A guessed group that the formula names is left to the formula."""
    guessed = [name for name in drawing.groups(run) if not _names(regression.formula, name)]
    return replace(regression, groups=given_flags.listed(flags.get("group")) or guessed)


def _names(formula: str, column: str) -> bool:
    return bool(column and re.search(rf"(?<!\w){re.escape(column)}(?!\w)", formula))


def _from_folder(files: Sequence[Path], flags: Flags) -> tuple[None, Iterator[pd.DataFrame]]:
    runs = (api.described(given_flags.relation(str(file), flags))[0] for file in files)
    return None, (_frame(run, ()) for run in runs)


def _from_stack(run: Run) -> tuple[pd.DataFrame | None, Iterator[pd.DataFrame]]:
    parts = _parts(_frame(run, ()))
    return parts.pop(0, None), iter(parts.values())


def _parts(frame: pd.DataFrame) -> dict[Any, pd.DataFrame]:
    numbers = pd.to_numeric(frame.pop(COPY), errors="coerce")
    if numbers.isna().any() or numbers.value_counts().nunique() != 1:
        raise InputError(f"the copies that {COPY} numbers differ in length: stack them again")
    return dict(list(frame.drop(columns=ROW, errors="ignore").groupby(numbers)))


def _frame(run: Run, fills: Sequence[Fill]) -> pd.DataFrame:
    """A copy as the fit reads it: -999 and `<0.5` are no values, and `Male` is `male`."""
    frame = as_frame(run.sheet, fills)
    codings = {coding.name: coding for coding in run.imputer.codings}
    for at, column in enumerate(run.sheet.columns):
        cells, coding = frame.iloc[:, at], codings.get(column.name)
        if column.holds == "number":
            cells = pd.to_numeric(cells, errors="coerce")
            if coding is not None:
                cells = cells.mask(np.isfinite(column.values) & np.isnan(coding.encode(column)))
        elif column.holds == "boolean":
            cells = cells.map({False: 0.0, True: 1.0})
        elif column.holds == "text" and coding is not None and coding.labels is not None:
            positions = cells.map(coding.position_of, na_action="ignore").astype(float).fillna(-1)
            names = list(dict.fromkeys(map(str, coding.labels)))
            cells = pd.Categorical.from_codes(positions.astype(int), names)
            cells = cells.remove_unused_categories()
        frame.isetitem(at, cells)
    return frame[~run.sheet.blank_rows]


def _complete_cases(
    regression: Regression, original: pd.DataFrame | None, level: float, notes: list[str]
) -> tuple[int, pd.DataFrame] | None:
    if original is None:
        return None
    try:
        rows = original.loc[regression.design(original).terms.index].copy()
        for name in rows.select_dtypes("category"):
            rows[name] = rows[name].cat.remove_unused_categories()
        analysis = regression.fit(regression.design(rows))
    except InputError:
        notes.append("the complete cases are too few for this regression")
        return None
    terms = list(analysis.estimates)
    estimates, variances = (
        np.array([*own.values()]) for own in (analysis.estimates, analysis.variances)
    )
    freedom = np.array([analysis.df_of(term) for term in terms])
    table = pooling.wald_table(analysis, estimates, np.sqrt(variances), freedom, level)
    return len(rows), table.reset_index()


def _joint_tests(analyses: Sequence[Analysis]) -> pd.DataFrame:
    factors = Counter(map(pooling.factor_of, analyses[0].estimates))
    several = [name for name, levels in factors.items() if levels > 1]
    return pd.DataFrame(
        [{"term": name, **pooling.pool_test(analyses, terms=name)} for name in several]
    )


def _tipping_table(
    tables: Sequence[pd.DataFrame], steps: Sequence[float], where: str
) -> pd.DataFrame:
    """A row for each shift and term: the terms of the columns in `where`, or else all."""
    first = tables[0]
    tested = [term for term in first.index[first.p_value.notna()] if term != "Intercept"]
    words = re.findall(r"\w+", where)
    named = [term for term in tested if any(_names(str(pooling.factor_of(term)), w) for w in words)]
    columns = ["estimate", "std_error", "low", "high", "p_value"]
    return pd.DataFrame(
        {"term": term, "shift": step, **table.loc[term, columns]}
        for term in named or tested or first.index[:1]
        for step, table in zip(steps, tables, strict=True)
    )


def _tipping_points(table: pd.DataFrame) -> dict[str, list[float]]:
    """For each term, the shifts at which an end of its interval passes zero, by interpolation."""
    points: dict[str, list[float]] = {}
    for term, rows in table.groupby("term", sort=False):
        shifts, found = rows["shift"].to_numpy(), []
        for ends in (rows.low.to_numpy(), rows.high.to_numpy()):
            at = np.flatnonzero((ends[:-1] > 0) != (ends[1:] > 0))
            share = ends[at] / (ends[at] - ends[at + 1])
            found += (shifts[at] + share * (shifts[at + 1] - shifts[at])).tolist()
        points[str(term)] = sorted(found, key=abs)
    return points


def _tipping_sentence(term: str, points: Sequence[float], level: float) -> str:
    if not points:
        return f"{term}: no shift in this range changes the conclusion"
    shifts = " and ".join(f"{point:.3g}" for point in points)
    return f"{term}: p passes {1 - level:.3g} at a shift of about {shifts}"


def _shown(table: pd.DataFrame) -> list[str]:
    def text(name: str, value: Any) -> str:
        if not isinstance(value, float):
            return str(value)
        digits = 4 if name in ("estimate", "std_error", "low", "high", "statistic") else 3
        if np.isnan(value):
            return ""
        return f"{value:,.0f}" if 10**digits <= abs(value) < 1e12 else f"{value:.{digits}g}"

    names = list(table.columns)
    return aligned(names, [list(map(text, names, row)) for row in table.itertuples(index=False)])
