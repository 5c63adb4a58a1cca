"""Where results go. Every destination is checked before any work, and written whole."""

import gzip
import os
import stat
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from kernfill.errors import InputError
from kernfill.io import registry
from kernfill.io.databases.addresses import is_url
from kernfill.io.folder import parquet_files
from kernfill.io.sources import GZIP
from kernfill.io.whole import (
    Data,
    check_writable,
    pieces_of,
    whole_folder,
    write_whole,
    writing_errors,
)

STANDARD = "-"

_TEXT_SUFFIXES = (*registry.TEXT.suffixes, ".gz")


def split_name(file: str) -> tuple[Path, str]:
    """`a/b.csv.gz` is `a/b` and `.csv.gz`. The suffix is that of a filled copy."""
    if is_url(file):
        return Path("table"), ".csv"
    path = Path(file) if Path(file).name not in ("", "..") else Path(file).resolve()
    suffix = "".join(path.suffixes[-2:]) if path.suffix.lower() == ".gz" else path.suffix
    known = _format_named(path.name)
    stem = path.parent / (path.name.removesuffix(suffix) or "data")
    return stem, ".csv" if known and known.as_text else suffix


def is_folder(file: str) -> bool:
    return file != STANDARD and os.path.isdir(file)  # noqa: PTH112, as Path raises on a long name


def check(
    outputs: Sequence[str | None], inputs: Sequence[str | None], folder: bool = False
) -> None:
    """With `folder`, the first output is one."""
    named = [output for output in outputs if output is not None]
    places = [Path(os.path.realpath(output)) for output in named]
    for at, (output, place) in enumerate(zip(named, places, strict=True)):
        if places.count(place) > 1:
            where = "standard output" if output == STANDARD else output
            raise InputError(f"two results would go to {where}: give each its own file")
        _check_not_inputs([output], inputs)
        if output != STANDARD:
            check_writable(output, folder and at == 0)


def check_folder(
    output: str, names: Iterable[str], inputs: Sequence[str | None], present: Iterable[str]
) -> None:
    """`present` are the files of the same sort in the folder, which the new ones must replace."""
    files = [str(Path(output, name)) for name in names]
    _check_not_inputs(files, inputs)
    for stale in sorted({str(Path(output, name)) for name in present} - set(files)):
        raise InputError(
            f"{stale} would mix with the new files: remove it, or choose another folder"
        )
    for file in filter(os.path.lexists, files):
        check_writable(file)


def check_same_format(file: str, output: str) -> None:
    suffix = split_name(file)[1].lower()
    given, asked = (_format_named(name.removesuffix(".gz")) for name in (f"a{suffix}", output))
    plain = given in (None, registry.TEXT, registry.JSON)
    if (given and asked and given is not asked) or (_is_gzip_name(output) and not plain):
        promise = "keeps its format" if suffix in file.lower() else "of this format is CSV"
        raise InputError(f"a filled file {promise}: end the name of {output} in {suffix}")


def check_csv(output: str | None) -> None:
    if _format_named(output or "") not in (None, registry.TEXT) or _is_gzip_name(output or ""):
        raise InputError(
            f"a list of cells is written as plain CSV: end the name of {output} in .csv"
        )


def packed_as_named(data: Any, output: str) -> Any:
    """Gzipped if, and only if, the name says so."""
    if not isinstance(data, bytes):
        return data
    if _is_gzip_name(output):
        return data if data.startswith(GZIP) else gzip.compress(data, 6, mtime=0)
    plain = output == STANDARD or Path(output).suffix.lower() in (
        *_TEXT_SUFFIXES,
        *registry.JSON.suffixes,
    )
    return gzip.decompress(data) if plain and data.startswith(GZIP) else data


def write(output: str, data: Data | Mapping[str, bytes] | Callable[[str], None]) -> None:
    """A mapping is a folder, with each file by its name. A function makes a database's table."""
    if callable(data):
        data(output)
    elif isinstance(data, Mapping):
        check_folder(output, data, [], parquet_files(output) if is_folder(output) else [])
        with whole_folder(output) as write_file:
            for name, content in data.items():
                write_file(name, content)
    elif output != STANDARD:
        write_whole(output, data)
    else:
        with writing_errors("to standard output"):
            sys.stdout.buffer.writelines(pieces_of(data))
            sys.stdout.buffer.flush()


def _format_named(name: str) -> registry.Format | None:
    suffix = Path(name).suffix.lower()
    if suffix in _TEXT_SUFFIXES:
        return registry.TEXT
    return next((known for known in registry.FILES if suffix in known.suffixes), None)


def _is_gzip_name(name: str) -> bool:
    return Path(name).suffix.lower() == ".gz"


def _check_not_inputs(outputs: Sequence[str], inputs: Sequence[str | None]) -> None:
    """By any name: a link, a redirected stream, or a place inside a folder that is read."""
    folders = [Path(os.path.realpath(name)) for name in inputs if name and is_folder(name)]
    files = [name for name in inputs if name]
    files += [str(part) for folder in folders for part in folder.rglob("*")]
    taken = {_identity(name, sys.stdin) for name in files} - {None}
    for output in outputs:
        if _identity(output, sys.stdout) in taken:
            name = "standard output" if output == STANDARD else output
            raise InputError(f"{name} is an input, which is never overwritten: choose another name")
        place = Path(os.path.realpath(output))
        if output != STANDARD and any(map(place.is_relative_to, folders)):
            raise InputError(
                f"{output} would be in the folder that is read, which is never changed: choose a "
                "place outside it"
            )


def _identity(name: str, standard: IO[str]) -> tuple[int, int] | None:
    """Of a regular file. A terminal or /dev/null may well be both read and written."""
    with suppress(OSError, ValueError, AttributeError):
        status = os.fstat(standard.fileno()) if name == STANDARD else Path(name).stat()
        if stat.S_ISREG(status.st_mode):
            return status.st_dev, status.st_ino
    return None
