"""Held-out rows of a table of machines."""

from pathlib import Path

import numpy as np
import pytest
from helpers import IN_PROCESS, rows

import epic_rl
from epic_rl.certificates.heldout import mean_lower

TINY = IN_PROCESS | {"policy.hidden": [4], "train.tasks": 60, "measures.probes": 0, "certificate.tasks": 200}


@pytest.fixture
def fleet(toy_family):
    def write(holdout="holdout = 0.25", machines=40, least=0.5):
        Path(f"fleet{machines}.csv").write_text(
            "pays\n" + "".join(f"{least + n / 100}\n" for n in range(machines))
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
    assert lower("all.onnx", fleet("holdout = 1", machines=9)) is None
    assert lower("all.onnx", fleet("holdout = 1", machines=9, least=0.1)) is not None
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
