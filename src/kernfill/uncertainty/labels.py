"""Calibrated probabilities and draws for labels."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.data.spaces import Categorical
from kernfill.learners.base import Estimate, Source
from kernfill.storable import stored
from kernfill.uncertainty.label_odds import LabelOdds, fit_label_odds
from kernfill.uncertainty.summary import ENOUGH_FOR_A_SOURCE, Summary, at_most

_SCORES_PER_BLOCK = 400_000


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
        """Cells by labels."""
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
        step = max(1, _SCORES_PER_BLOCK // len(self.frequencies))
        for source, odds in enumerate(self.by_source):
            positions = np.flatnonzero(estimate.source == source)
            for start in range(0, len(positions), step):
                cells = positions[start : start + step]
                scores, chosen = _scores_and_choice(self.space, estimate[cells])
                yield cells, chosen, odds.probabilities(scores, chosen, self.frequencies)


def pick(chances: Floats, chance: Floats) -> Floats:
    """For each row of probabilities, where its cumulative sum passes `chance`."""
    passed: Floats = np.sum(
        np.cumsum(chances[:, :-1], axis=1) <= chance[:, None], axis=1, dtype=float
    )
    return passed


def calibrate_labels(
    space: Categorical, estimate: Estimate, truth: Floats, seen: Floats
) -> LabelCalibration:
    labels = len(space.labels)
    counts = np.bincount(seen.astype(np.intp), minlength=labels) + 1 / labels
    frequencies = counts / counts.sum()

    def fit(positions: Ints) -> LabelOdds:
        cells = at_most(positions, min(20_000, max(200, _SCORES_PER_BLOCK // labels)))
        scores, chosen = _scores_and_choice(space, estimate[cells])
        return fit_label_odds(scores, chosen, truth[cells].astype(np.intp), frequencies)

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
