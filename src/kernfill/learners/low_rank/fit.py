"""The course of a fit: a sample of the rows, then all rows, then the held-out cells as well."""

import warnings
from contextlib import AbstractContextManager

import numpy as np

from kernfill.arrays import Bools, Floats
from kernfill.data.observations import Observations
from kernfill.errors import InputError, KernfillWarning
from kernfill.learners.base import RelationFit
from kernfill.learners.low_rank.budget import block_count, budget_for, sample_stride
from kernfill.learners.low_rank.features import PATTERN, SIDE, Describer, pattern_loadings, patterns
from kernfill.learners.low_rank.posterior import Prior
from kernfill.learners.low_rank.predictor import Factor, LowRankPredictor
from kernfill.learners.low_rank.sweeps import Blocks, State, posteriors, update_axis
from kernfill.learners.low_rank.targets import Targets
from kernfill.learners.low_rank.tiles import Axes, Tile, cut_up
from kernfill.learners.settings import Settings
from kernfill.numerics.cluster import hold
from kernfill.numerics.linalg.moments import Packing
from kernfill.numerics.parallel import Resources, blas_threads

# A fit is carried over to all the cells only if it saw enough of them to stand for the rest.
_LEAST_CELLS_TO_CARRY = 20_000
_LEAST_SHARE_TO_CARRY = 0.75


@blas_threads(1)
def fit_relation(
    observed: Observations, held_out: Bools, settings: Settings, resources: Resources
) -> RelationFit:
    """Nothing is tuned on the held-out cells: they serve only to measure the error."""
    if observed.absent_zero:
        raise InputError("low-rank least squares needs values, not a list of facts: give --value")
    _warn_of_unused(observed, settings)
    fit = _Fit(observed, ~held_out, settings, resources)
    estimate = fit.predictor.estimate(observed.cells[held_out], resources)
    everything, seen = np.ones(len(observed), dtype=bool), len(observed) - len(estimate)
    if len(estimate) and seen >= max(_LEAST_CELLS_TO_CARRY, _LEAST_SHARE_TO_CARRY * len(observed)):
        fit.carry_on(everything)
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
    """A fit from scratch to the chosen cells. `carry_on` can carry it on with more."""

    def __init__(
        self, observed: Observations, chosen: Bools, settings: Settings, resources: Resources
    ) -> None:
        self.observed, self.resources, self.axes = observed, resources, Axes(observed.shape)
        self.budget = budget = budget_for(observed, settings, resources.memory)
        rng = np.random.default_rng(settings.seed)
        self.values = Targets.learn(observed.space, observed.codes, chosen, rng)
        tiles = cut_up(observed, chosen, self.values, resources)
        # Some of the rows, or all if they are few.
        sample = tiles[:: sample_stride(self.axes, _cells(tiles))]
        self.loadings = pattern_loadings(self.axes, sample, rng)
        raw = patterns(self.axes, tiles, self.loadings)
        self.describers = [
            Describer.learn(observed.entities(at), one) for at, one in enumerate(raw)
        ]
        features = self._features(raw)
        del raw
        packing = Packing(budget.rank, self.values.outputs)
        noise = None if settings.penalty is None else 1 / settings.penalty
        self.state = State.first(self.axes, packing, [one.shape[1] for one in features], noise, rng)
        if _cells(sample) == _cells(tiles):
            self._finish(tiles, features, budget.first_sweeps, "fitting low-rank kernels")
            return
        boost = (_cells(tiles) / max(_cells(sample), 1)) ** 0.5
        with self._held(sample, features) as held:
            self._sweep(held, sample, features, budget.first_sweeps, "fitting a sample", boost)
        self._finish(tiles, features, budget.later_sweeps + 1, "fitting all the rows")

    def carry_on(self, chosen: Bools) -> None:
        """Take more cells, read in the same way, so that the fit so far still holds."""
        tiles = cut_up(self.observed, chosen, self.values, self.resources)
        features = self._features(patterns(self.axes, tiles, self.loadings))
        self._finish(tiles, features, self.budget.later_sweeps, "adding held-out cells")

    def _features(self, raw: list[Floats]) -> list[Floats]:
        each = enumerate(self.describers)
        return [one.features(self.observed.entities(axis), raw[axis]) for axis, one in each]

    def _held(self, tiles: list[Tile], features: list[Floats]) -> AbstractContextManager[Blocks]:
        """Dealing the tiles out in turn balances the blocks, however the rows are ordered."""
        pairs = [(tile, features[self.axes.row_axis][tile.span]) for tile in tiles]
        count = min(block_count(self.axes, _cells(tiles)), len(pairs))
        return hold([pairs[start::count] for start in range(count)], self.resources)

    def _sweep(
        self,
        held: Blocks,
        tiles: list[Tile],
        features: list[Floats],
        sweeps: int,
        task: str,
        boost: float = 1.0,
    ) -> dict[int, Floats]:
        """Returns, by axis, the squared errors of the columns."""
        counts, errors = self.axes.by_axis(*self.axes.tallies(tiles)), {}
        for sweep in range(sweeps):
            for axis in self.axes.column_axes:
                self.state, errors[axis] = update_axis(
                    held, self.state, axis, features[axis], counts[axis], boost, self.resources
                )
            self.resources.progress(task, sweep + 1, sweeps)
        return errors

    def _finish(self, tiles: list[Tile], features: list[Floats], sweeps: int, task: str) -> None:
        counts = self.axes.by_axis(*self.axes.tallies(tiles))
        with self._held(tiles, features) as held:
            errors = self._sweep(held, tiles, features, sweeps, task)
            found = posteriors(held, self.state, counts, errors)
        factors = []
        sizes: dict[str, float] = {}
        for axis, key in enumerate(self.observed.keys):
            sides, describer = features[axis][:, SIDE], self.describers[axis]
            factors.append(Factor.of(*found[axis], counts[axis], sides, describer))
            sizes |= _influence(key, factors[axis], self.state.priors[axis], features[axis])
        self.influence = {name: size / (sum(sizes.values()) or 1) for name, size in sizes.items()}
        rest = self.state.likelihood, self.values, self.observed.symmetric
        self.predictor = LowRankPredictor(tuple(factors), *rest)


def _cells(tiles: list[Tile]) -> int:
    return sum(map(len, tiles))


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
