import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import kernfill as kf

SENSE = Path(__file__).parent / "sense"


def with_gaps(table, share=0.15, seed=0):
    table = pd.DataFrame(table)
    return table.mask(np.random.default_rng(seed).random(table.shape) < share)


def rules_in(table, **options):
    return [rule.text for rule in described(table, **options).schema.rules.rules]


def described(table, **options):
    return kf.Relation(table, **options)._run.imputer


def fitted(table, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", kf.KernfillWarning)
        return kf.fit(table, effort="quick", **options)


def completions(model, draws=3):
    return [model.fill(), *model.sample(draws)]


def households(count=240, seed=0):
    """No children is the likeliest answer, though the expected number is nearer to one."""
    rng = np.random.default_rng(seed)
    children = np.where(rng.random(count) < 0.45, 0, rng.integers(1, 4, count))
    school = np.where(children == 0, "none", rng.choice(["state", "private", "home"], count))
    return pd.DataFrame(
        {"income": rng.normal(50, 9, count).round(), "children": children, "school": school}
    )
