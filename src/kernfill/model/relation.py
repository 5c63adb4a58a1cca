"""A fitted relation: answers for its own blank cells, or for any that are asked."""

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.building import Built, axis_of, extend, side_sheets
from kernfill.data.coding import objects
from kernfill.data.column import Guess, Sheet
from kernfill.data.layout import PART_KEY, Layout, Listing
from kernfill.data.observations import Cells, Observations
from kernfill.data.repeats import find_cells
from kernfill.data.spaces import Binary, Categorical, Vector
from kernfill.data.values import SetValues
from kernfill.errors import InputError, KernfillWarning, counted
from kernfill.learners.base import Estimate
from kernfill.learners.settings import Settings
from kernfill.learners.similarity.content import described
from kernfill.model.cells import Answers, CellsTable, joined, keyed
from kernfill.model.decisions import Loss, kernel_of_loss, loss_matrix, loss_of_kernel
from kernfill.model.grading import Grade
from kernfill.model.selection import MARGIN_LEARNERS, all_cells
from kernfill.model.validation import Validated, validated_fit
from kernfill.numerics.parallel import Resources
from kernfill.storable import stored
from kernfill.uncertainty.calibration import part_estimates
from kernfill.uncertainty.labels import LabelCalibration

_SCORES_A_BLOCK = 4_000_000
_MOST_UNLISTED_CELLS = 5_000_000


