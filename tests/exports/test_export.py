"""ONNX Runtime against the Python policy, and videos."""

import hashlib
import shlex
import sys
from dataclasses import replace
from pathlib import Path

import av
import gymnasium
import numpy as np
import onnx
import onnxruntime
import pytest
import toys
from gymnasium import spaces
from helpers import FIXTURES, IN_PROCESS, untrained

import epic_rl
from epic_rl.exports.onnx_model import onnx_model
from epic_rl.nn.normaliser import Moments
from epic_rl.policies.policy import Policy


def feed(observation, name="observation"):
    if isinstance(observation, dict | tuple):
        parts = observation.items() if isinstance(observation, dict) else enumerate(observation)
        return {k: v for key, part in parts for k, v in feed(part, f"{name}[{key!r}]").items()}
    return {name: np.float32([observation] * 2)}


def assert_same_episode(model, policy, env, steps, task=None, masked=False):
    """The model has a batch of two, and keeps its own state."""
    session = onnxruntime.InferenceSession(model)
    ports = {port.name: port.shape for port in session.get_inputs()}
    (observation, info), reward = env.reset(seed=0), 0.0
    state = np.zeros((2, *ports.get("state", [0])[1:]), np.float32)
    for _ in range(steps):
        mask = info["action_mask"] if masked else None
        given = feed(observation) | feed(reward, "reward") | feed(list((task or {}).values()), "task")
        given |= feed(mask if masked else 0, "mask") | {"state": state}
        actions, *rest = session.run(None, {name: given[name] for name in ports})
        state = rest[0] if rest else state
        action = policy.act(observation, reward=reward, task=task, mask=mask, deterministic=True)
        assert actions.shape == (2, *env.action_space.shape)
        np.testing.assert_allclose(actions[1], action, rtol=0, atol=1e-5)
        observation, reward, ended, _, info = env.step(action)
        if ended:
            observation, info = env.reset()


def check_random_policy(env, steps=30, task=None, masked=False, **settings):
    rng, world = np.random.default_rng(0), untrained(env, **({"hidden": [8]} | settings))
    size = len(world.model.scaled)
    world = replace(world, moments=Moments(9, rng.normal(0, 0.2, size), rng.uniform(0.5, 2, size)))
    weights = rng.normal(0, size**-0.5, len(world.weights.mean)).astype(np.float32)
    model = onnx_model(world, weights, masked)
    onnx.checker.check_model(model, full_check=True)
    assert_same_episode(model.SerializeToString(), Policy(world, weights, 0), env, steps, task, masked)


@pytest.mark.parametrize("history", [False, True, "gru"])
@pytest.mark.parametrize(
    "kinds", [(o, "box") for o in toys.OBSERVATIONS] + [("discrete", a) for a in toys.ACTIONS]
)
def test_every_kind_of_space(kinds, history):
    check_random_policy(toys.Echo(*kinds), history=history)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"kind": "linear", "bounds": "clip"},
        {"history": True, "observed": 9},
        {"task_inputs": ["g"]},
        {"history": "gru", "task_inputs": ["g"]},
    ],
)
@pytest.mark.slow
def test_every_kind_of_policy_over_a_whole_episode(settings):
    env = gymnasium.make("epic_rl:epic/halfcheetah-gravity-v0")
    check_random_policy(env, 1000, {"g": 0.7} if "task_inputs" in settings else None, **settings)


def test_features_and_masks():
    rows = spaces.Box(-1, 1, (3, 4))
    check_random_policy(toys.Sampled(rows), kind="features")
    check_random_policy(toys.Sampled(rows), masked=True, history=True)
    check_random_policy(toys.Sampled(spaces.Dict(seen=rows, action_mask=spaces.MultiBinary(3))))


