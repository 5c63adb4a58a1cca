"""Fitting a relation: validate, pick a learner, grade it, and calibrate it."""

from dataclasses import dataclass, replace

import numpy as np

from kernfill.arrays import Floats
from kernfill.data.observations import Cells, Observations
from kernfill.data.repeats import scalar_parts
from kernfill.data.spaces import Number, Scalar
from kernfill.data.splits import validation_cells
from kernfill.learners.base import Estimate, RelationPredictor
from kernfill.learners.baselines import Biases
from kernfill.learners.settings import Settings
from kernfill.model.difficulty import expected_errors, for_gaps
from kernfill.model.grading import Grade, grade, strongest
from kernfill.model.selection import fit_relation, with_absent_cells
from kernfill.numerics.parallel import Resources
from kernfill.storable import stored
from kernfill.uncertainty.calibration import Calibration, calibrate, part_estimates
from kernfill.uncertainty.summary import at_most

_MOST_SEEN_VALUES = 1_000_000
_KEPT_SCORES = 250_000
_FEWEST_TO_JUDGE = 20
_CELLS_TO_COMPARE = 5_000


@stored("validated")
@dataclass(frozen=True, eq=False)
class Validated:
    learner: str
    predictor: RelationPredictor
    calibrations: tuple[Calibration, ...]
    """For each scalar part; none where the scores are already probabilities."""
    grades: tuple[Grade, ...]
    influence: dict[str, float]
    held_out: Estimate
    """A sample of the held-out cells, for the report."""
    truth: Floats


def validated_fit(
    observed: Observations,
    names: tuple[str, ...],
    queries: Cells,
    settings: Settings,
    resources: Resources,
) -> Validated:
    """`names` are those of the value's scalar parts; `queries` are the cells that will be asked."""
    observed = with_absent_cells(observed, settings)
    held_out = validation_cells(observed, queries, settings.seed)
    learner, fit = fit_relation(observed, held_out, settings, resources)
    tested, leans_on = observed.subset(held_out), strongest(fit.influence)
    predictor, estimate, influence = fit.predictor, fit.held_out, fit.influence
    kept = at_most(np.arange(len(tested)), _KEPT_SCORES // observed.space.size)
    if observed.absent_zero:
        grades = [
            Grade(names[0], measure, *figures, len(tested), "popularity", False, leans_on)
            for measure, figures in (fit.grades or {}).items()
        ]
        truth = tested.codes[kept]
        return Validated(learner, predictor, (), tuple(grades), influence, estimate[kept], truth)

    parts = scalar_parts(observed.space)
    numeric = all(isinstance(part, Number) for part in parts)
    fit_baseline = Biases.fitted if numeric else Biases.constant
    biases = fit_baseline(observed.subset(~held_out))
    baseline = biases.estimate(tested.cells, resources)
    truths = tested.codes.reshape(len(tested), len(parts)).T
    estimates = (part_estimates(observed.space, answer) for answer in (estimate, baseline))
    grades = [
        grade(name, part, ours, theirs, truth, _baseline_name(numeric, part))
        for name, part, ours, theirs, truth in zip(names, parts, *estimates, truths, strict=True)
    ]
    if settings.learner == "auto" and _loses(grades, estimate, baseline, tested):
        predictor, estimate, influence = fit_baseline(observed), baseline, {}
        grades = [replace(graded, uses_baseline=True) for graded in grades]
    else:
        grades = [replace(graded, leans_on=leans_on) for graded in grades]
    seen = observed.codes.reshape(len(observed), -1)[:: 1 + len(observed) // _MOST_SEEN_VALUES].T
    pieces = zip(parts, part_estimates(observed.space, estimate), truths, seen, strict=True)
    calibrations = tuple(calibrate(*piece) for piece in pieces)

    def expected(cells: Cells, ours: Estimate) -> list[Floats]:
        theirs = biases.estimate(cells, resources)
        own, others = (part_estimates(observed.space, answer) for answer in (ours, theirs))
        return [expected_errors(*part) for part in zip(own, calibrations, others, strict=True)]

    if len(queries) and len(tested) and not grades[0].uses_baseline:
        most = min(_CELLS_TO_COMPARE, _KEPT_SCORES // observed.space.size + 1)
        some, asked = (at_most(np.arange(len(cells)), most) for cells in (tested, queries))
        usual = expected(tested.cells[some], estimate[some])
        of_gaps = expected(queries[asked], predictor.estimate(queries[asked], resources))
        grades = [for_gaps(*part) for part in zip(grades, usual, of_gaps, strict=True)]
    return Validated(
        learner,
        predictor,
        calibrations,
        tuple(grades),
        influence,
        estimate[kept],
        tested.codes[kept],
    )


def _baseline_name(with_biases: bool, part: Scalar) -> str:
    return "biases" if with_biases else "mean" if isinstance(part, Number) else "mode"


def _loses(grades: list[Grade], ours: Estimate, theirs: Estimate, tested: Observations) -> bool:
    """On every part, and in squared error too: rare links rank well before accuracy moves.

    A handful of held-out cells proves nothing either way.
    """
    if len(tested) < _FEWEST_TO_JUDGE or not all(graded.loses for graded in grades):
        return False
    embedded = tested.space.embed(tested.codes)
    return bool(np.square(ours.scores - embedded).sum() > np.square(theirs.scores - embedded).sum())
