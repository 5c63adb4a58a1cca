"""Kernels between sets.

For `Intersection` and `Jaccard`, a sample is a sequence of collections, or a dense or sparse
matrix whose nonzeros mark the members of each row's set.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernfill.arrays import Floats
from kernfill.errors import InputError
from kernfill.kernels.base import Kernel
from kernfill.kernels.samples import as_rows, count, inner_products, is_sparse, joined
from kernfill.storable import stored


@stored("kernel.intersection")
@dataclass(frozen=True)
class Intersection(Kernel):
    """|A ∩ B|."""

    takes_vectors = False

    def __call__(self, left: Any, right: Any = None) -> Floats:
        from scipy import sparse

        sets = _as_sets(left)
        both = sets + (sets if right is None else _as_sets(right))
        places: dict[Any, int] = {}
        columns = [places.setdefault(member, len(places)) for members in both for member in members]
        edges = np.cumsum([0, *map(len, both)])
        marks = sparse.csr_array((np.ones(len(columns)), columns, edges), (len(both), len(places)))
        return inner_products(marks[: len(sets)], marks[len(sets) :])

    def diagonal(self, sample: Any) -> Floats:
        return np.array([len(members) for members in _as_sets(sample)], dtype=np.float64)


@stored("kernel.jaccard")
@dataclass(frozen=True)
class Jaccard(Intersection):
    """|A ∩ B| / |A ∪ B|, and 1 between two empty sets."""

    def __call__(self, left: Any, right: Any = None) -> Floats:
        sets = _as_sets(left)
        others = sets if right is None else _as_sets(right)
        shared = super().__call__(sets, others)
        union = super().diagonal(sets)[:, None] + super().diagonal(others) - shared
        return np.divide(shared, union, out=np.ones_like(shared), where=union > 0)

    def diagonal(self, sample: Any) -> Floats:
        return np.ones(len(_as_sets(sample)))


@stored("kernel.set-mean")
@dataclass(frozen=True)
class SetMean(Kernel):
    """The mean of `kernel` over all pairs of members, and 0 for an empty set.

    It is the inner product of the sets' mean embeddings, so members need only be alike to count.
    Each set is a sample for `kernel`: an array of rows, say, or a collection of strings.
    """

    kernel: Kernel
    takes_vectors = False

    def __call__(self, left: Any, right: Any = None) -> Floats:
        bags = _as_bags(left)
        others = bags if right is None else _as_bags(right)
        matrix = np.zeros((len(bags), len(others)))
        sizes = np.array([count(bag) for bag in others], dtype=np.intp)
        if sizes.any():
            members = joined(others, self.kernel.takes_vectors)
            owners = np.repeat(np.arange(len(others)), sizes)
            for row, bag in enumerate(bags):
                if count(bag):
                    means = self.kernel(bag, members).mean(axis=0)
                    matrix[row] = np.bincount(owners, means / sizes[owners], len(others))
        return matrix

    def diagonal(self, sample: Any) -> Floats:
        return np.array([self.kernel(bag).mean() if count(bag) else 0 for bag in _as_bags(sample)])

    def fitted(self, sample: Any) -> Kernel:
        members = joined(_as_bags(sample), self.kernel.takes_vectors)
        return replace(self, kernel=self.kernel.fitted(members))


def _as_bags(sample: Any) -> list[Any]:
    bags = [sorted(bag, key=repr) if isinstance(bag, set | frozenset) else bag for bag in sample]
    for bag in bags:
        _check_collection(bag)
    return bags


def _as_sets(sample: Any) -> list[frozenset[Any]]:
    if len(getattr(sample, "shape", ())) == 2 or _are_rows_of_marks(sample):
        if not is_sparse(sample) and np.asarray(sample).dtype == object and sample.shape[1] == 1:
            return _as_sets(np.asarray(sample)[:, 0])
        rows, members = as_rows(sample).nonzero()
        edges = np.searchsorted(rows, np.arange(count(sample) + 1))
        return [frozenset(members[edges[row] : edges[row + 1]]) for row in range(count(sample))]
    try:
        return [frozenset(_check_collection(members)) for members in sample]
    except TypeError:
        raise InputError("a set's members must be hashable: write lists as tuples") from None


def _are_rows_of_marks(sample: Any) -> bool:
    """Whether a list holds equal rows of 0 and 1, too long to be lists of distinct members."""
    if not all(isinstance(row, list | tuple | np.ndarray) for row in sample):
        return False
    lengths = {len(row) for row in sample}
    marks = (np.ndim(mark) == 0 and mark in (0, 1) for row in sample for mark in row)
    return len(lengths) == 1 and lengths.pop() > 2 and all(marks)


def _check_collection(members: Any) -> Any:
    if isinstance(members, str) or not hasattr(members, "__len__"):
        raise InputError(f"a set kernel cannot compare {members!r}: give it sets, such as {{'a'}}")
    return members
