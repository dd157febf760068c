"""Training and resuming, into a run folder."""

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
from epic_rl.api.lives import attach_to_folder, life_for, result_of
from epic_rl.compiling import require_unforked
from epic_rl.config.resolution import FamilySource, resolve, with_method
from epic_rl.config.settings import Config, TrainSettings
from epic_rl.errors import DivergenceError, EpisodeError, InputError
from epic_rl.evaluation.check import require_learnable, robot_warnings, sample_episodes
from epic_rl.evaluation.conditions import check_conditions
from epic_rl.evaluation.evaluators import PolicyEvaluator
from epic_rl.files.archive import write_atomically
from epic_rl.files.policy_file import read_posterior
from epic_rl.methods.base import MethodSpec, Metrics
from epic_rl.methods.user_methods import given_method, imported_method, is_user_method
from epic_rl.policies.posterior import WeightPosterior
from epic_rl.processes import on_cluster
from epic_rl.progress import OnProgress, Progress, StopTraining
from epic_rl.rollouts.rollout import Simulator
from epic_rl.rollouts.simulators import simulator_for, training_simulator
from epic_rl.schema import parse
from epic_rl.storage import logs
from epic_rl.storage.checkpoints import Checkpointer
from epic_rl.storage.folder import REPORT, RESULT, VERSIONS, RunFolder, library_versions
from epic_rl.storage.result_file import ADAPTED, DETERMINISTIC, RunResult
from epic_rl.storage.tensorboard import tensorboard_writer
from epic_rl.training.certification import final_eval_set
from epic_rl.training.stream import StreamLife
from epic_rl.user_code.imports import holds
from epic_rl.user_code.names import module_of

_log = logging.getLogger("epic_rl")


@checked
def train(
    family: FamilySource,
    *,
    method: str | MethodSpec | None = None,
    tasks: int | None = None,
    memory: int | None = None,
    draws: int | None = None,
    horizon: int | None = None,
    seed: int | None = None,
    preset: str | None = None,
    init: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    ray: str | None = None,
    on_progress: OnProgress = None,
) -> dict[str, Any]:
    """Train a world policy and certify it. Returns what `epic train --json` prints.

    Args:
        family: A built-in family's name, a TOML file for your own, or a dictionary of that shape.
        method: "epic" by default, or "epic-adaptive" for your own environment with a requirement.
            `epic train --help` lists the others. Your own is a `MethodSpec`, or
            its "module:name".
        tasks: How many tasks to meet in all.
        memory: How many tasks to play before each update.
        draws: How many episodes to play on each task.
        horizon: The most steps in an episode.
        seed: Fixes the tasks and all other randomness.
        preset: "paper" for the source's settings, or "certified" to plan a PAC-Bayes certificate.
        init: A run whose world policy to start from.
        settings: Any settings by their dotted names, as with `--set`: {"learner.discount": 0.9}.
        out: The run folder. By default, a new one in runs/.
        ray: The address of a Ray cluster to play the episodes on.
        on_progress: Called with a `Progress` as the work goes on.
    """
    started = time.perf_counter()
    overrides = dict(settings or {})
    overrides |= given_settings(
        "train", method=method, tasks=tasks, memory=memory, draws=draws, seed=seed, preset=preset, init=init
    )
    overrides |= given_settings("family", horizon=horizon)
    config, inherited = resolve(family, overrides)
    folder = RunFolder.at(out, _usual_name(family, config))
    with on_cluster(ray):
        return train_into(folder, config, inherited, on_progress, started, on_ray=ray is not None)


def given_settings(section: str, **values: Any) -> dict[str, Any]:
    """The arguments that are not None, by their dotted names."""
    return {f"{section}.{key}": value for key, value in values.items() if value is not None}


def _usual_name(family: FamilySource, config: Config) -> str:
    stem = (
        config.family.source[:100] if isinstance(family, Mapping) else Path(family).name.removesuffix(".toml")
    )
    return re.sub(r"[^\w.-]+", "-", f"{stem}-{config.method_name}-seed{config.train.seed}")


