"""`epic-adaptive`: a world policy that infers its task, learned by SAC from a replay across tasks."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, cast

import numpy as np
from pydantic import Field

from epic_rl.certificates.kl import gaussian_kl
from epic_rl.envs.tasks import Task, TaskDistribution
from epic_rl.envs.tasks.features import TaskFeatures
from epic_rl.methods.base import NO_SNAPSHOT, MethodSpec, Setup, SnapshotTarget, State, Tuned, UpdateContext
from epic_rl.methods.on_policy import PosteriorLearner, PriorSettings
from epic_rl.methods.sac.critics import COST_CRITIC, target_of
from epic_rl.methods.sac.learner import FIRST_TEMPERATURE, SacLearner
from epic_rl.methods.sac.objective import Priors, UpdatePlan
from epic_rl.methods.sac.recoding import Recoding, meaning_of
from epic_rl.methods.sac.update import METRICS
from epic_rl.nn.network import MLP, split
from epic_rl.nn.normaliser import Moments, Normaliser
from epic_rl.policies.belief import BeliefPolicy, BeliefSettings
from epic_rl.policies.model import PolicyModel
from epic_rl.policies.posterior import WeightPosterior
from epic_rl.rl.constraint import root_mean_square
from epic_rl.rl.optimisers import Arrays
from epic_rl.rollouts.trajectory import Trajectory
from epic_rl.schema import Layer, NonNegative, OpenShare, Positive, Share, Steps, Whole, Widths

_TEMPERATURE_RATE = 3e-3
_LAST_EXPLORATION = 1 / 3  # as a share of the first
_DISCOUNT_CHANGES = (0.3, 0.6)  # shares of the life: after a gait is found, and while steps are still large


class AdaptiveSettings(PriorSettings):
    learning_rate: Positive = 1e-3
    final_learning_share: Share = 0.05
    discount: Annotated[Share, Field(lt=1)] | None = None  # type: ignore[assignment]
    final_discount: Annotated[Share, Field(lt=1)] | None = None
    bound_weight: Annotated[NonNegative, NO_SNAPSHOT] = 1.0
    critic_hidden: Widths = (128, 128)
    critic_learning_rate: Positive = 1e-3
    minibatch: Annotated[Whole, Field(ge=1, le=4096)] = 128
    updates_per_step: Annotated[Positive, Field(le=100)] | None = None
    replay_steps: Annotated[Steps, Field(ge=100)] = 1_000_000
    warm_steps: Annotated[Whole, Field(ge=0)] = 200
    return_steps: Annotated[Whole, Field(ge=1, le=100)] = 3
    target_rate: OpenShare = 0.02
    exploration: OpenShare = 0.15
    noise_free: bool = False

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


def given_features(model: PolicyModel, stream: TaskDistribution | None) -> TaskFeatures | None:
    """What the code stands for, if the tasks' parameters are known and fit it. Otherwise it is learned."""
    if not stream:
        return None
    features = TaskFeatures(stream)
    fits = 0 < len(features.names) <= cast(BeliefPolicy, model).settings.code
    return features if fits else None


