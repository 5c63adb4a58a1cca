"""Clues by counting: how often a layer's link goes with another link, or a path, between its ends.

A rule says "if (a, b) is linked in layer 1, or (b, a) is, then (a, b) is in layer 2", or "if a
reaches b by a step in layer 1 and a step in layer 2, then (a, b) is linked in layer 3". Its
confidence is the share of its cases in which it holds.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from kernfill.arrays import Floats, Ints
from kernfill.learners.links.clues import Clue, Topic, compressed
from kernfill.learners.links.links import Links, incidence
from kernfill.learners.links.plan import RULE_TABLE_ENTRIES
from kernfill.numerics.linalg.paths import Graph

_PRIOR_CASES = 2
# Paths come in bundles that share a pair, so each is weaker evidence than a link.
_PRIOR_PATHS = 10


@dataclass(frozen=True, eq=False)
class Rules:
    links: Links
    graph: Graph
    direct: Floats
    """Layers by the kind of an edge: the confidence of each rule."""
    indirect: Floats
    """Layers by the kinds of two edges; empty if paths are not followed."""
    reciprocity: Floats

    @classmethod
    def of(cls, links: Links, *, paths: bool) -> "Rules":
        layers, rows, columns = links.shape
        ones = _as_pairs(links, links.ones)
        ones = ones[:, ones[1] != ones[2]]
        ones = ones[:, np.argsort(ones[1], kind="stable")]
        layer, first, second = ones
        sizes = np.bincount(layer, minlength=layers)
        # Where layers are too many for a table of rules, the smallest count as one kind of edge.
        count = min(layers, math.isqrt(RULE_TABLE_ENTRIES // layers) // 2 + 1)
        kind_of = np.minimum(np.argsort(np.argsort(-sizes, kind="stable")), count - 1)
        kinds, nodes = kind_of[layer], rows if links.shared else rows + columns
        if not links.symmetric:
            first, second = np.append(first, second), np.append(second, first)
            kinds, count = np.append(kinds, kinds + count), 2 * count
        graph = Graph.of(first, second, kinds, nodes)

        direct = np.zeros((layers, count), dtype=np.float32)
        indirect = np.zeros((layers if paths else 0, count, count), dtype=np.float32)
        if paths or layers > 1 or links.shared:
            graph.count(ones, direct, indirect)
            direct[np.arange(layers), kind_of] -= sizes
        direct += (_PRIOR_CASES * sizes / (rows * columns))[:, None]
        direct /= np.bincount(kinds, minlength=count) + _PRIOR_CASES
        if paths:
            indirect /= _path_counts(graph, count) + _PRIOR_PATHS
        returned = links.known(ones[[0, 2, 1]]) > 0 if links.directed else 0 * layer
        return cls(
            links, graph, direct, indirect, np.bincount(layer, returned, layers) / (sizes + 1)
        )

    def figures(self, places: Ints) -> Floats:
        return self.graph.read(_as_pairs(self.links, places), self.direct, self.indirect)

    def clues(self, places: Ints) -> list[Clue]:
        links = self.links
        if links.shape[0] == 1 and not links.shared:
            return []
        edges, surest, total, surest_path, paths, path_total = self.figures(places)
        found = []
        if links.shape[0] > 1:
            pair = (np.log1p(edges), surest, compressed(surest), total / np.maximum(edges, 1))
            found += [Clue(Topic.PAIR, values) for values in pair]
        if links.directed:
            reverse = (links.known(places[[0, 2, 1]]) > 0) & (places[1] != places[2])
            usual = self.reciprocity[places[0]]
            found += [
                Clue(Topic.PAIR, values) for values in (1.0 * reverse, usual, reverse * usual)
            ]
        if links.shared and links.loops:
            found.append(Clue(Topic.PAIR, 1.0 * (places[1] == places[2])))
        if self.indirect.size:
            along = (compressed(surest_path, 0.01), compressed(paths), compressed(path_total, 1e-3))
            found += [Clue(Topic.PATHS, values) for values in (surest_path, *along)]
        return found


def _as_pairs(links: Links, places: Ints) -> Ints:
    """With nodes for ends: columns that are other entities than the rows come after them."""
    return places if links.shared else places + np.array([[0], [0], [links.shape[1]]])


def _path_counts(graph: Graph, kinds: int) -> Floats:
    """By the kinds of its two edges, the number of paths between two different nodes."""

    def meetings(groups: Ints) -> Floats:
        counts: sparse.csr_array = incidence(graph.kinds, groups, kinds).astype(float)
        return np.asarray((counts @ counts.T).toarray())

    return meetings(graph.ends) - meetings(graph.sources * len(graph.starts) + graph.ends)
