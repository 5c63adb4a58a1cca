"""The report's section on random copies: diagnostics by group, and a methods paragraph."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version

import matplotlib
import numpy as np
from matplotlib.axes import Axes

from kernfill.arrays import Floats, Ints
from kernfill.data.coding import Coding
from kernfill.data.column import Column, Fill, Ids, Sheet
from kernfill.model.imputer import Run
from kernfill.model.sensitivity import Drawn
from kernfill.report import figures
from kernfill.report.figures import FILLED, OBSERVED

_MOST_COLUMNS, _MOST_COPIES, _MOST_NAMES = 6, 20, 12
_MOST_LISTED_GROUPS = 16  # More get a point each, in place of a place on the axis.
_METHODS = {
    "low-values": "a selection model, in which a mixture of factor analysers describes the values "
    "and a probit in the value gives the chance of a gap, with parameters refitted for each copy "
    "by a Bayesian bootstrap",
    "multilevel": "a multilevel model with random effects, drawn jointly within each group",
    "series and places": "a model of rows that are near in time or place, drawn jointly along "
    "each gap",
    "table": "kernel-based conditional distributions, calibrated on held-out cells; a row's gaps "
    "were drawn in turn, and each copy drew its own parameters",
    "relation": "a kernel model of the relation, calibrated on held-out cells, with a Gaussian "
    "copula among the cells of one entity",
}


@dataclass(frozen=True)
class DrawsSection:
    image: str
    """Empty where nothing was drawn."""
    by: str
    methods: str


def draws_section(run: Run, drawn: Drawn) -> DrawsSection:
    sheet, codings = run.sheet, {coding.name: coding for coding in run.imputer.codings}
    fills = sorted(drawn.copies[0], key=lambda fill: -len(fill.rows))
    by = _grouping(run, drawn)
    ids = _groups(sheet, list(sheet.names).index(by)) if by else None
    shown = fills[:_MOST_COLUMNS]
    image = ""
    with matplotlib.rc_context(figures.STYLE):
        if shown:
            across = 2 if ids else 3
            figure, panels = figures.panels_for(len(shown) * (2 if ids else 1), across, height=2.4)
            for at, fill in enumerate(shown):
                column = sheet.columns[fill.position]
                own = [
                    next(f for f in copy if f.position == fill.position) for copy in drawn.copies
                ]
                title, observed, copies = _numbers(column, codings.get(column.name), own)
                _distributions(panels[2 * at if ids else at], title, observed, copies)
                if ids:
                    _by_group(panels[2 * at + 1], ids, observed, fill.rows, copies)
                    panels[2 * at + 1].set_title(figures.shortened(f"by {by}", 40))
            image = figures.image_of(figure)
    return DrawsSection(image, by, _methods(run, drawn, fills))


def _grouping(run: Run, drawn: Drawn) -> str:
    """The arms if they are named; else the groups; else the label column with the fewest gaps."""
    sheet, departure = run.sheet, drawn.departure
    gaps = {column.name: int(column.gaps.sum()) for column in sheet.columns}
    labels = [
        coding.name
        for coding in run.imputer.codings
        if coding.space.labelled and 1 < coding.space.size <= _MOST_LISTED_GROUPS
    ]
    named = [name for name in labels if name in (departure.where or "")]
    others = sorted((name for name in labels if name in gaps), key=gaps.__getitem__)
    choices = [*map(str, departure.reference or ()), *named, *drawn.groups, *others]
    return next((name for name in choices if name in gaps), "")


def _groups(sheet: Sheet, position: int) -> Ids:
    """Without the token of a gap, which is no group."""
    ids = sheet.ids(position)
    known = (ids.codes >= 0) & ~sheet.columns[position].gaps
    used = np.unique(ids.codes[known])
    names = tuple(ids.names[at] for at in used)
    return Ids(np.where(known, np.searchsorted(used, ids.codes), -1), names, names)


def _numbers(
    column: Column, coding: Coding | None, fills: Sequence[Fill]
) -> tuple[str, Floats, Floats]:
    """A title, the values (rows,) and the draws (copies, gaps). A label counts as yes or no."""
    observed, copies = column.values, np.array([fill.values for fill in fills[:_MOST_COPIES]])
    if coding is not None:
        observed = np.where(np.isnan(coding.encode(column)), np.nan, observed)
    if fills[0].holds != "text":
        return column.name, observed, copies.astype(float)
    texts = copies.astype(str)
    labels, counts = np.unique(texts, return_counts=True)
    label = labels[counts.argmax()]
    same = [at for at, own in enumerate(column.labels) if str(own) == label]
    observed = np.where(np.isnan(observed), np.nan, np.isin(observed, same))
    return f"{column.name} = {label}", observed, 1.0 * (texts == label)


def _distributions(panel: Axes, title: str, observed: Floats, copies: Floats) -> None:
    """Shares of yes; or cumulative, which needs no bins and suits a few draws as well as many."""
    seen = observed[np.isfinite(observed)]
    if len(seen) and np.isin(seen, (0, 1)).all() and np.isin(copies, (0, 1)).all():
        yes = [seen.mean(), *copies.mean(axis=1)]
        panel.bar(range(len(yes)), yes, color=[OBSERVED, *[FILLED] * len(copies)])
        panel.set(title=figures.shortened(title, 40), ylabel="share", xticks=[])
        return
    for sample, colour, width in [*((own, FILLED, 0.6) for own in copies), (observed, OBSERVED, 2)]:
        if len(values := sample[np.isfinite(sample)]):
            shares = np.linspace(0, 1, min(len(values), 400) + 1)
            heights = np.quantile(values, shares, method="inverted_cdf")
            panel.step(heights, shares, where="post", color=colour, linewidth=width)
    panel.set(title=figures.shortened(title, 40), ylabel="share at or below")


def _by_group(panel: Axes, ids: Ids, observed: Floats, rows: Ints, copies: Floats) -> None:
    def means(groups: Ints, values: Floats) -> Floats:
        known = (groups >= 0) & np.isfinite(values)
        counts = np.bincount(groups[known], minlength=len(ids.names))
        sums = np.bincount(groups[known], values[known], len(ids.names))
        return np.where(counts > 0, sums / np.maximum(counts, 1), np.nan)

    seen = means(ids.codes, observed)
    drawn = np.array([means(ids.codes[rows], own) for own in copies])
    if len(seen) <= _MOST_LISTED_GROUPS:
        places = np.arange(len(seen))
        panel.plot(places + 0.12, drawn.T, ".", color=FILLED, alpha=0.5)
        panel.plot(places - 0.12, seen, "o", color=OBSERVED)
        panel.set_xticks(places, [figures.shortened(name, 10) for name in ids.names])
        panel.tick_params("x", rotation=35 if len(seen) > 5 else 0)
        panel.set(ylabel="mean", xlim=(-0.6, len(seen) - 0.4))
    elif np.isfinite(seen + drawn[0]).any():
        panel.plot(seen, drawn[:5].T, ".", color=FILLED, alpha=0.3, markersize=4)
        panel.plot(*[[np.nanmin(seen), np.nanmax(seen)]] * 2, color=OBSERVED, linestyle=":")
        panel.set(xlabel="a group's observed mean", ylabel="the mean of its draws")
    else:
        # Whole groups are missing, so no group has both.
        _distributions(panel, "", seen, drawn)
        panel.set(xlabel="a group's mean")


def _methods(run: Run, drawn: Drawn, fills: Sequence[Fill]) -> str:
    sheet, imputer, departure = run.sheet, run.imputer, drawn.departure
    rows = int(np.sum(~sheet.blank_rows))
    incomplete = len(np.unique(np.concatenate([np.arange(0), *(fill.rows for fill in fills)])))
    shares = [f"{sheet.names[own.position]} ({len(own.rows) / rows:.1%})" for own in fills]
    if not fills:
        return f"None of the {rows:,} rows had a missing value that could be imputed."
    learner = imputer.validated.learner
    method = _METHODS.get(learner, _METHODS[imputer.shape])
    sentences = [
        f"Of {rows:,} rows, {incomplete:,} ({incomplete / rows:.1%}) had missing values, in "
        f"{_listed(shares)}.",
        f"We created {len(drawn.copies):,} imputed data sets with kernfill {version('kernfill')} "
        f"(seed {imputer.seed}), using {method}.",
        f"The imputation model included {_listed([coding.name for coding in imputer.codings])}"
        + (f", with rows grouped by {_listed(drawn.groups)}." if drawn.groups else "."),
        "Numbers were assumed to be missing more often the lower they were."
        if learner == "low-values"
        else "Values were assumed to be missing at random"
        + (", except as follows." if departure.shifts or departure.reference else "."),
    ]
    for name, level in (departure.reference or {}).items():
        sentences.append(
            f"After dropout, subjects were imputed as if their {name} were {level} (jump to "
            "reference; Carpenter et al., 2013)."
        )
    where = f" in rows where {departure.where}" if departure.where else ""
    labelled = {coding.name for coding in imputer.codings if coding.space.labelled}
    for name, given in (departure.shifts[0] if departure.shifts else {}).items():
        for label, delta in given.items() if isinstance(given, Mapping) else [(None, given)]:
            what = f"log odds of {name}" if name in labelled else f"values of {name}"
            what += "" if label is None else f" = {label}"
            sentences.append(f"The imputed {what} were shifted by {delta:g}{where}.")
    sentences.append("Each data set was analysed alike, and results were pooled by Rubin's rules.")
    return " ".join(sentences)


def _listed(names: Sequence[str]) -> str:
    shown = list(names[:_MOST_NAMES])
    shown += [f"{len(names) - _MOST_NAMES:,} more"] if names[_MOST_NAMES:] else []
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))
