"""Mixtures of Gaussians over rows of numbers and labels, conditioned on the cells that are seen.

For the precision P = Σ⁻¹, seen coordinates o, gaps m and δ = x − μ, the gaps have covariance
C = P_mm⁻¹ and mean −C P_mo δ_o, and

    −2 log N(x_o) = δ_o' P_oo δ_o − (P_mo δ_o)' C (P_mo δ_o) + log|Σ| + log|P_mm| + constant,

so a row costs an inverse only as large as its gaps. Within a component, labels are independent.

Leaving out a seen number j needs no further inverse. With u = C P_mj and δ completed by the gaps'
means, it has the variance v = 1 / (P_jj − P_jm u) and is missed by r = v (Pδ)_j. The gaps' means
move by u r, and the density is divided by N(r; 0, v).

Components lie sixteen to a *block* of lanes. Its slots hold the log of π / √|Σ|, then μ, the lower
triangle of P by rows, and the log of each label's chance. Labels are numbered through all label
columns, which begin at `edges`, and a gap among them is negative.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.numerics.linalg.compiled import compiled
from kernfill.numerics.linalg.lanes import (
    WIDTH,
    absolute,
    aligned,
    exp,
    larger,
    largest,
    load,
    log,
    repeated,
    smaller,
    sqrt,
    store,
    total,
)

_NEGLIGIBLE = 1e-4  # a block with less weight for a row is not worth adding to
_FAR_LESS_LIKELY = 16.0  # in log density: such a block costs time and moves no answer
_LEAST_PIVOT = 1e-5  # float32's limit. Saved models' answers depend on it: do not change it


def first_label_slot(width: int) -> int:
    return (width + 1) * (width + 2) // 2


def invert_blocks(blocks: Floats, width: int) -> Floats:
    """Replace covariances by precisions, and return the log determinants of the covariances."""
    spare = aligned(len(blocks), width + 1)
    for block, own in zip(blocks, spare, strict=True):
        _invert(block, 1 + width, width, own)
    return spare[:, width]


def weighted_sums(blocks: Floats, numbers: Floats, labels: Ints) -> Floats:
    """Each component's share of the rows, of δ, of δδ' + C and of each label, in its own slots."""
    sums = aligned(*blocks.shape[:2])
    _accumulate(blocks, numbers, labels, sums, *_workspace(len(blocks), numbers.shape[1]))
    return sums


def likeliest(blocks: Floats, numbers: Floats, labels: Ints) -> tuple[Ints, Floats]:
    """For each row, its likeliest component, and δ with the gaps as that component fills them."""
    components, offsets = np.empty(len(numbers), np.int64), np.empty_like(numbers)
    workspace = _workspace(len(blocks), numbers.shape[1])
    _assign(blocks, numbers, labels, components, offsets, *workspace)
    return components, offsets


def expectations(
    bags: Sequence[Floats],
    shares: Floats,
    numbers: Floats,
    labels: Ints,
    edges: Ints,
    bends: Floats,
) -> tuple[Floats, Floats]:
    """By bag: for each gap, E z, E z² and E sinh(rate · z + offset); and the chance of each label.

    Each bag has as many mixtures, and `shares` is those by rows: how much each counts for each row.
    `bends` has a row for each number: the least and the greatest mean allowed, the rate (0 for no
    sinh) and the offset.

    The mixtures are a sample, so the variance between their means gets Bessel's correction.
    Without it, a row answered by few mixtures would seem surer than one answered by many.
    """
    moments = np.zeros((len(bags), 4, *numbers.shape), np.float32)
    chances = np.zeros((len(bags), len(numbers), edges[-1]), np.float32)
    states, spare = _workspace(max(bag.shape[1] for bag in bags), numbers.shape[1])
    for at, bag in enumerate(bags):
        _expect(bag, shares, numbers, labels, edges, bends, moments[at], chances[at], states, spare)
    return moments[:, :3], chances


def left_out(
    mixtures: Floats,
    shares: Floats,
    numbers: Floats,
    labels: Ints,
    edges: Ints,
    bends: Floats,
    weights: Floats,
    stand_ins: Floats,
) -> tuple[Floats, Floats]:
    """`expectations` for each seen cell, as if it alone were a further gap.

    The means and chances of its row's real gaps are then added to `stand_ins`, times their
    columns' `weights`. That has a row for each column left out, in which the rows of the table
    follow each other, each with a place for a missing number and for each class of a missing label.
    With no places at all, they are not computed.
    """
    moments = np.zeros((4, *numbers.shape), np.float32)
    chances = np.zeros((len(numbers), edges[-1]), np.float32)
    blocks, width = mixtures.shape[1], numbers.shape[1]
    starts = np.cumsum([0, *(np.isnan(numbers).sum(axis=1) + (labels < 0) @ np.diff(edges))])
    room = *_workspace(blocks, width), aligned(blocks, 3 + width), aligned(width + edges[-1] + 3)
    for mixture, own in zip(mixtures, shares, strict=True):
        odds = aligned(blocks, edges[-1])
        np.exp(mixture[:, first_label_slot(width) :], out=odds)
        rows = own, numbers, labels, starts
        _leave_out(mixture, odds, rows, edges, bends, weights, (moments, chances, stand_ins), room)
    _add_bessel(moments, shares)
    return moments[:3], chances


def _workspace(blocks: int, width: int) -> tuple[Floats, Floats]:
    slots = blocks * first_label_slot(width)
    both = aligned(slots + 2 * width + 2)
    return both[:slots].reshape(blocks, -1, WIDTH), both[slots:]


@compiled
def _invert(packed: Floats, start: int, size: int, spare: Floats) -> None:
    """Invert lower triangles in place. `spare[size]` gets the log determinants.

    By way of the Cholesky factor L: float32 is too coarse for a less stable route.
    """
    log_determinant = repeated(0.0)
    for row in range(size):
        here = start + row * (row + 1) // 2
        # This row of L is the inverse of the rows above, times this row of the matrix.
        diagonal = pivot = load(packed, here + row)
        slot = start
        for above in range(row):
            entry = repeated(0.0)
            for column in range(above + 1):
                entry += load(packed, slot + column) * load(packed, here + column)
            store(spare, above, entry)
            pivot -= entry * entry
            slot += above + 1
        pivot = larger(pivot, absolute(diagonal) * _LEAST_PIVOT + 1e-12)
        log_determinant += log(pivot)
        reciprocal = 1.0 / sqrt(pivot)
        for column in range(row):
            entry, slot = repeated(0.0), start + column * (column + 3) // 2
            for above in range(column, row):
                entry -= load(spare, above) * load(packed, slot)
                slot += above + 1
            store(packed, here + column, entry * reciprocal)
        store(packed, here + row, reciprocal)
    for row in range(size):
        here = start + row * (row + 1) // 2
        for column in range(row + 1):
            entry, slot = repeated(0.0), here
            for below in range(row, size):
                entry += load(packed, slot + row) * load(packed, slot + column)
                slot += below + 1
            store(packed, here + column, entry)
    store(spare, size, log_determinant)


@compiled
def _condition(
    block: Floats, numbers: Floats, labels: Ints, gaps: Ints, state: Floats, spare: Floats
) -> None:
    """Put one row's log density, completed δ and C into `state`, laid out as a block is."""
    width = len(numbers)
    first = 1 + width
    for column in range(width):
        store(state, 1 + column, numbers[column] - load(block, 1 + column))
    for gap in gaps:
        store(state, 1 + gap, 0.0)
    energy = repeated(0.0)
    for row in range(width):
        if not np.isnan(numbers[row]):
            slot = first + row * (row + 1) // 2
            own = load(state, 1 + row)
            product = load(block, slot + row) * own * 0.5
            for column in range(row):
                product += load(block, slot + column) * load(state, 1 + column)
            energy += product * own
    pulls = width + 1
    for position, gap in enumerate(gaps):
        slot = first + gap * (gap + 1) // 2
        before, after = repeated(0.0), repeated(0.0)
        for column in range(gap):
            before += load(block, slot + column) * load(state, 1 + column)
        for row in range(gap + 1, width):
            after += load(block, first + row * (row + 1) // 2 + gap) * load(state, 1 + row)
        store(spare, pulls + position, before + after)
        target = first + position * (position + 1) // 2
        for other in range(position + 1):
            store(state, target + other, load(block, slot + gaps[other]))
    _invert(state, first, len(gaps), spare)
    energy += load(spare, len(gaps)) * 0.5
    for position, gap in enumerate(gaps):
        shift = repeated(0.0)
        for other in range(len(gaps)):
            high, low = max(position, other), min(position, other)
            shift -= load(state, first + high * (high + 1) // 2 + low) * load(spare, pulls + other)
        store(state, 1 + gap, shift)
        energy += shift * load(spare, pulls + position) * 0.5
    density = load(block, 0) - energy
    for label in labels:
        if label >= 0:
            density += load(block, first + width * first // 2 + label)
    store(state, 0, density)


@compiled
def _find_gaps(numbers: Floats, gaps: Ints) -> int:
    count = 0
    for column in range(len(numbers)):
        if np.isnan(numbers[column]):
            gaps[count] = column
            count += 1
    return count


@compiled
def _weigh(
    blocks: Floats, numbers: Floats, labels: Ints, gaps: Ints, states: Floats, spare: Floats
) -> int:
    """Condition each block on one row, leaving the components' weights in the first slots."""
    count, slots = _find_gaps(numbers, gaps), states.shape[1]
    top = repeated(-1e30)
    for index in range(len(blocks)):
        _condition(blocks[index], numbers, labels, gaps[:count], states[index], spare)
        top = larger(top, load(states, index * slots))
    peak = largest(top)
    mass = repeated(0.0)
    for index in range(len(blocks)):
        weight = exp(larger(load(states, index * slots) - peak, -25.0))
        store(states, index * slots, weight)
        mass += weight
    for index in range(len(blocks)):
        store(states, index * slots, load(states, index * slots) / total(mass))
    return count


@compiled
def _accumulate(
    blocks: Floats, numbers: Floats, labels: Ints, sums: Floats, states: Floats, spare: Floats
) -> None:
    width = numbers.shape[1]
    first = 1 + width
    gaps = np.empty(width, np.int64)
    for record in range(len(numbers)):
        count = _weigh(blocks, numbers[record], labels[record], gaps, states, spare)
        for index in range(len(blocks)):
            state, into = states[index], sums[index]
            weight = load(state, 0)
            if largest(weight) < _NEGLIGIBLE:
                continue
            store(into, 0, load(into, 0) + weight)
            slot = first
            for row in range(width):
                weighted = weight * load(state, 1 + row)
                store(into, 1 + row, load(into, 1 + row) + weighted)
                for column in range(row + 1):
                    store(into, slot, load(into, slot) + weighted * load(state, 1 + column))
                    slot += 1
            for label in labels[record]:
                if label >= 0:
                    store(into, slot + label, load(into, slot + label) + weight)
            slot = first
            for position in range(count):
                start = first + gaps[position] * (gaps[position] + 1) // 2
                for other in range(position + 1):
                    target = start + gaps[other]
                    store(into, target, load(into, target) + weight * load(state, slot))
                    slot += 1


@compiled
def _assign(
    blocks: Floats,
    numbers: Floats,
    labels: Ints,
    components: Ints,
    offsets: Floats,
    states: Floats,
    spare: Floats,
) -> None:
    gaps = np.empty(numbers.shape[1], np.int64)
    for record in range(len(numbers)):
        _weigh(blocks, numbers[record], labels[record], gaps, states, spare)
        best = 0
        for other in range(len(blocks) * WIDTH):
            if states[other // WIDTH, 0, other % WIDTH] > states[best // WIDTH, 0, best % WIDTH]:
                best = other
        components[record] = best
        for column in range(numbers.shape[1]):
            offsets[record, column] = states[best // WIDTH, 1 + column, best % WIDTH]


@compiled
def _mean_sinh(mean: Any, variance: Any, rate: float, offset: float) -> Any:
    # The cap keeps one wide component from dominating a log-normal mean.
    lift, angle = smaller(variance * (0.5 * rate * rate), 1.0), mean * rate + offset
    return (exp(lift + angle) - exp(lift - angle)) * 0.5


@compiled
def _expect(
    mixtures: Floats,
    shares: Floats,
    numbers: Floats,
    labels: Ints,
    edges: Ints,
    bends: Floats,
    moments: Floats,
    chances: Floats,
    states: Floats,
    spare: Floats,
) -> None:
    width = numbers.shape[1]
    gaps = np.empty(width, np.int64)
    slots, block_slots = states.shape[1], mixtures.shape[2]
    for member in range(len(mixtures)):
        blocks = mixtures[member]
        for record in range(len(numbers)):
            share = shares[member, record]
            if share == 0:
                continue
            count = _weigh(blocks, numbers[record], labels[record], gaps, states, spare)
            for position in range(count):
                gap = gaps[position]
                rate, own_variance = bends[gap, 2], 1 + width + position * (position + 3) // 2
                first, second, unbent = repeated(0.0), repeated(0.0), repeated(0.0)
                for index in range(len(blocks)):
                    weight = load(states, index * slots)
                    mean = load(blocks, index * block_slots + 1 + gap)
                    mean += load(states, index * slots + 1 + gap)
                    mean = smaller(larger(mean, bends[gap, 0]), bends[gap, 1])
                    variance = load(states, index * slots + own_variance)
                    first += weight * mean
                    second += weight * (mean * mean + variance)
                    if rate > 0:
                        unbent += weight * _mean_sinh(mean, variance, rate, bends[gap, 3])
                moments[0, record, gap] += share * total(first)
                moments[1, record, gap] += share * total(second)
                moments[2, record, gap] += share * total(unbent)
                moments[3, record, gap] += share * total(first) ** 2
            for column in range(labels.shape[1]):
                if labels[record, column] < 0:
                    for label in range(edges[column], edges[column + 1]):
                        chance = repeated(0.0)
                        for index in range(len(blocks)):
                            own = exp(load(blocks, index * block_slots + slots + label))
                            chance += load(states, index * slots) * own
                        chances[record, label] += share * total(chance)
    _add_bessel(moments, shares)


@compiled
def _add_bessel(moments: Floats, shares: Floats) -> None:
    """The fourth of the moments is the mean square of the mixtures' own means."""
    for record in range(moments.shape[1]):
        count = 0
        for member in range(len(shares)):
            count += shares[member, record] != 0
        for column in range(moments.shape[2]):
            between = moments[3, record, column] - moments[0, record, column] ** 2
            moments[1, record, column] += max(between, 0) / max(count - 1, 1)


@compiled
def _release(
    blocks: Floats,
    states: Floats,
    gaps: Ints,
    column: int,
    width: int,
    freed: Floats,
    pulls: Floats,
) -> None:
    """For each block, without a seen number: the log density but for ½ log v, v, r, and u r."""
    first, count = 1 + width, len(gaps)
    for index in range(len(blocks)):
        matrix, state = index * blocks.shape[1] + first, index * states.shape[1]
        into, own = index * freed.shape[1], matrix + column * (column + 1) // 2
        before, after = repeated(0.0), repeated(0.0)
        for other in range(column + 1):
            before += load(blocks, own + other) * load(states, state + 1 + other)
        slot = own + 2 * column + 1
        for other in range(column + 1, width):
            after += load(blocks, slot) * load(states, state + 1 + other)
            slot += other + 1
        slot = state + first
        for position in range(count):
            high, low = max(gaps[position], column), min(gaps[position], column)
            pull, moved = load(blocks, matrix + high * (high + 1) // 2 + low), repeated(0.0)
            store(pulls, position, pull)
            for other in range(position):
                entry = load(states, slot + other)
                moved += entry * load(pulls, other)
                store(freed, into + 3 + other, load(freed, into + 3 + other) + entry * pull)
            store(freed, into + 3 + position, moved + load(states, slot + position) * pull)
            slot += position + 1
        diagonal = pivot = load(blocks, own + column)
        for position in range(count):
            pivot -= load(freed, into + 3 + position) * load(pulls, position)
        variance = 1.0 / larger(pivot, diagonal * _LEAST_PIVOT + 1e-12)
        miss = (before + after) * variance
        store(freed, into, load(states, state) + (before + after) * miss * 0.5)
        store(freed, into + 1, variance)
        store(freed, into + 2, miss)
        for position in range(count):
            store(freed, into + 3 + position, load(freed, into + 3 + position) * miss)


@compiled
def _leave_out(
    blocks: Floats,
    odds: Floats,
    rows: tuple[Floats, Floats, Ints, Ints],
    edges: Ints,
    bends: Floats,
    weights: Floats,
    answers: tuple[Floats, Floats, Floats],
    room: tuple[Floats, Floats, Floats, Floats],
) -> None:
    (shares, numbers, labels, starts), (moments, chances, stand_ins) = rows, answers
    states, spare, freed, sums = room
    width, slots, size, classes = numbers.shape[1], states.shape[1], freed.shape[1], odds.shape[1]
    every_gap, lacking = np.empty(width, np.int64), np.empty(classes, np.int64)
    scales = np.empty(width + classes, np.float32)
    for record in range(len(numbers)):
        if shares[record] == 0:
            continue
        gaps = every_gap[: _find_gaps(numbers[record], every_gap)]
        for index in range(len(blocks)):
            _condition(blocks[index], numbers[record], labels[record], gaps, states[index], spare)
        count = places = len(gaps) if stand_ins.size else 0
        for position in range(count):
            scales[position] = weights[gaps[position]]
        for column in range(labels.shape[1] if stand_ins.size else 0):
            if labels[record, column] < 0:
                for label in range(edges[column], edges[column + 1]):
                    lacking[places - count], scales[places] = label, weights[width + column]
                    places += 1

        for column in range(width + labels.shape[1]):
            is_number, first_class, own_sums = column < width, 0, 3
            if is_number:
                if np.isnan(numbers[record, column]):
                    continue
                _release(blocks, states, gaps, column, width, freed, spare)
            else:
                if labels[record, column - width] < 0:
                    continue
                first_class = edges[column - width]
                own_sums = edges[column - width + 1] - first_class
                for index in range(len(blocks)):
                    slot = index * blocks.shape[1] + slots + labels[record, column - width]
                    store(freed, index * size, load(states, index * slots) - load(blocks, slot))
                    store(freed, index * size + 1, 1.0)
                    for position in range(count):
                        store(freed, index * size + 3 + position, 0.0)
            top, mass = repeated(-1e30), repeated(0.0)
            for index in range(len(blocks)):
                top = larger(top, load(freed, index * size))
            peak = largest(top)
            for place in range(places + own_sums):
                store(sums, place, 0.0)
            for index in range(len(blocks)):
                at = index * size
                if largest(load(freed, at)) < peak - _FAR_LESS_LIKELY:
                    continue
                variance = load(freed, at + 1)
                weight = exp(larger(load(freed, at) - peak, -30.0)) * sqrt(variance)
                mass += weight
                for position in range(count):
                    gap = gaps[position]
                    mean = load(blocks, index * blocks.shape[1] + 1 + gap)
                    mean += load(states, index * slots + 1 + gap) + load(freed, at + 3 + position)
                    mean = smaller(larger(mean, bends[gap, 0]), bends[gap, 1])
                    store(sums, position, load(sums, position) + weight * mean)
                for place in range(count, places):
                    chance = load(odds, index * classes + lacking[place - count])
                    store(sums, place, load(sums, place) + weight * chance)
                if not is_number:
                    for label in range(own_sums):
                        chance = load(odds, index * classes + first_class + label)
                        store(sums, places + label, load(sums, places + label) + weight * chance)
                    continue
                mean = numbers[record, column] - load(freed, at + 2)
                mean = smaller(larger(mean, bends[column, 0]), bends[column, 1])
                store(sums, places, load(sums, places) + weight * mean)
                store(sums, places + 1, load(sums, places + 1) + weight * (mean * mean + variance))
                if bends[column, 2] > 0:
                    unbent = _mean_sinh(mean, variance, bends[column, 2], bends[column, 3])
                    store(sums, places + 2, load(sums, places + 2) + weight * unbent)

            share = shares[record] / total(mass)
            for place in range(places):
                added = share * scales[place] * total(load(sums, place))
                stand_ins[column, starts[record] + place] += added
            for own in range(own_sums):
                added = share * total(load(sums, places + own))
                if is_number:
                    moments[own, record, column] += added
                else:
                    chances[record, first_class + own] += added
            if is_number:
                moments[3, record, column] += (share * total(load(sums, places))) ** 2 / shares[
                    record
                ]
