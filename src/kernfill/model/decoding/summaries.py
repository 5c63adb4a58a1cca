"""Expectations, intervals and probabilities that agree with the rules."""

from dataclasses import fields, replace

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.spaces import Scalar
from kernfill.learners.base import Estimate, Source
from kernfill.model.cells import Answers
from kernfill.model.decoding.deduction import Deduction
from kernfill.model.decoding.search import Search

BY_RULE = len(Source)
"""The source of a cell that follows from its row, after the learners' own."""


def restate(answers: Answers, rows: Ints, column: int, search: Search, values: Floats) -> None:
    """Put in the `values` that the search chose for a column's gaps among `rows`.

    The rest is conditioned on the row's observed cells alone, not on its other fills. An interval
    moves with the expectation and loses what is impossible, which cannot lower its coverage.
    """
    belief, variable, start = search.beliefs[column], search.start.variables[column], search.start
    at, codes = np.searchsorted(answers.places, rows[belief.places]), variable.codes(values)
    answers.value[at] = codes
    if not variable.ordered:
        chances = (belief.options + 1e-300) * start.allowed[column][belief.places]
        chance = chances[np.arange(len(at)), codes.astype(np.intp)] / chances.sum(axis=1)
        answers.probability[at] = np.where(np.isnan(answers.probability[at]), np.nan, chance)
        return
    floor, ceiling = start.low[column][belief.places], start.high[column][belief.places]
    mean, low, high = (
        variable.values(own[at]) for own in (answers.mean, answers.low, answers.high)
    )
    centre = search.aim[belief.places, search.system.columns.index(column)]
    shift = centre - belief.estimate
    answers.mean[at] = variable.codes(np.clip(mean + shift, floor, ceiling))
    # An interval across the ends of a circle, such as midnight, is two ranges here: keep it all.
    low, high = np.where(low > high, floor, low), np.where(low > high, ceiling, high)
    low, high = (
        np.clip(np.where(shift, variable.nearest(end + shift), end), floor, ceiling)
        for end in (low, high)
    )
    answers.low[at] = variable.codes(np.minimum(low, values))
    answers.high[at] = variable.codes(np.maximum(high, values))


def with_deduced(
    found: list[Answers], deduction: Deduction, skipped: Bools, summarised: bool
) -> list[Answers]:
    """From the answers about the cells that were left, to those about all the wanted ones."""
    deduced = deduction.deduced
    for column in np.flatnonzero(deduced.any(axis=0)).tolist():
        variable, own = deduction.book.variables[column], found[column]
        answers = found[column] = Answers.blank(np.flatnonzero(deduction.rows.wanted[:, column]))
        settled = deduced[answers.places, column]
        for name in (field.name for field in fields(Answers)):
            getattr(answers, name)[~settled] = getattr(own, name)
        rows = answers.places[settled]
        answers.value[settled], answers.source[settled] = (
            deduction.left.codes[rows, column],
            BY_RULE,
        )
        if summarised and variable.ordered:
            answers.mean[settled] = answers.value[settled]
            answers.low[settled], answers.high[settled] = variable.codes(
                deduction.ranges[column][:, rows]
            )
        elif summarised:
            answers.probability[settled] = 1
    for column in np.flatnonzero(skipped.any(axis=0)).tolist():
        own = found[column]
        for said in (own.value, own.mean, own.low, own.high, own.probability):
            said[skipped[own.places, column]] = np.nan
    return found


def as_decoded(estimate: Estimate, answers: Answers, space: Scalar) -> Estimate:
    """The learner's estimate of the same cells, with what decoding has made of them."""
    own = estimate.decoded(space)
    codes = np.where(np.isnan(answers.value), own, answers.value)
    if not space.ordered:
        return replace(estimate, codes=codes)
    moved = (answers.source == BY_RULE) | (codes != own)
    return replace(
        estimate, scores=np.where(moved[:, None], codes[:, None], estimate.scores), codes=codes
    )
