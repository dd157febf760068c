"""Whole episodes in worker processes, which may hang or die without harming the run."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue
from threading import Event
from typing import Any, Protocol, cast

from epic_rl.controllers.protocol import Controller, Heartbeat
from epic_rl.envs.tasks import EpisodeSpec
from epic_rl.processes.handle import Lost, Worker
from epic_rl.processes.worker import Channel
from epic_rl.rollouts.gymnasium_env import Group, GymnasiumSimulator, grouped
from epic_rl.rollouts.rollout import Parts, T, up_to_each_fault
from epic_rl.rollouts.trajectory import Trajectory

_JOBS_PER_WORKER = 4  # enough to even out long and short episodes, few enough to keep messages cheap
_SECONDS_TO_START = 0.4  # about what another worker costs

_Outbox = SimpleQueue[Trajectory | BaseException | None]  # a job's parts, and then how it ended


class _Worker(Protocol):
    """A process here, or a core of a cluster."""

    def run(self, jobs: Sequence[Callable[[Any, Channel], Any]], abandoned: Event) -> Iterator[Any]: ...

    def stop(self) -> None: ...

    def dismiss(self) -> object: ...


class WorkerSimulator:
    def __init__(self, horizon: int, workers: Sequence[_Worker], is_remote: bool = False) -> None:
        self.horizon = horizon
        self.remote_workers = len(workers) if is_remote else 0
        self._workers = list(workers)
        self._seconds_played = 0.0

    @classmethod
    def of(cls, local: GymnasiumSimulator, count: int, step_timeout: float) -> "WorkerSimulator":
        return cls(local.horizon, [Worker(local, step_timeout) for _ in range(count)])

    def play(self, controller: Controller, specs: Sequence[EpisodeSpec], group: int = 1) -> Parts:
        # A foreign controller has started one worker already, and may be done before another could help.
        is_brief = controller.model is None and self._seconds_played < _SECONDS_TO_START
        is_brief &= not self.remote_workers
        started = time.perf_counter()
        yield from self._spread(
            self._workers[:1] if is_brief else self._workers, grouped(controller, specs, group)
        )
        self._seconds_played += time.perf_counter() - started

    def _spread(self, workers: list[_Worker], groups: list[Group]) -> Parts:
        size = max(1, len(groups) // (_JOBS_PER_WORKER * len(workers)))
        jobs = [groups[first : first + size] for first in range(0, len(groups), size)]
        outboxes = [_Outbox() for _ in jobs]
        abandoned = Event()
        idle = SimpleQueue[_Worker]()
        for worker in workers:
            idle.put(worker)

        def run(job: list[Group], outbox: _Outbox) -> None:
            worker = idle.get()
            try:
                for part in up_to_each_fault(self._played_by(worker, job, abandoned)):
                    outbox.put(part)
                outbox.put(None)
            except BaseException as error:
                outbox.put(error)
            finally:
                idle.put(worker)

        with ThreadPoolExecutor(len(workers)) as threads:
            try:
                for job, outbox in zip(jobs, outboxes, strict=True):
                    threads.submit(run, job, outbox)
                for outbox in outboxes:
                    while (part := outbox.get()) is not None:
                        if isinstance(part, BaseException):
                            raise part
                        yield part
            except BaseException:
                abandoned.set()
                self._stop()
                threads.shutdown(cancel_futures=True)
                self.close()
                raise

    def _played_by(self, worker: _Worker, job: list[Group], abandoned: Event) -> Iterator[Trajectory]:
        replies = worker.run([partial(_play_group, *group) for group in job], abandoned)
        for (controller, specs), reply in zip(job, replies, strict=False):
            if not isinstance(reply, Lost):
                yield reply
                continue
            culprit = "the environment" if controller.model else "the controller or the environment"
            lost = Trajectory.broken(len(specs), self.horizon, controller.model, f"{culprit} {reply.how}")
            if reply.last_note is not None:  # the return so far, which lay below the range
                lost.rewards[:, 0] = reply.last_note
                lost.lengths[:] = 1
            yield lost

    def call(self, function: Callable[[Heartbeat], T]) -> T | str:
        (reply,) = self._workers[0].run([lambda local, channel: function(channel.heartbeat)], Event())
        return f"the environment {reply.how}" if isinstance(reply, Lost) else cast(T, reply)

    def _stop(self) -> None:
        for worker in self._workers:
            worker.stop()

    def close(self) -> None:
        self._stop()  # all at once, so that they share one grace period
        for worker in self._workers:
            worker.dismiss()


def _play_group(
    controller: Controller, specs: Sequence[EpisodeSpec], local: GymnasiumSimulator, channel: Channel
) -> Trajectory:
    return local.play_group(controller, specs, channel.heartbeat, channel.note)
