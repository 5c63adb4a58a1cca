"""From a sheet and the user's description of it to the observed relation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from kernfill.arrays import Floats
from kernfill.data.coding import Coding
from kernfill.data.column import Guess, Sheet
from kernfill.data.declared import Declared, choices, coding_for, position_of
from kernfill.data.guessing import LeftOut
from kernfill.data.histories import tallied
from kernfill.data.layout import PART_KEY, Form, Layout, Listing, Roster, key_ids, long_view
from kernfill.data.observations import Entities, Observations
from kernfill.data.repeats import POLICY, find_cells, merge_repeats
from kernfill.data.role_guessing import RoleChoices
from kernfill.data.rules import RuleOptions
from kernfill.data.side import FeatureLayout, SideSheets, appended, describe_entities
from kernfill.data.spaces import Binary
from kernfill.data.values import Values, guess_values
from kernfill.errors import InputError

LEARNED_WHOLE = "a vector is learned whole"

_FACT = Binary((False, True))


@dataclass(frozen=True)
class Description:
    """What the user says about the data."""

    keys: tuple[str, ...] = ()
    values: tuple[str, ...] = ()
    matrix: bool = False
    same: tuple[str, ...] = ()
    symmetric: bool = False
    absent_zero: bool = False
    context: tuple[str, ...] = ()
    observed_combinations: bool = False
    types: Mapping[str, Declared] = field(default_factory=dict)
    ignore: tuple[str, ...] = ()
    features: Sequence[tuple[str, Sheet]] = ()
    similarities: Sequence[tuple[str, Sheet]] = ()
    fill_limits: bool = False
    roles: RoleChoices = field(default_factory=RoleChoices)
    rules: RuleOptions = field(default_factory=RuleOptions)
    missing: str | None = None


@dataclass(frozen=True, eq=False)
class Built:
    layout: Layout
    listing: Listing
    observed: Observations
    notes: tuple[Guess, ...]


def build(sheet: Sheet, given: Description) -> Built:
    given = completed(sheet, given)
    form = _form(sheet, given)
    keys = (*given.keys, PART_KEY) if form == "layers" else given.keys
    view = long_view(sheet, form, keys, given.values, given.ignore)
    set_of_axis, symmetric = _entity_sets(keys, given)
    sides = side_sheets(keys, set_of_axis, given.features, given.similarities)
    ids = key_ids(view, keys)
    notes: list[Guess] = []
    rosters = []
    for at, side in enumerate(sides):
        own = Roster((), ()).with_ids([i for i, s in zip(ids, set_of_axis, strict=True) if s == at])
        _check_side_ids(keys[set_of_axis.index(at)], own, side, notes)
        rosters.append(own.with_ids(side.ids()))

    positions = [position_of(view, name, "--value") for name in given.values if form == "long"]
    if given.absent_zero:
        values = Values(_FACT, (Coding("value", "boolean", _FACT),))
    elif form == "long":
        values = guess_values(view, positions, given.types, given.observed_combinations)
    else:
        positions = [len(keys)]
        declared = [given.types[name] for name in given.values if name in given.types]
        kind = {view.names[-1]: declared[0]} if declared else {}
        values = guess_values(view, positions, kind, given.observed_combinations)
    layout = Layout(
        form,
        keys,
        set_of_axis,
        symmetric,
        tuple(rosters),
        tuple(
            tuple(FeatureLayout.of(file, given.types, given.ignore) for file in side.features)
            for side in sides
        ),
        given.values,
        given.ignore,
        values,
        tuple(_context_coding(view, name, given.types) for name in given.context),
    )
    for coding in (*values.codings, *layout.context):
        notes += [guess.about(coding.name) for guess in coding.guesses if guess.notable]
    for side, layouts in zip(sides, layout.features, strict=True):
        for file, read in zip(side.features, layouts, strict=True):
            if len(file.names) > 1 and not read.usable:
                finding = f"{file.source} has no usable feature"
                notes.append(Guess(finding, "see `kernfill inspect`", "--type", notable=True))
    listing = layout.locate(view, ids, positions)
    entity_sets = _entities(layout, sides, notes)
    observed = _observations(layout, listing, layout.codes(listing), entity_sets, notes)
    if not len(observed):
        raise InputError(f"{sheet.source} has no cell whose value is wholly observed: add some")
    return Built(layout, listing, observed, tuple(notes))


def extend(
    layout: Layout, fitted: Observations, known: Sheet | None, sides: Sequence[SideSheets]
) -> tuple[Layout, Observations]:
    """The layout with further entities, and the cells of `known` that the fit never saw."""
    listing = None if known is None else layout.listing(known)
    rosters = []
    for at, (roster, side) in enumerate(zip(layout.rosters, sides, strict=True)):
        _check_new_side(fitted.entity_sets[at], len(layout.features[at]), side)
        axes = [axis for axis, own in enumerate(layout.set_of_axis) if own == at]
        listed = [] if listing is None else [listing.ids[axis] for axis in axes]
        rosters.append(roster.with_ids([*listed, *side.ids()]))
    layout = replace(layout, rosters=tuple(rosters))
    grown = _entities(layout, sides, [])
    entity_sets = tuple(map(appended, fitted.entity_sets, grown))
    if listing is None:
        return layout, replace(fitted.subset(np.arange(0)), entity_sets=entity_sets)
    listing = layout.locate(listing.sheet, listing.ids, listing.value_positions)
    more = _observations(layout, listing, layout.codes(listing), entity_sets, [])
    known_before = find_cells(replace(fitted, entity_sets=entity_sets), more.cells.index) >= 0
    return layout, more.subset(~known_before)


def side_sheets(
    keys: Sequence[str],
    set_of_axis: Sequence[int],
    features: Sequence[tuple[str, Sheet]],
    similarities: Sequence[tuple[str, Sheet]],
) -> list[SideSheets]:
    """The side sheets of each set of entities."""

    def of_set(at: int, given: Sequence[tuple[str, Sheet]], option: str) -> list[Sheet]:
        return [sheet for key, sheet in given if set_of_axis[axis_of(keys, key, option)] == at]

    return [
        SideSheets(of_set(at, features, "--features"), of_set(at, similarities, "--similarity"))
        for at in range(max(set_of_axis) + 1)
    ]


def repeats_note(layout: Layout, differing: int) -> Guess:
    finding = f"cells listed more than once with different values: {differing:,}"
    apart = f"move {layout.context[0].name} to --keys, to keep them apart" if layout.context else ""
    return Guess(finding, POLICY, apart, notable=True)


def axis_of(keys: Sequence[str], key: str, option: str) -> int:
    if key not in keys:
        raise InputError(f"{option} names {key!r}, which is not a key: {choices(key, keys)}")
    return keys.index(key)


def completed(sheet: Sheet, given: Description) -> Description:
    """The description with a matrix's default names, refused if it contradicts itself."""
    if given.matrix:
        corner = sheet.names[0].strip()
        keys = given.keys or (corner if corner not in ("", "column", "value") else "row", "column")
        if len(keys) != 2 or given.absent_zero or given.context or len(given.values) > 1:
            raise InputError(
                "a matrix has two keys and one value, and takes neither --absent nor --context: "
                "leave those out, or give a long file with --keys"
            )
        given = replace(given, keys=keys, values=given.values or ("value",))
    if len(given.keys) < 2:
        raise InputError("a relation has two or more keys: name them, as in --keys user,item")
    roles = [*given.keys, *given.values, *given.context]
    for name in roles:
        if roles.count(name) > 1:
            raise InputError(f"{name!r} is named twice among keys, values and context: keep one")
        if not given.matrix:
            position_of(sheet, name, "--keys, --value or --context")
    if given.absent_zero == bool(given.values):
        raise InputError(
            f"say what the rows of {sheet.source} mean, with one of two options: --value COLUMN, "
            "if they hold values and unlisted cells are unknown; or --absent zero, if they list "
            "true facts and what is unlisted is presumed false"
        )
    named = [*roles, *(name for _, side in given.features for name in side.names)]
    for name in given.types:
        if name not in named:
            raise InputError(f"--type names {name!r}, which is not in use: {choices(name, named)}")
    for name in given.ignore:
        if name not in (*named, *sheet.names):
            raise InputError(f"--ignore names {name!r}: {choices(name, [*sheet.names, *named])}")
    if given.matrix:
        return given
    # A name may have been typed in another case than the header's.
    actual = {name: sheet.names[position_of(sheet, name, "")] for name in roles[len(given.keys) :]}
    return replace(
        given,
        values=tuple(actual[name] for name in given.values),
        context=tuple(actual[name] for name in given.context),
        types={actual.get(name, name): kind for name, kind in given.types.items()},
    )


