"""Gathering a fitted model's report."""

from kernfill.model.runs import Fitted, RelationRun, Run, TableRun
from kernfill.model.table import FittedTable
from kernfill.numerics.parallel import Resources
from kernfill.report.page import render
from kernfill.report.relation import relation_report
from kernfill.report.table import table_report


def report_page(fitted: Fitted, run: Run | None, resources: Resources) -> bytes:
    """About the run's sheet; for a loaded model, which has none, about what it was fitted on."""
    if isinstance(fitted, FittedTable):
        return render(table_report(fitted, run if isinstance(run, TableRun) else None, resources))
    return render(relation_report(fitted, run if isinstance(run, RelationRun) else None, resources))
