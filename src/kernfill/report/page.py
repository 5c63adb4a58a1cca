"""A report as one self-contained HTML page, with no script and no link."""

import matplotlib
from jinja2 import Environment, PackageLoader, StrictUndefined

from kernfill.report import figures
from kernfill.report.content import Report
from kernfill.report.draws import DrawsSection


def render(report: Report, draws: DrawsSection | None = None) -> bytes:
    with matplotlib.rc_context(figures.STYLE):
        images = {
            "gaps": report.gap_map and figures.pictures([report.gap_map], "Oranges"),
            "distributions": report.distributions and figures.distributions(report.distributions),
            "reliabilities": report.reliabilities and figures.reliabilities(report.reliabilities),
            "pictures": report.pictures and figures.pictures(report.pictures),
            "series": report.series and figures.series(report.series),
            "maps": report.maps and figures.maps(report.maps),
        }
    environment = Environment(
        loader=PackageLoader("kernfill.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("page.html").render(
        report=report, draws=draws, images=images, observed=figures.OBSERVED, filled=figures.FILLED
    )
    return page.encode(errors="replace")
