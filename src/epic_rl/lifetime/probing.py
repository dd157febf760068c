"""Playing what the lifelong measures need. None of it reaches the learner."""

from dataclasses import replace

from epic_rl.learners.protocol import Learner, TaskByTask
from epic_rl.lifetime.birth import first_world, new_learner
from epic_rl.lifetime.lesson import Lesson, teach
from epic_rl.lifetime.measures import Probe
from epic_rl.lifetime.players import WorldPlayer, play_all
from epic_rl.lifetime.settings import Config
from epic_rl.policies.world import World
from epic_rl.seeding import Purpose, Seeds, Use
from epic_rl.simulators.episodes import Simulator
from epic_rl.tasks.task import Task, Trial


def take_probe(
    learner: Learner, probed: list[Task], lesson: Lesson, config: Config, simulator: Simulator
) -> tuple[Probe, int]:
    """The probe of the lesson's last task, which ends `probed`, and the steps that it took."""
    seeds, task = Seeds(config.train.seed, Purpose.MEASURE), probed[-1]
    # Every row replays the same episodes' randomness, so rows differ only by the policy.
    world, revisits = learner.world, []
    for earlier in probed:
        player = WorldPlayer(
            learner.revisit(earlier.index) if isinstance(learner, TaskByTask) else world, simulator
        )
        trials = (Trial(earlier, seeds, episode) for episode in range(config.measures.episodes))
        revisits.append(play_all(player, trials, lambda done: None, fail_fast=True))
    row = tuple(float(revisit.returns.mean()) for revisit in revisits)
    scratch = _from_scratch(world, task, int(lesson.practice.steps[:, -1].sum()), config, seeds, simulator)
    probe = Probe(task.index, lesson.first[-1], lesson.during[-1], scratch.first[0], scratch.during[0], row)
    return probe, sum(revisit.steps for revisit in revisits) + int(
        scratch.steps.sum()
    ) + scratch.evaluation_steps


def _from_scratch(
    world: World, task: Task, steps: int, config: Config, seeds: Seeds, simulator: Simulator
) -> Lesson:
    """The same method with the same budget, on this task alone, from new weights."""
    own_seeds = replace(seeds, seed=int(seeds.rng(Use.INITIAL, task.index).integers(2**63)))
    if config.train.task_steps:
        config = replace(config, train=config.train.model_copy(update={"task_steps": max(steps, 1)}))
    if config.adapt:
        # A pull toward random weights would handicap the control.
        config = replace(config, adapt=config.adapt.model_copy(update={"pull": 0.0}))
    newborn = first_world(world.blueprint, own_seeds.seed, None)
    learner = new_learner(newborn, config, len(task.parameters))
    return teach(learner, [task], simulator, config, own_seeds, lambda spent: spent / max(steps, 1))
