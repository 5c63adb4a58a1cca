"""The first stage of a large graph. No feature of an unlisted place needs a grid.

Seen from one of its ends, a link has a kind: its layer, or the layer's reverse, which is numbered
after all the layers. The kind and the far end together are a trait of the near end.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from kernfill.arrays import Bools, Floats, Ints
from kernfill.learners.links.grid import from_the_others
from kernfill.learners.links.recipe import (
    PAIR,
    PATHS,
    POPULARITY,
    PROFILES,
    SIDE,
    GraphRecipe,
    Recipe,
)
from kernfill.learners.links.spectral import SpectralScores
from kernfill.learners.links.stack import Links
from kernfill.numerics.linalg.associations import Associations
from kernfill.numerics.linalg.projections import trilinear
from kernfill.numerics.linalg.walks import Edges, PathRules
from kernfill.numerics.solvers.ranking import side_by_side

Block = tuple[str, Any, float]
"""A topic, places by some of its features, and their unit for `side_by_side`. The order and the
units are part of the format of a model file."""


class GraphFeatures:
    """`vectors` are those of `solvers.bilinear`, and `sides` are from `side_inputs`.

    `counts` and `expected` are kinds by nodes, and `lines` has a row of far ends for each of their
    entries. `levels` has the mean low-rank score of each layer's links.
    """

    def __init__(self, links: Links, vectors: Floats, sides: list[Any], recipe: Recipe) -> None:
        (layers, nodes, _), (layer, first, second) = links.shape, links.ones
        assert recipe.graph is not None
        self.links, self.vectors, own = links, vectors, recipe.graph
        kinds = np.append(layer, layer + layers)
        entries = kinds * nodes + np.append(first, second), np.append(second, first)
        self.lines = sparse.csr_array((kinds >= 0, entries), (2 * layers * nodes, nodes))
        self.counts = np.diff(self.lines.indptr).astype(np.int32).reshape(2 * layers, nodes)
        self.degrees, self.expected = self.counts.sum(axis=0), _expected_kinds(self.counts, own)
        self._log_degrees = np.log1p(self.degrees, dtype=np.float32)

        sizes = np.bincount(layer, minlength=layers) + 1
        returned = np.bincount(layer, links.known(links.ones[[0, 2, 1]]) > 0, layers) / sizes
        busy = np.count_nonzero(self.counts, axis=1).reshape(2, layers) + 1
        self._of_layers = np.array([*np.log([sizes, *sizes / busy]), returned], np.float32).T.copy()
        self._loops = np.log((np.bincount(layer, first == second, layers) + 0.1) / sizes)
        self.levels = np.bincount(layer, trilinear(vectors, nodes, links.ones), layers) / sizes

        apart = links.ones[:, first != second]
        direct = Edges.of(apart[1:], apart[0] + np.c_[[0, layers]], nodes, (1, 1), 0)
        steps = _steps(links, returned > own.least_returned, own)
        self._rules = [PathRules(edges, apart, own.path_prior) for edges in (direct, steps)]
        self._traits, self._associations = _associations(self.counts, entries, own)
        described = any(side is not None for side in sides)
        self._spectral = SpectralScores(links, sides, recipe) if described else None

    @cached_property
    def topics(self) -> list[str]:
        """Of each feature."""
        nowhere = np.zeros((3, 0), dtype=np.int64)
        blocks = self._blocks(nowhere, nowhere[0])
        return [topic for topic, values, _ in blocks for _ in range(values.shape[1])]

    def matrix(self, places: Ints, sides: Ints) -> Floats:
        """Places by features. See `PathRules.read` for `sides`, which change only the cost."""
        _, blocks, units = zip(*self._blocks(places, sides), strict=True)
        blocks = tuple(np.ascontiguousarray(block, dtype=np.float32) for block in blocks)
        return side_by_side(blocks, np.array(units, dtype=np.float32))

    def surest(self, side: int, nodes: Ints, layers: Ints, count: int) -> list[tuple[Ints, Floats]]:
        """`PathRules.surest` among the unlisted places: by links, and by longer paths."""
        listed = self._rules[0].edges, self.links.shape[0]
        return [rules.surest(side, nodes, layers, count, *listed) for rules in self._rules]

    def _blocks(self, places: Ints, sides: Ints) -> Iterator[Block]:
        (layers, nodes, _), (layer, first, second) = self.links.shape, places
        forth, back = layer * nodes, (layer + layers) * nodes
        lines = np.column_stack([forth + first, back + second, forth + second, back + first])
        counts, loop = self.counts.take(lines), first == second
        yield POPULARITY, self._of_layers.take(layer, axis=0), 0.0
        yield POPULARITY, counts, 1.0
        yield POPULARITY, counts[:, :2] == 0, 0.0
        yield POPULARITY, self.expected.take(lines[:, :2]), 0.0
        yield POPULARITY, self._log_degrees.take(places[1:].T), 0.0
        yield PAIR, np.column_stack([loop, loop * self._loops[layer]]), 0.0
        yield PAIR, self._rules[0].read(places, sides), 0.01
        yield PATHS, self._rules[1].read(places, sides), 0.001
        yield PROFILES, self._associations.read(first, self._traits.take(lines[:, 2])), 0.02
        yield PROFILES, self._associations.read(second, self._traits.take(lines[:, 3])), 0.02
        yield PROFILES, (trilinear(self.vectors, nodes, places) - self.levels[layer])[:, None], 0.0
        spectral = [values for _, values in self._spectral.at(places)] if self._spectral else []
        yield SIDE, np.reshape(spectral, (len(spectral), len(layer))).T, 0.0


def _associations(
    counts: Ints, entries: tuple[Ints, Ints], recipe: GraphRecipe
) -> tuple[Ints, Associations]:
    """Kinds by far ends: each trait's number, or −1 if it has too few holders to be in a rule."""
    (kinds, near), far = np.divmod(entries[0], counts.shape[1]), entries[1]
    common = np.roll(counts, len(counts) // 2, axis=0) > 1
    traits = np.cumsum(common, dtype=np.int32).reshape(common.shape) * common - 1
    own, kind_of = traits[kinds, far], np.append(np.nonzero(common)[0], -1)
    ones, shape = np.ones(int(np.sum(own >= 0)), np.float32), (counts.shape[1], len(kind_of))
    held = sparse.csr_array((ones, (near[own >= 0], own[own >= 0])), shape)
    return traits, Associations(held, kind_of, recipe.trait_prior, recipe.most_products)


def _steps(links: Links, undirected: Bools, recipe: GraphRecipe) -> Edges:
    """In a layer whose links are mostly returned, a pair is one edge, alike from both ends."""
    (layers, nodes, _), (layer, first, second) = links.shape, links.ones
    turned = undirected[layer] & (first > second)
    keys = links.keys(np.where(turned, links.ones[[0, 2, 1]], links.ones)[:, first != second])
    layer, *ends = np.unravel_index(np.unique(keys), links.shape)
    kinds = np.stack([layer, layer + layers * ~undirected[layer]])
    return Edges.of(np.stack(ends), kinds, nodes, (2, recipe.longest), recipe.most_cost)


def _expected_kinds(counts: Ints, recipe: GraphRecipe) -> Floats:
    """Kinds by nodes: whether the node's other kinds of link suggest this one, on a log scale."""
    common = np.argsort(-np.count_nonzero(counts, axis=1), kind="stable")[: recipe.most_kinds]
    has = (counts[common] > 0).astype(np.float32)
    means = has.mean(axis=1, keepdims=True)
    has -= means
    expected = np.zeros(counts.shape, dtype=np.float32)
    expected[common] = np.clip(means + from_the_others(has @ has.T, recipe.kind_ridge) @ has, 0, 1)
    return np.log1p(20 * expected)
