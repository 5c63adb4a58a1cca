"""Small studies whose rows come in groups."""

from dataclasses import replace

import numpy as np
import pandas as pd

from kernfill.data.spaces import Binary, Categorical, Count, Real
from kernfill.data.structure import Structure
from kernfill.data.table import Table


def patients(count=20, seed=0):
    """A frame of three visits each, and the same with gaps. Some heights were never taken."""
    rng, patient = np.random.default_rng(seed), np.repeat(np.arange(count), 3)
    height, build = rng.normal([170, 0], [9, 8], (count, 2))[patient].T
    full = pd.DataFrame(
        {
            "weight": (height - 100 + build + rng.normal(size=3 * count)).round(1),
            "pulse": rng.normal(70 + build / 2, 4).round(),
            "height": height.round(1),
            "arm": np.where(patient % 2, "drug", "placebo"),
            "patient": [f"p{at:03}" for at in patient],
            "visit": np.tile([1, 2, 3], count),
        }
    )
    gaps = pd.DataFrame(rng.random((len(full), 3)) < 0.2, columns=full.columns[:3])
    gaps["height"] |= patient % 7 == 0
    return full, full.mask(gaps.reindex(columns=full.columns, fill_value=False))


def table_of(columns, groups=None, time=None, spaces=None):
    spaces = tuple((spaces or {}).get(name, Real()) for name in columns)
    groups = None if groups is None else np.column_stack(groups)
    structure = Structure(groups=groups, time=time, declared=True)
    return Table(tuple(columns), spaces, np.column_stack(list(columns.values())) * 1.0, structure)


def rows_of(table, rows):
    return replace(table, codes=table.codes[rows], structure=table.structure[rows])


def without(table, **gaps):
    codes = table.codes.copy()
    for name, rows in gaps.items():
        codes[rows, table.names.index(name)] = np.nan
    return table.with_codes(codes)


def schools(count=30, seed=0):
    """Pupils, in 3 classes of 5 a school. Schools differ in their level and in their slope."""
    rng = np.random.default_rng(seed)
    school, room = np.repeat(np.arange(count), 15), np.repeat(np.arange(3 * count), 5)
    funds, level, slope = rng.normal(size=(3, count))[:, school]
    x = rng.normal(size=len(school))
    score = funds + level + (1 + slope) * x + 0.5 * rng.normal(size=3 * count)[room]
    columns = {
        "score": score + 0.5 * rng.normal(size=len(x)),
        "x": x,
        "funds": funds,
        "teacher": rng.integers(3, size=3 * count)[room],
        "passed": 2 * level + rng.normal(size=len(x)) > 0,
        "absences": rng.poisson(np.exp(0.7 * level)),
    }
    spaces = {"teacher": Categorical("abc"), "passed": Binary((False, True)), "absences": Count()}
    return table_of(columns, [school, room], spaces=spaces)


def trial(subjects=200, seed=0):
    """The outcomes (subjects, 4 visits), the arms, and which outcomes follow a dropout.

    The drug lowers the outcome by 1 a visit, and a high outcome makes leaving likelier.
    """
    rng = np.random.default_rng(seed)
    arm, visits = np.arange(subjects) % 2, np.arange(1, 5)
    covariance = 4 * 0.8 ** np.abs(visits - visits[:, None])
    outcomes = rng.multivariate_normal(np.zeros(4), covariance, subjects) - np.outer(arm, visits)
    leaves = np.roll(outcomes, 1, axis=1) + 2 * rng.normal(size=outcomes.shape) > 1.5
    return outcomes, arm, np.cumsum(leaves & (visits > 1), axis=1) > 0


def long_table(outcomes, arm, space=Real()):  # noqa: B008
    subject, visit = np.indices(outcomes.shape).reshape(2, -1)
    columns = {"y": outcomes.ravel(), "arm": arm[subject], "visit": visit}
    spaces = {"y": space, "arm": Binary(("placebo", "drug"))}
    return table_of(columns, [subject], visit * 1.0, spaces)
