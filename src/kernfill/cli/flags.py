"""From the flags as typed to the arguments that the API takes."""

import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, TypeAlias

from kernfill import api
from kernfill.errors import InputError, KernfillWarning
from kernfill.io import ReadOptions
from kernfill.model.choices import PROGRESS, make_resources
from kernfill.model.inputs import ReadAs, SeveralFiles
from kernfill.numerics.parallel import Resources, blas_threads

Flags: TypeAlias = Mapping[str, Any]

_READING = ("na", "not_applicable", "keep", "sheet", "separator", "encoding", "decimal")
_METHOD = ("learner", "solver", "kernel", "value_kernel", "penalty", "learners_per", "effort")
_SHAPE = ("matrix", "symmetric", "absent", "combinations", "ignore", "fill_limits", "missing")
_LISTS = ("keys", "value", "same", "context", "time", "group", "place")
_GUESSED = ("time", "group", "place", "rules")


def reading(flags: Flags) -> ReadOptions:
    names = (*_READING, "date_order", "header_line", "table")
    return ReadOptions(**{name: flags[name] for name in names if name in flags})


def relation(data: Any, flags: Flags) -> api.Relation:
    for name, allowed in (("absent", ("zero",)), ("combinations", ("all", "observed"))):
        if flags.get(name) not in (None, *allowed):
            raise InputError(f"--{name} takes {' or '.join(allowed)}, not {flags[name]!r}")
    given = {name: flags[name] for name in _SHAPE if flags.get(name)}
    given |= {name: listed(flags[name]) for name in _LISTS if flags.get(name)}
    for name in listed(flags.get("no_guess")):
        if name not in _GUESSED:
            raise InputError(f"--no-guess takes some of {','.join(_GUESSED)}, not {name!r}")
        given[name] = given.get(name) or False
    given["rules"] = [*(flags.get("rule") or ()), given.get("rules")]
    return api.Relation(ReadAs(data, reading(flags)), types=types(flags), **given, **sides(flags))


def types(flags: Flags) -> dict[str, str]:
    return dict(assignments(flags, "type", "COLUMN=KIND"))


def sides(flags: Flags) -> dict[str, Any]:
    """The arguments `features` and `similarity`."""
    found: dict[str, Any] = {"features": {}, "similarity": {}}
    for name, by_key in found.items():
        for key, file in assignments(flags, name, "KEY=FILE"):
            by_key.setdefault(key, SeveralFiles()).append(file)
    return found


def side_files(flags: Flags) -> list[str]:
    return [file for own in sides(flags).values() for files in own.values() for file in files]


def fitting(flags: Flags, resources: Resources) -> dict[str, Any]:
    """The arguments of `fit` for the method and its cost."""
    given = {name: flags[name] for name in (*_METHOD, "seed") if flags.get(name) is not None}
    method = {"C" if name == "penalty" else name: value for name, value in given.items()}
    return method | cost(resources)


def filling(flags: Flags) -> dict[str, Any]:
    return {name: flags[name] for name in ("add_rows", "longest_gap", "past_only") if name in flags}


def cost(resources: Resources) -> dict[str, Any]:
    return {"jobs": resources.jobs, "memory": resources.memory, "client": resources.client}


def refuse_fitting_flags(flags: Flags, *further: str) -> None:
    for name in (*_METHOD, "seed", *_SHAPE, *_LISTS, "type", "rule", "no_guess", *further):
        if flags.get(name) not in (None, False, ()):
            flag = "--" + name.replace("_", "-")
            raise InputError(f"a saved model has its own {flag}: leave it out, or fit again")


def listed(given: str | tuple[str, ...] | None) -> tuple[str, ...]:
    """The names in a flag's text, or in each text of a repeated flag."""
    text = ",".join(given) if isinstance(given, tuple) else given
    return tuple(name.strip() for name in text.split(",")) if text else ()


def assignments(flags: Flags, name: str, form: str) -> list[tuple[str, str]]:
    pairs = []
    for text in flags.get(name, ()):
        left, equals, right = text.partition("=")
        if not equals or not right:
            raise InputError(f"--{name} takes {form}, not {text!r}")
        pairs.append((left, right))
    return pairs


@contextmanager
def running(flags: Flags) -> Iterator[Resources]:
    """The resources of this command, with its cluster connected and its progress on show."""
    if flags["quiet"]:
        warnings.simplefilter("ignore", KernfillWarning)
    with ExitStack() as stack:
        client = None
        if flags["scheduler"]:
            from kernfill.numerics.cluster import connect

            client = stack.enter_context(connect(flags["scheduler"]))
        if sys.stderr.isatty() and not flags["quiet"]:
            from kernfill.cli.progress import ProgressBar

            stack.callback(PROGRESS.reset, PROGRESS.set(stack.enter_context(ProgressBar())))
        resources = make_resources(flags["jobs"], flags["memory"], client)
        with blas_threads(resources.jobs):
            yield resources
