"""Which texts mean "missing": many among numbers, few among labels."""

import re
from collections.abc import Collection
from contextlib import suppress

import numpy as np

from kernfill.arrays import Bools, Floats
from kernfill.io.cells.distinct import Cells

_AMONG_LABELS = frozenset(
    {"NA", "N/A", "n/a", "n.a.", "N.A.", "#N/A", "#NA", "#NV", "<NA>", "NaN", "nan"}
    | {"NULL", "null", "(null)", "\\N", "-", "--", "–", "—", "?", "."}
)
AMONG_NUMBERS = frozenset(
    {token.lower() for token in _AMONG_LABELS}
    | {"", "n.a", "-nan", "nat", "none", "nil", "missing", "unknown", "k.a."}
    | {"---", "??", "..", "...", "_"}
)
"""In lower case."""
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/\d]+[!?]")
_REGIONS = frozenset({"EU", "EMEA", "APAC", "LATAM"})


def missing_labels(labels: Collection[str]) -> tuple[frozenset[str], dict[str, str]]:
    """The tokens for missing in a column of these labels, and why some usual ones are not."""
    others = [label for label in labels if label and label not in _AMONG_LABELS]
    codes = sum(len(label) == 2 and label.isalpha() and label.isupper() for label in others)
    real = {}
    if others and (2 * codes > len(others) or _REGIONS.intersection(others)):
        real["NA"] = "it stands among codes like it"
    if any(not label.strip("+") for label in others):
        real["-"] = real["--"] = "it stands beside +"
    return _AMONG_LABELS.difference(real), real


def among_numbers(cells: Cells) -> Bools:
    return cells.shaped(shape.lower() in AMONG_NUMBERS for shape in cells.shapes) & ~cells.objects


def spreadsheet_errors(cells: Cells) -> Bools:
    """The likes of #DIV/0!, which are neither values nor gaps."""
    return cells.shaped(bool(_SPREADSHEET_ERROR.fullmatch(shape)) for shape in cells.shapes)


def matching(cells: Cells, tokens: Collection[str]) -> Bools:
    """The distinct values that the user's tokens name, by their text or as native numbers."""
    if not tokens:
        return np.zeros(len(cells.originals), bool)
    named: Bools = np.array([text in tokens for text in cells.texts], bool) & ~cells.objects
    if "number" in cells.natives:
        named |= np.isin(cells.natives["number"], token_numbers(tokens))
    return named


def token_numbers(tokens: Collection[str]) -> Floats:
    numbers = []
    for token in tokens:
        with suppress(ValueError):
            numbers.append(float(token.replace(",", ".") if token[-4:-3] != "," else token))
    return np.array(numbers, float)
