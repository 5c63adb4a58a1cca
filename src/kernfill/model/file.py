"""Model files: one zip of JSON and `.npy` arrays, which runs no code when it is read.

`model.json` holds the format version and a list of objects, each after those that it refers to.
The zip's comment is the SHA-256 of all bytes before it, so that any change is noticed.
"""

import datetime
import decimal
import hashlib
import io
import json
import math
import os
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from kernfill.errors import InputError
from kernfill.io.adapters import is_a
from kernfill.io.sources import reading_errors
from kernfill.io.whole import write_whole
from kernfill.model.consistency import check_of
from kernfill.model.migrations import FORMAT_VERSION, Graph, Record, migrate
from kernfill.storable import STORED_CLASSES, stored_fields

MOST_DESCRIPTION_BYTES = 2**30

_DESCRIPTION = "model.json"
_DIGEST_LENGTH = 64
_ARRAY_KINDS = "biuf"
_COLLECTIONS: dict[str, type] = {"tuple": tuple, "list": list, "frozenset": frozenset}
_TEXT_FORMS: dict[str, tuple[type, Callable[[str], Any]]] = {
    "datetime": (datetime.datetime, datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.fromisoformat),
    "decimal": (decimal.Decimal, decimal.Decimal),
}


def write_model(path: str | os.PathLike[str], content: object) -> None:
    write_whole(path, model_bytes(content))


def model_bytes(content: object) -> bytes:
    buffer = io.BytesIO()
    # Entries are not compressed, so a file never unpacks to more than its own size.
    with zipfile.ZipFile(buffer, "w") as archive:
        writer = _Writer(archive)
        root = writer.encode(content)
        description = {"format": "kernfill", "version": FORMAT_VERSION, "root": root}
        text = json.dumps({**description, "objects": writer.objects}, allow_nan=False)
        archive.writestr(zipfile.ZipInfo(_DESCRIPTION), text)
        archive.comment = bytes(_DIGEST_LENGTH)
    with buffer.getbuffer() as view:
        view[-_DIGEST_LENGTH:] = _digest(view)
    return buffer.getvalue()


def is_model_file(path: str | os.PathLike[str]) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return _DESCRIPTION in archive.namelist()
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile):
        return os.fspath(path).endswith(".kf")


def read_model(path: str | os.PathLike[str], memory: int) -> Any:
    """The content of a model file, in the current format whichever version saved it."""
    name = os.fspath(path)
    with reading_errors(name):
        if Path(path).stat().st_size > memory:
            raise InputError(f"{name} is larger than the memory it may use: raise --memory")
        data = Path(path).read_bytes()
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            description = _description(name, archive, len(data))
            if data[-_DIGEST_LENGTH:] != _digest(memoryview(data)):
                raise InputError(f"{name} was altered after it was saved: copy or fit it again")
            graph = Graph(_Reader(archive).read(description))
        migrate(graph, description["version"])
        return graph.build(lambda record: _checked(name, record))
    except InputError:
        raise
    except Exception as error:  # zipfile, json and NumPy each fail in many ways on damaged bytes
        raise InputError(
            f"{name} is not a whole kernfill model file: copy it again, or make one with "
            "`kernfill fit`"
        ) from error


def _checked(name: str, record: Record) -> Any:
    built, check = record.built(), check_of(record.name)
    try:
        if check is not None:
            check(built)
    except ValueError as error:
        raise InputError(
            f"{name} holds arrays that do not fit together, in its {record.name}: fit and save "
            "the model again"
        ) from error
    return built


def _outline(array: Any) -> list[Any]:
    """What an array's neighbours rely on: its type, its shape, and the range of an index."""
    ends = [int(array.min()), int(array.max())] if array.size and array.dtype.kind in "iu" else []
    return [array.dtype.name, list(array.shape), ends]


def _digest(data: memoryview) -> bytes:
    return hashlib.sha256(data[:-_DIGEST_LENGTH]).hexdigest().encode()


