"""The first stage for lists of facts too large for a grid: each kernel by its leading eigenvectors.

With U and V those of the rows and the columns, and A a layer whose links are divided by the roots
of their ends' degrees, the scores are AVV', UU'A and UU'AVV', each at several ranks. They are
computed for the places asked, so memory grows with the links and entities, not their product.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from kernfill.arrays import Floats, Ints
from kernfill.learners.links.clues import Clue, Topic, compressed
from kernfill.learners.links.likeness import Likeness, kernel_from
from kernfill.learners.links.links import Layout, Links
from kernfill.learners.links.plan import Plan
from kernfill.learners.links.smoothers import spectrum
from kernfill.numerics.linalg.projections import ProjectedLines, cosines, two_sided
from kernfill.numerics.linalg.subspace import leading_factor

_SIDE_RANK = 32


def side_basis(layout: Layout, axis: int, likeness: Likeness) -> Floats | None:
    """The leading eigenvectors of the side information's kernel, by Nyström's method."""
    if not likeness.weights:
        return None
    entities = layout.observed.entities(axis)
    _, vectors = spectrum(kernel_from(likeness.combined(likeness.pieces(entities))))
    blocks = likeness.distances(entities, layout.members[axis])
    spanning = np.vstack([kernel_from(block) @ vectors[:, -_SIDE_RANK:] for _, block in blocks])
    basis, strengths, _ = linalg.svd(spanning, full_matrices=False)
    return np.ascontiguousarray(basis[:, strengths > 1e-4 * strengths[0]])


@dataclass(frozen=True, eq=False)
class _Projection:
    """The layers as seen through one basis for rows and one for columns."""

    topic: Topic
    ranks: Ints
    """Where the scores are read off: few vectors suit quiet entities, many suit busy ones."""
    bases: tuple[Floats, Floats]
    lines: tuple[ProjectedLines, ProjectedLines]
    cores: Floats

    @classmethod
    def of(
        cls, topic: Topic, ranks: list[int], bases: list[Floats], stacks: list[sparse.csr_array]
    ) -> "_Projection":
        sized = [_of_width(basis, ranks[-1]) for basis in bases]
        left, right = sized[0], sized[-1]
        starts = range(0, stacks[0].shape[0], len(left))
        cores = [_core(left, stacks[0][start : start + len(left)], right) for start in starts]
        lines = ProjectedLines.of(stacks[0], right), ProjectedLines.of(stacks[1], left)
        return cls(topic, np.array(ranks), (left, right), lines, np.stack(cores))


@dataclass(frozen=True, eq=False)
class SpectralScores:
    links: Links
    roots: tuple[Floats, Floats]
    projections: list[_Projection]

    @classmethod
    def of(cls, links: Links, sides: list[Floats | None], plan: Plan) -> "SpectralScores":
        """`sides` holds the rows' `side_basis`, then the columns' unless they are the same."""
        layers, rows, columns = links.shape
        layer, row, column = links.ones
        found = [_profile_basis(links, side, plan.rank) for side in range(len(sides))]
        own, roots = [basis for basis, _ in found], (found[0][1], found[-1][1])
        entries = 1 / (roots[0][row] * roots[1][column])
        stacks = [
            sparse.csr_array((entries, (layer * rows + row, column)), (layers * rows, columns)),
            sparse.csr_array((entries, (layer * columns + column, row)), (layers * columns, rows)),
        ]
        ranks = [plan.rank // 6, plan.rank // 2, plan.rank]
        projections = [_Projection.of(Topic.PROFILES, ranks, own, stacks)]
        if any(side is not None for side in sides):
            mixed = [one if side is None else side for one, side in zip(own, sides, strict=True)]
            projections.append(_Projection.of(Topic.SIDE, [_SIDE_RANK], mixed, stacks))
        return cls(links, roots, projections)

    def clues(self, places: Ints) -> list[Clue]:
        links, places = self.links, np.ascontiguousarray(places)
        (layers, rows, columns), (layer, row, column) = links.shape, places
        density = max(links.ones.shape[1], 1) / links.size
        scale = self.roots[0][row] * self.roots[1][column]
        found = []
        for projection in self.projections:
            (left, right), ranks = projection.bases, projection.ranks
            scores = [
                *projection.lines[0].entries(layer * rows + row, column, ranks),
                *projection.lines[1].entries(layer * columns + column, row, ranks),
            ]
            # With one layer, the bases are its singular vectors, and all three scores nearly agree.
            if layers > 1 or projection.topic == Topic.SIDE:
                scores += list(two_sided(left, projection.cores, right, places, ranks))
            figures = [compressed(score * scale, density) for score in scores]
            if links.shared:
                figures += list(cosines(left, row, column, ranks))
            found += [Clue(projection.topic, values) for values in figures]
        return found

    def rough(self, side: int, layers: Ints, ends: Ints) -> Floats:
        """For rows (side 0) or columns, each in one layer, a quick score of every far end."""
        queries = []
        for projection in self.projections:
            near, lines = projection.bases[side], projection.lines[side]
            query = lines.matrix[layers * len(near) + ends] @ lines.basis
            for line, (layer, end) in enumerate(zip(layers, ends, strict=True)):
                core = projection.cores[layer]
                query[line] += core @ near[end] if side else near[end] @ core
            query *= sum(np.arange(near.shape[1]) < rank for rank in projection.ranks)
            queries.append(query)
        scores: Floats = queries[0] @ self.projections[0].bases[1 - side].T
        for query, projection in zip(queries[1:], self.projections[1:], strict=True):
            scores += query @ projection.bases[1 - side].T
        scores *= self.roots[1 - side]
        return scores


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


def _of_width(basis: Floats, width: int) -> Floats:
    padded = np.pad(basis[:, :width], ((0, 0), (0, max(width - basis.shape[1], 0))))
    return np.ascontiguousarray(padded, dtype=np.float32)


def _core(left: Floats, layer: sparse.csr_array, right: Floats) -> Floats:
    used = np.flatnonzero(np.diff(layer.indptr))
    core: Floats = left[used].T @ (layer[used] @ right)
    return core
