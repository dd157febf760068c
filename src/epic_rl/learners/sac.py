"""Soft actor-critic on one task, with the world policy's own network as the actor."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from epic_rl.learners import posterior
from epic_rl.learners.gaussian import require_finite
from epic_rl.learners.protocol import BoundTarget, Experience, Setup, State
from epic_rl.learners.replay import Replay
from epic_rl.learners.sac_update import CRITICS, Design, Situation, run_updates, squash
from epic_rl.policies.actions import BoxActions
from epic_rl.policies.blueprint import require_weights_fit
from epic_rl.policies.heads import CategoricalHead
from epic_rl.policies.network import Perceptron
from epic_rl.policies.normaliser import Moments
from epic_rl.policies.world import World
from epic_rl.seeding import Use
from epic_rl.simulators.episodes import Actors, Episodes, Simulator
from epic_rl.tasks.task import Task, Trial

_UPDATES_PER_CALL = 50
_TEMPERATURE_RATE = 1e-3
_DISCRETE_ENTROPY_SHARE = 0.2  # of a uniform choice's entropy


class Sac:
    """It lives for one block, and checkpoints fall between blocks, so only its actor is stored."""

    unit: Literal["task", "block"] = "task"

    def __init__(self, setup: Setup) -> None:
        assert setup.adapt is not None
        self._setup, self._settings = setup, setup.adapt
        blueprint, settings = setup.world.blueprint, setup.adapt
        head, inputs = blueprint.network.head, blueprint.senses.size
        if isinstance(blueprint.actions, BoxActions):
            ends, squashed = (inputs + head.width, 1), tuple(blueprint.actions.squashed.tolist())
        else:
            ends, squashed = (inputs, head.outputs), ()
        critic = Perceptron((ends[0], *settings.critic_hidden, ends[1]), relu=True)
        require_weights_fit(critic.size, "critic_hidden")
        self._design = Design(blueprint.network, critic, squashed)
        rng = setup.seeds.rng(Use.INITIAL, episode=1)
        critics = {name: critic.initial(rng, output_gain=0.1) for name in CRITICS}
        trained = critics | {
            "actor": setup.world.weights.mean,
            "log_temperature": np.array(math.log(settings.temperature), np.float32),
        }
        self._state = trained | posterior.fresh_adam(trained) | {f"{n}_target": w for n, w in critics.items()}
        self._moments = setup.world.moments
        self._replay = Replay(settings.steps, settings.discount, settings.return_steps)
        self._rng = setup.seeds.rng(Use.UPDATE)
        self._scales: dict[str, float] = {}
        self._updates = 0

    @property
    def world(self) -> World:
        return replace(self._setup.world.collapsed(self._state["actor"]), moments=self._moments)

    def play(self, tasks: Sequence[Task], visit: int, simulator: Simulator) -> Experience:
        world, count = self.world, self._setup.draws
        trials = [Trial(task, self._setup.seeds, visit * count + n) for task in tasks for n in range(count)]
        weights = np.tile(world.weights.mean, (len(trials), 1))
        episodes = simulator.play(trials, Actors(world.blueprint, world.normaliser, weights), fail_fast=True)
        return Experience(episodes, np.empty((len(trials), 0)), np.empty((len(trials), 0)))

    def update(self, experience: Experience, progress: float, target: BoundTarget | None) -> None:
        settings, episodes, head = self._settings, experience.episodes, self._design.network.head
        warming = progress < settings.warm_share
        if self._setup.world.moments.count == 0 and (warming or not self._scales):
            self._moments = self._moments.including(episodes.inputs[:, :-1][episodes.played])
        self._scales = self._scales or self._first_scales(episodes)
        self._replay.add(episodes, head.outputs if isinstance(head, CategoricalHead) else 0)
        # An untrained critic would ruin a good actor, so at first only the critics learn.
        pace = 0.0 if warming else 1.0
        rates = dict.fromkeys(CRITICS, settings.critic_learning_rate)
        rates |= {
            "actor": pace * settings.learning_rate * (1 - progress),
            "log_temperature": pace * _TEMPERATURE_RATE,
        }
        now = Situation(
            normaliser=self.world.normaliser,
            start=self._setup.world.weights.mean,
            pull=settings.pull * (1 - progress),
            target_rate=settings.target_rate,
            rates=rates,
            **self._scales,
        )
        state, due = self._state, math.ceil(settings.updates_per_step * self._replay.size)
        for done in range(self._updates, due, _UPDATES_PER_CALL):
            state = run_updates(
                self._design, now, state, self._minibatches(), min(_UPDATES_PER_CALL, due - done)
            )
        state = {name: np.asarray(value) for name, value in state.items()}
        require_finite(state, episodes, f"adapt.learning_rate (now {settings.learning_rate:g})")
        self._state, self._updates = state, due

    def _minibatches(self) -> dict[str, np.ndarray]:
        shape = (_UPDATES_PER_CALL, self._settings.minibatch)
        noise = self._rng.standard_normal((2, *shape, len(self._design.squashed)), np.float32)
        return self._replay.sample(self._rng, *shape) | {"noise": noise[0], "next_noise": noise[1]}

    def _first_scales(self, episodes: Episodes) -> dict[str, float]:
        """Units taken from the first episodes, so that the settings suit any size of reward."""
        rewards, discount = episodes.rewards[episodes.played], self._settings.discount
        reward_scale = float(np.sqrt(np.mean(rewards**2))) or 1.0
        lookahead = 1 / (1 - discount + episodes.terminated.sum() / len(rewards))
        return {
            "reward_scale": reward_scale,
            "value_offset": float(rewards.mean() / reward_scale * lookahead),
            "value_scale": 1 / math.sqrt(1 - discount),
            "target_entropy": self._target_entropy(episodes),
        }

    def _target_entropy(self, episodes: Episodes) -> float:
        """SAC's usual target, or the start's entropy if lower, so that a hand-over adds no noise."""
        world, played = self.world, episodes.played
        network, choices = world.blueprint.network, episodes.choices[played]
        layers, log_std = network.unpack(world.weights.mean)
        outputs = network.body.apply(np, layers, world.normaliser.apply(np, episodes.inputs[:, :-1][played]))
        if isinstance(network.head, CategoricalHead):
            masks = episodes.masks[played] if episodes.masks.size else None
            uniform, own = (
                network.head.entropy(np, logits, log_std, masks).mean() for logits in (0 * outputs, outputs)
            )
            return float(min(_DISCRETE_ENTROPY_SHARE * uniform, own))
        noise = (choices - outputs) * np.exp(-log_std)
        log_probs = squash(np, choices, log_std, noise, np.array(self._design.squashed))[1]
        return float(min(-network.head.width, -log_probs.mean()))

    def end_block(self) -> None:
        """There is no prior."""

    def state(self) -> State:
        return {"actor": self._state["actor"], "moments": self._moments.to_array()}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self._state = self._state | {"actor": state["actor"]}
        self._moments = Moments.from_array(state["moments"])
