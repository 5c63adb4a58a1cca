"""Recommending from a log, and cells that arrive after the fit, on MovieLens-100k."""

import warnings

import numpy as np
import pandas as pd

import kernfill as kf
from benchmarks.common import DATA, markdown_table
from benchmarks.network_peers import ease_weights
from benchmarks.relations import tasks
from benchmarks.relations.accuracy import rmse

KEYS = ["user", "item"]
RIDGES = (100, 200, 400, 800, 1600)
HALF_LIVES = (2, 4, 8, 16, 32)
SPLITS = 5


def _log():
    log = pd.read_csv(DATA / "movielens-100k" / "ratings.csv.gz")
    return log.sort_values("timestamp", kind="stable")[[*KEYS, "timestamp"]]


def _recall(top, tested):
    """The mean over users of their hits, out of as many as a list of ten could hold."""
    hits = top.merge(tested, on=KEYS).groupby("user").size()
    wanted = tested.groupby("user").size().clip(upper=10)
    return float((hits.reindex(wanted.index, fill_value=0) / wanted).mean())


def _ease(trained, histories, tested, half_lives):
    """Its best recall over the settings, chosen on the test facts themselves."""
    items = pd.Index(trained.item.unique())
    histories = histories[histories.item.isin(items)]

    def matrix(facts, weights):
        codes, users = pd.factorize(facts.user)
        grid = np.zeros((len(users), len(items)), dtype=np.float32)
        grid[codes, items.get_indexer(facts.item)] = weights
        return users, grid

    age = histories.groupby("user").cumcount(ascending=False).to_numpy()
    users, seen = matrix(histories, 1)
    found = []
    for ridge in RIDGES:
        weights = ease_weights(matrix(trained, 1)[1], ridge)
        for half_life in half_lives:
            scores = matrix(histories, 0.5 ** (age / half_life))[1] @ weights
            best = np.argpartition(np.where(seen > 0, np.inf, -scores), 10)[:, :10]
            top = pd.DataFrame({"user": users.repeat(10), "item": items[best.ravel()]})
            found.append(_recall(top, tested))
    return max(found)


def _top(model, known):
    """Of the users in `known` alone."""
    return model.top(10, "user", known=known, entities=list(known.user.unique()))


def next_items():
    log = _log()
    last = log.groupby("user").cumcount(ascending=False) < 5
    trained, tested = log[~last], log[last]
    model = kf.fit(kf.Relation(trained, KEYS, absent="zero", time="timestamp"))
    row = [_recall(model.top(10, "user"), tested)]
    row += [_ease(trained, trained, tested, lives) for lives in ([np.inf], HALF_LIVES)]
    header = ["Recall at 10", "kernfill", "EASE", "EASE with a recency decay"]
    return markdown_table(header, [["each user's last five", *row]])


def _new_users(seed):
    """For each length of history, its name, kernfill's recall and EASE's."""
    log, rng = _log(), np.random.default_rng(seed)
    users = np.sort(log.user.unique())
    new = log.user.isin(users[rng.random(len(users)) < tasks.NEW_SHARE])
    trained, shuffled = log[~new], log[new].sample(frac=1, random_state=seed)
    turn, length = (
        shuffled.groupby("user").cumcount(),
        shuffled.groupby("user").item.transform("size"),
    )
    model = kf.fit(kf.Relation(trained, KEYS, absent="zero"))
    for name, count in (("2", 2), ("5", 5), ("10", 10), ("four fifths of their", 0.8 * length)):
        known, tested = shuffled[turn < count], shuffled[turn >= count]
        ours = _recall(_top(model, known[KEYS]), tested)
        yield f"{name} facts", ours, _ease(trained, known, tested, [np.inf])


def new_users():
    rows = []
    for splits in zip(*map(_new_users, range(SPLITS)), strict=True):
        names, ours, theirs = map(np.array, zip(*splits, strict=True))
        lead = f"{np.mean(ours - theirs):+.3f} ± {np.std(ours - theirs, ddof=1) / SPLITS**0.5:.3f}"
        rows.append([names[0], ours.mean(), theirs.mean(), lead])
    return markdown_table(["Recall at 10, given", "kernfill", "EASE", "Lead"], rows)


def later_ratings():
    """A fifth of the users have only ten ratings in the fit, and bring the others later."""
    task, truth = tasks.movielens()
    users = np.sort(task.known.user.unique())
    some = users[np.random.default_rng(0).random(len(users)) < tasks.NEW_SHARE]
    known = task.known.sample(frac=1, random_state=0)
    later = known.user.isin(some) & (known.groupby("user").cumcount() >= tasks.FEW_RATINGS)
    own, rows = task.asked.user.isin(some).to_numpy(), []
    for effort, memory in (("quick", None), ("normal", "120MB")):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", kf.KernfillWarning)
            early, whole = (
                kf.fit(kf.Relation(cells, KEYS, "rating"), effort=effort, memory=memory)
                for cells in (known[~later], known)
            )
        answers = (
            early.predict(task.asked[own]),
            early.predict(task.asked[own], known=known[later]),
            whole.predict(task.asked[own]),
        )
        name = "low-rank" if memory else "exact, `quick`"
        rows.append([name, *(rmse(one["mean"].to_numpy(), truth[own]) for one in answers)])
    return markdown_table(["RMSE", "without them", "with `known`", "fitted again"], rows)


TABLES = {"next-items": next_items, "new-users": new_users, "later-ratings": later_ratings}
