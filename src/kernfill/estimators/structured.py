"""The structured support vector machine."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
from sklearn.utils import ClassifierTags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from kernfill.arrays import Floats, Ints
from kernfill.errors import InputError
from kernfill.estimators.base import (
    REMEDY,
    KernelLike,
    MarginEstimator,
    as_kernel,
    check_choice,
    check_no_overflow,
    check_same_length,
)
from kernfill.estimators.problems import Multiclass, MultiLabel, StructuredProblem
from kernfill.estimators.targets import as_values
from kernfill.kernels import Kernel, Linear, RKHSFunction
from kernfill.kernels.samples import count, is_sparse, joined
from kernfill.numerics.solvers.block_frank_wolfe import LinearParts, Oracle, Parts, solve_structured


def _classifies(estimator: "StructuredSVM") -> bool:
    return estimator.problem is None or isinstance(estimator.problem, Multiclass | MultiLabel)


@dataclass(eq=False, repr=False)
class StructuredSVM(MarginEstimator):
    """The structured SVM (Tsochantaridis et al. 2005), by block-coordinate Frank-Wolfe.

        minimise ½‖w‖² + C Σ ξi   subject to, for every output y,
        <w, Ψ(xi, yi) − Ψ(xi, y)> ≥ loss(yi, y) − ξi        (margin rescaling, thesis 5.41)
        <w, Ψ(xi, yi) − Ψ(xi, y)> ≥ 1 − ξi / loss(yi, y)    (slack rescaling, 5.37)

    Parameters
    ----------
    problem : StructuredProblem, optional
        `Multiclass`, `MultiLabel`, `Chain` or your own. By default one of the first two, as y is.
    kernel : Kernel or str, default RBF()
        Between the inputs, or between their parts. `Linear()` needs no kernel matrix.
    C : float, default 1
    rescaling : {"margin", "slack"}, default "margin"
    tol : float, default 1e-2
        The duality gap, relative to the objective, at which the solver stops.
    max_iter : int, default 500
        The most passes over the examples.
    random_state : int, default 0

    Attributes
    ----------
    function_ : RKHSFunction
        Gives a part its row of scores.
    weights_ : The weights of the features that need no kernel.
    problem_, kernel_, classes_, gap_, n_iter_
    """

    problem: StructuredProblem | None = None
    kernel: KernelLike = None
    _: KW_ONLY
    C: float = 1.0
    rescaling: str = "margin"
    tol: float = 1e-2
    max_iter: int = 500
    random_state: Any = 0

    def fit(self, X: Any, y: Any) -> Self:
        settings = self._solver_settings()
        check_choice("rescaling", self.rescaling, ("margin", "slack"))
        self._require_outputs(y)
        self.problem_ = problem = self._chosen_problem(y).fitted(y)
        kernel = as_kernel(self.kernel)
        items, sample, edges = self._split(X, kernel, reset=True)
        self.kernel_ = kernel.fitted(sample) if edges[-1] else kernel
        truths = problem.encode(y)
        check_same_length(items, truths)
        width, shared_size = _feature_sizes(problem, items, truths, edges)
        parts = self._parts(sample, edges, width)
        oracle = _oracle(problem, items, truths, slack=self.rescaling == "slack")
        solution = solve_structured(parts, oracle, shared_size, *settings)
        solution.warn_unless_converged("StructuredSVM", REMEDY)
        self.weights_ = solution.coefficients
        self.gap_, self.n_iter_ = solution.gap, solution.iterations
        self.function_ = RKHSFunction(self.kernel_, sample, parts.coefficients).pruned()
        return self

    @property
    def classes_(self) -> Any:
        return self.problem_.classes  # type: ignore[attr-defined]  # absent if it has none

    def predict(self, X: Any) -> Any:
        check_is_fitted(self, "function_")
        items, sample, edges = self._split(X, self.kernel_, reset=False)
        scores = self.function_(sample)
        outputs = [
            self.problem_.best(item, scores[start:stop], self.weights_)
            for item, (start, stop) in zip(items, pairwise(edges), strict=True)
        ]
        return self.problem_.decode(outputs)

    @available_if(_classifies)  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any) -> Floats:
        """Each label's own score. With two classes, the second's less the first's."""
        check_is_fitted(self, "function_")
        scores = self.function_(self._checked(X, self.kernel_, reset=False))
        binary = isinstance(self.problem_, Multiclass) and scores.shape[1] == 2
        return scores[:, 1] - scores[:, 0] if binary else scores

    def score(self, X: Any, y: Any) -> float:
        """The problem's own measure: see its `score`."""
        predicted = self.predict(X)
        check_same_length(predicted, y)
        return self.problem_.score(y, predicted)

    def _chosen_problem(self, y: Any) -> StructuredProblem:
        problem = self.problem
        if problem is None:
            values = as_values(y)
            if isinstance(values.flat[0], tuple):
                raise InputError("y holds sequences: use problem=Chain(), or a problem of your own")
            sets = isinstance(values.flat[0], frozenset) or values.size > len(values)
            return MultiLabel() if sets else Multiclass()
        if not isinstance(problem, StructuredProblem):
            raise InputError(
                f"problem is {problem!r}: give Multiclass(), MultiLabel(), Chain(), "
                "or an instance of your own StructuredProblem"
            )
        lacks_slack = type(problem).most_violated_slack is StructuredProblem.most_violated_slack
        if self.rescaling == "slack" and lacks_slack:
            raise InputError(
                f"{type(problem).__name__} has no most_violated_slack: "
                "write it, or use rescaling='margin'"
            )
        return problem

    def _split(self, X: Any, kernel: Kernel, *, reset: bool) -> tuple[Sequence[Any], Any, Ints]:
        """The inputs one by one, all their parts as one sample, and the edges between inputs."""
        if not self.problem_.has_parts:
            sample = self._checked(X, kernel, reset=reset)
            size = count(sample)
            items = [sample[[row]] for row in range(size)] if is_sparse(sample) else list(sample)
            return items, sample, np.arange(size + 1)
        items = list(X)
        pieces = [self.problem_.parts(item) for item in items]
        if not pieces or not all(hasattr(piece, "__len__") for piece in pieces):
            raise InputError("X must list the inputs, at least one, each a sequence of its parts")
        edges = np.cumsum([0, *map(count, pieces)])
        sample = joined(pieces, kernel.takes_vectors)
        return items, self._checked(sample, kernel, reset=reset) if edges[-1] else [], edges

    def _parts(self, sample: Any, edges: Ints, width: int) -> Parts:
        if edges[-1] and isinstance(self.kernel_, Linear):
            with np.errstate(over="ignore"):
                check_no_overflow(self.kernel_.diagonal(sample))
            return LinearParts(sample, edges, width)
        return Parts(self._gram(sample) if edges[-1] else np.zeros((0, 0)), edges, width)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if _classifies(self):
            sets = not isinstance(self.problem, Multiclass)
            tags.estimator_type = "classifier"
            tags.classifier_tags = ClassifierTags(multi_label=sets)
        return tags


