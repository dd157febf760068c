"""`epic-adaptive`: a world policy that infers its task, learned by SAC from a replay across tasks."""

import math
from dataclasses import replace
from typing import Annotated, Any, cast

import numpy as np
from pydantic import Field

from epic_rl.certificates.kl import gaussian_kl
from epic_rl.envs.tasks import Task, TaskStream
from epic_rl.envs.tasks.features import TaskFeatures
from epic_rl.methods.adaptive_update import (
    CRITIC_STEPS,
    METRICS,
    AdaptiveObjective,
    Priors,
    UpdateInputs,
    run_updates,
)
from epic_rl.methods.base import Learner, MethodSpec, Setup, State, Tuned, UpdateContext
from epic_rl.methods.on_policy import PosteriorLearner, PriorSettings
from epic_rl.methods.sac import CRITICS, sac_objective
from epic_rl.nn.network import MLP
from epic_rl.nn.normaliser import Moments, Normaliser
from epic_rl.policies.belief import BeliefPolicy, BeliefSettings
from epic_rl.policies.model import PolicyModel
from epic_rl.policies.posterior import WeightPosterior
from epic_rl.rl.constraint import Penalty, root_mean_square
from epic_rl.rl.episode_replay import EpisodeReplay, episode_rows
from epic_rl.rl.optimisers import Arrays, in_calls, with_adam
from epic_rl.rollouts.trajectory import Trajectory
from epic_rl.schema import Layer, NonNegative, OpenShare, Positive, Share, Steps, Whole, Widths
from epic_rl.seeding import Use

_STEPS_PER_CALL = 25
_SEQUENCES, _SEQUENCE_LENGTH = 8, 16  # for each step of the encoder
_FIRST_TEMPERATURE, _TEMPERATURE_RATE = 0.1, 3e-3
_LAST_EXPLORATION = 1 / 3  # as a share of the first
_DISCOUNT_CHANGES = (0.3, 0.6)  # shares of the life: after a gait is found, and while steps are still large
_STORED = (*CRITICS, "log_temperature", "rewards", "discount")


class AdaptiveSettings(PriorSettings):
    learning_rate: Positive = 1e-3
    final_learning_share: Share = 0.05
    discount: Annotated[Share, Field(lt=1)] | None = None  # type: ignore[assignment]
    final_discount: Annotated[Share, Field(lt=1)] | None = None
    bound_weight: NonNegative = 1.0
    critic_hidden: Widths = (128, 128)
    critic_learning_rate: Positive = 1e-3
    minibatch: Annotated[Whole, Field(ge=1, le=4096)] = 128
    updates_per_step: Annotated[Positive, Field(le=100)] | None = None
    replay_steps: Annotated[Steps, Field(ge=100)] = 1_000_000
    warm_steps: Annotated[Whole, Field(ge=0)] = 200
    return_steps: Annotated[Whole, Field(ge=1, le=100)] = 3
    target_rate: OpenShare = 0.02
    exploration: OpenShare = 0.15

    def lr_scale(self, progress: float) -> float:
        """It falls only in the second half."""
        return super().lr_scale(max(2 * progress - 1, 0))

    def discount_for(self, horizon: int, progress: float) -> float:
        """By default it looks a fifth of an episode ahead."""
        first = min(max(1 - 5 / horizon, 0.9), 0.99) if self.discount is None else self.discount
        if self.final_discount is None:
            return first
        return float(np.interp(progress, _DISCOUNT_CHANGES, (first, self.final_discount)))

    def updates_for(self, horizon: int) -> float:
        """Short episodes give few steps, so by default more is made of each."""
        return self.updates_per_step or min(max(50 / horizon, 0.25), 1.0)


def given_features(model: PolicyModel, stream: TaskStream | None) -> TaskFeatures | None:
    """What the code stands for, if the tasks' parameters are known and fit it. Otherwise it is learned."""
    features = stream and TaskFeatures(stream)
    return (
        features if features and 0 < len(features.names) <= cast(BeliefPolicy, model).settings.code else None
    )


