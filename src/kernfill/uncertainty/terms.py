"""The terms that an analyst's regression would use: columns, products and squares."""

from dataclasses import dataclass

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.table import Table
from kernfill.numerics.standardising import mean_and_deviation, standardised

_FARTHEST = 4.5
"""In standard deviations. An outlier's square would otherwise decide its whole row."""
# Each term costs time, and adds noise to every draw: these keep what a regression would use.
_MOST_LABELS = 12
_MOST_LINEAR = 40
_MOST_PAIRED = 10
_MOST_PRODUCTS = 6
_MOST_GAPS = 4


@dataclass(frozen=True, eq=False)
class Variables:
    """A table's columns as numbers: standardised, or an indicator for each common label."""

    columns: Ints
    labels: Floats
    """The label that each variable indicates, or NaN for a number."""
    centre: Floats
    scale: Floats

    @classmethod
    def of(cls, table: Table) -> "Variables":
        found: list[tuple[float, ...]] = []
        for column, (space, codes) in enumerate(zip(table.spaces, table.codes.T, strict=True)):
            seen = codes[~np.isnan(codes)]
            if seen.min() == seen.max():
                continue
            if space.labelled:
                counts = np.bincount(seen.astype(np.intp))
                common = np.argsort(-counts, kind="stable")[: min(_MOST_LABELS, sum(counts > 0))]
                found += [(column, label, counts[label] / len(seen), 0.5) for label in common[1:]]
            else:
                found.append((column, np.nan, *map(float, mean_and_deviation(seen))))
        columns, labels, centre, scale = np.array(found, dtype=float).reshape(-1, 4).T
        return cls(columns.astype(np.intp), labels, centre, scale)

    def __len__(self) -> int:
        return len(self.columns)

    def __getitem__(self, chosen: Ints | Bools) -> "Variables":
        return Variables(*(field[chosen] for field in vars(self).values()))

    def read(self, codes: Floats) -> Floats:
        """(rows, variables), zero in the gaps."""
        return self.standardised(codes[:, self.columns])

    def known(self, codes: Floats) -> Floats:
        """For each row, the share of the variables that it has."""
        missing: Floats = np.isnan(codes[:, self.columns]).sum(axis=1) / max(len(self), 1)
        return 1 - missing

    def standardised(self, codes: Floats) -> Floats:
        """From codes whose last axis has one entry a variable, or one for them all."""
        raw = np.where(np.isnan(self.labels), codes, codes == self.labels)
        return np.where(np.isnan(codes), 0.0, standardised(raw, self.centre, self.scale, _FARTHEST))


@dataclass(frozen=True, eq=False)
class Terms:
    """What one column's draws are checked against, in the order of `design`'s columns."""

    linear: Variables
    products: Ints
    """Pairs of positions in `linear`. A pair of equals is a square."""
    gaps: Ints
    """Columns whose being a gap may leave more uncertainty than the learner admits."""
    usually_known: float
    """The share of `linear` that a held-out row has, on average."""

    def design(self, codes: Floats) -> Floats:
        """(rows, terms): one, the variables, their products, and the gaps.

        It fades to zero in rows far emptier than the held-out ones, which say nothing about them.
        """
        values = self.linear.read(codes)
        left, right = self.products.T
        products = values[:, left] * values[:, right] - (left == right)
        gaps = np.isnan(codes[:, self.gaps])
        trust = np.minimum(2 * self.linear.known(codes) / max(self.usually_known, 1e-9), 1)
        terms: Floats = np.column_stack([np.ones(len(codes)), values, products, gaps])
        terms *= trust[:, None]
        return terms

    def roles(self) -> tuple[Bools, Bools, Bools]:
        """Which terms may move the mean; which the variance; and which mark gaps, or are one."""
        left, right = self.products.T
        paired = np.isin(np.arange(len(self.linear)), self.products)
        values = np.repeat([True, False], [1 + len(paired) + len(left), len(self.gaps)])
        variance = np.concatenate([[True], paired, left == right, np.zeros(len(self.gaps), bool)])
        return values, variance, np.append(True, ~values[1:])


def choose_terms(variables: Variables, codes: Floats, column: int) -> Terms:
    """The terms that matter for a column, from rows in which it is observed.

    They are chosen by what a linear model misses, not by what the learner misses: a relation that
    the learner has found still needs a term, to carry the uncertainty of its size.
    """
    targets = variables[variables.columns == column].read(codes)
    others = variables[variables.columns != column]
    values = others.read(codes)
    budget = len(codes) / (8 * max(targets.shape[1], 1) ** 0.5)
    strength = np.abs(unit_columns(values).T @ unit_columns(targets)).max(axis=1, initial=0)
    kept = np.argsort(-strength, kind="stable")[: int(min(_MOST_LINEAR, budget))]
    linear, values = others[kept], values[:, kept]
    products = _products(linear, values, targets, int(min(_MOST_PRODUCTS, budget / 6)))
    leading = list(dict.fromkeys(linear.columns.tolist()))[:_MOST_GAPS]
    gaps = [other for other in leading if np.isnan(codes[:, other]).sum() >= 10]
    return Terms(linear, products, np.array(gaps, dtype=np.intp), linear.known(codes).mean())


def _products(linear: Variables, values: Floats, targets: Floats, most: int) -> Ints:
    """Pairs whose product explains more than the best of so many would by luck; and squares."""
    leading = linear.columns[:_MOST_PAIRED]
    pairs = np.argwhere(np.triu(leading[:, None] != leading))
    evidence = np.max([_three_way(target, values, pairs) for target in targets.T], axis=0)
    best = np.argsort(-evidence, kind="stable")[:most]
    pairs = pairs[best[evidence[best] > 3 + 2 * np.log(max(len(pairs) * targets.shape[1], 1))]]
    numbers = [position for position in np.unique(pairs) if np.isnan(linear.labels[position])]
    return np.vstack([pairs, np.column_stack([numbers, numbers])]).astype(np.intp)


def _three_way(target: Floats, values: Floats, pairs: Ints) -> Floats:
    """For each pair, the squared score of an interaction with the target, whichever is the outcome.

    An outcome that depends on target × z hardly shows it in a regression of the target itself.
    """
    known = unit_columns(np.column_stack([values, target]))
    duals = known @ np.linalg.inv(known.T @ known + 1e-6 * np.eye(known.shape[1]))
    residuals = unit_columns(duals)  # Of each variable, given all the others.
    trio = [pairs[:, 0], pairs[:, 1], np.full(len(pairs), -1)]
    scores = []
    for turn in range(3):
        outcome, left, right = np.roll(trio, turn, axis=0)
        products, own = unit_columns(known[:, left] * known[:, right]), residuals[:, outcome]
        overlap = np.sum(products * own, axis=0)
        unexplained = products - duals @ (known.T @ products) + own * overlap
        # A robust variance: skewed columns would otherwise seem to interact.
        scores.append(overlap**2 / np.maximum(np.sum((unexplained * own) ** 2, axis=0), 1e-12))
    strongest: Floats = np.max(scores, axis=0)
    return strongest


def unit_columns(columns: Floats) -> Floats:
    """Centred and of length one, so that their inner products are correlations."""
    centred = columns - columns.mean(axis=0)
    unit: Floats = centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-9)
    return unit
