"""Spaces whose values have parts: vectors, sets and strings."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import ClassVar

import numpy as np

from kernfill.arrays import Floats
from kernfill.data.spaces.base import Space
from kernfill.data.spaces.labels import Binary, Categorical
from kernfill.data.spaces.numbers import Number
from kernfill.storable import stored

_SCORES_PER_BLOCK = 4_000_000


@stored("space.vector")
@dataclass(frozen=True, eq=False)
class Vector(Space):
    """Several named values at once, embedded side by side, so that their kernels add up.

    The best of all combinations is then the best of each part, and nothing is enumerated. With
    `combinations` (a row of codes each), only those are legal.
    """

    kind: ClassVar[str] = "vector"
    names: tuple[str, ...]
    parts: tuple[Number | Categorical, ...]
    combinations: Floats | None = None

    @property
    def scalars(self) -> tuple[Number | Categorical, ...]:
        return self.parts

    @cached_property
    def slices(self) -> tuple[slice, ...]:
        edges = np.cumsum([0, *(part.size for part in self.parts)]).tolist()
        return tuple(slice(start, stop) for start, stop in pairwise(edges))

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    def embed(self, codes: Floats) -> Floats:
        return np.hstack([part.embed(codes[:, k]) for k, part in enumerate(self.parts)])

    def decode(self, scores: Floats) -> Floats:
        if self.combinations is None:
            pieces = zip(self.parts, self.slices, strict=True)
            return np.column_stack([part.decode(scores[:, at]) for part, at in pieces])
        embedded = self.embed(self.combinations)
        step = max(1, _SCORES_PER_BLOCK // len(embedded))
        best = np.empty(len(scores), dtype=np.intp)
        for start in range(0, len(scores), step):
            block = slice(start, start + step)
            best[block] = closeness(scores[block], embedded).argmax(axis=1)
        return self.combinations[best]


@stored("space.sets")
@dataclass(frozen=True, eq=False)
class Sets(Vector):
    """A subset of `names`: one binary part an element."""

    kind = "set"
    may_be_empty: bool = True

    @classmethod
    def of(cls, elements: tuple[str, ...], may_be_empty: bool = True) -> "Sets":
        return cls(elements, (Binary((False, True)),) * len(elements), None, may_be_empty)

    def decode(self, scores: Floats) -> Floats:
        members = super().decode(scores)
        if not self.may_be_empty:
            empty = np.flatnonzero(~members.any(axis=1))
            members[empty, (scores[empty, 1::2] - scores[empty, ::2]).argmax(axis=1)] = 1
        return members


@stored("space.strings")
@dataclass(frozen=True, eq=False)
class Strings(Categorical):
    """One of the strings seen, embedded by a string kernel, so that similar strings share evidence.

    `embedding` has a row of few coordinates for each label, however many labels there are.
    """

    kind = "string"
    one_hot = False
    embedding: Floats = field(default_factory=lambda: np.zeros((0, 0)))

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    @property
    def size(self) -> int:
        return int(self.embedding.shape[1])

    def embed(self, codes: Floats) -> Floats:
        return self.embedding[codes.astype(np.intp)]

    def label_scores(self, scores: Floats) -> Floats:
        return closeness(scores, self.embedding)


def closeness(scores: Floats, candidates: Floats) -> Floats:
    """Minus half the squared distance to each candidate, up to a constant in each row."""
    return scores @ candidates.T - 0.5 * np.sum(candidates**2, axis=1)