class ReplayLearner(Learner):
    """SAC for a belief policy. The critics read each task's code, which the actor has to infer."""

    model: BeliefPolicy
    metrics: tuple[str, ...] = METRICS

    def _build(self, decoder: MLP | None, replay_setting: str) -> None:
        model, settings, rng = self.model, self.settings, self.setup.seeds.rng(Use.INITIAL, episode=1)
        sac = sac_objective(
            model, model.encoder.size + model.settings.code, settings.critic_hidden, rms_norm=True
        )
        self.objective, self._options = (
            AdaptiveObjective(model, sac, decoder, bool(self.setup.constraint)),
            model.distribution.outputs * (not sac.squashed),
        )
        critics = self.objective.critics
        start = {name: sac.critic.initial(rng, output_gain=0.1) for name in critics}
        start |= {"log_temperature": np.array(math.log(_FIRST_TEMPERATURE), np.float32)}
        start |= {"rewards": Moments.empty(1).to_array(), "discount": np.array(0.0)}
        stored = self.setup.posterior.critic
        if stored and np.array_equal(stored["widths"], sac.critic.widths):
            start |= {name: stored[name] for name in _STORED}
        trained = {name: start[name] for name in (*critics, "log_temperature")}
        trained["decoder"] = decoder.initial(rng, output_gain=1.0) if decoder else np.empty(0, np.float32)
        self.state |= start | with_adam(trained) | {f"{name}_target": start[name] for name in critics}
        self.state |= {"steps": np.array(0), "actor_steps": np.array(0)}
        costs = np.zeros((1, 1), np.float32) if self.setup.constraint else None
        like = episode_rows(
            Trajectory.blank(1, 1, model), self._options, np.zeros((1, model.settings.code)), costs
        )
        self._replay = EpisodeReplay(settings.replay_steps, like, replay_setting)

    @property
    def _critic(self) -> State:
        return {name: self.state[name] for name in _STORED} | {
            "widths": np.array(self.objective.sac.critic.widths)
        }

    def _inferred_codes(self, sums: np.ndarray) -> np.ndarray:
        return (
            self.model.belief(np, sums)[0]
            if self.model.code
            else np.zeros((len(sums), self.model.settings.code))
        )

    def _rescaled(self, batch: Trajectory) -> State:
        """The rewards' moments with this batch's, and critics that predict the same in the new unit."""
        before = Moments.from_array(self.state["rewards"])
        after = before.including(batch.rewards[batch.played][:, None])
        changes, critic = {"rewards": after.to_array()}, self.objective.sac.critic
        last_layer = (critic.widths[-2] + 1) * critic.widths[-1]
        for name in (*CRITICS, *(f"{name}_target" for name in CRITICS)) if before.count else ():
            changes[name] = self.state[name].copy()
            changes[name][-last_layer:] *= root_mean_square(before) / root_mean_square(after)
        return changes

    def _trained_on(
        self,
        batch: Trajectory,
        codes: np.ndarray,
        normaliser: Normaliser,
        progress: float,
        rates: dict[str, float],
        penalty: Penalty | None = None,
        **weights: Any,
    ) -> tuple[Arrays, Arrays]:
        """Adds the batch to the replay, and makes the updates that are now due."""
        settings, horizon = self.settings, batch.rewards.shape[1]
        self._replay.add(episode_rows(batch, self._options, codes, penalty.costs if penalty else None))
        lr_scale, discount = settings.lr_scale(progress), settings.discount_for(horizon, progress)
        steps = int(self.state["steps"] + batch.lengths.sum())
        state = self.state | self._rescaled(batch)
        rates = rates | dict.fromkeys(self.objective.critics, settings.critic_learning_rate * lr_scale)
        now = UpdateInputs(
            normaliser=normaliser,
            rates=rates,
            target_rate=settings.target_rate,
            reward_scale=root_mean_square(Moments.from_array(state["rewards"])),
            value_scale=(1 - discount) ** -0.5,
            exploration=settings.exploration * (_LAST_EXPLORATION + (1 - _LAST_EXPLORATION) * lr_scale),
            multiplier=penalty.multiplier if penalty else 0.0,
            **weights,
        )
        rng, in_life = self.setup.seeds.rng(Use.UPDATE, steps), isinstance(now.penalties, Priors)

        def call(state: Arrays, count: int) -> Any:
            return run_updates(self.objective, now, state, self._sample(rng, discount, in_life), count)

        due = math.ceil(settings.updates_for(horizon) * steps / CRITIC_STEPS)
        names = (*now.rates, *(f"{name}_target" for name in self.objective.critics), "adam_steps")
        trained = {key: value for key, value in state.items() if key.split(".")[0] in names}
        trained, metrics = in_calls(call, trained, due - int(state["actor_steps"]), _STEPS_PER_CALL)
        counts = {"steps": steps, "actor_steps": due, "discount": discount, "rewards": state["rewards"]}
        return trained | counts, metrics

    def _sample(self, rng: np.random.Generator, discount: float, in_life: bool) -> Arrays:
        model, shape = self.model, (_STEPS_PER_CALL, CRITIC_STEPS, self.settings.minibatch)
        noise = rng.standard_normal((2, *shape, len(self.objective.sac.squashed)), np.float32)
        transitions = self._replay.transitions(rng, shape, self.settings.return_steps, discount)
        steps: Arrays = {"transitions": transitions | {"noise": noise[0], "next_noise": noise[1]}}
        if in_life:
            steps["weight_noise"] = rng.standard_normal((_STEPS_PER_CALL, model.size), np.float32)
        if in_life and model.code:
            steps["sequences"] = sequences = self._replay.sequences(
                rng, (_STEPS_PER_CALL, _SEQUENCES), _SEQUENCE_LENGTH
            )
            sequences["noise"] = rng.standard_normal((*sequences["valid"].shape, model.code), np.float32)
        return steps


