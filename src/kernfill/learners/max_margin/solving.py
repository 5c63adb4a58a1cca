"""Which solver a fit uses, and how far it goes."""

from dataclasses import dataclass

from kernfill.arrays import Floats
from kernfill.learners.max_margin.checks import checked_method
from kernfill.learners.max_margin.tuning import Choice
from kernfill.learners.settings import Settings
from kernfill.numerics.parallel import Resources
from kernfill.numerics.solvers.box import Method, Quadratic, solve_box
from kernfill.numerics.solvers.split_swarm import solve_split_swarm
from kernfill.numerics.solvers.swarm import Swarm, solve_swarm

_TOLERANCE = 1e-3
_ROUGH_TOLERANCE = 1e-2
_ROUGH_PASSES = 60


@dataclass(frozen=True)
class Solver:
    settings: Settings
    method: Method
    tolerance: float
    max_iterations: int | None = None
    warns: bool = True
    resources: Resources | None = None
    """If given, MMMVM is split into blocks, for these threads or workers."""

    @classmethod
    def rough(cls, settings: Settings) -> "Solver":
        """For tuning. All solvers share an optimum, so this is always the fast one."""
        return cls(settings, "coordinate", _ROUGH_TOLERANCE, _ROUGH_PASSES, warns=False)

    @classmethod
    def final(cls, settings: Settings, resources: Resources | None = None) -> "Solver":
        return cls(settings, checked_method(settings), _TOLERANCE, resources=resources)

    def penalty(self, choice: Choice, diagonal: Floats, slacks: int) -> float:
        """The user's C, or the one that the choice stands for."""
        if self.settings.penalty is not None:
            return float(self.settings.penalty)
        if not diagonal.any():
            return choice.penalty
        return choice.penalty * len(diagonal) / slacks / float(diagonal.mean(dtype=float))

    def solve(
        self, problem: Swarm | Quadratic | Floats, penalty: float, start: Floats | None
    ) -> Floats:
        method, tolerance, most = self.method, self.tolerance, self.max_iterations
        # Frank-Wolfe is asked for in order to see its own answer.
        start = start if method == "coordinate" else None
        if isinstance(problem, Swarm) and self.resources is not None:
            solution = solve_split_swarm(
                problem, penalty, self.resources, method=method, start=start, tolerance=tolerance
            )
        else:
            solve = solve_swarm if isinstance(problem, Swarm) else solve_box
            solution = solve(
                problem,  # type: ignore[arg-type]  # each solver gets its own kind
                penalty,
                method=method,
                start=start,
                tolerance=tolerance,
                max_iterations=most,
                seed=self.settings.seed,
            )
        if self.warns:
            solution.warn_unless_converged(
                f"{'MMMVM' if isinstance(problem, Swarm) else 'MMR'}'s solver {method}",
                "lower the penalty C" if method == "coordinate" else "use the solver coordinate",
            )
        return solution.coefficients
