"""The first stage for lists of facts too large for a grid: each kernel by its leading eigenvectors.

With U and V those of the rows and the columns, and A a layer whose links are divided by the roots
of their ends' degrees, the scores are AVV', UU'A and UU'AVV', each at several ranks. They are
computed for the places asked, so memory grows with the links and entities, not their product.
"""

import math
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from kernfill.arrays import Floats, Ints
from kernfill.learners.links.grid import spectrum
from kernfill.learners.links.recipe import PROFILES, SIDE, Features, Recipe, about, compressed
from kernfill.learners.links.rules import Rules
from kernfill.learners.links.side import ENTITIES_PER_BLOCK, SideKernel
from kernfill.learners.links.stack import Links, Stack, placed, shares
from kernfill.numerics.linalg.projections import Projection, prefix_dots
from kernfill.numerics.linalg.subspace import leading_factor

_SCORES_PER_BLOCK = 1_000_000
# Each line drawn costs a score for all its columns, but few lines make a lopsided sample.
_MOST_SAMPLING_SCORES, _FEWEST_LINES, _FEWEST_PER_LINE = 60_000_000, 300, 4


def side_basis(stack: Stack, axis: int, side: SideKernel, rank: int) -> Floats:
    """The leading eigenvectors of the side information's kernel, by Nyström's method."""
    entities, members = stack.observed.entities(axis), stack.members[axis]
    vectors = spectrum(side(side.combined(side.pieces(entities))))[1][:, -rank:]
    blocks = np.split(members, range(ENTITIES_PER_BLOCK, len(members), ENTITIES_PER_BLOCK))
    spanning = np.vstack([side(side.distances(entities, block)) @ vectors for block in blocks])
    basis, strengths, _ = linalg.svd(spanning, full_matrices=False)
    return np.ascontiguousarray(basis[:, strengths > 1e-4 * strengths[0]])


class SpectralScores:
    """`sides` holds the rows' `side_basis`, then the columns' unless they are the same."""

    def __init__(self, links: Links, sides: list[Floats | None], recipe: Recipe) -> None:
        found = [_profile_basis(links, side, recipe.rank) for side in range(len(sides))]
        self._links, self._roots = links, (found[0][1], found[-1][1])
        own = [basis for basis, _ in found]
        entries = 1 / (self._roots[0][links.ones[1]] * self._roots[1][links.ones[2]])
        matrices = links.shape[0], links.ones, entries
        # Few vectors suit quiet entities, and many suit busy ones.
        ranks = [recipe.rank // 6, recipe.rank // 2, recipe.rank]
        self._projections = {PROFILES: Projection(*matrices, own, ranks)}
        if any(side is not None for side in sides):
            mixed = [one if side is None else side for one, side in zip(own, sides, strict=True)]
            self._projections[SIDE] = Projection(*matrices, mixed, [recipe.side_rank])

    def at(self, places: Ints) -> Features:
        links, (_, row, column) = self._links, places
        density = max(links.ones.shape[1], 1) / math.prod(links.shape)
        scale = self._roots[0][row] * self._roots[1][column]
        found = []
        for topic, projection in self._projections.items():
            scores = [*projection.one_sided(0, places), *projection.one_sided(1, places)]
            # With one layer, the bases are its singular vectors, and all three scores nearly agree.
            if links.shape[0] > 1 or topic == SIDE:
                scores += list(projection.two_sided(places))
            found += about(topic, *(compressed(score * scale, density) for score in scores))
            if links.shared:
                basis, ranks = projection.bases[0], projection.ranks
                products, first, second = (
                    prefix_dots(basis, one, basis, other, ranks).astype(float)
                    for one, other in ((row, column), (row, row), (column, column))
                )
                found += about(topic, *products / np.sqrt((first + 1e-12) * (second + 1e-12)))
        return found

    def rough(self, side: int, layers: Ints, ends: Ints) -> Floats:
        """For rows (side 0) or columns, each in one layer, a quick score of every far end."""
        scores = sum(one.whole_lines(side, layers, ends) for one in self._projections.values())
        return scores * self._roots[1 - side]


def _profile_basis(links: Links, side: int, rank: int) -> tuple[Floats, Floats]:
    """The leading eigenvectors of the profiles' linear kernel, and each entity's divisor.

    Profiles are scaled so that hubs do not take all the vectors.
    """
    profiles = links.profiles(side)
    degrees = profiles.sum(axis=1)
    # Without the added constant, stray small components would lead the spectrum.
    roots = np.sqrt(degrees + min(degrees.mean(), 5) + 1e-3).astype(np.float32)
    if links.shape[0] > 1 or links.directed:
        profiles = sparse.hstack([profiles, links.profiles(side, merged=True)], format="csr")
    sharers = np.bincount(profiles.indices, minlength=profiles.shape[1])
    shared = profiles[:, np.flatnonzero(sharers > 1)] if sharers.max() > 1 else profiles
    scales = sparse.diags_array(1 / np.sqrt(shared.sum(axis=0) + 2))
    scaled = (sparse.diags_array(1 / roots) @ shared @ scales).tocsr().astype(np.float32)

    def kernel_times(vectors: Floats) -> Floats:
        return scaled @ (scaled.T @ vectors)

    # Sparse graphs have flat spectra, which the square of the kernel steepens.
    factor = leading_factor(lambda vectors: kernel_times(kernel_times(vectors)), len(roots), rank)
    return factor / np.linalg.norm(factor, axis=0), roots


class CandidateSearch:
    """Finds by quick scores where the likely links lie: hard negatives, and an entity's best."""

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
        popular = shares(np.exp(rates.within[1][:-1, :-1], dtype=np.float32)) + 1 / columns

        places, weights = [], []
        height = max(1, _SCORES_PER_BLOCK // columns)
        for block in np.split(lines, range(height, line_count, height)):
            layer, row = np.divmod(block, rows)
            rough = shares(np.maximum(self.scores.rough(0, layer, row), 0))
            chances = popular[layer] + rough + shares(rough * rough)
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
        return placed(side, layer, np.full(len(keys), end), far)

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


def _greatest(values: Floats, count: int) -> Ints:
    if count >= len(values):
        return np.arange(len(values))
    return np.argpartition(values, -count)[-count:]
