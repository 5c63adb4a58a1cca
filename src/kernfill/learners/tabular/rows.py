"""Rows as the later passes see them: with the first pass's stand-ins for their gaps."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.learners.tabular.coding import ByRow, CodedRows
from kernfill.learners.tabular.density import Density, Posterior
from kernfill.numerics.parallel import Resources


@dataclass(frozen=True, eq=False)
class Queries(ByRow):
    keys: Floats
    features: Floats
    rarities: Floats


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """The rows of the fit in one panel's coordinates, which all its columns share."""

    density: Density
    rows: CodedRows

    @cached_property
    def features(self) -> Floats:
        """Right only where cells are seen: each column has its own fills of the gaps."""
        chances = np.zeros((len(self.rows.keys), self.density.coding.edges[-1]))
        return self.density.coding.features(self.rows, np.zeros_like(self.rows.warped), chances)

    @cached_property
    def _counts(self) -> tuple[Ints, Ints]:
        """Each key of each column that occurs, as `_cell_ids` gives it, and how often."""
        return np.unique(_cell_ids(self.rows.keys)[~np.isnan(self.rows.keys)], return_counts=True)

    def rarities(self, keys: Floats, own: bool) -> Floats:
        """As in `Probes`. `own` says that these are rows of the fit, which must not count."""
        (known, counts), asked = self._counts, _cell_ids(keys)
        at = np.minimum(known.searchsorted(asked), len(known) - 1)
        others = np.where(known[at] == asked, counts[at] - own, 0)
        return (-np.log((others + 1) / (len(self.rows.keys) + 1)) / 3).astype(np.float32)

    def queries(self, rows: CodedRows, folds: Ints | None = None) -> tuple[Queries, Posterior]:
        """`folds` is given for rows of the fit."""
        posterior = self.density.posterior(rows, folds)
        features = self.density.features(rows, posterior)
        return Queries(rows.keys, features, self.rarities(rows.keys, folds is not None)), posterior


def _cell_ids(keys: Floats) -> Ints:
    """Equal where both the column and the key are: a float32's bits, under the column's number."""
    return (keys + np.float32(0)).view(np.uint32) + (np.arange(keys.shape[1]) << 32)


@dataclass(frozen=True, eq=False)
class LeftOutRows:
    """The rows of the fit, with each seen cell left out in turn: see `Density.left_out`."""

    training: TrainingRows
    folds: Ints
    posterior: Posterior
    stand_ins: Floats
    rarities: Floats

    @classmethod
    def of(cls, training: TrainingRows, folds: Ints, resources: Resources) -> "LeftOutRows":
        density, rows, blocks = training.density, training.rows, resources.shares(len(folds))
        parts = resources.map(lambda at: density.left_out(rows[at], folds[at]), blocks)
        posteriors, stand_ins = zip(*parts, strict=True)
        rarities = training.rarities(rows.keys, own=True)
        return cls(training, folds, Posterior.stacked(posteriors), np.hstack(stand_ins), rarities)

    def queries(self, column: int, seen: Ints) -> Queries:
        """Of the rows in which the column is seen, without it."""
        coding, rows = self.training.density.coding, self.training.rows
        places = np.repeat(np.isnan(rows.keys), coding.place_counts, axis=1)
        expected = np.zeros(places.shape, np.float32)
        expected[places] = self.stand_ins[column]
        rows = rows[seen].blanked(np.arange(len(coding.columns)) == column)
        features = coding.features(rows, *np.split(expected[seen], [len(coding.numbers)], axis=1))
        return Queries(rows.keys, features, self.rarities[seen])

    def held_out(
        self, column: int, seen: Ints, taught: Queries, hidden: Bools
    ) -> tuple[Queries, tuple[Floats, Floats, Floats]]:
        """The `taught` queries and the first pass's candidates, without the `hidden` cells too."""
        density, masked = self.training.density, np.flatnonzero(hidden.any(axis=1))
        guesses, each, variances = density.candidates(self.posterior, column, seen)
        if not masked.size:
            return taught, (guesses, each, variances)
        blank = hidden[masked] | (np.arange(hidden.shape[1]) == column)
        rows = self.training.rows[seen[masked]].blanked(blank)
        harder, posterior = self.training.queries(rows, self.folds[seen[masked]])
        guesses[:, masked], each[:, masked], variances[masked] = density.candidates(
            posterior, column
        )
        keys, features = taught.keys.copy(), taught.features.copy()
        keys[masked], features[masked] = harder.keys, harder.features
        return Queries(keys, features, taught.rarities), (guesses, each, variances)
