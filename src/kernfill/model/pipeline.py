"""The one course of every fit: split, fit, grade, calibrate, and carry the grades to the gaps."""

from collections import defaultdict
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from kernfill.arrays import Bools, Floats
from kernfill.data.dataset import Dataset
from kernfill.learners.base import HeldOut, RelationFit
from kernfill.learners.settings import Settings
from kernfill.model.baselines import Baseline, baseline_for
from kernfill.model.difficulty import expected_errors, for_gaps, rescaled
from kernfill.model.grading import Grade, grade, in_own_units, strongest
from kernfill.model.imputer import Imputer, Target, Validated
from kernfill.model.ranking import fact_grades
from kernfill.model.selection import best_fit
from kernfill.numerics.parallel import Resources
from kernfill.uncertainty.calibration import Calibration, calibrate
from kernfill.uncertainty.facts import calibrate_facts
from kernfill.uncertainty.many_columns import calibrate_together
from kernfill.uncertainty.summary import at_most

_MOST_SEEN_VALUES = 1_000_000
"""A calibration learns no more from further observed values, and sorting them is slow."""
_KEPT_CELLS, _KEPT_SCORES = 5_000, 250_000
"""Of a target's held-out cells, for draws and the report, at the cost of a larger model file."""

AnyImputer = TypeVar("AnyImputer", bound=Imputer[Any])


def fit(
    imputer: AnyImputer,
    data: Dataset,
    queries: Any,
    settings: Settings,
    resources: Resources,
    measured: Bools | None = None,
) -> AnyImputer:
    """The imputer, fitted on `data` and validated on cells that imitate the `queries`.

    `measured` is (records, targets): the cells that were seen, where others hold a first guess.
    """
    held_out = data.split(queries, settings.seed)
    learner, fitted = best_fit(data, held_out, settings, resources)
    names = [coding.name for coding in imputer.codings]
    if isinstance(fitted, RelationFit) and data.absent_zero:
        validated = _of_facts(learner, fitted, data, held_out, names[0], settings, resources)
        return replace(imputer, seed=settings.seed, validated=validated)

    baseline = baseline_for(data, held_out, fitted, resources)
    tests, coded, grades = fitted.by_target(data, held_out), [], []
    for at, (space, held) in enumerate(zip(data.spaces, tests, strict=True)):
        seen = slice(None) if measured is None else measured[held.rows, at]
        ours, theirs = held.estimate[seen], baseline.of_held_out(at, held)[seen]
        truth = data.targets[held.rows, at][seen]
        coded.append(grade(names[at], space, ours, theirs, truth, baseline.name(space)))
        grades.append(in_own_units(coded[-1], space, ours, theirs, truth))
    beaten = [False] * len(grades)
    if settings.learner == "auto":
        beaten, kept = baseline.takes_over(coded, fitted)
        if kept is not fitted:
            fitted, tests = kept, kept.by_target(data, held_out)
    for at, own in enumerate(grades):
        leans_on = () if beaten[at] else strongest(fitted.influence_on(data, at))
        grades[at] = replace(own, uses_baseline=beaten[at], leans_on=leans_on)

    done = calibrate_together(data, tests) if fitted.common_spread else {}
    targets = resources.map(
        lambda at: _calibrated(data, at, tests[at], baseline, measured, done.get(at)),
        range(len(tests)),
    )
    validated = Validated(learner, fitted.predictor, tuple(targets), tuple(grades))
    guesses = (*imputer.guesses, *fitted.notes)
    imputer = replace(imputer, seed=settings.seed, validated=validated, guesses=guesses)
    grades = _facing_gaps(imputer, data, queries, baseline, resources)
    return replace(imputer, validated=replace(validated, grades=tuple(grades)))


def _calibrated(
    data: Dataset,
    at: int,
    held: HeldOut,
    baseline: Baseline,
    measured: Bools | None,
    calibration: Calibration | None,
) -> Target:
    space, codes = data.spaces[at], data.targets[:, at]
    seen = codes[np.isfinite(codes)]
    seen = seen[:: 1 + len(seen) // _MOST_SEEN_VALUES]
    most = min(_KEPT_CELLS, _KEPT_SCORES // space.size)
    kept = held[at_most(np.arange(len(held.rows)), most)]
    calibration = calibration or calibrate(space, held.estimate, codes[held.rows], seen)
    truth = np.where(measured is None or measured[kept.rows, at], codes[kept.rows], np.nan)
    return Target(calibration, kept, truth, baseline.fallback(at, calibration))


def _facing_gaps(
    imputer: Imputer[Any], data: Dataset, queries: Any, baseline: Baseline, resources: Resources
) -> list[Grade]:
    """The grades that the gaps can expect, which may be harder or easier than held-out cells."""
    validated = imputer.validated
    asked = imputer.sample_of_gaps(data, queries)
    if imputer.relates_rows:
        grades = list(validated.grades)
        for block in imputer.predictions(asked, resources):
            tested = validated.targets[block.target].held_out.estimate
            grades[block.target] = rescaled(
                grades[block.target], tested, block.estimate, block.calibration
            )
        return grades
    errors: dict[int, list[Floats]] = defaultdict(list)
    for block in imputer.predictions(asked, resources):
        theirs = baseline.of_queries(block.target, asked, block.places)
        if len(block.places) and block.calibration is not None:
            errors[block.target].append(expected_errors(block.estimate, block.calibration, theirs))
    grades = list(validated.grades)
    for at, of_gaps in errors.items():
        calibration, held = validated.targets[at].calibration, validated.targets[at].held_out
        if len(held.rows) and calibration is not None and not grades[at].uses_baseline:
            theirs = baseline.of_queries(at, None, held.rows)
            usual = expected_errors(held.estimate, calibration, theirs)
            grades[at] = for_gaps(grades[at], usual, np.vstack(of_gaps))
    return grades


def _of_facts(
    learner: str,
    fit: RelationFit,
    data: Any,
    held_out: Bools,
    name: str,
    settings: Settings,
    resources: Resources,
) -> Validated:
    trained, tested = data.subset(~held_out), data.cells[held_out]
    fit = calibrate_facts(fit, trained, tested, resources)
    grades = tuple(fact_grades(name, fit, trained, tested, settings, resources))
    (held,) = fit.by_target(data, held_out)
    kept = held[at_most(np.arange(len(held.rows)), _KEPT_CELLS)]
    return Validated(learner, fit.predictor, (Target(None, kept, np.ones(len(kept.rows))),), grades)
