"""An approximate inverse of K + ridge · I, which takes out the largest eigenvalues of K.

Those belong to products of the leading eigenvectors of each axis, Φ, and to the biases of the
entities, Zₐ. So K + ridge · I is approximated by

    noise · I + Σₐ cₐ Zₐ Zₐ' + Φ C Φ',

and that is inverted by Woodbury's identity: for the longest axis in closed form, and for the rest
by one Cholesky factor. Everything it needs is a contraction of the grid of observed cells.
"""

from collections.abc import Sequence
from functools import reduce
from math import prod

import numpy as np
from scipy.linalg import block_diag, cho_factor, cho_solve

from kernfill.arrays import Floats
from kernfill.learners.kronecker.covariance import Covariance
from kernfill.numerics.linalg.kronecker import along
from kernfill.numerics.linalg.subspace import leading_factor

_PRODUCTS = 400  # columns of Φ: more save iterations, and their factor costs their cube


class Preconditioner:
    def __init__(self, covariance: Covariance) -> None:
        self.sample = sample = covariance.problem.sample
        tallies = [sample.counts(axis) for axis in range(len(sample.shape))]
        bases = [
            _basis(covariance, axis, tallies[axis] / len(sample), rank)
            for axis, rank in enumerate(_ranks(sample.shape))
        ]
        prior, bias_variances, noise = _projected_prior(covariance, bases, tallies)
        self.longest = longest = int(np.argmax(sample.shape))
        self.others = others = [axis for axis in range(len(bases)) if axis != longest]
        self.shrinkage = 1 / (tallies[longest] + noise / bias_variances[longest])

        observed = sample.scattered(np.ones((len(sample), 1)))[0]
        with_products = {axis: _bias_products(observed, bases, axis) for axis in [longest, *others]}

        def against_all(axis: int) -> Floats:
            pairs = (_pair_counts(observed, axis, other) for other in others)
            return np.hstack([*pairs, with_products[axis]])

        bottom = [*(with_products[axis].T for axis in others), _product_moments(observed, bases)]
        system = np.vstack([*map(against_all, others), np.hstack(bottom)])
        eliminated = against_all(longest) * np.sqrt(self.shrinkage)[:, None]
        system -= eliminated.T @ eliminated
        precisions = [np.full(sample.shape[axis], noise / bias_variances[axis]) for axis in others]
        biases = len(system) - len(prior)
        system[np.diag_indices(biases)] += np.concatenate(precisions)
        system[biases:, biases:] += noise * np.linalg.inv(prior)
        self.cholesky = cho_factor(system.T, lower=True, overwrite_a=True, check_finite=False)
        self.bases = [basis.astype(np.float32) for basis in bases]

    def __call__(self, residuals: Floats) -> Floats:
        """The approximate inverse times cells by channels."""
        sample, others, channels = self.sample, self.others, residuals.shape[1]
        smoothed = self._without_longest(residuals)
        core = _contracted(sample.scattered(smoothed.astype(np.float32)), self.bases)
        moments = [sample.totals(smoothed, axis) for axis in others]
        moments.append(core.reshape(channels, -1).T)
        solution = cho_solve(self.cholesky, np.vstack(moments), check_finite=False)
        *biases, products = np.split(solution, np.cumsum([sample.shape[axis] for axis in others]))
        grid = products.T.reshape(core.shape).astype(np.float32)
        for axis in np.argsort(sample.shape):
            grid = along(grid, axis + 1, self.bases[axis])
        fitted = sample.gathered(grid).astype(np.float64)
        for axis, bias in zip(others, biases, strict=True):
            fitted += bias.take(sample.index[:, axis], axis=0)
        return smoothed - self._without_longest(fitted)

    def _without_longest(self, values: Floats) -> Floats:
        biases = self.sample.totals(values, self.longest) * self.shrinkage[:, None]
        return values - biases.take(self.sample.index[:, self.longest], axis=0)


def _ranks(shape: Sequence[int]) -> list[int]:
    """As even as the lengths allow, with a product of at most `_PRODUCTS`."""
    ranks, room = [0] * len(shape), float(_PRODUCTS)
    for done, axis in enumerate(np.argsort(shape)):
        even = int(room ** (1 / (len(shape) - done)))
        ranks[axis] = min(shape[axis], even, int(_PRODUCTS**0.5) * 2)
        room /= ranks[axis]
    return ranks


