"""The published tasks. Each is a frame with gaps, its key columns, and the cells to score."""

import warnings
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

import kernfill as kf
from benchmarks.common import DATA


@dataclass(frozen=True)
class Task:
    frame: pd.DataFrame
    truth: pd.DataFrame
    """The frame's rows by the scored columns; NaN in the cells that are not scored."""
    keys: dict
    """`time`, `group` and `place`, as `kernfill.fit` takes them."""
    measure: str = "RMSE"
    unit: pd.Series | float = 1.0
    period: int | None = None
    """In rows. Only the Kalman smoother is told it."""
    relation: dict | None = None
    """If the frame is given to kernfill as a long relation, the arguments of that."""

    def error(self, filled):
        errors = ((filled[self.truth.columns] - self.truth) / self.unit).to_numpy(float)
        errors = errors[self.truth.notna().to_numpy()]
        return float(
            np.abs(errors).mean() if self.measure == "MAE" else np.sqrt(np.mean(errors**2))
        )

    def fit(self):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", kf.KernfillWarning)
            if self.relation is None:
                return kf.fit(self.frame, **self.keys)
            return kf.fit(kf.Relation(self.frame, **self.relation))


def hiding(frame, columns, hidden, keys, scored=True, **rest):
    """The task of filling the `hidden` cells of these columns."""
    values = frame[columns].astype(float)
    hidden = np.broadcast_to(hidden, values.shape)
    shown = frame.assign(**values.mask(hidden))
    return Task(shown, values.where(hidden & scored), keys, **rest)


def at_random(frame, columns, share):
    return np.random.default_rng(0).random((len(frame), len(columns))) < share


def aqi36():
    observed, truth = (
        pd.read_csv(DATA / "aqi36" / f"{name}.csv.gz") for name in ("observed", "truth")
    )
    tested = pd.to_datetime(observed.datetime).dt.month.isin([3, 6, 9, 12]).to_numpy()
    scored = truth.iloc[:, 1:].where(observed.iloc[:, 1:].isna() & tested[:, None])
    return Task(observed, scored, {"time": "datetime"}, "MAE")


def etth1(share):
    frame = pd.read_csv(DATA / "etth1" / "ETTh1.csv.gz")
    columns, tested = list(frame.columns[1:]), (frame.date >= "2018-02").to_numpy()[:, None]
    unit = frame.loc[frame.date < "2017-09", columns].std()
    hidden = at_random(frame, columns, share)
    return hiding(
        frame, columns, hidden, {"time": "date"}, tested, measure="MAE", unit=unit, period=24
    )


def beijing_air():
    parts = [
        pd.read_csv(DATA / "beijing-air" / f"{name}.csv.gz") for name in ("train", "valid_test")
    ]
    frame, columns = pd.concat(parts, ignore_index=True), list(parts[0].columns[1:])
    tested, unit = (frame.time >= "2016-05").to_numpy()[:, None], parts[0][columns].std()
    hidden = at_random(frame, columns, 0.1)
    return hiding(frame, columns, hidden, {"time": "time"}, tested, measure="MAE", unit=unit)


def physionet2012():
    frame = pd.read_csv(DATA / "physionet2012" / "hourly.csv.gz").drop(
        columns=["Weight", "MechVent"]
    )
    columns, patients = list(frame.columns[2:]), frame.RecordID.unique()
    fifth = np.random.default_rng(1).permutation(patients)[: len(patients) // 5]
    tested, unit = frame.RecordID.isin(fifth).to_numpy()[:, None], frame[columns].std()
    keys = {"time": "hour", "group": "RecordID"}
    return hiding(
        frame, columns, at_random(frame, columns, 0.1), keys, tested, measure="MAE", unit=unit
    )


def hangzhou(mask, three_keys):
    log = pd.read_csv(DATA / "hangzhou" / "hangzhou.csv.gz")
    log["when"] = pd.Timestamp("2019-01-01 06:00") + pd.to_timedelta(
        log.day * 1440 + log.slot * 10, "min"
    )
    keys = ["station", "day", "slot"] if three_keys else ["station", "when"]
    hidden, scored = log[[mask]].to_numpy() == 1, log[["value"]].to_numpy() != 0
    task = hiding(
        log[[*keys, "value"]], ["value"], hidden, {"time": "when", "group": "station"}, scored
    )
    return replace(
        task, relation={"keys": keys, "value": "value", **({} if three_keys else {"time": "when"})}
    )


def seattle():
    log = pd.read_csv(DATA / "seattle" / "seattle.csv.gz")
    keys = {"time": "hour", "group": "sensor"}
    task = hiding(log.drop(columns="rm50"), ["speed"], log[["rm50"]].to_numpy() == 1, keys)
    return replace(task, relation={"keys": ["sensor", "hour"], "value": "speed", "time": "hour"})


def imputets(file, period):
    frame = pd.read_csv(DATA / "imputets" / file)
    truth = frame.pop("truth").where(frame.value.isna()).to_frame("value")
    return Task(frame, truth, {"time": frame.columns[0]}, period=period)


def sites(name, place, column, others, measure):
    frame = pd.read_csv(DATA / name / f"{name}.csv")
    hidden = frame[["split"]].to_numpy() != "train"
    return hiding(
        frame[[*place, column, *others]], [column], hidden, {"place": place}, measure=measure
    )


def housing():
    frame = pd.read_csv(DATA / "tables" / "california_housing.csv")
    frame = frame.sample(5000, random_state=0).reset_index(drop=True)
    columns = [name for name in frame if name not in ("latitude", "longitude")]
    return hiding(frame, columns, at_random(frame, columns, 0.2), {}, unit=frame[columns].std())


TASKS = {
    "aqi36": aqi36,
    "etth1-10": partial(etth1, 0.1),
    "etth1-50": partial(etth1, 0.5),
    "beijing-air": beijing_air,
    "physionet2012": physionet2012,
    **{f"hangzhou-{mask}": partial(hangzhou, mask, False) for mask in ("rm30", "nm30", "bm30")},
    **{
        f"hangzhou-{mask}-3-keys": partial(hangzhou, mask, True)
        for mask in ("rm30", "nm30", "bm30")
    },
    "seattle": seattle,
    "airgap": partial(imputets, "airgap.csv", 12),
    "nh4": partial(imputets, "nh4.csv", 144),
    "heating": partial(imputets, "heating.csv.gz", 1440),
    "jura": partial(sites, "jura", ["Xloc", "Yloc"], "Cd", ["Ni", "Zn"], "MAE"),
    "sic97": partial(sites, "sic97", ["X", "Y"], "rainfall", [], "RMSE"),
}
