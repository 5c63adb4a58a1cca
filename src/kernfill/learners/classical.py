"""The imputers that the thesis (6.1, after Enders 2010) names, as yardsticks for `evaluate`."""

from collections.abc import Sequence

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.data.observations import Cells, Observations
from kernfill.data.spaces import Categorical, Scalar, Space
from kernfill.data.table import Table
from kernfill.kernels.definite import nearest_positive_semidefinite
from kernfill.learners.base import Estimate
from kernfill.learners.baselines import Biases, constant_estimate, mean_embedding
from kernfill.numerics.parallel import Resources

MEAN, HOT_DECK = "mean or mode", "hot deck"
REGRESSION, STOCHASTIC = "regression", "stochastic regression"

_MOST_INDICATORS = 30
"""Of a column's labels, since each pattern of gaps costs the cube of the coordinates."""
_RIDGE = 0.05
"""Keeps the regression stable on dependent columns, and shrinks it a little."""


def table_baselines(
    table: Table, rows: Sequence[Ints], rng: np.random.Generator
) -> dict[str, list[Estimate]]:
    """Each baseline's estimate of these gaps, which are listed by column."""
    found: dict[str, list[Estimate]] = {MEAN: [], HOT_DECK: [], REGRESSION: [], STOCHASTIC: []}
    regressed = _regressed(table)
    for space, codes, asked, (scores, noise) in zip(
        table.spaces, table.codes.T, rows, regressed, strict=True
    ):
        seen = np.flatnonzero(np.isfinite(codes))
        mean = constant_estimate(mean_embedding(space, codes[seen]), len(asked))
        donors = seen[np.maximum(np.searchsorted(seen, asked) - 1, 0)]
        found[MEAN].append(mean)
        found[HOT_DECK].append(Estimate(space.embed(codes[donors]), mean.source))
        found[REGRESSION].append(Estimate(scores[asked], mean.source))
        found[STOCHASTIC].append(
            Estimate(_noisy(space, scores[asked], noise[asked], rng), mean.source)
        )
    return found


def relation_baselines(
    observed: Observations, cells: Cells, rng: np.random.Generator
) -> dict[str, Estimate]:
    """Hot deck copies from the nearest earlier row of the same column. Regression is on biases."""
    space, alone = observed.space, Resources()
    mean = Biases.constant(observed).estimate(cells, alone)
    biases = Biases.fitted(observed)
    regression = biases.estimate(cells, alone)
    residuals = space.embed(observed.codes) - biases.estimate(observed.cells, alone).scores
    noisy = [
        _noisy(part, regression.scores[:, at], np.full(len(cells), residuals[:, at].std()), rng)
        for part, at in zip(space.scalars, space.slices, strict=True)
    ]
    return {
        MEAN: mean,
        HOT_DECK: Estimate(space.embed(observed.codes[_donors(observed, cells)]), mean.source),
        REGRESSION: regression,
        STOCHASTIC: Estimate(np.hstack(noisy), mean.source),
    }


def _donors(observed: Observations, cells: Cells) -> Ints:
    def places(index: Ints) -> Ints:
        return np.asarray(np.ravel_multi_index(tuple(index.T), observed.shape, order="F"))

    seen = places(observed.cells.index)
    order = np.argsort(seen)
    before = np.searchsorted(seen[order], places(cells.index)) - 1
    return np.asarray(order[np.maximum(before, 0)])


def _noisy(space: Space, scores: Floats, deviation: Floats, rng: np.random.Generator) -> Floats:
    """A number plus normal noise; a label drawn in proportion to its positive score."""
    if space.ordered:
        return scores + (deviation * rng.standard_normal(len(scores)))[:, None]
    assert isinstance(space, Categorical)
    odds = np.log(np.maximum(space.label_scores(scores), 1e-12))
    return space.embed((odds + rng.gumbel(size=odds.shape)).argmax(axis=1).astype(float))


def _regressed(table: Table) -> list[tuple[Floats, Floats]]:
    """By column, scores and residual deviations: a linear regression for each pattern of gaps."""
    kept = [
        _coordinates(space, codes) for space, codes in zip(table.spaces, table.codes.T, strict=True)
    ]
    blocks = [
        codes[:, None]
        if space.ordered
        else np.where(np.isnan(codes[:, None]), np.nan, codes[:, None] == own)
        for space, codes, own in zip(table.spaces, table.codes.T, kept, strict=True)
    ]
    data = np.hstack(blocks)
    gaps = np.isnan(data)
    centre, scale = np.nanmean(data, axis=0), np.nanstd(data, axis=0)
    scale[scale == 0] = 1
    data = np.where(gaps, 0, (data - centre) / scale)
    seen = (~gaps).astype(float)
    covariance = nearest_positive_semidefinite(data.T @ data / np.maximum(seen.T @ seen, 1))
    precision = np.linalg.inv(covariance + _RIDGE * np.eye(len(covariance)))
    deviation, pull = np.zeros(data.shape), data @ precision
    for row in np.flatnonzero(gaps.any(axis=1)):
        hidden = np.flatnonzero(gaps[row])
        conditional = np.linalg.inv(precision[np.ix_(hidden, hidden)])
        data[row, hidden] = -conditional @ pull[row, hidden]
        deviation[row, hidden] = np.sqrt(conditional.diagonal())
    edges = np.cumsum([len(own) for own in kept])[:-1]
    pieces = (
        np.split(data * scale + centre, edges, axis=1),
        np.split(deviation * scale, edges, axis=1),
    )
    regressed: list[tuple[Floats, Floats]] = []
    for space, own, means, noise in zip(table.spaces, kept, *pieces, strict=True):
        scores = np.zeros((len(data), space.size))
        scores[:, own] = means
        regressed.append((scores, noise[:, 0]))
    return regressed


def _coordinates(space: Scalar, codes: Floats) -> Ints:
    """The coordinates of the embedding that are regressed: of many labels, the commonest."""
    mean = mean_embedding(space, codes[np.isfinite(codes)])
    return np.argsort(-mean, kind="stable")[:_MOST_INDICATORS]
