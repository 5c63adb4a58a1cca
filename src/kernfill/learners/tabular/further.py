"""Learning from the rows beyond the sample, in a table too tall for the other passes.

Each column gets a regression on a learned feature map. It never sees the sample, whose rows
therefore grade it as they are, and it joins the column's blend as one more candidate.
"""

from dataclasses import dataclass

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.learners.tabular.coding import CodedRows, RowCoding
from kernfill.learners.tabular.rows import Queries
from kernfill.numerics.parallel import batches
from kernfill.numerics.solvers.feature_map import fit_feature_map, input_starts, outputs
from kernfill.storable import stored

_LEAST_ROWS = 2000  # with fewer, or with under half the sample's, the other passes know more
_MOST_ROUNDS = 5  # through the same rows: more learn their noise
_RANKS = 4096  # told apart in all the label columns: each costs time in every step, and file size
_CELLS_AT_ONCE = 500_000  # coded together, which bounds the memory


@stored("table.feature-map")
@dataclass(frozen=True, eq=False)
class FeatureMap:
    weights: Floats
    starts: Ints

    def predict(self, coding: RowCoding, column: int, asked: Queries) -> Floats:
        """Rows by outputs."""
        own = (np.arange(len(coding.columns)) == column)[None]
        inputs = asked.keys, asked.features[:, : len(coding.numbers)], own
        return outputs(self.weights, inputs, self.starts, _classes(coding, column))


@dataclass(frozen=True, eq=False)
class FurtherRows:
    """In one panel's coordinates, and in random order."""

    coding: RowCoding
    keys: Floats
    features: Floats
    """Rows by numbers."""

    @classmethod
    def of(cls, coding: RowCoding, codes: Floats, rows: Ints, columns: Ints) -> "FurtherRows":
        """Those `rows` and `columns` of the table's `codes`."""
        numbers, count = RowCoding(coding.numbers, ()), len(coding.numbers)
        keys = np.empty((len(rows), len(columns)), np.float32)
        features = np.empty((len(rows), count), np.float32)
        for block in batches(len(rows), _CELLS_AT_ONCE // len(columns)):
            coded = coding.rows(codes[rows[block, None], columns])
            keys[block], own = coded.keys, CodedRows(coded.keys[:, :count], coded.warped)
            features[block] = numbers.features(own, own.warped, own.warped[:, :0])
        return cls(coding, keys, features)

    def learned(
        self, column: int, hidden: Bools, visits: int, rng: np.random.Generator
    ) -> FeatureMap | None:
        """`hidden` (the sample's rows by columns) are the cells that go missing with the column."""
        count, labels = np.count_nonzero(~np.isnan(self.keys[:, column])), self.coding.labels
        if count < max(_LEAST_ROWS, len(hidden) // 2):
            return None
        ranks = [min(len(own.order), _RANKS // len(labels)) for own in labels]
        starts = input_starts(len(self.coding.numbers), ranks)
        inputs = self.keys, self.features, hidden | (np.arange(hidden.shape[1]) == column)
        classes, visits = _classes(self.coding, column), min(visits, _MOST_ROUNDS * int(count))
        return FeatureMap(fit_feature_map(inputs, starts, column, classes, visits, rng), starts)


def _classes(coding: RowCoding, column: int) -> int:
    return 0 if column < len(coding.numbers) else int(coding.place_counts[column])
