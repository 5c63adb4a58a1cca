"""`KernelImputer`: `kernfill.fit` as a scikit-learn transformer."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, Self

import narwhals as nw
import numpy as np
import pandas as pd
from joblib import effective_n_jobs
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from kernfill.api import fit
from kernfill.arrays import Bools
from kernfill.data.declared import Declared
from kernfill.data.rules import RuleOptions
from kernfill.errors import InputError
from kernfill.estimators.base import as_input_error
from kernfill.estimators.dtypes import in_dtypes
from kernfill.kernels import Kernel


class KernelImputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Fill the gaps of a table of numbers, text and categories, in any column and any pattern.

    Every column comes back. One of numbers with a single value in the fit is filled with that, and
    one with none with 0.

    Args:
        types: By name or position, the kinds of columns, in place of a guess.
        ignore: Columns to pass through, neither used nor filled.
        learner: With `kernel`, `C`, `effort` and `memory`, as for `kernfill.fit`.
        add_indicator: Whether to append, for each column that had gaps in the fit, where they are.
        n_jobs: Threads; None is one, and -1 is one a core.
        time: With `group` and `place`, as for `kernfill.fit`, but none is guessed: without them, a
            row's answer depends on that row alone.

    Attributes:
        model_: The `kernfill.Model`, with its `scores`, intervals and draws.
        indicated_: The positions of the columns that get an indicator.
    """

    # An imputer that was pickled before these existed has none of its own.
    time = group = place = None
    _no_rows: Any = None

    def __init__(
        self,
        *,
        types: Mapping[Any, Declared] | None = None,
        ignore: Sequence[Any] | None = None,
        learner: str = "auto",
        kernel: Kernel | str | None = None,
        C: float | None = None,
        effort: str = "normal",
        add_indicator: bool = False,
        random_state: Any = 0,
        n_jobs: int | None = None,
        memory: int | str | None = None,
        time: Any = None,
        group: Any = None,
        place: Any = None,
    ) -> None:
        self.types = types
        self.ignore = ignore
        self.learner = learner
        self.kernel = kernel
        self.C = C
        self.effort = effort
        self.add_indicator = add_indicator
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.memory = memory
        self.time = time
        self.group = group
        self.place = place

    def fit(self, X: Any, y: Any = None) -> Self:
        frame = self._frame(X, reset=True)
        self._names = [str(name) for name in frame.columns]
        self._no_rows = frame.head(0).to_native()
        ignored = [self.ignore] if isinstance(self.ignore, str | int) else self.ignore
        ignore = [self._name(column) for column in (() if ignored is None else ignored)]
        gaps = _gaps(frame)
        self._constants = {
            position: next(iter(frame[:, position].filter(~gaps[:, position])), 0)
            for position in np.flatnonzero((~gaps).sum(axis=0) < 2).tolist()
            if frame[:, position].dtype.is_numeric() and self._names[position] not in ignore
        }
        seed = self.random_state
        self.model_ = fit(
            frame.to_native(),
            types={self._name(column): kind for column, kind in (self.types or {}).items()},
            ignore=[*ignore, *(self._names[position] for position in self._constants)],
            time=self._names_of(self.time),
            group=self._names_of(self.group),
            place=self._names_of(self.place),
            rules=RuleOptions(rows_alone=True),
            learner=self.learner,
            kernel=self.kernel,
            C=self.C,
            effort=self.effort,
            seed=int(seed)
            if isinstance(seed, Integral)
            else check_random_state(seed).randint(2**31),
            jobs=effective_n_jobs(self.n_jobs),
            memory=self.memory,
        )
        self.indicated_ = np.flatnonzero(gaps.any(axis=0) & bool(self.add_indicator))
        return self

    def transform(self, X: Any) -> Any:
        """An array; or after `set_output`, a frame that keeps the dtypes."""
        check_is_fitted(self)
        frame = self._frame(X, reset=False)
        if [str(name) for name in frame.columns] != self._names:
            frame = nw.from_native(frame.to_pandas().set_axis(self._names, axis=1), eager_only=True)
        gaps = _gaps(frame)
        filled = nw.from_native(self.model_.fill(frame.to_native()), eager_only=True)
        for position, constant in self._constants.items():
            if gaps[:, position].any():
                places = np.flatnonzero(gaps[:, position]).tolist()
                filled = filled.with_columns(filled[:, position].scatter(places, constant))
        if self._no_rows is not None:
            filled = nw.from_native(in_dtypes(filled.to_native(), self._no_rows), eager_only=True)
        names = self.get_feature_names_out()[self.n_features_in_ :]
        flags = [
            nw.new_series(name, gaps[:, position], nw.Boolean, backend=filled.implementation)
            for name, position in zip(names, self.indicated_, strict=True)
        ]
        return self._as_output(filled.with_columns(flags) if flags else filled)

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        names = super().get_feature_names_out(input_features)
        flags = [f"missingindicator_{name}" for name in names[self.indicated_]]
        return np.array([*names, *flags], dtype=object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _frame(self, X: Any, *, reset: bool) -> nw.DataFrame[Any]:
        if isinstance(X, pd.DataFrame) and X.columns.has_duplicates:
            raise InputError("X repeats a column name: rename one, or use kernfill.fill")
        frame = nw.from_native(X, eager_only=True, pass_through=True)
        with as_input_error():
            if isinstance(frame, nw.DataFrame) and min(frame.shape) > 0:
                validate_data(self, X, reset=reset, skip_check_array=True)
                return frame
            # NumPy would turn the numbers and gaps of a list that also holds text into text.
            if isinstance(X, list) and np.asarray(X).dtype.kind == "U":
                X = np.array(X, dtype=object)
            array = validate_data(self, X, reset=reset, dtype=None, ensure_all_finite="allow-nan")
        named = pd.DataFrame(array).infer_objects().rename(columns=str)
        wrapped: nw.DataFrame[Any] = nw.from_native(named, eager_only=True)
        return wrapped

    def _name(self, column: Any) -> str:
        by_position = isinstance(column, Integral) and str(column) not in self._names
        if by_position and -len(self._names) <= int(column) < len(self._names):
            return self._names[int(column)]
        return str(column)

    def _names_of(self, columns: Any) -> list[str] | bool:
        if columns is None or columns is False:
            return False
        return [
            self._name(own) for own in ([columns] if isinstance(columns, str | int) else columns)
        ]

    def _as_output(self, filled: nw.DataFrame[Any]) -> Any:
        """scikit-learn would wrap an array in the frame asked for, but lose the dtypes."""
        own = getattr(self, "_sklearn_output_config", {})
        container = own.get("transform", get_config()["transform_output"])
        if container == "polars":
            return filled.to_polars()
        frame = filled.to_pandas()
        if container == "pandas":
            return frame
        kinds = [dtype for dtype in filled.schema.values() if dtype != nw.Boolean]
        if not all(dtype.is_numeric() for dtype in kinds):
            return frame.to_numpy(dtype=object, copy=True)
        single = bool(kinds) and all(dtype == nw.Float32 for dtype in kinds)
        return frame.to_numpy(np.float32 if single else np.float64, copy=True, na_value=np.nan)


def _gaps(frame: nw.DataFrame[Any]) -> Bools:
    """Nulls, and NaNs where the library tells them apart."""
    gaps = np.empty(frame.shape, bool)
    for position, column in enumerate(frame.iter_columns()):
        gaps[:, position] = column.is_null().to_numpy()
        if column.dtype.is_float():
            gaps[:, position] |= column.is_nan().fill_null(False).to_numpy().astype(bool)
    return gaps
