"""A low-rank model of a graph with layers: ComplEx (Trouillon et al., 2016), with the cubic penalty
of Lacroix et al. (2018). With complex vectors u for nodes and w for layers, a place's score is
s(l, a, b) = Re Σ_k w_lk u_ak conj(u_bk), and over the links (l, a, b) we

    minimise  Σ  log Σ_a' exp s(l, a', b) + log Σ_b' exp s(l, a, b') − 2 s(l, a, b)
                 + penalty · (‖w_l‖₃³ + ‖u_a‖₃³ + ‖u_b‖₃³)

One score serves both ends, so within a layer it estimates the log of a link's rate. Each Adagrad
step takes links of one layer. They share a weighted sample of rivals, drawn mostly from the ends
that the layer has: those hold nearly all of each sum, so a small sample does.
"""

from collections.abc import Callable, Iterator

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.numerics.linalg.compiled import compiled

_STARTING_SIZE = 1e-3
_RATE, _PENALTY = 0.2, 0.1
# More links a step make better use of BLAS, but a small layer needs several steps a pass.
_MOST_LINKS, _FEWEST_LINKS, _STEPS_PER_LAYER = 128, 32, 8
_RIVALS = 96
_STRANGER_SHARE = 0.3  # of the rivals are drawn from all nodes, so that none goes unchecked


