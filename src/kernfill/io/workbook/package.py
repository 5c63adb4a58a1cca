"""The zip of XML parts that an xlsx file is (ECMA-376, part 2)."""

import copy
import io
import posixpath
import re
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import unquote
from xml.etree import ElementTree

from kernfill.errors import InputError
from kernfill.io import limits
from kernfill.io.workbook.markup import well_formed

_RELATIONSHIPS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
_STYLES_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml.styles+xml"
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
        if "xl/workbook.xml" not in self._names:
            opendocument = "content.xml" in self._names
            raise InputError(
                f"{source} is an OpenDocument file: save it as xlsx or CSV"
                if opendocument
                else f"{source} is a zip archive but not an xlsx workbook: unpack it, "
                "or save the table as xlsx or CSV"
            )
        if len(self._names) < len(members) or self._zip.testzip() is not None:
            raise zipfile.BadZipFile("a part is repeated or fails its checksum")
        self._workbook = self._names["xl/workbook.xml"]
        self._links = self._names["xl/_rels/workbook.xml.rels"]
        links = [link.attrib for link in self._tree(self._links)]
        parts = {link["Id"]: self._target(link["Target"]) for link in links}
        kinds = {link["Id"]: link["Type"].rpartition("/")[2] for link in links}
        workbook = self._tree(self._workbook)
        self.worksheets = []
        for sheet in workbook.iterfind("{*}sheets/{*}sheet"):
            link = next(value for key, value in sheet.attrib.items() if key.endswith("}id"))
            if kinds[link] == "worksheet":
                hidden = sheet.get("state", "visible") != "visible"
                self.worksheets.append(Worksheet(sheet.attrib["name"], parts[link], hidden))
        self.styles = next((parts[link] for link in kinds if kinds[link] == "styles"), None)
        eras = [found.get("date1904") for found in workbook.iterfind("{*}workbookPr")]
        self.counts_from_1904 = "1" in eras or "true" in eras
        self._check_string_count()

    def read(self, part: str) -> bytes:
        return self._zip.read(part)

    def _tree(self, part: str) -> ElementTree.Element:
        return ElementTree.fromstring(well_formed(self.read(part)))

    def _target(self, target: str) -> str:
        path = posixpath.normpath(posixpath.join("/xl", unquote(target))).lstrip("/")
        return self._names.get(path.lower(), path)

    def _check_string_count(self) -> None:
        """calamine reserves room for as many shared strings as the file claims to hold."""
        for name, part in self._names.items():
            if name.endswith("sharedstrings.xml"):
                xml = self.read(part)
                claims = re.findall(rb"""uniqueCount\s*=\s*["']\+?(\d+)""", xml)
                if any(int(claim) > len(xml) + 10**6 for claim in claims):
                    raise ValueError("it claims more shared strings than it holds")

    def with_styles(self, styles: bytes) -> dict[str, bytes]:
        """The parts to replace, so that the workbook has these styles."""
        if self.styles is not None:
            return {self.styles: styles}
        types = self._names["[content_types].xml"]
        link = f'<Relationship Id="fillStyles" Type="{_RELATIONSHIPS}/styles" Target="styles.xml"/>'
        entry = f'<Override PartName="/xl/styles.xml" ContentType="{_STYLES_TYPE}"/>'
        return {
            "xl/styles.xml": styles,
            self._links: _appended(self.read(self._links), link.encode()),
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


def _appended(xml: bytes, element: bytes) -> bytes:
    before, closing, rest = xml.rpartition(b"</")
    return before + element + closing + rest
