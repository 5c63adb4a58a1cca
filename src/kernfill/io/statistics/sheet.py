"""What SPSS and Stata files share: value labels, declared missing codes, cases of one length."""

import io
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from kernfill.arrays import Bools, Ints
from kernfill.data.coding import objects
from kernfill.data.column import Fill, Guess
from kernfill.data.labels import id_name
from kernfill.errors import counted
from kernfill.io import check
from kernfill.io.cells.distinct import Cells, factorize
from kernfill.io.cells.reading import Reading, as_objects
from kernfill.io.frames.sheet import Coded
from kernfill.io.objects import ObjectSheet
from kernfill.io.options import ReadOptions, tokens_for
from kernfill.io.sheet import damage_reported

_NO_ANSWER = re.compile(
    r"(?i)\W*(refus\w+|declined|(don.?t|do not|doesn.?t) know|dk|dk/\w+|no (answer|response)"
    r"|not (applicable|asked|answered|ascertained)|inap\w*|n/a|missing"
    r"|keine angabe|wei(ß|ss) nicht)\W*"
)


@dataclass(frozen=True)
class Field:
    """How a variable is stored in each case."""

    offset: int
    dtype: np.dtype[Any] | None
    """Of a number or a string of bytes; None for a string too long to stand in the case."""
    largest: float = np.inf
    """Greater numbers mean "missing"."""
    padding: bytes = b"\0"


@dataclass(frozen=True)
class Calendar:
    """How a variable counts time."""

    origin: datetime
    unit: timedelta


class Cases(Protocol):
    """The bytes of a file, as far as they must be known to replace cells."""

    fields: list[Field]
    encoding: str

    def calendar(self, display_format: str) -> Calendar | None: ...

    def patched(self, edits: Sequence[tuple[int, Ints, NDArray[Any]]]) -> bytes:
        """An edit is a variable's position, some rows, and their values in its field's dtype."""


