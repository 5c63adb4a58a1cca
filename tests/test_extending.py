"""A new kind of value, and a new learner, are each one definition and one registration."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

import kernfill as kf
from kernfill.data.spaces.base import KINDS, register_kind
from kernfill.data.table import Table
from kernfill.learners import registry
from kernfill.learners.base import Estimate, HeldOut, Learner, TableFit
from kernfill.storable import STORED_CLASSES, stored
from tests.samples import survey


@pytest.fixture(autouse=True)
def registries_restored():
    learners = list(registry.LEARNERS)
    yield
    registry.LEARNERS[:] = learners
    KINDS.pop("dozens", None)
    for name in ("space.dozens", "test.medians"):
        STORED_CLASSES.pop(name, None)


@pytest.mark.parametrize("learner", ["auto", "mmr"])
def test_a_new_kind_is_declared_fitted_drawn_and_saved(learner, tmp_path):
    @register_kind
    @dataclass(frozen=True)
    class Dozens(kf.Count):
        kind = "dozens"

        def legal(self, numbers):
            return 12 * super().legal(numbers / 12)

    truth, table = survey(80)
    table["eggs"] = (12 * np.rint(truth.height / 3)).mask(table.index % 5 == 0)
    model = kf.fit(table, types={"eggs": "dozens"}, learner=learner, effort="quick")
    model.save(tmp_path / "eggs.kf")
    filled = kf.load(tmp_path / "eggs.kf").fill(table)
    for copy in (filled, model.sample(1)[0]):
        assert (copy.eggs % 12 == 0).all()
    assert filled.eggs[::5].corr(truth.height[::5]) > 0.8


def test_a_new_learner_is_chosen_graded_calibrated_and_saved(tmp_path):
    @stored("test.medians")
    @dataclass(frozen=True)
    class Medians:
        values: np.ndarray

        def estimate(self, codes, wanted, resources):
            return [
                Estimate(np.full((count, 1), value), np.zeros(count, np.int8))
                for value, count in zip(self.values, wanted.sum(axis=0), strict=True)
            ]

    @registry.register
    class MedianLearner(Learner):
        name, takes, chosen_by = "median", Table, ("median",)

        def memory(self, data, settings, resources):
            return data.codes.nbytes

        def fit(self, data, held_out, settings, resources):
            medians = Medians(np.nanmedian(data.codes, axis=0))
            estimates = medians.estimate(data.codes, held_out, resources)
            tests = map(HeldOut, map(np.flatnonzero, held_out.T), estimates)
            return TableFit(medians, list(tests), np.zeros((len(data.names),) * 2))

    table = survey(80)[1][["height", "income"]]
    table = table[table.notna().any(axis=1)]
    kf.fit(table, learner="median").save(tmp_path / "median.kf")
    model = kf.load(tmp_path / "median.kf")
    pd.testing.assert_frame_equal(model.fill(table), table.fillna(table.median()))
    cells = model.predict()
    assert ((cells.low < cells.value) & (cells.value < cells.high)).all()
    assert model.scores.model[0] == pytest.approx(table.height.std(), rel=0.2)
