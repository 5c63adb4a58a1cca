"""The fitted series: fills the gaps of its own table, or of a later one, with nothing refitted."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from kernfill.arrays import Bools, Ints
from kernfill.data.structure import Structure
from kernfill.data.table import Table
from kernfill.learners.base import Estimate
from kernfill.learners.baselines import constant_estimate, mean_embedding
from kernfill.learners.series.channels import Channel, series_by_column, warped_values
from kernfill.learners.series.columns import Gaps, RowModel
from kernfill.learners.series.evidence import Evidence
from kernfill.learners.series.experts import Experts
from kernfill.learners.series.gate import Gate
from kernfill.learners.series.layout import Frame
from kernfill.numerics.parallel import Resources, blas_threads
from kernfill.storable import stored

_GAPS_A_BLOCK = 8192
_HISTORY_STEPS, _HISTORY_CYCLES, _LONGEST_HISTORY = 512, 24, 20_000
"""How far before a later file the fitted rows still count."""


@stored("series.predictor")
@dataclass(frozen=True, eq=False)
class SeriesModel:
    fitted: Table
    frame: Frame
    channels: tuple[Channel, ...]
    experts: Experts
    gate: Gate
    past_gate: Gate | None
    """For fills that use no later row; None if there is no time."""
    row_model: RowModel | None

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def _last(self) -> dict[bytes, list[Estimate]]:
        """Fills, intervals and draws each ask about the same table, which is smoothed only once."""
        return {}

    def estimate_related(
        self, rows: Table, wanted: Bools, resources: Resources, *, past_only: bool = False
    ) -> Sequence[Estimate]:
        if not wanted.any():
            return [constant_estimate(np.zeros(space.size), 0) for space in rows.spaces]
        past_only &= self.past_gate is not None
        rows = rows.with_codes(np.where(wanted, np.nan, rows.codes))
        gaps, key = np.isnan(rows.codes), _digest(rows, past_only)
        if (found := self._last.get(key)) is None:
            with blas_threads(1):
                found = self._of_gaps(rows, past_only, resources)
            self._last.clear()
            self._last[key] = found
        return [own[wanted[gaps[:, at], at]] for at, own in enumerate(found)]

    def with_context(self, rows: Table) -> Table:
        """`rows`, followed by the fitted rows that bear on them: their past, or the other sites."""
        both = joined_structure(rows, self.fitted)
        count = len(rows.codes)
        context = self._context(both, count)
        codes = np.vstack([rows.codes, self.fitted.codes[context]])
        structure = both[np.append(np.arange(count), count + context)]
        return replace(rows, codes=codes, structure=structure)

    def _context(self, both: Structure, count: int) -> Ints:
        """Among the fitted rows, which follow the first `count` of `both`."""
        clock = self.frame.clock
        if not self.frame.along_time and both.place is not None:
            keys = np.nan_to_num(
                np.column_stack([both.place, *([] if both.time is None else [both.time])]),
                nan=np.inf,
            )
            sites = np.unique(keys, axis=0, return_inverse=True)[1]
            return np.flatnonzero(~np.isin(sites[count:], sites[:count]))
        assert clock is not None and both.time is not None
        groups = self.frame.groups(both)
        first = np.full(groups.max() + 2, np.nan)
        np.fmin.at(first, groups[:count], both.time[:count])
        first[-1] = np.nan
        reach = np.clip(
            _HISTORY_CYCLES * max(self.experts.periods, default=0), _HISTORY_STEPS, _LONGEST_HISTORY
        )
        if self.experts["analogues"] is not None:
            reach = _LONGEST_HISTORY
        before = (first[groups[count:]] - both.time[count:]) / clock.step
        history = (before > 0) & (before <= reach)
        if self.frame.stations:
            # A new station is told by the fitted ones, over the times that it covers.
            history |= np.isnan(before) & np.isin(both.time[count:], both.time[:count])
        return np.flatnonzero(history)

    def _of_gaps(self, rows: Table, past_only: bool, resources: Resources) -> list[Estimate]:
        gaps, table = np.isnan(rows.codes), self.with_context(rows)
        gate = self.past_gate if past_only and self.past_gate is not None else self.gate
        by_row: dict[int, Estimate] = {}
        if self.row_model is not None and not past_only:
            by_row = self.row_model.estimates(rows.codes, gaps, resources)
        evidence, members = None, series_by_column(self.channels)
        if gaps[:, list(members)].any():
            layout = self.frame.lay_out(table)
            values = warped_values(self.channels, table.codes, layout.order)
            opinions = self.experts.opinions(values, layout, past_only, resources)
            evidence = Evidence(
                self.channels, values, layout, opinions, self.experts.periods, past_only
            )
            positions = np.argsort(layout.order)
            has_row = (np.sum(~gaps[:, list(members)], axis=1) > 0) | (not layout.along_time)

        def of_column(column: int) -> Estimate:
            own, space = np.flatnonzero(gaps[:, column]), rows.spaces[column]
            if evidence is None or column not in members or not len(own):
                known = self.fitted.codes[:, column]
                usual = constant_estimate(mean_embedding(space, known[~np.isnan(known)]), len(own))
                return by_row.get(column, usual)
            outside = (by_row[column], has_row[own]) if by_row else None
            found = Gaps.of(
                positions[own], table.codes[layout.order, column], layout, past_only, outside
            )
            channels = [self.channels[series] for series in members[column]]
            answers = np.empty((2, len(channels), len(own)))
            for start in range(0, len(own), _GAPS_A_BLOCK):
                block = slice(start, start + _GAPS_A_BLOCK)
                for at, series in enumerate(members[column]):
                    outside_view = found[block].outside(channels[at], space)
                    answers[:, at, block] = gate(
                        evidence.cases(series, found.positions[block], outside_view)
                    )
            return found.estimate(space, channels, *answers)

        return resources.map(of_column, range(len(rows.names)), "Filling")


def joined_structure(rows: Table, fitted: Table) -> Structure:
    """Of `rows` followed by the fitted rows, with no place if the fit used none."""
    place = None if fitted.structure.place is None else rows.structure.place
    return replace(rows.structure, place=place).stacked(fitted.structure)


def _digest(rows: Table, past_only: bool) -> bytes:
    digest = hashlib.sha256(bytes([past_only]))
    for array in (rows.codes, rows.structure.time, rows.structure.groups, rows.structure.place):
        digest.update(b"-" if array is None else np.ascontiguousarray(array).data)
    return digest.digest()
