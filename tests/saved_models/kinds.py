"""Small models that between them hold every stored class, and take every route of a learner."""

import warnings
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import kernfill as kf
from kernfill import kernels
from kernfill.kernels import RBF, Laplace, Linear, Polynomial, Subsequence, Substring
from kernfill.learners.tabular.workload import _BY_EFFORT
from tests.grouped import patients
from tests.learners.text.samples import products
from tests.learners.wide.samples import spectra
from tests.samples import blanked, clans, ratings, survey

FOLDER = Path(__file__).parent
KEYS = ["user", "item"]
PAIRS = {"keys": ["head", "tail"], "same": ["head", "tail"]}


class Relation(kf.Relation):
    """One that keeps what it was made of, so that questions can be built from it."""

    def __init__(self, frame, keys, value, **options):
        super().__init__(frame, keys, value, **options)
        self.frame, self.keys, self.value, self.options = frame, keys, value, options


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
    return Relation(log.assign(time=log.index * 60), KEYS, "stars", **side)


def described_ratings():
    users = pd.DataFrame({"user": range(1, 15), "age": np.arange(14) * 3.5})
    users["gene"] = ["ACGT" * 4 + "T" * at for at in range(14)]
    items = [f"m{at}" for at in range(10)]
    alike = pd.DataFrame(0.5 ** np.abs(np.subtract.outer(range(10), range(10))), items, items)
    return rated(features={"user": users}, similarity={"item": alike}, context="time")


def terms(**description):
    return Relation(blanked(clans(9), "term"), value="term", **PAIRS, **description)


def vectors():
    pairs = blanked(clans(9), "term")
    pairs["size"] = pairs.term.str.len()
    return Relation(pairs, value=["term", "size"], combinations="observed", **PAIRS)


def links():
    pairs = clans(9).assign(link=lambda rows: (rows.term == "kin") * 1.0)
    return Relation(blanked(pairs, "link"), value="link", symmetric=True, **PAIRS)


def facts():
    return Relation(
        clans(8)[::2], ["head", "tail", "term"], None, same=PAIRS["same"], absent="zero"
    )


def panelled_table():
    """More columns than are modelled together."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(15, 2)) @ rng.normal(size=(2, 66)) + 0.3 * rng.normal(size=(15, 66))
    rows = pd.DataFrame(values.round(2)).add_prefix("gene")
    rows["tissue"] = np.where(values[:, 0] > 0, "liver", "lung")
    return rows.mask(rng.random(rows.shape) < 0.1)


def spectra_table():
    return np.exp(spectra(30, 66)[1]).round(3)


def tall_table():
    """A price for each of more shelves than a small sample can learn."""
    rng = np.random.default_rng(0)
    shelf = rng.integers(40, size=3000)
    price = (rng.uniform(1, 50, 40)[shelf] + rng.normal(0, 2, 3000)).round()
    rows = pd.DataFrame({"shelf": [f"shelf {at}" for at in shelf], "price": price})
    return rows.mask(rng.random(rows.shape) < 0.02)


def curved_table():
    """More rows than one solve takes, and values that repeat, as a smoother needs."""
    rng = np.random.default_rng(0)
    shelf, angle = rng.integers(150, size=650), rng.uniform(0, 6, 650).round(2)
    price = rng.uniform(1, 50, 150).round()[shelf] + rng.normal(0, 3, 650).round()
    side = np.where((shelf * 7 % 5 < 2) ^ (rng.random(650) < 0.1), "left", "right")
    wave = np.maximum(np.sin(angle) + rng.normal(0, 0.1, 650), 0).round(3)
    rows = pd.DataFrame({"shelf": shelf * 1.5, "price": price, "angle": angle, "wave": wave})
    rows["side"] = side
    return rows.mask(rng.random(rows.shape) < 0.08)


def labelled_table():
    """More labels than get a class or an indicator of their own, and one far value."""
    rng = np.random.default_rng(0)
    town = np.arange(280) % 70
    rows = pd.DataFrame({"town": [f"t{at}" for at in town], "height": town + rng.normal(size=280)})
    rows.loc[[3, 277], "height"] = 400
    for at in range(4):
        rows[f"zone{at}"] = [
            f"z{zone}" for zone in (town // (at + 1) + rng.integers(2, size=280)) % 9
        ]
    return rows.mask(rng.random(rows.shape) < 0.05)


def scaled_table():
    """Kinds of number whose codes are not their values."""
    rng = np.random.default_rng(0)
    size = rng.normal(size=60)
    rows = pd.DataFrame({"size": size, "mass": np.exp(3 * size + rng.normal(8, 0.5, 60))})
    return rows.mask(rng.random(rows.shape) < 0.1)


def timed_table():
    """Angles all round their circle, and each way to write a time."""
    rng = np.random.default_rng(0)
    hours = rng.uniform(0, 24, 90)
    months = pd.date_range("2019-01-01", periods=24, freq="MS")[hours.astype(int)]
    rows = pd.DataFrame({"heading": (15 * hours + rng.normal(0, 9, 90)).round() % 360})
    rows["woke"] = [f"{6 + int(own / 4):02}:{rng.integers(60):02}" for own in hours]
    rows["lasted"] = pd.to_timedelta(rng.integers(600, 999, 90), unit="s")
    rows["paid"], rows["due"] = months, months.strftime("%Y%m").astype(int)[::-1]
    return rows.mask(rng.random(rows.shape) < 0.1)


def veering_wind():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"time": pd.date_range("2024-01-01", periods=120, freq="h")})
    rows["direction"] = np.cumsum(rng.normal(9, 4, 120)).round() % 360
    return rows.assign(direction=rows.direction.mask(rng.random(120) < 0.1))


def small_table():
    return survey(30)[1][["height", "answer", "group"]]


def noisy_ratings():
    """Nothing to learn but the users' biases, so the baseline wins."""
    rng = np.random.default_rng(2)
    log = ratings(24, 16)[1]
    return Relation(
        log.assign(stars=log.stars * 0 + log.user % 3 + rng.normal(size=len(log))), KEYS, "stars"
    )


