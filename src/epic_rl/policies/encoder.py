"""What a network takes in: the observation, the episode's history, and the task's parameters."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from epic_rl.errors import InputError
from epic_rl.nn.distributions import ActionDistribution, Array

Carry = dict[str, Array]  # all that a policy keeps from one step to the next


class Timestep(NamedTuple):
    """What a policy is told at one step, with a row for each episode."""

    observation: Array  # flattened
    reward: Array  # the one that came with the observation; ignored at an episode's start
    task: Array  # the parameters that policy.task_inputs names
    mask: Array = None  # a flag for each option


@dataclass(frozen=True)
class ObservationEncoder:
    """It has no weights, so its outputs can be recorded and learned from."""

    observed: int  # how many leading entries of the flattened observation are used
    distribution: ActionDistribution
    history: bool | Literal["gru"]
    task_inputs: tuple[str, ...]

    @property
    def size(self) -> int:
        return self.observed + self._signals + len(self.task_inputs)

    @property
    def _signals(self) -> int:
        """The reward and the action, and for correlations the observation."""
        if not self.history:
            return 0
        reward_and_action = 1 + self.distribution.outputs
        return reward_and_action if self.history == "gru" else reward_and_action + self.observed

    @property
    def carry_sizes(self) -> dict[str, int]:
        """An exported model's state has these in this order."""
        if not self.history:
            return {}
        sizes = {"steps": 1, "action": self.distribution.outputs}
        if self.history != "gru":
            sizes |= dict.fromkeys(("means", "squares", "products"), self._signals)
        return sizes

    def task_values(self, task: Mapping[str, Any]) -> np.ndarray:
        for name in self.task_inputs:
            value = task.get(name)
            if not (isinstance(value, int | float | np.number) and np.isfinite(value)):
                raise InputError(
                    f"The policy sees the task's {name!r}, which must be a number, not {value!r}."
                )
        return np.array([task[name] for name in self.task_inputs], np.float32)

    def encode(self, xp: Any, carry: Carry, timestep: Timestep) -> tuple[Array, Carry]:
        observed = xp.asarray(timestep.observation[..., : self.observed], np.float32)
        task = [timestep.task] if self.task_inputs else []
        if not self.history:
            encoded = xp.concatenate([observed, *task], axis=-1) if task else observed
            return encoded, carry
        has_stepped = xp.minimum(carry["steps"], 1)
        reward = has_stepped * xp.asarray(timestep.reward, np.float32)[..., None]
        if self.history == "gru":
            return xp.concatenate([observed, reward, carry["action"], *task], axis=-1), carry

        # Welford's running correlation of each signal with the reward, which is the first of them.
        signals = xp.concatenate([reward, observed, carry["action"]], axis=-1)
        from_old_mean = has_stepped * (signals - carry["means"])
        means = carry["means"] + from_old_mean / xp.maximum(carry["steps"], 1)
        from_new_mean = signals - means
        squares = carry["squares"] + from_old_mean * from_new_mean
        products = carry["products"] + from_old_mean * from_new_mean[..., :1]
        correlations = products[..., 1:] / xp.sqrt(xp.abs(squares[..., 1:] * squares[..., :1]) + 1e-12)
        carry = carry | {"means": means, "squares": squares, "products": products}
        return xp.concatenate([observed, reward, correlations, *task], axis=-1), carry

    def after_action(self, xp: Any, carry: Carry, action: Array) -> Carry:
        if not self.history:
            return carry
        return carry | {"steps": carry["steps"] + 1, "action": self.distribution.code(xp, action)}
