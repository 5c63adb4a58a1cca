"""Put a file's own column annotations back in the footer that Arrow wrote.

Arrow has no type for some of them, such as INTERVAL and ENUM, and writes those columns as plain
bytes. The footer is a Thrift struct in the compact protocol, whose second field lists the schema's
elements (parquet.thrift in apache/parquet-format).
"""

import os
from typing import IO

_TRUE, _FALSE, _BYTE, _DOUBLE, _BINARY, _STRUCT = 1, 2, 3, 7, 8, 12
_TYPE, _LENGTH, _REPETITION, _NAME, _CHILDREN = 1, 2, 3, 4, 5
_FIXED_LENGTH_TYPE = b"\x0e"

Element = tuple[slice, dict[int, bytes]]
"""Where it stands in the footer, and its encoded fields by number."""


def read_footer(stream: IO[bytes]) -> bytes:
    stream.seek(-8, os.SEEK_END)
    length = int.from_bytes(stream.read(4), "little")
    stream.seek(-8 - length, os.SEEK_END)
    return stream.read(length)


def with_annotations(ending: bytes, original: bytes) -> bytes:
    """The last bytes of a file, with each element of the `original` footer that stores alike."""
    start = len(ending) - 8 - int.from_bytes(ending[-8:-4], "little")
    footer = ending[start:-8]
    news, olds = _elements(footer)[1:], _elements(original)[1:]
    if len(news) != len(olds):  # an old way to nest lists: only the leaves correspond
        news, olds = ([own for own in side if _TYPE in own[1]] for side in (news, olds))
    pieces, done = [], 0
    for (span, new), (old_span, old) in zip(news, olds, strict=True):
        if _storage(new) == _storage(old):
            pieces += [footer[done : span.start], original[old_span]]
            done = span.stop
    footer = b"".join([*pieces, footer[done:]])
    return ending[:start] + footer + len(footer).to_bytes(4, "little") + ending[-4:]


def _storage(fields: dict[int, bytes]) -> list[bytes | None]:
    sized = fields.get(_TYPE) == _FIXED_LENGTH_TYPE
    numbers = (
        (_TYPE, _REPETITION, _NAME) + (_LENGTH,) * sized + (_CHILDREN,) * (_TYPE not in fields)
    )
    return [fields.get(number) for number in numbers]


def _elements(footer: bytes) -> list[Element]:
    at = _varint(footer, 1)[1] + 1  # past the version, and the header of the list's field
    count, at = footer[at] >> 4, at + 1
    if count == 15:
        count, at = _varint(footer, at)
    elements = []
    for _ in range(count):
        fields, end = _struct(footer, at)
        elements.append((slice(at, end), fields))
        at = end
    return elements


def _struct(data: bytes, at: int) -> tuple[dict[int, bytes], int]:
    """Its fields, and where it ends. A schema element holds no lists or maps."""
    fields, number = {}, 0
    while data[at]:
        (step, kind), at = divmod(data[at], 16), at + 1
        if step:
            number += step
        else:
            zigzag, at = _varint(data, at)
            number = zigzag >> 1
        if kind == _STRUCT:
            end = _struct(data, at)[1]
        elif kind == _BINARY:
            end = sum(_varint(data, at))
        elif kind in (_TRUE, _FALSE, _BYTE, _DOUBLE):
            end = at + {_BYTE: 1, _DOUBLE: 8}.get(kind, 0)
        else:
            end = _varint(data, at)[1]
        fields[number], at = data[at:end], end
    return fields, at + 1


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """Its value, and where it ends."""
    end = next(end for end in range(at, at + 10) if data[end] < 128) + 1
    return sum((byte & 127) << 7 * place for place, byte in enumerate(data[at:end])), end
