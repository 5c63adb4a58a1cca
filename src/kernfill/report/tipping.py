"""The picture of a tipping-point analysis: each term's interval against the shift."""

import io
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import matplotlib
from matplotlib.figure import Figure

from kernfill.report.figures import FILLED, OBSERVED, STYLE

if TYPE_CHECKING:
    import pandas as pd

_MOST_TERMS = 9


def tipping_image(
    table: "pd.DataFrame", points: Mapping[str, Sequence[float]], image_format: str
) -> bytes:
    """Terms that have a tipping point come first."""
    terms = sorted(points, key=lambda term: not points[term])[:_MOST_TERMS]
    across, down = min(len(terms), 3), (len(terms) + 2) // 3
    buffer = io.BytesIO()
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(4.2 * across, 3.2 * down), layout="constrained")
        for at, term in enumerate(terms):
            panel, rows = figure.add_subplot(down, across, at + 1), table[table.term == term]
            panel.fill_between(rows["shift"], rows.low, rows.high, color=OBSERVED, alpha=0.2)
            panel.plot(rows["shift"], rows.estimate, color=OBSERVED, marker="o", markersize=4)
            panel.axhline(0, color="grey", linestyle=":")
            for point in points[term]:
                panel.axvline(point, color=FILLED, label=f"tips at {point:.3g}")
                panel.legend(frameon=False)
            panel.set(title=term, xlabel="shift", ylabel="pooled estimate and interval")
        figure.savefig(buffer, format=image_format, dpi=120)
    return buffer.getvalue()
