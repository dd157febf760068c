"""A run's checkpoint.safetensors."""

from typing import Any

import numpy as np

from epic_rl.files.archive import Archive
from epic_rl.policies.posterior import WeightPosterior


def upgrade_checkpoint(arrays: dict[str, np.ndarray], description: dict[str, Any]) -> Archive:
    """The first release had no updates.csv, and stored no hash of the code or of the weights."""
    arrays = {"code_changed_at": np.array(0)} | arrays
    log_sizes = {"updates.csv": 0} | description["log_sizes"]
    description = {"code": None, "weights": None} | description | {"log_sizes": log_sizes}
    return arrays, description


def wrote_unhashed_policy(
    arrays: dict[str, np.ndarray], description: dict[str, Any], posterior: WeightPosterior
) -> bool:
    """For a checkpoint with no hash of its policy. Most learners of that release hold the mean itself."""
    if posterior.lineage[-1] != description["settings"]["train.seed"]:
        return False
    if arrays.get("learner/start_won") or "learner/mean" not in arrays:
        return True
    return np.array_equal(arrays["learner/mean"], posterior.weights.mean)
