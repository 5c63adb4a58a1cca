"""The course of a fit: a sample of the rows, then all rows, then the held-out cells as well.

How much work it does, and the memory that it takes, follow from the relation's size alone.
"""

import warnings
from copy import copy
from dataclasses import dataclass, replace

import numpy as np

from kernfill.arrays import Bools, Floats
from kernfill.data.observations import Observations
from kernfill.errors import InputError, KernfillWarning
from kernfill.learners.base import RelationFit
from kernfill.learners.low_rank.features import (
    MOST_SIDE_FEATURES,
    PATTERN,
    PATTERN_RANK,
    SIDE,
    Describer,
    pattern_loadings,
    patterns,
)
from kernfill.learners.low_rank.posterior import Prior
from kernfill.learners.low_rank.predictor import Factor, LowRankPredictor
from kernfill.learners.low_rank.sweeps import first_state, posteriors, update_axis
from kernfill.learners.low_rank.tiles import MOST_OUTPUTS, Axes, Targets
from kernfill.learners.low_rank.tiling import Tiling, block_count, tiling_of
from kernfill.learners.low_rank.trial import kernels_would_gain, worth_trying
from kernfill.learners.settings import Effort, Settings
from kernfill.numerics.linalg.moments import Packing
from kernfill.numerics.parallel import Resources, blas_threads

# A fit is carried over to all the cells only if it saw enough of them to stand for the rest.
_LEAST_CELLS_TO_CARRY = 6000
_LEAST_SHARE_TO_CARRY = 0.75
_RANKS = (64, 48, 32, 24, 16, 12, 8, 6, 4)
# The first sweeps take a sample: a larger one places the columns better, and slows each sweep.
_SAMPLE_CELLS = 1_000_000
_SAMPLE_CELLS_PER_COLUMN = 250
_MOST_SAMPLED_SHARE = 0.8  # a larger sample saves less than the sweeps that must follow it
_SCRATCH_BYTES = 64 * 10**6


@dataclass(frozen=True)
class Budget:
    rank: int
    first_sweeps: int
    """From the start, on a sample of the rows if there are many cells."""
    later_sweeps: int
    """After each enlargement: from the sample to all rows, then by the held-out cells."""


_BUDGETS: dict[Effort, Budget] = {
    "quick": Budget(16, 12, 1),
    "normal": Budget(32, 20, 2),
    "thorough": Budget(64, 32, 4),
}


@blas_threads(1)
def fit_relation(
    observed: Observations, held_out: Bools, settings: Settings, resources: Resources
) -> RelationFit:
    """Nothing is tuned on the held-out cells: they serve only to measure the error."""
    if observed.absent_zero:
        raise InputError("low-rank least squares needs values, not a list of facts: give --value")
    _warn_of_unused(observed, settings)
    return _completed(_Fit(observed, ~held_out, settings, resources), held_out, settings)


@blas_threads(1)
def fit_if_enough(
    observed: Observations, held_out: Bools, settings: Settings, resources: Resources
) -> RelationFit | None:
    """In the place of exact kernels, unless those are quick or a trial shows that they pay."""
    if not worth_trying(observed, settings):
        return None
    fit = _Fit(observed, ~held_out, settings, resources)
    if kernels_would_gain(observed, held_out, fit.errors(), fit.errors_without, settings.seed):
        return None
    return _completed(fit, held_out, settings)


def _completed(fit: "_Fit", held_out: Bools, settings: Settings) -> RelationFit:
    observed, resources = fit.observed, fit.resources
    estimate = fit.predictor.estimate(observed.cells[held_out], resources)
    everything, seen = np.ones(len(observed), dtype=bool), observed.total - len(estimate)
    if len(estimate) and seen >= max(_LEAST_CELLS_TO_CARRY, _LEAST_SHARE_TO_CARRY * observed.total):
        fit.carry_on(everything, fit.budget.later_sweeps, "adding held-out cells")
    elif len(estimate):
        fit = _Fit(observed, everything, settings, resources)
    return RelationFit(fit.predictor, estimate, fit.influence)


