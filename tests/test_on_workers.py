"""A relation that workers read, keep and fill, against the same relation in this process."""

import json
import pickle
from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import kernfill as kf
from kernfill.cli import main
from kernfill.data.observations import Cells
from kernfill.data.shards import Dealing, Shard, Sharded
from kernfill.errors import InputError, KernfillWarning
from kernfill.learners.baselines import Biases
from kernfill.learners.low_rank import fit as low_rank
from kernfill.learners.low_rank.tiles import Targets
from kernfill.learners.low_rank.tiling import tiling_of
from kernfill.model.choices import PROGRESS
from kernfill.model.on_workers import survey, unread
from kernfill.model.on_workers.numbering import numbered
from kernfill.numerics.parallel import Resources
from kernfill.numerics.remote import Remote

pytestmark = pytest.mark.filterwarnings("ignore::kernfill.errors.Note")
KEYS = ["user", "item"]
FLAGS = ["--keys", "user,item", "--value", "score", "--effort", "quick"]


@pytest.fixture(scope="module", autouse=True)
def small_is_large():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(unread, "FEW_ROWS", 100)
        patch.setitem(low_rank._BUDGETS, "quick", low_rank.Budget(8, 6, 1))
        patch.setattr("kernfill.numerics.linalg.backfitting._SWEEPS", 2)
        yield


@pytest.fixture(scope="module")
def log():
    """Shuffled, with gaps, a further column, and two cells that are listed twice."""
    rng = np.random.default_rng(0)
    grid = rng.normal(size=(150, 2)) @ rng.normal(size=(2, 40))
    user, item = rng.permutation(np.argwhere(rng.random(grid.shape) < 0.6)).T
    frame = pd.DataFrame({"user": [f"u{own}" for own in user], "item": item.astype(np.int16)})
    frame["truth"] = grid[user, item]
    frame["score"] = (frame["truth"] + rng.normal(size=len(frame)) / 4).astype(np.float32)
    frame.loc[::10, "score"] = np.nan
    again = frame[1:3].assign(score=frame["score"][1:3] + 1)
    return pd.concat([frame, again], ignore_index=True)


def written(frame, folder):
    for at, rows in enumerate(np.array_split(np.arange(len(frame)), 3)):
        (folder / f"day={at}").mkdir(parents=True)
        frame.iloc[rows].to_parquet(folder / f"day={at}" / "part.parquet", index=False)
    (folder / "_SUCCESS").touch()
    return folder


@pytest.fixture(scope="module")
def folder(log, tmp_path_factory):
    return written(log, tmp_path_factory.mktemp("parts"))


def fitted(data, client):
    return kf.fit(kf.Relation(data, KEYS, "score"), effort="quick", client=client)


@pytest.fixture(scope="module")
def model(log, two_workers):
    return fitted(dd.from_pandas(log, npartitions=4), two_workers)


def shards_of(data, client, value="score"):
    resources = Resources(client=client)
    own = kf.Relation(data, KEYS, value)._read(resources).imputer
    return own, numbered(own.unread.listed(), own.sizes, own.layout, own.options, resources)


def listed(index, codes):
    return sorted(zip(map(tuple, index.tolist()), codes.tolist(), strict=True))


def test_the_shards_are_the_cells_and_hide_those_held_out(log, folder, client):
    here = kf.Relation(log, KEYS, "score")._run.imputer
    imputer, cells = shards_of(folder, client)
    shards = list(cells.shards.ask(lambda shard: shard))
    whole, observed = Shard.joined(shards), here.observed
    assert [own.names for own in imputer.layout.rosters] == [o.names for o in here.layout.rosters]
    assert listed(whole.index, whole.codes) == listed(observed.cells.index, observed.codes)
    assert max(map(len, shards)) < 0.3 * len(observed)
    assert [str(note) for note in cells.notes] == [str(note) for note in here.guesses]

    # Every query is about an unknown user, so whole users are held out.
    queries = Cells.at(np.column_stack([np.full(40, -1), np.arange(40)]))
    counted = replace(imputer.observed, tallies=cells.tallies)
    data = Sharded.of(counted, cells.shards, cells.stripe, queries, 0)
    held_out = {tuple(own) for own in data.cells.index[data.held_out].tolist()}
    kept = np.array([tuple(own) not in held_out for own in observed.cells.index.tolist()])
    values = Targets.learn(data.space, data.codes, ~data.held_out, np.random.default_rng(0))
    ours = tiling_of(data, ~data.held_out, values, Resources()).tallies
    np.testing.assert_equal(ours, tiling_of(observed, kept, values, Resources()).tallies)
    assert 5 < np.sum(ours[0] == 0) < 30
    asked = observed.cells[~kept]
    ours, theirs = (
        Biases.fitted(own).estimate(asked, Resources()).scores
        for own in (data.subset(~data.held_out), observed.subset(kept))
    )
    np.testing.assert_allclose(ours, theirs, atol=0.02)


