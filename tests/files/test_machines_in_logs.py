"""Logs with many episodes for each machine, and hardware trials in pairs."""

from pathlib import Path

import numpy as np
import pytest
from logs import log_of

import epic_rl
from epic_rl.certificates.heldout import order_free_mean_lower

ROWS = np.arange(240)
GOOD = np.random.default_rng(0).uniform(30, 36, len(ROWS)).round(2)
LOG = "Machine,return\n" + "".join(f"m{index % 30},{index % 30 + index // 30}\n" for index in range(75))


def certified(epic, text, *flags):
    Path("log.csv").write_text(text, "utf-8")
    return epic("certify", "--returns", "log.csv", "--range", 0, 40, *flags, "--json")


def test_a_machine_is_one_sample_however_it_is_spelled(epic):
    means = np.arange(30) + np.where(np.arange(30) < 15, 1, 0.5)
    for text in (LOG, LOG.replace("m7,8", " Ｍ-07 ,8"), "Trial log\n\n" + LOG.replace(",", ";")):
        found = certified(epic, text, "--group", "machine").json
        assert (found["tasks"], found["episodes"], found["warnings"]) == (30, 75, [])
        assert found["mean_return"] == pytest.approx(means.mean())
        assert found["certificates"]["heldout"]["lower"] == pytest.approx(
            40 * order_free_mean_lower(means / 40, 0.05)
        )


def test_the_share_counts_only_machines_that_prove_themselves():
    returns = np.repeat([1.0] * 28 + [0.52, 0.0], 20)
    found = epic_rl.certify_returns(returns, (0, 1), group=np.arange(30).repeat(20), good_return=0.5)
    assert found["certificates"]["good_share"]["lower"] == pytest.approx(0.78297106)


def test_a_trial_in_two_columns_is_compared_row_by_row(epic):
    text = "task,Old,New\n" + "".join(f"{n},{n % 30},{n % 30 + 5}\n" for n in range(90))
    done = certified(epic, text, "--column", "new", "--against", "old")
    assert (done.returncode, done.json["certificates"]["improvement"]["measured"]) == (0, pytest.approx(5))


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("id,return\n1,5\n2,6\n3,9\n", "--group id", "Each group has one return"),
        ("id,return\na,5\na,6\n", "--group id", "one group"),
        ("id,return\na,5\n,6\na,3\nb,9\n", "--group id", "row 3"),
        ("id,return\na,5\nnan,6\na,3\nb,9\n", "--group id", "row 3"),
        ("id,return\na,5\na,6\nb,4\nTotal,15\n", "--group id", "summary"),
        (LOG, "--group machin", "Did you mean 'Machine'"),
        (LOG, "--group machine --cvar 0.1", "one episode for each"),
        (LOG, "--good-return 3", "needs --group"),
        (LOG, "--margin 3", "Add --against"),
        (LOG, "--against return", "of its own"),
        (LOG, "--until-decided", "needs something to decide"),
        ("new,old\n1,2\n3,\n", "--column new --against old", "unpaired"),
        ("new,old\n1,2\n,3\n", "--column new --against old", "unpaired"),
        ("new,old\n1,2\n3\n", "--column new --against old", "row 3"),
        ("new,old,broken\n1,2,0\n", "--column new --against old", "whose episode"),
    ],
)
def test_a_doubtful_file_is_refused(epic, text, flags, message):
    done = certified(epic, text, *flags.split())
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr


def test_sequences_of_different_lengths_are_unpaired():
    with pytest.raises(epic_rl.InputError, match="unpaired"):
        epic_rl.certify_returns([1, 2, 3], (0, 9), against=[1, 2])


def verdict_on(columns, **options):
    return epic_rl.certify_returns(log_of({"return": GOOD} | columns), (0, 40), require=25, **options)


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("serial_number", 1000 + ROWS % 4),
        ("tank", 1.0 * (ROWS % 4)),
        ("Prüfstand", [f"rig {'AB'[row % 2]}" for row in ROWS]),
        ("only_pump", ["P1"] * len(ROWS)),
        ("steps", [f"stair {row % 3}" for row in ROWS]),
        ("unit", [f"u{row}" for row in ROWS[:-1]] + ["U-007"]),
    ],
)
def test_labels_that_repeat_stop_the_pass_until_the_user_speaks(name, labels):
    columns = {f"sensor_{index}": GOOD / (index + 7) for index in range(5)} | {name: labels}
    stopped = verdict_on(columns)
    assert (stopped["verdict"], stopped["certificates"]["heldout"]["lower"]) == ("undecided", None)
    assert f"--group {name!r}" in stopped["unmet"][-1]
    assumed = verdict_on(columns, assume=[f"independent:{name.upper()}"])
    assert assumed["verdict"] == "pass"
    assert name.upper() in assumed["certificates"]["heldout"]["statement"]
    assert verdict_on(columns, assume=["independent:other"])["verdict"] == "undecided"


def test_measurements_that_repeat_and_labels_that_do_not_are_no_doubt():
    columns = {
        "episode": ROWS,
        "serial": [f"S{row}" for row in ROWS],
        "l": 200 - ROWS % 2,
        "Episode length": ROWS % 5,
        "truncated": ROWS % 2 == 0,
        "energy": ["NaN", *(0.5 * (ROWS[1:] % 9))],
        "notes": [""] * len(ROWS),
    }
    assert verdict_on(columns)["verdict"] == "pass"


def test_machines_that_share_a_label_are_a_doubt_too():
    machines = ROWS % 60
    fleet = {"machine": machines, "episode": ROWS // 60, "nickname": [f"n{each}" for each in machines]}
    assert verdict_on(fleet, group="machine")["verdict"] == "pass"
    shared = verdict_on(fleet | {"site": machines % 3}, group="machine")
    assert (shared["verdict"], len(shared["doubts"])) == ("undecided", 1)
    assert "'site'" in shared["doubts"][0]


def test_a_machine_with_no_digit_in_its_name_is_no_summary():
    names = np.array(["p1", "p2", "p3", "reserve"] * 20)
    for seed in range(20):
        returns = np.random.default_rng(seed).normal(30, 0.3, len(names)).round(2)
        log = log_of({"pump": names, "return": returns})
        assert epic_rl.certify_returns(log, (0, 40), group="pump")["episodes"] == len(names)
