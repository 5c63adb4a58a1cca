import copy
import json
import lzma
import pickle
import pickletools
import subprocess
import sys
from importlib import resources

import joblib
import pandas as pd
import pytest
from sklearn.base import clone

import kernfill as kf
from kernfill.model.migrations import pickles as pickling
from tests.samples import survey
from tests.saved_models import answers, pickles, versions

FOLDER = versions.folder(1) / "pickles"

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


@pytest.mark.parametrize("kind", pickles.MODELS)
def test_a_model_pickled_by_the_release_answers_as_it_did(kind):
    model = pickle.loads(lzma.decompress((FOLDER / f"{kind}.pickle.xz").read_bytes()))
    expected = json.loads((versions.folder(1) / f"{kind}.json").read_text())
    assert type(model) is kf.Model
    for each in (model, pickle.loads(pickle.dumps(model))):
        assert not answers.differences(answers.answers(each, kind), expected)


def test_estimators_dumped_by_the_release_predict_as_they_did_and_fit_again():
    fitted = joblib.load(FOLDER / "estimators.joblib.xz")
    expected = json.loads((FOLDER / "estimators.json").read_text())
    for name, found in pickles.predictions(fitted).items():
        labels = isinstance(found[0], str)
        assert found == (expected[name] if labels else pytest.approx(expected[name], 1e-3)), name
    fresh, X, y = pickles.estimator_cases()["pipeline"]
    again = clone(fitted["pipeline"]).fit(X, y)
    assert again.predict(X) == pytest.approx(fresh.fit(X, y).predict(X))


def test_a_kind_of_value_pickled_by_the_release_opens_before_kernfill_is_imported():
    script = (
        "import pickle; found = pickle.loads(b'ckernfill.spaces.numbers\\nOrdinal\\n.');"
        "import kernfill; assert found is kernfill.Ordinal"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_no_two_classes_of_the_release_are_taken_for_one():
    path = resources.files(pickling.__package__) / "first_release.json"
    table = json.loads(path.read_text())
    assert len({pickling._class_at(old, table[old][1]) for old in table}) == len(table)
    layouts = {name: sorted(fields) for name, fields in table.values() if name}
    assert layouts == versions.saved_format(1)


def test_a_new_pickle_names_only_classes_that_will_never_move():
    data = pickle.dumps(kf.load(versions.folder(1) / "ratings.kf"), protocol=2)
    named = {name for code, name, _ in pickletools.genops(data) if code.name == "GLOBAL"}
    assert {name for name in named if name.startswith("kernfill")} == {
        "kernfill.api Model",
        "kernfill.model.migrations.graph Record",
    }


def test_a_model_with_a_kernel_of_ones_own_is_pickled_and_copied():
    model = kf.fit(survey(20)[1], learner="mmr", kernel=pickles.Cubic(3), effort="quick")
    for other in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model), copy.copy(model)):
        pd.testing.assert_frame_equal(other.predict(), model.predict(), check_exact=True)


def test_a_newer_pickle_asks_for_an_upgrade():
    with pytest.raises(kf.InputError, match=r"format version 99.*upgrade"):
        pickling.from_pickle(99, None)
