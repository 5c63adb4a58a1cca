"""Alternating least squares between the axes, with every penalty learned on the way.

Each entity has a vector of length `rank`, and a cell's targets are

    y = W (u_a ∘ v_b ∘ ...) + noise,    u_a ~ N(B'f_a, Σ),    and likewise on each axis.

Given the columns, each row is a Gaussian process with the kernel k(b, b') = v_b'Σv_b', of low rank,
and the reverse. A sweep solves the kernel ridge regression of every row, then of every column.
Each carries the uncertainty of the other side into its Gram matrix, and Σ, B and the noise move to
their likeliest values. That is variational Bayes: coordinate ascent on

    E_q[log p(y, u, v, ...)] + entropy(q),    q = Π q(u_a) Π q(v_b) ...

A row's posterior depends only on its own cells and on the columns. So it is solved afresh where
its tile lies, used at once, and dropped; only sums over columns leave a block.
"""

from dataclasses import dataclass, replace
from itertools import combinations, cycle, islice

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.learners.low_rank.posterior import Likelihood, Posteriors, Prior, statistics_of
from kernfill.learners.low_rank.tiles import TILE_ROWS, Axes, Tile
from kernfill.learners.low_rank.tiling import Block, Blocks
from kernfill.numerics.linalg.moments import Packing, add_moments
from kernfill.numerics.parallel import Resources

SolvedAxis = tuple[Posteriors, Floats, Floats]
"""The posteriors of an axis's entities, its metric, and the mean of E[uu'] over the cells."""

_FIRST_NOISE = 0.4  # of the variance: with less, the first sweeps would fit noise
# Below this, float32 sums would be too coarse for the systems that they define.
_LEAST_NOISE = 1e-3


@dataclass(frozen=True, eq=False)
class State:
    """All that a block needs for a sweep. Its size does not grow with the rows or the cells."""

    axes: Axes
    likelihood: Likelihood
    priors: tuple[Prior, ...]
    first_priors: tuple[Prior, ...]
    columns: Floats
    """The posterior moments of the columns."""
    learns_noise: bool


