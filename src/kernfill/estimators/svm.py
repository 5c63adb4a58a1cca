"""Support vector machines: without a bias by the box solver, with one by LIBSVM."""

import warnings
from dataclasses import KW_ONLY, dataclass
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
    check_same_length,
)
from kernfill.estimators.targets import Values, read_classes, read_numbers
from kernfill.kernels import RKHSFunction
from kernfill.kernels.base import check_number

Machine = tuple[Floats, float, int]
"""A coefficient for each example, the intercept, and the passes that the solver took."""


class _SVM(MarginEstimator):
    def _by_libsvm(self, model: Any, gram: Floats, targets: Floats) -> Machine:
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
        return coefficients, float(model.intercept_[0]), taken

    def _keep(self, inputs: Any, machines: list[Machine]) -> None:
        coefficients, intercepts, passes = (np.array(part) for part in zip(*machines, strict=True))
        single = len(machines) == 1
        self.dual_coef_ = coefficients[0] if single else coefficients.T
        self.intercept_ = float(intercepts[0]) if single else intercepts
        self.support_, self.n_iter_ = np.flatnonzero(coefficients.any(axis=0)), int(passes.max())
        self.function_ = RKHSFunction(self.kernel_, inputs, self.dual_coef_).pruned()


@dataclass(eq=False, repr=False)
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

    kernel: KernelLike = None
    _: KW_ONLY
    C: float = 1.0
    bias: bool = True
    tol: float = 1e-3
    max_iter: int = 2000
    random_state: Any = 0

    def fit(self, X: Any, y: Any) -> Self:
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

    def _binary(self, gram: Floats, signs: Floats) -> Machine:
        if self.bias:
            return self._by_libsvm(svm.SVC(), gram, signs)
        solution = self._solve_box(gram * np.outer(signs, signs))
        return solution.coefficients * signs, 0.0, solution.iterations

    def decision_function(self, X: Any) -> Floats:
        """f(x) + b. With two classes it is positive for `classes_[1]`."""
        return self._values(X)

    def predict(self, X: Any) -> Values:
        scores = self._values(X)
        return self.classes_[(scores > 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(1)]


@dataclass(eq=False, repr=False)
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

    kernel: KernelLike = None
    _: KW_ONLY
    C: float = 1.0
    epsilon: float = 0.1
    bias: bool = True
    tol: float = 1e-3
    max_iter: int = 2000
    random_state: Any = 0

    def fit(self, X: Any, y: Any) -> Self:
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
            split = self._solve_box(np.kron([[1.0, -1.0], [-1.0, 1.0]], gram), margins)
            above, below = np.split(split.coefficients, 2)
            machine = above - below, 0.0, split.iterations
        self._keep(inputs, [machine])
        return self

    def predict(self, X: Any) -> Floats:
        return self._values(X)
