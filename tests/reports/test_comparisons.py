"""The page that compares runs, its estimates, and TensorBoard's log."""

import json
import shutil
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
from bs4 import BeautifulSoup
from helpers import IN_PROCESS, as_flags, rows
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx  # noqa: PT013
from scipy import stats
from tensorboardX.proto.event_pb2 import Event
from toys import Constant

import epic_rl
from epic_rl.reports.groups import chance_of_beating, interquartile_mean

MARKUP = "<img src=x onerror=alert(1)>$\\frac$"
SAMPLES = st.lists(st.integers(0, 5), min_size=1, max_size=6)


def test_the_interquartile_mean_drops_a_quarter_at_each_end():
    assert interquartile_mean([[-900, 1, 2, 3], [4, 5, 6, 900]]).value == 3.5
    assert interquartile_mean([[7]]) == (7, None, None)


@settings(max_examples=20)
@given(SAMPLES, SAMPLES)
def test_the_chance_of_winning_is_the_mann_whitney_statistic(one, other):
    expected = stats.mannwhitneyu(one, other, method="asymptotic").statistic / len(one) / len(other)
    assert chance_of_beating([(one, other)]).value == approx(expected)
    assert chance_of_beating([(one, other), ([1], [0])]).value == approx((expected + 1) / 2)


def test_the_intervals_cover_a_known_truth():
    rng = np.random.default_rng(0)
    _, low, high = interquartile_mean([rng.normal(3, 1, (300, 20))], resamples=400)
    assert 0.89 < np.mean((np.array(low) < 3) & (np.array(high) > 3)) < 0.99
    _, low, high = chance_of_beating([(rng.normal(1, 1, (40, 15)), rng.normal(0, 1, (40, 15)))])
    truth = stats.norm.cdf(2**-0.5)
    assert np.mean((np.array(low) < truth) & (truth < np.array(high))) > 0.82


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Two budgets with two seeds each on one family, and a run on another. None has its own report."""
    folder = tmp_path_factory.mktemp("runs")
    grid = [(MARKUP, 5, 0), (MARKUP, 5, 1), (MARKUP, 10, 0), (MARKUP, 10, 1), ("plain", 5, 0)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("epic_rl.reports.page.write_report", lambda folder, result: None)
        for label, tasks, seed in grid:
            family = {"factory": Constant, "horizon": 1, "return_range": [0, 1]}
            family["parameters"] = {"pays": {"uniform": [0, 1]}, "label": label}
            out = folder / f"{label[1]}{tasks}-{seed}"
            epic_rl.train({"family": family}, tasks=tasks, seed=seed, settings=IN_PROCESS, out=out)
    return folder


@pytest.fixture
def runs(trained):
    return shutil.copytree(trained, Path("runs"))


@pytest.mark.draws
@pytest.mark.slow
def test_runs_are_grouped_by_what_differs_and_weak_evidence_is_flagged(epic, runs):
    shutil.copytree(runs / "i5-0", runs / "z-copy")
    shutil.copytree(runs / "i5-1", runs / "z-unfinished", ignore=lambda *_: ["result.json"])
    done = epic("report", runs, runs / "i5-1", "--out", "new/page.html", "--json").json
    long, short, other = done["standings"]
    assert (long["method"], short["method"], other["method"]) == ("epic (tasks=10)", "epic (tasks=5)", "epic")
    assert short["family"] == f"toys:Constant (parameters.label={MARKUP})"
    results = [json.loads((runs / f"i5-{seed}" / "result.json").read_text()) for seed in (0, 1)]
    returns = sorted(result["heldout_return"] for result in results)
    assert list(short["heldout_return"].values()) == approx([np.mean(returns), *returns])
    assert short["heldout_lower"] == min(result["certificates"]["heldout"]["lower"] for result in results)
    assert [contest["chance"]["value"] for contest in done["contests"]] == [0.5]
    for words in ("Too few seeds", "Unequal budgets", "unfinished are left out (1)", "seed are left out (1)"):
        assert words in " ".join(done["warnings"])
    assert (
        sorted(file.read_bytes()[:4] for file in Path("new/page-figures").iterdir())
        == [b"%PDF"] * 2 + [b"<?xm"] * 2
    )
    headings = [cell.text for cell in BeautifulSoup(Path("new/page.html").read_text(), "html.parser")("th")]
    assert {"Held-out", "PAC-Bayes", "Lifetime"} <= set(headings)
    for bad in (["nowhere"], [runs / "z-unfinished"], [runs, "--out", runs / "i5-0" / "report.html"]):
        assert epic("report", *bad).returncode == 2


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
@pytest.mark.draws
@pytest.mark.slow
def test_a_browser_with_no_network_shows_the_figures_and_markup_as_text(runs, tmp_path):
    epic_rl.report(runs, out="page.html")
    epic_rl.resume(runs / "i5-0")
    probe = (
        "<script>onload = () => document.title = [...document.images].map(i => i.naturalWidth > 0)</script>"
    )
    for source, count in (("page.html", 2), (runs / "i5-0" / "report.html", 3)):
        Path("probed.html").write_text(Path(source).read_text() + probe)
        flags = [
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--disable-background-networking",
            "--no-first-run",
        ]
        flags += ["--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server", "--enable-logging=stderr"]
        flags += [
            f"--user-data-dir={tmp_path / 'profile'}",
            "--dump-dom",
            (tmp_path / "probed.html").as_uri(),
        ]
        done = subprocess.run(["chromium", *flags], capture_output=True, text=True, timeout=120)
        page = BeautifulSoup(done.stdout, "html.parser")
        assert page.title.text == ",".join(["true"] * count)
        assert "<img src=x onerror=alert(1)>" in page.body.text
        assert "CONSOLE" not in done.stderr


@pytest.mark.slow
def test_tensorboard_gets_each_block(epic, toy_family):
    epic("train", toy_family("Echo"), "--tasks", 15, *as_flags(IN_PROCESS), "--tensorboard", "--out", "run")
    (file,) = Path("run/tensorboard").iterdir()
    content, logged = file.read_bytes(), {}
    while content:
        (length,) = struct.unpack_from("<Q", content)
        event, content = Event.FromString(content[12 : 12 + length]), content[16 + length :]
        logged.update((event.step, v.simple_value) for v in event.summary.value if v.tag == "return")
    assert logged == approx(
        {int(row["env_steps"]): float(row["return"]) for row in rows("run", "blocks.csv")}
    )
