"""Which learner serves a fit, within the memory budget. Each is imported only when it is chosen."""

import math
from dataclasses import dataclass, replace
from importlib import import_module
from types import ModuleType

import numpy as np

from kernfill.arrays import Bools
from kernfill.data.observations import Cells, Observations
from kernfill.data.repeats import find_cells, scalar_parts
from kernfill.data.spaces import Binary, Categorical, Number, Vector
from kernfill.data.table import Table
from kernfill.errors import InputError
from kernfill.learners.base import Estimate, RelationFit, TableFit
from kernfill.learners.settings import Settings
from kernfill.model.grading import losses
from kernfill.numerics.parallel import Resources
from kernfill.uncertainty.calibration import part_estimates

MARGIN_LEARNERS = ("mmr", "mmmvm")

_MOST_EXACT_WORK = {"quick": 2e9, "normal": 1.2e10, "thorough": 1.2e10}
"""Cells times entities: past this, the exact learner's products are too slow to repeat."""
_MOST_GRID_WORK = 1e11
"""Likewise for completing the whole grid, which costs the same however few cells are seen."""
_MOST_CHALLENGED_CELLS = {"quick": 0, "normal": 6_000, "thorough": 100_000}
_MOST_EXPANDED_FACTS = 2_000_000


@dataclass(frozen=True)
class Plan:
    learner: str
    """As the summary names it."""
    module: str
    memory: int

    def load(self) -> ModuleType:
        return _learner(self.module)

    def check(self, resources: Resources) -> "Plan":
        if self.memory > resources.memory:
            raise InputError(
                f"this fit needs about {gigabytes(self.memory)} of memory, and may use "
                f"{gigabytes(resources.memory)}: raise --memory, use --learner auto with "
                "--effort quick, or fit on part of the data and fill the rest with --model"
            )
        return self


def gigabytes(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{max(size / 1e6, 1):.0f} MB"


def plan_table(table: Table, settings: Settings, resources: Resources) -> Plan:
    if settings.learner in MARGIN_LEARNERS:
        name = settings.learner
        return Plan(name, name, _learner(name).memory_needed(table, settings))
    needed = _learner("tabular").memory_needed(table, settings, resources.memory)
    return Plan("least-squares", "tabular", needed)


def plan_relation(observed: Observations, settings: Settings, resources: Resources) -> Plan:
    if settings.learner in MARGIN_LEARNERS:
        name = settings.learner
        return Plan(name, name, _learner(name).memory_needed(observed, settings))
    free = settings.learner == "auto" and settings.kernel is None and settings.solver == "auto"
    if observed.absent_zero or (
        _is_binary(observed) and free and _learner("links").applies(observed)
    ):
        plan = Plan("network", "links", _learner("links").memory_needed(observed, settings))
        if observed.absent_zero or plan.memory <= resources.memory:
            return plan
    exact = _learner("kronecker").memory_needed(observed, settings)
    quick_enough = (
        len(observed) * sum(observed.shape) <= _MOST_EXACT_WORK[settings.effort]
        and math.prod(observed.shape) * sorted(observed.shape)[-2] <= _MOST_GRID_WORK
    )
    if (exact <= resources.memory and quick_enough) or settings.kernel is not None:
        return Plan("least-squares", "kronecker", exact)
    needed = _learner("low_rank").memory_needed(observed, settings, resources.memory)
    return Plan("low-rank least-squares", "low_rank", needed)


def fit_table(table: Table, settings: Settings, resources: Resources) -> tuple[str, TableFit]:
    plan = plan_table(table, settings, resources).check(resources)
    return plan.learner, plan.load().fit_table(table, settings, resources)


def fit_relation(
    observed: Observations, held_out: Bools, settings: Settings, resources: Resources
) -> tuple[str, RelationFit]:
    """The planned learner's fit; for `auto`, a margin learner's where that is clearly better."""
    cold = (
        observed.subset(~held_out).unseen(observed.cells[held_out]).any(axis=1)
        if _is_binary(observed)
        else ()
    )
    if np.sum(cold) > held_out.sum() / 2 and settings.learner == "auto":
        # The network learner leans on an entity's other links, and a new one has none.
        settings = replace(settings, learner="least-squares")
    plan = plan_relation(observed, settings, resources).check(resources)
    name, best = plan.learner, plan.load().fit_relation(observed, held_out, settings, resources)
    kernels = best.kernels
    for challenger in _challengers(observed, held_out, settings) if kernels is not None else ():
        learner = _learner(challenger)
        if learner.memory_needed(observed, settings) <= resources.memory:
            fit = learner.fit_relation(observed, held_out, settings, resources, kernels)
            if _clearly_better(observed.subset(held_out), fit.held_out, best.held_out):
                name, best = challenger, fit
    return name, best


def with_absent_cells(facts: Observations, settings: Settings) -> Observations:
    """For a margin learner, a list of facts with every unlisted cell written out as false."""
    if not facts.absent_zero or settings.learner not in MARGIN_LEARNERS:
        return facts
    if math.prod(facts.shape) > _MOST_EXPANDED_FACTS:
        raise InputError(
            f"{settings.learner} needs all {math.prod(facts.shape):,} cells of this list of facts "
            f"written out, past the limit of {_MOST_EXPANDED_FACTS:,}: use --learner auto"
        )
    cells = all_cells(facts)
    codes = (find_cells(facts, cells.index) >= 0).astype(np.float64)
    return replace(facts, cells=cells, codes=codes, absent_zero=False)


def all_cells(observed: Observations) -> Cells:
    """Every cell that could exist, once; a symmetric pair with its lower index first."""
    from kernfill.learners.links.candidates import Possible

    index = np.indices(observed.shape, dtype=np.int32).reshape(len(observed.shape), -1).T
    if observed.symmetric is not None:
        index = index[index[:, observed.symmetric[0]] <= index[:, observed.symmetric[1]]]
    return Cells.at(index[Possible.of(observed)(index)], len(observed.context_names))


def _is_binary(observed: Observations) -> bool:
    return all(isinstance(part, Binary) for part in scalar_parts(observed.space))


def _learner(module: str) -> ModuleType:
    return import_module(f"kernfill.learners.{module}")


def _challengers(observed: Observations, held_out: Bools, settings: Settings) -> tuple[str, ...]:
    small = len(observed) <= _MOST_CHALLENGED_CELLS[settings.effort]
    fixed = settings.learner != "auto" or settings.solver != "auto"
    if fixed or observed.absent_zero or not small or not held_out.any():
        return ()
    if settings.effort == "thorough":
        return MARGIN_LEARNERS
    # Squared error is least squares' own loss, so only `thorough` challenges it on numbers.
    return ("mmr",) if isinstance(observed.space, Categorical | Vector) else ()


def _clearly_better(truth: Observations, challenger: Estimate, holder: Estimate) -> bool:
    """By more than the standard error of the paired difference, so that luck does not pick."""
    parts = scalar_parts(truth.space)
    codes = truth.codes.reshape(len(truth), -1).T
    estimates = (part_estimates(truth.space, estimate) for estimate in (challenger, holder))
    gain = np.zeros(len(truth))
    for space, true, new, old in zip(parts, codes, *estimates, strict=True):
        scale = float(true.var()) or 1.0 if isinstance(space, Number) else 1.0
        gain += (losses(space, old, true) - losses(space, new, true)) / scale
    return bool(gain.mean() > gain.std() / np.sqrt(len(gain)))
