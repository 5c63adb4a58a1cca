"""The second pass over the parts: ids become numbers, and each cell goes to its shard."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.data.building import repeats_note
from kernfill.data.column import Guess
from kernfill.data.layout import Layout
from kernfill.data.observations import UNKNOWN, Cells
from kernfill.data.shards import Dealing, Shard
from kernfill.errors import InputError, counted
from kernfill.io import ReadOptions
from kernfill.io.parts import Part
from kernfill.numerics.cluster import row_ranges
from kernfill.numerics.parallel import Resources
from kernfill.numerics.remote import Remote

_GROUP_ROWS, _LEAST_GROUPS = 4_000_000, 8
"""Parts are read in groups, each of which costs the scheduler a task for every shard."""
_SAMPLE_GAPS = 20_000


@dataclass(frozen=True, eq=False)
class Numbered:
    shards: Remote[Shard]
    stripe: int
    tallies: tuple[Ints, ...]
    gaps: Cells
    """A uniform sample of the cells to fill."""
    notes: tuple[Guess, ...]


@dataclass(frozen=True, eq=False)
class _Read:
    """What this process hears of a group of parts."""

    unused: int
    gaps: Ints
    tickets: Floats
    """Random, one for each of these gaps. The lowest of all make the sample."""


def numbered(
    parts: Sequence[Part], sizes: Ints, layout: Layout, options: ReadOptions, resources: Resources
) -> Numbered:
    """`sizes` are the parts' numbers of rows, as the survey found them."""
    shape = tuple(len(layout.rosters[own].names) for own in layout.set_of_axis)
    layers = len(layout.value_columns) if layout.form == "layers" else 1
    dealing = Dealing.of(shape, layers * int(sizes.sum()))
    count = max(_LEAST_GROUPS, int(sizes.sum()) // _GROUP_ROWS)
    groups = [own for own in row_ranges(sizes, count) if sizes[own].any()]
    items = [(own.start, int(sizes[own].sum()), [parts[at] for at in own]) for own in groups]
    read = Remote.made(resources.client, partial(_read, layout, options, dealing), items)
    merge = partial(dealing.merged, layout.values.space)
    merged = read.shuffled(_share, merge, dealing.count)
    unused, (gaps, tickets) = 0, _lowest(np.empty((0, len(shape)), np.int32), np.empty(0))
    for done, own in enumerate(read.ask(itemgetter(1)), 1):
        unused += own.unused
        gaps, tickets = _lowest(np.vstack([gaps, own.gaps]), np.append(tickets, own.tickets))
        resources.progress("numbering the cells", done, len(items))
    del read
    differing, tallies = 0, tuple(np.zeros(size, dtype=np.int64) for size in shape)
    for done, (count, each) in enumerate(merged.ask(partial(_counts, shape)), 1):
        differing += count
        for total, own_tally in zip(tallies, each, strict=True):
            total += own_tally
        resources.progress("shuffling the cells", done, dealing.count)
    notes = [repeats_note(layout, differing)] if differing else []
    if unused:
        finding = f"{counted(unused, 'row')} with a value stayed as typed, and out of the fit"
        reason = "it is a code for missing, a wild value, or only part of a vector"
        notes.append(Guess(finding, reason, notable=True))
    cells = Cells.at(gaps, len(layout.context))
    return Numbered(merged.map(itemgetter(0)), dealing.stripe, tallies, cells, tuple(notes))


def _read(
    layout: Layout, options: ReadOptions, dealing: Dealing, item: tuple[int, int, Sequence[Part]]
) -> tuple[list[Shard], _Read]:
    seed, expected, parts = item
    rng, rows, unused = np.random.default_rng(seed), 0, 0
    shares, gaps = [], []
    for sheet in (sheet for part in parts for sheet in part.sheets(options)):
        listing = layout.listing(sheet)
        index, codes = listing.cells.index, layout.codes(listing)
        rows += len(sheet.blank_rows)
        if np.any(index == UNKNOWN):
            raise _changed()
        whole = np.isfinite(codes).reshape(len(codes), -1).all(axis=1)
        unused += int(np.count_nonzero(~whole & ~listing.gaps.all(axis=1)))
        shares.append(dealing.dealt(Shard(index, codes)[np.flatnonzero(whole)]))
        gaps.append(index[listing.blank])
    if rows != expected:
        raise _changed()
    blank = np.vstack(gaps)
    dealt = [Shard.joined(own) for own in zip(*shares, strict=True)]
    return dealt, _Read(unused, *_lowest(blank, rng.random(len(blank))))


def _share(group: tuple[list[Shard], _Read], shard: int) -> Shard:
    return group[0][shard]


def _counts(shape: tuple[int, ...], merged: tuple[Shard, int]) -> tuple[int, list[Ints]]:
    shard, differing = merged
    each = zip(shard.index.T, shape, strict=True)
    return differing, [np.bincount(own, minlength=size) for own, size in each]


def _lowest(gaps: Ints, tickets: Floats) -> tuple[Ints, Floats]:
    kept = np.argsort(tickets)[:_SAMPLE_GAPS]
    return gaps[kept], tickets[kept]


def _changed() -> InputError:
    return InputError(
        "the data changed between two readings of it: let nothing write to the folder during a "
        "fit, and persist() a Dask frame that is random or changes"
    )
