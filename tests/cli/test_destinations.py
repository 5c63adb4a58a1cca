"""Inputs are never overwritten, outputs are whole, and users' text stays text."""

import errno
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
import pytest

from kernfill import api
from kernfill.cli import main
from kernfill.io.sheet import SourceSheet
from tests.cli import test_commands

listing, run = test_commands.listing, test_commands.run
QUICK = "--effort quick"


@pytest.fixture
def parts(run):
    frame = pd.read_csv("survey.csv").assign(site=["north", "south"] * 40)
    frame.to_parquet("parts", partition_cols=["site"], basename_template="part-{i}")
    Path("parts/_SUCCESS").touch()
    return frame


@pytest.fixture
def no_fit(monkeypatch):
    monkeypatch.setattr(api, "fit", lambda *_, **__: pytest.fail("it was found only after the fit"))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fill - -o survey.csv", "is an input"),
        ("fill survey.csv -o link.csv", "is an input"),
        ("fill parts -o parts/out", "in the folder that is read"),
        ("fill parts --report parts/r.html", "in the folder that is read"),
        ("fill parts -o old", "would mix"),
        ("fill parts -o -", "give -o FOLDER"),
        ("fill survey.csv --draws 2 -o old", "would mix"),
        ("fill survey.csv -o survey.csv/x.csv", "a file stands where a folder is needed"),
        ("fill survey.csv -o out.sav", "keeps its format"),
        ("fill old.xls -o out.xls", "is CSV"),
        (f"fill survey.csv -o {'x' * 300}", "the name is too long"),
        (f"fill {'x' * 300} -o out", "name too long"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_destination_is_refused_before_the_fit(run, parts, no_fit, monkeypatch, line, cause):
    Path("link.csv").symlink_to("survey.csv")
    Path("old").mkdir()
    Path("old/draw-07.csv").touch()
    parts.to_parquet("old/stale")
    before = listing()
    with Path("survey.csv").open() as redirected:
        monkeypatch.setattr(sys, "stdin", redirected)
        assert cause in run(line, status=2).err
    assert listing() == before


@pytest.mark.parametrize(("module", "name"), [(tempfile, "TemporaryFile"), (os, "scandir")])
def test_a_place_without_access_is_named(run, parts, no_fit, monkeypatch, module, name):
    def refuse(*_, **__):  # root may do anything, so the system's answer is imitated
        raise PermissionError(errno.EACCES, "Permission denied")

    with monkeypatch.context() as patch:
        patch.setattr(module, name, refuse)
        assert "denied" in run("fill parts", status=2).err


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="no such device")
def test_a_full_standard_output_is_one_message(tmp_path):
    code = "from kernfill import cli; from kernfill.cli import destinations as d; import sys\n"
    code += "cli.kernfill.main = lambda *a, **k: d.write('-', b'x'); sys.exit(cli.main())"
    with Path("/dev/full").open("w") as full:
        done = subprocess.run([sys.executable, "-c", code], stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 2 and done.stderr.count(b"\n") == 1 and b"disk is full" in done.stderr


@pytest.mark.skipif(not hasattr(signal, "SIGHUP"), reason="no such signal")
def test_draws_cut_short_by_a_hangup_leave_the_old_folder(run, monkeypatch, request):
    inherited = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # under nohup it is ignored
    request.addfinalizer(lambda: signal.signal(signal.SIGHUP, inherited))
    run(f"fill survey.csv --draws 3 {QUICK}")
    before, calls, filled = listing(), [], SourceSheet.filled

    def hang_up(sheet, fills):
        calls.append(sheet)
        if len(calls) % 2 == 0:
            signal.raise_signal(signal.SIGHUP)
        return filled(sheet, fills)

    monkeypatch.setattr(SourceSheet, "filled", hang_up)
    for output in ("survey.draws", "new"):
        run(f"fill survey.csv --draws 3 --seed 5 -o {output} {QUICK}", status=130)
    assert listing() == before and not Path("new").exists() and not list(Path().rglob("*.partial"))


def test_a_partitioned_folder_is_filled_with_its_keys(run, parts):
    assert "site" in run(f"fill parts {QUICK}").err
    names = [
        sorted(path.relative_to(top) for path in Path(top).rglob("*"))
        for top in ("parts", "parts.filled")
    ]
    before, after = pd.read_parquet("parts"), pd.read_parquet("parts.filled")
    assert names[0] == names[1] and not after.isna().any(axis=None)
    pd.testing.assert_frame_equal(after.where(before.notna()), before)


def test_users_text_stays_text(run):
    frame = pd.read_csv("survey.csv").rename(columns={"height": "=2+2", "group": "\x1b[2Jg"})
    frame["\x1b[2Jg"] = "@\x1b[31m" + frame["\x1b[2Jg"]
    frame.to_csv("markup.csv", index=False)
    lines = (f"fill markup.csv --cells cells.csv {QUICK}", "inspect markup.csv")
    printed = [*map(run, lines), run("fill markup.csv --ignore \x1b[3J", status=2)]
    cells = Path("cells.csv").read_text()
    assert "\x1b" not in "".join(own.out + own.err for own in printed) + cells
    assert ",'=2+2," in cells and ",'@\\x1b[31m" in cells


def test_blank_rows_change_no_other_fill(run):
    lines = Path("survey.csv").read_text().splitlines(keepends=True)
    blank = "," * lines[0].count(",") + "\n"
    Path("blank.csv").write_text("".join([*lines[:7], blank * 3, *lines[7:]]))
    plain, spaced = (run(f"fill {name}.csv -o - {QUICK}") for name in ("survey", "blank"))
    assert spaced.out.replace(blank * 3, "") == plain.out and "blank rows" in spaced.err


def test_an_absent_extra_is_named(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    monkeypatch.delitem(sys.modules, "kernfill.io.statistics.spss", raising=False)
    (tmp_path / "a.sav").write_bytes(b"$FL2")
    assert main(["inspect", str(tmp_path / "a.sav")]) == 2
    assert 'pip install "kernfill[readstat]"' in capsys.readouterr().err
