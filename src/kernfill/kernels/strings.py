"""Kernels between strings (the thesis's Example 24)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.errors import InputError
from kernfill.kernels.base import Kernel
from kernfill.kernels.samples import inner_products, squared_norms
from kernfill.storable import stored

_CODE_POINTS = 0x110000


class _OfStrings(Kernel):
    takes_vectors = False
    length: int
    shortest: int | None

    def __post_init__(self) -> None:
        self._check("length", whole=True)
        if self.shortest is not None:
            self._check("shortest", whole=True)
            if self.shortest > self.length:
                raise InputError(
                    f"shortest is {self.shortest}: make it at most length, {self.length}"
                )


@stored("kernel.substring")
@dataclass(frozen=True)
class Substring(_OfStrings):
    """The number of matching pairs of substrings of `length` letters: the spectrum kernel.

    With `shortest`, every length from that to `length` counts. Without `repeats`, a substring
    counts once however often it occurs, which is the indicator map 2.14.
    """

    length: int = 3
    shortest: int | None = None
    repeats: bool = True

    def __call__(self, left: Any, right: Any = None) -> Floats:
        strings = _as_strings(left)
        if right is None:
            counts = self._counts(strings)
            return inner_products(counts, counts)
        counts = self._counts(strings + _as_strings(right))
        return inner_products(counts[: len(strings)], counts[len(strings) :])

    def diagonal(self, sample: Any) -> Floats:
        return squared_norms(self._counts(_as_strings(sample)))

    def _counts(self, strings: list[str]) -> Any:
        """A sparse matrix of strings by the distinct substrings that they hold."""
        from scipy import sparse

        letters, edges = _letters(strings)
        owners = np.repeat(np.arange(len(strings)), np.diff(edges))
        starts = np.arange(len(letters))
        ranks = np.zeros(len(letters), dtype=np.int64)
        blocks = []
        for size in range(1, self.length + 1):
            # A substring is named by the rank of its prefix and its last letter, so no code
            # outgrows 64 bits and none collides.
            fits = starts + size <= edges[owners + 1]
            starts, owners = starts[fits], owners[fits]
            codes = ranks[fits] * _CODE_POINTS + letters[starts + size - 1]
            distinct, ranks = np.unique(codes, return_inverse=True)
            if size >= (self.shortest or self.length):
                shape = len(strings), len(distinct)
                blocks.append(sparse.csr_array((np.ones(len(ranks)), (owners, ranks)), shape))
        counts = sparse.hstack(blocks, format="csr")
        return counts if self.repeats else counts.sign()


@stored("kernel.subsequence")
@dataclass(frozen=True)
class Subsequence(_OfStrings):
    """The gap-weighted kernel of Lodhi et al. (2002).

    Each common subsequence of `length` letters, adjacent or not, counts `decay` to the power of
    the letters that it spans in both strings. With `shortest`, every length from that up counts.
    A pair of strings s and t costs length × |s| × |t|.
    """

    length: int = 3
    decay: float = 0.5
    shortest: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check("decay")
        if self.decay > 1:
            raise InputError(f"decay is {self.decay:g}: make it at most 1")

    def __call__(self, left: Any, right: Any = None) -> Floats:
        from kernfill.kernels.subsequences import subsequence_matrix  # Numba is slow to import.

        strings = _letters(_as_strings(left))
        others = strings if right is None else _letters(_as_strings(right))
        lengths = self.shortest or self.length, self.length
        return subsequence_matrix(strings, others, right is None, lengths, self.decay)

    def diagonal(self, sample: Any) -> Floats:
        return np.array([self([string]).item() for string in _as_strings(sample)])


def _as_strings(sample: Any) -> list[str]:
    if isinstance(sample, str):
        raise InputError(f"a sample is a sequence of strings: write [{sample[:20]!r}]")
    if getattr(sample, "ndim", 1) == 2 and sample.shape[1] == 1:
        sample = np.asarray(sample)[:, 0]
    elif len(getattr(sample, "shape", ())) > 1:
        raise InputError("a string kernel compares single strings: give it one column of them")
    strings = list(sample)
    for item in strings:
        if not isinstance(item, str):
            raise InputError(
                f"a string kernel cannot compare {item!r}: give it strings, or use another kernel"
            )
    return strings


def _letters(strings: list[str]) -> tuple[Ints, Ints]:
    """The code points of all the strings, end to end, and the edges between strings."""
    encoded = "".join(strings).encode("utf-32-le", "surrogatepass")
    edges = np.cumsum([0, *map(len, strings)], dtype=np.int64)
    return np.frombuffer(encoded, dtype="<i4").astype(np.int32), edges
