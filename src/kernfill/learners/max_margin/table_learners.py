"""A table's margin learners: one for each column, or one for each row.

Values of different columns are orthogonal, so MMR's Q (6.20) falls into a block a column, and each
is a problem of its own. MMMVM (6.54) ties the same blocks together by a slack for each row.

As the thesis prints it (6.52), MMMVM has a learner for each row and a slack for each column. That
learner sees only its row's other cells, so the value kernel has to compare values across columns.
Numbers are compared as standard scores, and labels by their names.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import sparse

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.spaces import Categorical, Real, Scalar
from kernfill.data.table import Table
from kernfill.kernels.base import Kernel
from kernfill.learners.base import Estimate, Source
from kernfill.learners.max_margin.decoding import Readout, Tally, decode
from kernfill.learners.max_margin.tuning import Choice, Solver
from kernfill.learners.max_margin.values import Centring, Values, finite, fitted_value_kernel
from kernfill.learners.settings import Settings
from kernfill.learners.similarity.profiles import cosines, sharpened
from kernfill.numerics.parallel import Resources
from kernfill.numerics.solvers.factors import Factors, Vectors
from kernfill.numerics.solvers.swarm import Swarm, solve_given_slacks
from kernfill.storable import stored

_ENTRIES_PER_BLOCK = 2_000_000
# Each hides an eighth of a row: fewer are faster, and pessimistic. Saved models depend on it.
_ROUNDS_OF_HIDING = 8

Task = tuple["RowKernels", Ints | None, Resources]
"""The rows to fit; each cell's slack in the table's shape, or None for MMR; and the threads."""


@stored("margin.rows")
@dataclass(frozen=True, eq=False)
class RowKernels:
    """The fitted rows, with for each column a kernel that leaves that column out (6.2.2)."""

    codes: Floats
    centrings: tuple[Centring, ...]
    value_kernels: tuple[Kernel | Floats | None, ...]
    kernel: Kernel | None
    farthest: float = 4.0
    """Standard deviations: a wild value must not decide a distance alone."""
    most_labels: int = 50
    """Of a column, in measuring what it explains: the cost is their square."""

    @classmethod
    def of(cls, table: Table, settings: Settings) -> "RowKernels":
        centrings, value_kernels = [], []
        for space, column in zip(table.spaces, table.codes.T, strict=True):
            codes = column[~np.isnan(column)]
            centrings.append(Centring.fit(space, codes))
            given = settings.value_kernel
            if isinstance(given, Kernel):
                suits = given.takes_vectors or space.labelled
            else:
                suits = given is not None and len(given) == len(space.points)
            targets = centrings[-1].targets(codes)
            value_kernels.append(fitted_value_kernel(given if suits else None, space, targets))
        return cls(table.codes, tuple(centrings), tuple(value_kernels), settings.kernel)

    @cached_property
    def slices(self) -> list[slice]:
        """Where each column lies in a profile."""
        edges = np.cumsum([0, *(centring.space.size for centring in self.centrings)]).tolist()
        return [slice(start, stop) for start, stop in pairwise(edges)]

    @cached_property
    def seen(self) -> list[Ints]:
        """For each column, the rows in which it is observed."""
        return [np.flatnonzero(~np.isnan(column)) for column in self.codes.T]

    @cached_property
    def values(self) -> list[Values]:
        observed = (self.codes[rows, column] for column, rows in enumerate(self.seen))
        columns = zip(self.centrings, observed, self.value_kernels, strict=True)
        return [Values(own, codes, own.targets(codes), given) for own, codes, given in columns]

    @cached_property
    def profiles(self) -> Floats:
        return self.profiles_of(self.codes)

    def profiles_of(self, codes: Floats) -> Floats:
        """Each row's values, embedded and centred, with zero in the gaps."""
        profiles = np.zeros((len(codes), self.slices[-1].stop))
        for centring, at, column in zip(self.centrings, self.slices, codes.T, strict=True):
            known = ~np.isnan(column)
            profiles[known, at] = centring.centred(centring.targets(column[known]))
        return np.clip(profiles, -self.farthest, self.farthest, out=profiles)

    @cached_property
    def weights(self) -> Floats:
        """Columns by columns: the share of each other column in the distance for each column.

        It grows with the share of the column's variance that the other explains, beyond chance.
        """
        count, columns = self.codes.shape
        weights = np.ones((columns, columns))
        if self.kernel is None:
            squares = np.sum(self.profiles**2, axis=0)
            ranked = (at.start + np.argsort(-squares[at], kind="stable") for at in self.slices)
            kept = np.concatenate([own[: self.most_labels] for own in ranked])
            owner = np.searchsorted([at.stop for at in self.slices], kept, side="right")
            members = np.equal.outer(np.arange(columns), owner).astype(np.float64)
            profiles = self.profiles[:, kept]
            explained = (profiles.T @ profiles) ** 2 / np.maximum(squares[kept], 1e-9)
            totals = np.maximum(members @ squares[kept], 1e-9)[:, None]
            chance = members.sum(axis=1) / max(count, 1)
            beyond = members @ explained @ members.T / totals - chance
            weights = np.sqrt(np.maximum(beyond, 0.0) + 1e-3)
        np.fill_diagonal(weights, 0.0)
        return weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)

    def between(self, column: int, sharpness: float, queries: Floats | None = None) -> Floats:
        """The kernel from these profiles (by default its own) to the rows that have the column."""
        scale = self._scales[column]
        used = scale > 0
        rows = self.profiles[self.seen[column]][:, used] * scale[used]
        others = rows if queries is None else queries[:, used] * scale[used]
        if not used.any() or len(rows) == 0:
            return np.ones((len(others), len(rows)), dtype=np.float32)
        if self.kernel is not None:
            return finite(self.kernel.fitted(rows), others, rows).astype(np.float32)
        squared = others @ (-2.0 * rows.T)
        squared += np.sum(others**2, axis=1)[:, None]
        squared += np.sum(rows**2, axis=1)
        # Between equal rows there is only rounding error, which the square root would magnify.
        squared -= 1e-9
        distances = np.sqrt(np.maximum(squared, 0.0, dtype=np.float32, casting="same_kind"))
        distances *= -sharpness
        return np.exp(distances, out=distances)

    @cached_property
    def _scales(self) -> Floats:
        """For each column, what each coordinate of a profile is multiplied by."""
        sizes = [at.stop - at.start for at in self.slices]
        if self.kernel is not None:
            return np.repeat(np.ceil(self.weights), sizes, axis=1)
        variances = np.array([np.sum(self.profiles[:, at] ** 2) for at in self.slices])
        variances = np.maximum(variances / max(len(self.codes), 1), 0.05)
        return np.repeat(np.sqrt(self.weights / variances), sizes, axis=1)

    def estimates(
        self, tallies: Sequence[Tally], readouts: Sequence[Readout], codes: Floats, wanted: Bools
    ) -> list[Estimate]:
        """A row with nothing else in it is given the baseline, whatever voted."""
        known, results = ~np.isnan(codes), []
        others = known.sum(axis=1, keepdims=True) - known
        for column, (tally, readout) in enumerate(zip(tallies, readouts, strict=True)):
            informed = others[wanted[:, column], column] > 0
            tally = Tally(tally.votes * informed[:, None], tally.masses * informed[:, None])
            source = np.where(informed, Source.MODEL, Source.BASELINE).astype(np.int8)
            results.append(decode(self.values[column], tally, readout, source))
        return results