def _form(sheet: Sheet, given: Description) -> Form:
    if given.matrix:
        return "matrix"
    columns = [sheet.columns[position_of(sheet, name, "--value")] for name in given.values]
    if len(columns) < 2 or given.context or given.observed_combinations or PART_KEY in given.keys:
        return "long"
    seen = np.column_stack([np.isfinite(column.values) for column in columns])
    partly_seen = np.any(seen.any(axis=1) & ~seen.all(axis=1))
    if not partly_seen:
        return "long"
    codings = [coding_for(sheet, c, given.types.get(c.name), wanted=True) for c in columns]
    spaces = {coding.space for coding in codings if isinstance(coding, Coding)}
    return "layers" if len(spaces) == 1 and len({c.holds for c in columns}) == 1 else "long"


def _entity_sets(
    keys: Sequence[str], given: Description
) -> tuple[tuple[int, ...], tuple[int, int] | None]:
    same = given.same or (given.keys if given.symmetric and len(given.keys) == 2 else ())
    shared = sorted({axis_of(keys, key, "--same") for key in same})
    if len(shared) == 1:
        raise InputError("--same needs two keys that name the same entities, as in --same from,to")
    if given.symmetric and len(shared) != 2:
        raise InputError(
            "--symmetric needs the two keys whose order does not matter: add --same A,B"
        )
    firsts = [shared[0] if axis in shared else axis for axis in range(len(keys))]
    set_of_axis = tuple(sorted(set(firsts)).index(first) for first in firsts)
    return set_of_axis, (shared[0], shared[1]) if given.symmetric else None


