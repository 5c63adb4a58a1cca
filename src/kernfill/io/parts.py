"""A table in parts that a cluster's workers read for themselves: Parquet files, or partitions."""

import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from kernfill.arrays import Ints
from kernfill.errors import InputError
from kernfill.io import sources
from kernfill.io.chunks import measure
from kernfill.io.folder import list_folder
from kernfill.io.options import ReadOptions
from kernfill.io.registry import is_a
from kernfill.io.sheet import File, Size

if TYPE_CHECKING:
    from kernfill.io.frames.sheet import FrameSheet

_CHUNK_BYTES, _CHUNK_ROWS = 128 * 10**6, (1_000, 4_000_000)
"""A chunk's ids are each looked up once, so a longer one is quicker; it takes more memory too."""


@dataclass(frozen=True)
class FilePart:
    name: str
    """Within its folder."""
    shown: str
    path: str
    """Absolute, since a worker has a working directory of its own."""
    keys: Mapping[str, Any]
    chunk_rows: int

    def sheets(self, options: ReadOptions) -> Iterator["FrameSheet"]:
        if not Path(self.path).exists():
            raise InputError(
                f"a worker cannot see {self.path}: keep the folder where every worker has it under "
                "this same path, or leave out the cluster"
            )
        with sources.reading_errors(self.shown), Path(self.path).open("rb") as stream:
            file = File(self.shown, stream, part=self.name, keys=self.keys)
            yield from cast(Iterator["FrameSheet"], sources.sheets(file, options, self.chunk_rows))


@dataclass(frozen=True)
class Partition:
    number: int
    frame: Any
    """Delayed, until Dask hands it to a task."""

    def sheets(self, options: ReadOptions) -> Iterator["FrameSheet"]:
        if len(self.frame):
            sheet = sources.read_sheet(self.frame, options)
            sheet.source = f"partition {self.number} of the data frame"
            yield cast("FrameSheet", sheet)


Part = FilePart | Partition


@dataclass(frozen=True, eq=False)
class Parts(ABC):
    data: Any

    @staticmethod
    def of(data: Any) -> "Parts | None":
        if is_a(data, "dask.dataframe", "DataFrame"):
            return FrameParts(data)
        named = isinstance(data, str | os.PathLike) and data != "-"
        return FolderParts(data) if named and os.path.isdir(data) else None  # noqa: PTH112

    @property
    @abstractmethod
    def source(self) -> str:
        """What messages call it."""

    @abstractmethod
    def rows(self, client: Any) -> int: ...

    @abstractmethod
    def columns(self) -> Sequence[str]: ...

    @abstractmethod
    def listed(self, columns: Collection[str]) -> Sequence[Part]:
        """In order. Other columns than these may be left out."""

    @abstractmethod
    def whole(self, client: Any) -> Any:
        """As `read_sheet` takes it."""


class FolderParts(Parts):
    @property
    def source(self) -> str:
        return os.fspath(self.data)

    def rows(self, client: Any) -> int:
        return self._size.rows

    def columns(self) -> Sequence[str]:
        return next(replace(self.listed(())[0], chunk_rows=1).sheets(ReadOptions())).names

    def listed(self, columns: Collection[str]) -> Sequence[FilePart]:
        size, root = self._size, Path(self.data)
        rows = int(np.clip(_CHUNK_BYTES * size.rows // max(size.bytes, 1), *_CHUNK_ROWS))
        with sources.reading_errors(self.source):
            parts = list_folder(root).parts.items()
        return [
            FilePart(name, str(root / name), str(root.absolute() / name), keys, rows)
            for name, keys in parts
        ]

    def whole(self, client: Any) -> Any:
        return self.data

    @cached_property
    def _size(self) -> Size:
        size = measure(self.data, 0)
        assert size is not None
        return size


class FrameParts(Parts):
    source = "the data frame"

    def rows(self, client: Any) -> int:
        return int(self.data.shape[0].compute(scheduler=client))

    def columns(self) -> Sequence[str]:
        return list(map(str, self.data.columns))

    def listed(self, columns: Collection[str]) -> Sequence[Partition]:
        frame, wanted = self.data, {name.strip().casefold() for name in columns}
        folded = {name: str(name).strip().casefold() for name in frame.columns}
        if wanted <= set(folded.values()):  # or else the message lists them all
            frame = frame[[name for name in folded if folded[name] in wanted]]
        return [Partition(*own) for own in enumerate(frame.to_delayed())]

    def whole(self, client: Any) -> Any:
        return self.data.compute(scheduler=client)


def some_rows(sheet: "FrameSheet", rows: Ints, positions: Sequence[int], keys: int) -> Any:
    """Of these columns, as a pandas frame or an Arrow table. The first `keys` lose any categories,
    which may be all the ids."""
    frame = sheet.frame
    if is_a(frame, "pandas", "DataFrame"):
        taken = frame.iloc[rows, list(positions)].reset_index(drop=True)
        coded = [name for name, dtype in taken.dtypes.iloc[:keys].items() if dtype == "category"]
        return taken.astype(dict.fromkeys(coded, object))
    import pyarrow as pa

    from kernfill.io.frames.arrow_arrays import plain, take

    names = [sheet.names[position] for position in positions]
    arrays = [take(plain(frame.column(name)), rows) for name in names]
    for at, array in enumerate(arrays[:keys]):
        arrays[at] = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
    return pa.table(arrays, names=names)


def stacked(source: str, frames: Sequence[Any], options: ReadOptions) -> "FrameSheet":
    """A sheet of several results of `some_rows`, one below another."""
    if is_a(frames[0], "pandas", "DataFrame"):
        import pandas as pd

        whole = pd.concat([own for own in frames if len(own)], ignore_index=True)
    else:
        import pyarrow as pa

        try:
            alike = [own.rename_columns(frames[0].column_names) for own in frames]
            whole = pa.concat_tables(alike, promote_options="permissive")
        except pa.ArrowException as error:
            raise InputError(f"the parts of {source} differ in type: {error}") from None
    sheet = sources.read_sheet(whole, options)
    sheet.source = source
    return cast("FrameSheet", sheet)
