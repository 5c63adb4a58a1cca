"""A list of facts read as a log: whose history each fact is in, how recent it is, and how often."""

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.indices import cell_numbers
from kernfill.data.observations import Cells, Observations


def tallied(cells: Cells, shape: tuple[int, ...]) -> tuple[Cells, Ints | None]:
    """Each fact once, with its latest context; and how often it is listed, if any is repeated."""
    numbers = cell_numbers(cells.index, shape)
    _, first, fact, counts = np.unique(
        numbers, return_index=True, return_inverse=True, return_counts=True
    )
    if len(first) == len(cells):
        return cells, None
    latest = cells.context[first]
    np.fmax.at(latest, fact, cells.context)
    order = np.argsort(first)
    return Cells(cells.index[first], latest)[order], counts[order].astype(np.int32)


def is_log(facts: Observations) -> bool:
    """Whether the facts pair one kind of entity with another, as users with items."""
    return facts.absent_zero and facts.set_of_axis == (0, 1)


def time_column(facts: Observations) -> int | None:
    """Of a log: its first context column that holds numbers or dates."""
    ordered = (at for at, space in enumerate(facts.context_spaces) if space.ordered)
    return next(ordered, None) if is_log(facts) else None


def owner_axis(facts: Observations) -> int:
    """The axis of the users: the first, unless the other's entities come and go much sooner."""
    if (column := time_column(facts)) is None:
        return 0
    spans = []
    for entities, size in zip(facts.cells.index.T, facts.shape, strict=True):
        first, last = np.full((2, size), np.nan)
        np.fmin.at(first, entities, facts.cells.context[:, column])
        np.fmax.at(last, entities, facts.cells.context[:, column])
        # Over facts, not entities: the many rare items have short spans too.
        spans.append(np.median(np.nan_to_num(last - first)[entities]))
    return int(spans[1] < spans[0] / 2)


def ages(facts: Observations, owner: int) -> Ints:
    """For each fact, how many of its owner's come later. One without a time counts as new."""
    owners, column = facts.cells.index[:, owner], time_column(facts)
    times = np.zeros(len(facts)) if column is None else facts.cells.context[:, column]
    order = np.lexsort((times, owners))
    found = np.empty(len(facts), dtype=np.int64)
    found[order] = (
        np.searchsorted(owners[order], owners[order], "right") - 1 - np.arange(len(facts))
    )
    return found


def relative_ages(facts: Observations, owner: int, rng: np.random.Generator) -> Floats:
    """From 0 for an owner's latest fact to 1 for its first, evenly even in a short history."""
    owners = facts.cells.index[:, owner]
    return (ages(facts, owner) + rng.random(len(facts))) / np.bincount(owners)[owners]


def latest_facts(facts: Observations, share: float, rng: np.random.Generator) -> Bools | None:
    """About this share of each history, from its end; None if the facts have no times."""
    if time_column(facts) is None:
        return None
    return relative_ages(facts, owner_axis(facts), rng) < share
