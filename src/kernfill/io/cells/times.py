"""Times of day and durations, as in `08:05`, `8:05 pm`, `14h30` and `1:33:55`, in seconds."""

import re
from dataclasses import dataclass, replace
from datetime import time, timedelta
from functools import lru_cache

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.column import CLOCK, DURATION
from kernfill.data.labels import name_words
from kernfill.io.cells.dates import cased_like
from kernfill.io.cells.distinct import Cells

_TIME = re.compile(
    r"""(?P<sign>[-+−])?(?:(?P<days>\d+)(?P<between>\s?(?:days?,?|d)\s|\.(?=\d\d:\d\d:)))?
    (?P<first>\d{1,4})
    (?:(?P<mark>:|\s?h\s?|\.(?=\d\d\s?(?:Uhr|uur|[AaPp]\.?[Mm])))(?P<second>\d\d)
       (?::(?P<third>\d\d))?(?:(?P<point>[.,])(?P<fraction>\d{1,9}))?)?
    (?P<after>\s?(?:(?P<half>[AaPp])\.?[Mm]\.?|h|hrs?|Uhr|uur|min|Z|UTC))?""",
    re.VERBOSE,
)
_CLOCK_NAME = re.compile(
    r"clock|depart|arriv|\b(start|begin|end|open|clos|wak|woke|bed|rise|sun|onset|check)|of day"
    r"|uhrzeit|abfahrt|ankunft|\b(heure|hora|at|tod)\b"
)
_DURATION_NAME = re.compile(r"dur[aeé]|dauer|elapsed|length|spent|\b(pace|lap|split|delay|wait)")
_MINUTES_NAME = re.compile(r"\b(pace|lap|split|track|song|mins?|minutes|mm ss)\b")
_DAY = 86_400


@lru_cache(maxsize=4096)
def _parts(text: str) -> re.Match[str] | None:
    found = _TIME.fullmatch(text) if len(text) < 40 else None
    return found if found and (found["mark"] or found["half"]) else None


