import errno
import os

import pytest

from kernfill.errors import InputError
from kernfill.io.whole import whole_folder, write_whole


@pytest.fixture
def old(tmp_path):
    path = tmp_path / "out.csv"
    path.write_bytes(b"old")
    return path


def folder(path):
    return {file.name: file.read_bytes() for file in path.parent.iterdir()}


def test_it_replaces_the_content_and_keeps_permissions_and_links(old):
    old.chmod(0o600)
    link = old.with_name("link.csv")
    link.symlink_to(old)
    write_whole(link, iter([b"ne", b"w"]))
    assert folder(old) == {"out.csv": b"new", "link.csv": b"new"}
    assert link.is_symlink() and old.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("error", [KeyboardInterrupt, InputError])
def test_an_interruption_leaves_nothing(old, error):
    def pieces():
        yield b"half"
        raise error

    with pytest.raises(error):
        write_whole(old, pieces())
    assert folder(old) == {"out.csv": b"old"}


def test_a_full_disk_is_explained_and_leaves_nothing(old, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InputError, match=r"out\.csv: the disk is full"):
        write_whole(old, b"new")
    assert folder(old) == {"out.csv": b"old"}


def test_an_impossible_place_is_explained(old):
    for path, message in ((old.parent, "is a folder"), (old.parent / "a" / "b", "does not exist")):
        with pytest.raises(InputError, match=message):
            write_whole(path, b"new")


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    write_whole(pipe, b"new")
    assert os.read(reader, 9) == b"new" and pipe.is_fifo()
    os.close(reader)


def test_a_folder_that_fails_while_its_files_move_in_gets_the_old_ones_back(old, monkeypatch):
    rename = type(old).rename

    def fail_last(source, target):
        if target.name == "last":
            raise KeyboardInterrupt
        return rename(source, target)

    before = old.read_bytes()
    monkeypatch.setattr(type(old), "rename", fail_last)
    with pytest.raises(KeyboardInterrupt), whole_folder(old.parent) as write:
        for name in (old.name, "key=1/part", "last"):
            write(name, b"new")
    assert list(old.parent.iterdir()) == [old] and old.read_bytes() == before
