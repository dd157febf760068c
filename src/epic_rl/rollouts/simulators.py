"""Which simulator plays a family."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial

import gymnasium

from epic_rl.envs.factory import EnvFactory
from epic_rl.envs.family import Family
from epic_rl.envs.tasks import EpisodeSpec, Task
from epic_rl.envs.vector import VectorFactory
from epic_rl.rollouts.gymnasium_env import GymnasiumSimulator, Opener
from epic_rl.rollouts.rollout import PolicyBatch, Simulator
from epic_rl.rollouts.side_by_side import SideBySide
from epic_rl.rollouts.trajectory import Trajectory
from epic_rl.rollouts.vector_env import VectorPlayer
from epic_rl.rollouts.workers import WorkerSimulator


@contextmanager
def _fresh_env(env_factory: EnvFactory, task: Task) -> Iterator[gymnasium.Env]:
    with closing(env_factory.build(task.parameters)) as env:
        yield env


def opener(family: Family) -> Opener:
    """A new environment for every episode, so that no state can leak from one to the next."""
    return partial(_fresh_env, family.env_factory)


class _Batched:
    """A fast way to play a batch. A policy that plays one episode at a time gets `general`."""

    def __init__(
        self, play: Callable[..., Trajectory], general: Simulator, marks_faults: bool = True
    ) -> None:
        self._play, self._general, self.horizon = play, general, general.horizon
        self.call, self.close = general.call, general.close
        self._marks_faults = marks_faults  # or else it raises them, and serves only with `fail_fast`

    def play(
        self, specs: Sequence[EpisodeSpec], policies: PolicyBatch, fail_fast: bool = False
    ) -> Trajectory:
        if not (policies.model.is_traceable and (fail_fast or self._marks_faults)):
            return self._general.play(specs, policies, fail_fast)
        played = self._play(specs, policies)
        if fail_fast:
            played.raise_first_fault(specs)
        return played


def local_simulator(family: Family) -> GymnasiumSimulator:
    return GymnasiumSimulator(opener(family), family.horizon, family.settings.cost_key)


def gymnasium_simulator(family: Family, workers: int) -> Simulator:
    local = local_simulator(family)
    return WorkerSimulator(local, workers, family.settings.step_timeout) if workers else local


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def simulator_for(family: Family, workers: int | None = None) -> Simulator:
    """`workers` is the number of threads or processes: None for all cores, 0 for this process."""
    count = usable_cores() if workers is None else workers
    ours, local = family.environment, local_simulator(family)
    if ours and family.is_batched:
        return _Batched(_batch_player(family, count), local)
    # One worker is slower than none, and is worth it only to contain code that is not ours.
    is_ours = ours and not (family.env_factory.attributes or family.env_factory.wrappers)
    return gymnasium_simulator(family, 0 if count == 1 and is_ours else count)


def _batch_player(family: Family, threads: int) -> Callable[..., Trajectory]:
    if family.robot:
        from epic_rl.rollouts.mujoco_batch import play_robots

        return partial(play_robots, family, max(threads, 1))
    from epic_rl.rollouts.cartpole_scan import play_cartpole

    return partial(play_cartpole, family.settings.reward or "alive", family.horizon)


def training_simulator(family: Family, simulator: Simulator, workers: int | None) -> Simulator:
    """A faster way to play blocks on `simulator`. Held-out episodes never take it."""
    if family.settings.task and family.is_batched:
        threads = usable_cores() if workers is None else workers
        return _Batched(_batch_player(family, threads), simulator, marks_faults=False)
    if isinstance(family.env_factory, VectorFactory) and family.is_batched:
        player = VectorPlayer(family.env_factory, family.settings.cost_key, family.horizon)
        return _Batched(partial(player.play, simulator), simulator, marks_faults=False)
    if workers not in (0, 1) and isinstance(simulator, GymnasiumSimulator | WorkerSimulator):
        return _Batched(SideBySide(simulator, workers or usable_cores()).play, simulator, marks_faults=False)
    return simulator
