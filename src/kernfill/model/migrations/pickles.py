"""Pickles of a `Model`. They hold versioned records, so they are migrated as model files are.

Those of the first release hold objects instead, and name each class by a module that may be gone.
`first_release.json` gives the stored name and the fields that go with each such path, and no
name for a class that only a cache held.
"""

import json
import sys
from collections.abc import Mapping, Sequence
from importlib import import_module, resources
from types import ModuleType
from typing import Any, TypeAlias

from kernfill.errors import InputError
from kernfill.model.migrations import FORMAT_VERSION, migrate
from kernfill.model.migrations.graph import Graph, Record, map_items
from kernfill.storable import STORED_CLASSES, stored_fields

Layouts: TypeAlias = Mapping[type, tuple[str, Sequence[str]]]
"""By class, its stored name and its fields."""


def to_pickle(content: object) -> tuple[int, Any]:
    """The format version, and records. What is not stored, such as a user's kernel, stays as is."""
    layouts = {cls: (name, stored_fields(cls)) for name, cls in STORED_CLASSES.items()}
    return FORMAT_VERSION, _as_records(content, layouts)


def from_pickle(version: int, records: Any) -> Any:
    if version > FORMAT_VERSION:
        raise InputError(f"this model was pickled in format version {version}: upgrade kernfill")
    migrate(graph := Graph(records), version)
    return graph.build()


def first_release_model() -> type:
    """`kernfill.model.Model`, which such a pickle names before the classes that it holds."""
    table = json.loads(resources.files(__package__).joinpath("first_release.json").read_text())
    layouts = {_class_at(path, layout[1]): layout for path, layout in table.items()}

    class Model:
        def __setstate__(self, state: dict[str, Any]) -> None:
            content, given = (1, _as_records(state["_saved"], layouts)), state["_resources"]
            self.__class__ = import_module("kernfill").Model
            self.__setstate__({"content": content, "jobs": given.jobs, "memory": given.memory})

    return Model


class _Gone:
    """Pickle only fills in an instance's attributes, so this can take any class's place."""

    def __init__(self, *_: object) -> None: ...


def _class_at(path: str, attributes: Sequence[str]) -> type:
    module_name, _, name = path.rpartition(".")
    try:
        module = import_module(module_name)
    except ModuleNotFoundError:
        module = sys.modules[module_name] = ModuleType(module_name)
    if not hasattr(module, name):
        setattr(module, name, type(name, (_Gone,), dict.fromkeys(attributes)))
    found: type = getattr(module, name)
    return found


def _as_records(content: object, layouts: Layouts) -> Any:
    made: dict[int, Record] = {}

    def visit(value: Any) -> Any:
        if type(value) not in layouts:
            return map_items(visit, value)
        if id(value) not in made:
            name, fields = layouts[type(value)]
            made[id(value)] = Record(name, **{field: visit(vars(value)[field]) for field in fields})
        return made[id(value)]

    return visit(content)
