"""Candidate generation: where the likely links lie in a grid too large to score whole.

Quick scores guide two searches: for hard negatives to learn from, and for an entity's best cells.
"""

from functools import cached_property

import numpy as np
from scipy import sparse

from kernfill.arrays import Floats, Ints
from kernfill.learners.links.rules import Rules
from kernfill.learners.links.spectral import SpectralScores
from kernfill.learners.links.stack import Links

_SCORES_PER_BLOCK = 1_000_000
# Each line drawn costs a score for all its columns, but few lines make a lopsided sample.
_MOST_SAMPLING_SCORES, _FEWEST_LINES, _FEWEST_PER_LINE = 60_000_000, 300, 4


class CandidateSearch:
    def __init__(self, links: Links, rules: Rules, scores: SpectralScores) -> None:
        self.links, self.rules, self.scores = links, rules, scores
        graph, rows = rules.graph, links.shape[1]
        nodes, counts = len(graph.degrees), np.ones(len(graph.ends), dtype=np.float32)
        steps = sparse.csr_array((counts, (graph.sources, graph.ends)), (nodes, nodes))
        # From rows to columns, and back: the number of links between each two, either way.
        self._steps = (steps, steps) if links.shared else (steps[:rows, rows:], steps[rows:, :rows])

    def sample(self, count: int, rng: np.random.Generator) -> tuple[Ints, Floats]:
        """About `count` places, the likely ones more often, and the number that each stands for.

        A row is drawn in a layer, and then a few of its columns: uniformly, by popularity, by the
        low-rank score and its square, and among the row's neighbours and theirs.
        """
        (_, rows, columns), rates = self.links.shape, self.links.rates
        affordable = max(_MOST_SAMPLING_SCORES // columns, _FEWEST_LINES)
        line_count = max(1, min(count // _FEWEST_PER_LINE, affordable))
        per_line = -(-count // line_count)
        busy = np.exp(rates.of_lines(0)).ravel()
        line_chance = 0.8 * busy / busy.sum() + 0.2 / len(busy)
        lines = np.sort(rng.choice(len(busy), line_count, p=line_chance))
        popular = _shares(np.exp(rates.within[1][:-1, :-1], dtype=np.float32)) + 1 / columns

        places, weights = [], []
        height = max(1, _SCORES_PER_BLOCK // columns)
        for block in np.split(lines, range(height, line_count, height)):
            layer, row = np.divmod(block, rows)
            rough = _shares(np.maximum(self.scores.rough(0, layer, row), 0))
            chances = popular[layer] + rough + _shares(rough * rough)
            for near in self._nearby(0, row):
                at = np.repeat(np.arange(len(block)), np.diff(near.indptr))
                chances[at, near.indices] += near.data / near.sum(axis=1)[at]
            for line, chance in zip(block, chances, strict=True):
                totals = np.cumsum(chance, dtype=float)
                spots = (np.arange(per_line) + rng.random(per_line)) * (totals[-1] / per_line)
                column = np.minimum(np.searchsorted(totals, spots), columns - 1)
                places.append(np.stack(np.broadcast_arrays(*divmod(line, rows), column)))
                draws = line_count * line_chance[line] * per_line
                weights.append(totals[-1] / (draws * chance[column]))
        return np.hstack(places), np.concatenate(weights)

    def best(self, side: int, end: int, each: int) -> Ints:
        """The places of one row (side 0) or column that are among the best by some quick score."""
        layers, length = self.links.shape[0], self.links.shape[2 - side]
        neighbours, walks = self._nearby(side, np.array([end]))
        # The entity's own links score best of all, and are of no use.
        wanted = each + int(neighbours.sum())
        height = max(1, _SCORES_PER_BLOCK // length)
        keys, scores = [], []
        for block in np.split(np.arange(layers), range(height, layers, height)):
            rough = self.scores.rough(side, block, np.full(len(block), end)).ravel()
            chosen = _greatest(rough, each + wanted)
            keys.append(block[0] * length + chosen)
            scores.append(rough[chosen])
        found = [np.concatenate(keys)[_greatest(np.concatenate(scores), each + wanted)]]
        found.append(self._most_popular[side][:wanted])

        near = np.union1d(neighbours.indices, walks.indices[_greatest(walks.data, 2 * wanted)])
        close = np.add.outer(np.arange(layers) * length, near).ravel()
        if layers > 1:
            _, surest, _, surest_path, _, total = self.rules.figures(self._places(side, end, close))
            close = close[
                np.concatenate([_greatest(by, wanted) for by in (surest, surest_path, total)])
            ]
        return self._places(side, end, np.unique(np.concatenate([*found, close])))

    def _places(self, side: int, end: int, keys: Ints) -> Ints:
        layer, far = np.divmod(keys, self.links.shape[2 - side])
        own = np.full(len(keys), end)
        return np.stack([layer, far, own] if side else [layer, own, far])

    @cached_property
    def _most_popular(self) -> list[Ints]:
        """For rows and for columns, the keys of the far ends in all layers, busiest first."""
        return [
            np.argsort(-self.links.rates.of_lines(far).ravel(), kind="stable") for far in (1, 0)
        ]

    def _nearby(self, side: int, ends: Ints) -> tuple[sparse.csr_array, sparse.csr_array]:
        """For each end, its neighbours; and where a random walk from it is after two steps."""
        steps = self._steps[side]
        neighbours = steps[ends]
        if not self.rules.indirect.size:
            return neighbours, sparse.csr_array(neighbours.shape, dtype=np.float32)
        leaving = neighbours.copy()
        leaving.data /= self.rules.graph.degrees[leaving.indices]
        return neighbours, leaving @ steps


def _shares(weights: Floats) -> Floats:
    weights /= weights.sum(axis=1, keepdims=True) + np.float32(1e-30)
    return weights


def _greatest(values: Floats, count: int) -> Ints:
    if count >= len(values):
        return np.arange(len(values))
    return np.argpartition(values, -count)[-count:]
