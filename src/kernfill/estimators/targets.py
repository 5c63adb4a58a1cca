"""The kinds of `y`: labels, label sets and real vectors, each embedded through its space."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import r2_score
from sklearn.utils import check_array
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from kernfill.arrays import Floats, Ints
from kernfill.data.coding import objects
from kernfill.errors import InputError
from kernfill.estimators.base import as_input_error
from kernfill.kernels.samples import is_sparse

Values = NDArray[Any]
"""An output in each row or element, as the user wrote it."""

# Floats that are all whole are labels, as in scikit-learn, unless there are more than this.
_MOST_FLOAT_LABELS = 20


@dataclass(frozen=True, eq=False)
class Labels:
    """One of `classes`, at the corners of a regular simplex: for two classes, +1 and −1."""

    classes: Values

    @cached_property
    def _places(self) -> dict[Any, int]:
        return {label: place for place, label in enumerate(self.classes.tolist())}

    def codes(self, values: Any) -> Ints:
        labels = values.tolist() if isinstance(values, np.ndarray) else values
        try:
            return np.array([self._places[label] for label in labels], dtype=np.intp)
        except (KeyError, TypeError) as error:
            raise InputError(
                f"the label {error} is not among the training outputs: leave it out, "
                "or give an output kernel that can compare it"
            ) from None

    def embed(self, values: Values) -> Floats:
        size = len(self.classes)
        one_hot = self.codes(values)[:, None] == np.arange(size)
        return (one_hot - 1 / size) * np.sqrt(size / max(size - 1, 1))

    def nearest(self, points: Floats) -> Values:
        return self.classes[points.argmax(axis=1)]

    def score(self, truth: Values, predicted: Values) -> float:
        return float(np.mean(truth.ravel().astype(object) == predicted.astype(object)))


@dataclass(frozen=True, eq=False)
class LabelSets:
    """Any subset of `classes`, with +1 for a member and −1 for the rest.

    `marks` are what rows of an indicator matrix hold for no and yes; None for Python sets.
    """

    classes: Values
    marks: Values | None

    @classmethod
    def of(cls, values: Values) -> "LabelSets":
        if values.ndim == 2 and (marks := _marks(values)) is not None:
            return cls(np.arange(values.shape[1]), marks)
        if _are_sets(values):
            return cls(distinct(objects([member for value in values for member in value]))[0], None)
        raise InputError(
            "these outputs are not label sets: give a matrix of 0 and 1, or Python sets"
        )

    def embed(self, values: Values) -> Floats:
        if self.marks is not None:
            if values.shape[1:] != self.classes.shape or not np.isin(values, self.marks).all():
                raise InputError(
                    f"a label set is a row of {len(self.classes)} marks, each of them "
                    f"{self.marks[0]} or {self.marks[1]}: write these as the training outputs are"
                )
            return np.where(values == self.marks[1], 1.0, -1.0)
        labels, signs = Labels(self.classes), np.full((len(values), len(self.classes)), -1.0)
        for row, chosen in enumerate(values):
            signs[row, labels.codes(chosen)] = 1
        return signs

    def nearest(self, points: Floats) -> Values:
        if self.marks is not None:
            return self.marks[(points > 0).astype(np.intp)]
        return objects([frozenset(self.classes[row > 0].tolist()) for row in points])

    def score(self, truth: Values, predicted: Values) -> float:
        return float(np.mean((truth == predicted).reshape(len(truth), -1).all(axis=1)))


@dataclass(frozen=True, eq=False)
class Vectors:
    """Numbers, or rows of them, embedded as themselves."""

    shape: tuple[int, ...]

    def embed(self, values: Values) -> Floats:
        numbers = read_numbers(values).reshape(len(values), -1)
        if numbers.shape[1] != np.prod(self.shape):
            raise InputError(
                f"an output has {np.prod(self.shape):g} numbers, not {numbers.shape[1]}: "
                "write these as the training outputs are"
            )
        return numbers

    def nearest(self, points: Floats) -> Values:
        return points.reshape(len(points), *self.shape)

    def score(self, truth: Values, predicted: Values) -> float:
        return float(r2_score(truth, predicted))


Coding = Labels | LabelSets | Vectors


def read_targets(y: Any, kind: str = "auto") -> tuple[Coding, Values]:
    values = as_values(y)
    if kind == "auto":
        kind = _guess(values)
    elif kind == "labels" and values.dtype.kind == "f":
        read_classes(values.ravel())
    if kind == "vectors":
        values = read_numbers(values)
        return Vectors(values.shape[1:]), values
    if kind == "sets":
        return LabelSets.of(values), values
    with as_input_error():
        values = column_or_1d(values, warn=True) if values.ndim > 1 else values
    return Labels(distinct(values)[0]), values


def read_classes(y: Any) -> tuple[Values, Ints]:
    """The sorted classes and each output's place among them, by scikit-learn's rules."""
    with as_input_error():
        values = column_or_1d(as_values(y), warn=True)
        check_classification_targets(values)
    return distinct(values)


def read_numbers(y: Any) -> Floats:
    with as_input_error():
        return check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")


def as_values(y: Any) -> Values:
    """An array of outputs, none missing. What NumPy would take apart or garble stays an object."""
    if isinstance(y, set | frozenset):
        y = sorted(y, key=repr)
    if isinstance(y, list | tuple) and not _is_regular(y):
        values = objects(y)
    else:
        values = np.asarray(y.toarray() if is_sparse(y) else y)
    if values.ndim not in (1, 2) or values.size == 0:
        raise InputError("outputs come as a list or a matrix: give at least one, and one a row")
    if values.dtype.kind in "fc":
        read_numbers(values)
    elif values.dtype == object:
        if any(map(_is_missing, values.flat)):
            raise InputError("y contains NaN or None: drop those examples, or fill them first")
        if values.ndim == 1:
            values = objects([_hashable(value) for value in values])
        elif _is_regular(values.tolist()):
            values = np.array(values.tolist())
    return values


def distinct(values: Values) -> tuple[Values, Ints]:
    """The different outputs, sorted where they have an order, and each output's place."""
    if values.dtype != object:
        different, places = np.unique(values, axis=0, return_inverse=True)
        return different, places.ravel()
    keys = values.tolist() if values.ndim == 1 else list(map(tuple, values))
    firsts = dict(zip(reversed(keys), reversed(range(len(keys))), strict=True))
    try:
        order = sorted(firsts, key=lambda key: sorted(key) if isinstance(key, frozenset) else key)
    except TypeError:
        order = sorted(firsts, key=firsts.__getitem__)
    return values[[firsts[key] for key in order]], Labels(objects(order)).codes(keys)