def cold_ratings():
    """A fifth of the users have no rating, but features that tell their taste."""
    truth, log = ratings(30, 14)
    by_user = truth.groupby("user").stars.agg(keenness="mean", first="first").reset_index()
    by_user["town"] = np.where(by_user.pop("first") > 3, "north", "south")
    by_user["gene"] = ["ACGT" * 4 + "T" * int(3 * mean) for mean in by_user.keenness]
    log["stars"] = log.stars.mask(log.user % 5 == 0) + log.user.map(by_user.keenness) / 2
    return Relation(log, KEYS, "stars", features={"user": by_user})


def popular_ratings():
    """Popularity tells of an item; and features are just too many, or just few enough, to part."""
    rng = np.random.default_rng(0)
    log = ratings(60, 40, seen=1)[1]
    log = log[rng.random(len(log)) < 4 / (3 + log.item.str[1:].astype(int))]

    def about(key, numbers, flags):
        means = log.groupby(key).stars.mean().fillna(3)
        noisy = means.to_numpy()[:, None] + rng.normal(size=(len(means), numbers + flags))
        columns = [*noisy.T[:numbers].round(2), *(noisy.T[numbers:] > 3)]
        return pd.DataFrame({key: means.index, **{f"x{at}": x for at, x in enumerate(columns)}})

    features = {"user": about("user", 11, 4), "item": about("item", 10, 5)}
    return Relation(log, KEYS, "stars", features=features)


def crowd_ratings():
    """More users than a margin learner takes as landmarks."""
    return Relation(ratings(640, 5, hidden=0.05)[1], KEYS, "stars")


def described_facts(people=14, share=0.4):
    pairs = clans(people)
    clan = pairs[pairs["tail"] == "p0"]
    about = pd.DataFrame({"head": clan["head"], "clan": clan.term, "age": range(people)})
    listed = pairs[np.random.default_rng(0).random(len(pairs)) < share]
    options = {"same": PAIRS["same"], "absent": "zero", "features": {"head": about}}
    return Relation(listed, ["head", "tail", "term"], None, **options)


def purchases():
    log = ratings(24, 16)[0]
    return Relation(log.loc[log.stars >= 3, KEYS], KEYS, None, absent="zero")


def repeated_purchases():
    log = purchases().frame
    return Relation(pd.concat([log, log[::3]], ignore_index=True), KEYS, None, absent="zero")