def _check_side_ids(key: str, roster: Roster, side: SideSheets, notes: list[Guess]) -> None:
    for sheet in (*side.features, *side.similarities):
        described = sheet.ids(0).names
        lacking = len(roster.positions.keys() - set(described))
        if lacking == len(roster.names):
            raise InputError(
                f"no id in the first column of {sheet.source} ({', '.join(described[:3])}) is a "
                f"{key} ({', '.join(roster.names[:3])}): put the ids first, spelled alike"
            )
        if lacking:
            finding = f"{sheet.source} lacks {lacking:,} of the {len(roster.names):,} ids of {key}"
            notes.append(Guess(finding, "they are known by their cells alone", notable=True))


def _check_new_side(fitted: Entities, feature_sheets: int, side: SideSheets) -> None:
    for option, given, expected in (
        ("--features", len(side.features), feature_sheets),
        ("--similarity", len(side.similarities), len(fitted.similarities)),
    ):
        if given and given != expected:
            raise InputError(
                f"{fitted.name!r} was fitted with {expected} and is given {given} of {option}: "
                "give the same kinds of side information, or fit again"
                if expected
                else f"the model was fitted without {option} for {fitted.name!r}: "
                "leave that option out, or fit again with it"
            )


def _context_coding(sheet: Sheet, name: str, types: Mapping[str, Declared]) -> Coding:
    column = sheet.columns[position_of(sheet, name, "--context")]
    coding = coding_for(sheet, column, types.get(name), wanted=True)
    if isinstance(coding, LeftOut):
        raise InputError(f"{name!r} cannot be context, since {coding.reason}: leave it out")
    return coding


def _entities(
    layout: Layout, sides: Sequence[SideSheets], notes: list[Guess]
) -> tuple[Entities, ...]:
    return tuple(
        describe_entities(
            layout.keys[layout.set_of_axis.index(at)],
            layout.rosters[at].names,
            side,
            layout.features[at] if side.features else (),
            notes,
        )
        for at, side in enumerate(sides)
    )


def _observations(
    layout: Layout,
    listing: Listing,
    codes: Floats,
    entity_sets: tuple[Entities, ...],
    notes: list[Guess],
) -> Observations:
    seen = np.isfinite(codes if codes.ndim == 2 else codes[:, None])
    whole = np.asarray(seen.all(axis=1))
    if partly := np.count_nonzero(seen.any(axis=1) & ~whole):
        finding = f"{partly:,} rows with only some of their values were left out of the fit"
        notes.append(Guess(finding, LEARNED_WHOLE, "--value, one at a time", True))
    cells = listing.cells
    if not whole.all():
        cells, codes = cells[whole], codes[whole]
    shape = tuple(len(entity_sets[at]) for at in layout.set_of_axis)
    space = layout.values.space
    cells, counts, differing = layout.canonical(cells), None, 0
    if layout.value_columns:
        cells, codes, differing = merge_repeats(cells, codes, space, shape)
    else:
        cells, counts = tallied(cells, shape)
        codes = codes[: len(cells)]
    if differing:
        notes.append(repeats_note(layout, differing))
    return Observations(
        layout.keys,
        entity_sets,
        layout.set_of_axis,
        cells,
        codes,
        space,
        tuple(coding.name for coding in layout.context),
        tuple(coding.space for coding in layout.context),
        layout.symmetric,
        absent_zero=not layout.value_columns,
        counts=counts,
    )
