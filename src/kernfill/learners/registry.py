"""Every learner, in the order of preference. A dataset goes to the first that does not refuse."""

import math
from typing import Any, TypeVar

from kernfill.arrays import Bools
from kernfill.data.dataset import Dataset
from kernfill.data.observations import Observations
from kernfill.data.table import Table
from kernfill.errors import InputError
from kernfill.learners import kronecker, links, low_rank, low_values, tabular, wide
from kernfill.learners.base import Fit, Learner, RelationFit
from kernfill.learners.max_margin import memory, relation, table
from kernfill.learners.multilevel import Multilevel
from kernfill.learners.series import Series
from kernfill.learners.settings import Settings
from kernfill.learners.text import with_text
from kernfill.numerics.parallel import Resources

LEARNERS: list[Learner[Any]] = []
MARGIN_LEARNERS = ("mmr", "mmmvm")

_MOST_EXACT_WORK = {"quick": 2e9, "normal": 1.2e10, "thorough": 1.2e10}
"""Cells times entities: past this, the exact learner's products are too slow to repeat."""
_MOST_GRID_WORK = 1e11
"""Likewise for completing the whole grid, which costs the same however few cells are seen."""

Registered = TypeVar("Registered", bound=type[Learner[Any]])


def register(learner: Registered) -> Registered:
    """Enter a learner ahead of the earlier ones, so the more special come later in the code."""
    LEARNERS.insert(0, learner())
    return learner


def learner_names() -> list[str]:
    return sorted({name for learner in LEARNERS for name in learner.chosen_by})


def learner_for(data: Dataset, settings: Settings, resources: Resources) -> Learner[Any]:
    reason = "it takes another form of data"
    for learner in LEARNERS:
        if settings.learner in learner.chosen_by and isinstance(data, learner.takes):
            if (refusal := learner.refusal(data, settings, resources)) is None:
                return learner
            reason = refusal
    raise InputError(f"{settings.learner} cannot fit this, since {reason}: use --learner auto")


@register
class Tabular(Learner[Table]):
    name, takes, chosen_by = "least-squares", Table, ("auto", "least-squares")

    def memory(self, data: Table, settings: Settings, resources: Resources) -> int:
        return tabular.memory_needed(data, settings, resources.memory)

    def fit(self, data: Table, held_out: Bools, settings: Settings, resources: Resources) -> Fit:
        return with_text(tabular.fit_table(data, settings, resources), data, settings, resources)


@register
class Wide(Learner[Table]):
    name, takes, chosen_by = "wide least-squares", Table, Tabular.chosen_by

    def refusal(self, data: Table, settings: Settings, resources: Resources) -> str | None:
        return wide.refusal(data, settings, resources.memory)

    def memory(self, data: Table, settings: Settings, resources: Resources) -> int:
        return wide.memory_needed(data)

    def fit(self, data: Table, held_out: Bools, settings: Settings, resources: Resources) -> Fit:
        return with_text(wide.fit_table(data, settings, resources), data, settings, resources)


register(Multilevel)
register(Series)


@register
class LowValues(Learner[Table]):
    """`missing="low"` chooses it."""

    name, takes, chosen_by = "low-values", Table, ("low-values",)

    def refusal(self, data: Table, settings: Settings, resources: Resources) -> str | None:
        return None if any(map(low_values.may_be_low, data.spaces)) else "it has no measurements"

    def memory(self, data: Table, settings: Settings, resources: Resources) -> int:
        return low_values.memory_needed(data, settings, resources.memory)

    def fit(self, data: Table, held_out: Bools, settings: Settings, resources: Resources) -> Fit:
        return low_values.fit_table(data, settings, resources)


@register
class LowRank(Learner[Observations]):
    name, takes, chosen_by = "low-rank least-squares", Observations, Tabular.chosen_by

    def fit(
        self, data: Observations, held_out: Bools, settings: Settings, resources: Resources
    ) -> Fit:
        return low_rank.fit_relation(data, held_out, settings, resources)

    def memory(self, data: Observations, settings: Settings, resources: Resources) -> int:
        return low_rank.memory_needed(data, settings, resources.memory)


@register
class Kronecker(Learner[Observations]):
    name, takes, chosen_by = "least-squares", Observations, Tabular.chosen_by

    def fit(
        self, data: Observations, held_out: Bools, settings: Settings, resources: Resources
    ) -> Fit:
        return kronecker.fit_relation(data, held_out, settings, resources)

    def refusal(self, data: Observations, settings: Settings, resources: Resources) -> str | None:
        too_large = (
            not data.whole
            or self.memory(data, settings, resources) > resources.memory
            or len(data) * sum(data.shape) > _MOST_EXACT_WORK[settings.effort]
            or math.prod(data.shape) * sorted(data.shape)[-2] > _MOST_GRID_WORK
        )
        return (
            "it is too large for exact kernels" if too_large and settings.kernel is None else None
        )

    def memory(self, data: Observations, settings: Settings, resources: Resources) -> int:
        return kronecker.memory_needed(data, settings)


@register
class Links(Learner[Observations]):
    name, takes, chosen_by = "network", Observations, Tabular.chosen_by

    def fit(
        self, data: Observations, held_out: Bools, settings: Settings, resources: Resources
    ) -> Fit:
        return links.fit_relation(data, held_out, settings, resources)

    def refusal(self, data: Observations, settings: Settings, resources: Resources) -> str | None:
        if data.absent_zero:
            return None
        if not data.whole:
            return "its cells are on a cluster"
        if settings.learner != "auto" or settings.kernel is not None or settings.solver != "auto":
            return "the method is fixed"
        if not links.applies(data) or self.memory(data, settings, resources) > resources.memory:
            return "it is not a well-observed grid of yes and no, of modest size"
        return None

    def memory(self, data: Observations, settings: Settings, resources: Resources) -> int:
        return links.memory_needed(data, settings)


@register
class TableMMR(Learner[Table]):
    """Maximum margin regression (thesis 6.19): one learner, and a slack for each cell."""

    name, takes, chosen_by = "mmr", Table, ("mmr",)

    def memory(self, data: Table, settings: Settings, resources: Resources) -> int:
        return memory.table_bytes(data, memory.FEWEST_TABLE_ROWS, swarm=self.name == "mmmvm")

    def fit(self, data: Table, held_out: Bools, settings: Settings, resources: Resources) -> Fit:
        return table.fit_margins(data, settings, resources, swarm=self.name == "mmmvm")


@register
class TableMMMVM(TableMMR):
    """Maximum margin multi-valued mappings (6.52): a swarm of learners that share slacks."""

    name, chosen_by = "mmmvm", ("mmmvm",)


@register
class MMR(Learner[Observations]):
    name, takes, chosen_by = "mmr", Observations, ("mmr",)

    def memory(self, data: Observations, settings: Settings, resources: Resources) -> int:
        if self.name == "mmr" or settings.learners_per is not None:
            return memory.relation_bytes(data, settings, settings.learners_per)
        return min(memory.relation_bytes(data, settings, axis) for axis in range(len(data.keys)))

    def fit(
        self,
        data: Observations,
        held_out: Bools,
        settings: Settings,
        resources: Resources,
        kernels: relation.LearnedKernels | None = None,
    ) -> RelationFit:
        """`kernels` are those that least squares learned; they are used if they validate better."""
        swarm = self.name == "mmmvm"
        return relation.fit_margins(data, held_out, settings, resources, kernels, swarm=swarm)


@register
class MMMVM(MMR):
    name, chosen_by = "mmmvm", ("mmmvm",)
