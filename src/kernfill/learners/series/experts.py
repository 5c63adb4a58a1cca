"""Chains of smoothers, each of which works on what the one before leaves unexplained.

Time then series learns from the surprises of the other series at the same step. Series then time is
a regression on the others, whose error drifts. Seasons and places enter the chains the same way.
The end of a chain is an expert: a candidate for every cell, which the gate then weighs.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from kernfill.arrays import Floats
from kernfill.data.structure import Structure
from kernfill.learners.series.across import AcrossFrequencies, AcrossSeries
from kernfill.learners.series.channels import Channel, unwarped_values
from kernfill.learners.series.folds import AcrossFolds, Analogues, FoldedSpectrum
from kernfill.learners.series.layout import Chart, Frame, Layout
from kernfill.learners.series.plan import Budget
from kernfill.learners.series.seasons import find_leads, find_periods
from kernfill.learners.series.smoothers import AlongTime, OverMap, Profile, Smoother, Unbent
from kernfill.numerics.parallel import Resources
from kernfill.storable import stored

_LEAST_GROUPS_FOR_A_PROFILE = 8
_STRONG_SEASON = 0.25
"""The share of variance in a period's profile from which its cycles are worth comparing."""
_LEAST_LINES_A_FOLD = 200
_LEAST_STEPS_FOR_A_SPECTRUM = 100
_LEAST_STEPS_FOR_ANALOGUES, _MOST_SERIES_FOR_ANALOGUES = 1000, 12
"""Among more series, the others tell more of an outage than its own surroundings do."""
_MOST_FOLDED_CELLS = 500_000
_FEW_SERIES = 4


@dataclass(frozen=True, eq=False)
class Opinion:
    """A chain's prediction of every cell (series, positions) from the others."""

    mean: Floats
    variance: Floats | None = None
    knows_variance: bool = False
    """False if the last smoother had none of its own."""

    def residuals(self, values: Floats) -> Floats:
        left = values - self.mean
        return left if self.variance is None else left / np.sqrt(self.variance)

    def unstacked(self) -> list["Opinion"]:
        return [replace(self, mean=own) for own in self.mean.reshape(-1, *self.mean.shape[-2:])]

    def then(self, mean: Floats, variance: Floats | None) -> "Opinion":
        """With a smoother's answer for the residuals, whose arrays it takes over."""
        if self.variance is not None:
            mean *= np.sqrt(self.variance)
        mean += self.mean
        if variance is None:
            return Opinion(mean, self.variance)
        if self.variance is not None:
            variance *= self.variance
        return Opinion(mean, np.maximum(variance, 1e-20, dtype=np.float32), True)


_NOTHING = Opinion(np.zeros((1, 1)))


@stored("series.link")
@dataclass(frozen=True, eq=False)
class Link:
    name: str
    after: str | None
    """The link whose residuals it takes, or None for the values themselves."""
    smoother: Smoother
    is_expert: bool
    causal: bool


@stored("series.experts")
@dataclass(frozen=True, eq=False)
class Experts:
    links: tuple[Link, ...]
    periods: tuple[float, ...]

    def __getitem__(self, name: str) -> Smoother | None:
        return next((link.smoother for link in self.links if link.name == name), None)

    def opinions(
        self, values: Floats, layout: Layout, past_only: bool, resources: Resources
    ) -> list[Opinion]:
        return self._run(values, layout, past_only, resources, refit=False)[1]

    def refitted(
        self, values: Floats, layout: Layout, resources: Resources
    ) -> tuple["Experts", list[Opinion]]:
        """The experts as they would be had they seen only `values`, and their opinions."""
        return self._run(values, layout, False, resources, refit=True)

    def _run(
        self, values: Floats, layout: Layout, past_only: bool, resources: Resources, refit: bool
    ) -> tuple["Experts", list[Opinion]]:
        links = [link for link in self.links if link.causal or not past_only]
        found: dict[str | None, Opinion] = {None: _NOTHING}
        for at, link in enumerate(links):
            before = found[link.after]
            left = before.residuals(values)
            if refit:
                links[at] = replace(link, smoother=link.smoother.refitted(left, layout, resources))
            found[link.name] = before.then(
                *links[at].smoother.smooth(left, layout, past_only, resources)
            )
            needed = {later.after for later in links[at + 1 :]}
            needed |= {own.name for own in links if own.is_expert}
            found = {name: own for name, own in found.items() if name in needed}
        experts = [own for link in links if link.is_expert for own in found[link.name].unstacked()]
        return replace(self, links=tuple(links)), experts


Fit = Callable[[Floats], Smoother]


class _Builder:
    """Fits links one after another. An opinion is worked out only if a later link needs it."""

    def __init__(self, values: Floats, layout: Layout, resources: Resources) -> None:
        self.links: dict[str, Link] = {}
        self._values, self._layout, self.resources = values, layout, resources
        self._opinions: dict[str | None, Opinion] = {None: _NOTHING}

    def add(
        self, name: str, after: str | None, fit: Fit, *, expert: bool = True, causal: bool = True
    ) -> str:
        smoother = fit(self.residuals(after))
        causal &= smoother.causal and (after is None or self.links[after].causal)
        self.links[name] = Link(name, after, smoother, expert, causal)
        return name

    def residuals(self, name: str | None) -> Floats:
        if name is not None and name not in self._opinions:
            link = self.links[name]
            left = self.residuals(link.after)
            smoothed = link.smoother.smooth(left, self._layout, False, self.resources)
            self._opinions[name] = self._opinions[link.after].then(*smoothed)
        return self._opinions[name].residuals(self._values)


