"""Learning every weight of the kernel at once, by the gradient of the error on left-out cells.

With α = A⁻¹y for A = K + ridge · I, and errors e = K*α − y* on the left-out cells, the gradient of
½‖e‖² in a weight is e' dK* α − β' dA α, where β = A⁻¹K*'e. So it costs one more solve, whatever the
number of weights.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle, islice

import numpy as np

from kernfill.arrays import Floats
from kernfill.learners.kronecker.context import ContextKernel
from kernfill.learners.kronecker.design import Weights
from kernfill.learners.kronecker.geometry import Geometry
from kernfill.learners.kronecker.preconditioner import Preconditioner
from kernfill.learners.kronecker.problem import Problem
from kernfill.learners.kronecker.stage import Stage
from kernfill.learners.kronecker.system import System
from kernfill.numerics.linalg.kronecker import Sample
from kernfill.numerics.parallel import Resources
from kernfill.numerics.solvers.adam import adam

_CELLS_PER_STEP = 300
_PRECONDITIONER_LIFE = 6
_TOLERANCE = 0.01
_ADJOINT_TOLERANCE = 0.03
_MOST_ITERATIONS = 60
_PRIOR_VARIANCE = 4.0


@dataclass(eq=False)
class Fold:
    """Cells to fit and cells to validate on, and what a step leaves behind to speed up the next."""

    stage: Stage
    training: Problem
    validation: Problem
    geometries: Sequence[Geometry]
    direct: bool
    coefficients: Floats | None
    _adjoint: Floats | None = field(default=None, init=False)
    _preconditioner: Preconditioner | None = field(default=None, init=False)
    _steps: int = field(default=0, init=False)

    def __post_init__(self) -> None:
        parts = self.validation, self.training
        self._context, self._reverse_context = (
            ContextKernel(self.stage.design.context_terms, part) for part in parts[::-1]
        )
        self._both = replace(
            self.training,
            sample=Sample(np.vstack([part.sample.index for part in parts]), parts[0].sample.shape),
            values=np.vstack([part.values for part in parts]),
            context=np.vstack([part.context for part in parts]),
        )

    def gradient(self, weights: Weights, resources: Resources) -> Weights:
        """Of the negative log likelihood of the validation cells, under Gaussian errors."""
        covariance = self.stage.covariance(weights, resources, self.geometries)
        covariance = replace(covariance, context=self._context)
        if not self.direct and self._steps % _PRECONDITIONER_LIFE == 0:
            self._preconditioner = Preconditioner.of(covariance)
        self._steps += 1
        system = System(covariance, self._preconditioner)
        solution = system.solve(
            self.training.values, self.coefficients, _TOLERANCE, _MOST_ITERATIONS
        )
        coefficients = self.coefficients = solution.coefficients

        predicted = covariance.predicted(coefficients, self.validation)
        clipped = self.stage.scaling.clipped(predicted)
        errors = clipped - self.validation.values
        pulls = errors * (clipped == predicted) * len(errors) / (np.sum(errors**2) + 1e-9)
        back = replace(covariance, context=self._reverse_context).predicted(pulls, self.training)
        solution = system.solve(back, self._adjoint, _ADJOINT_TOLERANCE, _MOST_ITERATIONS)
        adjoint = self._adjoint = solution.coefficients

        gradient = Counter(
            covariance.gradient(coefficients, self._both, np.vstack([pulls, -adjoint]))
        )
        slope = -float(np.vdot(adjoint, coefficients))
        gradient.update({name: slope * part for name, part in covariance.ridge_gradient().items()})
        return dict(gradient)


def tuned(
    folds: Sequence[Fold],
    start: Weights,
    prior: Weights,
    steps: int,
    rate: float,
    resources: Resources,
    on_step: Callable[[], None],
) -> Weights:
    """Each step takes the next few folds. A weak pull towards `prior` guards tiny relations."""
    cells = sum(len(fold.validation) for fold in folds)
    batch = min(len(folds), -(-_CELLS_PER_STEP * len(folds) // cells))
    turns = cycle(folds)

    def gradient(weights: Weights) -> Weights:
        total = {name: (weights[name] - prior[name]) / _PRIOR_VARIANCE for name in weights}
        for fold in islice(turns, batch):
            slopes = fold.gradient(weights, resources)
            for name in total:
                total[name] += slopes.get(name, 0.0) * len(folds) / batch
        on_step()
        return total

    return adam(gradient, start, steps, rate)
