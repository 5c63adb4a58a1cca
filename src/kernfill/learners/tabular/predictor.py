"""The fitted table: panels of columns, each with its density and its columns' models."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.spaces import Scalar
from kernfill.learners.base import Estimate
from kernfill.learners.tabular.coding import ColumnCoding, signals
from kernfill.learners.tabular.column import ColumnModel, Prepared
from kernfill.learners.tabular.density import Density
from kernfill.learners.tabular.rows import TrainingRows
from kernfill.learners.tabular.wide import Loadings
from kernfill.learners.tabular.workload import LABEL_SCORES
from kernfill.numerics.parallel import Resources
from kernfill.storable import stored

_BLOCK_CELLS, _BYTES_A_CELL = 500_000, 800  # a larger block takes memory and saves no time
_LEAST_BLOCK = 256  # rows; in fewer, the work done once a column outweighs theirs
_CACHED_SHARE = 8  # prepared kernels are kept if they take under this part of the memory


@stored("table.panel")
@dataclass(frozen=True, eq=False)
class Panel:
    columns: Ints
    """Positions in the table, in the order of the density's coding."""
    density: Density
    models: tuple[ColumnModel, ...]
    """For its own columns. Any others serve only as inputs."""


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
    def _training(self) -> list[TrainingRows]:
        return [
            TrainingRows(panel.density, panel.density.coding.rows(self.codes[:, panel.columns]))
            for panel in self.panels
        ]

    @cached_property
    def _modelled(self) -> list[Ints]:
        return [panel.columns[[model.column for model in panel.models]] for panel in self.panels]

    @cached_property
    def _codings(self) -> dict[int, ColumnCoding]:
        return {
            int(panel.columns[model.column]): panel.density.coding.columns[model.column]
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
        estimates = list(self._no_estimates)
        for column in set().union(*answers):
            parts = [own[column] for own in answers if column in own]
            joined = Estimate.stacked(parts) if len(parts) > 1 else parts[0]
            estimates[column] = in_space(self.spaces[column], joined)
        return estimates

    @cached_property
    def _no_estimates(self) -> list[Estimate]:
        sources, spread = np.zeros(0, np.int8), np.zeros(0)
        return [
            Estimate(np.zeros((0, space.size)), sources, spread if space.ordered else None)
            for space in self.spaces
        ]

    def _estimate_block(
        self, codes: Floats, wanted: Bools, keep: bool, block: Ints
    ) -> dict[int, Estimate]:
        codes, wanted, answers = codes[block], wanted[block], {}
        if self.loadings is not None:
            codings = [self._codings[column] for column in self.order.tolist()]
            guesses = np.empty(codes.shape)
            guesses[:, self.order] = self.loadings.predict(signals(codings, codes[:, self.order]))
        for panel, training, own in zip(self.panels, self._training, self._modelled, strict=True):
            here = wanted.take(own, axis=1)
            if not (rows := np.nonzero(here.any(axis=1))[0]).size:
                continue
            coded = panel.density.coding.rows(codes[rows[:, None], panel.columns])
            asked, posterior = training.queries(coded)
            for at in np.nonzero(here.any(axis=0))[0].tolist():
                column, model = int(own[at]), panel.models[at]
                cells = wanted[rows, column].nonzero()[0]
                prepared = self._prepared.get(column) or model.prepared(training)
                if keep:
                    self._prepared[column] = prepared
                extra = []
                if self.loadings is not None:
                    extra.append(self._codings[column].from_signal(guesses[rows[cells], column]))
                first = panel.density.candidates(posterior, model.column, cells)
                answers[column] = model.estimate(training, prepared, asked[cells], first, extra)
        return answers


def in_space(space: Scalar, estimate: Estimate) -> Estimate:
    """Labels that are not one-hot are scored in their embedding, not by their chances."""
    if space.one_hot or not space.labelled or not len(estimate):
        return estimate
    likeliest = estimate.scores.argmax(axis=1).astype(np.float64)
    return replace(estimate, scores=estimate.scores @ space.embed(space.points), codes=likeliest)
