"""What the model-based baselines share: random play at first, replay, and a count of updates."""

import math
from typing import Annotated, Any, cast

import jax
import numpy as np
import optax
from pydantic import Field

from epic_rl import limits
from epic_rl.errors import InputError
from epic_rl.methods.base import Metrics, Setup, State, Tuned, UpdateContext, part_of, prefixed
from epic_rl.methods.baselines.reservoir import admitted, appended, latest_episodes, rows_of, transitions
from epic_rl.methods.baselines.sequential import SEQUENTIAL_DEFAULTS, Count, Sequential
from epic_rl.methods.baselines.world_model import UNITS_KEYS, ModelPolicy, Units
from epic_rl.nn.network import split
from epic_rl.policies.model import PolicySettings
from epic_rl.rl.optimisers import Arrays, adam_step, global_norm
from epic_rl.rollouts.trajectory import Trajectory
from epic_rl.schema import Layer, Positive, Section, Steps

UPDATES_PER_CALL = 20
_MAX_GRAD_NORM = 100.0


class ReplaySettings(Section):
    learning_rate: Positive = 2e-3
    minibatch: Count = 128
    updates_per_step: Annotated[Positive, Field(le=100)] = 1.0
    random_steps: Steps = 1000
    replay_steps: Steps = 200_000


def model_based_defaults(policy: type[PolicySettings]) -> list[Tuned]:
    own = policy().model_dump(include={"hidden", "history", "action_std"})
    usual: Layer = {"train": {"draws": 1, "task_steps": 5000}, "policy": own, "measures": {"episodes": 1}}
    return [SEQUENTIAL_DEFAULTS, {"all": usual, "cartpole": {"measures": {"episodes": 4}}}]


class ModelBased(Sequential):
    metrics: tuple[str, ...] = ("model_loss", "grad_norm")

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._world_model = cast(ModelPolicy, self.model).world_model
        self._first_parts = split(setup.posterior.weights.mean, self._world_model.sizes)
        self._task_rows = self._rows(Trajectory.blank(1, 1, self.model))
        numbers_per_step = sum(math.prod(column.shape[1:]) for column in self._task_rows.values())
        most = limits.MODEL_REPLAY_BYTES // (4 * numbers_per_step + 8)  # the 8 bytes are its ticket
        if setup.settings.replay_steps > most:
            raise InputError(f"learner.replay_steps is too large: {most:,} steps fit the limit.")
        self.state |= {name: self._first_parts[name] for name in (*UNITS_KEYS, "ready")}
        self.state |= prefixed("replay", self._task_rows | {"tickets": np.empty(0)})
        self.state |= {"bar": np.array(1.0), "steps": np.array(0), "updates": np.array(0)}

    def _rows(self, episodes: Trajectory) -> State:
        return rows_of(episodes, self.model.distribution)

    def _train(self, replay: State, count: int, rng: np.random.Generator) -> tuple[State, Metrics]:
        """Make `count` updates. `self._task_rows` holds the current task's rows."""
        raise NotImplementedError

    def _begin(self, rng: np.random.Generator) -> State:
        self._task_rows = {name: column[:0] for name, column in self._task_rows.items()}
        return {}

    def _learn(
        self, batch: Trajectory, context: UpdateContext, rng: np.random.Generator
    ) -> tuple[State, Metrics]:
        settings = self.settings
        state = self.state
        rows = self._rows(batch)
        self._task_rows = latest_episodes(appended(self._task_rows, rows), settings.replay_steps)
        replay, bar = admitted(
            part_of("replay", state), float(state["bar"]), rows, settings.replay_steps, rng
        )
        steps = int(state["steps"] + batch.lengths.sum())
        changes = prefixed("replay", replay) | {"bar": np.array(bar), "steps": np.array(steps)}
        if steps < settings.random_steps:
            return changes, {}
        if not len(replay["first"]):
            replay = self._task_rows  # no episode fits the reservoir
        if not state["ready"][0]:
            self._fix_units(replay)
        updates = int(settings.updates_per_step * steps)
        trained, metrics = self._train(replay, updates - int(state["updates"]), rng)
        return changes | trained | {"updates": np.array(updates)}, metrics

    def _fix_units(self, replay: State) -> None:
        """Once, from the random play. From then on the model acts."""
        steps = transitions(replay, np.flatnonzero(replay["first"] == 0))
        units = Units.fitted(steps["inputs"], steps["outcomes"])
        self.state = (
            self.state | dict(zip(UNITS_KEYS, units, strict=True)) | {"ready": np.ones(1, np.float32)}
        )


def stepped(state: Arrays, gradients: Arrays, rate: float) -> Arrays:
    """One step of Adam. A rare surprise has a huge gradient, so that is limited."""
    limited, _ = optax.clip_by_global_norm(_MAX_GRAD_NORM).update(gradients, ())
    return adam_step(state, limited, dict.fromkeys(gradients, rate))


def descend(state: Arrays, loss: Any, rate: float, *names: str) -> tuple[Arrays, Arrays]:
    """One step of the named parameters down `loss`, with its metrics."""
    value, gradients = jax.value_and_grad(loss)({name: state[name] for name in names})
    return stepped(state, gradients, rate), {"model_loss": value, "grad_norm": global_norm(gradients, names)}
