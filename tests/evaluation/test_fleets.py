"""Fleets: logs with many episodes a machine, hardware trials in pairs, and held-out rows of a table."""

from pathlib import Path

import numpy as np
import pytest
from helpers import IN_PROCESS, rows

import epic_rl
from epic_rl.certificates.heldout import mean_lower, order_free_mean_lower

TINY = IN_PROCESS | {"policy.hidden": [4], "train.tasks": 60, "measures.probes": 0, "certificate.tasks": 200}
LOG = "Machine,return\n" + "".join(f"m{index % 30},{index % 30 + index // 30}\n" for index in range(75))


def certified(epic, text, *flags):
    Path("log.csv").write_text(text)
    return epic("certify", "--returns", "log.csv", "--range", 0, 40, *flags, "--json")


def test_a_machine_is_one_sample_however_it_is_spelled(epic):
    means = np.arange(30) + np.where(np.arange(30) < 15, 1, 0.5)
    for text in (LOG, LOG.replace("m7,8", " M7 ,8"), "Trial log\n\n" + LOG.replace(",", ";")):
        found = certified(epic, text, "--group", "machine").json
        assert (found["tasks"], found["episodes"], found["warnings"]) == (30, 75, [])
        assert found["mean_return"] == pytest.approx(means.mean())
        assert found["certificates"]["heldout"]["lower"] == pytest.approx(
            40 * order_free_mean_lower(means / 40, 0.05)
        )
    assert "--group 'Machine'" in certified(epic, LOG).json["warnings"][0]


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
        ("id,return\na,5\n,6\na,3\nb,4\n", "--group id", "row 3"),
        ("id,return\na,5\na,6\nb,4\nTotal,15\n", "--group id", "summary"),
        (LOG, "--group machin", "Did you mean 'Machine'"),
        (LOG, "--group machine --cvar 0.1", "one episode for each"),
        (LOG, "--good-return 3", "needs --group"),
        (LOG, "--margin 3", "Add --against"),
        (LOG, "--against return", "of its own"),
        (LOG, "--until-decided", "applies only"),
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


@pytest.fixture
def fleet(toy_family):
    def write(holdout="holdout = 0.25", machines=40):
        Path(f"fleet{machines}.csv").write_text(
            "pays\n" + "".join(f"{0.5 + n / 100}\n" for n in range(machines))
        )
        return toy_family("Constant", f"table = 'fleet{machines}.csv'\n{holdout}")

    return write


@pytest.mark.slow
def test_held_out_rows_are_never_trained_on_and_each_is_one_sample(fleet):
    result = epic_rl.train(
        fleet(), settings=TINY | {"train.tasks": 300, "certificate.episodes": 3}, out="run"
    )
    trained, held = ([float(row["pays"]) for row in rows("run", log)] for log in ("tasks.csv", "heldout.csv"))
    assert (len(set(trained)), len(set(held)), len({*trained, *held})) == (30, 10, 40)
    assert held == np.repeat(held[::3], 3).tolist() != sorted(held)
    certificate = result["certificates"]["heldout"]
    assert certificate["lower"] == pytest.approx(mean_lower(np.array(held[::3]), 0.05))
    assert "on a new machine" in certificate["statement"]
    again = epic_rl.certify("run", seed=9, episodes=2, good_return=0.01, out="record")
    assert (again["tasks"], again["episodes"]) == (10, 20)
    assert again["certificates"]["good_share"]["measured"] == 1
    for row in rows("record", "episodes.csv"):
        assert float(row["pays"]) == float(row["return"]) == 0.5 + (int(row["machine"]) - 2) / 100 in held


@pytest.mark.slow
def test_a_policy_that_may_have_met_the_held_out_rows_gets_no_certificate(fleet):
    epic_rl.train(fleet(""), settings=TINY, out="all")
    epic_rl.train(fleet(), settings=TINY, out="split")

    def lower(policy, family):
        return epic_rl.certify(policy, family=family, episodes=1)["certificates"]["heldout"]["lower"]

    for run, is_clean in (("all", False), ("split", True)):
        epic_rl.export(run, onnx=f"{run}.onnx")
        for policy in (run, f"{run}/policy.safetensors", f"{run}.onnx", epic_rl.load(run).mean()):
            assert (lower(policy, fleet()) is not None) == is_clean
            assert lower(policy, fleet(machines=41)) is lower(policy, fleet("holdout = 1")) is None
    assert lower("all", fleet("holdout = 1", machines=9)) is not None
    with pytest.raises(epic_rl.InputError, match="may have met"):
        epic_rl.train(fleet(), init="all", settings={"train.workers": 0})


@pytest.mark.parametrize(
    ("holdout", "message"),
    [
        ("holdout = 0.001", "cannot split"),
        ("holdout = 1", "no row to train on"),
        ("holdout = 0.5\ntable_order = 'sequential'", "at random"),
    ],
)
def test_a_useless_holdout_is_refused(fleet, holdout, message):
    with pytest.raises(epic_rl.InputError, match=message):
        epic_rl.train(fleet(holdout))
