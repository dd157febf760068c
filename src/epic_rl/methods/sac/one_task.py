"""Soft actor-critic on one task, with new critics and the world policy's own network as the actor."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from epic_rl.methods.base import Metrics, Setup, State, UpdateContext
from epic_rl.methods.sac.critics import REWARD_CRITICS, target_of
from epic_rl.methods.sac.learner import OneTaskSac, value_scale_for
from epic_rl.methods.sac.objective import Anchor, UpdatePlan
from epic_rl.nn.distributions import Categorical
from epic_rl.nn.normaliser import Moments
from epic_rl.policies.posterior import WeightPosterior
from epic_rl.rl.losses import squashed_log_prob
from epic_rl.rollouts.trajectory import Trajectory

_TEMPERATURE_RATE = 1e-3
_DISCRETE_ENTROPY_SHARE = 0.2  # of a uniform choice's entropy
_UNIT_GAUSSIAN_ENTROPY = 0.5 * math.log(2 * math.pi * math.e)
_LEAST_LOG_EXPLORATION = -60.0  # within the range of float32


class Sac(OneTaskSac):
    """The actor is pulled toward the weights that it began with, ever more weakly."""

    critic_steps = 1
    normalises_critics = False

    def __init__(self, setup: Setup) -> None:
        assert setup.adapt is not None
        super().__init__(setup, temperature=setup.adapt.temperature)
        self.state["moments"] = setup.posterior.moments.to_array()
        self._exploration = _DISCRETE_ENTROPY_SHARE  # the first episodes set it

    @property
    def posterior(self) -> WeightPosterior:
        moments = Moments.from_array(self.state["moments"])
        return replace(self.setup.posterior.collapsed(self.state["mean"]), moments=moments)

    def update(self, batch: Trajectory, context: UpdateContext) -> Metrics:
        settings = self.settings
        start = self.setup.posterior
        remaining = 1 - context.progress
        is_first = not self.state["steps"]
        # An untrained critic would ruin a good actor, so at first only the critics learn.
        is_warm = context.progress >= settings.warm_share

        # A trained policy must keep the inputs that it was trained on.
        if start.moments.count == 0 and (is_first or not is_warm):
            moments = self.posterior.moments.including(batch.inputs[:, :-1][batch.played])
            self.state = self.state | {"moments": moments.to_array()}
        if is_first:
            self.state = self.state | self._critics_near_the_truth(batch)
            self._exploration = self._first_exploration(batch)

        if is_warm:
            rates = self._rates(actor=settings.learning_rate * remaining, temperature=_TEMPERATURE_RATE)
        else:
            rates = self._rates(actor=0.0, temperature=0.0)
        plan = UpdatePlan(
            normaliser=self.posterior.normaliser,
            rates=rates,
            regulariser=Anchor(start.weights.mean, pull=settings.pull * remaining),
            discount=settings.discount,
            updates_per_step=settings.updates_per_step,
            exploration=self._exploration,
        )
        no_codes = np.empty((len(batch.lengths), 0))
        return self._train_and_commit(batch, no_codes, plan, context)

    def _in_new_reward_unit(self, batch: Trajectory) -> State:
        """The first episodes fix the unit, so that the pull keeps its strength as the rewards change."""
        return {} if self.state["steps"] else super()._in_new_reward_unit(batch)

    def _critics_near_the_truth(self, batch: Trajectory) -> State:
        """They start at the value of the first episodes' mean reward, which would take long to learn."""
        rewards = batch.rewards[batch.played]
        discount = self.settings.discount
        reward_scale = float(np.sqrt(np.mean(rewards**2))) or 1.0
        lookahead = 1 / (1 - discount + batch.terminated.sum() / len(rewards))
        offset = float(rewards.mean() / reward_scale * lookahead) / value_scale_for(discount)
        names = (*REWARD_CRITICS, *map(target_of, REWARD_CRITICS))
        return {name: self.objective.critic.shifted(self.state[name], offset) for name in names}

    def _first_exploration(self, batch: Trajectory) -> float:
        """For SAC's usual entropy, or the start's if that is lower, so that a hand-over adds no noise."""
        posterior = self.posterior
        distribution = self.model.distribution
        inputs = posterior.normaliser.apply(np, batch.inputs[:, :-1][batch.played])
        outputs, log_std = self.model.network.dist_params(np, posterior.weights.mean, inputs)

        if isinstance(distribution, Categorical):
            masks = batch.masks[batch.played] if batch.masks.size else None
            entropy = float(distribution.entropy(np, outputs, None, masks).mean())
            uniform_entropy = float(distribution.entropy(np, 0 * outputs, None, masks).mean())
            if entropy >= _DISCRETE_ENTROPY_SHARE * uniform_entropy:
                return _DISCRETE_ENTROPY_SHARE
            return entropy / uniform_entropy

        actions = batch.actions[batch.played]
        noise = (actions - outputs) * np.exp(-log_std)
        log_probs = squashed_log_prob(np, actions, log_std, noise, np.array(self.objective.critic.squashed))
        entropy_per_action = min(-1.0, -float(log_probs.mean()) / distribution.width)
        return math.exp(max(entropy_per_action - _UNIT_GAUSSIAN_ENTROPY, _LEAST_LOG_EXPLORATION))

    def checkpoint(self) -> State:
        return {"actor": self.state["mean"], "moments": self.state["moments"]}

    def restore(self, stored: Mapping[str, np.ndarray]) -> None:
        super().restore(stored)
        self.state["mean"] = self.state.pop("actor")
