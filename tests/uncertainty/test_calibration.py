from dataclasses import astuple, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernfill.data.spaces import Binary, Categorical, Count, Date, Ordinal, Real, Strings
from kernfill.learners.base import Estimate, Source
from kernfill.uncertainty.calibration import calibrate

pytestmark = pytest.mark.filterwarnings("error")

STARS = Ordinal([1, 2, 3, 4, 5])
LETTERS = Categorical("abcde")


def estimate_of(scores, spread=None, source=Source.MODEL):
    scores = np.asarray(scores, dtype=float)
    scores = scores[:, None] if scores.ndim == 1 else scores
    return Estimate(scores, np.full(len(scores), source, dtype=np.int8), spread)


def numbers(kind, count, seed):
    """A space, a learner's estimate, and the truth."""
    rng = np.random.default_rng(seed)
    mean, spread = rng.normal(size=count), np.exp(0.4 * rng.normal(size=count))
    value = mean + spread * rng.normal(size=count)
    space, mean, spread, value = {
        "normal": (Real(), mean, 7 * spread, value),
        "shrunk": (Real(), mean / 3, None, value),
        "skewed": (Real(0), np.exp(mean), None, np.exp(mean) * rng.exponential(size=count)),
        "floor": (
            Real(),
            5 + np.logaddexp(0, 2 * mean - 1) / 2,
            spread,
            5 + np.maximum(value - 0.5, 0),
        ),
        "stars": (STARS, 3 + 0.8 * mean, spread, STARS.legal(3 + value)),
        "count": (Count(), np.exp(1 + mean / 2), None, 1.0 * rng.poisson(np.exp(1 + mean / 2))),
    }[kind]
    return space, estimate_of(mean, spread), value


def labels(kind, count, seed):
    rng = np.random.default_rng(seed)
    odds = 2 * rng.normal(size=(count, 5))
    chances = np.exp(odds) / np.exp(odds).sum(axis=1, keepdims=True)
    scores = {"margins": odds * 1e-4, "timid": 0.1 + chances / 2, "bold": chances**3}[kind]
    truth = (odds + rng.gumbel(size=odds.shape)).argmax(axis=1)
    return LETTERS, estimate_of(scores), truth.astype(float)


@pytest.mark.parametrize("kind", ["normal", "shrunk", "skewed", "floor", "stars", "count"])
@pytest.mark.parametrize("level", [0.8, 0.9, 0.95])
def test_intervals_keep_the_bounds_hold_the_value_and_cover_their_level(kind, level):
    calibration = calibrate(*numbers(kind, 3000, 0))
    space, estimate, truth = numbers(kind, 6000, 1)
    low, high = astuple(calibration.summary(estimate, level))[1:3]
    assert space.bounds[0] <= low.min() and high.max() <= space.bounds[1]
    if kind != "stars":  # only so coarse a scale gains enough from fractional ends
        assert np.array_equal(space.legal(low), low) and np.array_equal(space.legal(high), high)
    assert np.all((low <= estimate.decoded(space)) & (estimate.decoded(space) <= high))
    assert level - 0.02 < np.mean((low <= truth) & (truth <= high)) < level + 0.04


def test_intervals_match_the_true_quantiles():
    summary = calibrate(*numbers("normal", 5000, 0)).summary(
        estimate_of([0, 1], np.array([3.5, 14]))
    )
    np.testing.assert_allclose(summary.high - summary.low, [1.645, 4 * 1.645], rtol=0.08)
    summary = calibrate(*numbers("skewed", 5000, 0)).summary(estimate_of([0.5, 3]))
    np.testing.assert_allclose(summary.high, -np.log(0.05) * np.array([0.5, 3]), rtol=0.15)
    assert np.all(summary.low < 0.15 * summary.mean)


def test_intervals_widen_past_the_held_out_spreads_and_without_evidence():
    calibration = calibrate(*numbers("normal", 500, 0))

    def width(spread, source=Source.MODEL):
        summary = calibration.summary(estimate_of([0.0], np.array([spread]), source))
        return (summary.high - summary.low).item()

    assert width(5) < width(10) < width(100) < width(200)
    assert width(7) < width(7, Source.FEATURES) <= width(7, Source.BASELINE)


def test_a_source_with_enough_held_out_cells_is_calibrated_alone():
    rng = np.random.default_rng(0)
    source = np.repeat(np.int8([Source.MODEL, Source.FEATURES]), 1000)
    mean = 20 * rng.normal(size=2000)
    estimate = Estimate(mean[:, None], source)
    summary = calibrate(Real(), estimate, mean + (1 + 4 * source) * rng.normal(size=2000)).summary(
        estimate
    )
    widths = (summary.high - summary.low).reshape(2, -1).mean(axis=1)
    np.testing.assert_allclose(widths, [3.29, 5 * 3.29], rtol=0.1)


def test_few_held_out_cells_cover_on_average():
    _, estimate, truth = numbers("normal", 300, 99)
    summaries = [calibrate(*numbers("normal", 8, seed)).summary(estimate) for seed in range(60)]
    assert 0.86 < np.mean([(s.low <= truth) & (truth <= s.high) for s in summaries]) < 0.94


def test_draws_keep_a_point_mass_and_the_distribution():
    _, estimate, truth = numbers("floor", 6000, 1)
    drawn = calibrate(*numbers("floor", 3000, 0)).draw(estimate, np.random.default_rng(0))
    assert drawn.min() == 5
    assert np.mean(drawn == 5) == pytest.approx(np.mean(truth == 5), abs=0.03)
    assert drawn.std() == pytest.approx(truth.std(), rel=0.1)