@stored("margin.by-column")
@dataclass(frozen=True, eq=False)
class ColumnLearners:
    rows: RowKernels
    sharpness: float
    coefficients: tuple[Floats, ...]
    """For each column, over the rows in which it is observed."""
    readouts: tuple[Readout, ...]

    @classmethod
    def fit(
        cls, task: Task, choice: Choice, solver: Solver, start: "ColumnLearners | None"
    ) -> "ColumnLearners":
        rows, groups, resources = task

        def block(column: int) -> Floats:
            vectors = rows.values[column].vectors(choice.width).astype(np.float32)
            matrix = rows.between(column, choice.sharpness)
            matrix *= vectors @ vectors.T.toarray()
            return matrix

        def alone(column: int) -> Floats:
            begin = None if start is None else start.coefficients[column]
            return solver.solve(block(column), choice.penalty, begin)[1]

        columns, sizes = range(len(rows.seen)), np.array([len(seen) for seen in rows.seen])
        if groups is None:
            coefficients = resources.map(alone, columns)
        else:
            # Each learner's whole block of Q, its value kernel included, is the swarm's one factor.
            entries, starts = np.empty(sizes @ sizes, np.float32), np.cumsum(sizes**2) - sizes**2
            for column, first in enumerate(starts):
                entries[first : first + sizes[column] ** 2] = block(column).ravel()
            learner_of, row_of = np.nonzero(~np.isnan(rows.codes.T))
            within = np.concatenate([np.arange(size) for size in sizes])[None, :]
            factors = Factors(entries, starts[learner_of] + within * sizes[learner_of], within)
            ones = Vectors.of(np.ones((len(row_of), 1)))
            swarm = Swarm.of(learner_of, groups[row_of, learner_of, None], factors, ones)
            begin = None if start is None else np.concatenate(start.coefficients)
            solved = solver.solve(swarm, choice.penalty, begin)[1]
            coefficients = np.split(solved, np.cumsum(sizes)[:-1])
        return cls(rows, choice.sharpness, tuple(coefficients), (Readout(),) * len(columns))

    def tallies(self, codes: Floats, wanted: Bools, resources: Resources) -> list[Tally]:
        """A wanted cell may be observed, for its own column is left out anyway."""
        asked = wanted.any(axis=1)
        profiles, wanted = self.rows.profiles_of(codes[asked]), wanted[asked]

        def tally(column: int) -> Tally:
            values, weights = self.rows.values[column], self.coefficients[column][:, None]
            ballots, masses = (values.ballots * weights).T.tocsr(), values.masses * weights
            queries = profiles[wanted[:, column]]
            votes, totals, blocks = [], [], 1 + len(queries) * len(weights) // _ENTRIES_PER_BLOCK
            for block in np.array_split(queries, blocks):
                kernel = self.rows.between(column, self.sharpness, block)
                # Not BLAS, whose rounding would depend on the number of rows.
                votes.append((ballots @ kernel.T).T)
                totals.append(np.einsum("qr,kr->qk", np.abs(kernel), masses.T.copy()))
            return Tally(np.concatenate(votes), np.concatenate(totals))

        return resources.map(tally, range(codes.shape[1]))

    def estimate(self, codes: Floats, wanted: Bools, resources: Resources) -> Sequence[Estimate]:
        tallies = self.tallies(codes, wanted, resources)
        return self.rows.estimates(tallies, self.readouts, codes, wanted)


