"""Independent jobs on several workers."""

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from threading import Event
from typing import Any

from epic_rl.errors import EpisodeError
from epic_rl.processes.handle import Lost, Worker

# It is given the resident object and a heartbeat.
Job = Callable[[Any, Callable[..., None]], Any]


class Pool:
    """With no workers, the jobs run in this process."""

    def __init__(self, resident: Any, workers: int, step_timeout: float) -> None:
        self._resident = resident
        self._workers = [Worker(resident, step_timeout) for _ in range(workers)]

    def results(self, jobs: Sequence[Job]) -> Generator[Any, None, None]:
        """In order. A job that hangs or kills its worker raises EpisodeError."""
        if not self._workers:
            yield from (job(self._resident, lambda building=False: None) for job in jobs)
            return
        abandoned = Event()
        idle = SimpleQueue[Worker]()
        for worker in self._workers:
            idle.put(worker)

        def run(job: Job) -> Any:
            worker = idle.get()
            try:
                (reply,) = worker.run([lambda resident, channel: job(resident, channel.heartbeat)], abandoned)
            finally:
                idle.put(worker)
            if isinstance(reply, Lost):
                raise EpisodeError(f"The environment {reply.how}.")
            return reply

        with ThreadPoolExecutor(len(self._workers)) as threads:
            try:
                yield from threads.map(run, jobs)
            except BaseException:
                abandoned.set()
                for worker in self._workers:
                    worker.stop()
                raise

    def close(self) -> None:
        for worker in self._workers:
            worker.stop()  # all at once, so that they share one grace period
        for worker in self._workers:
            worker.dismiss()
