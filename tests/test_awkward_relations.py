"""Long files, matrices and networks, through the public interface."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import kernfill as kf
from kernfill.cli import main
from tests.samples import blanked, clans, ratings, rmse

pytestmark = pytest.mark.filterwarnings("error")

KEYS = ["user", "item"]
PAIRS = {"keys": ["head", "tail"], "same": ["head", "tail"]}
ANSWERS = ["value", "mean", "low", "high", "probability", "source"]


def fit(data, **description):
    return kf.fit(kf.Relation(data, **description), effort="quick")


@pytest.fixture(scope="module")
def model():
    return fit(ratings()[1], keys=KEYS, value="stars")


def test_blank_ratings_are_queries_and_beat_the_biases(model):
    truth, log = ratings()
    cells, blank = model.predict(), log.stars.isna()
    assert list(cells) == [*KEYS, *ANSWERS]
    assert cells[KEYS].to_numpy().tolist() == log[blank][KEYS].to_numpy().tolist()
    assert rmse(cells["mean"], truth.stars[blank]) < 0.7 * model.scores.baseline[0]
    assert model.fill().stars[blank].tolist() == cells.value.tolist()
    assert (cells.low <= cells.value).all() and (cells.value <= cells.high).all()


def test_an_id_is_the_same_as_a_number_and_as_text(model):
    pairs = pd.DataFrame({"user": [3, 1], "item": ["m4", "m2"]})
    as_text = model.predict(pairs.astype(str))
    pd.testing.assert_frame_equal(as_text[ANSWERS], model.predict(pairs)[ANSWERS])
    assert set(as_text.source) == {"model"} and as_text.user.tolist() == ["3", "1"]


def test_mostly_unknown_ids_get_the_baseline_and_a_warning(model):
    with pytest.warns(kf.KernfillWarning, match="most user ids asked for, such as 'u1'"):
        cells = model.predict(pd.DataFrame({"user": ["u1", "u2", "3"], "item": "m4"}))
    assert cells.source.tolist() == ["baseline", "baseline", "model"]


def test_names_match_in_any_letter_case(model):
    shouted = ratings()[1].rename(columns=str.upper)
    pd.testing.assert_frame_equal(fit(shouted, keys=KEYS, value="stars").predict(), model.predict())


def test_values_in_a_query_are_not_read(model):
    pairs = ratings()[0].head(9)
    pd.testing.assert_frame_equal(model.predict(pairs), model.predict(pairs[KEYS]))


def test_a_new_user_is_folded_in_and_the_model_stays_as_it_was(model):
    truth, _ = ratings()
    twins = truth[truth.user <= 8].assign(user=lambda rows: rows.user + 1000)
    shown = twins.groupby("user").head(8)
    asked, before = twins.drop(shown.index), model.predict()
    warm = model.predict(asked, known=shown)
    with pytest.warns(kf.KernfillWarning):
        cold = model.predict(asked)
    assert rmse(warm["mean"], asked.stars) < 0.8 * rmse(cold["mean"], asked.stars)
    filled = model.fill(pd.concat([shown, asked.assign(stars=np.nan)]))
    assert filled.stars[len(shown) :].tolist() == warm.value.tolist()
    pd.testing.assert_frame_equal(model.predict(), before)


def test_an_entity_without_cells_is_predicted_from_its_features():
    rng = np.random.default_rng(0)
    drugs = pd.DataFrame({"drug": [f"d{at}" for at in range(40)], "size": rng.normal(size=40)})
    drugs["ring"] = pd.Series(np.where(drugs["size"] > 0, "big", "small")).mask(
        drugs.index % 7 == 0
    )
    truth = drugs.merge(pd.DataFrame({"target": range(12)}), how="cross")
    truth["effect"] = truth["size"] * (1 + truth.target % 3)
    late = truth.drug.isin(drugs.drug[34:])
    relation = {"keys": ["drug", "target"], "value": "effect"}
    early = fit(truth[~late], **relation, features={"drug": drugs.set_index("drug")[:34]})
    answers = (
        fit(truth[~late], **relation, features={"drug": drugs}).predict(truth[late]),
        early.predict(truth[late], features={"drug": drugs[34:]}),
    )
    for cells in answers:
        assert set(cells.source) == {"features only"}
        assert rmse(cells["mean"], truth.effect[late]) < 0.5 * truth.effect[late].std()


def test_the_same_cell_twice_follows_one_stated_policy():
    log = pd.DataFrame({"user": list("aaabb"), "item": list("xxyxy"), "stars": [1, 4, 2, 3, 3]})
    with pytest.warns(kf.KernfillWarning, match="different values: 1 .numbers are averaged"):
        assert fit(log, keys=KEYS, value="stars").fill().equals(log)


def test_the_scale_comes_from_the_data():
    filled = fit(ratings(levels=(2, 10))[1], keys=KEYS, value="stars").fill()
    assert set(filled.stars) == set(range(2, 11))


def test_top_leaves_out_what_is_observed(model):
    seen = ratings()[1].dropna()
    top = model.top(3, per="user")
    assert top.groupby("user").size().eq(3).all() and top.merge(seen, on=KEYS).empty
    assert top.groupby("user")["mean"].apply(lambda means: means.is_monotonic_decreasing).all()


def test_an_edge_list_with_no_value_is_told_its_two_choices():
    with pytest.raises(kf.InputError, match=r"--value COLUMN.*--absent zero"):
        kf.Relation(clans(), **PAIRS)


def test_very_sparse_facts_are_evaluated_with_unseen_entities_apart():
    ends = np.random.default_rng(0).integers(200, size=(200, 2))
    facts = kf.Relation(pd.DataFrame(ends, columns=PAIRS["keys"]), **PAIRS, absent="zero")
    results = kf.evaluate(facts, repeats=1, effort="quick").set_index(["method", "measure"])["mean"]
    for measure in ("mrr", "mrr, seen entities", "mrr, unseen entities"):
        assert 0 < results["auto", measure] <= 1 and 0 < results["popularity", measure] <= 1


def test_an_awkward_similarity_is_aligned_and_repaired_with_a_note():
    _, log = ratings()
    items = [f"m{at}" for at in range(25)]
    matrix = pd.DataFrame(np.random.default_rng(0).random((25, 25)) + np.eye(25), items, items)
    answers = []
    for given in (matrix, matrix.iloc[::-1].sample(frac=1, axis=1, random_state=0)):
        with pytest.warns(kf.KernfillWarning) as caught:
            answers.append(fit(log, keys=KEYS, value="stars", similarity={"item": given}).predict())
        said = " ".join(str(warning.message) for warning in caught)
        assert "lacks 5 of the 30 ids" in said and "made symmetric; its negative eigen" in said
    np.testing.assert_allclose(answers[0]["mean"], answers[1]["mean"], atol=0.02)


def test_a_matrix_in_any_form_is_the_same_relation():
    truth, _ = ratings(seen=1)
    wide = truth.pivot(index="user", columns="item", values="stars")
    hidden = np.random.default_rng(0).random(wide.shape) < 0.3
    filled = fit(wide.mask(hidden), matrix=True).fill()
    assert filled.index.equals(wide.index) and rmse(filled, wide) < 0.4
    with_ids = wide.mask(hidden).reset_index().assign(note="late")
    with_ids = fit(with_ids, matrix=True, ignore="note").fill().set_index("user")
    np.testing.assert_array_equal(with_ids.drop(columns="note"), filled)
    np.testing.assert_array_equal(fit(wide.mask(hidden).to_numpy(), matrix=True).fill(), filled)
    stored = fit(sparse.csr_array(wide.mask(hidden).to_numpy())).fill()
    assert stored.format == "csr" and rmse(stored.toarray(), wide) < 0.4


def test_a_matrix_of_whole_numbers_keeps_its_first_column_and_its_ids():
    cells = {1.0: [120, 250, 37, 41], 2.0: [200, None, 30, 40], 3.0: [100, 220, None, 50]}
    wide = pd.DataFrame(cells, index=range(101, 105))
    model = fit(wide, matrix=True)
    assert model.predict()[["row", "column"]].to_numpy().tolist() == [[102, 2], [103, 3]]
    assert model.predict(pd.DataFrame({"row": [101], "column": [3]})).source[0] != "features only"
    assert "4 row × 3 column" in repr(kf.Relation(wide.add_prefix("m"), matrix=True))


@pytest.mark.parametrize("labels", [("yes", "no", "maybe"), ("1", "2", "X")])
def test_a_matrix_of_labels_may_have_a_column_that_looks_like_another_kind(labels, tmp_path):
    text = "id,a,b,c\np,{0},{1},{0}\nq,{1},{2},\nr,{0},,{2}\ns,,{0},{1}\n".format(*labels)
    (tmp_path / "votes.csv").write_text(text)
    out = tmp_path / "out.csv"
    assert main(["fill", str(tmp_path / "votes.csv"), "--matrix", "-o", str(out), "--quiet"]) == 0
    assert set(pd.read_csv(out, index_col=0, dtype=str).to_numpy().ravel()) == set(labels)


def test_features_are_aligned_on_the_column_named_like_the_key():
    _, log = ratings()
    users = pd.DataFrame({"rank": np.arange(40, 0, -1), "user": np.arange(1, 41)})
    answers = [
        fit(log, keys=KEYS, value="stars", features={"user": given}).predict()
        for given in (users, users[["user", "rank"]])
    ]
    pd.testing.assert_frame_equal(*answers)


def test_a_date_is_one_id_in_every_form():
    log = ratings()[1].assign(user=lambda rows: pd.to_datetime(rows.user, unit="D"))
    pairs = pd.DataFrame({"user": ["1970-01-03"], "item": ["m1"]})
    assert fit(log, keys=KEYS, value="stars").predict(pairs).source[0] == "model"


def test_new_cells_of_a_fitted_user_count_or_are_named_and_leave_the_top(model):
    best = model.top(1, per="user").head(1)
    known = best[KEYS].assign(stars=1)
    assert model.top(1, per="user", known=known).item[0] != best.item[0]
    assert model.predict(best[KEYS], known=known)["mean"][0] < best["mean"][0]
    margin = kf.fit(kf.Relation(ratings()[1], KEYS, "stars"), learner="mmr", effort="quick")
    with pytest.warns(kf.KernfillWarning, match="1 new cell of fitted entities"):
        margin.top(1, per="user", known=known)


def test_top_ranks_by_the_label_that_means_yes_or_says_which():
    log = ratings()[0]
    for yes, no in [("active", "inactive"), ("hit", "miss")]:
        model = fit(log.assign(stars=np.where(log.stars > 3, yes, no)), keys=KEYS, value="stars")
        if yes == "active":
            assert model.top(1, per="user").value.mode()[0] == yes
        else:
            with pytest.warns(kf.KernfillWarning, match="stars=binary:miss,hit"):
                model.top(1, per="user")


def test_empty_queries_get_an_empty_answer(model):
    nothing = ratings()[0][:0]
    assert list(model.predict(nothing, known=nothing)) == [*KEYS, *ANSWERS]
    assert model.fill(nothing).empty


def test_a_mirrored_mean_is_made_legal():
    pairs = pd.DataFrame({"head": list("aabcc"), "tail": list("bbaab"), "n": [1, 2, None, 3, 3]})
    with pytest.warns(kf.KernfillWarning, match="more than once"):
        assert fit(pairs, **PAIRS, value="n", symmetric=True).fill().n[2] in (1, 2)


def test_listed_facts_hold_for_a_margin_learner_too():
    facts = clans(12).query("term == 'kin'")[::2]
    model = kf.fit(kf.Relation(facts, **PAIRS, absent="zero"), learner="mmmvm", effort="quick")
    assert model.predict(facts).value.all()


def test_a_graph_is_a_symmetric_list_of_facts_with_its_nodes_attributes():
    graph = nx.karate_club_graph()
    model = fit(graph, absent="zero")
    pairs = pd.DataFrame({"from": [0, 9, 0], "to": [9, 0, 1]})
    chances = model.predict(pairs).probability
    assert chances[0] == chances[1] < 1 and chances[2] == 1
    assert model.scores.model[0] > model.scores.baseline[0]


def test_a_symmetric_blank_takes_the_value_seen_the_other_way_round():
    pairs = clans().assign(term=lambda rows: rows.term.replace("rival", "ally"))
    model = fit(blanked(pairs, "term", 0.4), **PAIRS, value="term", symmetric=True)
    for copy in (model.fill(), *model.sample(2)):
        square = copy.pivot(index="head", columns="tail", values="term").to_numpy()
        assert (square == square.T).all()


def with_layers(pairs):
    return pairs.assign(eats=(pairs.term == "kin") * 1.0, fights=(pairs.term == "rival") * 1.0)


def test_vectors_take_only_observed_combinations_on_request():
    truth = with_layers(clans())
    hidden = blanked(truth, "term", 0.5).term.isna()
    given = truth.assign(**{name: truth[name].mask(hidden) for name in ("term", "eats", "fights")})
    model = fit(given, **PAIRS, value=["term", "eats", "fights"], combinations="observed")
    for copy in (model.fill(), *model.sample(2)):
        assert copy.equals(with_layers(copy))
    assert (model.fill().term == truth.term).mean() > 0.95
    assert model.predict().column[:3].tolist() == ["term", "eats", "fights"]


def test_layers_with_gaps_of_their_own_are_filled_one_by_one():
    truth = with_layers(clans()).drop(columns="term")
    given = blanked(blanked(truth, "eats", seed=1), "fights", seed=2)
    model = fit(given, **PAIRS, value=["eats", "fights"])
    assert (model.fill() == truth).mean(axis=None) > 0.98
    assert len(model.predict()) == given.isna().to_numpy().sum()
    assert model.predict(truth.head(1)).column.tolist() == ["eats", "fights"]


@pytest.mark.parametrize(
    ("kind", "forms"),
    [
        ("set", ["eat|talk", "talk", "fight|shout|talk"]),
        (None, [frozenset("ab"), frozenset("b"), frozenset("bcd")]),
        ("string", ["GATTACA", "GATTACC", "TTTCGCG"]),
    ],
)
def test_sets_and_strings_are_cells(kind, forms):
    truth = clans()
    truth["term"] = truth.term.map(dict(zip(["kin", "ally", "rival"], forms, strict=True)))
    model = fit(blanked(truth, "term"), **PAIRS, value="term", types=kind and {"term": kind})
    assert (model.fill().term == truth.term).mean() > 0.98
    assert set(model.predict().value) == set(forms)


@pytest.mark.parametrize("learner", ["auto", "mmr"])
def test_a_loss_of_ones_own_steers_the_fills(learner):
    noise = clans().assign(term=lambda rows: rows.term.sample(frac=1, random_state=0).to_numpy())
    relation = kf.Relation(blanked(noise, "term"), **PAIRS, value="term")

    def missing_a_rival_is_dear(true, filled):
        return (true != filled) * (20 if true == "rival" else 1)

    model = kf.fit(relation, learner=learner, effort="quick", loss=missing_a_rival_is_dear)
    assert set(model.predict().value) == {"rival"}


@pytest.mark.parametrize(
    ("description", "message"),
    [
        ({"keys": ["user", "itme"], "value": "stars"}, "no column 'itme'.*did you mean 'item'"),
        ({"keys": ["user"], "value": "stars"}, "two or more keys"),
        ({"keys": KEYS, "value": "user"}, "named twice"),
        ({"value": "stars"}, "--keys"),
        ({"keys": KEYS, "value": "stars", "same": ["user"]}, "--same needs two keys"),
        ({"keys": KEYS, "value": "stars", "features": {"film": ratings()[0]}}, "not a key"),
        ({"keys": KEYS, "value": "stars", "features": {"user": ratings()[0]}}, "comes twice"),
        ({"keys": KEYS, "value": "stars", "types": {"stars": "ordinal:1,2"}}, "not among the"),
        ({"keys": ["user", "stars"], "value": "item"}, r"row \d+: the key 'stars' is blank"),
    ],
)
def test_a_wrong_description_names_its_cause(description, message):
    with pytest.raises(kf.InputError, match=message):
        kf.Relation(ratings()[1], **description)
