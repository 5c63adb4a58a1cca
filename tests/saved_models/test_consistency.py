"""Model files whose arrays were damaged, and which were then signed again."""

import io
import json
import zipfile
from functools import cache

import numpy as np
import pytest

import kernfill as kf
from kernfill.model import file as model_file
from tests.saved_models import answers, versions

# Cut along one of these axes, an array still makes a whole model, if another. By class and field.
FREE_AXES = {
    ("table.bag", "mixtures"): 1,
    ("table.ridge", "weights"): 1,
    ("table.number-coding", "knots"): 1,
    ("uncertainty.values", "steps"): 0,
    ("space.vector", "combinations"): 0,
    ("least_squares.predictor", "vectors"): 1,
    ("least_squares.stage", "completed"): 1,
    ("network.likeness", "references"): 0,
    ("network.side_kernel", "references"): 0,
}


@cache
def entries(path):
    with zipfile.ZipFile(io.BytesIO(versions.content(path))) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def array_fields(content):
    """For each array of a file: the class and the field that hold it, and its entry."""
    objects = json.loads(content["model.json"])["objects"]

    def arrays(value):
        if isinstance(value, dict) and "object" in value:
            yield objects[value["object"]].get("array")
        elif isinstance(value, dict | list):
            for item in value.values() if isinstance(value, dict) else value:
                yield from arrays(item)

    for one in objects:
        for field, value in one.get("fields", {}).items():
            yield from (((one["class"], field), entry) for entry in arrays(value) if entry)


def damages(array, rng):
    for axis in range(array.ndim):
        yield f"cut {axis}", np.delete(array, -1, axis)
    yield "flattened", array.ravel() if array.ndim > 1 else array[:, None]
    yield "of another type", array.astype(float if array.dtype.kind != "f" else np.int8)
    if array.dtype.kind == "i":
        for name, index in (("too high", np.iinfo(array.dtype).max), ("negative", -100)):
            wrong = array.copy()
            wrong.flat[rng.integers(array.size)] = index
            yield name, wrong


def signed(content, path):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in content.items():
            archive.writestr(name, data)
        archive.comment = bytes(64)
    data = buffer.getvalue()
    path.write_bytes(data[:-64] + model_file._digest(memoryview(data)))
    return path


def faults(path, field, entry, scratch):
    """The damages to one array that are neither refused nor harmless."""
    content, kind = entries(path), versions.kind_of(path)
    expected = json.loads(path.with_name(f"{kind}.json").read_text())
    with np.errstate(invalid="ignore"):
        damaged = list(damages(np.load(io.BytesIO(content[entry])), np.random.default_rng(0)))
    # A file of thousands of arrays is slow to open, and gets the first damage alone.
    for damage, array in damaged[: 1 if len(content) > 1000 else None]:
        np.save(buffer := io.BytesIO(), array)
        try:
            model = kf.load(signed({**content, entry: buffer.getvalue()}, scratch))
        except kf.InputError:
            continue
        differences = answers.differences(answers.answers(model, kind), expected)
        if differences and damage != f"cut {FREE_AXES.get(field)}":
            yield f"{path.name}, {field}, {damage}: {differences[0]}"


def smallest_holders():
    """For each field that holds arrays, the smallest of the latest files where it has entries."""
    found = {}
    for path in versions.model_files():
        content = entries(path)
        size = sum(map(len, content.values()))
        for field, entry in array_fields(content):
            if np.load(io.BytesIO(content[entry])).size > 1:
                found.setdefault(field, []).append((size, path, entry))
    return {field: min(holders)[1:] for field, holders in found.items()}


@pytest.fixture(scope="module")
def holders():
    return smallest_holders()


def test_a_damaged_array_is_refused_on_loading_or_does_no_harm(holders, tmp_path):
    assert len(holders) > 90
    found = [
        fault
        for field, (path, entry) in holders.items()
        for fault in faults(path, field, entry, tmp_path / "damaged.kf")
    ]
    assert not found, "add a check to model/consistency for:\n" + "\n".join(found)


def test_the_refusal_names_the_file_and_the_part(holders, tmp_path):
    path, entry = holders["margin.relation", "coefficients"]
    np.save(buffer := io.BytesIO(), np.ones(1))
    damaged = signed({**entries(path), entry: buffer.getvalue()}, tmp_path / "damaged.kf")
    with pytest.raises(kf.InputError, match=r"damaged\.kf holds arrays that do not fit.*margin"):
        kf.load(damaged)
