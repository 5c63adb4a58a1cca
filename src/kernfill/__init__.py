"""Fill the missing cells of tables and relations with kernel methods, and say how sure each is."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kernfill.api import Model, Relation, evaluate, fill, fit, load
    from kernfill.data.spaces import Binary, Categorical, Count, Date, Ordinal, Real
    from kernfill.errors import InputError, KernfillWarning
    from kernfill.uncertainty.pooling import pool, pool_test

__all__ = [
    "Binary",
    "Categorical",
    "Count",
    "Date",
    "InputError",
    "KernfillWarning",
    "Model",
    "Ordinal",
    "Real",
    "Relation",
    "evaluate",
    "fill",
    "fit",
    "load",
    "pool",
    "pool_test",
]

# Names are imported on first use, so that `kernfill --help` does not wait for NumPy.
_MODULES = {
    **dict.fromkeys(("evaluate", "fill", "fit", "load", "Model", "Relation"), "api"),
    **dict.fromkeys(("InputError", "KernfillWarning"), "errors"),
    **dict.fromkeys(("Binary", "Categorical", "Count", "Date", "Ordinal", "Real"), "data.spaces"),
    **dict.fromkeys(("pool", "pool_test"), "uncertainty.pooling"),
}

# Pickles of the first release name the kinds of value by these modules.
for _name in ("spaces", "spaces.labels", "spaces.numbers"):
    sys.modules[f"{__name__}.{_name}"] = sys.modules[__name__]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
