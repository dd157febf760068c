"""Adapting a world policy to one task, into a run folder of its own."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from epic_rl.api.arguments import checked
from epic_rl.api.training import run_life
from epic_rl.errors import InputError
from epic_rl.learners.adaptation import require_adaptable
from epic_rl.lifetime.progress import OnProgress
from epic_rl.runs.config import discount_layer, resolve_layers
from epic_rl.runs.defaults import FROM_SCRATCH
from epic_rl.runs.folder import RunFolder
from epic_rl.runs.layers import dotted_layer, merged
from epic_rl.runs.policy_file import read_world
from epic_rl.tasks.family import Family


@checked
def adapt(
    run: str | Path,
    *,
    task: Mapping[str, Any] | None = None,
    steps: int | None = None,
    method: str | None = None,
    from_scratch: bool = False,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    on_progress: OnProgress = None,
) -> dict[str, Any]:
    """Learn one task from `world.sample(seed)`, and return what `epic adapt --json` prints.

    Varying parameters that `task` leaves out take the environment's nominal values. `method` is
    "sac" or "fine-tune". `settings` takes dotted names from the adapt and certificate sections.
    """
    started, source = time.perf_counter(), RunFolder(Path(run))
    trained = source.read_config()
    blueprint = read_world(source.path).blueprint
    require_adaptable(blueprint)
    for key in settings or {}:
        if not key.startswith(("adapt.", "certificate.", "train.workers")):
            raise InputError(f"Adapting takes only adapt and certificate settings, not {key!r}.")
    if out is not None and Path(out).resolve().is_relative_to(source.path.resolve()):
        raise InputError(f"{out} lies in the source run, which adapting never changes. Choose another --out.")
    family = Family(trained.family).single_task(task or {}).model_dump(exclude_none=True)
    train = {"method": "adapt", "seed": seed, "workers": trained.train.workers}
    if from_scratch:
        start = merged([{"policy": blueprint.settings.model_dump()}, FROM_SCRATCH])
    else:
        start = {"train": {"init": str(source.path.resolve())}}
    named = {
        key: value
        for key, value in {"adapt.steps": steps, "adapt.method": method}.items()
        if value is not None
    }
    config, inherited = resolve_layers(
        merged([{"family": family, "train": train}, discount_layer(trained), start]),
        dotted_layer(dict(settings or {}) | named),
    )
    folder = RunFolder.unused(out, f"{source.path.resolve().name}-adapted")
    return run_life(folder, config, inherited, on_progress, started)
