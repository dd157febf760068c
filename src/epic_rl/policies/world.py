"""The world policy, and the single policies that are drawn from it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from epic_rl.errors import InputError
from epic_rl.policies.blueprint import Blueprint
from epic_rl.policies.normaliser import Moments, Normaliser
from epic_rl.policies.senses import Memory
from epic_rl.policies.spaces import entries, flattened
from epic_rl.seeding import Purpose, Seeds, Use

# Multiplicative noise would give a weight of zero no spread at all, and so an infinite KL.
LEAST_STD = 1e-6
_NUMBER = spaces.Box(-np.inf, np.inf, ())


class Gaussian(NamedTuple):
    """A diagonal Gaussian over weights."""

    mean: np.ndarray
    std: np.ndarray

    def at(self, noise: np.ndarray) -> np.ndarray:
        return self.mean + self.std * noise

    def noise(self, rng: np.random.Generator) -> np.ndarray:
        return rng.standard_normal(len(self.mean), dtype=np.float32)


@dataclass(frozen=True)
class World:
    """All that decides how the agent behaves. It never changes: learning makes a new one."""

    blueprint: Blueprint
    weights: Gaussian
    moments: Moments
    # The training seeds of every run that shaped it, oldest first.
    lineage: tuple[int, ...]

    @cached_property
    def normaliser(self) -> Normaliser:
        return self.moments.normaliser(self.blueprint.scaled)

    def collapsed(self, weights: np.ndarray) -> "World":
        """A world that is, as nearly as a Gaussian can be, one set of weights."""
        return replace(self, weights=Gaussian(weights, np.full_like(weights, LEAST_STD)))

    def draw(self, seed: int) -> np.ndarray:
        return self.weights.at(self.weights.noise(Seeds(seed, Purpose.SAMPLE).rng(Use.WEIGHTS)))


class Policy:
    """One set of weights. Get one from `WorldPolicy.sample` or `WorldPolicy.mean`."""

    _memory: Memory

    def __init__(self, world: World, weights: np.ndarray, seed: int) -> None:
        self._world, self._blueprint, self._normaliser = world, world.blueprint, world.normaliser
        self._weights, self._recall = weights, world.blueprint.network.recall(np, weights, world.normaliser)
        self._seed, self._rng = seed, Seeds(seed, Purpose.SAMPLE).rng(Use.EPISODE)
        self.reset()

    def act(
        self,
        observation: Any,
        *,
        reward: float = 0.0,
        task: Mapping[str, Any] | None = None,
        mask: Any = None,
        deterministic: bool = False,
    ) -> Any:
        """A valid action for a raw observation.

        `reward` is the previous step's, for a policy with history. `task` holds the parameters, for a
        policy that sees them. `mask` marks the allowed actions; left out, it is the observation's
        "action_mask" entry if it has one. `deterministic` takes the likeliest action.
        """
        blueprint, network = self._blueprint, self._blueprint.network
        try:
            flat = flattened(blueprint.observation_space, observation)
            (reward,) = entries(_NUMBER, reward, "reward")
        except InputError as error:
            raise InputError(f"The {error}.") from None
        if not (np.isfinite(flat).all() and np.isfinite(reward)):
            raise InputError("The observation or the reward holds a value that is not finite.")
        if mask is None and isinstance(observation, Mapping) and not network.head.spreads:
            mask = observation.get("action_mask")
        allowed = None if mask is None else blueprint.actions.allowed(mask)
        noise = 0.0 if deterministic else network.head.noise(self._rng, 1)
        senses = blueprint.senses
        known = senses.task_values(task or {})
        inputs, memory = senses.sense(np, self._memory, flat, reward, known, self._recall)
        choice = self._actor(self._normaliser.apply(np, inputs[None]), noise, allowed)
        self._memory = senses.acted(np, memory, choice)
        return blueprint.actions.decode(choice)

    def reset(self) -> None:
        """Begin an episode: clear the history, and any plan or belief."""
        self._actor = self._blueprint.controller.actor(self._weights)
        self._memory = self._blueprint.senses.begin(np)


class WorldPolicy:
    """A Gaussian over a policy's weights. Get one from `epic_rl.load` or `Lifelong.world`."""

    def __init__(self, world: World) -> None:
        self._world = world

    @property
    def observation_space(self) -> spaces.Space:
        return self._world.blueprint.observation_space

    @property
    def action_space(self) -> spaces.Space:
        return self._world.blueprint.action_space

    def sample(self, seed: int | None = None) -> Policy:
        """One draw of the weights. The seed also fixes the noise in the policy's actions."""
        if seed is None:
            seed = int(np.random.default_rng().integers(2**63))
        if not isinstance(seed, int | np.integer) or seed < 0:
            raise InputError(f"seed cannot be {seed!r}: it must be a whole number from 0 up.")
        return Policy(self._world, self._world.draw(int(seed)), int(seed))

    def mean(self) -> Policy:
        """The policy at the Gaussian's mean."""
        return Policy(self._world, self._world.weights.mean, seed=0)
