"""From the flags as typed to the objects that the library takes."""

import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, TypeAlias

from kernfill.data.building import Description
from kernfill.errors import InputError, KernfillWarning
from kernfill.io import ReadOptions
from kernfill.model.choices import make_resources, make_settings
from kernfill.model.inputs import Input, fit_input, read_input
from kernfill.model.runs import Run
from kernfill.model.saving import Saved
from kernfill.numerics.parallel import Resources, blas_threads

Flags: TypeAlias = Mapping[str, Any]

_TOKENS = ("na", "not_applicable", "keep")
_DIALECT = ("sheet", "separator", "encoding", "decimal", "date_order", "header_line")
_METHOD = (
    "learner",
    "solver",
    "kernel",
    "value_kernel",
    "penalty",
    "learners_per",
    "effort",
    "seed",
)
_FITTING = (*_METHOD, "matrix", "keys", "value", "same", "symmetric", "absent", "context", "type")


def reading(flags: Flags, saved: Saved | None = None) -> ReadOptions:
    options = ReadOptions(**{name: flags[name] for name in (*_TOKENS, *_DIALECT) if name in flags})
    if saved is None:
        return options
    left_alone = saved.not_applicable + options.not_applicable
    return replace(
        options, na=saved.na + options.na, not_applicable=left_alone, conventions=saved.conventions
    )


def description(flags: Flags) -> Description:
    for name, allowed in (("absent", ("zero",)), ("combinations", ("all", "observed"))):
        if flags.get(name) not in (None, *allowed):
            raise InputError(f"--{name} takes {' or '.join(allowed)}, not {flags[name]!r}")
    return Description(
        listed(flags.get("keys")),
        listed(flags.get("value")),
        flags.get("matrix", False),
        listed(flags.get("same")),
        flags.get("symmetric", False),
        flags.get("absent") == "zero",
        tuple(name for given in flags.get("context", ()) for name in listed(given)),
        flags.get("combinations") == "observed",
        dict(assignments(flags, "type", "COLUMN=KIND")),
        flags.get("ignore", ()),
    )


def given_input(file: Any, flags: Flags) -> Input:
    sides = (assignments(flags, name, "KEY=FILE") for name in ("features", "similarity"))
    features, similarities = sides
    fill_limits = flags.get("fill_limits", False)
    return read_input(file, description(flags), reading(flags), features, similarities, fill_limits)


def method(flags: Flags) -> dict[str, Any]:
    """As the keywords of `kernfill.fit`."""
    given = {name: flags[name] for name in _METHOD if flags.get(name) is not None}
    return {"C" if name == "penalty" else name: value for name, value in given.items()}


def fitted_run(given: Input, flags: Flags, resources: Resources) -> Run:
    return fit_input(given, make_settings(given, **method(flags)), resources, None)


def refuse_fitting_flags(flags: Flags, *further: str) -> None:
    for name in (*_FITTING, *further, "ignore", "combinations", "fill_limits"):
        if flags.get(name) not in (None, False, ()):
            flag = "--" + name.replace("_", "-")
            raise InputError(f"a saved model has its own {flag}: leave it out, or fit again")


def side_files(flags: Flags) -> list[str]:
    pairs = (assignments(flags, name, "KEY=FILE") for name in ("features", "similarity"))
    return [file for given in pairs for _, file in given]


def listed(text: str | None) -> tuple[str, ...]:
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
    resources = make_resources(flags["jobs"], flags["memory"])
    if flags["quiet"]:
        warnings.simplefilter("ignore", KernfillWarning)
    with ExitStack() as stack:
        stack.enter_context(blas_threads(resources.jobs))
        if flags["scheduler"]:
            from kernfill.numerics.cluster import connect

            resources = replace(resources, client=stack.enter_context(connect(flags["scheduler"])))
        if sys.stderr.isatty() and not flags["quiet"]:
            from kernfill.cli.progress import ProgressBar

            resources = replace(resources, progress=stack.enter_context(ProgressBar()))
        yield resources
