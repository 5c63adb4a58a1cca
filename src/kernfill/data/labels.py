"""When two labels are the same."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from kernfill.arrays import Ints
from kernfill.data.column import Column

_TRUTH = {
    **dict.fromkeys(("no", "n", "false", "f", "0", "off", "negative", "absent"), "0"),
    **dict.fromkeys(("yes", "y", "true", "t", "1", "on", "positive", "present"), "1"),
}
_WHOLE_WITH_POINT = re.compile(r"(-?\d+)\.0+")
_NEGATION = re.compile(r"(in|un|non|not|no|dis)[ _-]?")
_SHORT_CODE = 2
_DELIBERATE_SHARE = 0.2


def distinct_values(column: Column) -> tuple[Ints, Sequence[Hashable]]:
    """Each cell's position among the column's values, -1 where it has none; and those values."""
    seen = np.isfinite(column.values)
    positions = np.full(len(seen), -1, dtype=np.int32)
    if column.holds == "text":
        positions[seen] = column.values[seen]
        return positions, column.labels
    values = np.unique(column.values[seen])
    positions[seen] = np.searchsorted(values, column.values[seen])
    return positions, (values.astype(bool) if column.holds == "boolean" else values).tolist()


def id_name(value: object) -> str:
    """One name for an id, however a file or a frame types it."""
    if value is None:
        return ""
    if isinstance(value, int):
        return str(value)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    name = unicodedata.normalize("NFC", str(value).strip())
    name = name.removesuffix(" 00:00:00")
    whole = _WHOLE_WITH_POINT.fullmatch(name) if name.endswith("0") else None
    return whole[1] if whole else name


def name_words(name: str) -> str:
    """A name in lower case, with its words apart: PassengerId becomes passenger id."""
    return re.sub(r"[\W_]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)).strip().lower()


def strict_key(label: Hashable) -> Hashable:
    """Equal for 1, 1.0 and "1", since files and frames type the same label differently."""
    if isinstance(label, float) and label.is_integer():
        return str(int(label))
    return str(label) if isinstance(label, int | float) else label


def loose_key(label: Hashable) -> Hashable:
    """Equal also across case, spacing, Unicode forms, and the words for yes and no."""
    key = _folded(strict_key(label))
    return _TRUTH.get(key, key) if isinstance(key, str) else key


def sorted_labels(labels: Sequence[Hashable]) -> tuple[Hashable, ...]:
    """In an order that the order of rows does not change, with no before yes."""

    def rank(label: Hashable) -> tuple[bool, float, str]:
        number = float(label) if isinstance(label, int | float) else 0.0
        text = str(sorted(map(str, label))) if isinstance(label, frozenset) else str(label)
        return len(labels) == 2 and not number and means_yes(label, labels), number, text

    return tuple(sorted(labels, key=rank))


def means_yes(label: Hashable, labels: Sequence[Hashable]) -> bool:
    """Whether it is a word for yes, or another of the labels denies it, as `inactive` does."""
    own, others = str(_folded(label)), (str(_folded(other)) for other in labels)
    denials = (other.removesuffix(own) for other in others if other.endswith(own))
    return loose_key(label) == "1" or any(map(_NEGATION.fullmatch, denials))


def spellings(labels: Sequence[Hashable], counts: Ints) -> list[list[int]]:
    """The positions of the labels that occur, grouped by meaning, the commonest spelling first."""
    groups: dict[Hashable, list[int]] = defaultdict(list)
    occurring: list[int] = np.flatnonzero(counts).tolist()
    for position in sorted(occurring, key=lambda at: (-counts[at], str(labels[at]))):
        groups[_folded(labels[position])].append(position)
    merged: list[list[int]] = []
    for key, group in groups.items():
        short = isinstance(key, str) and len(key) <= _SHORT_CODE
        if short and counts[group[1:]].sum() >= _DELIBERATE_SHARE * counts[group].sum():
            # Case is part of a short code that is often written both ways: genotypes Aa and AA.
            by_case: dict[str, list[int]] = defaultdict(list)
            for position in group:
                by_case[str(labels[position]).strip()].append(position)
            merged.extend(by_case.values())
        else:
            merged.append(group)
    return merged


def _folded(label: Hashable) -> Hashable:
    if not isinstance(label, str):
        return label
    return re.sub(r"\s+", " ", unicodedata.normalize("NFC", label)).strip().casefold()
