"""Spaces whose two ends meet: angles, and times of day."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from kernfill.arrays import Bools, Floats
from kernfill.data.spaces.base import register_kind
from kernfill.data.spaces.numbers import Number, Real
from kernfill.errors import InputError

_ARCS = 72
"""The circle is cut in the middle of one of these."""
_SEAM = 12
"""The arcs that count as near a cut."""
_FEWEST_AT_A_SEAM, _SHARE_AT_A_SEAM = 5, 0.015
"""With fewer values near the cut, it spoils too few fills to pay for two coordinates."""


@register_kind
@dataclass(frozen=True)
class Angle(Number):
    """A point on a circle, on which `low` and `high` are the same.

    The circle is cut open at its emptiest point, so codes run from `cut` for one turn.
    """

    kind = "angle"
    arithmetic = False
    circular = True
    low: float = 0.0
    high: float = 360.0
    step: float = 0.0
    cut: float = 0.0
    surrounded: bool = False
    """Whether values lie all round the circle, so that any cut parts many neighbours."""
    ends_high: bool = False
    """Whether north is written 360 rather than 0."""

    def __post_init__(self) -> None:
        if not 0 < self.turn < np.inf:
            raise InputError("an angle needs both ends of its circle, as in angle:-180..180")

    @classmethod
    def parse(cls, detail: str) -> Self:
        try:
            return cls(*Real.parse(detail).bounds) if detail else cls()
        except InputError:
            raise InputError(
                f"cannot read the circle in {f'{cls.kind}:{detail}'!r}: write it as angle:-180..180"
            ) from None

    @property
    def turn(self) -> float:
        return self.high - self.low

    @property
    def discrete(self) -> bool:
        return False

    def cut_for(self, values: Floats, step: float | None) -> Self:
        """The same circle, cut where these values are fewest and farthest away."""
        codes = self.to_codes(values)
        arcs = ((codes - self.low) / self.turn * _ARCS).astype(np.intp) % _ARCS
        apart = np.abs(np.subtract.outer(np.arange(_ARCS), np.arange(_ARCS)))
        apart, counts = np.minimum(apart, _ARCS - apart), np.bincount(arcs, minlength=_ARCS)
        emptiest = int(np.argmin((np.exp(-3 * apart / _SEAM) @ counts).round(9)))
        near = counts[apart[emptiest] <= _SEAM // 2].sum()
        return replace(
            self,
            step=step or 0.0,
            cut=self.low + self.turn * (emptiest + 0.5) / _ARCS,
            surrounded=bool(near >= max(_FEWEST_AT_A_SEAM, _SHARE_AT_A_SEAM * len(codes))),
            ends_high=bool(np.any(values == self.high) and not np.any(values == self.low)),
        )

    def legal(self, numbers: Floats) -> Floats:
        return self.opened(np.rint(numbers / self.step) * self.step if self.step else numbers)

    def to_codes(self, values: Floats) -> Floats:
        return self.opened(values)

    def to_values(self, codes: Floats) -> Floats:
        finite = np.where(np.isinf(codes), 0, codes)
        past = np.round(finite - self.low, 9) % self.turn
        values = self.low + np.where(self.ends_high & (past == 0), self.turn, past)
        return np.where(np.isinf(codes), np.clip(codes, self.low, self.high), values.round(9))

    def beside(self, codes: Floats, others: Floats) -> Floats:
        return codes - self.turn * np.rint((codes - others) / self.turn)

    def misses(self, codes: Floats, truth: Floats) -> Floats:
        return self.beside(codes, truth) - truth

    def opened(self, numbers: Floats) -> Floats:
        """The same points, as codes within a turn after the cut."""
        finite = np.where(np.isinf(numbers), np.nan, numbers)
        return finite - self.turn * np.floor((finite - self.cut) / self.turn)


@register_kind
@dataclass(frozen=True)
class Clock(Angle):
    """A time of day, coded in seconds."""

    kind = "clock"
    high: float = 86_400.0
    as_hhmm: bool = False
    """Whether values are numbers such as 1430, rather than seconds."""

    @classmethod
    def parse(cls, detail: str) -> Self:
        return cls()

    def admits(self, values: Floats) -> Bools:
        if not self.as_hhmm:
            return (values >= 0) & (values <= self.high)
        return (values >= 0) & (values <= 2400) & np.isin(values % 100, np.arange(60))

    def to_codes(self, values: Floats) -> Floats:
        if self.as_hhmm:
            values = 3600 * (values // 100) + 60 * np.minimum(values % 100, 59)
        return super().to_codes(values)

    def to_values(self, codes: Floats) -> Floats:
        if not self.as_hhmm:
            return super().to_values(codes)
        minutes = super().to_values(np.rint(codes / 60) * 60) / 60
        return 100 * (minutes // 60) + minutes % 60
