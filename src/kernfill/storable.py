"""The fixed table of classes that a model file may hold.

A stored class is a frozen dataclass whose fields are None, bool, int, float, str, numeric arrays,
tuples or dicts of these, or other stored classes. Its name and its fields are part of the file
format: changing either needs a new format version and a migration.
"""

import dataclasses
import pkgutil
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import TypeVar

Class = TypeVar("Class", bound=type)

STORED_CLASSES: dict[str, type] = {}

# Nothing above the package `model` is stored, and these are slow to import.
_OUTER_LAYERS = ("__main__", "api", "cli", "estimators", "report")


def stored(name: str) -> Callable[[Class], Class]:
    """Enter a dataclass in the table, under a name that outlives any move of the code."""

    def enter(cls: Class) -> Class:
        if name in STORED_CLASSES:
            raise TypeError(f"two stored classes are named {name!r}")
        STORED_CLASSES[name] = cls
        return cls

    return enter


def stored_fields(cls: type) -> list[str]:
    return [field.name for field in dataclasses.fields(cls) if field.init]


def stored_class(name: str) -> type:
    """The class with this name. kernfill's own modules are imported until one has entered it."""
    modules = _module_names()
    while name not in STORED_CLASSES and (module := next(modules, None)):
        import_module(module)
    return STORED_CLASSES[name]


def _module_names() -> Iterator[str]:
    parts = [part.name for part in pkgutil.iter_modules(import_module("kernfill").__path__)]
    # `io` comes last, since some of its modules need an extra.
    for part in sorted(set(parts) - set(_OUTER_LAYERS), key=lambda part: (part == "io", part)):
        yield (package := f"kernfill.{part}")
        path = getattr(import_module(package), "__path__", [])
        yield from (module.name for module in pkgutil.walk_packages(path, f"{package}."))
