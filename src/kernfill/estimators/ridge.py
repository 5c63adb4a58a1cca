"""Kernel ridge regression, and kernel dependency estimation on top of it."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin

from kernfill.arrays import Floats
from kernfill.errors import InputError
from kernfill.estimators.base import KernelEstimator, KernelLike, check_choice, check_same_length
from kernfill.estimators.preimage import PreimageEstimator
from kernfill.estimators.targets import Coding, LabelSets, Values, Vectors, read_numbers
from kernfill.kernels import RBF, Kernel, Linear, RKHSFunction
from kernfill.kernels.base import check_number
from kernfill.kernels.samples import squared_norms
from kernfill.numerics.solvers.ridge import RidgeFit, default_penalties, select_ridge, solve_ridge


@dataclass(eq=False, repr=False)
class KernelRidge(MultiOutputMixin, RegressorMixin, KernelEstimator):  # type: ignore[misc]
    """Kernel ridge regression with many outputs, its penalty chosen by exact leave-one-out.

        minimise Σ ‖yi − f(xi) − b‖² + alpha ‖f‖²

    Parameters
    ----------
    kernel : Kernel or str, default RBF()
    alpha : "auto", float or sequence of floats, default "auto"
        The penalty, or those to choose from. "auto" tries ten decades around the kernel's scale.
    bias : bool, default False
        Whether to fit an unpenalised b. Without it, an RBF model tends to 0 far from the data.

    Attributes
    ----------
    function_ : RKHSFunction
    intercept_, dual_coef_, kernel_
    alpha_ : The penalty in use.
    loo_residuals_ : Each target less its prediction from all other examples, in the shape of y.
        None when `alpha` is one number.
    """

    kernel: KernelLike = None
    _: KW_ONLY
    alpha: Any = "auto"
    bias: bool = False

    def fit(self, X: Any, y: Any) -> Self:
        inputs = self._training_inputs(X, y)
        targets = read_numbers(y)
        check_same_length(inputs, targets)
        columns = targets.reshape(len(targets), -1)
        fit = _ridge(self._gram(inputs), columns, self.alpha, bias=self.bias)
        self.alpha_ = fit.penalty
        self.dual_coef_ = fit.coefficients.reshape(targets.shape)
        self.intercept_ = fit.bias if targets.ndim == 2 else float(fit.bias[0])
        residuals = fit.left_out_residuals
        self.loo_residuals_ = None if residuals is None else residuals.reshape(targets.shape)
        self.function_ = RKHSFunction(self.kernel_, inputs, self.dual_coef_).pruned()
        return self

    def predict(self, X: Any) -> Floats:
        return self._values(X)


@dataclass(eq=False, repr=False)
class KDE(PreimageEstimator):
    """Kernel dependency estimation (Weston et al. 2002; thesis 5.7).

    Kernel PCA gives the outputs coordinates, ridge regression predicts these, and the pre-image
    step picks the candidate whose ψ(y) lies nearest to the prediction.

    Parameters
    ----------
    kernel : Kernel or str, default RBF()
    output_kernel : Kernel or str, optional
        As for `MMR`. The default is `Linear()`, and for label sets `RBF()`.
    alpha : "auto", float or sequence of floats, default "auto"
        As for `KernelRidge`; the error is the squared distance between output features.
    n_components : int, optional
        How many principal components of the outputs to keep; by default, all.
    outputs : {"auto", "labels", "sets", "vectors"}, default "auto"
    candidates : {"auto", "training", "all"} or a sequence of outputs, default "auto"
        "all" implies the output kernel `Linear()`. "auto" means that for real vectors under
        `Linear()`, and otherwise the training outputs.

    Attributes
    ----------
    function_ : RKHSFunction
        With `intercept_`, it predicts the coordinates of ψ(y), less their mean.
    alpha_, kernel_, output_kernel_, candidates_, classes_
    """

    kernel: KernelLike = None
    output_kernel: KernelLike = None
    _: KW_ONLY
    alpha: Any = "auto"
    n_components: int | None = None
    outputs: str = "auto"
    candidates: Any = "auto"

    def fit(self, X: Any, y: Any) -> Self:
        inputs = self._training_inputs(X, y)
        features = self._training_outputs(inputs, y)
        self._mean = features.mean(axis=0)
        self._axes: Floats | None = None
        if self.n_components is not None:
            kept = check_number("n_components", self.n_components, whole=True)
            self._axes = np.linalg.svd(features - self._mean, full_matrices=False).Vh[:kept].T
        fit = _ridge(self._gram(inputs), self._coordinates(features), self.alpha, bias=True)
        self.alpha_, self.intercept_ = fit.penalty, fit.bias
        self.function_ = RKHSFunction(self.kernel_, inputs, fit.coefficients).pruned()
        return self

    def _coordinates(self, features: Floats) -> Floats:
        return features - self._mean if self._axes is None else (features - self._mean) @ self._axes

    def _default_output_kernel(self, coding: Coding, seen: Values) -> Kernel:
        return RBF() if isinstance(coding, LabelSets) else Linear()

    def _read_candidates(self, candidates: Any) -> Values | None:
        exact = isinstance(self._map.coding, Vectors) and self._map.mercer is None
        automatic = isinstance(candidates, str) and candidates == "auto"
        return super()._read_candidates("all" if exact and automatic else candidates)

    def _candidate_terms(self, candidates: Values) -> tuple[Floats, Floats]:
        features = self._map(candidates)
        rows = self._coordinates(features)
        squares = squared_norms(rows)
        if self._axes is None and self._map.mercer is not None:
            # A new output also has a part outside the span of the training ones.
            whole = self._map.kernel.diagonal(self._map.sample(candidates))
            squares += np.maximum(whole - squared_norms(features), 0)
        return rows, -0.5 * squares

    def _nearest_of_all(self, points: Floats) -> Values:
        centred = points if self._axes is None else points @ self._axes.T
        return self._map.coding.nearest(centred + self._mean)


def _ridge(gram: Floats, targets: Floats, alpha: Any, *, bias: bool) -> RidgeFit:
    if isinstance(alpha, str):
        check_choice("alpha", alpha, ("auto",))
        return select_ridge(gram, targets, default_penalties(gram, bias=bias), bias=bias)
    if np.ndim(alpha) == 0:
        return solve_ridge(gram, targets, check_number("alpha", alpha, zero=True), bias=bias)
    if len(alpha) == 0:
        raise InputError("alpha is an empty list: give a penalty, or 'auto'")
    penalties = np.array([check_number("each alpha", penalty) for penalty in alpha])
    return select_ridge(gram, targets, penalties, bias=bias)
