"""The method of analogues, on series whose shapes are known."""

import numpy as np

from kernfill.numerics.linalg.analogues import analogue_fills


def fills(truth, gaps, period=None):
    steps = np.arange(len(truth))
    lines = np.interp(steps, steps[~gaps], truth[~gaps])
    return analogue_fills(lines, gaps, period), lines


def test_the_teeth_of_a_saw_with_no_period_are_restored():
    rng = np.random.default_rng(0)
    truth = np.concatenate([np.exp(-np.arange(own) / 30) for own in rng.integers(40, 80, 200)])
    gaps = np.arange(len(truth)) % 300 >= 270
    filled, lines = fills(truth, gaps)
    assert (filled[~gaps] == truth[~gaps]).all()
    assert np.abs(filled - truth).mean() < 0.3 * np.abs(lines - truth).mean()


def test_the_phase_decides_between_stretches_that_are_equally_alike():
    steps = np.arange(4000)
    truth = (steps % 50 == 25) + 0.01 * np.random.default_rng(0).standard_normal(4000)
    gaps = (steps >= 2020) & (steps < 2030)
    assert fills(truth, gaps, 50.0)[0][2025] > 2 * fills(truth, gaps)[0][2025]


def test_gaps_with_nothing_to_compare_keep_their_lines():
    truth = np.sin(np.arange(60.0))
    for gaps in (np.arange(60) < 10, np.abs(np.arange(60) - 30) < 10, np.zeros(60, bool)):
        np.testing.assert_array_equal(*fills(truth, gaps))
