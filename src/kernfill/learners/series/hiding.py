"""Hiding observed cells the way that the gaps are missing, and in the other ways that gaps come.

The gate learns from all the hidden cells, so that a later file may have gaps of any kind. Grades
and intervals come from a selection of them that is as far from observations as the gaps are.
Masks are columns by positions.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import cKDTree

from kernfill.arrays import Bools, Floats, Ints
from kernfill.learners.series.layout import Layout

_SINGLE, _IMITATED, _OTHER = 0.04, 0.07, 0.01
"""The shares hidden in one round: alone, like the gaps, and in each other way. More would give
more examples, but of a harder task than the real one."""
HIDDEN_SHARE = _SINGLE + _IMITATED + 2 * _OTHER
_LONGEST_OUTAGE, _LONGEST_BLACKOUT = 256, 48
_MOST_GAPS_LOOKED_AT = 5000
_DISTANCES = 16
_STRATA = 3 * _DISTANCES
_LEAST_KEPT = 40
_UNLIKE = 0.25
"""What a hidden cell of another kind than the gaps still counts: a later file may have such."""
_REPETITION = 0.7
"""At 0 the gate would learn each long outage by heart; at 1, one counts as a single cell does."""


@dataclass(frozen=True, eq=False)
class Runs:
    """The unbroken runs of gaps in each column. Those that begin together are one outage."""

    columns: Ints
    lengths: Ints
    times: Floats
    """When each begins."""
    opens: Bools
    closes: Bools
    """Whether it touches the beginning or the end of its group."""
    outages: Ints
    """Rising."""

    @classmethod
    def of(cls, gaps: Bools, layout: Layout) -> "Runs":
        first = np.isinf(layout.intervals)
        last = np.roll(first, -1)
        begins = gaps & (first | ~np.roll(gaps, 1, axis=1))
        columns, starts = np.nonzero(begins)
        ends = np.nonzero(gaps & (last | ~np.roll(gaps, -1, axis=1)))[1]
        together = begins.sum(axis=0)
        joint = together > max(1, together.mean() + 4 * np.sqrt(together.mean()))
        keys = np.where(joint[starts], starts, len(layout) + np.arange(len(starts)))
        order = np.argsort(keys, kind="stable")
        columns, starts, ends = columns[order], starts[order], ends[order]
        outages = np.unique(keys[order], return_inverse=True)[1]
        return cls(
            columns, ends - starts + 1, layout.time[starts], first[starts], last[ends], outages
        )

    def hide(
        self, columns: int, layout: Layout, period: float | None, rng: np.random.Generator
    ) -> Bools:
        """Some of these runs moved elsewhere, and single cells, outages, blackouts and ends."""
        hidden = rng.random((columns, len(layout)), np.float32) < _SINGLE
        hidden |= self._moved(columns, layout, period, rng)
        for longest, width in ((_LONGEST_OUTAGE, 1), (_LONGEST_BLACKOUT, columns)):
            reach = np.log(np.clip(len(layout) / 10, 2, min(longest, max(layout.span, 2))))
            count = rng.poisson(_OTHER * hidden.size / width * reach / np.expm1(reach))
            lengths = np.ceil(np.exp(reach * rng.random(count))).astype(np.intp)
            anchors = rng.integers(len(layout), size=count)
            groups = layout.groups[anchors]
            # A few lie at an end of their group, where fills must reach out.
            side = rng.random(count) * max(8, count / len(layout.bounds))
            starts = np.select(
                [side < 0.3, side < 1],
                [layout.bounds[groups], layout.bounds[groups + 1] - lengths],
                anchors,
            )
            lines = columns // width
            hidden |= _painted(
                lines, rng.integers(lines, size=count), starts, lengths, groups, layout
            )
        return hidden

    def _moved(
        self, columns: int, layout: Layout, period: float | None, rng: np.random.Generator
    ) -> Bools:
        if not len(self.lengths):
            return rng.random((columns, len(layout))) < _IMITATED / 2
        lengths = np.minimum(self.lengths, max(1, len(layout) // 8))
        sizes = np.bincount(self.outages)
        wanted = _IMITATED * columns * len(layout) * len(sizes) / lengths.sum()
        chosen = rng.integers(len(sizes), size=max(1, int(wanted + rng.random())))
        copy = np.repeat(np.arange(len(chosen)), sizes[chosen])
        runs = np.arange(len(copy)) + (np.cumsum(sizes)[chosen] - np.cumsum(sizes[chosen]))[copy]
        lengths = lengths[runs]
        starts: Ints = rng.integers(len(layout), size=len(chosen))[copy]
        groups = layout.groups[starts]
        if period is not None:
            cycles = np.rint((layout.time[starts] - self.times[runs]) / period)
            starts = layout.at(groups, self.times[runs] + cycles * period - 0.4)
        # Among few groups, the ends are the gaps' own: there is no other end to move them to.
        if len(layout.bounds) > 8:
            starts = np.where(self.closes[runs], layout.bounds[groups + 1] - lengths, starts)
            starts = np.where(self.opens[runs], layout.bounds[groups], starts)
        else:
            inward = (self.opens | self.closes)[runs] & (np.arange(len(chosen)) % 8 == 0)[copy]
            edge = np.where(
                self.opens[runs], layout.bounds[groups], layout.bounds[groups + 1] - 2 * lengths
            )
            starts, lengths = np.where(inward, edge, starts), np.where(inward, 2 * lengths, lengths)
        turns = rng.integers(columns, size=len(chosen)) * (rng.random(len(chosen)) < 0.4)
        return _painted(
            columns, (self.columns[runs] + turns[copy]) % columns, starts, lengths, groups, layout
        )


@dataclass(frozen=True, eq=False)
class Holes:
    """Some gaps on a map: how far each is from an observed site, and what its row lacks."""

    radii: Floats
    lacking: Bools
    """Columns by these gaps."""

    @classmethod
    def of(cls, gaps: Bools, layout: Layout) -> "Holes":
        radii: list[Floats] = [np.zeros(0)]
        lacking = [gaps[:, :0]]
        stride = 1 + int(gaps.sum()) // _MOST_GAPS_LOOKED_AT
        for own in gaps:
            rows = np.flatnonzero(own)[::stride]
            distances = layout.neighbours(~own, rows).distances[:, 0]
            radii.append(distances[np.isfinite(distances)])
            lacking.append(gaps[:, rows[np.isfinite(distances)]])
        return cls(np.concatenate(radii), np.hstack(lacking))

    def hide(
        self, columns: int, layout: Layout, period: float | None, rng: np.random.Generator
    ) -> Bools:
        """Discs as wide as these gaps' distances, and single cells and discs of any width."""
        assert layout.points is not None
        points, tree = layout.points, cKDTree(layout.points)
        hidden = rng.random((columns, len(layout))) < _SINGLE
        count = max(8, len(layout) // 8)
        centres = points[rng.integers(len(layout), size=(2, count))]
        sites = np.exp(rng.random(count) * np.log(np.clip(len(layout) / 25, 1, _LONGEST_OUTAGE)))
        reach = tree.query(centres[0, :64], [min(8, len(layout))])[0]
        radii = np.median(reach) * np.sqrt(sites / 8)
        lacking = (np.arange(columns)[:, None] == rng.integers(columns, size=count)) | (
            rng.random(count) < 0.5
        )
        ways = [(radii, lacking, 2 * _OTHER)]
        if len(self.radii):
            # A hole is about twice as wide as its cells are deep, but a lone gap is no hole.
            some = rng.integers(len(self.radii), size=count)
            ways.append(
                (self.radii[some] * rng.uniform(0.5, 2, count), self.lacking[:, some], _IMITATED)
            )
        for middles, (radii, lacking, share) in zip(centres, ways, strict=False):
            left = share * len(layout)
            for centre, radius, own in zip(middles, radii, lacking.T, strict=True):
                inside = np.array(tree.query_ball_point(centre, radius), np.intp)
                if len(inside) <= len(layout) / 4:
                    hidden[np.ix_(own, inside)] = True
                    left -= len(inside) * own.sum() / max(lacking.any(axis=1).sum(), 1)
                if left <= 0:
                    break
        return hidden


def strata(gaps: Bools, column: int, rows: Ints, layout: Layout, unit: float) -> Ints:
    """How hard these gaps of a column are: by distance in `unit`s, and how empty the row is."""
    distances = layout.neighbours(~gaps[column], rows).distances[:, :2].min(axis=1)
    octaves = np.log2(np.clip(distances / unit, 1, 2.0 ** (_DISTANCES - 1)))
    if not layout.along_time:
        octaves = np.minimum(2 * octaves, _DISTANCES - 1)
    empty = (gaps[:, rows].sum(axis=0) - 1) / max(len(gaps) - 1, 1)
    found: Ints = np.ceil(octaves - 0.1).astype(np.intp) * 3 + (empty > 0.6) + (empty > 0.9)
    return found


def novelty(found: Ints) -> Floats:
    """Of hidden cells in these strata. Those deep in an outage mostly repeat their neighbours."""
    shares: Floats = 2.0 ** (-_REPETITION * (found // 3))
    return shares


def likeness(found: Ints, wanted: Floats) -> Floats:
    """Weights of mean about 1 that bring hidden cells' strata near the `wanted` proportions."""
    counts = np.bincount(found, minlength=_STRATA) + _LEAST_KEPT / 4
    ratios = wanted / wanted.sum() * len(found) / counts
    weights: Floats = _UNLIKE + (1 - _UNLIKE) * ratios[found]
    return weights


def gap_strata(gaps: Bools, layout: Layout, unit: float) -> Floats:
    """Columns by strata: each column's gaps. One with few is expected to be like the others."""
    counts = np.zeros((len(gaps), _STRATA))
    for column, own in enumerate(gaps):
        rows = np.flatnonzero(own)
        rows = rows[np.random.default_rng(0).permutation(len(rows))[:_MOST_GAPS_LOOKED_AT]]
        counts[column] = np.bincount(strata(gaps, column, rows, layout, unit), minlength=_STRATA)
    if not counts.any():
        return counts + 1
    shared: Floats = counts + 3 * counts.sum(axis=0) / counts.sum()
    return shared


def mostly_lone(counts: Floats, layout: Layout) -> bool:
    """Whether the gaps in these `gap_strata` lie next to observations."""
    near = 3 * (2 if layout.along_time else 4)
    return bool(counts[:, :near].sum() > 0.8 * counts.sum())


def like_the_gaps(rows: Ints, found: Ints, wanted: Floats, rng: np.random.Generator) -> Ints:
    """Rejection sampling among hidden cells, whose strata are `found`. A row is kept only once."""
    if not len(rows):
        return rows
    counts = np.bincount(found, minlength=_STRATA)
    # Gaps of a kind that was never hidden count for the nearest kind that was.
    present = np.flatnonzero(counts)
    apart = np.abs(np.arange(_STRATA)[:, None] // 3 - present // 3) + np.abs(
        np.arange(_STRATA)[:, None] % 3 - present % 3
    )
    wanted = np.bincount(present[apart.argmin(axis=1)], wanted, _STRATA).astype(float)
    ratios = wanted / np.maximum(counts, 1)
    # The scarcest tenth of what is wanted may fall short, rather than thin out all the rest.
    rising = np.argsort(ratios)
    ceiling = ratios[rising][np.searchsorted(np.cumsum(wanted[rising]), 0.9 * wanted.sum())]
    draws = rng.random(len(rows)) * ceiling / (ratios[found] + 1e-9 * ceiling)
    order = np.argsort(draws)
    order = order[np.sort(np.unique(rows[order], return_index=True)[1])]
    return order[: max(_LEAST_KEPT, int(np.sum(draws[order] < 1)))]


def _painted(
    lines: int, line: Ints, starts: Ints, lengths: Ints, groups: Ints, layout: Layout
) -> Bools:
    """Lines by positions: these runs, each cut off at the ends of its group."""
    marks = np.zeros((lines, len(layout) + 1), np.int32)
    for edge, sign in ((starts, 1), (starts + lengths, -1)):
        np.add.at(
            marks, (line, np.clip(edge, layout.bounds[groups], layout.bounds[groups + 1])), sign
        )
    return np.cumsum(marks[:, :-1], axis=1) > 0
