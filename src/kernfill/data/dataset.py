"""What the pipeline needs of any data. `Table` is the dense form, `Observations` the sparse."""

from typing import Any, Protocol

from kernfill.arrays import Bools, Floats
from kernfill.data.spaces import Scalar


class Dataset(Protocol):
    """Records with scalar targets: rows and their columns, or cells and their value's parts."""

    @property
    def spaces(self) -> tuple[Scalar, ...]:
        """The kind of each target."""

    @property
    def targets(self) -> Floats:
        """(records, targets) codes, NaN where nothing is known."""

    @property
    def absent_zero(self) -> bool:
        """Whether it lists true facts, so that what it lacks is presumed false."""

    def split(self, queries: Any, seed: int) -> Bools:
        """The observed cells to validate on, chosen so as to imitate the `queries`."""
