"""A user's network as a list of operations, against the same network written in NumPy."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
import toys
from gymnasium import spaces
from helpers import untrained
from scipy.special import expit

import epic_rl
from epic_rl.exports.onnx_model import onnx_model
from epic_rl.files.policy_file import weights_hash
from epic_rl.nn.recorded import RecordedNetwork, record_network

INPUTS = np.random.default_rng(0).normal(size=(6, 3)).astype(np.float32)


def every_operation(nn, inputs):
    waves = nn.concatenate([nn.sin(inputs[..., :1]), nn.cos(inputs[..., -2:])])
    hidden = nn.dense(waves, 4)
    centred = hidden - nn.mean(hidden)
    normalised = centred / nn.sqrt(nn.sum(centred**2) + 1e-3)
    gate = nn.sigmoid(nn.dense(inputs, 4))
    bumps = nn.exp(-nn.abs(hidden)) + np.float32(2) * nn.log(1 + nn.relu(hidden))
    return gate * nn.tanh(normalised) + (1 - gate) * nn.minimum(bumps, 1 / gate)


def in_numpy(layers, inputs):
    (first, first_bias), (second, second_bias), (last, last_bias) = layers
    hidden = np.hstack([np.sin(inputs[:, :1]), np.cos(inputs[:, 1:])]) @ first + first_bias
    centred = hidden - hidden.mean(axis=1, keepdims=True)
    normalised = centred / np.sqrt((centred**2).sum(axis=1, keepdims=True) + 1e-3)
    gate = expit(inputs @ second + second_bias)
    bumps = np.exp(-np.abs(hidden)) + 2 * np.log1p(hidden.clip(0))
    return (gate * np.tanh(normalised) + (1 - gate) * np.minimum(bumps, 1 / gate)) @ last + last_bias


def world_with(function):
    env = toys.Quadratic()
    env.observation_space = spaces.Box(-9, 9, (3,))
    env.action_space = spaces.Box(-np.inf, np.inf, (2,))
    world = untrained(env, network=record_network(function), normalise=False)
    weights = np.random.default_rng(1).normal(size=world.model.size).astype(np.float32)
    return world.collapsed(weights)


def test_numpy_jax_and_onnx_all_compute_the_users_function():
    world = world_with(every_operation)
    weights = world.weights.mean
    network = world.model.network
    expected = in_numpy(network.unpack(weights)[0], INPUTS)
    assert network.body.size == (3 + 1) * 4 + (3 + 1) * 4 + (4 + 1) * 2

    policy = epic_rl.WorldPolicy(world).mean()
    acted = [policy.act(row, deterministic=True) for row in INPUTS]
    compiled = jax.jit(lambda weights: network.dist_params(jnp, weights, INPUTS)[0])(weights)
    session = onnxruntime.InferenceSession(onnx_model(world, weights, masked=False).SerializeToString())
    (exported,) = session.run(None, {"observation": INPUTS})
    for outputs in (acted, compiled, exported):
        np.testing.assert_allclose(outputs, expected, atol=1e-5)


def test_each_episode_may_have_weights_of_its_own():
    network = world_with(every_operation).model.network
    weights = np.random.default_rng(2).normal(size=(2, network.size)).astype(np.float32)
    episodes = INPUTS.reshape(2, 3, 3)
    outputs, _ = network.dist_params(np, weights, episodes)
    assert outputs.dtype == np.float32
    for row in (0, 1):
        expected = in_numpy(network.unpack(weights[row])[0], episodes[row])
        np.testing.assert_allclose(outputs[row], expected, atol=1e-5)


def test_the_same_weights_in_another_network_have_another_hash():
    one = world_with(lambda nn, inputs: nn.sin(inputs))
    other = world_with(lambda nn, inputs: nn.cos(inputs))
    assert weights_hash(one) == weights_hash(replace(one)) != weights_hash(other)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda nn, x: nn.gelu(x), r"Unknown function 'nn.gelu'.*test_recorded.py, line"),
        (lambda nn, x: np.tanh(x), "cannot be recorded"),
        (lambda nn, x: x if x else -x, "cannot branch"),
        (lambda nn, x: x * (x == 0), "cannot compare"),
        (lambda nn, x: x[0], r"only as x\[..., start:stop\]"),
        (lambda nn, x: x[..., ::2], r"only as x\[..., start:stop\]"),
        (lambda nn, x: x * np.ones(3), "one finite number"),
        (lambda nn, x: nn.dense(x, 0), "nn.dense cannot take"),
        (lambda nn, x: None, "must return its last features"),
        (lambda nn, x: x + nn.dense(x, 5), "Line 2 .* have 3 and 5 entries"),
        (lambda nn, x: x[..., 2:7], "past the array's 3 entries"),
        (lambda nn, x: x[..., 2:2], "would have 0 entries"),
    ],
)
def test_what_cannot_be_recorded_is_refused_by_name(function, message):
    with pytest.raises(epic_rl.InputError, match=message):
        world_with(function)


@pytest.mark.parametrize(
    "lines",
    [
        (),
        ("tanh x0",),
        ("output x0", "output x1"),
        ("load x0", "output x1"),
        ("tanh x2", "output x1"),
        ("add 1.0 2.0", "output x1"),
        ("add x0 1.2.3", "output x1"),
        (*(f"concatenate x{n} x{n}" for n in range(40)), "output x40"),
    ],
)
def test_stored_lines_that_no_recording_gives_are_refused(lines):
    with pytest.raises(epic_rl.InputError, match=r"policy\.network"):
        RecordedNetwork(lines, inputs=3, outputs=1).initial(np.random.default_rng(0), output_gain=1.0)
