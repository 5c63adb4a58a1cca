"""What every space offers."""

from abc import ABC, abstractmethod
from typing import ClassVar

from kernfill.arrays import Floats


class Space(ABC):
    """A kind of value.

    Values travel as float64 *codes*, NaN in a gap: a number is its own code, a label is its
    position, and a vector has one code a part, so its codes have two dimensions.
    """

    kind: ClassVar[str]

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of coordinates of the embedding."""

    @abstractmethod
    def embed(self, codes: Floats) -> Floats:
        """One row of `size` coordinates a value; their inner product is the output kernel."""

    @abstractmethod
    def decode(self, scores: Floats) -> Floats:
        """The pre-image: for each row of scores, the code of the legal value embedded nearest."""
