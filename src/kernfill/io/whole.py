"""Write a file or a folder whole or not at all."""

import errno
import os
import secrets
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from kernfill.errors import InputError

Data: TypeAlias = bytes | Iterable[bytes]
Place: TypeAlias = str | os.PathLike[str]

_REMEDIES = {
    errno.ENOSPC: "the disk is full; free some space or choose another place",
    errno.EDQUOT: "the disk quota is used up; free some space or choose another place",
    errno.ENOENT: "its folder does not exist; create it or choose another place",
    errno.EISDIR: "it is a folder; give the name of a file",
    errno.ENOTDIR: "a file stands where a folder is needed; choose another place",
    errno.EACCES: "permission is denied; close it in other programs or choose another place",
    errno.ENAMETOOLONG: "the name is too long; choose a shorter one",
}


def write_whole(path: Place, data: Data) -> None:
    """Put `data` at `path`. After any error or Ctrl-C, the folder is as it was before."""
    with writing_errors(path):
        mode = _mode(path)
        if mode is not None and not stat.S_ISREG(mode):
            # Renaming would replace a device or a pipe, such as /dev/stdout, by a file.
            with Path(path).open("wb") as stream:
                stream.writelines(pieces_of(data))
            return
        target = Path(os.path.realpath(path))
        partial = target.with_name(_partial_name(target))
        try:
            _write_new(partial, data, mode)
            partial.replace(target)
        finally:
            with suppress(OSError):
                partial.unlink()


@dataclass(frozen=True)
class Staging:
    """Writes files by their names in a folder. Other processes may too, and a name twice."""

    shown: Path
    folder: Path
    scratch: Path

    def __call__(self, name: str, data: Data) -> None:
        if not self.scratch.is_dir():
            raise InputError(
                f"a worker cannot see {self.folder}: write where every worker has the same path"
            )
        with writing_errors(self.shown / name):
            partial, new = self.scratch / _partial_name(Path(name)), self.scratch / "new"
            _write_new(partial, data, _mode(self.folder / name))
            # One at a time, so that a late writer cannot bring back a scratch folder that is gone.
            for parent in reversed(Path(name).parents[:-1]):
                (new / parent).mkdir(exist_ok=True)
            partial.replace(new / name)


@contextmanager
def whole_folder(path: Place) -> Iterator[Staging]:
    """Gives a way to write files by their names in the folder, which gets all of them or none."""
    folder = Path(os.path.realpath(path))
    existed = folder.is_dir()
    staging = (folder if existed else folder.parent) / _partial_name(folder)
    new = staging / "new"
    try:
        with writing_errors(path):
            staging.mkdir()
            new.mkdir()
        yield Staging(Path(path), folder, staging)
        with writing_errors(path):
            if existed:
                files = sorted(own for own in new.rglob("*") if own.is_file())
                _exchange(staging, folder, [str(own.relative_to(new)) for own in files])
            else:
                new.rename(folder)
    finally:
        with suppress(OSError):  # out of the reach of other processes that are still writing
            staging = staging.rename(staging.with_name(_partial_name(folder)))
        shutil.rmtree(staging, ignore_errors=True)


def check_writable(path: Place, folder: bool = False) -> None:
    """Raise now what writing there would raise later."""
    with writing_errors(path):
        mode, target = _mode(path), Path(os.path.realpath(path))
        if mode is not None and stat.S_ISDIR(mode) != folder:
            raise OSError(errno.ENOTDIR if folder else errno.EISDIR, "")
        if mode is None or stat.S_ISREG(mode) or folder:
            tempfile.TemporaryFile(dir=target if folder and mode else target.parent).close()


def pieces_of(data: Data) -> Iterable[bytes]:
    return [data] if isinstance(data, bytes) else data


@contextmanager
def writing_errors(path: Place) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        cause = (error.strerror or str(error)).lower()
        remedy = _REMEDIES.get(error.errno or 0, f"{cause}; choose another place")
        raise InputError(f"cannot write {os.fspath(path)}: {remedy}") from None


def _mode(path: Place) -> int | None:
    """Of what is there, if anything is. Renaming would replace even a read-only file."""
    try:
        mode = Path(path).stat().st_mode
    except FileNotFoundError:
        return None
    if not os.access(path, os.W_OK):
        raise OSError(errno.EACCES, "read-only")
    return mode


def _partial_name(target: Path) -> str:
    return f".{target.name[:40]}.{secrets.token_hex(6)}.partial"


def _write_new(path: Path, data: Data, mode: int | None) -> None:
    with path.open("xb") as stream:
        if mode is not None:
            with suppress(OSError):  # some file systems have no permissions
                path.chmod(stat.S_IMODE(mode))
        stream.writelines(pieces_of(data))
        stream.flush()
        os.fsync(stream.fileno())


def _exchange(staging: Path, folder: Path, names: list[str]) -> None:
    """Move the new files into a folder that exists. If that is cut short, the old ones return."""
    made: list[Path] = []
    try:
        for number, name in enumerate(names):
            target = folder / name
            if target.is_dir():
                raise OSError(errno.EISDIR, "")
            made += reversed([parent for parent in target.parents if not parent.exists()])
            target.parent.mkdir(parents=True, exist_ok=True)
            if os.path.lexists(target):
                target.rename(staging / str(number))
            (staging / "new" / name).rename(target)
    except BaseException:
        for number, name in enumerate(names):
            if os.path.lexists(staging / str(number)):
                (staging / str(number)).replace(folder / name)
            elif not (staging / "new" / name).exists():
                (folder / name).unlink()
        for parent in reversed(made):
            with suppress(OSError):
                parent.rmdir()
        raise
