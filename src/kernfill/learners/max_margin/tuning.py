"""What a margin learner tunes, the search along a ladder for each setting, and its solver."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

from kernfill.arrays import Floats
from kernfill.learners.settings import Settings
from kernfill.numerics.parallel import Progress, Resources
from kernfill.numerics.solvers.box import Method, solve_box
from kernfill.numerics.solvers.relational import RelationalQuadratic
from kernfill.numerics.solvers.split_swarm import solve_split_swarm
from kernfill.numerics.solvers.swarm import Swarm, solve_swarm
from kernfill.storable import stored

Result = TypeVar("Result")
Problem = Swarm | RelationalQuadratic | Floats

ATTEMPTS = {"quick": 6, "normal": 20, "thorough": 60}
PENALTIES = (0.001, 0.004, 0.016, 0.06, 0.25, 1.0, 4.0, 16.0, 64.0)
WIDTHS = (0.35, 0.7, 1.4, 2.8)

_LEAST_GAIN = 5e-4  # of the loss: less is the solver's own noise
_ROUGH = {"tolerance": 1e-2, "max_iterations": 60}  # enough to rank settings


@stored("margin.choice")
@dataclass(frozen=True)
class Choice:
    learners_per: int | None = None
    """The axis that has a learner for each entity; None for MMR, which has one learner in all."""
    learned: bool = False
    """Whether the entity kernels are those that least squares learned."""
    penalty: float = 1.0
    """C for each cell of a slack, in units of 1 / Q's mean diagonal."""
    sharpness: float = 1.0
    """How fast a kernel between profiles falls as they differ."""
    hops: int = 1
    """Above 1, entities are alike when they resemble the same others, in this many steps."""
    offset: float = 0.0
    """The share of that kernel that is constant."""
    presence: float = 0.0
    """The share of it that compares which cells are observed, rather than their values."""
    content: float = 1.0
    """How fast the kernel on side information falls."""
    width: float = 1.4
    """Of the Gaussian between numbers, in standard deviations of their residuals."""


def search(
    starts: Sequence[Choice],
    ladders: Mapping[str, Sequence[Any]],
    attempt: Callable[[Choice, Result | None], tuple[float, Result]],
    most: int,
    progress: Progress,
) -> tuple[Choice, Result]:
    """Coordinate search: from the best start, move each setting for as long as the loss falls.

    `attempt` also gets the best result so far, to start its solver from.
    """
    best, tried = starts[0], {starts[0]}
    least, result = attempt(best, None)
    task = "tuning MMR" if best.learners_per is None else "tuning MMMVM"

    def improves(choice: Choice) -> bool:
        nonlocal best, least, result
        if choice in tried or len(tried) >= most:
            return False
        tried.add(choice)
        loss, found = attempt(choice, result)
        progress(task, len(tried), most)
        if loss < least * (1 - _LEAST_GAIN):
            best, least, result = choice, loss, found
        return best is choice

    for choice in starts[1:]:
        improves(choice)
    settled = None
    while settled is not best:
        settled = best
        for name, ladder in ladders.items():
            rung = ladder.index(getattr(best, name))
            for values in (ladder[rung + 1 :], ladder[:rung][::-1]):
                for value in values:
                    # Axes have no order, so all of them are tried.
                    if not improves(replace(best, **{name: value})) and name != "learners_per":
                        break
                if getattr(best, name) != ladder[rung]:
                    break
    progress(task, most, most)
    return best, result


@dataclass(frozen=True)
class Solver:
    settings: Settings
    final: bool = False
    """Otherwise it is rough, for tuning; and the fast one, since all solvers share an optimum."""
    resources: Resources | None = None
    """If given, MMMVM is split into blocks, for these threads or workers."""

    def penalty(self, problem: Problem, scale: float) -> float:
        """The user's C, or the one that `Choice.penalty` stands for."""
        if self.settings.penalty is not None or not (diagonal := problem.diagonal()).any():
            return float(self.settings.penalty or scale)
        slacks = problem.slack_count if isinstance(problem, Swarm) else len(diagonal)
        return scale * len(diagonal) / slacks / float(diagonal.mean(dtype=float))

    def solve(self, problem: Problem, scale: float, start: Floats | None) -> tuple[float, Floats]:
        """C and α."""
        settings, penalty = self.settings, self.penalty(problem, scale)
        named = self.final and settings.solver != "auto"
        method = cast(Method, settings.solver if named else "coordinate")
        # Frank-Wolfe is asked for in order to see its own answer.
        options: dict[str, Any] = {"start": start} if method == "coordinate" else {"method": method}
        options |= {} if self.final else _ROUGH
        if not isinstance(problem, Swarm):
            solution = solve_box(problem, penalty, seed=settings.seed, **options)
        elif self.resources is None:
            solution = solve_swarm(problem, penalty, seed=settings.seed, **options)
        else:
            solution = solve_split_swarm(problem, penalty, self.resources, **options)
        if self.final:
            solution.warn_unless_converged(
                f"{'MMMVM' if isinstance(problem, Swarm) else 'MMR'}'s solver {method}",
                "lower the penalty C" if method == "coordinate" else "use the solver coordinate",
            )
        return penalty, solution.coefficients
