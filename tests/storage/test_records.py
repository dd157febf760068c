"""A saved certificate: its files, its page, playing an episode again, and monitoring."""

import errno
import json
import re
import shlex
import shutil
from html import unescape
from pathlib import Path

import numpy as np
import pytest
from helpers import FIXTURES, IN_PROCESS, contents, rows

import epic_rl
from epic_rl.config.resolution import resolve
from epic_rl.envs.loading import load_family
from epic_rl.files import drafts
from epic_rl.storage.records import Record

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


def certify_returns(out="record"):
    return epic_rl.certify_returns([row / 10 for row in range(30)], (0, 5), fail_below=1, out=out)


def test_neither_a_record_nor_a_users_file_is_overwritten(family):
    certify_returns()
    Path("mine").mkdir()
    Path("mine/episodes.csv").write_text("my own work")
    for folder in ("record", "mine"):
        before = contents(folder)
        with pytest.raises(epic_rl.InputError, match="never overwritten"):
            epic_rl.certify("pid:slow", family=family, out=folder)
        assert contents(folder) == before


@pytest.mark.parametrize("failing", ["report.html", "episodes.csv", "certificate.json"])
def test_a_full_disk_names_the_file_and_leaves_no_record(monkeypatch, failing):
    def write(path, content):
        if path.name == failing:
            raise OSError(errno.ENOSPC, "No space left on device")
        path.write_bytes(content)

    with monkeypatch.context() as patch:
        patch.setattr(drafts, "write_atomically", write)
        with pytest.raises(OSError, match=f"record/{failing}"):
            certify_returns()
    assert not Path("record").exists()
    certify_returns()
    assert contents("record").keys() == {"certificate.json", "episodes.csv", "report.html", "versions.json"}


def test_a_folder_that_a_kill_left_half_written_takes_the_same_command(monkeypatch):
    def move(source, target):
        if target == Path("record/certificate.json"):
            shutil.copytree("record", "killed")
        source.replace(target)

    monkeypatch.setattr(drafts, "rename_durably", move)
    certify_returns()
    assert Path("killed/episodes.csv").exists()
    certify_returns("killed")
    assert contents("killed").keys() == contents("record").keys()


def test_a_second_certify_is_refused_while_the_first_plays_and_may_follow_its_interruption(family):
    def second_then_ctrl_c(progress):
        with pytest.raises(epic_rl.InputError, match="Another process"):
            certify_returns()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        epic_rl.certify("pid:slow", family=family, tasks=4, out="record", on_progress=second_then_ctrl_c)
    assert certify_returns()["record"] == "record"


@pytest.mark.parametrize("group", ["", 'group = "unit"'])
def test_a_record_holds_only_the_columns_that_were_used_and_gives_the_same_tasks(toy_family, group):
    labels = ["-steel", 'a ""big"", old one', "007", "鋼"]
    lines = [f'Client {row // 3};unit {row // 2};1,{row:02}5;"{labels[row % 4]}"' for row in range(24)]
    sheet = ["Our fleet", "", "customer;unit;pays;label", *lines[:9], "", *lines[9:]]
    Path("fleet.csv").write_text("\n".join(sheet), encoding="utf-8")
    ignored = ["customer"] if group else ["customer", "unit"]
    settings = f'table = "fleet.csv"\nholdout = 0.5\nignore_columns = {ignored}\n{group}'
    family = toy_family("Constant", f"{settings}\n[train]\nworkers = 0", return_range="[0, 2]")
    epic_rl.certify(lambda observation: 0, family=family, episodes=1, out="record")

    assert not [name for name, content in contents("record").items() if b"Client" in content]
    assert (b"unit 1" in Path("record/family-table.csv").read_bytes()) == bool(group)
    original = load_family(resolve(family, {})[0].family)
    copied = load_family(Record(Path("record")).folder.read_config().family)
    assert (copied.table.columns, copied.table.rows) == (original.table.columns, original.table.rows)
    assert copied.held_out.machines == original.held_out.machines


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
def test_a_damaged_record_is_named(epic, edit, message):
    certify_returns()
    Path("record/certificate.json").write_text(edit(Path("record/certificate.json").read_text()))
    done = monitored(epic, "return", ["-1"])
    assert (done.returncode, message in done.stderr) == (2, True)


@pytest.mark.slow
def test_a_record_of_format_1_still_monitors_and_plays():
    stored = FIXTURES / "format-1" / "record"
    assert epic_rl.monitor(stored, returns=[0] * 50)["alarm_at"] == 8
    played = epic_rl.play(stored, episode=2, video="x.gif")
    assert played["return"] == played["recorded_return"]


def test_a_doubt_about_a_logs_column_keeps_its_labels_out_of_the_record():
    Path("log.csv").write_text(
        "customer,return\n" + "".join(f"Client {row % 9},{row}\n" for row in range(30))
    )
    epic_rl.certify_returns("log.csv", (0, 30), out="record")
    assert "'customer', as in rows 2 and 11" in Path("record/certificate.json").read_text()
    assert not [name for name, content in contents("record").items() if b"Client" in content]
