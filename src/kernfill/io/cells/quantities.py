"""One quantity in several units: `850 g` and `1.2 kg`, `$950K` and `$1.2M`, `2h 15m`, `5'10"`.

A value is a number of the column's smallest unit.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from kernfill.arrays import Bools, Floats
from kernfill.io.cells.distinct import Cells
from kernfill.io.cells.numbers import NumberFormat

_DIMENSIONS = (
    {
        1e-3: "ms msec millisecond",
        1: 's sec second sek sekunde seconde segundo seg "',
        60: "m min minute minuten minuto mn '",
        3600: "h hr hour std stunde heure hora uur",
        86_400: "d day tag tage tagen j jour dia día",
        604_800: "w wk week woche wochen semaine semana",
        2_629_800: "mo month monat monate mois mes meses",
        31_557_600: "y yr year jahr jahre an ans año",
    },
    {
        1e-6: "µg ug mcg",
        1e-3: "mg",
        1: "g gr gm gram gramm",
        28.349523125: "oz ounce",
        453.59237: "lb pound",
        1e3: "kg kilo kilogram",
        6350.29318: "st stone",
        1e6: "t tonne",
    },
    {
        1e-3: "mm",
        1e-2: "cm",
        0.0254: "in inch inches \" ″ ''",
        0.3048: "ft foot feet ' ′",
        0.9144: "yd yard",
        1: "m meter metre",
        1e3: "km",
        1609.344: "mi mile",
    },
    {1e-3: "ml cc", 1e-2: "cl", 0.1: "dl", 1: "l ltr liter litre"},
    {1: "b byte", 1e3: "kb", 1e6: "mb", 1e9: "gb", 1e12: "tb"}
    | {2**10: "kib", 2**20: "mib", 2**30: "gib", 2**40: "tib"},
)
_MULTIPLES = {
    1e3: "k thousand tsd mil",
    1e5: "l lac lakh",
    1e6: "m mm mn mio million",
    1e7: "cr crore",
    1e9: "b bn billion mrd md",
    1e12: "t tn trillion",
}
_PREFIXES = {"p": 1e-12, "n": 1e-9, "µ": 1e-6, "u": 1e-6, "m": 1e-3, "": 1, "k": 1e3, "M": 1e6}
_PREFIXES |= {"G": 1e9, "T": 1e12}
_LEAD = re.compile(r"(?P<sign>[-−]?)(?P<before>[A-Z]{0,3}[$€£¥₹]\s?|Rs\.?\s?|PT|)(?P<late>-?)")
_TERM = re.compile(r"(\d(?:[\d.,]*\d)?)(\s?(?:[^\W\d_][^\d\s,]*|''|['\"′″])?(?:\s?[$€£])?)(,?\s*)")
_MOST_REMEMBERED = 50
_FEWEST_NUMBERS = 6
"""With fewer, the likes of 1B and 2K are labels."""


@dataclass(frozen=True)
class _Term:
    digits: slice
    suffix: str
    gap: str

    @property
    def word(self) -> str:
        return self.suffix.strip(" \u00a0.$€£").replace("μ", "µ")


@lru_cache(maxsize=4096)
def _terms(shape: str) -> tuple[bool, str, tuple[_Term, ...]] | None:
    """Whether the texts of a shape are negative, what stands before them, and their terms."""
    lead = _LEAD.match(shape)
    assert lead is not None
    at, terms = lead.end(), []
    while len(shape) < 60 and (found := _TERM.match(shape, at)):
        terms.append(_Term(slice(*found.span(1)), found[2], found[3]))
        at = found.end()
    if at < len(shape) or not terms or not all(term.word for term in terms[:-1]):
        return None
    return bool(lead["sign"] or lead["late"]), lead["before"], tuple(terms)


@dataclass(frozen=True)
class _Unit:
    """How a column writes one of its units."""

    size: float
    suffix: str
    singular: str
    number: NumberFormat
    least: float
    """The smallest value that it is used for."""

    def text(self, count: float) -> str:
        (digits,) = self.number.write(np.array([round(count, self.number.decimals)]))
        return digits + (self.singular if digits == "1" else self.suffix)


@dataclass(frozen=True)
class QuantityFormat:
    sizes: dict[str, float]
    """Of each word for a unit."""
    units: tuple[_Unit, ...]
    """Those that fills are written in, from the smallest."""
    base: str
    mark: str = "."
    before: str = ""
    gap: str | None = None
    """What stands between the terms of the likes of 2h 15m; None where a cell has one term."""
    writes_zeros: bool = False
    remembered: tuple[tuple[float, str], ...] = ()
    """The texts of a column that has few values, which a fill must match."""

    @property
    def step(self) -> float:
        finest = min(unit.size * (unit.number.step or 1e-6) for unit in self.units)
        return float(min(10 ** np.floor(np.log10(finest) + 1e-9), 1))

    def read(self, cells: Cells) -> Floats:
        values = np.full(len(cells.texts), np.nan)
        for code, shape in enumerate(cells.shapes):
            negative, _, terms = _terms(shape) or (False, "", ())
            sizes = _sizes_of(terms, self.sizes)
            if terms and sizes:
                own = cells.shape_codes == code
                counts = [_counts(cells.texts[own], term, self.mark) for term in terms]
                totals = (-1 if negative else 1) * (np.array(sizes) @ counts)
                values[own] = [float(f"{total:.12g}") for total in totals.tolist()]
        return values

    def write(self, values: Floats) -> list[str]:
        known = dict(self.remembered)
        return [
            known.get(value) or "-" * (value < 0) + self.before + self._text(abs(value))
            for value in values.tolist()
        ]

    def specimens(self) -> list[str]:
        """Made-up cells that name each unit, from which the same base is found again."""
        if self.gap is not None:
            total = sum(unit.size for unit in self.units)
            return self.write(total * np.linspace(1, _FEWEST_NUMBERS, _FEWEST_NUMBERS))
        suffixes = {unit.suffix.strip(): unit for unit in self.units}
        return [
            self.before + (suffixes[word].text(count) if word in suffixes else f"{count} {word}")
            for word in self.sizes
            for count in ((2, 3, 4) if word else (200, 300, 400))
        ]

    def _text(self, size: float) -> str:
        if self.gap is None:
            fitting = [unit for unit in self.units if size >= unit.least] or self.units[:1]
            return fitting[-1].text(size / fitting[-1].size)
        least = self.units[0]
        terms: list[str] = []
        size = round(size / least.size, least.number.decimals) * least.size
        for unit in self.units[::-1]:
            count = size / unit.size if unit is least else (size + 1e-9) // unit.size
            size = max(size - count * unit.size, 0)
            wanted = (
                unit.least == 0 or (terms and self.writes_zeros) or (unit is least and not terms)
            )
            if round(count, 9) or wanted:
                terms.append(unit.text(count))
        return self.gap.join(terms)


def guess_quantities(
    cells: Cells, among: Bools, mark: str, base: str | None = None
) -> QuantityFormat | None:
    """The format of the distinct values `among`, if they name several units, or one in two ways.

    `base` is the unit that an earlier sheet was read in.
    """
    counts = cells.shape_counts(among & ~cells.objects)
    parsed = {code: _terms(cells.shapes[code]) for code in np.flatnonzero(counts).tolist()}
    shapes = {code: own for code, own in parsed.items() if own}
    words: Counter[str] = Counter()
    for code, (_, _, terms) in shapes.items():
        words.update(
            {term.word: int(counts[code]) for term in terms if term is terms[0] or term.word}
        )
    if len({*words, *([] if base is None else [base])}) < 2:
        return None
    sizes = max(_readings({*words, base or ""}), key=lambda own: sum(words[word] for word in own))
    if "" in sizes and base is None and not _are_multiples(cells, shapes, sizes, mark):
        del sizes[""]
    sizes = {word: size for word, size in sizes.items() if word in words or word == base}
    if len(sizes) < 2 or (base is not None and base not in sizes):
        return None
    if base is None:
        if among.sum() < _FEWEST_NUMBERS and max(map(len, sizes)) < 2:
            return None
        # 1.2K and 3M are plain numbers, even where none is written in full.
        multiples = all(_size_in(_MULTIPLES, word) == size for word, size in sizes.items() if word)
        sizes |= {"": 1.0} if multiples and len({*sizes.values()}) > 1 else {}
        base = min(sizes, key=lambda word: (sizes[word], -words[word]))
    sizes = {word: float(f"{size / sizes[base]:.12g}") for word, size in sizes.items()}
    shapes = {code: own for code, own in shapes.items() if _sizes_of(own[2], sizes)}
    return _written_like(cells, among, shapes, sizes, base, mark) if shapes else None


Shapes = dict[int, tuple[bool, str, tuple[_Term, ...]]]


def _written_like(
    cells: Cells, among: Bools, shapes: Shapes, sizes: dict[str, float], base: str, mark: str
) -> QuantityFormat:
    seen: dict[float, list[tuple[str, str, float, int]]] = defaultdict(list)
    gaps: Counter[str] = Counter()
    for code, (_, _, terms) in shapes.items():
        own = np.flatnonzero(among & (cells.shape_codes == code))[:200]
        gaps.update(term.gap for term in terms[:-1])
        for term, size in zip(terms, _sizes_of(terms, sizes), strict=True):
            digits = [text[term.digits] for text in cells.texts[own]]
            numbers = _counts(cells.texts[own], term, mark).tolist()
            suffixes = [term.suffix] * len(own)
            seen[size] += zip(digits, suffixes, numbers, cells.counts[own].tolist(), strict=True)
    units = [_unit(size, seen[size], mark) for size in sorted(seen)]
    if gaps:
        always = set.intersection(*({*_sizes_of(own[2], sizes)} for own in shapes.values()))
        units = [replace(unit, least=1.0 * (unit.size not in always)) for unit in units]
    elif not _go_by_size(seen):
        units = [max(units, key=lambda unit: sum(own[3] for own in seen[unit.size]))]
    form = QuantityFormat(
        sizes,
        tuple(units),
        base,
        mark,
        Counter(own[1] for own in shapes.values()).most_common(1)[0][0],
        gaps.most_common(1)[0][0] if gaps else None,
        any(own[2] == 0 for own in seen[min(seen)]),
    )
    if among.sum() > _MOST_REMEMBERED:
        return form
    order = np.flatnonzero(among)[np.argsort(cells.counts[among], kind="stable")]
    known = zip(form.read(cells)[order].tolist(), cells.texts[order], strict=True)
    return replace(form, remembered=tuple(known))


def _unit(size: float, seen: list[tuple[str, str, float, int]], mark: str) -> _Unit:
    """From the digits, suffix, number and count of some cells in this unit."""
    digits = [own[0] for own in seen]
    decimals = [len(text.partition(mark)[2]) for text in digits]
    group = "," if mark == "." else "."
    number = NumberFormat(
        mark,
        group=group if any(group in text for text in digits) else "",
        decimals=max(decimals),
        padded=min(decimals) == max(decimals),
        width=2 * any(len(text) == 2 and text[0] == "0" for text in digits),
    )
    suffixes: dict[bool, Counter[str]] = {True: Counter(), False: Counter()}
    for text, suffix, _, count in seen:
        suffixes[text == "1"][suffix] += count
    plural, singular = (
        (suffixes[one] or suffixes[not one]).most_common(1) for one in (False, True)
    )
    return _Unit(
        size, plural[0][0], singular[0][0], number, size * min(1, *(own[2] for own in seen))
    )


def _go_by_size(seen: dict[float, list[tuple[str, str, float, int]]]) -> bool:
    """Whether larger values take larger units, as with g and kg, and unlike kg and lb."""
    middles = [size * np.median([own[2] for own in seen[size]]) for size in sorted(seen)]
    return bool(np.all(np.array(middles[1:]) > 1.5 * np.array(middles[:-1])))


def _readings(words: Collection[str]) -> Iterator[dict[str, float]]:
    """Each way to read some of the words as units of one quantity."""
    for table in (*_DIMENSIONS, _MULTIPLES):
        sizes = {word: size for word in words if (size := _size_in(table, word))}
        yield {**sizes, "": 1.0} if table is _MULTIPLES else sizes
    for stem in sorted({stem for word in words for stem in (word, word[1:]) if stem}):
        if len(stem) > 1 or stem in "WVAJN":
            yield {own + stem: size for own, size in _PREFIXES.items() if own + stem in words}
        if len(stem) > 2:
            yield {stem: 1.0, stem + "s": 1.0}


def _size_in(table: dict[float, str], word: str) -> float | None:
    forms = word.lower(), word.lower().removesuffix("s") if len(word) > 2 else ""
    return next((size for size, names in table.items() if {*forms} & {*names.split()}), None)


def _are_multiples(cells: Cells, shapes: Shapes, sizes: dict[str, float], mark: str) -> bool:
    """Whether 950 beside 1.2K is less than it, rather than a cell that omits the unit."""
    bare: list[float] = []
    others: list[float] = []
    for code, (_, _, terms) in shapes.items():
        if terms[0].word in sizes:
            texts = cells.texts[cells.shape_codes == code][:200]
            (others if terms[0].word else bare).extend(_counts(texts, terms[0], mark))
    if any(len(terms) > 1 for _, _, terms in shapes.values()):
        return False
    if len(set(sizes.values())) > 2:
        return True
    return bool(bare and others and np.median(bare) > 3 * np.median(others))


def _sizes_of(terms: tuple[_Term, ...], sizes: dict[str, float]) -> list[float]:
    """Empty unless each term has a unit, smaller than the last. That of 5'10 may be left out."""
    found = [sizes.get(term.word, np.nan) for term in terms]
    if len(terms) > 1 and not terms[-1].word:
        smaller = [size for size in sizes.values() if size < found[-2]]
        found[-1] = max(smaller, default=np.nan)
    return found if np.all(np.diff([np.inf, *found]) < 0) else []


def _counts(texts: Collection[str], term: _Term, mark: str) -> Floats:
    digits = Cells.of([text[term.digits] for text in texts])
    return NumberFormat(mark).read(digits)[digits.codes]
