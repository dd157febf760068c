"""report.html."""

import re
from base64 import b64decode
from html import unescape
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import IN_PROCESS, rows

import epic_rl
from epic_rl.reports import figures
from epic_rl.storage.logs import read_log

pytestmark = pytest.mark.draws


@pytest.mark.slow
def test_the_page_is_self_contained_and_shows_its_figures_and_certificates(cartpole_run):
    page = Path(cartpole_run["run"], "report.html").read_text()
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)"', page))
    pictures = {alt: b64decode(svg) for svg, alt in re.findall(r'base64,([^"]*)" alt="([^"]*)"', page)}
    assert len(pictures) == 5
    assert {"Return against tasks seen", "Held-out return against pole_mass"} <= pictures.keys()
    assert all(ElementTree.fromstring(svg).tag.endswith("svg") for svg in pictures.values())
    for certificate in cartpole_run["certificates"].values():
        assert certificate["statement"] in unescape(page)
    assert "Forward transfer" in page


@pytest.mark.learns
def test_users_text_stays_text(toy_family):
    labels = ["<script>alert(1)</script>", "=1+1", "$\\\\frac$"]
    family = toy_family("Constant", f"[family.parameters]\nlabel = {{ choice = {labels} }}")
    run = epic_rl.train(family, tasks=20, settings=IN_PROCESS)["run"]
    page = Path(run, "report.html").read_text()
    assert "<script>" not in page
    assert "&lt;script&gt;" in page
    assert "'=1+1" in {row["label"] for row in rows(run)}


def test_a_long_log_is_sampled_evenly_and_a_short_one_is_read_whole():
    def tasks_read(count):
        Path("tasks.csv").write_text("task\n" + "".join(f"{task}\n" for task in range(count)))
        return [int(task) for task in read_log(Path("tasks.csv"))["task"]]

    assert tasks_read(20_000) == list(range(20_000))
    sample = tasks_read(200_000)
    assert 24_000 < len(sample) < 26_000
    assert sample == sorted(sample)
    assert abs(sum(task < 100_000 for task in sample) / len(sample) - 0.5) < 0.02
    assert abs(sum(task % 2 for task in sample) / len(sample) - 0.5) < 0.02


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("label", "is_text"), [("北京", True), ("Zürich", False)])
def test_a_label_that_our_font_lacks_is_left_to_the_readers_fonts(label, is_text):
    svg = figures.return_by_parameter("site", [label, "Oslo"], np.ones(2), np.zeros(2, bool))
    assert (label in [element.text for element in ElementTree.fromstring(svg).iter()]) == is_text