def _warn_of_unused(observed: Observations, settings: Settings) -> None:
    unused = [f"the context {name!r}" for name in observed.context_names]
    unused += [f"the text {name!r}" for one in observed.entity_sets for name in one.strings]
    chosen = {
        "the given kernel": settings.kernel is not None,
        "the given value kernel": settings.value_kernel is not None,
        f"the solver {settings.solver!r}": settings.solver not in ("auto", "cholesky"),
    }
    unused += [name for name, given in chosen.items() if given]
    if unused:
        warnings.warn(
            f"a relation of this size is fitted with low-rank kernels, without {', '.join(unused)}",
            KernfillWarning,
            stacklevel=4,
        )


class _Fit:
    """A fit from scratch to the chosen cells. It can then carry on with more."""

    def __init__(
        self, observed: Observations, chosen: Bools, settings: Settings, resources: Resources
    ) -> None:
        self.observed, self.resources, self.axes = observed, resources, Axes(observed.shape)
        self.budget = budget = _budget_for(observed, settings, resources.memory)
        rng = np.random.default_rng(settings.seed)
        self.values = Targets.learn(observed.space, observed.codes, chosen, rng)
        tiling = tiling_of(observed, chosen, self.values, resources)
        sample = _sampled(tiling)
        self.loadings = pattern_loadings(sample, rng)
        raw = patterns(tiling, self.loadings)
        entities = map(observed.entities, range(len(raw)))
        self.describers = list(map(Describer.learn, entities, raw))
        features = self._features(raw)
        del raw
        packing = Packing(budget.rank, self.values.outputs)
        noise = None if settings.penalty is None else 1 / settings.penalty
        self.state = first_state(self.axes, packing, [one.shape[1] for one in features], noise, rng)
        sweeps, task = budget.first_sweeps, "fitting low-rank kernels"
        if sample.cells < tiling.cells:
            boost = (tiling.cells / max(sample.cells, 1)) ** 0.5
            self._sweep(sample, features, sweeps, "fitting a sample", boost)
            sweeps, task = budget.later_sweeps + 1, "fitting all the rows"
        self._sweep(tiling, features, sweeps, task)

    def carry_on(self, chosen: Bools, sweeps: int, task: str) -> None:
        """Take other cells, read in the same way, so that the fit so far still holds."""
        tiling = tiling_of(self.observed, chosen, self.values, self.resources)
        features = self._features(patterns(tiling, self.loadings))
        self._sweep(tiling, features, sweeps, task)

    def errors(self) -> Floats:
        """(cells,): in standard units, for a value that is one number."""
        observed, targets = self.observed, self.values.targets
        scores = self.predictor.estimate(observed.cells, self.resources, spread=False).scores
        return (targets(observed.space.embed(observed.codes)) - targets(scores))[:, 0]

    def errors_without(self, fold: Bools) -> Floats:
        """Of a copy that carries on with all the other cells."""
        other = copy(self)
        other.carry_on(~fold, self.budget.later_sweeps + 1, "trying low-rank kernels")
        return other.errors()

    def _features(self, raw: list[Floats]) -> list[Floats]:
        each = enumerate(self.describers)
        return [one.features(self.observed.entities(axis), raw[axis]) for axis, one in each]

    def _sweep(
        self, tiling: Tiling, features: list[Floats], sweeps: int, task: str, boost: float = 1.0
    ) -> None:
        """On all the rows, whose `boost` is 1, it ends with a predictor."""
        counts, errors = self.axes.by_axis(*tiling.tallies), {}
        with tiling.held(features[self.axes.row_axis]) as held:
            for sweep in range(sweeps):
                for axis in self.axes.column_axes:
                    self.state, errors[axis] = update_axis(
                        held, self.state, axis, features[axis], counts[axis], boost, self.resources
                    )
                self.resources.progress(task, sweep + 1, sweeps)
            if boost > 1:
                return
            found = posteriors(held, self.state, counts, errors)
        factors = []
        sizes: dict[str, float] = {}
        for axis, key in enumerate(self.observed.keys):
            sides, describer = features[axis][:, SIDE], self.describers[axis]
            factors.append(Factor.of(found[axis], counts[axis], sides, describer))
            sizes |= _influence(key, factors[axis], self.state.priors[axis], features[axis])
        self.influence = {name: size / (sum(sizes.values()) or 1) for name, size in sizes.items()}
        rest = self.state.likelihood, self.values, self.observed.symmetric
        self.predictor = LowRankPredictor(tuple(factors), *rest)


