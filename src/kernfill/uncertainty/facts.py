"""Calibrating a list of facts, which has positive and unlabelled cells but no negative ones.

If each true fact is listed with probability c, an unlisted cell holds with probability
odds(listed) × (1 − c) / c (Elkan and Noto, 2008). The data bound c only from below, by how often
the surest cells are listed. It is taken to be that bound, and at least `LEAST_LISTED`.
"""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.data.observations import Cells, Observations
from kernfill.learners.base import RelationFit
from kernfill.learners.links.candidates import Unlisted
from kernfill.learners.links.predictor import NetworkPredictor
from kernfill.numerics.parallel import Resources
from kernfill.numerics.solvers.logistic import Group, solve_logistic
from kernfill.storable import stored

LEAST_LISTED = 0.8

_SUREST_SHARE, _FEWEST_SUREST = 1 / 3, 20
"""The held-out facts that bound c: fewer are surer, but give a noisier bound."""
_UNLISTED_SAMPLE = 40_000
_LEAST_SLOPE = 0.1  # a few held-out facts must not reverse the order of the cells


@stored("network.calibration")
@dataclass(frozen=True)
class FactCalibration:
    """From the log-odds that a cell is listed to the probability that it holds though it is not."""

    slope: float = 1.0
    shift: float = 0.0
    listed: float = LEAST_LISTED
    """The share of all true facts that the list is taken to hold."""
    idle: float = (1 - LEAST_LISTED) / LEAST_LISTED
    """How active an entity that has no fact in the list is, against one like it that has."""
    cap: float = 8
    """The sharpness of the soft cap at 1, which keeps the surest cells in their order."""

    @classmethod
    def fit(cls, true: Floats, false: Floats, weights: Floats, share: float) -> "FactCalibration":
        """From the log-odds of held-out facts, a `share` of the list, and of unlisted cells."""
        if len(true) == 0 or len(false) == 0:
            return cls()
        # To the scorer, the held-out facts were unlisted too, so they count on both sides. Their
        # odds against all that it saw unlisted are its own odds, times held out over trained on.
        log_odds = np.concatenate([true, true, false])
        truth = np.arange(len(log_odds)) < len(true)
        centre = float(log_odds[truth].mean())
        design = np.column_stack([log_odds - centre, np.ones(len(truth))])
        steeper, higher = solve_logistic(
            design,
            truth,
            np.append(np.ones(2 * len(true)), weights),
            log_odds + np.log(share / (1 - share)),
            (Group(1, 25.0), Group(1, 4.0)),
        ).coefficients
        slope = max(1 + float(steeper), _LEAST_SLOPE)

        listed = LEAST_LISTED
        threshold = np.quantile(true, 1 - _SUREST_SHARE)
        if (hits := np.sum(true >= threshold)) >= _FEWEST_SUREST:
            # One more miss than was seen, as heavy as any near the threshold, keeps the bound safe.
            misses = weights[false >= threshold].sum() + weights[np.argsort(false)[-20:]].max()
            listed = max(listed, float(hits / (hits + share * misses)))
        return cls(slope, float(higher) + (1 - slope) * centre, listed)

    def probability(self, log_odds: Floats) -> Floats:
        """That an unlisted cell holds."""
        log_chance = self.slope * log_odds + self.shift + np.log((1 - self.listed) / self.listed)
        return 0.999 * np.exp(-np.logaddexp(0, -self.cap * log_chance) / self.cap)


def calibrate_facts(
    fit: RelationFit, trained: Observations, tested: Cells, resources: Resources
) -> RelationFit:
    """The network learner's fit, with probabilities that agree with the held-out facts."""
    calibration = FactCalibration()
    if fit.validation is not None:
        raw = cast(NetworkPredictor, fit.validation)
        scored = raw.held_out_log_odds(tested.index, _UNLISTED_SAMPLE, resources)
        calibration = FactCalibration.fit(*scored)
        active = replace(raw, calibration=replace(calibration, idle=1.0))
        idle = _idle(active, calibration.listed, trained, tested.index, resources)
        calibration = replace(calibration, idle=idle)
        validation = replace(raw, calibration=calibration)
        fit = replace(fit, validation=validation, held_out=validation.estimate(tested, resources))
    predictor = replace(cast(NetworkPredictor, fit.predictor), calibration=calibration)
    return replace(fit, predictor=predictor)


def _idle(
    active: NetworkPredictor,
    listed: float,
    trained: Observations,
    tested: Ints,
    resources: Resources,
) -> float:
    """The held-out facts that fell on entities with no other, against the number expected."""
    unlisted, weight = Unlisted(trained, tested).sample(_UNLISTED_SAMPLE // 2)
    found, others = (
        active.estimate(Cells.at(index[~active.placed(index)]), resources).scores[:, 1]
        for index in (tested, unlisted)
    )
    expected = weight * others.sum() + found.sum()
    return float(min((len(found) + (1 - listed) / listed) / (expected + 1), 1.0))