def _basis(covariance: Covariance, axis: int, shares: Floats, rank: int) -> Floats:
    """The constant and the leading eigenvectors beside it, orthonormal over the cells."""
    roots = np.sqrt(shares).astype(np.float32)[:, None]
    terms = [term for term, _ in covariance.design.factors([axis])]

    def product(block: Floats) -> Floats:
        block = roots * (block - roots * (roots.T @ block))
        image: Floats = roots * covariance.on_axis(axis, terms, block)
        image -= roots * (roots.T @ image)
        return image

    leading = leading_factor(product, len(shares), rank - 1).astype(np.float64)
    leading /= np.linalg.norm(leading, axis=0) * np.where(roots > 0, roots, np.inf)
    return np.column_stack([np.ones(len(shares)), leading])


def _projected_prior(
    covariance: Covariance, bases: Sequence[Floats], tallies: Sequence[Floats]
) -> tuple[Floats, Floats, float]:
    """C; each cₐ; and the ridge plus the variance that neither accounts for."""
    size = prod(basis.shape[1] for basis in bases)
    prior, biases, total = np.zeros((size, size)), np.zeros(len(bases)), 0.0
    for term in covariance.design.terms:
        blocks, left_over = [], np.zeros(len(bases))
        for axis, (basis, tally) in enumerate(zip(bases, tallies, strict=True)):
            block = block_diag(1.0, np.zeros((basis.shape[1] - 1,) * 2))
            if axis in term.axes:
                kernel, shares = covariance.factors[term, axis], tally / tally.sum()
                weighted = (basis * shares[:, None]).astype(np.float32)
                block = (weighted.T @ (kernel @ weighted)).astype(np.float64)
                left_over[axis] = max(kernel.diagonal() @ shares - block.trace(), 0)
            blocks.append((block + block.T) / 2)
        weight, means = covariance.weight(term), [block[0, 0] for block in blocks]
        prior += weight * reduce(np.kron, blocks)
        biases += weight * left_over * [prod(means[:a] + means[a + 1 :]) for a in range(len(means))]
        total += weight * np.prod([block.trace() for block in blocks] + left_over)
    noise = covariance.ridge + max(total - prior.trace() - biases.sum(), 0)
    floor = 1e-6 * (total + noise)
    return prior + floor * np.eye(size), biases + floor, noise


def _contracted(grid: Floats, bases: Sequence[Floats | None]) -> Floats:
    """The grid (channels first) in each basis. An axis that has none stays as it is."""
    for axis in np.argsort(grid.shape[1:])[::-1]:
        if (basis := bases[axis]) is not None:
            grid = along(grid, axis + 1, basis.T)
    return grid


def _pair_counts(observed: Floats, axis: int, other: int) -> Floats:
    """Zₐ' Z_b."""
    pairs: Floats = observed.sum(axis=tuple(set(range(observed.ndim)) - {axis, other}))
    return np.diag(pairs) if axis == other else pairs if axis < other else pairs.T


def _bias_products(observed: Floats, bases: Sequence[Floats], axis: int) -> Floats:
    """Zₐ' Φ."""
    partial = _contracted(observed[None], [*bases[:axis], None, *bases[axis + 1 :]])[0]
    partial = np.expand_dims(np.moveaxis(partial, axis, 0), axis + 1)
    own = np.expand_dims(bases[axis], [a + 1 for a in range(len(bases)) if a != axis])
    return np.reshape(partial * own, (len(own), -1))


def _product_moments(observed: Floats, bases: Sequence[Floats]) -> Floats:
    """Φ' Φ."""
    ranks = [basis.shape[1] for basis in bases]
    pairs = [(basis[:, :, None] * basis[:, None]).reshape(len(basis), -1) for basis in bases]
    moments = _contracted(observed[None], pairs).reshape(np.repeat(ranks, 2))
    order = [*range(0, 2 * len(ranks), 2), *range(1, 2 * len(ranks), 2)]
    return moments.transpose(order).reshape(prod(ranks), -1)
