import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

import kernfill as kf
from tests.samples import blanked, clans, ratings, survey

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
HOSTILE = "<script>document.title='owned'</script> $x_$"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.sources, self.text = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += re.sub(r"\s+", " ", data)


def report(data, folder, **options):
    path = folder / "report.html"
    kf.fit(data, effort="quick", **options).report(path)
    return path


@pytest.fixture(scope="module")
def table_report(tmp_path_factory):
    _, table = survey(300)
    table["income"] = table.income.mask(table.height > 175)
    table["group"] = table.group.replace("mid", HOSTILE)
    with pytest.warns(kf.KernfillWarning, match="stretches of height"):
        return report(table.rename(columns={"visits": HOSTILE}), tmp_path_factory.mktemp("report"))


def test_a_tables_page_is_whole_and_self_contained(table_report):
    page = Page(table_report.read_text())
    assert len(page.sources) == 3 and all(source.startswith("data:") for source in page.sources)
    for said in ("How good", "least certain", "How was the data read", "intervals held", "--draws"):
        assert said in page.text


def test_it_says_what_predicts_the_gaps_and_that_fills_extrapolate(table_report):
    text = Page(table_report.read_text()).text
    assert re.search(r"income[\d.%]+height: depending on it, from \d+% to 100%", text)
    assert re.search(r"Fills extrapolate in 1 column: income \(\d+%\)", text)


def test_markup_in_the_data_stays_text(table_report):
    page = Page(table_report.read_text())
    assert "script" not in page.tags and HOSTILE in page.text


@pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")
def test_a_browser_shows_it(table_report, tmp_path):
    quiet = (
        "--no-first-run --disable-background-networking --disable-component-update --disable-sync"
    )
    flags = ["--headless", "--disable-gpu", "--disable-quic", *quiet.split()]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    flags += [f"--user-data-dir={tmp_path / 'profile'}", "--window-size=1000,2400"]
    shot = tmp_path / "shot.png"
    command = [CHROMIUM, *flags, f"--screenshot={shot}", "--dump-dom", table_report.as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    assert "<title>The gaps in the data frame</title>" in shown
    pixels = np.rint(imread(shot)[..., :3] * 255)
    for colour in ((0x3B, 0x6E, 0xA5), (0xE0, 0x82, 0x14)):
        assert (pixels[900:] == colour).all(axis=2).sum() > 500


def test_the_page_of_a_large_table_stays_small(tmp_path):
    """More rows and columns than a figure shows. Square, it goes to the quick wide learner."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(210, 2)) @ rng.normal(size=(2, 210)))
    assert report(table.mask(rng.random(table.shape) < 0.2), tmp_path).stat().st_size < 300_000


def test_ratings_get_a_heat_map_also_from_a_saved_model(tmp_path):
    relation = kf.Relation(ratings()[1], keys=["user", "item"], value="stars")
    kf.fit(relation, effort="quick").save(tmp_path / "m.kf")
    kf.load(tmp_path / "m.kf").report(tmp_path / "report.html")
    assert "The 40 by 30 best-observed" in Page((tmp_path / "report.html").read_text()).text


@pytest.mark.parametrize(
    ("data", "description", "said"),
    [
        (clans(), {"keys": ["head", "tail", "term"], "absent": "zero"}, "the main layers"),
        (blanked(clans(), "term"), {"keys": ["head", "tail"], "value": "term"}, "White cells"),
    ],
)
def test_networks_are_drawn(tmp_path, data, description, said):
    relation = kf.Relation(data, same=["head", "tail"], **description)
    assert said in Page(report(relation, tmp_path).read_text()).text
