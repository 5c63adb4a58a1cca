"""Which sampler draws a table's copies, and what is done to them for a trial."""

from dataclasses import replace
from functools import partial

import kernfill.uncertainty.group_draws  # noqa: F401  It registers its sampler.
from kernfill.arrays import Floats
from kernfill.learners.tabular.predictor import TableModel
from kernfill.uncertainty.chained.flat import draw_flat
from kernfill.uncertainty.draws import DrawRequest, draw_table
from kernfill.uncertainty.reference import jump_to_reference


def draw_copies(predictor: object, request: DrawRequest) -> list[Floats]:
    """`draw_table`, with a chain for dropout, and any jump to reference."""
    draw, at_random = partial(draw_table, predictor), replace(request, reference=None)
    copies = draw_flat(draw, at_random) if isinstance(predictor, TableModel) else draw(at_random)
    return copies if request.reference is None else jump_to_reference(request, copies)