def _description(name: str, archive: zipfile.ZipFile, size: int) -> dict[str, Any]:
    unpacked = sum(entry.file_size for entry in archive.infolist())
    too_large = InputError(f"{name} unpacks to more than a model file can: fit and save it again")
    if archive.getinfo(_DESCRIPTION).file_size > min(100 * size, MOST_DESCRIPTION_BYTES):
        raise too_large
    description: dict[str, Any] = json.loads(archive.read(_DESCRIPTION))
    if description["format"] != "kernfill":
        raise ValueError("another format")
    if description["version"] > FORMAT_VERSION:
        raise InputError(
            f"{name} has format version {description['version']}, and this kernfill reads up to "
            f"{FORMAT_VERSION}: upgrade kernfill"
        )
    if unpacked > 100 * size:
        raise too_large
    return description


class _Writer:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.objects: list[dict[str, Any]] = []
        self._archive = archive
        self._names = {cls: name for name, cls in STORED_CLASSES.items()}
        self._places: dict[int, int] = {}

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.generic) and value.dtype.kind in _ARRAY_KINDS:
            return {"scalar": [value.dtype.name, self.encode(value.item())]}
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": repr(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if type(value) in _COLLECTIONS.values():
            return {type(value).__name__: [self.encode(item) for item in value]}
        if isinstance(value, dict):
            return {"dict": [[self.encode(key), self.encode(item)] for key, item in value.items()]}
        for tag, (kind, _) in _TEXT_FORMS.items():
            if isinstance(value, kind):
                return {tag: str(value)}
        if is_a(value, "pandas", "Interval"):  # the labels that pandas.cut makes
            return {"interval": [self.encode(value.left), self.encode(value.right), value.closed]}
        if id(value) not in self._places:
            self.objects.append(self._object(value))
            self._places[id(value)] = len(self.objects) - 1
        return {"object": self._places[id(value)]}

    def _object(self, value: Any) -> dict[str, Any]:
        if isinstance(value, np.ndarray) and value.dtype.kind in _ARRAY_KINDS:
            entry = f"arrays/{len(self.objects)}.npy"
            with self._archive.open(zipfile.ZipInfo(entry), "w", force_zip64=True) as stream:
                np.save(stream, value, allow_pickle=False)
            return {"array": entry, "outline": _outline(value)}
        if type(value) not in self._names:
            raise InputError(
                f"a model file holds no code, so it cannot hold this {type(value).__name__}: use "
                "kernfill's own kernels, and labels that are text, numbers or dates"
            )
        fields = {name: self.encode(getattr(value, name)) for name in stored_fields(type(value))}
        return {"class": self._names[type(value)], "fields": fields}


class _Reader:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._objects: list[Any] = []

    def read(self, description: dict[str, Any]) -> Any:
        for entry in description["objects"]:
            if "array" in entry:
                self._objects.append(self._array(entry["array"], entry.get("outline")))
            else:
                fields = {name: self._decode(item) for name, item in entry["fields"].items()}
                self._objects.append(Record(entry["class"], **fields))
        return self._decode(description["root"])

    def _array(self, entry: str, outline: list[Any] | None) -> Any:
        with self._archive.open(entry) as stream:
            array = np.lib.format.read_array(stream, allow_pickle=False)
        if array.dtype.kind not in _ARRAY_KINDS:
            raise ValueError("not a numeric array")
        if outline not in (None, _outline(array)):
            raise ValueError("not the array that the description names")
        return array

    def _decode(self, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        ((tag, content),) = value.items()
        if tag in _COLLECTIONS:
            return _COLLECTIONS[tag](map(self._decode, content))
        if tag in _TEXT_FORMS:
            return _TEXT_FORMS[tag][1](content)
        if tag == "dict":
            return {self._decode(key): self._decode(item) for key, item in content}
        if tag == "interval":
            import pandas as pd

            return pd.Interval(self._decode(content[0]), self._decode(content[1]), content[2])
        if tag == "scalar":
            return np.dtype(content[0]).type(self._decode(content[1]))
        return float(content) if tag == "float" else self._objects[content]
