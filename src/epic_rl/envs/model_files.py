"""The files that family.model stands for."""

from pathlib import Path

from epic_rl import limits


def is_fmu(model: str | None) -> bool:
    return str(model).lower().endswith(".fmu")


def files_of_model(model: str | None) -> list[Path]:
    """Its own file, and then any assets."""
    if not model:
        return []
    if is_fmu(model):
        limits.require_file(Path(model), limits.MODEL_BYTES)
        return [Path(model)]
    from epic_rl.envs.robots.mjcf import model_files

    return model_files(model)
