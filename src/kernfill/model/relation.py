"""The imputer of a relation: answers for its own blank cells, or for any that are asked."""

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, Self

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.building import Description, axis_of, extend, side_sheets
from kernfill.data.coding import Coding, objects
from kernfill.data.column import Fill, Guess, Sheet
from kernfill.data.layout import PART_KEY, Layout, Listing
from kernfill.data.observations import Cells, Observations
from kernfill.data.repeats import find_cells
from kernfill.data.spaces import Binary, Vector
from kernfill.data.values import SetValues
from kernfill.errors import InputError, KernfillWarning, counted
from kernfill.io import ReadOptions
from kernfill.io.adapters import grid_sheet, is_a, is_grid, matrix_sheet, sparse_sheet
from kernfill.learners.base import Estimate
from kernfill.learners.links.candidates import Possible
from kernfill.learners.registry import MARGIN_LEARNERS
from kernfill.learners.settings import Settings
from kernfill.learners.similarity.content import described
from kernfill.model import pipeline
from kernfill.model.cells import CellsTable, joined, keyed
from kernfill.model.decisions import Loss, with_costs
from kernfill.model.decoding import Decoder, Prediction
from kernfill.model.imputer import Imputer, Run, Sides, column_guesses
from kernfill.model.inspection import ColumnReading, relation_readings
from kernfill.model.sensitivity import Departure, key_columns
from kernfill.model.top import chosen_entities, top_cells
from kernfill.numerics.parallel import Resources
from kernfill.storable import stored
from kernfill.uncertainty.draws import draw_relation
from kernfill.uncertainty.labels import LabelCalibration
from kernfill.uncertainty.suggest import suggest_relation
from kernfill.uncertainty.summary import at_most

_SCORES_A_BLOCK = 4_000_000
_GAPS_TO_GRADE, _SCORES_TO_GRADE = 5_000, 250_000
"""More gaps would hardly sharpen their mean error, and each costs a prediction."""
_MOST_UNLISTED_CELLS = 5_000_000
_MOST_EXPANDED_FACTS = 2_000_000
"""Cells of a list of facts that may be written out: in a cells table, and for a margin learner."""


