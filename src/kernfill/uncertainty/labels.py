"""Calibrated probabilities and draws for labels, by a multinomial logit on held-out cells.

The log odds of a label are a sum, with weights that all labels share and none negative, of its
score (temperature scaling, for margins), the logarithms of its score and of its lead over the
lowest (for near-probabilities), its score over the cell's range of scores, whether it was chosen,
and the logarithm of its frequency.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from kernfill.arrays import Floats, Ints
from kernfill.data.spaces import Categorical
from kernfill.learners.base import Estimate, Source
from kernfill.numerics.solvers.logistic import conditional_logit
from kernfill.storable import stored
from kernfill.uncertainty.summary import ENOUGH_FOR_A_SOURCE, Summary, at_most, by_source

_SCORES_PER_BLOCK = 400_000
_AS_THEY_ARE = np.array([0.0, 1.0, 0.0, 0.0, 0.0, 0.0])
_AS_MARGINS = np.array([1.0, 0.0, 0.0, 0.0, 0.0, 0.0])
_AS_FREQUENT = np.array([0.0, 0.0, 0.0, 0.0, 0.0, 1.0])


@stored("uncertainty.label-odds")
@dataclass(frozen=True, eq=False)
class LabelOdds:
    weights: Floats
    unit: float
    """The usual range of a cell's scores."""
    floor: float
    """Added to scores before their logarithm."""

    def probabilities(self, scores: Floats, chosen: Ints, frequencies: Floats) -> Floats:
        terms = _terms(scores / self.unit, chosen, frequencies, self.floor)
        # Not a matrix product, whose rounding would depend on the number of cells.
        return softmax((self.weights[:, None, None] * terms).sum(axis=0), axis=1)

    def towards_frequencies(self, share: float) -> "LabelOdds":
        return LabelOdds((1 - share) * self.weights + share * _AS_FREQUENT, self.unit, self.floor)


