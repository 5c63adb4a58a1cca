"""From a learner's raw estimate to intervals, probabilities and draws that can be trusted."""

from kernfill.arrays import Floats
from kernfill.data.spaces import Number, Scalar, Space, Vector
from kernfill.learners.base import Estimate
from kernfill.uncertainty.labels import LabelCalibration, calibrate_labels
from kernfill.uncertainty.numbers import NumberCalibration, calibrate_numbers
from kernfill.uncertainty.summary import Summary

__all__ = ["Calibration", "Summary", "calibrate", "part_estimates"]

Calibration = NumberCalibration | LabelCalibration
"""Both have `summary`, `quantile`, `draw` and `uncertainty`; labels also have `probabilities`.
What they say of a cell does not depend on the other cells asked about."""


def calibrate(
    space: Scalar, estimate: Estimate, truth: Floats, seen: Floats | None = None
) -> Calibration:
    """Learn how far to trust a learner, from its estimate of held-out cells and their true codes.

    `seen` holds all the observed codes of this space, without gaps. They describe the values where
    the held-out cells are few, and the cells that the learner knows nothing about.
    """
    seen = truth if seen is None else seen
    if isinstance(space, Number):
        return calibrate_numbers(space, estimate, truth, seen)
    return calibrate_labels(space, estimate, truth, seen)


def part_estimates(space: Space, estimate: Estimate) -> list[Estimate]:
    """The estimate of each scalar part of a space. A scalar space is its own one part."""
    if not isinstance(space, Vector):
        return [estimate]
    codes = estimate.decoded(space)
    return [
        Estimate(estimate.scores[:, at], estimate.source, estimate.spread, codes[:, part])
        for part, at in enumerate(space.slices)
    ]
