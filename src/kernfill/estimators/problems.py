"""What a structured SVM needs to know of its outputs, and three problems with exact searches."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from kernfill.arrays import Floats, Ints
from kernfill.data.coding import objects
from kernfill.errors import InputError
from kernfill.estimators.base import check_choice
from kernfill.estimators.targets import Labels, LabelSets, Values, as_values, distinct, read_classes
from kernfill.kernels.definite import as_square
from kernfill.numerics.solvers.viterbi import viterbi, viterbi_by_errors

_NO_FEATURES = np.zeros(0)


class StructuredProblem(ABC):
    """A set of outputs, with joint features Ψ(x, y), a loss, and a search for the best output.

    An input has one or more *parts* x_p, which the estimator's kernel compares. The features are
    Ψ(x, y) = (Σp φ(x_p) ⊗ u_p, v): each part has a row u_p, such as its label one-hot, and v holds
    whatever needs no kernel, such as counts of neighbouring labels. The model reaches a problem
    as `scores` in the shape of u and `weights` in the shape of v, and an output's score is

        np.sum(scores * u) + weights @ v

    Write the four abstract methods; the rest are optional. `item` is one input, as in X.
    """

    has_parts: ClassVar[bool] = False
    """Whether `parts` splits an input. If not, X is a plain sample and each input is one part."""

    @abstractmethod
    def features(self, item: Any, output: Any) -> tuple[Floats, Floats]:
        """u, with a row for each part, and v, which may be empty."""

    @abstractmethod
    def loss(self, truth: Any, output: Any) -> float:
        """The cost of predicting `output`: never negative, and 0 for the truth."""

    @abstractmethod
    def best(self, item: Any, scores: Floats, weights: Floats) -> Any:
        """The output with the highest score."""

    @abstractmethod
    def most_violated(self, item: Any, scores: Floats, weights: Floats, truth: Any) -> Any:
        """The output with the highest score + loss, for margin rescaling."""

    def most_violated_slack(self, item: Any, scores: Floats, weights: Floats, truth: Any) -> Any:
        """The output with the highest loss × (1 + score − the truth's score).

        Only slack rescaling needs it, and that is refused for a problem which lacks it.
        """
        raise NotImplementedError

    def parts(self, item: Any) -> Any:
        """With `has_parts`: the input's parts, as a sample for the kernel. It may be empty."""
        return item

    def fitted(self, outputs: Any) -> "StructuredProblem":
        """This problem, with whatever it takes from the training outputs, such as the labels."""
        return self

    def encode(self, outputs: Any) -> Sequence[Any]:
        """The user's outputs, in the form that the methods above take."""
        return list(outputs)

    def decode(self, outputs: Sequence[Any]) -> Any:
        """The reverse of `encode`."""
        return outputs

    def score(self, truths: Any, outputs: Any) -> float:
        """How good some predictions are, in the user's form: by default, minus the mean loss."""
        pairs = zip(self.encode(truths), self.encode(outputs), strict=True)
        return -float(np.mean([self.loss(truth, output) for truth, output in pairs]))


def _worst_under_slack(totals: Floats, true_total: float, losses: Floats) -> int:
    return int((losses * (1 + totals - true_total)).argmax())


@dataclass(frozen=True, eq=False)
class Multiclass(StructuredProblem):
    """One label for each input.

    `cost[i, j]` is the loss of predicting class j where i is true; by default, 1 for any error.
    Its rows follow `classes`, which are the sorted training labels unless they are given.
    """

    cost: ArrayLike | None = None
    classes: Any = None

    @cached_property
    def _labels(self) -> Labels:
        return Labels(as_values(self.classes))

    @cached_property
    def _costs(self) -> Floats:
        size = len(self.classes)
        if self.cost is None:
            return 1 - np.eye(size)
        costs = as_square(self.cost, "a cost matrix").astype(np.float64)
        if len(costs) != size:
            raise InputError(
                f"the cost matrix has {len(costs)} rows for {size} classes: "
                "give a row for each, and name them in `classes` if training may lack one"
            )
        if costs.min() < 0 or costs.diagonal().any():
            raise InputError("a cost cannot be negative, and a right answer costs 0: mend `cost`")
        return costs

    def fitted(self, outputs: Any) -> "Multiclass":
        seen = read_classes(outputs)[0]
        return replace(self, classes=seen if self.classes is None else as_values(self.classes))

    def encode(self, outputs: Any) -> Sequence[int]:
        return self._labels.codes(as_values(outputs).ravel()).tolist()

    def decode(self, outputs: Sequence[int]) -> Values:
        return self._labels.classes[np.array(outputs, dtype=np.intp)]

    def score(self, truths: Any, outputs: Any) -> float:
        """Accuracy; with a cost matrix, minus the mean cost."""
        if self.cost is None:
            return self._labels.score(as_values(truths), outputs)
        return super().score(truths, outputs)

    def features(self, item: Any, output: int) -> tuple[Floats, Floats]:
        return np.eye(1, len(self.classes), output), _NO_FEATURES

    def loss(self, truth: int, output: int) -> float:
        return float(self._costs[truth, output])

    def best(self, item: Any, scores: Floats, weights: Floats) -> int:
        return int(scores.argmax())

    def most_violated(self, item: Any, scores: Floats, weights: Floats, truth: int) -> int:
        return int((scores + self._costs[truth]).argmax())

    def most_violated_slack(self, item: Any, scores: Floats, weights: Floats, truth: int) -> int:
        return _worst_under_slack(scores[0], scores[0, truth], self._costs[truth])


@dataclass(frozen=True, eq=False)
class MultiLabel(StructuredProblem):
    """A set of labels for each input, under the Hamming loss: the number of labels wrong.

    With `candidates="all"`, any set can be predicted, and each label is scored on its own. With
    "training", only the sets seen in training can, and each pair of labels gets a weight too.
    """

    candidates: str = "all"
    _coding: LabelSets = field(default=LabelSets(np.zeros(0), None), repr=False)
    _listed: Floats | None = field(default=None, repr=False)
    """The legal sets as rows of +1 and −1; None for all."""

    def __post_init__(self) -> None:
        check_choice("candidates", self.candidates, ("all", "training"))

    @property
    def classes(self) -> Values:
        return self._coding.classes

    def fitted(self, outputs: Any) -> "MultiLabel":
        values = as_values(outputs)
        coding = LabelSets.of(values)
        listed = None if self.candidates == "all" else distinct(coding.embed(values))[0]
        return replace(self, _coding=coding, _listed=listed)

    def encode(self, outputs: Any) -> Sequence[Floats]:
        return list(self._coding.embed(as_values(outputs)))

    def decode(self, outputs: Sequence[Floats]) -> Values:
        return self._coding.nearest(np.array(outputs))

    def score(self, truths: Any, outputs: Any) -> float:
        """The share of sets that are exactly right."""
        return self._coding.score(as_values(truths), outputs)

    def features(self, item: Any, output: Floats) -> tuple[Floats, Floats]:
        # Halved, so that a wrong label moves Ψ by φ(x), as in the binary SVM.
        return output[None, :] / 2, _NO_FEATURES if self._listed is None else self._pairs(output)

    def loss(self, truth: Floats, output: Floats) -> float:
        return float(np.count_nonzero(truth != output))

    def best(self, item: Any, scores: Floats, weights: Floats) -> Floats:
        if self._listed is None:
            return np.where(scores[0] > 0, 1.0, -1.0)
        return self._listed[self._totals(self._listed, scores[0], weights).argmax()]

    def most_violated(self, item: Any, scores: Floats, weights: Floats, truth: Floats) -> Floats:
        # The Hamming loss is a constant less <truth, output> / 2.
        return self.best(item, scores - truth, weights)

    def most_violated_slack(
        self, item: Any, scores: Floats, weights: Floats, truth: Floats
    ) -> Floats:
        rivals = self._listed
        if rivals is None:
            # The best set with k errors flips the k labels that have the least margin.
            ranks = (scores[0] * truth).argsort().argsort()
            rivals = np.where(ranks < np.arange(len(truth) + 1)[:, None], -truth, truth)
        totals = self._totals(rivals, scores[0], weights)
        losses = (len(truth) - rivals @ truth) / 2
        return rivals[_worst_under_slack(totals, totals[losses.argmin()], losses)]

    @cached_property
    def _pair_places(self) -> tuple[Ints, ...]:
        return np.triu_indices(len(self.classes))

    def _pairs(self, signs: Floats) -> Floats:
        """Which pairs of labels a set holds. A label paired with itself gives it a bias."""
        first, second = self._pair_places
        members = signs > 0
        return (members[..., first] & members[..., second]).astype(np.float64)

    @cached_property
    def _listed_pairs(self) -> Floats:
        return _NO_FEATURES if self._listed is None else self._pairs(self._listed)

    def _totals(self, sets: Floats, scores: Floats, weights: Floats) -> Floats:
        return sets @ scores / 2 + self._listed_pairs @ weights


@dataclass(frozen=True, eq=False)
class Chain(StructuredProblem):
    """A label for each position of a sequence, under the Hamming loss, decoded by Viterbi.

    This is the max-margin Markov network of Taskar et al. (2003). Each input is a sample for the
    kernel, such as an array with a row for each position. Each output is a sequence of as many
    labels, or a string of as many letters. `weights` lists one weight for each ordered pair of
    neighbouring labels, then one for each label anywhere, at the start, and at the end.
    """

    has_parts: ClassVar[bool] = True
    _labels: Labels = field(default=Labels(np.zeros(0)), repr=False)
    _as_strings: bool = field(default=False, repr=False)

    @property
    def classes(self) -> Values:
        return self._labels.classes

    def fitted(self, outputs: Any) -> "Chain":
        classes = distinct(as_values(_labels_of(outputs)))[0]
        as_strings = all(isinstance(output, str) for output in outputs)
        return replace(self, _labels=Labels(classes), _as_strings=as_strings)

    def encode(self, outputs: Any) -> Sequence[Ints]:
        return [self._labels.codes(output) for output in outputs]

    def decode(self, outputs: Sequence[Ints]) -> list[Any]:
        sequences = [self.classes[output] for output in outputs]
        return ["".join(labels) for labels in sequences] if self._as_strings else sequences

    def score(self, truths: Any, outputs: Any) -> float:
        """The share of positions that are right."""
        for truth, output in zip(truths, outputs, strict=True):
            if len(output) != len(truth):
                raise InputError(
                    f"an input has {len(output)} positions but {len(truth)} labels: give one each"
                )
        return self._labels.score(objects(_labels_of(truths)), objects(_labels_of(outputs)))

    def features(self, item: Any, output: Ints) -> tuple[Floats, Floats]:
        size = len(self.classes)
        one_hot = np.eye(size)[output]
        counts = np.zeros((size + 3, size))
        if len(output):
            counts[:size] = one_hot[:-1].T @ one_hot[1:]
            counts[size:] = one_hot.sum(axis=0), one_hot[0], one_hot[-1]
        return one_hot, counts.ravel()

    def loss(self, truth: Ints, output: Ints) -> float:
        return float(np.count_nonzero(truth != output))

    def best(self, item: Any, scores: Floats, weights: Floats) -> Ints:
        return viterbi(*self._potentials(scores, weights))

    def most_violated(self, item: Any, scores: Floats, weights: Floats, truth: Ints) -> Ints:
        return self.best(item, scores - np.eye(len(self.classes))[truth], weights)

    def most_violated_slack(self, item: Any, scores: Floats, weights: Floats, truth: Ints) -> Ints:
        if len(truth) == 0:
            return truth
        totals, paths = viterbi_by_errors(*self._potentials(scores, weights), truth)
        errors = np.arange(len(totals), dtype=np.float64)
        return paths[_worst_under_slack(totals, totals[0], errors)]

    def _potentials(self, scores: Floats, weights: Floats) -> tuple[Floats, Floats]:
        table = weights.reshape(-1, len(self.classes))
        positions = scores + table[-3]
        positions[:1] += table[-2]
        positions[-1:] += table[-1]
        return positions, table[:-3]


def _labels_of(sequences: Any) -> list[Any]:
    try:
        return [label for sequence in sequences for label in sequence]
    except TypeError:
        raise InputError("a chain's output is a sequence: give a label for each position") from None
