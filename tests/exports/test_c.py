"""The exported C, compiled, against the Python policy."""

import ctypes
import hashlib
import json
import subprocess
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import toys
from gymnasium import spaces
from helpers import FIXTURES, untrained

import epic_rl
from epic_rl.controllers.compiled_c import CProgram, shared_library
from epic_rl.controllers.foreign import Signals
from epic_rl.envs.tasks import Task
from epic_rl.exports.c_source import c_source
from epic_rl.exports.onnx_model import onnx_model
from epic_rl.files.origin import Origin
from epic_rl.nn.normaliser import Moments
from epic_rl.nn.recorded import record_network
from epic_rl.policies.belief import BeliefSettings
from epic_rl.policies.policy import Policy
from epic_rl.policies.posterior import initial_posterior

pytestmark = pytest.mark.slow
RUN = FIXTURES / "format-1" / "run"
STRICT = ["cc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
HOSTILE = '*/ #error "??/\\\n'


def random_source(world, masked=False, name="policy"):
    rng = np.random.default_rng(0)
    size = len(world.model.scaled)
    world = replace(world, moments=Moments(9, rng.normal(0, 0.2, size), rng.uniform(0.5, 2, size)))
    weights = rng.normal(0, size**-0.5, len(world.weights.mean)).astype(np.float32)
    if world.model.remembers:
        weights = world.model.edited(weights, gate=np.ones(world.model.code))
    origin = Origin(weights="", draw=0, lineage=[0], splits=[], task_inputs=[], family=HOSTILE)
    return c_source(name, onnx_model(world, weights, masked), world, weights, origin), Policy(
        world, weights, 0
    )


def loaded(code):
    Path("policy.c").write_text(code)
    library = Path(f"{hashlib.sha256(code.encode()).hexdigest()}.so").resolve()
    subprocess.run([*STRICT, "-shared", "-fPIC", "policy.c", "-o", library, "-lm"], check=True)
    return ctypes.CDLL(library)


def assert_same_episode(env, world, steps=30, masked=False):
    source, policy = random_source(world, masked)
    library = loaded(source.code)
    assert library.policy_self_test() == 0
    names = list(world.model.encoder.task_inputs)
    both_spaces = (env.observation_space, env.action_space)
    program = CProgram(Path(library._name).read_bytes(), source.interface, names, *both_spaces)
    task = dict.fromkeys(names, 0.7)
    act = program.begin(Task(0, task), seed=0)
    observation, reward = env.reset(seed=0)[0], 0.0
    for step in range(steps):
        mask = np.arange(world.model.distribution.outputs) != step % 2 if masked else None
        action = policy.act(observation, reward=reward, task=task, mask=mask, deterministic=True)
        np.testing.assert_allclose(act(Signals(observation, reward, mask)), action, rtol=0, atol=1e-5)
        observation, reward, ended, *_ = env.step(action)
        if ended:
            observation = env.reset()[0]


def belief_policy(env, **settings):
    settings = BeliefSettings(hidden=[8], encoder_hidden=[8], code=2, belief_steps=10, **settings)
    return initial_posterior(settings.build(env.observation_space, env.action_space), seed=0)


@pytest.mark.parametrize(
    "kinds", [(o, "box") for o in toys.OBSERVATIONS] + [("discrete", a) for a in toys.ACTIONS]
)
def test_every_kind_of_space(kinds):
    env = toys.Echo(*kinds)
    assert_same_episode(env, untrained(env, hidden=[8], past_actions=1))


def every_operation(nn, inputs):
    hidden = nn.dense(inputs, 4)
    positive = nn.abs(hidden) + 1
    parts = [nn.sin(hidden), nn.cos(hidden), nn.log(positive), nn.sqrt(positive), positive**0.7]
    return nn.concatenate([*parts, nn.exp(-positive), nn.sigmoid(hidden) / nn.mean(positive)])


@pytest.mark.parametrize(
    "settings",
    [
        {"kind": "linear", "bounds": "clip"},
        {"history": True, "observed": 9},
        {"history": "gru", "task_inputs": ["g"]},
        {"network": record_network(every_operation)},
        None,
    ],
)
def test_every_kind_of_policy(settings):
    env = gymnasium.make("epic_rl:epic/halfcheetah-gravity-v0")
    world = (
        untrained(env, hidden=[8], **settings)
        if settings
        else belief_policy(env, past_actions=2, past_reward=True)
    )
    assert_same_episode(env, world, steps=300)


def test_features_masks_and_any_text_as_a_key():
    rows = spaces.Box(-1, 1, (3, 4))
    env = toys.Sampled(rows)
    assert_same_episode(env, untrained(env, kind="features"), masked=True)
    env = toys.Sampled(spaces.Dict({HOSTILE: rows, "action_mask": spaces.MultiBinary(3)}))
    assert_same_episode(env, untrained(env, hidden=[8]))


def test_a_bad_input_gives_an_error_and_harms_nothing_and_two_controllers_link_together():
    env = toys.Sampled(spaces.Box(-1, 1, (2,)))
    for name in ("one", "2-more"):
        source, _ = random_source(belief_policy(env), name=name)
        Path(f"{name}.c").write_text(source.code)
        Path(f"{name}.h").write_text(source.header)
    Path("main.c").write_text("""
        #include <assert.h>
        #include <math.h>
        #include <string.h>
        #include "one.h"
        #include "2-more.h"
        int main(void) {
            one_state state, before;
            const float good[] = {0.5f, 0.1f}, bad[] = {0.5f, NAN}, reward[] = {1}, infinite[] = {INFINITY};
            int32_t action[1];
            one_reset(&state);
            for (int step = 0; step < 3; ++step) assert(one_step(&state, good, reward, action) == ONE_OK);
            before = state;
            action[0] = 77;
            assert(one_step(&state, bad, reward, action) == ONE_BAD_INPUT);
            assert(one_step(&state, good, infinite, action) == ONE_BAD_INPUT);
            assert(action[0] == 77 && !memcmp(&state, &before, sizeof state) && state.values[0] == 3);
            one_next_episode(&state);
            assert(state.values[0] == 0 && !memcmp(state.values + 1, before.values + 1, sizeof state - 4));
            return policy_2_more_self_test();
        }
    """)
    subprocess.run([*STRICT, "main.c", "one.c", "2-more.c", "-o", "main", "-lm"], check=True)
    subprocess.run(["./main"], check=True)


def test_the_test_vectors_catch_a_wrong_libm():
    env = toys.Echo("box", "box")
    source, _ = random_source(untrained(env, hidden=[8]))
    assert loaded(source.code.replace("tanhf(", "1.01f * tanhf(")).policy_self_test() > 0


def test_certify_plays_that_very_file_and_its_record_plays_again(epic, cartpole_run):
    run = cartpole_run["run"]
    exported = epic("export", run, "--c", "cart.c", "--onnx", "cart.onnx", "--json").json
    assert (exported["header"], exported["certify"].split()[2]) == ("cart.h", "cart.c")
    options = {"family": run, "tasks": 10}
    result = epic_rl.certify("cart.c", **options, out="record")
    assert result["mean_return"] == epic_rl.certify("cart.onnx", **options)["mean_return"]
    digest = hashlib.sha256(Path("record/controller.c").read_bytes()).hexdigest()
    assert json.loads(Path("record/certificate.json").read_text())["controller"]["sha256"] == digest
    assert digest == hashlib.sha256(Path("cart.c").read_bytes()).hexdigest()
    replayed = epic_rl.play("record", episode=3, video="again.gif")
    assert replayed["return"] == replayed["recorded_return"]

    Path("stuck.c").write_text(Path("cart.c").read_text().replace("(int32_t)chosen[i]", "1"))
    assert epic_rl.evaluate("stuck.c", **options)["mean_return"] < result["mean_return"] / 2
    assert "does not fit" in epic("certify", "cart.c", "--family", "hopper-gravity").stderr


def test_a_file_that_is_not_an_export_or_needs_another_file_is_refused(epic):
    Path("own.c").write_text("int main(void) { return 0; }")
    assert "lacks the comment" in epic("certify", "own.c", "--family", RUN).stderr
    Path("other.h").write_text("")
    with pytest.raises(epic_rl.InputError, match=r"does not compile on its own.*other\.h"):
        shared_library("own.c", b'#include "other.h"')
    Path("mine.h").write_text("mine")
    assert epic("export", RUN, "--c", "mine.c").returncode == 2
    assert (Path("mine.h").read_text(), Path("mine.c").exists()) == ("mine", False)
