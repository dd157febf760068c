"""The rollout loop, and what it asks of an environment."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from epic_rl.envs.tasks import EpisodeSpec
from epic_rl.nn.normaliser import Normaliser
from epic_rl.policies.encoder import Timestep
from epic_rl.policies.model import PolicyModel
from epic_rl.rollouts.trajectory import Trajectory

T = TypeVar("T")


@dataclass(frozen=True)
class PolicyBatch:
    """Who plays: a row of weights for each episode, or one vector for them all."""

    model: PolicyModel
    normaliser: Normaliser
    weights: np.ndarray
    deterministic: bool = False
    memory: np.ndarray | None = None  # a row for each episode, from `Trajectory.memory`

    def rows(self, index: int | slice) -> "PolicyBatch":
        memory = None if self.memory is None else np.atleast_2d(self.memory[index])
        return replace(self, weights=self.weights[index], memory=memory)

    def randomness(self, specs: Sequence[EpisodeSpec], horizon: int) -> tuple[Sequence[int], np.ndarray]:
        """Each episode's reset seed, and the action noise as (episode, step, output)."""
        seeds, rngs = zip(*(spec.randomness() for spec in specs), strict=True)
        noise = np.stack([self.model.distribution.noise(rng, horizon) for rng in rngs])
        return seeds, np.zeros_like(noise) if self.deterministic else noise

    def task_values(self, specs: Sequence[EpisodeSpec]) -> np.ndarray:
        return np.array([self.model.encoder.task_values(spec.task.parameters) for spec in specs])


class EnvStep(NamedTuple):
    observation: np.ndarray
    reward: Any
    running: bool  # whether any episode goes on
    cost: Any = np.nan
    mask: np.ndarray | None = None


class VecEnv(Protocol):
    """Episodes side by side. One that has ended stands still."""

    def reset(self, seeds: Sequence[int]) -> EnvStep: ...

    def step(self, raw_actions: np.ndarray) -> EnvStep: ...

    def endings(self) -> tuple[Any, ...]:
        """The lengths, whether each episode was terminated, the faults, and the successes."""


class Simulator(Protocol):
    @property
    def horizon(self) -> int: ...

    def play(
        self, specs: Sequence[EpisodeSpec], policies: PolicyBatch, fail_fast: bool = False
    ) -> Trajectory:
        """One episode for each spec. A broken one is marked in `faults`, or with `fail_fast` raised."""

    def call(self, function: Callable[[Callable[..., None]], T]) -> T | str:
        """Run it where the environments run, with a callback for each step. If that hangs or dies, say so."""

    def close(self) -> None: ...


def rollout(env: VecEnv, policies: PolicyBatch, specs: Sequence[EpisodeSpec], horizon: int) -> Trajectory:
    model = policies.model
    task = policies.task_values(specs)
    seeds, noise = policies.randomness(specs, horizon)
    params = model.unpack(policies.weights, policies.normaliser)
    carry = model.initial_carry(np, len(specs), policies.memory)
    record, dist_params, masks = Trajectory.blank(len(specs), horizon, model), [], None
    latest, t = env.reset(seeds), 0
    while True:
        timestep = Timestep(latest.observation, latest.reward, task, latest.mask)
        if is_last := t == horizon or not latest.running:
            step, _, carry = model.observe(np, params, carry, timestep)
        else:
            step, carry = model.step(np, params, carry, timestep, noise[:, t])
        record.observations[:, t] = step.observation
        if step.hidden is not None:
            record.carries[:, t] = step.hidden
        if is_last:
            break
        if latest.mask is not None:
            masks = np.ones((len(specs), horizon, noise.shape[-1]), bool) if masks is None else masks
            masks[:, t] = latest.mask
        latest = env.step(step.action)
        record.actions[:, t] = step.action
        record.rewards[:, t] = latest.reward
        record.costs[:, t] = latest.cost
        dist_params.append(step.dist_params)
        t += 1
    record.lengths[:], record.terminated[:], record.faults[:], record.successes[:] = env.endings()
    if dist_params[0] is not None:
        outputs, log_std = (np.array(each).swapaxes(0, 1) for each in zip(*dist_params, strict=True))
        allowed = None if masks is None else masks[:, :t]
        record.log_probs[:, :t] = model.distribution.log_prob(
            np, outputs, log_std, record.actions[:, :t], allowed
        )
    return record if masks is None else replace(record, masks=masks)
