"""Write a file whole or not at all."""

import errno
import os
import secrets
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from kernfill.errors import InputError

_REMEDIES = {
    errno.ENOSPC: "the disk is full; free some space or choose another place",
    errno.EDQUOT: "the disk quota is used up; free some space or choose another place",
    errno.ENOENT: "its folder does not exist; create it or choose another place",
    errno.EISDIR: "it is a folder; give the name of a file",
    errno.EACCES: "permission is denied; close it in other programs or choose another place",
}


def write_whole(path: str | os.PathLike[str], data: bytes | Iterable[bytes]) -> None:
    """Put `data` at `path`. After any error or Ctrl-C, the folder is as it was before."""
    pieces = [data] if isinstance(data, bytes | bytearray | memoryview) else data
    try:
        mode = Path(path).stat().st_mode if Path(path).exists() else None
        if mode is not None and not stat.S_ISREG(mode):
            # Renaming would replace a device or a pipe, such as /dev/stdout, by a file.
            with Path(path).open("wb") as stream:
                stream.writelines(pieces)
            return
        if mode is not None and not os.access(path, os.W_OK):
            raise OSError(errno.EACCES, "read-only")
        target = Path(os.path.realpath(path))
        partial = target.with_name(f".{target.name[:40]}.{secrets.token_hex(6)}.partial")
        try:
            with partial.open("xb") as stream:
                if mode is not None:
                    with suppress(OSError):  # some file systems have no permissions
                        partial.chmod(stat.S_IMODE(mode))
                stream.writelines(pieces)
                stream.flush()
                os.fsync(stream.fileno())
            partial.replace(target)
        finally:
            with suppress(OSError):
                partial.unlink()
    except BrokenPipeError:
        raise
    except OSError as error:
        cause = (error.strerror or str(error)).lower()
        remedy = _REMEDIES.get(error.errno or 0, f"{cause}; choose another place")
        raise InputError(f"cannot write {os.fspath(path)}: {remedy}") from None
