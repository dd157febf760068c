"""Proximal policy optimisation. On a stream of tasks it is `multitask`: PPO with domain randomisation."""

import math
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from epic_rl.methods.base import MethodSpec, Setup, Tuned, UpdateContext
from epic_rl.methods.gradient_settings import GradientSettings
from epic_rl.methods.on_policy import PAPER_SETTINGS, GradientLearner
from epic_rl.methods.ppo_update import MINIBATCH_METRICS, Minibatches, PpoObjective, UpdateInputs, ppo_update
from epic_rl.nn.network import MLP, require_weights_fit
from epic_rl.nn.normaliser import Moments, Normaliser
from epic_rl.rl.optimisers import Arrays, trained_entries, with_adam
from epic_rl.rollouts.trajectory import Trajectory
from epic_rl.schema import NonNegative, OpenShare, Positive, Share, Whole, Widths
from epic_rl.seeding import Use

# A minibatch is made of sequences of this many steps from one episode each. A sequence's steps
# share their weights, so the network is a few matrix products and not one for each step.
SEQUENCE_LENGTH = 32
_POPART_RATE = 0.1


class PpoSettings(GradientSettings):
    epochs: Annotated[Positive, Field(le=1000)] = 10.0
    max_updates: Annotated[Whole, Field(ge=1, le=10_000)] = 400
    minibatch: Annotated[Whole, Field(ge=32, le=16_384, multiple_of=32)] = 256
    clip: OpenShare = 0.2
    gae_lambda: Share = 0.95
    entropy_weight: NonNegative = 0.0
    critic_hidden: Widths = (64, 64)
    critic_learning_rate: Positive = 1e-3


class Ppo(GradientLearner):
    metrics: tuple[str, ...] = (*MINIBATCH_METRICS, "explained_variance")

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        inputs = self.model.encoder.size + (setup.task_parameters or self.model.hidden_size)
        critic = MLP((inputs, *self.settings.critic_hidden, 1))
        require_weights_fit(critic.size, "critic_hidden")
        self.objective = PpoObjective(
            self.network,
            critic,
            self.settings,
            constrained=setup.constraint is not None,
            penalty=setup.penalty,
        )
        for number, name in enumerate(self.objective.critics, 1):
            initial = critic.initial(setup.seeds.rng(Use.INITIAL, episode=number), output_gain=0.1)
            self.state |= with_adam({name: initial})
        self.state["value_scale"] = np.array([0.0, 1.0], np.float32)
        self.state["task_moments"] = Moments.empty(setup.task_parameters).to_array()

    @property
    def carried_names(self) -> tuple[str, ...]:
        return (*super().carried_names, *self.objective.critics, "value_scale", "task_moments")

    def _priors(self, batch: Trajectory, context: UpdateContext) -> Any:
        """What the objective's penalty needs."""

    def _lr_scale(self, progress: float) -> float:
        return float(self.settings.lr_scale(progress))

    def _learn(
        self, batch: Trajectory, normaliser: Normaliser, context: UpdateContext
    ) -> tuple[Arrays, Arrays]:
        updates = int(self.state["updates"])
        observed = self.model.encoder.size
        task_moments = Moments.from_array(self.state["task_moments"]).including(batch.extras["task"])
        extras = dict(batch.extras)
        cost_weight = 0.0
        if context.cost_penalty:
            extras["costs"] = context.cost_penalty.costs
            cost_weight = context.cost_penalty.multiplier * context.cost_penalty.reward_scale
        if self.setup.lag:
            extras["behaviour_log_probs"] = batch.log_probs

        update_inputs = UpdateInputs(
            played_with=self.posterior.normaliser.leading(observed),
            normaliser=normaliser.leading(observed),
            task_normaliser=task_moments.normaliser(),
            priors=self._priors(batch, context),
            lr_scale=self._lr_scale(context.progress),
            popart_rate=max(_POPART_RATE, 1 / (updates + 1)),
            cost_weight=cost_weight,
        )
        objective = self.objective
        state = trained_entries(self.state, [*objective.actor_params, *objective.critics, "value_scale"])
        block = self._padded(replace(batch, extras=extras))
        minibatches = self._minibatches(batch.lengths, self.setup.seeds.rng(Use.UPDATE, updates))
        state, metrics = ppo_update(objective, state, block, update_inputs, minibatches)
        return state | {"task_moments": task_moments.to_array()}, metrics

    def _minibatches(self, lengths: np.ndarray, rng: np.random.Generator) -> Minibatches:
        """Every played step is equally likely, and a minibatch is spread evenly over the block."""
        settings = self.settings
        total = int(lengths.sum())
        per_epoch = max(1.0, total / settings.minibatch)
        count = min(settings.max_updates, math.ceil(settings.epochs * per_epoch))
        sequences = settings.minibatch // SEQUENCE_LENGTH

        # The arrays always have room for the most minibatches, so that nothing recompiles.
        episodes = np.zeros((settings.max_updates, sequences), np.int32)
        places = (np.arange(sequences) + rng.random((count, sequences))) * (total / sequences)
        episodes[:count] = np.searchsorted(np.cumsum(lengths)[:-1], places, side="right")

        steps = np.zeros((*episodes.shape, SEQUENCE_LENGTH), np.int32)
        offsets = np.arange(SEQUENCE_LENGTH)
        strata = (offsets + rng.random((count, sequences, SEQUENCE_LENGTH))) / SEQUENCE_LENGTH
        spans = lengths[episodes[:count], None]
        if self.network.gru:  # it learns from consecutive steps, which wrap round at the end
            first_steps = (strata[..., :1] * SEQUENCE_LENGTH * spans).astype(int)
            steps[:count] = (first_steps + offsets) % spans
        else:
            steps[:count] = strata * spans
        return Minibatches(episodes, steps, used=count)


PPO_DEFAULTS: Tuned = {
    "own": {"learner": {"learning_rate": 1e-3}},
    "cartpole": {
        "learner": {
            "learning_rate": 5e-3,
            "critic_learning_rate": 5e-3,
            "critic_hidden": [32],
            "max_updates": 40,
            "minibatch": 512,
        }
    },
    "lander": {"learner": {"discount": 0.997}},
    "hopper": {"learner": {"discount": 0.995}},  # with less, some seeds learn to sprint and fall
    "ant": {"learner": {"discount": 0.96, "gae_lambda": 0.85, "epochs": 8}},
    "ant-forward-backward": {"train": {"tasks": 6000}, "policy": {"history": "gru"}},
}

MULTITASK = MethodSpec(
    Ppo,
    PpoSettings,
    defaults=[PPO_DEFAULTS],
    paper=[{"all": PAPER_SETTINGS}],
    constrains=True,
    allows_lag=True,
    extensible=True,
)
