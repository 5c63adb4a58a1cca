"""The sections that the reports of tables and of relations share."""

from collections.abc import Iterable, Sequence
from functools import singledispatch
from pathlib import PurePath
from typing import Any

import numpy as np

from kernfill.model.cells import CellsTable
from kernfill.model.grading import Grade
from kernfill.model.imputer import Imputer, Run
from kernfill.model.inspection import ColumnReading
from kernfill.numerics.parallel import Resources
from kernfill.report import measures
from kernfill.report.content import Listing, Reliability, Report, Score

MOST_ROWS = 60
MOST_FIGURES = 16
LEAST_CERTAIN = 10

_MEASURES = {
    "rmse": "typical miss",
    "share wrong": "share wrong",
    "mrr": "mean reciprocal rank",
    "hits@10": "in the top ten",
    "average_precision": "average precision",
}


@singledispatch
def gathered(imputer: Imputer[Any], run: Run | None, resources: Resources) -> Report:
    """Each kind of imputer registers how its report is gathered."""
    raise NotImplementedError


def reliabilities(imputer: Imputer[Any], targets: Iterable[int]) -> list[Reliability]:
    chosen = [(imputer.codings[at].space, imputer.validated.targets[at]) for at in targets]
    return measures.reliabilities(
        [
            (
                space,
                own.held_out.estimate[np.isfinite(own.truth)],
                own.truth[np.isfinite(own.truth)],
            )
            for space, own in chosen
            if own.calibration
        ]
    )


def title(run: Run | None) -> str:
    return f"The gaps in {'the data' if run is None else PurePath(run.sheet.source).name}"


def notes(run: Run | None) -> list[str]:
    found = [] if run is None else [*run.sheet.guesses, *run.imputer.guesses, *run.notes()]
    return list(dict.fromkeys(map(str, found)))[:MOST_ROWS]


def score(grade: Grade) -> Score:
    verdict = "; ".join(grade.leans_on)
    if grade.uses_baseline:
        verdict = f"nothing beat the {grade.baseline_name}, which fills it"
    baseline = f"{grade.shown(grade.baseline)} ({grade.baseline_name})"
    measure = _MEASURES.get(grade.measure, grade.measure)
    return Score(
        grade.column, measure, grade.shown(grade.model), baseline, error_left(grade), verdict
    )


def error_left(grade: Grade) -> float:
    """The model's error over the baseline's. A ranking's error is its distance from 1."""
    model, baseline = grade.model, grade.baseline
    if grade.measure not in ("rmse", "share wrong"):
        model, baseline = 1 - model, 1 - baseline
    return 1.0 if grade.uses_baseline else model / baseline if baseline > 0 else np.nan


def gain_fact(grades: Sequence[Grade]) -> list[tuple[str, str]]:
    left = [share for share in map(error_left, grades) if np.isfinite(share)]
    if not left:
        return []
    gain = 1 - float(np.mean(left))
    return [(f"{abs(gain):.0%}", f"{'less' if gain >= 0 else 'more'} error than the baseline")]


def least_certain(cells: CellsTable) -> Listing:
    keys = list(cells)[: list(cells).index("value")]
    rows = []
    for at in range(len(cells["value"])):
        chance, low, high = (cells[name][at] for name in ("probability", "low", "high"))
        sure = (
            f"{chance:.0%} likely"
            if np.isfinite(chance)
            else f"90% sure of {_text(low)} to {_text(high)}"
        )
        rows.append([*(_text(cells[name][at]) for name in (*keys, "value")), sure])
    return Listing([*(key.capitalize() for key in keys), "Fill", "How sure"], rows)


def reading(columns: Sequence[ColumnReading]) -> Listing:
    rows = [
        (column.name, column.kind, column.guesses[0].reason if column.guesses else "")
        for column in columns[:MOST_ROWS]
    ]
    return Listing(("Column", "Read as", "Because"), rows, len(columns) - len(rows))


def _text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"
    return str(value)
