"""Cells that are known only to lie past a detection limit, such as `<0.5`."""

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from kernfill.arrays import Floats
from kernfill.data.column import Limits
from kernfill.data.schema import Rows, Schema
from kernfill.learners.base import Estimate, TablePredictor
from kernfill.numerics.parallel import Resources
from kernfill.uncertainty.calibration import Calibration

_ONE_DEVIATION = 0.6827
_CHANCES = (np.arange(32) + 0.5) / 32


def started(schema: Schema, rows: Rows) -> Floats:
    """The rows' codes, with a first guess in each such cell."""
    codes = rows.codes.copy() if rows.limits else rows.codes
    for at, limits in rows.limits.items():
        codes[limits.rows, at] = schema.codings[at].start_within(limits)
    return codes


def limit_estimates(
    predictor: TablePredictor, codes: Floats, rows: Rows, resources: Resources
) -> list[tuple[int, Estimate]]:
    """For each column with such cells, what the rest of their rows says of them."""
    estimates = []
    for at, limits in rows.limits.items():
        asked = codes[limits.rows]
        asked[:, at] = np.nan
        wanted = np.zeros(asked.shape, dtype=bool)
        wanted[:, at] = True
        estimates.append((at, predictor.estimate(asked, wanted, resources)[at]))
    return estimates


def beyond_limits(
    estimate: Estimate, calibration: Calibration, limits: Limits, level: float = 0.9
) -> tuple[Floats, Floats, Floats]:
    """The mean and interval of a normal error round the estimate, cut off at the limits (Tobit)."""
    summary = calibration.summary(estimate, _ONE_DEVIATION)
    centre = summary.mean[:, None]
    deviation = np.maximum((summary.high - summary.low)[:, None] / 2, 1e-6 * (1 + np.abs(centre)))
    low, high = ((side[:, None] - centre) / deviation for side in (limits.low, limits.high))
    # Mirrored into the lower tail, where logarithms of the distribution function keep precision.
    sign = np.where(low > 0, -1.0, 1.0)
    lower, upper = np.minimum(sign * low, sign * high), np.maximum(sign * low, sign * high)
    chances = np.append(_CHANCES, [(1 - level) / 2, (1 + level) / 2])
    inside = np.logaddexp(log_ndtr(lower) + np.log1p(-chances), log_ndtr(upper) + np.log(chances))
    values = centre + deviation * sign * ndtri_exp(inside)
    values = np.clip(values, limits.low[:, None], limits.high[:, None])
    return values[:, :-2].mean(axis=1), values[:, -2:].min(axis=1), values[:, -2:].max(axis=1)
