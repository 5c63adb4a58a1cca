"""The content of a model file as plain records, which a migration may edit."""

from collections.abc import Callable
from typing import Any

from kernfill.storable import stored_class


class Record:
    """An object yet to be built: the stored name of its class, and its fields by `record[field]`.

    A field holds what the object's will, arrays too, with records in place of stored objects.
    """

    def __init__(self, name: str, /, **fields: Any) -> None:
        self.name = name
        self.fields = fields

    def __getitem__(self, field: str) -> Any:
        return self.fields[field]

    def __setitem__(self, field: str, value: Any) -> None:
        self.fields[field] = value

    def pop(self, field: str) -> Any:
        return self.fields.pop(field)

    def built(self) -> Any:
        return stored_class(self.name)(**self.fields)


class Graph:
    """The records that can be reached from a root. One that several hold is still one record."""

    def __init__(self, root: Any) -> None:
        self.root = root

    def records(self, *names: str) -> list[Record]:
        """The records of these classes, each once, and after those that it holds."""
        found: list[Record] = []

        def note(record: Record) -> Record:
            found.append(record)
            return record

        self._rewrite(note)
        return [record for record in found if record.name in names]

    def rename_class(self, old: str, new: str) -> None:
        for record in self.records(old):
            record.name = new

    def rename_fields(self, name: str, /, **new_by_old: str) -> None:
        for record in self.records(name):
            record.fields = {new_by_old.get(old, old): item for old, item in record.fields.items()}

    def add_fields(self, name: str, /, **values: Any) -> None:
        for record in self.records(name):
            record.fields.update(values)

    def drop_fields(self, name: str, /, *fields: str) -> None:
        for record in self.records(name):
            for field in fields:
                record.pop(field)

    def replace(self, name: str, change: Callable[[Record], Any]) -> None:
        """Put `change(record)`, a record or any value, wherever a record of this class is held."""
        self._rewrite(lambda record: change(record) if record.name == name else record)

    def build(self, make: Callable[[Record], Any] = Record.built) -> Any:
        """The root as objects. This uses the graph up."""
        self._rewrite(make)
        return self.root

    def _rewrite(self, change: Callable[[Record], Any]) -> None:
        changed: dict[Record, Any] = {}

        def visit(value: Any) -> Any:
            if not isinstance(value, Record):
                return map_items(visit, value)
            if value not in changed:
                value.fields = map_items(visit, value.fields)
                changed[value] = change(value)
            return changed[value]

        self.root = visit(self.root)


def map_items(change: Callable[[Any], Any], value: Any) -> Any:
    """A collection with each item changed. Any other value is returned as it is."""
    if type(value) is dict:
        return {key: change(item) for key, item in value.items()}
    # The ids of millions of entities are passed over at once.
    if type(value) in (tuple, list) and not set(map(type, value)) <= {str, int}:
        return type(value)(map(change, value))
    return value
