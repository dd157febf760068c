"""Running one command: progress on standard error, the result on standard output, errors as one message."""

import json
import logging
import os
import re
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any, NoReturn

import typer
from rich import progress as bars
from rich.console import Console

from epic_rl.certificates.wording import at_least
from epic_rl.errors import EpicError, describe
from epic_rl.processes.signals import Stopped, stops_raised
from epic_rl.progress import OnProgress, Progress

Result = dict[str, Any]

_LOG_SECONDS = 5.0
# JAX has one class for all its errors, and only the text tells them apart.
_OUT_OF_MEMORY = re.compile("RESOURCE_EXHAUSTED|out of memory|bad_alloc", re.IGNORECASE)
_LESS_MEMORY = "Free some, or lower train.memory, train.draws, train.workers or policy.hidden."


def run(work: Callable[[OnProgress], Result], summarise: Callable[[Result], None], as_json: bool) -> None:
    try:
        with stops_raised(), _output_diverted(), _logged(), _progress_display() as on_progress:
            result = work(on_progress)
    except KeyboardInterrupt as error:
        number = error.number if isinstance(error, Stopped) else signal.SIGINT
        message = "Interrupted." if number == signal.SIGINT else f"Stopped by {signal.Signals(number).name}."
        _stop(message, error, 128 + number)
    except (EpicError, OSError) as error:
        _stop(f"Error: {str(error).rstrip('.') + '.' if isinstance(error, OSError) else error}", error, 2)
    except (MemoryError, RuntimeError, ValueError) as error:
        if not (isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error))):
            raise
        _stop(f"Error: Memory ran out ({describe(error)}). {_LESS_MEMORY}", error, 2)
    if as_json:
        print(json.dumps(result, allow_nan=False))
    else:
        summarise(result)
    if not result.get("passed", True):
        print(" ".join(result["unmet"]), file=sys.stderr)
        raise typer.Exit(1)


def _stop(message: str, error: BaseException, status: int) -> NoReturn:
    # JAX adds a note about the traceback, which is not shown.
    notes = [note for note in getattr(error, "__notes__", ()) if "JAX_TRACEBACK_FILTERING" not in note]
    print(message, *notes, file=sys.stderr)
    raise typer.Exit(status)


@contextmanager
def _output_diverted() -> Iterator[None]:
    """A user's environment may print, from Python or from C, and that must not spoil the JSON."""
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(original, 1)
        os.close(original)


@contextmanager
def _logged() -> Iterator[None]:
    logger, handler = logging.getLogger("epic_rl"), logging.StreamHandler(sys.stderr)
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


def _figures(progress: Progress) -> str:
    figures = [] if progress.recent_return is None else [f"return {progress.recent_return:.5g}"]
    if "failure_rate" in progress.metrics:
        figures.append(f"failures {progress.metrics['failure_rate']:.1%}")
    if "cost" in progress.metrics:
        figures.append(f"cost {progress.metrics['cost']:.3g}")
    if progress.lifetime_lower is not None:
        figures.append(f"clipped lifetime mean ≥ {at_least(progress.lifetime_lower)}")
    return ", ".join(figures)


@contextmanager
def _progress_display() -> Iterator[OnProgress]:
    """Bars on a terminal; elsewhere, a line now and then."""
    console, logged_at = Console(stderr=True), time.monotonic()
    columns = (
        bars.BarColumn(20),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(),
        "{task.fields[figures]}",
    )
    display = bars.Progress("{task.description}", *columns, console=console, refresh_per_second=4)
    stages: dict[str, bars.TaskID] = {}

    def draw(progress: Progress) -> None:
        if progress.stage not in stages:
            display.start()
            stages[progress.stage] = display.add_task(progress.stage, total=progress.total, figures="")
        display.update(stages[progress.stage], completed=progress.done, figures=_figures(progress))

    def log(progress: Progress) -> None:
        nonlocal logged_at
        if progress.done == progress.total or time.monotonic() - logged_at >= _LOG_SECONDS:
            logged_at = time.monotonic()
            print(
                f"{progress.stage} {progress.done}/{progress.total} {_figures(progress)}".rstrip(),
                file=sys.stderr,
            )

    try:
        yield draw if console.is_terminal else log
    finally:
        if stages:
            display.stop()
