"""The saved models of each format version. `python -m tests.saved_models.versions` saves today's.

A version's folder holds `format.json`, and for each kind a model file and its answers.
"""

import dataclasses
import json
import lzma
import pkgutil
import shutil
import sys
from importlib import import_module

import kernfill as kf
from kernfill.storable import STORED_CLASSES
from tests.saved_models import answers, kinds

LAST_RELEASED = 2
"""Raise it with each release that has a new format. A released version's folder never changes."""

_LARGEST_PLAIN_FILE = 400_000


def folder(version):
    return kinds.FOLDER / f"version-{version}"


def model_files(version="*"):
    return sorted(kinds.FOLDER.glob(f"version-{version}/*.kf*"))


def kind_of(path):
    return path.name.partition(".")[0]


def content(path):
    return lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()


def saved_format(version):
    return json.loads((folder(version) / "format.json").read_text())


def current_format():
    """By stored name, the fields that a file holds."""
    for module in pkgutil.walk_packages(kf.__path__, "kernfill."):
        if module.name != "kernfill.__main__":
            import_module(module.name)
    return {
        name: sorted(field.name for field in dataclasses.fields(cls) if field.init)
        for name, cls in sorted(STORED_CLASSES.items())
        if cls.__module__.startswith("kernfill.")
    }


def save_version(version):
    if version <= LAST_RELEASED:
        sys.exit(f"version {version} is released: raise FORMAT_VERSION, and write a migration")
    shutil.rmtree(folder(version), ignore_errors=True)
    folder(version).mkdir()
    (folder(version) / "format.json").write_text(answers.as_json(current_format()))
    for kind in kinds.ALL_KINDS:
        save_model(kinds.fitted(kind), folder(version) / f"{kind}.kf")


def save_model(model, path):
    model.save(path)
    found = answers.answers(kf.load(path), kind_of(path))
    path.with_suffix(".json").write_text(answers.as_json(found))
    if path.stat().st_size > _LARGEST_PLAIN_FILE:
        path.with_suffix(".kf.xz").write_bytes(lzma.compress(path.read_bytes()))
        path.unlink()


if __name__ == "__main__":
    from kernfill.model.migrations import FORMAT_VERSION

    save_version(FORMAT_VERSION)
