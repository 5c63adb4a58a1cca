"""Open a source, and hand it to the reader of its format."""

import gzip
import io
import os
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, Any, cast

from kernfill.data.column import Fill, Sheet
from kernfill.errors import InputError
from kernfill.io import limits, registry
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
    with reading_errors(name := source_name(source)):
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
    (sheet,) = _sheets(File(name, stream, zipped, data), options, None)
    return sheet


def read_chunks(
    path: str | os.PathLike[str], options: ReadOptions | None = None, rows: int = 100_000
) -> Iterator[SourceSheet]:
    """Sheets of at most `rows` rows, with one dialect and one format for each column.

    A format that cannot be read in parts, such as a workbook, comes as one sheet.
    """
    with reading_errors(name := source_name(path)), ExitStack() as files:
        stream: Any = (
            sys.stdin.buffer if path == "-" else files.enter_context(Path(path).open("rb"))
        )
        if path == "-" or not stream.seekable():  # finding the encoding takes a pass of its own
            pipe, stream = stream, files.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(pipe, stream)
        if zipped := _head(stream).startswith(GZIP):
            stream = gzip.GzipFile(fileobj=stream, mode="rb")
        yield from _sheets(File(name, stream, zipped), options or ReadOptions(), rows)


def filled_chunks(chunks: Iterable[tuple[Sheet, Sequence[Fill]]]) -> Iterator[bytes]:
    """The pieces of the filled file, from all the sheets of `read_chunks` with their fills."""
    remaining = iter(cast(Iterable[tuple[SourceSheet, Sequence[Fill]]], chunks))
    for sheet, fills in remaining:
        yield from sheet.joined(chain([(sheet, fills)], remaining))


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
        raise InputError(f"{name} is a folder: give a CSV, xlsx or Parquet file") from None
    except OSError as error:
        raise InputError(f"cannot read {name}: {(error.strerror or str(error)).lower()}") from None


def _sheets(file: File, options: ReadOptions, rows: int | None) -> Iterator[SourceSheet]:
    head = _head(file.stream)
    found = registry.file_format(file.name, head)
    archive = found is not registry.TEXT or head.startswith(GZIP) or head[257:262] == b"ustar"
    if file.zipped and archive:
        raise InputError(f"{file.name} has another archive inside its gzip: unpack it first")
    for sheet in found.load_reader()(file, options, rows):
        sheet.file = file
        yield sheet


def _head(stream: IO[bytes]) -> bytes:
    stream.seek(0)
    head = stream.read(_HEAD_BYTES)
    stream.seek(0)
    return head
