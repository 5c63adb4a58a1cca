"""Fitting MMR or MMMVM to a relation: tune on the held-out cells, then solve on all of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.observations import Observations
from kernfill.learners.base import Estimate, RelationFit, Source
from kernfill.learners.max_margin import checks
from kernfill.learners.max_margin.decoding import Readout, decode, held_out_loss
from kernfill.learners.max_margin.evidence import Evidence, both_orders
from kernfill.learners.max_margin.machine import Machine
from kernfill.learners.max_margin.memory import relation_bytes
from kernfill.learners.max_margin.relation_predictor import RelationMargins
from kernfill.learners.max_margin.solving import Solver
from kernfill.learners.max_margin.tuning import PENALTIES, TRIALS, WIDTHS, Choice, search
from kernfill.learners.settings import Settings
from kernfill.learners.similarity.content import described
from kernfill.numerics.parallel import Resources

LearnedKernels = tuple[Sequence[Floats], Sequence[Floats]]

_CELLS_TO_TUNE_MMR = 30_000
_CELLS_TO_TUNE_SWARM = 300_000
_MOST_ENTITIES_TO_HOP = 2_000
_CELLS_TO_CHOOSE_ON = 2_000
_FURTHER_FOLDS = {"quick": 1, "normal": 4, "thorough": 8}
_FEWEST_CELLS_TO_TUNE = 8


@dataclass(frozen=True, eq=False)
class _Validated:
    coefficients: Floats
    readout: Readout
    estimate: Estimate


@dataclass(frozen=True, eq=False)
class _Split:
    """Cells to fit, and others to score."""

    evidence: Evidence
    groups: Ints | None
    learned: Sequence[Floats] | None
    hidden: Observations
    settings: Settings

    @property
    def can_be_repeated(self) -> bool:
        """Whether other random cells ask the same question, of kernels that never saw them."""
        sources = self.evidence.sources(self.hidden.cells.index, None)
        return self.learned is None and 2 * np.sum(sources == Source.MODEL) > len(sources)

    def attempt(
        self, choice: Choice, best: _Validated | None, solver: Solver | None = None
    ) -> tuple[float, _Validated]:
        solver = solver or Solver.rough(self.settings)
        machine = Machine(self.evidence, choice, self.learned, self.groups)
        coefficients = machine.solve(solver, None if best is None else best.coefficients)[1]
        values, index = self.evidence.values, self.hidden.cells.index
        tally = machine.tally(coefficients, index, solver.resources or Resources())
        truth = values.centring.targets(self.hidden.codes, index)
        readout = Readout.fit(values, tally, truth, self.settings)
        sources = self.evidence.sources(index, choice.learners_per)
        estimate = decode(values, tally, readout, sources, index)
        loss = held_out_loss(values, tally, readout, estimate, truth) if len(index) else 0.0
        return loss, _Validated(coefficients, readout, estimate)


def fit_margins(
    observed: Observations,
    held_out: Bools,
    settings: Settings,
    resources: Resources,
    kernels: LearnedKernels | None,
    *,
    swarm: bool,
) -> RelationFit:
    checks.check_settings(settings, [observed.space], swarm=swarm)
    cells, origin = both_orders(observed)
    groups, axes = None, []
    if swarm:
        groups = checks.slack_numbers(settings, len(observed))
        groups = None if groups is None else groups[origin]
        axes = checks.learner_axes(settings, cells.cells.index, groups, cells.keys, origin)
        axes = _affordable(axes, observed, settings, resources)
    kernels = None if settings.kernel is not None else kernels

    def split(kept: Bools, hidden: Bools) -> _Split:
        training = (kept & ~hidden)[origin]
        return _Split(
            Evidence.of(cells.subset(training), settings.kernel, settings.value_kernel),
            None if groups is None else groups[training],
            None if kernels is None else kernels[0],
            observed.subset(kept & hidden),
            settings,
        )

    kept = _tuning_sample(observed, _CELLS_TO_TUNE_SWARM if swarm else _CELLS_TO_TUNE_MMR, settings)
    splits = [split(kept, held_out)]
    if splits[0].can_be_repeated:
        splits += [split(kept, fold) for fold in _further_folds(held_out, settings)]
    choice, validated = _tuned(splits, axes, resources)
    solver = Solver.final(settings, resources)
    if not kept.all():
        validated = split(np.ones_like(kept), held_out).attempt(choice, None, solver)[1]
    del splits

    learned = None
    if kernels is not None and choice.learned:
        learned = tuple(np.asarray(kernel, dtype=np.float32) for kernel in kernels[1])
    evidence = Evidence.of(cells, settings.kernel, settings.value_kernel)
    machine = Machine(evidence, choice, learned, groups)
    start = np.zeros(len(cells))
    start[~held_out[origin]] = validated.coefficients
    penalty, coefficients = machine.solve(solver, start)
    predictor = RelationMargins(evidence, choice, learned, penalty, coefficients, validated.readout)
    return RelationFit(predictor, validated.estimate, _influence(machine))


def _affordable(
    axes: list[int], observed: Observations, settings: Settings, resources: Resources
) -> list[int]:
    """The cheapest first. It stays even if it does not fit, for the caller has checked that."""
    if observed.symmetric is not None and len(axes) > 1:
        axes = [axis for axis in axes if axis != observed.symmetric[1]]
    needs = {axis: relation_bytes(observed, settings, axis) for axis in axes}
    cheapest, *others = sorted(axes, key=needs.__getitem__)
    return [cheapest, *(axis for axis in others if needs[axis] <= resources.memory)]


def _tuning_sample(observed: Observations, most: int, settings: Settings) -> Bools:
    """All the cells of some entities of the longest axis, so that their profiles stay whole."""
    axis = int(np.argmax(observed.shape))
    draws = np.random.default_rng(settings.seed).random(observed.shape[axis])
    kept: Bools = (draws < most / max(len(observed), 1))[observed.cells.index[:, axis]]
    return kept


def _further_folds(held_out: Bools, settings: Settings) -> list[Bools]:
    """A few held-out cells choose settings almost at random, so more are hidden in turn."""
    size = int(held_out.sum())
    others = np.random.default_rng(settings.seed).permutation(np.flatnonzero(~held_out))
    count = min(_CELLS_TO_CHOOSE_ON // size, len(others) // size, _FURTHER_FOLDS[settings.effort])
    cells = np.arange(len(held_out))
    return [np.isin(cells, others[fold * size : (fold + 1) * size]) for fold in range(count)]


def _tuned(
    splits: list[_Split], axes: list[int], resources: Resources
) -> tuple[Choice, _Validated]:
    def attempt(choice: Choice, best: list[_Validated] | None) -> tuple[float, list[_Validated]]:
        results = [one.attempt(choice, best[at] if best else None) for at, one in enumerate(splits)]
        return sum(loss for loss, _ in results), [validated for _, validated in results]

    split = splits[0]
    settings, observed = split.settings, split.evidence.observed
    numbers = bool(split.evidence.centring.averaged.any())
    # Labels like the plain cosine. A weighted mean of numbers needs its weights narrower.
    first = Choice(axes[0] if axes else None, sharpness=2.5 if numbers else 0.0)
    starts = [first]
    ladders: dict[str, Sequence[Any]] = {}
    if axes:
        ladders["learners_per"] = axes
    if split.learned is not None:
        starts.append(replace(first, learned=True))
        ladders["learned"] = (False, True)
    if settings.penalty is None:
        ladders["penalty"] = PENALTIES
    if settings.kernel is None:
        ladders["sharpness"] = (0.0, 2.5, 6.0, 12.0)
        if max(observed.shape) <= _MOST_ENTITIES_TO_HOP:
            # Hops widen the kernel and sharpness narrows it, so they are also moved together.
            starts += [replace(first, hops=4, sharpness=6.0), replace(first, hops=4, sharpness=0.0)]
            ladders["hops"] = (1, 2, 4)
        ladders["presence"] = (0.0, 0.3, 0.7)
        ladders["offset"] = (0.0, 0.1, 0.5, 1.0)
    if any(described(entities).any() for entities in observed.entity_sets):
        ladders["content"] = (0.0, 0.3, 1.0, 2.5, 6.0)
    if numbers and settings.value_kernel is None:
        ladders["width"] = WIDTHS
    enough = min(len(split.hidden), len(observed)) >= _FEWEST_CELLS_TO_TUNE
    name = "MMMVM" if axes else "MMR"
    best = search(
        starts,
        ladders,
        attempt,
        TRIALS[settings.effort] if enough else 1,
        lambda done, total: resources.progress(f"tuning {name}", done, total),
    )
    return best.choice, best.result[0]


def _influence(machine: Machine) -> dict[str, float]:
    """Each kernel's share is how far it tells entities apart."""
    evidence, choice = machine.evidence, machine.choice
    amounts: dict[str, float] = {}
    if choice.learners_per is not None:
        amounts[f"same {evidence.observed.keys[choice.learners_per]}"] = 1.0
    for axis, matrix in zip(machine.kernel_axes, machine.kernels, strict=True):
        key = evidence.observed.keys[axis]
        apart = 1 - float(np.abs(matrix[:-1]).mean() / (matrix.diagonal().mean() or 1.0))
        if choice.learned:
            amounts[f"similar {key}, as learned by least squares"] = apart
            continue
        distances = evidence.entity_kernel(axis).distances
        content = 0.0 if distances is None else 1 - np.exp(-choice.content * distances).mean()
        profiles = 1 - (1 - apart) / (1 - content)
        for name, part in (("its cells", profiles), ("side information", content)):
            if part > 1e-6:
                amounts[f"similar {key}, by {name}"] = float(apart * part / (profiles + content))
    total = sum(amounts.values())
    return {name: amount / total for name, amount in amounts.items()} if total > 0 else {}