class Factorisation:
    """`vectors` has a row for each node and then for each layer, of real and imaginary parts in
    turn. `squares` holds Adagrad's sums, so that training can go on with more links."""

    def __init__(self, nodes: int, layers: int, rank: int, rng: np.random.Generator) -> None:
        shape = nodes + layers, 2 * rank
        self.nodes, self._rng = nodes, rng
        self.vectors = _STARTING_SIZE * rng.standard_normal(shape, dtype=np.float32)
        self.squares = np.full(shape, 1e-12, dtype=np.float32)

    def among(self, nodes: Ints, layers: Ints, all_nodes: int, all_layers: int) -> "Factorisation":
        """The same, with its nodes and its layers at these positions among more."""
        grown = Factorisation(all_nodes, all_layers, self.vectors.shape[1] // 2, self._rng)
        rows = np.append(nodes, all_nodes + layers)
        grown.vectors[rows], grown.squares[rows] = self.vectors, self.squares
        return grown

    def train(self, links: Ints, passes: int, after_pass: Callable[[], None]) -> None:
        """`links` is (3, links): the layer and both ends of each."""
        order = np.argsort(links[0], kind="stable")
        layers, starts = np.unique(links[0, order], return_index=True)
        ends = dict(zip(layers, np.split(links[1:, order], starts[1:], axis=1), strict=True))
        degrees = np.bincount(links[1:].ravel(), minlength=self.nodes)
        rivals = {
            layer: [Rivals(np.bincount(own, None, self.nodes), degrees, _RIVALS) for own in both]
            for layer, both in ends.items()
        }
        slots = np.full(len(self.vectors), -1)
        for _ in range(passes):
            steps = [(layer, some) for layer, both in ends.items() for some in self._batches(both)]
            for at in self._rng.permutation(len(steps)):
                layer, some = steps[at]
                drawn = [one.draw(self._rng) for one in rivals[layer]]
                rows, slopes = gradient(self.vectors, self.nodes + layer, some, drawn, _PENALTY)
                _adagrad(self.vectors, self.squares, rows, slopes, slots, _RATE)
            after_pass()

    def _batches(self, ends: Ints) -> Iterator[Ints]:
        count = ends.shape[1]
        size = min(max(count // _STEPS_PER_LAYER, _FEWEST_LINKS), _MOST_LINKS)
        for some in np.array_split(self._rng.permutation(count), -(-count // size)):
            yield ends[:, some]


class Rivals:
    """Systematic samples of at most `size` nodes, for one end of one layer. `counts` has each
    node's links there, and `degrees` all its links."""

    def __init__(self, counts: Ints, degrees: Ints, size: int) -> None:
        weights, strangers = counts**0.75, np.sqrt(degrees)
        shares = (1 - _STRANGER_SHARE) * weights / max(weights.sum(), 1)
        shares += _STRANGER_SHARE * strangers / strangers.sum()
        self._chances = np.minimum(size * shares, 1).astype(np.float32)
        self._totals = np.cumsum(self._chances, dtype=float)

    def draw(self, rng: np.random.Generator) -> tuple[Ints, Floats]:
        """Nodes in order, and the log of the number that each stands for."""
        nodes = _at_even_steps(self._totals, rng)
        return nodes, -np.log(self._chances[nodes])


def systematic_sample(chances: Floats, rng: np.random.Generator) -> Ints:
    """The positions in a sample that includes each with its chance, of at most 1."""
    return _at_even_steps(np.cumsum(chances, dtype=float), rng)


def _at_even_steps(totals: Floats, rng: np.random.Generator) -> Ints:
    return np.searchsorted(totals, np.arange(rng.random(), totals[-1:].sum() - 1e-6), side="right")


def queries(vectors: Floats, layer: int | Ints, nodes: Ints, side: int) -> Floats:
    """For nodes as the first end (side 0) or the second, in the layers of these rows of `vectors`:
    what a far end's vector is multiplied with."""
    numbers = vectors.view(np.complex64)
    return (numbers[nodes] * (numbers[layer].conj() if side else numbers[layer])).view(np.float32)


def gradient(
    vectors: Floats, layer: int, ends: Ints, rivals: list[tuple[Ints, Floats]], penalty: float
) -> tuple[Ints, Floats]:
    """Rows of `vectors`, some repeated, and their slopes, for links (2, links) of the row `layer`.

    `rivals` holds, for each end, nodes in order and their log-weights.
    """
    numbers = vectors.view(np.complex64)
    own, turns = numbers[ends], (numbers[layer].conj(), numbers[layer])
    slopes = np.float32(3 * penalty) * np.abs(own) * own
    of_layer = np.float32(3 * penalty * ends.shape[1]) * np.abs(turns[1]) * turns[1]
    of_rivals = []
    for side, (nodes, log_weights) in enumerate(rivals):
        queries = (own[1 - side] * turns[side]).view(np.float32)
        true, others = own[side].view(np.float32), vectors[nodes]
        # Rivals by links, with each link's own end last: NumPy reduces fastest down columns.
        chances = np.empty((len(nodes) + 1, len(true)), dtype=np.float32)
        np.matmul(others, queries.T, out=chances[:-1])
        chances[:-1] += log_weights[:, None]
        chances[-1] = np.einsum("ik,ik->i", queries, true)
        places = np.searchsorted(nodes[:-1], ends[side])
        twice = np.flatnonzero(nodes[places] == ends[side])
        chances[places[twice], twice] = -np.inf
        chances -= chances.max(axis=0)
        # The floor keeps clear of subnormal numbers, which are slow.
        np.exp(np.maximum(chances, -30, out=chances), out=chances)
        chances /= chances.sum(axis=0)
        missed = chances[-1, :, None] - 1
        pulls = (chances[:-1].T @ others + missed * true).view(np.complex64)
        of_rivals.append(chances[:-1] @ queries)
        slopes[side] += (missed * queries).view(np.complex64)
        slopes[1 - side] += pulls * turns[1 - side]
        turned = (pulls * own[1 - side].conj()).sum(axis=0)
        of_layer += turned if side else turned.conj()
    rows = np.concatenate([*ends, [layer], *(nodes for nodes, _ in rivals)])
    return rows, np.vstack([*slopes.view(np.float32), of_layer.view(np.float32), *of_rivals])


@compiled
def _adagrad(
    vectors: Floats, squares: Floats, rows: Ints, slopes: Floats, slots: Ints, rate: float
) -> None:
    """One step, with the slopes of a repeated row summed first. `slots` is −1 before and after."""
    for at, row in enumerate(rows):
        if slots[row] < 0:
            slots[row] = at
        else:
            total, more = slopes[slots[row]], slopes[at]
            for k in range(len(total)):
                total[k] += more[k]
    for at, row in enumerate(rows):
        if slots[row] == at:
            slots[row] = -1
            vector, square, slope = vectors[row], squares[row], slopes[at]
            for k in range(len(vector)):
                square[k] += slope[k] * slope[k]
                vector[k] -= np.float32(rate) * slope[k] / np.sqrt(square[k])
