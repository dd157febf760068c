"""What the baselines that meet one task at a time share."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal, Self

import numpy as np

from epic_rl import limits
from epic_rl.errors import InputError
from epic_rl.learners.gaussian import require_finite
from epic_rl.learners.protocol import BoundTarget, Experience, Setup, State
from epic_rl.policies.world import World
from epic_rl.seeding import Seeds, Use
from epic_rl.simulators.episodes import Actors, Simulator
from epic_rl.tasks.task import Task, Trial


class Sequential:
    """A block is one task. The hooks return the entries of the state that change."""

    unit: Literal["task", "block"] = "task"
    _step_setting = "learner.learning_rate"
    _state: State

    def __init__(self, setup: Setup) -> None:
        self._setup, self._blueprint = setup, setup.world.blueprint
        self._state = {"tasks": np.array(0)}

    def _begin(self, rng: np.random.Generator) -> State:
        return {}

    def _learn(self, experience: Experience, rng: np.random.Generator) -> State:
        raise NotImplementedError

    def _close(self) -> State:
        return {}

    def _weights(self) -> np.ndarray:
        """The policy of the current task, or else of the last."""
        raise NotImplementedError

    def _playing(self) -> np.ndarray:
        """The policy that gathers the next episodes."""
        return self._weights()

    def _recalled(self, kept: np.ndarray) -> np.ndarray:
        """The policy of an earlier task, from what `_keeping` stored for it."""
        return kept

    @property
    def world(self) -> World:
        return self._setup.world.collapsed(self._weights())

    def play(self, tasks: Sequence[Task], visit: int, simulator: Simulator) -> Experience:
        (task,), seeds, draws = tasks, self._setup.seeds, self._setup.draws
        self._task, self._visit = task.index, visit
        if visit == 0:
            self._state = self._state | self._begin(seeds.rng(Use.INITIAL, task.index, episode=2))
        trials = [Trial(task, seeds, visit * draws + draw) for draw in range(draws)]
        weights = np.tile(self._playing(), (draws, 1))
        episodes = simulator.play(
            trials, Actors(self._blueprint, self._setup.world.normaliser, weights), fail_fast=True
        )
        return Experience(episodes, np.empty((draws, 0)), np.empty((draws, 0)))

    def update(self, experience: Experience, progress: float, target: BoundTarget | None) -> None:
        learned = self._learn(experience, self._setup.seeds.rng(Use.UPDATE, self._task, self._visit))
        self._episodes = experience.episodes
        self._change(learned)

    def end_block(self) -> None:
        self._change(self._close() | {"tasks": np.array(self._state["tasks"] + 1)})

    def _change(self, changes: State) -> None:
        changes = {name: np.asarray(value) for name, value in changes.items()}
        require_finite(changes, self._episodes, self._step_setting)
        self._state = self._state | changes

    def _keep_for_each_task(self, width: int) -> None:
        most = limits.KEPT_BYTES // (4 * width)
        if self._setup.settings.kept_tasks > most:
            raise InputError(
                f"learner.kept_tasks is too large: at {width:,} numbers each, {most:,} tasks fit the limit."
            )
        self._state["kept"] = np.empty((0, width), np.float32)

    def _keeping(self, row: np.ndarray) -> State:
        kept = np.concatenate([self._state["kept"], row[None]], dtype=np.float32)
        return {"kept": kept[-self._setup.settings.kept_tasks :]}

    def revisit(self, task: int) -> World:
        kept = self._state.get("kept", np.empty(0))
        place = task - int(self._state["tasks"]) + len(kept)
        return (
            self._setup.world.collapsed(self._recalled(kept[place])) if 0 <= place < len(kept) else self.world
        )

    def forked(self, seeds: Seeds) -> Self:
        fork = copy.copy(self)
        fork._setup = replace(self._setup, seeds=seeds)
        return fork

    def state(self) -> State:
        return self._state

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        for name, value in self._state.items():
            grows = name == "kept" or name.startswith("replay/")
            if state[name].shape[grows:] != value.shape[grows:]:
                raise ValueError(f"{name} has shape {state[name].shape}, but the settings need {value.shape}")
        self._state = {name: state[name] for name in self._state}
