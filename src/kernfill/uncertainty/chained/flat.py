"""Dropout in a table without groups, which a chain draws better than the table's own sampler."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from kernfill.arrays import Floats
from kernfill.learners.multilevel.layout import Grouped, with_fitted_rows
from kernfill.numerics.parallel import blas_threads
from kernfill.uncertainty.chained.chain import Chain, Columns, many_labels
from kernfill.uncertainty.chained.dropout import outlasts
from kernfill.uncertainty.chained.weights import possible_weights
from kernfill.uncertainty.draws import DrawRequest


def draw_flat(draw: Callable[[DrawRequest], list[Floats]], request: DrawRequest) -> list[Floats]:
    """A chain draws the cells after a dropout, and `draw` the rest."""
    fitted, asked = request.fitted, request.rows.codes
    later = outlasts(np.isnan(fitted.codes))
    visits = (later.any(axis=0) | later.any(axis=1)) & ~many_labels(fitted)
    if not (request.wanted & visits).any():
        return draw(request)
    table, _ = with_fitted_rows(request.rows, fitted, visits=False)
    gaps = np.isnan(table.codes)
    chained = gaps & visits & (~gaps * 1.0 @ later.T == 0)
    rows, order = Grouped.of(table), np.argsort(np.array(table.names), kind="stable")
    spaces = [table.spaces[column] for column in order]
    columns = Columns(spaces, np.full(len(order), rows.depth), possible_weights(fitted)[order])
    others = replace(request, rows=table, wanted=gaps & ~chained)
    rng, chain, copies = np.random.default_rng([request.seed, 1]), None, []
    for codes in draw(others) if others.wanted.any() else [table.codes] * request.count:
        codes = codes[np.ix_(rows.origin, order)]
        with blas_threads(1):
            chain = chain or Chain(replace(rows, codes=codes), columns, whole_units=True)
            drawn = chain.copy(codes, rng)[np.ix_(np.argsort(rows.origin), np.argsort(order))]
        copies.append(np.where(request.wanted, drawn[: len(asked)], asked))
    return copies
