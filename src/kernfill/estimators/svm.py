"""Support vector machines: without a bias by the box solver, with one by LIBSVM."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn import exceptions, svm
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.validation import column_or_1d

from kernfill.arrays import Floats
from kernfill.errors import ConvergenceWarning, InputError
from kernfill.estimators.base import (
    REMEDY,
    KernelLike,
    MarginEstimator,
    as_input_error,
    check_choice,
    check_same_length,
)
from kernfill.estimators.targets import Values, read_classes, read_numbers
from kernfill.kernels import RKHSFunction
from kernfill.kernels.base import check_number
from kernfill.numerics.solvers.box import solve_box


@dataclass(frozen=True, eq=False)
class _Machine:
    coefficients: Floats
    intercept: float
    passes: int


class _SVM(MarginEstimator):
    bias: bool

    def _by_box(self, quadratic: Floats, margins: Floats | None = None) -> _Machine:
        penalty, tolerance, passes, seed = self._solver_settings()
        solution = solve_box(
            quadratic,
            penalty,
            margins=margins,
            tolerance=tolerance,
            max_iterations=passes,
            seed=seed,
        ).warn_unless_converged(type(self).__name__, REMEDY)
        return _Machine(solution.coefficients, 0.0, solution.iterations)

    def _by_libsvm(self, model: Any, gram: Floats, targets: Floats) -> _Machine:
        penalty, tolerance, passes, _ = self._solver_settings()
        # LIBSVM counts steps on pairs of coefficients.
        steps = min(passes * len(gram), 2**31 - 1)
        model.set_params(kernel="precomputed", C=penalty, tol=tolerance, max_iter=steps)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", exceptions.ConvergenceWarning)
            model.fit(gram, targets)
        if model.fit_status_:
            message = f"{type(self).__name__} stopped short of its tolerance: {REMEDY}"
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        coefficients = np.zeros(len(gram))
        coefficients[model.support_] = model.dual_coef_[0]
        taken = int(np.ceil(np.max(model.n_iter_) / len(gram)))
        return _Machine(coefficients, float(model.intercept_[0]), taken)

    def _keep(self, inputs: Any, machines: list[_Machine]) -> None:
        coefficients = np.column_stack([machine.coefficients for machine in machines])
        intercepts = np.array([machine.intercept for machine in machines])
        single = len(machines) == 1
        self.dual_coef_ = coefficients[:, 0] if single else coefficients
        self.intercept_ = float(intercepts[0]) if single else intercepts
        self.support_ = np.flatnonzero(coefficients.any(axis=1))
        self.n_iter_ = max(machine.passes for machine in machines)
        self.function_ = RKHSFunction(self.kernel_, inputs, self.dual_coef_).pruned()

    def _values(self, X: Any) -> Floats:
        inputs = self._inputs(X)
        return self.function_(inputs) + self.intercept_


class SVC(ClassifierMixin, _SVM):  # type: ignore[misc]
    """The soft-margin support vector machine, one class against all.

        minimise ½‖f‖² + C Σ max(0, 1 − yi (f(xi) + b))

    Parameters
    ----------
    kernel : Kernel or str, default RBF()
    C : float, default 1
    bias : bool, default True
        Without b, the dual is the thesis's 2.67, which is MMR's with the outputs +1 and −1.
    tol : float, default 1e-3
        Without a bias, the relative duality gap to stop at; with one, LIBSVM's tolerance.
    max_iter : int, default 2000
        The most passes over the coefficients.
    random_state : int, default 0

    Attributes
    ----------
    function_ : RKHSFunction
        f; beyond two classes, with an output for each.
    dual_coef_ : αi yi for each training example; beyond two classes, a column for each.
    intercept_, support_, classes_, kernel_, n_iter_
    """

    def __init__(
        self,
        kernel: KernelLike = None,
        *,
        C: float = 1.0,
        bias: bool = True,
        tol: float = 1e-3,
        max_iter: int = 2000,
        random_state: Any = 0,
    ) -> None:
        self.kernel = kernel
        self.C = C
        self.bias = bias
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        check_choice("bias", self.bias, (False, True))
        inputs = self._training_inputs(X, y)
        self.classes_, codes = read_classes(y)
        check_same_length(inputs, codes)
        if len(self.classes_) < 2:
            raise InputError("y has only one class: give examples of two or more")
        gram = self._gram(inputs)
        positives = [1] if len(self.classes_) == 2 else range(len(self.classes_))
        signs = [np.where(codes == positive, 1.0, -1.0) for positive in positives]
        self._keep(inputs, [self._binary(gram, each) for each in signs])
        return self

    def _binary(self, gram: Floats, signs: Floats) -> _Machine:
        if self.bias:
            return self._by_libsvm(svm.SVC(), gram, signs)
        machine = self._by_box(gram * np.outer(signs, signs))
        return _Machine(machine.coefficients * signs, 0.0, machine.passes)

    def decision_function(self, X: Any) -> Floats:
        """f(x) + b. With two classes it is positive for `classes_[1]`."""
        return self._values(X)

    def predict(self, X: Any) -> Values:
        scores = self._values(X)
        return self.classes_[(scores > 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(1)]


class SVR(RegressorMixin, _SVM):  # type: ignore[misc]
    """Support vector regression.

        minimise ½‖f‖² + C Σ max(0, |yi − f(xi) − b| − epsilon)

    The dual, min ½ β'Kβ − y'β + epsilon ‖β‖₁ over |βi| ≤ C, is basis pursuit in the kernel's norm,
    so a wider `epsilon` keeps fewer points.

    Parameters
    ----------
    kernel : Kernel or str, default RBF()
    C : float, default 1
    epsilon : float, default 0.1
    bias : bool, default True
    tol, max_iter, random_state : as for `SVC`.

    Attributes
    ----------
    function_ : RKHSFunction
    dual_coef_ : β, one for each training example.
    intercept_, support_, kernel_, n_iter_
    """

    def __init__(
        self,
        kernel: KernelLike = None,
        *,
        C: float = 1.0,
        epsilon: float = 0.1,
        bias: bool = True,
        tol: float = 1e-3,
        max_iter: int = 2000,
        random_state: Any = 0,
    ) -> None:
        self.kernel = kernel
        self.C = C
        self.epsilon = epsilon
        self.bias = bias
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        check_choice("bias", self.bias, (False, True))
        epsilon = check_number("epsilon", self.epsilon, zero=True)
        inputs = self._training_inputs(X, y)
        with as_input_error():
            targets = column_or_1d(read_numbers(y), warn=True)
        check_same_length(inputs, targets)
        gram = self._gram(inputs)
        if self.bias:
            machine = self._by_libsvm(svm.SVR(epsilon=epsilon), gram, targets)
        else:
            # β is split into its positive and negative parts, which makes ‖β‖₁ linear.
            margins = np.concatenate([targets, -targets]) - epsilon
            split = self._by_box(np.kron([[1.0, -1.0], [-1.0, 1.0]], gram), margins)
            above, below = np.split(split.coefficients, 2)
            machine = _Machine(above - below, 0.0, split.passes)
        self._keep(inputs, [machine])
        return self

    def predict(self, X: Any) -> Floats:
        return self._values(X)
