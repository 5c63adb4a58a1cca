"""The zip of XML parts that an xlsx file is (ECMA-376, part 2)."""

import copy
import io
import posixpath
import re
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote
from xml.etree import ElementTree

from python_calamine import CalamineWorkbook

from kernfill.errors import InputError
from kernfill.io import limits
from kernfill.io.workbook.markup import well_formed

_RELATIONSHIPS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
_STYLES_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml.styles+xml"
_LINK = (
    '<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">'
    f'<Relationship Id="a" Type="{_RELATIONSHIPS}/{{kind}}" Target="{{target}}"/></Relationships>'
)
_WORKBOOK = (
    f'<workbook xmlns:r="{_RELATIONSHIPS}"><workbookPr date1904="{{era}}"/>'
    '<sheets><sheet name="s" sheetId="1" r:id="a"/></sheets></workbook>'
)
_AFTER_CALCULATION = (
    rb"oleSize|customWorkbookViews|pivotCaches|smartTagPr|smartTagTypes|webPublishing|"
    rb"fileRecoveryPr|webPublishObjects|extLst"
)


@dataclass(frozen=True)
class Worksheet:
    name: str
    part: str
    hidden: bool


class Package:
    """It raises whatever the zip and XML libraries raise for a damaged file."""

    def __init__(self, source: str, data: bytes) -> None:
        self.data = data
        self._zip = zipfile.ZipFile(io.BytesIO(data))
        members = self._zip.infolist()
        limits.check_unpacked(source, len(data), sum(member.file_size for member in members))
        self._names = {member.filename.lower(): member.filename for member in members}
        main = [part for kind, part in self.links("").values() if kind == "officeDocument"]
        self._workbook = next(iter(main), self._names.get("xl/workbook.xml", ""))
        if not self._workbook.endswith(".xml") or b"sheets" not in self.read(self._workbook):
            raise InputError(
                f"{source} is a zip archive but not an xlsx workbook: unpack it, or save the table "
                "as xlsx or CSV"
            )
        if len(self._names) < len(members):
            raise zipfile.BadZipFile("a part is repeated")
        links = self.links(self._workbook)
        workbook = self._tree(self._workbook)
        self.worksheets = []
        for sheet in workbook.iterfind("{*}sheets/{*}sheet"):
            link = next(value for key, value in sheet.attrib.items() if key.endswith("}id"))
            if links[link][0] == "worksheet":
                hidden = sheet.get("state", "visible") != "visible"
                self.worksheets.append(Worksheet(sheet.attrib["name"], links[link][1], hidden))
        parts = dict(links.values())
        self.styles, self._strings = parts.get("styles"), parts.get("sharedStrings")
        settings = workbook.find("{*}calcPr")
        asks = settings is not None and settings.get("fullCalcOnLoad") in ("1", "true")
        self.may_be_uncomputed = asks or "calcChain" not in parts
        """Whether it was last saved by a program that may not compute formulas."""
        eras = [found.get("date1904") for found in workbook.iterfind("{*}workbookPr")]
        self.counts_from_1904 = "1" in eras or "true" in eras

    def read(self, part: str) -> bytes:
        """Its checksum is tested as it is read."""
        return self._zip.read(part)

    def check_parts(self) -> None:
        if self._zip.testzip() is not None:
            raise zipfile.BadZipFile("a part fails its checksum")

    def _tree(self, part: str) -> ElementTree.Element:
        return ElementTree.fromstring(well_formed(self.read(part)))

    def links(self, part: str) -> dict[str, tuple[str, str]]:
        """By id, the kind and the part that a part refers to; for "", those of the package."""
        links = {}
        listing = self._names.get(_links_of(part).lower())
        for link in () if listing is None else self._tree(listing):
            path = posixpath.join("/", posixpath.dirname(part), unquote(link.attrib["Target"]))
            path = posixpath.normpath(path).lstrip("/")
            kind = link.attrib["Type"].rpartition("/")[2]
            links[link.attrib["Id"]] = kind, self._names.get(path.lower(), path)
        return links

    def tables(self, sheet: Worksheet) -> list[dict[str, str]]:
        """The attributes of each range that is formatted as a table."""
        links = self.links(sheet.part).values()
        return [self._tree(part).attrib for kind, part in links if kind == "table"]

    def values(self, sheet_xml: bytes) -> Any:
        """A worksheet as calamine reads it, from a workbook made of just that, in usual names."""
        strings = self.read(self._strings) if self._strings else b"<sst/>"
        claims = re.findall(rb"""uniqueCount\s*=\s*["']\+?(\d+)""", strings)
        if any(int(claim) > len(strings) + 10**6 for claim in claims):  # calamine makes room
            raise ValueError("it claims more shared strings than it holds")
        parts = {
            "_rels/.rels": _LINK.format(kind="officeDocument", target="xl/workbook.xml"),
            "xl/_rels/workbook.xml.rels": _LINK.format(kind="worksheet", target="worksheets/s.xml"),
            "xl/workbook.xml": _WORKBOOK.format(era=int(self.counts_from_1904)),
        }
        with zipfile.ZipFile(made := io.BytesIO(), "w") as archive:
            for name, text in parts.items():
                archive.writestr(name, text)
            archive.writestr("xl/worksheets/s.xml", sheet_xml)
            if self._strings:
                archive.writestr("xl/sharedStrings.xml", strings)
            if self.styles:
                archive.writestr("xl/styles.xml", self.read(self.styles))
        made.seek(0)
        return CalamineWorkbook.from_filelike(made).get_sheet_by_index(0)

    def changed_part(self, other: "Package", sheet: Worksheet) -> str | None:
        """One that the other lacks or holds differently, though filling this sheet leaves it."""
        edited = {sheet.part, self._workbook, *self.with_styles(b"")}
        theirs = {member.filename: member.CRC for member in other._zip.infolist()}
        kept = (member for member in self._zip.infolist() if member.filename not in edited)
        return next((own.filename for own in kept if theirs.get(own.filename) != own.CRC), None)

    def with_styles(self, styles: bytes) -> dict[str, bytes]:
        """The parts to replace, so that the workbook has these styles."""
        if self.styles is not None:
            return {self.styles: styles}
        types, links = (
            self._names["[content_types].xml"],
            self._names[_links_of(self._workbook).lower()],
        )
        part = posixpath.join(posixpath.dirname(self._workbook), "styles.xml")
        link = f'<Relationship Id="fillStyles" Type="{_RELATIONSHIPS}/styles" Target="styles.xml"/>'
        entry = f'<Override PartName="/{part}" ContentType="{_STYLES_TYPE}"/>'
        return {
            part: styles,
            links: _appended(self.read(links), link.encode()),
            types: _appended(self.read(types), entry.encode()),
        }

    def with_recalculation(self) -> dict[str, bytes]:
        """The parts to replace, so that formulas take in the fills when the file is opened."""
        formula = re.compile(rb"<(?:\w+:)?f[\s>]")
        if not any(formula.search(self.read(sheet.part)) for sheet in self.worksheets):
            return {}
        xml = re.sub(rb"""\sfullCalcOnLoad=["']\w*["']""", b"", self.read(self._workbook))
        xml, found = re.subn(rb"<(?:\w+:)?calcPr\b", rb'\g<0> fullCalcOnLoad="1"', xml, count=1)
        if not found:
            following = rb"<(\w+:|)(?:%b)\b|</(\w+:|)workbook>" % _AFTER_CALCULATION
            xml = re.sub(following, rb'<\1\2calcPr fullCalcOnLoad="1"/>\g<0>', xml, count=1)
        return {self._workbook: xml}

    def rewritten(self, parts: Mapping[str, bytes]) -> bytes:
        """The workbook with these parts replaced or added, and every other part as it was."""
        members = {member.filename: copy.copy(member) for member in self._zip.infolist()}
        result = io.BytesIO()
        with zipfile.ZipFile(result, "w") as archive:
            for name in {**members, **parts}:
                content = parts[name] if name in parts else self.read(name)
                member = members.get(name) or zipfile.ZipInfo(name)
                archive.writestr(member, content, zipfile.ZIP_DEFLATED)
        return result.getvalue()


def _links_of(part: str) -> str:
    return posixpath.join(posixpath.dirname(part), "_rels", posixpath.basename(part) + ".rels")


def _appended(xml: bytes, element: bytes) -> bytes:
    before, closing, rest = xml.rpartition(b"</")
    return before + element + closing + rest
