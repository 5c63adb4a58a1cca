"""Maximum margin multi-valued mappings (thesis 6.52): a swarm of learners that share slacks."""

from kernfill.arrays import Bools
from kernfill.data.observations import Observations
from kernfill.data.table import Table
from kernfill.learners.base import RelationFit, TableFit
from kernfill.learners.max_margin import relation, table
from kernfill.learners.max_margin.memory import FEWEST_TABLE_ROWS, relation_bytes, table_bytes
from kernfill.learners.settings import Settings
from kernfill.numerics.parallel import Resources


def fit_table(data: Table, settings: Settings, resources: Resources) -> TableFit:
    return table.fit_margins(data, settings, resources, swarm=True)


def fit_relation(
    observed: Observations,
    held_out: Bools,
    settings: Settings,
    resources: Resources,
    kernels: relation.LearnedKernels | None = None,
) -> RelationFit:
    """`kernels` are those that least squares learned; they are used if they validate better."""
    return relation.fit_margins(observed, held_out, settings, resources, kernels, swarm=True)


def memory_needed(data: Table | Observations, settings: Settings) -> int:
    """The least number of bytes with which a fit can run."""
    if isinstance(data, Table):
        return table_bytes(data, FEWEST_TABLE_ROWS, swarm=True)
    axes = range(len(data.keys)) if settings.learners_per is None else [settings.learners_per]
    return min(relation_bytes(data, settings, axis) for axis in axes)
