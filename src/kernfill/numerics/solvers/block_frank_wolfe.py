"""The structured SVM (thesis 5.37, 5.41) by block-coordinate Frank-Wolfe.

    minimise ½‖w‖² + C Σi max_y (loss_iy − <w, a_iy>)

Here a_iy = Ψ(xi, yi) − Ψ(xi, y), which slack rescaling also multiplies by the loss. The dual is

    maximise Σ α_iy loss_iy − ½‖w‖²   where w = Σ α_iy a_iy,  α ≥ 0,  Σy α_iy = C for each i.

A visit to example i asks an oracle for its most violated output, the Frank-Wolfe vertex of its
block (Lacoste-Julien et al. 2013), and then takes pairwise steps with an exact line search among
the outputs that the block has met (Osokin et al. 2016).

An example has parts x_p, and Ψ = (Σp φ(x_p) ⊗ u_p, v). A *local* vector lists the rows u_p and then
v. The model's local vector lists the scores W φ(x_p) and then the weights of v, so that the plain
product of two local vectors is <w, Ψ>.
"""

from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.numerics.linalg.compiled import compiled
from kernfill.numerics.solvers.frank_wolfe import relative_gap
from kernfill.numerics.solvers.solution import Solution

Oracle = Callable[[int, Floats, Floats], tuple[Floats, float]]
"""From an example, its scores and the weights: the local a_iy and loss of the worst violator."""

# Steps and revisits are cheap beside the oracle, but gain little once the other examples move.
_STEPS_PER_VISIT = 10
_REVISITS = 3


class Parts:
    """The map W = Σp coefficients[p] ⊗ φ(x_p), from the parts' kernel matrix (parts, parts).

    Example i's parts run from edges[i] to edges[i + 1], and `grams[i]` is their kernel matrix.
    """

    def __init__(self, matrix: Any, edges: Ints, width: int) -> None:
        self.matrix = matrix
        self.spans = [slice(start, stop) for start, stop in pairwise(edges.tolist())]
        self.coefficients: Floats = np.zeros((matrix.shape[0], width))

    @cached_property
    def grams(self) -> list[Floats]:
        return [self.matrix[span, span].copy() for span in self.spans]

    def scores(self, example: int) -> Floats:
        return self.matrix[self.spans[example]] @ self.coefficients

    def add(self, example: int, change: Floats) -> None:
        self.coefficients[self.spans[example]] += change


class LinearParts(Parts):
    """From the parts as rows (parts, features), dense or CSR, so that W itself can be held."""

    def __init__(self, rows: Any, edges: Ints, width: int) -> None:
        super().__init__(rows, edges, width)
        self.blocks = [self._dense_block(rows[span]) for span in self.spans]
        self.grams = [block @ block.T for _, block in self.blocks]
        self.weights = np.zeros((rows.shape[1], width))

    @staticmethod
    def _dense_block(rows: Any) -> tuple[Ints | slice, Floats]:
        if isinstance(rows, np.ndarray):
            return slice(None), rows
        columns = np.unique(rows.indices)
        return columns, rows[:, columns].toarray()

    def scores(self, example: int) -> Floats:
        columns, block = self.blocks[example]
        return block @ self.weights[columns]

    def add(self, example: int, change: Floats) -> None:
        columns, block = self.blocks[example]
        self.weights[columns] += block.T @ change
        super().add(example, change)


