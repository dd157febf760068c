"""Training, adapting and resuming, into a run folder."""

import logging
import re
import shlex
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium

from epic_rl.api.arguments import checked
from epic_rl.api.live import adapt_live
from epic_rl.compiling import require_unforked
from epic_rl.config.ignored import ignored_settings
from epic_rl.config.layers import dotted_layer, merged
from epic_rl.config.resolution import FamilySource, resolve, resolve_layers
from epic_rl.config.settings import Config, TrainSettings
from epic_rl.envs.family import Family
from epic_rl.errors import DivergenceError, EpisodeError, InputError
from epic_rl.evaluation.check import require_reported, sample_episodes
from epic_rl.evaluation.conditions import check_conditions
from epic_rl.evaluation.evaluators import PolicyEvaluator
from epic_rl.files.archive import write_atomically
from epic_rl.files.policy_file import read_posterior, weights_hash
from epic_rl.methods.adapt import FROM_SCRATCH, scratch_policy, source_layer
from epic_rl.methods.base import Metrics
from epic_rl.policies.model import network_of
from epic_rl.policies.posterior import WeightPosterior
from epic_rl.progress import OnProgress, Progress, StopTraining
from epic_rl.rollouts.rollout import Simulator
from epic_rl.rollouts.simulators import simulator_for, training_simulator
from epic_rl.schema import parse
from epic_rl.storage import logs
from epic_rl.storage.checkpoints import Checkpointer
from epic_rl.storage.folder import REPORT, RESULT, VERSIONS, RunFolder, library_versions
from epic_rl.storage.result_file import ADAPTED, DETERMINISTIC, RunResult
from epic_rl.storage.tensorboard import tensorboard_writer
from epic_rl.training.certification import conclude, final_eval_set
from epic_rl.training.stream_trainer import StreamTrainer

_log = logging.getLogger("epic_rl")