def _feature_sizes(
    problem: StructuredProblem, items: Sequence[Any], truths: Sequence[Any], edges: Ints
) -> tuple[int, int]:
    """The width of u and the length of v, which every example must share."""
    sizes = set()
    for example, (item, truth) in enumerate(zip(items, truths, strict=True)):
        rows, shared = problem.features(item, truth)
        parts = edges[example + 1] - edges[example]
        if np.ndim(rows) != 2 or np.ndim(shared) != 1:
            raise InputError("`features` must return a matrix, a row for each part, and a vector")
        if len(rows) != parts:
            raise InputError(
                f"input {example} has {parts} parts, but its output has labels for {len(rows)}: "
                "give one for each"
            )
        if problem.loss(truth, truth) != 0:
            raise InputError(f"the loss of output {example} against itself is not 0: make it so")
        sizes.add((rows.shape[1], len(shared)))
    if len(sizes) > 1:
        raise InputError(f"`features` gives the sizes {sorted(sizes)}: use one for all inputs")
    return sizes.pop()


def _oracle(
    problem: StructuredProblem, items: Sequence[Any], truths: Sequence[Any], *, slack: bool
) -> Oracle:
    search = problem.most_violated_slack if slack else problem.most_violated

    def local_features(example: int, output: Any) -> Floats:
        return np.concatenate(problem.features(items[example], output), axis=None, dtype=np.float64)

    true_features = [local_features(example, truth) for example, truth in enumerate(truths)]

    def oracle(example: int, scores: Floats, weights: Floats) -> tuple[Floats, float]:
        rival = search(items[example], scores, weights, truths[example])
        loss = float(problem.loss(truths[example], rival))
        if not 0 <= loss < np.inf:
            raise InputError(f"the problem gives a loss of {loss}: make it finite and at least 0")
        difference = true_features[example] - local_features(example, rival)
        return loss * difference if slack else difference, loss

    return oracle
