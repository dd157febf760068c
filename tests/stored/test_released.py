"""What the first release offered and stored keeps working. Add to these fixtures; never edit them."""

import json
import shutil
import tomllib
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
from helpers import FIXTURES, column

import epic_rl
from epic_rl.methods import METHODS

SETTINGS = json.loads((FIXTURES / "settings.json").read_text())
KINDS = FIXTURES / "format-1" / "kinds"
EXPECTED = json.loads((KINDS / "expected.json").read_text())
RUNS = [name for name in EXPECTED if (KINDS / name).is_dir()]


@pytest.mark.parametrize("method", [name for name in SETTINGS if name in METHODS])
def test_every_setting_is_still_accepted(method):
    given = {key: value for key, value in SETTINGS[method].items() if value is not None}
    assert epic_rl.check("cartpole-uniform", settings=given | {"family.horizon": 10})["horizon"] == 10
    for key in SETTINGS[method].keys() - given.keys():
        with pytest.raises(epic_rl.InputError, match=f"{key} cannot be"):
            epic_rl.check("cartpole-uniform", settings={"train.method": method, key: [[]]})


@pytest.mark.parametrize("name", EXPECTED)
def test_a_stored_policy_gives_the_actions_that_it_gave(name):
    world, expected = epic_rl.load(KINDS / name), EXPECTED[name]
    for key, policy in (("likeliest", world.mean()), ("sampled", world.sample(seed=3))):
        actions = [
            policy.act(np.float32(seen), reward=reward, task={"g": 9.0}, deterministic=key == "likeliest")
            for seen, reward in zip(expected["observations"], expected["rewards"], strict=True)
        ]
        np.testing.assert_allclose(actions, expected[key], atol=1e-4)


@pytest.mark.parametrize("name", [name for name in EXPECTED if "onnx_state" in EXPECTED[name]])
def test_an_exported_state_keeps_its_order(name):
    expected = EXPECTED[name]
    session = onnxruntime.InferenceSession(epic_rl.export(KINDS / name, onnx="model.onnx")["onnx"])
    state = np.zeros((1, len(expected["onnx_state"])), np.float32)
    for seen, reward in zip(expected["observations"], expected["rewards"], strict=True):
        given = {"observation": [seen], "reward": [reward], "task": [[9.0]], "state": state}
        state = session.run(None, {port.name: np.float32(given[port.name]) for port in session.get_inputs()})[
            1
        ]
    np.testing.assert_allclose(state[0], expected["onnx_state"], rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", RUNS)
@pytest.mark.slow
def test_a_run_that_the_release_left_unfinished_resumes(name):
    shutil.copytree(KINDS / name, "old")
    stored, config = Path("old/tasks.csv").read_bytes(), tomllib.loads(Path("old/config.toml").read_text())
    done = len(column("old", "task"))
    result = epic_rl.resume("old")
    assert done < result["tasks"] == config["train"]["tasks"]
    assert Path("old/tasks.csv").read_bytes().startswith(stored)
    assert column("old", "return")[done] == pytest.approx(EXPECTED[name]["next_return"], rel=1e-3)
    assert result["certificates"]["heldout"]["lower"] is not None


@pytest.mark.slow
def test_an_agent_saved_in_mid_block_goes_on_as_it_did():
    agent, expected = epic_rl.Lifelong.load(KINDS / "agent.safetensors"), EXPECTED["agent.safetensors"]
    returns = [agent.learn(gymnasium.make("Pendulum-v1"))["return"] for _ in range(2)]
    assert returns == pytest.approx(expected["next_returns"], rel=1e-3)
