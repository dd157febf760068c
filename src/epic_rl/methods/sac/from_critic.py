"""Adapting a belief policy: first infer the task, and then go on with SAC from the stored critic."""

from dataclasses import replace

import numpy as np

from epic_rl.methods.base import Metrics, Setup, State, UpdateContext
from epic_rl.methods.sac.learner import CRITIC_KEYS, FIRST_TEMPERATURE, OneTaskSac
from epic_rl.methods.sac.objective import Anchor, UpdatePlan
from epic_rl.nn.network import split
from epic_rl.policies.belief import BeliefPolicy
from epic_rl.policies.posterior import WeightPosterior
from epic_rl.rollouts.trajectory import Trajectory

_MOST_CAUTION = 16


class FromCritic(OneTaskSac):
    """It is never told the task's parameters, so it serves a live machine as it does a simulated one.

    The actor is held near the best policy so far, and that policy is the result. A guard says which it is.
    """

    model: BeliefPolicy

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup, temperature=FIRST_TEMPERATURE)
        self.state["best"] = setup.posterior.weights.mean
        self._sums: np.ndarray | None = None
        self._caution = 1.0  # a factor on the pull

    @property
    def posterior(self) -> WeightPosterior:
        return replace(self.setup.posterior.collapsed(self.state["best"]), critic=self._stored_critic)

    def behaviour(self, task: int, visit: int) -> WeightPosterior:
        return self.setup.posterior.collapsed(self.state["mean"])

    def update(self, batch: Trajectory, context: UpdateContext) -> Metrics:
        if self._sums is None:
            self._sums = self._settle_belief(batch)
        sums = np.tile(self._sums, (len(batch.lengths), 1))
        batch = replace(batch, carries=np.broadcast_to(sums[:, None], batch.carries.shape))
        settings = self.settings
        is_warm = context.progress >= settings.warm_share
        plan = UpdatePlan(
            normaliser=self.setup.posterior.normaliser,
            # The critics' values hold at the stored temperature. A learned one runs away from the anchor.
            rates=self._rates(actor=settings.learning_rate if is_warm else 0.0, temperature=0.0),
            regulariser=Anchor(self.state["best"], pull=settings.pull * self._caution),
            discount=settings.discount,
            updates_per_step=settings.updates_per_step,
            exploration=1.0,  # only the temperature reads it
            actor_weight=float(is_warm),
        )
        return self._train_and_commit(batch, self.model.inferred_codes(sums), plan, context)

    def _settle_belief(self, batch: Trajectory) -> np.ndarray:
        """The first episodes' evidence goes into the weights, so that the result starts out knowing it."""
        model = self.model
        weights = self.state["mean"]
        sums = split(weights, model.sizes)["start"] + batch.memory.sum(axis=0)
        knowing = model.edited(weights, start=sums, gate=np.zeros(model.code))
        self.state = self.state | {"mean": knowing, "best": knowing}
        return np.asarray(sums)

    def accept(self) -> None:
        self.state = self.state | {"best": self.state["mean"]}
        self._caution /= 2

    def revert(self) -> None:
        self.state = self.state | {"mean": self.state["best"]}
        self._caution = min(2 * self._caution, _MOST_CAUTION)

    def checkpoint(self) -> State:
        return {name: self.state[name] for name in ("best", *CRITIC_KEYS)}
