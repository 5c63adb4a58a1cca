"""Cells that are known only to lie past a detection limit, such as `<0.5`."""

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from kernfill.arrays import Floats
from kernfill.data.column import Limits
from kernfill.data.schema import Rows, Schema
from kernfill.data.table import Table
from kernfill.learners.base import Estimate, RelatedRowsPredictor, TablePredictor, estimate_rows
from kernfill.model.grading import expectation
from kernfill.numerics.parallel import Resources
from kernfill.uncertainty.calibration import Calibration
from kernfill.uncertainty.numbers import NumberCalibration

_ONE_DEVIATION = 0.6827
_CHANCES = (np.arange(32) + 0.5) / 32


def started(schema: Schema, rows: Rows) -> Table:
    """The rows, with a first guess in each such cell."""
    codes = rows.codes.copy() if rows.limits else rows.codes
    for at, limits in rows.limits.items():
        codes[limits.rows, at] = schema.codings[at].start_within(limits)
    return schema.table(rows, codes)


def limit_estimates(
    predictor: TablePredictor | RelatedRowsPredictor, table: Table, rows: Rows, resources: Resources
) -> list[tuple[int, Estimate]]:
    """For each column with such cells, what the rest of their rows says of them."""
    estimates = []
    for at, limits in rows.limits.items():
        wanted = np.zeros(table.codes.shape, dtype=bool)
        wanted[limits.rows, at] = True
        asked = np.where(wanted, np.nan, table.codes)
        if isinstance(predictor, RelatedRowsPredictor):
            hidden = table.with_codes(asked)
            found = predictor.estimate_related(hidden, wanted, resources, past_only=rows.past_only)
        else:
            own = asked[limits.rows], wanted[limits.rows], table.texts_of(limits.rows)
            found = estimate_rows(predictor, *own, resources)
        estimates.append((at, found[at]))
    return estimates


def beyond_limits(
    estimate: Estimate, calibration: Calibration, limits: Limits, level: float = 0.9
) -> tuple[Floats, Floats, Floats]:
    """The mean and interval of a normal error round the estimate, cut off at the limits (Tobit)."""
    assert isinstance(calibration, NumberCalibration)
    summary = calibration.summary(estimate, _ONE_DEVIATION)
    centre = expectation(calibration.space, estimate)[:, None]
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
