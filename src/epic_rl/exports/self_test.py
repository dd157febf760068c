"""Test vectors: a short made-up episode, with the actions that the policy takes in Python."""

from collections.abc import Iterable
from copy import deepcopy

import numpy as np
from gymnasium import spaces

from epic_rl.envs.spaces import leaves
from epic_rl.policies.actions import BoxActions
from epic_rl.policies.encoder import Timestep
from epic_rl.policies.posterior import WeightPosterior

_STEPS = 12
_DRIFT = 0.1  # of an input in one step, in the standard deviations that it had in training
_TOLERANCE = 1e-4  # as a share of an action's size. Each libm rounds tanh and exp in its own way


def vectors_for(
    posterior: WeightPosterior, weights: np.ndarray, inputs: Iterable[str]
) -> dict[str, np.ndarray]:
    """A row for each step of each input and of "action", and one row of "tolerance"."""
    model = posterior.model
    rng = np.random.default_rng(0)
    raw, flat = _observations(posterior, rng)
    made = {
        "observation": raw,
        "reward": rng.random((_STEPS, 1), np.float32),
        "task": np.ones((_STEPS, len(model.encoder.task_inputs)), np.float32),
        "mask": np.ones((_STEPS, model.distribution.outputs), np.float32),
    }
    params = model.unpack(weights, posterior.normaliser)
    carry = model.initial_carry(np, 1)
    actions = []
    for observation, reward, task in zip(flat, made["reward"], made["task"], strict=True):
        step, carry = model.step(np, params, carry, Timestep(observation[None], reward, task[None]), None)
        actions.append(np.ravel(model.codec.decode(step.action[0])))
    reach = model.codec.reach if isinstance(model.codec, BoxActions) else 0
    sizes = np.maximum(np.abs(np.array(actions, float)).max(axis=0, keepdims=True), reach)
    return {name: made[name] for name in inputs} | {
        "action": np.array(actions),
        "tolerance": _TOLERANCE * sizes,
    }


def _observations(posterior: WeightPosterior, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """As C takes them, and flattened. Real entries drift near their means, or the actions would saturate."""
    space = deepcopy(posterior.model.observation_space)
    space.seed(0)
    normaliser = posterior.normaliser.leading(posterior.model.encoder.observed)
    walks = _DRIFT * rng.standard_normal((_STEPS, spaces.flatdim(space))).cumsum(axis=0)
    observed = walks[:, : len(normaliser.shift)]
    observed[:] = normaliser.shift + observed / normaliser.scale
    raw = []
    flat = []
    for name, leaf in leaves(space, "observation"):
        walk, walks = np.hsplit(walks, [spaces.flatdim(leaf)])
        if name.startswith("observation['action_mask']"):
            values = np.ones_like(walk)
        else:
            values = walk if isinstance(leaf, spaces.Box) else np.array([leaf.sample() for _ in walk])
        is_one_hot = isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete)
        raw.append(values.reshape(_STEPS, -1))
        flat.append(np.array([spaces.flatten(leaf, each) for each in values]) if is_one_hot else raw[-1])
    return np.hstack(raw).astype(np.float32), np.hstack(flat).astype(np.float32)
