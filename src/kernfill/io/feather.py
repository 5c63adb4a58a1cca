"""Feather, which is Arrow's own file, and Arrow's stream. They keep their batches and packing."""

import io
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import pyarrow as pa

from kernfill.data.column import Fill
from kernfill.io import limits
from kernfill.io.frames.arrow_table import ArrowSheet
from kernfill.io.options import ReadOptions
from kernfill.io.sheet import File, damage_reported

_FRAMES = {"lz4": b"\x04\x22\x4d\x18", "zstd": b"\x28\xb5\x2f\xfd"}
"""Arrow does not tell how a file is packed, but each packed buffer opens like this."""


class FeatherSheet(ArrowSheet):
    keeps_types = True

    def __init__(self, source: str, data: bytes, options: ReadOptions) -> None:
        is_file = data.startswith(b"ARROW1")
        self._new_writer = pa.ipc.new_file if is_file else pa.ipc.new_stream
        self._data, batches, size = data, [], 0
        with damage_reported(source, "Feather file", "copy or export it again"):
            reader = (pa.ipc.open_file if is_file else pa.ipc.open_stream)(data)
            read: Any = (
                map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader
            )
            for batch in read:
                batch.validate(full=True)
                limits.check_unpacked(
                    source, len(data), size := size + batch.get_total_buffer_size()
                )
                batches.append(batch)
        super().__init__(pa.Table.from_batches(batches, reader.schema), options, source)
        self._starts = list(accumulate(map(len, batches[:-1]), initial=0))

    def _filled(self, fills: Sequence[Fill]) -> bytes:
        table, outlet = self._filled_frame(fills), io.BytesIO()
        options = pa.ipc.IpcWriteOptions(compression=_packing(self._data))
        with self._new_writer(outlet, table.schema, options=options) as writer:
            for start, end in zip(self._starts, [*self._starts[1:], len(table)], strict=True):
                writer.write_table(table[start:end])
        return outlet.getvalue()


def _packing(data: bytes) -> str | None:
    counts = {codec: data.count(start, 0, 2**24) for codec, start in _FRAMES.items()}
    return max(counts, key=counts.__getitem__) if any(counts.values()) else None


def read(file: File, options: ReadOptions, rows: int | None) -> Iterator[FeatherSheet]:
    yield FeatherSheet(file.name, file.stream.read(), options)
