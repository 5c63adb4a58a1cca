"""The HTML report and the plots."""

from typing import Any

from kernfill.model.imputer import Imputer, Run
from kernfill.model.sensitivity import Drawn
from kernfill.numerics.parallel import Resources
from kernfill.report import relation, table  # noqa: F401  (they register their reports)
from kernfill.report.draws import draws_section
from kernfill.report.page import render
from kernfill.report.sections import gathered


def report_page(
    imputer: Imputer[Any], run: Run | None, resources: Resources, drawn: Drawn | None = None
) -> bytes:
    """About the run's sheet; for a loaded model, which has none, about what it was fitted on."""
    draws = draws_section(run, drawn) if run and drawn else None
    return render(gathered(imputer, run, resources), draws)
