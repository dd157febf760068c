"""The lifelong measures, on cases worked out by hand."""

import pytest
from helpers import IN_PROCESS, REPEATABLE, contents

import epic_rl
from epic_rl.certificates.scores import ReturnRange
from epic_rl.training.measures import Probe, lifelong_measures


def test_three_probes_with_negative_returns():
    probes = (
        Probe(0, first=-90, during=-60, scratch_first=-90, scratch_during=-60, row=(-20,)),
        Probe(5, first=-50, during=-30, scratch_first=-80, scratch_during=-70, row=(-35, -10)),
        Probe(9, first=-40, during=-25, scratch_first=-100, scratch_during=-45, row=(-50, -4, -15)),
    )
    summary = lifelong_measures(probes, ReturnRange(-200, 0))
    assert summary["jump_start"] == (0 + 30 + 60) / 3
    assert summary["forward_transfer"] == (0 + 40 + 20) / 3 / 200
    assert summary["forgetting"] == (30 - 6) / 2
    assert lifelong_measures(probes[:1], None)["forgetting"] is None
    assert Probe.from_array(probes[2].to_array()) == probes[2]


@pytest.mark.slow
def test_where_actions_do_not_matter_nothing_transfers_and_the_steps_are_evaluation(toy_family):
    family = toy_family("Constant", "[family.parameters]\npays = { cycle = [0.25, 0.5, 0.75] }")
    result = epic_rl.train(family, tasks=3, memory=1, draws=2, settings=IN_PROCESS)
    measures = result["measures"]
    assert measures["matrix"] == [[0.25], [0.25, 0.5], [0.25, 0.5, 0.75]]
    assert [measures[name] for name in ("jump_start", "forward_transfer", "forgetting")] == [0, 0, 0]
    # Six cells of the matrix, three controls of two draws, and ten held-out tasks.
    assert (result["env_steps"], result["evaluation_steps"]) == (6, 6 + 6 + 10)


@pytest.mark.parametrize(("second_arm", "forgetting", "jump_start"), [(0, 0, 2.5), (1, 10, -2.5)])
@pytest.mark.learns
@pytest.mark.slow
def test_an_opposite_task_overwrites_the_first(toy_family, second_arm, forgetting, jump_start):
    """An untrained policy earns 5, and a trained one 10 on its own arm and 0 on the other."""
    family = toy_family(
        "HiddenArm", f"[family.parameters]\narm = {{ cycle = [0, {second_arm}] }}", 10, "[0, 10]"
    )
    learner = {
        "policy.kind": "linear",
        "learner.learning_rate": 0.03,
        "learner.final_learning_share": 1,
        "learner.discount": 0,
    }
    settings = (
        IN_PROCESS
        | learner
        | {"train.task_steps": 4000, "learner.entropy_weight": 0.7, "measures.episodes": 20}
    )
    measures = epic_rl.train(family, tasks=2, draws=20, settings=settings)["measures"]
    assert (measures["forgetting"], measures["jump_start"]) == pytest.approx((forgetting, jump_start), abs=1)
    assert measures["forward_transfer"] * jump_start > 0


@pytest.mark.slow
def test_measuring_does_not_change_what_is_learned(toy_family):
    for probes in (0, 4):
        epic_rl.train(
            toy_family("Echo"), tasks=20, out=f"{probes}", settings=IN_PROCESS | {"measures.probes": probes}
        )
    assert contents("0", REPEATABLE[:-1]) == contents("4", REPEATABLE[:-1])
