"""The learner for `missing="low"`: numbers that are missing because they are too low to detect.

The numbers are fitted jointly by the selection model of `numerics.solvers.selection`. Labels, dates
and scales inform it, but their own gaps count as at random, and go to the tabular learner.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.spaces import Scalar
from kernfill.data.table import Table
from kernfill.learners import tabular
from kernfill.learners.base import Estimate, HeldOut, TableFit, TablePredictor
from kernfill.learners.settings import Settings
from kernfill.numerics.parallel import Resources, batches
from kernfill.numerics.solvers.selection import SelectionModel, fit_selection, posterior
from kernfill.numerics.standardising import magnitude, mean_and_deviation, standardised
from kernfill.storable import stored

_MOST_ROWS = 3_000  # The model has few parameters a column, so more rows cost time and gain little.
_CELLS_A_BLOCK = 500_000  # Times components. A posterior holds some twenty arrays of that size.
_ROWS_TO_TRUST = 500  # With fewer, leaving out one cell flatters, and whole rows are left out.
_MOST_LABELS = 12  # Each is a column of indicators, and rare ones tell nothing.


def may_be_low(space: Scalar) -> bool:
    return space.ordered and space.kind not in ("date", "ordinal")


@stored("low-values.inputs")
@dataclass(frozen=True, eq=False)
class Inputs:
    """The model's columns: the table's low ones, its other numbers, then indicators of labels."""

    columns: Ints
    labels: Floats
    """The label that each indicates; NaN for a number."""
    logged: Bools
    centre: Floats
    scale: Floats
    low: int
    """How many go missing when low."""
    width: int
    """The number of the table's columns."""

    @classmethod
    def of(cls, table: Table) -> "Inputs":
        found = [(at, np.nan) for at, space in enumerate(table.spaces) if space.ordered]
        found.sort(key=lambda pair: not may_be_low(table.spaces[pair[0]]))
        for at, space in enumerate(table.spaces):
            if space.one_hot and space.size <= _MOST_LABELS:
                found += [(at, label) for label in range(1, space.size)]
        columns, labels = np.array(found).T
        codes, low = table.codes[:, columns.astype(np.intp)], sum(map(may_be_low, table.spaces))
        # Concentrations that span decades are nearer to normal in logs, as ratios already are.
        least, middle, most = np.nanquantile(codes, [0, 0.5, 1], axis=0)
        logged = (least > 0) & (most / 20 > least) & (middle - least < (most - middle) / 2)
        logged &= [
            at < low and table.spaces[int(own)].kind != "ratio" for at, own in enumerate(columns)
        ]
        unscaled = np.zeros(1), np.ones(1)
        plain = cls(columns.astype(np.intp), labels, logged, *unscaled, low, len(table.names))
        seen = [own[~np.isnan(own)] for own in plain._raw(table.codes).T]
        centre, scale = np.array(list(map(mean_and_deviation, seen))).T
        return replace(plain, centre=centre, scale=np.where(scale, scale, magnitude(centre[None])))

    def read(self, codes: Floats) -> Floats:
        """(rows, the model's columns), standardised."""
        return standardised(self._raw(codes), self.centre, self.scale, farthest=50)

    def _raw(self, codes: Floats) -> Floats:
        own = codes[:, self.columns]
        own[:, self.logged] = np.log(np.maximum(own[:, self.logged], 1e-300))
        return np.where(np.isnan(self.labels) | np.isnan(own), own, own == self.labels)

    def codes(self, values: Floats) -> Floats:
        """Back from standardised values (rows, the low columns)."""
        codes = values * self.scale[: self.low] + self.centre[: self.low]
        return np.exp(np.minimum(codes, 700), out=codes, where=self.logged[: self.low])

    def estimates(self, mean: Floats, variance: Floats, wanted: Bools) -> Iterator[Estimate]:
        """For each low column, from arrays (rows, at least the low columns)."""
        codes = self.codes(mean[:, : self.low])
        spread = np.sqrt(variance[:, : self.low] + 1e-12) * self.scale[: self.low]
        spread *= np.where(self.logged[: self.low], codes, 1)
        for at, rows in enumerate(wanted.T[: self.low]):
            yield Estimate(codes[rows, at, None], np.zeros(rows.sum(), np.int8), spread[rows, at])


