"""Spaces whose values have no order."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from kernfill.arrays import Floats
from kernfill.data.spaces.base import Space, register_kind
from kernfill.errors import InputError


@register_kind
@dataclass(frozen=True)
class Categorical(Space):
    """One of `labels`, embedded one-hot, so that the output kernel is 1 if equal, else 0."""

    kind = "categorical"
    labelled = True
    one_hot: ClassVar[bool] = True
    labels: Sequence[Hashable] = ()

    def __post_init__(self) -> None:
        labels = tuple(v.item() if isinstance(v, np.generic) else v for v in self.labels)
        object.__setattr__(self, "labels", labels)
        if len(set(labels)) < len(labels):
            raise InputError(f"the labels {list(labels)} repeat one: name each once")

    @classmethod
    def parse(cls, detail: str) -> Self:
        return cls(tuple(map(str.strip, detail.split(","))) if detail else ())

    @property
    def size(self) -> int:
        return len(self.labels)

    def embed(self, codes: Floats) -> Floats:
        return np.equal.outer(codes, np.arange(self.size)).astype(np.float32)

    def label_scores(self, scores: Floats) -> Floats:
        """A score for each label, higher for the likelier, from scores in the embedding."""
        return scores

    def decode(self, scores: Floats) -> Floats:
        return self.label_scores(scores).argmax(axis=1).astype(np.float64)


@register_kind
@dataclass(frozen=True)
class Binary(Categorical):
    """One of two labels. Where they mean no and yes, no comes first."""

    kind = "binary"
    binary = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.labels) not in (0, 2):
            raise InputError(
                f"a binary value has two labels, not {len(self.labels)}: use a categorical one"
            )