def test_a_dask_frame_is_filled_about_as_well_as_here(log, model, monkeypatch):
    gaps, filled = log["score"].isna(), model.fill().compute(scheduler="sync")
    pd.testing.assert_frame_equal(filled[~gaps].iloc[:, 1:], log[~gaps].iloc[:, 1:])
    monkeypatch.setattr("kernfill.learners.registry._MOST_GRID_WORK", 0)
    here = fitted(log, None)
    ours, theirs = (np.std((own["score"] - log["truth"])[gaps]) for own in (filled, here.fill()))
    assert ours < 1.1 * theirs < 0.3
    assert model.scores["model"][0] == pytest.approx(here.scores["model"][0], rel=0.15)
    cells = model.predict()
    assert list(cells["user"]) == list(log["user"][gaps])
    np.testing.assert_allclose(cells["value"], filled["score"][gaps], atol=1e-4)
    assert (cells["low"] < cells["value"]).all()


def test_several_values_and_features_reach_the_workers(log, client):
    """Some users have no value at all, so only their features can tell."""
    traits = log.pivot_table("truth", "user", "item").fillna(0)
    axes = np.linalg.svd(traits, full_matrices=False)[0][:, :2]
    users = pd.DataFrame(axes, traits.index, ["a", "b"]).reset_index()
    gaps = log["user"].isin(users["user"][:15])
    both = log.assign(score=log["score"].mask(gaps), twice=(2 * log["score"]).mask(gaps))
    relation = kf.Relation(
        dd.from_pandas(both, npartitions=2), KEYS, ["score", "twice"], features={"user": users}
    )
    model = kf.fit(relation, effort="quick", client=client)
    assert not model._saved.imputer.observed.whole
    filled, truth = model.fill().compute(scheduler="sync")[gaps], log["truth"][gaps]
    for column in filled["score"], filled["twice"] / 2:
        assert np.std(column - truth) < 0.5 * truth.std()


def test_top_leaves_out_the_cells_that_the_workers_have(log, model, monkeypatch):
    monkeypatch.setattr("kernfill.model.on_workers.imputer._FETCHED_CELLS", 2000)
    seen = set(map(tuple, log.dropna()[KEYS].to_numpy()))
    top = model.top(40, per="user")
    assert len(top) == 150 * 40 - len(seen)
    assert not seen & set(map(tuple, top[KEYS].to_numpy()))


def test_later_cells_count_and_fitted_ones_not_twice(log, model):
    asked, own = log[KEYS][log["user"] == "u1"], log[log["user"] == "u1"]
    before = model.predict(asked)
    pd.testing.assert_frame_equal(model.predict(asked, known=own), before)
    later = model.predict(asked, known=own.fillna(9))
    assert np.abs(later["mean"] - before["mean"]).max() > 0.1


def test_a_saved_model_answers_and_says_what_it_lacks(log, model, tmp_path):
    model.save(tmp_path / "m.kf")
    history = log[log["user"] == "u1"]
    for loaded in kf.load(tmp_path / "m.kf"), pickle.loads(pickle.dumps(model)):
        pd.testing.assert_frame_equal(loaded.predict(log[KEYS]), model.predict(log[KEYS]))
    with pytest.warns(KernfillWarning, match="changed no prediction"):
        top = loaded.top(3, per="user", entities=["u1"], known=history)
    pd.testing.assert_frame_equal(top, model.top(3, per="user", entities=["u1"]))
    for lacking in (
        lambda: loaded.top(3, per="user"),
        lambda: loaded.predict(),
        lambda: loaded.suggest(3),
        lambda: loaded.report(tmp_path / "r.html"),
    ):
        with pytest.raises(InputError, match="only the workers of its cluster had"):
            lacking()


def test_a_model_of_a_folder_keeps_every_cell_if_memory_allows(
    folder, client, tmp_path, monkeypatch
):
    model = fitted(folder, client)
    gaps, top = model.predict(), model.top(3, per="user")
    with monkeypatch.context() as patch, pytest.warns(KernfillWarning, match="only a sample"):
        patch.setattr(unread, "_BYTES_A_ROW", 2**40)
        model.save(tmp_path / "sample.kf")
    with pytest.raises(InputError, match="only the workers of its cluster had"):
        kf.load(tmp_path / "sample.kf").predict()
    monkeypatch.setattr(Remote, "is_reachable", False)
    model.save(tmp_path / "m.kf")
    for alone in model, kf.load(tmp_path / "m.kf"), pickle.loads(pickle.dumps(model)):
        pd.testing.assert_frame_equal(alone.predict(), gaps)
        pd.testing.assert_frame_equal(alone.top(3, per="user"), top)


