"""Where caches go when neither the installation nor the home folder can be written."""

import getpass
import os
import stat
import tempfile
from contextlib import suppress
from pathlib import Path


def spare_cache(name: str) -> str | None:
    """A folder among the temporary files that no other user can write, if there can be one."""
    with suppress(OSError):
        user = os.getuid() if hasattr(os, "getuid") else getpass.getuser()
        folder = Path(tempfile.gettempdir(), f"kernfill-{user}")
        folder.mkdir(mode=0o700, exist_ok=True)
        status = folder.lstat()  # a cache holds code, so one that another user laid out is unsafe
        private = status.st_uid == user and not status.st_mode & 0o077
        if stat.S_ISDIR(status.st_mode) and (private or os.name == "nt"):
            return str(folder / name)
    return None
