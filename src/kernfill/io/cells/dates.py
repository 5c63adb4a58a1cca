"""Dates and times as people write them. A value is a number of days since 1970-01-01."""

import re
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import lru_cache

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.column import Guess
from kernfill.io.cells.distinct import EPOCH, Cells
from kernfill.io.options import Habits

_FULL_MONTHS = (
    "january february march april may june july august september october november december",
    "januar februar märz april mai juni juli august september oktober november dezember",
    "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre",
    "janvier février mars avril mai juin juillet août septembre octobre novembre décembre",
    "gennaio febbraio marzo aprile maggio giugno luglio agosto settembre ottobre novembre dicembre",
    "janeiro fevereiro março abril maio junho julho agosto setembro outubro novembro dezembro",
    "januari februari maart april mei juni juli augustus september oktober november december",
)
_SHORT_MONTHS = (
    "jan feb mar apr may jun jul aug sep oct nov dec",
    "jan feb mär apr mai jun jul aug sep okt nov dez",
    "ene feb mar abr may jun jul ago sep oct nov dic",
    "janv févr mars avr mai juin juil août sept oct nov déc",
    "gen feb mar apr mag giu lug ago set ott nov dic",
    "jan fev mar abr mai jun jul ago set out nov dez",
    "jan feb mrt apr mei jun jul aug sep okt nov dec",
)
_CALENDARS = [
    tuple(names.split()) for pair in zip(_SHORT_MONTHS, _FULL_MONTHS, strict=True) for names in pair
]
MONTHS = {name: number for names in _CALENDARS for number, name in enumerate(names, 1)}
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")

_WEEKDAY = rf"(?:(?P<weekday>{'|'.join(f'{day}|{day[:3]}' for day in _WEEKDAYS)}),?\s)?"
_NAME = r"(?P<name>[^\W\d_]{3,10})\.?"
_TIME = (
    r"(?:(?:T|,?\s+)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)"
    r"(?:[.,](?P<fraction>\d{1,9}))?)?(?:\s?(?P<half>[AaPp][Mm]))?"
    r"(?:\s?(?:Z|UTC|GMT|(?P<zone>[-+]\d\d(?::?\d\d)?)))?)?"
)
_PATTERNS = [
    re.compile(_WEEKDAY + day + _TIME)
    for day in (
        r"(?P<year>\d{4})[-/.年]\s?(?P<month>\d\d?)[-/.月]\s?(?P<day>\d\d?)[日.]?",
        r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)",
        r"(?P<year>\d{4})(?:[-/]|-?[Mm])(?P<month>\d\d)",
        r"(?P<year>\d{4})[Mm年](?P<month>\d\d?)月?",
        r"(?P<month>\d\d?)[-/](?P<year>\d{4})",
        r"(?P<year>\d{4})[-/\s]?[Qq](?P<quarter>\d)",
        r"[Qq](?P<quarter>\d)[-/\s](?P<year>\d{4})",
        rf"(?P<year>\d{{4}})[-/\s]{_NAME}",
        rf"(?P<year>\d{{4}})[-/\s]{_NAME}[-/\s](?P<day>\d\d?)",
        r"(?P<left>\d\d?)[-/.]\s?(?P<middle>\d\d?)[-/.]\s?(?P<year>\d{4})",
        r"(?P<left>\d\d?)[-/](?P<middle>\d\d?)[-/](?P<right>\d\d)",
        r"(?P<left>\d\d)\.(?P<middle>\d\d)\.(?P<right>\d\d)",
        rf"(?P<day>\d\d?)\.?[-/\s]?{_NAME},?[-/\s]?(?P<year>\d{{4}}|\d\d)",
        rf"{_NAME}[-\s](?P<day>\d\d?),?[-\s](?P<year>\d{{4}})",
        rf"{_NAME}[-/\s]?(?P<year>\d{{4}})",
    )
]
_ROLES = {
    "dmy": {"left": "day", "middle": "month", "right": "year"},
    "mdy": {"left": "month", "middle": "day", "right": "year"},
    "ymd": {"left": "year", "middle": "month", "right": "day"},
}
ORDER_NAMES = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
_SECONDS_A_DAY = 86_400
_LEAST_WITH_DAYS = 0.1
"""With this share of full dates, the likes of 2022-05 are partial ones rather than months."""
_STEPS = {"fraction": 0.001, "second": 1, "minute": 60}

Spans = dict[str, tuple[int, int]]


