"""What the supervised estimators share: kernel parameters, and checked inputs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, is_dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from kernfill.arrays import Floats
from kernfill.errors import InputError
from kernfill.kernels import RBF, Kernel, RKHSFunction
from kernfill.kernels.base import Centered, Normalized, Scaled, check_number
from kernfill.kernels.parse import parse_kernel
from kernfill.kernels.samples import count
from kernfill.numerics.solvers.box import solve_box
from kernfill.numerics.solvers.solution import Solution

KernelLike = Kernel | str | None
REMEDY = "raise max_iter or tol, lower C, or scale the inputs"


class KernelEstimator(BaseEstimator):  # type: ignore[misc]
    """An estimator whose immutable parameters have reachable fields, such as `kernel__sigma`."""

    kernel: KernelLike
    function_: RKHSFunction
    intercept_: Floats | float

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        parameters: dict[str, Any] = super().get_params(deep=False)
        if deep:
            for name in list(parameters):
                parameters.update(_fields_of(self._resolved(name), name))
        return parameters

    def set_params(self, **parameters: Any) -> Self:
        """Setting `kernel__sigma` puts a new kernel in the old one's place."""
        super().set_params(**{name: parameters[name] for name in parameters if "__" not in name})
        changes: dict[str, dict[str, Any]] = {}
        for path, value in parameters.items():
            name, nested, rest = path.partition("__")
            if nested:
                changes.setdefault(name, {})[rest] = value
        for name, own in changes.items():
            if name not in self.get_params(deep=False):
                raise InputError(
                    f"{type(self).__name__} has no parameter {name!r}: "
                    f"choose from {', '.join(self.get_params(deep=False))}"
                )
            setattr(self, name, _replaced(self._resolved(name), own, name))
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.sparse = True
        return tags

    def _resolved(self, name: str) -> Any:
        value = getattr(self, name)
        if name == "kernel" and value is None:
            return RBF()
        if name.endswith("kernel") and isinstance(value, str):
            try:
                return parse_kernel(value)
            except InputError:
                return value  # reported by `fit`: scikit-learn lists parameters without checks
        return value

    def _require_outputs(self, y: Any) -> None:
        if y is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )

    def _training_inputs(self, X: Any, y: Any) -> Any:
        """The checked inputs. Sets `kernel_`, with its sigma fixed."""
        self._require_outputs(y)
        check_choice("bias", getattr(self, "bias", False), (False, True))
        kernel = as_kernel(self.kernel)
        inputs = self._checked(X, kernel, reset=True)
        self.kernel_ = kernel.fitted(inputs)
        return inputs

    def _values(self, X: Any) -> Floats:
        """f(x) + b."""
        check_is_fitted(self, "function_")
        return self.function_(self._checked(X, self.kernel_, reset=False)) + self.intercept_

    def _checked(self, X: Any, kernel: Kernel, *, reset: bool) -> Any:
        if kernel.takes_vectors:
            flat = isinstance(X, list | tuple) or len(getattr(X, "shape", ())) == 1
            first = next(iter(X), None) if flat else None
            if isinstance(first, str | set | frozenset):
                raise InputError(
                    f"a {type(kernel).__name__} kernel compares rows of numbers, not {first!r}: "
                    "give a kernel for such inputs, such as Substring() or Jaccard()"
                )
            with as_input_error():
                return validate_data(self, X, reset=reset, accept_sparse="csr", dtype=np.float64)
        if isinstance(X, str) or not hasattr(X, "__len__") or count(X) == 0:
            raise InputError("X must list the inputs, at least one: write [x] for a single input")
        return np.asarray(X) if hasattr(X, "__array__") else X

    def _gram(self, inputs: Any) -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):
            return check_no_overflow(np.asarray(self.kernel_(inputs), dtype=np.float64))


class MarginEstimator(KernelEstimator):
    """A kernel estimator with a penalty `C` on its slacks, and an iterative solver."""

    C: float
    tol: float
    max_iter: int
    random_state: Any

    def _solver_settings(self) -> tuple[float, float, int, int]:
        """The penalty, tolerance, most iterations and seed."""
        return (
            check_number("C", self.C),
            check_number("tol", self.tol),
            check_number("max_iter", self.max_iter, whole=True),
            int(check_random_state(self.random_state).randint(2**31 - 1)),
        )

    def _solve_box(self, quadratic: Floats, margins: Floats | None = None) -> Solution:
        """The dual without a bias."""
        C, tolerance, passes, seed = self._solver_settings()
        return solve_box(
            quadratic, C, margins=margins, tolerance=tolerance, max_iterations=passes, seed=seed
        ).warn_unless_converged(type(self).__name__, REMEDY)


def as_kernel(kernel: KernelLike, name: str = "kernel") -> Kernel:
    if kernel is None:
        return RBF()
    if isinstance(kernel, str):
        return parse_kernel(kernel)
    if not isinstance(kernel, Kernel):
        raise InputError(
            f"{name} is {kernel!r}: give a kernel such as RBF(sigma=2), or its name, 'rbf:sigma=2'"
        )
    return kernel


def check_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if not (isinstance(value, str | bool | np.bool_) and value in choices):
        raise InputError(f"{name} is {value!r}: choose from {', '.join(map(repr, choices))}")


def check_no_overflow(kernel_values: Floats) -> Floats:
    if not np.isfinite(kernel_values).all():
        raise InputError(
            "the kernel overflows on these inputs: scale them, or use kernel.normalized()"
        )
    return kernel_values


def check_same_length(inputs: Any, outputs: Any) -> None:
    if count(inputs) != count(outputs):
        raise InputError(
            f"X has {count(inputs)} inputs and y has {count(outputs)} outputs: give one for each"
        )


@contextmanager
def as_input_error() -> Iterator[None]:
    """scikit-learn's complaints about data, which its users know, under kernfill's error."""
    try:
        yield
    except ValueError as error:
        raise InputError(str(error)) from None


def _public_fields(value: Any) -> list[str]:
    known = fields(value) if is_dataclass(value) and not isinstance(value, type) else ()
    return [field.name for field in known if not field.name.startswith("_")]


def _fields_of(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    for name in _public_fields(value):
        yield f"{path}__{name}", getattr(value, name)
        yield from _fields_of(getattr(value, name), f"{path}__{name}")


def _replaced(value: Any, changes: dict[str, Any], path: str) -> Any:
    """A copy of a frozen dataclass, with all changes at once, so that only the end is checked."""
    known = _public_fields(value)
    direct: dict[str, Any] = {}
    deeper: dict[str, dict[str, Any]] = {}
    for key, new in changes.items():
        name, nested, rest = key.partition("__")
        if name in known and not nested:
            direct[name] = new
        elif name in known:
            deeper.setdefault(name, {})[rest] = new
        elif isinstance(value, Normalized | Scaled | Centered):
            # `Substring().normalized()` still has a `length`, as its user sees it.
            deeper.setdefault("kernel", {})[key] = new
        else:
            remedy = f"choose from {', '.join(known)}" if known else f"give a {path} that has one"
            raise InputError(f"{path} is {value!r}, which has no parameter {name!r}: {remedy}")
    for name, own in deeper.items():
        direct[name] = _replaced(direct.get(name, getattr(value, name)), own, f"{path}__{name}")
    return replace(value, **direct)
