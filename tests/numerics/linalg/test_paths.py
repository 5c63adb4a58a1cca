import itertools

import numpy as np
import pytest

from kernfill.numerics.linalg.paths import Graph

NODES, KINDS, TABLES = 9, 4, 2


@pytest.fixture
def edges():
    """Nodes by nodes by kinds. Kinds 2 and 3 are kinds 0 and 1 seen from the far end."""
    forward = np.random.default_rng(0).random((NODES, NODES, 2)) < 0.25
    forward[np.diag_indices(NODES)] = forward[-1] = forward[:, -1] = False
    return np.concatenate([forward, forward.swapaxes(0, 1)], axis=2).astype(float)


def orders():
    pairs = np.array(list(itertools.product(range(TABLES), range(NODES), range(NODES)))).T
    return pairs, pairs[[0, 2, 1]], np.random.default_rng(1).permutation(pairs, axis=1)


@pytest.mark.parametrize("pairs", orders(), ids=["by first", "by second", "shuffled"])
def test_reads_what_dense_products_give(edges, pairs):
    rng = np.random.default_rng(2)
    direct = rng.random((TABLES, KINDS), dtype=np.float32)
    indirect = rng.random((TABLES, KINDS, KINDS), dtype=np.float32)
    table, first, second = pairs
    between = edges[first, second]
    paths = np.einsum("pma,pmb->pmab", edges[first], edges[second])
    shares = paths / np.maximum(edges.sum(axis=(1, 2)), 1)[:, None, None]
    expected = [
        between.sum(axis=1),
        (between * direct[table]).max(axis=1),
        (between * direct[table]).sum(axis=1),
        (paths * indirect[table, None]).max(axis=(1, 2, 3)),
        shares.sum(axis=(1, 2, 3)),
        (shares * indirect[table, None]).sum(axis=(1, 2, 3)),
    ]
    graph = Graph(*np.nonzero(edges), NODES)
    np.testing.assert_allclose(graph.read(pairs, direct, indirect), expected, rtol=1e-6)
    assert not graph.read(pairs, direct, indirect[:0])[3:].any()


def test_counts_paths_into_each_pairs_table(edges):
    pairs = orders()[2][:, :60]
    direct, indirect = (np.zeros((TABLES, *[KINDS] * steps), np.float32) for steps in (1, 2))
    Graph(*np.nonzero(edges), NODES).count(pairs, direct, indirect)
    for table in range(TABLES):
        _, first, second = pairs[:, pairs[0] == table]
        np.testing.assert_array_equal(direct[table], edges[first, second].sum(axis=0))
        expected = np.einsum("pma,pmb->ab", edges[first], edges[second])
        np.testing.assert_array_equal(indirect[table], expected)
