from itertools import product

import numpy as np
import pytest

from kernfill.numerics.solvers.viterbi import viterbi, viterbi_by_errors


@pytest.mark.parametrize(("length", "labels"), [(1, 1), (1, 3), (3, 1), (2, 2), (6, 2), (4, 4)])
@pytest.mark.parametrize("seed", range(3))
def test_viterbi_equals_brute_force(length, labels, seed):
    random = np.random.default_rng(seed)
    scores, transitions = random.normal(size=(length, labels)), random.normal(size=(labels, labels))
    truth = random.integers(labels, size=length)
    paths = np.array(list(product(range(labels), repeat=length)))
    totals = scores[np.arange(length), paths].sum(axis=1)
    totals += transitions[paths[:, :-1], paths[:, 1:]].sum(axis=1)
    np.testing.assert_array_equal(viterbi(scores, transitions), paths[totals.argmax()])

    for errors, (total, path) in enumerate(
        zip(*viterbi_by_errors(scores, transitions, truth), strict=True)
    ):
        allowed = np.where((paths != truth).sum(axis=1) == errors, totals, -np.inf)
        assert total == pytest.approx(allowed.max())
        if np.isfinite(total):
            np.testing.assert_array_equal(path, paths[allowed.argmax()])
