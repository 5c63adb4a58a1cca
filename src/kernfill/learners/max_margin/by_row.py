"""MMMVM on a table as the thesis prints it (6.52): a learner for each row, a slack for each column.

A row's learner sees only that row's other cells, so the value kernel has to compare values across
columns. Numbers are compared as standard scores, and labels by their names.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.spaces import Categorical, Real
from kernfill.kernels.base import Kernel
from kernfill.learners.base import Estimate
from kernfill.learners.max_margin.by_column import estimates
from kernfill.learners.max_margin.centring import Centring
from kernfill.learners.max_margin.decoding import Readout, Tally
from kernfill.learners.max_margin.row_kernels import Rows
from kernfill.learners.max_margin.solving import Solver
from kernfill.learners.max_margin.tuning import Choice
from kernfill.learners.max_margin.values import Values, finite_kernel
from kernfill.learners.similarity.profiles import cosines, sharpened
from kernfill.numerics.parallel import Resources
from kernfill.numerics.solvers.factors import Factors, Vectors
from kernfill.numerics.solvers.swarm import Swarm, solve_given_slacks
from kernfill.storable import stored

_ROUNDS_OF_HIDING = 8
_PAIRS_PER_BLOCK = 2_000_000


@stored("margin.by-row")
@dataclass(frozen=True, eq=False)
class RowLearners:
    """No α is kept: given the slacks, a row's own cells determine its learner."""

    rows: Rows
    choice: Choice
    penalty: float
    slacks: Floats
    """For each column, the mean slack of its cells."""
    readouts: tuple[Readout, ...]

    @classmethod
    def fit(
        cls,
        rows: Rows,
        choice: Choice,
        groups: Ints | None,
        solver: Solver,
        start: "RowLearners | None",
        resources: Resources,
    ) -> "RowLearners":
        assert groups is not None
        columns = rows.codes.shape[1]
        unfitted = cls(rows, choice, 1.0, np.zeros(columns), (Readout(),) * columns)
        known = ~np.isnan(rows.codes)
        distinct, slack_of = np.unique(groups[known], return_inverse=True)
        swarm = unfitted._swarm(rows.codes)
        swarm = replace(swarm, slack_of=slack_of, slack_count=len(distinct))
        penalty = solver.penalty(choice, swarm.diagonal(), swarm.slack_count)
        column_of = np.nonzero(known)[1]
        begin = None
        if start is not None:
            begin = solve_given_slacks(swarm, start.slacks[column_of], penalty, passes=3)
        slacks = swarm.slacks(swarm.times(solver.solve(swarm, penalty, begin)) - 1)[0][slack_of]
        means = np.bincount(column_of, slacks, columns) / np.maximum(known.sum(axis=0), 1)
        return replace(unfitted, penalty=penalty, slacks=means)

    def with_readouts(self, readouts: Sequence[Readout]) -> "RowLearners":
        return replace(self, readouts=tuple(readouts))

    def tallies(self, codes: Floats, wanted: Bools, resources: Resources) -> list[Tally]:
        """Wanted cells that are observed are hidden, a few columns at a time."""
        columns = np.arange(codes.shape[1])
        rounds = _ROUNDS_OF_HIDING if (wanted & ~np.isnan(codes)).any() else 1
        tallies: dict[int, list[Tally]] = {column: [] for column in columns.tolist()}
        blocks = np.array_split(np.arange(len(codes)), 1 + codes.size // _PAIRS_PER_BLOCK)
        for turn in range(min(rounds, len(columns))):
            for block in blocks:
                asked = wanted[block] & (columns % rounds == turn)
                rows = asked.any(axis=1)
                shown = np.where(asked, np.nan, codes[block])[rows]
                swarm, known = self._swarm(shown), ~np.isnan(shown)
                weights = np.zeros(shown.shape)
                slacks = self.slacks[np.nonzero(known)[1]]
                weights[known] = solve_given_slacks(swarm, slacks, self.penalty)
                shared = self._shared(shown)
                for column in columns[turn::rounds].tolist():
                    chosen = asked[rows, column]
                    tallies[column].append(self._tally(column, shared[chosen], weights[chosen]))
        return [
            Tally(np.vstack([one.votes for one in parts]), np.vstack([one.masses for one in parts]))
            for parts in tallies.values()
        ]

    def estimate(self, codes: Floats, wanted: Bools, resources: Resources) -> Sequence[Estimate]:
        tallies = self.tallies(codes, wanted, resources)
        return estimates(self.rows, tallies, self.readouts, codes, wanted)

    @cached_property
    def kernel(self) -> Floats:
        """Between columns (6.93)."""
        shared = self._shared(self.rows.codes)
        names = 1 + len(self._names)
        entries, places, owners = [], [], []
        for column, (seen, at) in enumerate(zip(self.rows.seen, self.rows.slices, strict=True)):
            coordinates = np.array([0]) if self._is_number[column] else 1 + self._positions[column]
            entries.append(self.rows.profiles[seen, at].ravel())
            places.append((seen[:, None] * names + coordinates).ravel())
            owners.append(np.full(len(entries[-1]), column))
        profiles = sparse.csr_array(
            (np.concatenate(entries), (np.concatenate(owners), np.concatenate(places))),
            shape=(shared.shape[1], max(len(shared), 1) * names),
        )
        if self.rows.kernel is None:
            return sharpened(cosines(profiles), self.choice.sharpness)
        with np.errstate(over="ignore", invalid="ignore"):
            return finite_kernel(self.rows.kernel.fitted(profiles)(profiles))

    @cached_property
    def _is_number(self) -> Bools:
        return np.array([not isinstance(one.space, Categorical) for one in self.rows.centrings])

    @cached_property
    def _names(self) -> dict[Hashable, int]:
        spaces = [centring.space for centring in self.rows.centrings]
        labels = (label for one in spaces if isinstance(one, Categorical) for label in one.labels)
        return {label: position for position, label in enumerate(dict.fromkeys(labels))}

    @cached_property
    def _positions(self) -> list[Ints]:
        """For each column, where its labels are among the names."""
        labels = (getattr(centring.space, "labels", ()) for centring in self.rows.centrings)
        return [np.array([self._names[label] for label in own], dtype=np.intp) for own in labels]

    def _shared(self, codes: Floats) -> Floats:
        """Standard scores for numbers, and positions among the names for labels; 0 in the gaps."""
        shared = np.zeros(codes.shape)
        for column, centring in enumerate(self.rows.centrings):
            known = ~np.isnan(codes[:, column])
            if self._is_number[column]:
                shared[known, column] = centring.targets(codes[known, column])[:, 0]
            else:
                shared[known, column] = self._positions[column][codes[known, column].astype(int)]
        return shared

    def _swarm(self, codes: Floats) -> Swarm:
        row_of, column_of = np.nonzero(~np.isnan(codes))
        shared, numbers = self._shared(codes)[row_of, column_of], self._is_number[column_of]
        blocks = []
        for space, cells in ((Real(), numbers), (Categorical(tuple(self._names)), ~numbers)):
            if cells.any():
                ones = np.ones(space.size)
                centring = Centring(space, ones, 0 * ones, ones, ())
                given = self._value_kernel(space)
                values = Values(centring, shared[cells], centring.targets(shared[cells]), given)
                blocks.append(values.vectors(self.choice.width))
        order = np.argsort(np.argsort(~numbers, kind="stable"))
        vectors = sparse.block_diag(blocks, format="csr")[order] if blocks else np.zeros((0, 1))
        factors = Factors.of([self.kernel], column_of[:, None])
        return Swarm(row_of, column_of, codes.shape[1], factors, Vectors.of(vectors))

    def _value_kernel(self, space: Real | Categorical) -> Kernel | Floats | None:
        """The user's, as the first column of that kind has it."""
        for centring, given in zip(self.rows.centrings, self.rows.value_kernels, strict=True):
            if isinstance(centring.space, Categorical) != isinstance(space, Categorical):
                continue
            same_labels = isinstance(space, Categorical) and centring.space == space
            if isinstance(given, Kernel) or same_labels:
                return given
        return None

    def _tally(self, column: int, shared: Floats, weights: Floats) -> Tally:
        values = self.rows.values[column]
        weights = weights * self.kernel[column] * (self._is_number == self._is_number[column])
        masses = np.column_stack(
            [np.abs(weights).sum(axis=1), np.sum(np.abs(weights) * shared**2, axis=1)]
        )
        if self._is_number[column]:
            votes = np.sum(weights * shared, axis=1, keepdims=True)
            silent = values.ballots.shape[1] - 1
            return Tally(np.pad(votes, ((0, 0), (0, silent))), masses)
        votes = np.column_stack(
            [np.sum(weights * (shared == name), axis=1) for name in self._positions[column]]
        )
        return Tally(votes if values.matrix is None else np.hstack([votes, votes]), masses)
