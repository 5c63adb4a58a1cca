"""The baseline of a network: a link is as likely as its two ends are busy in its layer."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from kernfill.arrays import Floats, Ints
from kernfill.learners.links.links import Links


@dataclass(frozen=True, eq=False)
class Rates:
    """Smoothed log-odds of a link. Each array ends with the entry for what has no place (-1)."""

    layer: Floats
    overall: tuple[Floats, Floats]
    """For rows and for columns: each one's lift, in all layers together."""
    within: tuple[Floats, Floats]
    """Layers by rows, and layers by columns: each one's lift in that layer."""

    @classmethod
    def of(cls, links: Links) -> "Rates":
        tallies = [_tally(links, side) for side in (1, 2)]
        ones, seen = tallies[0]
        base = logit((ones.sum() + 0.5) / (seen.sum() + 1))
        layer = _shrunk(ones.sum(axis=1), seen.sum(axis=1), base)
        overall = [_shrunk(yes.sum(axis=0), of.sum(axis=0), base) - base for yes, of in tallies]
        within = [
            _shrunk(yes, of, layer[:, None] + lift) - layer[:, None]
            for (yes, of), lift in zip(tallies, overall, strict=True)
        ]
        return cls(layer, (overall[0], overall[1]), (within[0], within[1]))

    def log_odds(self, places: Ints) -> Floats:
        layer, row, column = places
        total: Floats = self.layer[layer] + self.within[0][layer, row]
        total += self.within[1][layer, column]
        return total


def _tally(links: Links, side: int) -> tuple[Floats, Floats]:
    """By layer and entity of one side: the ones, and the places whose value is known."""
    shape = (links.shape[0] + 1, links.shape[side] + 1)
    groups = links.places[0] * shape[1] + links.places[side]
    ones = np.bincount(groups, links.values, shape[0] * shape[1]).reshape(shape)
    if links.absent_zero:
        seen = np.zeros(shape)
        seen[:-1, :-1] = links.shape[3 - side] - (not links.loops)
    else:
        seen = np.bincount(groups, minlength=ones.size).reshape(shape).astype(float)
    return ones.astype(float), seen


def _shrunk(ones: Floats, seen: Floats, prior: Floats) -> Floats:
    """The log-odds of a one, with a prior worth one sighting of the rarer value."""
    log_odds: Floats = np.log(ones + np.exp(np.maximum(prior, 0))) - np.log(
        seen - ones + np.exp(np.maximum(-prior, 0))
    )
    return log_odds


def as_scores(probabilities: Floats) -> Floats:
    """Cells by parts, as the scores of no and of yes for each part in turn."""
    both = np.stack([1 - probabilities, probabilities], axis=2)
    return both.reshape(len(probabilities), 2 * probabilities.shape[1])
