"""Lists of facts as logs: times, counts, and facts that arrive after the fit."""

import numpy as np
import pandas as pd
import pytest

import kernfill as kf
from kernfill.data.histories import ages, latest_facts, owner_axis
from kernfill.learners.links.histories import HistoryRecipe, ItemModels
from tests.learners.links.networks import communities, facts

KEYS = ["user", "item"]
pytestmark = pytest.mark.filterwarnings("error")


def walks(users=150, items=60, steps=12):
    """Each user walks round a ring of items from a random start, and skips one now and then."""
    rng = np.random.default_rng(0)
    item = rng.integers(items, size=(users, 1)) + np.cumsum(
        1 + (rng.random((users, steps)) < 0.1), 1
    )
    user = np.arange(users).repeat(steps)
    when = 1000 * user + np.tile(np.arange(steps), users)
    return pd.DataFrame({"user": user, "item": item.ravel() % items, "when": when})


def fit(log, keys=KEYS, **description):
    return kf.fit(kf.Relation(log, keys, absent="zero", **description), effort="quick")


@pytest.fixture(scope="module")
def timed():
    return fit(walks().sample(frac=1, random_state=0), KEYS[::-1], time="when")


def test_the_next_item_comes_first_whichever_key_is_the_users(timed):
    last = walks().groupby("user").item.last()
    best = timed.top(1, "user").set_index("user").item
    assert np.mean((best - last) % 60 == 1) > 0.9
    assert timed.scores.set_index("measure").loc["mrr", "model"] > 0.4


def test_new_facts_count_for_their_user_alone(timed, tmp_path):
    ahead = (walks().item[11] + np.arange(1, 5)) % 60
    known = pd.DataFrame(
        {"user": [0] * 4 + [999] * 2, "item": [*ahead, 30, 31], "when": np.arange(50, 56)}
    )
    timed.save(tmp_path / "log.kf")
    for model in (timed, kf.load(tmp_path / "log.kf")):
        best = model.top(1, "user", known=known, entities=[999, 0])
        assert best.item.tolist() == [32, (ahead[-1] + 1) % 60]
    others = {"k": 3, "per": "user", "entities": [1, 2]}
    pd.testing.assert_frame_equal(timed.top(**others, known=known), timed.top(**others))


def test_an_unknown_entity_is_refused(timed):
    with pytest.raises(kf.InputError, match="knows no user 'nobody'"):
        timed.top(1, "user", entities="nobody")


def test_often_repeated_facts_tell_a_taste_from_a_visit():
    rng, rows = np.random.default_rng(0), []
    for user in range(300):
        for group, count, repeats in ((user % 10, 6, 9), ((user + 1 + user // 10 % 9) % 10, 4, 1)):
            rows += [(user, 10 * item + group) for item in rng.permutation(8)[:count]] * repeats
    model = fit(pd.DataFrame(rows, columns=KEYS))
    for liked, visited in ((0, 1), (1, 0)):
        items = [liked, liked + 10] * 9 + [visited, visited + 10]
        best = model.top(3, "user", known=pd.DataFrame({"user": -1, "item": items}), entities=-1)
        assert (best.item % 10 == liked).all()


def test_a_new_fact_between_known_nodes_counts():
    edges = np.argwhere(np.triu(np.random.default_rng(0).random((40, 40)) < 0.1, 1))
    both = pd.DataFrame(np.vstack([edges, edges[:, ::-1]]), columns=["a", "b"])
    model = fit(both, ["a", "b"], same=["a", "b"])
    a, b = model.predict().sort_values("probability").iloc[0][["a", "b"]]
    back, forth = (pd.DataFrame([pair], columns=["a", "b"]) for pair in ((b, a), (a, b)))
    before, after = (model.predict(back, known=known).probability[0] for known in (None, forth))
    assert before < 0.1 and after > 0.5


def test_item_scores_are_each_items_ridge_regression_on_the_others():
    seen = communities(20, 1, shared=False)[..., 0] | np.eye(20, dtype=bool)
    observed = facts(np.argwhere(seen), (20, 20))
    models = ItemModels(observed, HistoryRecipe(0, False, False, ridges=(3.0,), dropouts=(0.5,)))
    found = models.features(models.histories(observed), np.argwhere(np.ones((20, 20))))[0]
    for item, scores in enumerate(np.sinh(found).reshape(20, 20).T * 50 / 21):
        rest = np.delete(seen, item, axis=1).astype(float)
        weights = np.linalg.solve(
            rest.T @ rest + np.diag(3 + 0.5 * rest.sum(0)), rest.T @ seen[:, item]
        )
        np.testing.assert_allclose(scores, rest @ weights / np.sqrt(seen.sum(axis=1)), atol=1e-5)


def test_peer_scores_are_a_kernel_ridge_regression_on_the_fitted_histories():
    seen = communities(20, 1, shared=False)[..., 0] | np.eye(20, dtype=bool)
    models = ItemModels(facts(np.argwhere(seen[:15]), (20, 20)), HistoryRecipe(0, False, False))
    histories = models.histories(facts(np.argwhere(seen), (20, 20)))
    unit = seen / np.sqrt(seen.sum(axis=1, keepdims=True))
    kernel = np.exp(1.5 * (unit @ unit[:15].T - 1))
    expected = kernel @ np.linalg.solve(kernel[:15] + np.eye(15), seen[:15])
    found = models.from_peers(histories, np.argwhere(np.ones((20, 20))))
    np.testing.assert_allclose(found, expected.ravel(), atol=1e-5)


def test_a_repeated_fact_is_as_recent_as_its_last_mention():
    log = pd.concat([walks(), walks()[:1].assign(when=99)])
    observed = kf.api.described(kf.Relation(log, KEYS, absent="zero", time="when"))[
        0
    ].imputer.dataset
    assert owner_axis(observed) == 0 and observed.counts.tolist()[:2] == [2, 1]
    assert ages(observed, 0)[:12].tolist() == [0, *range(11, 0, -1)]
    latest = latest_facts(observed, 0.25, np.random.default_rng(0))
    np.testing.assert_array_equal(latest, ages(observed, 0) < 3)