class Adaptive(SacLearner, PosteriorLearner):
    """The critics read each task's code, which the actor has to infer."""

    model: BeliefPolicy
    redraws = "each episode"
    metrics = (*METRICS, "prior_kl", "sigma")

    def __init__(self, setup: Setup) -> None:
        self._features = given_features(setup.posterior.model, setup.stream)
        super().__init__(replace(setup, posterior=self._with_open_belief(setup.posterior)))
        self._build(
            FIRST_TEMPERATURE,
            replay_rows=self.settings.replay_steps,
            replay_setting="learner.replay_steps",
            decoder=self._decoder(),
        )
        self.objective = self.objective._replace(noise_free=self.settings.noise_free)
        self.replay = self._replay

    @property
    def _multiplier_follows_validation(self) -> bool:
        return bool(self.settings.noise_free and self.setup.validates)

    @property
    def carried_names(self) -> tuple[str, ...]:
        return (*super().carried_names, COST_CRITIC, target_of(COST_CRITIC), "decoder")

    def validated(self, failures: int, episodes: int) -> None:
        """Until the actor learns, no multiplier could mend its failures."""
        if self.state["steps"] > 1.5 * self.settings.warm_steps:
            super().validated(failures, episodes)

    def carried(self) -> State:
        return super().carried() | ({"code_meaning": meaning_of(self._features)} if self._features else {})

    def go_on_from(self, carried: Mapping[str, np.ndarray]) -> None:
        super().go_on_from(carried)
        if self.setup.constraint:
            self.state = self.state | self.setup.constraint.with_empty_replay(self.state)
        if self.settings.noise_free:
            self._explore_anew()
        old = carried.get("code_meaning")
        if old is None or not self._features or self.model.settings.network:
            return
        if not np.array_equal(old, new := meaning_of(self._features)):
            self._recode(Recoding.between(old, new, self.model.code))

    def _explore_anew(self) -> None:
        """A safe policy seldom fails, and the cost critic needs failures in the empty replay."""
        mean = self.state["mean"].copy()
        _, log_std = self.model.network.unpack(split(mean, self.model.sizes)["actor"])
        log_std[:] = np.log(self.model.settings.action_std)
        self.state = self.state | {"mean": mean, "prior_mean": mean}

    def _recode(self, recoding: Recoding) -> None:
        critics = [*self.objective.critics, *map(target_of, self.objective.critics)]
        observed = self.model.encoder.size
        changes = {
            name: recoding.critic(self.objective.critic, self.state[name], observed) for name in critics
        }
        mean = recoding.policy(self.model, self.state["mean"])
        self.state = self.state | changes | {"mean": mean, "prior_mean": mean}

    def _with_open_belief(self, posterior: WeightPosterior) -> WeightPosterior:
        """It starts with no evidence, and infers each entry of the code that is in use."""
        model = cast(BeliefPolicy, posterior.model)
        in_use = len(self._features.names) if self._features else model.code
        gate = np.arange(model.code) < in_use
        mean = model.edited(posterior.weights.mean, start=np.zeros(2 * model.code), gate=gate)
        return replace(posterior, weights=posterior.weights._replace(mean=mean))

    def _decoder(self) -> MLP | None:
        """For a learned code. From an observation, an action and the code, it predicts what follows."""
        model = self.model
        if self._features or not model.code:
            return None
        inputs = model.encoder.size + model.distribution.outputs + model.code
        return MLP((inputs, *model.settings.encoder_hidden, 1 + model.encoder.size), relu=True)

    @property
    def posterior(self) -> WeightPosterior:
        return replace(super().posterior, critic=self._stored_critic)

    def task_numbers(self, task: Task) -> np.ndarray:
        known = self._features.of(task) if self._features else np.empty(0)
        return np.pad(known, (0, self.model.settings.code - len(known)))

    def _normalised_rows(self, batch: Trajectory) -> np.ndarray:
        before = batch.observations[:, :-1][batch.played]
        after = batch.observations[:, 1:][batch.played]
        return np.asarray(self.model.transition(np, before, batch.rewards[batch.played], after))

    def _learn(
        self, batch: Trajectory, normaliser: Normaliser, context: UpdateContext
    ) -> tuple[Arrays, Arrays]:
        settings = self.settings
        horizon = batch.rewards.shape[1]
        lr_scale = settings.lr_scale(context.progress)
        priors = self._priors(batch, context.snapshot)
        rates = dict.fromkeys(("mean", "rho", "decoder"), settings.learning_rate * lr_scale)
        rates |= dict.fromkeys(self.objective.critics, settings.critic_learning_rate * lr_scale)
        rates["log_temperature"] = _TEMPERATURE_RATE
        plan = UpdatePlan(
            normaliser=normaliser,
            rates=rates,
            regulariser=priors,
            discount=settings.discount_for(horizon, context.progress),
            updates_per_step=settings.updates_for(horizon),
            exploration=settings.exploration * (_LAST_EXPLORATION + (1 - _LAST_EXPLORATION) * lr_scale),
            actor_weight=float(self.state["steps"] >= settings.warm_steps),
            # Its loss is not in units of return, so it cannot be weighed against the bound.
            encoder_weight=0.0 if priors.kl_coef else 1.0,
        )
        return self._train(batch, self._codes(batch), plan, context.cost_penalty)

    def _priors(self, batch: Trajectory, snapshot: SnapshotTarget | None) -> Priors:
        tasks = len(batch.lengths) / self.setup.draws
        priors = Priors(self.prior, tasks, self.settings.prior_weight, snapshot=self.prior, kl_coef=0.0)
        if snapshot is None:
            return priors
        return_per_nat = snapshot.kl_coef(
            gaussian_kl(*self.posterior.weights, *snapshot.prior), batch.returns
        )
        unit_return = root_mean_square(Moments.from_array(self.state["rewards"])) * batch.lengths.mean()
        kl_coef = self.settings.bound_weight * float(return_per_nat / unit_return)
        return priors._replace(snapshot=snapshot.prior, kl_coef=kl_coef)

    def _codes(self, batch: Trajectory) -> np.ndarray:
        if self._features:
            return batch.extras["task"]
        # With no parameters to go by, a task's code is the belief in hindsight, at its episode's end.
        last_sums = batch.carries[np.arange(len(batch.lengths)), batch.lengths]
        return self.model.inferred_codes(last_sums)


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
    "ant": _robot(10_000, memory=10, exploration=0.2) | {"policy": {"hidden": [128, 128]}},
    "humanoid": _robot(12_000, memory=10) | {"policy": {"hidden": [128, 128]}},
}
ADAPTIVE = MethodSpec(
    Adaptive,
    AdaptiveSettings,
    policy=BeliefSettings,
    defaults=[_DEFAULTS],
    has_posterior=True,
    constrains=True,
    top_rewards={"halfcheetah": 12},
    allows_lag=True,
    extensible=True,
)
