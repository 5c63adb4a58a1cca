"""The user's choices of method and cost, checked and turned into settings and resources."""

import os
import re
from collections.abc import Mapping
from contextvars import ContextVar
from numbers import Integral, Real
from pathlib import Path
from typing import Any, cast, get_args

import numpy as np

from kernfill.arrays import Ints
from kernfill.data.building import axis_of
from kernfill.data.declared import choices
from kernfill.errors import InputError
from kernfill.kernels import Kernel
from kernfill.kernels.parse import parse_kernel
from kernfill.learners.registry import MARGIN_LEARNERS, learner_for, learner_names
from kernfill.learners.settings import Effort, Settings, SolverName
from kernfill.model.imputer import Run
from kernfill.numerics.parallel import Progress, Resources, no_progress

PROGRESS: ContextVar[Progress] = ContextVar("progress", default=no_progress)
"""Where the work that starts now shows how far it is. The command line sets its bar."""

_LINEAR_SOLVERS = ("cholesky", "conjugate-gradients")
_DEFAULT_MEMORY_SHARE = 0.6
"""The rest is for the user's own copy of the data, and for the system."""
_LEAST_MEMORY = 10**6
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def settled(
    given: Run, options: Mapping[str, Any], resources: Resources, by_keys: bool = False
) -> tuple[Run, Settings]:
    """The description of the data that serves these options of `fit`, and their settings.

    A time, groups or a place stay only if a learner takes them up. `by_keys` asks for a relation.
    """
    fixed = any(options.get(name) is not None for name in ("kernel", "value_kernel"))
    if given.unpivoted and (by_keys or fixed or options.get("learner") in MARGIN_LEARNERS):
        given = given.unpivoted()
    if given.plainer and given.imputer.codings:
        method = {name: value for name, value in options.items() if name != "slack_groups"}
        settings = make_settings(given, **method)
        if not learner_for(given.imputer.dataset, settings, resources).relates_rows:
            given = given.plainer()
    return given, make_settings(given, **options)


def make_settings(
    given: Run,
    *,
    learner: str = "auto",
    solver: str = "auto",
    kernel: Kernel | str | None = None,
    value_kernel: Any = None,
    C: float | None = None,
    learners_per: str | None = None,
    slack_groups: Any = None,
    effort: str = "normal",
    seed: int = 0,
) -> Settings:
    if given.imputer.missing_low:
        if learner != "auto":
            raise InputError("values that are missing when low have their own learner: name none")
        learner = "low-values"
    for name, value, allowed in (
        ("learner", learner, learner_names()),
        ("solver", solver, get_args(SolverName)),
        ("effort", effort, get_args(Effort)),
    ):
        if value not in allowed:
            raise InputError(f"{value!r} is no {name}: {choices(value, allowed)}")
    if solver != "auto" and (solver in _LINEAR_SOLVERS) == (learner in ("mmr", "mmmvm")):
        fitting = "least-squares" if solver in _LINEAR_SOLVERS else "mmr or mmmvm"
        raise InputError(f"the solver {solver} does not serve {learner}: set the learner {fitting}")
    if learner != "mmmvm" and (learners_per is not None or slack_groups is not None):
        raise InputError("learners-per and slack groups belong to MMMVM: set the learner mmmvm")
    if C is not None and not (isinstance(C, Real) and 0 < C < np.inf):
        raise InputError(f"C is a positive number, not {C!r}: leave it out to have it tuned")
    if value_kernel is not None and not isinstance(value_kernel, Kernel | str):
        try:
            value_kernel = np.asarray(value_kernel, dtype=np.float64)
        except (TypeError, ValueError):
            raise InputError(
                "value_kernel is a kernel or a matrix: give a function of two labels as loss"
            ) from None
    imputer, keys = given.imputer, given.imputer.keys
    if slack_groups is not None:
        slack_groups = imputer.slack_groups(given.queries, _numbered(slack_groups))
    return Settings(
        learner,
        cast(SolverName, solver),
        _kernel(kernel),
        _kernel(value_kernel) if isinstance(value_kernel, str) else value_kernel,
        None if C is None else float(C),
        None if learners_per is None else axis_of(keys, learners_per, "--learners-per"),
        slack_groups,
        cast(Effort, effort),
        whole_number("seed", seed, least=0),
    )


def make_resources(
    jobs: int | None = None, memory: int | str | None = None, client: Any = None
) -> Resources:
    if client is not None and not hasattr(client, "submit"):
        raise InputError(f"client is a dask.distributed.Client, not {client!r}: connect one first")
    jobs = _default_jobs() if jobs in (None, -1) else whole_number("jobs", jobs, least=1)
    budget = _default_memory() if memory is None else _bytes(memory)
    return Resources(jobs, budget, client, PROGRESS.get())


def whole_number(name: str, value: object, least: int) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} is a whole number of at least {least}, not {value!r}")
    return int(value)


def checked_level(level: float) -> float:
    if not (isinstance(level, Real) and 0 < level < 1):
        raise InputError(f"the level lies between 0 and 1, not {level!r}: for 95%, give 0.95")
    return float(level)


def _kernel(kernel: Kernel | str | None) -> Kernel | None:
    if kernel is None or kernel == "auto":
        return None
    if isinstance(kernel, str):
        return parse_kernel(kernel)
    if not isinstance(kernel, Kernel):
        raise InputError(f"{kernel!r} is not a kernel: take one from kernfill.kernels, or name it")
    return kernel


def _numbered(labels: Any) -> Ints:
    numbers: Ints = np.unique(np.asarray(labels).astype(str), return_inverse=True)[1]
    return numbers.reshape(np.shape(labels))


def _default_jobs() -> int:
    """All cores, unless the usual variable for numerical libraries asks for fewer."""
    from joblib import cpu_count

    asked = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(cpu_count(), int(asked))) if asked.isdecimal() else int(cpu_count())


def _default_memory() -> int:
    """A share of what the machine has, not of what is free, so that a run can be reproduced."""
    import psutil

    total = psutil.virtual_memory().total
    if _CONTAINER_LIMIT.exists() and (limit := _CONTAINER_LIMIT.read_text().strip()).isdecimal():
        total = min(total, int(limit))
    return int(total * _DEFAULT_MEMORY_SHARE)


def _bytes(memory: int | str) -> int:
    match = re.fullmatch(r"(\d+\.?\d*(?:e\+?\d+)?) ?([kmgt]?)(i?)b?", str(memory).strip().lower())
    size = 0
    if match:
        size = int(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))
    if size < _LEAST_MEMORY:
        raise InputError(f"{memory!r} is no usable amount of memory: write it as 500MB or 4GB")
    return size
