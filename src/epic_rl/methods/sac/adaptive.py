"""`epic-adaptive`: a world policy that infers its task, learned by SAC from a replay across tasks."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from epic_rl.certificates.kl import gaussian_kl
from epic_rl.envs.tasks import EpisodeSpec, Task, TaskDistribution
from epic_rl.envs.tasks.features import TaskFeatures
from epic_rl.methods.base import Setup, SnapshotTarget, State, UpdateContext
from epic_rl.methods.on_policy import PosteriorLearner
from epic_rl.methods.sac.critics import COST_CRITIC, target_of
from epic_rl.methods.sac.learner import FIRST_TEMPERATURE, SacLearner
from epic_rl.methods.sac.objective import Priors, UpdatePlan
from epic_rl.methods.sac.random_start import RANDOM_STEPS, acting_at_random, is_at_the_start
from epic_rl.methods.sac.recoding import Recoding, meaning_of
from epic_rl.methods.sac.retention import Retention
from epic_rl.methods.sac.update import METRICS
from epic_rl.nn.network import MLP, split
from epic_rl.nn.normaliser import Moments, Normaliser
from epic_rl.policies.belief import BeliefPolicy
from epic_rl.policies.model import PolicyModel
from epic_rl.policies.posterior import WeightPosterior
from epic_rl.rl.constraint import root_mean_square
from epic_rl.rl.episode_replay import EpisodeReplay
from epic_rl.rl.optimisers import Arrays
from epic_rl.rollouts.trajectory import Trajectory
from epic_rl.seeding import Use

_TEMPERATURE_RATE = 3e-3
_LEAST_KEPT_ROWS = 100
_LEAST_WARM_UPS = 5  # in a phase
_WARM_UPS_TO_ANSWER = 1.5  # before which the multiplier ignores a validation
_OPENING_SEQUENCES = 4
_SHORT_SEQUENCES = (48, 4)  # how many an update has from the phases' random starts, and how long
_LAZY_INTERVAL = 4
_LAST_EXPLORATION = 1 / 3  # as a share of the first


def given_features(model: PolicyModel, stream: TaskDistribution | None) -> TaskFeatures | None:
    """What the code stands for, if the tasks' parameters are known and fit it. Otherwise it is learned."""
    if not stream:
        return None
    features = TaskFeatures(stream)
    code = cast(BeliefPolicy, model).settings.code
    if len(features.names) > code:
        features.keep_only_phases()
    return features if 0 < len(features.names) <= code else None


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
        self._retention = None
        self._kept: EpisodeReplay | None = None
        self._openings: EpisodeReplay | None = None
        if self.settings.kept_steps and setup.stream and (plan := setup.stream.plan):
            rows = max(self.settings.kept_steps // len(plan.names), _LEAST_KEPT_ROWS)
            self._retention = Retention(self._replay, rows)
            # Only an episode's first steps are alike in every phase, so they teach the encoder most.
            self._opening_sequences = _OPENING_SEQUENCES
            self.state |= self._retention.initial_state(self.model.distribution.outputs)
            self.begins_phases_at_random = plan.is_stated and self._infers_its_phase

    @property
    def _infers_its_phase(self) -> bool:
        model = self.model
        return bool(model.code and self._features and not (model.encoder.phases or model.settings.network))

    def behaviour(self, task: int, visit: int) -> WeightPosterior:
        plan = self.setup.stream and self.setup.stream.plan
        if self.begins_phases_at_random and self._retention and plan:
            tasks = self._retention.episodes_in_phase(self.state) / self.setup.draws
            if is_at_the_start(tasks, self._retention.steps_in_phase(self.state), plan.visits):
                return acting_at_random(self.posterior)
        return self.posterior

    def begin_phase(self, phase: int) -> None:
        if self._retention is None or (ended := self._retention.phase(self.state)) == phase:
            return
        if (
            ended >= 0
            and self._retention.steps_in_phase(self.state) < _LEAST_WARM_UPS * self.settings.warm_steps
        ):
            return  # too short to have been learned, so it is learned together with the next
        self.state = self.state | self._retention.beginning(phase, self.state, self.posterior)
        if ended >= 0:
            self._explore_anew()
            self.state |= self._fresh_units() | self._fresh_encoder(phase)

    def _fresh_encoder(self, phase: int) -> State:
        """One that was sure of the phases so far loses its precision on a new one, and hardly learns."""
        model = self.model
        if not (self._features and model.code):
            return {}
        encoder = model.factors.initial(self.setup.seeds.rng(Use.INITIAL, phase, episode=2), output_gain=1.0)
        mean = model.edited(self.state["mean"], encoder=encoder)
        moments = {
            name: model.edited(self.state[name], encoder=0 * encoder) for name in ("mean.m1", "mean.m2")
        }
        return moments | {"mean": mean, "prior_mean": mean}

    def _fresh_units(self) -> State:
        """A phase has a size of reward of its own. The critics go on in that unit, with what they know."""
        fresh = self._initial_state(FIRST_TEMPERATURE)
        return {name: fresh[name] for name in ("rewards", "log_temperature")}

    @property
    def _is_light(self) -> bool:
        """Early in a life all the errors are large, and a fraction of the work finds them."""
        return bool(self.state["steps"] < self.settings.light_steps)

    @property
    def _minibatches(self) -> tuple[int, int]:
        return (1, math.ceil(self.settings.minibatch / 2)) if self._is_light else super()._minibatches

    @property
    def _lazy_interval(self) -> int:
        return _LAZY_INTERVAL if self._is_light else 1

    def _sample(self, rng: np.random.Generator, plan: UpdatePlan, updates: int) -> Arrays:
        """Half of what the actor and the encoder learn from is of earlier phases."""
        samples = super()._sample(rng, plan, updates)
        if self._kept is None:
            return samples
        shape = (updates, self.settings.minibatch)
        samples["kept"] = self._kept.rows(rng, shape, "observations", "carries", "outputs")
        if "sequences" in samples:
            samples["kept_sequences"] = self._sequences(self._kept, rng, updates)
        if self._openings:
            samples["opening_sequences"] = self._sequences(self._openings, rng, updates, *_SHORT_SEQUENCES)
        return samples

    @property
    def _multiplier_follows_validation(self) -> bool:
        return bool(self.settings.noise_free and self.setup.validates)

    @property
    def carried_names(self) -> tuple[str, ...]:
        return (*super().carried_names, COST_CRITIC, target_of(COST_CRITIC), "decoder")

    def validated(self, failures: int, episodes: int) -> None:
        """Until the actor learns, no multiplier could mend its failures."""
        if self.state["steps"] > _WARM_UPS_TO_ANSWER * self.settings.warm_steps:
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

    def extras_of(self, specs: Sequence[EpisodeSpec], horizon: int) -> State:
        """The code at each step, where the task changes within an episode."""
        stream = self.setup.stream
        if not (self._features and stream and any(stream.changes(specs[0].task, seed=0))):
            return {}
        codes = np.array([np.tile(self.task_numbers(spec.task), (horizon + 1, 1)) for spec in specs])
        for own, spec in zip(codes, specs, strict=True):
            for step, values in stream.changes(spec.task, spec.randomness()[0]):
                if step > horizon:
                    break
                own[step:] = self.task_numbers(Task(spec.task.index, spec.task.parameters | values))
        return {"task_by_step": codes}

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
        steps = int(self.state["steps"])
        if self._retention:
            steps = self._retention.steps_in_phase(self.state)
            self._kept = self._retention.prepared(self.state)
            if self.begins_phases_at_random:
                self._openings = self._retention.openings(self.state, RANDOM_STEPS)
        self._leave_old_steps_behind()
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
            actor_weight=float(steps >= settings.warm_steps),
            retention_pull=settings.pull,
            # Its loss is not in units of return, so it cannot be weighed against the bound.
            encoder_weight=0.0 if priors.kl_coef else 1.0,
        )
        first_row = self._replay.end
        changes, metrics = self._train(batch, self._codes(batch), plan, context.cost_penalty)
        if self._retention:
            changes |= self._retention.after_block(self.state, first_row)
        return changes, metrics

    def _leave_old_steps_behind(self) -> None:
        """A young policy changes fast, and what it did a little earlier holds the critics back."""
        if recent := self.settings.recent_steps:
            first = min(self._replay.end, self.settings.light_steps) - recent
            self._replay.first_drawn = max(self._replay.first_drawn, first)

    def _priors(self, batch: Trajectory, snapshot: SnapshotTarget | None) -> Priors:
        tasks = len(batch.lengths) / self.setup.draws
        priors = Priors(self.prior, tasks, self.settings.prior_weight)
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
            return batch.extras.get("task_by_step", batch.extras["task"])
        # With no parameters to go by, a task's code is the belief in hindsight, at its episode's end.
        last_sums = batch.carries[np.arange(len(batch.lengths)), batch.lengths]
        return self.model.inferred_codes(last_sums)
