"""The world policy, and the single policies that are drawn from it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from epic_rl.envs.spaces import entries, flattened
from epic_rl.errors import InputError
from epic_rl.policies.actions import DiscreteActions
from epic_rl.policies.encoder import Timestep
from epic_rl.policies.posterior import WeightPosterior
from epic_rl.seeding import Purpose, Seeds, Use

_NUMBER = spaces.Box(-np.inf, np.inf, ())


class Policy:
    """One set of weights. Get one from `WorldPolicy.sample` or `WorldPolicy.mean`."""

    def __init__(self, posterior: WeightPosterior, weights: np.ndarray, seed: int) -> None:
        self._posterior = posterior
        self._weights = weights
        self._seed = seed
        self._params = posterior.model.unpack(weights, posterior.normaliser)
        self._rng = Seeds(seed, Purpose.SAMPLE).rng(Use.EPISODE)
        self._carry = posterior.model.initial_carry(np, 1)
        self._has_acted = False  # in this episode

    def act(
        self,
        observation: Any,
        *,
        reward: float | None = None,
        task: Mapping[str, Any] | None = None,
        mask: Any = None,
        deterministic: bool = False,
    ) -> Any:
        """A valid action for a raw observation.

        Args:
            observation: As the environment returned it.
            reward: The one that came with the observation. A policy that has history or infers its task
                needs it at every step but an episode's first.
            task: The task's parameters by name, for a policy with `policy.task_inputs`.
            mask: The allowed actions. By default, the observation's "action_mask" entry, if any.
            deterministic: Take the likeliest action, not a sampled one.
        """
        model = self._posterior.model
        try:
            flat = flattened(model.observation_space, observation)
            rewards = entries(_NUMBER, 0.0 if reward is None else reward, "reward")
        except InputError as error:
            raise InputError(f"The {error}.") from None
        if not (np.isfinite(flat).all() and np.isfinite(rewards).all()):
            raise InputError("The observation or the reward holds a value that is not finite.")
        if mask is None and isinstance(observation, Mapping) and isinstance(model.codec, DiscreteActions):
            mask = observation.get("action_mask")
        timestep = Timestep(
            observation=flat[None],
            reward=rewards,
            task=model.encoder.task_values(task or {})[None],
            mask=None if mask is None else model.codec.allowed(mask),
        )
        if reward is None and model.reads_reward and self._has_acted:
            raise InputError(
                "This policy reads the reward, and none was given. Pass the one that came with the "
                "observation, as in act(observation, reward=reward), or call reset() if an episode begins."
            )
        if deterministic:
            noise = np.zeros((1, model.distribution.outputs), np.float32)
        else:
            noise = model.distribution.noise(self._rng, 1)
        step, self._carry = model.step(np, self._params, self._carry, timestep, noise)
        self._has_acted = True
        return model.codec.decode(step.action[0])

    def reset(self, *, same_task: bool = False) -> None:
        """Begin an episode: clear the history, and any plan.

        Args:
            same_task: Keep what was inferred about the task. Only an `epic-adaptive` policy infers any.
        """
        initial_hidden = self._carry.get("hidden") if same_task else None
        self._carry = self._posterior.model.initial_carry(np, 1, initial_hidden)
        self._has_acted = False


class WorldPolicy:
    """A Gaussian over a policy's weights. Get one from `epic_rl.load` or `Lifelong.world`."""

    def __init__(self, posterior: WeightPosterior) -> None:
        self._posterior = posterior

    @property
    def observation_space(self) -> spaces.Space:
        return self._posterior.model.observation_space

    @property
    def action_space(self) -> spaces.Space:
        return self._posterior.model.action_space

    def sample(self, seed: int | None = None) -> Policy:
        """One draw of the weights.

        Args:
            seed: Fixes the draw, and the noise in the policy's actions. By default, a random one.
        """
        if seed is None:
            seed = int(np.random.default_rng().integers(2**63))
        if not isinstance(seed, int | np.integer) or seed < 0:
            raise InputError(f"seed cannot be {seed!r}: it must be a whole number from 0 up.")
        return Policy(self._posterior, self._posterior.draw(int(seed)), int(seed))

    def mean(self) -> Policy:
        """The policy at the Gaussian's mean."""
        return Policy(self._posterior, self._posterior.weights.mean, seed=0)
