"""Which simulator plays a family."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial

import gymnasium

from epic_rl.simulators.episodes import Actors, Episodes, Simulator
from epic_rl.simulators.stepping import InProcessSimulator, NotFiniteError, Opener
from epic_rl.simulators.workers import WorkerSimulator
from epic_rl.tasks.family import Family
from epic_rl.tasks.recipe import Recipe
from epic_rl.tasks.task import Task, Trial


@contextmanager
def _fresh_env(recipe: Recipe, task: Task) -> Iterator[gymnasium.Env]:
    with closing(recipe.build(task.parameters)) as env:
        yield env


@contextmanager
def _fresh_robot(recipe: Recipe, task: Task) -> Iterator[gymnasium.Env]:
    from epic_rl.tasks.robots import DIVERGED, UNSTABLE

    with _fresh_env(recipe, task) as env:
        yield env
        if env.get_wrapper_attr("data").warning.number[DIVERGED].any():
            raise NotFiniteError(UNSTABLE)


def opener(family: Family) -> Opener:
    """A new environment for every episode, so that no state can leak from one to the next."""
    is_robot = family.environment is not None and family.environment.is_robot
    return partial(_fresh_robot if is_robot else _fresh_env, family.recipe)


class _FastForNetworks:
    """The batched simulators run a network inside their loop, and cannot run a model-based controller."""

    def __init__(self, fast: Simulator, general: InProcessSimulator) -> None:
        self._fast, self._general, self.horizon = fast, general, fast.horizon

    def play(self, trials: Sequence[Trial], actors: Actors) -> Episodes:
        return (self._general if actors.blueprint.has_model else self._fast).play(trials, actors)

    def close(self) -> None:
        self._fast.close()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def simulator_for(family: Family, workers: int | None = None) -> Simulator:
    """`workers` is the number of threads or processes: None for all cores, 0 for this process."""
    count = usable_cores() if workers is None else workers
    # Attributes belong to the Gymnasium environment, which the fast simulators never build.
    ours = None if family.recipe.attributes else family.environment
    local = InProcessSimulator(opener(family), family.horizon, family.settings.cost_key)
    if ours and ours.name == "cartpole":
        from epic_rl.simulators.cartpole import CartPoleSimulator

        return _FastForNetworks(CartPoleSimulator(family.horizon, family.settings.reward or "alive"), local)
    if ours and ours.is_robot:
        from epic_rl.simulators.robots import RobotSimulator

        return _FastForNetworks(RobotSimulator(ours.name, family.horizon, max(count, 1)), local)
    # One worker is slower than none, and is worth it only to contain code that is not ours.
    if count == 0 or (count == 1 and ours):
        return local
    return WorkerSimulator(local, count, family.settings.step_timeout)
