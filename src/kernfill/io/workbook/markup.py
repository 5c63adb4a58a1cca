"""A worksheet's XML: what calamine does not tell, and the replacement of single cells.

It is edited as bytes, since a parser would write the rest of the sheet back differently.
Rows and columns count from 0.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from datetime import date, datetime, time, timedelta
from functools import cache, cached_property
from operator import itemgetter
from xml.parsers import expat
from xml.sax.saxutils import escape

_ROWS, _COLUMNS = 2**20, 2**14
_REFERENCE = re.compile(rb"([A-Z]{1,3})(\d{1,7})")
# XML cannot hold these characters, and Excel reads _x000D_ as a code.
_UNWRITABLE = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_AGGREGATES = rb"SUM|SUBTOTAL|AGGREGATE|AVERAGE|MEDIAN|MIN|MAX|COUNTA?|STDEV"

Area = tuple[range, range]
Restyle = Callable[[int | None], int]
"""From the style of a gap, if it has one, to the style of its fill."""


@cache
def column_letters(column: int) -> str:
    return (column_letters(column // 26 - 1) if column >= 26 else "") + chr(65 + column % 26)


@cache
def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(letters[::-1])) - 1


@cache
def _attribute_pattern(name: bytes) -> re.Pattern[bytes]:
    return re.compile(rb"""\s%b\s*=\s*["']([^"']*)["']""" % name)


def attribute(tag: bytes, name: bytes) -> bytes | None:
    found = _attribute_pattern(name).search(tag)
    return found[1] if found else None


def with_attribute(element: bytes, name: bytes, value: int | bytes) -> bytes:
    """Sets it in the element's opening tag."""
    tag, _, rest = element.partition(b">")
    tag = _attribute_pattern(name).sub(b"", tag)
    text = value if isinstance(value, bytes) else b"%d" % value
    slash = b"/" * tag.endswith(b"/")
    return b'%b %b="%b"%b>%b' % (tag.removesuffix(b"/").rstrip(), name, text, slash, rest)


def well_formed(xml: bytes) -> bytes:
    """The patterns here may then count on every tag being closed."""
    if b"<!DOCTYPE" in xml:  # no workbook has one, and its entities can swell without bound
        raise ValueError("a part declares a document type")
    expat.ParserCreate().Parse(xml, True)
    return xml


def _position(reference: bytes | None) -> tuple[int, int]:
    found = _REFERENCE.fullmatch(reference or b"")
    if not found or not 0 < int(found[2]) <= _ROWS or _column_number(found[1]) >= _COLUMNS:
        raise ValueError(f"there is no cell {reference!r}")
    return int(found[2]) - 1, _column_number(found[1])


def area(reference: bytes) -> Area:
    first, _, last = reference.partition(b":")
    (top, left), (bottom, right) = _position(first), _position(last or first)
    return range(top, bottom + 1), range(left, right + 1)


