"""The problem as it is solved: standardised cells, and the form of the kernel between them.

    k(cell, cell') = Σ over terms  weight · Π over the term's axes  exp(−Σ over distances rate · D)
                   + Σ over context terms  weight · [same entity] · exp(−|t − t'| / scale)

One of the distances is 1 between any two different entities, which gives each entity effects of
its own. Weights are kept by name, as logarithms, and the names are part of the file format.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from math import log

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.indices import with_mirror_images
from kernfill.data.observations import Observations
from kernfill.kernels.base import Kernel
from kernfill.learners.low_rank.tiles import part_scales
from kernfill.learners.settings import Settings
from kernfill.learners.similarity.distances import ProfileDistances, pattern_is_informative
from kernfill.numerics.linalg.kronecker import Sample
from kernfill.numerics.solvers.adam import adam
from kernfill.numerics.standardising import standardised
from kernfill.storable import stored

_PILE_SHARE = 0.01  # of the values; fewer may share an extreme by rounding alone
Weights = dict[str, float]

RIDGE = "ridge"
RECIPROCITY = "reciprocity"
IDENTITY = "itself"
# Each further scale, and each further term over all axes, costs one more product.
_CONTEXT_SCALES, _MOST_FULL_TERMS = 4, 3
_PRIOR_VARIANCE = 4.0  # of a log-weight about its start: so weak that it guards only tiny relations


@stored("least_squares.scaling")
@dataclass(frozen=True, eq=False)
class Scaling:
    """Centres embedded values, and gives each part of a value an equal share of a variance of 1."""

    centre: Floats
    scale: Floats
    low: Floats
    high: Floats
    """Where many numbers pile up at their extreme, nothing lies past it. Elsewhere, infinite."""

    @classmethod
    def of(cls, observed: Observations) -> "Scaling":
        embedded = observed.space.embed(observed.codes).astype(np.float64)
        centre, scale = part_scales(observed.space, embedded)
        scale = np.where(scale > 0, scale * np.sqrt(len(observed.space.scalars)), 1.0)
        ordered = np.concatenate([[part.ordered] * part.size for part in observed.space.scalars])
        extremes = np.array([embedded.min(axis=0), embedded.max(axis=0)])
        piled = np.sum(embedded == extremes[:, None], axis=1) > 2 + _PILE_SHARE * len(embedded)
        return cls(centre, scale, *np.where(piled & ordered, extremes, [[-np.inf], [np.inf]]))

    def standardised(self, embedded: Floats) -> Floats:
        return standardised(embedded, self.centre, self.scale)

    def clipped(self, scores: Floats) -> Floats:
        return np.clip(scores, self.standardised(self.low), self.standardised(self.high))

    def restored(self, scores: Floats) -> Floats:
        return np.clip(scores * self.scale + self.centre, self.low, self.high)


@dataclass(frozen=True, eq=False)
class Problem:
    """Observations as they are solved: standardised values, over the entities that have cells.

    A symmetric relation's cells are listed in both orders, which makes its solution so.
    """

    sample: Sample
    values: Floats
    """Cells by channels."""
    context: Floats
    set_of_axis: tuple[int, ...]
    members: tuple[Ints, ...]
    """For each set of entities, those that `sample` counts, in its order."""

    @classmethod
    def of(
        cls, observed: Observations, scaling: Scaling, members: tuple[Ints, ...] | None = None
    ) -> "Problem":
        """Over `members`, without the cells of others; by default, over entities with cells."""
        index, origins = with_mirror_images(observed.cells.index, observed.symmetric)
        listed = observed if origins is None else observed.subset(origins)
        values = scaling.standardised(observed.space.embed(listed.codes))
        context = listed.cells.context
        everyone = tuple(np.arange(len(entities)) for entities in observed.entity_sets)
        whole = cls(Sample(index, observed.shape), values, context, observed.set_of_axis, everyone)
        if members is None:
            members = tuple(np.unique(index[:, axes]) for axes in whole.axes_of_set)
        return whole.among(members)

    def __len__(self) -> int:
        return len(self.sample)

    @cached_property
    def axes_of_set(self) -> tuple[list[int], ...]:
        sets = np.array(self.set_of_axis)
        return tuple(np.flatnonzero(sets == which).tolist() for which in range(len(self.members)))

    def counts(self, which: int) -> Floats:
        """The number of cells of each member of a set."""
        return np.sum([self.sample.counts(axis) for axis in self.axes_of_set[which]], axis=0)

    def shares(self, which: int) -> Floats:
        return self.counts(which) / (len(self) * len(self.axes_of_set[which]))

    def among(self, chosen: tuple[Ints, ...]) -> "Problem":
        """The cells between some entities of each set, given by their positions here."""
        index = np.empty_like(self.sample.index)
        for axis, which in enumerate(self.set_of_axis):
            position = np.full(self.sample.shape[axis], -1)
            position[chosen[which]] = np.arange(len(chosen[which]))
            index[:, axis] = position[self.sample.index[:, axis]]
        kept: Bools = np.asarray((index >= 0).all(axis=1))
        sample = Sample(index[kept], tuple(len(chosen[which]) for which in self.set_of_axis))
        members = tuple(own[some] for own, some in zip(self.members, chosen, strict=True))
        return Problem(sample, self.values[kept], self.context[kept], self.set_of_axis, members)


@stored("least_squares.term")
@dataclass(frozen=True)
class Term:
    """A product of kernels over some axes. It is constant along the others."""

    axes: tuple[int, ...]
    own_axis: int | None = None
    """The axis whose entities start out sharing little in this term."""

    @property
    def name(self) -> str:
        return f"term {self.axes} {self.own_axis}"

    def rate(self, axis: int, distance: str) -> str:
        return f"{self.name}, axis {axis}: {distance}"


@stored("least_squares.context_term")
@dataclass(frozen=True, eq=False)
class ContextTerm:
    """Cells that are near in one context column, and share their entity on `axis`, if any."""

    column: int
    axis: int | None
    scales: Floats

    @property
    def names(self) -> list[str]:
        return [f"context {self.column} {self.axis} {rung}" for rung in range(len(self.scales))]


@stored("least_squares.design")
@dataclass(frozen=True, eq=False)
class Design:
    terms: tuple[Term, ...]
    context_terms: tuple[ContextTerm, ...]
    by_pattern: bool
    """Whether entities are also compared by which cells they have."""
    kernel: Kernel | None
    """The user's kernel between profiles, in place of all learned relational distances."""
    penalty: float | None
    """C, where the user fixed it: the ridge is then 1 / C of the sum of the terms' weights."""
    distances: ProfileDistances = field(default_factory=ProfileDistances)

    @classmethod
    def of(cls, observed: Observations, problem: Problem, settings: Settings) -> "Design":
        axes = tuple(range(len(observed.keys)))
        terms = terms_of(problem.sample.shape, settings)
        context_terms = []
        for column, space in enumerate(observed.context_spaces):
            scales = _scales(problem, column, space.ordered)
            if len(scales):
                context_terms += [ContextTerm(column, axis, scales) for axis in (None, *axes)]
        by_pattern = pattern_is_informative(problem.sample)
        return cls(
            tuple(terms), tuple(context_terms), by_pattern, settings.kernel, settings.penalty
        )

    def factors(self, axes: Sequence[int]) -> Iterator[tuple[Term, int]]:
        """The places in the sum where a kernel on one of these axes stands."""
        return ((term, axis) for term in self.terms for axis in term.axes if axis in axes)

    def start(self, distances_of_axis: Sequence[Sequence[str]]) -> Weights:
        """Much of the variance is taken for noise, and all distances for equally useful."""
        weights = {RIDGE: log(0.4), RECIPROCITY: 0.0}
        for term in self.terms:
            full = len(term.axes) == len(distances_of_axis)
            weights[term.name] = log(0.5 if full else 0.05)
            for axis in term.axes:
                names = distances_of_axis[axis]
                weights |= {term.rate(axis, name): -log(len(names)) for name in names}
                if self.kernel is None:
                    weights[term.rate(axis, IDENTITY)] = log(0.5 if axis == term.own_axis else 0.03)
        for context_term in self.context_terms:
            weights |= dict.fromkeys(context_term.names, log(0.01))
        return weights


