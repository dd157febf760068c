"""`epic_rl.train`, checkpoints and all, watched between its blocks."""

import tempfile
from unittest.mock import patch

from benchmarks.peers.course import FinishedError
from benchmarks.peers.limit import replayed_seconds
from epic_rl.api import training
from epic_rl.policies.policy import WorldPolicy
from epic_rl.rollouts.rollout import play_unbroken
from epic_rl.rollouts.simulators import training_simulator
from epic_rl.training.stream import StreamLife

_REPLAY_EVERY = 5  # blocks


class _Watch:
    """It looks only when a block has ended. With `train.lag`, learning would go on at any other time."""

    def __init__(self, race):
        self._race, self._played = race, None
        self._blocks = self._replayed_steps = self._replayed_seconds = 0

    def watching(self, *given):
        self._simulator = training_simulator(*given)
        return self

    def play(self, policies, specs):
        self._played = specs, policies, play_unbroken(self._simulator, policies, specs)
        yield self._played[-1]

    def block_ended(self, trainer):
        race, world = self._race, WorldPolicy(trainer.learner.posterior)
        self._blocks += 1
        if self._blocks % _REPLAY_EVERY == 2:
            with race.stopped():
                self._replayed_seconds += replayed_seconds(race.family, *self._played)
                self._replayed_steps += int(self._played[-1].lengths.sum())
                race.figures["limit"] = self._replayed_steps / self._replayed_seconds
        race.updated(trainer.env_steps, lambda seeds: _controller([world.sample(seed) for seed in seeds]))


def _controller(drawn):
    def act(observations, rewards):
        steps = zip(drawn, observations, rewards, strict=True)
        return [policy.act(seen, reward=reward, deterministic=True) for policy, seen, reward in steps]

    return act


def run(race, library, setup):
    race.count_compiling()
    watch = _Watch(race)
    blocks = StreamLife.blocks

    def watched_blocks(life, *arguments):
        for block in blocks(life, *arguments):
            watch.block_ended(life)
            yield block

    # Measures and certificates are evaluation, which the peers do not do.
    settings = {"measures.probes": 0} | setup
    with (
        tempfile.TemporaryDirectory() as folder,
        patch.object(training, "training_simulator", watch.watching),
        patch.object(StreamLife, "blocks", watched_blocks),
        patch.object(training, "result_of", side_effect=FinishedError),
    ):
        training.train(race.family, seed=race.seed, settings=settings, out=f"{folder}/run")
