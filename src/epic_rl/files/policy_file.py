"""policy.safetensors: a world policy with all that it needs to act."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from epic_rl.envs import spaces
from epic_rl.errors import InputError
from epic_rl.files.archive import Archive, damage_reported, read_archive
from epic_rl.methods.base import part_of, policy_settings_of, prefixed
from epic_rl.nn.normaliser import Moments
from epic_rl.policies.posterior import Gaussian, WeightPosterior
from epic_rl.schema import parse
from epic_rl.user_code.hashes import digest

POLICY = "policy.safetensors"


def pack_posterior(posterior: WeightPosterior) -> Archive:
    model = posterior.model
    arrays = {
        "mean": posterior.weights.mean,
        "std": posterior.weights.std,
        "moments": posterior.moments.to_array(),
    }
    arrays |= prefixed("critic", dict(sorted(posterior.critic.items())))
    arrays |= prefixed("carried", dict(sorted(posterior.carried.items())))
    description = {
        "policy": model.settings.model_dump(mode="json"),
        "observation_space": spaces.to_json(model.observation_space),
        "action_space": spaces.to_json(model.action_space),
        "lineage": list(posterior.lineage),
    }
    if posterior.splits:
        description["splits"] = list(posterior.splits)
    return arrays, description


def unpack_posterior(arrays: Mapping[str, np.ndarray], description: Mapping[str, Any]) -> WeightPosterior:
    settings = parse(policy_settings_of(description["policy"]["kind"]), description["policy"], "policy.")
    observation_space = spaces.from_json(description["observation_space"])
    action_space = spaces.from_json(description["action_space"])
    model = settings.build(observation_space, action_space)
    sizes = {"mean": model.size, "std": model.size, "moments": 1 + 2 * len(model.scaled)}
    for name, size in sizes.items():
        if arrays[name].shape != (size,) or not np.isfinite(arrays[name]).all():
            raise ValueError(f"{name} should be {size} finite numbers, and has shape {arrays[name].shape}")
        if arrays[name].dtype.kind != "f":  # the checksum covers bytes, and not how they are read
            raise ValueError(f"{name} should be real numbers, not {arrays[name].dtype}")
    return WeightPosterior(
        model=model,
        weights=Gaussian(arrays["mean"], arrays["std"]),
        moments=Moments.from_array(arrays["moments"]),
        lineage=tuple(description["lineage"]),
        critic=part_of("critic", arrays),
        splits=tuple(description.get("splits", ())),
        carried=part_of("carried", arrays),
    )


def with_arrays(posterior: WeightPosterior, arrays: Mapping[str, np.ndarray]) -> WeightPosterior:
    """Another policy of the same life, from the arrays that `pack_posterior` gave."""
    return replace(unpack_posterior(arrays, pack_posterior(posterior)[1]), model=posterior.model)


def weights_hash(posterior: WeightPosterior) -> str:
    """Of the arrays and any recorded network. A later release may write the file otherwise."""
    arrays, _ = pack_posterior(posterior)
    parts = [array.tobytes() for array in arrays.values()]
    parts += [line.encode() for line in posterior.model.settings.network or ()]
    return digest(parts)


def read_posterior(path: Path) -> WeightPosterior:
    """From a run folder, its policy file, or a file that `Lifelong.save` wrote."""
    if not path.exists():
        raise InputError(f"There is no run or policy at {path}. Check the path.")
    file = path / POLICY if path.is_dir() else path
    if not file.exists():
        raise InputError(f"{path} holds no {POLICY}. If it is a run, `epic resume` writes that file again.")
    with damage_reported(file):
        return unpack_posterior(*read_archive(file))
