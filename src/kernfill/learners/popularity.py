"""The baseline of a network: a link is as likely as its two ends are busy in its layer."""

import numpy as np
from scipy.special import expit

from kernfill.data.observations import Cells, Observations
from kernfill.learners.base import Estimate, Source
from kernfill.learners.links.stack import Stack, as_scores
from kernfill.numerics.parallel import Resources


class Popularity:
    """Scores the cells of a list of facts, or of a yes/no relation, by counting alone."""

    def __init__(self, observed: Observations) -> None:
        self._stack = Stack(observed)

    def estimate(self, cells: Cells, resources: Resources, *, spread: bool = True) -> Estimate:
        probabilities = expit(self._stack.links.rates.log_odds(self._stack.places(cells.index)))
        return Estimate(
            as_scores(probabilities.reshape(len(cells), self._stack.parts)),
            np.full(len(cells), Source.BASELINE, dtype=np.int8),
        )
