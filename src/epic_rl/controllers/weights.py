"""Our own policies as a controller."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from epic_rl.controllers.protocol import Decisions, EnvStep, Heartbeat
from epic_rl.envs.tasks import Task
from epic_rl.nn.normaliser import Normaliser
from epic_rl.policies.actions import DiscreteActions
from epic_rl.policies.encoder import Timestep
from epic_rl.policies.model import PolicyModel, PolicyStep


def inputs_of(model: PolicyModel) -> tuple[str, ...]:
    reads = {
        "reward": model.reads_reward,
        "task": bool(model.encoder.task_inputs),
        "mask": isinstance(model.codec, DiscreteActions),
    }
    return tuple(name for name, is_read in reads.items() if is_read)


@dataclass(frozen=True)
class PolicyBatch:
    """A row of weights for each episode, or one vector for them all."""

    model: PolicyModel
    normaliser: Normaliser
    weights: np.ndarray
    deterministic: bool = False
    initial_hidden: np.ndarray | None = None  # a row for each episode, from `Trajectory.memory`

    @property
    def inputs(self) -> tuple[str, ...]:
        return inputs_of(self.model)

    def __reduce__(self) -> tuple[Any, ...]:
        """Rows that are views of one vector travel to a worker as that vector."""
        is_one_vector = self.weights.ndim == 2 and self.weights.strides[0] == 0
        distinct = self.weights[:1] if is_one_vector else self.weights
        return _received, (vars(self) | {"weights": distinct}, self.weights.shape)

    def rows(self, index: int | slice) -> "PolicyBatch":
        hidden = None if self.initial_hidden is None else np.atleast_2d(self.initial_hidden[index])
        return replace(self, weights=self.weights[index], initial_hidden=hidden)

    def noise(self, rngs: Sequence[np.random.Generator], horizon: int) -> np.ndarray:
        """The action noise, as (episode, step, output)."""
        noise = np.stack([self.model.distribution.noise(rng, horizon) for rng in rngs])
        return np.zeros_like(noise) if self.deterministic else noise

    def task_values(self, tasks: Sequence[Task]) -> np.ndarray:
        return np.array([self.model.encoder.task_values(task.parameters) for task in tasks])

    def begin(
        self, tasks: Sequence[Task], rngs: Sequence[np.random.Generator], horizon: int, heartbeat: Heartbeat
    ) -> "_PolicyActor":
        return _PolicyActor(self, self.task_values(tasks), self.noise(rngs, horizon))

    def played_action(self, recorded: np.ndarray) -> Any:
        return self.model.codec.decode(recorded)


def _received(fields: dict[str, Any], shape: tuple[int, ...]) -> PolicyBatch:
    distinct = PolicyBatch(**fields)
    return replace(distinct, weights=np.broadcast_to(distinct.weights, shape))


class _PolicyActor:
    def __init__(self, policies: PolicyBatch, task_values: np.ndarray, noise: np.ndarray) -> None:
        count, horizon, _ = noise.shape
        self._model = policies.model
        self._task_values = task_values
        self._noise = noise
        self._params = self._model.unpack(policies.weights, policies.normaliser)
        self._carry = self._model.initial_carry(np, count, policies.initial_hidden)
        self._decisions = Decisions.blank(count, horizon, self._model)
        self._dist_params: list[Any] = []  # of each step so far
        self._masks: np.ndarray | None = None

    def act(self, latest: EnvStep) -> np.ndarray:
        t = len(self._dist_params)
        timestep = Timestep(latest.observation, latest.reward, self._task_values, latest.mask)
        step, self._carry = self._model.step(np, self._params, self._carry, timestep, self._noise[:, t])
        self._record_inputs(t, step)
        self._decisions.actions[:, t] = step.action
        self._dist_params.append(step.dist_params)
        if latest.mask is not None:
            if self._masks is None:
                self._masks = np.ones(self._noise.shape, bool)
            self._masks[:, t] = latest.mask
        return step.action

    def finish(self, last: EnvStep) -> Decisions:
        steps = len(self._dist_params)
        timestep = Timestep(last.observation, last.reward, self._task_values, last.mask)
        self._record_inputs(steps, self._model.observe(np, self._params, self._carry, timestep)[0])
        if self._dist_params[0] is not None:  # a planner has none
            self._record_log_probs(steps)
        return self._decisions if self._masks is None else self._decisions._replace(masks=self._masks)

    def _record_inputs(self, t: int, step: PolicyStep) -> None:
        self._decisions.observations[:, t] = step.observation
        if step.hidden is not None:
            self._decisions.carries[:, t] = step.hidden

    def _record_log_probs(self, steps: int) -> None:
        outputs, log_std = (np.array(each).swapaxes(0, 1) for each in zip(*self._dist_params, strict=True))
        allowed = None if self._masks is None else self._masks[:, :steps]
        actions = self._decisions.actions[:, :steps]
        log_probs = self._model.distribution.log_prob(np, outputs, log_std, actions, allowed)
        self._decisions.log_probs[:, :steps] = log_probs
