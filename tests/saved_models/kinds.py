"""One small model of each kind. `python -m tests.saved_models.kinds` saves those not yet saved.

A saved file is never replaced: later versions must go on opening it, with the same answers.
"""

import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import kernfill as kf
from kernfill.kernels import RBF, Polynomial
from kernfill.model import selection as learners
from kernfill.model.file import FORMAT_VERSION
from tests.samples import blanked, clans, ratings, survey

FOLDER = Path(__file__).parent
PAIRS = {"keys": ["head", "tail"], "same": ["head", "tail"]}


def table():
    _, rows = survey(40)
    rows["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rows.visits, unit="D")
    rows["level"] = ["<0.5", None, *(f"{0.5 + at / 10:.1f}" for at in range(38))]
    return rows


def wide_table():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(8, 2)) @ rng.normal(size=(2, 12))
    return np.where(rng.random(values.shape) < 0.2, np.nan, values)


def rated(**side):
    log = ratings(12, 10)[1]
    return kf.Relation(log.assign(time=log.index * 60), ["user", "item"], "stars", **side)


def described_ratings():
    users = pd.DataFrame({"user": range(1, 15), "age": np.arange(14) * 3.5})
    users["gene"] = ["ACGT" * 4 + "T" * at for at in range(14)]
    items = [f"m{at}" for at in range(10)]
    alike = pd.DataFrame(0.5 ** np.abs(np.subtract.outer(range(10), range(10))), items, items)
    return rated(features={"user": users}, similarity={"item": alike}, context="time")


def terms(**description):
    return kf.Relation(blanked(clans(9), "term"), value="term", **PAIRS, **description)


def vectors():
    pairs = blanked(clans(9), "term")
    pairs["size"] = pairs.term.str.len()
    return kf.Relation(pairs, value=["term", "size"], combinations="observed", **PAIRS)


def links():
    pairs = clans(9).assign(link=lambda rows: (rows.term == "kin") * 1.0)
    return kf.Relation(blanked(pairs, "link"), value="link", symmetric=True, **PAIRS)


def facts():
    return kf.Relation(clans(8)[::2], ["head", "tail", "term"], same=PAIRS["same"], absent="zero")


KINDS = {
    "table": (table, {}),
    "table-wide": (wide_table, {"effort": "quick"}),
    "table-fixed-kernel": (table, {"learner": "least-squares", "kernel": RBF() + Polynomial()}),
    "table-mmr": (table, {"learner": "mmr"}),
    "table-mmmvm": (table, {"learner": "mmmvm"}),
    "table-mmmvm-rows": (table, {"learner": "mmmvm", "learners_per": "row"}),
    "ratings": (described_ratings, {"learner": "least-squares"}),
    "ratings-low-rank": (rated, {"learner": "least-squares"}),
    "ratings-mmmvm": (described_ratings, {"learner": "mmmvm"}),
    "labels-mmr": (terms, {"learner": "mmr", "kernel": Polynomial(3).normalized()}),
    "labels-loss": (terms, {"loss": lambda true, filled: abs(len(true) - len(filled))}),
    "sets": (lambda: terms(types={"term": "set"}), {}),
    "strings": (lambda: terms(types={"term": "string"}), {}),
    "vectors": (vectors, {}),
    "links": (links, {}),
    "facts": (facts, {}),
}


def fitted(kind):
    data, options = KINDS[kind]
    most_work = {"normal": 0} if "low-rank" in kind else {}
    with warnings.catch_warnings(), mock.patch.dict(learners._MOST_EXACT_WORK, most_work):
        warnings.simplefilter("ignore", kf.KernfillWarning)
        return kf.fit(data(), **options)


if __name__ == "__main__":
    folder = FOLDER / f"version-{FORMAT_VERSION}"
    folder.mkdir(exist_ok=True)
    for kind in KINDS:
        if not (path := folder / f"{kind}.kf").exists():
            model = fitted(kind)
            model.save(path)
            model.predict().head(30).to_csv(path.with_suffix(".csv"), index=False)