class Markup:
    def __init__(self, xml: bytes) -> None:
        found = re.search(rb"<(\w+:|)sheetData[\s/>]", well_formed(xml))
        if found is None:
            raise ValueError("a worksheet has no cells")
        self._prefix = prefix = found[1]
        if len(set(re.findall(rb"<(\w+:|)c[\s/>]", xml)) - {prefix}):
            raise ValueError("the cells of a worksheet are in several namespaces")
        self._cell = re.compile(
            rb"(<%bc(?=[\s/>])[^>]*?)(?:/>|>(.*?)</%bc\s*>)" % (prefix, prefix), re.DOTALL
        )
        unnumbered = rb"""<%b(?:c|row)(?=[\s/>])(?![^>]*?\sr\s*=)""" % prefix
        self.xml = self._numbered(xml) if re.search(unnumbered, xml) else xml

    def _numbered(self, xml: bytes) -> bytes:
        """With the position of every row and cell written out, which the format leaves optional."""
        row = column = -1

        def number(found: re.Match[bytes]) -> bytes:
            nonlocal row, column
            given = attribute(found[0], b"r")
            if found[1] == b"row":
                row, column = int(given) - 1 if given else row + 1, -1
                return with_attribute(found[0], b"r", row + 1)
            column = _position(given)[1] if given else column + 1
            return with_attribute(found[0], b"r", given or _reference(row, column))

        return re.sub(rb"<%b(c|row)(?=[\s/>])[^>]*>" % self._prefix, number, xml)

    @cached_property
    def occupied(self) -> tuple[Counter[int], Counter[int]]:
        """How many cells with content each row has, and each column."""
        opening = rb"""<%bc(?=\s)[^>]*?\sr\s*=\s*["']([^"'\d]*)([^"']*)[^>]*+(?<!/)>(?!</)"""
        references = re.findall(opening % self._prefix, self.xml)
        columns, rows = (Counter(map(itemgetter(part), references)) for part in (0, 1))
        return (
            Counter({_position(b"A" + digits)[0]: count for digits, count in rows.items()}),
            Counter({_position(letters + b"1")[1]: count for letters, count in columns.items()}),
        )

    def packed(self, xml: bytes, rows: Mapping[int, int], columns: Mapping[int, int]) -> bytes:
        """This worksheet or a filled copy, with only these rows and columns, in new places."""
        cells = []
        for cell in self._cell.finditer(xml):
            row, column = _position(attribute(cell[1], b"r"))
            if row in rows and column in columns:
                cells.append(with_attribute(cell[0], b"r", _reference(rows[row], columns[column])))
        return b"<worksheet><sheetData><row>%b</row></sheetData></worksheet>" % b"".join(cells)

    def aggregates(self, row: int) -> bool:
        """Whether a cell of the row is just a sum, a mean or the like of the cells above it."""
        for column, cell in self._cells_of(row)[0].items():
            letters = column_letters(column).encode()
            span = rb"\$?%b\$?\d+:\$?%b\$?(\d+)" % (letters, letters)
            found = re.search(rb">(?:%b)\((?:\d+,)*%b\)</" % (_AGGREGATES, span), cell)
            if found and int(found[1]) <= row:
                return True
        return False

    def _cells_with(self, pattern: bytes) -> Iterator[tuple[tuple[int, int], re.Match[bytes]]]:
        xml, opening = self.xml, b"<%bc" % self._prefix
        end = xml.rfind(b"</%bsheetData" % self._prefix)
        for found in re.compile(pattern).finditer(xml, 0, max(end, 0)):
            cell = self._cell.match(xml, max(xml.rfind(opening, 0, found.start()), 0))
            if cell and found.start() < cell.end():
                yield _position(attribute(cell[1], b"r")), cell

    def formulas(self) -> Iterator[Area]:
        """The cells that each formula writes: its own, or those that an array spills into."""
        formula = rb"<%bf(?=[\s/>])[^>]*>" % self._prefix
        for (row, column), cell in self._cells_with(formula):
            found = re.search(formula, cell[0])
            tag = found[0] if found else b""
            spill = attribute(tag, b"ref") if attribute(tag, b"t") != b"shared" else None
            yield area(spill) if spill else (range(row, row + 1), range(column, column + 1))

    def errors(self) -> Iterator[tuple[int, int, str]]:
        """The likes of #N/A, which calamine reads as empty."""
        for (row, column), cell in self._cells_with(rb"""t=["']e["']"""):
            text = re.search(rb">(#[^<]*)</", cell[0])
            if text and attribute(cell[1], b"t") == b"e":
                yield row, column, text[1].decode(errors="replace")

    def merged(self) -> list[Area]:
        tags = re.findall(rb"<%bmergeCell\s[^>]*>" % self._prefix, self.xml)
        return [area(attribute(tag, b"ref") or b"") for tag in tags]

    @cached_property
    def _rows(self) -> dict[int, re.Match[bytes]]:
        tags = re.finditer(rb"<%brow(?=[\s/>])[^>]*>" % self._prefix, self.xml)
        return {int(attribute(tag[0], b"r") or 0) - 1: tag for tag in tags}

    def _cells_of(self, row: int) -> tuple[dict[int, bytes], int]:
        """The cells of a row by column, and where they end."""
        tag = self._rows.get(row)
        if tag is None or tag[0].endswith(b"/>"):
            return {}, 0
        end = self.xml.index(b"</%brow" % self._prefix, tag.end())
        cells = list(self._cell.finditer(self.xml, tag.end(), end))
        by_column = {_position(attribute(cell[1], b"r"))[1]: cell[0] for cell in cells}
        return by_column, cells[-1].end() if cells else tag.end()

    def style_at(self, row: int, column: int) -> int | None:
        return _style(self._cells_of(row)[0].get(column))

    def patched(self, cells: Mapping[int, Mapping[int, tuple[bytes, Restyle]]]) -> bytes:
        """`cells[row][column]` is what `content` gave, and how to style it."""
        pieces, done, prefix = [], 0, self._prefix
        for row in sorted(cells):
            own, end = self._cells_of(row)
            for column, (content, restyle) in sorted(cells[row].items()):
                style, reference = restyle(_style(own.get(column))), _reference(row, column)
                own[column] = b'<%bc r="%b" s="%d"%b' % (prefix, reference, style, content)
            inner = b"".join(own[column] for column in sorted(own))
            tag = next(self._rows[later] for later in range(row, _ROWS) if later in self._rows)
            if end:
                start = tag.end()
            elif row in self._rows:  # it closes itself
                start, end, inner = tag.end() - 2, tag.end(), b">%b</%brow>" % (inner, prefix)
            else:
                start = end = tag.start()
                inner = b'<%brow r="%d">%b</%brow>' % (prefix, row + 1, inner, prefix)
            pieces += [self.xml[done:start], inner]
            done = end
        return b"".join([*pieces, self.xml[done:]])

    def content(self, value: object, counts_from_1904: bool) -> bytes:
        """A cell from its type on. A string is inline, so that `=1+1` is never a formula."""
        if isinstance(value, date | time | timedelta):
            value = serial(value, counts_from_1904)
        if isinstance(value, bool):
            template, text = ' t="b"><{0}v>{1}</{0}v></{0}c>', str(int(value))
        elif isinstance(value, int | float):
            template, text = "><{0}v>{1}</{0}v></{0}c>", repr(value).removesuffix(".0")
        else:
            template = ' t="inlineStr"><{0}is><{0}t xml:space="preserve">{1}</{0}t></{0}is></{0}c>'
            text = escape(_UNWRITABLE.sub(lambda found: f"_x{ord(found[0]):04X}_", str(value)))
        return template.format(self._prefix.decode(), text).encode()


def _style(cell: bytes | None) -> int | None:
    return None if cell is None else int(attribute(cell.partition(b">")[0], b"s") or 0)


def _reference(row: int, column: int) -> bytes:
    return f"{column_letters(column)}{row + 1}".encode()


def serial(value: date | time | timedelta, counts_from_1904: bool) -> float:
    day = timedelta(days=1)
    if isinstance(value, timedelta):
        return value / day
    if isinstance(value, time):
        return (datetime.combine(date.min, value) - datetime.min) / day
    moment = value if isinstance(value, datetime) else datetime.combine(value, time())
    if counts_from_1904:
        return (moment - datetime(1904, 1, 1)) / day
    serial = (moment - datetime(1899, 12, 30)) / day
    return serial - (serial < 61)  # Excel believes in 29 February 1900