@stored("imputer.relation")
@dataclass(frozen=True, eq=False)
class RelationImputer(Imputer[Listing]):
    layout: Layout
    observed: Observations
    blank: Cells
    """The cells to fill in the sheet that it is fitted on."""
    blank_parts: Bools
    """(those cells, value columns): which parts are blank."""
    costs: Floats | None = None
    """(true labels, filled labels), where the user gave a loss or a value kernel."""
    diagonal: Floats | None = None
    """(targets,): the codes of a symmetric matrix's diagonal, where it is constant."""

    @property
    def keys(self) -> Sequence[str]:
        return self.layout.keys

    @property
    def lists_facts(self) -> bool:
        return self.observed.absent_zero

    @property
    def codings(self) -> Sequence[Coding]:
        return self.layout.values.codings

    @property
    def dataset(self) -> Observations:
        return self.observed

    def fitted(self, settings: Settings, resources: Resources, loss: Loss | None) -> Self:
        settings, costs = with_costs(self.observed, settings, loss)
        data, queries = (
            _with_absent_cells(self.observed, settings),
            self.layout.canonical(self.blank),
        )
        # A grade is of the likeliest label, whatever the costs.
        return replace(pipeline.fit(self, data, queries, settings, resources), costs=costs)

    def slack_groups(self, own: Listing, labels: Ints) -> Ints:
        labels = labels.ravel(order="F")
        if len(labels) != len(own.cells):
            raise InputError(
                f"slack_groups has {len(labels):,} labels: give one for each of the "
                f"{len(own.cells):,} rows of a long file, or cells of a matrix"
            )
        found = find_cells(self.observed, self.layout.canonical(own.cells).index)
        by_cell = np.zeros(len(self.observed), dtype=np.intp)
        by_cell[found[found >= 0]] = labels[found >= 0]
        return by_cell

    def sample_of_gaps(self, data: Observations, queries: Cells) -> Cells:
        most = min(_GAPS_TO_GRADE, _SCORES_TO_GRADE // data.space.size + 1)
        return queries[at_most(np.arange(len(queries)), most)]

    def estimates(self, cells: Cells, resources: Resources, spread: bool) -> Iterator[Estimate]:
        """Block by block. A list of facts is scored by the probabilities of false and true."""
        step = max(1, _SCORES_A_BLOCK // self.observed.space.size)
        for start in range(0, max(len(cells), 1), step):
            block = self.layout.canonical(cells[start : start + step])
            estimate = self.validated.predictor.estimate(block, resources, spread=spread)
            if self.costs is not None or self.lists_facts:
                chances, calibration = estimate.scores, self.validated.targets[0].calibration
                if isinstance(calibration, LabelCalibration):
                    chances = calibration.probabilities(estimate)
                if self.lists_facts:
                    estimate = Estimate(chances, estimate.source, estimate.spread)
                if self.costs is not None:
                    estimate = replace(estimate, codes=1.0 * (chances @ self.costs).argmin(axis=1))
            yield estimate

    def predictions(
        self, asked: Cells, resources: Resources, spread: bool = True
    ) -> Iterator[Prediction]:
        start = 0
        for estimate in self.estimates(asked, resources, spread) if len(asked) else ():
            places, start = np.arange(start, start + len(estimate)), start + len(estimate)
            for at, part in enumerate(estimate.parts(self.observed.space)):
                calibration = None if self.lists_facts else self.validated.targets[at].calibration
                yield Prediction(at, places, part, calibration)

    def decoder(self, cells: Cells, resources: Resources, blank: bool = True) -> Decoder:
        """A listed fact is known to hold, and so is a `blank` cell's observed mirror image."""
        observed, known = self.observed, None
        wanted = np.ones((len(cells), len(self.codings)), dtype=bool)
        if self.lists_facts or (blank and observed.symmetric is not None):
            found = find_cells(observed, self.layout.canonical(cells).index)
            # The mean of a cell that was listed twice need not be a legal value.
            codes = observed.space.decode(observed.space.embed(observed.codes[found[found >= 0]]))
            known = np.full(wanted.shape, np.nan)
            known[found >= 0] = codes.reshape(-1, len(self.codings))
            if self.diagonal is not None:
                first, second = cells.index.T
                known[(first == second) & (first >= 0) & (found < 0)] = self.diagonal
        predict = partial(self.predictions, cells, resources)
        return Decoder(observed.spaces, wanted, predict, known)

    def reading(self, options: ReadOptions, more: Sequence[Coding] = ()) -> ReadOptions:
        features = (own.schema.codings for sheets in self.layout.features for own in sheets)
        return super().reading(options, [*self.layout.context, *chain(*features)])

    def read(self, data: Any, options: ReadOptions) -> Sheet:
        layout = self.layout
        if is_a(data, "scipy.sparse", "sparray", "spmatrix"):
            like = Description(layout.keys, layout.value_columns, absent_zero=self.lists_facts)
            return sparse_sheet(data, like)[0]
        if is_grid(data):
            return grid_sheet(data, Description(layout.keys), self.reading(options))[0]
        if layout.form == "matrix":
            return matrix_sheet(data, self.reading(options), layout.keys)
        return super().read(data, options)

    def knowing(
        self, known: Sheet | None, features: Sides, similarities: Sides, resources: Resources
    ) -> Self:
        sides = side_sheets(self.layout.keys, self.layout.set_of_axis, features, similarities)
        layout, more = extend(self.layout, self.observed, known, sides)
        later = self._not_in_the_fit(more)
        more = more if later is None else later
        if not len(more) and more.shape == self.observed.shape:
            return self
        is_new = replace(self.observed, entity_sets=more.entity_sets).unseen(more.cells).any(axis=1)
        # A cell that may have been in the fit must not count twice.
        learns = getattr(self.validated.predictor, "learns_fitted_entities", False)
        used = is_new | (learns and later is not None)
        if unused := int(np.sum(~used)):
            warnings.warn(
                f"this model folds in only new entities, so {counted(unused, 'new cell')} of "
                "fitted entities changed no prediction: fit again to learn from those",
                KernfillWarning,
                stacklevel=4,
            )
        predictor = self.validated.predictor.folded_in(more.subset(np.flatnonzero(used)), resources)
        validated = replace(self.validated, predictor=predictor)
        return replace(
            self, layout=layout, observed=self.observed.joined(more), validated=validated
        )

    def run(self, sheet: Sheet, listing: Listing, own: bool) -> Run:
        return Run(
            self, sheet, listing, column_guesses(listing.sheet, listing.value_positions), own
        )

    def applied(self, sheet: Sheet, resources: Resources) -> Run:
        grown = self.knowing(sheet, (), (), resources)
        listing = grown.layout.listing(sheet)
        grown._warn_of_unknown(listing, listing.blank)
        return grown.run(sheet, listing, own=False)

    def fills(self, sheet: Sheet, queries: Listing, resources: Resources) -> list[Fill]:
        if not len(queries.blank):
            return []
        codes = self.decoder(queries.cells[queries.blank], resources).codes()
        return self.layout.fills(queries, codes)

    def draws(
        self, sheet: Sheet, queries: Listing, count: int, resources: Resources, departure: Departure
    ) -> list[list[Fill]]:
        if departure.reference is not None:
            raise InputError("jump to reference needs a table of visits: leave out --keys")
        self.check_whole("drawing")
        if not len(cells := queries.cells[queries.blank]):
            return departure.nothing_drawn(count)
        # A cell that is asked twice, or in both orders, gets one draw.
        asked, fit = self.layout.canonical(cells), self.validated
        rows = np.hstack([asked.index, np.nan_to_num(asked.context)])
        _, first, inverse = np.unique(rows, axis=0, return_index=True, return_inverse=True)
        copies = draw_relation(
            self.observed,
            fit.predictor,
            fit.calibrations,
            asked[first],
            count,
            self.seed,
            resources,
        )
        decoder = self.decoder(asked[first], resources)
        keys = key_columns(self.observed, asked[first]) if departure.where else []
        drawn = [codes.reshape(len(first), -1) for codes in copies]
        shifted = chain(*departure.shifted(drawn, self.codings, decoder, self.seed, keys))
        return [self.layout.fills(queries, decoder.codes(own)[inverse.ravel()]) for own in shifted]

    def cells(self, queries: Listing | None, level: float, resources: Resources) -> CellsTable:
        """For a list of facts, every unlisted cell."""
        if self.lists_facts:
            if (size := math.prod(self.observed.shape)) > _MOST_UNLISTED_CELLS:
                raise InputError(
                    f"this relation has {size:,} cells, too many to list: ask for some of them, "
                    "or for the likeliest with --top K --per KEY"
                )
            cells = _all_cells(self.observed)
            return self.cells_at(
                cells[find_cells(self.observed, cells.index) < 0], level, resources
            )
        if queries is None:
            self.check_whole("listing the fitted data's gaps", "name the cells to predict")
            keys, cells, parts = self._keys(self.blank), self.blank, self.blank_parts
        else:
            (keys, cells), parts = self._asked(queries, queries.blank), queries.gaps[queries.blank]
        return self._table(keys, cells, level, resources, parts)

    def cells_at(self, cells: Cells, level: float, resources: Resources) -> CellsTable:
        return self._table(self._keys(cells), cells, level, resources)

    def no_cells(self, resources: Resources) -> CellsTable:
        return self.cells_at(self.blank[:0], 0.9, resources)

    def queried(
        self, sheet: Sheet, level: float, resources: Resources
    ) -> tuple[CellsTable, list[Guess]]:
        listing = self.layout.queries(sheet)
        asked = np.flatnonzero(~sheet.blank_rows)
        self._warn_of_unknown(listing, asked)
        keys, cells = self._asked(listing, asked)
        if self.layout.form == "layers":
            layers = self.observed.shape[-1]
            rows, layer = np.divmod(np.arange(len(cells) * layers), layers)
            cells = Cells.at(np.column_stack([cells.index[rows], layer]))
            keys = {**joined([keys], rows), PART_KEY: self._keys(cells)[PART_KEY]}
        return self._table(keys, cells, level, resources), []

    def top(
        self, count: int, per: str, ids: Sequence[str] | None, level: float, resources: Resources
    ) -> Iterator[CellsTable]:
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
        chosen = chosen_entities(self.layout.rosters[self.layout.set_of_axis[axis]], per, ids)
        blocks = chain.from_iterable(
            top_cells(self.validated.predictor, observed, axis, count, resources, some)
            for some, observed in self._with_cells_of(axis, chosen)
        )
        return (self.cells_at(cells, level, resources) for cells in blocks)

    def suggestions(self, count: int, resources: Resources) -> CellsTable:
        """Among the blank cells if there are any, else among all that are unobserved."""
        self.check_whole("suggesting")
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

    def summary(self, run: Run) -> str:
        observed = self.observed
        axes = (f"{size:,} {key}" for key, size in zip(observed.keys, observed.shape, strict=True))
        return f"{' × '.join(axes)} → {observed.space.kind}, {observed.total:,} observed"

    def notes(self, run: Run) -> list[Guess]:
        return [guess for guess in self.guesses if guess.notable and run.own]

    def readings(self, run: Run | None) -> list[ColumnReading]:
        if run is None:
            return [ColumnReading.of(coding) for coding in (*self.codings, *self.layout.context)]
        return relation_readings(self.layout, run.queries, self.observed)

    def check_whole(self, purpose: str, remedy: str = "fit without a cluster") -> None:
        if not self.observed.whole:
            raise InputError(
                f"{purpose} needs the cells of the fit, which only the workers of its cluster "
                f"had: {remedy}"
            )

    def _not_in_the_fit(self, more: Observations) -> Observations | None:
        """Those of these cells, none of which is among `observed`; None if it cannot be told."""
        return more if self.observed.whole else None

    def _with_cells_of(self, axis: int, entities: Ints) -> Iterator[tuple[Ints, Observations]]:
        """These entities, some at a time, with observations that hold all their cells."""
        observed = self.observed
        if not observed.whole:
            held = np.bincount(observed.cells.index[:, axis], minlength=observed.shape[axis])
            for entity in entities[(held < observed.in_the_fit(axis))[entities]][:1]:
                self.check_whole(
                    f"ranking for {observed.keys[axis]} {observed.entities(axis).ids[entity]!r}",
                    "give all the cells of those that you ask about, with --known and --entities",
                )
        yield entities, observed

    def _warn_of_unknown(self, listing: Listing, rows: Ints) -> None:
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

    def _table(
        self,
        keys: CellsTable,
        cells: Cells,
        level: float,
        resources: Resources,
        blank_parts: Bools | None = None,
    ) -> CellsTable:
        """A row a cell; for a vector, a row for each of its parts, or of its blank parts."""
        values, decoder = (
            self.layout.values,
            self.decoder(cells, resources, blank_parts is not None),
        )
        parts = decoder.answers(level)
        if self.lists_facts and decoder.known is not None:
            parts[0].probability[decoder.known[:, 0] == 1] = 1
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


def _with_absent_cells(facts: Observations, settings: Settings) -> Observations:
    """For a margin learner, a list of facts with every unlisted cell written out as false."""
    if not facts.absent_zero or settings.learner not in MARGIN_LEARNERS:
        return facts
    if math.prod(facts.shape) > _MOST_EXPANDED_FACTS:
        raise InputError(
            f"{settings.learner} needs all {math.prod(facts.shape):,} cells of this list of facts "
            f"written out, past the limit of {_MOST_EXPANDED_FACTS:,}: use --learner auto"
        )
    cells = _all_cells(facts)
    codes = (find_cells(facts, cells.index) >= 0).astype(np.float64)
    return replace(facts, cells=cells, codes=codes, absent_zero=False, counts=None)


def _all_cells(observed: Observations) -> Cells:
    """Every cell that could exist, once; a symmetric pair with its lower index first."""
    index = np.indices(observed.shape, dtype=np.int32).reshape(len(observed.shape), -1).T
    if observed.symmetric is not None:
        index = index[index[:, observed.symmetric[0]] <= index[:, observed.symmetric[1]]]
    return Cells.at(index[Possible.of(observed)(index)], len(observed.context_names))
