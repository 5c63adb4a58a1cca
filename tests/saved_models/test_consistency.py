"""Models with one array damaged, and then saved: so the outline and the digest agree with it."""

import dataclasses
import io
import json
import zipfile

import numpy as np
import pytest

import kernfill as kf
from kernfill.model import file as model_file
from kernfill.model.consistency import check_of
from kernfill.storable import STORED_CLASSES, stored_fields
from tests.saved_models import answers, versions

# Cut along one of these axes, an array still makes a whole model, if another. By class and field.
FREE_AXES = {
    ("table.bag", "mixtures"): 1,
    ("table.ridge", "weights"): 1,
    ("table.number-coding", "knots"): 1,
    ("uncertainty.values", "steps"): 0,
    ("space.vector", "combinations"): 0,
    ("space.sets", "combinations"): 0,
    ("least_squares.predictor", "vectors"): 1,
    ("least_squares.stage", "completed"): 1,
    ("network.side_kernel", "references"): 0,
    ("margin.rows", "codes"): 0,
    ("series.spectrum", "power"): 1,
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """What each saved file holds, the smallest first."""
    contents = {path: versions.content(path) for path in versions.model_files()}
    opened, found = tmp_path_factory.mktemp("models") / "model.kf", {}
    for path in sorted(contents, key=lambda path: len(contents[path])):
        opened.write_bytes(contents[path])
        found[path] = model_file.read_model(opened, memory=10**9)
    return found


def arrays_in(value, names, trail=()):
    """Each array, with the way to it: pairs of a holder and the field or key that leads on."""
    if isinstance(value, np.ndarray):
        yield value, trail
    elif type(value) in names:
        for field in stored_fields(type(value)):
            yield from arrays_in(getattr(value, field), names, (*trail, (value, field)))
    elif isinstance(value, tuple | list | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from arrays_in(item, names, (*trail, (value, key)))


def with_array(array, trail, names, checked=False):
    """The root of a trail, with another array at its end."""
    value = array
    for holder, key in reversed(trail):
        if type(holder) in names:
            value = dataclasses.replace(holder, **{key: value})
            if checked and (check := check_of(names[type(holder)])):
                check(value)
        elif isinstance(holder, dict):
            value = {**holder, key: value}
        else:
            value = type(holder)([*holder[:key], value, *holder[key + 1 :]])
    return value


@pytest.fixture(scope="module")
def names(models):
    return {cls: name for name, cls in STORED_CLASSES.items()}


@pytest.fixture(scope="module")
def places(models, names):
    """For each field, and each field that holds its class: an array, of two entries if any is."""
    found = {}
    for path, model in models.items():
        for array, trail in arrays_in(model, names):
            fields = [(names[type(own)], key) for own, key in trail if type(own) in names]
            place = tuple(fields[-2:])
            if min(array.size, 2) > (found[place][1].size if place in found else 0):
                found[place] = path, array, trail
    return found


def damages(array):
    for axis in range(array.ndim):
        yield f"cut {axis}", np.delete(array, -1, axis)
    yield "flattened", array.ravel() if array.ndim > 1 else array[:, None]
    with np.errstate(invalid="ignore"):
        yield "of another type", array.astype(float if array.dtype.kind != "f" else np.int8)
    if array.dtype.kind == "i":
        for name, index in (("too high", np.iinfo(array.dtype).max), ("negative", -100)):
            wrong = array.copy()
            wrong.flat[array.size // 2] = index
            yield name, wrong


def faults(place, path, array, trail, names, scratch):
    """The damages to one array that are neither refused nor harmless."""
    expected = json.loads(path.with_name(f"{versions.kind_of(path)}.json").read_text())
    for damage, wrong in damages(array):
        try:
            # Loading runs the same checks, but on every object of the file.
            damaged = with_array(wrong, trail, names, checked=True)
        except (ValueError, IndexError, TypeError):
            continue
        model_file.write_model(scratch, damaged)
        try:
            found = answers.answers(kf.load(scratch), versions.kind_of(path))
            differences = answers.differences(found, expected)
        except Exception as error:
            yield f"{path.name}, {place}, {damage}: {error!r}"
            continue
        if differences and damage != f"cut {FREE_AXES.get(place[-1])}":
            yield f"{path.name}, {place}, {damage}: {differences[0]}"


def test_a_damaged_array_is_refused_on_loading_or_does_no_harm(places, names, tmp_path):
    found = [
        fault
        for place, held in places.items()
        for fault in faults(place, *held, names, tmp_path / "damaged.kf")
    ]
    assert not found, "add a check to model/consistency for:\n" + "\n".join(found)


def test_every_field_for_arrays_has_one_in_some_saved_model(places):
    declared = {
        (name, field.name)
        for name in versions.current_format()
        for field in dataclasses.fields(STORED_CLASSES[name])
        if field.init and any(own in str(field.type) for own in ("ndarray", "Floats", "Ints"))
    }
    lacking = declared - {place[-1] for place in places} - {("observations", "tallies")}
    # No model holds its settings.
    assert not [own for own in lacking if own[0] != "settings"], "add a model to kinds.ALL_KINDS"


def test_the_tallies_of_a_fit_on_workers_must_count_every_entity(models):
    """Only a cluster makes them, so no saved model has any."""
    observed = models[versions.folder(1) / "ratings.kf"].imputer.observed
    users, items = (np.ones(size, int) for size in observed.shape)
    check_of("observations")(dataclasses.replace(observed, tallies=(users, items)))
    for tallies in [(users,), (users, items[1:]), (users, items * 1.0)]:
        with pytest.raises(ValueError):
            check_of("observations")(dataclasses.replace(observed, tallies=tallies))


@pytest.mark.parametrize(
    "field",
    [
        ("margin.relation", "coefficients"),
        ("wide.completion", "neighbours"),
        ("series.along-time", "weights"),
        ("multilevel.panel", "slots"),
        ("text.ridge", "rows"),
        ("selection.model", "loadings"),
    ],
    ids=" ".join,
)
def test_the_refusal_names_the_file_and_the_part(field, places, names, tmp_path):
    _, array, trail = next(held for place, held in places.items() if place[-1] == field)
    model_file.write_model(tmp_path / "damaged.kf", with_array(array[..., 1:], trail, names))
    with pytest.raises(kf.InputError, match=r"damaged\.kf holds arrays that do not fit.*, in its"):
        kf.load(tmp_path / "damaged.kf")


def test_an_array_that_is_not_the_one_outlined_is_refused(tmp_path):
    whole = zipfile.ZipFile(io.BytesIO(model_file.model_bytes(np.arange(3))))
    np.save(other := io.BytesIO(), np.arange(1, 4))
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("model.json", whole.read("model.json"))
        archive.writestr("arrays/0.npy", other.getvalue())
        archive.comment = bytes(64)
    data = buffer.getvalue()
    (path := tmp_path / "damaged.kf").write_bytes(data[:-64] + model_file._digest(memoryview(data)))
    with pytest.raises(kf.InputError, match="not a whole kernfill model"):
        model_file.read_model(path, memory=10**9)
