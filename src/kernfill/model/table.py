"""A fitted table: fills, intervals, draws and suggestions for its own rows or for new ones."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.coding import Coding, objects
from kernfill.data.column import Fill, Sheet
from kernfill.data.schema import Rows, Schema
from kernfill.data.spaces import Number, Real
from kernfill.data.table import Table
from kernfill.learners.base import Estimate, HeldOut, TableFit, TablePredictor
from kernfill.learners.baselines import constant_estimate, mean_embedding
from kernfill.learners.settings import Settings
from kernfill.model.cells import Answers, CellsTable, joined
from kernfill.model.censoring import beyond_limits, limit_estimates, started
from kernfill.model.difficulty import expected_errors, for_gaps, sample_of_gaps
from kernfill.model.grading import Grade, grade, strongest
from kernfill.model.selection import fit_table
from kernfill.numerics.parallel import Resources
from kernfill.storable import stored
from kernfill.uncertainty.calibration import Calibration, calibrate
from kernfill.uncertainty.summary import at_most

_KEPT_SCORES = 250_000
_KEPT_CELLS = 5_000
_SCORES_A_BLOCK = 20_000_000
_MEMORY_A_CELL = 800
_ANY_CODING = Coding("", "number", Real())


@stored("fitted.no-columns")
@dataclass(frozen=True)
class NoColumns:
    """The predictor of a table in which nothing can be learned, such as a single row."""

    def estimate(self, codes: Floats, wanted: Bools, resources: Resources) -> list[Estimate]:
        return []


@stored("fitted.column")
@dataclass(frozen=True, eq=False)
class FittedColumn:
    grade: Grade
    held_out: HeldOut
    calibration: Calibration
    baseline: Floats
    baseline_calibration: Calibration

    def facing(self, gaps: list[tuple[Estimate, Calibration]]) -> "FittedColumn":
        """With the grade that these estimates of its gaps can expect."""
        if not gaps:
            return self
        baseline = constant_estimate(self.baseline, 1)
        usual = expected_errors(self.held_out.estimate, self.calibration, baseline)
        of_gaps = np.vstack([expected_errors(*block, baseline) for block in gaps])
        return replace(self, grade=for_gaps(self.grade, usual, of_gaps))


@stored("fitted.table")
@dataclass(frozen=True, eq=False)
class FittedTable:
    schema: Schema
    rows: Rows
    """The rows that it was fitted on."""
    learner: str
    seed: int
    predictor: TablePredictor
    columns: tuple[FittedColumn, ...]

    @classmethod
    def of(
        cls, rows: Rows, schema: Schema, settings: Settings, resources: Resources
    ) -> "FittedTable":
        if settings.value_kernel is not None and settings.learner == "auto":
            settings = replace(settings, learner="mmr")
        if not schema.codings:
            return cls(schema, rows, "none", settings.seed, NoColumns(), ())
        table = schema.table(started(schema, rows))
        if rows.limits:
            # One round of expectation-maximisation: a rough fit places the cells past a limit.
            rough = cls._fit(schema, rows, table, replace(settings, effort="quick"), resources)
            table = schema.table(rough.inputs(rows, resources))
        fitted = cls._fit(schema, rows, table, settings, resources)
        return fitted._graded_for_gaps(table, resources)

    @classmethod
    def _fit(
        cls, schema: Schema, rows: Rows, table: Table, settings: Settings, resources: Resources
    ) -> "FittedTable":
        learner, fit = fit_table(table, settings, resources)
        columns = resources.map(
            lambda at: _fitted_column(at, table, rows, fit, settings), range(len(table.names))
        )
        return cls(schema, rows, learner, settings.seed, fit.predictor, tuple(columns))

    def _graded_for_gaps(self, table: Table, resources: Resources) -> "FittedTable":
        graded = [len(own.held_out.rows) and not own.grade.uses_baseline for own in self.columns]
        wanted = sample_of_gaps(self.rows.gaps & np.array(graded, dtype=bool), table.spaces)
        asked = wanted.any(axis=1)
        sample = Rows(table.codes[asked], wanted[asked], {}, self.rows.positions)
        found: list[list[tuple[Estimate, Calibration]]] = [[] for _ in self.columns]
        for at, _, estimate, calibration in self._estimates(sample, resources):
            found[at].append((estimate, calibration))
        columns = resources.map(lambda at: self.columns[at].facing(found[at]), range(len(found)))
        return replace(self, columns=tuple(columns))

    @property
    def grades(self) -> list[Grade]:
        pairs = zip(self.columns, self.schema.codings, strict=True)
        return [column.grade.in_units(coding.unit) for column, coding in pairs]

    def inputs(self, rows: Rows, resources: Resources) -> Floats:
        """The rows' codes, with each cell past a detection limit at its expected value."""
        codes = started(self.schema, rows)
        for at, estimate in limit_estimates(self.predictor, codes, rows, resources):
            limits, calibration = rows.limits[at], self.columns[at].calibration
            codes[limits.rows, at] = beyond_limits(estimate, calibration, limits)[0]
        return codes

    def completed(self, rows: Rows, resources: Resources) -> Floats:
        """The rows' codes with a legal value in each wanted cell."""
        codes = rows.codes.copy()
        for at, places, estimate, _ in self._estimates(rows, resources):
            codes[places, at] = estimate.decoded(self.schema.codings[at].space)
        for at, places, answers in self._past_limits(rows, 0.9, resources):
            codes[places, at] = answers.value
        return codes

    def column_estimates(self, rows: Rows, resources: Resources) -> list[Estimate]:
        """For each column, of its gaps in order."""
        blocks: list[list[tuple[Ints, Estimate]]] = [
            [(np.arange(0), constant_estimate(column.baseline, 0))] for column in self.columns
        ]
        for at, places, estimate, _ in self._estimates(rows, resources):
            blocks[at].append((places, estimate))
        estimates = []
        for coding, own in zip(self.schema.codings, blocks, strict=True):
            decoded = [replace(block, codes=block.decoded(coding.space)) for _, block in own]
            order = np.argsort(np.concatenate([places for places, _ in own]))
            estimates.append(Estimate.stacked(decoded)[order])
        return estimates

    def answers(self, rows: Rows, level: float, resources: Resources) -> list[Answers]:
        """For each column, about its wanted cells."""
        gaps = [np.flatnonzero(wanted) for wanted in rows.wanted.T]
        found = [Answers.blank(len(places)) for places in gaps]
        for at, places, estimate, calibration in self._estimates(rows, resources):
            value = estimate.decoded(self.schema.codings[at].space)
            answers = Answers.of(value, estimate, calibration, level)
            found[at].put(np.searchsorted(gaps[at], places), answers)
        for at, places, answers in self._past_limits(rows, level, resources):
            found[at].put(np.searchsorted(gaps[at], places), answers)
        return found

    def cells(self, rows: Rows, level: float, resources: Resources) -> CellsTable:
        """Row by row, and within a row from left to right."""
        none = np.arange(0)
        tables = [{"row": none, "column": objects(()), **Answers.blank(0).shown(_ANY_CODING)}]
        positions = [none]
        for at, answers in enumerate(self.answers(rows, level, resources)):
            coding, places = self.schema.codings[at], np.flatnonzero(rows.wanted[:, at])
            names = np.full(len(places), coding.name, dtype=object)
            tables.append({"row": places + 1, "column": names, **answers.shown(coding)})
            positions.append(np.full(len(places), rows.positions[at]))
        numbers = np.concatenate([table["row"] for table in tables])
        return joined(tables, np.lexsort((np.concatenate(positions), numbers)))

    def fills(self, sheet: Sheet, rows: Rows, codes: Floats) -> list[Fill]:
        fills = []
        for at, (coding, position) in enumerate(
            zip(self.schema.codings, rows.positions, strict=True)
        ):
            if len(places := np.flatnonzero(rows.wanted[:, at])):
                fills.append(
                    coding.fill(position, sheet.columns[position], places, codes[places, at])
                )
        return fills

    def draws(self, rows: Rows, count: int, resources: Resources) -> list[Floats]:
        from kernfill.uncertainty.draws import draw_table

        copies = draw_table(
            self.schema.table(self.inputs(self.rows, resources)),
            self.predictor,
            [column.calibration for column in self.columns],
            [column.held_out for column in self.columns],
            self.inputs(rows, resources),
            rows.gaps,
            count,
            self.seed,
            resources,
        )
        rng = np.random.default_rng(self.seed)
        for at, estimate in self._limit_estimates(rows, resources):
            limits, calibration = rows.limits[at], self.columns[at].calibration
            for codes in copies:
                codes[limits.rows, at] = calibration.draw(estimate, rng, limits.low, limits.high)
        return copies

    def suggestions(self, count: int, resources: Resources) -> CellsTable:
        from kernfill.uncertainty.suggest import suggest_table

        if not self.rows.gaps.any():
            return {**self.no_cells(resources), "gain": np.zeros(0)}
        table = self.schema.table(self.inputs(self.rows, resources))
        calibrations = [column.calibration for column in self.columns]
        places, columns, gains = suggest_table(
            table, self.predictor, calibrations, self.rows.gaps, count, self.seed, resources
        )
        return {**self.cells_at(table.codes, places, columns, resources), "gain": gains}

    def no_cells(self, resources: Resources) -> CellsTable:
        return self.cells_at(self.rows.codes, np.arange(0), np.arange(0), resources)

    def cells_at(
        self, codes: Floats, places: Ints, columns: Ints, resources: Resources
    ) -> CellsTable:
        """Of these gaps of `codes`, in the order given."""
        asked, positions = np.unique(places, return_inverse=True)
        chosen = np.zeros((len(asked), codes.shape[1]), dtype=bool)
        chosen[positions, columns] = True
        cells = self.cells(
            Rows(codes[asked], chosen, {}, tuple(range(codes.shape[1]))), 0.9, resources
        )
        return {**joined([cells], np.argsort(np.lexsort((columns, places)))), "row": places + 1}

    def _estimates(
        self, rows: Rows, resources: Resources
    ) -> Iterator[tuple[int, Ints, Estimate, Calibration]]:
        """Block by block: a column, some of its gaps, their estimate, and how far to trust it."""
        inputs, gaps = self.inputs(rows, resources), rows.gaps
        by_model = np.array([not column.grade.uses_baseline for column in self.columns])
        asked = np.flatnonzero(gaps.any(axis=1))
        step = max(1, _SCORES_A_BLOCK // sum((c.space.size for c in self.schema.codings), 1))
        step = min(step, max(1, resources.memory // (_MEMORY_A_CELL * (len(self.columns) + 1))))
        for start in range(0, len(asked), step):
            block = asked[start : start + step]
            codes, wanted = inputs[block], gaps[block]
            modelled = wanted & by_model & np.isfinite(codes).any(axis=1, keepdims=True)
            estimates = self.predictor.estimate(codes, modelled, resources)
            for at, (column, estimate) in enumerate(zip(self.columns, estimates, strict=True)):
                if len(estimate):
                    yield at, block[modelled[:, at]], estimate, column.calibration
                if len(rest := block[wanted[:, at] & ~modelled[:, at]]):
                    baseline = constant_estimate(column.baseline, len(rest))
                    yield at, rest, baseline, column.baseline_calibration

    def _limit_estimates(self, rows: Rows, resources: Resources) -> Iterator[tuple[int, Estimate]]:
        if self.schema.fill_limits:
            yield from limit_estimates(self.predictor, started(self.schema, rows), rows, resources)

    def _past_limits(
        self, rows: Rows, level: float, resources: Resources
    ) -> Iterator[tuple[int, Ints, Answers]]:
        for at, estimate in self._limit_estimates(rows, resources):
            limits, space = rows.limits[at], self.schema.codings[at].space
            assert isinstance(space, Number)
            mean, low, high = beyond_limits(estimate, self.columns[at].calibration, limits, level)
            value, low, high = (
                np.clip(space.legal(codes), limits.low, limits.high) for codes in (mean, low, high)
            )
            nothing = np.full(len(mean), np.nan)
            yield at, limits.rows, Answers(value, mean, low, high, nothing, estimate.source)


def _fitted_column(
    at: int, table: Table, rows: Rows, fit: TableFit, settings: Settings
) -> FittedColumn:
    space, codes, held_out = table.spaces[at], table.codes[:, at], fit.held_out[at]
    seen = codes[np.isfinite(codes)]
    truth = codes[held_out.rows]
    mean = mean_embedding(space, seen)
    baseline = constant_estimate(mean, len(truth))
    if isinstance(space, Number) and len(seen) > 1:
        left_out = (seen.sum() - truth) / (len(seen) - 1)
        baseline = replace(baseline, scores=left_out[:, None])
    measured = np.isfinite(rows.codes[held_out.rows, at])
    name = "mean" if isinstance(space, Number) else "mode"
    graded = grade(
        table.names[at],
        space,
        held_out.estimate[measured],
        baseline[measured],
        truth[measured],
        name,
    )
    if graded.loses and settings.learner == "auto":
        graded = replace(graded, uses_baseline=True)
    else:
        graded = replace(
            graded, leans_on=strongest(dict(zip(table.names, fit.influence[at], strict=True)))
        )
    most = min(_KEPT_CELLS, _KEPT_SCORES // space.size)
    kept = at_most(np.arange(len(truth)), most)
    sample = seen[at_most(np.arange(len(seen)), most)]
    return FittedColumn(
        graded,
        held_out[kept],
        calibrate(space, held_out.estimate, truth, seen),
        mean,
        calibrate(space, constant_estimate(mean, len(sample)), sample, seen),
    )
