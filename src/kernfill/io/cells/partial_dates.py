"""Dates that lack a day or a month: `2022-05`, `2022`, `2022-05-UN`, `UNMAY2022`, `00.05.2022`."""

import re

import numpy as np

from kernfill.arrays import Bools, Floats
from kernfill.data.spaces.calendar import first_days
from kernfill.io.cells.dates import MONTHS, DateFormat
from kernfill.io.cells.distinct import Cells

_UNKNOWN = r"unkn?(?!ov)|un|uk|nk|na|x+|\?+|00|99|mm|dd|tt|jj"
_FIELD = re.compile(rf"\d{{4}}|\d\d?|(?:{_UNKNOWN})(?=[\W\d]|$)|^un|[^\W\d_]+")
_ONLY_FIELDS = re.compile(r"[\w?]+(?:[-/.\s]+[\w?]+){0,2}[-\s]*")


def partial_dates(cells: Cells, among: Bools, form: DateFormat) -> Floats:
    """(first day, first day after) by distinct values; NaN where a text is no partial date.

    A date is partial if it says less than the format's example does.
    """
    months = np.full((2, len(cells.texts)), np.nan)
    vague = np.isnan(form.read(cells))
    if form.has_days:
        vague |= cells.shaped(not form.shows_day(shape) for shape in cells.shapes)
    for code in np.flatnonzero(among & vague & ~cells.objects).tolist():
        months[:, code] = _months(cells.texts[code].lower(), form.order)
    return first_days(months)


def _months(text: str, order: str) -> tuple[float, float]:
    """The first month that the date may lie in and the one after the last, since January 1970."""
    fields = _FIELD.findall(text) if len(text) < 20 and _ONLY_FIELDS.fullmatch(text) else []
    years = [at for at, field in enumerate(fields) if len(field) == 4 and field.isdecimal()]
    if len(years) != 1 or len(fields) > 3 or not 1800 <= int(fields[years[0]]) < 2100:
        return np.nan, np.nan
    january = 12 * (int(fields.pop(years[0])) - 1970)
    known = [field for field in fields if not re.fullmatch(_UNKNOWN, field)]
    if len(known) > 1 or any(not field.isdecimal() and field not in MONTHS for field in known):
        return np.nan, np.nan
    field = fields[0 if years[0] == 0 or order == "mdy" else -1] if fields else ""
    month = next((MONTHS[own] for own in known if own in MONTHS), None)
    if month is None and field in known:
        month = int(field)
    if month is None:
        return january, january + 12
    return (january + month - 1, january + month) if 1 <= month <= 12 else (np.nan, np.nan)
