"""Rules on the paths of a graph with kinds of edge: how often a type of path goes with a link.

A path's type is the sequence of its kinds. Its cost is the product of the choices that its middle
nodes offer, and only paths within a cost are followed. So a sparse region is searched far and a hub
only as a short cut, and a walk from either end finds the same paths. No path visits a node twice,
so a link is never part of the evidence for itself.

A path has three weights: 1, and the chances that a random walk along its kinds takes it from the
first end, and from the second (Lao and Cohen, 2010). Under each, a rule's confidence is the weight
of the paths of its type whose ends are linked in its layer, as a share of them all.

`places` are (3, places): the layer, the first end and the second end of each.
"""

import heapq
from typing import Any, NamedTuple

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.numerics.linalg.compiled import compiled

_int64: Any = np.int64
"""Widens an index in a compiled loop, whose annotations call it an `int`."""

FIGURES = 5
"""For each length of path: the greatest confidence; the sum of confidence times weight, under each
weight; and the sum of one over the cost, which needs no rule."""

_BASE = 0x1E3779B97F4A7C15
"""A type is numbered as a polynomial in this odd number, modulo 2⁶⁴."""
# More keep rarer rules, in more memory. Loaded models count their rules again with these.
_SLOTS_PER_LINK, _MOST_SLOTS = 32, 2**23


class Edges(NamedTuple):
    """Each node's edges, sorted by kind. An edge is listed at both its ends."""

    starts: Ints
    ends: Ints
    kinds: Ints
    """(2, edges): as seen from the edge's node, and from its end."""
    chances: Floats
    """(2, edges): one over the number of edges of that kind at its node, and at its end."""
    shortest: int
    longest: int
    most_cost: int

    @classmethod
    def of(
        cls, ends: Ints, kinds: Ints, nodes: int, lengths: tuple[int, int], most_cost: int
    ) -> "Edges":
        """`ends` and `kinds` are (2, edges), each edge once: a kind is as seen from its end."""
        ends, kinds = (np.hstack([both, both[::-1]]).astype(np.int64) for both in (ends, kinds))
        keys = ends * (kinds.max(initial=0) + 1) + kinds
        order = np.lexsort((ends[1], keys[0]))
        _, group, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        chances = 2 / sizes[group.reshape(keys.shape)]
        starts = np.searchsorted(ends[0, order], np.arange(nodes + 1))
        arrays = (ends[1].astype(np.int32), kinds.astype(np.int32), chances)
        far, kinds, chances = (np.ascontiguousarray(one[..., order]) for one in arrays)
        return cls(starts, far, kinds, chances, *lengths, most_cost)


class _Rules(NamedTuple):
    types: Ints
    """A hash table."""
    starts: Ints
    """Where the rules of each of its slots start, in the order of their layers."""
    layers: Ints
    confidences: Floats
    """Rules by weights."""