class _Block(NamedTuple):
    """The outputs that one example has met: sparse local vectors, with their losses and α.

    An empty slot is the true output, whose vector and loss are zero.
    """

    places: Ints  # (slots, nonzeros), as `values` is
    values: Floats
    losses: Floats  # (slots,), as `masses` is
    masses: Floats

    def with_room(self, nonzeros: int) -> "_Block":
        slots, room = self.places.shape
        more = (0, slots // 2 if self.masses.all() else 0), (0, max(nonzeros - room, 0))
        arrays: list[Any] = [np.pad(array, more[: array.ndim]) for array in self]
        return _Block(*arrays)


def solve_structured(
    parts: Parts,
    oracle: Oracle,
    shared_size: int,
    penalty: float,
    tolerance: float,
    max_passes: int,
    seed: int = 0,
) -> Solution:
    """Solve until the duality gap is at most `tolerance` times the dual objective.

    The solution's coefficients are the weights of v; W is left in `parts`.
    """
    size = len(parts.grams)
    blocks = [
        _Block(np.zeros((4, 2), np.int32), np.zeros((4, 2)), np.zeros(4), penalty * np.eye(4)[0])
        for _ in range(size)
    ]
    weights = np.zeros(shared_size)
    gaps = np.zeros(size)

    def visit(examples: Ints, improve: bool = True) -> float:
        """Measure the examples' gaps, improve them, and return the dual's gain."""
        gained = 0.0
        for example in examples.tolist():
            block, scores = blocks[example], parts.scores(example)
            vertex, loss = oracle(example, scores, weights)
            model = np.concatenate((scores.ravel(), weights))
            while (gap := _admit(block, model, vertex, loss)) < 0:
                block = blocks[example] = block.with_room(np.count_nonzero(vertex))
            gaps[example] = gap
            if gap > 0 and improve:
                gain, change = _pairwise_steps(block, model, parts.grams[example], scores.shape[1])
                gained += gain
                parts.add(example, change[: scores.size].reshape(scores.shape))
                np.add(weights, change[scores.size :], out=weights)
        return gained

    random = np.random.default_rng(seed)
    dual, passes = 0.0, 0
    while True:
        dual += visit(random.permutation(size))
        passes += 1
        if passes >= max_passes or relative_gap(gaps.sum(), dual) <= tolerance:
            # Those gaps were measured while w moved. The true gap needs it to stand still.
            visit(np.arange(size), improve=False)
            gap = relative_gap(gaps.sum(), dual)
            if gap <= tolerance or passes >= max_passes:
                return Solution(weights, gap, passes, gap <= tolerance)
        # Most examples are soon settled, so the rest get more of the visits.
        unsettled = np.flatnonzero(gaps > 0.1 * gaps.mean())
        for _ in range(min(_REVISITS, size // max(len(unsettled), 1))):
            dual += visit(random.permutation(unsettled))


@compiled
def _violation(places: Ints, values: Floats, loss: float, model: Floats) -> float:
    for entry in range(len(places)):
        loss -= values[entry] * model[places[entry]]
    return loss


@compiled
def _admit(block: _Block, model: Floats, vertex: Floats, loss: float) -> float:
    """Give the vertex a slot unless it is known. Returns the block's gap, or −1 for no room."""
    places, values, losses, masses = block
    worst, nonzeros = loss, 0
    for place in range(len(vertex)):
        worst -= vertex[place] * model[place]
        nonzeros += vertex[place] != 0
    known, weighted, penalty = -np.inf, 0.0, 0.0
    free, least = -1, np.inf
    for slot in range(len(masses)):
        violation = _violation(places[slot], values[slot], losses[slot], model)
        known = max(known, violation)
        weighted += masses[slot] * violation
        penalty += masses[slot]
        if masses[slot] == 0 and violation < least:
            free, least = slot, violation
    if worst > known + 1e-12 * loss:
        if free < 0 or nonzeros > places.shape[1]:
            return -1.0
        values[free] = 0.0
        entry = 0
        for place in range(len(vertex)):
            if vertex[place] != 0:
                places[free, entry], values[free, entry] = place, vertex[place]
                entry += 1
        losses[free] = loss
    return max(penalty * max(worst, known) - weighted, 0.0)


@compiled
def _pairwise_steps(block: _Block, model: Floats, gram: Floats, width: int) -> tuple[float, Floats]:
    """Move mass from the least to the most violated output: the dual's gain, and Σ α a's change."""
    places, values, losses, masses = block
    direction, image, change = np.zeros(len(model)), np.zeros(len(model)), np.zeros(len(model))
    gained, enough = 0.0, 0.0
    for _ in range(_STEPS_PER_VISIT):
        toward, away, most, least = 0, 0, -np.inf, np.inf
        for slot in range(len(masses)):
            violation = _violation(places[slot], values[slot], losses[slot], model)
            if violation > most:
                toward, most = slot, violation
            if violation < least and masses[slot] > 0:
                away, least = slot, violation
        slope = most - least
        if not slope > enough:
            break
        enough = max(enough, 0.05 * slope)
        for entry in range(places.shape[1]):
            direction[places[toward, entry]] += values[toward, entry]
            direction[places[away, entry]] -= values[away, entry]
        # The image is what a unit step does to the model: (gram ⊗ I) on the parts, I on the rest.
        for place in range(len(model)):
            image[place] = direction[place] if place >= len(gram) * width else 0.0
        for place in range(len(gram) * width):
            if direction[place] != 0:
                part, column = divmod(place, width)
                for other in range(len(gram)):
                    image[other * width + column] += gram[part, other] * direction[place]
        curvature = 0.0
        for place in range(len(model)):
            curvature += direction[place] * image[place]
        step = masses[away] if curvature * masses[away] <= slope else slope / curvature
        masses[away] -= step
        masses[toward] += step
        gained += step * (slope - 0.5 * step * curvature)
        for place in range(len(model)):
            model[place] += step * image[place]
            change[place] += step * direction[place]
            direction[place] = 0.0
    return gained, change
