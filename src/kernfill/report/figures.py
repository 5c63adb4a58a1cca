"""A report's figures, as small PNG images to put in the page itself."""

import base64
import io
import math
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from kernfill.report.content import Distribution, Picture, Reliability, Trace

OBSERVED, FILLED = "#3b6ea5", "#e08214"

STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    # A label such as "$5 to $10" is not a formula.
    "text.parse_math": False,
}
_WIDTH = 9.0
_MOST_TICK_LABELS = 40


def distributions(items: Sequence[Distribution]) -> str:
    figure, panels = panels_for(len(items), across=3 if len(items) in (5, 6, 9) else 4, height=2.0)
    for panel, item in zip(panels, items, strict=True):
        if item.edges is None:
            places = np.arange(len(item.labels))
            panel.barh(places - 0.2, item.observed, 0.4, color=OBSERVED)
            panel.barh(places + 0.2, item.filled, 0.4, color=FILLED)
            panel.set_yticks(places, [shortened(label, 14) for label in item.labels])
            panel.invert_yaxis()
            panel.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        else:
            panel.stairs(item.observed, item.edges, fill=True, color=OBSERVED, alpha=0.75)
            if item.few_fills is None:
                panel.stairs(item.filled, item.edges, color=FILLED, linewidth=2)
            else:
                panel.vlines(item.few_fills, 0, item.observed.max() / 2, color=FILLED, linewidth=2)
            panel.set_yticks([])
            panel.spines["left"].set_visible(False)
            _ticks(panel, item.dates, 4)
        panel.set_title(shortened(item.name, 26))
    return image_of(figure)


def reliabilities(items: Sequence[Reliability]) -> str:
    figure, panels = panels_for(len(items), across=2, height=3.0)
    for panel, item in zip(panels, items, strict=True):
        low = max(0.0, min(item.promised.min(), item.found.min()) - 0.05)
        panel.plot([low, 1], [low, 1], color="grey", linestyle=":")
        panel.plot(item.promised, item.found, color=OBSERVED, marker="o")
        panel.set(title=item.title, xlabel="promised", ylabel="came true")
        for axis in (panel.xaxis, panel.yaxis):
            axis.set_major_formatter(PercentFormatter(1, decimals=0))
    return image_of(figure)


def pictures(items: Sequence[Picture], colours: str = "viridis") -> str:
    across = 2 if len(items) <= 2 else 3
    figure, panels = panels_for(len(items), across, height=3.3 if across == 2 else 2.8)
    if len(items) == 1:
        figure.set_figwidth(_WIDTH)
    for panel, item in zip(panels, items, strict=True):
        palette = matplotlib.colormaps["turbo" if item.categories else colours]
        low, high = item.scale or (None, None)
        image = panel.imshow(
            item.grid, palette, aspect="auto", interpolation="nearest", vmin=low, vmax=high
        )
        panel.set(title=shortened(item.title, 40), xlabel=item.column_name, ylabel=item.row_name)
        panel.set(xticks=[], yticks=[])
        panel.spines[:].set_visible(True)
        if 0 < len(item.column_labels) <= _MOST_TICK_LABELS:
            labels = [shortened(label, 18) for label in item.column_labels]
            panel.set_xticks(range(len(labels)), labels, rotation=35, ha="right")
        if panel is panels[-1] and not item.categories:
            figure.colorbar(image, ax=panels, fraction=0.03, pad=0.02)
    return image_of(figure)


def series(items: Sequence[Trace]) -> str:
    short = max(len(item.x) for item in items) <= 100
    figure, panels = panels_for(len(items), across=min(3, len(items)) if short else 1, height=1.9)
    for panel, item in zip(panels, items, strict=True):
        gaps = np.isfinite(item.filled)
        # The band starts and ends at the observations, so that a single gap has one too.
        near = gaps | np.append(gaps[1:], False) | np.append(False, gaps[:-1])
        filled, low, high = (
            np.where(gaps, own, np.where(near, item.observed, np.nan))
            for own in (item.filled, item.low, item.high)
        )
        panel.fill_between(item.x, low, high, color=FILLED, alpha=0.25, linewidth=0)
        panel.plot(item.x, filled, color=FILLED, linewidth=1.2)
        panel.plot(item.x, item.observed, ".-", color=OBSERVED, linewidth=1, ms=4 if short else 1)
        panel.set_title(shortened(item.title, 40), loc="left")
        _ticks(panel, item.dates, 4 if short else 9)
    return image_of(figure)


def maps(items: Sequence[Trace]) -> str:
    figure, panels = panels_for(len(items), across=min(2, len(items)), height=3.8)
    for panel, item in zip(panels, items, strict=True):
        assert item.y is not None
        gaps = np.isfinite(item.filled)
        values = np.where(gaps, item.filled, item.observed)
        low, high = np.nanquantile(values, [0.02, 0.98])
        style: dict[str, Any] = {"s": np.clip(9000 / len(values), 2, 40), "vmin": low, "vmax": high}
        dots = panel.scatter(item.x[~gaps], item.y[~gaps], c=values[~gaps], **style)
        style |= {"marker": "s", "edgecolors": FILLED, "linewidths": 0.7}
        panel.scatter(item.x[gaps], item.y[gaps], c=values[gaps], **style)
        panel.set_title(shortened(item.title, 40))
        panel.set_aspect("equal", "datalim")
        figure.colorbar(dots, ax=panel, fraction=0.05, pad=0.02)
    return image_of(figure)


def _ticks(panel: Axes, dates: bool, most: int) -> None:
    locator = AutoDateLocator(minticks=2, maxticks=most + 1) if dates else MaxNLocator(most)  # type: ignore[no-untyped-call]
    panel.xaxis.set_major_locator(locator)
    if dates:
        panel.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]


def panels_for(count: int, across: int, height: float) -> tuple[Figure, list[Axes]]:
    down, used = math.ceil(count / across), min(count, across)
    figure = Figure(figsize=(_WIDTH * max(used / across, 0.4), height * down), layout="constrained")
    return figure, [figure.add_subplot(down, used, at + 1) for at in range(count)]


def image_of(figure: Figure) -> str:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the tables give such a name in full
        figure.savefig(buffer, format="png", dpi=100, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"
