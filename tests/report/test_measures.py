import numpy as np

from kernfill.data.spaces import Real
from kernfill.learners.base import Estimate
from kernfill.report.measures import reliabilities


def test_rows_that_take_turns_do_not_make_intervals_seem_to_fail():
    truth = np.tile([0.0, 5.0], 200) + np.random.default_rng(0).normal(size=400)
    estimate = Estimate(np.full((400, 1), 2.5), np.zeros(400, np.int8))
    (intervals,) = reliabilities([(Real(), estimate, truth)])
    assert 0.85 < intervals.found[-2] < 0.95
