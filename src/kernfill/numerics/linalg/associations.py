"""Association rules between the traits of nodes: "who has this trait also has that one".

With X the nodes by their traits, C = X'X counts the nodes that two traits share. For a node and a
trait that it lacks, the evidence is in that trait's row of C, at the traits that the node has.
"""

from itertools import pairwise

import numpy as np
from scipy import sparse

from kernfill.arrays import Floats, Ints
from kernfill.numerics.linalg.compiled import compiled

FIGURES = 5
"""The greatest confidence, and the sum of their squares; the sum of the cosines between the traits;
and the greatest and the sum of those cosines, among traits of the same kind."""

_PRODUCTS_PER_BLOCK = 10_000_000


class Associations:
    """`held` is nodes by traits, of ones, and `kinds` has each trait's kind. A confidence is shrunk
    as if by `prior` more holders. The busiest nodes are left out of the counts, as far as is needed
    to stay within `most_products`."""

    def __init__(
        self, held: sparse.csr_array, kinds: Ints, prior: float, most_products: int
    ) -> None:
        sizes = np.diff(held.indptr).astype(np.int64)
        order = np.argsort(sizes, kind="stable")
        counted = order[np.cumsum(sizes[order] ** 2) <= most_products]
        holders = held[counted].T.tocsr()
        work = np.cumsum(holders @ sizes[counted].astype(float)) // _PRODUCTS_PER_BLOCK
        cuts = [0, *np.flatnonzero(np.diff(work)) + 1, len(kinds)]
        blocks, by_node = [], held[counted]
        for start, stop in pairwise(cuts):
            block = holders[start:stop] @ by_node
            block.data[block.data < 2] = 0  # one node in common is mostly chance
            block.eliminate_zeros()
            blocks.append(block.copy())
        shared = sparse.vstack(blocks, format="csr")
        self._held = held.indptr.astype(np.int64), held.indices.astype(np.uint32)
        self._shared = shared.indptr.astype(np.int64), shared.indices.astype(np.uint32), shared.data
        self._scales = (1 / np.sqrt(np.diff(holders.indptr) + prior)).astype(np.float32)
        self._kinds = kinds.astype(np.int32)

    def read(self, nodes: Ints, traits: Ints) -> Floats:
        """Pairs by `FIGURES`; zeros for a trait of −1."""
        asked = np.flatnonzero(traits >= 0)
        asked = asked[np.argsort(traits[asked], kind="stable")]
        pairs = np.array([nodes, traits], dtype=np.int64)
        return _read(self._held, self._shared, self._scales, self._kinds, pairs, asked)


@compiled
def _read(
    held: tuple[Ints, Ints],
    shared: tuple[Ints, Ints, Floats],
    scales: Floats,
    kinds: Ints,
    pairs: Ints,
    asked: Ints,
) -> Floats:
    (firsts, own), (starts, others, counts) = held, shared
    figures = np.zeros((pairs.shape[1], FIGURES), dtype=np.float32)
    row, trait = np.zeros(len(scales), dtype=np.float32), -1
    for pair in asked:
        if pairs[1, pair] != trait:
            for at in range(starts[max(trait, 0)], starts[trait + 1]):
                row[others[at]] = 0
            trait = pairs[1, pair]
            for at in range(starts[trait], starts[trait + 1]):
                row[others[at]] = counts[at]
        surest = squares = cosines = closest = alike = np.float32(0)
        for other in own[firsts[pairs[0, pair]] : firsts[pairs[0, pair] + 1]]:
            if row[other] > 0:
                scaled = row[other] * scales[other]
                sure, cosine = scaled * scales[other], scaled * scales[trait]
                surest, squares, cosines = max(surest, sure), squares + sure**2, cosines + cosine
                if kinds[other] == kinds[trait]:
                    closest, alike = max(closest, cosine), alike + cosine
        figures[pair, 0], figures[pair, 1], figures[pair, 2] = surest, squares, cosines
        figures[pair, 3], figures[pair, 4] = closest, alike
    return figures