class PathRules:
    """The rules that hold for two `links` or more, shrunk as if by `prior` paths without one."""

    def __init__(self, edges: Edges, links: Ints, prior: float) -> None:
        size = min(_MOST_SLOTS, _table_size(_SLOTS_PER_LINK * links.shape[1] // 2))
        # Should the table fill, the rules that it holds must not be those of the first nodes.
        turn = np.random.default_rng(0).permutation(len(edges.starts))
        links = _compact(links[:, np.argsort(turn[links[1]], kind="stable")])
        rules, hits = _hits(edges, links, size)
        kept = hits[:, 3] >= 2
        (type_of, layers), hits = rules[:, kept], hits[kept, :3]
        types = np.zeros(_table_size(len(np.unique(type_of))), dtype=np.int64)
        slots = _entered(types, np.ascontiguousarray(type_of))
        totals = _totals(edges, types)[slots]
        confidences = hits / totals * (totals[:, :1] / (totals[:, :1] + prior))
        order = np.lexsort((layers, slots))
        starts = np.searchsorted(slots[order], np.arange(len(types) + 1))
        self.edges = edges
        self._rules = _Rules(types, starts, layers[order], confidences[order].astype(np.float32))

    def read(self, places: Ints, sides: Ints) -> Floats:
        """Places by the `FIGURES` of each length, and then of all if there are several.

        Each place is reached from its first end (side 0) or its second. Successive places with the
        same such end share one walk.
        """
        return _read(self.edges, self._rules, _compact(places), _compact(sides))

    def surest(
        self, side: int, nodes: Ints, layers: Ints, count: int, listed: Edges, depth: int
    ) -> tuple[Ints, Floats]:
        """For each node as the first end (side 0) or the second, the `count` places in its layer
        that the rules favour most; a layer of −1 stands for all the `depth` layers.

        Gives (3, places): the node's position, the layer and the far end; and each one's merit.
        `listed` has the places to pass over, as edges of the kind layer + side · depth.
        """
        asked = _compact(np.stack([nodes, layers]))
        scratch = np.zeros((depth if np.any(layers < 0) else 1, len(listed.starts), 2), np.float32)
        return _surest(self.edges, self._rules, side, asked, count, listed, depth, scratch)


def _compact(numbers: Ints) -> Ints:
    """One type of array, so that each loop is compiled once."""
    return np.array(numbers, dtype=np.int64, order="C")


def _table_size(keys: int) -> int:
    return 1 << (2 * keys + 1).bit_length()


@compiled
def _slot(table: Ints, key: int) -> int:
    """Where the key is, or else the empty slot (0) where it belongs."""
    slot = ((key * _BASE) >> 32) & (len(table) - 1)
    while table[slot] != key and table[slot] != 0:
        slot = (slot + 1) & (len(table) - 1)
    return slot


@compiled
def _entered(table: Ints, keys: Ints) -> Ints:
    slots = np.empty(len(keys), dtype=np.int64)
    for at, key in enumerate(keys):
        slots[at] = _slot(table, key)
        table[slots[at]] = key
    return slots


@compiled
def _stems(edges: Edges, source: int, side: int) -> list[Any]:
    """The paths from `source` that may take one more step, the empty one first.

    Each has its last node, the position of the stem that it grew from, its length, its cost with
    that step, its type, and the chances of a walk out from the source and back to it.
    """
    stems = [(source, -1, 0, 1, 0, 1.0, 1.0)]
    at = 0
    while at < len(stems) and stems[at][2] + 1 < edges.longest:
        node, _, length, cost, kinds, out, back = stems[at]
        for edge in range(edges.starts[node], edges.starts[node + 1]):
            end = _int64(edges.ends[edge])
            further = cost * (edges.starts[end + 1] - edges.starts[end] - 1)
            if 0 < further <= edges.most_cost and not _visits(stems, at, end):
                longer = _extended(kinds, length, edges.kinds[side, edge], side)
                chances = out * edges.chances[0, edge], back * edges.chances[1, edge]
                stems.append((end, at, length + 1, further, longer, chances[0], chances[1]))
        at += 1
    return stems


@compiled
def _visits(stems: list[Any], at: int, node: int) -> bool:
    while at >= 0 and stems[at][0] != node:
        at = stems[at][1]
    return at >= 0


@compiled
def _extended(kinds: int, length: int, kind: int, side: int) -> int:
    """A type with one more kind at its end; or at its start, in a walk from the second end."""
    if side == 0:
        return kinds * _BASE + kind + 1
    term = _int64(kind) + 1
    for _ in range(length):
        term *= _BASE
    return kinds + term


@compiled
def _asked(places: Ints, sides: Ints, start: int, latest: Ints, earlier: Ints) -> int:
    """Chain the places that share the walk of place `start` by their far end; where they stop."""
    side, stop = sides[start], start
    source = places[1 + side, start]
    while stop < len(sides) and sides[stop] == side and places[1 + side, stop] == source:
        end = places[2 - side, stop]
        earlier[stop], latest[end] = latest[end], stop
        stop += 1
    return stop


@compiled
def _hits(edges: Edges, links: Ints, size: int) -> tuple[Ints, Floats]:
    """Each rule's type and layer; and the three weights of its paths, then its number of links."""
    table, numbers = np.zeros(size, dtype=np.int64), np.zeros(size, dtype=np.int32)
    rules, hits = np.zeros((3, size // 2), dtype=np.int64), np.zeros((size // 2, 4), np.float32)
    latest, earlier = np.full(len(edges.starts), -1), np.full(links.shape[1], -1)
    sides, start, found = np.zeros(links.shape[1], dtype=np.int64), 0, 0
    while start < links.shape[1]:
        stop = _asked(links, sides, start, latest, earlier)
        stems = _stems(edges, links[1, start], sides[start])
        for at, (node, _, length, _, kinds, out, back) in enumerate(stems):
            if length + 1 < edges.shortest:
                continue
            for edge in range(edges.starts[node], edges.starts[node + 1]):
                link = latest[edges.ends[edge]]
                if link < 0 or _visits(stems, at, _int64(edges.ends[edge])):
                    continue
                whole = _extended(kinds, length, edges.kinds[0, edge], sides[start])
                while link >= 0:
                    key = whole * _BASE + links[0, link] + 1
                    slot = _slot(table, key)
                    if table[slot] == 0 and found < len(hits):
                        table[slot], numbers[slot] = key, found
                        rules[0, found], rules[1, found] = whole, links[0, link]
                        rules[2, found], hits[found, 3] = link, 1
                        found += 1
                    if table[slot] != 0:
                        rule = numbers[slot]
                        hits[rule, 0] += 1
                        hits[rule, 1] += out * edges.chances[0, edge]
                        hits[rule, 2] += back * edges.chances[1, edge]
                        hits[rule, 3] += rules[2, rule] != link
                    link = earlier[link]
        for link in range(start, stop):
            latest[links[2, link]] = -1
        start = stop
    return rules[:2, :found], hits[:found]


@compiled
def _totals(edges: Edges, types: Ints) -> Floats:
    """Slots by weights: of all the paths of each type."""
    totals, side = np.zeros((len(types), 3)), _int64(0)
    for source in range(len(edges.starts) - 1):
        stems = _stems(edges, source, side)
        for at, (node, _, length, _, kinds, out, back) in enumerate(stems):
            if length + 1 < edges.shortest:
                continue
            kind, slot = -1, 0
            for edge in range(edges.starts[node], edges.starts[node + 1]):
                if edges.kinds[0, edge] != kind:
                    kind = edges.kinds[0, edge]
                    slot = _slot(types, _extended(kinds, length, edges.kinds[0, edge], side))
                if types[slot] != 0 and not _visits(stems, at, _int64(edges.ends[edge])):
                    totals[slot, 0] += 1
                    totals[slot, 1] += out * edges.chances[0, edge]
                    totals[slot, 2] += back * edges.chances[1, edge]
    return totals


@compiled
def _rule(layers: Ints, low: int, high: int, layer: int) -> int:
    """The first rule from `low` to `high` whose layer is this one or later."""
    while low < high:
        middle = (low + high) // 2
        if layers[middle] < layer:
            low = middle + 1
        else:
            high = middle
    return low


@compiled
def _read(edges: Edges, rules: _Rules, places: Ints, sides: Ints) -> Floats:
    lengths = edges.longest - edges.shortest + 1
    figures = np.zeros((len(sides), (lengths + (lengths > 1)) * FIGURES), dtype=np.float32)
    # A walk from the other end adds in another order. In double precision, that will not show.
    sums, reached = np.empty((len(sides), lengths, FIGURES)), np.zeros(len(sides), dtype=np.bool_)
    latest, earlier = np.full(len(edges.starts), -1), np.full(len(sides), -1)
    start = 0
    while start < len(sides):
        side = sides[start]
        stop = _asked(places, sides, start, latest, earlier)
        stems = _stems(edges, places[1 + side, start], side)
        for at, (node, _, length, cost, kinds, out, back) in enumerate(stems):
            if length + 1 < edges.shortest:
                continue
            kind, slot, row = -1, 0, length + 1 - edges.shortest
            for edge in range(edges.starts[node], edges.starts[node + 1]):
                place = latest[edges.ends[edge]]
                if place < 0 or _visits(stems, at, _int64(edges.ends[edge])):
                    continue
                if edges.kinds[0, edge] != kind:
                    kind = edges.kinds[0, edge]
                    whole = _extended(kinds, length, edges.kinds[side, edge], side)
                    slot = _slot(rules.types, whole)
                while place >= 0:
                    own, layer = place - start, places[0, place]
                    if not reached[place]:
                        reached[place], sums[own] = True, 0
                    sums[own, row, 4] += 1 / cost
                    rule = _rule(rules.layers, rules.starts[slot], rules.starts[slot + 1], layer)
                    if rule < rules.starts[slot + 1] and rules.layers[rule] == layer:
                        sums[own, row, 0] = max(sums[own, row, 0], rules.confidences[rule, 0])
                        sums[own, row, 1] += rules.confidences[rule, 0]
                        outward = out * edges.chances[0, edge] * rules.confidences[rule, 1 + side]
                        inward = back * edges.chances[1, edge] * rules.confidences[rule, 2 - side]
                        sums[own, row, 2 + side] += outward
                        sums[own, row, 3 - side] += inward
                    place = earlier[place]
        for place in range(start, stop):
            latest[places[2 - side, place]] = -1
            for figure in range(FIGURES if reached[place] else 0):
                overall = 0.0
                for row in range(lengths):
                    value = sums[place - start, row, figure]
                    figures[place, row * FIGURES + figure] = value
                    overall = overall + value if figure else max(overall, value)
                figures[place, figure - FIGURES] = overall
        start = stop
    return figures


@compiled
def _surest(
    edges: Edges,
    rules: _Rules,
    side: int,
    asked: Ints,
    count: int,
    listed: Edges,
    depth: int,
    scratch: Floats,
) -> tuple[Ints, Floats]:
    """`scratch` is layers by far ends by the sum and the greatest of the confidences."""
    places, merits = (
        np.empty((3, asked.shape[1] * count), np.int64),
        np.empty(asked.shape[1] * count),
    )
    found = 0
    for position in range(asked.shape[1]):
        source, only = asked[0, position], asked[1, position]
        low, high = (0, depth) if only < 0 else (only, only + 1)
        reached = [(0, 0)][:0]
        for edge in range(listed.starts[source], listed.starts[source + 1]):
            row, end = listed.kinds[0, edge] - side * depth - low, _int64(listed.ends[edge])
            if 0 <= row < high - low:
                scratch[row, end, 0] = -np.inf
                reached.append((row, end))
        passed, stems = len(reached), _stems(edges, source, side)
        for at, (node, _, length, _, kinds, _, _) in enumerate(stems):
            if length + 1 < edges.shortest:
                continue
            kind, first, last = -1, 0, 0
            for edge in range(edges.starts[node], edges.starts[node + 1]):
                if edges.kinds[0, edge] != kind:
                    kind = edges.kinds[0, edge]
                    whole = _extended(kinds, length, edges.kinds[side, edge], side)
                    slot = _slot(rules.types, whole)
                    first = _rule(rules.layers, rules.starts[slot], rules.starts[slot + 1], low)
                    last = _rule(rules.layers, first, rules.starts[slot + 1], high)
                end = _int64(edges.ends[edge])
                if first == last or _visits(stems, at, end):
                    continue
                for rule in range(first, last):
                    row, sure = rules.layers[rule] - low, rules.confidences[rule, 0]
                    if scratch[row, end, 0] == 0:
                        reached.append((row, end))
                    scratch[row, end, 0] += sure
                    scratch[row, end, 1] = max(scratch[row, end, 1], sure)
        own = np.empty(len(reached))
        for at, (row, end) in enumerate(reached):
            own[at] = np.sqrt(scratch[row, end, 0] * scratch[row, end, 1])
            scratch[row, end, 0] = scratch[row, end, 1] = 0
        for at in _greatest(own[passed:], count):
            row, end = reached[passed + at]
            places[0, found], places[1, found], places[2, found] = position, low + row, end
            merits[found] = own[passed + at]
            found += 1
    return places[:, :found], merits[:found]


@compiled
def _greatest(values: Floats, count: int) -> list[int]:
    """The positions of the `count` greatest values, in no order."""
    heap = [(values[at], at) for at in range(min(count, len(values)))]
    heapq.heapify(heap)
    for at in range(len(heap), len(values)):
        if values[at] > heap[0][0]:
            heapq.heapreplace(heap, (values[at], at))
    return [at for _, at in heap]
