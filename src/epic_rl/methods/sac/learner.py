"""What the SAC learners share: the critics' state, the replay, and the updates that a batch makes due."""

import math
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from epic_rl.methods.base import Learner, Metrics, Setup, State, UpdateContext
from epic_rl.methods.sac import MOST_ROWS_PER_STEP, code_size
from epic_rl.methods.sac.critics import REWARD_CRITICS, Critic, target_of
from epic_rl.methods.sac.objective import Priors, SacObjective, UpdateInputs, UpdatePlan
from epic_rl.methods.sac.update import METRICS, run_updates
from epic_rl.nn.network import MLP
from epic_rl.nn.normaliser import Moments
from epic_rl.policies.belief import BeliefPolicy
from epic_rl.policies.model import network_of
from epic_rl.rl.constraint import CostPenalty, root_mean_square
from epic_rl.rl.episode_replay import EpisodeReplay, blank_rows, episode_rows
from epic_rl.rl.optimisers import Arrays, in_calls, trained_entries, with_adam
from epic_rl.rollouts.trajectory import Trajectory
from epic_rl.seeding import Use

_MINIBATCHES_PER_CALL = 50
_SEQUENCES = 8  # for each step of the encoder
_SEQUENCE_LENGTH = 16
_LEAST_REPLAY_ROWS = 100
FIRST_TEMPERATURE = 0.1  # for a belief policy with no stored critic
# What a policy file keeps, so that adaptation can go on from it.
CRITIC_KEYS = (*REWARD_CRITICS, "log_temperature", "rewards", "discount")


def value_scale_for(discount: float) -> float:
    """It keeps a critic's outputs near 1, whatever the discount."""
    return float((1 - discount) ** -0.5)