@dataclass(frozen=True)
class TimeFormat:
    unit: str = DURATION
    """Or `CLOCK`."""
    example: str = "0:00:00"
    """The column's longest usual form, whose punctuation a fill takes over."""
    pair_seconds: int = 60
    """What 0:01 is: a minute, or a second."""
    padded: bool = False
    drops_hours: bool = False
    """Whether less than an hour is written 59:30."""
    drops_days: bool = False
    step: float = 1.0

    def read(self, cells: Cells) -> Floats:
        values = np.full(len(cells.texts), np.nan)
        timed = cells.shaped(_parts(shape) is not None for shape in cells.shapes)
        values[timed] = [self._seconds(text) for text in cells.texts[timed]]
        return values

    def _seconds(self, text: str) -> float:
        found = _TIME.fullmatch(text)
        assert found is not None
        days, first, second, third = (
            int(found[part] or 0) for part in ("days", "first", "second", "third")
        )
        if max(second, third) > 59 or (found["half"] and first > 12):
            return np.nan
        if found["half"]:
            first = first % 12 + 12 * (found["half"] in "Pp")
        pair = 60 if found["third"] or found["half"] else self.pair_seconds
        seconds = (60 * first + second) * pair + third + float(f"0.{found['fraction'] or 0}")
        if found["sign"] not in ("-", "−"):
            return days * _DAY + seconds
        # Python and pandas write a minute less than nothing as -1 day, 23:59:00.
        return -days * _DAY + (seconds if "d" in (found["between"] or "") else -seconds)

    def write(self, values: Floats) -> list[str]:
        like = _parts(self.example)
        assert like is not None
        return [self._text(value, like) for value in values.tolist()]

    def _text(self, value: float, like: re.Match[str]) -> str:
        decimals = len(like["fraction"] or "")
        value = round(round(value / self.step) * self.step, decimals)
        value = value % _DAY if self.unit == CLOCK else value
        wordy = "d" in (like["between"] or "")
        sign, size = ("-", -value) if value < 0 and not wordy else ("", value)
        whole, ticks = divmod(round(size * 10**decimals), 10**decimals)
        before, after = sign, like["after"] or ""
        if like["days"] and (whole // _DAY or not self.drops_days):
            days, whole = divmod(whole, _DAY)
            between = like["between"]
            if "," in between:
                between = " day, " if abs(days) == 1 else " days, "
            before += f"{days}{between}"
        fields = [whole // 3600, whole // 60 % 60, whole % 60]
        if not like["third"] or (self.drops_hours and whole < 3600):
            fields = list(divmod(whole // self.pair_seconds, 60))
        if like["half"]:
            after = after.replace(like["half"], cased_like("ap"[fields[0] >= 12], like["half"]))
            fields[0] = fields[0] % 12 or 12
        digits = [f"{fields[0]:0{1 + self.padded}}", *(f"{field:02}" for field in fields[1:])]
        text = (like["mark"] or ":").join(digits if like["mark"] or fields[1] else digits[:1])
        fraction = f"{like['point']}{ticks:0{decimals}}" if decimals else ""
        return before + text + fraction + after


def guess_times(name: str, cells: Cells, among: Bools) -> TimeFormat | None:
    """The format that suits the distinct values `among`, if any of them looks like a time."""
    counts, words = cells.shape_counts(among), name_words(name)
    shapes = {code: _parts(cells.shapes[code]) for code in np.flatnonzero(counts).tolist()}
    used = {code: parts for code, parts in shapes.items() if parts}
    kinds = {type(cells.originals[code]) for code in np.flatnonzero(among & cells.objects).tolist()}
    of_day, lasting = (any(issubclass(own, kind) for own in kinds) for kind in (time, timedelta))
    if not used and not of_day and not lasting:
        return None
    form = _written_like(cells, used, counts, words) if used else TimeFormat()
    seconds = np.where(cells.objects, cells.natives.get("number", np.nan), form.read(cells))
    seconds = seconds[among & np.isfinite(seconds)]
    if not len(seconds):
        return None
    steps = (60, 1, 0.1, 0.01, 0.001, 1e-6)
    step = next((own for own in steps if np.all(np.round(seconds / own, 5) % 1 == 0)), steps[-1])
    shows_seconds = any(parts["third"] for parts in used.values()) or form.pair_seconds == 1
    form = replace(form, step=min(step, 1) if shows_seconds and len(seconds) < 5 else step)
    marked = any(re.search("[AaPp]|Uhr|uur|Z|UTC", parts["after"] or "") for parts in used.values())
    possible = (
        not lasting and form.pair_seconds == 60 and 0 <= seconds.min() <= seconds.max() <= _DAY
    )
    if possible and (marked or _are_of_day(words, seconds, of_day)):
        return replace(form, unit=CLOCK)
    return form


def _are_of_day(words: str, seconds: Floats, typed_so: bool) -> bool:
    """Durations thin out long before 24 hours; a workbook types short ones as times of day."""
    if _DURATION_NAME.search(words):
        return False
    hours = seconds / 3600
    thin_out = np.median(hours) < 4 and np.mean(hours > 20) < 0.03
    return bool(_CLOCK_NAME.search(words) or ((typed_so or hours.max() >= 12) and not thin_out))


def _written_like(
    cells: Cells, used: dict[int, re.Match[str]], counts: Ints, words: str
) -> TimeFormat:
    def having(part: str) -> int:
        return int(sum(counts[code] for code, parts in used.items() if parts[part]))

    def fullness(code: int) -> tuple[object, ...]:
        parts = used[code]
        fields = (bool(parts[part]) for part in ("days", "third", "mark"))
        return *fields, len(parts["fraction"] or ""), counts[code]

    total, pairs = having("first"), [parts for parts in used.values() if not parts["third"]]
    # Beside 1:02:10, 59:30 lacks its hours; beside 14:02:10, 14:03 lacks its seconds.
    texts = cells.texts[cells.shaped(code in used for code in range(len(cells.shapes)))][:2000]
    firsts = [(int(own["first"]), bool(own["third"])) for own in map(_parts, texts) if own]
    longest = [max((at for at, third in firsts if third == full), default=0) for full in (0, 1)]
    drops_hours = 0 < having("third") < total and longest[0] > max(23, longest[1])
    of_minutes = bool(_MINUTES_NAME.search(words)) or longest[0] > 24
    of_minutes |= any(parts["fraction"] or "min" in (parts["after"] or "") for parts in pairs)
    hourly = having("third") or any("h" in parts[0] or parts["half"] for parts in pairs)
    example = cells.texts[np.argmax(cells.shape_codes == max(used, key=fullness))]
    return TimeFormat(
        example=example.lstrip("+-−"),
        pair_seconds=1 if drops_hours or (of_minutes and not hourly) else 60,
        padded=(not any(len(parts["first"]) == 1 for parts in used.values()) and not having("half"))
        or any(len(parts["first"]) == 2 and parts["first"][0] == "0" for parts in used.values()),
        drops_hours=drops_hours,
        drops_days=having("days") < total,
    )
