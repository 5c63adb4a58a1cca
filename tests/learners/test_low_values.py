import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr

import kernfill as kf
from kernfill.numerics.solvers.selection import SelectionModel, drawn, posterior


def proteins(rows=250, seed=0):
    """A tenth of the proteins fall by 7 under treatment, most of them to below the limit of 21."""
    rng = np.random.default_rng(seed)
    values = rng.normal(25, 2.5, (rows, 1)) + rng.normal(0, 0.25, (rows, 8))
    values[: rows // 10, 4:] -= 7
    truth = pd.DataFrame(values.round(2), columns=[f"{arm}{n}" for arm in "ct" for n in range(4)])
    return truth, truth.mask((truth < 21) | (rng.random(truth.shape) < 0.02))


def change(frame):
    values = frame.to_numpy()[:25, :8].astype(float)
    return np.median(values[:, 4:].mean(axis=1) - values[:, :4].mean(axis=1))


@pytest.fixture(scope="module")
def model():
    return kf.fit(proteins()[1], missing="low", effort="quick")


def test_the_posterior_agrees_with_rejection_sampling():
    rng = np.random.default_rng(0)
    model = SelectionModel(
        mean=np.zeros(3),
        loadings=np.array([[1, 0.5], [1, -0.5], [1, -0.4]]),
        noise=np.full(3, 0.1),
        shares=np.array([0.7, 0.3]),
        centres=np.array([[0.0, 0], [-0.5, 0.5]]),
        covariances=np.array([np.diag([1, 0.1]), np.diag([0.5, 2])]),
        scales=np.array([1.0, 2.0]),
        thresholds=np.full(3, -0.3),
        softness=0.3,
        floors=np.array([0.01, 0.02]),
    )
    own = rng.choice(2, 600_000, p=model.shares)
    factors = model.centres[own] + rng.normal(size=(len(own), 2)) * np.sqrt(
        model.covariances.diagonal(axis1=1, axis2=2)[own]
    )
    values = factors @ model.loadings.T
    values += rng.normal(size=values.shape) * np.sqrt(0.1 * model.scales[own, None])
    floors = model.floors[own, None]
    gaps = rng.random(values.shape) < floors + (1 - floors) * ndtr((-0.3 - values) / 0.3)
    like = values[(gaps == [False, True, True]).all(axis=1) & (abs(values[:, 0] - 0.3) < 0.1), 1:]

    found = posterior(model, np.tile([0.3, np.nan, np.nan], (4000, 1)))
    mean, variance = (part[0, 1:] for part in found.of_gaps())
    np.testing.assert_allclose(mean, like.mean(axis=0), atol=0.05)
    np.testing.assert_allclose(np.sqrt(variance), like.std(axis=0), rtol=0.1)
    draws = drawn(model, found, rng)[:, 1:]
    np.testing.assert_allclose(draws.mean(axis=0), like.mean(axis=0), atol=0.08)
    np.testing.assert_allclose(np.cov(draws.T), np.cov(like.T), atol=0.08)


def test_a_large_fall_keeps_most_of_its_size(model):
    assert -8 < change(model.fill()) < -5
    assert all(-8.5 < change(copy) < -4.5 for copy in model.sample(2))


def test_a_row_with_nothing_observed_is_low(model):
    empty = proteins()[1].isna().all(axis=1)
    assert empty.any() and (model.fill()[empty] < 21).all(axis=None)


def test_it_is_saved_and_applied_to_new_rows(model, tmp_path):
    model.save(tmp_path / "low.kf")
    later = proteins(seed=1)[1]
    filled = kf.load(tmp_path / "low.kf").fill(later)
    pd.testing.assert_frame_equal(filled, model.fill(later))
    pd.testing.assert_frame_equal(filled[:9], model.fill(later[:9]))


def test_a_note_suggests_it_only_where_gaps_are_low():
    truth, given = proteins()
    with pytest.warns(kf.KernfillWarning, match="--missing low"):
        kf.fit(given, effort="quick")
    with warnings.catch_warnings(action="error"):
        kf.fit(truth.mask(np.random.default_rng(5).random(truth.shape) < 0.15), effort="quick")


def test_raw_intensities_and_labels_beside_them():
    truth, given = proteins(120)
    kind = pd.Series(np.where(truth.c0 > 25, "abundant", "rare")).mask(np.arange(120) % 9 == 0)
    model = kf.fit((2**given).assign(kind=kind), missing="low", effort="quick")
    for filled in (model.fill(), *model.sample(1)):
        errors = (np.log2(filled[truth.columns]) - truth).to_numpy()[given.isna()]
        assert np.median(np.abs(errors)) < 1.5 and filled.kind.notna().all()


def test_a_column_that_gives_no_sign_is_named():
    age = pd.Series(np.random.default_rng(5).normal(50, 9, 120)).mask(np.arange(120) % 9 == 0)
    with pytest.warns(kf.KernfillWarning, match="gaps of age were filled as low"):
        kf.fit(proteins(120)[1].assign(age=age), missing="low", effort="quick")


@pytest.mark.parametrize("size", [1e-200, 1.0, 1e200])
@pytest.mark.parametrize(
    "columns",
    [
        {"a": [1.5, np.nan, 2.5]},
        {"a": [1.5, np.nan] * 10, "b": [np.nan, 2.5] * 10},
        {"a": [np.nan] + [3.5] * 11, "b": np.arange(12) / 7, "c": np.arange(12) / 7},
    ],
)
def test_tiny_constant_and_extreme_tables_are_completed(columns, size):
    types = dict.fromkeys(columns, "real")
    with warnings.catch_warnings(action="ignore", category=kf.KernfillWarning):
        model = kf.fit(size * pd.DataFrame(columns), missing="low", types=types, effort="quick")
    assert np.isfinite([model.fill(), *model.sample(1)]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [({"missing": "high"}, "or left out"), ({"learner": "mmr"}, "own"), ({"group": "c0"}, "alike")],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(kf.InputError, match=message):
        kf.fit(proteins(20)[1], **{"missing": "low", **options})
