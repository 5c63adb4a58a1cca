"""What every kind of value offers, and the registry of the kinds that a column may have."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, ClassVar, Self, TypeVar, cast

import numpy as np

from kernfill.arrays import Floats
from kernfill.storable import stored

if TYPE_CHECKING:
    from kernfill.data.spaces import Scalar

KINDS: dict[str, type["Scalar"]] = {}
"""By the name that `--type` takes."""


class Space(ABC):
    """A kind of value. Learners ask its traits, never its class.

    Values travel as float64 *codes*, NaN in a gap: a number is its own code, a label is its
    position, and a vector has one code a part, so its codes have two dimensions.
    """

    kind: ClassVar[str]
    ordered: ClassVar[bool] = False
    """Whether a value is a number on a line."""
    arithmetic: ClassVar[bool] = True
    """False for numbers whose sums and differences mean nothing, such as angles and 202403."""
    circular: ClassVar[bool] = False
    """Whether the greatest value lies next to the least."""
    labelled: ClassVar[bool] = False
    """Whether a value is one of a list of labels that have no order."""
    one_hot: ClassVar[bool] = False
    """Whether each label has a coordinate of its own in the embedding."""
    binary: ClassVar[bool] = False
    labels: Sequence[Hashable] = ()
    combinations: Floats | None = None
    """A vector's legal codes, a row each, if not all are legal."""

    @classmethod
    def parse(cls, detail: str) -> Self:
        """From what follows the colon in `--type COLUMN=KIND:DETAIL`; often nothing."""
        return cls()

    @property
    def scalars(self) -> tuple["Scalar", ...]:
        """The parts of a vector. Any other space is its own one part."""
        return (cast("Scalar", self),)

    @property
    def bounds(self) -> tuple[float, float]:
        """The least and the greatest legal code; infinite where there is none."""
        return -np.inf, np.inf

    @property
    def points(self) -> Floats:
        """The code of each label or level, if the kind lists its values."""
        return np.arange(len(self.labels), dtype=np.float64)

    @property
    def slices(self) -> tuple[slice, ...]:
        """Where each of `scalars` lies in the embedding."""
        return (slice(0, self.size),)

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of coordinates of the embedding."""

    @abstractmethod
    def embed(self, codes: Floats) -> Floats:
        """(values,) to (values, size). The inner product of two rows is the output kernel."""

    @abstractmethod
    def decode(self, scores: Floats) -> Floats:
        """The pre-image: for (values, size) scores, the legal codes that are embedded nearest."""


Kind = TypeVar("Kind", bound=type["Scalar"])


def register_kind(cls: Kind) -> Kind:
    """Let `--type` name a frozen dataclass, and model files hold it."""
    KINDS[cls.kind] = cls
    return stored(f"space.{cls.kind}")(cls)
