"""`adapt(env=...)`: the folder and the result of adapting on a live environment."""

import time
from collections.abc import Mapping
from typing import Any

import gymnasium

from epic_rl import limits
from epic_rl.config.settings import Config
from epic_rl.envs.tasks import Task
from epic_rl.errors import InputError
from epic_rl.files.archive import encode, write_atomically
from epic_rl.files.policy_file import POLICY, pack_posterior
from epic_rl.methods.base import Metrics
from epic_rl.policies.posterior import WeightPosterior, initial_posterior
from epic_rl.progress import OnProgress, Progress
from epic_rl.storage.folder import RunFolder
from epic_rl.storage.logs import csv_bytes
from epic_rl.training.live import LiveAdaptation

_EPISODES = "episodes.csv"


def adapt_live(
    folder: RunFolder,
    env: gymnasium.Env,
    config: Config,
    inherited: WeightPosterior | None,
    task: Mapping[str, Any],
    on_progress: OnProgress,
) -> dict[str, Any]:
    started, model = time.perf_counter(), config.policy.build(env.observation_space, env.action_space)
    start, settings = initial_posterior(model, config.train.seed, inherited), config.adapt
    assert settings is not None
    if settings.episodes != 1:
        raise InputError("A live environment plays one episode between updates. Remove adapt.episodes.")
    model.encoder.task_values(task)
    horizon = min(
        (env.spec and env.spec.max_episode_steps) or limits.HORIZON, config.family.horizon or limits.HORIZON
    )
    live = LiveAdaptation(env, horizon, start, config)

    def report(spent: int, metrics: Metrics) -> None:
        if on_progress:
            on_progress(
                Progress(
                    "Adapting",
                    spent,
                    settings.steps,
                    live.returns[-1][1] if live.returns else None,
                    metrics=metrics,
                )
            )

    def save(posterior: WeightPosterior) -> None:
        write_atomically(folder.path / POLICY, encode(*pack_posterior(posterior)))
        write_atomically(folder.path / _EPISODES, csv_bytes([("env_steps", "return"), *live.returns]))

    folder.path.mkdir(parents=True, exist_ok=True)
    with folder.locked():
        save(live.start)  # a folder that cannot be written should show before the machine moves
        try:
            adapted = live.run(Task(0, dict(task)), report)
        except BaseException as error:
            save(live.best)
            error.add_note(f"The best policy so far is saved in {folder.path}, after {live.steps:,} steps.")
            raise
        save(adapted)
    returns = [value for _, value in live.returns]
    return {
        "run": str(folder.path),
        "seconds": time.perf_counter() - started,
        "env_steps": live.steps,
        "evaluation_steps": 0,
        "returns": returns,
        "return_before": returns[0] if returns else None,
        "return_after": live.return_of(adapted),
    }