class Adaptive(ReplayLearner, PosteriorLearner):
    redraws = "each episode"
    metrics = (*METRICS, "prior_kl", "sigma")

    def __init__(self, setup: Setup) -> None:
        model, weights = cast(BeliefPolicy, setup.posterior.model), setup.posterior.weights
        self._features = given_features(model, setup.stream)
        gate = np.arange(model.code) < (len(self._features.names) if self._features else model.code)
        weights = weights._replace(mean=model.edited(weights.mean, start=np.zeros(2 * model.code), gate=gate))
        super().__init__(replace(setup, posterior=replace(setup.posterior, weights=weights)))
        seen, hidden = model.encoder.size, model.settings.encoder_hidden
        decoder = MLP((seen + model.distribution.outputs + model.code, *hidden, 1 + seen), relu=True)
        self._build(None if self._features or not model.code else decoder, "learner.replay_steps")
        self.replay = self._replay

    @property
    def posterior(self) -> WeightPosterior:
        return replace(super().posterior, critic=self._critic)

    def task_numbers(self, task: Task) -> np.ndarray:
        known = self._features.of(task) if self._features else np.empty(0)
        return np.pad(known, (0, self.model.settings.code - len(known)))

    def _normalised_rows(self, batch: Trajectory) -> np.ndarray:
        before, after = (
            rows[batch.played] for rows in (batch.observations[:, :-1], batch.observations[:, 1:])
        )
        return np.asarray(self.model.transition(np, before, batch.rewards[batch.played], after))

    def _learn(
        self, batch: Trajectory, normaliser: Normaliser, context: UpdateContext
    ) -> tuple[Arrays, Arrays]:
        settings, snapshot, lr_scale = (
            self.settings,
            context.snapshot,
            self.settings.lr_scale(context.progress),
        )
        tasks = len(batch.lengths) / self.setup.draws
        priors = Priors(self.prior, tasks, settings.prior_weight, self.prior, 0.0)
        if snapshot:
            per_nat = snapshot.kl_coef(gaussian_kl(*self.posterior.weights, *snapshot.prior), batch.returns)
            unit = root_mean_square(Moments.from_array(self.state["rewards"])) * batch.lengths.mean()
            priors = priors._replace(
                snapshot=snapshot.prior, kl_coef=settings.bound_weight * float(per_nat / unit)
            )
        # With no parameters to go by, a task's code is the belief in hindsight, at its episode's end.
        last = batch.carries[np.arange(len(batch.lengths)), batch.lengths]
        return self._trained_on(
            batch,
            batch.extras["task"] if self._features else self._inferred_codes(last),
            normaliser,
            context.progress,
            dict.fromkeys(("mean", "rho", "decoder"), settings.learning_rate * lr_scale)
            | {"log_temperature": _TEMPERATURE_RATE},
            context.penalty,
            actor_weight=float(self.state["steps"] >= settings.warm_steps),
            # Its loss is not in units of return, so it cannot be weighed against the bound.
            encoder_weight=float(not priors.kl_coef),
            penalties=priors,
        )


def _robot(tasks: int, memory: int = 4, **learner: float) -> Layer:
    return {"train": {"tasks": tasks, "memory": memory}, "learner": {"warm_steps": 4000} | learner}


_DEFAULTS: Tuned = {
    "all": {
        "train": {"memory": 4, "draws": 1},
        "policy": {"hidden": [64, 64], "history": False, "sigma": 0.003, "action_std": 0.6},
    },
    "cartpole": {"train": {"tasks": 400, "memory": 10}},
    "lander": _robot(2000, discount=0.995),
    "halfcheetah": _robot(1000),
    "hopper": _robot(1800),
    "walker": _robot(1800),
    # At 0.99 it trades falls for speed. With a larger discount from the start, it may only stand still.
    "hopper-gravity": {"learner": {"final_discount": 0.997}},
    # With older steps in its replay, it takes a fifth of a life to unlearn diving forward.
    "hopper-bodyparts": {"learner": {"exploration": 0.3, "replay_steps": 100_000, "return_steps": 2}},
    "walker-bodyparts": {"learner": {"exploration": 0.3}},
    "swimmer": _robot(500, discount=0.998),
    "ant": _robot(10_000, 10, exploration=0.2) | {"policy": {"hidden": [128, 128]}},
    "humanoid": _robot(12_000, 10) | {"policy": {"hidden": [128, 128]}},
}
ADAPTIVE = MethodSpec(
    Adaptive,
    AdaptiveSettings,
    BeliefSettings,
    [_DEFAULTS],
    has_posterior=True,
    constrains=True,
    top_rewards={"halfcheetah": 12},
    allows_lag=True,
)
