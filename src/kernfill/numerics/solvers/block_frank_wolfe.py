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
from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.numerics.linalg.compiled import compiled
from kernfill.numerics.solvers.frank_wolfe import relative_gap
from kernfill.numerics.solvers.solution import Solution

Oracle = Callable[[int, Floats, Floats], tuple[Floats, float]]
"""From an example, its scores and the weights: the local a_iy and loss of the worst violator."""

_STEPS_PER_VISIT = 10
_REVISITS = 3


class Parts(Protocol):
    """The map W, as a row of `coefficients` for each part: W = Σp coefficients[p] ⊗ φ(x_p)."""

    coefficients: Floats
    grams: list[Floats]
    """For each example, the kernel matrix of its own parts."""

    def scores(self, example: int) -> Floats: ...

    def add(self, example: int, change: Floats) -> None: ...


class KernelParts:
    """Parts known by their kernel matrix. Those of example i run from edges[i] to edges[i + 1]."""

    def __init__(self, gram: Floats, edges: Ints, width: int) -> None:
        self.gram = gram
        self.spans = [slice(start, stop) for start, stop in pairwise(edges.tolist())]
        self.grams = [gram[span, span].copy() for span in self.spans]
        self.coefficients: Floats = np.zeros((len(gram), width))

    def scores(self, example: int) -> Floats:
        return self.gram[self.spans[example]] @ self.coefficients

    def add(self, example: int, change: Floats) -> None:
        self.coefficients[self.spans[example]] += change


class LinearParts:
    """Parts that are rows of a dense or CSR matrix, so that W itself can be held."""

    def __init__(self, rows: Any, edges: Ints, width: int) -> None:
        self.spans = [slice(start, stop) for start, stop in pairwise(edges.tolist())]
        self.blocks = [self._dense_block(rows[span]) for span in self.spans]
        self.grams: list[Floats] = [block @ block.T for _, block in self.blocks]
        self.coefficients: Floats = np.zeros((rows.shape[0], width))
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
        self.coefficients[self.spans[example]] += change


class _Block:
    """The outputs that one example has met: sparse local vectors, with their losses and α.

    An empty slot is the true output, whose vector and loss are zero.
    """

    def __init__(self, penalty: float) -> None:
        self.places = np.zeros((4, 2), dtype=np.int32)
        self.values = np.zeros((4, 2))
        self.losses = np.zeros(4)
        self.masses = np.array([penalty, 0.0, 0.0, 0.0])

    def make_room(self, nonzeros: int) -> None:
        slots, room = self.places.shape
        more = slots // 2 if self.masses.all() else 0
        shape = slots + more, max(room, nonzeros)
        self.places, self.values = _padded(self.places, shape), _padded(self.values, shape)
        self.losses, self.masses = _padded(self.losses, shape[:1]), _padded(self.masses, shape[:1])


def _padded(array: Any, shape: tuple[int, ...]) -> Any:
    larger = np.zeros(shape, dtype=array.dtype)
    larger[tuple(map(slice, array.shape))] = array
    return larger


def solve_structured(
    parts: Parts,
    oracle: Oracle,
    shared_size: int,
    penalty: float,
    *,
    tolerance: float,
    max_passes: int,
    seed: int = 0,
) -> Solution:
    """Solve until the duality gap is at most `tolerance` times the dual objective.

    The solution's coefficients are the weights of v; W is left in `parts`.
    """
    size = len(parts.grams)
    blocks = [_Block(penalty) for _ in range(size)]
    weights = np.zeros(shared_size)
    gaps = np.zeros(size)

    def visit(examples: Ints, steps: int) -> float:
        """Measure the examples' gaps, improve them, and return the dual's gain."""
        gained = 0.0
        for example in examples.tolist():
            block, scores = blocks[example], parts.scores(example)
            vertex, loss = oracle(example, scores, weights)
            model = np.concatenate((scores.ravel(), weights))
            while (
                gap := _admit(
                    block.places, block.values, block.losses, block.masses, model, vertex, loss
                )
            ) < 0:
                block.make_room(np.count_nonzero(vertex))
            gaps[example] = gap
            if gap > 0 and steps:
                change = np.zeros(len(model))
                gained += _pairwise_steps(
                    block.places,
                    block.values,
                    block.losses,
                    block.masses,
                    model,
                    parts.grams[example],
                    scores.shape[1],
                    steps,
                    change,
                )
                parts.add(example, change[: scores.size].reshape(scores.shape))
                np.add(weights, change[scores.size :], out=weights)
        return gained

    random = np.random.default_rng(seed)
    dual, passes = 0.0, 0
    while True:
        dual += visit(random.permutation(size), _STEPS_PER_VISIT)
        passes += 1
        if passes >= max_passes or relative_gap(gaps.sum(), dual) <= tolerance:
            # Those gaps were measured while w moved. The true gap needs it to stand still.
            visit(np.arange(size), 0)
            gap = relative_gap(gaps.sum(), dual)
            if gap <= tolerance or passes >= max_passes:
                return Solution(weights, gap, passes, gap <= tolerance)
        # Most examples are soon settled, so the rest get more of the visits.
        unsettled = np.flatnonzero(gaps > 0.1 * gaps.mean())
        for _ in range(min(_REVISITS, size // max(len(unsettled), 1))):
            dual += visit(random.permutation(unsettled), _STEPS_PER_VISIT)


@compiled
def _violation(places: Ints, values: Floats, loss: float, model: Floats) -> float:
    for entry in range(len(places)):
        loss -= values[entry] * model[places[entry]]
    return loss


@compiled
def _admit(
    places: Ints,
    values: Floats,
    losses: Floats,
    masses: Floats,
    model: Floats,
    vertex: Floats,
    loss: float,
) -> float:
    """Give the vertex a slot unless it is known. Returns the block's gap, or −1 for no room."""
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
        for entry in range(places.shape[1]):
            values[free, entry] = 0.0
        entry = 0
        for place in range(len(vertex)):
            if vertex[place] != 0:
                places[free, entry], values[free, entry] = place, vertex[place]
                entry += 1
        losses[free] = loss
    return max(penalty * max(worst, known) - weighted, 0.0)


@compiled
def _pairwise_steps(
    places: Ints,
    values: Floats,
    losses: Floats,
    masses: Floats,
    model: Floats,
    gram: Floats,
    width: int,
    steps: int,
    change: Floats,
) -> float:
    """Move mass from the least to the most violated output. Returns the dual's gain."""
    direction, image = np.zeros(len(model)), np.zeros(len(model))
    gained, enough = 0.0, 0.0
    for _ in range(steps):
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
    return gained
