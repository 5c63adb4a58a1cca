"""How alike two entities are by their side information, weighted by how well it foretells links."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from kernfill.arrays import Floats, Ints
from kernfill.data.observations import Entities
from kernfill.learners.links.links import Layout
from kernfill.learners.similarity.content import content_distances, described
from kernfill.storable import stored

STAND_INS = 24
"""How many known entities answer for one that has no cell."""

_ENTITIES_PER_BLOCK = 1000
_SHARPNESSES = (2.0, 4.0, 8.0, 16.0, 32.0)
_EVEN_SHARE = 0.2
_KERNEL_DECAY = 2.0
_MOST_DENSE_ENTRIES = 30_000_000


@stored("network.likeness")
@dataclass(frozen=True, eq=False)
class Likeness:
    references: Ints
    """The entities that others are compared with: all that have cells, or the busiest."""
    weights: dict[str, float]
    """Of each piece of side information; they sum to 1. Empty if there is none."""
    sharpness: float = 0.0
    """How fast a stand-in's weight falls with its distance."""
    trust: float = 0.0
    """The share of a new entity's answer that its stand-ins give; the baseline gives the rest."""

    @classmethod
    def fit(cls, layout: Layout, axis: int, most: int) -> "Likeness":
        entities, members = layout.observed.entities(axis), layout.members[axis]
        profiles, informed = layout.profiles(axis), described(entities)[members]
        chosen = np.sort(np.lexsort((-profiles.sum(axis=1), ~informed))[:most])
        plain = cls(members[chosen], {})
        pieces = plain.pieces(entities) if informed.any() else {}
        if not pieces:
            return plain
        profiles = profiles[chosen]
        if len(chosen) * profiles.shape[1] <= _MOST_DENSE_ENTRIES:
            dense = profiles.toarray()
            products = dense @ dense.T
        else:
            products = (profiles @ profiles.T).toarray()
        weighted = replace(plain, weights=_aligned(pieces, products))
        sharpness, trust = _best_stand_ins(weighted.combined(pieces), _centred(products))
        return replace(weighted, sharpness=sharpness, trust=trust)

    def pieces(self, entities: Entities) -> dict[str, Floats]:
        """Each piece's distances between the references."""
        return content_distances(_some(entities, self.references))

    def combined(self, pieces: dict[str, Floats]) -> Floats:
        return np.asarray(sum(weight * pieces[name] for name, weight in self.weights.items()))

    def distances(self, entities: Entities, chosen: Ints) -> Iterator[tuple[Ints, Floats]]:
        """Blocks of the chosen entities, each with its distances to the references."""
        count = len(self.references)
        for start in range(0, len(chosen), _ENTITIES_PER_BLOCK):
            block = chosen[start : start + _ENTITIES_PER_BLOCK]
            pieces = content_distances(_some(entities, np.append(self.references, block)), count)
            yield (
                block,
                self.combined({name: piece[count:, :count] for name, piece in pieces.items()}),
            )


def kernel_from(distances: Floats) -> Floats:
    kernel: Floats = np.exp(-_KERNEL_DECAY * distances)
    return kernel


def nearest(affinity: Floats) -> tuple[Ints, Floats]:
    """For each row of log-weights, its greatest few: their places, and weights that sum to 1."""
    count = min(STAND_INS, affinity.shape[1])
    places = np.argpartition(-affinity, count - 1, axis=1)[:, :count]
    return places, softmax(np.take_along_axis(affinity, places, axis=1), axis=1)


def _some(entities: Entities, chosen: Ints) -> Entities:
    features = entities.features
    return Entities(
        entities.name,
        tuple(entities.ids[at] for at in chosen),
        None if features is None else features.with_codes(features.codes[chosen]),
        {name: tuple(column[at] for at in chosen) for name, column in entities.strings.items()},
        {name: matrix[np.ix_(chosen, chosen)] for name, matrix in entities.similarities.items()},
    )


def _centred(products: Floats) -> Floats:
    means = products.mean(axis=0)
    centred: Floats = products - means - means[:, None] + means.mean()
    return centred


def _aligned(pieces: dict[str, Floats], products: Floats) -> dict[str, float]:
    """The mixture of distances whose centred kernel is nearest to the profiles' cosines."""
    from scipy.optimize import nnls

    def flattened(matrix: Floats) -> Floats:
        # The diagonal agrees for every piece, and would reward those that tell all entities apart.
        matrix = matrix.copy()
        np.fill_diagonal(matrix, (matrix.sum(axis=0) - matrix.diagonal()) / (len(matrix) - 1))
        return _centred(matrix).ravel()

    lengths = np.sqrt(np.maximum(products.diagonal(), 1))
    design = np.stack([-flattened(distances) for distances in pieces.values()])
    gram = (design @ design.T).astype(float)
    root = np.linalg.cholesky(gram + (1e-3 * gram.trace() / len(gram) + 1e-9) * np.eye(len(gram)))
    target = design @ flattened(products / lengths / lengths[:, None])
    weights, _ = nnls(root.T, np.linalg.solve(root, target))
    if weights.any():
        weights *= (1 - _EVEN_SHARE) / weights.sum()
    weights += _EVEN_SHARE / len(weights)
    return dict(zip(pieces, (weights / weights.sum()).tolist(), strict=True))


def _best_stand_ins(distances: Floats, products: Floats) -> tuple[float, float]:
    """The sharpness and trust with which the others best predict each reference's own profile."""
    np.fill_diagonal(distances, np.inf)
    rows, trials = np.arange(len(distances))[:, None], []
    for sharpness in _SHARPNESSES:
        places, weights = nearest(-sharpness * distances)
        agreement = float(np.sum(weights * products[rows, places]))
        among = products[places[:, :, None], places[:, None, :]]
        size = float(np.einsum("ia,iab,ib->", weights, among, weights))
        trust = min(max(agreement / size, 0.0), 1.0) if size > 0 else 0.0
        trials.append((2 * trust * agreement - trust**2 * size, sharpness, trust))
    return max(trials)[1:]