class StatisticsSheet(ObjectSheet):
    def __init__(
        self,
        source: str,
        data: bytes,
        options: ReadOptions,
        reader: Any,
        cases: Callable[..., Cases],
    ) -> None:
        settings = {"user_missing": True, "disable_datetime_conversion": True}
        with damage_reported(source, "file", "export it again, or name its --encoding"):
            columns, self._meta = reader(
                io.BytesIO(data), output_format="dict", encoding=options.encoding, **settings
            )
            self._cases = cases(data, options.encoding or self._meta.file_encoding)
            if len(self._cases.fields) != len(columns):
                raise ValueError("its variables do not add up")
        super().__init__(source, columns, options)

    def _declared(self, position: int, value: Any) -> bool:
        """Whether the file says that the value means "missing", as Stata's .a to .z do."""
        name = self.names[position]
        ranges = self._meta.missing_ranges.get(name, ())
        in_range = value is not None and any(own["lo"] <= value <= own["hi"] for own in ranges)
        return in_range or value in self._meta.missing_user_values.get(name, ())

    def _labels(self, position: int) -> dict[Any, str]:
        return self._meta.variable_value_labels.get(self.names[position], {})

    def _codes(self, position: int) -> tuple[Cells, dict[Any, str]]:
        """The cells, but for the codes for missing: these become gaps if `--na` names them."""
        name, labels = self.names[position], self._labels(position)
        cells, na = Cells.of(self.data[position]), tokens_for(name, self.options.na)
        originals, alone, keep = list(cells.originals), {}, tokens_for(name, self.options.keep)
        for at, value in enumerate(cells.originals):
            extended = value in self._meta.missing_user_values.get(name, ())
            token = "." * extended + id_name(value)
            spellings = {token, labels.get(value, token)}
            likely = _NO_ANSWER.fullmatch(labels.get(value, "")) and keep.isdisjoint(spellings)
            if not na.isdisjoint(spellings):
                originals[at] = None
            elif likely or self._declared(position, value):
                alone[at] = token
        codes = np.where(np.isin(cells.codes, list(alone)), -1, cells.codes)
        originals = [None if at in alone else value for at, value in enumerate(originals)]
        return Cells(originals, codes), alone

    def _categories(self, position: int, cells: Cells) -> dict[Any, str]:
        """By code, if every value has a label and the variable is not said to be a scale."""
        name, labels = self.names[position], self._labels(position)
        seen = set(cells.originals) - {None, ""}
        scale = self._meta.variable_measure.get(name) == "scale"
        if scale or name in self.options.number_columns or not seen or not seen <= labels.keys():
            return {}
        texts = [labels[code] for code in seen]
        return {
            code: labels[code] + f" ({id_name(code)})" * (texts.count(labels[code]) > 1)
            for code in sorted(seen)
        }

    def _calendar(self, position: int) -> Calendar | None:
        return self._cases.calendar(self._meta.original_variable_types[self.names[position]] or "")

    def _cells(self, position: int) -> Cells:
        cells, calendar = self._codes(position)[0], self._calendar(position)
        single = self._cases.fields[position].dtype in (np.dtype("<f4"), np.dtype(">f4"))

        def meant(value: Any) -> Any:
            if not isinstance(value, int | float):
                return value
            if calendar is not None:
                with suppress(OverflowError):
                    return calendar.origin + value * calendar.unit
            value = float(str(np.float32(value))) if single else float(value)
            return int(value) if value.is_integer() and abs(value) < 1e15 else value

        return replace(cells, originals=list(map(meant, cells.originals)))

    def _read(self, position: int) -> Reading:
        name, (cells, alone) = self.names[position], self._codes(position)
        if categories := self._categories(position, cells):
            order = {code: at for at, code in enumerate(categories)}
            codes = cells.spread(np.array([order.get(own, -1) for own in cells.originals]), -1)
            ordered = self._meta.variable_measure.get(name) == "ordinal"
            reading = Coded(list(categories.values()), codes, ordered).reading(name, self.options)
        else:
            reading = super()._read(position)
        column = replace(reading.column, gaps=reading.column.gaps & (cells.codes >= 0))
        if alone:
            tokens, count = sorted(alone.values()), counted(int((cells.codes < 0).sum()), "cell")
            finding = f"{count} with {', '.join(tokens[:5])} stayed as they are, and out of the fit"
            override = f"--na '{name}={tokens[0]}' to fill them"
            guess = Guess(finding, "the file marks them as no answer", override, notable=True)
            column = replace(column, guesses=(*column.guesses, guess))
        return replace(reading, column=column)

    def _stored(self, fill: Fill) -> tuple[NDArray[Any], Bools]:
        """The fill's values in the dtype of its field, and which of them that holds."""
        field, calendar = self._cases.fields[fill.position], self._calendar(fill.position)
        codes = {label: code for code, label in self._labels(fill.position).items()}
        categories = self._categories(fill.position, self._codes(fill.position)[0])
        codes |= {label: code for code, label in categories.items()}

        def stored(value: Any) -> Any:
            value = codes.get(value, value) if isinstance(value, str) else value
            if field.dtype is None or isinstance(value, str) != (field.dtype.kind == "S"):
                return None
            if isinstance(value, str):
                text = value.encode(self._cases.encoding)
                fits = len(text) <= field.largest and not self._declared(fill.position, value)
                return text.ljust(field.dtype.itemsize, field.padding) if fits else None
            if isinstance(value, date) and calendar is not None:
                moment = value if isinstance(value, datetime) else datetime.combine(value, time())
                value = (moment - calendar.origin) / calendar.unit
            number = round(value) if field.dtype.kind == "i" else float(value)
            lowest = -np.iinfo(field.dtype).max if field.dtype.kind == "i" else -field.largest
            fits = lowest <= number <= field.largest and not self._declared(fill.position, number)
            return number if fits else None

        distinct, which = factorize(as_objects(fill, self.reading(fill.position)))
        values = objects([None] * len(distinct))
        for at, value in enumerate(distinct):
            with suppress(UnicodeError, TypeError):
                values[at] = stored(value)
        fits = np.array([value is not None for value in values])[which]
        return values[which][fits].astype(field.dtype), fits

    def _fits(self, fill: Fill) -> Bools:
        return self._stored(fill)[1]

    def _filled(self, fills: Sequence[Fill]) -> bytes:
        return self._cases.patched([(f.position, f.rows, self._stored(f)[0]) for f in fills])

    def difference(self, after: Self, filled: check.Filled) -> str | None:
        for key in ("variable_value_labels", "missing_ranges", "readstat_variable_types"):
            if getattr(self._meta, key) != getattr(after._meta, key):
                return f"its {key.replace('_', ' ')}"
        return super().difference(after, filled)


def put(cases: NDArray[np.uint8], field: Field, rows: Ints, values: NDArray[Any]) -> None:
    """Into `cases`, which is (rows, bytes a case)."""
    width = values.dtype.itemsize
    cases[rows, field.offset : field.offset + width] = values.view(np.uint8).reshape(-1, width)
