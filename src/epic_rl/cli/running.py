"""Running one command: progress on standard error, the result on standard output, errors as one message."""

import json
import logging
import os
import re
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from typing import Any, NoReturn

import typer
from rich import progress as bars
from rich.console import Console

from epic_rl.certificates.wording import at_least
from epic_rl.errors import EpicError, describe, located
from epic_rl.processes.exits import hard_exits_reported
from epic_rl.processes.signals import Stopped, stops_raised
from epic_rl.progress import OnProgress, Progress

Result = dict[str, Any]

_NOT_PASSED = 1
_NO_RESULT = 2
_LOG_SECONDS = 5.0
# JAX has one class for all its errors, and only the text tells them apart.
_OUT_OF_MEMORY = re.compile("RESOURCE_EXHAUSTED|out of memory|bad_alloc", re.IGNORECASE)
_HARD_EXIT = "Error: Your code called exit, and so ended the program before there was a result."
_LESS_MEMORY = "Free some, or lower train.memory, train.draws, train.workers or policy.hidden."


def run(work: Callable[[OnProgress], Result], summarise: Callable[[Result], None], as_json: bool) -> None:
    """Scripts read the statuses 0 and 1 as verdicts, so only a result that was printed may give either."""
    try:
        with (
            hard_exits_reported(_HARD_EXIT, status=_NO_RESULT),
            stops_raised(),
            _output_diverted(),
            _logged(),
            _progress_display() as on_progress,
        ):
            result = work(on_progress)
        if as_json:
            print(json.dumps(result, allow_nan=False))
        else:
            summarise(result)
        sys.stdout.flush()
        passed = result.get("passed", True)
        if not passed:
            print(" ".join(result["unmet"]), file=sys.stderr)
    except KeyboardInterrupt as error:
        number = error.number if isinstance(error, Stopped) else signal.SIGINT
        message = "Interrupted." if number == signal.SIGINT else f"Stopped by {signal.Signals(number).name}."
        _stop(message, error, status=128 + number)
    except BaseException as error:
        _stop(_explanation(error), error, status=_NO_RESULT)
    if not passed:
        raise typer.Exit(_NOT_PASSED)


def _explanation(error: BaseException) -> str:
    if isinstance(error, EpicError):
        return f"Error: {error}"
    if isinstance(error, OSError):
        return f"Error: {str(error).rstrip('.')}."
    if isinstance(error, SystemExit):
        return f"Error: Your code ended the program before there was a result: {located(error)}."
    if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error)):
        return f"Error: Memory ran out ({describe(error)}). {_LESS_MEMORY}"
    trace = "".join(traceback.format_tb(error.__traceback__))
    return f"Traceback (most recent call last):\n{trace}Error: The command crashed ({describe(error)})."


def _stop(message: str, error: BaseException, status: int) -> NoReturn:
    # JAX adds a note about a traceback, which is seldom shown.
    notes = [note for note in getattr(error, "__notes__", ()) if "JAX_TRACEBACK_FILTERING" not in note]
    with suppress(OSError):  # the error may be that nothing can be printed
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
    logger = logging.getLogger("epic_rl")
    handler = logging.StreamHandler(sys.stderr)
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
    console = Console(stderr=True)
    logged_at = time.monotonic()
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
            line = f"{progress.stage} {progress.done}/{progress.total} {_figures(progress)}"
            print(line.rstrip(), file=sys.stderr)

    try:
        yield draw if console.is_terminal else log
    finally:
        if stages:
            display.stop()
