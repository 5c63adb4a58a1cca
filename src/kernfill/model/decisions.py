"""Choosing a label by the user's own loss or value kernel."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from kernfill.arrays import Floats
from kernfill.data.observations import Observations
from kernfill.data.spaces import Categorical, Space
from kernfill.errors import InputError
from kernfill.kernels import Kernel
from kernfill.kernels.definite import nearest_positive_semidefinite
from kernfill.learners.registry import MARGIN_LEARNERS
from kernfill.learners.settings import Settings

Loss: TypeAlias = Callable[[Any, Any], float]
"""The cost of a fill, called with the true label and the filled one."""

_MOST_LABELS = 2000


def loss_matrix(space: Space, loss: Loss) -> Floats:
    """True labels by filled labels."""
    if not isinstance(space, Categorical) or len(space.labels) > _MOST_LABELS:
        raise InputError(
            f"a loss needs a relation with one column of at most {_MOST_LABELS:,} labels: declare "
            "the value categorical, or give a value_kernel instead"
        )
    labels: tuple[Hashable, ...] = tuple(space.labels)
    costs = np.array([[loss(true, filled) for filled in labels] for true in labels], dtype=float)
    if not np.isfinite(costs).all():
        raise InputError("the loss is not finite for some pair of labels: return a number for each")
    return costs


def kernel_of_loss(costs: Floats) -> Floats:
    """The value kernel whose squared distance is nearest to the loss (thesis 5.22)."""
    costs = (costs + costs.T) / 2
    return nearest_positive_semidefinite(1 - costs / (costs.max() or 1))


def loss_of_kernel(space: Categorical, kernel: Kernel | Floats) -> Floats:
    """The squared distance between labels in the kernel's feature space (thesis 5.22)."""
    labels = len(space.labels)
    if isinstance(kernel, Kernel):
        embedded = space.embed(np.arange(labels, dtype=float))
        sample: Any = embedded if kernel.takes_vectors else list(space.labels)
        kernel = kernel.fitted(sample)(sample)
    if kernel.shape != (labels, labels):
        raise InputError(
            f"the value kernel has shape {kernel.shape}: give a row and a column for each of the "
            f"{labels} labels, in sorted order"
        )
    return np.add.outer(kernel.diagonal(), kernel.diagonal()) - 2 * kernel


def with_costs(
    observed: Observations, settings: Settings, loss: Loss | None
) -> tuple[Settings, Floats | None]:
    """Margin learners train with a value kernel. Least squares needs it only to decode."""
    space, kernel = observed.space, settings.value_kernel
    by_margin = settings.learner in MARGIN_LEARNERS
    if loss is not None:
        if kernel is not None:
            raise InputError("loss and value_kernel both say how labels differ: give one of them")
        costs = loss_matrix(space, loss)
        return replace(settings, value_kernel=kernel_of_loss(costs) if by_margin else None), costs
    if kernel is None or by_margin:
        return settings, None
    if isinstance(space, Categorical):
        return replace(settings, value_kernel=None), loss_of_kernel(space, kernel)
    if settings.learner == "auto":
        return replace(settings, learner="mmr"), None
    raise InputError("least squares takes a value kernel only for labels: use mmr or mmmvm")
