import io
import json
import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kernfill as kf
from kernfill.kernels import Kernel, Linear
from kernfill.model import file as model_file
from tests.samples import survey
from tests.saved_models import answers, kinds, versions


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "survey.kf"
    kf.fit(survey(30)[1], effort="quick").save(path)
    return path


def rezipped(path, change, signed):
    """The model file with other entries; if `signed`, with a digest to match, as a forger's has."""
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    description = json.loads(entries["model.json"])
    change(description, entries)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in {**entries, "model.json": json.dumps(description)}.items():
            archive.writestr(name, content)
        archive.comment = bytes(64)
    data = buffer.getvalue()
    changed = path.with_name("changed.kf")
    changed.write_bytes(data[:-64] + model_file._digest(memoryview(data)) if signed else data)
    return changed


@pytest.mark.parametrize("kind", kinds.KINDS)
def test_a_loaded_model_predicts_exactly_as_before(kind, tmp_path):
    model = kinds.fitted(kind)
    model.save(tmp_path / "model.kf")
    loaded = kf.load(tmp_path / "model.kf")
    assert len(model.predict()) > 0
    pd.testing.assert_frame_equal(loaded.predict(), model.predict(), check_exact=True)
    pd.testing.assert_frame_equal(loaded.scores, model.scores, check_exact=True)


@pytest.mark.parametrize(
    "path", versions.model_files(), ids=lambda path: f"{path.parent.name}-{versions.kind_of(path)}"
)
def test_every_released_model_file_opens_and_answers_as_it_did(path, tmp_path):
    kind, opened = versions.kind_of(path), tmp_path / "model.kf"
    opened.write_bytes(versions.content(path))
    model = kf.load(opened)
    expected = json.loads(path.with_name(f"{kind}.json").read_text())
    differences = answers.differences(answers.answers(model, kind), expected)
    assert not differences, "\n".join(differences)

    model.save(opened)
    pd.testing.assert_frame_equal(kf.load(opened).predict(), model.predict(), check_exact=True)


@pytest.mark.parametrize("path", sorted(kinds.FOLDER.glob("*/*.csv")), ids=lambda path: path.stem)
def test_the_first_cells_of_a_released_model_are_written_as_they_were(path):
    cells = kf.load(path.with_suffix(".kf")).predict().head(30)
    found, expected = pd.read_csv(io.StringIO(cells.to_csv(index=False))), pd.read_csv(path)
    assert found.dtypes.equals(expected.dtypes)
    assert found.source.equals(expected.source)
    for name in ("mean", "probability"):
        numbers = (pd.to_numeric(own[name], errors="coerce") for own in (found, expected))
        np.testing.assert_allclose(*numbers, rtol=1e-3, atol=1e-3)


def test_released_kernels_compare_as_they_did():
    kernels = model_file.read_model(versions.folder(1) / "kernels.zip", memory=10**9)["kernels"]
    expected = json.loads((versions.folder(1) / "kernels.json").read_text())
    for name, (_, sample) in kinds.kernel_samples().items():
        np.testing.assert_allclose(kernels[name](sample), expected[name], atol=1e-7)


def test_the_released_files_hold_every_class_of_their_format():
    held = set()
    for path in [*versions.model_files(1), versions.folder(1) / "kernels.zip"]:
        description = zipfile.ZipFile(io.BytesIO(versions.content(path))).read("model.json")
        held |= {entry["class"] for entry in json.loads(description)["objects"] if "class" in entry}
    assert held == set(versions.saved_format(1))
    assert len(held) == 104


def test_a_loaded_or_pickled_model_fills_and_draws_the_data_it_is_given(saved):
    table = survey(30)[1]
    model = kf.fit(table, effort="quick")
    for copy in (kf.load(saved), pickle.loads(pickle.dumps(model))):
        pd.testing.assert_frame_equal(copy.fill(table), model.fill(), check_exact=True)
        pd.testing.assert_frame_equal(copy.sample(2, table)[1], model.sample(2)[1])
        with pytest.raises(kf.InputError, match="pass the data"):
            copy.fill()


def test_a_kernel_of_ones_own_is_refused_before_anything_is_written(tmp_path):
    class Mine(Linear):
        pass

    assert issubclass(Mine, Kernel)
    model = kf.fit(survey(20)[1], learner="mmr", kernel=Mine(), effort="quick")
    with pytest.raises(kf.InputError, match="holds no code"):
        model.save(tmp_path / "model.kf")
    assert not list(tmp_path.iterdir())


@settings(max_examples=150)
@given(place=st.floats(0, 1, exclude_max=True), flip=st.integers(1, 255), cut=st.booleans())
def test_a_truncated_or_altered_file_is_refused(saved, place, flip, cut):
    data = bytearray(saved.read_bytes())
    at = int(place * len(data))
    data[at] ^= flip
    (damaged := saved.with_name("damaged.kf")).write_bytes(data[:at] if cut else data)
    with pytest.raises(kf.InputError, match=r"damaged\.kf"):
        model_file.read_model(damaged, memory=10**9)


@given(st.sampled_from([b"", b"PK\x03\x04", b"PK\x05\x06"]), st.binary(max_size=200))
def test_arbitrary_bytes_are_refused(saved, start, rest):
    (path := saved.with_name("noise.kf")).write_bytes(start + rest)
    with pytest.raises(kf.InputError, match="not a whole kernfill model"):
        model_file.read_model(path, memory=10**9)


def test_a_newer_file_asks_for_an_upgrade(saved):
    newer = rezipped(saved, lambda description, _: description.update(version=99), signed=False)
    with pytest.raises(kf.InputError, match=r"format version 99.*upgrade"):
        kf.load(newer)


def test_an_oversized_file_is_refused(saved):
    bomb = rezipped(saved, lambda _, entries: entries.update(pad=bytes(50_000_000)), signed=True)
    with pytest.raises(kf.InputError, match="unpacks to more"):
        kf.load(bomb)
    with pytest.raises(kf.InputError, match="raise --memory"):
        model_file.read_model(saved, memory=1000)


def test_loading_runs_no_code(saved, tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "sprung").touch, ()

    def with_a_pickle(_, entries):
        np.save(buffer := io.BytesIO(), np.array([Trap()]), allow_pickle=True)
        entries[next(name for name in entries if name.endswith(".npy"))] = buffer.getvalue()

    def with_a_foreign_class(description, _):
        description["objects"][-1] = {"class": "pathlib.Path", "fields": {}}

    assert len(kf.load(rezipped(saved, lambda *_: None, signed=True)).scores) == 5
    for change in (with_a_pickle, with_a_foreign_class):
        with pytest.raises(kf.InputError, match="not a whole kernfill model"):
            kf.load(rezipped(saved, change, signed=True))
    assert not (tmp_path / "sprung").exists()
