"""`epic_rl.train`, checkpoints and all, watched between its blocks."""

import tempfile
from unittest.mock import patch

from benchmarks.peers.course import FinishedError
from benchmarks.peers.limit import replayed_seconds
from epic_rl.api import training
from epic_rl.policies.policy import Policy

_REPLAY_EVERY = 5  # blocks


class _Watched:
    """The weights that come to be played are fresh draws from the world policy of that moment."""

    def __init__(self, race, simulator):
        self._race, self._simulator, self.horizon, self.close = (
            race,
            simulator,
            simulator.horizon,
            simulator.close,
        )
        self._blocks = self._steps = self._replayed_steps = self._replayed_seconds = 0

    def play(self, specs, policies, fail_fast=False):
        if self._blocks:
            self._race.updated(self._steps, self._controller(policies))
        episodes = self._simulator.play(specs, policies, fail_fast)
        self._blocks, self._steps = self._blocks + 1, self._steps + int(episodes.lengths.sum())
        if self._blocks % _REPLAY_EVERY == 2:
            with self._race.stopped():
                self._replayed_seconds += replayed_seconds(self._race.family, specs, policies, episodes)
                self._replayed_steps += int(episodes.lengths.sum())
                self._race.figures["limit"] = self._replayed_steps / self._replayed_seconds
        return episodes

    def _controller(self, policies):
        drawn = []

        def act(observations):
            drawn[:] = drawn or [Policy(policies, weights, 0) for weights in policies.weights[:10]]
            return [one.act(seen, deterministic=True) for one, seen in zip(drawn, observations, strict=True)]

        return act


def run(race, library, setup):
    race.count_compiling()
    simulator_for = training.simulator_for
    # Measures and certificates are evaluation, which the peers do not do.
    settings = {"measures.probes": 0} | setup
    with (
        tempfile.TemporaryDirectory() as folder,
        patch.object(training, "simulator_for", lambda *given: _Watched(race, simulator_for(*given))),
        patch.object(training, "conclude", side_effect=FinishedError),
    ):
        training.train(race.family, seed=race.seed, settings=settings, out=f"{folder}/run")
