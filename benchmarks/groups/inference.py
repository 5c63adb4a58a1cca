"""Bias and coverage of pooled estimates in the simulated studies, beside R's mice."""

import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import kernfill as kf
from benchmarks.common import cached, markdown_table, publish
from benchmarks.groups.simulations import STUDIES, sample
from benchmarks.uncertainty.peers import has_mice

COPIES = 10
BATCH = 50
"""Samples whose results are cached together, so that a run can be resumed."""
CHECKED = 150
"""One sample in so many is also drawn without its study's shortcut."""
COMPONENTS = ("icc", "slope variance")


def kernfill_copies(name, seeds):
    study = STUDIES[name]
    for seed in seeds:
        fit = partial(kf.fit, sample(name, seed)[1], seed=seed, **study.options)
        copies = fit(**study.shortcut).sample(COPIES)
        if study.shortcut and seed % CHECKED == 0:
            same = map(pd.DataFrame.equals, copies, fit().sample(COPIES))
            assert all(same), f"{study.shortcut} changes the copies of {name}"
        yield copies


def mice_copies(name, seeds):
    frames = {seed: sample(name, seed)[1] for seed in seeds}
    with tempfile.TemporaryDirectory() as folder:
        given, result = Path(folder, "in.csv"), Path(folder, "out.bin")
        pd.concat(frames, names=["sample"]).droplevel(1).to_csv(given)
        script = Path(__file__).with_name("mice.R")
        subprocess.run(["Rscript", script, name, given, str(COPIES), result], check=True)
        drawn = np.fromfile(result)
    for frame in frames.values():
        own, drawn = np.split(drawn, [COPIES * frame.size])
        copies = own.reshape(COPIES, frame.shape[1], len(frame))
        yield [pd.DataFrame(copy.T, columns=frame.columns) for copy in copies]


def full_data(name, seeds):
    return ([sample(name, seed)[0]] * 2 for seed in seeds)


METHODS = {"full data": full_data, "mice": mice_copies, "kernfill": kernfill_copies}


def pooled(name, method, seeds):
    study, rows = STUDIES[name], []
    ((term, truth),) = study.truth.items()
    for copies in METHODS[method](name, seeds):
        results = [study.analyse(copy) for copy in copies]
        row = kf.pool(*zip(*(result[term] for result in results), strict=True), df=study.df).iloc[0]
        components = {
            key: np.mean([result[key][0] for result in results])
            for key in COMPONENTS
            if key in results[0]
        }
        covered = float(row.low <= truth <= row.high)
        rows.append(
            {"estimate": row.estimate, "error": row.std_error, "covered": covered} | components
        )
    return rows


def results(name, method):
    """A row for each sample. Mice has no way to draw long data but to make them wide."""
    name = name if method == "kernfill" else name.replace("long", "wide")
    batches = [
        cached(
            f"groups/{method}/{name}/{start}",
            partial(pooled, name, method, range(start, start + BATCH)),
        )
        for start in range(0, STUDIES[name].samples, BATCH)
    ]
    return pd.DataFrame([row for batch in batches for row in batch])


def main():
    methods, rows = [method for method in METHODS if method != "mice" or has_mice()], []
    for name, study in STUDIES.items():
        ((term, truth),) = study.truth.items()
        for method in methods:
            own = results(name, method)
            rows.append(
                [
                    f"{name}: {term} = {truth:.3g}" if method == methods[0] else "",
                    method,
                    len(own),
                    own.estimate.mean(),
                    own.estimate.std(),
                    own.error.mean(),
                    f"{own.covered.mean():.1%}",
                    *(own[key].mean() if key in own else None for key in COMPONENTS),
                ]
            )
    header = ["Study", "Copies", "Samples", "Estimate", "Spread", "Standard error", "Coverage"]
    publish("group-inference", markdown_table([*header, "ICC", "Slope variance"], rows))
