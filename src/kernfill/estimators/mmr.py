"""Maximum margin regression."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self, cast

import numpy as np

from kernfill.arrays import Floats
from kernfill.errors import InputError
from kernfill.estimators.base import REMEDY, KernelLike, MarginEstimator
from kernfill.estimators.preimage import PreimageEstimator
from kernfill.estimators.targets import Coding, LabelSets, Values, Vectors
from kernfill.kernels import RBF, Kernel, Linear, RKHSFunction
from kernfill.numerics.solvers.box import solve_with_bias


@dataclass(eq=False, repr=False)
class MMR(PreimageEstimator, MarginEstimator):
    """Maximum margin regression (thesis 5.56): any kind of output, at the cost of one binary SVM.

        minimise ½‖W‖² + C Σ ξi   subject to <ψ(yi), W φ(xi) + b> ≥ 1 − ξi,  ξ ≥ 0

    It predicts the candidate y with the highest <ψ(y), W φ(x) + b> (5.78).

    Parameters
    ----------
    kernel : Kernel or str, optional
        The default is `RBF()`; for labels and label sets without a bias, at a third of its sigma.
        No output pushes another away, so under a wide kernel the frequent ones win everywhere.
    output_kernel : Kernel or str, optional
        A kernel on vectors sees labels as the corners of a simplex, and label sets as rows of +1
        and −1; any other sees the outputs as given. 5.78 favours long ψ(y), so normalise it. The
        default is `Linear()` for labels, `RBF(2)` for label sets, which is exp(−½ labels wrong),
        and a centred, normalised `RBF()` for real vectors.
    C : float, default 1
    bias : bool, default False
        Whether to fit b. ψ is then centred on the distinct training outputs, or b alone could
        meet every margin.
    outputs : {"auto", "labels", "sets", "vectors"}, default "auto"
    candidates : {"auto", "training", "all"} or a sequence of outputs, default "auto"
        "auto" means the training outputs. "all" is for label sets, and implies `Linear()`.
    tol : float, default 1e-3
        The duality gap, relative to the objective, at which the solver stops.
    max_iter : int, default 2000
        The most passes of coordinate descent.
    random_state : int, default 0

    Attributes
    ----------
    function_ : RKHSFunction
        W φ(·), with an output for each coordinate of ψ.
    intercept_ : b, in those coordinates.
    dual_coef_ : α, one for each training example.
    kernel_, output_kernel_, candidates_, classes_, gap_, n_iter_
    """

    kernel: KernelLike = None
    output_kernel: KernelLike = None
    _: KW_ONLY
    C: float = 1.0
    bias: bool = False
    outputs: str = "auto"
    candidates: Any = "auto"
    tol: float = 1e-3
    max_iter: int = 2000
    random_state: Any = 0

    def fit(self, X: Any, y: Any) -> Self:
        inputs = self._training_inputs(X, y)
        features = self._training_outputs(inputs, y)
        if self.kernel is None and not self.bias and not isinstance(self._map.coding, Vectors):
            self.kernel_ = RBF(cast(float, cast(RBF, self.kernel_).sigma) / 3)
        gram = self._gram(inputs)
        if self.bias:
            features = features - self._map(self._map.seen).mean(axis=0)
            solution, self.intercept_ = solve_with_bias(gram, features, *self._solver_settings())
            solution.warn_unless_converged("MMR", REMEDY)
        else:
            gram *= features @ features.T
            solution = self._solve_box(gram)
            self.intercept_ = np.zeros(features.shape[1])
        self.dual_coef_ = solution.coefficients
        self.gap_, self.n_iter_ = solution.gap, solution.iterations
        coefficients = self.dual_coef_[:, None] * features
        self.function_ = RKHSFunction(self.kernel_, inputs, coefficients).pruned()
        return self

    def _default_output_kernel(self, coding: Coding, seen: Values) -> Kernel:
        if isinstance(coding, Vectors):
            return RBF().centered(coding.embed(seen)).normalized()
        return RBF(2) if isinstance(coding, LabelSets) else Linear()

    def _read_candidates(self, candidates: Any) -> Values | None:
        listed = super()._read_candidates(candidates)
        if listed is None and isinstance(self._map.coding, Vectors):
            raise InputError(
                "MMR's score has no maximum over all real vectors: list the candidates, or use KDE"
            )
        return listed

    def _candidate_terms(self, candidates: Values) -> tuple[Floats, Floats]:
        return self._map(candidates), np.zeros(len(candidates))
