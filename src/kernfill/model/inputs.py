"""The user's data, read and described, before anything is fitted."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from kernfill.data.building import Built, Description, build
from kernfill.data.column import Guess, Sheet
from kernfill.data.declared import number_columns, text_columns
from kernfill.data.schema import Schema
from kernfill.errors import InputError
from kernfill.io import ReadOptions, read_sheet
from kernfill.io.adapters import (
    graph_description,
    is_a,
    matrix_sheet,
    side_sheet,
    sparse_sheet,
    without_cells,
)
from kernfill.learners.settings import Settings
from kernfill.model.decisions import Loss
from kernfill.model.relation import FittedRelation
from kernfill.model.runs import Fitted, RelationRun, Run, TableRun, reading_for
from kernfill.model.table import FittedTable
from kernfill.numerics.parallel import Resources, blas_threads

Names = str | Sequence[Any] | None


@dataclass(frozen=True, eq=False)
class TableInput:
    sheet: Sheet
    reading: ReadOptions
    schema: Schema


@dataclass(frozen=True, eq=False)
class RelationInput:
    sheet: Sheet
    reading: ReadOptions
    built: Built


Input: TypeAlias = TableInput | RelationInput


def fit_input(given: Input, settings: Settings, resources: Resources, loss: Loss | None) -> Run:
    with blas_threads(resources.jobs):
        if isinstance(given, RelationInput):
            relation = FittedRelation.of(given.built, settings, resources, loss)
            return RelationRun(relation, given.sheet, given.built.listing, own=True)
        if loss is not None:
            raise InputError("a loss applies to a relation's labels, not to a table: leave it out")
        table = FittedTable.of(given.schema.read(given.sheet), given.schema, settings, resources)
        return TableRun(table, given.sheet, table.rows)


def run_notes(run: Run) -> list[Guess]:
    """What every run mentions: doubtful guesses, gaps that stay, and cells that were not used."""
    if isinstance(run, TableRun):
        used = [run.sheet.columns[position] for position in run.rows.positions]
    else:
        used = [run.listing.sheet.columns[position] for position in run.listing.value_positions]
    guesses = [guess.about(column.name) for column in used for guess in column.guesses]
    return [guess for guess in (*run.sheet.guesses, *guesses) if guess.notable] + run.notes()


def names(given: Any) -> tuple[str, ...]:
    several = isinstance(given, Iterable) and not isinstance(given, str)
    return () if given is None else tuple(map(str, given)) if several else (str(given),)


def tokens_of(given: Any) -> tuple[str, ...]:
    """Tokens for all columns, or a mapping from columns to their own, as pandas takes it."""
    if not isinstance(given, Mapping):
        return names(given)
    return tuple(f"{column}={token}" for column, own in given.items() for token in names(own))


def pairs(given: Mapping[str, Any] | None) -> list[tuple[str, Any]]:
    if not isinstance(given, Mapping | None):
        raise InputError('side information goes by key, as in features={"movie": movies}')
    return [(str(key), source) for key, source in (given or {}).items()]


def read_input(
    data: Any,
    description: Description,
    reading: ReadOptions,
    features: Sequence[tuple[str, Any]] = (),
    similarities: Sequence[tuple[str, Any]] = (),
    fill_limits: bool = False,
    not_applicable: Any = None,
) -> Input:
    reading = reading_as_declared(reading, description)
    sheet: Sheet
    if is_a(data, "networkx", "Graph"):
        data, description, attributes = graph_description(data, description)
        features = [*features, *attributes]
    if is_a(data, "dask.dataframe", "DataFrame"):
        data = data.compute()
    if is_a(data, "scipy.sparse", "sparray", "spmatrix"):
        sheet, description = sparse_sheet(data, description)
    elif description.matrix:
        sheet = matrix_sheet(data, reading, description.keys)
    else:
        sheet = read_sheet(data, reading)
    if not_applicable is not None:
        sheet = without_cells(sheet, not_applicable)

    if description.keys or description.matrix:
        if fill_limits:
            raise InputError("only a table's detection limits can be filled: leave that option out")
        sides = read_sides(features, reading), read_sides(similarities, reading, square=True)
        description = replace(description, features=sides[0], similarities=sides[1])
        return RelationInput(sheet, reading, build(sheet, description))
    check_plain_table(description, bool(features or similarities))
    schema = Schema.of(sheet, description.types, description.ignore, fill_limits)
    return TableInput(sheet, reading, schema)


def reading_as_declared(reading: ReadOptions, description: Description) -> ReadOptions:
    types = description.types
    return replace(reading, text_columns=text_columns(types), number_columns=number_columns(types))


def check_plain_table(description: Description, has_side_files: bool) -> None:
    if has_side_files or description != Description(
        types=description.types, ignore=description.ignore
    ):
        raise InputError(
            "these options describe a relation: say which columns name its entities with --keys, "
            "or that it is a wide matrix with --matrix"
        )


def read_like(fitted: Fitted, data: Any, reading: ReadOptions) -> Sheet:
    """Further data, laid out as the fitted data was."""
    reading = reading_for(fitted, reading)
    if isinstance(fitted, FittedRelation):
        layout = fitted.layout
        if is_a(data, "scipy.sparse", "sparray", "spmatrix"):
            like = Description(
                layout.keys, layout.value_columns, absent_zero=not layout.value_columns
            )
            return sparse_sheet(data, like)[0]
        if layout.form == "matrix":
            return matrix_sheet(data, reading, layout.keys)
    return read_sheet(data, reading)


def read_sides(
    sources: Sequence[tuple[str, Any]], reading: ReadOptions, square: bool = False
) -> list[tuple[str, Sheet]]:
    """A side file has its own dialect, so only the tokens and the declared kinds carry over."""
    options = ReadOptions(
        na=reading.na,
        keep=reading.keep,
        text_columns=reading.text_columns,
        number_columns=reading.number_columns,
    )
    return [(key, side_sheet(source, key, options, square)) for key, source in sources]
