"""The options that commands share, in the groups that their help shows."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

Function = TypeVar("Function", bound=Callable[..., Any])


class GroupedOption(click.Option):
    def __init__(self, *declarations: Any, group: str, **attributes: Any) -> None:
        super().__init__(*declarations, **attributes)
        self.group = group


class GroupedCommand(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        groups: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                groups.setdefault(getattr(parameter, "group", "Options"), []).append(record)
        for title, records in groups.items():
            with formatter.section(title):
                formatter.write_dl(records)


def _group(title: str, *options: tuple[str, str | None, str]) -> Callable[[Function], Function]:
    """An option is a flag, its metavar and its help. `...` ends a repeatable one's metavar."""

    def decorate(command: Function) -> Function:
        for flag, metavar, text in reversed(options):
            attributes: dict[str, Any] = {"is_flag": True}
            if metavar is not None:
                kind = {"N": int, "NUMBER": float}.get(metavar, str)
                multiple = metavar.endswith("...")
                attributes = {"metavar": metavar.rstrip("."), "type": kind, "multiple": multiple}
            text += " Repeatable." if attributes.get("multiple") else ""
            command = click.option(flag, cls=GroupedOption, group=title, help=text, **attributes)(
                command
            )
        return command

    return decorate


_FEATURES = ("--features", "KEY=FILE...", "A table about a key's entities, ids first.")
_SIMILARITY = ("--similarity", "KEY=FILE...", "A square matrix between a key's entities.")

shape = _group(
    "What the file is (without these, a table of records)",
    ("--matrix", None, "A wide matrix: the first column and the header name the entities."),
    ("--keys", "A,B", "A long file: the columns that name entities."),
    ("--value", "V[,W]", "Its value, blank where it is to be filled. Several make a vector."),
    ("--same", "A,B", "Keys that name the same entities."),
    ("--symmetric", None, "The order of those keys does not matter."),
    ("--absent", "zero", "A list of true facts: what is not listed is presumed false."),
    _FEATURES,
    _SIMILARITY,
    ("--context", "COL...", "A property of the cell itself, such as its time."),
    ("--combinations", "all|observed", "Which combinations a vector or a set may take."),
    (
        "--type",
        "COL=KIND...",
        "real, ratio, count, duration, date, month or angle, with :LOW..HIGH for bounds; clock; "
        "ordinal, categorical or binary, with :A,B,C for labels; set; string.",
    ),
    ("--ignore", "COL...", "Neither use nor fill this column."),
    ("--fill-limits", None, "Also fill cells such as <0.5, within their limit."),
)
structure = _group(
    "How its rows are related, and what they obey (otherwise guessed; see `kernfill inspect`)",
    ("--time", "COL", "When a row is: a column, or its parts as year,month,day."),
    ("--group", "COL[,COL]", "Whose a row is, such as a patient; nested, outermost first."),
    ("--place", "A,B", "Where a row is: latitude and longitude, or x and y."),
    ("--rule", "TEXT...", "What every row obeys, such as 'admitted <= discharged'."),
    ("--missing", "low", "Values are missing because they are low."),
    ("--no-guess", "NAMES", "Some of time,group,place,rules."),
)
in_time = _group(
    "With a time",
    ("--add-rows", None, "Also fill the time steps or visits that have no row."),
    ("--longest-gap", "LENGTH", "Leave longer outages empty: 6h, 2d, or a number of steps."),
    ("--past-only", None, "Let no fill use a later row."),
)
new_entities = _group(
    "Entities that are new to the model",
    ("--known", "FILE", "A few of their cells, laid out as the fitted file was."),
    _FEATURES,
    _SIMILARITY,
)
reading = _group(
    "How to read it (otherwise guessed; see `kernfill inspect`)",
    ("--na", "TOKEN...", "A further token for a gap; COL=TOKEN for one column."),
    ("--not-applicable", "TOKEN...", "A token for cells to leave alone."),
    ("--keep", "TOKEN...", "A label that only looks like a gap."),
    ("--sheet", "NAME", "The worksheet of a workbook."),
    ("--table", "NAME", "The table of a database, which is a file or a SQLAlchemy URL."),
    ("--separator", "MARK", "Such as ';' or tab."),
    ("--encoding", "NAME", "Such as utf-8 or cp1252."),
    ("--decimal", "point|comma", "The decimal mark."),
    ("--date-order", "dmy|mdy|ymd", "How to read 01/02/03."),
    ("--header-line", "N", "The line of the header; 0 if there is none."),
)
method = _group(
    "Method (otherwise tuned)",
    ("--learner", "NAME", "auto, least-squares, mixed, mmr or mmmvm."),
    (
        "--solver",
        "NAME",
        "coordinate, frank-wolfe or frank-wolfe-line-search for mmr and mmmvm; cholesky or "
        "conjugate-gradients for least-squares.",
    ),
    ("--kernel", "KERNEL", "Such as linear, rbf:sigma=1 or normalized-polynomial:degree=15."),
    ("--value-kernel", "KERNEL", "The kernel between values."),
    ("--penalty", "NUMBER", "The margin learners' C; least squares uses the ridge 1/C."),
    ("--learners-per", "KEY", "The key with one MMMVM learner an entity; or row, or column."),
    ("--effort", "LEVEL", "quick, normal (the default) or thorough."),
    ("--seed", "N", "The same seed gives the same result."),
)
sensitivity = _group(
    "If the gaps are not at random (for draws)",
    ("--shift", "COL=DELTA...", "Add this to a column's draws; COL:LABEL=DELTA to log odds."),
    ("--where", "CONDITION", "Shift only these rows, as in \"arm == 'drug'\"."),
    ("--reference", "COL=LEVEL", "After dropout, subjects follow this arm."),
)
running = _group(
    "Running",
    ("--jobs", "N", "Threads; by default one a core."),
    ("--memory", "SIZE", "Such as 4GB; by default 60% of the machine's."),
    (
        "--scheduler",
        "ADDRESS",
        "A Dask scheduler whose workers share the work and the cells.",
    ),
    ("--json", None, "Print the result as JSON on standard output."),
    ("--quiet", None, "Print no progress, summary or notes."),
)
level = click.option("--level", default=0.9, help="The chance that an interval covers the truth.")
