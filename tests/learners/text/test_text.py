"""Free text informs the other columns, and is never filled itself."""

import pickle
import warnings
import zipfile

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

import kernfill as kf
from kernfill.kernels.tfidf import TfIdf
from kernfill.learners.text.ridge import fit_ridge
from tests.learners.text.samples import products

pytestmark = pytest.mark.filterwarnings("ignore::kernfill.KernfillWarning")


@pytest.fixture(scope="module")
def model():
    shown = products(400)[1]
    shown.loc[::10, "title"] = None
    return kf.fit(shown, effort="quick")


def matrix(features):
    return (features.tokens @ features.terms).toarray()


def test_the_kernel_is_the_mean_of_two_tfidf_cosines():
    texts = ["red wool scarf", "Red woollen hat", "blue hat", "scarves in silk", ""]

    def words(text):
        own = text.lower().split()
        return [*own, *zip(["", *own], [*own, ""], strict=True)] if own else []

    def letters(text):
        padded = [f" {word} " for word in text.lower().split()]
        return [w[at : at + n] for w in padded for n in range(2, 6) for at in range(len(w) - n + 1)]

    parts = [TfidfVectorizer(analyzer=lambda t, f=f: map(str, f(t))) for f in (words, letters)]
    expected = sum((own @ own.T).toarray() / 2 for own in (p.fit_transform(texts) for p in parts))
    found = matrix(TfIdf(texts).fitted)
    np.testing.assert_allclose(found @ found.T, expected, atol=1e-6)


def test_the_ridge_solves_its_system_and_holds_rows_out():
    titles = products(120)[0].title.tolist()
    features, noise = TfIdf(titles).fitted, np.random.default_rng(0).normal(size=(120, 1))
    ridge, left_out = fit_ridge(features, noise, np.ones(120, bool))
    missed = noise - matrix(features) @ matrix(features).T @ ridge.coefficients
    assert np.corrcoef(missed[:, 0], ridge.coefficients[:, 0])[0, 1] > 0.999  # λα, for some λ
    assert np.corrcoef(left_out[:, 0], noise[:, 0])[0, 1] < 0.2


def test_new_titles_give_labels_and_numbers_with_honest_intervals(model):
    truth, shown = products(1000, seed=1)
    assert (model.fill(shown).category == truth.category).mean() > 0.995
    cells = model.predict(shown).query("column == 'price'")
    hidden = truth.price[shown.price.isna()].to_numpy()
    assert np.sqrt(np.mean((cells["mean"] - hidden) ** 2)) < 6
    assert 0.82 < np.mean((cells.low <= hidden) & (hidden <= cells.high)) < 0.98
    assert "title" in model.scores.set_index("column").leans_on["category"]


def test_a_row_without_text_gets_a_wider_interval_and_no_text(model):
    rows = products(100, seed=2)[0].assign(price=np.nan)
    untitled = rows.assign(title=None)
    widths = [(own.high - own.low).median() for own in map(model.predict, (rows, untitled))]
    assert widths[1] > 2 * widths[0]
    assert model.fill(untitled).title.isna().all()


def test_a_title_alone_is_enough():
    truth, shown = (own[["title", "category"]] for own in products(200))
    assert kf.fill(shown, effort="quick").equals(truth)


def test_draws_and_suggestions_read_the_text(model):
    truth, shown = products(400)
    titled = shown.category.isna() & (shown.index % 10 > 0)
    assert all((copy.category == truth.category)[titled].mean() > 0.9 for copy in model.sample(2))
    assert ((model.suggest(5).row - 1) % 10 == 0).all()


def test_a_row_gets_the_same_alone_in_a_batch_and_from_a_saved_model(model, tmp_path):
    shown = products(30, seed=3)[0].assign(price=np.nan)
    together = model.predict(shown)["mean"].to_numpy(float)
    alone = [model.predict(shown[at : at + 1])["mean"][0] for at in range(5)]
    np.testing.assert_allclose(alone, together[:5], rtol=1e-9)
    model.save(tmp_path / "model.kf")
    for copy in (kf.load(tmp_path / "model.kf"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.predict(shown)["mean"].to_numpy(float), together)


def test_a_later_file_must_have_the_text(model):
    with pytest.raises(kf.InputError, match="lacks the column 'title'"):
        model.fill(products(10)[1].drop(columns="title"))


@pytest.mark.parametrize("ignored", [False, True])
def test_text_that_is_useless_or_ignored_changes_nothing_and_is_not_saved(ignored, tmp_path):
    shown = products(150)[1]
    if not ignored:
        shown["title"] = products(150, seed=9)[0].title
    with warnings.catch_warnings(action="ignore"):
        fitted = kf.fit(kf.Relation(shown, ignore=["title"] * ignored), effort="quick")
    rest = shown.drop(columns="title")
    assert fitted.fill(rest).equals(kf.fill(rest, effort="quick"))
    fitted.save(tmp_path / "model.kf")
    assert shown.title[0].encode() not in zipfile.ZipFile(tmp_path / "model.kf").read("model.json")
