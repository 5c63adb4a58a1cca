"""Open a source, and hand it to the reader of its format."""

import gzip
import io
import os
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

from kernfill.errors import InputError
from kernfill.io import limits, registry
from kernfill.io.databases.addresses import is_url
from kernfill.io.folder import Folder, list_folder
from kernfill.io.options import ReadOptions
from kernfill.io.sheet import File, SourceSheet

GZIP = b"\x1f\x8b"
_HEAD_BYTES = 512
"""Enough for any format's signature: that of tar ends at byte 262."""


def read_sheet(source: Any, options: ReadOptions | None = None) -> SourceSheet:
    """Read a path, "-" for standard input, or a Python table."""
    options = options or ReadOptions()
    if not isinstance(source, str | os.PathLike):
        return cast(SourceSheet, registry.table_format(source).load_reader()(source, options))
    if is_url(source):
        (sheet,) = server_table(str(source), options).chunks(None)
        return sheet
    with reading_errors(name := source_name(source)):
        if source != "-" and Path(source).is_dir():
            from kernfill.io.parquet import FolderSheet

            with opened(source) as files:
                parts = [next(sheets(file, options, None)) for file in files()]
            return FolderSheet(name, list_folder(source), parts)
        data = sys.stdin.buffer.read() if source == "-" else Path(source).read_bytes()
        return read_bytes(name, data, options)


def read_bytes(name: str, data: bytes, options: ReadOptions) -> SourceSheet:
    stream = io.BytesIO(data)
    if zipped := data.startswith(GZIP):
        packed, stream = gzip.GzipFile(fileobj=stream), io.BytesIO()
        with reading_errors(name):
            while block := packed.read(2**24):
                stream.write(block)
                limits.check_unpacked(name, len(data), stream.tell())
    (sheet,) = sheets(File(name, stream, zipped, data), options, None)
    return sheet


@contextmanager
def opened(path: str | os.PathLike[str]) -> Iterator[Callable[[], Iterator[File]]]:
    """Gives a way to go through a file, or the parts of a folder, as often as is needed."""
    with reading_errors(name := source_name(path)), ExitStack() as files:
        if path != "-" and Path(path).is_dir():
            yield partial(_parts, Path(path), list_folder(path))
            return
        stream: Any
        stream = sys.stdin.buffer if path == "-" else files.enter_context(Path(path).open("rb"))
        if path == "-" or not stream.seekable():
            pipe, stream = stream, files.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(pipe, stream)
        if zipped := _head(stream).startswith(GZIP):
            stream = gzip.GzipFile(fileobj=stream, mode="rb")
        yield lambda: iter([File(name, stream, zipped)])


def server_table(url: str, options: ReadOptions) -> Any:
    return registry.SERVER.load_reader()(url, options)


def format_of(file: File) -> registry.Format:
    head = _head(file.stream)
    found = registry.file_format(file.name, head)
    archive = (
        found not in (registry.TEXT, registry.JSON)
        or head.startswith(GZIP)
        or head[257:262] == b"ustar"
    )
    if file.zipped and archive:
        raise InputError(f"{file.name} has another archive inside its gzip: unpack it first")
    if file.part and found.name != "Parquet":
        raise InputError(f"{file.name} is not a whole Parquet file: copy or export it again")
    return found


def sheets(file: File, options: ReadOptions, rows: int | None) -> Iterator[SourceSheet]:
    for sheet in format_of(file).load_reader()(file, options, rows):
        sheet.file = sheet.file or file
        yield sheet


def source_name(path: str | os.PathLike[str]) -> str:
    return "standard input" if path == "-" else os.fspath(path)


@contextmanager
def reading_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(f"{name} is a damaged or incomplete gzip file: copy it again") from None
    except FileNotFoundError:
        raise InputError(f"{name} does not exist: check the name and the folder") from None
    except IsADirectoryError:
        raise InputError(f"{name} is a folder: give a file") from None
    except OSError as error:
        cause = (error.strerror or str(error)).lower()
        raise InputError(f"cannot read {error.filename or name}: {cause}") from None


def _parts(root: Path, folder: Folder) -> Iterator[File]:
    for part, keys in folder.parts.items():
        with (root / part).open("rb") as stream:
            yield File(str(root / part), stream, part=part, keys=keys)


def _head(stream: IO[bytes]) -> bytes:
    stream.seek(0)
    head = stream.read(_HEAD_BYTES)
    stream.seek(0)
    return head
