"""The fitted table: panels of columns, each with its density and its columns' models."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.spaces import Number, Scalar, Strings
from kernfill.learners.base import Estimate
from kernfill.learners.tabular.coding import LabelCoding, NumberCoding
from kernfill.learners.tabular.column import Asked, ColumnModel, Prepared, Support
from kernfill.learners.tabular.density import Density
from kernfill.learners.tabular.plan import LABEL_SCORES
from kernfill.learners.tabular.wide import Loadings
from kernfill.numerics.parallel import Resources
from kernfill.storable import stored

_BLOCK_CELLS = 500_000
_BYTES_A_CELL = 800
_LEAST_BLOCK = 256
_CACHED_SHARE = 8


@stored("table.panel")
@dataclass(frozen=True, eq=False)
class Panel:
    columns: Ints
    """Positions in the table, in the order of the density's coding."""
    density: Density
    models: tuple[ColumnModel, ...]
    """For its own columns. Any others are guests, which serve only as inputs."""


@stored("table.predictor")
@dataclass(frozen=True, eq=False)
class TableModel:
    spaces: tuple[Scalar, ...]
    codes: Floats
    """The rows of the fit."""
    panels: tuple[Panel, ...]
    loadings: Loadings | None
    order: Ints
    """The table's columns in the order of the loadings."""

    def __getstate__(self) -> dict[str, object]:
        """What is cached can be many times larger than what is stored."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def _supports(self) -> list[Support]:
        return [
            Support(panel.density, panel.density.coding.rows(self.codes[:, panel.columns]))
            for panel in self.panels
        ]

    @cached_property
    def _codings(self) -> dict[int, NumberCoding | LabelCoding]:
        return {
            int(panel.columns[model.column]): panel.density.coding[model.column]
            for panel in self.panels
            for model in panel.models
        }

    @cached_property
    def _prepared(self) -> dict[int, Prepared]:
        return {}

    @cached_property
    def _prepared_bytes(self) -> int:
        return sum(
            4 * len(model.rows) * (len(panel.density.coding.owners) + 2 * len(panel.columns))
            for panel in self.panels
            for model in panel.models
        )

    def estimate(self, codes: Floats, wanted: Bools, resources: Resources) -> Sequence[Estimate]:
        rows = np.flatnonzero(wanted.any(axis=1))
        labels = max(space.size for space in self.spaces)
        cells = min(_BLOCK_CELLS, resources.memory // _BYTES_A_CELL)
        most = min(cells // codes.shape[1] // resources.jobs, LABEL_SCORES // labels)
        size = max(_LEAST_BLOCK, min(most, -(-len(rows) // resources.jobs)))
        blocks = [rows[start : start + size] for start in range(0, len(rows), size)]
        keep = self._prepared_bytes < min(resources.memory // _CACHED_SHARE, 5 * 10**8)
        work = partial(self._estimate_block, codes, wanted, keep)
        answers = resources.map(work, blocks, "Filling" if len(blocks) > resources.jobs else None)
        return [
            in_space(space, _joined([own[column] for own in answers if column in own], space))
            for column, space in enumerate(self.spaces)
        ]

    def _estimate_block(
        self, codes: Floats, wanted: Bools, keep: bool, block: Ints
    ) -> dict[int, Estimate]:
        codes, wanted, answers = codes[block], wanted[block], {}
        if self.loadings is not None:
            codings = [self._codings[column] for column in self.order.tolist()]
            guesses = np.empty(codes.shape)
            guesses[:, self.order] = self.loadings.predict(signals(codings, codes[:, self.order]))
        for panel, support in zip(self.panels, self._supports, strict=True):
            own = panel.columns[[model.column for model in panel.models]]
            if not (rows := np.flatnonzero(wanted[:, own].any(axis=1))).size:
                continue
            asked = Asked.of(support, panel.density.coding.rows(codes[np.ix_(rows, panel.columns)]))
            for column, model in zip(own.tolist(), panel.models, strict=True):
                if not (cells := np.flatnonzero(wanted[rows, column])).size:
                    continue
                prepared = self._prepared.get(column) or model.prepared(support)
                if keep:
                    self._prepared[column] = prepared
                wide = None
                if self.loadings is not None:
                    wide = from_signal(self._codings[column], guesses[rows[cells], column])
                answers[column] = model.estimate(panel.density, prepared, asked[cells], wide)
        return answers


def signals(codings: Sequence[NumberCoding | LabelCoding], codes: Floats) -> Floats:
    """One standardised number a column: for labels, whether it is the commonest."""
    result = np.empty(codes.shape)
    for column, coding in enumerate(codings):
        if isinstance(coding, NumberCoding):
            result[:, column] = coding.plain(codes[:, column])
        else:
            ranks, (share, deviation) = coding.ranks(codes[:, column]), _commonest(coding)
            result[:, column] = np.where(ranks < 0, np.nan, ((ranks == 0) - share) / deviation)
    return result


def from_signal(coding: NumberCoding | LabelCoding, signal: Floats) -> Floats:
    """A guess at a column's signal, as a candidate: rows by outputs."""
    if isinstance(coding, NumberCoding):
        return signal[:, None]
    if coding.classes == 1:
        return np.ones((len(signal), 1))
    share, deviation = _commonest(coding)
    chance = share + deviation * signal
    return coding.spread_out(np.column_stack([chance, 1 - chance]), coding.classes)


def _commonest(coding: LabelCoding) -> tuple[float, float]:
    share = float(coding.counts[0] / coding.counts.sum())
    return share, (share * (1 - share)) ** 0.5 or 1.0


def in_space(space: Scalar, estimate: Estimate) -> Estimate:
    """Strings are scored in their embedding, not by their chances."""
    if not isinstance(space, Strings) or not len(estimate):
        return estimate
    likeliest = estimate.scores.argmax(axis=1).astype(np.float64)
    return replace(estimate, scores=estimate.scores @ space.embedding, codes=likeliest)


def _joined(parts: list[Estimate], space: Scalar) -> Estimate:
    if not parts:
        spread = np.zeros(0) if isinstance(space, Number) else None
        return Estimate(np.zeros((0, space.size)), np.zeros(0, np.int8), spread)
    spreads = [part.spread for part in parts if part.spread is not None]
    return Estimate(
        np.concatenate([part.scores for part in parts]),
        np.concatenate([part.source for part in parts]),
        np.concatenate(spreads) if spreads else None,
    )
