"""The peers. `setups.toml` holds their settings."""

from importlib import import_module
from itertools import cycle

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from benchmarks.peers.course import Tasks


class _Laps(BaseCallback):
    def __init__(self, race):
        super().__init__()
        self._race = race

    def _on_step(self):
        return True

    def _on_rollout_start(self):
        if self.model.num_timesteps > getattr(self.model, "learning_starts", 0):
            self._race.updated(self.model.num_timesteps, lambda seeds: self._act)

    def _act(self, observations, rewards):
        scaling, seen = self.model.get_vec_normalize_env(), np.array(observations)
        return self.model.predict(scaling.normalize_obs(seen) if scaling else seen, deterministic=True)[0]


def run(race, library, setup):
    torch.set_num_threads(1)  # its networks are too small to gain from more
    if library == "sbx":
        race.count_compiling()
    upcoming, steps = cycle(race.tasks), setup.pop("steps")
    envs = DummyVecEnv([lambda: Tasks(race.course, upcoming)] * setup.pop("envs"))
    if setup.pop("normalise"):
        envs = VecNormalize(envs, gamma=setup["gamma"])
    for name in setup.pop("falling", ()):
        setup[name] = lambda remaining, first=setup[name]: first * remaining
    policy = {"net_arch": race.course.hidden} | setup.pop("policy", {})
    learner = getattr(import_module(library), setup.pop("learner", "PPO"))
    model = learner("MlpPolicy", envs, seed=race.seed, device="cpu", policy_kwargs=policy, **setup)
    model.learn(steps, callback=_Laps(race))
