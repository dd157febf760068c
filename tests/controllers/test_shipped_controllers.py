"""Certifying what ships: ONNX files, ours and plain, and the user's own code."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import IN_PROCESS
from onnx import TensorProto, helper, numpy_helper

import epic_rl

GAINS = "[family.parameters]\ngain = { uniform = [0.5, 1.5] }"
HERE = "\n[train]\nworkers = 0"
TINY = IN_PROCESS | {
    "policy.hidden": [8],
    "train.tasks": 5,
    "learner.critic_hidden": [8],
    "measures.probes": 0,
}
PID = """
import numpy as np

def halve(observation):
    return -observation / 2

def idle(observation):
    return np.zeros(1, np.float32)

class Integrator:
    total = 0

    def act(self, observation):
        self.total = self.total + observation
        return np.clip(-self.total / 2, -1, 1)

def two(observation, gain): ...
"""


@pytest.fixture
def slider(toy_family):
    Path("pid.py").write_text(PID)
    return toy_family("Slider", GAINS + HERE, horizon=3, return_range="[-9, 0]")


def plain(weights, name="plain.onnx", shape=("n", 1), nodes=None, inputs=(), outputs=(), **saving):
    """A linear policy, as another library would export it."""
    nodes = nodes or [helper.make_node("MatMul", ["obs", "w"], ["y"])]

    def ports(*named):
        return [helper.make_tensor_value_info(each, TensorProto.FLOAT, size) for each, size in named]

    constants = [numpy_helper.from_array(np.float32(weights), "w")]
    graph = helper.make_graph(
        nodes, "plain", ports(("obs", shape), *inputs), ports(("y", None), *outputs), constants
    )
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), name, **saving
    )
    return name


@pytest.mark.parametrize(
    ("toy", "extra", "settings"),
    [
        ("Slider", GAINS, {"policy.history": "gru", "policy.task_inputs": ["gain"]}),
        ("Slider", GAINS, {"train.method": "epic-adaptive"}),
        ("Echo", "parameters = { observations = 'nested', actions = 'multi_discrete' }", {}),
        ("Echo", "parameters = { observations = 'discrete', actions = 'whole_box' }", {}),
        ("Masked", "", {}),
    ],
)
@pytest.mark.slow
def test_an_export_certifies_as_its_run_does(epic, toy_family, toy, extra, settings):
    trained = epic_rl.train(
        toy_family(toy, extra, 4, "[-99, 4]"), seed=3, settings=TINY | settings, out="run"
    )
    exported = epic_rl.export("run", onnx="run.onnx", draw=1, masked=toy == "Masked")
    found = epic(*shlex.split(exported["certify"])[1:], "--json").json
    expected = epic_rl.certify("run", draw=1, deterministic=True)
    assert found["first_fault"] is None
    assert found["mean_return"] == pytest.approx(expected["mean_return"], abs=1e-4)
    origin = json.loads(onnx.load("run.onnx").metadata_props[0].value)
    assert origin == found["controller"]["origin"]
    assert (origin["weights"], origin["draw"], origin["lineage"]) == (trained["identity"]["weights"], 1, [3])
    assert found["controller"]["sha256"][:12] in found["certificates"]["heldout"]["statement"]


@pytest.mark.parametrize("shape", [("n", 1), (1, 1), (1,)])
def test_a_plain_model_certifies_as_the_same_function_does(slider, shape):
    found = epic_rl.certify(plain([[-0.5]], shape=shape), family=slider, tasks=20)
    assert found["mean_return"] == epic_rl.certify("pid:halve", family=slider, tasks=20)["mean_return"]


def test_a_plain_recurrent_model_and_a_class_both_start_each_episode_afresh(slider):
    nodes = [
        helper.make_node("Add", ["obs", "h_in"], ["h_out"]),
        helper.make_node("MatMul", ["h_out", "w"], ["raw"]),
        *(
            helper.make_node("Constant", [], [name], value_float=end)
            for name, end in (("low", -1.0), ("high", 1.0))
        ),
        helper.make_node("Clip", ["raw", "low", "high"], ["y"]),
    ]
    model = plain([[-0.5]], nodes=nodes, inputs=[("h_in", (1, 1))], outputs=[("h_out", (1, 1))])
    gain = epic_rl.certify(model, family=slider, against="pid:Integrator", tasks=20)["certificates"][
        "improvement"
    ]
    assert gain["measured"] == 0


def test_a_model_that_scores_the_options_takes_the_best(toy_family):
    family = toy_family("Echo", "parameters = { observations = 'discrete', actions = 'discrete' }" + HERE)
    found = epic_rl.certify(plain([[0, 0, 1], [1, 0, 0], [0, 0, 0]], shape=("n", 3)), family=family, tasks=20)
    assert found["mean_return"] == 1
    assert "highest output" in found["certificates"]["heldout"]["statement"]


def outside_file_in_a_branch():
    tensor = numpy_helper.from_array(np.zeros((1, 1), np.float32), "hidden")
    onnx.external_data_helper.set_external_data(tensor, "weights.bin")
    tensor.ClearField("raw_data")
    out = [helper.make_tensor_value_info("hidden", TensorProto.FLOAT, None)]
    branch = helper.make_graph([], "branch", [], out, [tensor])
    return plain(
        [[1]], nodes=[helper.make_node("If", ["obs"], ["y"], then_branch=branch, else_branch=branch)]
    )


def with_a_version_output(action):
    version = helper.make_node("Constant", [], ["version"], value_floats=[3.0])
    model = onnx.load(plain([[-0.5]], nodes=[version, helper.make_node("MatMul", ["obs", "w"], [action])]))
    model.graph.output[0].name = "version"
    model.graph.output.append(helper.make_tensor_value_info(action, TensorProto.FLOAT, None))
    onnx.save(model, "plain.onnx")
    return "plain.onnx"


def test_among_several_outputs_the_one_named_action_is_played(slider):
    found = epic_rl.evaluate(with_a_version_output("action"), family=slider, tasks=20)
    assert found == epic_rl.evaluate("pid:halve", family=slider, tasks=20)


@pytest.mark.parametrize("own_seed", [{}, {"seed": 1.0}])
def test_a_model_that_samples_follows_the_seed_and_differs_between_episodes(toy_family, own_seed):
    model = plain([[1]], nodes=[helper.make_node("RandomUniformLike", ["obs"], ["y"], **own_seed)])
    valve = toy_family("valves:Valve", HERE)
    first, again, other = (epic_rl.evaluate(model, family=valve, seed=seed) for seed in (1, 1, 2))
    assert first == again != other
    assert first["standard_error"] == pytest.approx(np.sqrt(1 / 12 / first["tasks"]), rel=0.15)


@pytest.mark.parametrize(("preset", "expected"), [(None, "1"), ("0", "0")])
def test_onnx_runtime_is_imported_with_its_telemetry_off_unless_the_user_chose(monkeypatch, preset, expected):
    Path("onnxruntime.py").write_text(
        "import os\nprint(os.environ['ORT_DISABLE_TELEMETRY'])\nraise SystemExit"
    )
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    if preset:
        monkeypatch.setenv("ORT_DISABLE_TELEMETRY", preset)
    command = [sys.executable, "-c", "import epic_rl.controllers.onnx"]
    assert subprocess.run(command, capture_output=True, text=True).stdout.strip() == expected


def not_a_model():
    Path("text.onnx").write_text("return\n1\n")
    return "text.onnx"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: plain([[1], [1]], shape=("n", 2)), "input 'obs'"),
        (lambda: plain([[1, 1]]), "output 'y'"),
        (lambda: plain([[1]], inputs=[("goal", (1, 1))]), "nothing feeds its input 'goal'"),
        (lambda: plain([[1]], inputs=[("hidden_state.1", (1, 8))]), "its input 'hidden_state.1'"),
        (lambda: with_a_version_output("y"), "any of its outputs 'version', 'y' may be the action"),
        (
            lambda: plain([[1]], nodes=[helper.make_node("Gelu", ["obs"], ["y"], domain="com.microsoft")]),
            "custom",
        ),
        (lambda: plain([[1]], nodes=[helper.make_node("Nonsense", ["obs"], ["y"])]), "does not load"),
        (lambda: plain([[1]], save_as_external_data=True, size_threshold=0), "another file"),
        (outside_file_in_a_branch, "another file"),
        (not_a_model, "not an ONNX model"),
        (lambda: "absent.onnx", "no file"),
        (lambda: "pid:halv", "Did you mean 'halve'"),
        (lambda: "pid:two", "cannot act"),
        (lambda: "absent:act", "does not import"),
    ],
)
def test_a_controller_that_does_not_fit_is_refused_before_any_work(epic, slider, make, message):
    done = epic("certify", make(), "--family", slider, "--out", "record")
    assert (done.returncode, message in done.stderr, Path("record").exists()) == (2, True, False), done.stderr


def test_a_model_that_gives_nan_breaks_its_episodes(slider):
    assert (
        epic_rl.certify(plain([[np.nan]]), family=slider, tasks=5)["certificates"]["heldout"]["broken"] == 5
    )


def test_only_a_pass_exits_0(epic, slider):
    def outcome(new, old, *flags):
        done = epic("certify", new, "--against", old, "--family", slider, "--until-decided", *flags, "--json")
        return done.json["verdict"], done.returncode, done.json["tasks"] < 300

    assert outcome("pid:halve", "pid:idle") == ("pass", 0, True)
    assert outcome("pid:idle", "pid:halve") == ("fail", 1, True)
    assert outcome("pid:halve", "pid.py:halve", "--tasks", 300) == ("undecided", 1, False)
    assert outcome("pid:halve", "pid:halve", "--margin", 1) == ("pass", 0, True)


@pytest.mark.slow
def test_until_decided_gives_one_result_at_any_number_of_workers_and_may_go_on(slider):
    epic_rl.train(slider, settings=TINY, out="run")
    config, options = Path("run/config.toml").read_text(), {"until_decided": True, "task": {"gain": 0.1}}
    options |= {"fail_below": -2, "require_failure": 0.35}
    results = []
    for workers in (0, 1, 3):
        Path("run/config.toml").write_text(config.replace("workers = 0", f"workers = {workers}"))
        results.append(epic_rl.certify("run", **options))
    assert results[0] == results[1] == results[2]
    assert results[0]["verdict"] == "pass"
    assert "(gain 0.1)" in results[0]["certificates"]["failure"]["statement"]
    early = epic_rl.certify("run", tasks=results[0]["tasks"] - 1, **options)
    assert (early["verdict"], "may go on" in early["unmet"][-1]) == ("undecided", True)