def fit_experts(
    values: Floats,
    layout: Layout,
    frame: Frame,
    structure: Structure,
    channels: tuple[Channel, ...],
    budget: Budget,
    resources: Resources,
) -> Experts:
    """The chains that this layout allows, fitted to the warped `values` (series, positions)."""
    chains, several = _Builder(values, layout, resources), len(values) > 1
    along = partial(AlongTime.fit, layout=layout, resources=resources)
    over = partial(OverMap.fit, layout=layout, resources=resources)
    stations = _stations(structure, channels)

    def fitted(smoother: Smoother) -> Fit:
        return lambda left: smoother.refitted(left, layout, resources)

    across, periods = fitted(AcrossSeries((), stations)), tuple[float, ...]()
    base: str | None = None
    if frame.clock is not None:
        periods = find_periods(values, layout, frame.clock.step if structure.dated else None)
        shared = (None,) if len(layout.bounds) > _LEAST_GROUPS_FOR_A_PROFILE else ()
        for period in (*periods, *shared):
            profile = partial(Profile.fit, layout=layout, period=period)
            base = chains.add(f"profile {period}", base, profile, expert=False)
        chains.add("time", base, along)
        if several:
            chains.add("time, series", "time", across)
    if several:
        even = frame.clock is not None and frame.clock.even
        leads = find_leads(chains.residuals(base), layout) if even else ()
        chains.add("series", base, fitted(AcrossSeries(leads, stations)))
    if frame.clock is not None:
        if several:
            chains.add("series, time", "series", along)
        for name, smoother in _second_axes(chains, values, layout, periods, channels):
            chains.add(name, None, smoother, expert=False)
            chains.add(f"{name}, time", name, along, expert=len(values) <= _FEW_SERIES)
            if several:
                chains.add(f"{name}, time, series", f"{name}, time", across)
            if name.startswith("cycles"):
                chains.add(f"time, {name}", "time", smoother)
        if "like groups" in chains.links:
            chains.add("time, like groups", "time", lambda _: AcrossFolds(None))
        if "like cycles" in chains.links and values.size <= _MOST_FOLDED_CELLS:
            for name, folded in _folded_spectra(periods[0], channels, budget):
                chains.add(name, None, fitted(folded))
        if frame.clock.even and layout.span >= _LEAST_STEPS_FOR_A_SPECTRUM:
            chains.add(
                "spectrum", base, fitted(AcrossFrequencies(budget.spectrum_rounds, budget.seed))
            )
        long = layout.span >= _LEAST_STEPS_FOR_ANALOGUES
        if frame.clock.even and long and len(values) <= _MOST_SERIES_FOR_ANALOGUES:
            chains.add("analogues", None, fitted(Analogues(min(periods, default=None))))
    if frame.chart is not None:
        chains.add("place", base, over, causal=frame.stations)
        if frame.clock is None and any(own.power < 1 for own in channels):
            kriging = over(unwarped_values(channels, values))
            chains.add("unbent place", None, lambda _: Unbent(kriging, channels, False))
        if several:
            chains.add("place, series", "place", across)
            chains.add("series, place", "series", over, causal=frame.stations)
        if frame.clock is not None:
            chains.add("place, time", "place", along)
            chains.add("time, place", "time", over, causal=frame.stations)
    return Experts(tuple(chains.links.values()), periods)


def _second_axes(
    chains: _Builder,
    values: Floats,
    layout: Layout,
    periods: tuple[float, ...],
    channels: tuple[Channel, ...],
) -> Iterator[tuple[str, Fit]]:
    """The other ways in which the rows line up: by cycle, and by group."""
    groups = len(layout.bounds) - 1
    if len(values) <= _FEW_SERIES:
        for period in periods:
            yield (
                f"cycles {period}",
                partial(AlongTime.fit, layout=layout, resources=chains.resources, period=period),
            )
    if periods and periods[0] * groups * len(values) >= _LEAST_LINES_A_FOLD:
        left = np.nanvar(chains.residuals(f"profile {periods[0]}")) / np.nanvar(values)
        if left < 1 - _STRONG_SEASON:
            yield "like cycles", lambda _: Unbent(AcrossFolds(periods[0]), channels, True)
    times = len(np.unique(np.rint(layout.time)))
    if groups > 1 and len(layout) > 1.5 * times and times >= 4 * min(groups, 32):
        yield "like groups", lambda _: AcrossFolds(None)


def _folded_spectra(
    period: float, channels: tuple[Channel, ...], budget: Budget
) -> Iterator[tuple[str, Smoother]]:
    """A busy day is a multiple of a usual one on the plain scale; noise is even on the warped."""
    zeros = np.array([own.warped(np.array([own.zero])) for own in channels])
    rounds = max(budget.spectrum_rounds // 2, 3)
    yield "folded spectrum", FoldedSpectrum(period, zeros, rounds, by_noise=False)
    if len(channels) > 1 or channels[0].power < 1:
        plain = FoldedSpectrum(period, np.zeros_like(zeros), rounds, by_noise=True)
        yield "unbent folded spectrum", Unbent(plain, channels, True)


def _stations(structure: Structure, channels: tuple[Channel, ...]) -> Floats | None:
    if structure.column_places is None:
        return None
    places = structure.column_places[[channel.column for channel in channels]]
    if np.sum(~np.isnan(places).any(axis=1)) < 3:
        return None
    return Chart.of(places, structure.spherical).points(places)
