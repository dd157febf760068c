"""What a network takes in: the observation, the episode's history, and the task's parameters."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from epic_rl.envs.tasks.phases import PHASE
from epic_rl.errors import InputError, unknown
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
    past_actions: int = 0
    reward_input: bool = True
    phases: tuple[str, ...] = ()
    past_reward: bool = False

    @property
    def size(self) -> int:
        past = self._signals + self._past_size + self.past_reward
        return self.observed + past + len(self.task_inputs) + len(self.phases)

    @property
    def _past_size(self) -> int:
        return self.past_actions * self.distribution.outputs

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
        sizes = {"steps": 1} if self.history or self.past_actions else {}
        if self.history:
            sizes["action"] = self.distribution.outputs
        if self.history is True:
            sizes |= dict.fromkeys(("means", "squares", "products"), self._signals)
        if self.past_actions:
            sizes["past_actions"] = self._past_size
        return sizes

    def task_values(self, task: Mapping[str, Any]) -> np.ndarray:
        if self.phases and (phase := task.get(PHASE)) not in range(len(self.phases)):
            if phase not in self.phases:
                raise InputError(
                    f"The policy sees the task's phase. {unknown(PHASE, str(phase), self.phases)}"
                )
            task = {**task, PHASE: self.phases.index(phase)}
        for name in self.task_inputs:
            value = task.get(name)
            if not (isinstance(value, int | float | np.number) and np.isfinite(value)):
                raise InputError(
                    f"The policy sees the task's {name!r}, which must be a number, not {value!r}."
                )
        return np.array([task[name] for name in self.task_inputs], np.float32)

    def reward(self, xp: Any, carry: Carry, timestep: Timestep) -> Array:
        """As a column. It is zero at an episode's start, and for a policy that reads none."""
        if not self.reward_input:
            return carry["steps"] * 0.0
        return xp.minimum(carry["steps"], 1) * xp.asarray(timestep.reward, np.float32)[..., None]

    def encode(self, xp: Any, carry: Carry, timestep: Timestep) -> tuple[Array, Carry]:
        observed = xp.asarray(timestep.observation[..., : self.observed], np.float32)
        parts = [observed]
        if self.history == "gru":
            parts += [self.reward(xp, carry, timestep), carry["action"]]
        elif self.history:
            reward = self.reward(xp, carry, timestep)
            correlations, carry = self._correlations(xp, carry, reward, observed)
            parts += [reward, correlations]
        if self.past_reward:
            parts.append(self.reward(xp, carry, timestep))
        if self.past_actions:
            carry = carry | {"past_actions": xp.minimum(carry["steps"], 1) * carry["past_actions"]}
            parts.append(carry["past_actions"])
        if self.task_inputs:
            parts.append(timestep.task)
        if self.phases:
            at = self.task_inputs.index(PHASE)
            is_phase = xp.equal(
                timestep.task[..., at : at + 1], np.arange(len(self.phases), dtype=np.float32)
            )
            parts.append(xp.asarray(is_phase, np.float32))
        return xp.concatenate(parts, axis=-1) if len(parts) > 1 else observed, carry

    def _correlations(self, xp: Any, carry: Carry, reward: Array, observed: Array) -> tuple[Array, Carry]:
        """Welford's running correlation of each signal with the reward, which is the first of them."""
        has_stepped = xp.minimum(carry["steps"], 1)
        signals = xp.concatenate([reward, observed, carry["action"]], axis=-1)
        from_old_mean = has_stepped * (signals - carry["means"])
        means = carry["means"] + from_old_mean / xp.maximum(carry["steps"], 1)
        from_new_mean = signals - means
        squares = carry["squares"] + from_old_mean * from_new_mean
        products = carry["products"] + from_old_mean * from_new_mean[..., :1]
        correlations = products[..., 1:] / xp.sqrt(xp.abs(squares[..., 1:] * squares[..., :1]) + 1e-12)
        return correlations, carry | {"means": means, "squares": squares, "products": products}

    def after_action(self, xp: Any, carry: Carry, action: Array) -> Carry:
        if "steps" not in carry:
            return carry
        code = self.distribution.code(xp, action)
        carry = carry | {"steps": carry["steps"] + 1}
        if "action" in carry:
            carry["action"] = code
        if self.past_actions:
            newest_first = xp.concatenate([code, carry["past_actions"]], axis=-1)
            carry["past_actions"] = newest_first[..., : self._past_size]
        return carry
