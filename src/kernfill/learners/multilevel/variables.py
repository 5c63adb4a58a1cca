"""Columns as the variables of a linear model: standardised numbers, and indicators of labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.spaces import Ratio, Scalar
from kernfill.storable import stored

MOST_LABELS = 12
"""Rarer labels share one indicator. Each costs a row and a column of every covariance."""
_SKEWED = 1.5
_LARGEST_LOGARITHM = 700
_FARTHEST = 1e3
"""In standard deviations: a wild value in a later file must not overflow its group's sums."""


@stored("multilevel.variables")
@dataclass(frozen=True, eq=False)
class Variables:
    """Each field has an entry for each variable. A column with one value has no variable."""

    columns: Ints
    labels: Floats
    """The label that it indicates; NaN for a number. The commonest label has no indicator."""
    offsets: Floats
    """For a skewed number, what is added before its logarithm is taken. Infinite where the code
    is a logarithm, and the variable the number itself. Else NaN."""
    centres: Floats
    scales: Floats

    @classmethod
    def of(cls, codes: Floats, spaces: Sequence[Scalar], *, logs: bool = True) -> "Variables":
        found: list[tuple[float, ...]] = []
        for column, (own, space) in enumerate(zip(codes.T, spaces, strict=True)):
            seen = own[~np.isnan(own)]
            if not len(seen) or seen.min() == seen.max():
                continue
            if space.labelled:
                values, counts = np.unique(seen, return_counts=True)
                for at in np.argsort(-counts, kind="stable")[1:MOST_LABELS]:
                    found.append((column, values[at], np.nan, counts[at] / len(seen), 0.5))
            else:
                offset = _log_offset(seen) if logs and not isinstance(space, Ratio) else np.nan
                line = seen if np.isnan(offset) else np.log(seen + offset)
                found.append((column, np.nan, offset, *_centre_and_scale(line)))
        columns, *others = np.array(found, dtype=float).reshape(-1, 5).T
        return cls(columns.astype(np.intp), *others)

    @classmethod
    def on_both_scales(cls, codes: Floats, spaces: Sequence[Scalar], always: Bools) -> "Variables":
        """Skewed numbers, and the columns `always`, both as they are and as logarithms."""
        plain = cls.of(codes, spaces, logs=False)
        found = list(zip(*plain._fields, strict=True))
        for column in plain.columns[np.isnan(plain.labels)]:
            seen = codes[~np.isnan(codes[:, column]), column]
            if isinstance(spaces[column], Ratio):
                line = np.exp(np.minimum(seen, _LARGEST_LOGARITHM))
                found.append((column, np.nan, np.inf, *_centre_and_scale(line)))
            elif np.isfinite(offset := _offset(seen) if always[column] else _log_offset(seen)):
                found.append((column, np.nan, offset, *_centre_and_scale(np.log(seen + offset))))
        columns, *others = np.array(found, dtype=float).reshape(-1, 5).T
        return cls(columns.astype(np.intp), *others)

    def __len__(self) -> int:
        return len(self.columns)

    def __getitem__(self, chosen: Ints | Bools) -> "Variables":
        return Variables(*(field[chosen] for field in self._fields))

    @property
    def _fields(self) -> tuple[Any, ...]:
        return self.columns, self.labels, self.offsets, self.centres, self.scales

    def read(self, codes: Floats) -> Floats:
        """(rows, columns) to (rows, variables), NaN in the gaps."""
        return self.standardised(codes[:, self.columns])

    def standardised(self, codes: Floats) -> Floats:
        """From codes whose last axis has an entry for each variable, or one for them all."""
        values = np.where(np.isnan(self.labels) | np.isnan(codes), codes, codes == self.labels)
        logged, raised = np.isfinite(self.offsets), np.isinf(self.offsets)
        values[..., raised] = np.exp(np.minimum(values[..., raised], _LARGEST_LOGARITHM))
        floors = np.exp(self.centres[logged] - 6 * self.scales[logged])
        values[..., logged] = np.log(np.maximum(values[..., logged] + self.offsets[logged], floors))
        with np.errstate(over="ignore"):
            return np.clip((values - self.centres) / self.scales, -_FARTHEST, _FARTHEST)

    def numbers(self, means: Floats, variances: Floats) -> tuple[Floats, Floats]:
        """For the one variable of a number: from a normal's moments, the mean and deviation."""
        line, deviation = self.centres + self.scales * means, self.scales * np.sqrt(variances)
        if np.isnan(self.offsets[0]):
            return line, deviation
        # The log-normal's correction is capped: the tail that it rests on has not been seen.
        capped = np.minimum(deviation, 1.0)
        mean = np.exp(np.minimum(line + capped**2 / 2, self.centres + 8 * self.scales))
        return mean - self.offsets, mean * deviation

    def chances(self, means: Floats, frequencies: Floats) -> Floats:
        """For the indicators of one column: from their means, (cells, labels) probabilities."""
        labels = self.labels.astype(np.intp)
        own = np.clip(self.centres + self.scales * means, 0, 1)
        others = frequencies.copy()
        others[labels] = 0
        chances = np.outer(np.maximum(1 - own.sum(axis=1), 0), others / others.sum())
        chances[:, labels] = own
        normalised: Floats = chances / chances.sum(axis=1, keepdims=True)
        return normalised


def _centre_and_scale(numbers: Floats) -> tuple[float, float]:
    size = np.abs(numbers).max()
    return float(size * np.mean(numbers / size)), float(size * np.std(numbers / size)) or 1.0


def _skew(numbers: Floats) -> float:
    centre, scale = _centre_and_scale(numbers)
    return float(np.mean(((numbers - centre) / scale) ** 3))


def _offset(seen: Floats) -> float:
    return 0.0 if seen.min() > 0 else float(np.quantile(seen[seen > 0], 0.1))


def _log_offset(seen: Floats) -> float:
    """Sizes and incomes differ between groups by a factor, which a logarithm makes an effect."""
    if seen.min() < 0 or (skew := _skew(seen)) < _SKEWED:
        return np.nan
    offset = _offset(seen)
    return offset if abs(_skew(np.log(seen + offset))) < skew / 2 else np.nan
