"""A fitted wide table: its coding as a matrix, and the predictor of its rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.spaces import Scalar
from kernfill.data.table import Table
from kernfill.learners.base import Estimate, Source
from kernfill.learners.tabular.coding import LabelCoding
from kernfill.learners.tabular.density import as_chances
from kernfill.learners.tabular.predictor import in_space
from kernfill.learners.wide.ensemble import Ensemble, Stack
from kernfill.numerics.parallel import Resources, batches
from kernfill.numerics.standardising import magnitude, standardised
from kernfill.storable import stored

MOST_CLASSES = 32  # of a label column, each a column of the matrix; rarer labels share the last

_FARTHEST = 100.0  # deviations; one wild cell of a new row must not decide all its gaps
_CELLS_AT_ONCE = 500_000


@stored("wide.coding")
@dataclass(frozen=True, eq=False)
class MatrixCoding:
    """A table as standardised numbers, and then the indicators of its labels."""

    spaces: tuple[Scalar, ...]
    numbers: Ints
    labels: dict[int, LabelCoding]
    centres: Floats
    scales: Floats

    @classmethod
    def of(cls, table: Table) -> "MatrixCoding":
        """Columns are taken by name, so that their order changes nothing."""
        order, spaces = np.argsort(np.array(table.names), kind="stable").tolist(), table.spaces
        labels = {
            at: replace(LabelCoding.of(own[own >= 0], spaces[at].labels), most_classes=MOST_CLASSES)
            for at, own in zip(order, table.codes.T[order], strict=True)
            if spaces[at].labelled
        }
        numbers = np.array([at for at in order if at not in labels], np.intp)
        unit = magnitude(np.nan_to_num(table.codes[:, numbers]))
        shrunk = table.codes[:, numbers] / unit
        deviations = np.nanstd(shrunk, axis=0)
        centres = [np.nanmean(shrunk, axis=0) * unit]
        scales = [np.where(deviations > 1e-14, deviations, 1e-6) * unit]
        for own in labels.values():
            shares = own.spread_out(np.ones((1, 1)), own.classes)[0]
            centres.append(shares)
            scales.append(np.full(len(shares), (1 - shares @ shares) ** 0.5 or 1.0))
        return cls(spaces, numbers, labels, np.concatenate(centres), np.concatenate(scales))

    @cached_property
    def owners(self) -> Ints:
        """The table's column for each of the matrix's."""
        widths = [1] * len(self.numbers) + [own.classes for own in self.labels.values()]
        return np.repeat([*self.numbers, *self.labels], widths)

    @cached_property
    def starts(self) -> Ints:
        """Where each column of the table begins in the matrix."""
        return np.unique(self.owners, return_index=True)[1]

    def matrix(self, codes: Floats) -> Floats:
        parts = [codes[:, self.numbers]]
        for column, own in self.labels.items():
            ranks = own.ranks(codes[:, column])
            parts.append(np.where(ranks[:, None] < 0, np.nan, own.targets(ranks)))
        return standardised(np.hstack(parts), self.centres, self.scales, _FARTHEST)

    def estimates(self, means: Floats, spreads: Floats, wanted: Bools) -> list[Estimate]:
        """For each column of the table, of its `wanted` cells, from two standardised matrices."""
        with np.errstate(over="ignore"):
            means = np.nan_to_num(means * self.scales + self.centres).T
            spreads = np.clip(spreads * self.scales, 1e-300, 1e307).T
        found = []
        for column, (start, rows) in enumerate(zip(self.starts.tolist(), wanted.T, strict=True)):
            source = np.full(np.count_nonzero(rows), Source.MODEL, np.int8)
            if (own := self.labels.get(column)) is None:
                found.append(Estimate(means[start, rows, None], source, spreads[start, rows]))
            else:
                chances = own.spread_out(as_chances(means[start : start + own.classes, rows].T))
                found.append(in_space(self.spaces[column], Estimate(own.scores(chances), source)))
        return found


@stored("wide.predictor")
@dataclass(frozen=True, eq=False)
class WideModel:
    coding: MatrixCoding
    ensemble: Ensemble
    stack: Stack

    def estimate(self, codes: Floats, wanted: Bools, resources: Resources) -> Sequence[Estimate]:
        asked = wanted.any(axis=1)
        values, cells = self.coding.matrix(codes[asked]), wanted[asked][:, self.coding.owners]
        means, spreads = np.zeros((2, *values.shape))

        def answer(block: slice) -> None:
            found = self.stack(self.ensemble.evidence(values[block], cells[block], np.float64))
            means[block][cells[block]], spreads[block][cells[block]] = found

        resources.map(answer, list(batches(len(values), _CELLS_AT_ONCE // values.shape[1])))
        return self.coding.estimates(means, spreads, wanted[asked])