def first_state(
    axes: Axes, packing: Packing, widths: list[int], noise: float | None, rng: np.random.Generator
) -> State:
    """`widths` are each axis's number of features. A given `noise` is not learned."""
    # Components by axes: along which axes each varies at the start; along others it starts near 1.
    # Biases come first, then pairs of axes and all axes in turn.
    every = range(len(axes.shape))
    copies = max(1, min(packing.outputs, packing.rank // (3 * len(every))))
    biases = [(axis,) for axis in every] * copies
    together = islice(cycle([*combinations(every, 2), tuple(every)]), packing.rank - len(biases))
    roles = np.array([np.isin(every, role) for role in (*biases, *together)])
    is_bias = roles.sum(axis=1) == 1
    priors = tuple(Prior.first(roles, axis, count) for axis, count in enumerate(widths))
    means = []
    for axis in axes.column_axes:
        deviations = np.sqrt(np.diag(priors[axis].covariance)) * (roles[:, axis] & ~is_bias)
        draws = rng.normal(size=(axes.shape[axis], packing.rank))
        means.append(priors[axis].coefficients[0] + draws * deviations)
    readout = np.ones((1, packing.rank))
    if packing.outputs > 1:
        readout = rng.normal(size=(packing.outputs, packing.rank))
        leading = np.eye(packing.outputs, copies)
        readout[:, is_bias] = leading.repeat(len(axes.shape), axis=1) * np.sqrt(packing.outputs)
    readout = readout.astype(np.float32)
    first_noise = _FIRST_NOISE if noise is None else max(noise, _LEAST_NOISE)
    likelihood = Likelihood(readout, packing.packed(readout.T @ readout), first_noise)
    columns = packing.moments(np.vstack(means), np.zeros(packing.triangle, np.float32))
    return State(axes, likelihood, priors, priors, columns, noise is None)


@dataclass(frozen=True, eq=False)
class _Summary:
    sums: Floats
    statistics: Floats

    def joined(self, other: "_Summary") -> "_Summary":
        """In the room of this one's sums, which are large."""
        sums = np.add(self.sums, other.sums, out=self.sums)
        return _Summary(sums, self.statistics + other.statistics)


def update_axis(
    held: Blocks,
    state: State,
    axis: int,
    features: Floats,
    counts: Ints,
    boost: float,
    resources: Resources,
) -> tuple[State, Floats]:
    """Solve the rows, then one column axis. Returns its entities' squared errors too.

    On a sample, the columns count each cell `boost` times. Otherwise the priors would shut down
    components that only all the cells can support, and later sweeps would not revive them.
    """
    axes, likelihood = state.axes, state.likelihood
    packing = likelihood.packing
    summary = held.ask(_summarise, (state, axis), _Summary.joined)
    sums = summary.sums
    sums *= np.float32(boost)
    columns = packing.zero_moments(len(state.columns))
    columns[:] = state.columns
    moments, errors = columns[axes.place(axis)], np.empty(len(counts))

    def solve(start: int) -> Floats:
        at = slice(start, start + TILE_ROWS)
        moments[at], errors[at] = likelihood.solve(sums[at], features[at], prior)
        return statistics_of(packing, features[at], moments[at], counts[at] > 0)

    prior = state.priors[axis]
    own = np.sum(resources.map(solve, range(0, len(counts), TILE_ROWS)), axis=0)
    priors = list(state.priors)
    for at, statistics in (axes.row_axis, summary.statistics), (axis, own):
        priors[at] = priors[at].learned(statistics, state.first_priors[at])
    likelihood = likelihood.with_readout_learned(sums, moments)
    if state.learns_noise:
        # One cell's worth of the first guess keeps a fit to very few cells from claiming no noise.
        noise = (errors.sum() / boost / packing.outputs + _FIRST_NOISE) / (counts.sum() + 1)
        likelihood = replace(likelihood, noise=max(float(noise), _LEAST_NOISE))
    return replace(state, likelihood=likelihood, priors=tuple(priors), columns=columns), errors


def posteriors(
    held: Blocks, state: State, counts: list[Ints], errors: dict[int, Floats]
) -> list[SolvedAxis]:
    axes, likelihood, packing = state.axes, state.likelihood, state.likelihood.packing
    moments = {axis: state.columns[axes.place(axis)] for axis in axes.column_axes}
    cells = max(counts[0].sum(), 1)
    seconds = {
        axis: (counts[axis] / cells).astype(np.float32) @ packing.second(rows)
        for axis, rows in moments.items()
    }

    def metric(axis: int) -> Floats:
        """The mean Gram matrix of a cell, taking the other axes as independent."""
        others = np.prod([second for other, second in seconds.items() if other != axis], axis=0)
        return packing.unpacked(others * likelihood.readout_gram / packing.outputs)

    parts = held.ask(_row_posteriors, (state, metric(axes.row_axis)))
    parts.sort(key=lambda part: part[0].start)
    seconds[axes.row_axis] = np.sum([part[2] for part in parts], axis=0) / cells
    found = {axes.row_axis: Posteriors.zeros(axes.rows, packing.rank)}
    while parts:
        found[axes.row_axis].put(*parts.pop()[:2])
    for axis, rows in moments.items():
        found[axis] = Posteriors.of(likelihood, rows, errors[axis], counts[axis], metric(axis))
    return [(found[axis], metric(axis), packing.unpacked(seconds[axis])) for axis in sorted(found)]


def _solve_rows(tile: Tile, features: Floats, state: State) -> tuple[Floats, Floats]:
    packing = state.likelihood.packing
    sums = packing.zero_sums(len(features))
    first, rest = (state.columns, tile.columns[0]), (state.columns, tile.columns[1:])
    add_moments(sums, tile.rows, first, rest, tile.targets, packing.mean_start)
    return state.likelihood.solve(sums, features, state.priors[state.axes.row_axis])


def _summarise(block: Block, _: None, shared: tuple[State, int]) -> _Summary:
    state, axis = shared
    packing, position = state.likelihood.packing, state.axes.column_axes.index(axis)
    sums, each = packing.zero_sums(state.axes.shape[axis]), []
    for tile, features in block:
        rows = _solve_rows(tile, features, state)[0]
        each.append(statistics_of(packing, features, rows, tile.counts > 0))
        into = tile.columns[position] - np.int32(state.axes.place(axis).start)
        rest = np.delete(tile.columns, position, axis=0)
        first = rows, tile.rows
        add_moments(sums, into, first, (state.columns, rest), tile.targets, packing.mean_start)
    return _Summary(sums, np.sum(each, axis=0))


def _row_posteriors(
    block: Block, _: None, shared: tuple[State, Floats]
) -> list[tuple[slice, Posteriors, Floats]]:
    state, metric = shared
    parts: list[tuple[slice, Posteriors, Floats]] = []
    for tile, features in block:
        moments, errors = _solve_rows(tile, features, state)
        posteriors = Posteriors.of(state.likelihood, moments, errors, tile.counts, metric)
        second = tile.counts.astype(np.float32) @ state.likelihood.packing.second(moments)
        parts.append((tile.span, posteriors, second.astype(np.float64)))
    return parts
