"""Choosing the learner that serves a fit, within the memory budget."""

from dataclasses import replace

import numpy as np

from kernfill.arrays import Bools
from kernfill.data.dataset import Dataset
from kernfill.data.observations import Observations
from kernfill.data.table import Table
from kernfill.errors import InputError
from kernfill.learners import low_rank
from kernfill.learners.base import Estimate, Fit, RelationFit, TableFit
from kernfill.learners.registry import MMMVM, MMR, Kronecker, LowRank, learner_for
from kernfill.learners.settings import Settings
from kernfill.model.circles import round_circles
from kernfill.model.grading import losses
from kernfill.numerics.parallel import Resources

_MOST_CHALLENGED_CELLS = {"quick": 0, "normal": 6_000, "thorough": 100_000}
"""A margin learner's fit costs several of least squares', and seldom wins on more cells."""


def best_fit(
    data: Dataset, held_out: Bools, settings: Settings, resources: Resources
) -> tuple[str, Fit]:
    """The registry's learner and its fit; for `auto`, a margin learner's if clearly better."""
    if settings.learner == "auto" and _asks_for_new_links(data, held_out):
        # The network learner leans on an entity's other links, and a new one has none.
        settings = replace(settings, learner="least-squares")
    learner = learner_for(data, settings, resources)
    if (needed := learner.memory(data, settings, resources)) > resources.memory:
        raise InputError(
            f"this fit needs about {gigabytes(needed)} of memory, and may use "
            f"{gigabytes(resources.memory)}: raise --memory, use --learner auto with "
            "--effort quick, or fit on part of the data and fill the rest with --model"
        )
    exact = data if isinstance(learner, Kronecker) and isinstance(data, Observations) else None
    if exact and (quick := low_rank.fit_if_enough(exact, held_out, settings, resources)):
        return LowRank.name, quick
    name, best = learner.name, learner.fit(data, held_out, settings, resources)
    if isinstance(data, Table) and isinstance(best, TableFit):
        best = round_circles(
            data, best, lambda own: learner.fit(own, held_out, settings, resources)
        )
    if isinstance(data, Observations) and isinstance(best, RelationFit) and best.kernels:
        kernels = best.kernels
        for challenger in _challengers(data, held_out, settings):
            if challenger.memory(data, settings, resources) <= resources.memory:
                fit = challenger.fit(data, held_out, settings, resources, kernels)
                if _clearly_better(data.subset(held_out), fit.held_out, best.held_out):
                    name, best = challenger.name, fit
    return name, best


def gigabytes(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{max(size / 1e6, 1):.0f} MB"


def _asks_for_new_links(data: Dataset, held_out: Bools) -> bool:
    if not isinstance(data, Observations) or not all(space.binary for space in data.spaces):
        return False
    cold = data.subset(~held_out).unseen(data.cells[held_out]).any(axis=1)
    return bool(np.sum(cold) > held_out.sum() / 2)


def _challengers(observed: Observations, held_out: Bools, settings: Settings) -> list[MMR]:
    small = len(observed) <= _MOST_CHALLENGED_CELLS[settings.effort]
    fixed = settings.learner != "auto" or settings.solver != "auto"
    if fixed or observed.absent_zero or not small or not held_out.any():
        return []
    if settings.effort == "thorough":
        return [MMR(), MMMVM()]
    # Squared error is least squares' own loss, so only `thorough` challenges it on numbers.
    return [] if observed.space.ordered else [MMR()]


def _clearly_better(truth: Observations, challenger: Estimate, holder: Estimate) -> bool:
    """By more than the standard error of the paired difference, so that luck does not pick."""
    estimates = challenger.parts(truth.space), holder.parts(truth.space)
    gain = np.zeros(len(truth))
    for space, true, new, old in zip(truth.spaces, truth.targets.T, *estimates, strict=True):
        scale = float(true.var()) or 1.0 if space.ordered else 1.0
        gain += (losses(space, old, true) - losses(space, new, true)) / scale
    return bool(gain.mean() > gain.std() / np.sqrt(len(gain)))
