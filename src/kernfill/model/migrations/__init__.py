"""Bringing the content of an older model file up to the current format, before anything is built.

A step is a module here named `v<version>_<order>_<area>`, with a function `migrate(graph)` that
turns one area's records of the version before into those of `version`. Steps run in the order of
their numbers. They use NumPy alone: the classes will change again, and a step must not.
"""

import pkgutil
from importlib import import_module

from kernfill.model.migrations.graph import Graph, Record

__all__ = ["FORMAT_VERSION", "Graph", "Record", "migrate"]

FORMAT_VERSION = 2


def migrate(graph: Graph, version: int) -> None:
    """Run the steps of every version after `version`."""
    names = [module.name for module in pkgutil.iter_modules(__path__) if module.name[0] == "v"]
    steps = [([int(part) for part in name[1:].split("_")[:2]], name) for name in names]
    for (step_version, _), name in sorted(steps):
        if step_version > version:
            import_module(f"{__name__}.{name}").migrate(graph)
