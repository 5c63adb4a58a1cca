"""The course of a fit: a sample of the rows, then all rows, then the held-out cells as well."""

import warnings
from dataclasses import dataclass, replace

import numpy as np

from kernfill.arrays import Bools, Floats
from kernfill.data.observations import Observations
from kernfill.errors import InputError, KernfillWarning
from kernfill.learners.base import RelationFit
from kernfill.learners.low_rank.factor import Factor
from kernfill.learners.low_rank.features import PATTERN, SIDE
from kernfill.learners.low_rank.plan import Plan, plan_for
from kernfill.learners.low_rank.posterior import Beliefs
from kernfill.learners.low_rank.predictor import LowRankPredictor
from kernfill.learners.low_rank.prior import Prior
from kernfill.learners.low_rank.stage import Block, Stage
from kernfill.learners.low_rank.sweeps import State, row_beliefs, update_axis
from kernfill.learners.settings import Settings
from kernfill.numerics.cluster import Held, hold
from kernfill.numerics.linalg.moments import Layout
from kernfill.numerics.parallel import Resources, blas_threads

# A fit is carried over to all the cells only if it saw enough of them to stand for the rest.
_LEAST_CELLS_TO_CARRY = 20_000
_LEAST_SHARE_TO_CARRY = 0.75


def fit_relation(
    observed: Observations, held_out: Bools, settings: Settings, resources: Resources
) -> RelationFit:
    """Nothing is tuned on the held-out cells: they serve only to measure the error."""
    if observed.absent_zero:
        raise InputError("low-rank least squares needs values, not a list of facts: give --value")
    _warn_of_unused(observed, settings)
    fitter = _Fitter(observed, settings, plan_for(observed, settings, resources.memory), resources)
    with blas_threads(1):
        fitted = fitter.from_scratch(~held_out)
        estimate = fitted.predictor.estimate(observed.cells[held_out], resources)
        if len(estimate):
            everything = np.ones(len(observed), dtype=bool)
            seen = len(observed) - len(estimate)
            if seen >= max(_LEAST_CELLS_TO_CARRY, _LEAST_SHARE_TO_CARRY * len(observed)):
                fitted = fitter.carried(fitted, everything)
            else:
                fitted = fitter.from_scratch(everything)
    return RelationFit(fitted.predictor, estimate, fitted.influence)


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
            stacklevel=3,
        )


@dataclass(frozen=True, eq=False)
class _Fitted:
    stage: Stage
    """Without its cells, whose memory the next stage needs."""
    state: State
    predictor: LowRankPredictor
    influence: dict[str, float]


@dataclass(frozen=True, eq=False)
class _Fitter:
    observed: Observations
    settings: Settings
    plan: Plan
    resources: Resources

    def from_scratch(self, chosen: Bools) -> _Fitted:
        rng = np.random.default_rng(self.settings.seed)
        stage = Stage.first(self.observed, chosen, rng, self.resources)
        layout = Layout(self.plan.rank, stage.values.outputs)
        widths = [features.shape[1] for features in stage.features]
        noise = None if self.settings.penalty is None else 1 / self.settings.penalty
        state = State.first(stage.axes, layout, widths, noise, rng)
        sample, sweeps = stage.sample(), self.plan.first_sweeps
        if sample.cells == stage.cells:
            return self._finish(stage, state, sweeps, "fitting low-rank kernels")
        held: Held[Block, None]
        with hold(sample.blocks(), self.resources) as held:
            boost = (stage.cells / max(sample.cells, 1)) ** 0.5
            state = self._sweep(held, sample, state, sweeps, "fitting a sample", boost)[0]
        return self._finish(stage, state, self.plan.later_sweeps + 1, "fitting all the rows")

    def carried(self, fitted: _Fitted, chosen: Bools) -> _Fitted:
        """Go on from an earlier fit, with more cells."""
        stage = fitted.stage.with_cells(self.observed, chosen, self.resources)
        return self._finish(stage, fitted.state, self.plan.later_sweeps, "adding held-out cells")

    def _sweep(
        self,
        held: Held[Block, None],
        stage: Stage,
        state: State,
        sweeps: int,
        task: str,
        boost: float = 1.0,
    ) -> tuple[State, dict[int, Floats]]:
        """The new state, and by axis the squared errors of the columns."""
        errors = {}
        for sweep in range(sweeps):
            for axis in stage.axes.column_axes:
                features, counts = stage.features[axis], stage.counts[axis]
                state, errors[axis] = update_axis(
                    held, state, axis, features, counts, boost, self.resources
                )
            self.resources.progress(task, sweep + 1, sweeps)
        return state, errors

    def _finish(self, stage: Stage, state: State, sweeps: int, task: str) -> _Fitted:
        held: Held[Block, None]
        with hold(stage.blocks(), self.resources) as held:
            state, errors = self._sweep(held, stage, state, sweeps, task)
            factors = _factors(held, stage, state, errors)
        symmetric = self.observed.symmetric
        predictor = LowRankPredictor(factors, state.likelihood, stage.values, symmetric)
        sizes: dict[str, float] = {}
        for axis, key in enumerate(self.observed.keys):
            sizes |= _influence(key, factors[axis], state.priors[axis], stage.features[axis])
        influence = {name: size / (sum(sizes.values()) or 1) for name, size in sizes.items()}
        return _Fitted(replace(stage, tiles=[], features=[]), state, predictor, influence)


def _factors(
    held: Held[Block, None], stage: Stage, state: State, errors: dict[int, Floats]
) -> tuple[Factor, ...]:
    axes, likelihood, layout = stage.axes, state.likelihood, state.likelihood.layout
    moments = {axis: state.columns[axes.place(axis)] for axis in axes.column_axes}
    seconds: dict[int, Floats] = {
        axis: (stage.counts[axis] / max(stage.cells, 1)).astype(np.float32) @ layout.second(rows)
        for axis, rows in moments.items()
    }

    def metric(axis: int) -> Floats:
        """The mean Gram matrix of a cell, taking the other axes as independent."""
        others = np.prod([second for other, second in seconds.items() if other != axis], axis=0)
        return layout.unpacked(others * likelihood.readout_gram / layout.outputs)

    rows, row_total = row_beliefs(held, state, metric(axes.row_axis))
    seconds[axes.row_axis] = row_total / max(stage.cells, 1)
    factors = []
    for axis, (counts, describer) in enumerate(zip(stage.counts, stage.describers, strict=True)):
        beliefs = rows
        if axis != axes.row_axis:
            beliefs = Beliefs.of(likelihood, moments[axis], errors[axis], counts, metric(axis))
        sides, second = stage.features[axis][:, SIDE], layout.unpacked(seconds[axis])
        factors.append(Factor.of(beliefs, counts, sides, describer, metric(axis), second))
    return tuple(factors)


def _influence(key: str, factor: Factor, prior: Prior, features: Floats) -> dict[str, float]:
    """The variance of predictions that comes from each part of an axis's vectors."""
    some = slice(0, len(factor), max(1, len(factor) // 10_000))
    coefficients, features = prior.coefficients, features[some]
    parts = {
        f"{key}: its values": factor.beliefs.vectors[some] - features @ coefficients,
        f"{key}: which cells it has": features[:, PATTERN] @ coefficients[PATTERN],
    }
    if features[:, SIDE].size:
        parts[f"{key}: side information"] = features[:, SIDE] @ coefficients[SIDE]
    return {
        name: max(float(np.sum(part @ factor.metric * part)) / len(part), 0.0)
        for name, part in parts.items()
    }
