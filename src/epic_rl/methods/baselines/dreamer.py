"""Continual Dreamer: one latent model and one actor for the whole life, with reservoir replay."""

import math
from typing import Any

import numpy as np

from epic_rl import limits
from epic_rl.errors import InputError
from epic_rl.methods.base import MethodSpec, Metrics, Setup, State, Tuned, part_of, prefixed
from epic_rl.methods.baselines.imagination import (
    DREAMER_METRICS,
    MODEL_PARTS,
    DreamerObjective,
    DreamerSettings,
    run_updates,
)
from epic_rl.methods.baselines.latent import LatentSettings
from epic_rl.methods.baselines.model_based import UPDATES_PER_CALL, ModelBased, model_based_defaults
from epic_rl.methods.baselines.reservoir import sample_sequences
from epic_rl.methods.baselines.world_model import Units
from epic_rl.nn.network import joined, require_weights_fit
from epic_rl.rl.optimisers import in_calls, with_adam
from epic_rl.schema import Layer
from epic_rl.seeding import Use

_BYTES_PER_UNIT = 40  # a rough ceiling, with the copies that a gradient keeps


class Dreamer(ModelBased):
    metrics = DREAMER_METRICS

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        objective = DreamerObjective(self._world_model, setup.settings)
        self._objective = objective
        self._require_fits()
        rng = setup.seeds.rng(Use.INITIAL, episode=1)

        def fresh(name: str) -> np.ndarray:
            if name in self._first_parts:
                return self._first_parts[name]
            return objective.networks[name].initial(rng, output_gain=1.0 if name == "ensemble" else 0.1)

        groups = {"model": with_adam({name: fresh(name) for name in MODEL_PARTS})}
        for purpose in objective.purposes:
            critic = fresh("critic")
            groups[purpose] = with_adam({"actor": fresh("actor"), "critic": critic}) | {"target": critic}
        if setup.settings.explorers:
            members = np.stack([fresh("ensemble") for _ in range(setup.settings.explorers)])
            groups["ensemble"] = with_adam({"members": members})
        self._groups = list(groups)
        for name, group in groups.items():
            self.state |= prefixed(name, group)

    def _require_fits(self) -> None:
        model = self._objective.model
        settings = self.settings
        networks = self._objective.networks
        require_weights_fit(max(network.size for network in networks.values()), "policy.hidden")
        if settings.explorers == 1:
            raise InputError("learner.explorers cannot be 1: it takes two to disagree. Use 0 for none.")
        units_per_state = (
            model.features + sum(model.settings.hidden) * (1 + settings.explorers) + model.inputs
        )
        per_state = _BYTES_PER_UNIT * units_per_state
        states = max(settings.minibatch * settings.sequence, settings.dreams * settings.dream_steps)
        if states * per_state > limits.BLOCK_BYTES:
            raise InputError(
                f"An update on {states:,} states is too large: {limits.BLOCK_BYTES // per_state:,} fit the "
                "limit. Lower learner.minibatch × sequence, or learner.dreams × dream_steps."
            )

    def _agent(self, purpose: str) -> np.ndarray:
        parts = self.state | part_of("model", self.state) | {"actor": self.state[f"{purpose}/actor"]}
        return joined(parts, self._objective.model.sizes)

    def _weights(self) -> np.ndarray:
        return self._agent("task")

    def _playing(self, visit: int) -> np.ndarray:
        return self._agent(self._objective.purposes[-1])

    def _train(self, replay: State, count: int, rng: np.random.Generator) -> tuple[State, Metrics]:
        model = self._objective.model
        settings = self.settings
        units = Units.of(self.state)
        rows = {name: column for name, column in replay.items() if name != "tickets"}
        seen = (UPDATES_PER_CALL, settings.minibatch, settings.sequence)
        dreamt = (UPDATES_PER_CALL, settings.dream_steps, settings.dreams)
        states_seen = settings.minibatch * settings.sequence

        def call(groups: dict[str, State], count: int) -> Any:
            batches = sample_sequences(rows, rng, *seen) | {
                "uniform": rng.random((*seen, model.settings.latents), np.float32),
                "dream_starts": rng.integers(states_seen, size=(UPDATES_PER_CALL, settings.dreams)),
                "dream_uniform": rng.random((*dreamt, model.settings.latents), np.float32),
                "dream_noise": model.distribution.noise(rng, math.prod(dreamt)).reshape(*dreamt, -1),
            }
            return run_updates(self._objective, units, groups, batches, count)

        groups = {name: part_of(name, self.state) for name in self._groups}
        groups, metrics = in_calls(call, groups, count, UPDATES_PER_CALL)
        changes: State = {}
        for name, group in groups.items():
            changes |= prefixed(name, group)
        return changes, metrics


_DEFAULTS: Tuned = {
    "all": {"certificate": {"tasks": 50}},
    "cartpole": {
        "policy": {"latents": 8, "classes": 4},
        "learner": {"updates_per_step": 0.05, "actor_learning_rate": 1e-3, "entropy_weight": 3e-3},
        "certificate": {"tasks": 200},
    },
}
_PAPER: Layer = {
    "train": {"tasks": 4, "task_steps": 1_000_000},
    "policy": {"hidden": [400] * 4, "recurrent": 200, "latents": 32, "classes": 32},
    "learner": {
        "learning_rate": 3e-4,
        "actor_learning_rate": 8e-5,
        "critic_learning_rate": 8e-5,
        "entropy_weight": 1e-4,
        "kl_weight": 1.0,
        "updates_per_step": 0.2,
        "replay_steps": 2_000_000,
        "sequence": 50,
        "dreams": 800,
        "dream_steps": 15,
    },
}
CONTINUAL_DREAMER = MethodSpec(
    Dreamer,
    DreamerSettings,
    policy=LatentSettings,
    defaults=[*model_based_defaults(LatentSettings), _DEFAULTS],
    paper=[{"all": _PAPER}],
    sequential=True,
)