@stored("fitted.relation")
@dataclass(frozen=True, eq=False)
class FittedRelation:
    layout: Layout
    observed: Observations
    blank: Cells
    """The cells to fill in the sheet that it was fitted on."""
    blank_parts: Bools
    """Those cells by value columns."""
    notes: tuple[Guess, ...]
    seed: int
    validated: Validated
    costs: Floats | None = None
    """True labels by filled labels, where the user gave a loss or a value kernel."""

    @classmethod
    def of(
        cls, built: Built, settings: Settings, resources: Resources, loss: Loss | None = None
    ) -> "FittedRelation":
        listing = built.listing
        blank = listing.cells[listing.blank]
        fitted = cls.on(built.layout, built.observed, blank, settings, resources, loss)
        return replace(fitted, blank_parts=listing.gaps[listing.blank], notes=built.notes)

    @classmethod
    def on(
        cls,
        layout: Layout,
        observed: Observations,
        blank: Cells,
        settings: Settings,
        resources: Resources,
        loss: Loss | None,
    ) -> "FittedRelation":
        settings, costs = _with_costs(observed, settings, loss)
        names = tuple(coding.name for coding in layout.values.codings)
        validated = validated_fit(observed, names, layout.canonical(blank), settings, resources)
        parts = np.ones((len(blank), len(layout.values.names)), dtype=bool)
        return cls(layout, observed, blank, parts, (), settings.seed, validated, costs)

    @property
    def learner(self) -> str:
        return self.validated.learner

    @property
    def grades(self) -> list[Grade]:
        units = {coding.name: coding.unit for coding in self.layout.values.codings}
        return [graded.in_units(units[graded.column]) for graded in self.validated.grades]

    def knowing(
        self,
        known: Sheet | None,
        features: Sequence[tuple[str, Sheet]],
        similarities: Sequence[tuple[str, Sheet]],
        resources: Resources,
    ) -> "FittedRelation":
        """With new entities folded in, from a few of their cells or from side information."""
        if known is None and not features and not similarities:
            return self
        sides = side_sheets(self.layout.keys, self.layout.set_of_axis, features, similarities)
        layout, more = extend(self.layout, self.observed, known, sides)
        if not len(more) and more.shape == self.observed.shape:
            return self
        is_new = replace(self.observed, entity_sets=more.entity_sets).unseen(more.cells).any(axis=1)
        if unused := int(np.sum(~is_new)):
            warnings.warn(
                f"only new entities are folded in, so {counted(unused, 'new cell')} of fitted "
                "entities changed no prediction: fit again to learn from those",
                KernfillWarning,
                stacklevel=4,
            )
        predictor = self.validated.predictor.folded_in(
            more.subset(np.flatnonzero(is_new)), resources
        )
        validated = replace(self.validated, predictor=predictor)
        return replace(
            self, layout=layout, observed=self.observed.joined(more), validated=validated
        )

    def decoded(self, cells: Cells, resources: Resources) -> Floats:
        """The codes that fill these blank cells."""
        estimates = self.estimates(cells, resources, spread=False)
        return self._mirrored(
            cells, np.concatenate([e.decoded(self.observed.space) for e in estimates])
        )

    def draws(self, cells: Cells, count: int, resources: Resources) -> list[Floats]:
        from kernfill.uncertainty.draws import draw_relation

        # A cell that is asked twice, or in both orders, gets one draw.
        asked = self.layout.canonical(cells)
        rows = np.hstack([asked.index, np.nan_to_num(asked.context)])
        _, first, inverse = np.unique(rows, axis=0, return_index=True, return_inverse=True)
        fit = self.validated
        copies = draw_relation(
            self.observed,
            fit.predictor,
            fit.calibrations,
            asked[first],
            count,
            self.seed,
            resources,
        )
        return [self._mirrored(cells, codes[inverse.ravel()]) for codes in copies]

    def own_cells(self, level: float, resources: Resources) -> CellsTable:
        """The fitted sheet's blank cells; for a list of facts, every unlisted cell."""
        if not self.observed.absent_zero:
            keys = self._keys(self.blank)
            return self._table(keys, self.blank, level, resources, self.blank_parts)
        if math.prod(self.observed.shape) > _MOST_UNLISTED_CELLS:
            raise InputError(
                f"this relation has {math.prod(self.observed.shape):,} cells, too many to list: "
                "ask for some of them, or for the likeliest with --top K --per KEY"
            )
        cells = all_cells(self.observed)
        cells = cells[find_cells(self.observed, cells.index) < 0]
        return self.cells_at(cells, level, resources)

    def cells_at(self, cells: Cells, level: float, resources: Resources) -> CellsTable:
        return self._table(self._keys(cells), cells, level, resources)

    def warn_of_unknown(self, listing: Listing, rows: Ints) -> None:
        """Where most ids in these rows have no observed cell and no side information."""
        observed = self.observed
        for axis, (key, ids) in enumerate(zip(observed.keys, listing.ids, strict=False)):
            seen = observed.seen_entities(axis)
            seen[:-1] |= described(observed.entities(axis))
            unknown = np.unique(ids.codes[rows][~seen[listing.cells.index[rows, axis]]])
            if len(unknown) and len(unknown) > len(np.unique(ids.codes[rows])) / 2:
                warnings.warn(
                    f"most {key} ids asked for, such as {ids.names[unknown[0]]!r}, are unknown to "
                    "the model and get only the baseline: check their spelling, or describe them "
                    "with --features or --known",
                    KernfillWarning,
                    stacklevel=5,
                )

    def no_cells(self, resources: Resources) -> CellsTable:
        return self.cells_at(self.blank[:0], 0.9, resources)

    def listed_cells(self, listing: Listing, level: float, resources: Resources) -> CellsTable:
        """The blank cells of a sheet like the fitted one."""
        keys, cells = self._asked(listing, listing.blank)
        return self._table(keys, cells, level, resources, listing.gaps[listing.blank])

    def queried_cells(self, queries: Sheet, level: float, resources: Resources) -> CellsTable:
        listing = self.layout.queries(queries)
        asked = np.flatnonzero(~queries.blank_rows)
        self.warn_of_unknown(listing, asked)
        keys, cells = self._asked(listing, asked)
        if self.layout.form == "layers":
            layers = self.observed.shape[-1]
            rows, layer = np.divmod(np.arange(len(cells) * layers), layers)
            cells = Cells.at(np.column_stack([cells.index[rows], layer]))
            keys = {**joined([keys], rows), PART_KEY: self._keys(cells)[PART_KEY]}
        return self._table(keys, cells, level, resources)

    def top(self, count: int, per: str, level: float, resources: Resources) -> Iterator[CellsTable]:
        from kernfill.model.top import top_cells

        axis = axis_of(self.layout.keys, per, "--per")
        coding = self.layout.values.codings[0]
        if isinstance(self.observed.space, Binary) and not coding.names_its_yes:
            no, yes = self.observed.space.labels
            warnings.warn(
                f"cells are ranked by the chance of {yes!r}: for {no!r}, fit with "
                f"--type '{coding.name}=binary:{yes},{no}'",
                KernfillWarning,
                stacklevel=3,
            )
        blocks = top_cells(self.validated.predictor, self.observed, axis, count, resources)
        return (self.cells_at(cells, level, resources) for cells in blocks)

    def suggestions(self, count: int, resources: Resources) -> CellsTable:
        """Among the blank cells if there are any, else among all that are unobserved."""
        from kernfill.uncertainty.suggest import suggest_relation

        blank = self.layout.canonical(self.blank)
        blank = blank[find_cells(self.observed, blank.index) < 0]
        fit = self.validated
        cells, gains = suggest_relation(
            self.observed,
            fit.predictor,
            fit.calibrations,
            blank if len(blank) else None,
            count,
            self.seed,
            resources,
        )
        table = self.cells_at(cells, 0.9, resources)
        return {**table, "gain": np.repeat(gains, len(self.layout.values.names))}

    def estimates(self, cells: Cells, resources: Resources, spread: bool) -> Iterator[Estimate]:
        step = max(1, _SCORES_A_BLOCK // self.observed.space.size)
        for start in range(0, max(len(cells), 1), step):
            block = self.layout.canonical(cells[start : start + step])
            estimate = self.validated.predictor.estimate(block, resources, spread=spread)
            if self.costs is not None:
                expected_costs = self._probabilities(estimate) @ self.costs
                estimate = replace(estimate, codes=expected_costs.argmin(axis=1).astype(float))
            yield estimate

    def _probabilities(self, estimate: Estimate) -> Floats:
        if not self.validated.calibrations:
            return estimate.scores.astype(np.float64)
        calibration = self.validated.calibrations[0]
        assert isinstance(calibration, LabelCalibration)
        return calibration.probabilities(estimate)

    def _mirrored(self, cells: Cells, codes: Floats) -> Floats:
        """In a symmetric relation, a blank cell takes the value observed the other way round."""
        if self.observed.symmetric is not None:
            found = find_cells(self.observed, self.layout.canonical(cells).index)
            # The mean of a cell that was listed twice need not be a legal value.
            space = self.observed.space
            codes[found >= 0] = space.decode(space.embed(self.observed.codes[found[found >= 0]]))
        return codes

    def _table(
        self,
        keys: CellsTable,
        cells: Cells,
        level: float,
        resources: Resources,
        blank_parts: Bools | None = None,
    ) -> CellsTable:
        """A row a cell; for a vector, a row for each of its parts, or of its blank parts."""
        values = self.layout.values
        blocks = [self._answers(e, level) for e in self.estimates(cells, resources, spread=True)]
        parts = [Answers.stacked(pieces) for pieces in zip(*blocks, strict=True)]
        if self.observed.absent_zero:
            listed = find_cells(self.observed, self.layout.canonical(cells).index) >= 0
            parts[0].value[listed] = parts[0].probability[listed] = 1
        elif blank_parts is not None:
            codes = np.column_stack([part.value for part in parts])
            codes = self._mirrored(cells, codes.reshape(-1, *self.observed.codes.shape[1:]))
            columns = codes.reshape(len(cells), len(parts)).T
            parts = [part.settled_at(value) for part, value in zip(parts, columns, strict=True)]
        if isinstance(values, SetValues):
            whole = replace(parts[0], probability=np.prod([p.probability for p in parts], axis=0))
            chosen = values.shown(np.column_stack([part.value for part in parts]))
            return keyed(keys, {**whole.shown(values.codings[0]), "value": chosen})
        shown = [part.shown(coding) for part, coding in zip(parts, values.codings, strict=True)]
        if not isinstance(values.space, Vector):
            return keyed(keys, shown[0])
        wanted = np.ones((len(cells), len(parts)), bool) if blank_parts is None else blank_parts
        rows, part = np.nonzero(wanted)
        answers = joined(shown, part * len(cells) + rows)
        return keyed(joined([keys], rows), {PART_KEY: objects(values.names)[part], **answers})

    def _answers(self, estimate: Estimate, level: float) -> list[Answers]:
        space = self.observed.space
        if self.observed.absent_zero:
            holds = self._probabilities(estimate)[:, 1]
            value = (holds > 0.5).astype(float) if self.costs is None else estimate.decoded(space)
            blank = Answers.blank(len(estimate))
            return [replace(blank, value=value, probability=holds, source=estimate.source)]
        pieces = zip(
            self.layout.values.codings,
            part_estimates(space, estimate),
            self.validated.calibrations,
            strict=True,
        )
        return [Answers.of(part.decoded(c.space), part, trust, level) for c, part, trust in pieces]

    def _keys(self, cells: Cells) -> CellsTable:
        layout = self.layout
        return {
            key: objects(layout.rosters[own].originals)[cells.index[:, axis]]
            for axis, (key, own) in enumerate(zip(layout.keys, layout.set_of_axis, strict=True))
        }

    def _asked(self, listing: Listing, rows: Ints) -> tuple[CellsTable, Cells]:
        """The keys of these rows as they were typed, and their cells."""
        typed = (objects(ids.originals)[ids.codes[rows]] for ids in listing.ids)
        return dict(zip(self.layout.keys, typed, strict=False)), listing.cells[rows]


def _with_costs(
    observed: Observations, settings: Settings, loss: Loss | None
) -> tuple[Settings, Floats | None]:
    """Margin learners train with a value kernel. Least squares needs it only to decode."""
    space, kernel = observed.space, settings.value_kernel
    by_margin = settings.learner in MARGIN_LEARNERS
    if loss is not None:
        if kernel is not None:
            raise InputError("loss and value_kernel both say how labels differ: give one of them")
        costs = loss_matrix(space, loss)
        return replace(settings, value_kernel=kernel_of_loss(costs) if by_margin else None), costs
    if kernel is None or by_margin:
        return settings, None
    if isinstance(space, Categorical):
        return replace(settings, value_kernel=None), loss_of_kernel(space, kernel)
    if settings.learner == "auto":
        return replace(settings, learner="mmr"), None
    raise InputError("least squares takes a value kernel only for labels: use mmr or mmmvm")