@lru_cache(maxsize=8192)
def _spans(shape: str, order: str) -> Spans | None:
    """Where each part stands in the texts of one shape."""
    if len(shape) > 60 or any(mark.isdigit() and not mark.isascii() for mark in shape):
        return None
    for pattern in _PATTERNS:
        if found := pattern.fullmatch(shape):
            parts = {part: text for part, text in found.groupdict().items() if text}
            if "name" in parts and parts["name"].lower() not in MONTHS:
                continue
            spans = {_ROLES[order].get(part, part): found.span(part) for part in parts}
            return spans if len(spans) == len(parts) else None
    return None


def depends_on_order(shape: str) -> bool:
    return _spans(shape, "dmy") != _spans(shape, "mdy")


@dataclass(frozen=True)
class DateFormat:
    order: str = "dmy"
    example: str = "1970-01-01"
    """A cell of the column, whose punctuation and zone a fill takes over."""
    unpadded: frozenset[str] = frozenset()
    months: tuple[str, ...] = _CALENDARS[0]
    step: float = 1.0

    @property
    def has_days(self) -> bool:
        return self.shows_day(self.example)

    def shows_day(self, text: str) -> bool:
        return "day" in (_spans(text, self.order) or {})

    def read(self, cells: Cells) -> Floats:
        """The moment in each distinct text, on the example's clock; NaN where there is none."""
        values = np.full(len(cells.texts), np.nan)
        own_zone = _zone_minutes(self.example, _spans(self.example, self.order) or {})
        for code, shape in enumerate(cells.shapes):
            if spans := _spans(shape, self.order):
                chosen = cells.shape_codes == code
                texts = cells.texts[chosen]
                values[chosen] = _days(texts.astype(f"U{len(shape)}"), shape, spans)
                if "zone" in spans:
                    zones = np.array([_zone_minutes(text, spans) for text in texts])
                    values[chosen] -= (zones - own_zone) / 1440
        return values

    def write(self, values: Floats) -> list[str]:
        spans = _spans(self.example, self.order) or {}
        parts = sorted((span, part) for part, span in spans.items() if part != "zone")
        texts = []
        to_nearest = 0 if "day" in spans else 45 if "quarter" in spans else 15
        for moment in moments(values + to_nearest):
            text, done = "", 0
            for (start, end), part in parts:
                text += self.example[done:start]
                text += self._part(moment, part, self.example[start:end], "half" in spans)
                done = end
            texts.append(text + self.example[done:])
        return texts

    def _part(self, moment: datetime, part: str, like: str, twelve_hours: bool) -> str:
        if part == "name":
            return cased_like(self.months[moment.month - 1], like)
        if part == "weekday":
            return _WEEKDAYS[moment.weekday()][: 3 if len(like) == 3 else None]
        if part == "half":
            return cased_like("pm" if moment.hour >= 12 else "am", like)
        if part == "fraction":
            return f"{moment.microsecond:06}000"[: len(like)]
        if part == "quarter":
            return str((moment.month + 2) // 3)
        if part == "year":
            return f"{moment.year:04}"[-len(like) :]
        number = getattr(moment, part)
        if part == "hour" and twelve_hours:
            number = number % 12 or 12
        return str(number) if part in self.unpadded else f"{number:02}"


def cased_like(word: str, like: str) -> str:
    return word.upper() if like.isupper() else word if like.islower() else word.capitalize()


def moments(days: Floats) -> list[datetime]:
    """To the millisecond, which a float of days holds safely."""
    first, last = (datetime.min - EPOCH).days, (datetime.max - EPOCH).days
    milliseconds = np.rint(np.clip(days, first, last) * _SECONDS_A_DAY * 1000)
    return [EPOCH + timedelta(milliseconds=count) for count in milliseconds.tolist()]


def date_step(days: Floats) -> float:
    """A day, a minute, a second or a millisecond: the coarsest that all the values keep to."""
    milliseconds = np.rint(days[np.isfinite(days)] * _SECONDS_A_DAY * 1000)
    for seconds in (_SECONDS_A_DAY, 60, 1):
        if not np.any(milliseconds % (seconds * 1000)):
            return seconds / _SECONDS_A_DAY
    return 0.001 / _SECONDS_A_DAY


def _zone_minutes(text: str, spans: Spans) -> int:
    if "zone" not in spans:
        return 0
    zone = text[slice(*spans["zone"])].replace(":", "")
    return (60 * int(zone[1:3]) + int(zone[3:] or 0)) * (-1 if zone[0] == "-" else 1)


def _days(texts: np.typing.NDArray[np.str_], shape: str, spans: Spans) -> Floats:
    """Texts of one shape have their digits in the same places, so arithmetic reads them all."""
    characters = texts.view(np.uint32).reshape(len(texts), -1)

    def number(part: str, absent: int = 0) -> Ints:
        if part not in spans:
            return np.full(len(texts), absent)
        digits = characters[:, slice(*spans[part])].astype(np.int64) - ord("0")
        return digits @ 10 ** np.arange(digits.shape[1])[::-1]

    def word(part: str) -> str:
        return shape[slice(*spans[part])].lower() if part in spans else ""

    year, day, hour = number("year"), number("day", 1), number("hour")
    month = number("month", MONTHS.get(word("name"), 0))
    if "quarter" in spans:
        month = 3 * number("quarter") - 2
    minute, second = number("minute"), number("second")
    if len(word("year")) <= 2:
        year = year + np.where(year < 69, 2000, 1900)  # as POSIX reads two digits
    # Without punctuation or a day, only a likely year tells a date from a code.
    vague = shape.isdigit() or "day" not in spans
    valid = (year >= 1900) & (year < 2100) if vague else year >= 1
    valid &= (month >= 1) & (month <= 12) & (day >= 1)
    valid &= (hour <= (12 if "half" in spans else 24)) & (minute < 60) & (second <= 60)
    if "half" in spans:
        hour = hour % 12 + 12 * (word("half") == "pm")
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")
    valid &= days.astype("datetime64[M]") == months
    seconds = 3600 * hour + 60 * minute + second + number("fraction") / 10 ** len(word("fraction"))
    return np.where(valid, days.astype(np.int64) + seconds / _SECONDS_A_DAY, np.nan)


def fitting_orders(cells: Cells, among: Bools) -> list[str]:
    """The orders that make dates of the most cells; none if the order does not matter."""
    open_ = among & cells.shaped(map(depends_on_order, cells.shapes))
    if not open_.any():
        return []
    fits = {
        order: cells.counts[open_ & ~np.isnan(DateFormat(order).read(cells))].sum()
        for order in _ROLES
    }
    return [order for order in fits if fits[order] == max(fits.values()) > 0]


def guess_dates(
    cells: Cells, among: Bools, order: str | None, habits: Habits
) -> tuple[DateFormat, list[Guess]] | None:
    """The format that suits the distinct values `among`, if any of them looks like a date."""
    counts = cells.shape_counts(among)
    used = [code for code in np.flatnonzero(counts) if _spans(cells.shapes[code], "dmy")]
    if not used:
        return None
    dated = [code for code in used if DateFormat().shows_day(cells.shapes[code])]
    if counts[dated].sum() >= _LEAST_WITH_DAYS * counts[used].sum():
        used = dated
    commonest = max(used, key=lambda code: counts[code])
    example = cells.texts[np.argmax(among & (cells.shape_codes == commonest))]
    guesses: list[Guess] = []
    if order is None and (fitting := fitting_orders(cells, among)):
        order, guesses = _choose_order(fitting, example, habits)
    form = DateFormat(order or "dmy", example)

    unpadded, names = set(), set()
    for code in used:
        for part, (start, end) in (_spans(cells.shapes[code], form.order) or {}).items():
            if part == "name":
                names.add(cells.shapes[code][start:end].lower())
            elif end - start == 1:
                unpadded |= {"day", "month"} if part in ("day", "month") else {part}
    spans = _spans(example, form.order)
    if spans is None:
        return None
    finest = next((_STEPS[part] for part in _STEPS if part in spans), _SECONDS_A_DAY)
    step = 1.0 if finest == _SECONDS_A_DAY else date_step(form.read(cells)[among])
    form = replace(
        form,
        unpadded=frozenset(unpadded),
        months=max(_CALENDARS, key=lambda calendar: len(names.intersection(calendar))),
        step=max(step, finest / _SECONDS_A_DAY),
    )
    return form, guesses


def _choose_order(fitting: list[str], example: str, habits: Habits) -> tuple[str, list[Guess]]:
    usual = "dmy" if habits.continental or "/" not in example[:6] else "mdy"
    order = next(own for own in (habits.date_order or usual, usual, *fitting) if own in fitting)
    others = [other for other in fitting if other != order]
    doubtful = bool(others) and order != habits.date_order
    if doubtful:
        reason = f"{ORDER_NAMES[others[0]]} would fit too"
    else:
        reason = f"only that fits the dates of the {'file' if others else 'column'}"
    other = others[0] if others else "mdy" if order == "dmy" else "dmy"
    finding = f"dates such as {example} are read {ORDER_NAMES[order]}"
    return order, [Guess(finding, reason, f"--date-order {other}", doubtful)]