@pytest.mark.parametrize("draw", ["mean", 3])
@pytest.mark.slow
def test_the_printed_command_certifies_the_exported_controller(epic, cartpole_run, draw):
    done = epic("export", cartpole_run["run"], "--onnx", "new/cart.onnx", "--draw", draw)
    world = epic_rl.load(cartpole_run["run"])
    policy = world.mean() if draw == "mean" else world.sample(draw)
    assert_same_episode("new/cart.onnx", policy, gymnasium.make("CartPole-v1"), 200)
    certified = epic(*shlex.split(done.stdout.splitlines()[-1])[1:], "--tasks", 100, "--json").json
    digest = hashlib.sha256(Path("new/cart.onnx").read_bytes()).hexdigest()
    assert (certified["controller"]["sha256"], certified["controller"]["origin"]["draw"]) == (digest, draw)
    assert certified["certificates"]["heldout"]["lower"] > 180


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["export", "baselines/vblrl", "--onnx", "a.onnx"], "cannot be exported"),
        (["export", "run", "--onnx", "policy.safetensors"], "ends in .onnx"),
        (["export", "run", "--onnx", "a.onnx", "--masked"], "needs discrete actions"),
        (["export", "run", "--onnx", "a.onnx", "--draw", "best"], "draw cannot be"),
        (["play", "run", "--video", "a.avi"], ".mp4"),
        (["play", "run", "--video", "a.mp4", "--task", "gravity=3"], "Unknown task parameter"),
    ],
)
def test_bad_requests_exit_2(epic, arguments, message):
    done = epic(arguments[0], FIXTURES / "format-1" / arguments[1], *arguments[2:])
    assert (done.returncode, list(Path().iterdir())) == (2, [])
    assert message in done.stderr


@pytest.mark.parametrize(
    ("module", "extra", "arguments"),
    [
        ("onnx", "onnx", ["export", "run", "--onnx", "a.onnx"]),
        ("av", "video", ["play", "run", "--video", "a.mp4"]),
        ("ray", "ray", ["study", "figure-1", "--out", "a", "--ray", "auto"]),
        ("Box2D", "lander", ["train", "lunarlander-gmm"]),
        ("tensorboardX", "tensorboard", ["train", "cartpole-uniform", "--tensorboard"]),
    ],
)
def test_a_missing_extra_is_named(epic, monkeypatch, module, extra, arguments):
    monkeypatch.setitem(sys.modules, module, None)
    done = epic(*arguments)
    assert (done.returncode, list(Path().iterdir())) == (2, [])
    assert f"pip install '.[{extra}]'" in done.stderr


def frames(video):
    with av.open(video) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


@pytest.mark.parametrize("video", ["a.mp4", "a.webm", "A.GIF"])
@pytest.mark.slow
def test_the_video_shows_every_step_of_the_chosen_task(epic, toy_family, video):
    run = epic_rl.train(toy_family("Picture", horizon=4), tasks=1, settings=IN_PROCESS)["run"]
    assert epic("play", run, "--task", "glow=50", "--video", video, "--json").json["steps"] == 4
    assert [frame.mean() for frame in frames(video)] == pytest.approx([0, 50, 100, 150, 200], abs=15)


@pytest.mark.slow
def test_a_robot_is_filmed_with_no_display_or_the_remedy_is_named(epic, monkeypatch):
    run = epic_rl.train("hopper-gravity", tasks=1, horizon=10, settings=IN_PROCESS)["run"]
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.setenv("MUJOCO_GL", "glfw" if sys.platform == "linux" else "none")
    done = epic("play", run, "--video", "hop.mp4")
    assert (done.returncode, Path("hop.mp4").exists()) == (2, False)
    assert "OSMesa" in done.stderr
    monkeypatch.delenv("MUJOCO_GL")
    done = epic("play", run, "--video", "hop.mp4")
    if "OSMesa" in done.stderr:
        pytest.skip("OSMesa is not installed")
    assert [frame.std() > 5 for frame in frames("hop.mp4")] == [True] * 3


@pytest.mark.slow
def test_an_environment_that_cannot_render_exits_2(epic, toy_family):
    run = epic_rl.train(toy_family("Echo"), tasks=1, settings=IN_PROCESS)["run"]
    done = epic("play", run, "--video", "a.mp4")
    assert done.returncode == 2
    assert 'render_mode="rgb_array"' in done.stderr
