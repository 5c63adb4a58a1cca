"""What every solver returns."""

import warnings
from dataclasses import dataclass

from kernfill.arrays import Floats
from kernfill.errors import ConvergenceWarning


@dataclass(frozen=True, eq=False)
class Solution:
    coefficients: Floats
    gap: float
    """The duality gap relative to the objective; for a linear system, the relative residual."""
    iterations: int
    converged: bool

    def warn_unless_converged(self, solver: str, remedy: str) -> "Solution":
        if not self.converged:
            warnings.warn(
                f"{solver} stopped after {self.iterations} iterations at a gap of {self.gap:.2g}, "
                f"short of its tolerance: {remedy}",
                ConvergenceWarning,
                stacklevel=3,
            )
        return self
