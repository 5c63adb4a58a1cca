"""Which separator and quotes a text uses: the ones that cut its lines into equal parts."""

import re
from dataclasses import replace

import numpy as np

from kernfill.data.column import Guess
from kernfill.io.delimited.records import Dialect, Records, scan
from kernfill.io.grid import SAMPLE_ROWS, usual_width
from kernfill.io.options import WHITESPACE

# On a tie the rarer mark wins: commas also stand in numbers and prose.
_NAMES = {"\t": "tab", ";": "semicolon", "|": "pipe", ",": "comma", "::": "::"}
_EXCEL_HINT = re.compile(rb'"?sep=([^\w\r\n"])"?[,;]*[\r\n]')
_ONE_DECIMAL_COMMA = re.compile(rb"[^,]*|[-+<>]?[\d.]+,\d+\s?\D{0,8}")
_SAMPLE_BYTES, _MOST_SAMPLE_BYTES = 2**16, 2**22
"""The larger holds two lines of the widest table, and keeps the refusal of a longer line quick."""


def _sample(data: bytes) -> tuple[bytes, bool]:
    """Enough of the first lines to judge by, and whether the last of them counts without an end."""
    start, size = re.match(rb"[\r\n]*+", data).end(), _SAMPLE_BYTES  # type: ignore[union-attr]
    while True:
        sample = data[start : start + size]
        lines = max(sample.count(b"\n"), sample.count(b"\r"))
        if start + size >= len(data):
            return sample, True
        if lines >= 30 or size >= _MOST_SAMPLE_BYTES:
            whole_lines = sample[: max(sample.rfind(b"\n"), sample.rfind(b"\r")) + 1]
            return whole_lines or sample[:_SAMPLE_BYTES], not lines
        size *= 4


def guess_dialect(data: bytes, given: str | None) -> tuple[Dialect, tuple[Guess, ...]]:
    sample, final = _sample(data)
    hint = _EXCEL_HINT.match(sample)
    if given is None and hint and hint[1].isascii():
        given = hint[1].decode()
    if given is not None:
        return _refined(sample, given, final).dialect, ()
    tried = [_refined(sample, mark, final) for mark in _NAMES if mark.encode() in sample]
    # The wrong mark cuts a quoted cell of several lines into more records, which may look even.
    most = max(map(len, tried), default=0)
    joined = [own for own in tried if len(own) < most and own.unclosed is None]
    quoted = [own for own in joined if _evenness(own) > 1]
    best = max(quoted or tried, key=_evenness, default=None)
    if best is not None and (_evenness(best) <= 0 or _is_one_column(sample, best)):
        best = None
    if best is None or _widths(best)[:1] in ([], [1]):  # commas under names that have none
        spaced = (_refined(sample, mark, final) for mark in (WHITESPACE, " "))
        best = next(filter(_is_spaced, spaced), best)
    if best is None:
        guess = Guess("there is one column", "no separator splits the lines evenly", "--separator")
        return _refined(sample, None, final).dialect, (guess,)
    name = _NAMES.get(best.dialect.separator or "", "space")
    guess = Guess(f"the separator is {name}", "it splits the lines most evenly", "--separator")
    return best.dialect, (guess,)


def _refined(sample: bytes, separator: str | None, final: bool) -> Records:
    """The sample, cut with the quoting that suits it under this separator."""
    dialect = Dialect(separator)
    edge = b"[" + re.escape(dialect.separator_bytes + b"\r\n") + b"]"
    if b'"' not in sample and separator is not None:
        single = re.findall(rb"(?:\A|(?<=%b)) ?'(?:[^'\r\n]|'')*+'(?=%b|\Z)" % (edge, edge), sample)
        if single and sum(field.count(b"'") for field in single) == sample.count(b"'"):
            dialect = replace(dialect, quote="'")
    records = scan(sample, dialect, final)
    if b'\\"' in sample:
        escaped = scan(sample, replace(dialect, backslash=True), final)
        doubled = re.search(rb'[^\\]""(?!%b|\Z)' % edge, sample)
        inner = re.search(rb'\\"(?!%b|\Z)' % edge, sample)
        if inner and not doubled and len(escaped) >= len(records):
            records = escaped
    mark = dialect.separator_bytes
    spaced = separator == WHITESPACE or (
        b" " not in mark
        and sample.count(mark + b" ") > 0.8 * (len(records.marks) - len(records))
        and _opens_with_space(records)
    )
    return replace(records, dialect=replace(records.dialect, padded=spaced))


def _opens_with_space(records: Records) -> bool:
    fields = list(filter(None, records.fields(np.flatnonzero(records.widths > 1), 1)))
    return sum(field.startswith(b" ") for field in fields) > 0.8 * len(fields)


def _widths(records: Records) -> list[int]:
    """Of the lines that are neither blank nor comments."""
    widths = records.widths.tolist()
    return [
        widths[record]
        for record in np.flatnonzero(~records.blank)[:SAMPLE_ROWS].tolist()
        if not records.data.startswith((b"#", b"```"), records.offset(record))
    ] or widths[:1]


def _evenness(records: Records) -> float:
    """How many lines have the usual number of fields; 0 if the separator does not cut them."""
    widths = _widths(records)
    several = [width for width in widths if width > 1]
    if not several:
        return 0.5 if records.unclosed is not None and not widths else 0
    count = several.count(usual_width(several))
    # A few lines under titles are a table too, but a comma here and there in one column is not.
    if widths[0] == 1 and widths[-1] == 1 and 2 * count <= len(widths):
        return 0
    return count


def _is_one_column(sample: bytes, records: Records) -> bool:
    """Whether the commas are only decimal commas, or lie in some labels under a single name."""
    lines = sample.splitlines()[:SAMPLE_ROWS]
    widths = _widths(records)
    if not widths or widths[0] > 1:
        return False
    if records.dialect.separator == "," and all(map(_ONE_DECIMAL_COMMA.fullmatch, lines[:-1])):
        return True
    below = widths[next((index for index, width in enumerate(widths) if width > 1), 0) :]
    return below.count(1) > max(1, len(below) / 4)


def _is_spaced(records: Records) -> bool:
    """Space separates only if it does so in every line, and some field is a number."""
    widths = _widths(records)
    if len(widths) < 2 or len(set(widths[1:])) > 1 or widths[0] < 2:
        return False
    numeric = re.search(rb"(?:^|\s)-?\d+(?:[.,]\d+)?(?:\s|$)", records.data) is not None
    return numeric and widths[1] - widths[0] in (0, 1)
