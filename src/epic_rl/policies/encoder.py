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
        own = self.observed if self.history is True else 0
        return 1 + own + self.distribution.outputs if self.history else 0

    @property
    def carry_sizes(self) -> dict[str, int]:
        """An exported model's state has these in this order."""
        sums = dict.fromkeys(("means", "squares", "products") if self.history is True else (), self._signals)
        return {"steps": 1, "action": self.distribution.outputs} | sums if self.history else {}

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
        known = [timestep.task] if self.task_inputs else []
        if not self.history:
            return (xp.concatenate([observed, *known], axis=-1) if known else observed), carry
        stepped = xp.minimum(carry["steps"], 1)
        reward = stepped * xp.asarray(timestep.reward, np.float32)[..., None]
        if self.history == "gru":
            return xp.concatenate([observed, reward, carry["action"], *known], axis=-1), carry
        # Welford's running correlation of each signal with the reward.
        signals = xp.concatenate([reward, observed, carry["action"]], axis=-1)
        before = stepped * (signals - carry["means"])
        means = carry["means"] + before / xp.maximum(carry["steps"], 1)
        after = signals - means
        squares, products = carry["squares"] + before * after, carry["products"] + before * after[..., :1]
        correlations = products[..., 1:] / xp.sqrt(xp.abs(squares[..., 1:] * squares[..., :1]) + 1e-12)
        carry = carry | {"means": means, "squares": squares, "products": products}
        return xp.concatenate([observed, reward, correlations, *known], axis=-1), carry

    def after_action(self, xp: Any, carry: Carry, action: Array) -> Carry:
        if not self.history:
            return carry
        return carry | {"steps": carry["steps"] + 1, "action": self.distribution.code(xp, action)}
