"""The kernel between entities from their side information, aligned with their links."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from kernfill.arrays import Floats, Ints
from kernfill.data.observations import Entities
from kernfill.learners.links.stack import Stack
from kernfill.learners.similarity.content import described, each_content_distance
from kernfill.learners.similarity.profiles import inner_products
from kernfill.storable import stored

ENTITIES_PER_BLOCK = 1000
_SHARPNESSES = (2.0, 4.0, 8.0, 16.0, 32.0)
_EVEN_SHARE = 0.2  # of the weights goes to all pieces alike, since few entities align noisily


@stored("network.side_kernel")
@dataclass(frozen=True, eq=False)
class SideKernel:
    references: Ints
    """The entities that others are compared with: all that have cells, or the busiest."""
    weights: dict[str, float]
    """Of each piece of side information; they sum to 1. Empty if there is none."""
    sharpness: float = 0.0
    """How fast a neighbour's weight falls with its distance."""
    trust: float = 0.0
    """The share of a new entity's answer that its neighbours give; the baseline gives the rest."""
    decay: float = 2.0
    """The kernel is exp(−decay · distance), and distances have a mean of 1."""
    neighbours: int = 24
    cells_compared: int = 200
    """How many known entities answer for a new one, and how many of its cells choose them. Each
    costs predictions."""
    least_chance: float = 0.02
    """Added to the likelihood of each such cell, so that none rules a neighbour out."""

    @classmethod
    def fit(cls, stack: Stack, axis: int, most: int) -> "SideKernel":
        entities, members = stack.observed.entities(axis), stack.members[axis]
        profiles, informed = stack.profiles(axis), described(entities)[members]
        chosen = np.sort(np.lexsort((-profiles.sum(axis=1), ~informed))[:most])
        plain = cls(members[chosen], {})
        pieces = plain.pieces(entities) if informed.any() else {}
        if not pieces:
            return plain
        products = inner_products(profiles[chosen])
        weighted = replace(plain, weights=_aligned(pieces, products))
        return weighted._tuned(weighted.combined(pieces), _centred(products))

    def _tuned(self, distances: Floats, products: Floats) -> "SideKernel":
        """With the sharpness and trust at which the others best predict a reference's profile."""
        np.fill_diagonal(distances, np.inf)
        rows, trials = np.arange(len(distances))[:, None], []
        for sharpness in _SHARPNESSES:
            places, weights = self.nearest(-sharpness * distances)
            agreement = float(np.sum(weights * products[rows, places]))
            among = products[places[:, :, None], places[:, None, :]]
            size = float(np.einsum("ia,iab,ib->", weights, among, weights))
            trust = min(max(agreement / size, 0.0), 1.0) if size > 0 else 0.0
            trials.append((2 * trust * agreement - trust**2 * size, sharpness, trust))
        _, sharpness, trust = max(trials)
        return replace(self, sharpness=sharpness, trust=trust)

    def pieces(self, entities: Entities) -> dict[str, Floats]:
        """Each piece's distances between the references."""
        return dict(each_content_distance(_some(entities, self.references)))

    def combined(self, pieces: dict[str, Floats]) -> Floats:
        return np.asarray(sum(weight * pieces[name] for name, weight in self.weights.items()))

    def distances(self, entities: Entities, chosen: Ints) -> Floats:
        """The chosen entities, at most `ENTITIES_PER_BLOCK`, by the references."""
        count = len(self.references)
        pieces = each_content_distance(_some(entities, np.append(self.references, chosen)), count)
        return self.combined({name: piece[count:, :count] for name, piece in pieces})

    def __call__(self, distances: Floats) -> Floats:
        return np.exp(-self.decay * distances)

    def nearest(self, affinity: Floats) -> tuple[Ints, Floats]:
        """For each row of log-weights, its greatest few: their places, and weights of sum 1."""
        count = min(self.neighbours, affinity.shape[1])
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
    return products - means - means[:, None] + means.mean()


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
