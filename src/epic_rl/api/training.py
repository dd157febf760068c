"""Living a life into a run folder."""

import logging
import re
import shlex
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from epic_rl.api.arguments import checked
from epic_rl.errors import DivergenceError, EpisodeError, InputError
from epic_rl.learners.registry import ADAPT
from epic_rl.lifetime.check import trial_run
from epic_rl.lifetime.conditions import check_conditions
from epic_rl.lifetime.ending import conclude, final_exam
from epic_rl.lifetime.life import Life, new_life
from epic_rl.lifetime.players import WorldPlayer
from epic_rl.lifetime.progress import OnProgress, Progress
from epic_rl.lifetime.settings import Config, TrainSettings
from epic_rl.policies.world import World
from epic_rl.runs import logs
from epic_rl.runs.archive import write_atomically
from epic_rl.runs.board import board_for
from epic_rl.runs.checkpoints import Journal
from epic_rl.runs.config import resolve
from epic_rl.runs.folder import REPORT, RESULT, VERSIONS, RunFolder, library_versions
from epic_rl.runs.policy_file import read_world, weights_hash
from epic_rl.runs.result_file import RunResult
from epic_rl.schema import parse
from epic_rl.simulators.choice import simulator_for
from epic_rl.simulators.episodes import Simulator

_log = logging.getLogger("epic_rl")


@checked
def train(
    family: str | Path,
    *,
    method: str | None = None,
    tasks: int | None = None,
    memory: int | None = None,
    draws: int | None = None,
    horizon: int | None = None,
    seed: int | None = None,
    preset: str | None = None,
    init: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    on_progress: OnProgress = None,
) -> dict[str, Any]:
    """Train on a built-in family or a TOML file, and return what `epic train --json` prints.

    `settings` takes dotted names, as `--set` does: {"family.reward": "distance"}.
    """
    started = time.perf_counter()
    named = {
        "train.method": method,
        "train.tasks": tasks,
        "train.memory": memory,
        "train.draws": draws,
        "family.horizon": horizon,
        "train.seed": seed,
        "train.preset": preset,
        "train.init": init,
    }
    overrides = dict(settings or {}) | {key: value for key, value in named.items() if value is not None}
    config, inherited = resolve(family, overrides)
    stem = re.sub(r"[^\w.-]+", "-", Path(family).name.removesuffix(".toml"))
    folder = RunFolder.unused(out, f"{stem}-{config.train.method}-seed{config.train.seed}")
    return run_life(folder, config, inherited, on_progress, started)


def run_life(
    folder: RunFolder, config: Config, inherited: World | None, on_progress: OnProgress, started: float
) -> dict[str, Any]:
    life = new_life(config, inherited)
    from epic_rl.compiling import require_unforked  # it imports JAX, as the learner now has

    require_unforked()
    with folder.created(life.config, inherited):
        return _reported(folder, _live(folder, life, Journal(folder, life), on_progress), started)


@checked
def resume(run: str | Path, *, tasks: int | None = None, on_progress: OnProgress = None) -> dict[str, Any]:
    """Finish an interrupted run, or extend it to `tasks` in all. Returns what `train` does."""
    return continued(RunFolder(Path(run)), {} if tasks is None else {"tasks": tasks}, on_progress)


def continued(folder: RunFolder, changes: dict[str, Any], on_progress: OnProgress) -> dict[str, Any]:
    """`changes` are to the [train] section."""
    started, stored = time.perf_counter(), folder.read_config()
    config = replace(stored, train=parse(TrainSettings, dict(stored.train) | changes, "train."))
    with folder.locked():
        # The plan is the stored one, even for a run that was stopped before its first checkpoint.
        life = new_life(stored, read_world(Path(stored.train.init)) if stored.train.init else None)
        journal = Journal(folder, life)
        journal.restore()
        life.config = config
        _require_room_to_grow(folder, life, stored)
        result = folder.read_json(RESULT, RunResult)
        if result and result.get("tasks") == life.tasks and life.is_over:
            journal.write_policy()
        else:
            if folder.read_json(VERSIONS) not in (None, library_versions()):
                _log.warning("The libraries differ from those in %s, so the bits may differ too.", VERSIONS)
            journal.save()
            for stale in (RESULT, REPORT, logs.HELDOUT):
                (folder.path / stale).unlink(missing_ok=True)
            folder.write_config(config)
            result = _live(folder, life, journal, on_progress)
        return _reported(folder, result, started)


