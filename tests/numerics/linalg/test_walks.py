"""Rules on paths and on traits, against counting every case."""

from collections import defaultdict

import numpy as np
from scipy import sparse

from kernfill.numerics.linalg.associations import Associations
from kernfill.numerics.linalg.walks import Edges, PathRules

NODES, LAYERS, MOST_COST, PRIOR = 14, 2, 20, 3.0


def every_path(links):
    """Each one's ends, kinds, three weights and cost."""
    steps = defaultdict(list)
    for layer, first, second in links.T:
        steps[first].append((layer, second))
        steps[second].append((layer + LAYERS, first))

    def chance(node, kind):
        return 1 / sum(own == kind for own, _ in steps[node])

    def extended(nodes, kinds, weights, cost):
        if len(kinds) >= 2:
            yield nodes[0], nodes[-1], kinds, weights, cost
        cost *= len(steps[nodes[-1]]) - 1 if kinds else 1
        for kind, end in steps[nodes[-1]] if len(kinds) < 3 and cost <= MOST_COST else ():
            if end not in nodes:
                own = 1, chance(nodes[-1], kind), chance(end, (kind + LAYERS) % (2 * LAYERS))
                yield from extended((*nodes, end), (*kinds, kind), weights * own, cost)

    return [path for node in range(NODES) for path in extended((node,), (), np.ones(3), 1)]


def test_path_figures_equal_those_of_every_path_from_either_end():
    links = np.unique(
        np.random.default_rng(0).integers([LAYERS, NODES, NODES], size=(40, 3)), axis=0
    ).T
    links = links[:, links[1] != links[2]]
    listed, paths = set(map(tuple, links.T)), every_path(links)
    totals, hits, pairs = defaultdict(float), defaultdict(float), defaultdict(set)
    for first, second, kinds, weights, _ in paths:
        totals[kinds] += weights
        for layer in (layer for layer in range(LAYERS) if (layer, first, second) in listed):
            hits[layer, kinds] += weights
            pairs[layer, kinds].add((first, second))
    expected = np.zeros((LAYERS, NODES, NODES, 3, 5))
    for first, second, kinds, weights, cost in paths:
        for layer in range(LAYERS):
            shrunk = totals[kinds][0] / (totals[kinds][0] + PRIOR) * (len(pairs[layer, kinds]) > 1)
            sure = hits[layer, kinds] / totals[kinds] * shrunk
            for own in (expected[layer, first, second, row] for row in (len(kinds) - 2, 2)):
                own[:] = max(own[0], sure[0]), *own[1:4] + sure * weights, own[4] + 1 / cost
    assert expected[..., :2, 0].any(axis=(0, 1, 2)).all()

    edges = Edges.of(links[1:], links[0] + np.c_[[0, LAYERS]], NODES, (2, 3), MOST_COST)
    rules, places = (
        PathRules(edges, links, PRIOR),
        np.indices((LAYERS, NODES, NODES)).reshape(3, -1),
    )
    for side in (0, 1):
        found = rules.read(places, np.full(places.shape[1], side))
        np.testing.assert_allclose(found, expected.reshape(found.shape), rtol=1e-4)

    merit = np.sqrt(expected[..., 2, 0] * expected[..., 2, 1])
    merit[*links] = 0
    for side, layer in ((0, -1), (1, 1)):
        nodes = np.arange(NODES)
        (node, _, _), sure = rules.surest(side, nodes, np.full(NODES, layer), 3, edges, LAYERS)
        lines = np.moveaxis(merit[max(layer, 0) :], 1 + side, 0).reshape(NODES, -1)
        best = np.sort(lines, axis=1)[:, -3:].sum(axis=1)
        np.testing.assert_allclose(np.bincount(node, sure, NODES), best, rtol=1e-4)


def test_association_figures_equal_those_of_dense_counts():
    held, kinds = np.random.default_rng(0).random((20, 9)) < 0.3, np.arange(9) // 3
    shared, sizes = held.T @ held.astype(float), held.sum(axis=0) + PRIOR
    shared[shared < 2] = 0
    nodes, traits = np.nonzero(~held)
    counts = shared[traits] * held[nodes]
    sure, cosines = counts / sizes, counts / np.sqrt(sizes * sizes[traits, None])
    alike = cosines * (kinds == kinds[traits, None])
    expected = sure.max(1), np.sum(sure**2, 1), cosines.sum(1), alike.max(1), alike.sum(1)
    found = Associations(sparse.csr_array(held.astype(np.float32)), kinds, PRIOR, 10**6)
    np.testing.assert_allclose(found.read(nodes, traits), np.transpose(expected), rtol=1e-5)
    assert not found.read(nodes, np.full(len(nodes), -1)).any()
