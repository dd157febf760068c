"""Continual Dreamer: one latent model and one actor for the whole life, with reservoir replay."""

import numpy as np

from epic_rl import limits
from epic_rl.errors import InputError
from epic_rl.learners.baselines.dreaming import MODEL_PARTS, Design, run_updates
from epic_rl.learners.baselines.model_based import UPDATES_PER_CALL, ModelBased, in_calls, trainable
from epic_rl.learners.baselines.reservoir import sample_sequences
from epic_rl.learners.protocol import Setup, State, part_of, prefixed
from epic_rl.policies.blueprint import require_weights_fit
from epic_rl.policies.latent import LatentModel
from epic_rl.policies.parts import Units, joined
from epic_rl.seeding import Use


class Dreamer(ModelBased):
    def __init__(self, setup: Setup) -> None:
        model = setup.world.blueprint.controller
        assert isinstance(model, LatentModel)
        super().__init__(setup, model.sizes)
        self._design = design = Design(model, setup.settings)
        self._require_fits()
        rng = setup.seeds.rng(Use.INITIAL, episode=1)

        def fresh(name: str) -> np.ndarray:
            if name in self._first_parts:
                return self._first_parts[name]
            return design.networks[name].initial(rng, output_gain=1.0 if name == "ensemble" else 0.1)

        groups = {"model": trainable({name: fresh(name) for name in MODEL_PARTS})}
        for purpose in design.purposes:
            critic = fresh("critic")
            groups[purpose] = trainable({"actor": fresh("actor"), "critic": critic}) | {"target": critic}
        if setup.settings.explorers:
            members = np.stack([fresh("ensemble") for _ in range(setup.settings.explorers)])
            groups["ensemble"] = trainable({"members": members})
        self._groups = list(groups)
        for name, group in groups.items():
            self._state |= prefixed(name, group)

    def _require_fits(self) -> None:
        model, settings = self._design
        networks = self._design.networks
        require_weights_fit(max(network.size for network in networks.values()), "policy.hidden")
        if settings.explorers == 1:
            raise InputError("learner.explorers cannot be 1: it takes two to disagree. Use 0 for none.")
        per_state = 40 * (
            model.features + sum(model.settings.hidden) * (1 + settings.explorers) + model.inputs
        )
        states = max(settings.minibatch * settings.sequence, settings.dreams * settings.dream_steps)
        if states * per_state > limits.BLOCK_BYTES:
            raise InputError(
                f"An update on {states:,} states is too large: {limits.BLOCK_BYTES // per_state:,} fit the "
                "limit. Lower learner.minibatch × sequence, or learner.dreams × dream_steps."
            )

    def _agent(self, purpose: str) -> np.ndarray:
        parts = self._state | part_of("model", self._state) | {"actor": self._state[f"{purpose}/actor"]}
        return joined(parts, self._design.model.sizes)

    def _weights(self) -> np.ndarray:
        return self._agent("task")

    def _playing(self) -> np.ndarray:
        return self._agent(self._design.purposes[-1])

    def _train(self, replay: State, count: int, rng: np.random.Generator) -> State:
        (model, settings), units = self._design, Units.of(self._state)
        rows = {name: column for name, column in replay.items() if name != "tickets"}
        seen = (UPDATES_PER_CALL, settings.minibatch, settings.sequence)
        dreamt = (UPDATES_PER_CALL, settings.dream_steps, settings.dreams)

        def call(groups: dict[str, State], count: int) -> dict[str, State]:
            batches = sample_sequences(rows, rng, *seen) | {
                "uniform": rng.random((*seen, model.settings.latents), np.float32),
                "dream_starts": rng.integers(seen[1] * seen[2], size=(UPDATES_PER_CALL, settings.dreams)),
                "dream_uniform": rng.random((*dreamt, model.settings.latents), np.float32),
                "dream_noise": model.head.noise(rng, int(np.prod(dreamt))).reshape(*dreamt, -1),
            }
            return dict(run_updates(self._design, units, groups, batches, count))

        groups = in_calls({name: part_of(name, self._state) for name in self._groups}, count, call)
        return {key: value for name in groups for key, value in prefixed(name, groups[name]).items()}
