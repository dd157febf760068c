"""Files that `Lifelong.save` wrote."""

from typing import Any

import numpy as np

from epic_rl.files.archive import Archive


def upgrade_agent(arrays: dict[str, np.ndarray], description: dict[str, Any]) -> Archive:
    if "follows_schedule" not in description:  # the first release kept the learning rate constant
        settings = description["agent"]
        learner = settings["learner"] | {"final_learning_share": 1.0}
        description = description | {"agent": settings | {"learner": learner}}

    missing = {"cut_at": np.zeros(1, np.int64)}
    for name, rewards in arrays.items():
        if name.startswith("remembered") and name.endswith("/rewards"):
            task = name.removesuffix("/rewards")
            missing[f"{task}/log_probs"] = np.full(rewards.shape, np.nan, np.float32)
            missing[f"{task}/step_costs"] = np.full(rewards.shape, np.nan)
    return missing | arrays, description
