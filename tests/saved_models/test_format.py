import pytest

from kernfill import storable
from kernfill.model.migrations import FORMAT_VERSION, Graph, Record
from tests.saved_models import kinds, versions

REMEDY = (
    "after a change to a stored class, write its migration (raise FORMAT_VERSION first, if this "
    "version is released) and run `python -m tests.saved_models.versions`"
)


def test_no_stored_name_or_field_changes_without_a_new_version():
    assert versions.folder(FORMAT_VERSION).exists(), REMEDY
    assert versions.current_format() == versions.saved_format(FORMAT_VERSION), REMEDY


def test_the_current_format_has_a_saved_model_of_each_kind():
    saved = set(map(versions.kind_of, versions.model_files(FORMAT_VERSION)))
    assert saved == set(kinds.ALL_KINDS), REMEDY


def test_a_released_version_is_never_saved_again():
    with pytest.raises(SystemExit, match="is released"):
        versions.save_version(versions.LAST_RELEASED)
    assert versions.model_files(versions.LAST_RELEASED)


def test_loading_searches_every_module_that_has_a_stored_class():
    modules = {storable.STORED_CLASSES[name].__module__ for name in versions.current_format()}
    assert modules <= set(storable._module_names())


def test_a_migration_edits_a_shared_record_once_and_it_stays_shared():
    shared = Record("old", width=2.0, spare=None)
    graph = Graph(Record("kernel.sum", first=shared, second=Record("wrapper", inner=(shared,))))
    for record in graph.records("old"):
        record["width"] *= 2
    graph.rename_class("old", "kernel.rbf")
    graph.rename_fields("kernel.rbf", width="sigma")
    graph.drop_fields("kernel.rbf", "spare")
    graph.add_fields("wrapper", place=0)
    graph.replace("wrapper", lambda wrapper: wrapper["inner"][wrapper["place"]])
    built = graph.build()
    assert built.first is built.second
    assert built.first.sigma == 4.0
