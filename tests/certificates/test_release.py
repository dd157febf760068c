"""Verdicts on logs that grow: step logs, episodes that still run, and a staged release."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from logs import log_of

import epic_rl
from epic_rl.certificates.growing_log import USUAL_BETS, GrowingLog, bets_on_failures
from epic_rl.certificates.heldout import mixture_refutes

FAMILY = """
[family]
env = "Pendulum-v1"
horizon = 3
return_range = [0, 3]
[requirement]
return_at_least = 1.5
failure_at_most = 0.05
fail_cost_above = 0
"""


@pytest.fixture(autouse=True)
def _family_file(_in_scratch_folder):
    Path("family.toml").write_text(FAMILY)


def certified(columns, **options):
    return epic_rl.certify_returns(log_of(columns), family="family.toml", **options)


def arms(new, old, count=300, new_failures=0, old_failures=0):
    costs = [np.arange(count) < failures for failures in (new_failures, old_failures)]
    return {
        "controller": ["v2"] * count + ["v1"] * count,
        "return": [new] * count + [old] * count,
        "cost": 1 * np.concatenate(costs),
    }


def staged(columns, **options):
    return certified(columns, arm="controller", against="V1", **options)


def steps(lengths, costs=(), machines=None, episodes=None):
    rows = [
        (
            machines[index] if machines else index,
            episodes[index] if episodes else 0,
            step,
            0.5,
            1.0,
            int(index in costs),
        )
        for index, length in enumerate(lengths)
        for step in range(length)
    ]
    return dict(
        zip(
            ("machine", "episode", "step", "action_0", "reward", "cost"), zip(*rows, strict=True), strict=True
        )
    )


@pytest.mark.parametrize(
    ("columns", "options", "release"),
    [
        (arms(2.8, 2.0), {}, "widen"),
        (arms(2.8, 2.0, count=20), {}, "hold"),
        (arms(2.5, 2.5), {}, "hold"),
        (arms(2.5, 2.5), {"margin": 0.3}, "widen"),
        (arms(2.0, 2.8), {}, "roll back"),
        (arms(2.0, 2.8, old_failures=100), {}, "widen"),  # the old one returns more only by failing
        (arms(2.0, 2.8, old_failures=17), {}, "hold"),
        (arms(2.8, 2.0, new_failures=60), {}, "roll back"),
        (arms(1.2, 0.5), {}, "roll back"),
        (arms(2.8, 3.5), {"margin": 1.0}, "hold"),  # clipping hides the old one's lead
    ],
)
def test_the_release_follows_the_requirement_and_the_old_controller(columns, options, release):
    result = staged(columns, **options)
    assert result["release"] == release
    assert result["verdict"] == {"widen": "pass", "hold": "undecided", "roll back": "fail"}[release]
    assert bool(result["unmet"]) != result["passed"]


def test_the_command_prints_the_release_and_keeps_a_record(epic):
    flags = ["--family", "family.toml", "--arm", "controller", "--against", "v1"]
    done = epic("certify", "--returns", log_of(arms(2.8, 2.0)), *flags, "--out", "record")
    assert (done.returncode, "Release: WIDEN" in done.stdout) == (0, True)
    assert epic_rl.monitor("record", returns=log_of({"return": [2.8] * 9, "cost": [0] * 9}))["passed"]
    done = epic("certify", "--returns", log_of({"controller": ["v1"], "return": [2], "cost": [0]}), *flags)
    assert (done.returncode, "Release: HOLD" in done.stdout) == (1, True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"arm": "controller"}, "--arm needs --against"),
        ({"arm": "controller", "against": "v3"}, "must name the old controller"),
        ({"arm": "site", "against": "a"}, "a column with two controllers"),
        ({"until_decided": True, "quantile": 0.1}, "need a finished log"),
    ],
)
def test_a_release_that_cannot_be_read_is_refused(options, message):
    with pytest.raises(epic_rl.InputError, match=message):
        certified(arms(2.8, 2.0, count=3) | {"site": list("abcabc")}, **options)


def test_failures_that_finish_first_do_not_roll_a_good_controller_back():
    first = {"return": [1.0] * 6, "cost": [1] * 6}
    assert certified(first)["verdict"] == "fail"
    assert "first to finish" in certified(first, until_decided=True)["doubts"][0]
    numbered = certified(first | {"episode": [9, 31, 77, 120, 160, 190]}, until_decided=True)
    assert (numbered["verdict"], numbered["running"]) == ("undecided", 184)
    marked = {"return": [1.0] * 6 + ["running"] * 194, "cost": [1] * 6 + [""] * 194}
    assert certified(marked, until_decided=True)["verdict"] == "undecided"
    assert certified(steps([3] * 6 + [2] * 194, costs=range(6)), until_decided=True)["verdict"] == "undecided"
    assert certified(steps([3] * 6 + [2] * 4, costs=range(6)), until_decided=True)["verdict"] == "fail"


def test_a_count_that_begins_far_up_is_refused_and_names_are_no_count():
    columns = {"return": [1.0] * 30, "cost": [1, 0] * 15}
    with pytest.raises(epic_rl.InputError, match="go from 5000 to 5029"):
        certified(columns | {"episode": range(5000, 5030)}, until_decided=True)
    named = columns | {"episode": [f"e{number}" for number in range(5000, 5030)]}
    assert certified(named, until_decided=True)["verdict"] == "fail"


def test_episodes_that_still_run_may_yet_fail_unless_they_started_last():
    assert certified(steps([3] * 200), until_decided=True)["verdict"] == "pass"
    assert certified(steps([3] * 200 + [1] * 30), until_decided=True)["verdict"] == "undecided"
    numbers = list(range(230))
    assert certified(steps([3] * 200 + [1] * 30, episodes=numbers), until_decided=True)["verdict"] == "pass"
    assert (
        certified(steps([1] * 30 + [3] * 200, episodes=numbers), until_decided=True)["verdict"] == "undecided"
    )


def test_one_machines_many_rows_are_one_sample():
    machines = [index % 4 for index in range(400)]
    columns = steps([3] * 400, machines=machines, episodes=[index // 4 for index in range(400)])
    for options in ({}, {"until_decided": True}):
        result = certified(columns, **options)
        assert (result["verdict"], result["tasks"], result["episodes"]) == ("undecided", 4, 400)
    one_dud = [index for index in range(400) if machines[index] == 0]
    columns = steps([3] * 400, one_dud, machines, [index // 4 for index in range(400)])
    assert certified(columns, until_decided=True)["verdict"] == "undecided"


def test_a_step_logs_other_labels_and_its_only_machine_raise_a_doubt():
    columns = steps([3] * 200) | {"weather": [0.1, 0.2, 0.3] * 200, "note": ["start", "", "end"] * 200}
    assert certified(columns)["verdict"] == "pass"
    columns["serial"] = ["T-1"] * 300 + ["T-2"] * 300
    assert "the column 'serial'" in certified(columns)["doubts"][0]
    assert certified(columns, assume=["independent:serial"])["verdict"] == "pass"
    one_machine = certified(steps([3] * 200, machines=[7] * 200, episodes=range(200)))
    assert (one_machine["verdict"], "the column 'machine'" in one_machine["doubts"][0]) == ("undecided", True)


def test_an_episode_with_a_gap_or_an_early_stop_is_broken():
    columns = steps([3, 2, 3, 3], machines=[0, 0, 0, 0], episodes=[0, 1, 2, 3])
    alone = {"assume": ["independent:machine"]}
    assert certified(columns, **alone)["certificates"]["heldout"]["broken"] == 1
    assert certified(columns, until_decided=True)["certificates"]["heldout"]["broken"] == 1
    columns["step"] = (0, 1, 4, *columns["step"][3:])
    assert certified(columns, **alone)["certificates"]["heldout"]["broken"] == 2


def test_a_step_log_that_hides_episodes_is_refused():
    with pytest.raises(epic_rl.InputError, match=r"runs past family\.horizon \(3\)"):
        certified(steps([3, 6]))
    with pytest.raises(epic_rl.InputError, match="skips from 2 to 4"):
        certified(steps([3] * 6, machines=[0] * 6, episodes=[0, 1, 2, 4, 5, 6]))
    cut = steps([2] * 200) | {"truncated": [0, 1] * 200}
    assert "less time to fail" in certified(cut)["doubts"][0]


def test_the_family_gives_the_range_the_requirement_and_delta():
    Path("family.toml").write_text(FAMILY + "[certificate]\ndelta = 0.01\n")
    columns = {"return": [2.0] * 200, "cost": [0] * 200}
    flags = {"require": 1.5, "require_failure": 0.05, "fail_cost_above": 0, "delta": 0.01}
    assert certified(columns) == epic_rl.certify_returns("log.csv", (0, 3), **flags)
    assert certified(columns, require=2.5)["verdict"] == "fail"


@given(st.lists(st.floats(0, 1), min_size=1, max_size=40), st.floats(0.01, 0.99))
def test_a_finished_log_of_episodes_gives_the_order_free_test(scores, mean):
    count = len(scores)
    log = GrowingLog(
        np.arange(count), np.zeros(count, int), count, is_ordered=False, has_machines=False, running=0
    )
    assert log.refutes(np.array(scores), 0.05)(mean) == mixture_refutes(np.array(scores), 0.05)(mean)


@given(st.floats(1e-6, 0.99))
def test_the_bets_stake_one_coin_and_never_lose_it_all(limit):
    for bets in (USUAL_BETS, bets_on_failures(limit)):
        assert np.exp(bets.log_weights).sum() == pytest.approx(1)
        assert ((bets.sizes > 0) & (bets.sizes < 1)).all()
