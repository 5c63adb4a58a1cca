"""Kinds of value: how each is coded, embedded for a learner, and decoded into a legal value."""

from kernfill.data.spaces.base import Space
from kernfill.data.spaces.calendar import DateNumber, Duration, Month
from kernfill.data.spaces.circles import Angle, Clock
from kernfill.data.spaces.labels import Binary, Categorical
from kernfill.data.spaces.numbers import Count, Date, Number, Ordinal, Ratio, Real
from kernfill.data.spaces.structured import Sets, Strings, Vector

Scalar = Number | Categorical
"""The spaces that a table's column may have: one code a cell."""

__all__ = [
    "Angle",
    "Binary",
    "Categorical",
    "Clock",
    "Count",
    "Date",
    "DateNumber",
    "Duration",
    "Month",
    "Number",
    "Ordinal",
    "Ratio",
    "Real",
    "Scalar",
    "Sets",
    "Space",
    "Strings",
    "Vector",
]
