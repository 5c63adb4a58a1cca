"""The user's data, read and described, before anything is fitted."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from kernfill.data.building import Description
from kernfill.data.column import Sheet
from kernfill.data.declared import Declared, number_columns, text_columns
from kernfill.data.role_guessing import Named
from kernfill.errors import InputError
from kernfill.io import ReadOptions
from kernfill.io.adapters import (
    graph_description,
    grid_sheet,
    is_a,
    is_grid,
    matrix_sheet,
    side_sheet,
    sparse_sheet,
    without_cells,
)
from kernfill.model.describing import describe
from kernfill.model.imputer import Run, as_sheet

Names = str | Sequence[Any] | None
_NO_OPTIONS = ReadOptions()


@dataclass(frozen=True)
class ReadAs:
    """Data with the options that the command line has for reading it."""

    data: Any
    options: ReadOptions

    @classmethod
    def of(cls, data: Any) -> "ReadAs":
        return data if isinstance(data, ReadAs) else cls(data, _NO_OPTIONS)


class SeveralFiles(list[str]):
    """Side files about the entities of one key."""


def names(given: Any) -> tuple[str, ...]:
    several = isinstance(given, Iterable) and not isinstance(given, str)
    return () if given is None else tuple(map(str, given)) if several else (str(given),)


def named(given: Any) -> Named:
    """None is for a guess, and False for nothing."""
    return False if given is False else () if given is True else names(given)


def tokens_of(given: Any) -> tuple[str, ...]:
    """Tokens for all columns, or a mapping from columns to their own, as pandas takes it."""
    if not isinstance(given, Mapping):
        return names(given)
    return tuple(f"{column}={token}" for column, own in given.items() for token in names(own))


def pairs(given: Mapping[str, Any] | None) -> list[tuple[str, Any]]:
    if not isinstance(given, Mapping | None):
        raise InputError('side information goes by key, as in features={"movie": movies}')
    return [
        (str(key), source)
        for key, own in (given or {}).items()
        for source in (own if isinstance(own, SeveralFiles) else [own])
    ]


def described(
    data: Any,
    description: Description,
    reading: ReadOptions,
    features: Sequence[tuple[str, Any]] = (),
    similarities: Sequence[tuple[str, Any]] = (),
    not_applicable: Any = None,
) -> Run:
    """The data as a sheet, with the imputer that is yet to be fitted on it."""
    reading = reading_as_declared(reading, description.types)
    sheet: Sheet
    if is_a(data, "networkx", "Graph"):
        data, description, attributes = graph_description(data, description)
        features = [*features, *attributes]
    if is_a(data, "dask.dataframe", "DataFrame"):
        data = data.compute()
    if is_a(data, "scipy.sparse", "sparray", "spmatrix"):
        sheet, description = sparse_sheet(data, description)
    elif is_grid(data):
        sheet, description = grid_sheet(data, description, reading)
    elif description.matrix:
        sheet = matrix_sheet(data, reading, description.keys)
    else:
        sheet = as_sheet(data, reading)
    if not_applicable is not None:
        sheet = without_cells(sheet, not_applicable)

    sides = read_sides(features, reading), read_sides(similarities, reading, square=True)
    square = None
    if is_a(data, "pandas", "DataFrame") and len(sheet.names) == len(sheet.blank_rows):
        square = (
            None
            if description.keys or not_applicable is not None
            else matrix_sheet(data, reading, ())
        )
    return describe(sheet, replace(description, features=sides[0], similarities=sides[1]), square)


def reading_as_declared(reading: ReadOptions, types: Mapping[str, Declared]) -> ReadOptions:
    return replace(reading, text_columns=text_columns(types), number_columns=number_columns(types))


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
