"""The one way in which loops are compiled."""

import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache

from kernfill.numerics.caches import spare_cache

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered, which lets them be vectorised; NaN and infinity keep their meaning.
_FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}


def compiled(function: Function) -> Function:
    """Compile on first use, cache on disk, and release the GIL so that threads can share the work.

    Numba's `prange` is avoided: it compiles slowly, and is unsafe under threads and after a fork.
    The cache misses edits to other files, so a compiled function calls only those of its own file.
    """
    dispatcher = numba.njit(nogil=True, fastmath=_FAST_MATH, error_model="numpy")(function)
    if cache := _cache_of(function):
        dispatcher._cache = cache  # as `cache=True` does, which fails without a place to write
    return cast(Function, dispatcher)


class _Cache(FunctionCache):  # type: ignore[misc]
    """A full disk or a damaged file costs the time to compile, and no more."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except (OSError, EOFError, pickle.UnpicklingError):
            return self._forget()

    def save_overload(self, signature: Any, code: Any) -> None:
        try:
            super().save_overload(signature, code)
        except (OSError, EOFError, pickle.UnpicklingError):
            self._forget()

    def _forget(self) -> None:
        # The index is written first, and might now name code that an older source left there.
        with suppress(OSError):
            Path(self._cache_file._index_path).unlink()


def _cache_of(function: Callable[..., Any]) -> _Cache | None:
    """Where Numba would have it; else among the temporary files; else none."""
    with suppress(RuntimeError, OSError):
        return _Cache(function)
    usual, numba.config.CACHE_DIR = numba.config.CACHE_DIR, spare_cache("numba") or ""
    try:
        return _Cache(function)
    except (RuntimeError, OSError):
        return None
    finally:
        numba.config.CACHE_DIR = usual
