"""The report of a table."""

from dataclasses import replace

import numpy as np

from kernfill.arrays import Floats
from kernfill.data.schema import Rows
from kernfill.errors import counted
from kernfill.model.cells import CellsTable
from kernfill.model.imputer import Run
from kernfill.model.table import TableImputer
from kernfill.numerics.parallel import Resources
from kernfill.report import measures, sections
from kernfill.report.content import Listing, Picture, Report
from kernfill.report.related import related_sections
from kernfill.uncertainty.summary import at_most

_MOST_ROWS_STUDIED = 20_000
_NOTABLE_EXTRAPOLATION = 0.1


@sections.gathered.register
def table_report(fitted: TableImputer, run: Run | None, resources: Resources) -> Report:
    rows, codings = fitted.rows if run is None else run.queries, fitted.codings
    gap_counts = rows.gaps.sum(axis=0)
    by_gaps = np.argsort(-gap_counts, kind="stable")
    scored = {grade.column for grade in fitted.scores}
    listed = np.sort([at for at in by_gaps if codings[at].name in scored][: sections.MOST_ROWS])
    with_gaps = [int(at) for at in listed if gap_counts[at]]

    chosen = at_most(np.arange(len(rows.codes)), _MOST_ROWS_STUDIED)
    studied = replace(rows, codes=fitted.inputs(rows, resources).codes, wanted=rows.gaps, limits={})
    if not fitted.relates_rows:
        studied = replace(
            studied, wanted=rows.gaps & np.isin(np.arange(len(rows.codes)), chosen)[:, None]
        )
    table, estimates = (
        fitted.schema.table(studied),
        fitted.column_estimates(studied, resources),
    )
    fills = [
        estimate.decoded(space) for estimate, space in zip(estimates, table.spaces, strict=True)
    ]
    known = fitted.rows.codes[at_most(np.arange(len(fitted.rows.codes)), _MOST_ROWS_STUDIED)]
    drawn = [at for at in with_gaps if len(fills[at]) and np.isfinite(known[:, at]).any()]
    beyond = {
        table.names[at]: measures.extrapolated_share(
            table.with_codes(known), at, studied.codes[studied.wanted[:, at]], fills[at]
        )
        for at in drawn
        if not fitted.relates_rows
    }
    errors = np.full(studied.codes.shape, -np.inf)
    for at, (calibration, estimate) in enumerate(
        zip(fitted.validated.calibrations, estimates, strict=True)
    ):
        if len(estimate):
            errors[studied.wanted[:, at], at] = calibration.uncertainty(estimate)

    predictors = measures.gap_predictors(
        table.with_codes(table.codes[chosen]), rows.gaps[chosen], with_gaps
    )
    gap_rows = [
        (table.names[at], f"{gap_counts[at]:,}", f"{gap_counts[at] / len(rows.codes):.1%}", why)
        for at, why in zip(with_gaps, predictors, strict=True)
    ]
    grades = fitted.grades
    return Report(
        title=sections.title(run),
        facts=[
            (f"{len(rows.codes):,} × {len(fitted.schema.columns):,}", "rows and columns"),
            (f"{rows.wanted.sum():,}", "gaps filled"),
            (f"{rows.wanted.any(axis=1).mean():.0%}", "of rows had a gap"),
            *sections.gain_fact([grades[at] for at in with_gaps] or grades),
        ],
        warnings=_extrapolation_warning(beyond),
        gap_map=Picture(
            "", measures.gap_map(rows.gaps), "rows, first to last", "", table.names, (0, 1)
        )
        if with_gaps
        else None,
        gaps=Listing(
            ("Column", "Gaps", "Share", "What predicts them"),
            gap_rows,
            int(np.count_nonzero(gap_counts)) - len(gap_rows),
        ),
        scores=[sections.score(grades[at]) for at in listed],
        scores_left_off=len(fitted.scores) - len(listed),
        distributions=[
            measures.distribution(codings[at], known[np.isfinite(known[:, at]), at], fills[at])
            for at in sorted(drawn, key=lambda at: -gap_counts[at])[: sections.MOST_FIGURES]
        ],
        reliabilities=sections.reliabilities(fitted, by_gaps[: sections.MOST_FIGURES]),
        least_certain=sections.least_certain(_least_certain(fitted, studied, errors, resources)),
        reading=sections.reading(fitted.readings(run)),
        notes=sections.notes(run),
        **related_sections(fitted, rows, resources),
    )


def _least_certain(
    fitted: TableImputer, studied: Rows, errors: Floats, resources: Resources
) -> CellsTable:
    count = min(sections.LEAST_CERTAIN, int(studied.wanted.sum()))
    places, columns = np.divmod(np.argsort(-errors, axis=None)[:count], max(errors.shape[1], 1))
    return fitted.cells_at(studied, places, columns, resources)


def _extrapolation_warning(shares: dict[str, float]) -> list[str]:
    named = [
        f"{name} ({share:.0%})" for name, share in shares.items() if share > _NOTABLE_EXTRAPOLATION
    ]
    if not named:
        return []
    return [
        f"Fills extrapolate in {counted(len(named), 'column')}: {', '.join(named[:8])}. "
        "These fills, or their rows, lie outside the range in which the column was observed, so "
        "their error may be larger than this page says."
    ]
