"""Estimators that map inputs into the feature space of an output kernel, and back (thesis 5.7)."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from sklearn.utils import ClassifierTags, RegressorTags

from kernfill.arrays import Floats, Ints
from kernfill.errors import InputError
from kernfill.estimators.base import (
    KernelEstimator,
    KernelLike,
    as_kernel,
    check_choice,
    check_same_length,
)
from kernfill.estimators.targets import (
    Coding,
    Labels,
    Values,
    Vectors,
    as_values,
    distinct,
    read_targets,
)
from kernfill.kernels import Kernel, Linear, MercerMap
from kernfill.numerics.parallel import batches

_SCORES_PER_BLOCK = 4_000_000


class OutputMap:
    """ψ(y), in orthonormal coordinates on the span of the training outputs."""

    def __init__(self, coding: Coding, seen: Values, kernel: Kernel) -> None:
        """`seen` are the distinct training outputs. Under `Linear()`, ψ is the embedding itself."""
        self.coding, self.seen, self.kernel = coding, seen, kernel
        self.mercer = None if isinstance(kernel, Linear) else MercerMap(kernel, self.sample(seen))
        self.kernel = kernel if self.mercer is None else self.mercer.kernel

    def sample(self, values: Values) -> Any:
        return self.coding.embed(values) if self.kernel.takes_vectors else values

    def __call__(self, values: Values) -> Floats:
        sample = self.sample(values)
        return sample if self.mercer is None else self.mercer(sample)


class PreimageEstimator(KernelEstimator, ABC):
    """Predicts the candidate output that best matches `function_(x) + intercept_`."""

    output_kernel: KernelLike
    outputs: str
    candidates: Any

    @abstractmethod
    def _default_output_kernel(self, coding: Coding, seen: Values) -> Kernel: ...

    @abstractmethod
    def _candidate_terms(self, candidates: Values) -> tuple[Floats, Floats]:
        """Rows and offsets such that the best candidate has the highest <point, row> + offset."""

    def _nearest_of_all(self, points: Floats) -> Values:
        """The best of all possible outputs, under the linear output kernel."""
        return self._map.coding.nearest(points)

    def _training_outputs(self, inputs: Any, y: Any) -> Floats:
        """ψ of each output. Sets the output map and `classes_`."""
        check_choice("outputs", self.outputs, ("auto", "labels", "sets", "vectors"))
        coding, values = read_targets(y, self.outputs)
        check_same_length(inputs, values)
        seen, places = distinct(values)
        if self.output_kernel is not None:
            kernel = as_kernel(self.output_kernel, "output_kernel")
        elif isinstance(self.candidates, str) and self.candidates == "all":
            kernel = Linear()
        else:
            kernel = self._default_output_kernel(coding, seen)
        self._map = OutputMap(coding, seen, kernel)
        self.output_kernel_ = self._map.kernel
        if isinstance(coding, Vectors):
            self.__dict__.pop("classes_", None)
        else:
            self.classes_ = coding.classes
        self.candidates_ = self._read_candidates(self.candidates)
        return self._map(seen)[places]

    def _read_candidates(self, candidates: Any) -> Values | None:
        """None stands for all possible outputs, which are not listed."""
        coding = self._map.coding
        if not isinstance(candidates, str):
            values = as_values(candidates)
            self._map(values)  # refuses a malformed candidate now rather than in `predict`
            return values
        check_choice("candidates", candidates, ("auto", "training", "all"))
        if candidates != "all" or isinstance(coding, Labels):
            return self._map.seen
        if self._map.mercer is not None:
            raise InputError(
                "only under output_kernel=Linear() can all outputs be searched: "
                "use that, or list the candidates"
            )
        return None

    def predict(self, X: Any, candidates: Any = None) -> Values:
        """The best output for each input, among `candidates` if given, else `candidates_`."""
        points = self._values(X)
        listed = self.candidates_ if candidates is None else self._read_candidates(candidates)
        if listed is None:
            return self._nearest_of_all(points)
        rows, offsets = self._candidate_terms(listed)
        blocks = batches(len(points), _SCORES_PER_BLOCK // len(rows))
        best = [_first_best(points[block] @ rows.T + offsets) for block in blocks]
        return listed[np.concatenate(best, dtype=np.intp)]

    def candidate_scores(self, X: Any, candidates: Any = None) -> Floats:
        """Inputs by candidates: `predict` takes the highest of each row."""
        points = self._values(X)
        listed = self.candidates_ if candidates is None else self._read_candidates(candidates)
        if listed is None:
            raise InputError("all possible outputs cannot be scored one by one: list candidates")
        rows, offsets = self._candidate_terms(listed)
        return points @ rows.T + offsets

    def score(self, X: Any, y: Any) -> float:
        """The share of outputs that are exactly right; for real vectors, R²."""
        predicted, truth = self.predict(X), as_values(y)
        check_same_length(predicted, truth)
        return self._map.coding.score(truth, predicted)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        kind = self.outputs if isinstance(self.outputs, str) else "auto"
        tags.target_tags.multi_output = kind != "labels"
        if kind == "labels":
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        elif kind == "vectors":
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        return tags


def _first_best(scores: Floats) -> Ints:
    """Ties go to the first candidate, not to rounding, which varies with the size of a batch."""
    rounding = 1e-12 * np.abs(scores).max(axis=1, keepdims=True)
    return np.argmax(scores >= scores.max(axis=1, keepdims=True) - rounding, axis=1)
