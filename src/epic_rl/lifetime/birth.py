"""A learner at the start of its life."""

from dataclasses import replace

import numpy as np

from epic_rl import limits
from epic_rl.errors import InputError
from epic_rl.learners.adaptation import require_replay_fits
from epic_rl.learners.protocol import Learner, Setup
from epic_rl.lifetime.settings import Config, TrainSettings
from epic_rl.policies.blueprint import Blueprint
from epic_rl.policies.normaliser import Moments
from epic_rl.policies.world import LEAST_STD, Gaussian, World
from epic_rl.seeding import Purpose, Seeds, Use
from epic_rl.simulators.episodes import bytes_per_episode


def first_world(blueprint: Blueprint, seed: int, inherited: World | None) -> World:
    if inherited:
        inherited.blueprint.require_spaces(blueprint.observation_space, blueprint.action_space, "the new run")
        return replace(inherited, lineage=(*inherited.lineage, seed))
    settings = blueprint.settings
    mean = blueprint.controller.initial(Seeds(seed, Purpose.TRAIN).rng(Use.INITIAL), settings.action_std)
    spread = np.abs(mean) if settings.noise == "multiplicative" else np.ones_like(mean)
    weights = Gaussian(mean, np.maximum(settings.sigma * spread, LEAST_STD))
    return World(blueprint, weights, Moments.empty(blueprint.senses.size), (seed,))


def training_seeds(world: World) -> Seeds:
    return Seeds(world.lineage[-1], Purpose.TRAIN, generation=len(world.lineage) - 1)


def require_block_fits(blueprint: Blueprint, train: TrainSettings, horizon: int) -> None:
    most = min(limits.BLOCK_BYTES // bytes_per_episode(blueprint, horizon), limits.EPISODES_PER_BLOCK)
    if train.memory * train.draws > most:
        raise InputError(
            f"A block of {train.memory:,} tasks × {train.draws:,} draws is too large: at a horizon of "
            f"{horizon:,}, {most:,} episodes fit the limit. Lower train.memory, train.draws or the horizon."
        )


def new_learner(world: World, config: Config, task_parameters: int) -> Learner:
    train = config.train
    if config.adapt:
        require_replay_fits(world.blueprint, config.adapt)
    setup = Setup(
        world, config.learner, training_seeds(world), train.memory, train.draws, task_parameters, config.adapt
    )
    return config.method.build(setup)
