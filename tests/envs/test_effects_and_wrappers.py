"""Effects, wrappers, reset options, nested arguments, success, and families given from Python."""

import json
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import toys
from helpers import EXAMPLES, IN_PROCESS, REPEATABLE, built, contents, rows

import epic_rl

TINY = IN_PROCESS | {"policy.hidden": [4], "train.tasks": 20, "train.draws": 1, "measures.probes": 0}


def mirror(**family):
    return {"family": {"factory": toys.Mirror, "horizon": 3, "return_range": [0, 99]} | family}


def idle(observation):
    return np.zeros(1, np.float32)


def seen(effects, actions, seed=0):
    env = built(mirror(effects=effects))
    action = np.zeros(1, np.float32)
    found = [env.reset(seed=seed)[0].tolist()]
    for action[0] in actions:
        found.append(env.step(action)[0].tolist())
    return found


def test_delays_shift_actions_and_observations():
    assert seen({"action_delay": 2}, [1, 3, 4, 0]) == [[0, 0], [2, 1], [2, 2], [1, 3], [3, 4]]
    assert seen({"action_delay": 1, "default_action": 0.5}, [1, 3]) == [[0, 0], [0.5, 1], [1, 2]]
    assert seen({"observation_delay": 2}, [1, 3, 4, 0]) == [[0, 0], [0, 0], [0, 0], [1, 1], [3, 2]]


def test_noise_has_its_size_follows_the_seed_and_keeps_actions_in_bounds():
    noise = np.array(seen({"observation_noise": [0.1, 0.5]}, [2] * 2000)[1:]) - [
        [2, t + 1] for t in range(2000)
    ]
    np.testing.assert_allclose(noise.std(axis=0), [0.1, 0.5], rtol=0.06)
    taken = np.array(seen({"action_noise": 0.2}, [2] * 2000 + [4] * 50))[1:, 0]
    assert (taken[:2000].std(), taken.max()) == (pytest.approx(0.2, rel=0.06), 4)
    assert (
        seen({"action_noise": 1}, [2]) == seen({"action_noise": 1}, [2]) != seen({"action_noise": 1}, [2], 1)
    )


@pytest.mark.parametrize("source", ["cartpole-uniform", EXAMPLES / "cartpole-vector.toml"])
@pytest.mark.slow
def test_effects_apply_in_training_and_in_the_certificate_of_a_batched_family(source):
    def trained(delay):
        effects = {"family.effects": {"action_delay": delay, "default_action": 1}}
        # The pole falls before either delay is over, so no replay can show that it applies.
        assumed = {"certificate.assume": ["applies:effects.action_delay", "applies:effects.default_action"]}
        return epic_rl.train(source, settings=TINY | effects | assumed, out=f"{delay}")

    result = trained(50)  # pushed one way throughout, the pole soon falls whatever the policy
    assert "effects.action_delay 50" in result["certificates"]["heldout"]["statement"]
    trained(60)
    for log in ("tasks.csv", "heldout.csv"):
        assert [row["return"] for row in rows("50", log)] == [row["return"] for row in rows("60", log)]
        assert max(float(row["return"]) for row in rows("50", log)) < 35


@pytest.mark.parametrize(
    ("family", "message"),
    [
        (mirror(effects={"action_dely": 1}), "Did you mean 'family.effects.action_delay'"),
        (mirror(effects={"action_delay": {"uniform": [0, 2]}}), "integer"),
        (mirror(effects={"observation_noise": -1}), "observation_noise cannot be"),
        (mirror(effects={"observation_noise": [1, 2, 3]}), "3 entries"),
        (mirror(effects={"action_delay": 1, "default_action": 9}), "default_action cannot be"),
        (mirror(factory=toys.Toy, effects={"action_delay": 1}), "Set family.effects.default_action"),
        (mirror(factory=toys.Toy, effects={"action_noise": 1}), "needs real numbers"),
        (mirror(physics={"option.gravity": {"scale": 2}}), "needs a MuJoCo robot"),
        (mirror(parameters={"motor": {"coil": {"unifrom": [1, 2]}}}), "Did you mean 'uniform'"),
        (mirror(wrappers=["gymnasium.wrappers:ClipActoin"]), "Did you mean 'ClipAction'"),
        (mirror(wrappers=[lambda env: None]), "returned NoneType"),
        ({"factory": toys.Toy}, "must be a section"),
    ],
)
def test_a_mistake_is_named(family, message):
    with pytest.raises(epic_rl.InputError) as refusal:
        epic_rl.check(family, settings={"train.workers": 0})
    assert message in str(refusal.value)


