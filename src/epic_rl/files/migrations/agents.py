"""Files that `Lifelong.save` wrote."""

from typing import Any

import numpy as np

from epic_rl.files.archive import Archive
from epic_rl.files.migrations.checkpoints import with_trainer_state


def upgrade_agent(arrays: dict[str, np.ndarray], description: dict[str, Any]) -> Archive:
    if "follows_schedule" not in description:  # the first release kept the learning rate constant
        settings = description["agent"]
        learner = settings["learner"] | {"final_learning_share": 1.0}
        description = description | {"agent": settings | {"learner": learner}}

    missing: dict[str, np.ndarray] = {"cut_at": np.zeros(1, np.int64)}
    for name, rewards in arrays.items():
        if name.startswith("remembered") and name.endswith("/rewards"):
            task = name.removesuffix("/rewards")
            missing[f"{task}/log_probs"] = np.full(rewards.shape, np.nan, np.float32)
            missing[f"{task}/step_costs"] = np.full(rewards.shape, np.nan)
    if "updates" not in arrays:
        arrays = with_trainer_state(arrays) | _counts_as_a_run_has_them(arrays, description)
    return missing | arrays, description


def _counts_as_a_run_has_them(
    arrays: dict[str, np.ndarray], description: dict[str, Any]
) -> dict[str, np.ndarray]:
    """An agent's counts once included the tasks that were waiting for an update."""
    tasks, steps, waiting = arrays["counts"].tolist()
    tasks -= waiting
    upgraded = {}
    for index in range(waiting):
        steps -= int(arrays[f"remembered{index}/lengths"].sum())
        upgraded[f"remembered{index}/task_indices"] = np.array([tasks + index])
    planned_tasks = description["agent"]["train"]["tasks"]
    return upgraded | {"counts": np.array([tasks, steps, 0, planned_tasks])}
