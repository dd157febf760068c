"""Lives in phases: what is played when, what is measured, and what is certified."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import tomli_w
from bs4 import BeautifulSoup
from helpers import SUPPORT, column, contents, interrupted, rows
from stages import life, phase

import epic_rl
from epic_rl.config.resolution import resolve
from epic_rl.envs.phased_family import load_whole
from epic_rl.files.archive import read_archive

QUICK = {
    "train.workers": 0,
    "train.memory": 4,
    "train.draws": 8,
    "certificate.tasks": 50,
    "policy.hidden": [8],
}
QUICK |= {"learner.critic_hidden": [], "learner.max_updates": 8, "learner.learning_rate": 0.05}
ADAPTIVE = {"train.method": "epic-adaptive", "train.workers": 0, "train.memory": 10, "certificate.tasks": 20}
ADAPTIVE |= {
    "policy.hidden": [16],
    "policy.encoder_hidden": [8],
    "learner.critic_hidden": [16],
    "measures.probes": 0,
}
ADAPTIVE |= {
    "learner.minibatch": 32,
    "learner.warm_steps": 40,
    "learner.replay_steps": 200,
    "learner.kept_steps": 400,
}
ADAPTIVE |= {"learner.learning_rate": 0.01, "learner.critic_learning_rate": 0.01, "learner.discount": 0.0}
SEASONS = life(phase("winter", -0.8), phase("summer", 0.8), {"name": "winter", "tasks": 22})


def trained(family, settings=QUICK, out="run", **options):
    return epic_rl.train(family, settings=settings, out=out, **options)


@pytest.fixture(scope="module")
def seasons(tmp_path_factory):
    return trained(SEASONS, out=tmp_path_factory.mktemp("seasons") / "run")


def test_a_life_visits_its_phases_in_turn_and_no_block_straddles_two(seasons):
    played = rows(seasons["run"])
    assert [(row["phase"], row["target"]) for row in played] == [("0", "-0.8")] * 40 + [("1", "0.8")] * 40 + [
        ("0", "-0.8")
    ] * 22
    assert seasons["tasks"] == 102
    result = trained(life(phase("a", 0, tasks=5), phase("b", 0, steps=50)), QUICK | {"measures.probes": 0})
    assert [int(row["tasks"]) for row in rows("run", "blocks.csv")] == [4, 5, 9, 12]
    assert (result["env_steps"], result["finished"]) == (96, True)


@pytest.mark.learns
def test_every_phase_is_scored_at_the_end_of_each_and_forgetting_follows(seasons):
    measures = seasons["measures"]
    returns, successes = np.array(measures["returns"]), np.array(measures["successes"])
    assert (measures["phases"], measures["visits"]) == (["winter", "summer"], ["winter", "summer", "winter"])
    assert returns[0, 0] > 0.8 > 0.4 > returns[0, 1]
    assert returns[1, 1] > returns[0, 1] + 0.2
    for name, number in (("winter", 0), ("summer", 1)):
        again = epic_rl.evaluate(seasons["run"], phase=name, tasks=200)
        assert again["mean_return"] == pytest.approx(returns[-1, number], abs=0.12)
    for key, matrix in (("forgetting", returns), ("success_forgetting", successes)):
        assert measures[key] == pytest.approx((matrix[0, 0] - matrix[2, 0] + matrix[1, 1] - matrix[2, 1]) / 3)


def test_forward_transfer_compares_each_curve_with_a_fresh_learners(seasons):
    measures = seasons["measures"]
    own, fresh = (
        np.nanmean(np.array(measures[key], float), axis=1) for key in ("curves", "reference_curves")
    )
    assert (
        own[0]
        == fresh[0]
        == pytest.approx(np.mean([float(row["return"]) for row in rows(seasons["run"])[:40]]))
    )
    assert own[1] < fresh[1]
    assert measures["forward_transfer"] == pytest.approx(np.mean((own - fresh) / (1 - fresh)))


def test_a_stream_that_switches_is_measured_by_its_stretches():
    target = {"switch": [-0.8, 0.8, -0.8], "at": [42, 80]}
    family = {"family": life()["family"] | {"parameters": {"target": target}}}
    measures = trained(family, tasks=84)["measures"]
    assert measures["visits"] == ["from task 0", "from task 42", "from task 0"]
    assert measures["returns"][0][0] > measures["returns"][1][0]
    assert "jump_start" in measures
    assert "42" in [row["tasks"] for row in rows("run", "blocks.csv")]
    longer = epic_rl.resume("run", tasks=120)["measures"]
    assert longer["returns"][:2] == measures["returns"][:2]
    assert longer["returns"][2][0] > measures["returns"][2][0]


def test_one_statement_covers_all_phases_at_an_equal_share_of_delta(seasons):
    together = epic_rl.certify(seasons["run"], delta=0.1, fail_cost_above=0)["certificates"]
    apart = {
        name: epic_rl.certify(seasons["run"], phase=name, delta=0.05, fail_cost_above=0)
        for name in ("winter", "summer")
    }
    lowers = {name: result["certificates"]["heldout"]["lower"] for name, result in apart.items()}
    assert {name: each["lower"] for name, each in together["retention"]["phases"].items()} == lowers
    assert together["retention"]["lower"] == min(lowers.values())
    assert together["failure"]["upper"] == max(
        each["certificates"]["failure"]["upper"] for each in apart.values()
    )
    assert together["retention"]["statement"].startswith("With 90% confidence, all of these hold together")
    assert together["heldout"]["lower"] is None
    assert seasons["certificates"]["retention"]["delta"] == 0.05


def test_a_requirement_must_hold_on_every_phase():
    family = life(phase("near", 0.0), phase("far", 1.0))

    def verdict(require, **options):
        return epic_rl.certify(lambda seen: [0.0], family=family, require=require, **options)

    assert (verdict(0.4)["verdict"], verdict(0.7, phase="near")["verdict"]) == ("pass", "pass")
    failed = verdict(0.7, out="record")
    assert failed["verdict"] == failed["certificates"]["retention"]["verdict"] == "fail"
    assert failed["unmet"][0].startswith("In the phase 'far'")
    assert {row["phase"] for row in rows("record", "episodes.csv")} == {"0", "1"}


def test_phases_may_be_environments_of_other_sizes():
    levers = {"name": "levers", "tasks": 40, "factory": "stages:Levers"}
    family = life(phase("dial", 0.5), levers, parameters={"pay": 1.0})
    whole = load_whole(resolve(family, {})[0].family)
    env = whole.phases["levers"].env_factory.build({"phase": 1})
    assert env.reset()[0].tolist() == [0, 1, 3, 4]
    assert env.step(np.array([0.0, 0.5], np.float32))[1] == 0.75
    assert whole.phases["dial"].env_factory.build({"phase": 0}).reset(seed=0)[0][1:].tolist() == [0, 0, 0]
    result = trained(family)
    assert result["measures"]["returns"][1][1] > 0.8
    assert result["measures"]["successes"][1][1] is None
    assert [row["target"] for row in rows("run")[39:41]] == ["0.5", ""]


@pytest.mark.parametrize(
    "other", [{"factory": "stages:Buttons", "parameters": {"count": 5}}, {"factory": "stages:Dial"}]
)
def test_a_discrete_phase_is_given_only_its_own_actions(other):
    few = {"name": "few", "tasks": 40, "factory": "stages:Buttons", "parameters": {"count": 2}}
    family = life(few, {"name": "other", "tasks": 4} | other)
    del family["family"]["factory"]
    assert trained(family, QUICK | {"measures.probes": 0})["measures"]["returns"][0][0] > 0.7


def test_a_phase_may_be_a_built_in_family():
    phases = [
        {"name": "pole", "tasks": 2, "base": "cartpole-uniform"},
        {"name": "swing", "tasks": 2, "env": "Pendulum-v1"},
    ]
    whole = load_whole(resolve({"family": {"phases": phases}}, {})[0].family)
    assert whole.phases["pole"].return_range == (0, 200)
    assert "cart_mass" in whole.phases["pole"].stream.names
    assert (whole.phases["swing"].horizon, whole.phases["swing"].stream.names) == (200, ["phase"])


@pytest.mark.learns
@pytest.mark.slow
def test_a_policy_that_is_told_its_phase_keeps_the_first_only_with_what_it_kept():
    family = life(phase("left", -0.6, tasks=300), phase("right", 0.6, tasks=300)) | {
        "policy": {"task_inputs": ["phase"], "infer": True}
    }
    kept = trained(family, ADAPTIVE)["measures"]["returns"]
    forgotten = trained(family, ADAPTIVE | {"learner.kept_steps": 0}, out="control")["measures"]["returns"]
    assert min(kept[1]) > 0.85
    assert kept[0][0] - kept[1][0] < 0.03 < forgotten[0][0] - forgotten[1][0]

    policy = epic_rl.load("run").mean()
    by_name, by_number = (
        policy.act([0.5], task={"phase": each}, reward=0, deterministic=True) for each in ("left", 1)
    )
    assert by_name[0] < -0.3 < 0.3 < by_number[0]
    with pytest.raises(epic_rl.InputError, match="Did you mean 'left'"):
        policy.act([0.5], task={"phase": "lefty"}, reward=0)
    exported = epic_rl.export("run", onnx="both.onnx")
    inputs = {name: np.zeros([1, *shape[1:]], np.float32) for name, shape in exported["inputs"].items()}
    action = onnxruntime.InferenceSession("both.onnx").run(
        ["action"], inputs | {"observation": np.float32([[0.5]])}
    )
    assert action[0][0] == pytest.approx(by_name, abs=1e-5)
    assert epic_rl.certify("both.onnx", family="run", tasks=100, require=0.7)["verdict"] == "pass"


@pytest.mark.parametrize(("target", "infers"), [(0.5, False), ({"uniform": [0, 1]}, True)])
def test_a_policy_that_is_told_its_phase_infers_only_if_something_else_varies(target, infers):
    family = life(phase("left", -0.5), phase("right", target)) | {"policy": {"task_inputs": ["phase"]}}
    assert resolve(family, {"train.method": "epic-adaptive"})[0].policy.infer is infers


@pytest.mark.learns
def test_a_phase_that_is_not_told_begins_with_random_actions_and_the_lifetime_certificate_says_so():
    family = life(phase("left", -0.9, tasks=300), phase("right", 0.9, tasks=300))
    result = trained(family, ADAPTIVE)
    returns = column("run", "return")
    # Random actions earn about 0.55 in either phase, and the first phase's own action 0.1 in the second.
    assert returns[250:300].mean() > 0.8
    assert returns[300:310].mean() > 0.35
    assert returns[300:360].mean() == pytest.approx(0.55, abs=0.1)
    assert "began with some episodes of random actions" in result["certificates"]["lifetime"]["statement"]


@pytest.mark.slow
def test_a_killed_life_resumes_to_the_same_bits_and_its_memory_stays_bounded():
    family = life(
        *(phase(name, target, steps=250) for name, target in zip("abca", (-0.5, 0.5, 0, -0.5), strict=True))
    )
    trained(family, ADAPTIVE, out="whole")
    interrupted(family, at=250, settings=ADAPTIVE, out="broken")

    def stop_in_mid_phase(progress):
        if progress.stage == "Training" and progress.done > 600:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        epic_rl.resume("broken", on_progress=stop_in_mid_phase)
    epic_rl.resume("broken")
    names = ["policy.safetensors", "tasks.csv", "result.json"]
    assert contents("broken", names) == contents("whole", names)
    state, _ = read_archive(Path("whole/checkpoint.safetensors"))
    assert set(state["learner/kept/phase"]) == {1, 2}
    assert len(state["learner/kept/phase"]) + len(state["learner/opening/left"]) <= 400


@pytest.mark.draws
@pytest.mark.slow
def test_the_commands_take_a_file_of_phases(epic):
    family = life(phase("<b>cold</b>", -0.5, tasks=8), phase("warm", 0.5, tasks=8))
    family["train"] = {"workers": 0, "memory": 4}
    Path("life.toml").write_text(tomli_w.dumps(family | {"certificate": {"tasks": 10}}))
    assert "Phase:        warm" in epic("check", "life.toml").stdout
    assert "Measures, on 2 phases" in epic("train", "life.toml", "--out", "run").stdout
    page = BeautifulSoup(Path("run/report.html").read_text(), "html.parser")
    assert "The success on each phase at the end of each" in [image["alt"] for image in page.find_all("img")]
    assert page.find("b") is None
    assert epic("certify", "run", "--phase", "warm", "--json").json["certificates"]["heldout"]["lower"] > 0
    assert (
        epic("evaluate", "run").returncode
        == epic("report", "run").returncode
        == epic("resume", "run").returncode
        == 0
    )
    for arguments, message in (
        (["certify", "run", "--phase", "worm"], "Did you mean 'warm'"),
        (["certify", "run", "--quantile", "0.1"], "--phase"),
        (["evaluate", "run", "--task", "target=0"], "--phase"),
        (["adapt", "run"], "has phases"),
        (["resume", "run", "--tasks", "99"], "as long as its phases"),
    ):
        done = epic(*arguments)
        assert (done.returncode, message in done.stderr) == (2, True), done.stderr


@pytest.mark.slow
def test_workers_play_each_phase_as_this_process_does(seasons):
    trained(SEASONS, QUICK | {"train.workers": 1})
    assert contents("run", ["tasks.csv", "result.json"]) == contents(
        seasons["run"], ["tasks.csv", "result.json"]
    )


def test_an_edit_of_any_phases_code_is_noticed():
    Path("own.py").write_text("from stages import Dial\nclass Own(Dial): pass\n")
    family = life(phase("a", 0, tasks=4), {"name": "b", "tasks": 4, "factory": "own:Own", "search_path": "."})
    result = trained(family, QUICK | {"measures.probes": 0})
    assert any(name.endswith("own.py") for name in result["identity"]["files"])
    Path("own.py").write_text("from stages import Dial\nclass Own(Dial): 'edited'\n")
    assert "changed-code" in json.dumps(epic_rl.certify("run", require=0.1)["doubts"])
    assert str(SUPPORT) in Path("run/config.toml").read_text()


@pytest.mark.parametrize(
    ("phases", "settings", "message"),
    [
        ([{"name": "a"}], {}, "either tasks or steps"),
        ([{"name": "a", "tasks": 0}], {}, r"phases\[0\].tasks cannot be 0"),
        ([phase("a", 0), phase("a", 1)], {}, "comes again with other settings"),
        ([phase("a", 0) | {"horizen": 3}], {}, "Did you mean .*horizon"),
        ([phase("a", {"drift": [0, 1], "over": 9})], {}, "Split it into several phases"),
        ([phase("a", 0) | {"parameters": {"tarjet": 1}}], {}, "In the phase 'a': Unknown argument"),
        ([phase("a", 0)], {"train.tasks": 9}, "as long as its family.phases"),
        ([phase("a", 0)], {"train.lag": 1}, "train.lag cannot be used"),
        (["a"], {}, "family.phases cannot be"),
    ],
)
def test_phases_that_cannot_be_lived_are_refused(phases, settings, message):
    with pytest.raises(epic_rl.InputError, match=message):
        trained(life(*phases), QUICK | settings)
