"""policy.safetensors: a world policy with all that it needs to act."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from epic_rl.errors import InputError
from epic_rl.policies import spaces
from epic_rl.policies.blueprint import Blueprint
from epic_rl.policies.normaliser import Moments
from epic_rl.policies.settings import stored_settings
from epic_rl.policies.world import Gaussian, World
from epic_rl.runs.archive import damage_reported, read_archive
from epic_rl.tasks.source import digest

POLICY = "policy.safetensors"


def pack_world(world: World) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    blueprint = world.blueprint
    return {"mean": world.weights.mean, "std": world.weights.std, "moments": world.moments.to_array()}, {
        "policy": blueprint.settings.model_dump(mode="json"),
        "observation_space": spaces.to_json(blueprint.observation_space),
        "action_space": spaces.to_json(blueprint.action_space),
        "lineage": list(world.lineage),
    }


def unpack_world(arrays: Mapping[str, np.ndarray], description: Mapping[str, Any]) -> World:
    blueprint = Blueprint(
        spaces.from_json(description["observation_space"]),
        spaces.from_json(description["action_space"]),
        stored_settings(description["policy"]),
    )
    sizes = {
        "mean": blueprint.controller.size,
        "std": blueprint.controller.size,
        "moments": 1 + 2 * blueprint.senses.size,
    }
    for name, size in sizes.items():
        if arrays[name].shape != (size,) or not np.isfinite(arrays[name]).all():
            raise ValueError(f"{name} should be {size} finite numbers, and has shape {arrays[name].shape}")
        if arrays[name].dtype.kind != "f":  # the checksum covers bytes, and not how they are read
            raise ValueError(f"{name} should be real numbers, not {arrays[name].dtype}")
    weights = Gaussian(arrays["mean"], arrays["std"])
    return World(blueprint, weights, Moments.from_array(arrays["moments"]), tuple(description["lineage"]))


def weights_hash(world: World) -> str:
    """Of the weights and the normaliser, and not of the file, which a later release may write otherwise."""
    return digest(array.tobytes() for array in pack_world(world)[0].values())


def read_world(path: Path) -> World:
    """From a run folder, its policy file, or a file that `Lifelong.save` wrote."""
    if not path.exists():
        raise InputError(f"There is no run or policy at {path}. Check the path.")
    file = path / POLICY if path.is_dir() else path
    if not file.exists():
        raise InputError(f"{path} holds no {POLICY}. If it is a run, `epic resume` writes that file again.")
    with damage_reported(file):
        return unpack_world(*read_archive(file))
