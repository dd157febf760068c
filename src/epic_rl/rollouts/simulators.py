"""Which simulator plays a family."""

import logging
import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pickle import PicklingError

import gymnasium

from epic_rl.controllers.foreign import ForeignController
from epic_rl.controllers.protocol import Controller, Heartbeat
from epic_rl.controllers.weights import PolicyBatch
from epic_rl.envs.contract import BrokenEpisodeError
from epic_rl.envs.factory import EnvFactory
from epic_rl.envs.family import Family
from epic_rl.envs.tasks import EpisodeSpec, Task
from epic_rl.errors import EpisodeError, InputError, describe
from epic_rl.rollouts.by_phase import ByPhase
from epic_rl.rollouts.gymnasium_env import GymnasiumSimulator, Opener
from epic_rl.rollouts.rollout import Parts, Simulator, remote_workers
from epic_rl.rollouts.side_by_side import SideBySide
from epic_rl.rollouts.vector_env import VectorPlayer
from epic_rl.rollouts.workers import WorkerSimulator

_log = logging.getLogger("epic_rl")

_STAYS_HERE = "%s is played in batches on this machine, and not on the cluster."
_PlayBatch = Callable[[PolicyBatch, Sequence[EpisodeSpec]], Parts]


@contextmanager
def _fresh_env(env_factory: EnvFactory, task: Task) -> Iterator[gymnasium.Env]:
    with closing(env_factory.build(task.parameters)) as env:
        yield env


def opener(family: Family) -> Opener:
    """A new environment for every episode, so that no state can leak from one to the next."""
    return partial(_fresh_env, family.env_factory)


class _Batched:
    """A fast way to play our networks. A controller that plays one episode at a time gets `general`."""

    def __init__(self, play_batch: _PlayBatch, general: Simulator) -> None:
        self._play_batch = play_batch
        self._general = general
        self.horizon = general.horizon
        self.call = general.call
        self.close = general.close
        self.remote_workers = remote_workers(general)

    def play(self, controller: Controller, specs: Sequence[EpisodeSpec]) -> Parts:
        if isinstance(controller, PolicyBatch) and controller.model.is_traceable:
            return self._play_batch(controller, specs)
        return self._general.play(controller, specs)


def local_simulator(family: Family) -> GymnasiumSimulator:
    lowest_return = family.return_range.low if family.return_range else -math.inf
    return GymnasiumSimulator(opener(family), family.horizon, family.settings.cost_key, lowest_return)


def gymnasium_simulator(family: Family, workers: int) -> Simulator:
    local = local_simulator(family)
    return WorkerSimulator.of(local, workers, family.settings.step_timeout) if workers else local


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def simulator_for(
    family: Family,
    workers: int | None = None,
    controller: ForeignController | None = None,
    on_ray: bool = False,
) -> Simulator:
    """`workers` is the number of threads or processes: None for all cores, 0 for this process.

    `on_ray` puts the workers on the Ray cluster that this process is connected to.
    """
    if family.phases:
        return ByPhase(family, partial(simulator_for, workers=workers, controller=controller, on_ray=on_ray))
    if on_ray and (controller or not (family.environment and family.is_batched)):
        return _on_cluster(family, workers, controller)
    if on_ray:
        _log.warning(_STAYS_HERE, family.name)
    count = usable_cores() if workers is None else workers
    if controller:
        return _host_of(controller, family, count)
    if family.environment and family.is_batched:
        return _Batched(_batch_player(family, count), local_simulator(family))
    # One worker is slower than none, and is worth it only to contain code that is not ours.
    is_builtin = family.environment and not (family.env_factory.attributes or family.env_factory.wrappers)
    return gymnasium_simulator(family, 0 if count == 1 and is_builtin else count)


def _on_cluster(family: Family, workers: int | None, controller: ForeignController | None) -> Simulator:
    from epic_rl.rollouts.cluster import ray_simulator

    if controller and controller.is_callers_object:
        raise InputError("That controller exists only in this process. For --ray, give it as module:name.")
    simulator = ray_simulator(
        family, local_simulator(family), workers, controller.files if controller else None
    )
    if controller and (obstacle := simulator.call(partial(_loading_fault, controller))):
        raise InputError(f"The cluster cannot load the controller: {obstacle}.")
    return simulator


def _host_of(controller: ForeignController, family: Family, workers: int) -> Simulator:
    """Workers, unless the controller or the environment exists only in this process."""
    local = replace(local_simulator(family), step_timeout=family.settings.step_timeout)
    if not workers or controller.is_callers_object:
        return local
    simulator: Simulator = local
    try:
        simulator = gymnasium_simulator(family, workers)
        obstacle = simulator.call(partial(_loading_fault, controller))
    except (EpisodeError, PicklingError, TypeError) as error:
        obstacle = describe(error)
    except BaseException:
        simulator.close()
        raise
    if not obstacle:
        return simulator
    simulator.close()
    _log.warning("The episodes are played in this process, since no worker can take them (%s).", obstacle)
    return local


def _loading_fault(controller: ForeignController, heartbeat: Heartbeat) -> str:
    try:
        controller.prepare()
    except BrokenEpisodeError as error:
        return str(error)
    return ""


def _batch_player(family: Family, threads: int) -> _PlayBatch:
    if family.robot:
        from epic_rl.rollouts.mujoco_batch import play_robots

        return partial(play_robots, family, max(threads, 1))
    from epic_rl.rollouts.cartpole_scan import play_cartpole

    return partial(play_cartpole, family.settings.reward or "alive", family.horizon)


def training_simulator(
    family: Family, simulator: Simulator, workers: int | None, beside_learning: bool = False
) -> Simulator:
    """A faster way to play blocks on `simulator`. Held-out episodes never take it."""
    if isinstance(simulator, ByPhase):
        return simulator.with_each(family, partial(training_simulator, workers=workers))
    if (family.settings.task or family.settings.vector) and family.is_batched and remote_workers(simulator):
        _log.warning(_STAYS_HERE, f"In training, {family.name}")
    if family.is_batched and (family.settings.task or (family.robot and beside_learning)):
        # A robot's threads wait for one another at each step, so none should share the learner's core.
        threads = usable_cores() - beside_learning if workers is None else workers
        return _Batched(_batch_player(family, threads), simulator)
    if family.settings.vector and family.is_batched:
        player = VectorPlayer(family.env_factory, family.settings.cost_key, family.horizon)
        return _Batched(partial(player.play, simulator), simulator)
    if workers not in (0, 1) and isinstance(simulator, GymnasiumSimulator | WorkerSimulator):
        processes = remote_workers(simulator) or workers or usable_cores()
        return _Batched(SideBySide(simulator, processes).play, simulator)
    return simulator
