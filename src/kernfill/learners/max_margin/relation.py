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
from kernfill.learners.max_margin.machine import Machine, RelationMargins
from kernfill.learners.max_margin.memory import relation_bytes
from kernfill.learners.max_margin.tuning import ATTEMPTS, PENALTIES, WIDTHS, Choice, Solver, search
from kernfill.learners.settings import Settings
from kernfill.learners.similarity.content import described
from kernfill.numerics.parallel import Resources

LearnedKernels = tuple[Sequence[Floats], Sequence[Floats]]
_Validated = tuple[Floats, Readout, Estimate]

# Each attempt solves afresh, and a pass of MMR costs far more than one of MMMVM.
_CELLS_TO_TUNE_MMR = 30_000
_CELLS_TO_TUNE_SWARM = 300_000
_MOST_ENTITIES_TO_HOP = 2_000  # hops cost their cube
_CELLS_TO_CHOOSE_ON = 2_000  # a few held-out cells choose settings almost at random
_FURTHER_FOLDS = {"quick": 1, "normal": 4, "thorough": 8}
_FEWEST_CELLS_TO_TUNE = 8  # with fewer, the defaults do better than any choice


@dataclass(frozen=True, eq=False)
class _Split:
    """Cells to fit, and others to score."""

    evidence: Evidence
    groups: Ints | None
    learned: Sequence[Floats] | None
    hidden: Observations

    def attempt(
        self, choice: Choice, solver: Solver, start: Floats | None
    ) -> tuple[float, _Validated]:
        machine = Machine(self.evidence, choice, self.learned if choice.learned else None)
        coefficients = machine.solve(solver, self.groups, start)[1]
        values, index = self.evidence.values, self.hidden.cells.index
        tally = machine.tally(coefficients, index, solver.resources or Resources())
        truth = values.centring.targets(self.hidden.codes, index)
        readout = Readout.fit(values, tally, truth, solver.settings)
        sources = self.evidence.sources(index, choice.learners_per)
        estimate = decode(values, tally, readout, sources, index)
        loss = held_out_loss(values, tally, readout, estimate, truth) if len(index) else 0.0
        return loss, (coefficients, readout, estimate)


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
    (cells, origin), groups, axes = both_orders(observed), None, list[int]()
    if swarm:
        axes, groups = checks.partition(settings, cells.cells.index, cells.keys, origin)
        axes = _affordable(axes, observed, settings, resources)
    without, with_all = (None, ()) if kernels is None or settings.kernel is not None else kernels

    def split(kept: Bools, hidden: Bools) -> _Split:
        training = (kept & ~hidden)[origin]
        evidence = Evidence.of(cells.subset(training), settings.kernel, settings.value_kernel)
        own = None if groups is None else groups[training]
        return _Split(evidence, own, without, observed.subset(kept & hidden))

    kept = _tuning_sample(observed, _CELLS_TO_TUNE_SWARM if swarm else _CELLS_TO_TUNE_MMR, settings)
    splits = [split(kept, held_out)]
    # Other random cells must ask the same question, of kernels that never saw them.
    sources = splits[0].evidence.sources(splits[0].hidden.cells.index, None)
    if without is None and 2 * np.sum(sources == Source.MODEL) > len(sources):
        splits += [split(kept, fold) for fold in _further_folds(held_out, settings)]
    choice, (validated, *_) = _tuned(splits, axes, settings, resources)
    solver = Solver(settings, True, resources)
    if not kept.all():
        validated = split(np.ones_like(kept), held_out).attempt(choice, solver, None)[1]
    del splits

    learned = tuple(np.asarray(own, np.float32) for own in with_all) if choice.learned else None
    evidence = Evidence.of(cells, settings.kernel, settings.value_kernel)
    machine, start = Machine(evidence, choice, learned), np.zeros(len(cells))
    start[~held_out[origin]], readout, estimate = validated
    solved = machine.solve(solver, groups, start)
    predictor = RelationMargins(evidence, choice, learned, *solved, readout)
    return RelationFit(predictor, estimate, _influence(machine))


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
    return (draws < most / max(len(observed), 1))[observed.cells.index[:, axis]]


def _further_folds(held_out: Bools, settings: Settings) -> list[Bools]:
    size = int(held_out.sum())
    others = np.random.default_rng(settings.seed).permutation(np.flatnonzero(~held_out))
    count = min(_CELLS_TO_CHOOSE_ON // size, len(others) // size, _FURTHER_FOLDS[settings.effort])
    cells = np.arange(len(held_out))
    return [np.isin(cells, others[fold * size : (fold + 1) * size]) for fold in range(count)]


def _tuned(
    splits: list[_Split], axes: list[int], settings: Settings, resources: Resources
) -> tuple[Choice, list[_Validated]]:
    def attempt(choice: Choice, best: list[_Validated] | None) -> tuple[float, list[_Validated]]:
        starts = [None] * len(splits) if best is None else [own[0] for own in best]
        pairs = zip(splits, starts, strict=True)
        results = [one.attempt(choice, Solver(settings), start) for one, start in pairs]
        return sum(loss for loss, _ in results), [validated for _, validated in results]

    split, observed = splits[0], splits[0].evidence.observed
    numbers = bool(split.evidence.centring.averaged.any())
    # Labels like the plain cosine. A weighted mean of numbers needs its weights narrower.
    first = Choice(axes[0] if axes else None, sharpness=2.5 if numbers else 0.0)
    starts = [first]
    ladders: dict[str, Sequence[Any]] = {"learners_per": axes or [None]}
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
    most = ATTEMPTS[settings.effort] if enough else 1
    return search(starts, ladders, attempt, most, resources.progress)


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
