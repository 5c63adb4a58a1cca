"""Deciding what a sheet is: a table, a relation, or a long file that is best filled as a table."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from kernfill.data.building import Description, build, completed
from kernfill.data.column import Guess, Sheet
from kernfill.data.declared import STRUCTURED_KINDS, position_of
from kernfill.data.layout import Roster, key_ids, long_view
from kernfill.data.role_guessing import RoleChoices, find_roles, may_be_time, sites_of
from kernfill.data.roles import NO_ROLES, Roles, nested
from kernfill.data.rules import constant_diagonal, symmetry_of
from kernfill.data.schema import Schema
from kernfill.data.views import PlainSheet
from kernfill.errors import InputError
from kernfill.io import ReadOptions
from kernfill.model.imputer import Run
from kernfill.model.long import LongImputer, PivotedRows
from kernfill.model.low_gaps import check_low
from kernfill.model.pivot import Pivot, PivotedSheet, differ_in_scale, variable_key
from kernfill.model.relation import RelationImputer
from kernfill.model.table import TableImputer

_MOST_KEYS = 8
"""A table with more complete columns than this is no list of variables."""


def describe(sheet: Sheet, given: Description, square: Sheet | None = None) -> Run:
    """`square` is a frame with its index as the first column, in case it is a matrix."""
    if given.missing is not None:
        check_low(given)
        run = _table(sheet, given, NO_ROLES)
        return replace(run, imputer=replace(run.imputer, missing_low=True))
    if mirrored := _symmetric(square or sheet, given):
        return mirrored
    if given.keys or given.matrix:
        given = completed(sheet, given)
        pivot = _keyed_pivot(sheet, given)
        return _relation(sheet, given) if pivot is None else _long(sheet, given, pivot)
    of_relations = (given.values, given.same, given.symmetric, given.absent_zero, given.context)
    if any((*of_relations, given.observed_combinations, given.features, given.similarities)):
        raise InputError(
            "these options describe a relation: say which columns name its entities with --keys, "
            "or that it is a wide matrix with --matrix"
        )
    if (pivot := _found_pivot(sheet, given)) is not None:
        return _long(sheet, given, pivot)
    return _table(sheet, given, find_roles(sheet, given.roles, _no_groups(sheet, given)))


def _symmetric(sheet: Sheet, given: Description) -> Run | None:
    """A matrix that is declared or found to equal its mirror image."""
    rules = given.rules
    symmetric = replace(given, matrix=given.matrix or not given.keys, symmetric=True)
    if rules.symmetric:
        return _relation(sheet, symmetric)
    plain = given == Description(
        rules=rules, features=given.features, similarities=given.similarities
    )
    as_matrix = given.matrix and not (
        given.symmetric or given.same or any(vars(given.roles).values())
    )
    may_guess = rules.guess and not (rules.declared or rules.rows_alone or given.missing)
    if may_guess and (plain or as_matrix) and (guess := symmetry_of(sheet)):
        return _relation(sheet, symmetric, guess)
    return None


def _table(sheet: Sheet, given: Description, roles: Roles) -> Run:
    schema = Schema.of(sheet, given.types, given.ignore, given.fill_limits, roles)
    schema = schema.with_rules(sheet, given.rules)
    guesses = (*roles.guesses, *schema.rules.guesses(schema.codings))
    table = TableImputer(schema, schema.read(sheet), guesses=guesses)
    run = table.run(sheet, table.rows)
    if not (roles and roles.used):
        return run
    return replace(run, plainer=partial(_table, sheet, given, _unused(roles)))


def _unused(roles: Roles) -> Roles:
    names = ", ".join(roles.names)
    if roles.declared:
        why = "the method chosen has no use for it, or the rows are too few"
        guess = Guess(f"the rows were not related by {names}", why, "--learner auto", notable=True)
    else:
        guess = Guess(f"the rows were not related by {names}", "it did not help on held-out cells")
    return replace(roles, used=False, guesses=(*(g for g in roles.guesses if g.notable), guess))


def _no_groups(sheet: Sheet, given: Description) -> set[str]:
    named = [(name, "--type") for name in given.types] + [(n, "--ignore") for n in given.ignore]
    in_rules = given.rules.names
    ruled = {name for name in sheet.names if name.strip().lower() in in_rules}
    return ruled | {sheet.names[position_of(sheet, *own)] for own in named}


def _relation(sheet: Sheet, given: Description, *guesses: Guess) -> Run:
    if given.fill_limits:
        raise InputError("only a table's detection limits can be filled: leave that option out")
    if given.absent_zero and (time := given.roles.time):
        context = tuple(dict.fromkeys([*time, *given.context]))
        given = replace(given, context=context, roles=replace(given.roles, time=()))
    if given.rules.declared or any(vars(given.roles).values()):
        raise InputError(
            "--time, --group, --place and --rule serve tables and series, with "
            "--learner auto; for this relation leave them out, or give its time as --context"
        )
    built = build(sheet, given)
    listing = built.listing
    blank, parts = listing.cells[listing.blank], listing.gaps[listing.blank]
    relation = RelationImputer(
        built.layout, built.observed, blank, parts, guesses=(*guesses, *built.notes)
    )
    if given.rules.guess:
        relation = replace(relation, diagonal=constant_diagonal(built.observed))
    return relation.run(sheet, listing, own=True)


def _view(sheet: Sheet, given: Description) -> Sheet:
    form = "matrix" if given.matrix else "long"
    return long_view(sheet, form, given.keys, given.values, given.ignore)  # type: ignore[arg-type]


def _keyed_pivot(sheet: Sheet, given: Description) -> Pivot | None:
    """For keys that hold a time or name variables, and for value columns in other units."""
    special = given.same, given.symmetric, given.absent_zero, given.context, given.similarities
    structured = any(kind in STRUCTURED_KINDS for kind in given.types.values())
    if any(special) or structured or given.observed_combinations:
        return None
    if given.matrix:
        timed = given.roles.time or (given.roles.time == () and may_be_time(sheet, 0, dates=True))
        return (
            _pivot(_view(sheet, given), given.keys[:1], given.keys[1], given.values)
            if timed
            else None
        )
    keys = [sheet.names[position_of(sheet, key, "--keys")] for key in given.keys]
    named = [name for own in vars(given.roles).values() for name in own or ()]
    named = [
        sheet.names[position_of(sheet, name, "--time, --group or --place")]
        for name in named
        if name in sheet.names or not given.features
    ]
    times = [
        key for key in keys if given.roles.time == () and may_be_time(sheet, sheet.names.index(key))
    ]
    others = [key for key in keys if key not in (*times, *named)]
    variable = variable_key(sheet, others, given.values[0], named_only=False)
    values = [sheet.columns[position_of(sheet, name, "--value")].values for name in given.values]
    seen = np.isfinite(values)
    other_units = (seen.any(axis=0) & ~seen.all(axis=0)).any() and differ_in_scale(values, True)
    placed = all(sites_of(side, given.roles.place)[0] for _, side in given.features)
    if not (named or variable or other_units or (times and len(others) <= 1 and placed)):
        return None
    row_keys = [key for key in dict.fromkeys([*keys, *named]) if key != variable]
    return _pivot(sheet, row_keys, variable, given.values)


def _found_pivot(sheet: Sheet, given: Description) -> Pivot | None:
    """For a table whose one column with gaps holds the values of several variables."""
    if given.roles.group is False or len(set(sheet.names)) < len(sheet.names) or given.types:
        return None
    used = [column for column in sheet.columns[: _MOST_KEYS + 2] if column.name not in given.ignore]
    values = [column.name for column in used if column.gaps.any()]
    keys = [own.name for own in used if np.isfinite(own.values)[~sheet.blank_rows].all()]
    if len(sheet.names) > _MOST_KEYS + 1 or len(values) != 1:
        return None
    if (variable := variable_key(sheet, keys, values[0], named_only=True)) is None:
        return None

    def count(*names: str) -> int:
        return len(list(nested(sheet, names))[-1][0])

    # A unit follows from the variable, and a row number tells nothing.
    rows = int(np.sum(~sheet.blank_rows))
    keys = [key for key in keys if count(variable, key) > count(variable) and count(key) < rows]
    if not keys or count(*keys, variable) < max(0.9 * rows, 1.5 * count(*keys)):
        return None
    return _pivot(sheet, keys, variable, values)


def _pivot(long: Sheet, keys: Sequence[str], variable: str | None, values: Sequence[str]) -> Pivot:
    variables = Roster((), ()).with_ids(key_ids(long, [variable] if variable else []))
    return Pivot(tuple(keys), variable, variables, tuple(values))


def _long(sheet: Sheet, given: Description, pivot: Pivot, roles: Roles | None = None) -> Run:
    conventions = getattr(sheet, "conventions", ())
    wide = PivotedSheet(_view(sheet, given), pivot, ReadOptions(conventions=conventions))
    roles = _roles_of_keys(wide, given, pivot) if roles is None else roles
    each = len(pivot.names) // len(pivot.values)
    kinds = {
        name: given.types[pivot.values[at // each]]
        for at, name in enumerate(pivot.names)
        if pivot.values[at // each] in given.types
    }
    kinds |= {name: kind for name, kind in given.types.items() if name in wide.names}
    schema = Schema.of(wide, kinds, (), given.fill_limits, roles).with_rules(wide, given.rules)
    guesses = (*roles.guesses, *schema.rules.guesses(schema.codings))
    if pivot.variable and not given.matrix:
        why = "their values lie on different scales"
        guesses += (Guess(f"each {pivot.variable} has its own kind, scale and score", why),)
    keys = tuple(
        given.keys if given.matrix else (sheet.names[position_of(sheet, k, "")] for k in given.keys)
    )
    rows = PivotedRows.of(wide, schema)
    long = LongImputer(
        schema, rows, pivot, keys, given.matrix, given.ignore, conventions, guesses=guesses
    )
    run = long.pivoted_run(sheet, wide, rows)
    if given.keys:
        run = replace(run, unpivoted=partial(_relation, sheet, given))
    several = (pivot.variable and not given.matrix) or pivot.values[1:]
    if given.keys and not several and not roles.declared and not given.rules.declared:
        return replace(run, plainer=run.unpivoted)
    if roles and roles.used:
        return replace(run, plainer=partial(_long, sheet, given, pivot, _unused(roles)))
    return run


def _roles_of_keys(wide: PivotedSheet, given: Description, pivot: Pivot) -> Roles:
    """Keys that are neither the time nor the place name the series."""
    chosen, values = given.roles, wide.names[len(pivot.row_keys) :]
    sites, spherical = next(
        (own for _, side in given.features if (own := sites_of(side, chosen.place))[0]), ({}, False)
    )
    keys = PlainSheet(wide.source, wide.columns[: len(pivot.row_keys)], wide.keys, wide.write)
    place = False if sites else chosen.place
    time = pivot.row_keys if given.matrix else chosen.time
    roles = find_roles(keys, RoleChoices(time, chosen.group, place), values)
    if given.keys and chosen.group == ():
        used = (*(roles.time.names if roles.time else ()), *roles.place)
        rest = [key for key in pivot.row_keys if key not in used]
        rest.sort(key=lambda key: len(wide.ids(wide.names.index(key)).names))
        if roles.time and rest and tuple(rest) != roles.groups:
            roles = find_roles(
                keys, RoleChoices(roles.time.names, tuple(rest), roles.place or False)
            )
    declared = any(vars(chosen).values())
    unused = [side.source for _, side in given.features if not sites]
    notes = [Guess(f"{name} is not used", "it has no coordinates", notable=True) for name in unused]
    roles = replace(roles, declared=declared, guesses=(*roles.guesses, *notes))
    return replace(roles, sites=sites, spherical=spherical) if sites else roles