def descend(
    gradient: Callable[[Weights], Mapping[str, float]],
    start: Weights,
    prior: Weights,
    steps: int,
    rate: float,
) -> Weights:
    """Adam on a loss plus a Gaussian prior on the weights. A gradient left out is zero."""
    centre = np.array([prior[name] for name in start])

    def slope(point: Floats) -> Floats:
        named = gradient(dict(zip(start, point.tolist(), strict=True)))
        return (point - centre) / _PRIOR_VARIANCE + [named.get(name, 0.0) for name in start]

    found = adam(slope, np.array(list(start.values())), steps, rate)
    return dict(zip(start, found.tolist(), strict=True))


def terms_of(shape: Sequence[int], settings: Settings) -> list[Term]:
    """One for each axis, for each pair of axes, and for all; at `thorough`, several for all."""
    axes = tuple(range(len(shape)))
    if settings.kernel is not None:
        return [Term(axes)]
    terms = [Term((axis,), axis) for axis in axes]
    terms += [Term(pair) for pair in combinations(axes, 2) if len(axes) > 2]
    if settings.effort != "thorough":
        return [*terms, Term(axes)]
    longest = sorted(axes, key=lambda axis: -shape[axis])
    return terms + [Term(axes, axis) for axis in longest[:_MOST_FULL_TERMS]]


def _scales(problem: Problem, column: int, ordered: bool) -> Floats:
    """From the usual gap between an entity's cells, to the spread of the whole column."""
    known = ~np.isnan(problem.context[:, column])
    times = problem.context[known, column]
    if not len(times) or times.min() == times.max():
        return np.zeros(0)
    if not ordered:
        return np.array([0.01])  # so short that different codes are unrelated
    unit = np.abs(times).max()
    shortest = longest = float(np.std(times / unit) * unit)
    for entities in problem.sample.index[known].T:
        order = np.lexsort((times, entities))
        gaps = np.diff(times[order])[np.diff(entities[order]) == 0]
        if gaps.any():
            shortest = min(shortest, float(np.median(gaps[gaps > 0])))
    rungs = min(_CONTEXT_SCALES, 1 + int(log(longest / shortest, 4)))
    return np.geomspace(longest, shortest, rungs)
