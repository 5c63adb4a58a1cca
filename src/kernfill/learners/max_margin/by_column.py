"""A table's learners, one for each column.

Values of different columns are orthogonal, so MMR's Q (6.20) falls into a block a column, and each
is a problem of its own. MMMVM (6.54) ties the same blocks together by a slack for each row.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.learners.base import Estimate, Source
from kernfill.learners.max_margin.decoding import Readout, Tally, decode
from kernfill.learners.max_margin.row_kernels import Rows
from kernfill.learners.max_margin.solving import Solver
from kernfill.learners.max_margin.tuning import Choice
from kernfill.numerics.parallel import Resources
from kernfill.numerics.solvers.factors import Factors, Vectors
from kernfill.numerics.solvers.swarm import Swarm
from kernfill.storable import stored

_ENTRIES_PER_BLOCK = 2_000_000


@stored("margin.by-column")
@dataclass(frozen=True, eq=False)
class ColumnLearners:
    rows: Rows
    sharpness: float
    coefficients: tuple[Floats, ...]
    """For each column, over the rows in which it is observed."""
    readouts: tuple[Readout, ...]

    @classmethod
    def fit(
        cls,
        rows: Rows,
        choice: Choice,
        groups: Ints | None,
        solver: Solver,
        start: "ColumnLearners | None",
        resources: Resources,
    ) -> "ColumnLearners":
        """`groups` is each cell's slack, in the table's shape; None for MMR."""

        def block(column: int) -> Floats:
            vectors = rows.values[column].vectors(choice.width).astype(np.float32)
            matrix = rows.between(column, choice.sharpness)
            matrix *= vectors @ vectors.T.toarray()
            return matrix

        def alone(column: int) -> Floats:
            matrix = block(column)
            penalty = solver.penalty(choice, matrix.diagonal(), len(matrix))
            begin = None if start is None else start.coefficients[column]
            return solver.solve(matrix, penalty, begin)

        columns = range(len(rows.seen))
        if groups is None:
            coefficients = resources.map(alone, columns)
        else:
            sizes = np.array([len(seen) for seen in rows.seen])
            ends = np.cumsum(sizes**2)
            entries = np.empty(ends[-1], dtype=np.float32)
            for column, end in enumerate(ends):
                entries[end - sizes[column] ** 2 : end] = block(column).ravel()
            slacks = np.concatenate([groups[rows.seen[column], column] for column in columns])
            swarm = _swarm_of_blocks(entries, sizes, slacks)
            penalty = solver.penalty(choice, swarm.diagonal(), swarm.slack_count)
            begin = None if start is None else np.concatenate(start.coefficients)
            coefficients = np.split(solver.solve(swarm, penalty, begin), np.cumsum(sizes)[:-1])
        return cls(rows, choice.sharpness, tuple(coefficients), (Readout(),) * len(columns))

    def with_readouts(self, readouts: Sequence[Readout]) -> "ColumnLearners":
        return replace(self, readouts=tuple(readouts))

    def tallies(self, codes: Floats, wanted: Bools, resources: Resources) -> list[Tally]:
        """A wanted cell may be observed, for its own column is left out anyway."""
        asked = wanted.any(axis=1)
        profiles, wanted = self.rows.profiles_of(codes[asked]), wanted[asked]

        def tally(column: int) -> Tally:
            values, weights = self.rows.values[column], self.coefficients[column][:, None]
            ballots, masses = (values.ballots * weights).T.tocsr(), values.masses * weights
            queries = profiles[wanted[:, column]]
            votes, totals = [], []
            for block in np.array_split(
                queries, 1 + len(queries) * len(weights) // _ENTRIES_PER_BLOCK
            ):
                kernel = self.rows.between(column, self.sharpness, block)
                # Not BLAS, whose rounding would depend on the number of rows.
                votes.append((ballots @ kernel.T).T)
                totals.append(np.einsum("qr,kr->qk", np.abs(kernel), masses.T.copy()))
            return Tally(np.concatenate(votes), np.concatenate(totals))

        return resources.map(tally, range(codes.shape[1]))

    def estimate(self, codes: Floats, wanted: Bools, resources: Resources) -> Sequence[Estimate]:
        tallies = self.tallies(codes, wanted, resources)
        return estimates(self.rows, tallies, self.readouts, codes, wanted)


def estimates(
    rows: Rows, tallies: Sequence[Tally], readouts: Sequence[Readout], codes: Floats, wanted: Bools
) -> list[Estimate]:
    """A row with nothing else in it is given the baseline, whatever voted."""
    known = ~np.isnan(codes)
    others = known.sum(axis=1, keepdims=True) - known
    results = []
    for column, (tally, readout) in enumerate(zip(tallies, readouts, strict=True)):
        informed = others[wanted[:, column], column] > 0
        tally = Tally(tally.votes * informed[:, None], tally.masses * informed[:, None])
        source = np.where(informed, Source.MODEL, Source.BASELINE).astype(np.int8)
        results.append(decode(rows.values[column], tally, readout, source))
    return results


def _swarm_of_blocks(entries: Floats, sizes: Ints, slacks: Ints) -> Swarm:
    """`entries` holds each learner's whole block of Q, its value kernel included."""
    learner_of = np.repeat(np.arange(len(sizes)), sizes)
    within = np.arange(len(learner_of)) - (np.cumsum(sizes) - sizes)[learner_of]
    starts = (np.cumsum(sizes**2) - sizes**2)[learner_of] + within * sizes[learner_of]
    distinct, slack_of = np.unique(slacks, return_inverse=True)
    factors = Factors(entries, starts[None, :], within[None, :])
    return Swarm(
        learner_of, slack_of, len(distinct), factors, Vectors.of(np.ones((len(within), 1)))
    )
