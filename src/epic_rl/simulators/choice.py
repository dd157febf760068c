"""Which simulator plays a family."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial

import gymnasium

from epic_rl.simulators.episodes import Actors, Episodes, Simulator
from epic_rl.simulators.stepping import InProcessSimulator, Opener
from epic_rl.simulators.workers import WorkerSimulator
from epic_rl.tasks.family import Family
from epic_rl.tasks.recipe import Recipe
from epic_rl.tasks.task import Task, Trial


@contextmanager
def _fresh_env(recipe: Recipe, task: Task) -> Iterator[gymnasium.Env]:
    with closing(recipe.build(task.parameters)) as env:
        yield env


def opener(family: Family) -> Opener:
    """A new environment for every episode, so that no state can leak from one to the next."""
    return partial(_fresh_env, family.recipe)


class _FastForNetworks:
    """The batched simulators run a network inside their loop, and cannot run a model-based controller."""

    def __init__(
        self, play: Callable[[Sequence[Trial], Actors], Episodes], general: InProcessSimulator
    ) -> None:
        self._play, self._general, self.horizon = play, general, general.horizon
        self.call, self.close = general.call, general.close

    def play(self, trials: Sequence[Trial], actors: Actors, fail_fast: bool = False) -> Episodes:
        episodes = (self._general.play if actors.blueprint.has_model else self._play)(trials, actors)
        if fail_fast:
            episodes.raise_first_fault(trials)
        return episodes


def local_simulator(family: Family) -> InProcessSimulator:
    return InProcessSimulator(opener(family), family.horizon, family.settings.cost_key)


def gymnasium_simulator(family: Family, workers: int) -> Simulator:
    local = local_simulator(family)
    return WorkerSimulator(local, workers, family.settings.step_timeout) if workers else local


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def simulator_for(family: Family, workers: int | None = None) -> Simulator:
    """`workers` is the number of threads or processes: None for all cores, 0 for this process."""
    count = usable_cores() if workers is None else workers
    # Attributes belong to the Gymnasium environment, which the fast simulators never build.
    ours = None if family.recipe.attributes else family.environment
    local = local_simulator(family)
    if ours and ours.name == "cartpole":
        from epic_rl.simulators.cartpole import CartPoleSimulator

        return _FastForNetworks(
            CartPoleSimulator(family.horizon, family.settings.reward or "alive").play, local
        )
    if ours and ours.is_robot:
        from epic_rl.simulators.robots import RobotSimulator

        return _FastForNetworks(RobotSimulator(ours.name, family.horizon, max(count, 1)).play, local)
    # One worker is slower than none, and is worth it only to contain code that is not ours.
    return gymnasium_simulator(family, 0 if count == 1 and ours else count)