class SacLearner(Learner):
    """A subclass puts the actor's weights in the state as "mean", calls `_build`, and plans each update.

    Its settings have `critic_hidden`, `minibatch`, `return_steps` and `target_rate`.
    With a constraint in its setup, it also trains a cost critic.
    """

    _opening_sequences = 0  # of the encoder's, which otherwise begin anywhere in an episode
    critic_steps = 2  # for each step of the actor
    normalises_critics = True  # by the root mean square of each layer

    def _build(
        self, temperature: float, replay_rows: int, replay_setting: str, decoder: MLP | None = None
    ) -> None:
        """`replay_setting` is what to lower if the replay does not fit in memory."""
        model = self.model
        network_of(model)  # refuses a planner
        constrained = self.setup.constraint is not None
        context_size = code_size(model) or model.hidden_size
        critic = Critic.build(
            model, model.encoder.size + context_size, self.settings.critic_hidden, self.normalises_critics
        )
        self.objective = SacObjective(model, critic, decoder, constrained, self.setup.penalty)
        self.state |= self._initial_state(temperature)
        row = blank_rows(model, code_size(model), has_costs=constrained)
        self._replay = EpisodeReplay(replay_rows, row, replay_setting)

    def _initial_state(self, temperature: float) -> State:
        critics = self.objective.critics
        network = self.objective.critic.network
        decoder = self.objective.decoder
        rng = self.setup.seeds.rng(Use.INITIAL, episode=1)

        state = {name: network.initial(rng, output_gain=0.1) for name in critics}
        state["decoder"] = decoder.initial(rng, output_gain=1.0) if decoder else np.empty(0, np.float32)
        state["log_temperature"] = np.array(math.log(temperature), np.float32)
        state["rewards"] = Moments.empty(1).to_array()
        state["discount"] = np.array(0.0)
        state["steps"] = np.array(0)
        state["actor_steps"] = np.array(0)
        stored = self.setup.posterior.critic
        if stored and np.array_equal(stored["widths"], network.widths):
            state |= {name: stored[name] for name in CRITIC_KEYS}

        targets = {target_of(name): state[name] for name in critics}
        trained = {name: state[name] for name in (*critics, "log_temperature", "decoder")}
        return state | targets | with_adam(trained)

    @property
    def _minibatches(self) -> tuple[int, int]:
        """How many the critics get for the actor's next step, and their size."""
        return self.critic_steps, self.settings.minibatch

    @property
    def _lazy_interval(self) -> int:
        return 1

    @property
    def _stored_critic(self) -> State:
        widths = np.array(self.objective.critic.network.widths)
        return {name: self.state[name] for name in CRITIC_KEYS} | {"widths": widths}

    def _train(
        self, batch: Trajectory, codes: np.ndarray, plan: UpdatePlan, cost_penalty: CostPenalty | None
    ) -> tuple[Arrays, Arrays]:
        """Adds the batch to the replay and makes the updates that are due. `codes` has a row an episode.

        Returns the entries of the state that change, and the metrics.
        """
        costs = cost_penalty.costs if cost_penalty else None
        self._replay.add(episode_rows(batch, self.model, codes, costs))
        state = self.state | self._in_new_reward_unit(batch)
        critic_steps, _ = self._minibatches
        update_inputs = UpdateInputs(
            plan=plan,
            target_rate=min(self.settings.target_rate * self.critic_steps / critic_steps, 1.0),
            reward_scale=root_mean_square(Moments.from_array(state["rewards"])),
            value_scale=value_scale_for(plan.discount),
            multiplier=cost_penalty.multiplier if cost_penalty else 0.0,
        )
        objective = self.objective._replace(lazy_interval=self._lazy_interval)
        steps = int(state["steps"] + batch.lengths.sum())
        actor_steps = math.ceil(plan.updates_per_step * steps / self.critic_steps)
        updates_per_call = _MINIBATCHES_PER_CALL // self.critic_steps
        rng = self.setup.seeds.rng(Use.UPDATE, steps)

        def call(state: Arrays, count: int) -> tuple[Arrays, Arrays]:
            samples = self._sample(rng, plan, updates_per_call)
            return run_updates(objective, update_inputs, state, samples, count)

        targets = [target_of(name) for name in self.objective.critics]
        trained = trained_entries(state, [*plan.rates, *targets])
        trained, metrics = in_calls(call, trained, actor_steps - int(state["actor_steps"]), updates_per_call)
        counts = {"steps": steps, "actor_steps": actor_steps}
        return trained | counts | {"discount": plan.discount, "rewards": state["rewards"]}, metrics

    def _in_new_reward_unit(self, batch: Trajectory) -> State:
        """The rewards' moments with this batch's, and critics that predict the same in the new unit."""
        before = Moments.from_array(self.state["rewards"])
        after = before.including(batch.rewards[batch.played][:, None])
        changes = {"rewards": after.to_array()}
        # Rewards that were all zero gave no unit to convert from.
        if before.count and (old_unit := root_mean_square(before, if_nothing=0.0)):
            factor = old_unit / root_mean_square(after)
            for name in (*REWARD_CRITICS, *map(target_of, REWARD_CRITICS)):
                changes[name] = self.objective.critic.scaled(self.state[name], factor)
        return changes

    def _sample(self, rng: np.random.Generator, plan: UpdatePlan, updates: int) -> Arrays:
        """All that is random in so many updates."""
        model = self.model
        shape = (updates, *self._minibatches)
        noise = rng.standard_normal((2, *shape, len(self.objective.critic.squashed)), np.float32)
        transitions = self._replay.transitions(rng, shape, self.settings.return_steps, plan.discount)
        samples: Arrays = {"transitions": transitions | {"noise": noise[0], "next_noise": noise[1]}}
        if not isinstance(plan.regulariser, Priors):
            return samples
        # Each row is the last one shifted, so every weight gets new noise for one more number drawn.
        weight_noise = rng.standard_normal(model.size + updates - 1, np.float32)
        samples["weight_noise"] = sliding_window_view(weight_noise, model.size)
        if isinstance(model, BeliefPolicy) and model.code:
            samples["sequences"] = self._sequences(self._replay, rng, updates)
        return samples

    def _sequences(
        self,
        replay: EpisodeReplay,
        rng: np.random.Generator,
        updates: int,
        count: int = _SEQUENCES,
        length: int = _SEQUENCE_LENGTH,
    ) -> Arrays:
        decodes = self.objective.decoder is not None
        sequences = replay.sequences(rng, (updates, count), length, self._opening_sequences, decodes)
        if not decodes:
            return sequences
        noise = rng.standard_normal((*sequences["valid"].shape, code_size(self.model)), np.float32)
        return sequences | {"noise": noise}


class OneTaskSac(SacLearner):
    """It trains one set of weights by the [adapt] section.

    It lives for one block, and checkpoints fall between blocks, so its replay is never stored.
    """

    metrics: tuple[str, ...] = tuple(name for name in METRICS if name != "belief_loss")
    step_setting = "adapt.learning_rate"

    def __init__(self, setup: Setup, temperature: float) -> None:
        super().__init__(replace(setup, settings=setup.adapt))
        self.state = with_adam({"mean": setup.posterior.weights.mean})
        rows = max(MOST_ROWS_PER_STEP * self.settings.steps, _LEAST_REPLAY_ROWS)
        self._build(temperature, replay_rows=rows, replay_setting="adapt.steps")
        if setup.constraint:
            self.state |= setup.constraint.initial_state()
            self.metrics = (*self.metrics, "multiplier", "cost_loss")

    def _rates(self, actor: float, temperature: float) -> dict[str, float]:
        critics = dict.fromkeys(self.objective.critics, self.settings.critic_learning_rate)
        return critics | {"mean": actor, "log_temperature": temperature}

    def _train_and_commit(
        self, batch: Trajectory, codes: np.ndarray, plan: UpdatePlan, context: UpdateContext
    ) -> Metrics:
        cost_penalty = self._cost_penalty(batch, context)
        changes, metrics = self._train(batch, codes, plan, cost_penalty)
        if cost_penalty:
            changes |= cost_penalty.changes
            metrics["multiplier"] = cost_penalty.multiplier
        self.commit(changes, batch)
        return {name: metrics[name] for name in self.metrics if name in metrics}
