"""Draws for `missing="low"`: jointly within a row, from the selection model's posterior."""

from dataclasses import replace
from functools import partial

import numpy as np

from kernfill.arrays import Floats
from kernfill.data.spaces import Number
from kernfill.learners.low_values import LowPredictor, blocks, studied_rows
from kernfill.numerics.solvers.selection import drawn, posterior, refined
from kernfill.uncertainty.draws import DrawRequest, draw_table

_WORK = 1e6
"""Cells times components times steps of EM for each copy. A table too large for many steps
leaves little uncertainty about the parameters anyway."""


@draw_table.register
def draw_low(predictor: LowPredictor, request: DrawRequest) -> list[Floats]:
    """Each copy has its own parameters, refitted under the weights of a Bayesian bootstrap."""
    inputs, columns = predictor.inputs, predictor.columns
    wanted, at_random = request.wanted[:, columns], request.wanted.copy()
    at_random[:, columns] = False
    rows = np.flatnonzero(wanted.any(axis=1))
    fitted = inputs.read(request.fitted.codes[studied_rows(request.fitted, request.seed)])
    if at_random.any():
        copies = draw_table(predictor.others, replace(request, wanted=at_random))
    else:
        copies = [request.rows.codes.copy() for _ in range(request.count)]
    seeds = np.random.SeedSequence([request.seed, 1]).spawn(request.count)
    tasks = [(inputs.read(copy[rows]), seed) for copy, seed in zip(copies, seeds, strict=True)]
    found = request.resources.spread(partial(_draw, predictor, fitted), tasks, "drawing copies")
    for copy, codes in zip(copies, found, strict=True):
        for column, own, cells in zip(columns, codes.T, wanted[rows].T, strict=True):
            space = request.rows.spaces[column]
            assert isinstance(space, Number)
            copy[rows[cells], column] = space.legal(own[cells])
    return copies


def _draw(
    predictor: LowPredictor, fitted: Floats, task: tuple[Floats, np.random.SeedSequence]
) -> Floats:
    """(rows, low columns), as codes."""
    (values, seed), model, inputs = task, predictor.model, predictor.inputs
    rng = np.random.default_rng(seed)
    steps = int(np.clip(_WORK / (fitted.size * len(model.shares)), 2, 10))
    model = refined(model, fitted, rng.exponential(size=len(fitted)), steps)
    copy = np.empty(values.shape)
    for block in blocks(model, values):
        copy[block] = drawn(model, posterior(model, values[block]), rng)
    return inputs.codes(copy[:, : inputs.low])
