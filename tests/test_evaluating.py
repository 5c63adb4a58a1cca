import numpy as np
import pytest

import kernfill as kf
from kernfill.model import measures as evaluation
from kernfill.model import pipeline
from tests.samples import clans, ratings, survey

BASELINES = {"mean or mode", "hot deck", "regression", "stochastic regression", "listwise deletion"}


def means(results):
    return results.set_index(["observed", "method", "measure"])["mean"].sort_index()


def stars(log):
    return kf.Relation(log, keys=["user", "item"], value="stars")


def test_a_table_is_scored_beside_the_classical_baselines():
    results = kf.evaluate(survey(200)[0], observed=0.7, repeats=2, effort="quick")
    assert set(results.method) == {"auto", *BASELINES} and (results.spread > 0).all()
    found = means(results)[0.7]
    error = found.xs("rmse / sd", level="measure")
    assert (
        error["auto"] < error["stochastic regression"] < error["mean or mode"] < error["hot deck"]
    )
    assert error["regression"] < error["stochastic regression"]
    assert error["mean or mode"] == pytest.approx(1, abs=0.1)
    assert found["listwise deletion", "rows kept"] == pytest.approx(200 * 0.7**5, abs=12)


def test_methods_are_compared_over_shares_and_plotted(tmp_path):
    relation = kf.Relation(clans(), keys=["head", "tail"], same=["head", "tail"], value="term")
    methods = {"MMR": {"learner": "mmr"}, "MMMVM": {"learner": "mmmvm", "kernel": "linear"}}
    options = {"observed": [0.1, 0.6], "repeats": 1, "effort": "quick"}
    found = means(kf.evaluate(relation, compare=methods, plot=tmp_path / "curve.png", **options))
    for method in methods:
        assert found[0.1, method, "accuracy"] < found[0.6, method, "accuracy"] > 0.9
    assert found[0.6, "mean or mode", "accuracy"] < 0.5
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("holdout", [None, "user"])
def test_no_scored_cell_reaches_the_fit(monkeypatch, holdout):
    fitted, scored = [], []
    fit, measure = pipeline.best_fit, evaluation.relation_measures
    monkeypatch.setattr(
        "kernfill.model.pipeline.best_fit",
        lambda observed, *rest: fitted.append(observed) or fit(observed, *rest),
    )
    monkeypatch.setattr(
        evaluation,
        "relation_measures",
        lambda tested, *rest: scored.append(tested) or measure(tested, *rest),
    )
    kf.evaluate(stars(ratings()[0]), repeats=1, holdout=holdout, effort="quick")
    width = 1 if holdout else 2
    trained, tested = (set(map(tuple, own[0].cells.index[:, :width])) for own in (fitted, scored))
    assert trained and tested and not trained & tested


def test_a_vector_is_accurate_only_if_all_its_parts_are():
    pairs = clans().assign(coin=np.random.default_rng(0).choice(["heads", "tails"], 24 * 24))
    relation = kf.Relation(pairs, keys=["head", "tail"], value=["term", "coin"])
    found = means(kf.evaluate(relation, observed=0.6, repeats=1, effort="quick"))[0.6, "auto"]
    assert found["accuracy"] == pytest.approx(0.5, abs=0.1)
    assert found["pointwise accuracy"] == pytest.approx(0.75, abs=0.06)


def test_rounds_on_a_cluster_equal_rounds_on_one_machine(client):
    options = {"repeats": 2, "effort": "quick", "jobs": 1}
    table = survey(60)[0]
    alone, shared = kf.evaluate(table, **options), kf.evaluate(table, client=client, **options)
    np.testing.assert_allclose(shared["mean"], alone["mean"], rtol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"observed": 20}, "between 0 and 1"),
        ({"holdout": "film"}, "not a key"),
        ({"plot": "curve.doc"}, r"\.png"),
        ({"lerner": "mmr"}, "did you mean 'learner'"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(kf.InputError, match=message):
        kf.evaluate(stars(ratings()[0]), **options)
