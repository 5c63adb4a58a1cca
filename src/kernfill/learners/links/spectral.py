"""The first stage for lists of facts too large for a grid: each kernel by its leading eigenvectors.

With U and V those of the rows and the columns, and A a layer whose links are divided by the roots
of their ends' degrees, the scores are AVV', UU'A and UU'AVV', each at several ranks. They are
computed for the places asked, so memory grows with the links and entities, not their product.
"""

import math

import numpy as np
from scipy import linalg, sparse

from kernfill.arrays import Floats, Ints
from kernfill.learners.links.features import PROFILES, SIDE, Features, Recipe, about, compressed
from kernfill.learners.links.grid import spectrum
from kernfill.learners.links.side import ENTITIES_PER_BLOCK, SideKernel
from kernfill.learners.links.stack import Links, Stack
from kernfill.numerics.linalg.projections import Projection, prefix_dots
from kernfill.numerics.linalg.subspace import leading_factor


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
        return np.asarray(scaled @ (scaled.T @ vectors))

    # Sparse graphs have flat spectra, which the square of the kernel steepens.
    factor = leading_factor(lambda vectors: kernel_times(kernel_times(vectors)), len(roots), rank)
    return factor / np.linalg.norm(factor, axis=0), roots
