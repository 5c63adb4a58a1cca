"""What a report says, apart from how it looks."""

from collections.abc import Sequence
from dataclasses import dataclass

from kernfill.arrays import Floats


@dataclass(frozen=True)
class Listing:
    """A table of text, and how many further rows were left off to keep the page small."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    left_off: int = 0


@dataclass(frozen=True)
class Score:
    name: str
    measure: str
    model: str
    baseline: str
    bar: float
    """The model's error as a share of the baseline's; NaN where that is unknown."""
    verdict: str


@dataclass(frozen=True, eq=False)
class Distribution:
    """The shares of observed and of filled values, in bins with `edges` or under `labels`."""

    name: str
    observed: Floats
    filled: Floats
    edges: Floats | None = None
    labels: Sequence[str] = ()
    dates: bool = False
    few_fills: Floats | None = None
    """The fills themselves, where they are too few for a histogram."""


@dataclass(frozen=True, eq=False)
class Reliability:
    """What was promised against what came true, on cells that did not set the promise."""

    title: str
    promised: Floats
    found: Floats
    sentence: str


@dataclass(frozen=True, eq=False)
class Picture:
    """A grid of numbers; NaN is blank."""

    title: str
    grid: Floats
    row_name: str
    column_name: str
    column_labels: Sequence[str] = ()
    scale: tuple[float, float] | None = None
    categories: bool = False


@dataclass(frozen=True, eq=False)
class Trace:
    """One column over time, or over a map. Each array is (rows,), NaN where it has nothing."""

    title: str
    x: Floats
    observed: Floats
    filled: Floats
    low: Floats
    high: Floats
    dates: bool = False
    y: Floats | None = None
    """For a map, the second coordinate."""


@dataclass(frozen=True, eq=False)
class Report:
    title: str
    facts: Sequence[tuple[str, str]]
    """A figure and its caption."""
    warnings: Sequence[str]
    gaps: Listing
    scores: Sequence[Score]
    scores_left_off: int
    distributions: Sequence[Distribution]
    reliabilities: Sequence[Reliability]
    least_certain: Listing
    reading: Listing
    notes: Sequence[str]
    gap_map: Picture | None = None
    pictures: Sequence[Picture] = ()
    pictures_caption: str = ""
    series: Sequence[Trace] = ()
    series_caption: str = ""
    maps: Sequence[Trace] = ()
