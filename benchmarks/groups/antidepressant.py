"""A real trial with dropout, at random and under jump to reference, beside published analyses."""

import pandas as pd

import kernfill as kf
from benchmarks.common import DATA, markdown_table, publish
from benchmarks.groups.analyses import ancova

COPIES = 200
PUBLISHED = {"at random": "2.80 (1.11)", "jump to reference": "2.12 (1.13)"}
ANALYSED = ["PATIENT", "VISIT", "THERAPY", "BASVAL", "CHANGE"]


def files():
    """By name, a table with a place for every visit, and the options that describe it."""
    visits = pd.read_csv(DATA / "antidepressant" / "antidepressant.csv")
    keys = {"group": "PATIENT", "time": "VISIT"}
    grid = pd.MultiIndex.from_product([visits.PATIENT.unique(), [4, 5, 6, 7]], names=ANALYSED[:2])
    long = visits.set_index(ANALYSED[:2]).reindex(grid).reset_index()
    wide = visits.pivot(index=["PATIENT", "THERAPY", "BASVAL"], columns="VISIT", values="CHANGE")
    yield "long, the analysis's columns", long[ANALYSED], keys
    yield "long, all 11 columns", long, keys
    yield "wide", wide.add_prefix("CHANGE").reset_index().drop(columns="PATIENT"), {}


def effect(copy):
    if "VISIT" in copy:
        copy = copy[copy.VISIT == 7].rename(columns={"CHANGE": "CHANGE7"})
    return ancova(copy.CHANGE7, copy.THERAPY == "PLACEBO", copy.BASVAL)


def main():
    rows = [["SAS and rbmi, as published", *PUBLISHED.values()]]
    for name, table, keys in files():
        model, row = kf.fit(table, **keys), [name]
        for options in {}, {"reference": {"THERAPY": "PLACEBO"}}:
            results = map(effect, model.sample(COPIES, **options))
            pooled = kf.pool(*zip(*results, strict=True), df=169).iloc[0]
            row.append(f"{pooled.estimate:.2f} ({pooled.std_error:.2f})")
        rows.append(row)
    publish("antidepressant", markdown_table(["File", *PUBLISHED], rows))