def _influence(key: str, factor: Factor, prior: Prior, features: Floats) -> dict[str, float]:
    """The variance of predictions that comes from each part of an axis's vectors."""
    some = slice(0, len(factor), max(1, len(factor) // 10_000))
    coefficients, features = prior.coefficients, features[some]
    parts = {
        f"{key}: its values": factor.posteriors.vectors[some] - features @ coefficients,
        f"{key}: which cells it has": features[:, PATTERN] @ coefficients[PATTERN],
    }
    if features[:, SIDE].size:
        parts[f"{key}: side information"] = features[:, SIDE] @ coefficients[SIDE]
    return {
        name: max(float(np.sum(part @ factor.metric * part)) / len(part), 0.0)
        for name, part in parts.items()
    }


def _budget_for(observed: Observations, settings: Settings, memory: int) -> Budget:
    """The effort's budget at the highest rank within the memory, or else at the lowest of all."""
    wanted = _BUDGETS[settings.effort]
    # Each axis needs a component for its bias, and they need one in common.
    least = len(observed.keys) + 1
    # Past the usual rank, more components than an entity has values would only fit noise.
    supported = max(
        _BUDGETS["normal"].rank, observed.total * observed.space.size / sum(observed.shape)
    )
    ranks = [max(rank, least) for rank in _RANKS if rank <= min(wanted.rank, supported)]
    rank = next((rank for rank in ranks if _bytes(observed, rank) <= memory), ranks[-1])
    return replace(wanted, rank=rank)


def memory_needed(observed: Observations, settings: Settings, memory: int) -> int:
    """The fit's peak bytes in this process. Above `memory` only if no rank keeps within it."""
    return _bytes(observed, _budget_for(observed, settings, memory).rank)


def _sampled(tiling: Tiling) -> Tiling:
    """Some of the rows, enough to learn the priors and to place the columns roughly; or all."""
    wanted = max(_SAMPLE_CELLS, _SAMPLE_CELLS_PER_COLUMN * tiling.axes.columns)
    share = wanted / max(tiling.cells, 1)
    return tiling if share > _MOST_SAMPLED_SHARE else tiling.sampled(share)


def _bytes(observed: Observations, rank: int) -> int:
    axes = Axes(observed.shape)
    packing = Packing(rank, min(observed.space.size, MOST_OUTPUTS))
    given = observed.cells.index.nbytes + observed.cells.context.nbytes + observed.codes.nbytes
    cells = len(observed) * (2 if observed.symmetric else 1)
    # The tiles, the order that sorts them, two masks, and the index in both orders if symmetric.
    per_cell = 4 * (len(axes.shape) + packing.outputs) + 6
    per_cell += 4 * len(axes.shape) + 8 if observed.symmetric else 0
    sided = any(one.features is not None or one.similarities for one in observed.entity_sets)
    per_entity = 4 * (4 * (PATTERN_RANK + sided * MOST_SIDE_FEATURES) + 3 * rank + 24)
    per_column = 4 * (
        2 * packing.width(1) + (block_count(axes, cells) + 2) * packing.width(packing.outputs)
    )
    working = cells * per_cell + sum(axes.shape) * per_entity + axes.columns * per_column
    return given + working + _SCRATCH_BYTES
