"""What the baselines that meet one task at a time share."""

from typing import Annotated

import numpy as np
from pydantic import Field

from epic_rl import limits
from epic_rl.errors import InputError
from epic_rl.methods.base import Learner, Metrics, Setup, State, Tuned, UpdateContext
from epic_rl.policies.posterior import WeightPosterior
from epic_rl.rollouts.trajectory import Trajectory
from epic_rl.schema import Section, Whole
from epic_rl.seeding import Use

Count = Annotated[Whole, Field(ge=1, le=4096)]

SEQUENTIAL_DEFAULTS: Tuned = {"all": {"train": {"tasks": 20}}}
# Each held-out task must first be learned.
FEW_HELDOUT_TASKS: Tuned = {"all": {"certificate": {"tasks": 10}}, "cartpole": {"certificate": {"tasks": 20}}}


class KeepingSettings(Section):
    kept_tasks: Annotated[Whole, Field(ge=1, le=limits.TASKS)] = 200


class Sequential(Learner):
    """A block is one task. The hooks return the entries of the state that change."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.state = {"tasks": np.array(0)}

    def _begin(self, rng: np.random.Generator) -> State:
        """Before a task's first episode."""
        return {}

    def _learn(
        self, batch: Trajectory, context: UpdateContext, rng: np.random.Generator
    ) -> tuple[State, Metrics]:
        raise NotImplementedError

    def _close(self) -> State:
        """After a task's last update."""
        return {}

    def _weights(self) -> np.ndarray:
        """The policy of the current task, or else of the last."""
        raise NotImplementedError

    def _playing(self, visit: int) -> np.ndarray:
        """The policy that gathers the next episodes."""
        return self._weights()

    def _recalled(self, kept: np.ndarray) -> np.ndarray:
        """The policy of an earlier task, from what `_keeping` stored for it."""
        return kept

    @property
    def posterior(self) -> WeightPosterior:
        return self.setup.posterior.collapsed(self._weights())

    def behaviour(self, task: int, visit: int) -> WeightPosterior:
        if visit == 0:
            self.state = self.state | self._begin(self.setup.seeds.rng(Use.INITIAL, task, episode=2))
        return self.setup.posterior.collapsed(self._playing(visit))

    def update(self, batch: Trajectory, context: UpdateContext) -> Metrics:
        changes, metrics = self._learn(batch, context, self.rng(context))
        self._last_batch = batch
        self.commit(changes, batch)
        return metrics

    def end_block(self) -> Metrics:
        self.commit(self._close() | {"tasks": self.state["tasks"] + 1}, self._last_batch)
        return {}

    def _keep_for_each_task(self, width: int) -> None:
        most = limits.KEPT_BYTES // (4 * width)
        if self.settings.kept_tasks > most:
            raise InputError(
                f"learner.kept_tasks is too large: at {width:,} numbers each, {most:,} tasks fit the limit."
            )
        self.state["kept"] = np.empty((0, width), np.float32)

    def _keeping(self, row: np.ndarray) -> State:
        kept = np.concatenate([self.state["kept"], row[None]], dtype=np.float32)
        return {"kept": kept[-self.settings.kept_tasks :]}

    def revisit(self, task: int) -> WeightPosterior:
        kept = self.state.get("kept", np.empty(0))
        place = task - int(self.state["tasks"]) + len(kept)
        if not 0 <= place < len(kept):
            return self.posterior
        return self.setup.posterior.collapsed(self._recalled(kept[place]))