@pytest.mark.parametrize("kind", ["normal", "floor", "stars", "count"])
def test_draws_stay_inside_limits(kind):
    space, estimate, truth = numbers(kind, 500, 0)
    low, high = np.full(500, 1.4), np.where(np.arange(500) % 2, 3.6, np.inf)
    drawn = calibrate(space, estimate, truth).draw(estimate, np.random.default_rng(0), low, high)
    assert np.all((low <= drawn) & (drawn <= high)) and np.array_equal(space.legal(drawn), drawn)
    assert np.mean(drawn == 1.4) < 0.1


@pytest.mark.parametrize("kind", ["margins", "timid", "bold"])
def test_label_probabilities_are_calibrated(kind):
    calibration = calibrate(*labels(kind, 5000, 0))
    _, estimate, truth = labels(kind, 10_000, 1)
    probability, right = (
        calibration.summary(estimate).probability,
        estimate.decoded(LETTERS) == truth,
    )
    assert np.abs(np.bincount((10 * probability).astype(int), probability - right)).sum() < 300
    np.testing.assert_allclose(calibration.probabilities(estimate).sum(axis=1), 1)
    drawn = calibration.draw(estimate, np.random.default_rng(0))
    assert np.mean(drawn == estimate.decoded(LETTERS)) == pytest.approx(right.mean(), abs=0.03)


def test_a_run_of_right_labels_is_not_certainty_and_the_baseline_gets_frequencies():
    truth = np.array([0.0, 0, 0, 1] * 5)
    estimate = estimate_of(np.eye(2)[truth.astype(int)])
    calibration = calibrate(Binary("ny"), estimate, truth)
    assert np.all(abs(calibration.summary(estimate).probability - 0.97) < 0.025)
    unknown = estimate_of([[1, 0]], source=Source.BASELINE)
    assert calibration.summary(unknown).probability == pytest.approx(0.75, abs=0.02)


def test_strings_get_a_probability_for_each_label():
    rng = np.random.default_rng(0)
    space = Strings(tuple(map(str, range(50))), rng.normal(size=(50, 4)))
    truth = rng.integers(50, size=1000).astype(float)
    estimate = estimate_of(space.embed(truth) + 0.4 * rng.normal(size=(1000, 4)))
    probability = calibrate(space, estimate, truth).summary(estimate).probability
    assert probability.mean() == pytest.approx(np.mean(estimate.decoded(space) == truth), abs=0.03)


@pytest.mark.parametrize("case", [numbers("floor", 300, 0), labels("margins", 300, 0)])
def test_a_cell_does_not_depend_on_the_batch(case):
    space, estimate, truth = case
    calibration = calibrate(space, estimate, truth)
    estimate = replace(estimate, source=(np.arange(300) % 3).astype(np.int8))

    def answers(part):
        return np.array([*astuple(calibration.summary(part)), calibration.uncertainty(part)])

    alone = np.hstack([answers(estimate[cell : cell + 1]) for cell in range(12)])
    np.testing.assert_array_equal(alone, answers(estimate)[:, :12])


def test_uncertainty_is_one_for_a_learner_that_knows_nothing():
    truth = np.random.default_rng(0).integers(5, size=2000).astype(float)
    for space, scores in [(Real(), np.full(2000, 2.0)), (LETTERS, np.full((2000, 5), 0.2))]:
        estimate = estimate_of(scores)
        assert calibrate(space, estimate, truth).uncertainty(estimate) == pytest.approx(1, abs=0.05)


@given(
    st.sampled_from([Real(), Real(0), Count(None), Date()]),
    st.sampled_from([0, 1, 2, 3, 19, 20, 200]),
    st.sampled_from([1e-6, 1.0, 1e300]),
    st.sampled_from(["constant", "exact", "noisy", "nearly constant"]),
    st.sampled_from([None, 0.0, 1.0]),
)
def test_degenerate_numbers_give_finite_ordered_answers(space, count, size, kind, spread):
    rng = np.random.default_rng(0)
    mean = size * (np.ones(count + 3) if "constant" in kind else rng.random(count + 3))
    noise = {"noisy": rng.random(count + 3), "nearly constant": np.arange(count + 3) < 4}.get(
        kind, 0
    )
    truth = space.legal(mean + size * noise)
    estimate = estimate_of(mean, None if spread is None else np.full(count + 3, spread))
    calibration = calibrate(space, estimate[:count], truth[:count], truth)
    estimate = replace(estimate, source=(np.arange(count + 3) % 3).astype(np.int8))
    summary = calibration.summary(estimate)
    assert np.all(summary.low <= summary.high)
    others = calibration.draw(estimate, rng), calibration.uncertainty(estimate)
    assert np.isfinite([summary.low, summary.high, *others]).all()


@pytest.mark.parametrize("count", [0, 1, 50])
@pytest.mark.parametrize("size", [1, 3])
def test_degenerate_labels_give_probabilities(count, size):
    estimate = estimate_of(np.zeros((50, size)))
    calibration = calibrate(Categorical("abc"[:size]), estimate[:count], np.zeros(count))
    np.testing.assert_allclose(calibration.probabilities(estimate).sum(axis=1), 1)
    assert len(calibration.summary(estimate[:0]).probability) == 0