def kernel_samples():
    """Each kernel, even one that a fit seldom holds, with a sample that it compares."""
    points = np.random.default_rng(0).normal(size=(4, 3))
    words, bags = ["kernel", "kennel", "colonel"], [{1, 2}, {2, 3, 4}, {4}]
    return {
        "vectors": ((2 * Laplace(2.0) * Linear() + 1).centered(points[:3]), points),
        "polynomials": (Polynomial(2, 0.5).normalized() + Polynomial() * RBF(1.5), points),
        "strings": ((Substring(2) + Subsequence(3, 0.6)).normalized(), words),
        "sets": (kernels.Jaccard() + kernels.Intersection(), bags),
        "bags": (kernels.SetMean(RBF(1.0)), [points[:2], points[1:]]),
        "pairs": (kernels.Joint(RBF(1.0), Substring(2)), list(zip(points, words, strict=False))),
    }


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
QUICK = {"effort": "quick"}


def ruled_table():
    rng = np.random.default_rng(0)
    job = rng.choice(["no", "yes"], 90)
    hours, rate = rng.integers(20, 45, 90) * (job == "yes"), rng.integers(10, 30, 90)
    table = pd.DataFrame({"job": job, "hours": hours, "rate": rate, "pay": hours * rate})
    return table.mask(rng.random(table.shape) < 0.1)


def stations():
    """Three stations on a map, with a season of six steps and a label."""
    rng, (step, station) = np.random.default_rng(0), np.divmod(np.arange(360), 3)
    level = np.sin(step * np.pi / 3) + station + 0.2 * rng.standard_normal(360)
    rows = {"step": step, "x": station, "y": station**2, "level": level.round(2)}
    return blanked(pd.DataFrame(rows).assign(shift=np.where(step % 20 < 9, "a", "b")), "level")


def shop_days():
    """A long file of nine shops' hours, whose days are alike but for their level."""
    rng, (step, shop) = np.random.default_rng(0), np.divmod(np.arange(9 * 96), 9)
    sales = (2 + np.sin(step * np.pi / 12)) * (3 + shop) + 0.3 * rng.standard_normal(len(step))
    rows = pd.DataFrame({"step": step, "shop": [f"s{at}" for at in shop], "sales": sales.round(1)})
    return blanked(rows, "sales")


def soil_samples():
    """A skewed amount over a map, and a label that follows it."""
    rng = np.random.default_rng(0)
    x, y = rng.uniform(0, 3, (2, 70)).round(2)
    lead = (1.2 + np.sin(x) * np.cos(y) + rng.normal(0, 0.08, 70)) ** 4
    rows = pd.DataFrame({"x": x, "y": y, "lead": lead.round(2)})
    return blanked(rows.assign(land=np.where(lead > 2, "town", "farm")), "lead")


def skewed_spectra():
    """Less a baseline, so that no column is coded as logarithms."""
    values = spectra(30, 66)[1]
    return np.exp((values - np.nanmean(values, axis=0)) / np.nanstd(values, axis=0) * 1.5) - 1


def priced_table():
    """Each item has one price."""
    rng = np.random.default_rng(0)
    item = rng.integers(16, size=120)
    rows = pd.DataFrame({"item": [f"i{at}" for at in item], "size": rng.normal(size=120) + item})
    rows["price"] = rng.uniform(1, 30, 16).round(2)[item]
    return rows.mask(rng.random(rows.shape) < 0.1)


def clinics():
    """Few large groups, which are also a label."""
    rng, clinic = np.random.default_rng(0), np.arange(64) // 16
    dose = rng.normal(size=64).round(2)
    effect = (clinic - 1) * dose + clinic + rng.normal(0, 0.2, 64)
    rows = pd.DataFrame({"clinic": np.array(list("abcd"))[clinic], "dose": dose, "effect": effect})
    return blanked(rows, "effect")


def distances():
    """A symmetric matrix, whose diagonal is constant."""
    places = {f"p{at}": at**1.5 for at in range(9)}
    pairs = pd.DataFrame([(a, b) for a in places for b in places], columns=PAIRS["keys"])
    pairs["km"] = (pairs["head"].map(places) - pairs["tail"].map(places)).abs().round(1)
    return Relation(blanked(pairs, "km"), value="km", symmetric=True, **PAIRS)


