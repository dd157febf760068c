"""A run's checkpoint.safetensors."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from epic_rl.envs.family import Family
from epic_rl.envs.tasks.rows import TableRows
from epic_rl.envs.user_files import Fingerprint
from epic_rl.files.archive import Archive
from epic_rl.files.migrations.settings import ADAPT_METHOD
from epic_rl.policies.posterior import WeightPosterior
from epic_rl.user_code.hashes import hash_of
from epic_rl.user_code.imports import source_files


def upgrade_checkpoint(arrays: dict[str, np.ndarray], description: dict[str, Any]) -> Archive:
    """The first release had no updates.csv, and stored no hash of the code or of the weights."""
    arrays = {"code_changed_at": np.array(0)} | with_trainer_state(arrays)
    if description["settings"]["train.method"] == ADAPT_METHOD:
        description = description | {"settings": description["settings"] | {"train.method": None}}
        arrays = {"learner/start_won": np.array(False)} | arrays  # it was stored only with a trial
    log_sizes = {"updates.csv": 0} | description["log_sizes"]
    description = {"code": None, "weights": None} | description | {"log_sizes": log_sizes}
    return arrays, description


def with_trainer_state(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Updates were once counted by those learners that needed the count."""
    return {"updates": arrays.get("learner/updates", np.array(0)), "unscored": np.empty(0)} | arrays


def fingerprint_of(description: dict[str, Any], family: Family) -> Fingerprint:
    """Of the files that a run was trained on. The second release kept one hash, of fewer files."""
    if "files" in description:
        return Fingerprint(description["code"], **description["files"])
    code = description["code"]
    if code is None or code in _single_hashes(family):
        return Fingerprint(code, declared=None, opened={})
    return Fingerprint(code, declared=code, opened={})


def _single_hashes(family: Family) -> set[str | None]:
    """It had the files that parameters name only if the working folder held them, so both ways are tried."""
    settings = family.settings
    modules = [*settings.modules, getattr(family.source.code(), "__module__", "")]
    files = {file for name in modules for file in source_files(name).values()}.union(family.model_files)
    tasks = family.stream
    if isinstance(tasks, TableRows) and family.table:
        tasks = replace(tasks, table=family.table)
    texts = [value for name in tasks.names for value in tasks.examples(name) if isinstance(value, str)]
    hashes = {hash_of(files)}
    for folder in ("", settings.search_path or ""):
        named = (Path(folder, text) for text in texts)
        hashes.add(hash_of(files.union(filter(os.path.isfile, named))))
    return hashes


def wrote_unhashed_policy(
    arrays: dict[str, np.ndarray], description: dict[str, Any], posterior: WeightPosterior
) -> bool:
    """For a checkpoint with no hash of its policy. Most learners of that release hold the mean itself."""
    if posterior.lineage[-1] != description["settings"]["train.seed"]:
        return False
    if arrays.get("learner/start_won") or "learner/mean" not in arrays:
        return True
    return np.array_equal(arrays["learner/mean"], posterior.weights.mean)
