"""One episode on any Gymnasium environment, step by step."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

import gymnasium
import numpy as np

from epic_rl.errors import InputError
from epic_rl.policies.actions import DiscreteActions
from epic_rl.policies.spaces import flattened
from epic_rl.simulators.contract import BrokenEpisodeError, CheckedEnv
from epic_rl.simulators.episodes import Actors, Episodes, T
from epic_rl.tasks.task import Task, Trial

Opener = Callable[[Task], AbstractContextManager[gymnasium.Env]]


@dataclass(frozen=True)
class InProcessSimulator:
    open_env: Opener
    horizon: int
    cost_key: str = "cost"

    def play(self, trials: Sequence[Trial], actors: Actors, fail_fast: bool = False) -> Episodes:
        parts = []
        for trial, weights in zip(trials, actors.weights, strict=True):
            parts.append(self.play_one(trial, actors, weights))
            if fail_fast:
                parts[-1].raise_first_fault([trial])
        return Episodes.join(parts)

    def play_one(
        self, trial: Trial, actors: Actors, weights: np.ndarray, on_step: Callable[[], None] = lambda: None
    ) -> Episodes:
        seed, noise = actors.randomness(trial, self.horizon)
        blueprint, env = actors.blueprint, CheckedEnv(self.cost_key, on_step)
        senses, episodes = blueprint.senses, Episodes.blank(1, self.horizon, blueprint)
        actor, recall = (
            blueprint.controller.actor(weights),
            blueprint.network.recall(np, weights, actors.normaliser),
        )
        memory, known = senses.begin(np), senses.task_values(trial.task.parameters)
        with env.opened(self.open_env(trial.task)):
            built = env.build()
            try:
                blueprint.require_spaces(built.observation_space, built.action_space, "this task")
            except InputError as error:
                raise BrokenEpisodeError(f"the environment broke a rule ({str(error).rstrip('.')})") from None
            env.reset(seed)
            for step in range(self.horizon + 1):
                flat = env.read(flattened, blueprint.observation_space, env.observation)
                episodes.inputs[0, step], memory = senses.sense(np, memory, flat, env.reward, known, recall)
                if env.terminated or env.truncated or step == self.horizon:
                    break
                mask = env.mask() if isinstance(blueprint.actions, DiscreteActions) else None
                if mask is not None:
                    if not episodes.masks.size:
                        episodes = replace(episodes, masks=np.ones((1, *noise.shape), bool))
                    episodes.masks[0, step] = mask = env.read(blueprint.actions.allowed, mask)
                choice = actor(
                    actors.normaliser.apply(np, episodes.inputs[0, step : step + 1]), noise[step], mask
                )
                episodes.choices[0, step], memory = choice, senses.acted(np, memory, choice)
                env.step(blueprint.actions.decode(choice))
                episodes.rewards[0, step] = env.reward
                episodes.costs[0] = (
                    np.nansum([episodes.costs[0], env.cost]) if env.cost == env.cost else episodes.costs[0]
                )
        episodes.lengths[0], episodes.terminated[0], episodes.faults[0] = env.steps, env.terminated, env.fault
        return episodes

    def call(self, function: Callable[[Callable[..., None]], T]) -> T | str:
        return function(lambda building=False: None)

    def close(self) -> None:
        """Nothing is held between episodes."""
