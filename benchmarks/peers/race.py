"""One run of one library, as a process of its own. The request is JSON on standard input."""

import json
import resource
import sys
import time
from contextlib import contextmanager, suppress
from importlib import import_module
from statistics import mean

from benchmarks.peers.course import COURSES, FinishedError, episodes

_LOOK_GROWTH = 1.08  # so the time to a target is known to about 8%
_HOPELESS_SHARE = 0.85  # of the target; a test that is below it is given up


class Race:
    """A clock that starts before the library is imported, and stands still for held-out tests."""

    def __init__(self, family, seed, tasks, heldout, timed_only):
        self.family, self.course, self.seed, self.tasks = family, COURSES[family], seed, tasks
        if timed_only:
            self.course = self.course._replace(target=None)
        self.figures = dict.fromkeys(("seconds_to_target", "steps_to_target", "best_return", "limit"))
        self.figures["compile_seconds"] = 0.0
        self._heldout, self._first, self._next_look = heldout, None, 0.0
        self._zero, self._running = time.perf_counter(), True

    @contextmanager
    def stopped(self):
        began, self._running = time.perf_counter(), False
        yield
        self._zero, self._running = self._zero + time.perf_counter() - began, True

    def count_compiling(self):
        import jax.monitoring

        def hear(event, seconds, **details):
            if self._running and event.endswith(
                ("jaxpr_to_mlir_module_duration", "backend_compile_duration")
            ):
                self.figures["compile_seconds"] += seconds

        jax.monitoring.register_event_duration_secs_listener(hear)

    def updated(self, steps, controller):
        """Call it after each update. Speed is timed from the first, which compiles."""
        now, course, figures = time.perf_counter() - self._zero, self.course, self.figures
        self._first = self._first or (now, steps)
        trained = now - self._first[0]
        figures |= {"steps_a_second": trained and (steps - self._first[1]) / trained, "seconds": now}
        if course.target and not figures["seconds_to_target"] and trained >= self._next_look:
            self._next_look = max(trained * _LOOK_GROWTH, trained + course.look_seconds)
            with self.stopped():
                if self._meets_target(controller):
                    figures |= {"seconds_to_target": now, "steps_to_target": steps}
        waiting = course.target and not figures["seconds_to_target"]
        if now > course.most_seconds or (trained >= course.least_seconds and not waiting):
            raise FinishedError

    def _meets_target(self, controller):
        returns = []
        for more in episodes(self.course, self._heldout, controller):
            returns += more
            if mean(returns) < _HOPELESS_SHARE * self.course.target:
                break
        self.figures["best_return"] = max(mean(returns), self.figures["best_return"] or 0)
        return mean(returns) >= self.course.target


if __name__ == "__main__":
    request = json.load(sys.stdin)
    library, setup = request.pop("library"), request.pop("setup")
    race = Race(**request)
    with suppress(FinishedError):
        import_module(f"benchmarks.peers.{'ours' if library == 'epic-rl' else 'theirs'}").run(
            race, library, setup
        )
    print(json.dumps(race.figures | {"peak_megabytes": resource.getrusage(resource.RUSAGE_SELF)[2] // 1024}))
