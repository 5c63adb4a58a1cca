"""The one way in which loops are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered, which lets them be vectorised; NaN and infinity keep their meaning.
_FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}


def compiled(function: Function) -> Function:
    """Compile on first use, cache on disk, and release the GIL so that threads can share the work.

    Numba's `prange` is avoided: it compiles slowly, and is unsafe under threads and after a fork.
    The cache misses edits to other files, so a compiled function calls only those of its own file.
    """
    options = {"cache": True, "nogil": True, "fastmath": _FAST_MATH, "error_model": "numpy"}
    return cast(Function, numba.njit(**options)(function))
