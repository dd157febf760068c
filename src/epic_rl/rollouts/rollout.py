"""The rollout loop, and what it asks of an environment and of a simulator."""

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from typing import Any, Protocol, TypeVar

import numpy as np

from epic_rl.controllers.protocol import Controller, EnvStep, Heartbeat, no_heartbeat
from epic_rl.envs.contract import BrokenEpisodeError
from epic_rl.envs.tasks import EpisodeSpec
from epic_rl.rollouts.trajectory import Trajectory

T = TypeVar("T")
Parts = Generator[Trajectory, None, None]


class VecEnv(Protocol):
    """Episodes side by side. One that has ended stands still. What breaks them all is raised."""

    def reset(self, seeds: Sequence[int]) -> EnvStep: ...

    def step(self, actions: Any) -> EnvStep: ...

    def endings(self) -> tuple[Any, ...]:
        """The lengths, whether each episode was terminated, the faults, and the successes."""


class Simulator(Protocol):
    @property
    def horizon(self) -> int: ...

    def play(self, controller: Controller, specs: Sequence[EpisodeSpec]) -> Parts:
        """An episode for each spec, in order, some at a time. A broken one is marked in `faults`.

        Where episodes may be slow, a broken one ends its part. Closing the generator abandons the rest.
        """

    def call(self, function: Callable[[Heartbeat], T]) -> T | str:
        """Run it where the environments run. If it hangs or dies, say so."""

    def close(self) -> None: ...


def remote_workers(simulator: Simulator) -> int:
    """How many episodes it plays at once on a cluster, or 0 if it plays them here."""
    return int(getattr(simulator, "remote_workers", 0))


def play_marking_faults(
    simulator: Simulator, controller: Controller, specs: Sequence[EpisodeSpec]
) -> Trajectory:
    return Trajectory.join(list(simulator.play(controller, specs)))


def play_unbroken(simulator: Simulator, controller: Controller, specs: Sequence[EpisodeSpec]) -> Trajectory:
    """The first broken episode raises EpisodeError, and the rest are abandoned."""
    whole = []
    done = 0
    with closing(simulator.play(controller, specs)) as parts:
        for part in parts:
            part.raise_first_fault(specs[done : done + len(part.lengths)])
            whole.append(part)
            done += len(part.lengths)
    return Trajectory.join(whole)


def up_to_each_fault(parts: Iterable[Trajectory]) -> Parts:
    """Joins small parts, and hands on a broken episode at once."""
    waiting = []
    for part in parts:
        waiting.append(part)
        if any(part.faults):
            yield Trajectory.join(waiting)
            waiting = []
    if waiting:
        yield Trajectory.join(waiting)


def batch_fault(specs: Sequence[EpisodeSpec], fault: str) -> str:
    """For what broke a batch as a whole, and so cannot be laid at one task's door."""
    if len(specs) == 1:
        return fault
    return f"which was played in the batch of tasks {specs[0].task.index} to {specs[-1].task.index}, {fault}"


def rollout(
    env: VecEnv,
    controller: Controller,
    specs: Sequence[EpisodeSpec],
    horizon: int,
    heartbeat: Heartbeat = no_heartbeat,
) -> Trajectory:
    """The rewards and costs of a broken episode are kept as far as it went."""
    seeds, rngs = zip(*(spec.randomness() for spec in specs), strict=True)
    try:
        actor = controller.begin([spec.task for spec in specs], rngs, horizon, heartbeat)
        latest = env.reset(seeds)
    except BrokenEpisodeError as error:
        fault = batch_fault(specs, f"{error} at step 0")
        return Trajectory.broken(len(specs), horizon, controller.model, fault)
    rewards = np.zeros((len(specs), horizon))
    costs = np.full((len(specs), horizon), np.nan)
    fault = ""
    for t in range(horizon):
        try:
            latest = env.step(actor.act(latest))
        except BrokenEpisodeError as error:
            fault = batch_fault(specs, f"{error} at step {t}")
            break
        rewards[:, t] = latest.reward
        costs[:, t] = latest.cost
        if not latest.running:
            break
    lengths, terminated, faults, successes = env.endings()
    return Trajectory(
        **actor.finish(latest)._asdict(),
        rewards=rewards,
        costs=costs,
        lengths=np.array(lengths, np.int32),
        terminated=np.array(terminated, bool),
        successes=np.array(successes, float),
        faults=np.full(len(specs), fault or faults, object),
    )
