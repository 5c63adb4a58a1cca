"""The HTML report and the plots."""

from typing import Any

from kernfill.model.imputer import Imputer, Run
from kernfill.numerics.parallel import Resources
from kernfill.report import relation, table  # noqa: F401  (they register their reports)
from kernfill.report.page import render
from kernfill.report.sections import gathered


def report_page(imputer: Imputer[Any], run: Run | None, resources: Resources) -> bytes:
    """About the run's sheet; for a loaded model, which has none, about what it was fitted on."""
    return render(gathered(imputer, run, resources))