@stored("margin.by-row")
@dataclass(frozen=True, eq=False)
class RowLearners:
    """No α is kept: given the slacks, a row's own cells determine its learner."""

    rows: RowKernels
    choice: Choice
    penalty: float
    slacks: Floats
    """For each column, the mean slack of its cells."""
    readouts: tuple[Readout, ...]

    @classmethod
    def fit(
        cls, task: Task, choice: Choice, solver: Solver, start: "RowLearners | None"
    ) -> "RowLearners":
        rows, groups, _ = task
        assert groups is not None
        columns, known = rows.codes.shape[1], ~np.isnan(rows.codes)
        unfitted = cls(rows, choice, 1.0, np.zeros(columns), (Readout(),) * columns)
        swarm, column_of = unfitted._swarm(rows.codes, groups), np.nonzero(known)[1]
        begin = None
        if start is not None:
            penalty = solver.penalty(swarm, choice.penalty)
            begin = solve_given_slacks(swarm, start.slacks[column_of], penalty, passes=3)
        penalty, solved = solver.solve(swarm, choice.penalty, begin)
        slacks = swarm.slacks(swarm.times(solved) - 1)[0][swarm.slack_of]
        means = np.bincount(column_of, slacks, columns) / np.maximum(known.sum(axis=0), 1)
        return replace(unfitted, penalty=penalty, slacks=means)

    def tallies(self, codes: Floats, wanted: Bools, resources: Resources) -> list[Tally]:
        """Wanted cells that are observed are hidden, a few columns at a time."""
        columns = np.arange(codes.shape[1])
        rounds = _ROUNDS_OF_HIDING if (wanted & ~np.isnan(codes)).any() else 1
        tallies: dict[int, list[Tally]] = {column: [] for column in columns.tolist()}
        blocks = np.array_split(np.arange(len(codes)), 1 + codes.size // _ENTRIES_PER_BLOCK)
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
        return self.rows.estimates(tallies, self.readouts, codes, wanted)

    @cached_property
    def kernel(self) -> Floats:
        """Between columns (6.93)."""
        names, (count, columns) = 1 + len(self._names), self.rows.codes.shape
        entries, places, owners = [], [], []
        for column, (seen, at) in enumerate(zip(self.rows.seen, self.rows.slices, strict=True)):
            coordinates = np.array([0]) if self._is_number[column] else 1 + self._positions[column]
            entries.append(self.rows.profiles[seen, at].ravel())
            places.append((seen[:, None] * names + coordinates).ravel())
            owners.append(np.full(len(entries[-1]), column))
        where, shape = (np.hstack(owners), np.hstack(places)), (columns, max(count, 1) * names)
        profiles = sparse.csr_array((np.hstack(entries), where), shape=shape)
        if self.rows.kernel is None:
            return sharpened(cosines(profiles), self.choice.sharpness)
        return finite(self.rows.kernel.fitted(profiles), profiles)

    @cached_property
    def _is_number(self) -> Bools:
        return np.array([not one.space.labelled for one in self.rows.centrings])

    @cached_property
    def _names(self) -> dict[Hashable, int]:
        labels = (label for one in self.rows.centrings for label in one.space.labels)
        return {label: position for position, label in enumerate(dict.fromkeys(labels))}

    @cached_property
    def _positions(self) -> list[Ints]:
        """For each column, where its labels are among the names."""
        labels = (centring.space.labels for centring in self.rows.centrings)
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

    def _swarm(self, codes: Floats, groups: Ints | None = None) -> Swarm:
        row_of, column_of = np.nonzero(~np.isnan(codes))
        shared, numbers = self._shared(codes)[row_of, column_of], self._is_number[column_of]
        blocks, like = [], self.rows.centrings[0]
        for space, cells in ((Real(), numbers), (Categorical(tuple(self._names)), ~numbers)):
            if cells.any():
                ones = np.ones(space.size)
                centring = replace(like, space=space, unit=ones, mean=0 * ones, scale=ones)
                given = self._value_kernel(space)
                values = Values(centring, shared[cells], centring.targets(shared[cells]), given)
                blocks.append(values.vectors(self.choice.width))
        order = np.argsort(np.argsort(~numbers, kind="stable"))
        vectors = sparse.block_diag(blocks, format="csr")[order] if blocks else np.zeros((0, 1))
        factors = Factors.of([self.kernel], column_of[:, None])
        slacks = column_of if groups is None else groups[row_of, column_of]
        return Swarm.of(row_of, slacks[:, None], factors, Vectors.of(vectors))

    def _value_kernel(self, space: Scalar) -> Kernel | Floats | None:
        """The user's, as the first column of that kind has it."""
        for centring, given in zip(self.rows.centrings, self.rows.value_kernels, strict=True):
            suits = isinstance(given, Kernel) or (space.labelled and centring.space == space)
            if suits and centring.space.labelled == space.labelled:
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
