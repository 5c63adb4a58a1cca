"""Which encoding a text file has, and whether it is text at all."""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from kernfill.data.column import Guess
from kernfill.errors import InputError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_CONTROLS = bytes([*range(9), *range(14, 26), *range(28, 32)])
_OTHER_TEXT = re.compile(rb"""\s*(?:<!doctype|<html|<\?xml)""", re.I)
_SNIFFED = 8192


@dataclass(frozen=True)
class Encoding:
    name: str
    mark: bytes = b""
    """The byte-order mark that opens the file."""
    guesses: tuple[Guess, ...] = ()
    hides_separator: bool = False
    """In Shift JIS and its kin, the second byte of a character may be that of `|`."""

    @cached_property
    def direct(self) -> bool:
        """Whether separators and quotes can be found in the bytes. If not, UTF-8 stands in."""
        probe = "a,;|\t\"'\r\n"
        plain = probe.encode(self.name) == probe.encode() and "2022" not in self.name
        return plain and not self.hides_separator

    @cached_property
    def working(self) -> str:
        return self.name if self.direct else "utf-8"

    def to_working(self, source: str, blocks: Iterable[bytes]) -> Iterator[bytes]:
        """Checks each block of the text, and passes it on in the working encoding."""
        decoder, line = codecs.getincrementaldecoder(self.name)(), 1
        for block in chain(blocks, [b""]):
            try:
                text = decoder.decode(block, final=not block)
            except UnicodeError as error:
                line += block[: getattr(error, "start", 0)].decode(self.name, "ignore").count("\n")
                raise InputError(
                    f"{source}, line {line}: the text is not valid {self.name}; name the right "
                    "one with --encoding, such as --encoding cp1252"
                ) from None
            line += text.count("\n")
            yield block if self.direct else text.encode("utf-8", "replace")

    def from_working(self, data: bytes) -> bytes:
        return data if self.direct else data.decode().encode(self.name)


def guess_encoding(blocks: Callable[[], Iterator[bytes]], given: str | None) -> Encoding:
    """Each call of `blocks` goes through the file from its start."""
    data = next(blocks(), b"")
    for mark, name in _MARKS:
        if data.startswith(mark) and (given is None or given.startswith("utf")):
            return Encoding(name, mark, (_guess(name, "the file opens with its mark"),))
    if given in ("utf-16", "utf-32"):
        return Encoding(given + ("-be" if data.startswith(b"\0") else "-le"))
    head = data[:_SNIFFED]
    if given is not None:
        two_bytes = len("表".encode(given, "ignore")) == 2
        piped = two_bytes and "|" in head.decode(given, "ignore")
        return Encoding(given.removesuffix("-sig"), hides_separator=piped)
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 4 > 10 * min(even, odd):
        name = "utf-16-be" if even > odd else "utf-16-le"
        return Encoding(name, guesses=(_guess(name, "every other byte is zero"),))
    if _decodes(blocks(), "utf-8"):
        return Encoding("utf-8", guesses=(_guess("utf-8", "the whole file is valid in it"),))
    # Latin-1 reads any byte, so labels in an unknown code page still come back as they were.
    name = "cp1252" if _decodes(blocks(), "cp1252") else "latin-1"
    foreign = re.search(rb"[\x80-\xff]{4}", data) is not None
    reason = "the file is not UTF-8" + ("; another script would look garbled" if foreign else "")
    return Encoding(name, guesses=(_guess(name, reason, foreign),))


def _guess(name: str, reason: str, notable: bool = False) -> Guess:
    shown = {"cp1252": "Windows-1252", "latin-1": "Latin-1"}.get(name, name.upper())
    return Guess(f"the encoding is {shown}", reason, "--encoding", notable)


def check_is_table(source: str, data: bytes) -> None:
    head = data[:_SNIFFED]
    controls = len(head) - len(head.translate(None, _CONTROLS))
    # Exports of fixed width pad with NULs, in files that are otherwise clean.
    padding = head.count(0) if controls == head.count(0) and b"\0" not in head[:8] else 0
    if controls - padding > 0.02 * len(head) or 2 * padding > len(head):
        first = re.search(b"[%s]" % re.escape(_CONTROLS), head)
        line = head.count(b"\n", 0, first.start() if first else 0) + 1
        raise InputError(
            f"{source}, line {line}: this is binary data, not text; "
            "give a CSV, xlsx or Parquet file, or name its --encoding"
        )
    if _OTHER_TEXT.match(head):
        raise InputError(
            f"{source} holds HTML or XML, not a table: save it as CSV, xlsx or Parquet"
        )


def _decodes(blocks: Iterable[bytes], name: str) -> bool:
    with suppress(UnicodeError):
        return all(codecs.iterdecode(blocks, name))  # which yields no empty text
    return False
