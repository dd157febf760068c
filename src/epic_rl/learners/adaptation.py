"""Giving one task a policy of its own, starting from one set of weights."""

from dataclasses import replace

from epic_rl import limits
from epic_rl.errors import InputError
from epic_rl.learners.guard import Guarded
from epic_rl.learners.practice import Practice, practise
from epic_rl.learners.protocol import Learner, Setup, TaskByTask
from epic_rl.learners.settings import AdaptSettings
from epic_rl.policies.blueprint import Blueprint
from epic_rl.policies.world import World
from epic_rl.seeding import Purpose, Seeds, Use
from epic_rl.simulators.episodes import Simulator
from epic_rl.tasks.task import Trial


def adapter(setup: Setup) -> Learner:
    """A learner that goes on from the mean of `setup.world`."""
    from epic_rl.learners.fine_tune import FineTune  # these import JAX, which is slow
    from epic_rl.learners.sac import Sac

    settings = setup.adapt
    assert settings is not None
    setup = replace(setup, world=setup.world.collapsed(setup.world.weights.mean), task_parameters=0)
    learner: Learner = Sac(setup) if settings.method == "sac" else FineTune(setup)
    return Guarded(learner, settings.trial_share) if settings.trial_share else learner


def adapter_from_draw(setup: Setup) -> Learner:
    """The learner of `epic adapt`. It starts from the policy that `world.sample(seed)` gives."""
    return adapter(replace(setup, world=setup.world.collapsed(setup.world.draw(setup.seeds.seed))))


def adapt(
    start: World, trial: Trial, settings: AdaptSettings, simulator: Simulator
) -> tuple[World, Practice]:
    """Uses this task's episodes alone and keeps nothing, which is what lets it be certified."""
    learner = adapter(Setup(start, None, _own_seeds(trial), 1, settings.episodes, 0, settings))
    return _learned(learner, trial, settings.steps, simulator)


def specialise(learner: TaskByTask, trial: Trial, steps: int, simulator: Simulator) -> tuple[World, Practice]:
    """As `adapt`, by a method's own way of meeting a task."""
    return _learned(learner.forked(_own_seeds(trial)), trial, steps, simulator)


def _own_seeds(trial: Trial) -> Seeds:
    rng = trial.seeds.rng(Use.ADAPTATION, trial.task.index, trial.episode)
    return Seeds(int(rng.integers(2**63)), Purpose.TRAIN)


def _learned(learner: Learner, trial: Trial, steps: int, simulator: Simulator) -> tuple[World, Practice]:
    practice = practise(learner, [trial.task], simulator, lambda spent: spent / steps, steps)
    return learner.world, practice


def require_adaptable(blueprint: Blueprint) -> None:
    if blueprint.has_model:
        raise InputError(
            "That run's policy is a model-based controller, and only a policy network can be adapted or "
            "trained further by another method. `epic evaluate --task` shows how it does on a task."
        )


def require_replay_fits(blueprint: Blueprint, settings: AdaptSettings) -> None:
    head = blueprint.network.head
    most = limits.REPLAY_BYTES // (4 * (2 * blueprint.senses.size + head.width + head.outputs + 2))
    if settings.method == "sac" and settings.steps > most:
        raise InputError(
            f"A replay buffer of {settings.steps:,} steps is too large: {most:,} fit the limit of "
            f"{limits.REPLAY_BYTES // 2**30} GiB. Adapt for fewer steps, or by fine-tuning."
        )
