"""Adapting a run's policy to one task."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium

from epic_rl.api.arguments import checked
from epic_rl.api.live import adapt_live
from epic_rl.api.training import given_settings, train_into
from epic_rl.config.adaptation import resolve_adaptation
from epic_rl.envs.loading import load_family
from epic_rl.errors import InputError
from epic_rl.files.policy_file import read_posterior
from epic_rl.policies.model import network_of
from epic_rl.progress import OnProgress
from epic_rl.storage.folder import RunFolder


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
        env: A live environment to learn on, in place of a simulated task. It takes `steps` steps, or fewer
            if its episodes break the run's limit on failures, and is left open. `task` then only gives
            the policy its `policy.task_inputs`.
        steps: How many environment steps to learn from.
        method: "sac" or "fine-tune".
        from_scratch: Start from new weights, as a control.
        seed: Fixes the draw and all other randomness.
        settings: Dotted names from the adapt, certificate and requirement sections.
        out: The run folder. By default, a new one in runs/.
        on_progress: Called with a `Progress` as the work goes on.
    """
    started = time.perf_counter()
    source = Path(run)
    trained = RunFolder(source).read_config()
    posterior = read_posterior(source)
    network_of(posterior.model)  # it refuses a planner
    if out is not None and Path(out).resolve().is_relative_to(source.resolve()):
        raise InputError(f"{out} lies in the source run, which adapting never changes. Choose another --out.")
    config, inherited = resolve_adaptation(
        trained,
        posterior,
        family=load_family(trained.family).single_task(task or {}) if env is None else trained.family,
        init=None if from_scratch else source,
        seed=seed,
        asked=dict(settings or {}) | given_settings("adapt", steps=steps, method=method),
    )
    folder = RunFolder.at(out, f"{source.resolve().name}-adapted")
    if env is not None:
        return adapt_live(folder.path, env, config, inherited, task or {}, on_progress)
    return train_into(folder, config, inherited, on_progress, started)