@pytest.mark.slow
def test_nested_arguments_options_and_wrappers_reach_the_environment_in_workers():
    family = mirror(
        parameters={"motor": {"kind": "dc", "coil": {"turns": {"uniform": [1, 2]}}}},
        reset_options={"bonus": {"choice": [0, 5]}},
        wrappers=[
            lambda env: gymnasium.wrappers.TransformReward(env, lambda reward: 2 * reward),
            {"use": "gymnasium.wrappers:ClipReward", "max_reward": 17},
        ],
    )
    result = epic_rl.train(family, settings=TINY | {"train.workers": 1}, out="run")
    for row in rows("run"):
        paid = 2 * (2 + float(row["motor.coil.turns"]) + float(row["reset_options.bonus"]))
        assert float(row["return"]) == pytest.approx(3 * min(paid, 17))
    assert "ClipReward" in result["certificates"]["heldout"]["statement"]
    task = {"motor.coil.turns": 4, "reset_options.bonus": 1}
    adapted = epic_rl.adapt("run", task=task, steps=6, method="fine-tune", settings={"certificate.tasks": 2})
    assert adapted["return_after"] == 3 * 2 * 7


def test_a_setting_overrides_one_nested_value_and_keeps_the_rest():
    family = mirror(parameters={"motor": {"kind": "dc", "coil": {"turns": {"uniform": [1, 2]}}}})
    settings = {"family.parameters.motor.coil.turns": 5, "train.workers": 0}
    assert set(epic_rl.check(family, settings=settings)["returns"]) == {3 * (2 + 5)}


def test_a_nested_key_that_the_environment_ignores_is_named():
    family = mirror(parameters={"motor": {"coil": {"truns": {"uniform": [1, 2]}}}})
    assert epic_rl.check(family, settings={"train.workers": 0})["inert_parameters"] == ["motor.coil.truns"]


def test_the_success_rate_is_measured_and_certified():
    family = mirror(reset_options={"bonus": {"choice": [0, 1], "weights": [1, 9]}})
    family["requirement"] = {"failure_at_most": 0.2, "fail_unless_success": True}
    family["train"] = {"workers": 0}
    found = epic_rl.certify(idle, family=family, tasks=200, out="record")
    misses = sum(row["reset_options.bonus"] == "0" for row in rows("record", "episodes.csv"))
    assert (found["verdict"], found["certificates"]["failure"]["failures"]) == ("pass", misses)
    assert found["success_rate"] == 1 - misses / 200 < 1
    silent = mirror(factory=toys.Quadratic) | {"train": {"workers": 0}}
    assert (
        epic_rl.certify(idle, family=silent, fail_unless_success=True)["certificates"]["failure"]["upper"]
        is None
    )
    with pytest.raises(epic_rl.InputError, match="never reported"):
        epic_rl.certify(idle, family=silent | {"requirement": family["requirement"]})


@pytest.mark.slow
def test_a_callback_stops_training_with_a_certificate_and_the_run_resumes():
    def stop(progress):
        if progress.done >= 10:
            raise epic_rl.StopTraining

    family, settings = mirror(factory=toys.Slider, return_range=[-99, 0]), TINY | {"train.tasks": 50}
    stopped = epic_rl.train(family, settings=settings, on_progress=stop, out="cut")
    assert (stopped["tasks"], stopped["finished"], Path("cut/report.html").exists()) == (10, False, True)
    assert stopped["certificates"]["heldout"]["lower"] is not None
    assert "stopped early" in stopped["certificates"]["pac_bayes"]["reason"]
    assert epic_rl.resume("cut")["finished"]
    epic_rl.train(family, settings=settings, out="whole")
    assert contents("cut", REPEATABLE) == contents("whole", REPEATABLE)


NOTEBOOK = """
import gymnasium, numpy as np, epic_rl

class Cell(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)
    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}
    def step(self, action):
        return np.zeros(1, np.float32), 1.0, True, False, {}
"""


@pytest.mark.slow
def test_a_class_from_a_notebook_trains_in_workers_and_says_what_it_needs_later(epic, monkeypatch):
    family = "{'family': {'factory': Cell, 'horizon': 1, 'return_range': [0, 1]}}"
    line = f"epic_rl.train({family}, out='run', settings={TINY | {'train.workers': 1}})"
    subprocess.run([sys.executable, "-c", NOTEBOOK + line], check=True)
    assert json.loads(Path("run/result.json").read_text())["heldout_return"] == 1
    assert "Define Cell again" in epic("resume", "run").stderr
    exec(NOTEBOOK, cell := {"__name__": "__main__"})
    monkeypatch.setattr(sys.modules["__main__"], "Cell", cell["Cell"], raising=False)
    assert epic_rl.resume("run", tasks=25)["tasks"] == 25
