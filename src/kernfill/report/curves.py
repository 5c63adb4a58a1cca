"""The picture of an evaluation: each measure against the share observed (thesis Figure 6.2)."""

import io
import os
from collections.abc import Mapping, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from kernfill.errors import InputError
from kernfill.learners.classical import HOT_DECK, MEAN, REGRESSION, STOCHASTIC

_FORMATS = ("png", "svg", "pdf")
_PLOTTED = ("accuracy", "pointwise accuracy", "rmse", "mae", "mrr", "average precision")
_BASELINE_STYLES = {MEAN: "-", HOT_DECK: ":", REGRESSION: "--", STOCHASTIC: "-.", "popularity": "-"}


def image_format(path: str | os.PathLike[str]) -> str:
    suffix = Path(path).suffix.lower().lstrip(".")
    if suffix not in _FORMATS:
        raise InputError(f"cannot draw {os.fspath(path)}: end its name in .png, .svg or .pdf")
    return suffix


def curves_image(results: Sequence[Mapping[str, Any]], image_format: str) -> bytes:
    from matplotlib.figure import Figure

    found = dict.fromkeys(row["measure"] for row in results)
    measures = [name for own in _PLOTTED for name in found if name.removesuffix(" / sd") == own]
    figure = Figure(figsize=(4.4 * len(measures) + 2, 3.8), layout="constrained")
    panels = figure.subplots(1, len(measures), squeeze=False)[0]
    for panel, measure in zip(panels, measures, strict=True):
        rows = sorted(
            (row for row in results if row["measure"] == measure), key=itemgetter("observed")
        )
        for method in dict.fromkeys(row["method"] for row in rows):
            own = [row for row in rows if row["method"] == method]
            style: dict[str, Any] = {"marker": "o", "markersize": 4, "linewidth": 2}
            if method in _BASELINE_STYLES:
                style = {"color": "grey", "linestyle": _BASELINE_STYLES[method], "marker": "."}
            panel.errorbar(
                [100 * row["observed"] for row in own],
                [row["mean"] for row in own],
                np.nan_to_num([row["spread"] for row in own]),
                label=method,
                capsize=2,
                **style,
            )
        panel.set(xlabel="cells observed (%)", title=measure)
        panel.grid(alpha=0.25)
        panel.spines[["top", "right"]].set_visible(False)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    buffer = io.BytesIO()
    figure.savefig(buffer, format=image_format, dpi=100)
    return buffer.getvalue()
