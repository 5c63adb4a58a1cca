"""The imputer of a table: fills, intervals, draws and suggestions for its own rows or new ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.coding import Coding, objects
from kernfill.data.column import Fill, Guess, Sheet
from kernfill.data.outages import absent_rows, within_longest_gap
from kernfill.data.schema import Rows, Schema
from kernfill.data.spaces import Real
from kernfill.data.table import Table
from kernfill.data.times import TimeAxis
from kernfill.errors import InputError, counted
from kernfill.learners.base import Estimate, RelatedRowsPredictor, estimate_rows
from kernfill.learners.baselines import constant_estimate
from kernfill.learners.settings import Settings
from kernfill.model import pipeline
from kernfill.model.cells import Answers, CellsTable, joined
from kernfill.model.censoring import beyond_limits, limit_estimates, started
from kernfill.model.decisions import Loss
from kernfill.model.decoding import Deduction, Prediction, RowDecoder, as_decoded
from kernfill.model.difficulty import PRIOR_CELLS, sample_of_gaps
from kernfill.model.grading import Grade
from kernfill.model.imputer import Imputer, Run, no_time
from kernfill.model.inspection import ColumnReading, table_readings
from kernfill.model.low_gaps import low_notes
from kernfill.model.sensitivity import Departure
from kernfill.model.stretches import stretch_notes
from kernfill.numerics.parallel import Resources
from kernfill.storable import stored
from kernfill.uncertainty import low_draws, paths  # noqa: F401  (they register their samplers)
from kernfill.uncertainty.copies import draw_copies
from kernfill.uncertainty.draws import DrawRequest
from kernfill.uncertainty.suggest import suggest_table
from kernfill.uncertainty.suggest_related import suggest_related

_SCORES_A_BLOCK = 20_000_000
_MEMORY_A_CELL = 800
"""Rows are predicted in blocks, which are faster the larger they are, within these two limits."""


@stored("imputer.table")
@dataclass(frozen=True, eq=False)
class TableImputer(Imputer[Rows]):
    schema: Schema
    rows: Rows
    """The rows that it is fitted on."""

    @property
    def codings(self) -> Sequence[Coding]:
        return self.schema.codings

    @property
    def dataset(self) -> Table:
        return started(self.schema, self.rows)

    @cached_property
    def relates_rows(self) -> bool:
        return isinstance(self.validated.predictor, RelatedRowsPredictor)

    @property
    def scores(self) -> list[Grade]:
        """But for a time or a coordinate that has no gap."""
        named = self.schema.roles.names if self.relates_rows else ()
        pairs = zip(self.grades, map(np.any, self.rows.wanted.T), strict=False)
        return [grade for grade, has_gaps in pairs if has_gaps or grade.column not in named]

    def fitted(self, settings: Settings, resources: Resources, loss: Loss | None) -> Self:
        if loss is not None:
            raise InputError("a loss applies to a relation's labels, not to a table: leave it out")
        if settings.value_kernel is not None and settings.learner == "auto":
            settings = replace(settings, learner="mmr")
        if not self.codings:
            return replace(self, seed=settings.seed)
        deduction = Deduction.of(self.schema.rulebook, self.rows)
        table, gaps = self.dataset, deduction.left.gaps
        if self.rows.limits:
            # One round of expectation-maximisation: a rough fit places the cells past a limit.
            quick = replace(settings, effort="quick")
            rough = self._fit(table, np.zeros_like(gaps), quick, resources)
            table = rough.inputs(self.rows, resources)
        fitted = self._fit(table, gaps, settings, resources)._without_idle_texts()
        grades = tuple(
            deduction.graded(own, at, PRIOR_CELLS) for at, own in enumerate(fitted.validated.grades)
        )
        return replace(fitted, validated=replace(fitted.validated, grades=grades))

    def _without_idle_texts(self) -> Self:
        """Text that helps no column is neither saved with the model nor asked of later files."""
        used = getattr(self.validated.predictor, "texts", ())
        if used == self.schema.texts:
            return self
        rows = replace(self.rows, texts=tuple(own for own in self.rows.texts if own.name in used))
        return replace(self, schema=replace(self.schema, texts=used), rows=rows)

    def _fit(self, table: Table, gaps: Bools, settings: Settings, resources: Resources) -> Self:
        """Without the blank rows, which would shift the folds and so every fill a little."""
        measured, used = np.isfinite(self.rows.codes), self.rows.informative | self.rows.wanted
        if used.any(axis=1).all():
            return pipeline.fit(self, table, gaps, settings, resources, measured)
        kept = np.flatnonzero(used.any(axis=1))
        codes, texts = table.codes[kept], table.texts_of(kept)
        table = replace(table, codes=codes, structure=table.structure[kept], texts=texts)
        fitted = pipeline.fit(self, table, gaps[kept], settings, resources, measured[kept])
        targets = tuple(
            replace(own, held_out=replace(own.held_out, rows=kept[own.held_out.rows]))
            for own in fitted.validated.targets
        )
        return replace(fitted, validated=replace(fitted.validated, targets=targets))

    def slack_groups(self, own: Rows, labels: Ints) -> Ints:
        shape = len(own.codes), len(self.schema.columns)
        if labels.shape != shape:
            raise InputError(f"slack_groups needs a label for each cell of the table, {shape}")
        return labels[:, own.positions][own.informative]

    def sample_of_gaps(self, data: Table, queries: Bools) -> Rows:
        graded = [not grade.uses_baseline for grade in self.validated.grades]
        wanted = sample_of_gaps(queries & np.array(graded), data.spaces)
        if self.relates_rows:
            return replace(self.rows, codes=data.codes, wanted=wanted, limits={})
        texts = data.texts_of(asked := np.flatnonzero(wanted.any(axis=1)))
        return Rows(data.codes[asked], wanted[asked], {}, self.rows.positions, texts=texts)

    def inputs(self, rows: Rows, resources: Resources) -> Table:
        """The rows, with each cell past a detection limit at its expected value."""
        table = started(self.schema, rows)
        for at, estimate in limit_estimates(self.validated.predictor, table, rows, resources):
            limits, calibration = rows.limits[at], self.validated.calibrations[at]
            table.codes[limits.rows, at] = beyond_limits(estimate, calibration, limits)[0]
        return table

    def predictions(self, asked: Rows, resources: Resources) -> Iterator[Prediction]:
        table, gaps, fit = self.inputs(asked, resources), asked.gaps, self.validated
        if not self.relates_rows:
            yield from self._row_by_row(table, gaps, resources)
        elif gaps.any():
            found = fit.predictor.estimate_related(
                table, gaps, resources, past_only=asked.past_only
            )
            for at in np.flatnonzero(gaps.any(axis=0)).tolist():
                yield Prediction(at, np.flatnonzero(gaps[:, at]), found[at], fit.calibrations[at])
        yield from self._past_limits(asked, resources)

    def _row_by_row(self, table: Table, gaps: Bools, resources: Resources) -> Iterator[Prediction]:
        validated = self.validated
        by_model = np.array([not grade.uses_baseline for grade in validated.grades])
        with_gaps = np.flatnonzero(gaps.any(axis=1))
        step = max(1, _SCORES_A_BLOCK // sum((own.space.size for own in self.codings), 1))
        step = min(step, max(1, resources.memory // (_MEMORY_A_CELL * (len(by_model) + 1))))
        for start in range(0, len(with_gaps), step):
            block = with_gaps[start : start + step]
            codes, wanted, texts = table.codes[block], gaps[block], table.texts_of(block)
            known = [own.present for own in texts if own.name in self.schema.texts]
            informed = np.any([np.isfinite(codes).any(axis=1), *known], axis=0)
            modelled = wanted & by_model & (informed[:, None] | self.missing_low)
            estimates = estimate_rows(validated.predictor, codes, modelled, texts, resources)
            for at in np.nonzero(wanted.any(axis=0))[0].tolist():
                target = validated.targets[at]
                if len(estimates[at]):
                    yield Prediction(at, block[modelled[:, at]], estimates[at], target.calibration)
                if target.fallback and len(rest := block[wanted[:, at] & ~modelled[:, at]]):
                    constant = constant_estimate(target.fallback.scores, len(rest))
                    yield Prediction(at, rest, constant, target.fallback.calibration)

    def _past_limits(self, rows: Rows, resources: Resources) -> Iterator[Prediction]:
        if self.schema.fill_limits:
            predictor, table = self.validated.predictor, started(self.schema, rows)
            for at, estimate in limit_estimates(predictor, table, rows, resources):
                limits, calibration = rows.limits[at], self.validated.calibrations[at]
                yield Prediction(at, limits.rows, estimate, calibration, limits)

    def decoder(self, rows: Rows, resources: Resources) -> RowDecoder:
        deduction = Deduction.of(self.schema.rulebook, rows)
        predict = partial(self.predictions, resources=resources)
        return RowDecoder(self.schema.spaces, deduction, predict)

    def column_estimates(self, rows: Rows, resources: Resources) -> list[Estimate]:
        """For each column, of its gaps in order, with their decoded values."""
        blocks: list[list[tuple[Ints, Estimate]]] = [
            [(np.arange(0), target.held_out.estimate[:0])] for target in self.validated.targets
        ]
        predictions = list(self.predictions(rows, resources))
        decoder = self.decoder(rows, resources)
        if not decoder.deduction.deduced.any():
            decoder = replace(decoder, predict=lambda _: predictions)
        for block in predictions:
            blocks[block.target].append((block.places, block.estimate))
        estimates = []
        for own, answers, space in zip(blocks, decoder.answers(None), decoder.spaces, strict=True):
            places, pieces = zip(*own, strict=True)
            ordered = Estimate.stacked(pieces)[np.argsort(np.concatenate(places))]
            estimates.append(as_decoded(ordered, answers, space))
        return estimates

    def run(self, sheet: Sheet, rows: Rows) -> Run:
        return Run(self, sheet, rows, own=rows is self.rows, read=rows.positions)

    def with_absent_rows(self, sheet: Sheet) -> Sheet:
        roles = self.schema.roles
        series = roles.groups or roles.place
        copied = [name for name in roles.place if name not in series]
        return sheet.with_rows(absent_rows(sheet, self._time("--add-rows"), series, copied))

    def limited(self, run: Run, longest_gap: object, past_only: bool) -> Run:
        self._time("--past-only" if longest_gap is None else "--longest-gap")
        rows, notes = replace(run.queries, past_only=past_only), []
        if longest_gap is not None:
            structure = self.schema.roles.read(run.view)
            short = within_longest_gap(structure, rows.informative, longest_gap)
            if left := int(np.sum(rows.wanted & ~short)):
                finding = (
                    f"{counted(left, 'gap')} stayed empty, in outages longer than {longest_gap}"
                )
                notes.append(Guess(finding, override="--longest-gap", notable=True))
            rows = replace(rows, wanted=rows.wanted & short)
        return replace(run, queries=rows, used=[*run.used, *notes])

    def _time(self, option: str) -> TimeAxis:
        if self.schema.roles.time is None:
            raise no_time(option)
        return self.schema.roles.time

    def applied(self, sheet: Sheet, resources: Resources) -> Run:
        return self.run(sheet, self.schema.read(sheet))

    def fills(self, sheet: Sheet, queries: Rows, resources: Resources) -> list[Fill]:
        if not queries.wanted.any():
            return []
        return self._written(sheet, queries, self.decoder(queries, resources).codes())

    def draws(
        self, sheet: Sheet, queries: Rows, count: int, resources: Resources, departure: Departure
    ) -> list[list[Fill]]:
        others = departure.check(self.codings, sheet)
        if not queries.wanted.any():
            return departure.nothing_drawn(count)
        decoder = self.decoder(queries, resources)
        left = decoder.deduction.left
        request = DrawRequest(
            self.inputs(self.rows, resources),
            self.inputs(left, resources),
            left.gaps,
            self.validated.calibrations,
            [target.held_out for target in self.validated.targets],
            count,
            self.seed,
            resources,
            departure.reference_arm(self.codings),
        )
        copies = draw_copies(self.validated.predictor, request)
        rng = np.random.default_rng(self.seed)
        for block in self._past_limits(queries, resources):
            limits, calibration = queries.limits[block.target], self.validated.calibrations
            for codes in copies:
                codes[block.places, block.target] = calibration[block.target].draw(
                    block.estimate, rng, limits.low, limits.high
                )
        decoded = departure.of_rows(copies, self.codings, decoder, self.seed, others)
        return [self._written(sheet, queries, own) for own in decoded]

    def _written(self, sheet: Sheet, rows: Rows, codes: Floats) -> list[Fill]:
        written, fills = ~np.isnan(codes), []
        for at in np.flatnonzero(written.any(axis=0)).tolist():
            position, places = rows.positions[at], np.flatnonzero(written[:, at])
            column = sheet.columns[position]
            fills.append(self.codings[at].fill(position, column, places, codes[places, at]))
        return fills

    def cells(self, queries: Rows | None, level: float, resources: Resources) -> CellsTable:
        """Row by row, and within a row from left to right."""
        rows = self.rows if queries is None else queries
        cells, places, columns = self._answered(rows, level, resources)
        order = np.argsort(self._order(rows, places, columns), kind="stable")
        values = cells["value"][order]  # A question that a filled answer skips has none.
        order = order[(values == values) & np.not_equal(values, np.array(None))]
        return self._named(rows, joined([cells], order), places[order], columns[order])

    def _answered(
        self, rows: Rows, level: float, resources: Resources
    ) -> tuple[CellsTable, Ints, Ints]:
        """The answers column by column, with the row and the column of each."""
        found = self.decoder(rows, resources).answers(level)
        nothing = Answers.blank(np.arange(0))
        tables = [own.shown(coding) for coding, own in zip(self.codings, found, strict=True)]
        return (
            joined([nothing.shown(Coding("", "number", Real())), *tables]),
            np.concatenate([own.places for own in (nothing, *found)]),
            np.repeat(np.arange(len(found)), [len(own.places) for own in found]).astype(np.intp),
        )

    def _order(self, rows: Rows, places: Ints, columns: Ints) -> Ints:
        positions = np.array(rows.positions, dtype=np.int64)
        return places * (positions.max(initial=0) + 1) + positions[columns]

    def _named(self, rows: Rows, cells: CellsTable, places: Ints, columns: Ints) -> CellsTable:
        names = objects([coding.name for coding in self.codings])
        return {"row": places + 1, "column": names[columns], **cells}

    def queried(
        self, sheet: Sheet, level: float, resources: Resources
    ) -> tuple[CellsTable, list[Guess]]:
        run = self.applied(sheet, resources)
        return run.cells(level, resources), self.notes(run)

    def cells_at(self, rows: Rows, places: Ints, columns: Ints, resources: Resources) -> CellsTable:
        """Of these gaps of the rows, in the order given."""
        chosen = np.zeros_like(rows.wanted)
        chosen[places, columns] = True
        asked = replace(rows, codes=self.inputs(rows, resources).codes, wanted=chosen, limits={})
        cells, found, at = self._answered(asked, 0.9, resources)
        order = np.searchsorted(at * len(chosen) + found, columns * len(chosen) + places)
        order = order[order < len(found)]
        return self._named(rows, joined([cells], order), found[order], at[order])

    def no_cells(self, resources: Resources) -> CellsTable:
        return self.cells_at(self.rows, np.arange(0), np.arange(0), resources)

    def suggestions(self, count: int, resources: Resources) -> CellsTable:
        rows, fit = self.rows, self.validated
        if not rows.gaps.any():
            return {**self.no_cells(resources), "gain": np.zeros(0)}
        if self.relates_rows:
            estimates = self.column_estimates(replace(rows, wanted=rows.gaps), resources)
            chosen = suggest_related(rows.structure, fit.calibrations, estimates, rows.gaps, count)
        else:
            table = self.inputs(rows, resources)
            chosen = suggest_table(
                table, fit.predictor, fit.calibrations, rows.gaps, count, self.seed, resources
            )
        return {**self.cells_at(rows, *chosen[:2], resources), "gain": chosen[2]}

    def summary(self, run: Run) -> str:
        return f"{len(run.sheet.blank_rows):,} rows × {len(run.sheet.columns):,} columns"

    def notes(self, run: Run) -> list[Guess]:
        notes = self.schema.notes(run.view, run.queries, run.own)
        if run.own:
            notes += [guess for guess in self.guesses if guess.notable]
        if run.own and not self.relates_rows:
            notes += stretch_notes(self.codings, self.rows, self.grades)
            notes += low_notes(self.codings, self.rows, self.missing_low)
        return notes

    def readings(self, run: Run | None) -> list[ColumnReading]:
        if run is None:
            return [ColumnReading.of(column) for column in self.schema.columns]
        return table_readings(run.view, self.schema)
