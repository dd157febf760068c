"""A saved certificate: its files, its page, playing an episode again, and monitoring."""

import json
import re
import shlex
import shutil
from html import unescape
from pathlib import Path

import numpy as np
import pytest
from helpers import FIXTURES, IN_PROCESS, rows

import epic_rl

FAMILY = """[family.parameters]
gain = { uniform = [0.5, 1.5] }
[requirement]
return_at_least = -2
failure_at_most = 0.5
fail_cost_above = 0
"""


@pytest.fixture
def family(toy_family):
    Path("pid.py").write_text("def slow(observation): return -observation / 20")
    return toy_family("Shown", FAMILY, horizon=3, return_range="[-3, 0]")


@pytest.fixture
def record(family):
    return epic_rl.certify("pid:slow", family=family, tasks=200, out="record")


@pytest.mark.draws
@pytest.mark.slow
def test_the_record_holds_the_result_its_episodes_and_a_page_in_order(record):
    stored, episodes = json.loads(Path("record/certificate.json").read_text()), rows("record", "episodes.csv")
    assert all(stored[key] == record[key] for key in record.keys() - {"record"})
    assert np.mean([float(row["return"]) for row in episodes]) == pytest.approx(record["mean_return"])
    assert [row["failed"] == "1" for row in episodes] == [float(row["cost"]) > 0 for row in episodes]
    assert sum(row["failed"] == "1" for row in episodes) == record["certificates"]["failure"]["failures"] > 0
    page = unescape(Path("record/report.html").read_text())
    worst = min(episodes, key=lambda row: (row["failed"] == "0", float(row["return"])))["episode"]
    order = [
        "PASS",
        "at least -2",
        record["controller"]["code"],
        "Return against gain",
        f"--episode {worst} ",
    ]
    places = [page.index(each) for each in (*order, record["certificates"]["failure"]["statement"])]
    assert places == sorted(places)
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)"', page))


def test_a_record_is_never_overwritten(record, family):
    with pytest.raises(epic_rl.InputError, match="never overwritten"):
        epic_rl.certify("pid:slow", family=family, out="record")


@pytest.mark.parametrize("kind", ["run", "onnx", "code"])
@pytest.mark.slow
def test_the_pages_command_plays_the_episode_again_without_the_run(epic, family, kind):
    if kind != "code":
        epic_rl.train(
            family, tasks=5, settings=IN_PROCESS | {"policy.hidden": [4], "measures.probes": 0}, out="run"
        )
        epic_rl.export("run", onnx="run/it.onnx")
    policy = {"run": "run", "onnx": "run/it.onnx", "code": "pid:slow"}[kind]
    epic_rl.certify(policy, family=family, tasks=12, seed=4, task={"gain": 2.0}, out="my record")
    shutil.rmtree("run", ignore_errors=True)
    command = re.search("<code>epic (.*?)</code>", unescape(Path("my record/report.html").read_text()))[1]
    played = epic(*shlex.split(command), "--json").json
    row = rows("my record", "episodes.csv")[int(shlex.split(command)[3])]
    assert played["return"] == played["recorded_return"] == float(row["return"])
    assert (played["task"], Path(played["video"]).exists()) == ({"gain": 2.0}, True)
    assert "There is no episode 12" in epic("play", "my record", "--episode", 12, "--video", "x.gif").stderr


def test_labels_stay_text_in_the_page_and_the_sheet():
    labels = ["<script>", "=1+1", "<script>", *range(20)]
    epic_rl.certify_returns([1, 2, "broken", *[4] * 20], (0, 5), group=labels, out="record")
    assert "<script>" not in Path("record/report.html").read_text()
    assert [(row["machine"], row["return"]) for row in rows("record", "episodes.csv")][1:3] == [
        ("'=1+1", "2.0"),
        ("<script>", "broken"),
    ]
    assert epic_rl.monitor("record", returns=[5] * 9)["alarm_at"] is None
    with pytest.raises(epic_rl.InputError, match="cannot be played again"):
        epic_rl.play("record", episode=0, video="x.gif")


def monitored(epic, header, lines, *flags):
    Path("log.csv").write_text("\n".join([header, *lines]))
    return epic("monitor", "record", "--returns", "log.csv", *flags, "--json")


def test_the_monitor_is_silent_on_the_certified_episodes(epic, record):
    calm = epic("monitor", "record", "--returns", "record/episodes.csv", "--json")
    assert (calm.returncode, list(calm.json["alarms"])) == (0, ["heldout", "failure"])


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text[:99], "damaged"),
        (lambda text: text.replace('"upper"', '"lower"'), "damaged"),
        (lambda text: text.replace('"format": 1', '"format": 99'), "Upgrade"),
    ],
)
def test_a_damaged_record_is_named(epic, record, edit, message):
    Path("record/certificate.json").write_text(edit(Path("record/certificate.json").read_text()))
    done = monitored(epic, "return", ["-1"])
    assert (done.returncode, message in done.stderr) == (2, True)


@pytest.mark.slow
def test_a_record_of_format_1_still_monitors_and_plays():
    stored = FIXTURES / "format-1" / "record"
    assert epic_rl.monitor(stored, returns=[0] * 50)["alarm_at"] == 8
    played = epic_rl.play(stored, episode=2, video="x.gif")
    assert played["return"] == played["recorded_return"]
