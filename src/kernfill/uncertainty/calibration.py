"""From a learner's raw estimate to intervals, probabilities and draws that can be trusted."""

from collections.abc import Sequence

import numpy as np

from kernfill.arrays import Floats
from kernfill.data.spaces import Number, Scalar, Space
from kernfill.learners.base import Estimate
from kernfill.uncertainty.labels import LabelCalibration, calibrate_labels
from kernfill.uncertainty.numbers import NumberCalibration, calibrate_numbers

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


def cell_variance(space: Space, calibrations: Sequence[Calibration], estimate: Estimate) -> Floats:
    """Each cell's expected squared error over the values' variance. Facts have no calibrations."""
    if not calibrations:
        return 4 * estimate.scores[:, 0] * estimate.scores[:, 1]
    parts = zip(calibrations, estimate.parts(space), strict=True)
    return np.mean([own.uncertainty(part) ** 2 for own, part in parts], axis=0)
