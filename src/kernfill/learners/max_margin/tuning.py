"""What a margin learner tunes, and the search: one setting at a time, along a ladder of values."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from kernfill.storable import stored

Result = TypeVar("Result")

TRIALS = {"quick": 6, "normal": 20, "thorough": 60}

PENALTIES = (0.001, 0.004, 0.016, 0.06, 0.25, 1.0, 4.0, 16.0, 64.0)
WIDTHS = (0.35, 0.7, 1.4, 2.8)

_LEAST_GAIN = 5e-4
_AXIS = "learners_per"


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


@dataclass(frozen=True, eq=False)
class Trial(Generic[Result]):
    choice: Choice
    loss: float
    result: Result


def search(
    starts: Sequence[Choice],
    ladders: Mapping[str, Sequence[Any]],
    attempt: Callable[[Choice, Result | None], tuple[float, Result]],
    trials: int,
    progress: Callable[[int, int], None],
) -> Trial[Result]:
    """From the best of the starts, move each setting in turn for as long as the loss falls.

    `attempt` also gets the best result so far, to start its solver from.
    """
    best = Trial(starts[0], *attempt(starts[0], None))
    tried = {starts[0]}

    def improves(choice: Choice) -> bool:
        nonlocal best
        if choice in tried or len(tried) >= trials:
            return False
        tried.add(choice)
        trial = Trial(choice, *attempt(choice, best.result))
        progress(len(tried), trials)
        if trial.loss < best.loss * (1 - _LEAST_GAIN):
            best = trial
        return best is trial

    for choice in starts[1:]:
        improves(choice)
    settled = None
    while settled is not best:
        settled = best
        for name, ladder in ladders.items():
            rung = ladder.index(getattr(best.choice, name))
            for values in (ladder[rung + 1 :], ladder[:rung][::-1]):
                for value in values:
                    # Axes have no order, so all of them are tried.
                    if not improves(replace(best.choice, **{name: value})) and name != _AXIS:
                        break
                if getattr(best.choice, name) != ladder[rung]:
                    break
    progress(trials, trials)
    return best
