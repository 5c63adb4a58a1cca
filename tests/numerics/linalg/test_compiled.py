"""Compiled code runs whatever the state of its cache."""

import errno
import runpy
import tempfile
from pathlib import Path

import pytest
from numba.core import caching

from kernfill.numerics.caches import spare_cache
from kernfill.numerics.linalg.compiled import compiled


@pytest.fixture
def double(tmp_path, monkeypatch):
    """Compiles a function anew, as another process would."""
    monkeypatch.setattr("numba.config.CACHE_DIR", "")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (tmp_path / "loops.py").write_text("def double(x):\n    return 2 * x\n")
    return lambda: compiled(runpy.run_path(str(tmp_path / "loops.py"))["double"])


@pytest.mark.parametrize("spare", [True, False])
def test_a_read_only_installation_and_home(double, tmp_path, monkeypatch, spare):
    def refuse(locator):  # root may write anywhere, so the system's answer is imitated
        if not spare or "kernfill-" not in locator.get_cache_path():
            raise OSError(errno.EROFS, "Read-only file system")
        ensure(locator)

    ensure = caching._CacheLocator.ensure_cache_path
    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)
    assert double()(2) == 4 and bool(list(tmp_path.glob("kernfill-*/**/*.nbc"))) == spare


def test_a_full_disk_leaves_no_index_to_older_code(double, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(caching.IndexDataCacheFile, "_save_data", full)
    assert double()(2) == 4 and not list(tmp_path.rglob("*.nbi"))


def test_a_cache_that_was_cut_short(double, tmp_path):
    double()(2)
    next(tmp_path.rglob("*.nbi")).write_bytes(b"")
    assert double()(2) == 4


def test_a_spare_folder_that_others_can_write_is_not_used(double):
    Path(spare_cache("numba")).parent.chmod(0o777)
    assert spare_cache("numba") is None
