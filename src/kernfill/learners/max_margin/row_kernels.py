"""For each column of a table, a kernel between rows that leaves that column out (thesis 6.2.2)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.table import Table
from kernfill.kernels.base import Kernel
from kernfill.learners.base import Estimate, Source
from kernfill.learners.max_margin.decoding import Readout, Tally, decode
from kernfill.learners.max_margin.values import Centring, Values, finite, fitted_value_kernel
from kernfill.learners.settings import Settings
from kernfill.storable import stored


@stored("margin.rows")
@dataclass(frozen=True, eq=False)
class RowKernels:
    """The rows that a table's learners are fitted on."""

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
        shares: Floats = weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
        return shares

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
        kernel: Floats = np.exp(distances, out=distances)
        return kernel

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
