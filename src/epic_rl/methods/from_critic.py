"""Adapting a belief policy: first infer the task, and then go on with SAC from the stored critic."""

from dataclasses import replace

import numpy as np

from epic_rl.methods.adaptive import AdaptiveSettings, ReplayLearner
from epic_rl.methods.adaptive_update import METRICS, Anchor
from epic_rl.methods.base import Metrics, Setup, State, UpdateContext
from epic_rl.nn.network import split
from epic_rl.policies.posterior import WeightPosterior
from epic_rl.rl.optimisers import with_adam
from epic_rl.rollouts.trajectory import Trajectory

_SETBACK = 0.15  # the share of the best return whose loss sends the actor back


class FromCritic(ReplayLearner):
    """It is never told the task's parameters, so it serves a live machine as it does a simulated one.

    The actor is held near the best policy so far, and that policy is the result.
    """

    metrics = tuple(name for name in METRICS if name != "belief_loss")
    step_setting = "adapt.learning_rate"

    def __init__(self, setup: Setup) -> None:
        assert setup.adapt is not None
        shared = setup.adapt.model_dump(include=set(AdaptiveSettings.model_fields))
        rows = max(2 * setup.adapt.steps, 100)  # an episode has one more row than steps
        super().__init__(replace(setup, settings=AdaptiveSettings(replay_steps=rows, **shared)))
        self._warm_share, self._pull = setup.adapt.warm_share, setup.adapt.pull
        self.state = with_adam({"mean": setup.posterior.weights.mean}) | {
            "best": setup.posterior.weights.mean
        }
        self._build(None, "adapt.steps")
        self._sums: np.ndarray | None = None
        self._best_returns: list[float] = []
        self._caution, self._is_best = 1.0, True

    @property
    def posterior(self) -> WeightPosterior:
        return replace(self.setup.posterior.collapsed(self.state["best"]), critic=self._critic)

    def behaviour(self, task: int, visit: int) -> WeightPosterior:
        return self.setup.posterior.collapsed(self.state["mean"])

    def update(self, batch: Trajectory, context: UpdateContext) -> Metrics:
        if not context.cut:
            self._judge(batch.returns)
        if self._sums is None:
            self._sums = self._settle_belief(batch)
        sums = np.tile(self._sums, (len(batch.lengths), 1))
        settled = replace(batch, carries=np.broadcast_to(sums[:, None], batch.carries.shape))
        is_warm = context.progress >= self._warm_share
        changes, metrics = self._trained_on(
            settled,
            self._inferred_codes(sums),
            self.setup.posterior.normaliser,
            0.0,  # nothing anneals
            # The critics' values hold at the stored temperature. A learned one runs away from the anchor.
            {"mean": self.settings.learning_rate * is_warm, "log_temperature": 0.0},
            actor_weight=float(is_warm),
            encoder_weight=0.0,
            penalties=Anchor(self.state["best"], self._pull * self._caution),
        )
        self.commit(changes, batch)
        self._is_best = not is_warm
        return {name: metrics[name] for name in self.metrics if name in metrics}

    def _settle_belief(self, batch: Trajectory) -> np.ndarray:
        """The first episodes' evidence goes into the weights, so that the result starts out knowing it."""
        model, weights = self.model, self.state["mean"]
        sums = split(weights, model.sizes)["start"] + batch.memory.sum(axis=0)
        knowing = model.edited(weights, start=sums, gate=np.zeros(model.code))
        self.state = self.state | {"mean": knowing, "best": knowing}
        return np.asarray(sums)

    def _judge(self, returns: np.ndarray) -> None:
        if self._is_best or not self._best_returns:
            self._best_returns += returns.tolist()
            return
        best, now = float(np.mean(self._best_returns)), float(returns.mean())
        if now > best:
            # One lucky episode should not set a bar that no later policy can reach.
            self._best_returns, self._caution = [best, now, now], self._caution / 2
            self.state = self.state | {"best": self.state["mean"]}
        elif now < best - _SETBACK * abs(best):
            self._caution = min(2 * self._caution, 16)
            self.state = self.state | {"mean": self.state["best"]}

    def checkpoint(self) -> State:
        """It lives for one block, and checkpoints fall between blocks."""
        return {"best": self.state["best"]} | {
            name: self.state[name] for name in self._critic if name != "widths"
        }
