"""What every registered learner promises. A new one is tested here as soon as it is registered."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import kernfill as kf
from kernfill.data.table import Table
from kernfill.learners.base import Estimate
from kernfill.learners.registry import LEARNERS
from kernfill.learners.settings import Settings
from kernfill.model.file import read_model, write_model
from kernfill.numerics.parallel import Resources
from tests.grouped import patients
from tests.learners.wide.samples import spectra
from tests.samples import blanked, clans, ratings, survey

HERE = Resources()

pytestmark = pytest.mark.parametrize("learner", LEARNERS, ids=lambda own: type(own).__name__)


@cache
def datasets():
    links = clans(12).assign(link=lambda rows: (rows.term == "kin") * 1.0)
    relations = (
        kf.Relation(survey(60)[1]),
        kf.Relation(spectra(30, 70)[1]),
        kf.Relation(ratings(20, 15)[1], ["user", "item"], "stars"),
        kf.Relation(blanked(links, "link"), ["head", "tail"], "link", same=["head", "tail"]),
        kf.Relation(survey(80)[1].assign(week=np.arange(80)), time="week"),
        kf.Relation(patients()[1], group="patient", time="visit"),
    )
    return [data._run.imputer for data in relations]


def settings_of(learner):
    return Settings(learner.chosen_by[0], effort="quick")


@cache
def imputer_for(learner):
    for imputer in datasets():
        data, settings = imputer.dataset, settings_of(learner)
        if isinstance(data, learner.takes) and not learner.refusal(data, settings, HERE):
            return imputer
    pytest.fail(f"{learner.name} refuses every dataset here: add one that it takes")


def fit(learner, data=None):
    imputer = imputer_for(learner)
    held_out = imputer.dataset.split(getattr(imputer, "blank", None), 0)
    return learner.fit(data or imputer.dataset, held_out, settings_of(learner), HERE), held_out


fitted = cache(fit)


def answers(learner, predictor, some=slice(None)):
    """For each target, the estimate of the gaps among some of the records."""
    imputer = imputer_for(learner)
    data = imputer.dataset
    if not isinstance(data, Table):
        return predictor.estimate(imputer.blank[some], HERE).parts(data.space)
    if learner.relates_rows:
        return predictor.estimate_related(data, np.isnan(data.codes), HERE)
    return predictor.estimate(data.codes[some], np.isnan(data.codes[some]), HERE)


def assert_same(first, second):
    for one, other in zip(first, second, strict=True):
        np.testing.assert_array_equal(one.scores, other.scores)


def test_it_states_its_memory(learner):
    assert 0 < learner.memory(imputer_for(learner).dataset, settings_of(learner), HERE) < 10**10


def test_a_seed_gives_the_same_answer(learner):
    assert_same(*(answers(learner, own(learner)[0].predictor) for own in (fit, fitted)))


def test_its_answers_decode_to_legal_values(learner):
    data = imputer_for(learner).dataset
    estimates = answers(learner, fitted(learner)[0].predictor)
    for space, estimate in zip(data.spaces, estimates, strict=True):
        codes = estimate.decoded(space)
        assert isinstance(estimate, Estimate) and estimate.scores.shape == (len(codes), space.size)
        assert np.isfinite(estimate.scores).all()
        np.testing.assert_array_equal(space.decode(space.embed(codes)), codes)


def test_its_predictor_is_saved_whole(learner, tmp_path):
    predictor = fitted(learner)[0].predictor
    write_model(tmp_path / "predictor.kf", predictor)
    loaded = read_model(tmp_path / "predictor.kf", memory=10**9)
    assert_same(answers(learner, loaded), answers(learner, predictor))


def test_no_held_out_value_leaks_into_its_own_estimate(learner):
    """Where a target is shuffled into noise, honest estimates of it are unrelated to the truth."""
    data = imputer_for(learner).dataset
    targets = data.targets.copy()
    seen = np.flatnonzero(np.isfinite(targets[:, 0]))
    targets[seen, 0] = np.random.default_rng(0).permutation(targets[seen, 0])
    noise = replace(data, codes=targets.reshape(data.codes.shape))
    result, held_out = fit(learner, noise)
    held = result.by_target(noise, held_out)[0]
    ours, truth = held.estimate.scores[:, -1], data.spaces[0].embed(targets[held.rows, 0])[:, -1]
    assert len(truth) >= 10
    assert np.mean((ours - truth) ** 2) > 0.7 * truth.var()