@checked
def train(
    family: FamilySource,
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
    """Train a world policy and certify it. Returns what `epic train --json` prints.

    Args:
        family: A built-in family's name, a TOML file for your own, or a dictionary of that shape.
        method: "epic" by default. `epic train --help` lists the others.
        tasks: How many tasks to meet in all.
        memory: How many tasks to play before each update.
        draws: How many episodes to play on each task.
        horizon: The most steps in an episode.
        seed: Fixes the tasks and all other randomness.
        preset: "paper" for the source's settings, or "certified" to plan a PAC-Bayes certificate.
        init: A run whose world policy to start from.
        settings: Any settings by their dotted names, as with `--set`: {"learner.discount": 0.9}.
        out: The run folder. By default, a new one in runs/.
        on_progress: Called with a `Progress` as the work goes on.
    """
    started = time.perf_counter()
    named = _given("train", method=method, tasks=tasks, memory=memory, draws=draws, seed=seed, preset=preset)
    overrides = dict(settings or {}) | named | _given("train", init=init) | _given("family", horizon=horizon)
    config, inherited = resolve(family, overrides)
    stem = re.sub(
        r"[^\w.-]+",
        "-",
        config.family.source if isinstance(family, Mapping) else Path(family).name.removesuffix(".toml"),
    )
    folder = RunFolder.unused(out, f"{stem}-{config.train.method}-seed{config.train.seed}")
    return train_into(folder, config, inherited, on_progress, started)


def _given(section: str, **values: Any) -> dict[str, Any]:
    return {f"{section}.{key}": value for key, value in values.items() if value is not None}


def train_into(
    folder: RunFolder,
    config: Config,
    inherited: WeightPosterior | None,
    on_progress: OnProgress,
    started: float,
) -> dict[str, Any]:
    trainer = StreamTrainer(config, inherited)
    require_unforked()
    for warning in ignored_settings(config, trainer.learner.model, trainer.family):
        _log.warning("Warning: %s", warning)
    if config.requirement.failures:
        with closing(simulator_for(trainer.family, config.train.workers)) as simulator:
            require_reported(
                trainer.family, config.requirement, PolicyEvaluator(trainer.initial_posterior, simulator)
            )
    final_eval_set(trainer)  # it refuses too many episodes
    with folder.created(trainer.config, inherited):
        return _reported(folder, _train(folder, trainer, Checkpointer(folder, trainer), on_progress), started)


@checked
def resume(run: str | Path, *, tasks: int | None = None, on_progress: OnProgress = None) -> dict[str, Any]:
    """Finish an interrupted run, or extend one. Returns what `train` does.

    Args:
        run: A run folder.
        tasks: Extend the run to this many tasks in all.
        on_progress: Called with a `Progress` as the work goes on.
    """
    return continued(RunFolder(Path(run)), {} if tasks is None else {"tasks": tasks}, on_progress)


def continued(folder: RunFolder, changes: dict[str, Any], on_progress: OnProgress) -> dict[str, Any]:
    """`changes` are to the [train] section."""
    started, stored = time.perf_counter(), folder.read_config()
    config = replace(stored, train=parse(TrainSettings, dict(stored.train) | changes, "train."))
    with folder.locked():
        # The plan is the stored one, even for a run that was stopped before its first checkpoint.
        trainer = StreamTrainer(
            stored, read_posterior(Path(stored.train.init)) if stored.train.init else None
        )
        checkpointer = Checkpointer(folder, trainer)
        checkpointer.restore()
        trainer.settings = config.train
        _require_room_to_grow(folder, trainer, stored)
        result = folder.read_json(RESULT, RunResult)
        if result and result.get("tasks") == trainer.tasks and trainer.is_over:
            checkpointer.write_policy()
        else:
            if folder.read_json(VERSIONS) not in (None, library_versions(stored.train.method)):
                _log.warning("The libraries differ from those in %s, so the bits may differ too.", VERSIONS)
            checkpointer.restore_replay()
            checkpointer.save()
            for stale in (RESULT, REPORT, logs.HELDOUT, ADAPTED, DETERMINISTIC):
                (folder.path / stale).unlink(missing_ok=True)
            folder.write_config(config)
            result = _train(folder, trainer, checkpointer, on_progress)
        return _reported(folder, result, started)


def _require_room_to_grow(folder: RunFolder, trainer: StreamTrainer, stored: Config) -> None:
    wanted, least = trainer.config.train.tasks, max(stored.train.tasks, trainer.planned_tasks, trainer.tasks)
    if wanted < least:
        raise InputError(
            f"{folder.path} is planned for {least} tasks, and a life cannot be shortened to {wanted}."
        )
    if wanted > stored.train.tasks and stored.method.adapts == "one task":
        raise InputError(
            f"{folder.path} is adapted to one task, and cannot be extended. Adapt it again instead."
        )
    if wanted > stored.train.tasks and trainer.out_of_steps:
        raise InputError(f"{folder.path} has spent its train.steps. Start a new run from it with --init.")


def _train(
    folder: RunFolder, trainer: StreamTrainer, checkpointer: Checkpointer, on_progress: OnProgress
) -> dict[str, Any]:
    train, stopping = trainer.config.train, False

    def report(progress: Progress) -> None:
        nonlocal stopping
        try:
            if on_progress:
                on_progress(progress)
        except StopTraining:
            stopping = True

    def report_steps(spent: int, metrics: Metrics) -> None:
        if train.task_steps:
            report(Progress("Steps on this block", spent, train.memory * train.task_steps, metrics=metrics))

    try:
        checkpointer.begin()
        with (
            closing(simulator_for(trainer.family, train.workers)) as simulator,
            tensorboard_writer(trainer, folder.path) as plot,
        ):
            faster = training_simulator(trainer.family, simulator, train.workers)
            for count, block in enumerate(trainer.blocks(faster, report_steps)):
                plot(block)
                checkpointer.record(block)
                if not (count or trainer.is_over or trainer.family.is_stock):
                    _warn_early(trainer, simulator)
                if trainer.config.method.adapts != "one task":
                    figures = float(block.first.mean()), trainer.lifetime_lower, block.metrics
                    report(Progress("Training", trainer.tasks, train.tasks, *figures))
                if stopping:
                    break
            checkpointer.save()
            result, certified = conclude(trainer, simulator, weights_hash(trainer.learner.posterior), report)
    except BaseException as error:
        checkpointer.save_if_possible()
        if isinstance(error, DivergenceError) and trainer.config.method.sequential:
            error.add_note("The last good checkpoint is kept.")
        elif isinstance(error, DivergenceError):
            error.add_note(f"The last good checkpoint is kept. Go on from it with --init {_quoted(folder)}.")
        elif isinstance(error, EpisodeError | OSError | MemoryError | KeyboardInterrupt):
            error.add_note(f"The run is saved. Continue it with: epic resume {_quoted(folder)}")
        raise
    write_atomically(folder.path / logs.HELDOUT, logs.heldout_bytes(trainer, certified.evidence))
    if (limit := trainer.config.requirement.failure_at_most) and result["verdict"] != "pass":
        result["trade_off"] = logs.best_trade_off(folder.path, limit)
    folder.write_json(RESULT, result)
    return result


def _warn_early(trainer: StreamTrainer, simulator: Simulator) -> None:
    """The certificates check again at the end. A doubt never stops training."""
    with suppress(EpisodeError):
        recordings = sample_episodes(
            trainer.family, PolicyEvaluator(trainer.learner.posterior, simulator)
        ).recordings
        for warning in check_conditions(trainer.family, simulator, list(recordings)).warnings:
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


@checked
def adapt(
    run: str | Path,
    *,
    task: Mapping[str, Any] | None = None,
    env: gymnasium.Env | None = None,
    steps: int | None = None,
    method: str | None = None,
    from_scratch: bool = False,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    on_progress: OnProgress = None,
) -> dict[str, Any]:
    """Learn one task from `world.sample(seed)`. Returns what `epic adapt --json` prints.

    Args:
        run: The run to start from, which never changes.
        task: Parameters by name. Those that vary and are left out take their nominal values.
        env: A live environment to learn on, in place of a simulated task. It takes exactly `steps` steps,
            and is left open. `task` then only gives the policy its `policy.task_inputs`.
        steps: How many environment steps to learn from.
        method: "sac" or "fine-tune".
        from_scratch: Start from new weights, as a control.
        seed: Fixes the draw and all other randomness.
        settings: Dotted names from the adapt and certificate sections.
        out: The run folder. By default, a new one in runs/.
        on_progress: Called with a `Progress` as the work goes on.
    """
    started, source = time.perf_counter(), RunFolder(Path(run))
    trained = source.read_config()
    posterior = read_posterior(source.path)
    network_of(posterior.model)
    for key in settings or {}:
        if not key.startswith(("adapt.", "certificate.", "train.workers")):
            raise InputError(f"Adapting takes only adapt and certificate settings, not {key!r}.")
    if out is not None and Path(out).resolve().is_relative_to(source.path.resolve()):
        raise InputError(f"{out} lies in the source run, which adapting never changes. Choose another --out.")
    one_task = Family(trained.family).single_task(task or {}) if env is None else trained.family
    family = one_task.model_dump(exclude_none=True)
    train = {"method": "adapt", "seed": seed, "workers": trained.train.workers}
    start = {"train": {"init": str(source.path.resolve())}}
    kept = source_layer(trained.adapt or trained.learner, posterior)
    if from_scratch:
        start = merged([{"policy": scratch_policy(posterior.model.settings)}, FROM_SCRATCH])
        kept = {"adapt": {"discount": kept["adapt"]["discount"]}}
    asked = dict(settings or {}) | _given("adapt", steps=steps, method=method)
    layer = merged(
        [
            {"family": family, "train": train, "requirement": trained.written().get("requirement", {})},
            kept,
            start,
        ]
    )
    config, inherited = resolve_layers(layer, dotted_layer(asked))
    config = replace(config, asked=frozenset(asked))
    folder = RunFolder.unused(out, f"{source.path.resolve().name}-adapted")
    if env is not None:
        return adapt_live(folder, env, config, inherited, task or {}, on_progress)
    return train_into(folder, config, inherited, on_progress, started)