def train_into(
    folder: RunFolder,
    config: Config,
    inherited: WeightPosterior | None,
    on_progress: OnProgress,
    started: float,
    on_ray: bool = False,
) -> dict[str, Any]:
    """The same call finishes a run that it began and did not finish."""
    life = life_for(config, inherited)
    require_unforked()
    if folder.holds_unfinished(life.config, inherited):
        _log.warning("%s holds this run, unfinished. It goes on from its last checkpoint.", folder.path)
        return continued(folder, {}, on_progress, config.method, on_ray)
    folder.require_room_for_a_run()
    for warning in config.warnings(life.learner.model, life.family):
        _log.warning("Warning: %s", warning)
    for family in life.family.parts:
        for warning in robot_warnings(family):
            _log.warning("Warning: %s", warning)
        with closing(simulator_for(family, config.train.workers)) as simulator:
            require_learnable(family, config.requirement, PolicyEvaluator(life.initial_posterior, simulator))
    final_eval_set(life)  # it refuses too many episodes
    with folder.created(life.config, inherited):
        result = _train(folder, life, attach_to_folder(life, folder), on_progress, on_ray)
        return _reported(folder, result, started)


@checked
def resume(
    run: str | Path,
    *,
    tasks: int | None = None,
    method: str | MethodSpec | None = None,
    ray: str | None = None,
    on_progress: OnProgress = None,
) -> dict[str, Any]:
    """Finish an interrupted run, or extend one. Returns what `train` does.

    Args:
        run: A run folder.
        tasks: Extend the run to this many tasks in all.
        method: Your own method that the run began with, if its stored name no longer finds it.
        ray: The address of a Ray cluster to play the episodes on.
        on_progress: Called with a `Progress` as the work goes on.
    """
    changes = {} if tasks is None else {"tasks": tasks, "patience": None}
    given = None if method is None else given_method(method)
    with on_cluster(ray):
        return continued(RunFolder(Path(run)), changes, on_progress, given, on_ray=ray is not None)


def continued(
    folder: RunFolder,
    changes: dict[str, Any],
    on_progress: OnProgress,
    method: MethodSpec | None = None,
    on_ray: bool = False,
) -> dict[str, Any]:
    """`changes` are to the [train] section."""
    started = time.perf_counter()
    stored = _with_method_code(folder.read_config(), method)
    config = replace(stored, train=parse(TrainSettings, dict(stored.train) | changes, "train."))
    with folder.locked():
        inherited = read_posterior(Path(stored.train.init)) if stored.train.init else None
        # The plan is the stored one, even for a run that was stopped before its first checkpoint.
        life = life_for(stored, inherited)
        checkpointer = attach_to_folder(life, folder)
        life.settings = config.train
        _require_room_to_grow(folder, life, stored)
        result = folder.read_json(RESULT, RunResult)
        if result and result.get("tasks") == life.tasks and life.is_over:
            checkpointer.write_policy()
            return _reported(folder, result, started)

        if folder.read_json(VERSIONS) not in (None, library_versions(stored.train.method)):
            _log.warning("The libraries differ from those in %s, so the bits may differ too.", VERSIONS)
        if not life.is_over:
            checkpointer.restore_replay()
        checkpointer.save()
        for stale in (RESULT, REPORT, logs.HELDOUT, ADAPTED, DETERMINISTIC):
            (folder.path / stale).unlink(missing_ok=True)
        folder.write_config(config)
        return _reported(folder, _train(folder, life, checkpointer, on_progress, on_ray), started)


def _with_method_code(stored: Config, given: MethodSpec | None) -> Config:
    name = stored.method_name
    if not is_user_method(name):
        if given and given is not stored.method:
            raise InputError(f"That run's method is {name}, and a run cannot change it. Leave method out.")
        return stored
    folder = stored.train.method_path
    if not (folder and holds(folder, module_of(name))):
        folder = stored.family.search_path or folder  # it may have moved with the environment's code
    return with_method(stored, given or imported_method(name, folder))