ALL_KINDS = {
    **KINDS,
    "table-rules": (ruled_table, QUICK),
    "table-panels": (panelled_table, QUICK),
    "table-spectra": (spectra_table, QUICK),
    "table-text": (lambda: products(80)[1], QUICK),
    "table-further": (tall_table, {"group": False, **QUICK}),
    "table-smoother": (curved_table, QUICK),
    "table-stations": (stations, {"time": "step", "place": ["x", "y"], **QUICK}),
    "table-low": (small_table, {"missing": "low", **QUICK}),
    "table-scales": (scaled_table, QUICK),
    "table-groups": (lambda: patients()[1], {"group": "patient", "time": "visit", **QUICK}),
    "table-angles": (timed_table, {"time": False, **QUICK}),
    "series-angles": (veering_wind, QUICK),
    "series-long": (lambda: Relation(shop_days(), ["shop", "step"], "sales", time="step"), QUICK),
    "series-map": (soil_samples, {"place": ["x", "y"]}),
    "table-skewed": (skewed_spectra, QUICK),
    "table-prices": (priced_table, QUICK),
    "table-clinics": (clinics, {"group": "clinic", **QUICK}),
    "ratings-similar-low-rank": (described_ratings, {"learner": "least-squares", **QUICK}),
    "table-loss-mmr": (small_table, {"learner": "mmr", "value_kernel": np.eye(3), **QUICK}),
    "sets-observed": (lambda: terms(types={"term": "set"}, combinations="observed"), QUICK),
    "facts-repeated": (repeated_purchases, QUICK),
    "distances": (distances, QUICK),
    "table-one-row": (lambda: small_table()[:1].assign(answer=np.nan), {}),
    "table-kernels": (small_table, {"learner": "mmr", "kernel": 2 * Laplace() * Linear() + 1}),
    "table-labels": (labelled_table, QUICK),
    "table-labels-mmr": (labelled_table, {"learner": "mmr", **QUICK}),
    "ratings-popular": (popular_ratings, {"learner": "least-squares", **QUICK}),
    "ratings-crowd-mmr": (crowd_ratings, {"learner": "mmr", **QUICK}),
    "ratings-baseline": (noisy_ratings, QUICK),
    "ratings-cold": (cold_ratings, {"learner": "least-squares"}),
    "ratings-cold-low-rank": (cold_ratings, {"learner": "least-squares"}),
    "ratings-cold-mmr": (cold_ratings, {"learner": "mmr"}),
    "labels-string-kernel": (terms, {"learner": "mmmvm", "value_kernel": Subsequence(2)}),
    "labels-loss-mmr": (terms, {"learner": "mmr", "loss": KINDS["labels-loss"][1]["loss"]}),
    # In version 1, its tuning was held to the kernels that least squares learned.
    "labels-challenged": (terms, {}),
    "facts-described": (described_facts, QUICK),
    "facts-spectral": (described_facts, QUICK),
    "facts-spectral-large": (lambda: described_facts(70, share=0.08), QUICK),
    "facts-graph": (lambda: described_facts(70, share=0.08), QUICK),
    "facts-two-sets": (purchases, QUICK),
}


def fitted(kind):
    data, options = ALL_KINDS[kind]
    with warnings.catch_warnings(), _route(kind):
        warnings.simplefilter("ignore", kf.KernfillWarning)
        return kf.fit(data(), **options)


def _route(kind):
    """Small data takes a route that only other data would."""
    if "low-rank" in kind:
        return mock.patch.dict("kernfill.learners.registry._MOST_EXACT_WORK", quick=0, normal=0)
    if "further" in kind:
        return mock.patch.dict(_BY_EFFORT, quick=replace(_BY_EFFORT["quick"], rows=60))
    if "panels" in kind:
        return mock.patch("kernfill.learners.wide.fit._MOST_ROWS", 0)
    if "spectral" in kind:
        return mock.patch("kernfill.learners.links.recipe._MOST_GRID_CELLS", 0)
    if "graph" in kind:
        limits = {"_MOST_GRID_CELLS": 0, "_FEWEST_GRAPH_FACTS": 0}
        return mock.patch.multiple("kernfill.learners.links.recipe", **limits)
    if "challenged" in kind:
        return mock.patch("kernfill.model.selection._clearly_better", return_value=True)
    return nullcontext()
