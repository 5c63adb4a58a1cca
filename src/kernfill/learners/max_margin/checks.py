"""Settings that the margin learners cannot honour, refused before any work."""

from collections.abc import Sequence
from typing import get_args

import numpy as np

from kernfill.arrays import Ints
from kernfill.data.spaces import Space
from kernfill.errors import InputError
from kernfill.kernels.base import Kernel, check_number
from kernfill.kernels.definite import as_square, is_positive_semidefinite
from kernfill.learners.settings import Settings
from kernfill.numerics.solvers.box import Method
from kernfill.numerics.solvers.factors import distinct_rows


def check_settings(settings: Settings, spaces: Sequence[Space], *, swarm: bool) -> None:
    if settings.solver not in ("auto", *get_args(Method)):
        raise InputError(
            f"the solver {settings.solver} is for least squares: for mmr and mmmvm, choose "
            "coordinate, frank-wolfe or frank-wolfe-line-search"
        )
    if settings.penalty is not None:
        check_number("the penalty C", settings.penalty)
    partitioned = settings.learners_per is not None or settings.slack_groups is not None
    if partitioned and not swarm and settings.learner == "mmr":
        raise InputError(
            "mmr has one learner, and a slack for each cell: leave out learners_per and "
            "slack_groups, or choose the learner mmmvm"
        )
    if settings.kernel is not None and not settings.kernel.takes_vectors:
        raise InputError(
            "the kernel compares profiles, which are vectors, but this one takes strings: "
            "give the strings as features, or choose a kernel such as rbf"
        )
    given = settings.value_kernel
    if isinstance(given, Kernel):
        if not given.takes_vectors and not any(one.labelled for one in spaces):
            raise InputError("a string kernel needs values that are text: choose one such as rbf")
    elif given is not None:
        matrix = as_square(given, "a value kernel's matrix")
        counts = sorted({len(space.points) for space in spaces} - {0})
        if len(matrix) not in counts:
            have = f"{' or '.join(map(str, counts))} labels" if counts else "no list of labels"
            raise InputError(
                f"the value kernel's matrix has {len(matrix)} rows, but the values have {have}: "
                "give a row and a column for each label, or a kernel in place of a matrix"
            )
        if not is_positive_semidefinite(matrix):
            raise InputError(
                "the value kernel's matrix is not symmetric and positive semi-definite: "
                "pass it through kernfill.kernels.nearest_positive_semidefinite"
            )


def partition(
    settings: Settings, index: Ints, names: Sequence[str], origin: Ints
) -> tuple[list[int], Ints | None]:
    """The axes whose entities can be MMMVM's learners (Remark 92), and the user's slack groups.

    `index` is cells by axes, and `origin` each cell's position among those that the user gave.
    """
    axes = list(range(len(names)))
    if settings.learners_per is not None:
        if settings.learners_per not in axes:
            listed = ", ".join(f"{axis} for {name}" for axis, name in enumerate(names))
            raise InputError(f"learners_per is {settings.learners_per!r}: choose {listed}")
        axes = [int(settings.learners_per)]
    if settings.slack_groups is None:
        return axes, None
    groups, cells = np.asarray(settings.slack_groups), int(origin.max(initial=-1)) + 1
    if groups.shape != (cells,):
        raise InputError(
            f"slack_groups has the shape {groups.shape}, but there are {cells} observed cells: "
            "give one group for each"
        )
    groups = np.unique(groups, return_inverse=True)[1][origin]
    clashes = {axis: _clash(index[:, axis], groups) for axis in axes}
    allowed = [axis for axis in axes if len(clashes[axis]) == 0]
    if not allowed:
        first, second = sorted(origin[clashes[axes[0]]] + 1)
        raise InputError(
            f"the observed cells {first} and {second} share a slack group and a learner "
            f"(one for each {names[axes[0]]}): slack_groups must put no two cells of a learner "
            "together (Remark 92 of the thesis), so split that group"
        )
    return allowed, groups


def _clash(learners: Ints, groups: Ints) -> Ints:
    """Two cells that have the same learner and the same group, or none."""
    pair_of = distinct_rows(np.column_stack([learners, groups]))[1]
    repeated = np.flatnonzero(np.bincount(pair_of) > 1)
    return np.flatnonzero(pair_of == repeated[0])[:2] if len(repeated) else repeated
