"""Rule mining: how often a layer's link goes with another link, or a path, between its ends.

A rule says "if (a, b) is linked in layer 1, or (b, a) is, then (a, b) is in layer 2", or "if a
reaches b by a step in layer 1 and a step in layer 2, then (a, b) is linked in layer 3". Its
confidence is the share of its cases in which it holds.
"""

import math

import numpy as np
from scipy import sparse

from kernfill.arrays import Floats, Ints
from kernfill.learners.links.recipe import PAIR, PATHS, Features, Recipe, about, compressed
from kernfill.learners.links.stack import Links, incidence
from kernfill.numerics.linalg.paths import Graph


class Rules:
    """Confidences are in `direct`, layers by the kind of an edge, and in `indirect`, layers by the
    kinds of two edges. The latter is empty if paths are not followed."""

    def __init__(self, links: Links, recipe: Recipe) -> None:
        paths, (prior_links, prior_paths) = recipe.paths, recipe.rule_priors
        layers, rows, columns = links.shape
        ones = _as_pairs(links, links.ones)
        ones = ones[:, ones[1] != ones[2]]
        ones = ones[:, np.argsort(ones[1], kind="stable")]
        layer, first, second = ones
        sizes = np.bincount(layer, minlength=layers)
        # Where layers are too many for a table of rules, the smallest count as one kind of edge.
        count = min(layers, math.isqrt(recipe.rule_entries // layers) // 2 + 1)
        kind_of = np.minimum(np.argsort(np.argsort(-sizes, kind="stable")), count - 1)
        kinds, nodes = kind_of[layer], rows if links.shared else rows + columns
        if not links.symmetric:
            first, second = np.append(first, second), np.append(second, first)
            kinds, count = np.append(kinds, kinds + count), 2 * count
        graph = Graph(first, second, kinds, nodes)

        direct = np.zeros((layers, count), dtype=np.float32)
        indirect = np.zeros((layers if paths else 0, count, count), dtype=np.float32)
        if paths or layers > 1 or links.shared:
            graph.count(ones, direct, indirect)
            direct[np.arange(layers), kind_of] -= sizes
        direct += (prior_links * sizes / (rows * columns))[:, None]
        direct /= np.bincount(kinds, minlength=count) + prior_links
        if paths:
            indirect /= _path_counts(graph, count) + prior_paths
        returned = links.known(ones[[0, 2, 1]]) > 0 if links.directed else 0 * layer
        self._reciprocity = np.bincount(layer, returned, layers) / (sizes + 1)
        self.links, self.graph, self.direct, self.indirect = links, graph, direct, indirect

    def figures(self, places: Ints) -> Floats:
        return self.graph.read(_as_pairs(self.links, places), self.direct, self.indirect)

    def at(self, places: Ints) -> Features:
        links = self.links
        if links.shape[0] == 1 and not links.shared:
            return []
        edges, surest, total, surest_path, paths, path_total = self.figures(places)
        found = []
        if links.shape[0] > 1:
            mean = total / np.maximum(edges, 1)
            found += about(PAIR, np.log1p(edges), surest, compressed(surest), mean)
        if links.directed:
            reverse = (links.known(places[[0, 2, 1]]) > 0) & (places[1] != places[2])
            usual = self._reciprocity[places[0]]
            found += about(PAIR, 1.0 * reverse, usual, reverse * usual)
        if links.shared and links.loops:
            found += about(PAIR, 1.0 * (places[1] == places[2]))
        if self.indirect.size:
            along = compressed(surest_path, 0.01), compressed(paths), compressed(path_total, 1e-3)
            found += about(PATHS, surest_path, *along)
        return found


def _as_pairs(links: Links, places: Ints) -> Ints:
    """With nodes for ends: columns that are other entities than the rows come after them."""
    return places if links.shared else places + np.array([[0], [0], [links.shape[1]]])


def _path_counts(graph: Graph, kinds: int) -> Floats:
    """By the kinds of its two edges, the number of paths between two different nodes."""

    def meetings(groups: Ints) -> Floats:
        counts: sparse.csr_array = incidence(graph.kinds, groups, kinds).astype(float)
        return (counts @ counts.T).toarray()

    return meetings(graph.ends) - meetings(graph.sources * len(graph.degrees) + graph.ends)
