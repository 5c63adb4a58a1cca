"""What every kernel promises, whatever it compares."""

import dataclasses
import pickle
import subprocess
import sys

import numpy as np
import pytest

from kernfill.kernels import (
    RBF,
    FromLoss,
    Intersection,
    Jaccard,
    Joint,
    Laplace,
    Linear,
    Polynomial,
    SetMean,
    Subsequence,
    Substring,
    is_positive_semidefinite,
)
from kernfill.model.file import read_model, write_model

ROWS = np.random.default_rng(0).normal(size=(6, 3))
ROWS[4] = 0
WORDS = ["banana", "bandana", "", "a", "naïve 🍌", "banana"]
SETS = [{1, 2}, {2, 3, "x"}, set(), {"x"}, {1, 2}, {5}]
BAGS = [ROWS[:2], ROWS[2:5], ROWS[:0], ROWS[5:], ROWS, ROWS[1:3]]

CASES = [
    (Linear(), ROWS),
    (Polynomial(3, 0.5), ROWS),
    (Polynomial(15, 0).normalized(), ROWS),
    (RBF(), ROWS),
    (Laplace(), ROWS),
    ((2 * RBF() + Linear() * Laplace() + 1).normalized(), ROWS),
    (RBF().centered(ROWS[:4]), ROWS),
    (Substring(2), WORDS),
    (Substring(3, shortest=1, repeats=False).normalized(), WORDS),
    (Subsequence(2).centered(WORDS), WORDS),
    (Intersection(), SETS),
    (Jaccard(), SETS),
    (SetMean(RBF()), BAGS),
    (SetMean(Substring(1)), [set(word.split("n")) for word in WORDS]),
    (FromLoss(lambda one, other: abs(len(one) - len(other)) ** 0.5), WORDS),
    (Joint(RBF(), Substring(2)), list(zip(ROWS, WORDS, strict=True))),
]


@pytest.mark.parametrize(("kernel", "sample"), CASES)
def test_the_matrix_its_blocks_and_its_diagonal_agree(kernel, sample):
    kernel = kernel.fitted(sample)
    matrix = kernel(sample)
    assert matrix.any()
    assert is_positive_semidefinite(matrix)
    np.testing.assert_allclose(kernel(sample[:2], sample[2:]), matrix[:2, 2:], atol=1e-12)
    np.testing.assert_allclose(kernel(sample, sample[:]), matrix, atol=1e-12)
    np.testing.assert_allclose(kernel.diagonal(sample), matrix.diagonal(), atol=1e-12)
    assert kernel(sample[:0], sample).shape == (0, 6)


@pytest.mark.parametrize(("kernel", "sample"), CASES)
def test_a_fitted_kernel_stays_as_it_is(kernel, sample):
    fitted = kernel.fitted(sample)
    np.testing.assert_array_equal(fitted.fitted(sample[:2])(sample), fitted(sample))
    with pytest.raises(dataclasses.FrozenInstanceError):
        fitted.sigma = 1


@pytest.mark.parametrize(
    ("kernel", "sample"), [case for case in CASES if not isinstance(case[0], FromLoss)]
)
def test_a_kernel_survives_a_model_file(kernel, sample, tmp_path):
    fitted = kernel.fitted(sample)
    write_model(tmp_path / "kernel.kf", fitted)
    np.testing.assert_array_equal(read_model(tmp_path / "kernel.kf", 10**9)(sample), fitted(sample))


def test_kernels_are_values():
    kernel = (RBF(2) + 3 * Substring(2)).normalized()
    copy = pickle.loads(pickle.dumps(kernel))
    assert copy == kernel and hash(copy) == hash(kernel)
    assert RBF(2) != Laplace(2) and Polynomial(2) != Polynomial(2).normalized()


def test_importing_kernels_loads_no_heavy_module():
    code = "import sys, kernfill.kernels; print({'numba', 'scipy', 'sklearn'} & set(sys.modules))"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert printed.strip() == "set()"
