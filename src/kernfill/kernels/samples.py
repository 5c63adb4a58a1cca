"""Samples as kernels take them: rows of a dense or sparse array, or sequences of objects."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.errors import InputError

# Above this share of nonzeros, BLAS on dense rows beats a sparse product.
_DENSE_SHARE = 0.05
_DENSE_ELEMENTS = 50_000_000


def is_sparse(sample: Any) -> bool:
    # Nothing is sparse before SciPy has been imported, and importing it is slow.
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(sample))


def count(sample: Any) -> int:
    return int(sample.shape[0]) if hasattr(sample, "shape") else len(sample)


def take(sample: Any, chosen: Ints) -> Any:
    if is_sparse(sample):
        return sample.tocsr()[chosen]
    if hasattr(sample, "__array__"):
        return np.asarray(sample)[chosen]
    items = sample if isinstance(sample, list | tuple) else list(sample)
    return [items[index] for index in chosen]


def joined(samples: Sequence[Any], vectors: bool) -> Any:
    """Several samples end to end: as rows if they hold `vectors`, else as a list."""
    if not vectors and not all(getattr(sample, "ndim", 1) == 2 for sample in samples):
        return [item for sample in samples for item in sample]
    filled = [sample for sample in samples if count(sample)] or samples[:1]
    pieces = [as_rows(sample) for sample in filled] if vectors else filled
    if len({piece.shape[1] for piece in pieces}) > 1:
        raise InputError("the samples' rows differ in length: give all of them the same columns")
    if any(map(is_sparse, pieces)):
        from scipy import sparse

        return sparse.vstack([sparse.csr_array(piece) for piece in pieces], format="csr")
    return np.concatenate(pieces)


def as_rows(sample: Any) -> Any:
    """A dense or CSR matrix of floats. A flat sequence is a sample of single numbers."""
    if is_sparse(sample):
        rows = sample.tocsr()
    else:
        try:
            rows = np.asarray(sample)
            rows = rows if rows.dtype == np.float32 else rows.astype(np.float64, copy=False)
        except (TypeError, ValueError):
            raise InputError(
                "this kernel compares rows of numbers, all of one length: for strings use "
                "Substring or Subsequence, and for sets Jaccard or Intersection"
            ) from None
        if rows.ndim not in (1, 2):
            raise InputError(f"a sample has one or two dimensions, not {rows.ndim}: reshape it")
        rows = rows[:, None] if rows.ndim == 1 else rows
    return rows if rows.dtype in (np.float32, np.float64) else rows.astype(np.float64)


def as_row_pair(left: Any, right: Any) -> tuple[Any, Any]:
    """Both samples as rows; the same object twice where `right` is None."""
    rows = as_rows(left)
    others = rows if right is None or right is left else as_rows(right)
    if rows.shape[1] != others.shape[1]:
        # An empty list has no width of its own.
        if rows.shape[0] == 0:
            return others[:0], others
        if others.shape[0] == 0:
            return rows, rows[:0]
        raise InputError(
            f"rows of {rows.shape[1]} numbers cannot be compared with rows of {others.shape[1]}: "
            "give both samples the same columns"
        )
    return rows, others


def squared_norms(rows: Any) -> Floats:
    if is_sparse(rows):
        return np.asarray(rows.multiply(rows).sum(axis=1), dtype=rows.dtype).ravel()
    return np.einsum("ij,ij->i", rows, rows)


def inner_products(left: Any, right: Any) -> Floats:
    """The dense matrix of products between the rows of two dense or sparse matrices."""
    if _worth_densifying(left) and _worth_densifying(right):
        dense = left.toarray()
        left, right = dense, dense if right is left else right.toarray()
    products = left @ right.T
    return np.asarray(products.toarray() if is_sparse(products) else products)


def _worth_densifying(rows: Any) -> bool:
    elements = rows.shape[0] * rows.shape[1]
    return is_sparse(rows) and bool(elements <= min(_DENSE_ELEMENTS, rows.nnz / _DENSE_SHARE))
