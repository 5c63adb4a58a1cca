"""Where the likely links of a large graph lie: hard negatives, and each node's best places.

A line is a node in a layer, as the first end of its places (side 0) or as the second.
"""

from functools import cached_property

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.learners.links.graph.features import GraphFeatures
from kernfill.learners.links.stack import Links, placed, shares
from kernfill.numerics.solvers.bilinear import Rivals, queries, systematic_sample

# A line's rivals are drawn from so many nodes and ends of paths. More give steadier weights.
_POOL, _NOMINEES = 1000, 60
_LINES_PER_POOL, _PLACES_PER_LINE = 256, 16
_MOST_WALKED_DEGREE = 200  # a hub has many lines and many paths, so the pool alone serves it
_COMMON_TRAITS = 6000  # each costs every node a product, and may be its best place

Drawn = tuple[Ints, Ints, Floats]
"""Each place's line, the places, and the number of places that each stands for."""


class GraphSearch:
    def __init__(self, features: GraphFeatures) -> None:
        self._features = features
        self._layers, self._nodes, _ = features.links.shape

    def rivals(
        self,
        side: int,
        layers: Ints,
        nodes: Ints,
        hidden: Links,
        count: int,
        rng: np.random.Generator,
    ) -> Drawn:
        """Up to `count` places of each line that are neither listed nor `hidden`, the likely ones
        more often: half among the ends of paths, and half by the low-rank score and popularity."""
        near, far, sure = self._nominees(side, layers, nodes)
        chances = np.minimum(count / 2 * sure / np.bincount(near, sure)[near], 1)
        drawn = systematic_sample(chances, rng)
        found: list[tuple[Ints, Ints, Floats]] = [(near[drawn], far[drawn], 1 / chances[drawn])]

        kinds, counts = layers + side * self._layers, self._features.counts
        listed = self._features.lines[kinds * self._nodes + nodes].tocoo().coords
        taken = np.hstack([listed, (near, far)])
        taken = taken[:, np.argsort(layers[taken[0]], kind="stable")]
        cuts = np.searchsorted(layers[taken[0]], np.arange(self._layers + 1))
        for layer in np.unique(layers):
            pools = Rivals(counts[layer + self._layers * (1 - side)], self._features.degrees, _POOL)
            own, excluded = np.flatnonzero(layers == layer), taken[:, cuts[layer] : cuts[layer + 1]]
            for lines in np.array_split(own, -(-len(own) // _LINES_PER_POOL)):
                asking = queries(self._features.vectors, self._nodes + layer, nodes[lines], side)
                found.append(self._from_pool(lines, asking, pools, excluded, count / 2, rng))

        line, far, weights = map(np.concatenate, zip(*found, strict=True))
        places = placed(side, layers[line], nodes[line], far)
        false = np.isnan(hidden.known(places)) & hidden.possible(places)
        return line[false], places[:, false], weights[false]

    def sample(self, hidden: Links, count: int, rng: np.random.Generator) -> Drawn:
        """About `count` places that are neither listed nor `hidden`, which stand for all such."""
        counts, expected = self._features.counts[: self._layers], self._features.expected
        # Links go missing where there are many, and where a node lacks a kind that it should have.
        due = shares(np.expm1(expected[: self._layers]) + 1e-3) * counts.sum(axis=1, keepdims=True)
        chances = (counts + due).ravel() / (2.2 * counts.sum()) + 0.1 / counts.size
        chances *= max(count / _PLACES_PER_LINE, 1)
        lines = systematic_sample(np.minimum(chances, 1, out=chances), rng)
        line, places, weights = self.rivals(
            0, *np.divmod(lines, self._nodes), hidden, _PLACES_PER_LINE, rng
        )
        return line, places, weights / chances[lines[line]]

    def best(self, side: int, nodes: Ints, count: int) -> tuple[Ints, Ints]:
        """Of each node, the `count` places that each kind of rule favours most, and as many by the
        low-rank score. Gives each place's position in `nodes`, and the places; some come twice."""
        features, (layer, far, vectors) = self._features, self._common_traits[side]
        found = [one[0] for one in features.surest(side, nodes, np.full(len(nodes), -1), count)]
        scores = features.vectors[nodes] @ vectors.T
        due = features.expected[side * self._layers :][: self._layers, nodes].T - features.levels
        scores += due.astype(np.float32)[:, layer]
        for position, own in enumerate(scores):
            # The node's own links score best of all, and are of no use.
            wanted = min(count + features.degrees[nodes[position]], len(own))
            best = np.argpartition(own, -wanted)[-wanted:]
            found.append(np.stack([np.full(wanted, position), layer[best], far[best]]))
        position, layer, far = np.hstack(found)
        return position, placed(side, layer, nodes[position], far)

    @cached_property
    def _common_traits(self) -> list[tuple[Ints, Ints, Floats]]:
        """For each side: layers, far ends, and what a node's vector is multiplied with for each."""
        found = []
        for side, counts in enumerate(np.split(self._features.counts, 2)[::-1]):
            held = np.flatnonzero(counts)
            held = held[np.argsort(-counts.ravel()[held], kind="stable")[:_COMMON_TRAITS]]
            layer, far = np.divmod(held, self._nodes)
            vectors = queries(self._features.vectors, self._nodes + layer, far, 1 - side)
            found.append((layer, far, vectors))
        return found

    def _nominees(self, side: int, layers: Ints, nodes: Ints) -> tuple[Ints, Ints, Floats]:
        """The unlisted places that rules favour: each one's line, its far end, and its merit."""
        walked = np.flatnonzero(self._features.degrees[nodes] <= _MOST_WALKED_DEGREE)
        found = self._features.surest(side, nodes[walked], layers[walked], _NOMINEES)
        (line, _, far), sure = (np.hstack(part) for part in zip(*found, strict=True))
        keys, group = np.unique(walked[line] * self._nodes + far, return_inverse=True)
        return *np.divmod(keys, self._nodes), np.asarray(np.bincount(group, sure), dtype=float)

    def _from_pool(
        self,
        lines: Ints,
        asking: Floats,
        pools: Rivals,
        excluded: Ints,
        count: float,
        rng: np.random.Generator,
    ) -> tuple[Ints, Ints, Floats]:
        """Lines of one layer share a weighted sample of the nodes, and each draws from that.

        `excluded` is (2, places): lines and far ends. Gives lines, far ends and weights.
        """
        pool, log_weights = pools.draw(rng)
        scores = asking @ self._features.vectors[pool].T + log_weights
        row, column = (
            np.searchsorted(a[:-1], b) for a, b in zip((lines, pool), excluded, strict=True)
        )
        here = (lines[row] == excluded[0]) & (pool[column] == excluded[1])
        scores[row[here], column[here]] = -1e9
        likely = np.exp(np.maximum(scores - scores.max(axis=1, keepdims=True), -30))
        weights = np.exp(log_weights)
        chances = 0.7 * shares(likely) + 0.15 * (weights / weights.sum() + 1 / len(pool))
        chances = np.minimum(count * chances, 1)
        chances[row[here], column[here]] = 0
        row, column = np.divmod(systematic_sample(chances.ravel(), rng), len(pool))
        return lines[row], pool[column], weights[column] / chances[row, column]