def _require_room_to_grow(folder: RunFolder, life: StreamLife, stored: Config) -> None:
    wanted = life.settings.tasks
    has_length = stored.train.patience is None and stored.train.tasks >= life.planned_tasks
    least = max(stored.train.tasks, life.planned_tasks, life.tasks) if has_length else life.tasks
    if wanted < least:
        raise InputError(
            f"{folder.path} is planned for {least} tasks, and a life cannot be shortened to {wanted}."
        )
    if wanted > stored.train.tasks and stored.is_adaptation:
        raise InputError(
            f"{folder.path} is adapted to one task, and cannot be extended. Adapt it again instead."
        )
    if wanted > stored.train.tasks and stored.family.phases:
        raise InputError(f"{folder.path} is as long as its phases. Start a new run from it with --init.")
    if wanted > stored.train.tasks and life.out_of_steps:
        raise InputError(f"{folder.path} has spent its train.steps. Start a new run from it with --init.")


class _Reporter:
    """Tells the user's callback, and remembers whether that asked to stop."""

    def __init__(self, on_progress: OnProgress, settings: TrainSettings) -> None:
        self._on_progress = on_progress
        self._settings = settings
        self.should_stop = False

    def __call__(self, progress: Progress) -> None:
        try:
            if self._on_progress:
                self._on_progress(progress)
        except StopTraining:
            self.should_stop = True

    def updated(self, steps: int, metrics: Metrics) -> None:
        if self._settings.task_steps:
            budget = self._settings.memory * self._settings.task_steps
            self(Progress("Steps on this block", steps, budget, metrics=metrics))


def _train(
    folder: RunFolder, life: StreamLife, checkpointer: Checkpointer, on_progress: OnProgress, on_ray: bool
) -> dict[str, Any]:
    report = _Reporter(on_progress, life.settings)
    try:
        checkpointer.begin()
        with closing(simulator_for(life.family, life.settings.workers, on_ray=on_ray)) as simulator:
            _learn_blocks(folder, life, checkpointer, simulator, report)
            checkpointer.save()
            result, certified = result_of(life, simulator, report)
    except BaseException as error:
        checkpointer.save_if_possible()
        _note_how_to_go_on(error, folder, life.config)
        raise
    requirement = life.config.requirement
    heldout = logs.heldout_bytes(certified.tasks, life.family.stream.names, certified.evidence, requirement)
    write_atomically(folder.path / logs.HELDOUT, heldout)
    folder.write_json(RESULT, result)
    return result


def _learn_blocks(
    folder: RunFolder, life: StreamLife, checkpointer: Checkpointer, simulator: Simulator, report: _Reporter
) -> None:
    settings = life.settings
    is_adaptation = life.config.is_adaptation  # its one block is reported step by step
    faster = training_simulator(life.family, simulator, settings.workers, bool(settings.lag))
    with tensorboard_writer(folder.path, settings.tensorboard, life.env_steps) as plot:
        for index, block in enumerate(life.blocks(faster, report.updated)):
            totals = life.totals
            plot(block, totals)
            checkpointer.record(block, totals, life.checkpoint(), life.policy)
            if index == 0 and not (life.is_over or life.family.is_stock or life.family.phases):
                _warn_early(life, simulator)
            if not is_adaptation:
                figures = (float(block.first.mean()), totals.lifetime_lower, block.metrics)
                done, total = life.extent
                report(Progress("Training", done, total, *figures))
            if report.should_stop:
                return


def _note_how_to_go_on(error: BaseException, folder: RunFolder, config: Config) -> None:
    if isinstance(error, DivergenceError) and config.is_sequential:
        error.add_note("The last good checkpoint is kept.")
    elif isinstance(error, DivergenceError):
        error.add_note(f"The last good checkpoint is kept. Go on from it with --init {_quoted(folder)}.")
    elif isinstance(error, EpisodeError | OSError | MemoryError | KeyboardInterrupt):
        error.add_note(f"The run is saved. Continue it with: epic resume {_quoted(folder)}")


def _warn_early(life: StreamLife, simulator: Simulator) -> None:
    """The certificates check again at the end. A doubt never stops training."""
    with suppress(EpisodeError):
        episodes = sample_episodes(life.family, PolicyEvaluator(life.learner.posterior, simulator))
        assumptions = life.config.certificate.assume
        for warning in check_conditions(
            life.family, simulator, list(episodes.recordings), assumptions
        ).warnings:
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