def _require_room_to_grow(folder: RunFolder, life: Life, stored: Config) -> None:
    wanted, least = life.config.train.tasks, max(stored.train.tasks, life.planned_tasks, life.tasks)
    if wanted < least:
        raise InputError(
            f"{folder.path} is planned for {least} tasks, and a life cannot be shortened to {wanted}."
        )
    if wanted > stored.train.tasks and stored.train.method == ADAPT:
        raise InputError(
            f"{folder.path} is adapted to one task, and cannot be extended. Adapt it again instead."
        )
    if wanted > stored.train.tasks and life.out_of_steps:
        raise InputError(f"{folder.path} has spent its train.steps. Start a new run from it with --init.")


def _live(folder: RunFolder, life: Life, journal: Journal, on_progress: OnProgress) -> dict[str, Any]:
    train, report = life.config.train, on_progress or (lambda progress: None)

    def report_steps(spent: int) -> None:
        if train.task_steps:
            report(Progress("Steps on this block", spent, train.memory * train.task_steps))

    try:
        journal.begin()
        with (
            closing(simulator_for(life.family, train.workers)) as simulator,
            board_for(life, folder.path) as plot,
        ):
            for count, record in enumerate(life.blocks(simulator, report_steps)):
                plot(record)
                journal.record(record)
                if not (count or life.is_over or life.family.is_stock):
                    _warn_early(life, simulator)
                if train.method != ADAPT:
                    recent = float(record.lesson.first.mean())
                    report(Progress("Training", life.tasks, train.tasks, recent, record.lifetime_lower))
            journal.save()
            result, outcomes = conclude(life, simulator, weights_hash(life.learner.world), on_progress)
    except BaseException as error:
        journal.save_if_possible()
        if isinstance(error, DivergenceError) and life.config.method.sequential:
            error.add_note("The last good checkpoint is kept.")
        elif isinstance(error, DivergenceError):
            error.add_note(f"The last good checkpoint is kept. Go on from it with --init {_quoted(folder)}.")
        elif isinstance(error, EpisodeError | OSError | MemoryError | KeyboardInterrupt):
            error.add_note(f"The run is saved. Continue it with: epic resume {_quoted(folder)}")
        raise
    exam = final_exam(life)
    rows = logs.task_rows((exam.task(index), value) for index, value in enumerate(outcomes.returns.tolist()))
    write_atomically(folder.path / logs.HELDOUT, logs.header(logs.HELDOUT, life.family.stream.names) + rows)
    folder.write_json(RESULT, result)
    return result


def _warn_early(life: Life, simulator: Simulator) -> None:
    """The certificates check again at the end. A doubt never stops training."""
    with suppress(EpisodeError):
        recordings = trial_run(life.family, WorldPlayer(life.learner.world, simulator)).recordings
        for warning in check_conditions(life.family, simulator, list(recordings)).warnings:
            _log.warning("Warning: %s", warning)


def _reported(folder: RunFolder, result: dict[str, Any], started: float) -> dict[str, Any]:
    if not (folder.path / REPORT).exists():
        from epic_rl.reports.page import write_report  # Matplotlib is slow to import

        try:
            write_report(folder, result)
        except (OSError, KeyboardInterrupt) as error:
            error.add_note(f"Only the report is missing. Write it with: epic resume {_quoted(folder)}")
            raise
    return {"run": str(folder.path), "seconds": time.perf_counter() - started} | result


def _quoted(folder: RunFolder) -> str:
    return shlex.quote(str(folder.path))
