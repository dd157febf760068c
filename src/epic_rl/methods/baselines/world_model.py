"""A policy that acts through a learned model of the environment, and that model's units."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from gymnasium import spaces
from pydantic import Field

from epic_rl.nn.distributions import ActionDistribution, Array, Categorical
from epic_rl.nn.network import joined, require_weights_fit, split
from epic_rl.nn.normaliser import Normaliser
from epic_rl.policies.encoder import Carry
from epic_rl.policies.model import PolicyModel, PolicySettings
from epic_rl.rl.optimisers import Arrays

# One episode of one set of weights: from a row of inputs, action noise and a mask to a raw action.
ActionChooser = Callable[[Array, Array, Array], np.ndarray]


class ModelSettings(PolicySettings):
    """A model scales its own inputs, and learns from actions as the environment got them."""

    bounds: Literal["clip"] = "clip"
    normalise: Literal[False] = False
    history: Literal[False] = False
    network: Annotated[None, Field(exclude=True)] = None

    def build(self, observation_space: spaces.Space, action_space: spaces.Space) -> PolicyModel:
        return ModelPolicy(observation_space, action_space, self)

    def world_model(self, inputs: int, distribution: ActionDistribution) -> Any:
        """It has `sizes`, `initial(rng)` and `controller(parts, rng)`."""
        raise NotImplementedError


class ModelPolicy(PolicyModel):
    """It acts at random until its model is ready."""

    is_traceable = False

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space, settings: ModelSettings):
        super().__init__(observation_space, action_space, settings)
        self.world_model = settings.world_model(self.input_size, self.distribution)
        self.size = sum(self.world_model.sizes.values())
        require_weights_fit(self.size, "policy.hidden")

    def initial_weights(self, rng: np.random.Generator) -> np.ndarray:
        zeros = {name: np.zeros(size) for name, size in self.world_model.sizes.items()}
        return joined(zeros | self.world_model.initial(rng), self.world_model.sizes)

    def unpack(self, weights: Array, normaliser: Normaliser) -> Arrays:
        return split(weights, self.world_model.sizes)

    def initial_carry(self, xp: Any, episodes: int, initial_hidden: Array = None) -> Carry:
        return {"controller": []}  # built at the first step, from that step's noise

    def _act(
        self, xp: Any, params: Any, carry: Carry, inputs: Array, noise: Array, mask: Array
    ) -> tuple[Array, Any]:
        if params["ready"][0] < 0.5:
            return self.distribution.sample(np, np.zeros_like(noise), 0.0, noise, mask), None
        if not carry["controller"]:
            # Its own randomness follows from its episode's, so that the episode can be repeated.
            rng = np.random.default_rng(np.frombuffer(np.float32(noise).tobytes(), np.uint32))
            carry["controller"].append(self.world_model.controller(params, rng))
        (choose,) = carry["controller"]
        action = choose(inputs, noise[0], None if mask is None else np.ravel(mask))
        return action[None], None


def action_code(xp: Any, distribution: ActionDistribution, action: Array) -> Array:
    """An action as a model takes it: one-hot, or within the bounds of ±1."""
    if isinstance(distribution, Categorical):
        return distribution.code(xp, action)
    return xp.clip(action, -1.0, 1.0)


UNITS_KEYS = ("shift", "spread", "outcome_shift", "outcome_spread")  # as stored


class Units(NamedTuple):
    """Of the inputs, and of a step's outcome: the change of each input, and then the reward."""

    shift: Array
    std: Array
    outcome_shift: Array
    outcome_std: Array

    @staticmethod
    def sizes(inputs: int) -> dict[str, int]:
        return dict(zip(UNITS_KEYS, (inputs, inputs, inputs + 1, inputs + 1), strict=True))

    @classmethod
    def of(cls, parts: Mapping[str, Array]) -> "Units":
        return cls(*(parts[name] for name in UNITS_KEYS))

    @classmethod
    def fitted(cls, inputs: np.ndarray, outcomes: np.ndarray) -> "Units":
        def std(rows: np.ndarray) -> np.ndarray:
            deviation = rows.std(axis=0, dtype=np.float64)
            return np.where(deviation > 1e-6, deviation, 1.0).astype(np.float32)

        return cls(inputs.mean(axis=0), std(inputs), outcomes.mean(axis=0), std(outcomes))

    def scaled(self, xp: Any, inputs: Array) -> Array:
        """Squashed and not clipped: a trained agent goes far beyond the random play that set the units."""
        standard = (inputs - self.shift) / self.std
        return standard / xp.sqrt(1 + xp.abs(standard) / 2)
