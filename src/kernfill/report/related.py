"""The report's sections on rows that are related: each series with its band, and maps."""

from typing import Any

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.schema import Rows
from kernfill.model.table import TableImputer
from kernfill.numerics.parallel import Resources
from kernfill.report.content import Trace
from kernfill.uncertainty.summary import at_most

_MOST_SERIES, _MOST_MAPS = 12, 6
_MOST_STEPS, _MOST_SITES = 1_500, 20_000
"""More would not show at the page's width."""


def related_sections(imputer: TableImputer, rows: Rows, resources: Resources) -> dict[str, Any]:
    """The fields of a `Report` for a table's time and place."""
    structure, codings = rows.structure, imputer.codings
    if structure.time is None and structure.place is None:
        return {}
    found = imputer.decoder(rows, resources).answers(0.9)
    numeric = [at for at, own in enumerate(codings) if own.space.ordered and len(found[at].places)]
    numeric.sort(key=lambda at: -len(found[at].places))

    def trace(title: str, at: int, shown: Ints, x: Floats, y: Floats | None = None) -> Trace:
        said = np.full((3, len(rows.codes)), np.nan)
        said[:, found[at].places] = found[at].value, found[at].low, found[at].high
        observed, filled, low, high = codings[at].to_values(np.vstack([rows.codes[:, at], said]))[
            :, shown
        ]
        return Trace(title, x[shown], observed, filled, low, high, structure.dated and y is None, y)

    sections: dict[str, Any] = {}
    if (time := structure.time) is not None:
        groups = np.zeros(len(time), int) if structure.groups is None else structure.groups[:, -1]
        counts = {at: np.bincount(groups[found[at].places] + 1)[1:] for at in numeric}
        ranked = {
            at: np.argsort(-own, kind="stable")[: np.count_nonzero(own)]
            for at, own in counts.items()
        }
        # Each column's worst group comes first, so that every column is shown.
        pairs = [(rank, at, own) for at in numeric for rank, own in enumerate(ranked[at])]
        pairs.sort(key=lambda pair: pair[0])
        members = imputer.schema.roles.members
        sections["series"] = []
        for _, at, group in pairs[:_MOST_SERIES]:
            own = np.flatnonzero((groups == group) & np.isfinite(time))
            shown = _stretch(own[np.argsort(time[own], kind="stable")], rows.wanted[:, at])
            name = members[-1][group] if members and group < len(members[-1]) else ()
            sections["series"].append(trace(", ".join([codings[at].name, *name]), at, shown, time))
        total = sum(map(len, ranked.values()))
        sections["series_caption"] = (
            f"These are the {_MOST_SERIES} of the {total:,} series that have the most gaps. "
            * (total > _MOST_SERIES)
            + "Of a long series, the stretch with the most gaps is shown."
        )
    if structure.place is not None:
        shown = at_most(np.flatnonzero(np.isfinite(structure.place).all(axis=1)), _MOST_SITES)
        x, y = structure.place.T[:: -1 if structure.spherical else 1]
        sections["maps"] = [
            trace(codings[at].name, at, shown, x, y[shown]) for at in numeric[:_MOST_MAPS]
        ]
    return sections


def _stretch(ordered: Ints, gaps: Bools) -> Ints:
    """Of rows in the order of time, the run with the most gaps, though at most half is gaps."""
    if len(ordered) <= _MOST_STEPS:
        return ordered
    totals = np.append(0, np.cumsum(gaps[ordered]))
    counts = totals[_MOST_STEPS:] - totals[:-_MOST_STEPS]
    start = int(np.abs(counts - min(counts.max(), _MOST_STEPS // 2)).argmin())
    return ordered[start : start + _MOST_STEPS]
