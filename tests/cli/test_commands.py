import gzip
import io
import json
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import pandas as pd
import pytest

from kernfill.cli import main
from tests.samples import clans, ratings, survey

ROOT = Path(__file__).parents[2]
RATINGS = "--keys user,item --value stars --effort quick"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that holds survey.csv and ratings.csv."""
    monkeypatch.chdir(tmp_path)
    survey(80)[1].round(2).to_csv("survey.csv", index=False)
    ratings()[1].to_csv("ratings.csv", index=False)

    def run(line, status=0):
        returned, printed = main(line.split()), capsys.readouterr()
        assert returned == status, printed.err
        return printed

    return run


def listing():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_help_imports_nothing_heavy():
    code = "import sys, kernfill.cli as c; c.main(['--help']); sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0


def test_the_demo_fills_the_bundled_example(run):
    assert "Filled 19 gaps" in run("demo").err
    assert not pd.read_csv("penguins.filled.csv").isna().any(axis=None)
    assert len(pd.read_csv("penguins.cells.csv")) == 19 and Path("penguins.report.html").exists()
    bundled = (files("kernfill.cli") / "penguins.csv").read_bytes()
    assert bundled == (ROOT / "examples" / "penguins.csv").read_bytes()


def test_fill_writes_beside_its_input_and_grades_itself(run):
    printed = run("fill survey.csv --cells cells.csv --effort quick")
    assert printed.out == "" and "leans on" in printed.err and "(mean)" in printed.err
    filled, cells = pd.read_csv("survey.filled.csv"), pd.read_csv("cells.csv")
    assert ",".join(cells) == "row,column,value,mean,low,high,probability,source"
    assert len(cells) == pd.read_csv("survey.csv").isna().to_numpy().sum()
    for cell in cells.itertuples():
        value = filled[cell.column][cell.row - 1]
        assert value == (cell.value if cell.column == "group" else float(cell.value))


def test_the_lab_sheet_needs_no_option(run):
    original = (ROOT / "tests" / "io" / "lab-sheet.csv").read_bytes()
    Path("lab.csv").write_bytes(original)
    notes = run("fill lab.csv --effort quick").err
    assert "-999 is likely a code for missing" in notes and "free text" in notes
    lines = zip(
        original.split(b"\r\n"), Path("lab.filled.csv").read_bytes().split(b"\r\n"), strict=True
    )
    for before, after in lines:
        for position, (old, new) in enumerate(
            zip(before.split(b";"), after.split(b";"), strict=True)
        ):
            is_gap = old in (b"", b"-", b"n/a") and before[:1] == b"0" and position < 8
            assert (old != new) == is_gap
    run("fill lab.csv --effort quick --na -999 --fill-limits -o all.csv")
    everything = pd.read_csv("all.csv", sep=";", skiprows=2, decimal=",", encoding="cp1252")
    was_below = pd.read_csv("lab.csv", sep=";", skiprows=2, encoding="cp1252").iloc[:, 4] == "<0,5"
    assert everything.Colonies.min() >= 0 and everything.iloc[:, 4][was_below].max() < 0.5


def test_inspect_gives_each_guess_its_reason_and_its_option(run):
    before = listing()
    printed = run(f"inspect {ROOT / 'tests' / 'io' / 'lab-sheet.csv'}").out
    for expected in ("--separator", "--date-order", "--type pH=KIND", "identifier", "of memory"):
        assert expected in printed
    found = json.loads(run(f"inspect ratings.csv {RATINGS} --json").out)
    assert [column["kind"].split(":")[0] for column in found["columns"]] == [
        "key",
        "key",
        "ordinal",
    ]
    assert found["memory_needed"] > 0 and listing() == before


def test_numbers_that_look_like_codes_can_be_declared(run):
    Path("months.csv").write_text(
        "month,day\n" + "".join(f"0{m},{30 * m}\n" for m in range(1, 9)) + ",120\n"
    )
    run("fill months.csv --type month=count --effort quick")
    assert Path("months.filled.csv").read_text().endswith("\n04,120\n")


def test_a_file_without_gaps_comes_back_identical(run):
    survey(30)[0].to_csv("whole.csv", index=False)
    run("fill whole.csv --effort quick")
    assert Path("whole.filled.csv").read_bytes() == Path("whole.csv").read_bytes()


def test_pipes_gzip_and_a_saved_model_all_give_the_same_fills(run, monkeypatch):
    original = Path("survey.csv").read_bytes()
    run("fill survey.csv --effort quick")
    expected = Path("survey.filled.csv").read_bytes()
    Path("packed.csv.gz").write_bytes(gzip.compress(original))
    run("fit packed.csv.gz --effort quick")
    run("fill packed.csv.gz --model packed.kf")
    assert gzip.decompress(Path("packed.filled.csv.gz").read_bytes()) == expected
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(original)))
    printed = run("fill - --model packed.kf --quiet")
    assert printed.out.encode() == expected and printed.err == ""


def test_a_lone_new_row_is_read_as_the_fitted_file_was(run):
    lines = (ROOT / "tests" / "io" / "lab-sheet.csv").read_bytes().split(b"\r\n")
    Path("lab.csv").write_bytes(b"\r\n".join(lines))
    Path("one.csv").write_bytes(lines[2] + b"\r\n00099;NA;05.03.2024;7,24;0,7;393,4;5;;\r\n")
    run("fit lab.csv --effort quick")
    run("fill one.csv --model lab.kf")
    row = Path("one.filled.csv").read_bytes().split(b"\r\n")[1]
    assert row in [b"00099;NA;05.03.2024;7,24;0,7;393,4;5;%s;" % word for word in (b"yes", b"no")]


def test_draws_go_to_a_folder_and_never_mix_with_older_ones(run):
    run("fill survey.csv --draws 3 -o draws --effort quick")
    copies = [pd.read_csv(f"draws/draw-0{number}.csv") for number in (1, 2, 3)]
    assert not copies[0].equals(copies[1]) and not copies[2].isna().any(axis=None)
    assert (
        "draw-03.csv would mix" in run("fill survey.csv --draws 2 -o draws --effort quick", 2).err
    )


def test_a_relation_is_fitted_asked_ranked_and_measured(run):
    summary = json.loads(run(f"fit ratings.csv {RATINGS} -o m.kf --json").out)
    assert summary["scores"][0]["model"] < summary["scores"][0]["baseline"]
    Path("pairs.csv").write_text("item,user\nm3,7\nm1,2\nm1,new\n")
    Path("known.csv").write_text("user,item,stars\nnew,m2,5\nnew,m4,1\n")
    run("predict m.kf pairs.csv --known known.csv -o cells.csv")
    cells = pd.read_csv("cells.csv")
    assert cells.user.tolist() == ["7", "2", "new"] and set(cells.source) == {"model"}
    assert len(run("predict m.kf --top 2 --per user").out.splitlines()) == 1 + 2 * 40
    assert len(json.loads(run("suggest m.kf -n 4 --json").out)) == 4


def test_evaluate_prints_a_table_and_draws_the_curve(run):
    clans().to_csv("clans.csv", index=False)
    relation = "--keys head,tail --same head,tail --value term --learner mmr --effort quick"
    printed = run(f"evaluate clans.csv {relation} --observed 0.2,50% --repeats 2 --plot c.png").out
    for expected in ("20% observed", "50% observed", "pointwise accuracy", "hot deck", "±"):
        assert expected in printed
    assert Path("c.png").stat().st_size > 5000


def test_a_file_too_large_for_the_memory_streams_through(run):
    survey(7000)[1].round(2).assign(note="x" * 80).to_csv("tall.csv", index=False)
    assert "a sample of" in run("fit tall.csv --memory 4MB --effort quick --ignore note").err
    run("fill tall.csv --model tall.kf -o whole.csv --cells whole-cells.csv")
    run("fill tall.csv --memory 4MB --effort quick --ignore note --cells cells.csv")
    assert Path("tall.filled.csv").read_bytes() == Path("whole.csv").read_bytes()
    pd.testing.assert_frame_equal(pd.read_csv("cells.csv"), pd.read_csv("whole-cells.csv"))


def test_a_folder_of_parquet_files_is_filled_file_by_file(run):
    _, table = survey(90)
    Path("parts/late").mkdir(parents=True)
    table[:50].to_parquet("parts/a.parquet")
    table[50:].to_parquet("parts/late/b.parquet")
    table[:0].to_parquet("parts/empty.parquet")
    run("fill parts --effort quick")
    assert pd.read_parquet("parts.filled/empty.parquet").empty
    filled = pd.concat(pd.read_parquet(f"parts.filled/{name}.parquet") for name in ("a", "late/b"))
    assert not filled.isna().any(axis=None) and filled.mask(table.isna()).equals(table)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fill absent.csv", "does not exist"),
        ("fill survey.csv -o survey.csv", "never overwritten"),
        ("fill survey.csv --cells ./survey.csv", "never overwritten"),
        ("fill survey.csv -o a.csv --cells a.csv", "two results"),
        ("fill survey.csv --report nowhere/r.html", "folder does not exist"),
        ("fill survey.csv --cells cells.xlsx", "plain CSV"),
        ("fill .", "no .parquet file"),
        ("fill survey.csv -o out.xlsx", "keeps its format"),
        ("fill survey.csv --ignore heigth", "did you mean 'height'"),
        ("fill survey.csv --type group=real", "line 2"),
        ("fill survey.csv --type group=ordinal", "order of the labels"),
        ("fill survey.csv --type height=real:9..1", "leave no value"),
        ("fill survey.csv --type height", "COLUMN=KIND"),
        ("fill survey.csv --learner svm", "choose from auto"),
        ("fill survey.csv --solver frank-wolfe", "mmr or mmmvm"),
        ("fill survey.csv --kernel wavelet", "wavelet"),
        ("fill survey.csv --level 90", "0.95"),
        ("fill survey.csv --draws 0", "at least 1"),
        ("fill survey.csv --memory lots", "4GB"),
        ("fill survey.csv --model survey.csv", "not a whole kernfill model"),
        ("fill ratings.csv --keys user,item", "--absent zero"),
        ("fill ratings.csv --keys user,item --absent zero", "--top"),
        ("predict m.kf --top 3", "--per"),
        ("evaluate survey.csv --observed half", "--observed"),
    ],
)
def test_a_mistake_gets_one_message_and_writes_nothing(run, line, cause):
    before = listing()
    printed = run(line, status=2)
    assert cause in printed.err and printed.err.count("\n") == 1
    assert printed.out == "" and listing() == before


def test_a_job_that_cannot_fit_is_refused_before_it_starts(run):
    ratings(600, 600, seen=0.01)[1].to_csv("large.csv", index=False)
    assert "raise --memory" in run(f"fill large.csv {RATINGS} --memory 2MB", status=2).err
    assert not Path("large.filled.csv").exists()


def test_an_interrupt_leaves_nothing_behind(run, monkeypatch):
    synced = []

    def interrupt_the_second(_):
        synced.append(1)
        if len(synced) == 2:
            raise KeyboardInterrupt

    before = listing()
    monkeypatch.setattr("os.fsync", interrupt_the_second)
    run("fill survey.csv --draws 3 -o draws --effort quick", status=130)
    assert listing() == before and not Path("draws").exists()
