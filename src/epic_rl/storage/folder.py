"""A run folder: its creation, its lock, and the settings and result that it holds."""

import json
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any

import tomli_w
from filelock import FileLock, Timeout
from pydantic import BaseModel

from epic_rl.config.layers import read_layer
from epic_rl.config.resolution import parsed
from epic_rl.config.settings import Config
from epic_rl.envs.family_settings import FamilySettings
from epic_rl.envs.source import holds
from epic_rl.envs.tasks.table import STORED_TABLE
from epic_rl.errors import InputError
from epic_rl.files.archive import FORMAT, damage_reported, encode, write_atomically
from epic_rl.files.policy_file import POLICY, pack_posterior
from epic_rl.methods import ADAPT, METHODS, package_of, plug_ins
from epic_rl.policies.posterior import WeightPosterior
from epic_rl.schema import Layer, parse
from epic_rl.storage import logs
from epic_rl.storage.replay_files import REPLAY

CONFIG, RESULT, REPORT, VERSIONS = "config.toml", "result.json", "report.html", "versions.json"
CHECKPOINT, PREVIOUS_CHECKPOINT = "checkpoint.safetensors", "checkpoint.previous.safetensors"
_ORIGIN, _MODEL = "origin.json", "family-model"
_INIT, _LOCK = "init.safetensors", ".lock"
_OWN_FILES = (
    CONFIG,
    RESULT,
    REPORT,
    VERSIONS,
    CHECKPOINT,
    PREVIOUS_CHECKPOINT,
    POLICY,
    STORED_TABLE,
    _INIT,
    REPLAY,
    _MODEL,
)
_LIBRARIES = ("epic-rl", "jax", "jaxlib", "optax", "numpy", "scipy", "gymnasium", "mujoco")


def library_versions(method: str = ADAPT) -> dict[str, str]:
    return (
        {"python": platform.python_version()}
        | {name: version(name) for name in _LIBRARIES}
        | package_of(method)
    )


@dataclass(frozen=True)
class RunFolder:
    path: Path
    config_name: str = CONFIG

    @classmethod
    def unused(cls, out: str | Path | None, name: str) -> "RunFolder":
        if out is None:
            candidates = (Path("runs", f"{name}-{number}" if number > 1 else name) for number in count(1))
            return cls(next(path for path in candidates if not path.exists()))
        folder = cls(Path(out))
        folder.require_unused()
        return folder

    def require_unused(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. Choose a folder for --out.")
        taken = [
            name for name in (*_OWN_FILES, *logs.TRAINING_LOGS, logs.HELDOUT) if (self.path / name).exists()
        ]
        if taken:
            raise InputError(
                f"{self.path} already holds a run, or files with a run's names ({taken[0]}). "
                f"Choose another --out, or continue that run with: epic resume {self.path}"
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        try:
            held = FileLock(self.path / _LOCK).acquire(blocking=False)
        except Timeout:
            raise InputError(f"Another process is working in {self.path}. Wait for it to end.") from None
        with held:
            yield

    @contextmanager
    def created(self, config: Config, inherited: WeightPosterior | None) -> Iterator[None]:
        """Holds the lock. Inputs are copied in, so that editing the originals cannot change the run."""
        settings = _config_bytes(config, self.path)
        self.path.mkdir(parents=True, exist_ok=True)
        with self.locked():
            self.require_unused()
            if config.family.table:
                write_atomically(self.path / STORED_TABLE, Path(config.family.table).read_bytes())
            for name, file in _model_copies(config).items():
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                write_atomically(self.path / name, file.read_bytes())
            if inherited:
                write_atomically(self.path / _INIT, encode(*pack_posterior(inherited)))
            if folder := config.family.search_path:
                relative = os.path.relpath(folder, self.path.resolve())
                self.write_json(_ORIGIN, {"search_path": folder, "from_run": relative})
            write_atomically(self.path / self.config_name, settings)
            self.write_json(VERSIONS, library_versions(config.train.method))
            yield

    def write_config(self, config: Config) -> None:
        write_atomically(self.path / self.config_name, _config_bytes(config, self.path))

    def read_config(self) -> Config:
        if not (self.path / self.config_name).is_file():
            problem = (
                f"holds no {self.config_name}, so it is not a run"
                if self.path.is_dir()
                else "is not a folder"
            )
            raise InputError(f"{self.path} {problem}. Give the folder that epic train wrote.")
        layer, complete = read_layer(self.path / self.config_name)
        if not complete:
            raise InputError(
                f"{self.path / self.config_name} has no format number: "
                "it is damaged, or was not written by a run."
            )
        self._require_method(str(layer.get("train", {}).get("method", ADAPT)))
        return parsed(self._following_move(layer))

    def _require_method(self, method: str) -> None:
        if method in METHODS or method in plug_ins():
            return
        for package, release in (self.read_json(VERSIONS) or {}).items():
            if package not in ("python", *_LIBRARIES):
                raise InputError(
                    f"{self.path} was trained by the method {method}, from the package {package} {release}. "
                    "Install that. Its policy.safetensors can be loaded and certified without."
                )

    def _following_move(self, layer: Layer) -> Layer:
        """A run that was copied together with its environment's code uses that copy."""
        family, origin = layer["family"], self.read_json(_ORIGIN) or {}
        if "search_path" in family and family["search_path"] == origin.get("search_path"):
            beside = os.path.normpath(self.path.resolve() / str(origin.get("from_run")))
            if any(holds(beside, module) for module in parse(FamilySettings, family, "family.").modules):
                family["search_path"] = beside
        return layer

    def write_json(self, name: str, content: dict[str, Any]) -> None:
        write_atomically(self.path / name, json.dumps(content, indent=2, allow_nan=False).encode())

    def read_json(self, name: str, shape: type[BaseModel] | None = None) -> dict[str, Any] | None:
        if not (self.path / name).exists():
            return None
        with damage_reported(self.path / name):
            content = dict(json.loads((self.path / name).read_bytes()))
            if shape:
                shape.model_validate(content)
            return content


def _model_copies(config: Config) -> dict[str, Path]:
    """The model's own file and then its assets, by their places in the folder, which keep their layout."""
    if not config.family.model:
        return {}
    from epic_rl.envs.robots.mjcf import model_files

    files = model_files(config.family.model)
    root = os.path.commonpath([file.parent for file in files])
    return {f"{_MODEL}/{file.relative_to(root).as_posix()}": file for file in files}


def _config_bytes(config: Config, folder: Path) -> bytes:
    written = config.written()
    if model := config.family.model:
        is_copied = Path(model).is_relative_to(folder.resolve() / _MODEL)
        own = (
            Path(model).relative_to(folder.resolve()).as_posix()
            if is_copied
            else next(iter(_model_copies(config)))
        )
        written["family"]["model"] = own
    if config.family.table:
        written["family"]["table"] = STORED_TABLE
    if config.train.init:
        written["train"]["init"] = _INIT
    try:
        return tomli_w.dumps({"format": FORMAT} | written).encode()
    except (TypeError, UnicodeError) as error:
        raise InputError(
            f"A setting cannot be stored as TOML: {error}. Use numbers, text and lists."
        ) from None
