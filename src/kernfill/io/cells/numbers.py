"""Numbers as people write them: `1,234.5`, `1 234,5`, `12%`, `$40`, `(3.20)`, `5 kg`, `<0.5`."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import compress

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.column import Guess
from kernfill.io.cells.distinct import Cells
from kernfill.io.options import Habits

_CURRENCY = r"(?:[A-Z]{0,2}[$€£¥₹₩₽₺]|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|SEK|NOK|DKK|PLN)"
_NUMBER = re.compile(
    rf"""(?:(?P<limit>[<>]=?|[≤≥])\s*)?
    (?P<before>\(?[-+−–]?(?P<prefix>{_CURRENCY}\s?)?[-−(]?)
    (?P<body>\d(?:[\d.,'’\s]*\d)?\.?|[.,]\d+)(?P<exponent>[eE][-+]?\d+)?
    (?P<after>[-)]?(?P<suffix>\s?(?:[%‰]|{_CURRENCY}|(?:°|℃|[^\W\d_])(?:[/°]|[^\W\d_]){{0,11}}))?\)?)
    """,
    re.VERBOSE,
)
_BODIES = {
    mark: re.compile(
        rf"(?:\d*|9\d{{0,2}}(?P<group>[{other}'’\s])(?P<lakhs>(?:\d\d(?P=group))*)\d{{3}}"
        rf"(?:(?P=group)\d{{3}})*)(?:[{mark}](?P<fraction>\d*))?"
    )
    for mark, other in (".,", ",.")
}
_INFINITY = re.compile(r"[-+]?inf(?:inity)?", re.IGNORECASE)
_FRAMED = re.compile(
    r"(?P<before>\D{0,30}?)(?P<number>(?:[<>]=?\s?)?[-−]?\d(?:[\d.,'’]|\s(?=\d{3}\b))*(?<=\d))"
    r"(?P<after>(?:\D.{0,39})?)"
)
_FRAME_AFTER = re.compile(r"\s?(?:[^\W\d_]|[/°%‰'\"′″(×₠-₿])|-[a-z]{3}|[.,]-")
_FRAME_BEFORE = re.compile(
    r"(?i:approx\w*|about|around|ca|circa|env\w*|aged?|rs|rp|rm|kr|s?fr|zł|kč|ft|ph|x|[~≈×฿₠-₿])\.?\s"
    r"|(?:Rs|Rp|RM|kr|Fr|ca)\.?|[~≈฿₠-₿]"
)
_NUMBERING = re.compile(r"(?i)v(er(sion)?)?\b|release|section|chapter|item|icd|code|no\b|id\b")
_FRAME_SAMPLE = 200
_MARK_NAMES = {".": "point", ",": "comma"}
_LONGEST = 400
MAX_DECIMALS = 12
"""Past this, digits are the noise of floating point, and any float will do."""


@dataclass(frozen=True)
class _Shape:
    """How the texts of one shape are read, given the decimal mark."""

    digits: slice
    mark: str = "."
    group: str = ""
    lakhs: bool = False
    decimals: int = 0
    whole_digits: int = 0
    exponent: str = ""
    negative: bool = False
    side: int = 0
    """-1 for `<`, 1 for `>`."""
    before: str = ""
    after: str = ""
    unit: tuple[str, str] = ("", "")
    plain: bool = False
    """Whether `float` reads it as it stands."""

    def value(self, text: str) -> float:
        digits = text[self.digits].replace(self.group, "") if self.group else text[self.digits]
        number = float(digits.replace(",", "."))
        return -number if self.negative else number


@lru_cache(maxsize=8192)
def _shape(shape: str, mark: str) -> _Shape | None:
    if _INFINITY.fullmatch(shape) and shape.isascii():
        return _Shape(slice(None), plain=True)
    found = _NUMBER.fullmatch(shape) if len(shape) <= _LONGEST else None
    body = found and _BODIES[mark].fullmatch(found["body"])
    if not found or not body:
        return None
    before, after, exponent = found["before"], found["after"], found["exponent"] or ""
    signs = sum(map((before + after).count, "-−–("))
    if signs > 1 or ("(" in before) != after.count(")"):
        return None
    bare = not (found["limit"] or after or body["group"] or "," in shape) and before in "+-"
    return _Shape(
        digits=slice(found.start("body"), found.end("body") + len(exponent)),
        mark=mark,
        group=body["group"] or "",
        lakhs=bool(body["lakhs"]),
        decimals=len(body["fraction"] or ""),
        whole_digits=sum(map(str.isdigit, found["body"].partition(mark)[0])),
        exponent=exponent[:1],
        negative=signs == 1,
        side=0 if not found["limit"] else -1 if found["limit"][0] in "<≤" else 1,
        before=before,
        after=after,
        unit=(found["prefix"] or "", found["suffix"] or ""),
        plain=bare and before != "+-",
    )


@dataclass(frozen=True)
class NumberFormat:
    mark: str = "."
    either_mark: bool = True
    """Whether `2.5` is still two and a half among decimal commas."""
    group: str = ""
    lakhs: bool = False
    decimals: int | None = None
    padded: bool = False
    """Whether zeros fill up the decimals."""
    width: int = 0
    """The number of digits that leading zeros fill up to."""
    exponent: str = ""
    """The letter, if numbers are written like 1.5e-3; `decimals` are then the mantissa's."""
    unit: tuple[str, str] = ("", "")
    negative: tuple[str, str] | None = None
    """What stands before and after the digits of a negative number, with the unit."""
    frame: tuple[str, str] = ("", "")
    """Any other text that stands before and after each number, such as " out of 5"."""

    @property
    def step(self) -> float | None:
        return None if self.decimals is None or self.exponent else 1 / 10.0**self.decimals

    def shape(self, text: str) -> _Shape | None:
        shape = _shape(text, self.mark)
        if shape is None and self.either_mark:
            shape = _shape(text, "," if self.mark == "." else ".")
        if shape is None:
            return None
        unit = "".join(shape.unit).strip()
        own = "".join(self.unit).strip()
        fits = unit in ("", own) or (not own and re.fullmatch(_CURRENCY, unit))
        return shape if fits else None

    def read(self, cells: Cells) -> Floats:
        """The number in each distinct text, be it a limit; NaN where there is none."""
        cells = unframed(cells, self.frame)
        shapes = [self.shape(text) for text in cells.shapes]
        values = np.full(len(cells.texts), np.nan)
        plain = cells.shaped(shape is not None and shape.plain for shape in shapes)
        values[plain] = cells.texts[plain].astype(float)
        dressed = cells.shaped(shape is not None for shape in shapes) & ~plain
        pairs = zip(cells.shape_codes[dressed].tolist(), cells.texts[dressed], strict=True)
        values[dressed] = [shape.value(text) for code, text in pairs if (shape := shapes[code])]
        return values

    def sides(self, cells: Cells) -> Ints:
        """For each distinct text, -1 if the value lies below its number, 1 if above, else 0."""
        cells = unframed(cells, self.frame)
        sides = [shape.side if (shape := self.shape(text)) else 0 for text in cells.shapes]
        return np.array(sides, np.int8)[cells.shape_codes]

    def write(self, values: Floats) -> list[str]:
        """Values keep all their digits: round them first."""
        return [self._dressed(value).join(self.frame) for value in values.tolist()]

    def _dressed(self, value: float) -> str:
        whole, point, rest = self._digits(abs(value)).partition(".")
        if self.group and whole.isdigit():
            pattern = r"(?<=\d)(?=(?:\d\d)*\d{3}$)" if self.lakhs else r"(?<=\d)(?=(?:\d{3})+$)"
            whole = re.sub(pattern, self.group, whole)
        whole = whole.zfill(self.width)
        before, after = self.unit
        if value < 0:
            before, after = self.negative or ("-" + before, after)
        return f"{before}{whole}{point and self.mark}{rest}{after}"

    def _digits(self, size: float) -> str:
        if self.exponent and self.decimals is not None:
            return format(size, f".{self.decimals}{self.exponent}")
        if self.decimals is not None and size < 1e21:
            digits = f"{size:.{self.decimals}f}"
            if float(digits) == size:
                trim = "." in digits and not self.padded
                return digits.rstrip("0").rstrip(".") if trim else digits
        return repr(size).removesuffix(".0")


def unframed(cells: Cells, frame: tuple[str, str]) -> Cells:
    if not any(frame):
        return cells
    bare = (text.removeprefix(frame[0]).removesuffix(frame[1]) for text in cells.texts)
    pairs = zip(bare, cells.originals, strict=True)
    return replace(cells, originals=[text if isinstance(own, str) else own for text, own in pairs])


def guess_frame(cells: Cells, among: Bools, declared: bool) -> tuple[str, str] | None:
    """The constant text round most of the numbers, unless it makes them names, as in "Room 12"."""
    sample = [_FRAMED.fullmatch(text) for text in cells.texts[among][:_FRAME_SAMPLE]]
    frames = Counter((own["before"], own["after"]) for own in sample if own)
    if not frames or 2 * max(frames.values()) <= len(sample):
        return None
    before, after = frames.most_common(1)[0][0]
    if declared:
        return before, after
    if len(sample) < 3 or (after and not _FRAME_AFTER.match(after)):
        return None
    measured = after[:1].isspace() or any(not own["number"].isdigit() for own in sample if own)
    worded = measured and before[-1:] in tuple(" :=") and not _NUMBERING.match(before)
    return (before, after) if not before or worded or _FRAME_BEFORE.fullmatch(before) else None


def decimal_evidence(cells: Cells, among: Bools) -> str | None:
    """The decimal mark of most of the texts that only one mark can explain."""
    votes: Counter[str] = Counter()
    for text, count in zip(cells.shapes, cells.shape_counts(among).tolist(), strict=True):
        marks = [mark for mark in ".," if count and _shape(text, mark)]
        if len(marks) == 1:
            votes[marks[0]] += count
    return votes.most_common(1)[0][0] if votes else None


def has_leading_zeros(cells: Cells, among: Bools) -> bool:
    """Whether the texts are codes such as 00123, which would not survive as numbers."""
    used = list(compress(cells.shapes, cells.shape_counts(among)))
    padded = any(len(text) > 1 and text[0] == "0" and text.isdigit() for text in used)
    return padded and not any("." in text or "," in text for text in used)


def guess_numbers(
    cells: Cells, among: Bools, decimal: str | None, habits: Habits
) -> tuple[NumberFormat, list[Guess]]:
    """The format that suits the distinct values `among`; they need not all be numbers."""
    counts = cells.shape_counts(among)
    used = {code: cells.shapes[code] for code in np.flatnonzero(counts).tolist()}
    evidence = decimal or decimal_evidence(cells, among)
    # With nothing but the likes of 1,234 or 1.234 to go by, the file's country decides.
    pointed = not habits.continental or any("." in shape for shape in used.values())
    mark = evidence or habits.decimal or ("." if pointed else ",")
    form = NumberFormat(mark, either_mark=decimal is None)

    units: Counter[tuple[str, str]] = Counter()
    if "number" in cells.natives:
        units["", ""] = int(cells.counts[among & ~np.isnan(cells.natives["number"])].sum())
    for code, text in used.items():
        if shape := _shape(text, mark):
            units[shape.unit] += int(counts[code])
    form = replace(form, unit=units.most_common(1)[0][0] if units else ("", ""))
    shapes = {code: shape for code, text in used.items() if (shape := form.shape(text))}
    form = _with_dress(form, cells, shapes, counts)

    guesses = []
    marked = [code for code in shapes if "." in used[code] or "," in used[code]]
    if marked and decimal is None:
        example = cells.texts[np.argmax(among & (cells.shape_codes == marked[0]))]
        doubtful = not evidence and not habits.decimal
        usual = mark == "." and not form.group and habits.separator != ";"
        if not usual:
            evident = f"only that fits the numbers of the {'column' if evidence else 'file'}"
            reason = "the other mark would fit too" if doubtful else evident
            other = _MARK_NAMES["," if mark == "." else "."]
            number = shapes[marked[0]].value(example)
            finding = f"decimal {_MARK_NAMES[mark]}: {example} is read as {number:.15g}"
            guesses.append(Guess(finding, reason, f"--decimal {other}", doubtful))
    if unit := "".join(form.unit).strip():
        guesses.append(Guess(f"numbers in {unit}", "most cells carry it", "--type"))
    return form, guesses


def _with_dress(
    form: NumberFormat, cells: Cells, shapes: dict[int, _Shape], counts: Ints
) -> NumberFormat:
    """Add what only writing needs: decimals, grouping, and the way to write a minus."""
    ranked = sorted(shapes, key=lambda code: (shapes[code].side != 0, -counts[code]))
    exact = [code for code in ranked if not shapes[code].side and "9" in cells.shapes[code]]
    exact = exact or ranked
    if not exact:
        return form

    def most(codes: list[int], of: list[int]) -> bool:
        return bool(2 * counts[codes].sum() > counts[of].sum())

    digits = [cells.shapes[code] for code in exact if cells.shapes[code].isdigit()]
    large = [code for code in exact if shapes[code].whole_digits > 3]
    grouped = [code for code in large if shapes[code].group and shapes[code].mark == form.mark]
    negative = next((shapes[code] for code in exact if shapes[code].negative), None)
    form = replace(
        form,
        group=shapes[grouped[0]].group if most(grouped, large) else "",
        width=max((len(text) for text in digits if text[0] == "0"), default=0),
        lakhs=any(shapes[code].lakhs for code in grouped),
        negative=(negative.before, negative.after) if negative else None,
    )
    scientific = [code for code in exact if shapes[code].exponent]
    if most(scientific, exact):
        decimals = max(2, *(shapes[code].decimals for code in scientific))
        return replace(form, exponent=shapes[scientific[0]].exponent, decimals=decimals)
    positional = [code for code in exact if not shapes[code].exponent]
    decimals = max(shapes[code].decimals for code in positional)
    full = [code for code in positional if shapes[code].decimals == decimals]
    for code in scientific:
        texts = cells.texts[cells.shape_codes == code]
        powers = [float(text[shapes[code].digits].lower().partition("e")[2]) for text in texts]
        decimals = int(max(decimals, min(shapes[code].decimals - min(powers), _LONGEST)))
    # Were zeros trimmed, a tenth of the numbers would be shorter, and none would end in zero.
    padded = len(full) == len(positional) or (
        most(full, positional)
        and any(
            text[shapes[full[0]].digits].endswith("0")
            for text in cells.texts[cells.shape_codes == full[0]][:1000]
        )
    )
    return replace(form, decimals=decimals if decimals <= MAX_DECIMALS else None, padded=padded)
