"""Highlighted copies of a workbook's cell styles. The existing ones keep their numbers."""

import re

from kernfill.io.workbook.markup import attribute, well_formed, with_attribute

HIGHLIGHT = "FFFFF2CC"
"""A pale yellow."""

_PLAIN = (
    b'<styleSheet xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main">'
    b'<fonts count="1"><font><sz val="11"/><name val="Calibri"/></font></fonts>'
    b'<fills count="0"></fills><borders count="1"><border/></borders>'
    b'<cellStyleXfs count="1"><xf numFmtId="0" fontId="0" fillId="0" borderId="0"/></cellStyleXfs>'
    b'<cellXfs count="1"><xf numFmtId="0" fontId="0" fillId="0" borderId="0" xfId="0"/></cellXfs>'
    b'<cellStyles count="1"><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles>'
    b"</styleSheet>"
)


class Styles:
    def __init__(self, xml: bytes | None) -> None:
        found = re.search(rb"<(\w+:|)cellXfs\b[^>]*(?<!/)>", well_formed(xml or _PLAIN))
        self._xml, self._prefix = (xml, found[1]) if xml and found else (_PLAIN, b"")
        if not re.search(self._element(b"fills"), self._xml):
            before = rb"<%b(?:borders|cellStyleXfs|cellXfs)\b" % self._prefix
            self._xml = re.sub(before, rb"<%bfills/>\g<0>" % self._prefix, self._xml, count=1)
        self._fills = self._items(b"fills", b"fill")
        self._formats = self._items(b"cellXfs", b"xf") or [b"<%bxf/>" % self._prefix]
        # Excel ignores what the first two fills say.
        patterns = [b'"none">', b'"gray125">'][len(self._fills) :]
        patterns.append(b'"solid"><@fgColor rgb="%b"/>' % HIGHLIGHT.encode())
        fill = b"<@fill><@patternFill patternType=%b</@patternFill></@fill>"
        self._fills += [(fill % pattern).replace(b"@", self._prefix) for pattern in patterns]
        self._copies: dict[tuple[int, int, bool], int] = {}

    def _element(self, name: bytes) -> bytes:
        name = self._prefix + name
        return rb"(?s)<%b(?=[\s/>])[^>]*?(?:/>|>(.*?)</%b\s*>)" % (name, name)

    def _items(self, name: bytes, item: bytes) -> list[bytes]:
        found = re.search(self._element(name), self._xml)
        return [each[0] for each in re.finditer(self._element(item), (found and found[1]) or b"")]

    def _format(self, style: int) -> bytes:
        return self._formats[style if 0 <= style < len(self._formats) else 0]

    def number_format(self, style: int) -> int:
        return int(attribute(self._format(style).partition(b">")[0], b"numFmtId") or 0)

    def highlighted(self, style: int, number_format: int, quoted: bool) -> int:
        """`quoted` keeps a text such as `=A1` from turning into a formula when it is edited."""
        key = style, number_format, quoted
        if key not in self._copies:
            settings = {b"fillId": len(self._fills) - 1, b"applyFill": 1}
            if number_format != self.number_format(style):
                settings |= {b"numFmtId": number_format, b"applyNumberFormat": 1}
            if quoted:
                settings[b"quotePrefix"] = 1
            element = self._format(style)
            for name, value in settings.items():
                element = with_attribute(element, name, value)
            self._copies[key] = len(self._formats)
            self._formats.append(element)
        return self._copies[key]

    def xml(self) -> bytes:
        xml = self._xml
        for name, items in ((b"cellXfs", self._formats), (b"fills", self._fills)):
            if found := re.search(self._element(name), xml):
                tag = with_attribute(found[0].partition(b">")[0] + b">", b"count", len(items))
                inner = tag.replace(b"/>", b">") + b"".join(items)
                closing = b"</%b%b>" % (self._prefix, name)
                xml = xml[: found.start()] + inner + closing + xml[found.end() :]
        return xml
