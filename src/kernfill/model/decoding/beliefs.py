"""What the learner thinks of each gap on its own, in the units that rules are stated in."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.rules.constraints import Among
from kernfill.data.rules.variables import Variable
from kernfill.model.censoring import beyond_limits
from kernfill.model.decoding.cells import Prediction
from kernfill.uncertainty.labels import LabelCalibration

_CHANCES = (np.arange(24) + 0.5) / 24
"""A number's distribution is taken at these quantiles."""
_ARRAYS = ("places", "estimate", "centre", "options")


@dataclass(frozen=True, eq=False)
class Belief:
    """About some gaps of one column."""

    places: Ints
    estimate: Floats
    """The likeliest label, or the expected number."""
    centre: Floats
    """Where the search starts: at the estimate, or at the value that was drawn."""
    options: Floats
    """(gaps, labels): their probabilities. For a number (gaps, quantiles): its values."""
    luck: Floats | None = field(default=None, kw_only=True)
    """(gaps, 3) uniform numbers for a draw; None for the single fill."""

    @classmethod
    def of(cls, variable: Variable, blocks: Sequence[Prediction]) -> "Belief":
        parts = [_belief(variable, block) for block in blocks]
        whole = cls.stacked(parts)
        return whole[np.argsort(whole.places)]

    @classmethod
    def stacked(cls, parts: Sequence["Belief"]) -> "Belief":
        always = (np.concatenate([getattr(own, name) for own in parts]) for name in _ARRAYS)
        luck = [own.luck for own in parts if own.luck is not None]
        return cls(*always, luck=np.concatenate(luck) if luck else None)

    def __getitem__(self, chosen: Bools | Ints) -> "Belief":
        luck = None if self.luck is None else self.luck[chosen]
        return Belief(*(getattr(self, name)[chosen] for name in _ARRAYS), luck=luck)

    def spread(self, variable: Variable) -> Floats:
        """The standard deviation; never quite 0, so that a rule can always move a gap."""
        if not variable.ordered:
            points = variable.points
            assert points is not None
            variance = self.options @ points**2 - (self.options @ points) ** 2
            return np.sqrt(np.maximum(variance, 0)) + 0.01
        size = np.abs(self.options).max(axis=1)
        size[size == 0] = 1
        least = max(variable.step, variable.precision) / 4 or 1e-9 * size
        return np.hypot(size * np.std(self.options / size[:, None], axis=1), least)

    def unless_zero(self) -> Floats:
        """The centre of a number that is known not to be zero, though it was thought likely."""
        others = self.options != 0
        count = others.sum(axis=1)
        if self.luck is None:
            mean = self.options.sum(axis=1) / count
            return np.where((count > 0) & (count < len(_CHANCES)), mean, self.centre)
        pick = np.argmax(np.cumsum(others, axis=1) > (self.luck[:, 0] * count)[:, None], axis=1)
        return np.where(self.centre == 0, self.options[np.arange(len(pick)), pick], self.centre)

    def given_blanks(self, variable: Variable, skip: Among, share: Floats) -> "Belief":
        """By Bayes's rule, since answers that skip later questions make their blanks certain.

        `share` is, for each gap, the chance of its row's blanks under any other answer.
        """
        points = variable.points if not variable.ordered else self.options
        assert points is not None
        weights = np.ones(self.options.shape) if variable.ordered else self.options + 1e-12
        meets = np.broadcast_to(np.isin(points, skip.values) == skip.inside, weights.shape)
        after = weights * np.where(meets, 1, share[:, None])
        after /= after.sum(axis=1, keepdims=True)
        prior, chance = (np.sum(own * meets, axis=1) / own.sum(axis=1) for own in (weights, after))
        best = np.broadcast_to(points, meets.shape)[
            np.arange(len(meets)), np.argmax(after * meets, 1)
        ]
        if self.luck is None:
            turns = (chance > 0.5) & (share < 1)
        else:
            missed = np.isin(self.centre, skip.values) != skip.inside
            turns = missed & (self.luck[:, 1] * (1 - prior) < chance - prior)
        options = self.options if variable.ordered else after
        return replace(self, centre=np.where(turns, best, self.centre), options=options)


def inside(centre: Floats, spread: Floats, low: Floats, high: Floats, *, drawn: bool) -> Floats:
    """Where a centre lies outside its range: a draw folded back into it, as by mirrors at its ends;
    or the mean of the part of a Gaussian that is in it."""
    from scipy.special import erfcx

    near, toward = np.clip(centre, low, high), np.where(centre < low, 1.0, -1.0)
    outside, width = np.abs(near - centre), high - low
    if drawn:
        folded = np.where(np.isinf(width), outside, outside % (2 * width))
        depth = np.fmin(folded, 2 * width - folded)
    else:
        start, end = outside / spread, (outside + width) / spread
        fall = np.exp((start - end) * (start + end) / 2)
        mass = erfcx(start / np.sqrt(2)) - fall * erfcx(end / np.sqrt(2))
        depth = spread * (np.sqrt(2 / np.pi) * (1 - fall) / mass - start)
    return np.where(outside > 0, near + toward * np.clip(np.nan_to_num(depth), 0, width), centre)


def _belief(variable: Variable, block: Prediction) -> Belief:
    estimate, calibration, space = block.estimate, block.calibration, variable.coding.space
    assert calibration is not None
    if isinstance(calibration, LabelCalibration):
        label = variable.values(estimate.decoded(space))
        return Belief(block.places, label, label, calibration.probabilities(estimate))
    quantiles = calibration.quantile(estimate, np.tile(_CHANCES[:, None], len(estimate))).T
    centre = estimate.scores[:, 0].astype(np.float64) if estimate.codes is None else estimate.codes
    if block.limits is not None:
        centre = beyond_limits(estimate, calibration, block.limits)[0]
    centre = np.clip(variable.values(centre), *variable.bounds)
    return Belief(block.places, centre, centre, variable.values(quantiles))
