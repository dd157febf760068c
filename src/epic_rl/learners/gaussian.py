"""What `epic` and `epicg` share: drawing weights, playing them, and the evolving prior."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from epic_rl.errors import DivergenceError
from epic_rl.guarantees.kl import gaussian_kl
from epic_rl.learners import posterior
from epic_rl.learners.protocol import BoundTarget, Experience, Setup, State
from epic_rl.learners.settings import GaussianSettings
from epic_rl.policies.normaliser import Moments
from epic_rl.policies.world import Gaussian, World
from epic_rl.seeding import Use
from epic_rl.simulators.episodes import Actors, Episodes, Simulator
from epic_rl.tasks.task import Task, Trial


def require_finite(state: State, episodes: Episodes, rate: str) -> None:
    for name, value in state.items():
        if not np.isfinite(value).all():
            raise DivergenceError(
                f"An update made {name!r} not finite, on returns as large as "
                f"{np.abs(episodes.returns).max():.3g}. Lower {rate}, or scale the rewards down."
            )


class GaussianLearner:
    unit: Literal["task", "block"]
    settings: GaussianSettings

    def __init__(self, setup: Setup) -> None:
        self.setup, self.settings = setup, setup.settings
        self.blueprint = setup.world.blueprint
        weights = setup.world.weights
        trained = {"mean": weights.mean, "rho": posterior.rho_of(weights, self.blueprint.settings.noise)}
        self._state: State = {
            **trained,
            **posterior.fresh_adam(trained),
            "std": weights.std,
            "prior_mean": weights.mean,
            "prior_std": weights.std,
            "prior_rate": np.array(self.settings.prior_rate),
            "moments": setup.world.moments.to_array(),
            "updates": np.array(0),
        }

    @property
    def world(self) -> World:
        weights = Gaussian(self._state["mean"], self._state["std"])
        return replace(self.setup.world, weights=weights, moments=Moments.from_array(self._state["moments"]))

    @property
    def prior(self) -> Gaussian:
        return Gaussian(self._state["prior_mean"], self._state["prior_std"])

    def play(self, tasks: Sequence[Task], visit: int, simulator: Simulator) -> Experience:
        world, seeds, draws = self.world, self.setup.seeds, self.setup.draws
        trials = [Trial(task, seeds, visit * draws + draw) for task in tasks for draw in range(draws)]
        if self.unit == "task":
            keys = [(trial.task.index, trial.episode) for trial in trials]
        else:
            keys = [(int(self._state["updates"]), trial.episode) for trial in trials]
        drawn = {key: self._weight_noise(*key) for key in set(keys)}
        noise = np.stack([drawn[key] for key in keys])
        episodes = simulator.play(
            trials, Actors(self.blueprint, world.normaliser, world.weights.at(noise)), fail_fast=True
        )
        numbers = [task.numbers() if self.setup.task_parameters else [] for task in tasks]
        return Experience(episodes, noise, np.repeat(numbers, draws, axis=0))

    def _weight_noise(self, task: int, episode: int) -> np.ndarray:
        return self.setup.world.weights.noise(self.setup.seeds.rng(Use.WEIGHTS, task, episode))

    def update(self, experience: Experience, progress: float, target: BoundTarget | None) -> None:
        moments = self.world.moments
        if target is None and self._normaliser_moves():
            episodes = experience.episodes
            moments = moments.including(episodes.inputs[:, :-1][episodes.played])
        changed = self._learn(experience, moments, self._pace(progress), target)
        state = self._state | {name: np.asarray(value) for name, value in changed.items()}
        state |= {"moments": moments.to_array(), "updates": np.array(state["updates"] + 1)}
        with np.errstate(all="ignore"):
            state["std"] = posterior.std_of(np, state["mean"], state["rho"], self.blueprint.settings.noise)
        require_finite(state, experience.episodes, f"the learning_rate (now {self.settings.learning_rate:g})")
        self._state = state

    def _pace(self, progress: float) -> float:
        """The share of the learning rate to use."""
        return 1 - (1 - self.settings.final_learning_share) * min(progress, 1.0)

    def _normaliser_moves(self) -> bool:
        return bool(self.blueprint.scaled.any())

    def _learn(
        self, experience: Experience, moments: Moments, pace: float, target: BoundTarget | None
    ) -> Mapping[str, Any]:
        """The entries of the state that change. `moments` are those that the result will act with."""
        raise NotImplementedError

    def _batch(self, experience: Experience) -> dict[str, Any]:
        """A block for JAX. A partial one is padded with empty episodes, so nothing recompiles."""
        episodes = experience.episodes
        columns = {
            "inputs": episodes.inputs,
            "choices": episodes.choices,
            "masks": episodes.masks if episodes.masks.shape[-1] else None,
            "rewards": episodes.rewards.astype(np.float32),
            "lengths": episodes.lengths,
            "terminated": episodes.terminated,
            "weight_noise": experience.weight_noise,
            "task_numbers": experience.task_numbers.astype(np.float32),
        }
        missing = self.setup.memory * self.setup.draws - len(episodes.lengths)
        return {
            name: rows
            if rows is None or not missing
            else np.concatenate([rows, np.zeros((missing, *rows.shape[1:]), rows.dtype)])
            for name, rows in columns.items()
        }

    def _trained(self, *names: str) -> State:
        """The named parameters with their part of Adam's state."""
        return {
            key: value for key, value in self._state.items() if key.split(".")[0] in (*names, "adam_steps")
        }

    def end_block(self) -> float | None:
        weights, prior, rate = self.world.weights, self.prior, float(self._state["prior_rate"])
        self._state = self._state | {
            "prior_mean": (1 - rate) * prior.mean + rate * weights.mean,
            "prior_std": (1 - rate) * prior.std + rate * weights.std,
            "prior_rate": np.array(rate * self.settings.prior_decay),
        }
        return gaussian_kl(*weights, *prior)

    def state(self) -> State:
        return self._state

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        for name, value in self._state.items():
            if state[name].shape != value.shape:
                raise ValueError(f"{name} has shape {state[name].shape}, but the settings need {value.shape}")
        self._state = {name: state[name] for name in self._state}
