"""The command line."""

import os
import signal
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import click

from kernfill.cli.commands import kernfill
from kernfill.errors import InputError
from kernfill.numerics.caches import spare_cache

_BAD_INPUT, _INTERRUPTED, _CLOSED_PIPE = 2, 130, 141
_ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. A user's mistake is one message and status 2, never a traceback."""
    # Being terminated, or losing the terminal, then unwinds as Ctrl-C does, which removes any
    # partly written file. Under nohup the second is ignored, and stays so.
    heeded = [own for own in _ENDING_SIGNALS if signal.getsignal(own) != signal.SIG_IGN]
    handlers = {own: signal.signal(own, signal.default_int_handler) for own in heeded}
    try:
        _place_font_cache()
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            return (
                kernfill.main(_without_passwords(arguments), "kernfill", standalone_mode=False) or 0
            )
    except click.ClickException as error:
        error.show()
        return _BAD_INPUT
    except InputError as error:
        return _ended(f"Error: {error}", _BAD_INPUT)
    except MemoryError:
        return _ended("Error: the machine ran out of memory: set a lower --memory", _BAD_INPUT)
    except (click.Abort, KeyboardInterrupt):
        return _ended("Interrupted. No file was left half written.", _INTERRUPTED)
    except BrokenPipeError:
        return _ended(None, _CLOSED_PIPE)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        return _ended(f"Error: {place}{(error.strerror or str(error)).lower()}", _BAD_INPUT)
    finally:
        for own, handler in handlers.items():
            signal.signal(own, handler)


def _without_passwords(arguments: Sequence[str] | None) -> list[str]:
    """So that no message, name of a file or report can show one."""
    given = list(sys.argv[1:] if arguments is None else arguments)
    if not any("://" in argument for argument in given):
        return given
    from kernfill.io.databases.addresses import hidden

    return list(map(hidden, given))


def _ended(message: str | None, status: int) -> int:
    with suppress(OSError):  # the terminal may be gone
        if message is not None:
            _say(message)
    try:
        sys.stdout.flush()
    except OSError:  # and Python would fail on it once more as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return status


def _place_font_cache() -> None:
    """Without a home to write in, matplotlib would warn, and list the fonts anew in every run."""
    homeless = os.name == "posix" and not os.access(os.environ.get("HOME", ""), os.W_OK)
    if homeless and "MPLCONFIGDIR" not in os.environ and (folder := spare_cache("matplotlib")):
        os.environ["MPLCONFIGDIR"] = folder


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    _say(f"Warning: {message}")


def _say(message: str) -> None:
    from kernfill.data.column import printable

    click.echo(printable(message), err=True)