@stored("uncertainty.labels")
@dataclass(frozen=True, eq=False)
class LabelCalibration:
    space: Categorical
    frequencies: Floats
    by_source: tuple[LabelOdds, ...]

    @property
    def deviation(self) -> float:
        """The standard deviation of the observed labels in the one-hot embedding."""
        return float(np.sqrt(np.maximum(1 - np.sum(self.frequencies**2), 1e-12)))

    def probabilities(self, estimate: Estimate) -> Floats:
        """(cells, labels)."""
        result = np.empty((len(estimate), len(self.frequencies)))
        for cells, _, chances in self._blocks(estimate):
            result[cells] = chances
        return result

    def summary(self, estimate: Estimate, level: float = 0.9) -> Summary:
        mean, low, high, probability = np.full((4, len(estimate)), np.nan)
        for cells, chosen, chances in self._blocks(estimate):
            probability[cells] = chances[np.arange(len(cells)), chosen]
        return Summary(mean, low, high, probability)

    def quantile(self, estimate: Estimate, chance: Floats) -> Floats:
        """The label at which each cell's cumulative probability passes its `chance`."""
        codes = np.empty(len(estimate))
        for cells, _, chances in self._blocks(estimate):
            codes[cells] = pick(chances, chance[cells])
        return codes

    def draw(
        self,
        estimate: Estimate,
        rng: np.random.Generator,
        low: Floats | None = None,
        high: Floats | None = None,
    ) -> Floats:
        """Independent draws. Labels have no order, so limits do not apply."""
        return self.quantile(estimate, rng.random(len(estimate)))

    def uncertainty(self, estimate: Estimate) -> Floats:
        """Each cell's standard deviation in the one-hot embedding, over that of all the values."""
        impurity = np.empty(len(estimate))
        for cells, _, chances in self._blocks(estimate):
            impurity[cells] = 1 - np.sum(chances**2, axis=1)
        return np.sqrt(np.maximum(impurity, 0)) / self.deviation

    def _blocks(self, estimate: Estimate) -> Iterator[tuple[Ints, Ints, Floats]]:
        """Some cells at a time: their positions, decoded labels and probabilities."""
        for source, cells in by_source(estimate, _SCORES_PER_BLOCK // len(self.frequencies)):
            scores, chosen = _scores_and_choice(self.space, estimate[cells])
            odds = self.by_source[source]
            yield cells, chosen, odds.probabilities(scores, chosen, self.frequencies)


def pick(chances: Floats, chance: Floats) -> Floats:
    """Inverse transform: where each row of `chances` (cells, options) adds up past `chance`."""
    return np.sum(np.cumsum(chances[:, :-1], axis=1) <= chance[:, None], axis=1, dtype=float)


def calibrate_labels(
    space: Categorical, estimate: Estimate, truth: Floats, seen: Floats
) -> LabelCalibration:
    labels = len(space.labels)
    counts = np.bincount(seen.astype(np.intp), minlength=labels) + 1 / labels
    frequencies = counts / counts.sum()

    def fit(positions: Ints) -> LabelOdds:
        cells = at_most(positions, min(20_000, max(200, _SCORES_PER_BLOCK // labels)))
        scores, chosen = _scores_and_choice(space, estimate[cells])
        return _fit_odds(scores, chosen, truth[cells].astype(np.intp), frequencies)

    groups = [np.flatnonzero(estimate.source == source) for source in Source]
    own = [fit(group) if len(group) >= ENOUGH_FOR_A_SOURCE else None for group in groups]
    model = own[Source.MODEL] or fit(np.arange(len(truth)))
    features = own[Source.FEATURES] or model.towards_frequencies(0.5)
    baseline = own[Source.BASELINE] or model.towards_frequencies(1.0)
    return LabelCalibration(space, frequencies, (model, features, baseline))


def _scores_and_choice(space: Categorical, estimate: Estimate) -> tuple[Floats, Ints]:
    scores = space.label_scores(estimate.scores.astype(np.float64))
    chosen = scores.argmax(axis=1) if estimate.codes is None else estimate.codes.astype(np.intp)
    return scores, chosen


def _fit_odds(scores: Floats, chosen: Ints, truth: Ints, frequencies: Floats) -> LabelOdds:
    """Learn from any number of held-out cells. With none, scores are taken as probabilities."""
    count, labels = scores.shape
    if count == 0 or labels < 2:
        return LabelOdds(_AS_THEY_ARE, 1.0, 0.1 / max(labels, 1))
    near_probabilities = np.median(np.abs(scores.sum(axis=1) - 1)) < 0.1
    unit = 1.0 if near_probabilities else float(np.ptp(scores, axis=1).mean()) or 1.0
    # Platt's targets: a run of right answers does not prove that no answer is ever wrong.
    targets = np.tile(frequencies / (count + 1), (count, 1))
    targets[np.arange(count), truth] += count / (count + 1)
    prior = _AS_THEY_ARE if near_probabilities else _AS_MARGINS
    fits = {}
    for floor in (0.1 / labels, 0.002 / labels):
        statistics = _terms(scores / unit, chosen, frequencies, floor).transpose(1, 0, 2)
        ones, free = np.ones((count, 1)), np.ones((len(prior), 1), bool)
        fits[floor] = conditional_logit(0.0, statistics, ones, free, targets, prior, 2.0, 0.0)[0]
    floor = min(fits, key=lambda floor: fits[floor].loss)
    return LabelOdds(fits[floor].weights, unit, floor)


def _terms(scores: Floats, chosen: Ints, frequencies: Floats, floor: float) -> Floats:
    """(weights, cells, labels), from `scores` (cells, labels)."""
    below_best = scores - scores.max(axis=1, keepdims=True)
    return np.stack(
        [
            3 * below_best,
            np.log(np.maximum(scores, 0) + floor),
            np.log(scores - scores.min(axis=1, keepdims=True) + floor),
            below_best / (0.05 - below_best.min(axis=1, keepdims=True)),
            chosen[:, None] == np.arange(scores.shape[1]),
            np.broadcast_to(np.log(frequencies), scores.shape),
        ]
    )