@stored("low-values.predictor")
@dataclass(frozen=True, eq=False)
class LowPredictor:
    inputs: Inputs
    model: SelectionModel
    others: TablePredictor | None
    """For the columns whose gaps are at random."""

    @property
    def columns(self) -> Ints:
        return self.inputs.columns[: self.inputs.low]

    def estimate(self, codes: Floats, wanted: Bools, resources: Resources) -> Sequence[Estimate]:
        at_random = wanted.copy()
        at_random[:, self.columns] = False
        found = dict(
            enumerate(self.others.estimate(codes, at_random, resources) if self.others else ())
        )
        asked = wanted[:, self.columns].any(axis=1)
        values = self.inputs.read(codes[asked])
        mean, variance = np.empty((2, *values.shape))

        def work(block: slice) -> None:
            mean[block], variance[block] = posterior(self.model, values[block]).of_gaps()

        resources.map(work, blocks(self.model, values))
        estimates = self.inputs.estimates(mean, variance, wanted[asked][:, self.columns])
        found.update(zip(self.columns.tolist(), estimates, strict=True))
        return [found[at] for at in range(codes.shape[1])]


def blocks(model: SelectionModel, values: Floats) -> list[slice]:
    return batches(len(values), _CELLS_A_BLOCK // (len(model.shares) * values.shape[1]))


def studied_rows(table: Table, seed: int) -> Ints:
    """In a random order."""
    return np.random.default_rng(seed).permutation(len(table.codes))[:_MOST_ROWS]


def memory_needed(table: Table, settings: Settings, budget: int) -> int:
    own = 200 * min(len(table.codes), _MOST_ROWS) * _levels(table) ** 2 * len(table.names)
    return max(own, tabular.memory_needed(table, settings, budget))


def fit_table(table: Table, settings: Settings, resources: Resources) -> TableFit:
    inputs, rows = Inputs.of(table), studied_rows(table, settings.seed)
    values, levels = inputs.read(table.codes[np.sort(rows)]), _levels(table)
    rank = int(np.clip(min(values.shape[1] // 2, len(values) // 10), 1, 8))
    low = np.arange(values.shape[1]) < inputs.low
    model = fit_selection(values, low, rank, levels)

    mean, variance = np.empty((2, *values.shape))
    if 8 <= len(values) < _ROWS_TO_TRUST:
        fold = rows % 4
        for held in (fold == number for number in range(4)):
            own = fit_selection(values[~held], low, rank, levels)
            mean[held], variance[held] = posterior(own, values[held]).left_out(own)
    else:
        for block in blocks(model, values):
            mean[block], variance[block] = posterior(model, values[block]).left_out(model)
    # Held-out cells are estimated knowing that they were seen. Estimated as gaps they would all
    # come out too low, and calibration would undo the very shift that real gaps need.
    seen = ~np.isnan(values) & (len(values) >= 8)
    tests = zip(inputs.columns, seen.T, inputs.estimates(mean, variance, seen), strict=False)
    held_out = {at: HeldOut(np.sort(rows)[own], estimate) for at, own, estimate in tests}

    others, influence = None, np.zeros((len(table.names),) * 2)
    if inputs.low < len(table.names):
        rest = tabular.fit_table(table, replace(settings, learner="auto"), resources)
        others, influence = cast(TablePredictor, rest.predictor), np.array(rest.influence, float)
        held_out = dict(enumerate(rest.held_out)) | held_out
    influence[inputs.columns[low]] = _influence(model, inputs)
    predictor = LowPredictor(inputs, model, others)
    return TableFit(predictor, [held_out[at] for at in range(len(table.names))], influence)


def _levels(table: Table) -> int:
    """The mixture has the square of this many components, each of some tens of rows at least."""
    return 1 + int(np.searchsorted([80, 600], len(table.codes)))


def _influence(model: SelectionModel, inputs: Inputs) -> Floats:
    """(low columns, the table's): the shares of their squared regression weights."""
    weighted = model.loadings / model.noise[:, None]
    factors = np.linalg.solve(np.eye(weighted.shape[1]) + model.loadings.T @ weighted, weighted.T)
    shares = np.zeros((inputs.width, inputs.low))
    np.add.at(shares, inputs.columns, ((model.loadings[: inputs.low] @ factors) ** 2).T)
    shares[inputs.columns[: inputs.low], np.arange(inputs.low)] = 0
    return (shares / np.maximum(shares.sum(axis=0), 1e-300)).T
