import csv
import time
from pathlib import Path

import numpy as np
import pytest

import epic_rl
from benchmarks.endurance import REPEATABLE  # noqa: F401 (for the tests)
from epic_rl.api.lives import life_for
from epic_rl.config.resolution import resolve
from epic_rl.controllers.weights import PolicyBatch
from epic_rl.envs.loading import load_family
from epic_rl.policies.model import PolicySettings
from epic_rl.policies.posterior import initial_posterior
from epic_rl.rollouts.simulators import simulator_for
from epic_rl.seeding import Purpose, Seeds

SUPPORT = Path(__file__).parent
ROOT = SUPPORT.parent.parent
EXAMPLES = ROOT / "examples"
FIXTURES = ROOT / "tests" / "stored" / "fixtures"
SEEDS = Seeds(0, Purpose.TRAIN)
BRIEF = {"certificate.tasks": 10, "certificate.rollouts": 1, "measures.episodes": 1}
IN_PROCESS = BRIEF | {"train.workers": 0}


def as_flags(settings):
    return [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]


def rows(run, name="tasks.csv"):
    with (Path(run) / name).open(newline="") as file:
        return list(csv.DictReader(file))


def column(run, name):
    return np.array([float(row[name]) for row in rows(run)])


def contents(folder, names=None):
    paths = [Path(folder) / name for name in names] if names else Path(folder).rglob("*")
    return {path.name: path.read_bytes() for path in paths if path.is_file()}


def trainer_of(family, settings=None):
    return life_for(*resolve(family, settings or {}))


def built(family):
    """The environment of the family's first training task."""
    chosen = load_family(resolve(family, {})[0].family)
    return chosen.env_factory.build(chosen.stream.task(SEEDS, 0).parameters)


def untrained(env, **settings):
    return initial_posterior(PolicySettings(**settings).build(env.observation_space, env.action_space), 0)


def policies_of(world, count=1, **options):
    return PolicyBatch(
        world.model, world.normaliser, np.stack([world.draw(seed) for seed in range(count)]), **options
    )


def trained_blocks(trainer):
    """The records of the whole life, which is lived in this process."""
    return list(trainer.blocks(simulator_for(trainer.family, workers=0)))


def small(method):
    """Settings under which a baseline learns a toy in seconds."""
    planner = {"policy.hidden": [16], "policy.lookahead": 2, "policy.candidates": 16, "policy.elites": 3}
    replay = {"learner.random_steps": 60, "learner.learning_rate": 0.01, "learner.updates_per_step": 2}
    latent = {"policy.hidden": [16], "policy.recurrent": 8, "policy.latents": 2}
    dreams = {"learner.sequence": 4, "learner.dreams": 32, "learner.dream_steps": 2}
    own = {
        "multitask": {"policy.hidden": [16], "learner.learning_rate": 0.02, "train.memory": 1},
        "vblrl": planner | replay | {"learner.minibatch": 32, "learner.world_visits": 0},
        "t-hip-mdp": planner | replay | {"learner.minibatch": 32},
        "continual-dreamer": latent
        | replay
        | dreams
        | {"learner.actor_learning_rate": 0.005, "learner.entropy_weight": 0.05},
    }
    shared = {"train.method": method, "train.tasks": 4, "train.draws": 20, "train.task_steps": 200}
    return IN_PROCESS | shared | {"certificate.tasks": 2, "measures.probes": 0} | own.get(method, {})


def wait_for_tasks(process, run, count):
    log = Path(run, "tasks.csv")
    while not (log.exists() and log.read_bytes().count(b"\n") > count):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.005)


def interrupted(family, at, **options):
    def stop(progress):
        if progress.stage == "Training" and progress.done >= at:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        epic_rl.train(family, on_progress=stop, **options)
