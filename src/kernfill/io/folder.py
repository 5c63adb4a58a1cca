"""A folder of Parquet files as one table, as Spark, Dask, DuckDB and pandas write them."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from kernfill.data.column import Guess
from kernfill.errors import InputError

_NO_KEY = ("__HIVE_DEFAULT_PARTITION__", "NULL")
_WHOLE_NUMBER = re.compile(r"-?\d{1,18}")
_MARKERS = ("_SUCCESS", "_common_metadata")
"""They stay true of a filled copy. Checksums and `_metadata`, which holds offsets, do not."""
_LOGS = ("_delta_log", ".hoodie", "metadata/version-hint.text")


@dataclass(frozen=True)
class Folder:
    parts: dict[str, dict[str, Any]]
    """Each file with rows, by its name within the folder, and the keys that its path gives."""
    copied: list[str]
    """The files that a filled folder gets as they are: parts with no rows, and markers."""
    others: list[str]
    """Files that are not Parquet."""

    @property
    def guesses(self) -> list[Guess]:
        finding = f"{', '.join(self.others[:3])}: not Parquet, so neither read nor copied"
        return [Guess(finding, notable=True)] * bool(self.others)


def list_folder(folder: str | os.PathLike[str]) -> Folder:
    """Every part, whatever its name ends in. Hidden files and the likes of `_metadata` are none."""
    root = Path(folder)
    names = _files(root)  # first, so that a folder without access is named itself
    if any((root / log).exists() for log in _LOGS):
        raise InputError(
            f"{folder} is a Delta, Hudi or Iceberg table, whose log decides which files count: "
            "export it as plain Parquet"
        )
    parts: list[str] = []
    copied, others = [], []
    for name in names:
        if name.name.startswith((".", "_")):
            copied += [name.as_posix()] * (name.name in _MARKERS)
        elif not _is_parquet(root / name):
            others.append(name.as_posix())
        else:
            (parts if _has_rows(root / name) else copied).append(name.as_posix())
    if not parts:
        raise InputError(f"{folder} is a folder with no .parquet file that has rows: give a file")
    return Folder(dict(zip(parts, _keys(parts), strict=True)), copied, others)


def parquet_files(folder: str | os.PathLike[str]) -> list[str]:
    names = (name for name in _files(Path(folder)) if not name.name.startswith((".", "_")))
    return [name.as_posix() for name in names if _is_parquet(Path(folder, name))]


def _files(root: Path) -> list[Path]:
    def fail(error: OSError) -> None:
        raise error  # a folder without access must not pass for an empty one

    names = []
    for parent, folders, files in os.walk(root, onerror=fail, followlinks=True):
        folders[:] = [name for name in folders if "=" in name or not name.startswith((".", "_"))]
        names += [Path(parent, name).relative_to(root) for name in files]
    return sorted(names)


def _is_parquet(path: Path) -> bool:
    """A damaged one counts too, so that it is reported and not dropped."""
    with path.open("rb") as stream:
        return stream.read(4) == b"PAR1" or path.suffix.lower() in (".parquet", ".pq")


def _has_rows(path: Path) -> bool:
    import pyarrow.parquet

    try:
        return bool(pyarrow.parquet.read_metadata(path).num_rows)
    except (OSError, ValueError):  # reading it then says what is wrong
        return True


def _keys(parts: Sequence[str]) -> list[dict[str, Any]]:
    """From folders named KEY=VALUE, as texts, or as integers where no text would change by it."""
    pairs = [(own.partition("=") for own in part.split("/")[:-1] if "=" in own) for part in parts]
    found = [{unquote(key): unquote(value) for key, _, value in own} for own in pairs]
    keys: list[dict[str, Any]] = [{} for _ in parts]
    for key in dict.fromkeys(key for own in found for key in own):
        texts = [own.get(key, _NO_KEY[0]) for own in found]
        known = [text for text in texts if text not in _NO_KEY]
        whole = all(_WHOLE_NUMBER.fullmatch(text) and str(int(text)) == text for text in known)
        for own, text in zip(keys, texts, strict=True):
            own[key] = None if text in _NO_KEY else int(text) if whole else text
    return keys