def _guess(values: Values) -> str:
    if _are_sets(values):
        return "sets"
    if values.dtype == object and _is_regular(values.tolist()):
        values = np.array(values.tolist())
    if values.dtype.kind not in "biuf":
        return "labels"
    if values.ndim == 2 and values.shape[1] > 1:
        return "vectors" if _marks(values) is None else "sets"
    if values.dtype.kind != "f":
        return "labels"
    few = len(np.unique(values)) <= _MOST_FLOAT_LABELS
    return "labels" if few and np.all(values == np.rint(values)) else "vectors"


def _are_sets(values: Values) -> bool:
    return values.dtype == object and all(isinstance(value, frozenset) for value in values)


def _marks(values: Values) -> Values | None:
    for marks in ((0, 1), (-1, 1)):
        if np.isin(values, marks).all():
            return np.array(marks).astype(values.dtype)
    return None


def _is_regular(items: Any) -> bool:
    """Whether NumPy can hold them as they are: all strings, all numbers, or equal rows of those."""
    if all(isinstance(item, str) for item in items):
        return True
    try:
        return np.asarray(items).dtype.kind in "biufc"
    except ValueError:
        return False


def _is_missing(value: Any) -> bool:
    # pandas' own missing values are known by name, which saves importing it.
    by_name = type(value).__name__ in ("NoneType", "NAType", "NaTType")
    return by_name or (isinstance(value, float) and np.isnan(value))


def _hashable(value: Any) -> Any:
    if isinstance(value, set):
        return frozenset(value)
    return tuple(value) if isinstance(value, list | np.ndarray) else value
