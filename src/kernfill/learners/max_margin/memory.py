"""How many bytes a margin learner needs."""

from kernfill.data.observations import Observations
from kernfill.data.table import Table
from kernfill.learners.settings import Settings
from kernfill.learners.similarity.content import most_pieces

FEWEST_TABLE_ROWS = 250  # fewer would save little memory, and lose much accuracy

_BYTES_PER_CELL = 330
_BYTES_PER_COORDINATE = 60


def relation_bytes(observed: Observations, settings: Settings, learners_per: int | None) -> int:
    """The entity kernels, each with its ingredients and a working copy, and the cells."""
    axes = [axis for axis in range(len(observed.keys)) if axis != learners_per]
    total = 0
    for position in {observed.set_of_axis[axis] for axis in axes}:
        entities = observed.entity_sets[position]
        matrices = (6 if settings.kernel is None else 10) + (4 if most_pieces(entities) else 0)
        total += 4 * matrices * len(entities) ** 2
    cells = len(observed) * (1 if observed.symmetric is None else 2)
    per_axis = _BYTES_PER_COORDINATE * observed.space.size // 2
    return total + cells * (_BYTES_PER_CELL + per_axis * len(observed.keys))


def table_bytes(table: Table, rows: int, *, swarm: bool) -> int:
    """With each column's learner fitted on at most `rows` rows. MMMVM holds them all at once."""
    count, columns = len(table.codes), len(table.spaces)
    blocks = 6 + (columns if swarm else 0)
    coordinates = sum(space.size for space in table.spaces)
    return 4 * blocks * min(count, rows) ** 2 + 24 * count * coordinates + 64 * count * columns