def test_what_needs_all_cells_reads_them_here_if_they_fit(log, model, folder, client):
    suggested = model.suggest(3)[KEYS]
    assert len(suggested.merge(log[log["score"].isna()])) == 3
    relation = kf.Relation(folder, KEYS, "score")
    with pytest.warns(KernfillWarning, match="read into this process.*--kernel"):
        assert relation._read(Resources(client=client), "--kernel").imputer.observed.whole
    with pytest.raises(InputError, match=r"--kernel needs all 3,\d+ rows .* raise --memory"):
        relation._read(Resources(client=client, memory=1000), "--kernel")


def test_a_folder_is_written_whole_or_not_at_all(log, model, client, tmp_path, capsys):
    model.save(tmp_path / "m.kf")
    folder = written(log, tmp_path / "parts")
    log.drop(columns="score").to_parquet(folder / "day=2" / "part.parquet")
    asked = ["--model", str(tmp_path / "m.kf"), "--scheduler", client.scheduler.address]
    assert main(["fill", str(folder), *asked, "-o", str(tmp_path / "filled")]) == 2
    assert "part.parquet has no column 'score'" in capsys.readouterr().err
    assert sorted(own.name for own in tmp_path.iterdir()) == ["m.kf", "parts"]


def test_a_label_that_no_sample_would_meet_is_known(log, client, tmp_path, monkeypatch):
    monkeypatch.setattr(survey, "_SAMPLE_ROWS", 50)
    labelled = log[:-2].assign(verdict=np.where(log["truth"][:-2] > 0, "good", "bad"))
    labelled.loc[2500, "verdict"] = "odd"
    imputer, cells = shards_of(written(labelled, tmp_path), client, "verdict")
    assert imputer.codings[0].labels == ("bad", "good", "odd")
    assert cells.tallies[0].sum() == len(labelled)
    with pytest.raises(InputError, match=r"row \d+ of .*day=2.*'odd' is not among the labels"):
        relation = kf.Relation(tmp_path, KEYS, "verdict", types={"verdict": "ordinal:bad,good"})
        kf.fit(relation, client=client)


def test_parts_that_change_between_readings_are_refused(log, client, tmp_path):
    resources = Resources(client=client)
    own = kf.Relation(written(log, tmp_path), KEYS, "score")._read(resources).imputer
    log[:5].to_parquet(tmp_path / "day=1" / "part.parquet")
    with pytest.raises(InputError, match="changed between two readings"):
        numbered(own.unread.listed(), own.sizes, own.layout, own.options, resources)


def test_a_small_dask_frame_is_fitted_here_and_stays_a_dask_frame(log, client, monkeypatch):
    monkeypatch.setattr("kernfill.learners.registry._MOST_GRID_WORK", 0)
    small = fitted(dd.from_pandas(log[:100], npartitions=2), client)
    assert small._saved.imputer.observed.whole
    assert small.fill().compute(scheduler="sync")["score"].notna().all()


@pytest.mark.parametrize("shape, cells", [((480_189, 17_770), 10**8), ((10**7, 10**6), 10**9)])
def test_no_shard_outgrows_a_worker(shape, cells):
    assert cells / Dealing.of(shape, cells).count <= 16_000_000


@pytest.mark.parametrize("stage", ["shuffling", "low-rank", "writing"])
def test_the_command_fills_the_folder_and_a_killed_worker_changes_nothing(
    stage, log, model, folder, client, kill_worker, tmp_path, capsys
):
    """Nor does the way in which the rows are split into parts."""
    out, cells = tmp_path / "filled", tmp_path / "cells.csv"
    asked = ["--scheduler", client.scheduler.address, "-o", str(out), "--cells", str(cells)]
    token = PROGRESS.set(lambda task, done, _: stage in task and done == 2 and kill_worker())
    try:
        assert main(["fill", str(folder), *FLAGS, *asked, "--json"]) == 0
    finally:
        PROGRESS.reset(token)
    told = json.loads(capsys.readouterr().out)
    assert told["filled"] == log["score"].isna().sum() == len(pd.read_csv(cells))
    assert "more than once with different values: 2" in told["notes"][0]
    names = sorted(own.relative_to(folder) for own in folder.rglob("*"))
    assert sorted(own.relative_to(out) for own in out.rglob("*")) == names
    assert pq.read_schema(out / names[-1]).equals(pq.read_schema(folder / names[-1]))
    expected = model.fill().compute(scheduler="sync").iloc[:, 1:]
    pd.testing.assert_frame_equal(pd.read_parquet(out)[expected.columns], expected, rtol=0)
