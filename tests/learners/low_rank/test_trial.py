"""The choice between exact and low-rank kernels, and later cells of fitted entities in both."""

import numpy as np
import pytest

from kernfill.data.observations import Cells, Entities, Observations
from kernfill.data.spaces import Real
from kernfill.learners import kronecker, low_rank
from kernfill.learners.low_rank import trial
from kernfill.learners.settings import Settings
from kernfill.numerics.parallel import Resources

QUICK, HERE = Settings(effort="quick"), Resources()


def relation(values, seen):
    sets = tuple(Entities(str(size), tuple(map(str, range(size)))) for size in values.shape)
    return Observations(("a", "b"), sets, (0, 1), Cells.at(np.argwhere(seen)), values[seen], Real())


@pytest.mark.parametrize("local", [False, True])
def test_low_rank_kernels_serve_unless_near_cells_foretell_their_errors(local):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(200, 3)) @ rng.normal(size=(3, 200))
    seen = rng.random(values.shape) < 0.3
    if local:  # Forty groups of columns, which a row has or lacks together, and likes together.
        values += rng.normal(size=(200, 40)).repeat(5, axis=1)
        seen = (rng.random((200, 40)) < 0.3).repeat(5, axis=1)
    observed = relation(values + rng.normal(size=values.shape) / 2, seen)
    held_out = rng.random(len(observed)) < 0.15
    assert not trial.worth_trying(observed.subset(np.arange(5000)), QUICK)
    assert (low_rank.fit_if_enough(observed, held_out, QUICK, HERE) is None) == local
    assert not trial.worth_trying(observed, Settings(learner="least-squares"))


@pytest.mark.parametrize("gain, found", [(0.001, False), (0.006, True)])
def test_a_gain_that_one_small_fold_cannot_show_is_sought_in_others(gain, found, monkeypatch):
    observed = relation(np.zeros((100, 100)), np.ones((100, 100), bool))
    held_out, folds = np.arange(len(observed)) < 1500, []
    monkeypatch.setattr(trial, "_explained", lambda *_: (np.array([gain, 0]), 1500))
    assert trial.kernels_would_gain(observed, held_out, None, folds.append, 0) == found
    assert [fold.sum() for fold in folds] == [1500] * 3
    assert np.sum([held_out, *folds], axis=0).max() == 1


@pytest.mark.parametrize("learner", [kronecker, low_rank])
@pytest.mark.parametrize("axis", [0, 1])
def test_later_cells_of_fitted_entities_count(learner, axis):
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(60, 3)) @ rng.normal(size=(3, 50))
    luck = rng.random(truth.shape)
    later = (luck < 0.5) & (np.arange(60) < 6)[:, None] & (np.arange(50) >= 4)
    early, asked = (luck < 0.5) & ~later, (luck >= 0.5) & (np.arange(60) < 6)[:, None]
    if axis:
        truth, early, later, asked = truth.T, early.T, later.T, asked.T
    noisy = truth + rng.normal(size=truth.shape) / 5
    observed = relation(noisy, early)
    fitted = learner.fit_relation(observed, np.zeros(len(observed), bool), QUICK, HERE).predictor
    grown = fitted.folded_in(relation(noisy, later), HERE)
    before, after = (
        np.std(one.estimate(Cells.at(np.argwhere(asked)), HERE).scores[:, 0] - truth[asked])
        for one in (fitted, grown)
    )
    assert after < before / 2
